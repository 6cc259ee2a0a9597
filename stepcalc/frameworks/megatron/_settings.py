"""The flags of one launch, resolved and checked as Megatron does before it builds anything."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence

import attrs

from stepcalc._config.unknown import Unknown
from stepcalc.errors import ConfigError
from stepcalc.frameworks.kit import Arguments, Where
from stepcalc.frameworks.megatron._arguments import (
    OVERRIDE,
    RAMP,
    SCHEDULE,
    USE_CHECKPOINT,
    flag_error,
    read_arguments,
)
from stepcalc.frameworks.megatron._batches import Level, Stages, ramp_levels, schedule_levels
from stepcalc.frameworks.megatron._ignored import LAST_RELEASE
from stepcalc.frameworks.megatron._versions import (
    FLAGS_SINCE,
    NEWEST,
    OLDEST,
    Release,
    VersionBehavior,
    parse_release,
)
from stepcalc.model.fields import FrozenMap, check_int

_OLD_DEFAULT_EVAL_INTERVAL = 1000


@attrs.frozen(kw_only=True, slots=False)  # so that it can cache
class Settings:
    """One launch's flags, release and processes.

    Attributes:
        flags: Every flag that was given, as it was given.
        args: The modelled ones, checked and with their defaults.
        world_size: Every process, model-parallel ones too.
        release: The release that runs.
    """

    flags: Mapping[str, object] = attrs.field(eq=False)
    args: Arguments
    world_size: int
    release: Release

    @property
    def replicas(self) -> int:
        return self.world_size // model_parallel_size(self.args)

    @property
    def samples_per_batch(self) -> int:
        """The samples in one micro-batch on every replica."""
        return int(self.args["micro_batch_size"]) * self.replicas

    @property
    def global_batch_size(self) -> int:
        """The flag as Megatron fills it in. Under a schedule it is not the real batch size."""
        return self.args["global_batch_size"] or self.samples_per_batch

    @property
    def sequence_length(self) -> int | None:
        length: int | None = self.args["seq_length"] or self.args["encoder_seq_length"]
        return length

    @property
    def unit(self) -> str:
        """What the flags of the length and the scheduler end in: "iters" or "samples"."""
        return "iters" if self.args["train_iters"] else "samples"

    @property
    def follows_ramp(self) -> bool:
        return bool(self.args[RAMP]) and VersionBehavior.RAMP in self.release

    @functools.cached_property
    def levels(self) -> Sequence[Level]:
        if self.args[SCHEDULE]:
            return schedule_levels(self.args, self.sequence_length)
        if self.follows_ramp:
            return ramp_levels(self.args, self.global_batch_size)
        return [Level(0, self.global_batch_size)]

    @functools.cached_property
    def nominal_stages(self) -> Stages:
        """The run as Megatron sizes it: from sample 0, with no batch rounded down."""
        return Stages(self.levels)

    @functools.cached_property
    def train_iters(self) -> int:
        """The iteration at which the loop ends, as the logs show it."""
        if self.args["train_iters"]:
            return int(self.args["train_iters"])
        samples: int = self.args["train_samples"]
        stages = self.nominal_stages
        if self.args[SCHEDULE]:
            return stages.first_step_at(samples)
        ramp_iters = 0
        if self.follows_ramp:
            _, _, ramp_samples = self.args[RAMP]
            ramp_iters = stages.first_step_at(min(ramp_samples, samples) + 1)
        rest = max(0, samples - stages.samples_after(ramp_iters))
        return ramp_iters + rest // self.global_batch_size

    @property
    def eval_interval(self) -> int | None:
        interval: int | None = self.args["eval_interval"]
        if interval is None and VersionBehavior.DEFAULT_EVAL_INTERVAL in self.release:
            return _OLD_DEFAULT_EVAL_INTERVAL
        return interval

    @property
    def save_interval(self) -> int | None:
        interval: int | None = self.args["save_interval"]
        return interval if self.args["save"] else None

    @property
    def evaluates(self) -> bool:
        return bool(self.args["full_validation"] or self.args["eval_iters"] > 0)

    @property
    def validates(self) -> bool:
        return self.evaluates and self._has_data("valid_data_path", position_in_split=1)

    @property
    def tests(self) -> bool:
        return self.evaluates and self._has_data("test_data_path", position_in_split=2)

    def _has_data(self, path_flag: str, *, position_in_split: int) -> bool:
        """Whether a set is built. It is taken to be, unless the flags leave it out."""
        args = self.args
        if args["mock_data"] or args["dataloader_type"] == "external":
            return True
        if args["train_data_path"]:
            return bool(args[path_flag])
        if args["split"] is None or isinstance(args["split"], Unknown):
            return True
        shares = re.findall(r"[.0-9]+", args["split"])
        return len(shares) > position_in_split and bool(shares[position_in_split].strip("0."))

    def changed(self, changes: Mapping[str, object], world_size: int | None = None) -> Settings:
        """Another launch of the same release. None in `changes` drops a flag."""
        if world_size is None:
            world_size = self.world_size
        return _build_settings({**self.flags, **changes}, world_size, self.release)


def model_parallel_size(args: Arguments) -> int:
    """The processes that hold one replica."""
    tensor: int = args["tensor_model_parallel_size"]
    pipeline: int = args["pipeline_model_parallel_size"]
    context: int = args["context_parallel_size"]
    return tensor * pipeline * context


def read_settings(flags: Mapping[str, object], world_size: int, version: str | None) -> Settings:
    release = _assume_release(flags) if version is None else parse_release(version)
    return _build_settings(flags, world_size, release)


def _assume_release(flags: Mapping[str, object]) -> Release:
    """The newest release, unless a flag shows that the launch is for an older one."""
    given = [name for name, value in flags.items() if value is not None]
    oldest_flag = min(given, key=lambda name: LAST_RELEASE.get(name, NEWEST), default="")
    minor = max(OLDEST, LAST_RELEASE.get(oldest_flag, NEWEST))
    needs_newer = any(FLAGS_SINCE.get(name, OLDEST) > minor for name in given)
    if minor == NEWEST or needs_newer:
        return Release(NEWEST, is_assumed=True)
    return Release(minor, is_assumed=True, told_by=oldest_flag)


def _build_settings(flags: Mapping[str, object], world_size: int, release: Release) -> Settings:
    world_size = check_int(world_size, Where("megatron", "world_size", world_size))
    args = read_arguments(flags, world_size)
    given = {name: value for name, value in flags.items() if value is not None}
    settings = Settings(
        flags=FrozenMap({**given, **args.written()}),
        args=args,
        world_size=world_size,
        release=release,
    )
    _validate_release(settings)
    _validate_length(settings)
    _validate_processes(settings)
    _validate_batch_flags(settings)
    _validate_intervals(settings)
    return settings


def _validate_release(settings: Settings) -> None:
    args = settings.args
    release = settings.release
    for name, since in FLAGS_SINCE.items():
        if args[name] and release.minor < since:
            problem = f"{release} has no such flag, which came in 0.{since}; leave it out"
            raise flag_error(args, name, problem)
    if args["lr_wsd_decay_style"] == "minus_sqrt" and VersionBehavior.MINUS_SQRT not in release:
        raise flag_error(args, "lr_wsd_decay_style", f"{release} lacks that style; use another")
    if settings.follows_ramp and release.told_by:
        raise flag_error(
            args,
            RAMP,
            f"only releases up to 0.17 follow a ramp, and {release.told_by} suggests one of them "
            f"or a fork; name the release, such as 0.{release.minor} "
            "(version=, or --framework-version)",
        )


def _validate_length(settings: Settings) -> None:
    args = settings.args
    if not args["train_iters"] and not args["train_samples"]:
        raise ConfigError("args: the run has no length; give train_iters or train_samples.")
    unit = settings.unit
    other_unit = "samples" if unit == "iters" else "iters"
    for stem in ("train", "lr_decay", "lr_warmup"):
        if args[f"{stem}_{other_unit}"]:
            raise flag_error(
                args,
                f"{stem}_{other_unit}",
                f"Megatron refuses it beside train_{unit}; keep to the _{unit} flags",
            )
    if args["lr_warmup_fraction"] is not None and args[f"lr_warmup_{unit}"]:
        problem = f"Megatron refuses it beside lr_warmup_{unit}; keep one of the two"
        raise flag_error(args, "lr_warmup_fraction", problem)
    if args["max_steps"] and (unit == "samples" or args["max_steps"] < args["train_iters"]):
        raise flag_error(
            args,
            "max_steps",
            "that is the scheduler's horizon, which needs a train_iters no larger than it; "
            "leave it out, and end the run with train_iters",
        )
    if args["phase_transition_iterations"] and (unit == "iters" or settings.follows_ramp):
        problem = "Megatron fails on it with train_iters or a ramp; give train_samples, and no ramp"
        raise flag_error(args, "phase_transition_iterations", problem)
    if args[OVERRIDE] and args[USE_CHECKPOINT]:
        raise flag_error(args, OVERRIDE, f"{USE_CHECKPOINT} says otherwise; keep one of the two")


def _validate_processes(settings: Settings) -> None:
    args = settings.args
    expert_tensor = args["expert_tensor_parallel_size"] or args["tensor_model_parallel_size"]
    expert_pipeline = args["expert_model_parallel_size"] * args["pipeline_model_parallel_size"]
    groups = {
        "tensor x pipeline x context": model_parallel_size(args),
        "expert tensor x expert x pipeline": expert_tensor * expert_pipeline,
    }
    for factors, size in groups.items():
        if settings.world_size % size:
            raise ConfigError(
                f"world_size={settings.world_size}: the {factors} parallel size is {size:,}, "
                f"which does not divide it; launch a multiple of {size:,} processes."
            )


def _validate_batch_flags(settings: Settings) -> None:
    args = settings.args
    if args["micro_batch_size"] is None:
        raise ConfigError("args: Megatron has no default micro_batch_size; give one.")
    if args["seq_length"] and args["encoder_seq_length"]:
        raise flag_error(
            args, "encoder_seq_length", "Megatron refuses it beside seq_length; keep one"
        )
    if settings.follows_ramp and settings.unit == "iters":
        raise flag_error(args, RAMP, "Megatron refuses a ramp with train_iters; give train_samples")
    if not args[SCHEDULE]:
        return
    for name in ("global_batch_size", "decrease_batch_size_if_needed"):
        if args[name]:
            raise flag_error(args, name, f"Megatron refuses it beside {SCHEDULE}; leave it out")
    if args["train_samples"] and VersionBehavior.SCHEDULE_WITH_SAMPLES not in settings.release:
        raise flag_error(
            args,
            "train_samples",
            f"{settings.release} crashes on it under a batch schedule; "
            f"use train_iters={settings.train_iters} and the other _iters flags",
        )


def _validate_intervals(settings: Settings) -> None:
    args = settings.args
    release = settings.release
    needs_eval_interval = VersionBehavior.NEEDS_EVAL_INTERVAL in release
    if needs_eval_interval and not settings.eval_interval and not args["full_validation"]:
        raise flag_error(args, "eval_interval", f"{release} crashes without one; give 1 or more")

    needs_save_interval = VersionBehavior.NEEDS_SAVE_INTERVAL in release
    if needs_save_interval and not args["save"]:
        return  # such a release then looks at neither interval
    interval = args["save_interval"]
    if needs_save_interval and not interval:
        raise flag_error(args, "save_interval", f"{release} needs one to save; give 1 or more")
    retain_interval = args["save_retain_interval"]
    if retain_interval and (not interval or retain_interval % interval):
        problem = f"save_interval={interval} must divide it; give a multiple of a save_interval"
        raise flag_error(args, "save_retain_interval", problem)
