"""What the Trainer makes of its arguments before the first batch, and what it refuses."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.arguments import Arguments
from stepcalc.frameworks.lightning._arguments import Given
from stepcalc.points import NEVER, ceil_div, lcm

ENDLESS = 2**62  # the batches in a stream that never ends

# The hooks that can save a checkpoint, as `Settings.save_hook` and `Saved.hook` name them.
BATCH_END, VALIDATION_END, EPOCH_END, TRAIN_END = "batch", "validation", "epoch", "fit"


@attrs.frozen
class Loader:
    """What each process's DataLoader yields in an epoch: `batches`, the final one of `final_size` samples."""

    batches: int
    batch_size: int
    final_size: int
    shards: int  # among how many processes the data is divided
    dataset_size: int | None

    def read(self, batches: int) -> int:
        """How far into the epoch's order this many batches reach, padding left out."""
        return min(
            batches * self.batch_size * self.shards,
            NEVER if self.dataset_size is None else self.dataset_size,
        )


@attrs.frozen
class Settings:
    """The numbers that the loops run on. A limit that is not set is NEVER, and a period that is off is 0."""

    given: Given
    replicas: int
    loader: Loader
    length: int  # trainer.num_training_batches: NEVER for a stream with no limit
    max_steps: int
    max_epochs: int  # with SWA's BatchNorm epoch
    swa_epochs: range
    scheduled_epochs: Sequence[int]  # the accumulation schedule's keys, in order
    log_period: int
    val_period: int  # in batches; 0 is "on the last batch" of a stream
    val_epochs: int | None  # None if the period runs on across epochs
    val_enabled: bool
    validates: bool  # enabled, and the loader has a batch
    save_hook: str
    save_period: int  # in steps at BATCH_END, otherwise in epochs

    @property
    def automatic(self) -> bool:
        return bool(self.given.module["automatic_optimization"])

    @property
    def optimizers(self) -> Sequence[Arguments]:
        return self.given.optimizers

    @property
    def beat(self) -> int:
        """The batches after which manual optimization's pattern of steps repeats."""
        return functools.reduce(lcm, (int(optimizer["every"]) for optimizer in self.optimizers))

    @property
    def epoch_batches(self) -> int:
        """The batches that an ordinary epoch runs."""
        return min(self.length, self.loader.batches)

    @property
    def batch_norm_epoch(self) -> int | None:
        """The epoch that SWA takes over to update BatchNorm, which only a model with such layers reaches."""
        return self.swa_epochs.stop if self.given.swa and self.swa_epochs.stop < NEVER else None

    @property
    def estimate(self) -> int | float:
        """trainer.estimated_stepping_batches, as configure_optimizers sees it."""
        epochs = self.max_epochs if self.batch_norm_epoch is None else self.batch_norm_epoch
        if epochs == NEVER or self.length == NEVER:
            return (
                self.max_steps if self.max_steps < NEVER else -1 if epochs < NEVER else float("inf")
            )
        windows = ceil_div(self.length, self.given.trainer["accumulate_grad_batches"])
        return int(min(windows * max(epochs, 1), self.max_steps))


def settle(given: Given) -> Settings:
    """Resolve the arguments against each other, as `Trainer()` and the start of `fit()` do."""
    _refuse_conflicts(given)
    trainer = _with_debugging_flags(given.trainer)
    replicas = _replicas(given)
    shards = replicas if trainer["use_distributed_sampler"] else 1
    if given.dataloader["sized"] and given.dataloader["dataset_size"] is None:
        raise ConfigError(
            "dataloader: dataset_size is missing; give it, or 'sized': False for an endless stream."
        )
    loader = _loader(given.dataloader, shards)
    length = _limited(
        given.dataloader, loader, "limit_train_batches", trainer["limit_train_batches"]
    )

    max_steps = NEVER if trainer["max_steps"] == -1 else trainer["max_steps"]
    max_epochs = trainer["max_epochs"]
    max_epochs = (
        1000
        if max_epochs is None and max_steps == NEVER
        else NEVER
        if max_epochs in (None, -1)
        else max_epochs
    )
    swa_epochs = _swa_epochs(given.swa, max_epochs) if given.swa else range(0)
    if given.swa and given.module["batch_norm"] and max_epochs < NEVER:
        max_epochs += 1

    val_enabled = given.val_dataloader is not None and trainer["limit_val_batches"] > 0
    validates = val_enabled and _has_val_batches(given, shards, trainer["limit_val_batches"])
    save_hook, save_period = _saving(given.checkpoint, trainer, validates)
    return Settings(
        given=given,
        replicas=replicas,
        loader=loader,
        length=length,
        max_steps=max_steps,
        max_epochs=max_epochs,
        swa_epochs=swa_epochs,
        scheduled_epochs=tuple(given.accumulation_scheduler),
        log_period=trainer["log_every_n_steps"] if trainer["logger"] else 0,
        val_period=_val_period(trainer, length, val_enabled),
        val_epochs=trainer["check_val_every_n_epoch"],
        val_enabled=val_enabled,
        validates=validates,
        save_hook=save_hook,
        save_period=save_period,
    )


def _with_debugging_flags(given: Arguments) -> dict[str, int]:
    trainer = dict(given)
    for key in (
        "limit_train_batches",
        "limit_val_batches",
        "overfit_batches",
        "val_check_interval",
    ):
        trainer[key] = int(trainer[key]) if trainer[key] > 1 else trainer[key]
    if batches := trainer["fast_dev_run"]:
        trainer.update(
            limit_train_batches=batches, limit_val_batches=batches, max_steps=batches, max_epochs=1
        )
        trainer.update(val_check_interval=1.0, check_val_every_n_epoch=1)
    if trainer["fast_dev_run"] or trainer["barebones"]:
        trainer.update(logger=False, enable_checkpointing=False)
    if batches := trainer["overfit_batches"]:
        trainer.update(limit_train_batches=batches, limit_val_batches=batches)
    return trainer


def _replicas(given: Given) -> int:
    trainer = given.trainer
    devices, strategy = trainer["devices"], trainer["strategy"].lower()
    if devices == "auto" and trainer["accelerator"] != "cpu":
        raise NotModelled(
            f"trainer({trainer.spelling('devices')}='auto'): that depends on the machine; give a number."
        )
    if strategy in ("dp", "ddp2") or "modelparallel" in strategy:
        raise NotModelled(
            f"trainer(strategy={trainer['strategy']!r}): its devices do not each read their own batches; "
            "leave it out, and give the data-parallel size as devices."
        )
    if "deepspeed" in strategy and (
        trainer["accumulate_grad_batches"] > 1 or given.accumulation_scheduler or given.swa
    ):
        raise NotModelled(
            f"trainer(strategy={trainer['strategy']!r}): DeepSpeed accumulates by its own rules, and refuses SWA; "
            "multiply batch_size by the factor to plan it approximately."
        )
    if "fsdp" in strategy and given.swa:
        raise ConfigError(
            f"trainer(strategy={trainer['strategy']!r}): SWA refuses a sharded model; use 'ddp'."
        )
    return int((1 if devices == "auto" else devices) * trainer["num_nodes"])


def _loader(given: Arguments, shards: int) -> Loader:
    size, batch_size = given["dataset_size"], given["batch_size"]
    shards = given["num_replicas"] or (shards if given["sized"] else 1)
    if size is None:
        return Loader(ENDLESS, batch_size, batch_size, shards, None)
    batches, rest = divmod(ceil_div(size, shards), batch_size)
    if given["drop_last"] or not rest:
        return Loader(batches, batch_size, batch_size, shards, size)
    return Loader(batches + 1, batch_size, rest, shards, size)


def _limited(given: Arguments, loader: Loader, name: str, limit: int | float) -> int:
    """The batches that the Trainer expects of a loader."""
    length = loader.batches if given["sized"] else NEVER
    if isinstance(limit, int) or not limit or not length:
        return min(length, int(limit))
    if length == NEVER:
        if limit != 1:
            raise ConfigError(
                f"trainer({name}={limit}): a stream has no length to take a share of; give an int."
            )
        return NEVER
    if not (
        batches := int(length * limit)
    ):  # in floating point, as Lightning does: 0.29 of 100 is 28
        raise ConfigError(
            f"trainer({name}={limit}): that share of {length:,} batches is none; use {name}=1 or more."
        )
    return batches


def _has_val_batches(given: Given, shards: int, limit: int | float) -> bool:
    assert given.val_dataloader is not None
    return (
        _limited(
            given.val_dataloader, _loader(given.val_dataloader, shards), "limit_val_batches", limit
        )
        > 0
    )


def _val_period(trainer: dict[str, int], length: int, enabled: bool) -> int:
    interval, epochs = trainer["val_check_interval"], trainer["check_val_every_n_epoch"]
    where = f"trainer(val_check_interval={interval})"
    if not length:
        return 1
    if enabled and (epochs == 0 or (isinstance(interval, int) and not interval)):
        name = "check_val_every_n_epoch" if epochs == 0 else "val_check_interval"
        raise ConfigError(
            f"trainer({name}=0): Lightning divides by it; use limit_val_batches=0 for no validation."
        )
    if isinstance(interval, int):
        if interval > length and epochs is not None and trainer["limit_val_batches"]:
            raise ConfigError(
                f"{where}: an epoch has only {length:,} batches; "
                "add check_val_every_n_epoch=None to count across epochs, or use a smaller interval."
            )
        return interval
    if length < NEVER:
        return max(1, int(length * interval))
    if interval != 1:
        raise ConfigError(
            f"{where}: a stream has no length to take a share of; give a number of batches."
        )
    return 0


def _swa_epochs(swa: Arguments, max_epochs: int) -> range:
    start = swa["swa_epoch_start"]
    if isinstance(start, float):
        if max_epochs == NEVER:
            raise ConfigError(
                f"swa(swa_epoch_start={start}): a share needs max_epochs; set it, or give an epoch."
            )
        start = int(max_epochs * start)
    return range(max(start - 1, 0), max_epochs)


def _saving(checkpoint: Arguments, trainer: dict[str, int], validates: bool) -> tuple[str, int]:
    steps, epochs, on_epoch_end = (
        checkpoint[key]
        for key in ("every_n_train_steps", "every_n_epochs", "save_on_train_epoch_end")
    )
    if on_epoch_end is None:  # the integer 1 passes for 1.0 here
        on_epoch_end = trainer["check_val_every_n_epoch"] == 1 and (
            not validates or trainer["val_check_interval"] == 1
        )
    # save_last writes along with a step's save, but at an epoch or a validation only after a top-k one.
    if not trainer["enable_checkpointing"] or not (
        checkpoint["save_top_k"] or (steps and checkpoint["save_last"])
    ):
        return EPOCH_END, 0
    if steps:
        return BATCH_END, steps
    return (
        EPOCH_END if on_epoch_end else VALIDATION_END,
        1 if steps is None and epochs is None else epochs or 0,
    )


def _refuse_conflicts(given: Given) -> None:
    trainer, checkpoint, automatic = (
        given.trainer,
        given.checkpoint,
        given.module["automatic_optimization"],
    )
    interval = trainer["val_check_interval"]
    if (
        trainer["check_val_every_n_epoch"] is None
        and "val_check_interval" in trainer.given
        and type(interval) is float
    ):
        raise ConfigError(
            f"trainer(val_check_interval={interval}): check_val_every_n_epoch=None has no epoch to take a share of; "
            "give an int, in batches."
        )
    if checkpoint["every_n_train_steps"] and checkpoint["every_n_epochs"]:
        raise ConfigError(
            "checkpoint: every_n_train_steps and every_n_epochs exclude each other; keep one."
        )
    if checkpoint["save_top_k"] > 1 and checkpoint["monitor"] is None:
        raise ConfigError(
            f"checkpoint(save_top_k={checkpoint['save_top_k']}): nothing ranks them; give a monitor, or use -1 for all."
        )
    if checkpoint["save_last"] == "link" and not checkpoint["save_top_k"]:
        raise NotModelled(
            "checkpoint(save_last='link'): with save_top_k=0 it links to nothing; use save_last=True."
        )
    if checkpoint.given and (trainer["barebones"] or not trainer["enable_checkpointing"]):
        raise ConfigError(
            "checkpoint: the Trainer has checkpointing off; leave it out, or enable_checkpointing=True."
        )
    if not automatic and trainer["accumulate_grad_batches"] != 1:
        factor = trainer["accumulate_grad_batches"]
        raise ConfigError(
            f"trainer(accumulate_grad_batches={factor}): manual optimization refuses it; "
            f"accumulate in training_step, and give each optimizer 'every': {factor}."
        )
    if automatic and (
        len(given.optimizers) > 1
        or given.optimizers[0]["every"] * given.optimizers[0]["repeats"] > 1
    ):
        raise ConfigError(
            "optimizers: automatic optimization steps one optimizer, once a window; "
            "use module={'automatic_optimization': False}."
        )
    if given.swa and len(given.optimizers) > 1:
        raise ConfigError(
            f"swa: it works with one optimizer, not {len(given.optimizers)}; leave it out."
        )


def refuse_at_train_start(given: Given) -> None:
    """What Lightning refuses only if there is something to train."""
    if given.accumulation_scheduler and not given.module["automatic_optimization"]:
        raise ConfigError(
            "accumulation_scheduler: manual optimization refuses it; accumulate in training_step."
        )
    if given.accumulation_scheduler and given.trainer["accumulate_grad_batches"] != 1:
        raise ConfigError("accumulation_scheduler: accumulate_grad_batches is set too; keep one.")
