"""The Trainer's argument `deepspeed`: the config that it names, with "auto" filled in."""

from __future__ import annotations

import os
from collections.abc import Mapping

import attrs

from stepcalc._config.named_files import NamedFiles
from stepcalc._config.tree import Tree
from stepcalc.errors import ConfigError, NotModelled, error_context
from stepcalc.frameworks._hf.schedulers import HFScheduler
from stepcalc.frameworks.deepspeed._arguments import (
    AUTO,
    optimizer_lr,
    plain_config,
    read_ds_config,
)
from stepcalc.frameworks.deepspeed._schedulers import Scheduler
from stepcalc.frameworks.kit import Arguments, Launch, Where
from stepcalc.frameworks.transformers._values import to_plain
from stepcalc.model.fields import FrozenMap
from stepcalc.planning.rates import Segment

_MAX_PATH_LENGTH = 200
_ADAM_TYPES = ("adam", "adamw")
_ADAM_DEFAULT_LR = 0.001


def check_deepspeed(value: object, where: Where) -> bool | str | FrozenMap[str, object]:
    """The config's contents, or the name of a file that is missing. False if DeepSpeed is off."""
    config = to_plain(value)
    if isinstance(config, os.PathLike):
        config = os.fspath(config)
    if isinstance(config, str) and config:
        config = NamedFiles().read(config) or config
    if isinstance(config, str):
        return str(config)[-_MAX_PATH_LENGTH:] or False
    if not config or not isinstance(config, Mapping):
        return bool(config)
    # Accelerate replaces steps_per_print, and the Trainer has a loader of its own.
    config = {**config, "steps_per_print": None, "dataloader_drop_last": None}
    with error_context("deepspeed"):
        arguments = read_ds_config(config)
    return FrozenMap({"zero_optimization": True, **plain_config(arguments)})  # so it is not empty


def open_deepspeed(args: Tree, launch: Launch) -> Tree:
    """A file's arguments, with the contents of the DeepSpeed config in place of its name."""
    name = to_plain(args.get("deepspeed"))
    if not isinstance(name, str) or not name:
        return args
    return {**args, "deepspeed": launch.open_config(name) or name}


def read_deepspeed(args: Arguments) -> Arguments | None:
    """The DeepSpeed config among the Trainer's arguments, if its contents are known."""
    config = args["deepspeed"]
    return read_ds_config(config) if isinstance(config, Mapping) else None


def base_lr(learning_rate: float, ds_config: Arguments | None) -> float:
    """The optimizer's learning rate. One that DeepSpeed builds gets the Trainer's only by `lr`."""
    if ds_config is None or ds_config["optimizer"] is None or optimizer_lr(ds_config) is not None:
        return learning_rate
    optimizer = ds_config["optimizer"]["type"]
    if optimizer.lower() not in _ADAM_TYPES:
        raise NotModelled(
            f"deepspeed: its optimizer {optimizer!r} has no lr, so it ignores learning_rate; "
            "give it lr='auto' in optimizer.params."
        )
    return _ADAM_DEFAULT_LR


def auto_values(*, learning_rate: float, warmup: int, total: int) -> dict[str, object]:
    """What the Trainer fills in for "auto" in the scheduler's params."""
    return {
        "warmup_min_lr": 0.0,
        "warmup_max_lr": learning_rate,
        "warmup_num_steps": max(1, warmup),
        "total_num_steps": total,
    }


@attrs.frozen(kw_only=True, repr=False)
class EngineScheduler(HFScheduler):
    """DeepSpeed's own scheduler, in the place of the one that the Trainer would build.

    A checkpoint restores only its position, so a resume takes all else from the new arguments.
    """

    engine: Scheduler

    @property
    def peak_lr(self) -> float:
        assert self.engine.peak_lr is not None  # the Trainer always has a learning rate
        return self.engine.peak_lr

    def segments(self, peak_lr: float) -> list[Segment]:
        return self.engine.segments(peak_lr)


def engine_scheduler(
    section: Mapping[str, object], replaced: HFScheduler, learning_rate: float
) -> EngineScheduler:
    """The scheduler of a config's `scheduler` section, which replaces the Trainer's."""
    filled = auto_values(learning_rate=learning_rate, warmup=replaced.warmup, total=replaced.total)
    given = section["params"]
    assert isinstance(given, Mapping)
    parameters = dict(given)
    for key, value in given.items():
        if value == AUTO and key not in filled:
            raise ConfigError(
                f"{Where('deepspeed', f'scheduler.params.{key}', AUTO)}: "
                "the Trainer does not fill that in; give a value."
            )
        # Any other number must be the Trainer's own, which `validate_deepspeed` checks.
        is_users_own = key == "warmup_min_lr" and value != AUTO
        if key in filled and not is_users_own:
            parameters[key] = filled[key]
    engine = Scheduler(kind=str(section["type"]), given=parameters, optimizer_lr=replaced.lr)
    return EngineScheduler(
        kind=engine.kind,
        kwargs=engine.given,
        lr=replaced.lr,
        warmup=engine.warmup,
        total=replaced.total,
        engine=engine,
    )
