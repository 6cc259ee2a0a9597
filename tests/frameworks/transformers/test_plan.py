"""The Trainer's plans and resumes: recorded runs, laws, and runs of 10^12 batches."""

import copy
import pickle
import subprocess
import sys

import pytest
from hypothesis import assume, given, reject
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.frameworks import transformers
from tests.helpers.builders import plan_of, steps
from tests.helpers.transformers_cases import (
    assert_matches,
    recorded,
    trainer_changes,
    trainer_configs,
)

BATCH, ACCUMULATION = "per_device_train_batch_size", "gradient_accumulation_steps"


def drawn(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except sc.StepcalcError:
        reject()


def small(size=96, version=None, **args):
    return transformers.plan(
        args={BATCH: 4, "save_steps": 6, **args}, dataset_size=size, version=version
    )


@pytest.mark.parametrize("case", recorded("transformers.jsonl"))
def test_recorded_runs(case):
    config, seen = {**case["config"], "version": case["version"]}, case["observed"]
    resume = config.pop("resume", None)
    if "error" in seen:
        with pytest.raises(sc.ConfigError):
            transformers.plan(**config)
        return
    plan = transformers.plan(**config)
    assert_matches(plan, seen)
    if resume:
        event = next(
            each for each in plan.events["checkpoint"] if each.step == resume["checkpoint"]
        )
        again = transformers.resume(plan, event, args=resume["args"])
        assert_matches(again.plan, seen["resumed"])
        assert seen["resumed"].get("first_sample") in (None, again.first_sample)
        assert transformers.resume(plan, seen["saved"], args=resume["args"]) == again


@given(trainer_configs(), st.data())
def test_an_unchanged_resume_is_the_rest_of_the_run(config, data):
    config["args"].update(
        save_strategy="steps", ignore_data_skip=False, save_only_model=False, eval_on_start=False
    )
    plan = drawn(transformers.plan, **config)
    saves = list(plan.events["checkpoint"])[:-1]
    assume(config["sized"] and saves)
    event = data.draw(st.sampled_from(saves))
    again = transformers.resume(plan, event)
    assert [each for each in plan.timeline() if each.at > event.at] == [
        sc.Event(each.name, each.at, each.step, own.index)
        for each, own in zip(again.plan.timeline(), plan.timeline(plan.at(event)))
    ]
    assert (again.plan.start, again.plan.end) == (plan.at(event), plan.end)
    assert again.plan.lrs().tolist() == pytest.approx(plan.lrs()[event.step :].tolist())
    assert (again.repeated_samples, again.unseen_samples) == (0, 0)
    assert "resume-data" not in [finding.code for finding in sc.check(again)]


@given(trainer_configs(), trainer_changes())
def test_answers_are_values_that_print(config, changes):
    plan = drawn(transformers.plan, **config)
    assume(plan.events["checkpoint"])
    again = drawn(transformers.resume, plan, plan.events["checkpoint"][0], args=changes)
    for answer in (plan, again):
        for twin in (pickle.loads(pickle.dumps(answer)), copy.deepcopy(answer)):
            assert (twin, hash(twin), repr(twin)) == (answer, hash(answer), repr(answer))
    assert list(pickle.loads(pickle.dumps(again.plan)).timeline()) == list(again.plan.timeline())
    assert f"at step {again.plan.start.global_step:,}" in again.plan.explain()


@pytest.mark.parametrize(("size", "epochs"), [(10**12 + 1, 1), (10, 10**11), (10**6 + 1, 10**6)])
@pytest.mark.parametrize("version", ["4.45.2", "5.27.1"])
def test_a_trillion_batches(size, epochs, version):
    args = {
        BATCH: 1,
        ACCUMULATION: 4,
        "num_train_epochs": epochs,
        "save_steps": 7,
        "save_total_limit": 2,
    }
    args.update(
        eval_strategy="epoch",
        eval_on_start=True,
        eval_delay=0.5,
        logging_steps=3,
        logging_first_step=True,
    )
    plan = transformers.plan(args=args, dataset_size=size, version=version)
    total = (size // 4 + (version == "5.27.1")) * epochs
    saves = plan.events["checkpoint"]
    assert (plan.end.global_step, len(saves), len(plan.events["log"])) == (
        total,
        -(-total // 7),
        1 + total // 3,
    )
    middle = saves[len(saves) // 2]
    again = transformers.resume(plan, {"global_step": middle.step})
    assert again.plan.events["checkpoint"][0].step == middle.step + 7
    assert again.plan.lr(again.plan.start) == pytest.approx(5e-5 * (1 - middle.step / total))
    assert steps(sc.on_disk(again.plan)) == steps(again.plan.events["checkpoint"][-2:])
    assert again.plan.events["validation"][-1].at == again.plan.end.batches
    assert next(iter(again.plan.events["scheduler/0"])).step == middle.step + 1
    assert "data position" in repr(again)


def test_a_stream_need_not_have_a_known_size():
    plan = transformers.plan(
        args={"max_steps": 10**12, "dataloader_num_workers": 4}, sized=False, world_size=8
    )
    again = transformers.resume(plan, plan.events["checkpoint"][10**9])
    assert (plan.end.samples, len(plan.events["epoch_end"])) == (64 * 10**12, 1)
    assert (again.first_sample, again.plan.end) == (64 * 500 * (10**9 + 1), plan.end)
    assert plan.events["log"][:2].columns()["samples"].tolist() == [32_000, 64_000]


def test_a_resumed_epoch_has_the_trainers_position():
    again = transformers.resume(small(), {"global_step": 30}, args={BATCH: 2})
    assert (again.plan.start.batches, again.plan.start.epoch, again.plan.start.batch_in_epoch) == (
        30,
        0,
        30,
    )
    assert (again.epoch, again.first_sample, again.skip_batches, again.repeated_samples) == (
        0,
        60,
        30,
        60,
    )


def test_a_state_may_come_from_a_save_that_was_not_planned():
    again = transformers.resume(small(save_total_limit=12), {"global_step": 8})
    assert (again.first_sample, steps(again.plan.events["checkpoint"][:1])) == (32, [12])
    assert steps(sc.on_disk(again.plan)[:2]) == [8, 12]


def test_a_state_brings_its_own_intervals():
    again = transformers.resume(small(), {"global_step": 6, "save_steps": 30})
    assert steps(again.plan.events["checkpoint"]) == [30, 60, 72]


@pytest.mark.parametrize(
    "state",
    [{}, {"global_step": 73}, {"global_step": "x"}]
    + [{"global_step": 6, key: 9} for key in ("max_steps", "train_batch_size", "epoch")],
)
def test_another_runs_state_is_refused(state):
    with pytest.raises(sc.ConfigError, match=list(state or ["global_step"])[-1]):
        transformers.resume(small(), state)


def test_only_a_trainers_checkpoint_resumes():
    plan = small()
    with pytest.raises(sc.ConfigError, match="only from a checkpoint"):
        transformers.resume(plan, plan.events["optimizer/0"][5])
    with pytest.raises(sc.ConfigError, match="not on the plan"):
        transformers.resume(plan, small(save_steps=5).events["checkpoint"][0])
    with pytest.raises(sc.ConfigError, match="not the Trainer's"):
        transformers.resume(plan_of(), {"global_step": 1})
    with pytest.raises(sc.ConfigError, match=r"transformers\.resume"):
        sc.resume(plan, "6 updates")


def test_weights_alone_start_the_schedule_again():
    again = transformers.resume(
        small(save_only_model=True, learning_rate=1.0, warmup_steps=2), {"global_step": 6}
    )
    assert again.plan.lrs()[:3].tolist() == [0.0, 0.5, 1.0]
    assert steps(again.plan.events["scheduler/0"][:2]) == [1, 2]


def test_what_a_metric_decides_is_not_predicted():
    best = small(
        eval_strategy="steps", eval_steps=30, save_strategy="best", metric_for_best_model="loss"
    )
    assert steps(best.events["checkpoint"]) == [30, 60, 72]
    assert "chances to save" in repr(best)
    for plan in (best, small(save_total_limit=2, metric_for_best_model="loss")):
        with pytest.raises(sc.NotModelled, match="metric"):
            sc.on_disk(plan)


def test_no_framework_is_imported():
    code = "import sys, stepcalc.frameworks.transformers, stepcalc.frameworks.accelerate; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"torch", "transformers", "accelerate"} & set(loaded)
