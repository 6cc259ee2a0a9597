"""The learning-rate schedules of `transformers.get_scheduler`, over the scheduler's own steps."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Mapping
from fractions import Fraction

import attrs

from stepcalc.errors import ConfigError, NotModelled, choices
from stepcalc.frameworks.arguments import likely_typo
from stepcalc.frameworks.kit import Where, at_least
from stepcalc.model.fields import FrozenMap, check_float, name, one_of
from stepcalc.planning.rates import Segment, joined
from stepcalc.points import Array

_DEFAULT_TIMESCALE = 10_000  # of "inverse_sqrt", where there is no warm-up to copy
_IGNORE_KWARGS = ("constant", "constant_with_warmup")  # get_scheduler passes them none
_FOLLOW_A_METRIC = ("reduce_lr_on_plateau", "greedy")
_ONLY_IN_DIFFUSERS = ("piecewise_constant",)
_FROM_THE_START = -1  # as `last_epoch`


@attrs.frozen(kw_only=True, repr=False)
class HFScheduler:
    """The arguments of one `get_scheduler` call.

    Attributes:
        kind: The `lr_scheduler_type`.
        kwargs: The `lr_scheduler_kwargs`.
        lr: The optimizer's learning rate. A minimum in `kwargs` becomes a share of it.
        warmup: The steps of the warm-up.
        total: The steps that the schedule is sized for.
    """

    kind: str
    kwargs: Mapping[str, object]
    lr: float
    warmup: int
    total: int

    @property
    def decay_steps(self) -> int:
        """The steps that are left after the warm-up, as the scheduler counts them."""
        return max(1, self.total - self.warmup)

    def segments(self, peak_lr: float) -> list[Segment]:
        """The learning rates. `peak_lr` differs from `lr` if a checkpoint has restored its own."""
        return [
            attrs.evolve(segment, max_lr=segment.max_lr * peak_lr, min_lr=segment.min_lr * peak_lr)
            for segment in joined(self.multipliers())
        ]

    def multipliers(self) -> list[Segment]:
        """The learning rates, as shares of the peak."""
        return _SCHEDULES[self.kind](self, **self._checked_kwargs())

    def validate_steps(self, first: int, last: int) -> None:
        """Raise if the scheduler would crash as it is built, or at a step in this range."""
        if self.kind != "polynomial" or self.warmup != self.total:
            return
        if self.total == 0 or first <= self.total <= last:
            raise ConfigError(
                f"lr_scheduler_type='polynomial': the warm-up takes all {self.total:,} steps, so "
                "the scheduler divides by zero at their end; use a shorter warm-up or a longer run."
            )

    def _checked_kwargs(self) -> dict[str, object]:
        if self.kind in _IGNORE_KWARGS:
            return {}
        known = SCHEDULER_KEYWORDS[self.kind]
        checked = {}
        for key, value in self.kwargs.items():
            if key == "last_epoch":  # every scheduler takes it
                _validate_last_epoch(value)
                continue
            if key not in known:
                fix = choices(key, known) if known else "leave lr_scheduler_kwargs out."
                raise ConfigError(
                    f"lr_scheduler_kwargs: the {self.kind!r} scheduler takes no {key!r}; {fix}"
                )
            if value is not None:
                check = _KWARG_CHECKS.get(key, check_float)
                checked[key] = check(value, Where("lr_scheduler_kwargs", key, value))
        return checked


def _validate_last_epoch(value: object) -> None:
    if value != _FROM_THE_START:
        raise NotModelled(
            f"{Where('lr_scheduler_kwargs', 'last_epoch', value)}: a scheduler that starts "
            "part-way is not modelled; leave last_epoch out."
        )


def is_scheduler_name(value: object) -> bool:
    """Whether this names a scheduler, or is a likely typo for one."""
    names = [*_SCHEDULES, *_FOLLOW_A_METRIC, *_ONLY_IN_DIFFUSERS]
    return isinstance(value, str) and likely_typo(value, names) is not None


def check_scheduler_type(value: object, where: object) -> str:
    if isinstance(value, enum.Enum):  # transformers' SchedulerType
        value = value.value
    kind = name(value, where)
    if kind in _SCHEDULES:
        return kind
    meant = likely_typo(kind, list(_SCHEDULES))
    if meant:
        raise ConfigError(f"{where}: there is no such scheduler; did you mean {meant!r}?")
    reason = "follows a metric" if kind in _FOLLOW_A_METRIC else "is not known"
    raise NotModelled(
        f"{where}: that scheduler {reason}; "
        "use 'constant' to plan everything but the learning rate."
    )


def check_scheduler_kwargs(value: object, where: object) -> FrozenMap[str, object]:
    if isinstance(value, Mapping):
        is_nested = any(isinstance(item, (Mapping, list, set)) for item in value.values())
        if not is_nested:
            return FrozenMap(value)
    raise ConfigError(
        f"{where}: these are the scheduler's settings; give a mapping such as {{'num_cycles': 2}}."
    )


# Each schedule below returns multipliers of the learning rate, as torch's LambdaLR takes them.
# Its parameters after the first are its lr_scheduler_kwargs, with upstream's defaults.


def _constant(scheduler: HFScheduler) -> list[Segment]:
    return [Segment(0, 1.0)]


def _constant_with_warmup(scheduler: HFScheduler) -> list[Segment]:
    return [_linear_warmup(scheduler), Segment(scheduler.warmup, 1.0)]


def _linear(scheduler: HFScheduler) -> list[Segment]:
    finished = Segment(max(scheduler.warmup, scheduler.total), 0.0)
    return [_linear_warmup(scheduler), _decay(scheduler, "linear"), finished]


def _cosine(scheduler: HFScheduler, num_cycles: float = 0.5) -> list[Segment]:
    decay = _with_cycles(_decay(scheduler, "cosine"), num_cycles)
    return [_linear_warmup(scheduler), decay]


class _HardRestarts(Segment):
    """`parameter` cycles, split in floats as upstream does, so a restart may come a step late."""

    __slots__ = ()

    def progress(self, x: Array) -> Array:
        return self.parameter * super().progress(x) % 1.0


def _cosine_with_restarts(scheduler: HFScheduler, num_cycles: float = 1) -> list[Segment]:
    cycles = _HardRestarts(
        begin=scheduler.warmup,
        max_lr=1.0,
        shape="cosine",
        offset=scheduler.warmup,
        width=scheduler.decay_steps,
        parameter=num_cycles,
    )
    finished = Segment(scheduler.warmup + scheduler.decay_steps, 0.0)
    return [_linear_warmup(scheduler), cycles, finished]


def _polynomial(scheduler: HFScheduler, power: float = 1.0, lr_end: float = 1e-7) -> list[Segment]:
    if scheduler.lr <= lr_end:
        raise ConfigError(
            f"learning_rate={scheduler.lr}: 'polynomial' falls to lr_end={lr_end}; "
            "use a learning rate above that."
        )
    floor = lr_end / scheduler.lr
    decay = attrs.evolve(_decay(scheduler, "power", floor), parameter=power)
    finished = Segment(max(scheduler.warmup, scheduler.total + 1), floor)
    return [_linear_warmup(scheduler), decay, finished]


def _inverse_sqrt(scheduler: HFScheduler, timescale: int | None = None) -> list[Segment]:
    width = timescale or scheduler.warmup or _DEFAULT_TIMESCALE
    decay = attrs.evolve(_decay(scheduler, "inverse sqrt"), width=width)
    return [_linear_warmup(scheduler), decay]


def _cosine_with_min_lr(
    scheduler: HFScheduler,
    num_cycles: float = 0.5,
    min_lr: float | None = None,
    min_lr_rate: float | None = None,
) -> list[Segment]:
    floor = _min_multiplier(scheduler, min_lr, min_lr_rate)
    decay = _with_cycles(_decay(scheduler, "cosine", floor), num_cycles)
    return [_linear_warmup(scheduler), decay]


def _cosine_warmup_with_min_lr(
    scheduler: HFScheduler,
    num_cycles: float = 0.5,
    min_lr: float | None = None,
    min_lr_rate: float | None = None,
    warmup_lr_rate: float | None = None,
) -> list[Segment]:
    """It runs one step ahead of the others, so that its first learning rate is not 0."""
    warmup = _linear_warmup(scheduler)
    if warmup_lr_rate is None:
        warmup = attrs.evolve(warmup, offset=-1)
    else:
        warmup = attrs.evolve(warmup, min_lr=warmup_lr_rate, width=max(1, scheduler.warmup - 1))
    floor = _min_multiplier(scheduler, min_lr, min_lr_rate)
    decay = attrs.evolve(_decay(scheduler, "cosine", floor), offset=scheduler.warmup - 1)
    return [warmup, _with_cycles(decay, num_cycles)]


def _warmup_stable_decay(
    scheduler: HFScheduler,
    num_decay_steps: int | None = None,
    num_stable_steps: int | None = None,
    warmup_type: str = "linear",
    decay_type: str = "cosine",
    min_lr_ratio: float = 0.0,
    num_cycles: float = 0.5,
) -> list[Segment]:
    if num_decay_steps is None:
        suggested = max(1, scheduler.total // 10)
        raise ConfigError(
            "lr_scheduler_type='warmup_stable_decay': it needs the length of its decay; "
            f"use lr_scheduler_kwargs={{'num_decay_steps': {suggested}}}."
        )
    if num_stable_steps is None:
        decay_start = scheduler.total - num_decay_steps
    else:
        decay_start = scheduler.warmup + num_stable_steps

    warmup_shape = f"{_SHAPES[warmup_type]} up"
    warmup = attrs.evolve(_linear_warmup(scheduler), min_lr=min_lr_ratio, shape=warmup_shape)
    plateau = Segment(scheduler.warmup, 1.0)
    decay = Segment(
        begin=max(scheduler.warmup, decay_start),  # the warm-up may hide the start of the decay
        max_lr=1.0,
        min_lr=min_lr_ratio,
        shape=_SHAPES[decay_type],
        offset=decay_start,
        width=max(1, num_decay_steps),
    )
    if decay_type == "cosine":
        decay = _with_cycles(decay, num_cycles)
    finished = Segment(max(decay.begin, decay_start + num_decay_steps), min_lr_ratio)
    return [warmup, plateau, decay, finished]


def _linear_warmup(scheduler: HFScheduler) -> Segment:
    return Segment(begin=0, max_lr=1.0, shape="linear up", width=max(1, scheduler.warmup))


def _decay(scheduler: HFScheduler, shape: str, floor: float = 0.0) -> Segment:
    """A fall from the end of the warm-up to the end of the schedule."""
    return Segment(
        begin=scheduler.warmup,
        max_lr=1.0,
        min_lr=floor,
        shape=shape,
        offset=scheduler.warmup,
        width=scheduler.decay_steps,
    )


def _with_cycles(cosine: Segment, num_cycles: float) -> Segment:
    """A cosine with this many full waves in its width. The usual fall is half a wave."""
    if not num_cycles:
        return Segment(cosine.begin, 1.0)
    return attrs.evolve(cosine, width=cosine.width / Fraction(2 * num_cycles))


def _min_multiplier(
    scheduler: HFScheduler, min_lr: float | None, min_lr_rate: float | None
) -> float:
    if min_lr is None and min_lr_rate is not None:
        return min_lr_rate
    if min_lr is not None and min_lr_rate is None and scheduler.lr:
        return min_lr / scheduler.lr
    raise ConfigError(
        f"lr_scheduler_type={scheduler.kind!r}: it needs one of min_lr_rate and min_lr, the second "
        "with a learning_rate above 0; use lr_scheduler_kwargs={'min_lr_rate': 0.1}."
    )


_SHAPES = {"linear": "linear", "cosine": "cosine", "1-sqrt": "sqrt"}  # upstream's name: Segment's

# Any other setting is a real number.
_KWARG_CHECKS: dict[str, Callable[[object, object], object]] = {
    "num_decay_steps": at_least(0),
    "num_stable_steps": at_least(0),
    "warmup_type": one_of(*_SHAPES),
    "decay_type": one_of(*_SHAPES),
    "timescale": at_least(1),
}
_SCHEDULES: dict[str, Callable[..., list[Segment]]] = {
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
SCHEDULER_KEYWORDS = {
    kind: list(inspect.signature(schedule).parameters)[1:] for kind, schedule in _SCHEDULES.items()
}
