"""The library against the naive simulator."""

from fractions import Fraction

import attrs
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import drawn_plan, row
from tests.helpers.simulator import Simulation, TooFar


def simulated(run):
    try:
        return Simulation(run)
    except TooFar:
        reject()


@settings(max_examples=3 * settings().max_examples)
@given(testing.runs())
def test_every_counter_event_and_rate_agrees_with_the_simulator(run):
    plan, naive = drawn_plan(run), simulated(run)
    assert row(plan.end) == naive.positions[-1]
    assert [row(plan.at(f"{t} batches")) for t in range(naive.end + 1)] == naive.positions
    assert [row(event) for event in plan.timeline()] == naive.timeline
    for name, events in plan.events.items():
        assert [row(events[k]) for k in range(len(events))] == [
            event for event in naive.timeline if event[0] == name
        ]
    for name, rates in naive.rates.items():
        assert [plan.lr(f"{t} batches", name) for t in range(naive.end + 1)] == pytest.approx(
            rates, abs=1e-7
        )
        used = [rates[event[1] - 1] for event in naive.timeline if event[0] == f"optimizer/{name}"]
        assert plan.lrs(name).tolist() == pytest.approx(used, abs=1e-7)


@given(testing.runs(), st.data())
def test_rules_on_one_counter_agree_with_the_simulator(run, data):
    """These have closed forms of their own, which unrelated rules seldom reach."""
    unit, grain = (
        data.draw(st.sampled_from(["samples", "steps", "batches"])),
        data.draw(st.integers(1, 24)),
    )
    marks = st.builds(
        lambda n, d: sc.Amount(Fraction(n * grain, d), unit),
        st.integers(1, 5),
        st.sampled_from([1, 1, 1, 2]),
    )
    rules = st.builds(
        sc.every,
        marks,
        start=st.none() | marks,
        until=st.none() | testing.amounts([unit, "updates"]),
    )
    run = attrs.evolve(
        run, events={"one": data.draw(rules), "two": data.draw(rules) | data.draw(rules)}
    )
    assert [row(event) for event in drawn_plan(run).timeline()] == simulated(run).timeline
