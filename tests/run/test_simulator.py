"""The library against the naive simulator."""

import ast
from fractions import Fraction

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers import paths
from tests.helpers.builders import drawn_plan, row
from tests.helpers.resume_cases import phased_runs, within_simulated_rows
from tests.helpers.simulator import Simulation


def simulate(run):
    with within_simulated_rows():
        return Simulation(run)


@settings(max_examples=3 * settings().max_examples)
@given(testing.runs())
def test_every_counter_event_and_rate_agrees_with_the_simulator(run):
    assert_agrees_with_the_simulator(run)


@st.composite
def runs_with_phases_inside_epochs(draw):
    run = draw(phased_runs(with_epochs=True))
    in_epochs = testing.cadences(["epochs"])
    lr = sc.lr.linear(1.0, warmup=draw(testing.amounts(["epochs"])), on="epochs")
    return attrs.evolve(
        run,
        optimizers=[sc.Optimizer("model", lr=lr)],
        events={"one": draw(in_epochs), "two": sc.epochs(Fraction(1, draw(st.integers(2, 12))))},
    )


@given(runs_with_phases_inside_epochs())
def test_parts_of_epochs_under_phases_agree_with_the_simulator(run):
    assert_agrees_with_the_simulator(run)


def assert_agrees_with_the_simulator(run):
    plan = drawn_plan(run)
    expected = simulate(run)
    every_tick = [f"{tick} batches" for tick in range(expected.end + 1)]

    assert row(plan.end) == expected.positions[-1]
    assert [row(plan.at(when)) for when in every_tick] == expected.positions

    assert [row(event) for event in plan.timeline()] == expected.timeline
    for name, events in plan.events.items():
        by_index = [row(events[index]) for index in range(len(events))]
        assert by_index == [event for event in expected.timeline if event.name == name]

    for optimizer, lrs in expected.lrs.items():
        assert [plan.lr(when, optimizer) for when in every_tick] == pytest.approx(lrs, abs=1e-7)
        steps = [event for event in expected.timeline if event.name == f"optimizer/{optimizer}"]
        lrs_used = [lrs[step.at - 1] for step in steps]
        assert plan.lrs(optimizer).tolist() == pytest.approx(lrs_used, abs=1e-7)


@st.composite
def events_on_one_counter(draw):
    """Rules whose amounts are small multiples of one number, in one unit."""
    unit = draw(st.sampled_from(["samples", "steps", "batches"]))
    base = draw(st.integers(1, 24))
    multipliers = st.builds(Fraction, st.integers(1, 5), st.sampled_from([1, 1, 1, 2]))
    multiples = multipliers.map(lambda multiplier: sc.Amount(base * multiplier, unit))
    rules = st.builds(
        sc.every,
        multiples,
        start=st.none() | multiples,
        until=st.none() | testing.amounts([unit, "updates"]),
    )
    return {"one": draw(rules), "two": draw(rules) | draw(rules)}


@given(testing.runs(), events_on_one_counter())
def test_rules_on_one_counter_agree_with_the_simulator(run, events):
    """These have closed forms of their own, which unrelated rules seldom reach."""
    run = attrs.evolve(run, events=events)
    plan = drawn_plan(run)
    assert [row(event) for event in plan.timeline()] == simulate(run).timeline


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_the_oracles_import_nothing_from_stepcalc():
    helpers = paths.ROOT / "tests" / "helpers"
    for path in [*helpers.glob("simulator/*.py"), helpers / "resume_model.py"]:
        for module in imported_modules(path):
            is_project_code = module.split(".")[0] in ("stepcalc", "tests")
            assert not is_project_code or module.startswith("tests.helpers.simulator"), path
