"""`resume_options` and `compare`."""

import pickle

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.frameworks import transformers
from tests.frameworks.transformers.test_plan import ACCUMULATION, BATCH, drawn
from tests.helpers.transformers_cases import trainer_configs

EVERYTHING = ("rate", "global batch", "data position")


def options(step, world_size, version=None, **more):
    args = {BATCH: 4, ACCUMULATION: 4, "warmup_ratio": 0.03}
    plan = transformers.plan(args=args, dataset_size=52_002, world_size=8, version=version)
    return transformers.resume_options(
        plan, {"global_step": step}, world_size=world_size, **more
    ).options


def test_half_the_devices_can_keep_everything():
    assert [(each.args, each.keeps) for each in options(500, 4)] == [
        ({BATCH: 4, ACCUMULATION: 8}, EVERYTHING)
    ]
    assert options(500, 4, largest_batch=20)[0].args == {BATCH: 16, ACCUMULATION: 2}


def test_six_devices_have_near_misses_on_both_sides():
    assert [(each.global_size, each.keeps) for each in options(500, 6)] == [
        (n, ("rate",)) for n in (126, 132, 120, 144)
    ]


def test_an_epochs_end_can_keep_the_data_position():
    best = options(407, 6)[0]
    assert (best.keeps, best.resume.epoch, best.resume.first_sample) == (
        ("rate", "data position"),
        1,
        0,
    )


def test_a_release_that_ignores_the_batch_size_is_offered_only_accumulation():
    assert {each.args[BATCH] for each in options(500, 6, "4.57.6")} == {4}


@given(trainer_configs(), st.integers(1, 6), st.integers(1, 8))
def test_an_option_keeps_what_it_says(config, world_size, largest):
    plan = drawn(transformers.plan, **config)
    assume(plan.events["checkpoint"])
    saved = plan.events["checkpoint"][0]
    answer = drawn(
        transformers.resume_options, plan, saved, world_size=world_size, largest_batch=largest
    )
    assert pickle.loads(pickle.dumps(answer)) == answer
    assert len(repr(answer).splitlines()) == 2 + len(answer.options)
    for option in answer.options:
        again = transformers.resume(plan, saved, args=option.args, world_size=world_size)
        assert option.args[BATCH] <= largest
        assert ("global batch" in option.keeps) == ("global batch" not in again.changes)
        assert ("data position" in option.keeps) == (
            again.repeated_samples == again.unseen_samples == 0
        )
        if "rate" in option.keeps:
            was, now = again.before.lrs().tolist(), again.plan.lrs().tolist()
            assert now[: len(was)] == pytest.approx(was[: len(now)])


def run(version="5.27.1", dataset_size=800, **more):
    args = {
        "max_steps": 200,
        "learning_rate": 1.0,
        "logging_steps": 20,
        "eval_strategy": "epoch",
        **more,
    }
    return transformers.plan(args=args, dataset_size=dataset_size, version=version)


def state(skipped=lambda step: 0, behind=1, last=200):
    """The state of `run()`, written out from its formulas."""
    log = []
    for step in range(20, last + 1, 20):
        rate = 1 - (step - behind - skipped(step)) / 200
        log.append({"step": step, "epoch": step / 100, "loss": 1.0, "learning_rate": rate})
        log += [
            {"step": step, "epoch": step / 100, f"eval_{name}_loss": 1.0}
            for name in "ab"
            if step % 100 == 0
        ]
    return {"max_steps": 200, "global_step": last, "log_history": log}


def test_a_finished_run_and_a_checkpoint_match():
    finished, before_its_evaluation = state(), state(last=100)
    finished["log_history"] += [
        {"step": 200, "train_runtime": 1, "total_flos": 0},
        {"step": 200, "eval_loss": 1},
    ]
    del before_its_evaluation["log_history"][-2:]
    for each in (finished, before_its_evaluation, state(last=60)):
        answer = transformers.compare(run(), each)
        assert (answer.matches, answer.difference, answer.skipped_updates) == (True, None, 0)
        assert pickle.loads(pickle.dumps(answer)) == answer


def test_a_resumed_plan_covers_the_whole_log():
    assert transformers.compare(
        transformers.resume(run(), {"global_step": 70}).plan, state()
    ).matches


@pytest.mark.parametrize(
    ("plan", "step", "words"),
    [
        (run(logging_steps=10), 10, "the plan has a log"),
        (run(logging_steps=40), 20, "the run has a log"),
        (run(eval_strategy="no"), 100, "the run has a validation"),
        (run(dataset_size=900), 20, "at epoch 0.2"),
        (run(lr_scheduler_type="cosine", fp16=True), 20, "rate is 0.905"),
        (
            run(max_steps=100, lr_scheduler_type="constant", learning_rate=0.905),
            40,
            "rate is 0.805",
        ),
    ],
)
def test_the_first_difference(plan, step, words):
    answer = transformers.compare(plan, state())
    assert (answer.matches, answer.difference_step) == (False, step)
    assert words in answer.difference
    assert f"first differs at step {step}" in repr(answer)


def test_a_total_alone_can_differ():
    answer = transformers.compare(run(), {"max_steps": 199, "global_step": 0})
    assert (answer.matches, answer.planned_total, answer.recorded_total, answer.difference) == (
        False,
        200,
        199,
        None,
    )


def test_a_trailing_rate_matches_under_fp16():
    trailing = state(lambda step: 3 + (step > 120))
    answers = [transformers.compare(run(fp16=fp16), trailing) for fp16 in (True, False)]
    assert [(each.matches, each.skipped_updates, each.difference) for each in answers] == [
        (True, 4, None),
        (False, 4, None),
    ]


@pytest.mark.parametrize("skipped", [lambda step: 3 * (step < 50), lambda step: step // 2])
def test_no_loss_scale_catches_up_or_skips_every_other_update(skipped):
    assert transformers.compare(run(fp16=True), state(skipped)).difference


def test_old_releases_log_the_next_rate():
    matches = [
        transformers.compare(run(each), state(behind=0)).matches
        for each in ("4.50.3", None, "4.51.3")
    ]
    assert matches == [True, True, False]


@pytest.mark.parametrize(
    "bad",
    [[], {}, {"max_steps": 1}]
    + [
        {"max_steps": 1, "global_step": 1, "log_history": log}
        for log in (3, [3], [{"loss": 1}], [{"step": 1, "loss": 1, "learning_rate": "x"}])
    ],
)
def test_a_malformed_state_is_refused(bad):
    with pytest.raises(sc.ConfigError):
        transformers.compare(run(), bad)
