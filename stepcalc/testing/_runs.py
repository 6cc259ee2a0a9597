"""The strategy for whole runs. Each part is drawn to suit those before it, so none is filtered."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

import attrs
from hypothesis import strategies as st

from stepcalc.amounts import Amount, tokens
from stepcalc.model.batching import Batching, all_batches
from stepcalc.model.curves import Curve
from stepcalc.model.data import Batch, Data, Ramp, ramp
from stepcalc.model.optimizers import SWA, Optimizer, Scheduler
from stepcalc.model.run import Run
from stepcalc.points import Number
from stepcalc.testing._simple_runs import simple_runs
from stepcalc.testing._values import (
    COMMON_UNITS,
    EVENT_NAMES,
    SHARE,
    amounts,
    batches,
    cached,
    cadences,
    curves,
    datasets,
    intervals,
    small_run_length,
)

_OPTIMIZER_NAMES = ("model", "head", "critic")
_MAIN_STEPS = "model steps"
_SEQUENCE_LENGTH = 3
_LONG_SEQUENCE = 5
_GLOBAL_STEP_RULES: Sequence[Literal["updates", "all", "last"] | tuple[str, ...]] = (
    "updates",
    "all",
    ("model",),
    "last",
)
_ROUNDINGS: Sequence[Literal["down", "up"]] = ("down", "up")

# Hypothesis shrinks towards the first choice.
_USUALLY = st.sampled_from([True, True, True, True, False])
_SOMETIMES = st.sampled_from([False, False, False, True])
_ONE_TO_THREE = st.sampled_from([1, 1, 2, 3])


def runs(
    scale: int = 1, *, simple: bool = False, pretraining: bool = False
) -> st.SearchStrategy[Run]:
    """Draw valid runs that use every feature: phases, several optimizers, curves, SWA and events.

    Args:
        scale: Multiplies the run's length, and in about half of the runs the size of the data.
            At 1, a run has some tens of updates.
        simple: Draw only what a plain loop has. That is a dataset whose last batch is kept or
            dropped, one batch size, an update at each epoch's end, and one optimizer. The length
            and each event's interval are whole updates or whole epochs.
        pretraining: Also draw datasets in tokens, ramps as phases, and phases that differ in
            their sequence length. It has no effect on simple runs.

    Returns:
        A strategy for `Run`.

    Examples:
        >>> from hypothesis import find
        >>> from stepcalc import testing
        >>> find(testing.runs(), lambda _: True).length
        Amount('10 updates')
        >>> find(testing.runs(simple=True), lambda _: True).events
        {'checkpoint': every('1 update')}
    """
    if simple:
        return simple_runs(scale)
    return _runs(scale, pretraining)


@st.composite
def _runs(draw: st.DrawFn, scale: int, pretraining: bool) -> Run:
    data_scale = draw(st.sampled_from([1, scale]))
    data = draw(datasets(data_scale))
    sequence_length: int | None = _SEQUENCE_LENGTH
    if not pretraining:
        sequence_length = draw(st.sampled_from([None, _SEQUENCE_LENGTH]))
    data_units = _data_units(data, sequence_length)
    if pretraining:
        batch = draw(_pretraining_phases(data_units))
    else:
        batch = draw(_batch_schedules(data_units, sequence_length))
    data = _with_a_batch_in_every_epoch(data, batch)
    epoch_size = _epoch_size(data)
    if pretraining and data.samples and draw(st.booleans()):
        # At either sequence length, it has at least the samples that it was drawn with.
        spare_tokens = draw(st.integers(0, _LONG_SEQUENCE - 1))
        data = attrs.evolve(data, samples=tokens(epoch_size * _LONG_SEQUENCE + spare_tokens))

    optimizers = _draw_optimizers(draw, data_units)
    global_step = draw(st.sampled_from(_GLOBAL_STEP_RULES))

    length_units = list(data_units)
    # Only the first optimizer is sure to go on stepping, so a length has to count its steps.
    if global_step != "last" or len(optimizers) == 1:
        length_units.append("steps")
    length_units.append(_MAIN_STEPS)
    length = _draw_length(draw, length_units)
    already_scaled = length.unit == "epochs" and epoch_size >= scale
    if not already_scaled:
        length = Amount(length.value * scale, length.unit)

    event_names = EVENT_NAMES[: draw(st.integers(1, 3))]
    event_cadences = cadences(_all_units(data_units))
    return Run(
        data=data,
        batch=batch,
        length=length,
        optimizers=optimizers,
        events={name: draw(event_cadences) for name in event_names},
        global_step=global_step,
        rounding=draw(st.sampled_from(_ROUNDINGS)),
    )


def _epoch_size(data: Data) -> Number:
    """An epoch's size in whichever unit it was given, or 0 if the data has no epochs."""
    if data.epoch is not None:
        size: Number = data.epoch.value
        return size
    assert not isinstance(data.samples, Amount)
    return data.samples or 0


def _data_units(data: Data, sequence_length: int | None) -> tuple[str, ...]:
    """The units that a run can count without looking at its optimizers or its length."""
    units: list[str] = list(COMMON_UNITS)
    if sequence_length:
        units.append("tokens")
    if _epoch_size(data):
        units.append("epochs")
    return tuple(units)


def _all_units(data_units: tuple[str, ...]) -> tuple[str, ...]:
    return (*data_units, "steps", _MAIN_STEPS, SHARE)


@cached
def _batch_schedules(
    units: tuple[str, ...], sequence_length: int | None
) -> st.SearchStrategy[Batching]:
    batch = batches(sequence_length)
    later_phases = st.dictionaries(amounts(units, zero=False), batch, min_size=1, max_size=3)
    phases = st.builds(_build_phases, batch, later_phases)
    ramps = st.builds(_build_ramp, batch, amounts(units))
    # one_of drops repeats, so it takes a second strategy to make one batch twice as likely.
    return st.one_of(batch, batches(sequence_length), phases, ramps)


@cached
def _pretraining_phases(units: tuple[str, ...]) -> st.SearchStrategy[Batching]:
    batch = batches(_SEQUENCE_LENGTH) | batches(_LONG_SEQUENCE)
    phase = batch | st.builds(_build_ramp, batch, amounts(units, part=2))
    later_phases = st.dictionaries(amounts(units, zero=False), phase, max_size=3)
    return st.builds(_build_phases, phase, later_phases)


def _build_phases(first: Batch | Ramp, later: Mapping[Amount, Batch | Ramp]) -> Batching:
    return {Amount(0, "updates"): first, **later}


def _build_ramp(final: Batch, over: Amount) -> Ramp:
    samples_per_batch = final.micro * final.replicas
    return ramp(final, start=samples_per_batch, step=samples_per_batch, over=over)


def _with_a_batch_in_every_epoch(data: Data, batch: Batching) -> Data:
    """Turn off the rules that drop samples, if they could drop a whole epoch."""
    largest_update = max(phase.global_size for phase in all_batches(batch))
    if not 0 < _epoch_size(data) < largest_update:
        return data
    if data.shards == "drop":
        data = attrs.evolve(data, shards="pad")
    if data.last_batch == "drop":
        data = attrs.evolve(data, last_batch="keep")
    if data.leftover == "drop":
        data = attrs.evolve(data, leftover="flush")
    return data


def _draw_optimizers(draw: st.DrawFn, data_units: tuple[str, ...]) -> list[Optimizer]:
    """The first optimizer steps at every update and may have SWA. The others may have a cadence."""
    units = _all_units(data_units)
    optimizers: list[Optimizer] = []
    for name in _OPTIMIZER_NAMES[: draw(_ONE_TO_THREE)]:
        is_first = not optimizers
        optimizer = Optimizer(name, repeats=draw(_ONE_TO_THREE))
        if draw(_USUALLY):
            optimizer = attrs.evolve(optimizer, lr=draw(_learning_rates(units)))
        if is_first and draw(_SOMETIMES):
            optimizer = attrs.evolve(optimizer, swa=draw(_swa_settings(units)))
        if not is_first and draw(st.booleans()):
            optimizer = attrs.evolve(optimizer, every=draw(cadences(data_units)))
        optimizers.append(optimizer)
    return optimizers


@cached
def _learning_rates(units: tuple[str, ...]) -> st.SearchStrategy[Curve | Scheduler | float]:
    schedulers = st.builds(Scheduler, curves(units), every=cadences(units))
    return st.one_of(curves(units), schedulers, st.just(0.5))


@cached
def _swa_settings(units: tuple[str, ...]) -> st.SearchStrategy[SWA]:
    return st.builds(
        SWA,
        amounts(units),
        _learning_rates(units),
        anneal=intervals(units),
        every=intervals(units),
        batch_norm=st.booleans(),
    )


def _draw_length(draw: st.DrawFn, units: Sequence[str]) -> Amount:
    length = draw(amounts(units))
    if draw(_USUALLY):
        # Hypothesis favours small numbers, and little happens in a very short run.
        return Amount(length.value + small_run_length(length.unit) // 2, length.unit)
    return length
