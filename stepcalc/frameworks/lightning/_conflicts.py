"""Combinations of arguments that Lightning refuses, or that stepcalc cannot predict."""

from __future__ import annotations

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.kit import Arguments
from stepcalc.frameworks.lightning._arguments import TRIGGERS
from stepcalc.frameworks.lightning._inputs import LightningArgs
from stepcalc.frameworks.lightning._loader import is_stream
from stepcalc.frameworks.lightning._values import Explicit
from stepcalc.frameworks.lightning._versions import Since


def is_single_device(strategy: str) -> bool:
    """Such a strategy runs one process, whatever `devices` says."""
    return "single" in strategy.lower()


def validate_args(args: LightningArgs) -> None:
    """What is refused before `fit()` looks at the data."""
    _validate_val_interval(args)
    for checkpoint in args.checkpoints:
        _validate_checkpoint(checkpoint, args)
        _validate_old_save_last(checkpoint, args)
    _validate_dataloader_iter(args)
    _validate_optimizers(args)
    _validate_devices(args)
    if args.dataloader["sized"] and args.dataloader["dataset_size"] is None:
        raise ConfigError(
            "dataloader: dataset_size is missing; give it, or 'sized': False for an endless stream."
        )


def validate_at_train_start(args: LightningArgs) -> None:
    """What Lightning refuses only if there is something to train."""
    if not args.accumulation_scheduler:
        return
    if not args.module["automatic_optimization"]:
        raise ConfigError(
            "GradientAccumulationScheduler: manual optimization refuses it; "
            "accumulate in training_step."
        )
    if args.trainer["accumulate_grad_batches"] != 1:
        raise ConfigError(
            "GradientAccumulationScheduler: accumulate_grad_batches is set too; keep one."
        )


def _validate_val_interval(args: LightningArgs) -> None:
    trainer = args.trainer
    interval = trainer["val_check_interval"]
    is_share = "val_check_interval" in trainer.given and isinstance(interval, float)
    if is_share and trainer["check_val_every_n_epoch"] is Explicit.NONE:
        raise ConfigError(
            f"trainer(val_check_interval={interval}): check_val_every_n_epoch=None has no epoch "
            "to take a share of; give an int, in batches."
        )


def _validate_checkpoint(checkpoint: Arguments, args: LightningArgs) -> None:
    top_k = checkpoint["save_top_k"]
    triggers = [name for name in TRIGGERS if checkpoint[name]]
    if len(triggers) > 1:
        raise ConfigError(f"checkpoint: {' and '.join(triggers)} exclude each other; keep one.")
    if top_k > 1 and checkpoint["monitor"] is None:
        raise ConfigError(
            f"checkpoint(save_top_k={top_k}): nothing ranks them; "
            "give a monitor, or use -1 for all."
        )
    if checkpoint["save_last"] == "link" and not top_k:
        raise NotModelled(
            "checkpoint(save_last='link'): with save_top_k=0 it links to nothing; "
            "use save_last=True."
        )
    is_off = args.trainer["barebones"] or not args.trainer["enable_checkpointing"]
    if checkpoint.given and is_off:
        raise ConfigError(
            "checkpoint: the Trainer has checkpointing off; "
            "leave it out, or use enable_checkpointing=True."
        )


def _validate_old_save_last(checkpoint: Arguments, args: LightningArgs) -> None:
    save_last = checkpoint["save_last"]
    if save_last and Since.PLAIN_LAST not in args.release:
        raise NotModelled(
            f"checkpoint: save_last is not modelled for {args.release}; leave it out."
        )
    skips_epochs = checkpoint["every_n_epochs"] != 1 and any(map(checkpoint.get, TRIGGERS))
    if save_last == "link" and skips_epochs and Since.LAST_ONLY_AFTER_SAVE not in args.release:
        raise NotModelled(
            f"checkpoint(save_last='link'): {args.release} may write a file or a link to itself "
            "before the first save; use save_last=True."
        )


def _validate_dataloader_iter(args: LightningArgs) -> None:
    counts_across_epochs = args.trainer["check_val_every_n_epoch"] is Explicit.NONE
    if args.module["dataloader_iter"] and (counts_across_epochs or is_stream(args.dataloader)):
        raise NotModelled(
            "module: a training_step that takes dataloader_iter is not modelled on a stream, or "
            "with check_val_every_n_epoch=None; leave the module out for an approximate plan."
        )


def _validate_optimizers(args: LightningArgs) -> None:
    count = len(args.optimizers)
    accumulation = args.trainer["accumulate_grad_batches"]
    if args.module["automatic_optimization"]:
        optimizer = args.optimizers[0]
        if count > 1 or optimizer["every"] > 1 or optimizer["repeats"] > 1:
            raise ConfigError(
                "optimizers: automatic optimization steps one optimizer, once a window; "
                "use module={'automatic_optimization': False}."
            )
    elif accumulation != 1:
        raise ConfigError(
            f"trainer(accumulate_grad_batches={accumulation}): manual optimization refuses it; "
            f"use 1, and let training_step step each optimizer every {accumulation} batches."
        )
    if args.swa and count > 1:
        raise ConfigError(f"swa: it works with one optimizer, not {count}; leave it out.")


def _validate_devices(args: LightningArgs) -> None:
    trainer = args.trainer
    if is_single_device(trainer["strategy"]):
        return
    if trainer["devices"] == "auto" and trainer["accelerator"] != "cpu":
        raise NotModelled(
            f"trainer({trainer.spelling('devices')}='auto'): that depends on the machine; "
            "give a number."
        )

    where = f"trainer(strategy={trainer['strategy']!r})"
    strategy = trainer["strategy"].lower()
    if strategy in ("dp", "ddp2") or "modelparallel" in strategy or "megatron" in strategy:
        raise NotModelled(
            f"{where}: its devices do not each read their own batches; "
            "leave it out, and give the data-parallel size as devices."
        )
    accumulates = trainer["accumulate_grad_batches"] > 1 or args.accumulation_scheduler
    if "deepspeed" in strategy and (accumulates or args.swa):
        raise NotModelled(
            f"{where}: DeepSpeed accumulates by its own rules, and refuses SWA; "
            "multiply the batch size by the factor to plan it approximately."
        )
    if "fsdp" in strategy and args.swa:
        raise ConfigError(f"{where}: SWA refuses a sharded model; use 'ddp'.")
