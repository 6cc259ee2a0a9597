"""Each finding of a Trainer plan or resume is there when it should be, and its fix makes it go."""

import contextlib

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.frameworks import transformers
from tests.frameworks.transformers.test_plan import ACCUMULATION, BATCH, drawn
from tests.helpers.transformers_cases import (
    VERSIONS,
    alike,
    changes_in,
    codes,
    spelt_for,
    trainer_changes,
    trainer_configs,
)

SOUND = {BATCH: 4, "logging_steps": 5, "save_steps": 6}
BY_STEPS = {"eval_strategy": "steps", "load_best_model_at_end": True}
versions = st.sampled_from(["5.27.1"] * len(VERSIONS) + VERSIONS)


def plan(args, version=None, **more):
    return transformers.plan(
        args={**SOUND, **args}, version=version, **{"dataset_size": 100, **more}
    )


def test_a_sound_run_and_its_resume_draw_nothing():
    sound = plan({"warmup_steps": 0.1, **BY_STEPS, "eval_steps": 3})
    assert codes(sound) == codes(transformers.resume(sound, {"global_step": 30})) == []


@pytest.mark.parametrize(
    ("code", "args", "version"),
    [
        ("empty-run", {"num_train_epochs": 0}, None),
        ("empty-run", {BATCH: 128, "dataloader_drop_last": True, "max_steps": 9}, None),
        ("limit-overridden", {"max_steps": 10, "num_train_epochs": 2}, None),
        ("limit-overridden", {"max_steps": 0}, None),
        ("short-window", {ACCUMULATION: 32}, None),
        ("short-window", {ACCUMULATION: 7}, "4.45.2"),
        ("dropped-samples", {BATCH: 16 * 2 + 8, "dataloader_drop_last": True}, None),
        ("dropped-samples", {BATCH: 7, ACCUMULATION: 9}, "4.51.3"),
        ("warmup-exceeds-run", {"warmup_steps": 500}, None),
        ("warmup-exceeds-run", {"warmup_ratio": 1.0}, "4.57.6"),
        ("schedule-length", {"warmup_steps": 5, "lr_scheduler_type": "constant"}, None),
        (
            "schedule-length",
            {
                "lr_scheduler_type": "warmup_stable_decay",
                "lr_scheduler_kwargs": {"num_decay_steps": 99},
            },
            None,
        ),
        ("never-fires", {"logging_steps": 500}, None),
        ("never-fires", {"eval_steps": 6}, None),
        ("never-fires", {"evaluation_strategy": "epoch", "eval_delay": 100}, None),
        ("mid-window", {ACCUMULATION: 4, "save_strategy": "epoch"}, "4.45.2"),
        ("no-final-checkpoint", {}, "4.40.2"),
        (
            "save-without-validation",
            {**BY_STEPS, "max_steps": 130, "eval_steps": 0.02, "save_steps": 0.1},
            None,
        ),
        ("save-without-validation", {**BY_STEPS, "eval_steps": 6}, "5.3.0"),
    ],
)
def test_a_warning_and_its_fix(code, args, version):
    (finding,) = (each for each in sc.check(plan(args, version)) if each.code == code)
    assert finding.severity == "warning"
    assert code not in codes(plan({**args, **changes_in(finding.fix)}, version))


def test_fp16_is_only_a_note():
    (finding,) = sc.check(plan({"fp16": True}))
    assert (finding.code, finding.severity) == ("scheduler-clock", "note")
    assert codes(plan(changes_in(finding.fix))) == []


@pytest.mark.parametrize(
    ("code", "step", "changes", "version"),
    [
        ("resume-data", 6, {BATCH: 2}, None),
        ("resume-data", 6, {"ignore_data_skip": True}, None),
        ("resume-lr", 30, {"num_train_epochs": 6}, None),
        ("resume-lr", 30, {"lr_scheduler_type": "cosine", "warmup_steps": 40}, None),
        ("resume-ignored", 6, {"save_steps": 9}, None),
        ("resume-ignored", 6, {"eval_strategy": "steps", "eval_steps": 6}, None),
        ("resume-ignored", 6, {"learning_rate": 1e-3}, None),
        ("resume-ignored", 6, {BATCH: 2}, "4.57.6"),
        ("resume-progress", 30, {"max_steps": 28}, None),
        ("empty-run", 75, {}, None),
    ],
)
def test_a_resumes_warning_and_its_fix(code, step, changes, version):
    def resume(**fix):
        return transformers.resume(
            plan({}, version), {"global_step": step}, args={**changes, **fix}
        )

    (finding,) = (each for each in sc.check(resume()) if each.code == code)
    assert finding.severity == "warning"
    assert code not in codes(resume(**changes_in(finding.fix)))


@pytest.mark.parametrize(
    ("code", "args", "version"),
    [
        ("resume-lr", {"save_only_model": True}, None),
        ("resume-progress", {"save_steps": 25, "eval_strategy": "epoch"}, None),
        ("resume-data", {ACCUMULATION: 4, "save_steps": 3, "num_train_epochs": 6}, "4.45.2"),
    ],
)
def test_a_fix_for_the_first_run(code, args, version):
    def resume(**fix):
        first = plan({**args, **fix}, version)
        return transformers.resume(first, first.events["checkpoint"][1])

    (finding,) = (each for each in sc.check(resume()) if each.code == code)
    assert code not in codes(resume(**changes_in(finding.fix.replace("in the first run, ", ""))))


def test_fixes_that_are_not_arguments():
    eight = plan({}, world_size=8, dataset_size=800)
    assert (
        "world_size=8"
        in sc.check(transformers.resume(eight, {"global_step": 6}, world_size=6))[0].fix
    )
    assert codes(transformers.resume(eight, {"global_step": 6}, world_size=8)) == []
    old, new = (
        transformers.resume(plan({ACCUMULATION: 4}, each), {"global_step": 6})
        for each in ("4.56.2", "4.57")
    )
    assert "transformers 4.57 or later" in sc.check(old)[0].fix
    assert (codes(old, "warning"), codes(new, "warning")) == (
        ["resume-progress", "no-final-checkpoint"],
        [],
    )
    edited = transformers.resume(
        plan({}), {"global_step": 6, "save_steps": 9}, args={"save_steps": 9}
    )
    assert codes(edited) == []


@given(trainer_configs(), versions)
def test_every_fix_of_a_plan_works(config, version):
    args = spelt_for(version, config.pop("args"))
    for finding in sc.check(drawn(transformers.plan, args=args, **config, version=version)):
        changes = (
            {"num_train_epochs": None}
            if "leave out" in finding.fix[:9]
            else changes_in(finding.fix)
        )
        with contextlib.suppress(sc.NotModelled):
            assert not alike(
                finding, transformers.plan(args={**args, **changes}, **config, version=version)
            )


@given(trainer_configs(), versions, trainer_changes(), st.integers(0, 9))
def test_every_fix_of_a_resume_works(config, version, changes, index):
    config["args"], changes = spelt_for(version, config["args"]), spelt_for(version, changes)
    first = drawn(transformers.plan, **config, version=version)
    saves = first.events["checkpoint"]
    # That scheduler crashes whenever a total happens to equal its warm-up.
    assume(saves and {**config["args"], **changes}["lr_scheduler_type"] != "polynomial")
    saved = saves[index % len(saves)]
    for finding in sc.check(drawn(transformers.resume, first, saved, args=changes)):
        if fix := changes_in(finding.fix):
            with contextlib.suppress(sc.NotModelled):
                assert not alike(
                    finding, transformers.resume(first, saved, args={**changes, **fix})
                )
