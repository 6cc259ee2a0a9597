"""Each finding of a Run, and that its fix makes it go."""

import attrs
import pytest

import stepcalc as sc
from stepcalc.planning.findings import fix_data

ONE = sc.Batch(1)
WINDOW = sc.Batch(1, accumulation=4)
COSINE = sc.lr.cosine(1.0, warmup="5%")
TWO_OPTIMIZERS = {"optimizers": [sc.Optimizer("a"), sc.Optimizer("b")], "global_step": "all"}
RUN = sc.Run(data=sc.Data(100), batch=ONE, length="2 epochs")


def model(**fields):
    return {"optimizers": [sc.Optimizer("model", **fields)]}


def make_plan(**fields):
    return sc.plan(attrs.evolve(RUN, **fields))


def findings(subject, code):
    return [finding for finding in sc.check(subject) if finding.code == code]


def warning(code, words, **fields):
    """A case: the finding's code, some words of its message, and the fields that cause it."""
    return pytest.param(code, "warning", words, fields, id=code)


def note(code, words, **fields):
    return pytest.param(code, "note", words, fields, id=code)


CASES = [
    warning("empty-run", "no update", length="0.1 updates"),
    note("short-window", "has 1 where 4 are meant", data=sc.Data(101), batch=WINDOW),
    warning("short-window", "3 batches", data=sc.Data(3), batch=WINDOW),
    note(
        "dropped-samples",
        "2 of 202 samples (1.0%) unread in 2 epochs",
        data=sc.Data(101, last_batch="drop"),
        batch=sc.Batch(2),
    ),
    warning("dropped-samples", "(42.9%)", data=sc.Data(7, leftover="drop"), batch=WINDOW),
    warning("global-step-stride", "100 in 50 updates", length="100 steps", **TWO_OPTIMIZERS),
    warning(
        "global-step-stride",
        "log=8 is about 4 updates",
        events={"log": "8 steps"},
        **TWO_OPTIMIZERS,
    ),
    warning(
        "warmup-exceeds-run",
        "lasts 200 model steps but the run has 200",
        **model(lr=sc.lr.cosine(1.0, warmup="200 updates")),
    ),
    warning(
        "warmup-exceeds-run",
        "lasts 3 epochs but the run has 1",
        **model(swa=sc.SWA("1 epoch", sc.lr.cosine(1.0, warmup="3 epochs", on="epochs")), lr=1.0),
    ),
    warning(
        "schedule-length", "ends 20% of the way", **model(lr=sc.lr.linear(1.0, until="10 epochs"))
    ),
    note(
        "schedule-length", "ends 80% of the way", **model(lr=sc.lr.linear(1.0, until="250 updates"))
    ),
    warning(
        "schedule-length", "0, holds for 1 more", **model(lr=sc.lr.linear(1.0, until="199 updates"))
    ),
    note(
        "schedule-length",
        "0.1, holds for 20 more",
        **model(lr=sc.lr.linear(1.0, floor=0.1, until="90%")),
    ),
    warning(
        "schedule-length",
        "ends at update 100",
        **model(lr=sc.lr.linear(1.0, floor=0.1, until="50%")),
    ),
    warning(
        "schedule-length",
        "ends at update 150",
        **model(
            lr=sc.lr.chain(sc.lr.constant(1.0, until="1 epoch"), sc.lr.linear(1.0, until="50%"))
        ),
    ),
    warning(
        "scheduler-clock",
        "100 steps use its first learning rate, 0",
        **model(lr=sc.Scheduler(COSINE, every="1 epoch")),
    ),
    warning(
        "scheduler-clock",
        "200 steps use its first learning rate, 1",
        **model(lr=sc.Scheduler(sc.lr.linear(1), every="9 epochs")),
    ),
    warning("never-fires", "'log' never happens in 200 updates", events={"log": "500 updates"}),
    warning("never-fires", "'optimizer/model'", **model(every="3 epochs")),
    warning(
        "uneven-cadence",
        "from 40 to 60 updates",
        events={"log": sc.every("40 updates", per="epoch")},
    ),
    note(
        "uneven-cadence",
        "from 14 to 16 updates",
        events={"log": sc.every("14 updates", per="epoch")},
    ),
    warning(
        "uneven-cadence",
        "from 10 to 17",
        data=sc.Data(10**12 + 7),
        length="9 epochs",
        events={"log": sc.every("10 batches", per="epoch")},
    ),
    warning("mid-window", "after batch 10", batch=WINDOW, events={"test": "10 batches"}),
    note("mid-window", "weights of update 2", batch=WINDOW, events={"log": "10 batches"}),
    warning("no-final-checkpoint", "update 180 of 200", events={"checkpoint": "60 updates"}),
    note(
        "save-without-validation",
        "at update 50 has",
        events={"checkpoint": "50 updates", "validation": "1 epoch"},
    ),
]


@pytest.mark.parametrize(("code", "severity", "words", "fields"), CASES)
def test_a_finding_has_this_runs_numbers_and_its_changes_remove_it(code, severity, words, fields):
    plan = make_plan(**fields)
    (finding,) = findings(plan, code)
    assert finding.severity == severity
    assert words in finding.message

    is_shown = severity == "warning"
    assert (code in str(plan)) == is_shown
    assert (code in plan._repr_html_()) == is_shown

    fixed = attrs.evolve(plan.run, **finding.changes)
    assert not findings(sc.plan(fixed), code)


def test_a_fix_is_written_as_the_user_would_write_it():
    plan = make_plan(data=sc.Data(101), batch=WINDOW, events={"checkpoint": "30 updates"})
    assert [finding.fix for finding in sc.check(plan)] == [
        "use events={'checkpoint': sc.every('30 updates') | sc.at('100%')}.",
        "use Data(leftover='carry').",
    ]


LONG_CHAIN = sc.lr.chain(sc.lr.linear(1.0, until="3 epochs"), sc.lr.linear(1.0))
LONG_CHAIN_TO_CONSTANT = sc.lr.chain(LONG_CHAIN.parts[0], sc.lr.constant(0.1))


@pytest.mark.parametrize(
    ("code", "fields", "fixed_by_hand"),
    [
        ("never-fires", model(swa=sc.SWA("2 epochs", 0.1)), model(swa=sc.SWA("1 epoch", 0.1))),
        ("schedule-length", model(lr=LONG_CHAIN), model(lr=COSINE)),
        ("schedule-length", model(lr=LONG_CHAIN_TO_CONSTANT), model(lr=COSINE)),
        (
            "warmup-exceeds-run",
            model(lr=sc.lr.one_cycle(1.0, until="10 epochs")),
            model(lr=sc.lr.one_cycle(1.0)),
        ),
    ],
)
def test_a_fix_that_needs_a_choice_has_no_changes(code, fields, fixed_by_hand):
    (finding,) = findings(make_plan(**fields), code)
    assert finding.severity == "warning"
    assert not finding.changes
    assert not findings(make_plan(**fixed_by_hand), code)


def test_a_sound_run_and_its_resumes_draw_no_warning():
    plan = make_plan(
        data=sc.Data(52_002),
        batch=sc.Batch(4, replicas=8, accumulation=4),
        length="3 epochs",
        events={"log": "10 updates", "validation": sc.times(10), "checkpoint": sc.times(10)},
        **model(lr=COSINE),
    )
    checkpoint = plan.events["checkpoint"][4]
    subjects = [
        plan,
        sc.resume(plan, checkpoint),
        sc.resume(plan, checkpoint, batch=sc.Batch(4, replicas=6, accumulation=5)),
        sc.resume(plan, checkpoint, length="5 epochs"),
        sc.resume(plan, checkpoint, lr=sc.Scheduler(sc.lr.cosine(1.0), every="1 epoch")),
    ]
    for subject in subjects:
        assert {finding.severity for finding in sc.check(subject)} == {"note"}


def test_check_wants_a_plan():
    with pytest.raises(sc.ConfigError, match=r"pass sc\.plan"):
        sc.check(RUN)


def test_what_only_the_first_run_could_change_is_no_change_of_a_resume():
    resume = sc.resume(make_plan(data=sc.Data(101), batch=WINDOW), "10 updates")
    (finding,) = findings(resume, "short-window")
    assert not finding.changes
    assert finding.fix == "in the first run, use Data(leftover='carry')."


def test_a_resumes_fix_keeps_the_other_events_that_it_was_given():
    plan = make_plan()
    events = {"log": "10 updates", "checkpoint": "60 updates"}
    (finding,) = sc.check(sc.resume(plan, "1 epoch", events=events))
    fixed = sc.resume(plan, "1 epoch", **finding.changes)
    assert not sc.check(fixed)
    assert len(fixed.plan.events["log"]) == 10


def test_a_resume_cannot_validate_a_save_that_is_due_at_its_own_tick():
    events = {"log": "50 updates", "validation": "1 epoch", "checkpoint": "50 updates"}
    plan = make_plan(events=events)
    (finding,) = sc.check(sc.resume(plan, plan.events["log"][0]))
    assert finding.code == "save-without-validation"
    assert fix_data(finding).first_run
    assert not sc.check(make_plan(**fix_data(finding).changes))


def test_a_resume_inside_a_window():
    def check_first_resume(run):
        plan = sc.plan(run)
        return findings(sc.resume(plan, plan.events["checkpoint"][0]), "resume-data")

    run = attrs.evolve(RUN, batch=WINDOW, events={"checkpoint": "10 batches"})
    (finding,) = check_first_resume(run)
    assert "goes back by 2 samples" in finding.message
    assert fix_data(finding).first_run
    assert not check_first_resume(attrs.evolve(run, **fix_data(finding).changes))


def test_a_resume_that_loses_data_or_cannot_skip_to_its_place():
    plan = make_plan(data=sc.Data(100, last_batch="drop"), batch=sc.Batch(10))
    lost, offset = findings(sc.resume(plan, "2 updates", batch=sc.Batch(30)), "resume-data")
    assert (lost.severity, offset.severity) == ("warning", "note")
    assert "20 more samples" in lost.message
    assert lost.changes == {"batch": None}
    assert not findings(sc.resume(plan, "2 updates", **lost.changes), "resume-data")
    assert not findings(sc.resume(plan, "1 epoch", batch=sc.Batch(30)), "resume-data")


def test_a_plain_batch_replaces_the_rest_of_a_ramp():
    def ramp(micro):
        final = sc.Batch(micro, accumulation=8 // micro)
        return sc.ramp(final, start=2, step=2, over="60 samples")

    plan = make_plan(data=sc.Data(), batch=ramp(1), length="100 samples")
    (finding,) = findings(sc.resume(plan, "2 updates", batch=sc.Batch(2)), "resume-ignored")
    assert "reached 8 samples" in finding.message
    assert not findings(sc.resume(plan, "2 updates", batch=ramp(2)), "resume-ignored")


def test_extending_a_finished_curve():
    plan = make_plan(length="1 epoch", **model(lr=COSINE))
    longer = sc.resume(plan, plan.end, length="2 epochs")
    (finding,) = findings(longer, "resume-lr")
    assert finding.severity == "warning"
    assert "ends at update 100" in finding.message
    assert str(finding) in str(longer)
    assert {finding.fix for finding in sc.check(longer)} == {"give sc.resume a new lr."}
    assert not sc.check(sc.resume(plan, plan.end, length="2 epochs", lr=COSINE))

    (jump,) = sc.check(sc.resume(plan, plan.end, length="2 epochs", lr=0.5))
    assert (jump.code, jump.severity) == ("resume-lr", "note")
    assert "from 0 to 0.5" in jump.message


def test_a_small_learning_rate_that_doubles_is_a_jump():
    plan = make_plan(**model(lr=1e-5))
    (jump,) = findings(sc.resume(plan, "50%", lr=2e-5), "resume-lr")
    assert not sc.check(sc.resume(plan, "50%", **jump.changes))
    assert not sc.check(sc.resume(plan, "50%", lr=1.001e-5))


def test_the_fix_for_one_optimizers_jump_keeps_the_others_learning_rate():
    plan = make_plan(optimizers=[sc.Optimizer("a", lr=1.0), sc.Optimizer("b", lr=1.0)])
    (jump,) = sc.check(sc.resume(plan, "50%", lr={"a": 0.5, "b": 0.999}))
    assert jump.changes == {"lr": {"b": 0.999}}


def test_the_fix_for_a_jump_does_not_bring_back_a_finished_curve():
    plan = make_plan(**model(lr=COSINE))
    (jump,) = sc.check(sc.resume(plan, plan.end, length="3 epochs", lr=0.5))
    assert not jump.changes

    (jump,) = sc.check(sc.resume(plan, "1 epoch", length="3 epochs", lr=0.9))
    assert jump.changes == {"lr": None}
    assert not sc.check(sc.resume(plan, "1 epoch", length="3 epochs"))


def test_a_resume_from_before_an_optimizers_first_lr():
    with_lr = sc.resume(make_plan(), "1 epoch", lr=sc.lr.linear(1.0)).plan
    whole = sc.plan(with_lr.run)
    assert whole.lrs().max() == 1
    assert not sc.check(sc.resume(whole, "50 updates", length="3 epochs"))
    assert not sc.check(sc.resume(whole, "50 updates", lr=0.5))


def test_a_resume_from_the_very_start_is_offered_no_field_of_the_run():
    plan = make_plan(data=sc.Data(101), batch=WINDOW)
    (finding,) = sc.check(sc.resume(plan, "0 updates"))
    assert not finding.changes
    assert fix_data(finding).first_run


def test_nothing_is_said_of_a_batch_phase_that_runs_no_whole_epoch():
    phases = {"0 epochs": WINDOW, "1 epoch": sc.Batch(1, accumulation=3)}
    assert not sc.check(make_plan(batch=phases, length="1.5 epochs"))
    assert findings(make_plan(batch=phases, length="2 epochs"), "short-window")


def test_samples_are_not_lost_from_an_epoch_that_the_run_never_finishes():
    data = sc.Data(100, last_batch="drop")
    plan = make_plan(data=data, batch=sc.Batch(10), length="5 updates")
    resume = sc.resume(plan, "3 updates", batch=sc.Batch(15))
    assert not sc.check(resume)
