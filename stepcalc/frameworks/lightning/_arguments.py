"""Lightning's arguments, with their defaults and old spellings, each checked on its own."""

from __future__ import annotations

import datetime
import functools
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks.arguments import Arguments, Option, read
from stepcalc.frameworks.lightning import _live as objects
from stepcalc.model.data import MOST_PHASES
from stepcalc.model.fields import (
    FrozenMap,
    Where,
    at_least,
    check_bool,
    check_int,
    mapping_of,
    name,
    one_of,
)
from stepcalc.points import LIMIT

# `read` takes None for "not given", but check_val_every_n_epoch=None is a setting of its own.
_NO_EPOCHS = object()


def _batches(value: Any, where: object) -> int | float:
    """A count or a share of an epoch. The type stays, because Lightning tells 1 from 1.0."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and 0 <= value <= LIMIT:  # type: ignore[operator]
        if isinstance(value, numbers.Integral):
            return int(value)
        if value <= 1 or not value % 1:
            return float(value)
    raise ConfigError(
        f"{where}: give a whole number of batches, or a share of the epoch from 0.0 to 1.0."
    )


def _interval(value: Any, where: object) -> int | float:
    if isinstance(value, (datetime.timedelta, Mapping)) or (
        isinstance(value, str) and ":" in value
    ):
        raise NotModelled(
            f"{where}: an interval in time depends on the machine's speed; give it in batches."
        )
    return _batches(value, where)


def _timed(instead: str) -> Option:
    def refuse(value: object, where: object) -> None:
        raise NotModelled(
            f"{where}: a time depends on the machine's speed; give {instead} instead."
        )

    return Option(None, refuse)


def _tuner(value: object, where: object) -> bool:
    if value is not False:
        raise NotModelled(
            f"{where}: the tuner's choice is not known; leave it out and give the batch_size it finds."
        )
    return False


def _devices(value: Any, where: Where) -> int | str:
    if isinstance(value, str) and re.fullmatch(r"\s*\d{1,9}\s*(,\s*\d+\s*)*,?\s*", value):
        value = re.findall(r"\d+", value) if "," in value else int(value)
    if isinstance(value, (list, tuple)):
        value = len(value)
    if isinstance(value, (str, int)) and value in ("auto", -1, "-1"):
        return "auto"
    return max(
        1, check_int(value, where, least=0 if where.field == "gpus" else 1)
    )  # gpus=0 meant one CPU


def _fast_dev_run(value: object, where: object) -> int:
    return int(value) if isinstance(value, bool) else check_int(value, where, 0)


def _val_epochs(value: object, where: object) -> int | None:
    return None if value is _NO_EPOCHS else check_int(value, where, 0)


def _save_last(value: object, where: object) -> bool | str:
    return "link" if value == "link" else check_bool(value, where)


def _swa_start(value: Any, where: object) -> int | float:
    if isinstance(value, float) and 0 <= value <= 1:
        return float(value)
    if (
        isinstance(value, numbers.Integral)
        and not isinstance(value, bool)
        and 1 <= int(value) <= LIMIT
    ):
        return int(value)
    raise ConfigError(
        f"{where}: give an epoch from 1 up, or a share of max_epochs from 0.0 to 1.0."
    )


def _epoch(value: object, where: object) -> int:
    """An accumulation schedule's key, which JSON turns into text."""
    return check_int(
        int(value) if isinstance(value, str) and re.fullmatch(r"\d{1,18}", value) else value,
        where,
        0,
    )


_TRAINER = {
    "max_epochs": Option(None, at_least(-1, "use -1 for no limit")),
    "max_steps": Option(-1, at_least(-1, "use -1 for no limit")),
    "min_epochs": Option(None, at_least(0)),
    "min_steps": Option(None, at_least(0)),
    "max_time": _timed("max_steps or max_epochs"),
    "devices": Option(1, _devices),
    "num_nodes": Option(1, at_least(1)),
    "accelerator": Option("auto", objects.kind),
    "strategy": Option("auto", objects.kind),
    "use_distributed_sampler": Option(True, check_bool),
    "accumulate_grad_batches": Option(1, at_least(1, "use 1 for no accumulation")),
    "limit_train_batches": Option(1.0, _batches),
    "limit_val_batches": Option(1.0, _batches),
    "overfit_batches": Option(0.0, _batches),
    "val_check_interval": Option(1.0, _interval),
    "check_val_every_n_epoch": Option(1, _val_epochs),
    "log_every_n_steps": Option(50, at_least(0)),
    "logger": Option(True, lambda value, _: bool(value)),
    "enable_checkpointing": Option(True, check_bool),
    "fast_dev_run": Option(0, _fast_dev_run),
    "barebones": Option(False, check_bool),
    "reload_dataloaders_every_n_epochs": Option(0, at_least(0)),
    "auto_scale_batch_size": Option(False, _tuner),
}
_OLD_TRAINER = {
    **dict.fromkeys(["gpus", "tpu_cores", "ipus", "num_processes"], "devices"),
    "replace_sampler_ddp": "use_distributed_sampler",
    "checkpoint_callback": "enable_checkpointing",
    "distributed_backend": "strategy",
    "row_log_interval": "log_every_n_steps",
}
_LOADER = {
    "dataset_size": Option(None, at_least(0)),
    "batch_size": Option(1, at_least(1)),
    "drop_last": Option(False, check_bool),
    "num_replicas": Option(None, at_least(1)),
    "sized": Option(True, check_bool),
    "stateful": Option(False, check_bool),
}
_CHECKPOINT = {
    "every_n_train_steps": Option(None, at_least(0)),
    "every_n_epochs": Option(None, at_least(0)),
    "train_time_interval": _timed("every_n_train_steps"),
    "save_on_train_epoch_end": Option(None, check_bool),
    "monitor": Option(None, name),
    "save_top_k": Option(1, at_least(-1, "use -1 to keep them all")),
    "save_last": Option(False, _save_last),
    "save_weights_only": Option(False, check_bool),
}
_OLD_CHECKPOINT = dict.fromkeys(["period", "every_n_val_epochs"], "every_n_epochs")
_MODULE = {
    "automatic_optimization": Option(True, check_bool),
    "batch_norm": Option(False, check_bool),
    "reads_estimate": Option(False, check_bool),
}
_SCHEDULER = {
    "interval": Option("epoch", one_of("epoch", "step")),
    "frequency": Option(1, at_least(1)),
    "reduce_on_plateau": Option(False, check_bool),
}
_OPTIMIZER = {
    "every": Option(1, at_least(1)),
    "repeats": Option(1, at_least(1)),
    "scheduler": Option(
        None, lambda value, where: read(f"{where.owner}.scheduler", value, _SCHEDULER)
    ),
}
_SWA = {
    "swa_epoch_start": Option(0.8, _swa_start),
    "annealing_strategy": Option("cos", one_of("cos", "linear")),
}
_CALLBACKS = {
    "checkpoint": "ModelCheckpoint",
    "accumulation_scheduler": "GradientAccumulationScheduler",
    "swa": "StochasticWeightAveraging",
}
_GROUPS = {
    "trainer": _TRAINER,
    "dataloader": _LOADER,
    "checkpoint": _CHECKPOINT,
    "module": _MODULE,
    "swa": _SWA,
}
# How each argument is written in its own group, for when it turns up in another.
_HOMES = {key: f"{group}={{{key!r}: ...}}" for group, options in _GROUPS.items() for key in options}
_BESIDE_OPTIMIZER = {
    **{
        key: each for key, each in _HOMES.items() if key != "monitor"
    },  # which configure_optimizers may return
    **{key: f"{{'scheduler': {{{key!r}: ...}}}}" for key in _SCHEDULER},
    "frequency": "'every' or 'repeats', or {'scheduler': {'frequency': ...}}",
}
# Real arguments that move no event, but look like ones that do.
_HARMLESS = (
    "limit_test_batches",
    "limit_predict_batches",
    "reload_dataloaders_every_epoch",
    "batch_sampler",
)
_read = functools.partial(read, elsewhere=_HOMES, harmless=_HARMLESS)


@attrs.frozen
class Given:
    """The groups of `plan`'s arguments, and what else is known about them."""

    trainer: Arguments
    dataloader: Arguments
    val_dataloader: Arguments | None
    checkpoint: Arguments
    module: Arguments
    optimizers: Sequence[Arguments]
    accumulation_scheduler: FrozenMap[int, int]
    swa: Arguments | None
    stops_early: bool  # an EarlyStopping callback is among them
    assumes_optimizer: bool  # `optimizers` was left out
    means_global_steps: bool = (
        False  # the step counts were worked out in global_step, so they are no slip
    )


def given(
    trainer: Any, dataloader: Any, val_dataloader: Any, module: Any, optimizers: Any, **own: Any
) -> Given:
    """Check every group. `own` has the callbacks that are passed on their own, in place of the Trainer's."""
    trainer, callbacks = _trainer_and_callbacks(trainer)
    validation = (
        None
        if val_dataloader is None
        else _read_loader("val_dataloader", objects.val_loader(val_dataloader))
    )
    return Given(
        trainer=_read_trainer(trainer),
        dataloader=_read_loader("dataloader", objects.loader(dataloader)),
        val_dataloader=validation,
        module=_read("module", objects.module(module), _MODULE),
        optimizers=_read_optimizers(optimizers),
        stops_early="EarlyStopping" in callbacks,
        assumes_optimizer=optimizers is None,
        **_read_callbacks(callbacks, own),
    )


def overridden(old: Given, trainer: Any, dataloader: Any) -> Given:
    """The arguments of the fit that resumes. A mapping overrides keys, and a live object replaces them all."""
    changes, callbacks = _trainer_and_callbacks(trainer)
    # On their own first, or a kept argument would excuse a wrong name for it.
    new_limit = "max_steps" in _read_trainer(changes).given
    _read_loader("dataloader", objects.loader(dataloader))
    if isinstance(trainer, Mapping) or trainer is None:
        changed = {_OLD_TRAINER.get(key, key) for key in changes}
        kept = {
            key: value
            for key, value in old.trainer.written().items()
            if _OLD_TRAINER.get(key, key) not in changed
        }
        changes = {**kept, **changes}
    for key, now in _read_callbacks(callbacks, {}).items():
        if _CALLBACKS[key] in callbacks and dict(getattr(old, key) or {}) != dict(now):
            raise NotModelled(
                f"resume(trainer=...): its callbacks change {key}; keep those of the plan."
            )
    loader = {**old.dataloader.written(), **objects.loader(dataloader)}
    return attrs.evolve(
        old,
        trainer=_read_trainer(changes),
        dataloader=_read_loader("dataloader", loader),
        means_global_steps=old.means_global_steps and not new_limit,
    )


def _read_callbacks(callbacks: Mapping[str, list[Any]], own: Mapping[str, Any]) -> dict[str, Any]:
    def one(key: str) -> Any:
        found = callbacks.get(_CALLBACKS[key], [None]) if own.get(key) is None else [own[key]]
        if len(found) > 1:
            raise NotModelled(
                f"the Trainer has {len(found)} {_CALLBACKS[key]}s; pass the one to plan as {key}=."
            )
        return found[0]

    checkpoint, schedule, swa = map(one, _CALLBACKS)
    return {
        "checkpoint": _read(
            "checkpoint", objects.checkpoint(checkpoint), _CHECKPOINT, renamed=_OLD_CHECKPOINT
        ),
        "accumulation_scheduler": FrozenMap()
        if schedule is None
        else _read_schedule(objects.schedule(schedule)),
        "swa": None if swa is None else _read("swa", objects.swa(swa), _SWA),
    }


def _trainer_and_callbacks(trainer: Any) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    found = objects.trainer(trainer, {key: option.default for key, option in _TRAINER.items()})
    callbacks = objects.callbacks(found.pop("callbacks", None))
    if isinstance(
        found.get("accumulate_grad_batches"), Mapping
    ):  # how a schedule was written before 2.0
        callbacks.setdefault("GradientAccumulationScheduler", []).append(
            found.pop("accumulate_grad_batches")
        )
    if found.pop("stochastic_weight_avg", None):
        callbacks.setdefault("StochasticWeightAveraging", [{}])
    return found, callbacks


def _read_trainer(trainer: dict[str, Any]) -> Arguments:
    if trainer.get("check_val_every_n_epoch", 1) is None:
        trainer = {**trainer, "check_val_every_n_epoch": _NO_EPOCHS}
    return _read("trainer", trainer, _TRAINER, renamed=_OLD_TRAINER)


def _read_loader(group: str, loader: Mapping[str, Any]) -> Arguments:
    if loader.get("batch_sampler") is not None:
        raise NotModelled(
            f"{group}(batch_sampler=...): its batches are not known; give their number as dataset_size."
        )
    return _read(group, loader, _LOADER)


def _read_optimizers(optimizers: object) -> tuple[Arguments, ...]:
    optimizers = [{}] if optimizers is None else optimizers
    if not isinstance(optimizers, (list, tuple)) or not optimizers:
        raise ConfigError(
            f"optimizers={short_repr(optimizers)}: give a list with a mapping for each, such as [{{}}, {{}}]."
        )
    renamed = {"lr_scheduler": "scheduler"}
    return tuple(
        read(f"optimizers[{i}]", each, _OPTIMIZER, renamed=renamed, elsewhere=_BESIDE_OPTIMIZER)
        for i, each in enumerate(optimizers)
    )


def _read_schedule(schedule: object) -> FrozenMap[int, int]:
    where = Where("GradientAccumulationScheduler", "scheduling", schedule)
    if isinstance(schedule, Mapping) and len(schedule) > MOST_PHASES:
        raise ConfigError(
            f"{where}: that is more than {MOST_PHASES:,} entries; keep those that change the factor."
        )
    if not (factors := mapping_of(_epoch, at_least(1))(schedule, where)):
        raise ConfigError(f"{where}: it is empty; map epochs to factors, such as {{0: 8, 4: 1}}.")
    return FrozenMap(sorted(factors.items()))
