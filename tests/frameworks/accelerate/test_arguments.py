"""No argument of an Accelerate loop passes in silence."""

import pickle

import pytest

import stepcalc as sc
from stepcalc.frameworks import accelerate
from tests.helpers.accelerate_cases import LOADER_CONFIG, PLUGIN
from tests.helpers.transformers_cases import ACCUMULATION, codes, only_finding


def build_plan(args, **keywords):
    return accelerate.plan(args={"batch_size": 4, **args}, dataset_size=64, **keywords)


@pytest.mark.parametrize(
    ("args", "updates"),
    [
        ({"num_steps": 4}, 2),
        ({PLUGIN: {"num_steps": 4}, ACCUMULATION: 1}, 2),
        ({LOADER_CONFIG: {"split_batches": True}}, 16),
        ({"max_train_samples": 16}, 2),
        ({"max_train_steps": 21, "num_train_epochs": 100}, 21),
    ],
)
def test_settings_that_move_the_updates(args, updates):
    assert build_plan(args, world_size=2).end.updates == updates


@pytest.mark.parametrize(
    ("args", "lrs"),
    [
        ({"name": "cosine"}, [1, 0.853553391, 0.5, 0.146446609]),
        ({"name": "my-experiment"}, [1, 0.75, 0.5, 0.25]),
        ({"name": "cosine_with_restarts", "num_cycles": 2}, [1, 0.5, 1, 0.5]),
        ({"lr_scheduler": "cosine_with_restarts", "lr_num_cycles": 2}, [1, 0.5, 1, 0.5]),
        ({"lr_scheduler": "constant", "scale_lr": True, ACCUMULATION: 2}, [32, 32]),
        ({"name": "warmup_stable_decay", "num_decay_steps": 2}, [1, 1, 1, 0.5]),
    ],
)
def test_settings_that_move_the_learning_rate(args, lrs):
    plan = build_plan({"batch_size": 16, "lr": 1.0, "num_training_steps": 4, **args})
    assert plan.lrs().tolist() == pytest.approx(lrs)


def test_a_script_sizes_its_scheduler_for_all_processes():
    args = {"lr": 1.0, "lr_scheduler": "linear", "lr_warmup_steps": 2, "max_train_steps": 4}
    plan = build_plan(args, world_size=2)
    assert plan.lrs().tolist() == [0, 0.5, 1, 0.5]
    assert any("4 warm-up steps and 8 in all" in sentence for sentence in plan.assumptions)
    assert codes(plan) == []


@pytest.mark.parametrize(
    ("args", "kept"),
    [
        ({}, [5, 10, 15]),
        ({"checkpoints_total_limit": 2}, [10, 15]),
        ({"project_config": {"total_limit": 1}}, [5, 10, 15]),
        ({"project_config": {"total_limit": 1, "automatic_checkpoint_naming": True}}, [15]),
    ],
)
def test_checkpoints_on_disk(args, kept):
    plan = build_plan({"checkpointing_steps": 5, **args})
    assert [event.step for event in sc.on_disk(plan)] == kept


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ({PLUGIN: {"num_steps": 2}, ACCUMULATION: 2}, sc.ConfigError, "keep only one"),
        ({"num_steps": 1000, ACCUMULATION: 2}, sc.ConfigError, "max_train_steps"),
        ({PLUGIN: {"num_step": 2}}, sc.ConfigError, "num_steps"),
        ({PLUGIN: 4}, sc.ConfigError, "mapping"),
        ({"dispatch_batches": True, "device_placement": False}, sc.ConfigError, "leave out one"),
        ({"name": "cosin"}, sc.ConfigError, "did you mean 'cosine'"),
        ({"name": "cosine", "lr_scheduler": "linear"}, sc.ConfigError, "says otherwise"),
        ({"name": "piecewise_constant"}, sc.NotModelled, "not known"),
        ({"max_steps": 10}, sc.NotModelled, "max_train_steps"),
        ({"max_train_steps": 9, "sync_with_dataloader": False}, sc.NotModelled, "num_epochs"),
        ({"deepspeed_plugin": object()}, sc.NotModelled, "accumulation"),
        ({"batch_sampler": [[0, 1]]}, sc.NotModelled, "batch_size"),
        (
            {"num_training_steps": 4, "lr": 1, "scheduler_specific_kwargs": {"last_epoch": 2}},
            sc.NotModelled,
            "part-way",
        ),
    ],
)
def test_refusals(args, error, message):
    with pytest.raises(error, match=message):
        build_plan(args)


def test_the_workers_of_a_stream():
    assert build_plan({"num_workers": 2}, sized=False).assumptions
    with pytest.raises(sc.NotModelled, match="short batch"):
        build_plan({"num_workers": 3}, sized=False)


def test_an_unread_setting_is_a_warning_that_survives_a_pickle():
    args = {"stop_after_n_steps": 4, "optimizer": {"lr": 0.1}, "epoch_note": "x", "num_gpus": 2}
    plan = build_plan(args, world_size=2)
    finding = only_finding(plan, "unread-setting")
    assert "take stop_after_n_steps, optimizer.lr into" in finding.message
    assert sc.check(pickle.loads(pickle.dumps(plan))) == (finding,)


def test_no_finding_is_about_an_epoch_end_that_is_never_reached():
    args = {"batch_size": 10, "drop_last": True, ACCUMULATION: 4}
    assert codes(build_plan({**args, "max_train_steps": 1})) == []
    assert set(codes(build_plan(args))) == {"short-window", "dropped-samples"}
