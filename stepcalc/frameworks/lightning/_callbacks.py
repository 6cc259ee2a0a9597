"""The Trainer's callbacks, live or as LightningCLI writes them, as groups of arguments."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, Dict, List

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.kit import Arguments, Where, at_least
from stepcalc.frameworks.lightning import _live
from stepcalc.frameworks.lightning._arguments import CHECKPOINT, SWA
from stepcalc.frameworks.lightning._objects import class_names
from stepcalc.model.data import MAX_PHASES
from stepcalc.model.fields import FrozenMap, check_int, mapping_of

# The callbacks that move events, by the keyword of `plan` that can stand for each.
CALLBACK_CLASSES = {
    "checkpoint": "ModelCheckpoint",
    "accumulation_scheduler": "GradientAccumulationScheduler",
    "swa": "StochasticWeightAveraging",
}
EARLY_STOPPING = "EarlyStopping"
TIMER = "Timer"
UNSUPPORTED_CALLBACKS = {
    "BatchSizeFinder": "its choice is not known; leave it out and give the batch size it finds",
}
# With one of these, the Trainer adds no ModelCheckpoint of its own.
OTHER_CHECKPOINTS = ("Checkpoint", "OnExceptionCheckpoint")
_MAX_CHECKPOINTS = 100

# By class name: live callbacks, or the `init_args` of those that are given as a `class_path`.
Callbacks = Dict[str, List[object]]


def list_callbacks(listed: object, added_by_module: Sequence[object] = ()) -> list[object]:
    """The Trainer's callbacks, and the module's, each of which replaces those of its class."""
    callbacks = list(listed) if isinstance(listed, (list, tuple)) else [listed]
    replaced = {name for added in added_by_module for name in class_names(added)} - {"Callback"}
    kept = [
        callback
        for callback in callbacks
        if callback is not None and class_names(callback)[0] not in replaced
    ]
    return [*kept, *added_by_module]


def group_callbacks(callbacks: Sequence[object]) -> Callbacks:
    by_class: Callbacks = {}
    for callback in callbacks:
        names = class_names(callback)
        if isinstance(callback, Mapping):
            callback = callback.get("init_args") or {}
        for name in names:
            if name in UNSUPPORTED_CALLBACKS:
                raise NotModelled(f"the Trainer has a {name}: {UNSUPPORTED_CALLBACKS[name]}.")
            by_class.setdefault(name, []).append(callback)
    if any(name in by_class for name in OTHER_CHECKPOINTS):
        by_class.setdefault(CALLBACK_CLASSES["checkpoint"], [{"save_top_k": 0}])
    return by_class


def read_checkpoints(callbacks: Callbacks) -> tuple[Arguments, ...]:
    """Each ModelCheckpoint, in the Trainer's order. Its `group` is the name of its events."""
    found = callbacks.get(CALLBACK_CLASSES["checkpoint"], [None])
    if len(found) > _MAX_CHECKPOINTS:
        raise ConfigError(
            f"the Trainer has {len(found):,} ModelCheckpoints; give at most {_MAX_CHECKPOINTS}."
        )
    checkpoints = [CHECKPOINT.read(_live.checkpoint_arguments(callback)) for callback in found]
    others = list(range(len(checkpoints)))
    others.remove(main_checkpoint_index(checkpoints))
    for number, index in enumerate(others, 1):
        checkpoints[index] = attrs.evolve(checkpoints[index], group=f"checkpoint/{number}")
    return tuple(checkpoints)


def main_checkpoint_index(checkpoints: Sequence[Mapping[str, object]]) -> int:
    """A run is resumed from the saves that depend on neither the clock nor a metric."""
    unpredictability = [
        (bool(arguments.get("train_time_interval")), bool(arguments.get("monitor")))
        for arguments in checkpoints
    ]
    return unpredictability.index(min(unpredictability))


def read_swa(callbacks: Callbacks) -> Arguments | None:
    callback = _only_callback(callbacks, "swa")
    return None if callback is None else SWA.read(_live.swa_arguments(callback))


def read_accumulation_schedule(callbacks: Callbacks) -> FrozenMap[int, int]:
    callback = _only_callback(callbacks, "accumulation_scheduler")
    if callback is None:
        return FrozenMap()
    schedule = _live.accumulation_arguments(callback)
    where = Where("GradientAccumulationScheduler", "scheduling", schedule)
    if isinstance(schedule, Mapping) and len(schedule) > MAX_PHASES:
        raise ConfigError(
            f"{where}: that is more than {MAX_PHASES:,} entries; keep those that change the factor."
        )
    factors = mapping_of(_check_epoch, at_least(1))(schedule, where)
    if not factors:
        raise ConfigError(f"{where}: it is empty; map epochs to factors, such as {{0: 8, 4: 1}}.")
    return FrozenMap(sorted(factors.items()))


def timer_arguments(callbacks: Callbacks, trainer: Mapping[str, Any]) -> dict[str, object]:
    """What a Timer does to the Trainer's arguments. It wins over `max_time`."""
    if TIMER not in callbacks:
        return {}
    duration = _live.timer_duration(callbacks[TIMER][0])
    if duration is None and trainer.get("max_epochs") is None:
        return {"max_time": None, "max_epochs": -1}  # any Timer lifts the default of 1,000 epochs
    return {"max_time": duration}


def _only_callback(callbacks: Callbacks, keyword: str) -> object:
    class_name = CALLBACK_CLASSES[keyword]
    found = callbacks.get(class_name, [None])
    if len(found) > 1:
        raise NotModelled(f"the Trainer has {len(found)} {class_name}s; keep only one.")
    return found[0]


def _check_epoch(value: object, where: object) -> int:
    if isinstance(value, str) and re.fullmatch(r"\d{1,18}", value):  # JSON's keys are text
        value = int(value)
    return check_int(value, where, 0)
