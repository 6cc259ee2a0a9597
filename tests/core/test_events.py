"""Several rules that feed one name, and plans that start mid-run, as frameworks build them."""

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.planning.clock import Clock
from stepcalc.planning.events import Rule
from stepcalc.planning.origin import Origin
from stepcalc.planning.plan import assemble
from stepcalc.points import ALL, Listed, Stride, each_tick, only, total
from tests.helpers.builders import row

COUNTERS = {"updates": ALL, "steps": ALL, "0 steps": ALL, "samples": each_tick(2)}
sources = st.tuples(
    st.sampled_from("ab"), st.lists(st.integers(0, 12), max_size=5).map(sorted), st.booleans()
)


@given(st.lists(sources, min_size=1, max_size=5), st.integers(0, 12))
def test_rules_merge_by_tick_and_then_by_their_order(sources, end):
    rules = [
        Rule(name, Listed(ticks), each_tick(100 * (i + 1)), own)
        for i, (name, ticks, own) in enumerate(sources)
    ]
    plan = assemble(Origin(), Clock(COUNTERS, ["0"], None, end), rules, {})
    happenings = [
        (t, i, k)
        for i, (_, ticks, _) in enumerate(sources)
        for k, t in enumerate(ticks, 1)
        if t <= end
    ]
    timeline = []
    for t, i, k in sorted(happenings):
        name, _, own = sources[i]
        timeline.append(
            sc.Event(
                name, t, 100 * (i + 1) * t + k * own, sum(each.name == name for each in timeline)
            )
        )
    assert list(plan.timeline()) == timeline
    for k, event in enumerate(timeline):
        assert list(plan.timeline(event)) == timeline[k + 1 :]
    for name, events in plan.events.items():
        wanted = [event for event in timeline if event.name == name]
        assert list(events) == list(events[:]) == [events[k] for k in range(len(events))] == wanted
        assert list(
            zip(*(events.columns()[key].tolist() for key in ("name", "at", "step", "index")))
        ) == [*map(row, wanted)]


def test_a_plan_that_knows_nothing_before_its_start():
    counters = {**COUNTERS, "updates": Stride(5), "steps": total([only(0, 7), Stride(1, 11)])}
    plan = assemble(Origin(), Clock(counters, ["0"], None, end=23, first=10), [], {}, start=10)
    assert plan.at("7 steps") == plan.at("10 batches") == plan.at("20 samples") == plan.start
    assert (plan.at("8 steps").batches, plan.at("42 samples").batches) == (15, 23), (
        "the last window never closes"
    )
    for early in ("6 steps", "9 batches"):
        with pytest.raises(
            sc.ConfigError, match=r"before its start at Position\(batches=10.*its start or later"
        ):
            plan.at(early)
    with pytest.raises(sc.ConfigError, match=r"after its end at Position\(batches=23.*'100%'"):
        plan.at(attrs.evolve(plan.end, batches=24))
