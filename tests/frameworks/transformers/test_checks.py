"""Each finding of a Trainer plan or resume is there when it should be, and its fix removes it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.frameworks import transformers
from stepcalc.planning.findings import fix_data
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.helpers.transformers_cases import (
    ACCUMULATION,
    BATCH,
    OLD_VERSIONS,
    SAFE_SCHEDULERS,
    assert_gone,
    checkpoints,
    codes,
    only_finding,
    spell_for,
    trainer_changes,
    versioned_configs,
)

SOUND = {BATCH: 4, "logging_steps": 5, "save_steps": 6}
KEEP_BEST = {"eval_strategy": "steps", "load_best_model_at_end": True}
LONG_DECAY = {
    "lr_scheduler_type": "warmup_stable_decay",
    "lr_scheduler_kwargs": {"num_decay_steps": 99},
}


def build_plan(args, version=None, dataset_size=100, **keywords):
    return transformers.plan(
        args={**SOUND, **args}, version=version, dataset_size=dataset_size, **keywords
    )


def mechanical_findings(subject):
    return [finding for finding in sc.check(subject) if finding.changes]


def test_a_sound_run_and_its_resume_have_no_findings():
    plan = build_plan({"warmup_steps": 0.1, **KEEP_BEST, "eval_steps": 3})
    assert codes(plan) == []
    assert codes(transformers.resume(plan, {"global_step": 30})) == []


@pytest.mark.parametrize(
    ("code", "args", "version"),
    [
        ("empty-run", {"num_train_epochs": 0}, None),
        ("empty-run", {BATCH: 128, "dataloader_drop_last": True, "max_steps": 9}, None),
        ("limit-overridden", {"max_steps": 10, "num_train_epochs": 2}, None),
        ("limit-overridden", {"max_steps": 0}, None),
        ("short-window", {ACCUMULATION: 32}, None),
        ("short-window", {ACCUMULATION: 22}, "4.45.2"),
        ("dropped-samples", {BATCH: 40, "dataloader_drop_last": True}, None),
        ("dropped-samples", {BATCH: 3, ACCUMULATION: 14}, "4.51.3"),
        ("warmup-exceeds-run", {"warmup_steps": 500}, None),
        ("warmup-exceeds-run", {"warmup_ratio": 1.0}, "4.57.6"),
        (
            "warmup-exceeds-run",
            {"warmup_steps": 50, "max_steps": 12, "lr_scheduler_type": "inverse_sqrt"},
            "4.36.2",
        ),
        ("schedule-length", {"warmup_steps": 5, "lr_scheduler_type": "constant"}, None),
        ("setting-overridden", {"warmup_steps": 5, "warmup_ratio": 0.1}, "4.57.6"),
        ("setting-overridden", {"warmup_steps": 5, "warmup_ratio": 0.1}, "5.3.0"),
        ("schedule-length", LONG_DECAY, None),
        ("never-fires", {"logging_steps": 500}, None),
        ("never-fires", {"eval_steps": 6}, None),
        ("never-fires", {"evaluation_strategy": "epoch", "eval_delay": 100}, None),
        ("mid-window", {ACCUMULATION: 4, "save_strategy": "epoch"}, "4.45.2"),
        ("no-final-checkpoint", {}, "4.40.2"),
        (
            "save-without-validation",
            {**KEEP_BEST, "max_steps": 130, "eval_steps": 0.02, "save_steps": 0.1},
            None,
        ),
        ("save-without-validation", {**KEEP_BEST, "eval_steps": 6}, "5.3.0"),
    ],
)
def test_a_warning_and_its_fix(code, args, version):
    finding = only_finding(build_plan(args, version), code)
    assert finding.severity == "warning"
    assert code not in codes(build_plan({**args, **finding.changes}, version))


def test_fp16_is_only_a_note():
    (finding,) = sc.check(build_plan({"fp16": True}))
    assert (finding.code, finding.severity) == ("scheduler-clock", "note")
    assert codes(build_plan(finding.changes)) == []


def test_a_fix_has_the_users_own_spelling():
    plan = build_plan({"evaluation_strategy": "steps", "save_strategy": "epoch", "eval_steps": 7})
    finding = only_finding(plan, "save-without-validation")
    assert finding.changes == {"evaluation_strategy": "epoch", "save_strategy": "epoch"}


def test_a_fix_says_that_it_changes_the_global_batch():
    plan = build_plan({ACCUMULATION: 8}, dataset_size=280, world_size=2)
    assert only_finding(plan, "short-window").fix == (
        "use gradient_accumulation_steps=7, which changes the global batch from 64 to 56."
    )


def test_no_fix_changes_the_global_batch_by_much():
    plan = build_plan({ACCUMULATION: 8}, dataset_size=272, world_size=2)
    assert only_finding(plan, "short-window").changes == {}


def test_no_fix_for_a_short_window_moves_a_resumes_data():
    plan = build_plan({ACCUMULATION: 8}, dataset_size=280, world_size=2)
    resume = transformers.resume(plan, {"global_step": 6})
    assert only_finding(resume, "short-window").changes == {}


@pytest.mark.parametrize("version", [None, "4.45.2", "4.51.3"])
@pytest.mark.parametrize("limit", [{"max_steps": 1}, {"num_train_epochs": 0.5}])
def test_an_epochs_end_that_is_never_reached_draws_no_finding(limit, version):
    args = {BATCH: 14, ACCUMULATION: 3, "dataloader_drop_last": True}
    at_epoch_end = {"short-window", "dropped-samples"}
    assert at_epoch_end <= set(codes(build_plan(args, version, dataset_size=111)))
    assert not at_epoch_end & set(codes(build_plan({**args, **limit}, version, dataset_size=111)))


@pytest.mark.parametrize(
    ("code", "step", "changes", "version"),
    [
        ("resume-data", 6, {BATCH: 2}, None),
        ("resume-data", 6, {"ignore_data_skip": True}, None),
        ("resume-data", 6, {"seed": 7}, None),
        ("resume-data", 6, {"seed": 7, "data_seed": 42}, "4.45.2"),
        ("resume-data", 6, {"group_by_length": True}, "4.57.6"),
        ("resume-data", 6, {"disable_shuffling": True}, None),
        ("resume-data", 6, {"accelerator_config": {"use_seedable_sampler": False}}, None),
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
    plan = build_plan({}, version)
    state = {"global_step": step}
    finding = only_finding(transformers.resume(plan, state, args=changes), code)
    assert finding.severity == "warning"
    assert code not in codes(transformers.resume(plan, state, args={**changes, **finding.changes}))


@pytest.mark.parametrize(
    ("code", "args", "version"),
    [
        ("resume-data", {"dataloader_in_order": False, "dataloader_num_workers": 2}, None),
        ("resume-lr", {"save_only_model": True}, None),
        ("resume-progress", {"save_steps": 25, "eval_strategy": "epoch"}, None),
        ("resume-data", {ACCUMULATION: 4, "save_steps": 3, "num_train_epochs": 6}, "4.45.2"),
    ],
)
def test_a_fix_for_the_first_run(code, args, version):
    def resume_second_save(first_args):
        plan = build_plan(first_args, version)
        return transformers.resume(plan, plan.events["checkpoint"][1])

    finding = only_finding(resume_second_save(args), code)
    assert finding.changes == {}  # the resume itself can do nothing
    assert code not in codes(resume_second_save({**args, **fix_data(finding).changes}))


def test_a_fix_may_bring_back_the_world_size():
    plan = build_plan({}, world_size=8, dataset_size=800)
    resume = transformers.resume(plan, {"global_step": 6}, args={BATCH: 2}, world_size=6)
    assert only_finding(resume, "resume-data").changes == {"world_size": 8, BATCH: 4}
    assert codes(transformers.resume(plan, {"global_step": 6}, world_size=8)) == []


def test_a_newer_release_mends_a_lost_update():
    old = transformers.resume(build_plan({ACCUMULATION: 4}, "4.56.2"), {"global_step": 6})
    assert codes(old, "warning") == ["resume-progress", "no-final-checkpoint"]
    assert "transformers 4.57 or later" in only_finding(old, "resume-progress").fix
    new = transformers.resume(build_plan({ACCUMULATION: 4}, "4.57"), {"global_step": 6})
    assert codes(new, "warning") == []


def test_editing_the_state_changes_an_interval():
    state = {"global_step": 6, "save_steps": 9}
    assert codes(transformers.resume(build_plan({}), state, args={"save_steps": 9})) == []


@max_refusals(0.2)
@given(versioned_configs())
def test_every_fix_of_a_plan_works(config):
    findings = ()
    with may_be_refused(sc.ConfigError):
        findings = mechanical_findings(transformers.plan(**config))
    for finding in findings:
        args = {**config["args"], **finding.changes}
        with may_be_refused():
            assert_gone(finding, transformers.plan(**{**config, "args": args}))


@max_refusals(0.2)
@given(
    versioned_configs(OLD_VERSIONS[1:], schedulers=SAFE_SCHEDULERS),
    trainer_changes(SAFE_SCHEDULERS),
    st.sampled_from([None, None, None, 2]),
    st.data(),
)
def test_every_fix_of_a_resume_works(config, changes, world_size, data):
    changes = spell_for(config["version"], changes)
    findings = ()
    with may_be_refused(sc.ConfigError):
        plan = transformers.plan(**config)
        checkpoint = data.draw(checkpoints(plan))
        resume = transformers.resume(plan, checkpoint, args=changes, world_size=world_size)
        findings = mechanical_findings(resume)
    for finding in findings:
        args = {**changes, **finding.changes}
        fixed_world_size = args.pop("world_size", world_size)
        with may_be_refused():
            fixed = transformers.resume(plan, checkpoint, args=args, world_size=fixed_world_size)
            assert_gone(finding, fixed)


def test_a_resume_of_a_run_whose_loader_had_no_batch():
    args = {"max_steps": 31, "dataloader_drop_last": True}
    plan = transformers.plan(args=args, dataset_size=1)
    resume = transformers.resume(plan, {"global_step": 0}, args={"dataloader_drop_last": False})
    assert resume.plan.end.global_step == 31
    fixes = [finding.fix for finding in sc.check(resume) if finding.code == "resume-data"]
    assert fixes == ["start afresh, since the first run's loader had no batch."]
