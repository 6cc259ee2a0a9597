"""DeepSpeed's five learning-rate schedulers, over the updates that are done."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import attrs
import numpy as np

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.kit import Option, Where, at_least
from stepcalc.model.fields import FrozenMap, check_bool, check_float, name
from stepcalc.planning.rates import Segment, joined
from stepcalc.points import Array

REQUIRED = object()
DEFAULT_MAX_LR = 0.001
_MIN_WARMUP = 2  # DeepSpeed divides by its logarithm


def _check_from_the_start(value: object, where: object) -> int:
    if value != -1:
        raise NotModelled(f"{where}: a scheduler that starts part-way is not modelled; use -1.")
    return -1


def _keep(value: object, where: object) -> object:
    """For a setting of the momentum, which moves no learning rate."""
    return value if isinstance(value, (bool, int, float)) else str(value)


_ANY_TYPE = {"last_batch_iteration": Option(-1, _check_from_the_start)}
_ANY_WARMUP = {
    "warmup_num_steps": Option(1000, at_least(0)),
    "warmup_type": Option("log", name),
    **_ANY_TYPE,
}
_TOTAL = {"total_num_steps": Option(REQUIRED, at_least(0))}
_MOMENTUM = ("cycle_momentum", "cycle_min_mom", "cycle_max_mom", "decay_mom_rate")

# The `params` of each `type`. DeepSpeed refuses any other.
PARAMETERS: dict[str, dict[str, Option]] = {
    "WarmupLR": {
        "warmup_min_lr": Option(0.0, check_float),
        "warmup_max_lr": Option(None, check_float),
        **_ANY_WARMUP,
    },
    "WarmupDecayLR": {
        **_TOTAL,
        "warmup_min_lr": Option(0.0, check_float),
        "warmup_max_lr": Option(DEFAULT_MAX_LR, check_float),
        **_ANY_WARMUP,
    },
    "WarmupCosineLR": {
        **_TOTAL,
        "warmup_min_ratio": Option(0.0, check_float),
        "cos_min_ratio": Option(0.0001, check_float),
        **_ANY_WARMUP,
    },
    "OneCycle": {
        "cycle_min_lr": Option(REQUIRED, check_float),
        "cycle_max_lr": Option(REQUIRED, check_float),
        "cycle_first_step_size": Option(2000, at_least(1)),
        "cycle_second_step_size": Option(None, at_least(0)),
        "cycle_first_stair_count": Option(0, at_least(0)),
        "cycle_second_stair_count": Option(None, at_least(0)),
        "decay_lr_rate": Option(0.0, check_float),
        "decay_step_size": Option(0, at_least(0)),
        **dict.fromkeys(_MOMENTUM, Option(None, _keep)),
        **_ANY_TYPE,
    },
    "LRRangeTest": {
        "lr_range_test_min_lr": Option(0.001, check_float),
        "lr_range_test_step_size": Option(2000, at_least(1)),
        "lr_range_test_step_rate": Option(1.0, check_float),
        "lr_range_test_staircase": Option(False, check_bool),
        **_ANY_TYPE,
    },
}
# The parameter that sets the highest learning rate. WarmupCosineLR takes the optimizer's.
PEAK_PARAMETERS = {
    "WarmupLR": "warmup_max_lr",
    "WarmupDecayLR": "warmup_max_lr",
    "OneCycle": "cycle_max_lr",
    "LRRangeTest": "lr_range_test_min_lr",
}


@attrs.frozen(kw_only=True)
class Scheduler:
    """The `scheduler` section of a ds_config, with no "auto" left in it.

    Attributes:
        kind: Its `type`.
        given: Its `params`.
        optimizer_lr: The optimizer's learning rate, or None if only the user's code has it.
        old_rules: Whether it follows DeepSpeed 0.15.
    """

    kind: str
    given: Mapping[str, object] = attrs.field(converter=FrozenMap)
    optimizer_lr: float | None
    old_rules: bool = False

    def __getitem__(self, parameter: str) -> Any:
        return self.given.get(parameter, PARAMETERS[self.kind][parameter].default)

    def takes(self, parameter: str) -> bool:
        return parameter in PARAMETERS[self.kind]

    @property
    def warmup(self) -> int:
        """The length of the warm-up, or 0 for a type that has none."""
        if not self.takes("warmup_num_steps"):
            return 0
        return max(_MIN_WARMUP, int(self["warmup_num_steps"]))

    @property
    def peak_lr(self) -> float | None:
        """The learning rate that the curve is scaled to, or None if it is not known."""
        parameter = PEAK_PARAMETERS.get(self.kind)
        if parameter is not None and self[parameter] is not None:
            return float(self[parameter])
        if parameter is not None and self.old_rules:
            return DEFAULT_MAX_LR
        return self.optimizer_lr

    def validate(self, updates: int) -> None:
        """Raise if DeepSpeed would refuse the scheduler, or crash within so many updates."""
        if not self.old_rules and self.given.get("warmup_num_steps") == 0:
            where = Where("scheduler.params", "warmup_num_steps", 0)
            raise ConfigError(f"{where}: DeepSpeed refuses it; use 1, its shortest warm-up.")
        is_old_cosine = self.old_rules and self.kind == "WarmupCosineLR"
        if is_old_cosine and self["total_num_steps"] == self.warmup < updates:
            where = Where("scheduler.params", "total_num_steps", self["total_num_steps"])
            raise ConfigError(
                f"{where}: the warm-up takes them all, and DeepSpeed then divides by zero; "
                f"use {updates}."
            )

    def segments(self, peak_lr: float) -> list[Segment]:
        return joined(_CURVES[self.kind](self, peak_lr))


class _LogRise(Segment):
    """DeepSpeed's default warm-up, which is steep at first."""

    __slots__ = ()

    def progress(self, x: Array) -> Array:
        steps_done = super().progress(x) * float(self.width)
        return np.log1p(steps_done) / math.log(self.width)


class _InverseDecay(Segment):
    """A height of 1 / (1 + parameter x progress)."""

    __slots__ = ()

    def progress(self, x: Array) -> Array:
        return 1.0 / (1.0 + self.parameter * super().progress(x))


# The three Warmup types count from -1, so their own step t comes when t + 1 updates are done.


def _rise(scheduler: Scheduler, start_lr: float, peak_lr: float) -> Segment:
    # DeepSpeed takes any name but "linear" for "log".
    rise = Segment if scheduler["warmup_type"] == "linear" else _LogRise
    return rise(
        begin=1,
        max_lr=peak_lr,
        min_lr=start_lr,
        shape="linear up",
        offset=1,
        width=scheduler.warmup,
    )


def _warmup(scheduler: Scheduler, peak_lr: float) -> list[Segment]:
    min_lr = scheduler["warmup_min_lr"]
    plateau = Segment(scheduler.warmup + 1, peak_lr)
    return [Segment(0, min_lr), _rise(scheduler, min_lr, peak_lr), plateau]


def _warmup_decay(scheduler: Scheduler, peak_lr: float) -> list[Segment]:
    min_lr = scheduler["warmup_min_lr"]
    warmup = scheduler.warmup
    total = scheduler["total_num_steps"]
    decay = Segment(
        begin=warmup + 1,
        max_lr=peak_lr,
        min_lr=min_lr,
        shape="linear",
        offset=warmup + 1,
        width=max(1, total - warmup),
    )
    finished = Segment(max(warmup, total) + 1, min_lr)
    return [Segment(0, min_lr), _rise(scheduler, min_lr, peak_lr), decay, finished]


def _warmup_cosine(scheduler: Scheduler, peak_lr: float) -> list[Segment]:
    warmup = scheduler.warmup
    decay_steps = scheduler["total_num_steps"] - warmup
    min_lr = scheduler["cos_min_ratio"] * peak_lr
    rise = _rise(scheduler, scheduler["warmup_min_ratio"] * peak_lr, peak_lr)
    decay = Segment(
        begin=warmup + 1,
        max_lr=peak_lr,
        min_lr=min_lr,
        shape="cosine",
        offset=warmup,
        width=max(1, abs(decay_steps)),
    )
    segments = [Segment(0, 0.0), rise, decay]
    if not scheduler.old_rules:  # under which the cosine goes on, and climbs again
        segments.append(Segment(warmup + max(0, decay_steps) + 1, min_lr))
    return segments


def _one_cycle(scheduler: Scheduler, peak_lr: float) -> list[Segment]:
    min_lr = scheduler["cycle_min_lr"]
    steps_up = scheduler["cycle_first_step_size"]
    steps_down = scheduler["cycle_second_step_size"]
    if steps_down is None:
        steps_down = steps_up
    stairs_up = scheduler["cycle_first_stair_count"]
    stairs_down = scheduler["cycle_second_stair_count"]
    if stairs_down is None:
        stairs_down = stairs_up
    if scheduler.old_rules:
        stairs_up = stairs_down = 0

    end = steps_up + steps_down
    slope = Segment(begin=0, max_lr=peak_lr, min_lr=min_lr, shape="linear up")
    rise = attrs.evolve(slope, width=steps_up)
    # The fall is a rise that is read backwards from the cycle's end.
    fall = attrs.evolve(slope, begin=steps_up, offset=end, width=-steps_down)
    decay = Segment(end, min_lr)
    if scheduler["decay_step_size"]:
        decay = _InverseDecay(
            begin=end,
            max_lr=min_lr,
            shape="linear up",
            offset=end,
            width=scheduler["decay_step_size"],
            parameter=scheduler["decay_lr_rate"],
        )
    return [_as_stairs(rise, stairs_up), _as_stairs(fall, stairs_down), decay]


def _as_stairs(slope: Segment, stairs: int) -> Segment:
    if not stairs:
        return slope
    height = (slope.max_lr - slope.min_lr) / stairs
    width = Fraction(slope.width, stairs)
    return attrs.evolve(slope, max_lr=slope.min_lr + height, width=width, part="whole")


def _range_test(scheduler: Scheduler, first_lr: float) -> list[Segment]:
    rise = Segment(
        begin=0,
        max_lr=first_lr * (1 + scheduler["lr_range_test_step_rate"]),
        min_lr=first_lr,
        shape="linear up",
        width=scheduler["lr_range_test_step_size"],
        part="whole" if scheduler["lr_range_test_staircase"] else "",
    )
    return [rise]


_CURVES: dict[str, Callable[[Scheduler, float], list[Segment]]] = {
    "WarmupLR": _warmup,
    "WarmupDecayLR": _warmup_decay,
    "WarmupCosineLR": _warmup_cosine,
    "OneCycle": _one_cycle,
    "LRRangeTest": _range_test,
}
