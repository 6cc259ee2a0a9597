"""`compare`."""

import pickle

import pytest

import stepcalc as sc
from stepcalc.frameworks import transformers

ARGS = {"max_steps": 200, "learning_rate": 1.0, "logging_steps": 20, "eval_strategy": "epoch"}


def build_plan(version="5.27.1", dataset_size=800, **changes):
    return transformers.plan(args={**ARGS, **changes}, dataset_size=dataset_size, version=version)


def build_state(*, last_step=200, skipped_by=lambda step: 0, logs_next_lr=False):
    """The state of a run with ARGS and two evaluation sets, written out from its formulas."""
    history = []
    for step in range(20, last_step + 1, 20):
        scheduler_steps = step - skipped_by(step)
        if not logs_next_lr:
            scheduler_steps -= 1
        position = {"step": step, "epoch": step / 100}
        history.append({**position, "loss": 1.0, "learning_rate": 1 - scheduler_steps / 200})
        if step % 100 == 0:
            history.append({**position, "eval_a_loss": 1.0})
            history.append({**position, "eval_b_loss": 1.0})
    return {"max_steps": 200, "global_step": last_step, "log_history": history}


def assert_state_matches(state):
    comparison = transformers.compare(build_plan(), state)
    assert comparison.matches
    assert comparison.difference is None
    assert comparison.skipped_updates == 0
    assert pickle.loads(pickle.dumps(comparison)) == comparison


def test_a_finished_run_matches_in_spite_of_a_later_evaluation():
    state = build_state()
    state["log_history"].append({"step": 200, "train_runtime": 1, "total_flos": 0})
    state["log_history"].append({"step": 200, "eval_loss": 1})
    assert_state_matches(state)


def test_a_checkpoint_matches():
    assert_state_matches(build_state(last_step=60))


def test_a_checkpoint_may_precede_its_epochs_evaluation():
    state = build_state(last_step=100)
    del state["log_history"][-2:]
    assert_state_matches(state)


def test_a_resumed_plan_covers_the_whole_log():
    rest = transformers.resume(build_plan(), {"global_step": 70}).plan
    assert transformers.compare(rest, build_state()).matches


@pytest.mark.parametrize(
    ("changes", "step", "words"),
    [
        ({"logging_steps": 10}, 10, "the plan has a log"),
        ({"logging_steps": 40}, 20, "the run has a log"),
        ({"eval_strategy": "no"}, 100, "the run has a validation"),
        ({"dataset_size": 900}, 20, "at epoch 0.2"),
        ({"lr_scheduler_type": "cosine", "fp16": True}, 20, "learning rate is 0.905"),
        (
            {"max_steps": 100, "lr_scheduler_type": "constant", "learning_rate": 0.905},
            40,
            "learning rate is 0.805",
        ),
    ],
)
def test_the_first_difference(changes, step, words):
    comparison = transformers.compare(build_plan(**changes), build_state())
    assert not comparison.matches
    assert comparison.difference_step == step
    assert words in comparison.difference
    assert f"first differs at step {step}" in repr(comparison)


def test_a_total_alone_can_differ():
    comparison = transformers.compare(build_plan(), {"max_steps": 199, "global_step": 0})
    assert not comparison.matches
    assert (comparison.planned_total, comparison.recorded_total) == (200, 199)
    assert comparison.difference is None


@pytest.mark.parametrize("fp16", [True, False])
def test_a_trailing_learning_rate_matches_only_under_fp16(fp16):
    state = build_state(skipped_by=lambda step: 3 if step <= 120 else 4)
    comparison = transformers.compare(build_plan(fp16=fp16), state)
    assert comparison.matches == fp16
    assert comparison.skipped_updates == 4
    assert comparison.difference is None


@pytest.mark.parametrize(
    "skipped_by",
    [
        pytest.param(lambda step: 3 if step < 50 else 0, id="catches up"),
        pytest.param(lambda step: step // 2, id="skips every other update"),
    ],
)
def test_a_lag_that_no_loss_scale_explains_is_a_difference(skipped_by):
    state = build_state(skipped_by=skipped_by)
    assert transformers.compare(build_plan(fp16=True), state).difference


@pytest.mark.parametrize(
    ("version", "matches"), [("4.50.3", True), (None, True), ("4.51.3", False)]
)
def test_old_releases_log_the_next_learning_rate(version, matches):
    comparison = transformers.compare(build_plan(version), build_state(logs_next_lr=True))
    assert comparison.matches == matches


@pytest.mark.parametrize("state", [[], {}, {"max_steps": 1}])
def test_a_malformed_state_is_refused(state):
    with pytest.raises(sc.ConfigError):
        transformers.compare(build_plan(), state)


@pytest.mark.parametrize(
    "history", [3, [3], [{"loss": 1}], [{"step": 1, "loss": 1, "learning_rate": "x"}]]
)
def test_a_malformed_history_is_refused(history):
    state = {"max_steps": 1, "global_step": 1, "log_history": history}
    with pytest.raises(sc.ConfigError):
        transformers.compare(build_plan(), state)


def test_a_difference_names_the_releases_that_explain_it():
    args = {"gradient_accumulation_steps": 8}  # 100 batches: 12 updates an epoch, or 13
    state = {"max_steps": 36, "global_step": 0}
    comparison = transformers.compare(transformers.plan(args=args, dataset_size=800), state)
    assert "under transformers 4.23 to 4.51" in repr(comparison)
    assert len(comparison.matching_releases) == 29
    for version in comparison.matching_releases:
        plan = transformers.plan(args=args, dataset_size=800, version=version)
        assert transformers.compare(plan, state).matches


def test_a_resumed_plan_is_tried_under_other_releases_too():
    rest = transformers.resume(build_plan(), {"global_step": 70}).plan
    releases = transformers.compare(rest, build_state(logs_next_lr=True)).matching_releases
    assert (releases[0], releases[-1]) == ("4.36", "4.50")


@pytest.mark.parametrize("logging_steps", [10, 20])
def test_no_release_is_named_for_a_match_or_for_another_cause(logging_steps):
    comparison = transformers.compare(build_plan(logging_steps=logging_steps), build_state())
    assert comparison.matching_releases == ()
