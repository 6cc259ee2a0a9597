"""Properties of resuming, with and without changes."""

import collections
import math
from fractions import Fraction

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import drawn_plan, row, simple_plan, simple_run, steps, ticks
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.helpers.resume_cases import batches_that_fit, keeps
from tests.helpers.simulator import Simulation
from tests.helpers.simulator.loader import PADDING, dataset_batches

# A new batch can make the joined cadences of an optimizer or a scheduler too irregular to count.
MAX_REFUSED = 0.05

fractions = st.fractions(0, 1)


def update_at(plan, fraction):
    """The position of the update that lies this far from the plan's start to its end."""
    updates_left = plan.end.updates - plan.start.updates
    return plan.at(sc.updates(plan.start.updates + int(updates_left * fraction)))


def window_start(plan, when):
    """The position of the last update at or before this moment."""
    return plan.at(sc.updates(plan.at(when).updates))


def optimizers_with_lr(run):
    return [optimizer for optimizer in run.optimizers if optimizer.lr is not None]


def contents(plan):
    """All that a plan says, to compare plans that were reached in different ways."""
    lrs = {
        optimizer.name: plan.lrs(optimizer.name).round(9).tolist()
        for optimizer in optimizers_with_lr(plan.run)
    }
    return plan.start, plan.end, list(plan.timeline()), lrs


def through_json(value):
    return sc.loads(sc.dumps(value))


@st.composite
def resume_arguments(draw, plan, checkpoint):
    """Any of the changes that a run of any kind can take at this checkpoint."""
    longer = plan.end.updates + draw(st.integers(0, 9))
    shorter = max(plan.end.updates // 2, plan.at(checkpoint).updates)
    strategies = {
        "batch": batches_that_fit(plan.run.data, sequence_length=None),
        "length": st.sampled_from([sc.updates(longer), sc.updates(shorter)]),
        "keep": keeps,
        "events": st.dictionaries(st.sampled_from(["log", "new"]), testing.cadences()),
    }
    return draw(st.fixed_dictionaries({}, optional=strategies))


@given(testing.runs())
def test_an_unchanged_resume_is_the_rest_of_the_run_from_every_update(run):
    plan = drawn_plan(run)
    timeline = list(plan.timeline())
    for update in range(min(plan.end.updates, 25) + 1):
        position = plan.at(sc.updates(update))
        resume = sc.resume(plan, position)
        rest = resume.plan
        assert (rest.start, rest.end, rest.run) == (position, plan.end, run)
        assert list(rest.timeline()) == [event for event in timeline if event.at > position.batches]
        assert (resume.changes, resume.repeated_samples, resume.unseen_samples) == ({}, 0, 0)
        for optimizer in optimizers_with_lr(run):
            steps_done = position.steps[optimizer.name]
            all_lrs = plan.lrs(optimizer.name).tolist()
            assert rest.lrs(optimizer.name).tolist() == all_lrs[steps_done:]


def with_an_event(run):
    """Even a run of no updates then has an event to resume from."""
    return attrs.evolve(run, events={**run.events, "last": sc.at("100%")})


@given(testing.runs().map(with_an_event), fractions)
def test_a_resume_from_an_event_goes_on_with_the_next_one(run, fraction):
    plan = drawn_plan(run)
    timeline = list(plan.timeline())
    index = int((len(timeline) - 1) * fraction)
    checkpoint = timeline[index]
    later_events = timeline[index + 1 :]

    resume = sc.resume(plan, checkpoint)
    assert list(resume.plan.timeline()) == later_events
    assert list(plan.timeline(checkpoint)) == later_events
    assert resume.plan.start == window_start(plan, checkpoint)
    assert resume.repeated_samples == plan.at(checkpoint).samples - resume.plan.start.samples
    for name, events in resume.plan.events.items():
        assert list(events[:]) == [event for event in later_events if event.name == name]


@max_refusals(MAX_REFUSED)
@given(testing.runs(), fractions, fractions, st.data())
def test_two_resumes_equal_one(run, first_fraction, second_fraction, data):
    plan = drawn_plan(run)
    rest = sc.resume(plan, update_at(plan, first_fraction)).plan
    checkpoint = update_at(rest, second_fraction)
    changes = data.draw(resume_arguments(plan, checkpoint))
    with may_be_refused():
        twice = sc.resume(rest, checkpoint, **changes).plan
        once = sc.resume(plan, checkpoint, **changes).plan
        assert contents(twice) == contents(once)


@given(testing.runs(), fractions)
def test_a_change_to_what_already_holds_changes_nothing(run, fraction):
    plan = drawn_plan(run)
    checkpoint = update_at(plan, fraction)
    same_length = sc.resume(plan, checkpoint, length=run.length).plan
    assert contents(same_length) == contents(sc.resume(plan, checkpoint).plan)


def assert_lr_does_not_jump(plan, checkpoint, rest):
    if rest.start.epoch > plan.at(checkpoint).epoch:
        return  # the change ended the epoch, at which a scheduler may step
    for optimizer in optimizers_with_lr(plan.run):
        if not optimizer.swa:
            lr_before = plan.lr(checkpoint, optimizer.name)
            assert rest.lr(rest.start, optimizer.name) == pytest.approx(lr_before, abs=1e-7)


def assert_nothing_happens_twice(whole_run):
    optimizer_events = [f"optimizer/{optimizer.name}" for optimizer in whole_run.run.optimizers]
    for name, events in whole_run.events.items():
        if name not in optimizer_events:
            assert len(set(ticks(events))) == len(events)
    assert whole_run.end.updates == len(set(ticks(whole_run.events["optimizer/model"])))


@max_refusals(MAX_REFUSED)
@given(testing.runs(), st.lists(fractions, min_size=1, max_size=3), st.data())
def test_any_chain_of_changes_keeps_the_past_and_can_be_rebuilt(run, chain, data):
    plan = drawn_plan(run)
    rebuilt = plan
    past = []
    with may_be_refused():
        for fraction in chain:
            timeline = list(plan.timeline())
            at_updates = [
                event for event in timeline if event.at == window_start(plan, event).batches
            ]
            if not at_updates:
                break
            checkpoint = at_updates[int((len(at_updates) - 1) * fraction)]
            past += timeline[: timeline.index(checkpoint) + 1]
            resume = sc.resume(plan, checkpoint, **data.draw(resume_arguments(plan, checkpoint)))
            assert_lr_does_not_jump(plan, checkpoint, resume.plan)
            assert str(resume).startswith("Resume")
            assert all(isinstance(finding, sc.Finding) for finding in sc.check(resume))

            plan = resume.plan
            rebuilt = sc.plan(through_json(plan.run))
            assert contents(sc.resume(rebuilt, through_json(checkpoint)).plan) == contents(plan)
            all_events = [*past, *plan.timeline()]
            assert sorted(map(row, rebuilt.timeline())) == sorted(map(row, all_events))
    assert_nothing_happens_twice(rebuilt)


class NaiveLoader:
    """A loader that is told only where to start. `read` has each epoch's samples, in order."""

    def __init__(self, data):
        self.data = data
        self.read = collections.defaultdict(list)

    def start(self, batch, *, epoch, first_sample):
        self._batches = self._batches_from(batch, epoch, first_sample)

    def read_batches(self, count):
        for _ in range(count):
            epoch, samples = next(self._batches)
            self.read[epoch] += [sample for sample in samples if sample is not PADDING]

    def _batches_from(self, batch, epoch, first_sample):
        while True:
            for samples in dataset_batches(self.data, batch, first_sample):
                yield epoch, samples
            epoch += 1
            first_sample = 0


@given(
    rules=testing.datasets(),
    samples=st.integers(48, 90),
    first_batch=testing.batches(),
    chain=st.lists(st.tuples(testing.batches(), fractions), min_size=1, max_size=3),
)
def test_each_sample_is_read_once_an_epoch_across_any_chain_of_batches(
    rules, samples, first_batch, chain
):
    data = attrs.evolve(rules, samples=samples, epoch=None)
    plan = simple_plan(data, first_batch, "3 epochs")
    phases = {sc.batches(0): first_batch}
    loader = NaiveLoader(data)
    loader.start(first_batch, epoch=0, first_sample=0)
    for batch, fraction in chain:
        checkpoint = update_at(plan, fraction)
        if checkpoint.batches in (plan.start.batches, plan.end.batches):
            continue
        loader.read_batches(checkpoint.batches - plan.start.batches)
        resume = sc.resume(plan, checkpoint, batch=batch)
        assert resume.first_sample == len(loader.read[resume.epoch])
        loader.start(batch, epoch=resume.epoch, first_sample=resume.first_sample)
        plan = resume.plan
        phases[sc.batches(checkpoint.batches)] = batch
    loader.read_batches(plan.end.batches - plan.start.batches)

    assert plan.end.epoch == 3
    assert [epoch for epoch, order in loader.read.items() if order] == [0, 1, 2]
    for epoch in range(3):
        order = loader.read[epoch]
        assert order == list(range(len(order)))
        assert len(order) == samples or "drop" in (data.shards, data.last_batch, data.leftover)
    same_batches_as_phases = simple_run(data, phases, "3 epochs")
    assert row(plan.end) == Simulation(same_batches_as_phases).positions[-1]


@given(
    samples=st.sampled_from([None, 60, 100]),
    batch=testing.batches(),
    fraction=fractions,
    keep=keeps,
    rounding=st.sampled_from(["down", "up"]),
)
def test_a_new_batch_keeps_the_total_that_was_chosen(samples, batch, fraction, keep, rounding):
    batch = attrs.evolve(batch, replicas=1)  # so that nothing is padded
    plan = simple_plan(samples, sc.Batch(5, accumulation=2), "24 updates", rounding=rounding)
    end = sc.resume(plan, update_at(plan, fraction), batch=batch, keep=keep).plan.end
    if keep == "updates":
        assert end.updates == 24
    elif rounding == "up":
        assert 240 <= end.samples < 240 + batch.global_size
    else:
        assert 240 - batch.global_size < end.samples <= 240


@st.composite
def reordering_resumes(draw, plan):
    """A checkpoint anywhere, and changes that often end the run or an epoch right there."""
    checkpoint = draw(st.sampled_from([plan.start, *plan.timeline()]))
    if draw(st.booleans()):
        checkpoint = plan.at(checkpoint)
    updates = plan.at(checkpoint).updates
    strategies = {
        "batch": testing.batches(),
        "length": st.sampled_from([sc.updates(updates), sc.updates(updates + 5)]),
    }
    return checkpoint, draw(st.fixed_dictionaries({}, optional=strategies))


@st.composite
def runs_with_coinciding_events(draw):
    leftover = draw(st.sampled_from(["flush", "carry", "drop"]))
    data = sc.Data(draw(st.integers(48, 70)), last_batch="drop", leftover=leftover)
    choices = st.sampled_from(["1 epoch", "1 update", "3 batches", sc.times(3), sc.at("100%")])
    cadences = draw(st.lists(choices, min_size=2, max_size=4))
    return simple_run(data, draw(testing.batches()), "2 epochs", events=dict(zip("abcd", cadences)))


@given(runs_with_coinciding_events(), st.data())
def test_the_stored_run_and_any_later_event_go_on_with_the_next_one(run, data):
    plan = sc.plan(run)
    for _ in range(3):
        checkpoint, changes = data.draw(reordering_resumes(plan))
        resume = sc.resume(plan, checkpoint, **changes)
        plan = resume.plan
        timeline = list(plan.timeline())
        rebuilt = sc.plan(through_json(plan.run))
        for index, event in enumerate(timeline[:8]):
            later_events = timeline[index + 1 :]
            assert list(sc.resume(plan, event).plan.timeline()) == later_events
            assert list(sc.resume(rebuilt, event).plan.timeline()) == later_events
        if isinstance(checkpoint, sc.Event):
            repeated = sc.resume(rebuilt, checkpoint)
            assert repeated.plan == plan
            assert repeated.repeated_samples == resume.repeated_samples


def evenly_spaced(count, *, start, stop):
    """The updates of `count` events from update `start` to `stop`. None fires at update 0."""
    offsets = [Fraction(k * (stop - start), count) for k in range(1, count + 1)]
    return {start + math.ceil(offset) for offset in offsets} - {0}


@given(
    n=st.integers(1, 6),
    end=st.integers(1, 12),
    chain=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6)), max_size=5),
)
def test_times_spreads_what_is_left_of_it_whenever_the_end_moves(n, end, chain):
    plan = simple_plan(
        None, sc.Batch(1, accumulation=2), sc.updates(end), events={"save": sc.times(n)}
    )
    now = 0
    saves = evenly_spaced(n, start=0, stop=end)
    for updates_trained, updates_left in chain:
        now = min(now + updates_trained, end)
        if now + updates_left != end:
            end = now + updates_left
            past = {update for update in saves if update <= now}
            saves = past | evenly_spaced(n - len(past), start=now, stop=end)
        plan = sc.resume(plan, sc.updates(now), length=sc.updates(end)).plan
        assert steps(sc.plan(plan.run).events["save"]) == sorted(saves)
