"""Properties that hold at any size, where no loop can follow the run."""

import copy
import itertools
import pickle
import re

import attrs
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import drawn_plan, simple_plan
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.helpers.resume_cases import batches_that_fit

# In a long run, joined cadences can be too irregular to count. This is a share of the sequences.
MAX_UNCOUNTABLE = 0.02
RISING_COUNTERS = ("batches", "updates", "global_step", "samples", "tokens", "epoch")

runs = st.one_of(testing.runs(), testing.runs(scale=10**6), testing.runs(scale=10**14))
fractions = st.fractions(0, 1)


def test_a_long_run_in_steps_can_have_an_optimizer_with_a_cadence_in_tokens():
    head = sc.Optimizer("head", every=sc.every("98 tokens") | sc.every("1 epoch"))
    plan = simple_plan(
        sc.Data(4_650_741, last_batch="drop", leftover="drop"),
        sc.Batch(2, sequence_length=3),
        "30M steps",
        optimizers=[sc.Optimizer("model"), head],
    )
    assert plan.end.global_step == 30_000_000


def test_a_long_run_in_steps_can_have_an_optimizer_with_a_cadence_in_repeated_steps():
    head = sc.Optimizer("head", every=sc.every("98 model steps") | sc.every("1 epoch"))
    optimizers = [sc.Optimizer("model", repeats=5), head]
    plan = simple_plan(4_650_741, sc.Batch(1), "30M steps", optimizers=optimizers)
    assert plan.end.global_step == 30_000_000


def countable_events(plan):
    """Each of the plan's sequences of events that can be counted and is not empty."""
    countable = []
    for events in plan.events.values():
        with may_be_refused():
            if len(events):
                countable.append(events)
    return countable


def position_at(plan, fraction):
    return plan.at(sc.batches(int(plan.end.batches * fraction)))


def optimizer_event_names(run):
    return [f"optimizer/{optimizer.name}" for optimizer in run.optimizers]


@max_refusals(MAX_UNCOUNTABLE)
@given(runs, fractions)
def test_counting_and_indexing_are_inverses(run, fraction):
    for events in countable_events(drawn_plan(run)):
        index = int((len(events) - 1) * fraction)
        event = events[index]
        assert event.index == index
        assert event in events

        count = events.count_up_to(event)
        assert index < count
        if event.at > 0:
            assert events.count_up_to(sc.batches(event.at - 1)) <= index
        if event.name not in optimizer_event_names(run):
            assert count == index + 1, "one name fires once at a tick"

        if event.at < events[-1].at:
            assert events.next_after(event) == events[count]
        else:
            assert events.next_after(event) is None


@given(runs, st.lists(fractions, min_size=2, max_size=2))
def test_counters_never_fall(run, two_fractions):
    plan = drawn_plan(run)
    early = position_at(plan, min(two_fractions))
    late = position_at(plan, max(two_fractions))
    for counter in RISING_COUNTERS:
        assert getattr(early, counter) <= getattr(late, counter)
    for optimizer, steps in early.steps.items():
        assert steps <= late.steps[optimizer]

    values = [getattr(late, counter) for counter in RISING_COUNTERS]
    values += [late.batch_in_epoch, *late.steps.values()]
    assert {type(value) for value in values} == {int}


def number_in_table(plan, label):
    """The number after this word in the plan's table."""
    digits = re.search(rf"([\d,]+) {label}", str(plan))[1]
    return int(digits.replace(",", ""))


@st.composite
def finite_datasets(draw):
    scale = draw(st.sampled_from([1, 10**14]))
    rules = draw(testing.datasets(scale))
    if rules.samples:
        return rules
    return sc.Data(draw(st.integers(scale, 60 * scale)), leftover=rules.leftover)


@given(finite_datasets(), testing.batches(), st.integers(1, 50))
def test_samples_are_conserved(data, batch, epochs):
    if data.samples < batch.global_size:
        data = attrs.evolve(data, samples=data.samples + batch.global_size)
    plan = simple_plan(data, batch, sc.epochs(epochs))
    padded = number_in_table(plan, "padded")
    dropped = number_in_table(plan, "dropped")
    assert plan.end.samples == epochs * data.samples + padded - dropped
    assert padded < epochs * batch.micro * batch.replicas
    assert dropped < epochs * (batch.global_size + batch.replicas)


def next_events(plan, position):
    return list(itertools.islice(plan.timeline(position), 50))


@max_refusals(0.05)  # a timeline from far into the run has to count the events before it
@given(runs, fractions, fractions, st.data())
def test_splitting_a_phase_changes_nothing(run, split_fraction, fraction, data):
    batch = data.draw(batches_that_fit(run.data))
    whole = drawn_plan(attrs.evolve(run, batch=batch))
    split_at = sc.updates(1 + int(whole.end.updates * split_fraction))
    split = drawn_plan(attrs.evolve(run, batch={"0 updates": batch, split_at: batch}))

    position = position_at(whole, fraction)
    assert split.end == whole.end
    assert position_at(split, fraction) == position
    with may_be_refused():
        assert next_events(split, position) == next_events(whole, position)


@max_refusals(MAX_UNCOUNTABLE)
@given(runs, fractions)
def test_the_array_path_equals_the_scalar_path(run, fraction):
    plan = drawn_plan(run)
    for events in countable_events(plan):
        first = int((len(events) - 1) * fraction)
        five_in_a_row = slice(first, first + 5)
        a_few_backwards = slice(None, None, -1 - len(events) // 4)
        for chosen in (five_in_a_row, a_few_backwards):
            one_by_one = [events[index] for index in range(len(events))[chosen]]
            assert list(events[chosen]) == one_by_one
            samples = [plan.at(event).samples for event in one_by_one]
            assert events[chosen].to_numpy("samples").tolist() == samples

    for optimizer in run.optimizers:
        if optimizer.lr is None:
            continue
        steps = plan.events[f"optimizer/{optimizer.name}"]
        first = int(len(steps) * fraction) % 7
        chosen = slice(first, None, 1 + len(steps) // 6)
        lrs = [plan.lr(sc.batches(step.at - 1), optimizer.name) for step in steps[chosen]]
        assert np.array_equal(plan.lrs(optimizer.name, steps=chosen), lrs)


@given(runs)
def test_values_and_plans_survive_json_pickle_and_copy(run):
    plan = drawn_plan(run)
    for value in (run, plan.end, *itertools.islice(plan.timeline(), 2)):
        assert sc.loads(sc.dumps(value)) == value
    rebuilt_run = attrs.evolve(run)
    assert rebuilt_run == run
    assert hash(rebuilt_run) == hash(run)
    for duplicate in (pickle.loads(pickle.dumps(plan)), copy.deepcopy(plan)):
        assert duplicate == plan
        assert hash(duplicate) == hash(plan)
        assert str(duplicate) == str(plan)


@given(runs)
def test_any_plan_can_be_explained_and_checked(run):
    plan = drawn_plan(run)
    assert f"{plan.end.updates:,} update" in plan.explain()
    table = str(plan)
    for finding in sc.check(plan):
        if finding.severity == "warning":
            assert str(finding) in table
