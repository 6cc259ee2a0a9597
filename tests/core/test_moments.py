"""The moments that a question can name: `in`, `index` and `count`, and a run's own length."""

from fractions import Fraction

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from tests.helpers.builders import simple_plan, stream_plan

# Searching events


@pytest.fixture(scope="module")
def plan():
    """It saves after 19, 38, 57 and 75 updates, of two batches each."""
    batch = sc.Batch(1, accumulation=2)
    return simple_plan(None, batch, "75 updates", events={"checkpoint": sc.times(4)})


@pytest.fixture(scope="module")
def saves(plan):
    return plan.events["checkpoint"]


def test_a_moment_is_in_the_events_that_happen_then(plan, saves):
    assert [n for n in range(200) if sc.updates(n) in saves] == [19, 38, 57, 75]
    assert [n for n in range(200) if sc.batches(n) in saves] == [38, 76, 114, 150]
    assert "100%" in saves
    assert plan.at("38 updates") in saves
    assert plan.at("39 updates") not in saves


def test_what_is_no_moment_of_the_plan_is_in_no_events(plan, saves):
    position = plan.at("38 updates")
    assert attrs.evolve(position, samples=0) not in saves
    assert attrs.evolve(position, batches=10**6) not in saves
    assert attrs.evolve(saves[0], step=20) not in saves
    assert None not in saves


@pytest.mark.parametrize("number", [19, np.int64(19), Fraction(19), np.array(19)])
def test_a_bare_number_is_refused(saves, number):
    for search in (saves.__contains__, saves.index, saves.count):
        with pytest.raises(sc.ConfigError, match="'19 updates'"):
            search(number)


def test_events_that_are_done_or_deleted_are_not_found(plan, saves):
    rest = sc.resume(plan, saves[1]).plan.events["checkpoint"]
    on_disk = sc.on_disk(plan, last=1, forever="57 updates")
    for events in (rest, on_disk):
        assert [n for n in range(200) if sc.updates(n) in events] == [57, 75]
        assert events.index("75 updates") == 1


@given(st.slices(12), st.integers(0, 7), st.integers(-13, 13), st.integers(-13, 13))
def test_a_search_agrees_with_that_of_a_list(chosen, tick, start, stop):
    optimizers = [sc.Optimizer("model", repeats=2)]
    all_steps = stream_plan(6, optimizers=optimizers).events["optimizer/model"]
    events = all_steps[chosen]
    listed = list(events)
    ticks = [event.at for event in listed]
    event = all_steps[tick]

    for when, values, value in [(sc.batches(tick), ticks, tick), (event, listed, event)]:
        assert (when in events) == (value in values)
        assert events.count(when) == values.count(value)
        if value in values[start:stop]:
            assert events.index(when, start, stop) == values.index(value, start, stop)
        else:
            with pytest.raises(ValueError, match="is not among these 'optimizer/model' events"):
                events.index(when, start, stop)


def test_no_search_walks_the_events():
    logs = stream_plan(10**15, events={"log": "10 updates"}).events["log"]
    assert logs.index(logs[-1]) == 10**14 - 1
    assert logs[::-1].index("10 updates") == 10**14 - 1
    assert logs.count(logs[-1]) == 1
    assert next(reversed(logs)) == logs[-1]


# An amount between a run's end and the length that it was rounded down from


@pytest.fixture(scope="module")
def rounded_plan():
    """It ends after 15 updates: 960 samples, or 9,600 tokens."""
    batch = sc.Batch(8, accumulation=8, sequence_length=10)
    curve = sc.lr.linear(1.0)
    return simple_plan(6400, batch, "10k tokens", lr=curve, events={"checkpoint": "5 updates"})


@pytest.mark.parametrize(
    "when", ["10k tokens", "1e4 tok", "9601 tokens", "1000 samples", "0.15625 epochs"]
)
def test_an_amount_within_the_length_is_the_end(rounded_plan, when):
    saves = rounded_plan.events["checkpoint"]
    assert rounded_plan.at(when) == rounded_plan.end
    assert rounded_plan.lr(when) == 0.0
    assert list(rounded_plan.timeline(when)) == []
    assert saves.count_up_to(when) == 3
    assert when in saves
    assert sc.lost_work(rounded_plan, when).checkpoint == saves[-1]
    assert sc.resume(rounded_plan, when, length="20k tokens").plan.start == rounded_plan.end


@pytest.mark.parametrize(
    "when", ["10001 tokens", "1001 samples", "0.157 epochs", "16 updates", "121 batches", "101%"]
)
def test_an_amount_past_the_length_is_outside(rounded_plan, when):
    assert when not in rounded_plan.events["checkpoint"]
    with pytest.raises(sc.ConfigError, match="after its end"):
        rounded_plan.at(when)


def test_a_length_in_steps_is_known_by_each_name_of_its_counter():
    optimizers = [sc.Optimizer("model", repeats=2)]
    plan = simple_plan(None, length="11 steps", optimizers=optimizers, global_step="all")
    assert plan.end.global_step == 10
    assert plan.at("11 global_step") == plan.at("11 Model steps") == plan.end
    with pytest.raises(sc.ConfigError, match="after its end"):
        plan.at("6 updates")


def test_a_cadence_within_the_length_but_past_the_end_never_fires():
    plan = simple_plan(None, sc.Batch(8), "100 samples", events={"log": sc.at("100 samples")})
    assert not plan.events["log"]


def test_the_length_still_is_the_end_after_resumes(rounded_plan):
    unchanged = sc.resume(rounded_plan, "5 updates").plan
    assert unchanged.at("10k tokens") == unchanged.end
    rebatched = sc.resume(unchanged, "6 updates", batch=sc.Batch(50)).plan
    assert rebatched.at("10k tokens") == rebatched.end
    longer = sc.resume(rebatched, "7 updates", length="20,001 tokens").plan
    assert longer.at("20,001 tokens") == longer.end == sc.plan(longer.run).at("20,001 tokens")


def test_a_length_that_a_resume_has_left_behind_is_not_the_end(rounded_plan):
    fewer_tokens = sc.resume(rounded_plan, "5 updates", batch=sc.Batch(8), keep="updates").plan
    fewer_updates = sc.resume(stream_plan(100), "50 updates", batch=sc.Batch(2)).plan
    for plan in (fewer_tokens, fewer_updates):
        with pytest.raises(sc.ConfigError, match="after its end"):
            plan.at(plan.run.length)
