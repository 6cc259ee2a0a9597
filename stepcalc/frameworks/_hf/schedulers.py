"""The schedules of `transformers.get_scheduler`, as legs over the scheduler's own count."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable
from fractions import Fraction
from typing import Any, List, Mapping

import attrs

from stepcalc.errors import ConfigError, NotModelled, choices
from stepcalc.model.fields import FrozenMap, Where, at_least, check_float, name, one_of
from stepcalc.planning.rates import Segment, joined
from stepcalc.points import Array

Legs = List[Segment]


@attrs.frozen
class Schedule:
    """A scheduler as it is built: `kwargs` that are minimum rates become shares of `rate`."""

    kind: str
    kwargs: Mapping[str, Any]
    rate: float
    warmup: int
    total: int

    def legs(self, peak: float) -> Legs:
        """The rates. `peak` differs from `rate` if a checkpoint has restored its own."""
        shares = joined(_KINDS[self.kind](self, **self._settings()))
        return [attrs.evolve(leg, high=leg.high * peak, low=leg.low * peak) for leg in shares]

    def refuse_crash(self, first: int, last: int) -> None:
        """Raise if the scheduler would fail as it is built, or at a count from `first` to `last`."""
        if (
            self.kind == "polynomial"
            and self.warmup == self.total
            and (first <= self.total <= last or not self.total)
        ):
            raise ConfigError(
                f"lr_scheduler_type='polynomial': the warm-up takes all {self.total:,} steps, so the scheduler "
                "divides by zero at their end; use a shorter warm-up or a longer run."
            )

    @property
    def decay(self) -> int:
        """The steps that are left after the warm-up, as the scheduler counts them."""
        return max(1, self.total - self.warmup)

    def _settings(self) -> dict[str, Any]:
        if self.kind.startswith("constant"):  # get_scheduler passes these two no kwargs
            return {}
        known = _KWARGS[self.kind]
        for key in self.kwargs:
            if key not in known:
                fix = choices(key, known) if known else "leave lr_scheduler_kwargs out."
                raise ConfigError(
                    f"lr_scheduler_kwargs: the {self.kind!r} scheduler takes no {key!r}; {fix}"
                )
        return {
            key: _CHECKS.get(key, check_float)(value, Where("lr_scheduler_kwargs", key, value))
            for key, value in self.kwargs.items()
            if value is not None
        }


def scheduler_type(value: object, where: object) -> str:
    kind = name(value, where)
    if kind in _KINDS:
        return kind
    if difflib.get_close_matches(kind.lower(), _KINDS, cutoff=0.85):
        raise ConfigError(f"{where}: there is no such scheduler; {choices(kind.lower(), _KINDS)}")
    reason = "follows a metric" if kind in ("reduce_lr_on_plateau", "greedy") else "is not known"
    raise NotModelled(
        f"{where}: that scheduler {reason}; use 'constant' to plan everything but the rate."
    )


def scheduler_kwargs(value: object, where: object) -> FrozenMap[str, Any]:
    if not isinstance(value, Mapping) or any(
        isinstance(each, (Mapping, list, set)) for each in value.values()
    ):
        raise ConfigError(
            f"{where}: these are the scheduler's settings; give a mapping such as {{'num_cycles': 2}}."
        )
    return FrozenMap(value)


def _warm(schedule: Schedule) -> Segment:
    return Segment(0, 1.0, shape="linear up", width=max(1, schedule.warmup))


def _cosine_fall(begin: int, origin: int, length: int, cycles: float, floor: float) -> Segment:
    return (
        Segment(begin, 1.0, floor, "cosine", origin, length / Fraction(2 * cycles))
        if cycles
        else Segment(begin, 1.0)
    )


def _constant(_: Schedule) -> Legs:
    return [Segment(0, 1.0)]


def _constant_with_warmup(s: Schedule) -> Legs:
    return [_warm(s), Segment(s.warmup, 1.0)]


def _linear(s: Schedule) -> Legs:
    return [
        _warm(s),
        Segment(s.warmup, 1.0, 0.0, "linear", s.warmup, s.decay),
        Segment(max(s.warmup, s.total), 0.0),
    ]


def _cosine(s: Schedule, num_cycles: float = 0.5) -> Legs:
    return [_warm(s), _cosine_fall(s.warmup, s.warmup, s.decay, num_cycles, 0.0)]


class _Restarting(Segment):
    """`parameter` cycles, split in doubles: a restart comes a step late where the product rounds down."""

    __slots__ = ()

    def progress(self, x: Array) -> Array:
        return self.parameter * super().progress(x) % 1.0


def _cosine_with_restarts(s: Schedule, num_cycles: float = 1) -> Legs:
    cycles = _Restarting(s.warmup, 1.0, 0.0, "cosine", s.warmup, s.decay, num_cycles)
    return [_warm(s), cycles, Segment(s.warmup + s.decay, 0.0)]


def _polynomial(s: Schedule, power: float = 1.0, lr_end: float = 1e-7) -> Legs:
    if s.rate <= lr_end:
        raise ConfigError(
            f"learning_rate={s.rate}: 'polynomial' falls to lr_end={lr_end}; use a rate above that."
        )
    floor = lr_end / s.rate
    fall = Segment(s.warmup, 1.0, floor, "power", s.warmup, s.decay, power)
    return [_warm(s), fall, Segment(max(s.warmup, s.total + 1), floor)]


def _inverse_sqrt(s: Schedule, timescale: int | None = None) -> Legs:
    return [
        _warm(s),
        Segment(s.warmup, 1.0, 0.0, "inverse sqrt", s.warmup, timescale or s.warmup or 10_000),
    ]


def _floor(s: Schedule, min_lr: float | None, min_lr_rate: float | None) -> float:
    if min_lr is None and min_lr_rate is not None:
        return min_lr_rate
    if min_lr is None or min_lr_rate is not None or not s.rate:
        raise ConfigError(
            f"lr_scheduler_type={s.kind!r}: it needs one of min_lr_rate and min_lr, the second with a learning_rate "
            "above 0; use lr_scheduler_kwargs={'min_lr_rate': 0.1}."
        )
    return min_lr / s.rate


def _cosine_with_min_lr(
    s: Schedule,
    num_cycles: float = 0.5,
    min_lr: float | None = None,
    min_lr_rate: float | None = None,
) -> Legs:
    return [
        _warm(s),
        _cosine_fall(s.warmup, s.warmup, s.decay, num_cycles, _floor(s, min_lr, min_lr_rate)),
    ]


def _cosine_warmup_with_min_lr(
    s: Schedule,
    num_cycles: float = 0.5,
    min_lr: float | None = None,
    min_lr_rate: float | None = None,
    warmup_lr_rate: float | None = None,
) -> Legs:
    """It runs one step ahead of the others, so that its first rate is not 0."""
    rise = attrs.evolve(_warm(s), origin=-1)
    if warmup_lr_rate is not None:
        rise = Segment(0, 1.0, warmup_lr_rate, "linear up", 0, max(1, s.warmup - 1))
    return [
        rise,
        _cosine_fall(s.warmup, s.warmup - 1, s.decay, num_cycles, _floor(s, min_lr, min_lr_rate)),
    ]


def _warmup_stable_decay(
    s: Schedule,
    num_decay_steps: int | None = None,
    num_stable_steps: int | None = None,
    warmup_type: str = "linear",
    decay_type: str = "cosine",
    min_lr_ratio: float = 0.0,
    num_cycles: float = 0.5,
) -> Legs:
    if num_decay_steps is None:
        raise ConfigError(
            "lr_scheduler_type='warmup_stable_decay': it needs the length of its decay; "
            f"use lr_scheduler_kwargs={{'num_decay_steps': {max(1, s.total // 10)}}}."
        )
    origin = s.total - num_decay_steps if num_stable_steps is None else s.warmup + num_stable_steps
    begin, length = (
        max(s.warmup, origin),
        max(1, num_decay_steps),
    )  # the decay may have begun under the warm-up
    fall = Segment(begin, 1.0, min_lr_ratio, _SHAPES[decay_type], origin, length)
    return [
        attrs.evolve(_warm(s), low=min_lr_ratio, shape=f"{_SHAPES[warmup_type]} up"),
        Segment(s.warmup, 1.0),
        _cosine_fall(begin, origin, length, num_cycles, min_lr_ratio)
        if decay_type == "cosine"
        else fall,
        Segment(max(begin, origin + num_decay_steps), min_lr_ratio),
    ]


_SHAPES = {"linear": "linear", "cosine": "cosine", "1-sqrt": "sqrt"}
_CHECKS: dict[str, Callable[[Any, Any], Any]] = {  # any other setting is a real number
    **dict.fromkeys(["num_decay_steps", "num_stable_steps"], at_least(0)),
    **dict.fromkeys(["warmup_type", "decay_type"], one_of(*_SHAPES)),
    "timescale": at_least(1),
}
_KINDS: dict[str, Callable[..., Legs]] = {
    "linear": _linear,
    "cosine": _cosine,
    "cosine_with_restarts": _cosine_with_restarts,
    "polynomial": _polynomial,
    "constant": _constant,
    "constant_with_warmup": _constant_with_warmup,
    "inverse_sqrt": _inverse_sqrt,
    "cosine_with_min_lr": _cosine_with_min_lr,
    "cosine_warmup_with_min_lr": _cosine_warmup_with_min_lr,
    "warmup_stable_decay": _warmup_stable_decay,
}
_KWARGS = {kind: list(inspect.signature(legs).parameters)[1:] for kind, legs in _KINDS.items()}
