"""Draws runs and chains of changed resumes, and applies each to both stepcalc and the model."""

import contextlib
from fractions import Fraction

import attrs
import pytest
from hypothesis import reject, settings
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.refusals import may_be_refused
from tests.helpers.resume_model import RunModel
from tests.helpers.simulator.loader import dataset_size, has_epochs, rest_of_epoch
from tests.helpers.simulator.rows import FIRST_ROW, TooFar

SEQUENCE_LENGTH = 3
COUNTER_UNITS = ("batches", "updates", "samples", "tokens")
_MIN_LENGTHS = {"batches": 20, "updates": 10, "samples": 75, "tokens": 225, "epochs": 1}
_MODELLED_ARGUMENTS = ("batch", "length", "keep", "replicas")

# Each example is up to four simulations, so these properties draw fewer than the others.
fewer_examples = settings(max_examples=2 * settings().max_examples // 5)
keeps = st.sampled_from(["samples", "updates"])


@attrs.frozen(kw_only=True)
class ResumeCase:
    """One resume: its arguments, the models on either side of it, and what stepcalc answered."""

    changes: dict
    before: RunModel
    after: RunModel
    answer: sc.Resume

    @property
    def plan(self):
        return self.answer.plan


@contextlib.contextmanager
def within_simulated_rows():
    """Draw another example if an amount lies beyond the rows. Earlier assertions still count."""
    try:
        yield
    except TooFar:
        reject()


def data_units(data):
    if has_epochs(data):
        return (*COUNTER_UNITS, "epochs")
    return COUNTER_UNITS


def batches_that_fit(data, sequence_length=SEQUENCE_LENGTH):
    """Batches under which an epoch of this data has at least one batch."""

    def shrink_to_fit(batch):
        for field in ("accumulation", "micro", "replicas"):
            if _leaves_no_batch(data, batch):
                batch = attrs.evolve(batch, **{field: 1})
        return batch

    return testing.batches(sequence_length).map(shrink_to_fit)


@st.composite
def batchings(draw, data):
    """A batch, a ramp, or phases in any mix of units and shares, with any sequence lengths."""
    sequence_lengths = st.sampled_from([SEQUENCE_LENGTH, SEQUENCE_LENGTH + 2])
    batches = sequence_lengths.flatmap(lambda length: batches_that_fit(data, length))
    percents = st.integers(1, 99).map(lambda percent: sc.share(Fraction(percent, 100)))
    starts = testing.amounts(data_units(data), zero=False) | percents
    if has_epochs(data):
        starts |= st.integers(1, 16).map(lambda eighths: sc.epochs(Fraction(eighths, 8)))

    first = draw(batches)
    form = draw(st.sampled_from(["phases", "phases", "ramp", "batch"]))
    if form == "batch":
        return first
    if form == "ramp":
        size = first.micro * first.replicas
        return sc.ramp(first, start=size, step=size, over=draw(starts))
    return {sc.updates(0): first, **draw(st.dictionaries(starts, batches, min_size=1, max_size=3))}


def _leaves_no_batch(data, batch):
    if data.samples:
        is_small = dataset_size(data, batch) < batch.global_size
    else:
        is_small = data.epoch is not None and data.epoch.value < batch.accumulation
    # Only a small epoch can be empty, and a large one is too long to list.
    return is_small and not rest_of_epoch(data, batch, [FIRST_ROW])


@st.composite
def plain_runs(draw, with_epochs=False):
    """Runs with one batch size, one optimizer and no events, long enough to be resumed."""
    data = draw(testing.datasets())
    if with_epochs and not has_epochs(data):
        data = attrs.evolve(data, samples=draw(st.integers(12, 60)))
    extra = draw(testing.amounts(data_units(data)))
    return sc.Run(
        data=data,
        batch=draw(batches_that_fit(data)),
        length=sc.Amount(_MIN_LENGTHS[extra.unit] + extra.value, extra.unit),
        rounding=draw(st.sampled_from(["down", "up"])),
    )


@st.composite
def phased_runs(draw, with_epochs=False):
    """Plain runs whose batch may change as they go."""
    run = draw(plain_runs(with_epochs))
    return attrs.evolve(run, batch=draw(batchings(run.data)))


def changed_resumes(draw, run, **strategies):
    """Yield a `ResumeCase` for each of one to three resumes, each of the plan before it.

    `strategies` draw further arguments of `sc.resume`. The test needs `@max_refusals`.
    """
    with may_be_refused(), within_simulated_rows():
        before = RunModel(run)
        plan = sc.plan(run)
        for _ in range(draw(st.integers(1, 3))):
            now = draw(st.sampled_from([*before.updates(after=before.now), before.now]))
            changes = _draw_changes(draw, run.data, before.rows[now], strategies)
            if _reads_on_from_a_flush(before, now, changes):
                return
            modelled = {name: changes[name] for name in _MODELLED_ARGUMENTS if name in changes}
            after = before.resume(now, **modelled)
            if after.is_past_goal and "length" in changes:
                with pytest.raises(sc.ConfigError, match="already past"):
                    sc.resume(plan, sc.batches(now), **changes)
                return
            answer = sc.resume(plan, sc.batches(now), **changes)
            yield ResumeCase(changes=changes, before=before, after=after, answer=answer)
            before = after
            plan = answer.plan


def _draw_changes(draw, data, checkpoint_row, extra_strategies):
    strategies = {
        "batch": batches_that_fit(data),
        "length": testing.amounts([*data_units(data), "steps"]),
        **extra_strategies,
    }
    names = draw(st.lists(st.sampled_from(list(strategies)), min_size=1, unique=True))
    changes = {name: draw(strategies[name]) for name in names}
    if "replicas" in changes:
        changes.pop("batch", None)
    if "length" in changes:
        # It is drawn as what is left, so that it seldom lies before the checkpoint.
        left = changes["length"]
        changes["length"] = sc.Amount(checkpoint_row[left.unit] + left.value, left.unit)
    changes["keep"] = draw(keeps)
    return changes


def _reads_on_from_a_flush(model, now, changes):
    """The model would then go on past the run's end, and close a nominal epoch that never ends."""
    at_closing_flush = not model.extended.rows[now]["is_update"]
    return model.run.data.epoch is not None and at_closing_flush and "length" not in changes
