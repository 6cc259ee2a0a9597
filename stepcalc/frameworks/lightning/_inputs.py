"""All the arguments of one fit, read from mappings or live objects, and each checked on its own."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, Dict, List

import attrs

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks.kit import Arguments, Where, at_least
from stepcalc.frameworks.lightning import _live
from stepcalc.frameworks.lightning._arguments import (
    CHECKPOINT,
    DATALOADER,
    MODULE,
    OPTIMIZER,
    SWA,
    TRAINER,
    VAL_DATALOADER,
    Explicit,
    class_names,
)
from stepcalc.model.data import MAX_PHASES
from stepcalc.model.fields import FrozenMap, check_int, mapping_of

# The callbacks that move events, by the keyword of `plan` that can stand for each.
CALLBACK_CLASSES = {
    "checkpoint": "ModelCheckpoint",
    "accumulation_scheduler": "GradientAccumulationScheduler",
    "swa": "StochasticWeightAveraging",
}
_EARLY_STOPPING = "EarlyStopping"
_UNSUPPORTED_CALLBACKS = {
    "Timer": "it stops the run by the clock; give max_steps or max_epochs instead",
    "BatchSizeFinder": "its choice is not known; leave it out and give the batch size it finds",
}

# By class name: live callbacks, or the `init_args` of those that are given as a `class_path`.
_Callbacks = Dict[str, List[object]]


@attrs.frozen(kw_only=True)
class LightningArgs:
    """The argument groups of `lightning.plan`.

    Attributes:
        accumulation_scheduler: The accumulation factor from each epoch on, in order.
        stops_early: The Trainer has an EarlyStopping callback.
        assumes_optimizer: `optimizers` was left out.
        means_global_steps: The step counts were worked out in global_step, as by
            `step_arguments`, so nobody mistook them for updates.
    """

    trainer: Arguments
    dataloader: Arguments
    val_dataloader: Arguments | None
    checkpoint: Arguments
    module: Arguments
    optimizers: Sequence[Arguments]
    accumulation_scheduler: FrozenMap[int, int]
    swa: Arguments | None
    stops_early: bool
    assumes_optimizer: bool
    means_global_steps: bool

    def as_keywords(self) -> dict[str, Any]:
        """Plain values, from which `read_args` makes these arguments again."""
        trainer = _plain_values(self.trainer)
        if self.stops_early:
            trainer["callbacks"] = [{"class_path": _EARLY_STOPPING}]
        keywords = {
            "trainer": trainer,
            "dataloader": _plain_values(self.dataloader),
            "checkpoint": _plain_values(self.checkpoint),
            "module": _plain_values(self.module),
            "means_global_steps": self.means_global_steps,
        }
        if self.val_dataloader:
            keywords["val_dataloader"] = _plain_values(self.val_dataloader)
        if not self.assumes_optimizer:
            keywords["optimizers"] = [_plain_values(optimizer) for optimizer in self.optimizers]
        if self.accumulation_scheduler:
            keywords["accumulation_scheduler"] = dict(self.accumulation_scheduler)
        if self.swa:
            keywords["swa"] = _plain_values(self.swa)
        return keywords


def _plain_values(arguments: Arguments) -> dict[str, object]:
    # `explain()` lists the ignored keys. Their values may be live objects, and are not kept.
    values: dict[str, object] = dict.fromkeys(arguments.ignored, True)
    for key, value in arguments.written().items():
        if value is Explicit.NONE:
            value = None
        elif isinstance(value, Arguments):
            value = _plain_values(value)
        values[key] = value
    return values


def read_args(
    *,
    dataloader: object,
    trainer: object = None,
    val_dataloader: object = None,
    checkpoint: object = None,
    module: object = None,
    optimizers: object = None,
    accumulation_scheduler: object = None,
    swa: object = None,
    means_global_steps: bool = False,
) -> LightningArgs:
    """Check every group. A callback that is passed on its own takes the place of the Trainer's."""
    trainer_values, callbacks = _split_trainer(trainer)
    passed = {
        "checkpoint": checkpoint,
        "accumulation_scheduler": accumulation_scheduler,
        "swa": swa,
    }
    for keyword, callback in passed.items():
        if callback is not None:
            callbacks[CALLBACK_CLASSES[keyword]] = [callback]

    validation = None
    if val_dataloader is not None:
        validation = VAL_DATALOADER.read(_live.val_loader_arguments(val_dataloader))
    return LightningArgs(
        trainer=TRAINER.read(trainer_values),
        dataloader=DATALOADER.read(_live.loader_arguments(dataloader)),
        val_dataloader=validation,
        module=MODULE.read(_live.module_arguments(module)),
        optimizers=_read_optimizers(optimizers),
        stops_early=_EARLY_STOPPING in callbacks,
        assumes_optimizer=optimizers is None,
        means_global_steps=means_global_steps,
        **_read_callbacks(callbacks),
    )


def override_args(old: LightningArgs, *, trainer: object, dataloader: object) -> LightningArgs:
    """The arguments of a fit that resumes. A mapping changes keys, and a live object them all."""
    changes, callbacks = _split_trainer(trainer)
    if trainer is None or isinstance(trainer, Mapping):
        new_trainer = TRAINER.override(old.trainer, changes)
    else:
        new_trainer = TRAINER.read(changes)
    new_loader = DATALOADER.override(old.dataloader, _live.loader_arguments(dataloader))

    for keyword, values in _read_callbacks(callbacks).items():
        old_values = dict(getattr(old, keyword) or {})
        if CALLBACK_CLASSES[keyword] in callbacks and old_values != dict(values):
            raise NotModelled(
                f"the resumed Trainer's callbacks change {keyword}; keep those of the first run."
            )
    return attrs.evolve(
        old,
        trainer=new_trainer,
        dataloader=new_loader,
        means_global_steps=old.means_global_steps and changes.get("max_steps") is None,
    )


def _split_trainer(trainer: object) -> tuple[dict[str, object], _Callbacks]:
    """A Trainer's own arguments, ready for its ArgumentSpec, and its callbacks."""
    values = _live.trainer_arguments(trainer)
    callbacks = _group_callbacks(values.pop("callbacks", None))

    # Before Lightning 2.0, two arguments could stand for callbacks.
    if isinstance(values.get("accumulate_grad_batches"), Mapping):
        schedules = callbacks.setdefault(CALLBACK_CLASSES["accumulation_scheduler"], [])
        schedules.append(values.pop("accumulate_grad_batches"))
    if values.pop("stochastic_weight_avg", None):
        callbacks.setdefault(CALLBACK_CLASSES["swa"], [{}])

    if values.get("check_val_every_n_epoch", 1) is None:
        values["check_val_every_n_epoch"] = Explicit.NONE
    return values, callbacks


def _group_callbacks(callbacks: object) -> _Callbacks:
    listed = callbacks if isinstance(callbacks, (list, tuple)) else [callbacks]
    by_class: _Callbacks = {}
    for callback in listed:
        names = class_names(callback)
        if isinstance(callback, Mapping):
            callback = callback.get("init_args") or {}
        for name in names:
            if name in _UNSUPPORTED_CALLBACKS:
                raise NotModelled(f"the Trainer has a {name}: {_UNSUPPORTED_CALLBACKS[name]}.")
            by_class.setdefault(name, []).append(callback)
    return by_class


def _read_callbacks(callbacks: _Callbacks) -> dict[str, Any]:
    """The fields of LightningArgs that come from callbacks."""
    checkpoint = _only_callback(callbacks, "checkpoint")
    schedule = _only_callback(callbacks, "accumulation_scheduler")
    swa = _only_callback(callbacks, "swa")
    return {
        "checkpoint": CHECKPOINT.read(_live.checkpoint_arguments(checkpoint)),
        "accumulation_scheduler": _read_accumulation_schedule(schedule),
        "swa": None if swa is None else SWA.read(_live.swa_arguments(swa)),
    }


def _only_callback(callbacks: _Callbacks, keyword: str) -> object:
    class_name = CALLBACK_CLASSES[keyword]
    found = callbacks.get(class_name, [None])
    if len(found) == 1:
        return found[0]
    fix = "keep only one"
    if keyword == "checkpoint":  # several are common, and the file reader chooses by itself
        fix = "pass the one to plan as checkpoint="
    raise NotModelled(f"the Trainer has {len(found)} {class_name}s; {fix}.")


def _read_optimizers(optimizers: object) -> tuple[Arguments, ...]:
    if optimizers is None:
        optimizers = [{}]
    if not isinstance(optimizers, (list, tuple)) or not optimizers:
        raise ConfigError(
            f"optimizers={short_repr(optimizers)}: give a list with a mapping for each, "
            "such as [{}, {}]."
        )
    return tuple(
        attrs.evolve(OPTIMIZER, group=f"optimizers[{index}]").read(optimizer)
        for index, optimizer in enumerate(optimizers)
    )


def _read_accumulation_schedule(callback: object) -> FrozenMap[int, int]:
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


def _check_epoch(value: object, where: object) -> int:
    if isinstance(value, str) and re.fullmatch(r"\d{1,18}", value):  # JSON's keys are text
        value = int(value)
    return check_int(value, where, 0)
