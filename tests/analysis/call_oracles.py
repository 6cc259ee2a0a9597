"""Plans for the tests of device calls, and naive answers that come from listing every event."""

import math

from hypothesis import assume
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import drawn_plan


def length_in_updates(plan):
    return plan.end.updates - plan.start.updates


def host_names(plan):
    """The events that must fall between calls."""
    return [name for name in plan.events if name in plan.run.events or name == "swa_average"]


def event_offsets(plan, name):
    """Each event's update, counted from the plan's start."""
    return [plan.at(event).updates - plan.start.updates for event in plan.events[name]]


def update_ticks(plan):
    """The plan's start, and the tick of each update."""
    steps = [event.at for event in plan.events["optimizer/model"]]
    return sorted({plan.start.batches, *steps})


def mid_window_ticks(plan, name):
    updates = update_ticks(plan)
    return [event.at for event in plan.events[name] if event.at not in updates]


def differences(values):
    return [later - earlier for earlier, later in zip(values, values[1:])]


def min_gap(values):
    return min(differences(values), default=math.inf)


def divides_all(size, offsets):
    return all(offset % size == 0 for offset in offsets)


def sizes_allowed(plan, most, short_last, cross_epochs):
    """Every size of call that the arguments allow, whatever the events."""
    length = length_in_updates(plan)
    required_ends = []
    if not cross_epochs and "epoch_end" in plan.events:
        required_ends = [end for end in event_offsets(plan, "epoch_end") if end < length]
    if not short_last:
        required_ends.append(length)
    max_size = max(1, min(length, most or length))
    return [size for size in range(1, max_size + 1) if divides_all(size, required_ends)]


call_options = st.fixed_dictionaries(
    {
        "most": st.none() | st.integers(1, 30),
        "short_last": st.booleans(),
        "cross_epochs": st.booleans(),
    }
)


@st.composite
def sparse_runs(draw):
    """Longer runs with few events, which leave room for large calls."""
    common_factor = draw(st.sampled_from([1, 2, 6]))
    moments = st.integers(0, 20).map(lambda n: sc.updates(n * common_factor))
    intervals = st.integers(2, 12).map(lambda n: sc.updates(n * common_factor))
    rules = st.one_of(
        st.builds(sc.every, intervals, start=st.none() | moments),
        st.builds(sc.times, st.integers(1, 6), per=st.sampled_from(["run", "epoch"])),
        st.builds(sc.at, moments, moments),
    )
    edges = st.sampled_from([sc.at("0%"), sc.at("100%")])
    cadences = rules | st.builds(lambda rule, edge: rule | edge, rules, edges)
    names = st.sampled_from(["log", "checkpoint"])
    leftover = draw(st.sampled_from(["flush", "drop", "carry"]))
    return sc.Run(
        data=sc.Data(draw(st.integers(48, 300)), leftover=leftover),
        batch=draw(testing.batches()),
        length=sc.updates(draw(st.integers(0, 120))),
        events=draw(st.dictionaries(names, cadences, min_size=1)),
    )


@st.composite
def plans(draw):
    """The plan of any small run or of a sparse one. Half are resumed, some with a new batch."""
    plan = drawn_plan(draw(testing.runs() | sparse_runs()))
    if draw(st.booleans()):
        return plan
    checkpoint = draw(st.sampled_from([plan.start, *plan.timeline()]))
    try:
        return sc.resume(plan, checkpoint, batch=draw(st.none() | testing.batches())).plan
    except sc.ConfigError:  # the new batch does not suit the run
        return sc.resume(plan, checkpoint).plan


@st.composite
def plans_for_calls(draw):
    """Plans whose events all fall on updates, as device calls need."""
    plan = draw(plans())
    assume(not any(mid_window_ticks(plan, name) for name in host_names(plan)))
    return plan
