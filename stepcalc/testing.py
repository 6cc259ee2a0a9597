"""Hypothesis strategies for stepcalc's values, so that you can property-test your own loop against a plan.

Runs are small by default, so that a loop can follow them. `scale` multiplies the data and the
length, for laws that should hold where no loop can. This module needs the `testing` extra.

>>> from hypothesis import given, settings
>>> from stepcalc import testing
>>> @settings(max_examples=20)
... @given(testing.runs())
... def test_every_step_is_an_event(run):
...     plan = sc.plan(run)
...     assert all(len(plan.events[f"optimizer/{name}"]) == n for name, n in plan.end.steps.items())
>>> test_every_step_is_an_event()
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import attrs
from hypothesis import strategies as st

from stepcalc import lr
from stepcalc.amounts import Amount, share
from stepcalc.model.cadences import Cadence, at, doubling, every, times
from stepcalc.model.curves import Curve
from stepcalc.model.data import Batch, Data, batch_phases, ramp
from stepcalc.model.optimizers import SWA, Optimizer, Scheduler
from stepcalc.model.run import Run

__all__ = ["amounts", "batches", "cadences", "curves", "datasets", "runs"]

_cached = functools.lru_cache(
    maxsize=None
)  # building a strategy costs far more than drawing from it
_UNITS = ("updates", "batches", "samples")
_TYPICAL = {
    "batches": 40,
    "samples": 150,
    "tokens": 450,
    "epochs": 3,
}  # about a small run's length; else 20


def amounts(
    units: Sequence[str] = _UNITS, *, part: int = 1, zero: bool = True
) -> st.SearchStrategy[Amount]:
    """Amounts of up to 1 / `part` of a small run, whole or not. The unit "%" draws shares.

    >>> from hypothesis import find
    >>> find(amounts(["epochs"], zero=False), lambda _: True)  # the simplest
    Amount('1 epoch')
    """
    return _amounts(tuple(units), part, zero)


@_cached
def _amounts(units: tuple[str, ...], part: int, zero: bool) -> st.SearchStrategy[Amount]:
    def sized(unit: str) -> st.SearchStrategy[Amount]:
        if unit == "%":
            return st.integers(not zero, 20 // part).map(lambda n: share(Fraction(n, 20)))
        most = max(1, _TYPICAL.get(unit, 20) // part)
        whole = st.integers(not zero, most)
        broken = st.builds(
            lambda k, n: Fraction(k * n // 30 + 1, n),
            st.integers(0, 30 * most - 1),
            st.sampled_from([2, 3, 10]),
        )
        return st.builds(Amount, st.one_of(whole, whole.map(int), broken), st.just(unit))

    return st.one_of(*map(sized, units))


def batches(sequence_length: int | None = None) -> st.SearchStrategy[Batch]:
    """Batches of up to 4 samples, on up to 3 replicas, with up to 4 in a window.

    >>> from hypothesis import find
    >>> find(batches(), lambda _: True)
    Batch(micro=1, replicas=1, accumulation=1, sequence_length=None)
    """
    sizes = st.integers(1, 4)
    return st.builds(
        Batch,
        sizes,
        replicas=st.integers(1, 3),
        accumulation=sizes,
        sequence_length=st.just(sequence_length),
    )


@st.composite
def datasets(draw: st.DrawFn, scale: int = 1) -> Data:
    """Datasets under every rule, and streams with and without nominal epochs.

    >>> from hypothesis import find
    >>> find(datasets(scale=1000), lambda _: True).samples
    1000
    """
    leftover = draw(st.sampled_from(["flush", "carry", "drop"]))
    kind = draw(st.sampled_from(["dataset"] * 4 + ["stream", "nominal"]))
    if kind == "dataset":
        shards, last = (
            draw(st.sampled_from(["pad", "drop"])),
            draw(st.sampled_from(["keep", "drop", "fill"])),
        )
        return Data(
            draw(st.integers(scale, 60 * scale)), shards=shards, last_batch=last, leftover=leftover
        )
    epoch = draw(amounts(part=3, zero=False)) if kind == "nominal" else None
    return Data(epoch=epoch and Amount(epoch.value * scale, epoch.unit), leftover=leftover)


def cadences(units: Sequence[str] = (*_UNITS, "%")) -> st.SearchStrategy[Cadence]:
    """Cadences of every kind in these units, some joined. With "epochs" among them, some restart each epoch.

    >>> from hypothesis import find
    >>> find(cadences(), lambda _: True)
    every('1 update')
    """
    return _cadences(tuple(units))


@_cached
def _cadences(units: tuple[str, ...]) -> st.SearchStrategy[Cadence]:
    per = st.sampled_from(["run", "run", "epoch"] if "epochs" in units else ["run"])
    moment, interval = amounts(units), amounts(units, part=3, zero=False)
    rules = [
        st.builds(every, interval, per=per),
        st.builds(
            every,
            interval,
            start=st.none() | amounts(units, part=2),
            until=st.none() | moment,
            per=per,
        ),
        st.lists(moment, min_size=1, max_size=3).map(lambda moments: at(*moments)),
        st.builds(doubling, until=moment),
        *[st.builds(times, st.integers(1, 12), per=per)] * ("%" in units),
    ]
    joined = st.lists(st.one_of(rules), min_size=2, max_size=3).map(
        lambda each: functools.reduce(operator.or_, each)
    )
    return st.one_of(*rules, joined)


def curves(units: Sequence[str] = (*_UNITS, "%")) -> st.SearchStrategy[Curve]:
    """Curves of every kind with a peak of 1, and chains of two.

    >>> from hypothesis import find
    >>> find(curves(), lambda _: True)
    linear(peak=1.0, floor=0.0)
    """
    return _curves(tuple(units))


@_cached
def _curves(units: tuple[str, ...]) -> st.SearchStrategy[Curve]:
    peak, short, floor = (
        st.just(1.0),
        amounts(units, part=3, zero=False),
        st.sampled_from([0.0, 0.1]),
    )
    rise, shape = st.sampled_from([0.5, 0, 0.3, 1]), st.sampled_from(["cosine", "linear", "sqrt"])

    def single(**common: Any) -> st.SearchStrategy[Curve]:
        warm = {"warmup": st.none() | short, **common}
        return st.one_of(
            st.builds(lr.linear, peak, floor=floor, **warm),
            st.builds(lr.cosine, peak, floor=floor, cycles=st.integers(1, 3), **warm),
            st.builds(lr.constant, peak, **warm),
            st.builds(lr.polynomial, peak, power=st.sampled_from([2.0, 0.5]), floor=floor, **warm),
            st.builds(lr.inverse_sqrt, peak, timescale=short, **warm),
            st.builds(lr.warmup_stable_decay, peak, decay=short, floor=floor, shape=shape, **warm),
            st.builds(lr.step_decay, peak, every=short, factor=st.just(0.5), **warm),
            st.builds(lr.cyclic, peak, period=short, floor=floor, rise=rise, **warm),
            st.builds(lr.one_cycle, peak, rise=rise, shape=shape, **common),
        )

    on, until = (
        st.none() | st.sampled_from([unit for unit in units if unit != "%"]),
        st.none() | amounts(units),
    )
    return single(on=on, until=until) | st.builds(
        lr.chain, single(until=short), single(on=on, until=until)
    )


@_cached
def _batching(units: tuple[str, ...], length: int | None) -> st.SearchStrategy[Any]:
    batch = batches(length)
    later = st.dictionaries(amounts(units, zero=False), batch, min_size=1, max_size=3)
    phases = st.builds(lambda first, rest: {"0 updates": first, **rest}, batch, later)
    ramps = st.builds(
        lambda final, over: ramp(
            final, start=final.micro * final.replicas, step=final.micro * final.replicas, over=over
        ),
        batch,
        amounts(units),
    )
    return st.one_of(batch, batches(length), phases, ramps)


@_cached
def _rates(units: tuple[str, ...]) -> tuple[st.SearchStrategy[Any], st.SearchStrategy[SWA]]:
    curve, span = curves(units), amounts(units, part=3, zero=False)
    rate = st.one_of(curve, st.builds(Scheduler, curve, every=cadences(units)), st.just(0.5))
    return rate, st.builds(
        SWA, amounts(units), rate, anneal=span, every=span, batch_norm=st.booleans()
    )


@st.composite
def runs(draw: st.DrawFn, scale: int = 1) -> Run:
    """Valid runs that use every feature: phases, several optimizers, curves, SWA and events.

    >>> from hypothesis import find
    >>> find(runs(), lambda _: True).length
    Amount('10 updates')
    """
    data, sequence_length = (
        draw(datasets(scale ** draw(st.booleans()))),
        draw(st.sampled_from([None, 3])),
    )
    plain = [
        *_UNITS,
        *["tokens"] * bool(sequence_length),
        *["epochs"] * bool(data.samples or data.epoch),
    ]
    batch = draw(_batching(tuple(plain), sequence_length))
    if data.samples or data.epoch:  # an epoch needs a batch that is not dropped
        largest = max(each.global_size for _, each in batch_phases(batch))
        if data.samples and data.samples < largest:
            data = attrs.evolve(
                data, shards="pad", last_batch=data.last_batch.replace("drop", "keep")
            )
        if (data.samples or data.epoch.value) < largest and data.leftover == "drop":
            data = attrs.evolve(data, leftover="flush")
    names = ["model", "head", "critic"][: draw(st.sampled_from([1, 1, 2, 3]))]
    units = [*plain, "steps", f"{names[0]} steps", "%"]
    rate, swa = _rates(tuple(units))
    optimizers = [
        Optimizer(
            name,
            lr=draw(rate) if draw(st.integers(0, 4)) < 4 else None,
            every=draw(cadences(plain)) if i and draw(st.booleans()) else "1 update",
            repeats=draw(st.sampled_from([1, 1, 2, 3])),
            swa=draw(swa) if not i and draw(st.integers(0, 3)) == 3 else None,
        )
        for i, name in enumerate(names)
    ]
    counting = draw(st.sampled_from(["updates", "all", [names[0]], "last"]))
    endless = ["steps"] * (
        counting != "last" or len(names) == 1
    )  # a later optimizer may stop stepping
    length = draw(amounts([*plain, *endless, f"{names[0]} steps"]))
    if (
        draw(st.integers(0, 4)) < 4
    ):  # Hypothesis favours small numbers, and little happens in a very short run
        length = Amount(length.value + _TYPICAL.get(length.unit, 20) // 2, length.unit)
    grows = 1 if length.unit == "epochs" and (data.samples or data.epoch.value) >= scale else scale
    return Run(
        data=data,
        batch=batch,
        length=Amount(length.value * grows, length.unit),
        optimizers=optimizers,
        events={
            name: draw(cadences(units))
            for name in ("checkpoint", "log", "validation")[: draw(st.integers(1, 3))]
        },
        global_step=counting,
        rounding=draw(st.sampled_from(["down", "up"])),
    )
