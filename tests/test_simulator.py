"""The library against the naive simulator."""

import pytest
from hypothesis import given, reject, settings

from stepcalc import testing
from tests.simulator import Simulation, TooFar
from tests.support import drawn_plan, row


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
        assert [row(events[k]) for k in range(len(events))] == [event for event in naive.timeline if event[0] == name]
    for name, rates in naive.rates.items():
        assert [plan.lr(f"{t} batches", name) for t in range(naive.end + 1)] == pytest.approx(rates, abs=1e-7)
        used = [rates[event[1] - 1] for event in naive.timeline if event[0] == f"optimizer/{name}"]
        assert plan.lrs(name).tolist() == pytest.approx(used, abs=1e-7)
