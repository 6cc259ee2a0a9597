"""The size of a device call and the moves of events, compared with a search over every size."""

import functools
import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from stepcalc.analysis.call_boundaries import Boundaries
from stepcalc.planning.plan import internals
from tests.analysis.call_oracles import (
    call_options,
    differences,
    divides_all,
    event_offsets,
    host_names,
    length_in_updates,
    mid_window_ticks,
    min_gap,
    plans,
    plans_for_calls,
    sizes_allowed,
    update_ticks,
)
from tests.helpers.builders import simple_plan


def nearest(boundaries, offset):
    """The nearest boundary, or the later of two."""
    return min(boundaries, key=lambda boundary: (abs(boundary - offset), -boundary))


def assert_moved_to_nearest(plan, moved, name, boundaries):
    """No event of this name is lost or merged. Return the furthest that one moved."""
    wanted = event_offsets(plan, name)
    achieved = event_offsets(moved, name)
    assert achieved == [nearest(boundaries, offset) for offset in wanted]
    assert len(set(achieved)) == len(achieved)
    assert not mid_window_ticks(moved, name)

    events = moved.events[name]
    assert [event.index for event in events] == [event.index for event in plan.events[name]]
    assert all(event.step == moved.at(event).global_step for event in events)
    assert list(events[:]) == [event for event in moved.timeline() if event.name == name]
    return max((abs(old - new) for old, new in zip(wanted, achieved)), default=0)


def assert_sound(plan, calls, tolerances):
    """The host's events are on boundaries and within their tolerances, and nothing else moves."""
    moved = calls.plan
    length = length_in_updates(plan)
    boundaries = [*range(0, length, calls.updates_per_call), length]
    assert (moved.run, moved.start, moved.end) == (plan.run, plan.start, plan.end)
    assert calls.count == len(boundaries) - 1

    distances = {}
    for name in plan.events:
        if name not in tolerances:
            assert list(moved.events[name]) == list(plan.events[name])
            continue
        distance = assert_moved_to_nearest(plan, moved, name, boundaries)
        assert distance <= tolerances[name]
        if distance:
            distances[name] = distance
    assert calls.moved == distances
    assert_described(calls, length)


def assert_described(calls, length):
    size = calls.updates_per_call
    full_calls, remainder = divmod(length, size)
    sizes = f"{full_calls:,} of {size:,} {'update' if size == 1 else 'updates'}"
    if remainder:
        sizes += f", then 1 of {remainder:,}"
    assert f"  {sizes}\n" in repr(calls)

    explanation = calls.plan.explain()
    assert f"{calls.plan.end.global_step:,}: " in explanation
    assert explanation.count("each moves") == len(calls.moved)


@given(plans(), call_options)
def test_with_no_tolerance_the_call_is_the_largest_that_lands_on_everything(plan, options):
    names = host_names(plan)
    must_end_calls = list(names)
    if "epoch_end" in plan.events and not options["cross_epochs"]:
        must_end_calls.append("epoch_end")
    for name in must_end_calls:
        ticks = mid_window_ticks(plan, name)
        if ticks:
            fix = "leftover='flush'" if name == "epoch_end" else "cadence in updates"
            message = f"inside an accumulation window, after batch {ticks[0]:,},.*{fix}"
            with pytest.raises(sc.ConfigError, match=message):
                sc.device_calls(plan, **options)
            return

    calls = sc.device_calls(plan, **options)
    offsets = {offset for name in names for offset in event_offsets(plan, name)}
    offsets.discard(length_in_updates(plan))
    sizes = [size for size in sizes_allowed(plan, **options) if divides_all(size, offsets)]
    assert calls.updates_per_call == max(sizes)
    assert list(calls.plan.timeline()) == list(plan.timeline())
    assert_sound(plan, calls, dict.fromkeys(names, 0))


def logging_at(*moments):
    return simple_plan(100, sc.Batch(1), events={"log": sc.at(*moments)})


@given(plan=plans_for_calls(), tolerance=st.integers(0, 40), most=st.none() | st.integers(1, 30))
@example(plan=logging_at("1 update", "50 updates", "99 updates"), tolerance=30, most=None)
@example(plan=logging_at("0%", "33 updates", "93 updates", "100%"), tolerance=30, most=None)
def test_a_tolerance_gives_at_least_the_promised_size(plan, tolerance, most):
    calls = sc.device_calls(plan, tolerance=sc.updates(tolerance), most=most)
    names = host_names(plan)
    length = length_in_updates(plan)
    gaps = [min_gap(event_offsets(plan, name)) for name in names]
    max_size = most or max(1, length)
    promised = min(2 * tolerance + 1, *gaps, max_size, length)
    assert promised <= calls.updates_per_call <= max_size
    assert calls.updates_per_call >= sc.device_calls(plan, most=most).updates_per_call
    assert_sound(plan, calls, dict.fromkeys(names, tolerance))


@given(plans_for_calls(), call_options, st.data())
def test_each_name_has_its_own_tolerance(plan, options, data):
    if "epoch_end" in plan.events and mid_window_ticks(plan, "epoch_end"):
        options = {**options, "cross_epochs": True}  # no call could end with those epochs
    tolerances = {name: data.draw(st.integers(0, 12)) for name in host_names(plan)}
    amounts = {name: sc.updates(updates) for name, updates in tolerances.items() if updates}
    calls = sc.device_calls(plan, tolerance=amounts, **options)

    def suits(size, name):
        offsets = event_offsets(plan, name)
        if divides_all(size, set(offsets) - {length_in_updates(plan)}):
            return True
        return size <= min(2 * tolerances[name] + 1, min_gap(offsets))

    sizes = sizes_allowed(plan, **options)
    for name in tolerances:
        sizes = [size for size in sizes if suits(size, name)]
    assert calls.updates_per_call == max(sizes)
    assert_sound(plan, calls, tolerances)


@given(plans_for_calls(), st.data())
def test_a_tolerance_in_any_unit_holds_in_that_unit(plan, data):
    last_optimizer = list(plan.end.steps)[-1]
    units = ["batches", "samples", "steps", f"{last_optimizer} steps"]
    if "epoch_end" in plan.events:
        units.append("epochs")
    tolerance = data.draw(testing.amounts(units, part=2))
    calls = sc.device_calls(plan, tolerance=tolerance)

    value_at = functools.partial(internals(plan).clock.value_at, tolerance.unit)
    for name in host_names(plan):
        for wanted, achieved in zip(plan.events[name], calls.plan.events[name]):
            assert abs(value_at(wanted.at) - value_at(achieved.at)) <= tolerance.value

    values = [value_at(tick) for tick in update_ticks(plan)]
    largest_update = max(differences(values), default=0)
    if largest_update:
        in_updates = sc.device_calls(plan, tolerance=sc.updates(tolerance.value // largest_update))
        assert calls.updates_per_call == in_updates.updates_per_call


@given(st.integers(0, 40), st.integers(0, 40), st.integers(1, 9))
def test_calls_end_at_each_multiple_from_the_start_and_at_the_end(first, length, size):
    last = first + length
    ends = Boundaries(first=first, last=last, size=size).ends
    expected = [min(start + size, last) for start in range(first, last, size)]
    assert [ends.nth(index + 1) for index in range(ends.size)] == expected


def test_every_epoch_length_keeps_ten_events_an_epoch():
    events = {"log": sc.times(10, per="epoch")}
    for epoch_length in range(100, 5001):
        plan = simple_plan(epoch_length, sc.Batch(1), "2 epochs", events=events)
        tolerance = epoch_length // 20
        calls = sc.device_calls(plan, tolerance=sc.updates(tolerance))
        logs = calls.plan.events["log"].to_numpy()
        assert calls.updates_per_call >= epoch_length // 10
        assert len(set(logs)) == 20
        assert divides_all(calls.updates_per_call, logs[:-1])
        assert logs[-1] == 2 * epoch_length
        assert np.abs(logs - plan.events["log"].to_numpy()).max() <= tolerance


@given(
    samples=st.integers(3000, 9000),
    interval=st.integers(2, 4),
    accumulation=st.integers(1, 3),
    tolerance=st.integers(0, 2),
    has_phases=st.booleans(),
)
def test_patterns_too_long_to_list_give_the_same_answer(
    samples, interval, accumulation, tolerance, has_phases
):
    batch = sc.Batch(1, accumulation=accumulation)
    if has_phases:
        batch = {"0 epochs": sc.Batch(2), "2 epochs": batch}
    events = {"log": sc.every(sc.updates(interval), per="epoch")}
    plan = simple_plan(samples, batch, "9 epochs", events=events)
    calls = sc.device_calls(plan, tolerance=sc.updates(tolerance))

    wanted = plan.events["log"].to_numpy("updates")
    achieved = calls.plan.events["log"].to_numpy("updates")
    gcd = int(np.gcd.reduce(wanted[wanted < plan.end.updates]))
    with_moves = min(2 * tolerance + 1, np.diff(wanted).min())
    assert calls.updates_per_call == max(gcd, with_moves)
    assert calls.moved.get("log", 0) == np.abs(achieved - wanted).max()


@given(
    data=st.builds(
        sc.Data,
        st.none() | st.integers(48, 300),
        shards=st.sampled_from(["pad", "drop"]),
        last_batch=st.sampled_from(["keep", "drop", "fill"]),
        leftover=st.sampled_from(["flush", "drop", "carry"]),
    ),
    early=testing.batches(),
    late=testing.batches(),
    cadence=st.one_of(
        st.integers(1, 300).map(sc.samples),
        st.just(sc.every("9 updates") | sc.at("700 updates")),
    ),
    tolerance=st.integers(0, 9),
)
def test_a_gap_that_shrinks_late_in_the_run_still_counts(data, early, late, cadence, tolerance):
    phases = {"0 updates": early, "600 updates": late}
    plan = simple_plan(data, phases, "800 updates", events={"log": cadence})
    calls = sc.device_calls(plan, tolerance=sc.updates(tolerance))

    wanted = plan.events["log"].to_numpy("updates").tolist()
    gcd = functools.reduce(math.gcd, set(wanted) - {800}, 0)
    with_moves = min(2 * tolerance + 1, min_gap(wanted))
    assert calls.updates_per_call == max(gcd, with_moves)


@pytest.mark.parametrize(
    ("events", "options", "size"),
    [
        (
            {"log": sc.times(7, per="epoch"), "checkpoint": "1 epoch"},
            {"tolerance": "0.01 epochs"},
            201,
        ),
        ({"log": sc.times(10**7)}, {"tolerance": "1e6 samples"}, 25_000),
        (
            {"log": sc.every("600 updates") | sc.at("0%", "100%"), "checkpoint": "1000 updates"},
            {"most": 150},
            100,
        ),
        ({"log": "1e5 samples"}, {"tolerance": "100 updates"}, 201),
        ({"log": "100003 samples"}, {"tolerance": "1 epoch"}, 3125),
        ({}, {"most": 10**6, "short_last": False}, 247),  # times the prime 1,012,145,749
        ({}, {"cross_epochs": False}, 10_000),
    ],
)
def test_a_trillion_batches_are_not_listed(events, options, size):
    batch = sc.Batch(8, accumulation=4)
    plan = simple_plan(319_999, batch, "250000000003 updates", events=events, lr=sc.lr.cosine(1.0))
    calls = sc.device_calls(plan, **options)
    assert calls.updates_per_call == size
    assert f"{size:,} updates" in repr(calls)
    for name in events:
        assert len(calls.plan.events[name]) == len(plan.events[name])
        wanted = plan.events[name][-1001:-1].to_numpy("updates")
        achieved = calls.plan.events[name][-1001:-1].to_numpy("updates")
        assert divides_all(size, achieved)
        assert np.abs(wanted - achieved).max() <= size // 2


def test_events_with_no_short_period_are_settled_by_their_cadence():
    batch = sc.Batch(8, accumulation=4)
    plan = simple_plan(1_281_167, batch, "1e12 batches", events={"log": "100000 samples"})
    assert sc.device_calls(plan).updates_per_call == 1
    calls = sc.device_calls(plan, tolerance="5 updates")
    assert calls.updates_per_call == 11
    assert calls.moved == {"log": 5}


@pytest.mark.parametrize("name", ["my_scheduler_probe", "swap", "swa", "optimizer", "epoch_end_2"])
def test_an_event_that_only_sounds_built_in_limits_the_calls_and_moves(name):
    plan = simple_plan(101, sc.Batch(1), events={name: sc.times(4)})
    calls = sc.device_calls(plan, tolerance={name: "5 updates"})
    assert calls.limited_by == (name,)
    assert calls.moved == {name: 4}
