"""What Keras's live objects say about a fit: its data, its optimizer and its callbacks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks import kit
from stepcalc.points import ceil_div
from stepcalc.tables import join_truncated, pluralize

ACCUMULATION = "gradient_accumulation_steps"
_CHECKPOINT_FIELDS = ("filepath", "save_freq", "save_best_only", "save_weights_only")
_HARMLESS_CALLBACKS = (
    "CSVLogger", "History", "LearningRateScheduler", "ModelCheckpoint", "ProgbarLogger",
    "ReduceLROnPlateau", "RemoteMonitor", "SwapEMAWeights", "TensorBoard",
)  # fmt: skip


def data_settings(x: Any, args: kit.Arguments, dataset_size: int) -> dict[str, object]:
    """Check `x` against dataset_size. A dataset has batches of its own, which Keras keeps."""
    while isinstance(x, (list, tuple, Mapping)) and x:  # several inputs, all of one length
        x = next(iter(x.values() if isinstance(x, Mapping) else x))
    if getattr(x, "shape", None):
        if x.shape[0] != dataset_size:
            raise ConfigError(f"dataset_size={dataset_size}: x has {x.shape[0]}; give that.")
        return {}
    if isinstance(x, str) or not (isinstance(x, Iterable) or hasattr(x, "__getitem__")):
        return {}
    if args["validation_split"] and not args["validation_data"]:
        raise ConfigError("args(validation_split=...): Keras splits only arrays; leave it out.")
    try:
        batches = getattr(x, "num_batches", None) or len(x)
    except (TypeError, NotImplementedError):
        raise NotModelled(
            "args(x=...): it has no length; leave it out, and give its batch_size. If it repeats "
            "for ever, give steps_per_epoch * epochs * batch_size as dataset_size."
        ) from None
    batch_size = getattr(x, "batch_size", None) or args["batch_size"]
    if batches not in (dataset_size // batch_size, ceil_div(dataset_size, batch_size)):
        raise ConfigError(
            f"dataset_size={dataset_size}: x has {pluralize(batches, 'batch')}, which does not fit "
            f"batches of {batch_size}; give the samples that x yields, and its batch_size."
        )
    if dataset_size % batch_size == 0:
        return {"batch_size": batch_size}
    return {"batch_size": batch_size, "drop_last": batches * batch_size < dataset_size}


def optimizer_settings(optimizer: Any) -> dict[str, object]:
    if isinstance(optimizer, Mapping):  # serialized, or a section of a config file
        inner = optimizer.get("config") or optimizer.get("inner_optimizer")
        if isinstance(inner, Mapping):
            return optimizer_settings(inner)
        return {key: value for key, value in optimizer.items() if key == ACCUMULATION}
    if not optimizer or isinstance(optimizer, str):
        return {}
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)  # of a LossScaleOptimizer
    if not hasattr(optimizer, ACCUMULATION):
        where = kit.Where("args", "optimizer", optimizer)
        raise ConfigError(f"{where}: that is not Keras's; leave it out, and give {ACCUMULATION}.")
    return {ACCUMULATION: getattr(optimizer, ACCUMULATION) or None}


def is_optimizer_argument(dotted_key: str) -> bool:
    keys = dotted_key.split(".")
    return keys[0] == "optimizer" and (ACCUMULATION in keys or "learning_rate" in keys)


def _class_names(value: object) -> list[str]:
    return [base.__name__ for base in type(value).__mro__]


def callback_list(callbacks: Any) -> list[object]:
    callbacks = getattr(callbacks, "callbacks", callbacks) or []  # of a CallbackList
    if not isinstance(callbacks, (list, tuple)):
        callbacks = [callbacks]
    for callback in callbacks:
        names = _class_names(callback)
        if "Callback" not in names or "OrbaxCheckpoint" in names:
            raise NotModelled(
                f"{kit.Where('args', 'callbacks', callback)}: that callback is not read; leave it "
                "out, and give ModelCheckpoint's filepath and save_freq."
            )
    return list(callbacks)


def checkpoint_settings(callbacks: list[object]) -> dict[str, object]:
    savers = [callback for callback in callbacks if "ModelCheckpoint" in _class_names(callback)]
    if len(savers) > 1:
        raise NotModelled("args(callbacks=...): there are several ModelCheckpoints; give one.")
    return {field: getattr(saver, field) for saver in savers for field in _CHECKPOINT_FIELDS}


def callback_assumptions(callbacks: list[object]) -> Iterator[str]:
    names = [type(callback).__name__ for callback in callbacks]
    unknown = [name for name in names if name not in _HARMLESS_CALLBACKS]
    if unknown:
        yield f"no stop, restored epoch or other save comes from {join_truncated(unknown)}"
