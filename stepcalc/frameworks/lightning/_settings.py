"""The limits and intervals that the Trainer works out from its arguments before the first batch."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from stepcalc.errors import ConfigError
from stepcalc.frameworks.kit import Arguments
from stepcalc.frameworks.lightning._conflicts import is_single_device, validate_args
from stepcalc.frameworks.lightning._inputs import LightningArgs
from stepcalc.frameworks.lightning._loader import ENDLESS_BATCHES, ShardedLoader, build_loader
from stepcalc.frameworks.lightning._savers import Saver, resolve_saver
from stepcalc.frameworks.lightning._values import Explicit
from stepcalc.frameworks.lightning._versions import Release, Since
from stepcalc.points import NEVER, ceil_div, lcm

DEFAULT_MAX_EPOCHS = 1000  # Lightning's default when neither limit is set

_COUNTS_OR_SHARES = (
    "limit_train_batches",
    "limit_val_batches",
    "overfit_batches",
    "val_check_interval",
)


@attrs.frozen(kw_only=True, repr=False)
class Settings:
    """The numbers that the loops run on. A limit that is not set is NEVER.

    Attributes:
        replicas: The processes, on all nodes.
        num_training_batches: The epoch's length as the Trainer expects it. It is NEVER for a
            stream with no limit, and a stream may end before it.
        max_epochs: With the extra epoch in which SWA updates BatchNorm.
        swa_epochs: The epochs at whose start SWA averages.
        accumulation_epochs: The epochs at which the accumulation schedule sets a factor.
        log_interval: In accumulation windows, or 0 for no logs.
        val_interval: In batches, or 0 for "on the last batch" of a stream.
        val_epochs: check_val_every_n_epoch. None if `val_interval` counts across epochs.
        val_enabled: There is a validation loader, and it is not switched off.
        validates: Validation is enabled, and its loader has a batch.
        savers: Each ModelCheckpoint, in the order in which Lightning calls them.
    """

    args: LightningArgs
    replicas: int
    loader: ShardedLoader
    num_training_batches: int
    max_steps: int
    max_epochs: int
    swa_epochs: range
    accumulation_epochs: Sequence[int]
    log_interval: int
    val_interval: int
    val_epochs: int | None
    val_enabled: bool
    validates: bool
    savers: Sequence[Saver]

    @property
    def saver(self) -> Saver:
        """The ModelCheckpoint whose events are named "checkpoint"."""
        return self.saver_named("checkpoint")

    def saver_named(self, name: str) -> Saver:
        return next(saver for saver in self.savers if saver.name == name)

    @property
    def release(self) -> Release:
        return self.args.release

    @property
    def automatic(self) -> bool:
        """Whether Lightning steps the optimizer, as opposed to the module's training_step."""
        return bool(self.args.module["automatic_optimization"])

    @property
    def optimizers(self) -> Sequence[Arguments]:
        return self.args.optimizers

    @property
    def step_frequencies(self) -> list[int]:
        """For each optimizer, the batches from one of its manual steps to the next."""
        return [optimizer["every"] for optimizer in self.optimizers]

    @property
    def step_cycle(self) -> int:
        """The batches after which the pattern of manual steps repeats."""
        return functools.reduce(lcm, self.step_frequencies)

    @property
    def trainer_accumulation(self) -> int:
        return int(self.args.trainer["accumulate_grad_batches"])

    @property
    def samples_per_batch(self) -> int:
        """The samples in a full batch, over all processes."""
        return self.loader.batch_size * self.replicas

    @property
    def epoch_batches(self) -> int:
        """The batches that an ordinary epoch runs."""
        return min(self.num_training_batches, self.loader.batches)

    @property
    def epoch_is_endless(self) -> bool:
        return self.epoch_batches == ENDLESS_BATCHES

    @property
    def validates_last_batch(self) -> bool:
        """Whether an epoch's last batch is validated, whatever the interval."""
        return not self.val_interval or bool(self.args.module["dataloader_iter"])

    @property
    def batch_norm_epoch(self) -> int | None:
        """The epoch in which SWA updates BatchNorm. Only a model with such layers reaches it."""
        if self.args.swa and self.swa_epochs.stop < NEVER:
            return self.swa_epochs.stop
        return None

    @property
    def estimated_stepping_batches(self) -> int | float:
        """The Trainer's estimate of its steps, as configure_optimizers sees it."""
        epochs = self.max_epochs
        if self.batch_norm_epoch is not None:  # SWA has not added its epoch yet
            epochs = self.batch_norm_epoch
        if epochs < NEVER and self.num_training_batches < NEVER:
            windows = ceil_div(self.num_training_batches, self.trainer_accumulation)
            return min(windows * max(epochs, 1), self.max_steps)
        if self.max_steps < NEVER:
            return self.max_steps
        if epochs == NEVER:
            return math.inf
        return -1  # for a stream, Lightning returns max_steps even when that is not set


def resolve(args: LightningArgs) -> Settings:
    """Resolve the arguments against each other, as `Trainer()` and the start of `fit()` do."""
    validate_args(args)
    trainer = _apply_debugging_flags(args.trainer)

    replicas = _count_replicas(trainer)
    prepare = functools.partial(
        build_loader,
        replicas=replicas,
        use_distributed_sampler=trainer["use_distributed_sampler"],
        overfits=bool(trainer["overfit_batches"]),
    )
    loader = prepare(args.dataloader)
    num_batches = _limit_batches(args.dataloader, loader, trainer, limit_name="limit_train_batches")

    max_steps, max_epochs = _resolve_limits(trainer)
    swa_epochs = range(0)
    if args.swa:
        swa_epochs, max_epochs = _resolve_swa(args.swa, args, max_epochs)

    val_enabled = False
    val_batches = 0
    if args.val_dataloader and args.module["validation_step"] and trainer["limit_val_batches"]:
        val_enabled = True
        val_loader = prepare(args.val_dataloader)
        val_batches = _limit_batches(
            args.val_dataloader, val_loader, trainer, limit_name="limit_val_batches"
        )

    validates = val_batches > 0
    savers = tuple(
        resolve_saver(checkpoint, trainer, args.release, validates=validates)
        for checkpoint in args.checkpoints
    )
    return Settings(
        args=args,
        replicas=replicas,
        loader=loader,
        num_training_batches=num_batches,
        max_steps=max_steps,
        max_epochs=max_epochs,
        swa_epochs=swa_epochs,
        accumulation_epochs=tuple(args.accumulation_scheduler),
        log_interval=trainer["log_every_n_steps"] if trainer["logger"] else 0,
        val_interval=_val_interval(trainer, num_batches, args.release, enabled=val_enabled),
        val_epochs=trainer["check_val_every_n_epoch"],
        val_enabled=val_enabled,
        validates=validates,
        savers=savers,
    )


def _apply_debugging_flags(arguments: Arguments) -> dict[str, Any]:
    """The Trainer's arguments, after fast_dev_run, barebones and overfit_batches have had a say."""
    trainer = dict(arguments)
    if trainer["check_val_every_n_epoch"] is Explicit.NONE:
        trainer["check_val_every_n_epoch"] = None
    for name in _COUNTS_OR_SHARES:
        if trainer[name] > 1:  # 3.0 is a count
            trainer[name] = int(trainer[name])

    dev_batches = trainer["fast_dev_run"]
    if dev_batches:
        trainer.update(
            limit_train_batches=dev_batches,
            limit_val_batches=dev_batches,
            max_steps=dev_batches,
            max_epochs=1,
            val_check_interval=1.0,
            check_val_every_n_epoch=1,
        )
    if dev_batches or trainer["barebones"]:
        trainer.update(logger=False, enable_checkpointing=False)
    overfit_batches = trainer["overfit_batches"]
    if overfit_batches:
        trainer.update(limit_train_batches=overfit_batches, limit_val_batches=overfit_batches)
    return trainer


def _resolve_limits(trainer: Mapping[str, Any]) -> tuple[int, int]:
    """max_steps and max_epochs."""
    max_steps = trainer["max_steps"]
    max_epochs = trainer["max_epochs"]
    if max_steps == -1:
        max_steps = NEVER
    if max_epochs is None and max_steps == NEVER and trainer["max_time"] is None:
        max_epochs = DEFAULT_MAX_EPOCHS
    elif max_epochs in (None, -1):
        max_epochs = NEVER
    return max_steps, max_epochs


def _count_replicas(trainer: Mapping[str, Any]) -> int:
    if is_single_device(trainer["strategy"]):
        return 1
    devices = 1 if trainer["devices"] == "auto" else trainer["devices"]  # "auto" is on a CPU here
    return int(devices * trainer["num_nodes"])


def _limit_batches(
    arguments: Arguments, loader: ShardedLoader, trainer: Mapping[str, Any], *, limit_name: str
) -> int:
    """The batches that the Trainer expects of a loader."""
    limit = trainer[limit_name]
    batches = loader.length if arguments["sized"] else NEVER
    if isinstance(limit, int) or not limit or not batches:
        return min(batches, int(limit))

    where = f"trainer({limit_name}={limit})"
    if batches == NEVER:
        if limit != 1:
            raise ConfigError(f"{where}: a stream has no length to take a share of; give an int.")
        return NEVER
    limited = int(batches * limit)  # in floating point, as Lightning does: 0.29 of 100 is 28
    if not limited:
        raise ConfigError(
            f"{where}: that share of {batches:,} batches is none; use {limit_name}=1 or more."
        )
    return limited


def _val_interval(
    trainer: Mapping[str, Any], num_batches: int, release: Release, *, enabled: bool
) -> int:
    if not num_batches:
        return 1
    interval = trainer["val_check_interval"]
    val_epochs = trainer["check_val_every_n_epoch"]
    for name in ("check_val_every_n_epoch", "val_check_interval"):
        if enabled and isinstance(trainer[name], int) and trainer[name] == 0:
            raise ConfigError(
                f"trainer({name}=0): Lightning divides by it; "
                "use limit_val_batches=0 for no validation."
            )

    where = f"trainer(val_check_interval={interval})"
    if isinstance(interval, int):
        is_idle = not trainer["limit_val_batches"] and Since.IDLE_VAL_INTERVAL in release
        if interval > num_batches and val_epochs is not None and not is_idle:
            raise ConfigError(
                f"{where}: an epoch has only {num_batches:,} batches; add "
                "check_val_every_n_epoch=None to count across epochs, or use a smaller interval."
            )
        return interval
    if num_batches < NEVER:
        return max(1, int(num_batches * interval))
    if interval != 1:
        raise ConfigError(
            f"{where}: a stream has no length to take a share of; give a number of batches."
        )
    return 0


def _resolve_swa(swa: Arguments, args: LightningArgs, max_epochs: int) -> tuple[range, int]:
    """The epochs in which SWA averages, and max_epochs with the epoch that it adds."""
    has_batch_norm = args.module["batch_norm"]
    if max_epochs == NEVER and Since.SWA_WITHOUT_MAX_EPOCHS not in args.release:
        # It never starts, and the BatchNorm epoch turns max_epochs from -1 to 0.
        return range(NEVER, NEVER), 0 if has_batch_norm else NEVER

    start = swa["swa_epoch_start"]
    if isinstance(start, float):
        if max_epochs == NEVER:
            raise ConfigError(
                f"swa(swa_epoch_start={start}): a share needs max_epochs; set it, or give an epoch."
            )
        start = int(max_epochs * start)
    epochs = range(max(start - 1, 0), max_epochs)  # swa_epoch_start counts from 1
    if has_batch_norm and max_epochs < NEVER:
        max_epochs += 1
    return epochs, max_epochs
