"""The findings of a Run or the rest of one, against their definitions applied to its events."""

import re

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from stepcalc.planning.findings import fix_data
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.helpers.resume_cases import batches_that_fit, fewer_examples

ONE = sc.Batch(1)
PER = st.sampled_from(["run", "epoch"])
CADENCES = st.one_of(
    st.builds(sc.every, st.integers(2, 9).map(sc.batches), per=PER),
    st.builds(sc.every, st.integers(1, 9).map(sc.updates), per=PER),
    st.integers(0, 12).map(sc.updates).map(sc.at),
)


def make_plan(data, batch, length, **fields):
    return sc.plan(sc.Run(data=data, batch=batch, length=length, **fields))


@st.composite
def plans_and_rests(draw):
    """A plan that is short enough for a check to see all of it, and its rest from some update."""
    whole = make_plan(
        sc.Data(draw(st.integers(1, 20))),
        sc.Batch(1, accumulation=draw(st.integers(1, 3))),
        sc.epochs(draw(st.integers(1, 3))),
        events={name: draw(CADENCES) for name in ("log", "validation", "checkpoint")},
    )
    start = draw(st.just(0) | st.integers(0, whole.end.updates))
    return whole, sc.resume(whole, sc.updates(start)).plan


def reported(subject, code, numbers=None):
    """Each finding's severity, and the first so many numbers that its message reports."""
    found = []
    for finding in sc.check(subject):
        if finding.code == code:
            texts = re.findall(r"\d+(?:\.\d+)?", finding.message.replace(",", ""))
            found.append((finding.severity, *map(float, texts[:numbers])))
    return found


def severity(is_serious):
    return "warning" if is_serious else "note"


def updates_at(plan, name):
    return [plan.at(event).updates for event in plan.events[name]]


def first_events_inside_windows(whole, rest):
    update_ticks = {0, *whole.events["optimizer/model"].to_numpy().tolist()}
    for name in whole.run.events:
        inside = [event for event in rest.events[name] if event.at not in update_ticks]
        if inside:
            yield severity(name != "log"), inside[0].at, inside[0].step


def saves_without_validation(whole, rest):
    for save in rest.events["checkpoint"]:
        validated = {event.step for event in whole.events["validation"] if event.at <= save.at}
        if save.step and save.step not in validated:
            yield "note", save.step


@given(plans_and_rests())
def test_findings_about_events_are_those_that_their_lists_show(plans):
    whole, rest = plans
    updates = rest.end.updates - rest.start.updates
    if not updates:
        assert reported(rest, "empty-run") == [("warning", 0)]
        return
    assert not reported(rest, "empty-run")

    silent = [name for name in whole.run.events if not whole.events[name]]
    assert reported(rest, "never-fires") == [("warning", updates) for _ in silent]

    inside = first_events_inside_windows(whole, rest)
    assert sorted(reported(rest, "mid-window")) == sorted(inside)

    saves = updates_at(whole, "checkpoint")
    expected = []
    if saves and saves[-1] < whole.end.updates:
        expected.append(("warning", saves[-1], whole.end.updates))
    assert reported(rest, "no-final-checkpoint") == expected

    stale = list(saves_without_validation(whole, rest))
    assert reported(rest, "save-without-validation", numbers=1) == stale[:1]


@given(samples=st.integers(1, 20), interval=st.integers(1, 20), epochs=st.integers(1, 3))
def test_an_interval_that_restarts_is_uneven_if_its_gaps_differ_by_more_than_one(
    samples, interval, epochs
):
    events = {"log": sc.every(sc.updates(interval), per="epoch")}
    plan = make_plan(sc.Data(samples), ONE, sc.epochs(epochs), events=events)
    steps = updates_at(plan, "log")
    gaps = [later - earlier for earlier, later in zip(steps, steps[1:])]
    expected = []
    if gaps and max(gaps) > min(gaps) + 1:
        expected.append((severity(max(gaps) > 1.25 * min(gaps)), min(gaps), max(gaps)))
    assert reported(plan, "uneven-cadence", numbers=2) == expected


@given(
    spare_samples=st.integers(1, 60),
    last_batch=st.sampled_from(["keep", "drop"]),
    leftover=st.sampled_from(["flush", "carry", "drop"]),
    batch=testing.batches(),
    epochs=st.integers(1, 3),
)
def test_findings_about_the_data_are_those_that_the_counters_show(
    spare_samples, last_batch, leftover, batch, epochs
):
    samples = batch.global_size + spare_samples
    data = sc.Data(samples, shards="drop", last_batch=last_batch, leftover=leftover)  # no padding
    plan = make_plan(data, batch, sc.epochs(epochs))

    batches = plan.end.batches // epochs
    last_window = batches % batch.accumulation
    expected = []
    if last_window and leftover == "flush":
        expected.append(("note", batches, last_window, batch.accumulation))
    assert reported(plan, "short-window") == expected

    dropped = samples * epochs - plan.end.samples
    expected = []
    if dropped:
        expected.append((severity(20 * dropped > samples * epochs), dropped, samples * epochs))
    assert reported(plan, "dropped-samples", numbers=2) == expected


@given(
    start=st.integers(0, 12),
    length=st.integers(1, 12),
    warmup=st.integers(0, 14),
    decay=st.integers(1, 12),
    floor=st.sampled_from([0, 0.5]),
)
def test_a_curve_is_compared_with_the_updates_that_it_has(start, length, warmup, decay, floor):
    until = warmup + decay
    curve = sc.lr.linear(1.0, floor=floor, warmup=sc.updates(warmup), until=sc.updates(until))
    optimizers = [sc.Optimizer("model", lr=1.0)]
    plan = make_plan(sc.Data(), ONE, sc.updates(start + length), optimizers=optimizers)
    rest = sc.resume(plan, sc.updates(start), lr=curve).plan

    long_warmups = []
    wrong_lengths = []
    if length <= warmup:
        long_warmups.append(("warning", warmup, length))
    elif length < until:
        percent_used = pytest.approx(100 * length / until, abs=0.51)
        wrong_lengths.append((severity(4 * length < 3 * until), percent_used))
    elif length > until:
        much_left = 4 * (length - until) > start + length
        wrong_lengths.append((severity(floor == 0 or much_left), start + until))
    assert reported(rest, "warmup-exceeds-run") == long_warmups
    assert reported(rest, "schedule-length", numbers=1) == wrong_lengths

    for finding in sc.check(rest):
        fixed = sc.resume(plan, sc.updates(start), **finding.changes).plan
        assert finding.changes
        assert not reported(fixed, finding.code)


@given(
    start=st.integers(0, 4),
    every=st.integers(1, 9),
    warmup=st.integers(0, 5),
    repeats=st.integers(1, 2),
    later=st.integers(0, 8),
    one_cycle=st.booleans(),
)
def test_a_scheduler_is_too_slow_if_it_holds_zero_or_never_steps(
    start, every, warmup, repeats, later, one_cycle
):
    length = 8
    curve = sc.lr.linear(1.0, warmup=sc.updates(warmup), on="updates")
    if one_cycle:
        curve = sc.lr.one_cycle(1.0, rise=(warmup + 1) / length, on="updates")
    optimizers = [sc.Optimizer("model", lr=1.0, repeats=repeats)]
    whole = make_plan(sc.Data(), ONE, sc.updates(start + length), optimizers=optimizers)
    scheduler = sc.Scheduler(curve, every=sc.updates(every))
    plan = sc.resume(whole, sc.updates(start), lr=scheduler).plan

    wait = min([*updates_at(plan, "scheduler/model"), start + length]) - start
    # A one-cycle curve starts above zero, so there the wait must skip the whole rise.
    spoils_warmup = warmup > 0 and (wait > warmup or not one_cycle)
    expected = []
    if (wait == length or spoils_warmup) and wait > max(1, later):
        expected.append(("warning", every, wait * repeats))
    rest = sc.resume(plan, sc.updates(start + later)).plan
    assert reported(rest, "scheduler-clock", numbers=2) == expected


def assert_removed(finding, before, after):
    """Other optimizers and events may have findings with the same code, and those stay."""
    alike = (finding.severity,)
    count_before = reported(before, finding.code, numbers=0).count(alike)
    assert reported(after, finding.code, numbers=0).count(alike) < count_before, finding


@max_refusals(0.1)
@given(testing.runs())
def test_a_findings_changes_to_a_run_remove_it(run):
    with may_be_refused():
        plan = sc.plan(run)
        for finding in sc.check(plan):
            if finding.changes:
                assert_removed(finding, plan, sc.plan(attrs.evolve(run, **finding.changes)))


@given(plans_and_rests(), st.integers(0, 5))
def test_a_findings_changes_to_a_resume_remove_it(plans, more_updates):
    whole, rest = plans
    keywords = {"length": sc.updates(whole.end.updates + more_updates)}
    resume = sc.resume(whole, rest.start, **keywords)
    for finding in sc.check(resume):
        if fix_data(finding).first_run:
            plan = sc.plan(attrs.evolve(resume.plan.run, changes=(), **fix_data(finding).changes))
            assert not reported(plan, finding.code)
        else:
            fixed = sc.resume(whole, rest.start, **{**keywords, **finding.changes})
            assert_removed(finding, resume, fixed)


@max_refusals(0.1)
@fewer_examples
@given(testing.runs(), st.data())
def test_a_findings_changes_to_a_changed_resume_remove_it(run, data):
    with may_be_refused():
        plan = sc.plan(run)
        checkpoint = sc.updates(data.draw(st.integers(0, plan.end.updates)))
        new_lr = st.just(0.3) | testing.curves(["updates", "%"])
        options = {
            "batch": batches_that_fit(run.data, sequence_length=None),
            "length": st.integers(0, 40).map(lambda more: sc.updates(checkpoint.value + more)),
            "lr": st.fixed_dictionaries({run.optimizers[0].name: new_lr}),
        }
        if run.optimizers[0].swa:
            del options["lr"]
        keywords = data.draw(st.fixed_dictionaries({}, optional=options))
        resume = sc.resume(plan, checkpoint, **keywords)
        for finding in sc.check(resume):
            if finding.changes:
                fixed = sc.resume(plan, checkpoint, **{**keywords, **finding.changes})
                assert_removed(finding, resume, fixed)


@pytest.mark.parametrize(("samples", "expected"), [(20, "note"), (19, "warning")])
def test_five_percent_dropped_is_still_a_note(samples, expected):
    plan = make_plan(sc.Data(samples, last_batch="drop"), sc.Batch(samples - 1), "1 epoch")
    assert reported(plan, "dropped-samples", numbers=1) == [(expected, 1)]


def test_nothing_is_said_of_epoch_ends_that_the_run_does_not_reach():
    assert not sc.check(make_plan(sc.Data(101), sc.Batch(1, accumulation=4), "20 updates"))


@pytest.mark.parametrize("odd_batch", [1001, 2001, 9999])
def test_a_fault_that_shows_only_at_an_early_epoch_end_or_at_the_end_is_seen(odd_batch):
    events = {"test": sc.every("2 batches") | sc.at(sc.batches(odd_batch))}
    plan = make_plan(sc.Data(1000), sc.Batch(1, accumulation=2), "10 epochs", events=events)
    assert reported(plan, "mid-window") == [("warning", odd_batch, odd_batch // 2)]


@pytest.mark.parametrize(
    ("amount", "expected"), [("4 steps", [("warning", 18, 9)]), ("50% of steps", [])]
)
def test_one_amount_in_steps_is_enough_for_the_stride_to_matter(amount, expected):
    plan = make_plan(
        sc.Data(9),
        ONE,
        "1 epoch",
        events={"log": sc.at("3 updates", amount)},
        optimizers=[sc.Optimizer("a"), sc.Optimizer("b")],
        global_step="all",
    )
    assert reported(plan, "global-step-stride") == expected
