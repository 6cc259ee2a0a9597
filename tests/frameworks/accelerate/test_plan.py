"""Accelerate's plans: recorded runs, findings and their fixes, and arguments."""

import pickle

import pytest
from hypothesis import given

import stepcalc as sc
from stepcalc.frameworks import accelerate
from tests.helpers.accelerate_cases import accelerate_configs
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.helpers.transformers_cases import (
    ACCUMULATION,
    assert_gone,
    assert_matches,
    codes,
    only_finding,
    recorded_cases,
)

SOUND = {"batch_size": 4, "learning_rate": 1.0, "num_warmup_steps": 2, "num_training_steps": 25}


def build_plan(args, dataset_size=100, world_size=1):
    return accelerate.plan(args={**SOUND, **args}, dataset_size=dataset_size, world_size=world_size)


@pytest.mark.parametrize(
    "record", recorded_cases("accelerate.jsonl"), ids=lambda record: record["id"]
)
def test_recorded_runs(record):
    if "error" in record["observed"]:
        with pytest.raises(sc.ConfigError, match="use batch_size="):
            accelerate.plan(**record["config"])
    else:
        assert_matches(accelerate.plan(**record["config"]), record["observed"])


def test_a_sound_loop_has_no_findings():
    assert codes(build_plan({})) == []
    assert codes(build_plan({"split_batches": True}, world_size=4)) == []


def test_several_processes_are_planned_as_the_main_one():
    assert build_plan({}).assumptions == ()
    (assumption,) = build_plan({}, world_size=4).assumptions
    assert "main process" in assumption


@pytest.mark.parametrize(
    ("code", "args", "world_size"),
    [
        ("empty-run", {"num_epochs": 0}, 1),
        ("empty-run", {"num_train_epochs": 0}, 1),
        ("empty-run", {ACCUMULATION: 32, "sync_with_dataloader": False}, 1),
        ("empty-run", {"batch_size": 128, "drop_last": True}, 1),
        ("short-window", {ACCUMULATION: 32}, 1),
        ("short-window", {"gradient_accumulation_plugin": {"num_steps": 32}}, 1),
        ("short-window", {ACCUMULATION: 32, "num_steps": 32}, 1),
        ("short-window", {ACCUMULATION: 22, "sync_with_dataloader": False}, 1),
        ("uneven-cadence", {"dataloader_config": {"even_batches": False}}, 2),
        ("never-fires", {"checkpointing_steps": 500}, 1),
        ("setting-overridden", {"split_batches": True, "dataloader_config": {}}, 2),
        ("setting-overridden", {"even_batches": False, "dispatch_batches": True}, 3),
        ("setting-overridden", {"name": "constant"}, 1),
        ("setting-overridden", {"lr_scheduler": "cosine", "lr_num_cycles": 3}, 1),
        ("setting-overridden", {"power": 2.0}, 1),
        ("setting-overridden", {"checkpointing_steps": 5, "project_config": {"total_limit": 2}}, 1),
        ("dropped-samples", {"batch_size": 40, "drop_last": True}, 1),
        ("uneven-cadence", {"even_batches": False}, 2),
        ("scheduler-clock", {"batch_size": 1}, 4),
        (
            "scheduler-clock",
            {"batch_size": 1, ACCUMULATION: 4, "step_scheduler_with_optimizer": False},
            1,
        ),
        ("schedule-length", {"num_epochs": 2}, 1),
        ("schedule-length", {ACCUMULATION: 5}, 1),
        ("warmup-exceeds-run", {"num_warmup_steps": 500}, 1),
    ],
)
def test_a_warning_and_its_fix(code, args, world_size):
    finding = only_finding(build_plan(args, world_size=world_size), code)
    assert finding.severity == "warning"
    assert code not in codes(build_plan({**args, **finding.changes}, world_size=world_size))


@max_refusals(0.2)
@given(accelerate_configs())
def test_every_fix_works_and_every_plan_is_a_value(config):
    plan = None
    with may_be_refused(sc.ConfigError):
        plan = accelerate.plan(**config)
    if plan is None:
        return
    twin = pickle.loads(pickle.dumps(plan))
    assert twin == plan
    assert repr(twin) == repr(plan)
    assert twin.explain() == plan.explain()
    assert sc.check(twin) == sc.check(plan)
    for finding in sc.check(plan):
        if not finding.changes:
            continue
        args = {**config["args"], **finding.changes}
        with may_be_refused(sc.ConfigError):  # a polynomial scheduler may now crash
            assert_gone(finding, accelerate.plan(**{**config, "args": args}))


def test_a_pickle_holds_only_the_arguments():
    plan = build_plan({"num_processes": 4, "collate_fn": lambda rows: rows}, world_size=4)
    pickled = pickle.dumps(plan)
    assert len(pickled) < 500
    assert pickle.loads(pickled).explain() == plan.explain()


@pytest.mark.parametrize(("size", "epochs"), [(8 * 10**12, 1), (80, 10**11)])
def test_a_trillion_batches(size, epochs):
    total = 4 * 10**12
    args = {"batch_size": 1, "num_epochs": epochs, ACCUMULATION: 2, "num_training_steps": total}
    plan = build_plan(args, dataset_size=size, world_size=8)
    expected = sc.Event(name="scheduler/0", at=10**12 - 2, step=total - 8, index=total - 9)
    assert plan.events["scheduler/0"][-9] == expected
    assert plan.lr("50%") == pytest.approx(0.5)
    assert codes(plan) == []


def test_the_names_of_the_example_scripts():
    args = {
        "per_device_train_batch_size": 5,
        "num_train_epochs": 2,
        "per_device_eval_batch_size": 9,
        "seed": 1,
    }
    plan = accelerate.plan(args=args, dataset_size=100)
    assert plan.end.updates == 40
    assert "5 (given as per_device_train_batch_size)" in plan.explain()
    with pytest.raises(sc.NotModelled, match="do not give the learning rate"):
        plan.lrs()


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("split_batch", "'split_batches'"),
        ("epochs", "'num_epochs'"),
        ("grad_accum", "'gradient_accumulation_steps'"),
        ("num_processes", "the keyword"),
    ],
)
def test_a_typo_or_another_tools_name_is_refused(key, meant):
    with pytest.raises(sc.ConfigError, match=f"did you mean {meant}"):
        build_plan({key: 10})


@pytest.mark.parametrize(("split_batches", "micro"), [(False, 8), (True, 2)])
def test_the_batch_is_that_of_one_process(split_batches, micro):
    args = {"batch_size": 8, ACCUMULATION: 3, "split_batches": split_batches}
    plan = accelerate.plan(args=args, dataset_size=1000, world_size=4)
    assert plan.batch_at(plan.start) == sc.Batch(micro, replicas=4, accumulation=3)
