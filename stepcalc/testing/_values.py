"""Strategies for the parts of a run: amounts, batches, datasets, cadences and curves."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

from hypothesis import strategies as st

from stepcalc import lr
from stepcalc.amounts import Amount, share
from stepcalc.model.cadences import Cadence, at, doubling, every, times
from stepcalc.model.curves import Curve
from stepcalc.model.data import Batch, Data

COMMON_UNITS = ("updates", "batches", "samples")  # every run has these
SHARE = "%"
EVENT_NAMES = ("checkpoint", "log", "validation")
MAX_DATASET_SIZE = 60

_SMALL_RUN_LENGTHS = {"batches": 40, "samples": 150, "tokens": 450, "epochs": 3}
_SMALL_RUN_STEPS = 20  # also its updates
_SHARE_DENOMINATOR = 20  # shares are multiples of 5%
_DENOMINATORS = (2, 3, 10)
_COMMON_DENOMINATOR = 30

_SHARD_RULES: Sequence[Literal["pad", "drop"]] = ("pad", "drop")
_LAST_BATCH_RULES: Sequence[Literal["keep", "drop", "fill"]] = ("keep", "drop", "fill")
_LEFTOVER_RULES: Sequence[Literal["flush", "carry", "drop"]] = ("flush", "carry", "drop")
# A choice that is listed several times is drawn that much more often.
_DATA_KINDS = ("dataset", "dataset", "dataset", "dataset", "stream", "stream with epochs")

# Building a strategy costs far more than drawing from it.
cached = functools.lru_cache(maxsize=None)


def small_run_length(unit: str) -> int:
    """The length, in this unit, of a typical small run."""
    return _SMALL_RUN_LENGTHS.get(unit, _SMALL_RUN_STEPS)


def amounts(
    units: Sequence[str] = COMMON_UNITS, *, part: int = 1, zero: bool = True
) -> st.SearchStrategy[Amount]:
    """Draw whole and fractional amounts that fit in a small run.

    Args:
        units: The units to choose from. "%" draws shares of the run.
        part: Amounts go up to about 1 / `part` of a small run.
        zero: Whether an amount may be 0.

    Returns:
        A strategy for `Amount`.

    Examples:
        >>> from hypothesis import find
        >>> from stepcalc import testing
        >>> find(testing.amounts(["epochs"], zero=False), lambda _: True)  # the simplest
        Amount('1 epoch')
    """
    return _amounts(tuple(units), part, zero)


def intervals(units: Sequence[str]) -> st.SearchStrategy[Amount]:
    """Positive amounts that fit in a small run several times."""
    return amounts(units, part=3, zero=False)


@cached
def _amounts(units: tuple[str, ...], part: int, zero: bool) -> st.SearchStrategy[Amount]:
    min_value = 0 if zero else 1
    return st.one_of([_amounts_in(unit, min_value, part) for unit in units])


def _amounts_in(unit: str, min_value: int, part: int) -> st.SearchStrategy[Amount]:
    if unit == SHARE:
        numerators = st.integers(min_value, _SHARE_DENOMINATOR // part)
        return numerators.map(lambda numerator: share(Fraction(numerator, _SHARE_DENOMINATOR)))
    max_value = max(1, small_run_length(unit) // part)
    whole_numbers = st.integers(min_value, max_value)
    fractions = st.builds(
        _next_fraction,
        st.integers(0, _COMMON_DENOMINATOR * max_value - 1),
        st.sampled_from(_DENOMINATORS),
    )
    # one_of drops repeats, so it takes a copy to make whole numbers twice as likely.
    values = st.one_of(whole_numbers, whole_numbers.map(int), fractions)
    return st.builds(Amount, values, st.just(unit))


def _next_fraction(numerator: int, denominator: int) -> Fraction:
    """The first multiple of 1 / `denominator` above `numerator` / _COMMON_DENOMINATOR."""
    return Fraction(numerator * denominator // _COMMON_DENOMINATOR + 1, denominator)


def batches(sequence_length: int | None = None) -> st.SearchStrategy[Batch]:
    """Draw batches of up to 4 samples, on up to 3 replicas, accumulated up to 4 times.

    Args:
        sequence_length: The `sequence_length` of every batch.

    Returns:
        A strategy for `Batch`.

    Examples:
        >>> from hypothesis import find
        >>> from stepcalc import testing
        >>> find(testing.batches(), lambda _: True)
        Batch(micro=1, replicas=1, accumulation=1, sequence_length=None)
    """
    return st.builds(
        Batch,
        st.integers(1, 4),
        replicas=st.integers(1, 3),
        accumulation=st.integers(1, 4),
        sequence_length=st.just(sequence_length),
    )


def datasets(scale: int = 1) -> st.SearchStrategy[Data]:
    """Draw datasets under every rounding rule, and streams with and without nominal epochs.

    Args:
        scale: Multiplies the size. A dataset has `scale` to 60 x `scale` samples.

    Returns:
        A strategy for `Data`.

    Examples:
        >>> from hypothesis import find
        >>> from stepcalc import testing
        >>> find(testing.datasets(scale=1000), lambda _: True).samples
        1000
    """
    return _datasets(scale)


@st.composite
def _datasets(draw: st.DrawFn, scale: int) -> Data:
    leftover = draw(st.sampled_from(_LEFTOVER_RULES))
    kind = draw(st.sampled_from(_DATA_KINDS))
    if kind == "stream":
        return Data(leftover=leftover)
    if kind == "stream with epochs":
        epoch = draw(intervals(COMMON_UNITS))
        return Data(epoch=Amount(epoch.value * scale, epoch.unit), leftover=leftover)
    shards = draw(st.sampled_from(_SHARD_RULES))
    last_batch = draw(st.sampled_from(_LAST_BATCH_RULES))
    samples = draw(st.integers(scale, MAX_DATASET_SIZE * scale))
    return Data(samples, shards=shards, last_batch=last_batch, leftover=leftover)


def cadences(units: Sequence[str] = (*COMMON_UNITS, SHARE)) -> st.SearchStrategy[Cadence]:
    """Draw cadences of every kind, some of them joined with `|`.

    Args:
        units: The units to choose from. With "epochs" among them, some cadences have
            `per="epoch"`. With "%", some are `times(n)`.

    Returns:
        A strategy for `Cadence`.

    Examples:
        >>> from hypothesis import find
        >>> from stepcalc import testing
        >>> find(testing.cadences(), lambda _: True)
        every('1 update')
    """
    return _cadences(tuple(units))


@cached
def _cadences(units: tuple[str, ...]) -> st.SearchStrategy[Cadence]:
    per = st.just("run")
    if "epochs" in units:
        per = st.sampled_from(["run", "run", "epoch"])
    moment = amounts(units)
    interval = intervals(units)
    start = st.none() | amounts(units, part=2)
    until = st.none() | moment
    rules = [
        st.builds(every, interval, per=per),
        st.builds(every, interval, start=start, until=until, per=per),
        st.lists(moment, min_size=1, max_size=3).map(lambda moments: at(*moments)),
        st.builds(doubling, until=moment),
    ]
    if SHARE in units:
        rules.append(st.builds(times, st.integers(1, 12), per=per))
    joined = st.lists(st.one_of(rules), min_size=2, max_size=3).map(_join)
    return st.one_of(*rules, joined)


def _join(rules: Sequence[Cadence]) -> Cadence:
    return functools.reduce(operator.or_, rules)


def curves(units: Sequence[str] = (*COMMON_UNITS, SHARE)) -> st.SearchStrategy[Curve]:
    """Draw learning-rate curves of every kind with a peak of 1, and chains of two of them.

    Args:
        units: The units to choose from, for a curve's amounts and for its `on`.

    Returns:
        A strategy for `Curve`.

    Examples:
        >>> from hypothesis import find
        >>> from stepcalc import testing
        >>> find(testing.curves(), lambda _: True)
        linear(peak=1.0, floor=0.0)
    """
    return _curves(tuple(units))


@cached
def _curves(units: tuple[str, ...]) -> st.SearchStrategy[Curve]:
    counters = [unit for unit in units if unit != SHARE]
    last_curve = _single_curves(
        units, on=st.none() | st.sampled_from(counters), until=st.none() | amounts(units)
    )
    first_curve = _single_curves(units, until=intervals(units))
    return last_curve | st.builds(lr.chain, first_curve, last_curve)


def _single_curves(
    units: Sequence[str], **extent: st.SearchStrategy[object]
) -> st.SearchStrategy[Curve]:
    """Curves that are not chains. `extent` has the strategies for `on` and `until`."""
    peak = st.just(1.0)
    floor = st.sampled_from([0.0, 0.1])
    interval = intervals(units)
    rise = st.sampled_from([0.5, 0, 0.3, 1])
    shape = st.sampled_from(["cosine", "linear", "sqrt"])
    power = st.sampled_from([2.0, 0.5])
    factor = st.just(0.5)
    milestones = st.lists(amounts(units), max_size=3)
    common = {"warmup": st.none() | interval, **extent}
    raised_warmup = {"warmup": interval, "warmup_from": st.just(0.25), **extent}
    return st.one_of(
        st.builds(lr.linear, peak, floor=floor, **common),
        st.builds(lr.cosine, peak, floor=floor, cycles=st.integers(1, 3), **common),
        st.builds(lr.constant, peak, **common),
        st.builds(lr.polynomial, peak, power=power, floor=floor, **common),
        st.builds(lr.inverse_sqrt, peak, timescale=interval, **common),
        st.builds(lr.warmup_stable_decay, peak, decay=interval, floor=floor, shape=shape, **common),
        st.builds(lr.step_decay, peak, every=interval, factor=factor, **common),
        st.builds(lr.cyclic, peak, period=interval, floor=floor, rise=rise, **common),
        st.builds(lr.one_cycle, peak, rise=rise, shape=shape, **extent),
        st.builds(lr.multi_step, peak, milestones=milestones, factor=factor, **common),
        st.builds(lr.cosine, peak, floor=floor, **raised_warmup),
    )
