"""Each finding of a Run, and that its fix makes it go."""

import attrs
import pytest

import stepcalc as sc
from tests.helpers.builders import plan_of, run_of

ONE, WINDOW = sc.Batch(1), sc.Batch(1, accumulation=4)
TWO = [sc.Optimizer("a"), sc.Optimizer("b")]
SLOW = sc.lr.cosine(1.0, warmup="5%")


def model(**fields):
    return {"optimizers": [sc.Optimizer("model", **fields)]}


# The code, its severity, words of the message, words of the fix, the run's fields, and the fields as fixed.
CASES = [
    (
        "empty-run",
        "warning",
        "no update",
        "'1 update'",
        {"length": "0.1 updates"},
        {"length": "1 update"},
    ),
    (
        "short-window",
        "note",
        "has 1 where 4 are meant",
        "leftover='carry'",
        {"data": sc.Data(101), "batch": WINDOW},
        {"data": sc.Data(101, leftover="carry")},
    ),
    (
        "short-window",
        "warning",
        "3 batches",
        "leftover='carry'",
        {"data": sc.Data(3), "batch": WINDOW},
        {"data": sc.Data(3, leftover="carry")},
    ),
    (
        "dropped-samples",
        "note",
        "2 samples in 2 epochs (1.0%)",
        "Data(last_batch='keep')",
        {"data": sc.Data(101, last_batch="drop"), "batch": sc.Batch(2)},
        {"data": sc.Data(101)},
    ),
    (
        "dropped-samples",
        "warning",
        "(42.9%)",
        "Data(leftover='flush')",
        {"data": sc.Data(7, leftover="drop"), "batch": WINDOW},
        {"data": sc.Data(7)},
    ),
    (
        "global-step-stride",
        "warning",
        "100 in 50 updates",
        "global_step='updates'",
        {"length": "100 steps", "optimizers": TWO, "global_step": "all"},
        {"global_step": "updates"},
    ),
    (
        "global-step-stride",
        "warning",
        "steps of log",
        "'b steps'",
        {"events": {"log": "8 steps"}, "optimizers": TWO, "global_step": "all"},
        {"events": {"log": "8 b steps"}},
    ),
    (
        "warmup-exceeds-run",
        "warning",
        "lasts 200 model steps of the 200",
        "warmup='5%'",
        model(lr=sc.lr.cosine(1.0, warmup="200 updates")),
        model(lr=SLOW),
    ),
    (
        "schedule-length",
        "warning",
        "ends 20% of the way",
        "leave out until",
        model(lr=sc.lr.linear(1.0, until="10 epochs")),
        model(lr=SLOW),
    ),
    (
        "schedule-length",
        "note",
        "ends 80% of the way",
        "leave out until",
        model(lr=sc.lr.linear(1.0, until="250 updates")),
        model(lr=SLOW),
    ),
    (
        "schedule-length",
        "warning",
        "0, holds for 1 more",
        "leave out until",
        model(lr=sc.lr.linear(1.0, until="199 updates")),
        model(lr=SLOW),
    ),
    (
        "schedule-length",
        "note",
        "0.1, holds for 20 more",
        "leave out until",
        model(lr=sc.lr.linear(1.0, floor=0.1, until="90%")),
        model(lr=SLOW),
    ),
    (
        "schedule-length",
        "warning",
        "ends at update 100",
        "leave out until",
        model(lr=sc.lr.linear(1.0, floor=0.1, until="50%")),
        model(lr=SLOW),
    ),
    (
        "scheduler-clock",
        "warning",
        "100 steps use its first rate, 0",
        "leave out Scheduler(every",
        model(lr=sc.Scheduler(SLOW, every="1 epoch")),
        model(lr=SLOW),
    ),
    (
        "scheduler-clock",
        "warning",
        "200 steps use its first rate, 1",
        "leave out Scheduler(every",
        model(lr=sc.Scheduler(sc.lr.linear(1), every="9 epochs")),
        model(lr=SLOW),
    ),
    (
        "never-fires",
        "warning",
        "'log' never happens in 200 updates",
        "sc.times(10)",
        {"events": {"log": "500 updates"}},
        {"events": {"log": sc.times(10)}},
    ),
    (
        "never-fires",
        "warning",
        "'optimizer/model'",
        "shorter every",
        model(every="3 epochs"),
        model(every="1 epoch"),
    ),
    (
        "never-fires",
        "warning",
        "'swa_average'",
        "earlier start",
        model(swa=sc.SWA("2 epochs", 0.1)),
        model(swa=sc.SWA("1 epoch", 0.1)),
    ),
    (
        "uneven-cadence",
        "warning",
        "from 40 to 60 updates",
        "per='run'",
        {"events": {"log": sc.every("40 updates", per="epoch")}},
        {"events": {"log": "40 updates"}},
    ),
    (
        "uneven-cadence",
        "note",
        "from 14 to 16 updates",
        "per='run'",
        {"events": {"log": sc.every("14 updates", per="epoch")}},
        {"events": {"log": "14 updates"}},
    ),
    (
        "uneven-cadence",
        "warning",
        "from 10 to 17",
        "per='run'",
        {
            "data": sc.Data(10**12 + 7),
            "length": "9 epochs",
            "events": {"log": sc.every("10 batches", per="epoch")},
        },
        {"events": {"log": "10 batches"}},
    ),
    (
        "mid-window",
        "warning",
        "after batch 10",
        "in updates",
        {"batch": WINDOW, "events": {"test": "10 batches"}},
        {"events": {"test": "10 updates"}},
    ),
    (
        "mid-window",
        "note",
        "weights of update 2",
        "in updates",
        {"batch": WINDOW, "events": {"log": "10 batches"}},
        {"events": {"log": "10 updates"}},
    ),
    (
        "no-final-checkpoint",
        "warning",
        "update 180 of 200",
        "| sc.at('100%')",
        {"events": {"checkpoint": "60 updates"}},
        {"events": {"checkpoint": sc.every("60 updates") | sc.at("100%")}},
    ),
    (
        "save-without-validation",
        "note",
        "at update 50 has",
        "with |",
        {"events": {"checkpoint": "50 updates", "validation": "1 epoch"}},
        {"events": {"checkpoint": "50 updates", "validation": sc.every("1 epoch") | "50 updates"}},
    ),
]


def found(subject, code):
    return [finding for finding in sc.check(subject) if finding.code == code]


@pytest.mark.parametrize(
    ("code", "severity", "message", "fix", "fields", "fixed"),
    CASES,
    ids=[case[0] for case in CASES],
)
def test_a_finding_has_this_runs_numbers_and_its_fix_works(
    code, severity, message, fix, fields, fixed
):
    run = attrs.evolve(run_of(100, ONE, "2 epochs"), **fields)
    (finding,) = found(sc.plan(run), code)
    assert finding.severity == severity and message in finding.message and fix in finding.fix
    assert (
        (code in str(sc.plan(run)))
        == (code in sc.plan(run)._repr_html_())
        == (severity == "warning")
    )
    assert not found(sc.plan(attrs.evolve(run, **fixed)), code)


def test_a_sound_run_and_its_resumes_draw_no_warning():
    events = {"log": "10 updates", "validation": sc.times(10), "checkpoint": sc.times(10)}
    plan = plan_of(
        52_002, sc.Batch(4, replicas=8, accumulation=4), "3 epochs", lr=SLOW, events=events
    )
    save, per_epoch = plan.events["checkpoint"][4], sc.Scheduler(sc.lr.cosine(1.0), every="1 epoch")
    changes = [
        {},
        {"batch": sc.Batch(4, replicas=6, accumulation=5)},
        {"length": "5 epochs"},
        {"lr": per_epoch},
    ]
    for subject in (plan, *(sc.resume(plan, save, **each) for each in changes)):
        assert {finding.severity for finding in sc.check(subject)} == {"note"}


def test_a_resume_inside_a_window():
    def resumed(cadence):
        plan = plan_of(100, WINDOW, events={"checkpoint": cadence})
        return found(sc.resume(plan, plan.events["checkpoint"][0]), "resume-data")

    assert "goes back by 2 samples" in resumed("10 batches")[0].message and not resumed(
        "10 updates"
    )


def test_a_resume_that_loses_data_or_cannot_skip_to_its_place():
    plan = plan_of(sc.Data(100, last_batch="drop"), sc.Batch(10), "2 epochs")
    lost, offset = found(sc.resume(plan, "2 updates", batch=sc.Batch(30)), "resume-data")
    assert (lost.severity, offset.severity) == (
        "warning",
        "note",
    ) and "20 more samples" in lost.message
    assert not found(sc.resume(plan, "1 epoch", batch=sc.Batch(30)), "resume-data")


def test_a_plain_batch_replaces_the_rest_of_a_ramp():
    def ramp(micro):
        return sc.ramp(sc.Batch(micro, accumulation=8 // micro), start=2, step=2, over="60 samples")

    plan = plan_of(None, ramp(1), "100 samples")
    (finding,) = found(sc.resume(plan, "2 updates", batch=sc.Batch(2)), "resume-ignored")
    assert "reached 8 samples" in finding.message and not found(
        sc.resume(plan, "2 updates", batch=ramp(2)), "resume-ignored"
    )


def test_extending_a_finished_curve():
    plan = plan_of(100, ONE, lr=SLOW)
    longer = sc.resume(plan, plan.end, length="2 epochs")
    (finding,) = found(longer, "resume-lr")
    assert (
        finding.severity == "warning"
        and "ends at update 100" in finding.message
        and str(finding) in str(longer)
    )
    assert not sc.check(sc.resume(plan, plan.end, length="2 epochs", lr=SLOW))
    (jump,) = sc.check(sc.resume(plan, plan.end, length="2 epochs", lr=0.5))
    assert (jump.code, jump.severity) == ("resume-lr", "note") and "from 0 to 0.5" in jump.message


def test_check_wants_a_plan():
    with pytest.raises(sc.ConfigError, match=r"pass sc\.plan"):
        sc.check(run_of())


def test_a_small_rate_that_doubles_is_a_jump():
    plan = plan_of(100, ONE, lr=1e-5)
    assert [len(found(sc.resume(plan, "50%", lr=lr), "resume-lr")) for lr in (2e-5, 1.001e-5)] == [
        1,
        0,
    ]


def test_the_fix_for_a_curve_of_the_wrong_length_suits_its_cause():
    outlasting = sc.lr.chain(sc.lr.linear(1.0, until="2 epochs"), sc.lr.linear(1.0))
    plan = plan_of(100, ONE, lr=sc.lr.linear(1.0))
    subjects = plan_of(100, ONE, lr=outlasting), sc.resume(plan, plan.end, length="2 epochs")
    fixes = [finding.fix for subject in subjects for finding in found(subject, "schedule-length")]
    assert fixes[-1] == "give sc.resume a new lr." and not any(
        "resume" in fix for fix in fixes[:-1]
    )
