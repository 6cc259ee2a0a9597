"""The learning-rate schedules that axolotl builds in place of the Trainer's cosine."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks._hf.schedulers import HFScheduler
from stepcalc.frameworks.axolotl._arguments import OWN_SCHEDULERS
from stepcalc.frameworks.kit import Arguments, ArgumentSpec, Option
from stepcalc.model.fields import check_bool, check_float, one_of
from stepcalc.planning.rates import Segment
from stepcalc.points import Array

# The lr_scheduler_kwargs that torch's OneCycleLR takes.
_ONE_CYCLE = ArgumentSpec(
    group="lr_scheduler_kwargs",
    options={
        "pct_start": Option(None, check_float),
        "anneal_strategy": Option("cos", one_of("cos", "linear")),
        "div_factor": Option(25.0, check_float),
        "final_div_factor": Option(1e4, check_float),
        "three_phase": Option(False, check_bool),
    },
    ignored=("cycle_momentum", "base_momentum", "max_momentum"),
)

# For each schedule, the keys besides the rate and the warm-up that it reads.
_KEYS_READ = {
    "rex": ("cosine_min_lr_ratio",),
    "one_cycle": ("lr_scheduler_kwargs",),
    "quadratic_cosine": ("lr_quadratic_warmup",),
    "floored_cosine": ("cosine_min_lr_ratio", "cosine_constant_lr_ratio"),
}


def own_schedule(args: Arguments) -> str | None:
    """Which of its own schedules axolotl builds. None if it leaves that to the Trainer."""
    kind: str = args["lr_scheduler"]
    if kind in OWN_SCHEDULERS:
        return kind
    if kind == "cosine" and args["lr_quadratic_warmup"] and not args["rl"]:
        return "quadratic_cosine"
    if kind == "cosine" and args["cosine_min_lr_ratio"]:
        return "floored_cosine"
    return None


def schedule_keys_read(args: Arguments) -> tuple[str, ...]:
    schedule = own_schedule(args)
    return _KEYS_READ[schedule] if schedule else ("lr_scheduler_kwargs",)


def build_scheduler(args: Arguments, built: HFScheduler, saved: HFScheduler | None) -> HFScheduler:
    """The scheduler in use, given the one that the Trainer would build and a checkpoint's."""
    kind = own_schedule(args)
    scheduler = built
    if kind:
        scheduler = AxolotlScheduler(
            kind=kind,
            kwargs=built.kwargs,
            lr=built.lr,
            warmup=built.warmup,
            total=built.total,
            min_ratio=args["cosine_min_lr_ratio"] or 0.0,
            constant_ratio=args["cosine_constant_lr_ratio"],
        )
    if saved is None or not {saved.kind, scheduler.kind}.intersection(OWN_SCHEDULERS):
        return scheduler
    if saved.kind != scheduler.kind:
        raise NotModelled(
            "lr_scheduler: a checkpoint's state does not fit another class of scheduler, as when "
            "either is rex or one_cycle; keep it, or load the weights into a new run."
        )
    scheduler.validate_steps(first=0, last=0)  # it is built before the checkpoint is loaded
    return saved  # these two classes save all their settings


@attrs.frozen(kw_only=True, repr=False)
class AxolotlScheduler(HFScheduler):
    """One of axolotl's own schedules.

    Attributes:
        min_ratio: The cosine_min_lr_ratio.
        constant_ratio: The cosine_constant_lr_ratio.
    """

    min_ratio: float
    constant_ratio: float | None

    def multipliers(self) -> list[Segment]:
        return _SCHEDULES[self.kind](self)

    def validate_steps(self, first: int, last: int) -> None:
        if self.kind == "rex" and self.warmup > self.total:
            raise _long_warmup_error(self)
        if self.kind != "one_cycle":
            return
        peak = _one_cycle_peak(self)
        if peak > self.total - 1 or (peak == self.total - 1 and last >= self.total):
            raise _long_warmup_error(self)
        if not peak:
            raise ConfigError(
                "lr_scheduler='one_cycle': it divides by zero in a warm-up of one step; "
                "use warmup_steps=2."
            )
        if last > self.total:
            raise ConfigError(
                f"lr_scheduler='one_cycle': it is sized for {self.total:,} steps, also after a "
                f"resume, and crashes at the next; use max_steps={self.total}, or load the weights "
                "into a new run."
            )


def _long_warmup_error(scheduler: AxolotlScheduler) -> ConfigError:
    return ConfigError(
        f"lr_scheduler={scheduler.kind!r}: it crashes, since the warm-up leaves none of the "
        f"{scheduler.total:,} steps; use a shorter warm-up or a longer run."
    )


# Each schedule below returns multipliers of the learning rate.


class _Squared(Segment):
    __slots__ = ()

    def progress(self, x: Array | int) -> Array:
        return super().progress(x) ** 2


class _Reflected(Segment):
    """REX's progress, which is slow at first and fast at the end."""

    __slots__ = ()

    def progress(self, x: Array | int) -> Array:
        remaining = 1.0 - super().progress(x)
        return 1.0 - remaining / (0.1 + 0.9 * remaining)


def _quadratic_cosine(scheduler: AxolotlScheduler) -> list[Segment]:
    warmup = _Squared(0, 1.0, shape="linear up", width=max(1, scheduler.warmup))
    return [warmup, _cosine(scheduler.warmup, scheduler.decay_steps, floor=0.0)]


def _floored_cosine(scheduler: AxolotlScheduler) -> list[Segment]:
    floor = scheduler.min_ratio
    start = scheduler.warmup
    warmup = Segment(0, 1.0, shape="linear up", width=max(1, start))
    if not scheduler.constant_ratio:
        return [warmup, _cosine(start, scheduler.decay_steps, floor)]

    stop = int(scheduler.total * scheduler.constant_ratio)
    decay = _cosine(start, max(1, stop - start), floor)
    # The rate holds as it is at `stop`. Inside the warm-up, that is the peak or the floor in turn.
    height = (1 + math.cos(math.pi * (stop - start) / decay.width)) / 2
    return [warmup, decay, Segment(max(start, stop), floor + (1 - floor) * height)]


def _cosine(start: int, steps: int, floor: float) -> Segment:
    return Segment(start, 1.0, min_lr=floor, shape="cosine", offset=start, width=steps)


def _rex(scheduler: AxolotlScheduler) -> list[Segment]:
    """It counts from 1, so its first rate is not 0 and its last is the minimum."""
    start = scheduler.warmup
    warmup = Segment(0, 1.0, shape="linear up", offset=-1, width=max(1, start))
    decay = _Reflected(
        begin=start,
        max_lr=1.0,
        min_lr=scheduler.min_ratio,
        shape="linear",
        offset=start - 1,
        width=scheduler.decay_steps,
    )
    return [warmup, decay, Segment(max(start, scheduler.total - 1), scheduler.min_ratio)]


def _one_cycle_settings(scheduler: AxolotlScheduler) -> Arguments:
    settings = _ONE_CYCLE.read(scheduler.kwargs)
    unknown = [key for key in settings.ignored if key not in _ONE_CYCLE.ignored]
    if unknown:
        raise ConfigError(
            f"lr_scheduler_kwargs: the 'one_cycle' scheduler takes no {unknown[0]!r}; leave it out."
        )
    if not (settings["div_factor"] and settings["final_div_factor"]):
        raise ConfigError("lr_scheduler_kwargs: 'one_cycle' divides by its factors; use above 0.")
    return settings


def _one_cycle_peak(scheduler: AxolotlScheduler) -> Fraction:
    """The step of the highest rate. It need not be whole, and is in floats, as upstream."""
    share = _one_cycle_settings(scheduler)["pct_start"]
    if share is None:
        share = scheduler.warmup / max(1, scheduler.total)
    return Fraction(share * scheduler.total) - 1


def _one_cycle(scheduler: AxolotlScheduler) -> list[Segment]:
    settings = _one_cycle_settings(scheduler)
    initial = 1 / settings["div_factor"]
    peak = _one_cycle_peak(scheduler)
    # Each phase is the step at which it ends, and the rate there.
    phases = [(peak, 1.0)]
    if settings["three_phase"]:
        phases.append((2 * peak, initial))
    phases.append((Fraction(scheduler.total - 1), initial / settings["final_div_factor"]))

    segments = []
    shape = "cosine" if settings["anneal_strategy"] == "cos" else "linear"
    begin = 0
    start = Fraction(0)
    start_lr = initial
    for stop, stop_lr in phases:
        segment = Segment(
            begin=begin,
            max_lr=max(start_lr, stop_lr),
            min_lr=min(start_lr, stop_lr),
            shape=f"{shape} up" if stop_lr > start_lr else shape,
            offset=start,
            width=stop - start or 1,
        )
        segments.append(segment)
        begin = max(begin, math.floor(stop) + 1)
        start = stop
        start_lr = stop_lr
    return segments


_SCHEDULES: dict[str, Callable[[AxolotlScheduler], list[Segment]]] = {
    "quadratic_cosine": _quadratic_cosine,
    "floored_cosine": _floored_cosine,
    "rex": _rex,
    "one_cycle": _one_cycle,
}
