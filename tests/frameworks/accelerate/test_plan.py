"""Accelerate's plans: recorded runs, findings and their fixes, and arguments."""

import pickle

import pytest
from hypothesis import given

import stepcalc as sc
from stepcalc.frameworks import accelerate
from tests.frameworks.transformers.test_plan import drawn
from tests.helpers.transformers_cases import (
    accelerate_configs,
    alike,
    assert_matches,
    changes_in,
    codes,
    recorded,
)

SOUND = {"batch_size": 4, "learning_rate": 1.0, "num_warmup_steps": 2, "num_training_steps": 25}


def plan(args, **more):
    return accelerate.plan(args={**SOUND, **args}, **{"dataset_size": 100, **more})


@pytest.mark.parametrize("case", recorded("accelerate.jsonl"))
def test_recorded_runs(case):
    if "error" in case["observed"]:
        with pytest.raises(sc.ConfigError, match="use batch_size="):
            accelerate.plan(**case["config"])
    else:
        assert_matches(accelerate.plan(**case["config"]), case["observed"])


def test_a_sound_loop_draws_nothing():
    assert codes(plan({})) == codes(plan({"split_batches": True}, world_size=4)) == []


@pytest.mark.parametrize(
    ("code", "args", "world_size"),
    [
        ("empty-run", {"num_epochs": 0}, 1),
        ("empty-run", {"gradient_accumulation_steps": 32, "sync_with_dataloader": False}, 1),
        ("empty-run", {"batch_size": 128, "drop_last": True}, 1),
        ("short-window", {"gradient_accumulation_steps": 32}, 1),
        ("short-window", {"gradient_accumulation_steps": 7, "sync_with_dataloader": False}, 1),
        ("dropped-samples", {"batch_size": 40, "drop_last": True}, 1),
        ("uneven-cadence", {"even_batches": False}, 2),
        ("scheduler-clock", {"batch_size": 1}, 4),
        (
            "scheduler-clock",
            {
                "batch_size": 1,
                "gradient_accumulation_steps": 4,
                "step_scheduler_with_optimizer": False,
            },
            1,
        ),
        ("schedule-length", {"num_epochs": 2}, 1),
        ("schedule-length", {"gradient_accumulation_steps": 5}, 1),
        ("warmup-exceeds-run", {"num_warmup_steps": 500}, 1),
    ],
)
def test_a_warning_and_its_fix(code, args, world_size):
    (finding,) = (each for each in sc.check(plan(args, world_size=world_size)) if each.code == code)
    assert finding.severity == "warning"
    assert code not in codes(plan({**args, **changes_in(finding.fix)}, world_size=world_size))


@given(accelerate_configs())
def test_every_fix_works_and_every_plan_is_a_value(config):
    own = drawn(accelerate.plan, **config)
    twin = pickle.loads(pickle.dumps(own))
    assert (twin, repr(twin), twin.explain()) == (own, repr(own), own.explain())
    for finding in sc.check(own):
        fixed = {**config, "args": {**config["args"], **changes_in(finding.fix)}}
        assert not alike(finding, drawn(accelerate.plan, **fixed))


@pytest.mark.parametrize(("size", "epochs"), [(8 * 10**12, 1), (80, 10**11)])
def test_a_trillion_batches(size, epochs):
    args = {
        "batch_size": 1,
        "num_epochs": epochs,
        "gradient_accumulation_steps": 2,
        "num_training_steps": 4 * 10**12,
    }
    own = plan(args, dataset_size=size, world_size=8)
    assert own.events["scheduler/0"][-9] == sc.Event(
        "scheduler/0", 10**12 - 2, 4 * 10**12 - 8, 4 * 10**12 - 9
    )
    assert (own.lr("50%"), codes(own)) == (pytest.approx(0.5), [])


def test_the_names_of_the_example_scripts():
    args = {
        "per_device_train_batch_size": 5,
        "num_train_epochs": 2,
        "per_device_eval_batch_size": 9,
        "seed": 1,
    }
    own = accelerate.plan(args=args, dataset_size=100)
    assert own.end.updates == 40
    assert "5 (given as per_device_train_batch_size)" in own.explain()
    with pytest.raises(sc.NotModelled, match="do not give the learning rate"):
        own.lrs()


def test_a_slip_is_refused_and_a_step_limit_declined():
    with pytest.raises(sc.ConfigError, match="did you mean 'split_batches'"):
        plan({"split_batch": True})
    with pytest.raises(sc.NotModelled, match="num_epochs"):
        plan({"max_train_steps": 10})


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("epochs", "'num_epochs'"),
        ("grad_accum", "'gradient_accumulation_steps'"),
        ("num_processes", "the keyword"),
    ],
)
def test_another_tools_name_is_refused(key, meant):
    with pytest.raises(sc.ConfigError, match=f"did you mean {meant}"):
        plan({key: 10})
