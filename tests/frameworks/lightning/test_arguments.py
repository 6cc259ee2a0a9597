"""Lightning's arguments as users have them: old names, typos, and what is refused."""

import re

import pytest

import stepcalc as sc
from stepcalc.frameworks import lightning
from tests.frameworks.lightning.builders import small_plan, steps


@pytest.mark.parametrize(
    ("trainer", "epoch_batches"),
    [
        ({"devices": [0, 3]}, 5),
        ({"devices": "0,1"}, 5),
        ({"devices": "5"}, 2),
        ({"devices": 2, "num_nodes": 5}, 1),
        ({"devices": "auto", "accelerator": "cpu"}, 10),
        ({"gpus": 2}, 5),
        ({"gpus": 0}, 10),
        ({"gpus": 2, "replace_sampler_ddp": False}, 10),
        ({"limit_train_batches": 3.0}, 3),
        ({"limit_test_batches": 1, "precision": 16, "gradient_clip_val": 1.0}, 10),
        ({"auto_scale_batch_size": False, "max_time": None}, 10),
    ],
)
def test_arguments_that_size_an_epoch(trainer, epoch_batches):
    assert small_plan(trainer).end.batches == 2 * epoch_batches


def test_old_spellings_are_noted_and_can_be_overridden():
    plan = small_plan({"gpus": 2, "accumulate_grad_batches": {1: 5}}, checkpoint={"period": 1})
    assert steps(plan, "checkpoint") == [5, 6]
    assert "gpus is read as devices" in str(plan)
    resume = lightning.resume(plan, plan.events["checkpoint"][0], trainer={"devices": 1})
    assert resume.plan.end.batches == 15


def test_callbacks_as_lightning_cli_writes_them():
    callbacks = [
        {
            "class_path": "lightning.pytorch.callbacks.ModelCheckpoint",
            "init_args": {"every_n_train_steps": 8},
        },
        {"class_path": "pytorch_lightning.callbacks.EarlyStopping"},
        {"class_path": "my.Callback"},
    ]
    assert steps(small_plan({"callbacks": callbacks}), "checkpoint") == [8, 16]


def test_explain_tells_given_from_default():
    lines = {" ".join(line.split()) for line in small_plan().explain().splitlines()}
    assert "trainer.max_epochs 2 (given)" in lines
    assert "trainer.log_every_n_steps 50 (default)" in lines


def test_explain_lists_the_ignored_keys():
    optimizer = {"monitor": "loss", "scheduler": {"monitor": "loss", "strict": True}}
    text = small_plan({"precision": 16}, optimizers=[optimizer]).explain()
    assert re.findall(r"ignored in (\S+) +(.*)", text) == [
        ("trainer", "precision"),
        ("optimizers[0]", "monitor"),
        ("optimizers[0].scheduler", "monitor, strict"),
    ]


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ({"trainer": {"max_epochs": -1}}, "nothing ends this run"),
        ({"trainer": {"max_steps": -2}}, "use -1 for no limit"),
        ({"trainer": {"devices": []}}, "at least 1"),
        ({"trainer": {"limit_train_batches": 1.5}}, "whole number of batches"),
        ({"trainer": {"val_check_interval": float("nan")}}, "whole number of batches"),
        ({"trainer": {"val_check_interval": 0}, "val_dataloader": {}}, "limit_val_batches=0"),
        (
            {"trainer": {"enable_checkpointing": False}, "checkpoint": {"every_n_epochs": 2}},
            "checkpointing off",
        ),
        ({"checkpoint": {"save_top_k": 3}}, "give a monitor"),
        ({"dataloader": {"batch_size": 2}}, "dataset_size is missing"),
        ({"dataloader": {"sized": False}}, "nothing ends this run"),
        ({"dataloader": 100}, "give a DataLoader"),
        ({"optimizers": 2}, "give a list"),
        ({"optimizers": [{"repeats": 2}]}, "automatic_optimization"),
        ({"accumulation_scheduler": {}}, "it is empty"),
        ({"trainer": {"max_epochs": 2**62}}, "2**63"),
    ],
)
def test_impossible_arguments_are_refused(groups, words):
    with pytest.raises(sc.ConfigError, match=re.escape(words)):
        small_plan(**groups)


@pytest.mark.parametrize(
    ("groups", "meant"),
    [
        ({"trainer": {"max_epoch": 3}}, "'max_epochs'"),
        ({"trainer": {"max_times": "00:12:00:00"}}, "'max_time'"),
        ({"checkpoint": {"every_n_train_step": 3}}, "'every_n_train_steps'"),
        ({"trainer": {"gradient_accumulation_steps": 4}}, "'accumulate_grad_batches'"),
        ({"trainer": {"num_gpus": 4}}, "'devices'"),
        ({"trainer": {"epochs": 3}}, "'max_epochs'"),
        ({"trainer": {"every_n_train_steps": 4}}, "checkpoint={'every_n_train_steps': ...}"),
        ({"checkpoint": {"logging_steps": 4}}, "trainer={'log_every_n_steps': ...}"),
        ({"optimizers": [{}, {"frequency": 5}]}, "'every' or 'repeats'"),
        ({"optimizers": [{"interval": "step"}]}, "{'scheduler': {'interval': ...}}"),
    ],
)
def test_a_typo_or_a_name_from_elsewhere_is_refused(groups, meant):
    with pytest.raises(sc.ConfigError, match=re.escape(f"did you mean {meant}")):
        lightning.plan(dataloader={"dataset_size": 8}, **groups)


@pytest.mark.parametrize(
    "groups",
    [
        {"trainer": {"devices": "auto"}},
        {"trainer": {"gpus": -1}},
        {"trainer": {"max_time": "00:12:00:00", "max_epochs": None}},
        {"trainer": {"val_check_interval": "00:01:00:00"}},
        {"trainer": {"auto_scale_batch_size": "power"}},
        {"trainer": {"strategy": "deepspeed_stage_2", "accumulate_grad_batches": 2}},
        {"trainer": {"strategy": {"class_path": "strategies.ModelParallelStrategy"}}},
        {"version": "1.9.5"},
        {"dataloader": {"dataset_size": 4, "batch_sampler": [[0], [1, 2, 3]]}},
    ],
)
def test_what_is_not_modelled(groups):
    with pytest.raises(sc.NotModelled):
        small_plan(**groups)
