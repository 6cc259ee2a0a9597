"""A live Trainer, module, callback or optimizer as plain arguments.

Each `*_arguments` function takes the live object, or a mapping or None, which passes through.
"""

from __future__ import annotations

import datetime
import inspect
from collections.abc import Mapping
from typing import Any

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks.lightning._arguments import TRAINER
from stepcalc.frameworks.lightning._objects import class_names, is_live, overridden_methods

# These show in other arguments: the accelerator in `devices`, and barebones in `logger` and
# `enable_checkpointing`. A time limit shows as a Timer callback.
_NOT_READ_FROM_TRAINER = ("accelerator", "barebones", "max_time", *TRAINER.unsupported)
_REMOVED_HOOKS = {
    "training_epoch_end": "on_train_epoch_end",
    "validation_epoch_end": "on_validation_epoch_end",
}


def trainer_arguments(trainer: Any) -> dict[str, object]:
    if not is_live(trainer, "trainer", "Trainer"):
        return dict(trainer or {})
    _validate_trainer(trainer)
    stored_otherwise = {
        "devices": trainer.num_devices,
        "logger": bool(trainer.loggers),
        "enable_checkpointing": bool(trainer.checkpoint_callbacks),
        "use_distributed_sampler": trainer._accelerator_connector.use_distributed_sampler,
        "fast_dev_run": int(trainer.fast_dev_run),
    }
    arguments = {"devices": trainer.num_devices, "callbacks": trainer.callbacks}
    for name, option in TRAINER.options.items():
        if name in _NOT_READ_FROM_TRAINER:
            continue
        value = stored_otherwise[name] if name in stored_otherwise else getattr(trainer, name)
        # A Trainer does not remember what was given, so what equals its default counts as left
        # out. The reprs are compared because 1 and 1.0 are different settings.
        if repr(value) != repr(option.default):
            arguments[name] = value
    return arguments


def _validate_trainer(trainer: Any) -> None:
    if getattr(trainer, "_val_check_time_interval", None) is not None:
        raise NotModelled(
            "Trainer(val_check_interval=<a time>): that depends on the machine; give it in batches."
        )
    # The constructor turns these two into limits. Set or undone later, they work only in part.
    limit = trainer.overfit_batches or trainer.fast_dev_run
    if limit and limit != trainer.limit_train_batches:
        raise NotModelled(
            "trainer: overfit_batches, fast_dev_run or limit_train_batches was changed after the "
            "Trainer was made, and they now disagree; pass them to Trainer(...)."
        )


def checkpoint_arguments(callback: Any) -> object:
    if not is_live(callback, "checkpoint", "ModelCheckpoint"):
        return callback
    arguments = {
        "train_time_interval": callback._train_time_interval,
        "save_on_train_epoch_end": callback._save_on_train_epoch_end,
        "monitor": callback.monitor,
        "save_last": callback.save_last,
        "filename": callback.filename,
    }
    # As for the Trainer, a default counts as left out.
    if callback._every_n_train_steps:
        arguments["every_n_train_steps"] = callback._every_n_train_steps
    elif callback._every_n_epochs != 1 and callback._train_time_interval is None:
        arguments["every_n_epochs"] = callback._every_n_epochs
    if callback.save_top_k != 1:
        arguments["save_top_k"] = callback.save_top_k
    if callback.save_weights_only:
        arguments["save_weights_only"] = callback.save_weights_only
    if not getattr(callback, "_enable_version_counter", True):  # it came with 2.1
        arguments["enable_version_counter"] = False
    return arguments


def accumulation_arguments(callback: Any) -> object:
    """The accumulation factors by epoch."""
    if is_live(callback, "accumulation_scheduler", "GradientAccumulationScheduler"):
        return callback.scheduling
    return callback.get("scheduling", callback)


def swa_arguments(callback: Any) -> object:
    if not is_live(callback, "swa", "StochasticWeightAveraging"):
        return callback
    return {
        "swa_epoch_start": callback._swa_epoch_start,
        "annealing_strategy": callback._annealing_strategy,
    }


def timer_duration(callback: Any) -> object:
    """A Timer's limit, as `max_time` would give it. None if it only measures."""
    if isinstance(callback, Mapping):
        return callback.get("duration")
    if callback._duration is None:
        return None
    return datetime.timedelta(seconds=callback._duration)


def module_arguments(module: Any) -> object:
    if not is_live(module, "module", "LightningModule"):
        return module
    for removed, hook in _REMOVED_HOOKS.items():
        if callable(getattr(module, removed, None)):
            raise ConfigError(f"module: Lightning refuses {removed} since 2.0; use {hook}.")
    arguments = {
        "automatic_optimization": module.automatic_optimization,
        "batch_norm": any("_BatchNorm" in class_names(layer) for layer in module.modules()),
    }
    if "validation_step" not in module_hooks(module):
        arguments["validation_step"] = False
    if "dataloader_iter" in inspect.signature(module.training_step).parameters:
        arguments["dataloader_iter"] = True
    return arguments


def module_hooks(module: Any) -> list[str]:
    """The hooks that a live module or datamodule defines. One that is set to None is off."""
    return [name for name in overridden_methods(module) if getattr(module, name) is not None]


def module_callbacks(module: Any, trainer: object) -> list[object]:
    """What a live module's configure_callbacks adds, unless the Trainer has added it already."""
    if "configure_callbacks" not in module_hooks(module):
        return []
    if trainer is not None and module._trainer is trainer:
        return []
    callbacks = module.configure_callbacks() or []
    return list(callbacks) if isinstance(callbacks, (list, tuple)) else [callbacks]


def optimizer_arguments(optimizers: Any) -> list[object]:
    """A mapping for each optimizer, from such a list or from what configure_optimizers returns."""
    if _is_optimizer(optimizers) or (isinstance(optimizers, Mapping) and "optimizer" in optimizers):
        optimizers = [optimizers]
    if not isinstance(optimizers, (list, tuple)) or not optimizers:
        raise ConfigError(
            f"optimizers={short_repr(optimizers)}: give a list with a mapping for each, "
            "such as [{}, {}]."
        )
    if len(optimizers) == 2 and isinstance(optimizers[0], list):
        optimizers = _pair_with_schedulers(*optimizers)
    return [_one_optimizer(optimizer) for optimizer in optimizers]


def _is_optimizer(value: object) -> bool:
    return hasattr(value, "param_groups")


def _pair_with_schedulers(optimizers: list[object], schedulers: object) -> list[object]:
    listed = schedulers if isinstance(schedulers, list) else [schedulers]
    paired: list[object] = []
    for optimizer in optimizers:
        own = [config for config in listed if _scheduled_optimizer(config) is optimizer]
        if len(own) > 1:
            raise NotModelled(
                f"optimizers: one of them has {len(own)} schedulers; plan with each in turn."
            )
        paired.append({"optimizer": optimizer, "lr_scheduler": own[0] if own else None})
    return paired


def _scheduled_optimizer(config: Any) -> object:
    scheduler: Any = config.get("scheduler") if isinstance(config, Mapping) else config
    if not hasattr(scheduler, "optimizer"):
        raise ConfigError(
            f"optimizers: {short_repr(config)} has no live scheduler, so its optimizer is not "
            "known; give a mapping for each optimizer, such as [{'scheduler': {...}}]."
        )
    return scheduler.optimizer


def _one_optimizer(given: Any) -> object:
    if _is_optimizer(given):
        given = {"optimizer": given}
    if not isinstance(given, Mapping):
        return given
    arguments = dict(given)
    if _is_optimizer(given.get("optimizer")):
        group = given["optimizer"].param_groups[0]
        # A scheduler has set "lr" to its first value by now, and OneCycleLR has its own peak.
        arguments["lr"] = group.get("max_lr", group.get("initial_lr", group.get("lr")))
    for key in ("scheduler", "lr_scheduler"):
        if given.get(key) is not None:
            arguments[key] = _scheduler_arguments(given[key])
    return arguments


def _scheduler_arguments(config: object) -> object:
    if hasattr(config, "optimizer"):  # the scheduler itself
        config = {"scheduler": config}
    if isinstance(config, Mapping) and "ReduceLROnPlateau" in class_names(config.get("scheduler")):
        return {"reduce_on_plateau": True, **config}
    return config
