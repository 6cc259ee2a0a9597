"""Changed resumes against the naive model: when the events fire."""

import attrs
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import row, ticks
from tests.helpers.refusals import max_refusals
from tests.helpers.resume_cases import (
    batchings,
    changed_resumes,
    data_units,
    fewer_examples,
    phased_runs,
    plain_runs,
)
from tests.helpers.simulator.cadences import spread_evenly
from tests.helpers.simulator.rows import epoch_ends
from tests.helpers.simulator.simulation import NaiveEvent

shares = st.builds(
    lambda twentieths, unit: sc.Amount.parse(f"{5 * twentieths}%{unit}"),
    st.integers(1, 20),
    st.sampled_from(["", "", " of samples", " of batches"]),
)


def up_to(last_tick, firings):
    return {tick for tick in firings if tick <= last_tick}


def later_than(last_tick, firings):
    return {tick for tick in firings if tick > last_tick}


def assert_fires(case, name, firings):
    """The whole run fires at these ticks, and its rest has the later ones as whole events."""
    model = case.after
    firings = sorted(up_to(model.end, firings))
    whole_run = sc.plan(case.plan.run)
    assert ticks(whole_run.events[name]) == firings

    expected = [
        NaiveEvent(name=name, at=tick, step=model.rows[tick]["steps"], index=index)
        for index, tick in enumerate(firings)
        if tick > model.now
    ]
    assert [row(event) for event in case.plan.events[name] if event.at > model.now] == expected


@max_refusals(0)
@fewer_examples
@given(plain_runs() | phased_runs(), st.data())
def test_absolute_cadences_fire_where_the_new_counters_cross_them(run, data):
    cadences = testing.cadences([*data_units(run.data), "steps"])
    new_events = st.dictionaries(st.sampled_from(["old", "new"]), cadences, min_size=1)
    events = {"old": data.draw(cadences)}
    run = attrs.evolve(run, events=events)
    firings = {}
    first_tick = {"old": 0}
    for case in changed_resumes(data.draw, run, events=new_events, batch=batchings(run.data)):
        model = case.after
        if not firings:
            firings["old"] = case.before.counters.fires(events["old"])
        for name, cadence in case.changes.get("events", {}).items():
            events[name] = cadence
            first_tick[name] = model.now + 1  # a new cadence fires only after the resume

        for name, cadence in events.items():
            start = max(model.now, first_tick[name])
            past = up_to(model.now, firings.get(name, ()))
            future = {tick for tick in model.counters.fires(cadence) if tick >= start}
            firings[name] = past | future
            assert_fires(case, name, firings[name])
        if epoch_ends(model.rows):
            assert_fires(case, "epoch_end", epoch_ends(model.rows))


def multiples(share):
    count = int(1 / share.value)
    return [attrs.evolve(share, value=k * share.value) for k in range(1, count + 1)]


@max_refusals(0)
@fewer_examples
@given(plain_runs(), shares, st.lists(shares, min_size=1, max_size=3), st.data())
def test_shares_stay_move_or_become_overdue(run, interval, moments, data):
    run = attrs.evolve(run, events={"every": sc.every(interval), "at": sc.at(*moments)})
    due_at = {"every": multiples(interval), "at": moments}
    firings = {}
    for case in changed_resumes(data.draw, run):
        if case.after.end == 0:
            return  # a share of no updates is no interval
        for name, amounts in due_at.items():
            if name not in firings:
                firings[name] = [case.before.counters.when(amount) for amount in amounts]
            firings[name] = [
                case.after.moved(tick, amount) for tick, amount in zip(firings[name], amounts)
            ]
            assert_fires(case, name, firings[name])


@max_refusals(0)
@fewer_examples
@given(plain_runs(), shares, shares, st.integers(1, 4), st.data())
def test_a_share_that_bounds_a_cadence_stays_or_moves(run, start, until, interval, data):
    events = {
        "from": sc.every(sc.updates(interval), start=start),
        "to": sc.every(sc.updates(interval), until=until),
    }
    run = attrs.evolve(run, events=events)
    for index, case in enumerate(changed_resumes(data.draw, run)):
        if index == 0:
            start_tick = case.before.counters.when(start)
            until_tick = case.before.counters.when(until)
        start_tick = case.after.moved(start_tick, start)
        until_tick = case.after.moved(until_tick, until)

        updates_from_start = case.after.updates(after=start_tick - 1)
        assert_fires(case, "from", updates_from_start[::interval])
        updates_to_until = case.after.updates(until=until_tick)
        assert_fires(case, "to", updates_to_until[interval - 1 :: interval])


def at_the_same_updates(firings, old_updates, new_updates):
    """The firings to come, when as many updates are left as before but at other ticks."""
    return {new for old, new in zip(old_updates, new_updates) if old in firings}


def times_after_resume(case, n, firings):
    now = case.after.now
    past = up_to(now, firings)
    old_updates = case.before.updates(after=now)
    new_updates = case.after.updates(after=now)
    if len(old_updates) == len(new_updates):
        return past | at_the_same_updates(firings, old_updates, new_updates)
    if not new_updates:  # the run ends here, so the rest fire at its last update
        new_updates = case.after.updates()[-1:]
    return past | spread_evenly(n - len(past), new_updates)


@max_refusals(0)
@fewer_examples
@given(plain_runs(), st.integers(1, 8), st.data())
def test_times_spreads_its_unfired_events_over_the_rest_of_the_run(run, n, data):
    run = attrs.evolve(run, events={"save": sc.times(n)})
    firings = None
    for case in changed_resumes(data.draw, run):
        if firings is None:
            firings = spread_evenly(n, case.before.updates())
        firings = times_after_resume(case, n, firings)
        assert_fires(case, "save", firings)


def times_per_epoch_after_resume(case, cadence, firings):
    """The firings of the whole run, or None if the model cannot say."""
    now = case.after.now
    checkpoint = case.before.rows[now]
    past = up_to(now, firings)
    afresh = case.after.counters.fires(cadence)
    if checkpoint["batch_in_epoch"] == 0:
        return past | later_than(now, afresh)

    epoch_end = case.after.epoch_end(checkpoint["epoch"])
    old_updates = case.before.updates(after=now, until=case.before.epoch_end(checkpoint["epoch"]))
    new_updates = case.after.updates(after=now, until=epoch_end)
    epoch_start = now - checkpoint["batch_in_epoch"]
    unfired = cadence.n - len(later_than(epoch_start, past))
    if case.after.ends_epoch_now:
        rest_of_epoch = spread_evenly(unfired, [now])
    elif not new_updates:
        return None  # under "carry", the rest of an epoch can have batches but no update
    elif len(old_updates) == len(new_updates):
        rest_of_epoch = at_the_same_updates(firings, old_updates, new_updates)
    else:
        rest_of_epoch = spread_evenly(unfired, new_updates)
    return past | rest_of_epoch | later_than(epoch_end, afresh)


@max_refusals(0)
@fewer_examples
@given(plain_runs(with_epochs=True), st.integers(1, 6), st.data())
def test_times_per_epoch_spreads_its_unfired_events_over_the_rest_of_the_epoch(run, n, data):
    cadence = sc.times(n, per="epoch")
    run = attrs.evolve(run, events={"test": cadence})
    firings = None
    for case in changed_resumes(data.draw, run):
        if firings is None:
            firings = case.before.counters.fires(cadence)
        firings = times_per_epoch_after_resume(case, cadence, firings)
        if firings is None:
            return
        assert_fires(case, "test", firings)
