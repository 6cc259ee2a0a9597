"""Resumes with changes against a naive model: when the events fire."""

import math
from fractions import Fraction

import attrs
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import row, ticks
from tests.helpers.resume_model import fewer, plain_runs, resumes, units_of

shares = st.builds(
    lambda n, unit: sc.Amount.parse(f"{5 * n}%{unit}"),
    st.integers(1, 20),
    st.sampled_from(["", "", " of samples", " of batches"]),
)


def assert_fires(plan, model, name, fired):
    """The whole run has these ticks, and the rest has the later ones with their steps and indexes."""
    fired = sorted(tick for tick in set(fired) if tick <= model.end)
    assert ticks(sc.plan(plan.run).events[name]) == fired
    rest = [
        (name, tick, model.rows[tick]["steps"], k)
        for k, tick in enumerate(fired)
        if tick > model.now
    ]
    assert [row(event) for event in plan.events[name] if event.at > model.now] == rest


@fewer
@given(plain_runs(), st.data())
def test_absolute_cadences_fire_where_the_new_counters_cross_them(run, data):
    cadences = testing.cadences([*units_of(run.data), "steps"])
    run = attrs.evolve(run, events={"old": data.draw(cadences)})
    events, fired, since = dict(run.events), None, {}
    new = st.dictionaries(st.sampled_from(["old", "new"]), cadences, min_size=1)
    for before, after, change, again in resumes(data, run, events=new):
        fired = fired or {"old": before.near.fires(events["old"])}
        events.update(change.get("events", {}))
        since.update(
            dict.fromkeys(change.get("events", {}), after.now + 1)
        )  # a new one fires after the resume
        for name, cadence in events.items():
            first = max(after.now, since.get(name, 0))
            past = {tick for tick in fired.get(name, ()) if tick <= after.now}
            fired[name] = past | {tick for tick in after.near.fires(cadence) if tick >= first}
            assert_fires(again.plan, after, name, fired[name])
        ends = [t for t in range(1, after.end + 1) if not after.rows[t]["batch_in_epoch"]]
        if ends:
            assert_fires(again.plan, after, "epoch_end", ends)


@fewer
@given(plain_runs(), shares, st.lists(shares, min_size=1, max_size=3), st.data())
def test_shares_stay_move_or_become_overdue(run, interval, moments, data):
    run = attrs.evolve(run, events={"every": sc.every(interval), "at": sc.at(*moments)})
    multiples = [
        attrs.evolve(interval, value=k * interval.value)
        for k in range(1, int(1 / interval.value) + 1)
    ]
    marks, fired = {"every": multiples, "at": moments}, {}
    for before, after, _, again in resumes(data, run):
        if not after.end:
            return  # a share of no update is no interval
        for name, each in marks.items():
            old = fired.get(name) or [before.near.when(share) for share in each]
            fired[name] = [after.moved(tick, share) for tick, share in zip(old, each)]
            assert_fires(again.plan, after, name, fired[name])


@fewer
@given(plain_runs(), shares, shares, st.integers(1, 4), st.data())
def test_a_share_that_bounds_a_cadence_stays_or_moves(run, start, until, stride, data):
    events = {
        "from": sc.every(sc.updates(stride), start=start),
        "to": sc.every(sc.updates(stride), until=until),
    }
    bounds = None
    for before, after, _, again in resumes(data, attrs.evolve(run, events=events)):
        bounds = bounds or (before.near.when(start), before.near.when(until))
        first, last = bounds = after.moved(bounds[0], start), after.moved(bounds[1], until)
        assert_fires(again.plan, after, "from", after.updates(first - 1)[::stride])
        assert_fires(again.plan, after, "to", after.updates(0, last)[stride - 1 :: stride])


def spread(n, updates):
    return {
        updates[math.ceil(Fraction(k * len(updates), n)) - 1] for k in range(1, n + 1) if updates
    }


@fewer
@given(plain_runs(), st.integers(1, 8), st.data())
def test_times_spreads_its_unfired_events_over_the_rest_of_the_run(run, n, data):
    fired = None
    for before, after, _, again in resumes(data, attrs.evolve(run, events={"save": sc.times(n)})):
        fired = spread(n, before.updates()) if fired is None else fired
        past, old, new = (
            {t for t in fired if t <= after.now},
            before.updates(after.now),
            after.updates(after.now),
        )
        if len(old) == len(new):  # the end has not moved, so each keeps its update
            fired = past | {tick for was, tick in zip(old, new) if was in fired}
        else:
            fired = past | spread(n - len(past), new or after.updates()[-1:])
        assert_fires(again.plan, after, "save", fired)


@fewer
@given(plain_runs(with_epochs=True), st.integers(1, 6), st.data())
def test_times_per_epoch_spreads_its_unfired_events_over_the_rest_of_the_epoch(run, n, data):
    cadence, fired = sc.times(n, per="epoch"), None
    for before, after, _, again in resumes(data, attrs.evolve(run, events={"test": cadence})):
        now, here = after.now, before.rows[after.now]
        fired = before.near.fires(cadence) if fired is None else fired
        past, later = {t for t in fired if t <= now}, after.near.fires(cadence)
        if here["batch_in_epoch"]:
            old_close, close = (
                model.far.reach("epoch", here["epoch"] + 1) for model in (before, after)
            )
            old, new = before.updates(now, old_close), after.updates(now, close)
            if not new and not after.cut:
                return  # under "carry", the rest of an epoch can have batches but no update to spread over
            left = n - len([t for t in past if t > now - here["batch_in_epoch"]])
            if len(old) == len(new) and not after.cut:
                own = {tick for was, tick in zip(old, new) if was in fired}
            else:
                own = spread(left, new or [now])
            fired = past | own | {t for t in later if t > close}
        else:
            fired = past | {t for t in later if t > now}
        assert_fires(again.plan, after, "test", fired)
