"""Laws that hold at any size, where no loop can follow."""

import copy
import itertools
import pickle

import attrs
import numpy as np
from hypothesis import assume, given, reject
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import drawn_plan, row

runs = st.one_of(testing.runs(), testing.runs(scale=10**6), testing.runs(scale=10**14))
fractions = st.fractions(0, 1)


def counted(plan):
    """Each sequence of events that can be counted."""
    for events in plan.events.values():
        try:
            if len(events):
                yield events
        except sc.NotModelled:
            continue


def somewhere(plan, fraction):
    return plan.at(sc.batches(int(plan.end.batches * fraction)))


@given(runs, fractions)
def test_counting_and_indexing_are_inverses(run, fraction):
    plan = drawn_plan(run)
    for events in counted(plan):
        k = int((len(events) - 1) * fraction)
        event = events[k]
        assert event.index == k and event in events
        assert (
            (events.count_up_to(sc.batches(event.at - 1)) if event.at else 0)
            <= k
            < events.count_up_to(event)
        )
        later = events.next_after(event)
        assert later == (events[events.count_up_to(event)] if events[-1].at > event.at else None)
        if not event.name.startswith("optimizer/"):
            assert events.count_up_to(event) == k + 1, "one name fires once at a tick"


@given(runs, fractions, fractions)
def test_counters_never_fall(run, a, b):
    plan = drawn_plan(run)
    early, late = (somewhere(plan, fraction) for fraction in sorted([a, b]))
    assert all(x <= y for x, y in zip(row(early)[:6], row(late)[:6]))
    assert all(early.steps[name] <= late.steps[name] for name in early.steps)
    assert {type(n) for n in (*row(late)[:7], *late.steps.values())} == {int}


@given(
    st.sampled_from([1, 10**14]).flatmap(testing.datasets), testing.batches(), st.integers(1, 50)
)
def test_samples_are_conserved(data, batch, epochs):
    assume(data.samples and data.samples >= batch.global_size)
    plan = sc.plan(sc.Run(data=data, batch=batch, length=sc.epochs(epochs)))
    line = next(line for line in str(plan).splitlines() if "padded" in line)
    padded, dropped = (int(word.replace(",", "")) for word in line.split()[1:4:2])
    assert plan.end.samples == epochs * data.samples + padded - dropped
    assert padded < epochs * batch.micro * batch.replicas and dropped < epochs * (
        batch.global_size + batch.replicas
    )


@given(runs, testing.batches(3), fractions, fractions)
def test_splitting_a_phase_changes_nothing(run, batch, cut, fraction):
    assume(run.data.samples is None or run.data.samples >= batch.global_size)
    assume(run.data.epoch is None or run.data.leftover != "drop")
    whole = drawn_plan(attrs.evolve(run, batch=batch))
    at = sc.updates(1 + int(whole.end.updates * cut))
    split = drawn_plan(attrs.evolve(run, batch={"0 updates": batch, at: batch}))
    position = somewhere(whole, fraction)
    assert (split.end, somewhere(split, fraction)) == (whole.end, position)
    try:
        assert list(itertools.islice(split.timeline(position), 50)) == list(
            itertools.islice(whole.timeline(position), 50)
        )
    except sc.NotModelled:
        reject()


@given(runs, fractions)
def test_the_array_path_equals_the_scalar_path(run, fraction):
    plan = drawn_plan(run)
    for events in counted(plan):
        first = int((len(events) - 1) * fraction)
        for chosen in (slice(first, first + 5), slice(None, None, -1 - len(events) // 4)):
            scalars = [events[k] for k in range(len(events))[chosen]]
            assert list(events[chosen]) == scalars
            assert events[chosen].to_numpy("samples").tolist() == [
                plan.at(event).samples for event in scalars
            ]
    for optimizer in run.optimizers:
        stepped = plan.events[f"optimizer/{optimizer.name}"]
        if optimizer.lr is not None:
            chosen = slice(int(len(stepped) * fraction) % 7, None, 1 + len(stepped) // 6)
            scalars = [
                plan.lr(sc.batches(event.at - 1), optimizer.name) for event in stepped[chosen]
            ]
            assert np.array_equal(plan.lrs(optimizer.name, steps=chosen), scalars)


@given(runs)
def test_values_and_plans_survive_json_pickle_and_copy(run):
    plan = drawn_plan(run)
    for value in (run, plan.end, *itertools.islice(plan.timeline(), 2)):
        assert sc.loads(sc.dumps(value)) == value
    assert attrs.evolve(run) == run and hash(attrs.evolve(run)) == hash(run)
    for twin in (pickle.loads(pickle.dumps(plan)), copy.deepcopy(plan)):
        assert (twin, hash(twin), str(twin)) == (plan, hash(plan), str(plan))


@given(runs)
def test_any_plan_can_be_explained_and_checked(run):
    plan = drawn_plan(run)
    assert f"{plan.end.updates:,} update" in plan.explain()
    assert all(
        str(finding) in str(plan) for finding in sc.check(plan) if finding.severity == "warning"
    )
