"""The Trainer's plans and resumes: recorded runs, properties, and runs of 10^12 batches."""

import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.frameworks import transformers
from tests.helpers.builders import simple_plan, steps
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.helpers.transformers_cases import (
    ACCUMULATION,
    BATCH,
    assert_keeps_same_checkpoints,
    assert_matches,
    codes,
    recorded_cases,
    trainer_configs,
)

RECORDS = recorded_cases("transformers.jsonl")


def small_plan(**args):
    """24 updates an epoch, and a checkpoint every 6."""
    return transformers.plan(args={BATCH: 4, "save_steps": 6, **args}, dataset_size=96)


def plan_record(record):
    """The plan of a recorded run, and its resume if it has one."""
    config = dict(record["config"])
    restart = config.pop("resume", None)
    plan = transformers.plan(**config, version=record["version"])
    if restart is None:
        return plan, None
    saves = [event for event in plan.events["checkpoint"] if event.step == restart["checkpoint"]]
    return plan, transformers.resume(plan, saves[0], args=restart["args"])


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["id"])
def test_recorded_runs(record):
    observed = record["observed"]
    if "error" in observed:
        with pytest.raises(sc.ConfigError):
            plan_record(record)
        return
    plan, resume = plan_record(record)
    assert_matches(plan, observed)
    if resume:
        assert_matches(resume.plan, observed["resumed"])
        assert observed["resumed"].get("first_sample") in (None, resume.first_sample)
        changes = record["config"]["resume"]["args"]
        assert transformers.resume(plan, observed["saved"], args=changes) == resume


@max_refusals(0.05)
def test_recorded_runs_keep_the_planned_checkpoints():
    for record in RECORDS:
        observed = record["observed"]
        if "kept" not in observed:
            continue
        plan, resume = plan_record(record)
        with may_be_refused():
            assert_keeps_same_checkpoints(plan, observed)
        if resume:
            with may_be_refused():
                assert_keeps_same_checkpoints(resume.plan, observed["resumed"])


@st.composite
def resumable_configs(draw):
    """A run of two updates or more, which saves all of its state after each."""
    config = draw(trainer_configs(streams=False))
    args = config["args"]
    args["num_train_epochs"] += 1
    if "max_steps" in args:
        args["max_steps"] += 2
    config["dataset_size"] += args[BATCH] * config["world_size"]  # drop_last leaves a batch
    args.update(save_strategy="steps", save_steps=1)
    for name in ("load_best_model_at_end", "ignore_data_skip", "save_only_model", "eval_on_start"):
        args.pop(name, None)
    return config


def may_reshuffle(args):
    """These samplers draw from torch's generator, so a resumed epoch can come in another order."""
    is_seedable = args.get("accelerator_config", {}).get("use_seedable_sampler", True)
    return args.get("train_sampling_strategy") == "group_by_length" or not is_seedable


@max_refusals(0.25)
@given(resumable_configs(), st.data())
def test_an_unchanged_resume_is_the_rest_of_the_run(config, data):
    with may_be_refused(sc.ConfigError):
        plan = transformers.plan(**config)
        event = data.draw(st.sampled_from(list(plan.events["checkpoint"])[:-1]))
        resume = transformers.resume(plan, event)

        # An index may differ, since an event that was pending at the checkpoint is lost.
        expected = [(later.name, later.at, later.step) for later in plan.timeline(plan.at(event))]
        assert [(later.name, later.at, later.step) for later in resume.plan.timeline()] == expected
        assert resume.plan.start == plan.at(event)
        assert resume.plan.end == plan.end
        assert resume.plan.lrs().tolist() == pytest.approx(plan.lrs()[event.step :].tolist())
        assert resume.repeated_samples == resume.unseen_samples == 0
        assert "resume-data" not in codes(resume) or may_reshuffle(config["args"])


@pytest.mark.parametrize(("size", "epochs"), [(10**12 + 1, 1), (10, 10**11), (10**6 + 1, 10**6)])
@pytest.mark.parametrize(("version", "short_windows"), [("4.45.2", 0), ("5.27.1", 1)])
def test_a_trillion_batches(size, epochs, version, short_windows):
    args = {
        BATCH: 1,
        ACCUMULATION: 4,
        "num_train_epochs": epochs,
        "save_steps": 7,
        "save_total_limit": 2,
        "eval_strategy": "epoch",
        "eval_on_start": True,
        "eval_delay": 0.5,
        "logging_steps": 3,
        "logging_first_step": True,
    }
    plan = transformers.plan(args=args, dataset_size=size, version=version)
    total = (size // 4 + short_windows) * epochs
    saves = plan.events["checkpoint"]
    assert plan.end.global_step == total
    assert len(saves) == (total + 6) // 7
    assert len(plan.events["log"]) == 1 + total // 3

    middle = saves[len(saves) // 2].step
    resume = transformers.resume(plan, {"global_step": middle})
    rest = resume.plan
    assert rest.events["checkpoint"][0].step == middle + 7
    assert rest.lr(rest.start) == pytest.approx(5e-5 * (1 - middle / total))
    assert steps(sc.on_disk(rest)) == steps(rest.events["checkpoint"][-2:])
    assert rest.events["validation"][-1].at == rest.end.batches
    assert next(iter(rest.events["scheduler/0"])).step == middle + 1
    assert "data position" in repr(resume)


def test_a_stream_need_not_have_a_known_size():
    args = {"max_steps": 10**12, "dataloader_num_workers": 4}
    plan = transformers.plan(args=args, sized=False, world_size=8)
    assert plan.end.samples == 64 * 10**12
    assert len(plan.events["epoch_end"]) == 1
    assert plan.events["log"][:2].columns()["samples"].tolist() == [32_000, 64_000]

    resume = transformers.resume(plan, plan.events["checkpoint"][10**9])
    assert resume.first_sample == 64 * 500 * (10**9 + 1)
    assert resume.plan.end == plan.end


def test_a_resumed_epoch_has_the_trainers_position():
    resume = transformers.resume(small_plan(), {"global_step": 30}, args={BATCH: 2})
    start = resume.plan.start
    assert (start.batches, start.epoch, start.batch_in_epoch) == (30, 0, 30)
    assert (resume.epoch, resume.first_sample, resume.skip_batches) == (0, 60, 30)
    assert resume.repeated_samples == 60


def test_a_state_may_come_from_a_save_that_was_not_planned():
    resume = transformers.resume(small_plan(save_total_limit=12), {"global_step": 8})
    assert resume.first_sample == 32
    assert resume.plan.events["checkpoint"][0].step == 12
    assert steps(sc.on_disk(resume.plan)[:2]) == [8, 12]


def test_a_state_brings_its_own_intervals():
    resume = transformers.resume(small_plan(), {"global_step": 6, "save_steps": 30})
    assert steps(resume.plan.events["checkpoint"]) == [30, 60, 72]


@pytest.mark.parametrize(
    ("state", "key"),
    [
        ({}, "global_step"),
        ({"global_step": 73}, "global_step"),
        ({"global_step": "x"}, "global_step"),
        ({"global_step": 6, "max_steps": 9}, "max_steps"),
        ({"global_step": 6, "train_batch_size": 9}, "train_batch_size"),
        ({"global_step": 6, "epoch": 9}, "epoch"),
    ],
)
def test_another_runs_state_is_refused(state, key):
    with pytest.raises(sc.ConfigError, match=key):
        transformers.resume(small_plan(), state)


def test_only_a_trainers_checkpoint_resumes():
    plan = small_plan()
    with pytest.raises(sc.ConfigError, match="only from a checkpoint"):
        transformers.resume(plan, plan.events["optimizer/0"][5])
    with pytest.raises(sc.ConfigError, match="not on the plan"):
        transformers.resume(plan, small_plan(save_steps=5).events["checkpoint"][0])
    with pytest.raises(sc.ConfigError, match="not the Trainer's"):
        transformers.resume(simple_plan(), {"global_step": 1})
    with pytest.raises(sc.ConfigError, match=r"transformers\.resume"):
        sc.resume(plan, "6 updates")


def test_a_bare_step_is_refused_with_the_form_that_works():
    with pytest.raises(sc.ConfigError, match=re.escape("{'global_step': 60}")):
        transformers.resume(small_plan(), 60)


def test_weights_alone_start_the_schedule_again():
    plan = small_plan(save_only_model=True, learning_rate=1.0, warmup_steps=2)
    rest = transformers.resume(plan, {"global_step": 6}).plan
    assert rest.lrs()[:3].tolist() == [0.0, 0.5, 1.0]
    assert steps(rest.events["scheduler/0"][:2]) == [1, 2]


def test_what_a_metric_decides_is_not_predicted():
    saves_best = small_plan(
        eval_strategy="steps", eval_steps=30, save_strategy="best", metric_for_best_model="loss"
    )
    assert steps(saves_best.events["checkpoint"]) == [30, 60, 72]
    spares_best = small_plan(save_total_limit=2, metric_for_best_model="loss")
    for plan in (saves_best, spares_best):
        with pytest.raises(sc.NotModelled, match="metric"):
            sc.on_disk(plan)


def test_no_framework_is_imported():
    code = (
        "import sys, stepcalc.frameworks.transformers, stepcalc.frameworks.accelerate;"
        "print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"torch", "transformers", "accelerate"} & set(done.stdout.split())
