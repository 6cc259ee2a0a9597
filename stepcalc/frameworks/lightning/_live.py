"""Live Lightning and torch objects as plain arguments. They are known by their attributes, so nothing is imported."""

from __future__ import annotations

from collections.abc import Mapping, Sized
from typing import Any

from stepcalc.errors import ConfigError, NotModelled, short_repr

_CALLBACKS = (
    "ModelCheckpoint",
    "GradientAccumulationScheduler",
    "StochasticWeightAveraging",
    "EarlyStopping",
)
_UNKNOWABLE = {
    "Timer": "it stops the run by the clock; give max_steps or max_epochs instead",
    "BatchSizeFinder": "its choice is not known; leave it out and give the batch_size it finds",
}
_PUBLIC = (
    "max_epochs", "max_steps", "min_epochs", "min_steps", "num_nodes", "accumulate_grad_batches", "overfit_batches",
    "limit_train_batches", "limit_val_batches", "val_check_interval", "check_val_every_n_epoch", "log_every_n_steps",
    "fast_dev_run", "reload_dataloaders_every_n_epochs", "strategy", "callbacks",
)  # fmt: skip


def _classes(value: object) -> list[str]:
    """The names of an object's classes, or the one that LightningCLI's `class_path` gives."""
    if isinstance(value, Mapping):
        return [str(value.get("class_path")).rpartition(".")[2]]
    return [each.__name__ for each in type(value).__mro__]


def _is_live(value: object, group: str, class_name: str) -> bool:
    if value is None or isinstance(value, Mapping):
        return False
    if class_name not in _classes(value):
        raise ConfigError(
            f"{group}={short_repr(value)}: give a {class_name}, or its arguments as {{'name': value}}."
        )
    return True


def kind(value: object, _: object) -> str:
    """A strategy or an accelerator as text."""
    if isinstance(value, str):
        return value
    names = _classes(value)
    return next(
        (name for name in names if name in ("DeepSpeedStrategy", "ModelParallelStrategy")), names[0]
    )


def trainer(value: Any, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A live Trainer does not remember what was given, so whatever equals its default counts as one."""
    if not _is_live(value, "trainer", "Trainer"):
        return dict(value or {})
    if getattr(value, "_val_check_time_interval", None) is not None:
        raise NotModelled(
            "Trainer(val_check_interval=<a time>): that depends on the machine; give it in batches."
        )
    found = {name: getattr(value, name) for name in _PUBLIC}
    found.update(
        logger=bool(value.loggers),
        enable_checkpointing=bool(value.checkpoint_callbacks),
        use_distributed_sampler=value._accelerator_connector.use_distributed_sampler,
        fast_dev_run=int(value.fast_dev_run),
    )
    given = {
        name: each
        for name, each in found.items()
        if name not in defaults or repr(each) != repr(defaults[name])
    }
    return {**given, "devices": value.num_devices}


def callbacks(value: Any) -> dict[str, list[Any]]:
    """Those that can move an event, by class: live objects, or the `init_args` of a `class_path`."""
    found: dict[str, list[Any]] = {}
    for callback in value if isinstance(value, (list, tuple)) else [value]:
        for name in _classes(callback):
            if name in _UNKNOWABLE:
                raise NotModelled(f"the Trainer has a {name}: {_UNKNOWABLE[name]}.")
            if name in _CALLBACKS:
                arguments = (
                    (callback.get("init_args") or {}) if isinstance(callback, Mapping) else callback
                )
                found.setdefault(name, []).append(arguments)
    return found


def checkpoint(value: Any) -> Any:
    if not _is_live(value, "checkpoint", "ModelCheckpoint"):
        return value
    steps, epochs = value._every_n_train_steps, value._every_n_epochs
    return {
        "every_n_train_steps": steps or None,
        "every_n_epochs": None if steps or epochs == 1 else epochs,
        "train_time_interval": value._train_time_interval,
        "save_on_train_epoch_end": value._save_on_train_epoch_end,
        "monitor": value.monitor,
        "save_top_k": None if value.save_top_k == 1 else value.save_top_k,
        "save_last": value.save_last,
        "save_weights_only": value.save_weights_only or None,
    }


def schedule(value: Any) -> Any:
    if _is_live(value, "accumulation_scheduler", "GradientAccumulationScheduler"):
        return value.scheduling
    return value.get("scheduling", value)


def swa(value: Any) -> Any:
    if not _is_live(value, "swa", "StochasticWeightAveraging"):
        return value
    return {
        "swa_epoch_start": value._swa_epoch_start,
        "annealing_strategy": value._annealing_strategy,
    }


def module(value: Any) -> Any:
    if not _is_live(value, "module", "LightningModule"):
        return value
    batch_norm = any("_BatchNorm" in _classes(each) for each in value.modules())
    return {"automatic_optimization": value.automatic_optimization, "batch_norm": batch_norm}


def loader(value: Any) -> Mapping[str, Any]:
    if not _is_live(value, "dataloader", "DataLoader"):
        return dict(value or {})
    if "IterableDataset" in _classes(value.dataset):
        raise NotModelled(
            "dataloader: an IterableDataset does not say what each process will read; give "
            "{'dataset_size': <samples a process>, 'batch_size': ..., 'sized': False}, with no size if it never ends."
        )
    batches = value.batch_sampler
    if batches is not None and type(batches).__name__ != "BatchSampler":
        raise NotModelled(
            f"dataloader: the batches of a {type(batches).__name__} are not known; give "
            "{'dataset_size': <batches an epoch>} instead."
        )
    sampler = value.sampler if batches is None else batches.sampler
    shards = getattr(
        sampler, "num_replicas", None
    )  # a DistributedSampler already holds one process's share
    return {
        "dataset_size": len(sampler) * (shards or 1),
        "num_replicas": shards,
        "batch_size": 1 if batches is None else batches.batch_size,
        "drop_last": batches is not None and batches.drop_last,
        "sized": True,
        "stateful": hasattr(value, "load_state_dict"),
    }


def val_loader(value: Any) -> Mapping[str, Any]:
    """All that matters is whether there is a batch to validate on."""
    if isinstance(value, (list, tuple)) and value:
        value = value[0]
    if _is_live(value, "val_dataloader", "DataLoader") and "IterableDataset" in _classes(
        value.dataset
    ):
        return {"sized": isinstance(value.dataset, Sized)}
    return loader(value)
