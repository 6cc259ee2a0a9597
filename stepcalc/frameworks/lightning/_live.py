"""Live Lightning and torch objects as plain arguments.

An object is known by the names of its classes, so neither package is imported. Each `*_arguments`
function takes the live object, or a mapping or None, which passes through.
"""

from __future__ import annotations

from collections.abc import Mapping, Sized
from typing import Any

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks.lightning._arguments import TRAINER, class_names

# These show in other arguments: the accelerator in `devices`, and barebones in `logger` and
# `enable_checkpointing`. A time limit shows as a Timer callback.
_NOT_READ_FROM_TRAINER = ("accelerator", "barebones", *TRAINER.unsupported)


def _is_live(value: object, group: str, class_name: str) -> bool:
    if value is None or isinstance(value, Mapping):
        return False
    if class_name not in class_names(value):
        raise ConfigError(
            f"{group}={short_repr(value)}: give a {class_name}, "
            "or its arguments as {'name': value}."
        )
    return True


def trainer_arguments(trainer: Any) -> dict[str, object]:
    if not _is_live(trainer, "trainer", "Trainer"):
        return dict(trainer or {})
    if getattr(trainer, "_val_check_time_interval", None) is not None:
        raise NotModelled(
            "Trainer(val_check_interval=<a time>): that depends on the machine; give it in batches."
        )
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


def checkpoint_arguments(callback: Any) -> object:
    if not _is_live(callback, "checkpoint", "ModelCheckpoint"):
        return callback
    arguments = {
        "train_time_interval": callback._train_time_interval,
        "save_on_train_epoch_end": callback._save_on_train_epoch_end,
        "monitor": callback.monitor,
        "save_last": callback.save_last,
    }
    # As for the Trainer, a default counts as left out.
    if callback._every_n_train_steps:
        arguments["every_n_train_steps"] = callback._every_n_train_steps
    elif callback._every_n_epochs != 1:
        arguments["every_n_epochs"] = callback._every_n_epochs
    if callback.save_top_k != 1:
        arguments["save_top_k"] = callback.save_top_k
    if callback.save_weights_only:
        arguments["save_weights_only"] = callback.save_weights_only
    return arguments


def accumulation_arguments(callback: Any) -> object:
    """The accumulation factors by epoch."""
    if _is_live(callback, "accumulation_scheduler", "GradientAccumulationScheduler"):
        return callback.scheduling
    return callback.get("scheduling", callback)


def swa_arguments(callback: Any) -> object:
    if not _is_live(callback, "swa", "StochasticWeightAveraging"):
        return callback
    return {
        "swa_epoch_start": callback._swa_epoch_start,
        "annealing_strategy": callback._annealing_strategy,
    }


def module_arguments(module: Any) -> object:
    if not _is_live(module, "module", "LightningModule"):
        return module
    return {
        "automatic_optimization": module.automatic_optimization,
        "batch_norm": any("_BatchNorm" in class_names(layer) for layer in module.modules()),
    }


def loader_arguments(loader: Any) -> Mapping[str, object]:
    if not _is_live(loader, "dataloader", "DataLoader"):
        return dict(loader or {})
    if _is_stream(loader):
        raise NotModelled(
            "dataloader: an IterableDataset does not say what each process will read; give "
            "{'dataset_size': <samples a process>, 'batch_size': ..., 'sized': False}, "
            "with no size if it never ends."
        )

    batch_sampler = loader.batch_sampler
    if batch_sampler is None:  # the dataset's items are whole batches
        sampler = loader.sampler
        batch_size = 1
        drop_last = False
    elif type(batch_sampler).__name__ == "BatchSampler":
        sampler = batch_sampler.sampler
        batch_size = batch_sampler.batch_size
        drop_last = batch_sampler.drop_last
    else:
        raise NotModelled(
            f"dataloader: the batches of a {type(batch_sampler).__name__} are not known; give "
            "{'dataset_size': <batches an epoch>} instead."
        )

    # The length of a DistributedSampler is one process's share.
    num_replicas = getattr(sampler, "num_replicas", None)
    return {
        "dataset_size": len(sampler) * (num_replicas or 1),
        "num_replicas": num_replicas,
        "batch_size": batch_size,
        "drop_last": drop_last,
        "sized": True,
        "stateful": hasattr(loader, "load_state_dict"),
    }


def val_loader_arguments(loader: Any) -> Mapping[str, object]:
    """All that matters is whether there is a batch to validate on, so a stream will do."""
    if isinstance(loader, (list, tuple)) and loader:
        loader = loader[0]
    if _is_live(loader, "val_dataloader", "DataLoader") and _is_stream(loader):
        return {"sized": isinstance(loader.dataset, Sized)}
    return loader_arguments(loader)


def _is_stream(loader: Any) -> bool:
    return "IterableDataset" in class_names(loader.dataset)
