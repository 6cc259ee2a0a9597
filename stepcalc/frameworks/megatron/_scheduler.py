"""The learning-rate scheduler, which counts samples: as the flags build it, and as it is loaded."""

from __future__ import annotations

import math

import attrs

from stepcalc.errors import ConfigError
from stepcalc.frameworks.megatron._arguments import (
    OVERRIDE,
    SCHEDULE,
    USE_CHECKPOINT,
    flag_error,
    parse_rescale_schedule,
)
from stepcalc.frameworks.megatron._settings import Settings
from stepcalc.frameworks.megatron._versions import FLAGS_SINCE, VersionBehavior

# What a checkpoint holds of the scheduler and compares on a resume, with its name in messages.
_SAVED_FIELDS = {
    "lr": "lr",
    "min_lr": "min_lr",
    "warmup": "the warm-up's samples",
    "decay_end": "the decay's samples",
    "style": "lr_decay_style",
    "run_samples": "the run's samples",
}
_SAVED_RESCALE_FIELDS = {
    "rescale": "step_lr_rescale_schedule",
    "rescale_warmup": "step_lr_rescale_warmup_samples",
}


@attrs.frozen(kw_only=True)
class Scheduler:
    """Megatron's OptimizerParamScheduler at the start of a launch. Every length is in samples.

    Attributes:
        count: The samples that it has counted.
        lr: Its own copy of the peak, which a resume compares but no update uses.
        min_lr: The same for the floor.
        optimizer_lr: The peak in the optimizer's parameter groups, which updates do use.
        optimizer_min_lr: The same for the floor.
        warmup_init: The first learning rate of the warm-up.
        warmup: Where the warm-up ends. A fraction is not rounded.
        decay_end: Where the decay ends.
        style: The flag lr_decay_style.
        wsd_length: How long the decay of the style "WSD" lasts.
        wsd_style: The flag lr_wsd_decay_style.
        run_samples: The length of the run, which only the weight decay's schedule uses.
        rescale: Each multiplier, after the count from which it applies.
        rescale_warmup: How long a change of multiplier takes.
    """

    count: int = 0
    lr: float | None
    min_lr: float
    optimizer_lr: float | None
    optimizer_min_lr: float
    warmup_init: float
    warmup: float
    decay_end: int
    style: str
    wsd_length: int | None
    wsd_style: str
    run_samples: int
    rescale: tuple[tuple[int, float], ...]
    rescale_warmup: int


def build_scheduler(settings: Settings) -> Scheduler:
    """The scheduler of these flags alone."""
    args = settings.args
    unit = settings.unit
    horizon = args["max_steps"] or args[f"train_{unit}"]
    decay_end = args["max_steps"] or args[f"lr_decay_{unit}"] or horizon
    decay_samples = to_samples(settings, decay_end)

    wsd_length = args[f"lr_wsd_decay_{unit}"]
    if wsd_length is None:
        wsd_length = args["max_steps"]
    if wsd_length is not None:
        wsd_length = decay_samples - to_samples(settings, decay_end - wsd_length)

    scheduler = Scheduler(
        lr=args["lr"],
        min_lr=args["min_lr"],
        optimizer_lr=args["lr"],
        optimizer_min_lr=args["min_lr"],
        warmup_init=args["lr_warmup_init"],
        warmup=_warmup_samples(settings, decay_end),
        decay_end=decay_samples,
        style=args["lr_decay_style"],
        wsd_length=wsd_length,
        wsd_style=args["lr_wsd_decay_style"],
        run_samples=to_samples(settings, horizon),
        rescale=tuple(parse_rescale_schedule(args["step_lr_rescale_schedule"] or "")),
        rescale_warmup=args["step_lr_rescale_warmup_samples"],
    )
    _validate_scheduler(scheduler, settings)
    return scheduler


def _iters_follow_schedule(settings: Settings) -> bool:
    is_scheduled = settings.unit == "iters" and bool(settings.args[SCHEDULE])
    return is_scheduled and VersionBehavior.ITERS_FOLLOW_SCHEDULE in settings.release


def to_samples(settings: Settings, length: int) -> int:
    """A length in the flags' unit, as Megatron converts it for the scheduler."""
    if settings.unit == "samples":
        return length
    if _iters_follow_schedule(settings):
        return settings.nominal_stages.samples_after(length)
    return length * settings.global_batch_size


def from_samples(settings: Settings, samples: int) -> int:
    """The longest length in the flags' unit that converts to no more than these samples."""
    if settings.unit == "samples":
        return samples
    if _iters_follow_schedule(settings):
        return settings.nominal_stages.first_step_at(samples + 1) - 1
    return samples // settings.global_batch_size


def _warmup_samples(settings: Settings, decay_end: int) -> float:
    """A resume compares this float exactly, so it is worked out in Megatron's order."""
    fraction: float | None = settings.args["lr_warmup_fraction"]
    if fraction is None:
        return to_samples(settings, settings.args[f"lr_warmup_{settings.unit}"])
    if not _iters_follow_schedule(settings):
        return fraction * to_samples(settings, decay_end)
    iterations = fraction * decay_end
    whole = math.floor(iterations)
    next_size = settings.nominal_stages.at(whole).size
    return to_samples(settings, whole) + (iterations - whole) * next_size


def _validate_scheduler(scheduler: Scheduler, settings: Settings) -> None:
    args = settings.args
    for name in ("min_lr", "lr_warmup_init"):
        if scheduler.lr is not None and args[name] > scheduler.lr:
            raise flag_error(args, name, f"it is above lr={scheduler.lr}; give at most that")
    if scheduler.warmup >= scheduler.decay_end:
        raise flag_error(
            args,
            warmup_flag(settings),
            f"Megatron refuses a warm-up of {scheduler.warmup:,.0f} samples in a schedule that "
            f"ends at {scheduler.decay_end:,}; shorten it, or raise lr_decay_{settings.unit}",
        )
    _validate_wsd(scheduler, settings)

    starts = [samples for samples, _ in scheduler.rescale]
    gaps = [later - earlier for earlier, later in zip(starts, starts[1:])]
    if scheduler.rescale_warmup > min(gaps, default=0):
        raise flag_error(
            args,
            "step_lr_rescale_warmup_samples",
            "it must fit between the entries of step_lr_rescale_schedule; shorten it",
        )


def _validate_wsd(scheduler: Scheduler, settings: Settings) -> None:
    if scheduler.style == "WSD" and scheduler.wsd_length is None:
        raise flag_error(
            settings.args,
            f"lr_wsd_decay_{settings.unit}",
            f"the style WSD fails without it, under train_{settings.unit}; give the decay's length",
        )


def warmup_flag(settings: Settings) -> str:
    if settings.args["lr_warmup_fraction"] is None:
        return f"lr_warmup_{settings.unit}"
    return "lr_warmup_fraction"


def load_scheduler(settings: Settings, saved: Scheduler, consumed_samples: int) -> Scheduler:
    """The scheduler of these flags, after it has loaded a checkpoint's."""
    args = settings.args
    new = build_scheduler(settings)
    if VersionBehavior.REFUSES_NEW_LR in settings.release:
        _validate_same_lr(settings, saved, consumed_samples)

    count = saved.count
    if args[OVERRIDE]:
        if VersionBehavior.OVERRIDE_RESETS_COUNT in settings.release:
            count = consumed_samples
    elif args[USE_CHECKPOINT]:
        new = attrs.evolve(new, **{field: getattr(saved, field) for field in _saved_fields(saved)})
        _validate_wsd(new, settings)  # its length is not saved
    else:
        _validate_unchanged(saved, new)
    return attrs.evolve(
        new, count=count, optimizer_lr=saved.optimizer_lr, optimizer_min_lr=saved.optimizer_min_lr
    )


def _saved_fields(saved: Scheduler) -> dict[str, str]:
    if saved.rescale:
        return {**_SAVED_FIELDS, **_SAVED_RESCALE_FIELDS}
    return _SAVED_FIELDS


def describe_changes(saved: Scheduler, new: Scheduler) -> dict[str, str]:
    """For each saved field that differs, a phrase such as "lr from 0.1 to 0.2"."""
    changes = {}
    for field, name in _saved_fields(saved).items():
        old_value = getattr(saved, field)
        new_value = getattr(new, field)
        if old_value != new_value:
            changes[field] = f"{name} from {_format(old_value)} to {_format(new_value)}"
    return changes


def _format(value: object) -> str:
    return f"{value:,}" if isinstance(value, (int, float)) else str(value)


def _validate_unchanged(saved: Scheduler, new: Scheduler) -> None:
    changes = describe_changes(saved, new)
    if changes:
        raise ConfigError(
            f"args: the resume changes {' and '.join(changes.values())}, which Megatron refuses; "
            f"add {OVERRIDE}=True for the new schedule, or {USE_CHECKPOINT}=True for the saved one."
        )


def _validate_same_lr(settings: Settings, saved: Scheduler, consumed_samples: int) -> None:
    """The optimizer finds its saved parameter groups by these two values."""
    args = settings.args
    for name, saved_lr in {"lr": saved.optimizer_lr, "min_lr": saved.optimizer_min_lr}.items():
        if args[name] != saved_lr:
            raise flag_error(
                args,
                name,
                f"{settings.release} cannot load an optimizer that was saved with "
                f"{name}={saved_lr}, even with {OVERRIDE}; keep that, or "
                f"{other_way_to_new_lr(settings, consumed_samples)}",
            )


def other_way_to_new_lr(settings: Settings, consumed_samples: int) -> str:
    if settings.release.minor >= FLAGS_SINCE["step_lr_rescale_schedule"]:
        schedule = f"0:1 {consumed_samples}:FACTOR"
        return f"scale the curve from here with step_lr_rescale_schedule={schedule!r}"
    return "add no_load_optim, which starts the optimizer and its schedule afresh"
