"""The findings of a Run or the rest of one, against docs/checks.md applied to its list of events."""

import re

import attrs
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import plan_of

ONE = sc.Batch(1)
cadences = st.one_of(
    st.builds(sc.every, st.integers(2, 9).map(sc.batches), per=st.sampled_from(["run", "epoch"])),
    st.builds(sc.every, st.integers(1, 9).map(sc.updates), per=st.sampled_from(["run", "epoch"])),
    st.integers(0, 12).map(sc.updates).map(sc.at),
)


@st.composite
def rests(draw):
    """A whole plan that is short enough for a check to see all of it, and its rest from some update."""
    batch = sc.Batch(1, accumulation=draw(st.integers(1, 3)))
    events = {name: draw(cadences) for name in ("log", "validation", "checkpoint")}
    whole = plan_of(
        draw(st.integers(1, 20)), batch, sc.epochs(draw(st.integers(1, 3))), events=events
    )
    start = draw(st.just(0) | st.integers(0, whole.end.updates))
    return whole, sc.resume(whole, sc.updates(start)).plan if start else whole


def found(subject, code):
    """Each finding's severity, and the numbers in its message."""
    return [
        (
            each.severity,
            *(float(n) for n in re.findall(r"\d+(?:\.\d+)?", each.message.replace(",", ""))),
        )
        for each in sc.check(subject)
        if each.code == code
    ]


def updates_at(plan, name):
    return [plan.at(event).updates for event in plan.events[name]]


@given(rests())
def test_findings_about_events_are_those_that_their_lists_show(drawn):
    whole, rest = drawn
    made, closes = (
        rest.end.updates - rest.start.updates,
        {0, *whole.events["optimizer/model"].to_numpy().tolist()},
    )
    assert found(rest, "empty-run") == [("warning", 0)] * (not made)
    assume(made)
    assert found(rest, "never-fires") == [
        ("warning", made) for name in whole.run.events if not whole.events[name]
    ]

    inside = {
        name: [event for event in rest.events[name] if event.at not in closes]
        for name in whole.run.events
    }
    firsts = [
        ("note" if name == "log" else "warning", own[0].at, own[0].step)
        for name, own in inside.items()
        if own
    ]
    assert sorted(found(rest, "mid-window")) == sorted(firsts)

    saves, end = updates_at(whole, "checkpoint"), whole.end.updates
    assert found(rest, "no-final-checkpoint") == [
        ("warning", last, end) for last in saves[-1:] if last < end
    ]
    stale = [
        save.step
        for save in rest.events["checkpoint"]
        if save.step
        and not any(
            each.step == save.step and each.at <= save.at for each in whole.events["validation"]
        )
    ]
    assert [each[:2] for each in found(rest, "save-without-validation")] == [
        ("note", step) for step in stale[:1]
    ]


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 3))
def test_an_interval_that_restarts_is_uneven_if_its_gaps_differ_by_more_than_one(
    samples, interval, epochs
):
    plan = plan_of(
        samples, ONE, sc.epochs(epochs), events={"log": sc.every(sc.updates(interval), per="epoch")}
    )
    steps = updates_at(plan, "log")
    gaps = sorted(b - a for a, b in zip(steps, steps[1:])) or [0]
    wanted = [("warning" if gaps[-1] > 1.25 * gaps[0] else "note", gaps[0], gaps[-1])] * (
        gaps[-1] > gaps[0] + 1
    )
    assert [each[:3] for each in found(plan, "uneven-cadence")] == wanted


@given(testing.datasets().filter(lambda data: data.samples), testing.batches(), st.integers(1, 3))
def test_findings_about_the_data_are_those_that_the_counters_show(data, batch, epochs):
    data = attrs.evolve(data, samples=data.samples + batch.global_size, shards="drop")
    assume(data.last_batch != "fill")  # so that nothing is padded
    plan = plan_of(data, batch, sc.epochs(epochs))
    batches, dropped = plan.end.batches // epochs, data.samples * epochs - plan.end.samples
    short = batches % batch.accumulation * (data.leftover == "flush")
    assert found(plan, "short-window") == [("note", batches, short, batch.accumulation)] * bool(
        short
    )
    severity = "warning" if 20 * dropped > data.samples * epochs else "note"
    assert [each[:3] for each in found(plan, "dropped-samples")] == [
        (severity, dropped, epochs)
    ] * bool(dropped)


@given(
    st.integers(0, 12),
    st.integers(1, 12),
    st.integers(0, 14),
    st.integers(0, 20),
    st.sampled_from([0, 0.5]),
)
def test_a_curve_is_held_against_the_updates_that_it_has(start, length, warmup, until, floor):
    assume(warmup < until)
    curve = sc.lr.linear(1.0, floor=floor, warmup=sc.updates(warmup), until=sc.updates(until))
    rest = sc.resume(
        plan_of(None, ONE, sc.updates(start + length), lr=1.0), sc.updates(start), lr=curve
    ).plan
    assert found(rest, "warmup-exceeds-run") == [("warning", warmup, length)] * (warmup >= length)
    wanted = []
    if warmup < length < until:
        wanted = [
            (
                "warning" if 4 * length < 3 * until else "note",
                pytest.approx(100 * length / until, abs=0.51),
            )
        ]
    elif until < length:
        wanted = [
            (
                "warning" if not floor or 4 * (length - until) > start + length else "note",
                start + until,
            )
        ]
    assert [each[:2] for each in found(rest, "schedule-length")] == wanted


@given(
    st.integers(0, 4),
    st.integers(1, 9),
    st.integers(0, 5),
    st.integers(1, 2),
    st.integers(0, 8),
    st.booleans(),
)
def test_a_scheduler_is_too_slow_if_it_holds_zero_or_never_steps(
    start, every, warmup, repeats, later, one_cycle
):
    """A one-cycle curve starts above zero, so there it must skip the whole rise."""
    curve = sc.lr.linear(1.0, warmup=sc.updates(warmup), on="updates")
    if one_cycle:
        curve = sc.lr.one_cycle(1.0, rise=(warmup + 1) / 8, on="updates")
    run = plan_of(
        None,
        ONE,
        sc.updates(start + 8),
        optimizers=[sc.Optimizer("model", lr=1.0, repeats=repeats)],
    )
    plan = sc.resume(run, sc.updates(start), lr=sc.Scheduler(curve, every=sc.updates(every))).plan
    held = min([*updates_at(plan, "scheduler/model"), start + 8]) - start
    harmful = held == 8 or (warmup > 0 and (held > warmup or not one_cycle))
    wanted = [("warning", every, held * repeats)] * (harmful and held > 1 and later < held)
    assert [
        each[:3]
        for each in found(sc.resume(plan, sc.updates(start + later)).plan, "scheduler-clock")
    ] == wanted


def test_five_percent_dropped_is_still_a_note():
    plans = [plan_of(sc.Data(n, last_batch="drop"), sc.Batch(n - 1)) for n in (20, 19)]
    assert [found(plan, "dropped-samples")[0][0] for plan in plans] == ["note", "warning"]


def test_nothing_is_said_of_epoch_ends_that_the_run_does_not_reach():
    assert not sc.check(plan_of(101, sc.Batch(1, accumulation=4), "20 updates"))


def test_a_fault_that_shows_only_at_an_early_epoch_end_or_at_the_end_is_seen():
    for odd in (1001, 2001, 9999):
        cadence = sc.every("2 batches") | sc.at(sc.batches(odd))
        plan = plan_of(1000, sc.Batch(1, accumulation=2), "10 epochs", events={"test": cadence})
        assert found(plan, "mid-window") == [("warning", odd, odd // 2)]


def test_one_amount_in_steps_is_enough_for_the_stride_to_matter():
    two = {"optimizers": [sc.Optimizer("a"), sc.Optimizer("b")], "global_step": "all"}
    plans = [
        plan_of(9, ONE, events={"log": sc.at("3 updates", each)}, **two)
        for each in ("4 steps", "50% of steps")
    ]
    assert [found(plan, "global-step-stride") for plan in plans] == [[("warning", 18, 9)], []]
