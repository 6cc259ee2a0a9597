"""Changed resumes against the naive model: the end, the counters, the data and the optimizers."""

import math
from fractions import Fraction

import attrs
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import row
from tests.helpers.refusals import max_refusals
from tests.helpers.resume_cases import (
    batchings,
    changed_resumes,
    data_units,
    fewer_examples,
    phased_runs,
    plain_runs,
)
from tests.helpers.simulator.simulation import list_events


def assert_same_counters(case):
    model = case.after
    assert row(case.plan.end) == model.position(model.end)
    for tick in model.remaining_ticks:
        assert row(case.plan.at(sc.batches(tick))) == model.position(tick)


@max_refusals(0)
@fewer_examples
@given(plain_runs(), st.data())
def test_the_end_and_every_counter_follow_a_new_batch_or_length(run, data):
    for case in changed_resumes(data.draw, run):
        assert_same_counters(case)
        assert_same_place_in_the_data(case)


@max_refusals(0)
@fewer_examples
@given(phased_runs(), st.data())
def test_phases_to_come_stay_until_a_new_batch_replaces_them(run, data):
    batches = batchings(run.data) | st.just(run.batch)
    for case in changed_resumes(data.draw, run, batch=batches):
        assert_same_counters(case)
        assert_same_parts_of_epochs(case)
        assert_same_place_in_the_data(case)


@max_refusals(0)
@fewer_examples
@given(phased_runs(), st.integers(200, 600), st.data())
def test_a_length_in_tokens_is_kept_over_other_sequence_lengths(run, tokens, data):
    run = attrs.evolve(run, length=sc.tokens(tokens))
    for case in changed_resumes(data.draw, run, batch=batchings(run.data)):
        assert_same_counters(case)


def assert_same_parts_of_epochs(case):
    model = case.after
    first = model.rows[model.now]["epochs"]
    last = model.rows[model.end]["epochs"]
    for eighths in range(math.floor(8 * first) + 1, math.floor(8 * last) + 1):
        amount = sc.epochs(Fraction(eighths, 8))
        assert case.plan.at(amount).batches == model.counters.when(amount)


def data_reached(model, epoch):
    """How far into the data this epoch gets."""
    return model.extended.rows[model.epoch_end(epoch)]["data_reached"]


def unseen_samples(case):
    """The samples of the interrupted epoch that only the old batch would have reached."""
    checkpoint = case.before.rows[case.after.now]
    data = case.after.run.data
    if not data.samples or checkpoint["next_sample"] == 0:
        return 0
    if isinstance(data.samples, sc.Amount):
        # These runs drop nothing. Tokens at the end that fill no sequence are not a sample.
        assert (data.shards, data.last_batch) == ("pad", "keep")
        return 0
    epoch = checkpoint["epoch"]
    return max(0, data_reached(case.before, epoch) - data_reached(case.after, epoch))


def assert_same_place_in_the_data(case):
    start = case.after.rows[case.after.now]
    first_sample = start["next_sample"] if case.after.run.data.samples else start["samples"]
    batch = start["batch"]
    whole_batches, remainder = divmod(first_sample, batch.micro * batch.replicas)

    assert case.answer.epoch == start["epoch"]
    assert case.answer.first_sample == first_sample
    assert case.answer.skip_batches == (None if remainder else whole_batches)
    assert case.answer.repeated_samples == 0
    assert case.answer.unseen_samples == unseen_samples(case)


@st.composite
def runs_with_two_optimizers(draw):
    run = draw(plain_runs())
    one_to_three = st.integers(1, 3)
    cadences = testing.cadences(data_units(run.data)) | testing.cadences(["a steps"])
    optimizers = [
        sc.Optimizer("a", every=sc.updates(draw(one_to_three)), repeats=draw(one_to_three)),
        sc.Optimizer("b", every=draw(cadences), repeats=draw(one_to_three)),
    ]
    global_step = draw(st.sampled_from(["all", "updates", ["a"]]))
    return attrs.evolve(run, optimizers=optimizers, global_step=global_step)


@max_refusals(0.05)  # joined cadences can be too irregular to drive an optimizer
@fewer_examples
@given(runs_with_two_optimizers(), st.data())
def test_optimizers_keep_their_cadences_and_global_step_counts_them(run, data):
    for case in changed_resumes(data.draw, run):
        model = case.after
        newly_due = model.counters.step_ticks["b"] - case.before.counters.step_ticks["b"]
        if model.now in newly_due:
            return  # it steps at the next update instead, which the model cannot say
        assert_same_counters(case)
        all_steps = list_events(model.counters, scheduler_events={}, other_events={})
        steps = [row(event) for event in case.plan.timeline() if event.name != "epoch_end"]
        assert steps == [step for step in all_steps if step.at > model.now]
