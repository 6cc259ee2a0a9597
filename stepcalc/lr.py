"""Learning-rate curves.

All of them share these arguments:

- `warmup`: how long the rate takes to rise in a straight line from 0.
- `until`: where the curve ends, after which it holds its last value. A curve that decays to a
  `floor` ends with the run by default.
- `on`: the unit that the curve runs on, by default its optimizer's steps. Amounts in other units
  are converted through the plan.

Amounts count from where the curve starts: the start of the run, of SWA, of its turn in a chain, or
the resume that introduced it. A share is a share of what is left of the run from there.

In the formulas, p runs from 0 at the end of the warm-up to 1 at `until`. The examples use
`rates(curve, n)`, which is `plan.lrs()` of a run of n updates, as a rounded list.
"""

from __future__ import annotations

from typing import Optional

from stepcalc.amounts import AmountLike, Real
from stepcalc.errors import ConfigError
from stepcalc.model.curves import Curve, CurveKind, DecayShape
from stepcalc.model.fields import Where, check_float

__all__ = [
    "chain",
    "constant",
    "cosine",
    "cyclic",
    "inverse_sqrt",
    "linear",
    "one_cycle",
    "polynomial",
    "step_decay",
    "warmup_stable_decay",
]

_Maybe = Optional[AmountLike]


def _curve(kind: CurveKind, **settings: object) -> Curve:
    return Curve(kind, settings)


def constant(
    peak: float, *, warmup: _Maybe = None, until: _Maybe = None, on: str | None = None
) -> Curve:
    """Hold `peak`.

    >>> rates(sc.lr.constant(1.0, warmup="2 updates"), 4)
    [0.0, 0.5, 1.0, 1.0]
    """
    return _curve("constant", peak=peak, warmup=warmup, until=until, on=on)


def linear(
    peak: float,
    *,
    warmup: _Maybe = None,
    floor: float = 0.0,
    until: _Maybe = None,
    on: str | None = None,
) -> Curve:
    """Fall in a straight line: floor + (peak - floor) * (1 - p).

    >>> rates(sc.lr.linear(1.0, warmup="1 update", until="5 updates"), 7)
    [0.0, 1.0, 0.75, 0.5, 0.25, 0.0, 0.0]
    """
    return _curve("linear", peak=peak, warmup=warmup, floor=floor, until=until, on=on)


def cosine(
    peak: float,
    *,
    warmup: _Maybe = None,
    floor: float = 0.0,
    until: _Maybe = None,
    on: str | None = None,
    cycles: int = 1,
) -> Curve:
    """Fall along half a cosine: floor + (peak - floor) * (1 + cos(pi * p)) / 2.

    With several `cycles` it restarts from `peak` at equal distances.

    >>> rates(sc.lr.cosine(1.0, warmup="1 update", until="4 updates"), 6)
    [0.0, 1.0, 0.75, 0.25, 0.0, 0.0]
    >>> rates(sc.lr.cosine(1.0, cycles=2), 6)
    [1.0, 0.75, 0.25, 1.0, 0.75, 0.25]
    """
    return _curve(
        "cosine", peak=peak, warmup=warmup, floor=floor, until=until, on=on, cycles=cycles
    )


def polynomial(
    peak: float,
    *,
    power: float = 1.0,
    warmup: _Maybe = None,
    floor: float = 0.0,
    until: _Maybe = None,
    on: str | None = None,
) -> Curve:
    """Fall as a power: floor + (peak - floor) * (1 - p) ** power.

    >>> rates(sc.lr.polynomial(1.0, power=2, warmup="1 update", until="3 updates"), 5)
    [0.0, 1.0, 0.25, 0.0, 0.0]
    """
    return _curve(
        "polynomial", peak=peak, power=power, warmup=warmup, floor=floor, until=until, on=on
    )


def inverse_sqrt(
    peak: float,
    *,
    warmup: _Maybe = None,
    timescale: _Maybe = None,
    until: _Maybe = None,
    on: str | None = None,
) -> Curve:
    """Fall for ever: peak / sqrt(1 + x / timescale), x after the warm-up. `timescale` defaults to the warm-up.

    >>> rates(sc.lr.inverse_sqrt(1.0, warmup="1 update"), 5)
    [0.0, 1.0, 0.707, 0.577, 0.5]
    """
    if warmup is None and timescale is None:
        raise ConfigError(
            "inverse_sqrt(timescale=None): the decay needs a scale; give warmup= or timescale=."
        )
    scale = warmup if timescale is None else timescale
    return _curve("inverse_sqrt", peak=peak, warmup=warmup, timescale=scale, until=until, on=on)


def warmup_stable_decay(
    peak: float,
    *,
    decay: AmountLike,
    warmup: _Maybe = None,
    floor: float = 0.0,
    shape: DecayShape = "cosine",
    until: _Maybe = None,
    on: str | None = None,
) -> Curve:
    """Hold `peak`, then fall over the last `decay`, as a "cosine", "linear" or "sqrt" (1 - sqrt(p)).

    >>> rates(sc.lr.warmup_stable_decay(1.0, warmup="1 update", decay="2 updates", until="5 updates"), 7)
    [0.0, 1.0, 1.0, 1.0, 0.5, 0.0, 0.0]
    """
    return _curve(
        "warmup_stable_decay",
        peak=peak,
        decay=decay,
        warmup=warmup,
        floor=floor,
        shape=shape,
        until=until,
        on=on,
    )


def step_decay(
    peak: float,
    *,
    every: AmountLike,
    factor: float = 0.1,
    warmup: _Maybe = None,
    until: _Maybe = None,
    on: str | None = None,
) -> Curve:
    """Drop in stairs: peak * factor ** floor(x / every), x from the curve's start. It runs on the unit of `every`.

    >>> rates(sc.lr.step_decay(1.0, every="2 updates"), 5)
    [1.0, 1.0, 0.1, 0.1, 0.01]
    """
    return _curve(
        "step_decay", peak=peak, every=every, factor=factor, warmup=warmup, until=until, on=on
    )


def one_cycle(
    peak: float,
    *,
    rise: Real = 0.3,
    start: float | None = None,
    floor: float | None = None,
    shape: DecayShape = "cosine",
    until: _Maybe = None,
    on: str | None = None,
) -> Curve:
    """Rise from `start` to `peak` over the fraction `rise` of the curve, then fall to `floor`.

    As in torch's OneCycleLR, `start` defaults to peak / 25 and `floor` to start / 10,000, and the
    last step of each part uses that part's end value.

    >>> rates(sc.lr.one_cycle(1.0, rise=0.5, start=0.2, floor=0.1, shape="linear"), 6)
    [0.2, 0.6, 1.0, 0.7, 0.4, 0.1]
    """
    start = check_float(peak, Where("one_cycle", "peak", peak)) / 25 if start is None else start
    floor = check_float(start, Where("one_cycle", "start", start)) / 1e4 if floor is None else floor
    return _curve(
        "one_cycle", peak=peak, rise=rise, start=start, floor=floor, shape=shape, until=until, on=on
    )


def cyclic(
    peak: float,
    *,
    period: AmountLike,
    floor: float = 0.0,
    rise: Real = 0.5,
    warmup: _Maybe = None,
    until: _Maybe = None,
    on: str | None = None,
) -> Curve:
    """Go from `floor` to `peak` over the fraction `rise` of each `period`, and back, in straight lines.

    It runs on the unit of `period`. With rise=0 it is the sawtooth that SWA uses.

    >>> rates(sc.lr.cyclic(1.0, period="4 updates"), 6)
    [0.0, 0.5, 1.0, 0.5, 0.0, 0.5]
    >>> rates(sc.lr.cyclic(1.0, period="4 updates", rise=0), 6)
    [1.0, 0.75, 0.5, 0.25, 1.0, 0.75]
    """
    return _curve(
        "cyclic",
        peak=peak,
        period=period,
        floor=floor,
        rise=rise,
        warmup=warmup,
        until=until,
        on=on,
    )


def chain(*curves: Curve) -> Curve:
    """Run curves one after another. Each but the last needs an `until`, counted from its own start.

    >>> rates(sc.lr.chain(sc.lr.constant(1.0, until="2 updates"), sc.lr.linear(0.4)), 6)
    [1.0, 1.0, 0.4, 0.3, 0.2, 0.1]
    """
    return _curve(
        "chain", curves=[part for curve in curves for part in getattr(curve, "parts", [curve])]
    )
