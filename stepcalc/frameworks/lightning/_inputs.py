"""All the arguments of one fit, read from mappings or live objects, and each checked on its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from stepcalc.errors import NotModelled
from stepcalc.frameworks.kit import Arguments
from stepcalc.frameworks.lightning import _live
from stepcalc.frameworks.lightning._arguments import (
    CHECKPOINT,
    DATALOADER,
    MODULE,
    OPTIMIZER,
    TRAINER,
    VAL_DATALOADER,
)
from stepcalc.frameworks.lightning._callbacks import (
    CALLBACK_CLASSES,
    EARLY_STOPPING,
    Callbacks,
    group_callbacks,
    list_callbacks,
    read_accumulation_schedule,
    read_checkpoints,
    read_swa,
    timer_arguments,
)
from stepcalc.frameworks.lightning._live_loaders import loader_arguments, val_loader_arguments
from stepcalc.frameworks.lightning._objects import live_version
from stepcalc.frameworks.lightning._values import Explicit
from stepcalc.frameworks.lightning._versions import Release, parse_release
from stepcalc.model.fields import FrozenMap

_FILE_NAMING = ("filename", "enable_version_counter")  # a resume may change these


@attrs.frozen(kw_only=True, repr=False)
class LightningArgs:
    """The argument groups of `lightning.plan`.

    Attributes:
        checkpoints: Each ModelCheckpoint, in order. Its `group` is the name of its events.
        accumulation_scheduler: The accumulation factor from each epoch on, in order.
        stops_early: The Trainer has an EarlyStopping callback.
        assumes_optimizer: `optimizers` was left out.
        means_global_steps: The step counts were worked out in global_step, as by
            `step_arguments`, so nobody mistook them for updates.
    """

    trainer: Arguments
    dataloader: Arguments
    val_dataloader: Arguments | None
    checkpoints: Sequence[Arguments]
    module: Arguments
    optimizers: Sequence[Arguments]
    accumulation_scheduler: FrozenMap[int, int]
    swa: Arguments | None
    release: Release
    stops_early: bool
    assumes_optimizer: bool
    means_global_steps: bool

    @property
    def checkpoint(self) -> Arguments:
        """The ModelCheckpoint whose events are named "checkpoint"."""
        return next(group for group in self.checkpoints if group.group == "checkpoint")

    def groups(self) -> Iterator[Arguments]:
        schedulers = [optimizer["scheduler"] for optimizer in self.optimizers]
        data = [self.dataloader, self.val_dataloader]
        callbacks = [*self.checkpoints, self.swa]
        for group in [self.trainer, *data, *callbacks, self.module, *self.optimizers, *schedulers]:
            if group:
                yield group

    def as_keywords(self) -> dict[str, Any]:
        """Plain values, from which `read_args` makes these arguments again."""
        callbacks: list[object] = [
            {"class_path": CALLBACK_CLASSES["checkpoint"], "init_args": _plain_values(checkpoint)}
            for checkpoint in self.checkpoints
        ]
        if self.stops_early:
            callbacks.append({"class_path": EARLY_STOPPING})
        keywords = {
            "trainer": {**_plain_values(self.trainer), "callbacks": callbacks},
            "dataloader": _plain_values(self.dataloader),
            "module": _plain_values(self.module),
            "version": self.release.version,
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
    version: object = None,
    module_callbacks: Sequence[object] = (),
    means_global_steps: bool = False,
) -> LightningArgs:
    """Check every group. A callback that is passed on its own takes the place of the Trainer's."""
    trainer_values, callbacks = _split_trainer(trainer, module_callbacks)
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
        validation = VAL_DATALOADER.read(val_loader_arguments(val_dataloader))
    return LightningArgs(
        trainer=TRAINER.read(trainer_values),
        dataloader=DATALOADER.read(loader_arguments(dataloader)),
        val_dataloader=validation,
        checkpoints=read_checkpoints(callbacks),
        module=MODULE.read(_live.module_arguments(module)),
        optimizers=_read_optimizers(optimizers),
        accumulation_scheduler=read_accumulation_schedule(callbacks),
        swa=read_swa(callbacks),
        release=parse_release(version),
        stops_early=EARLY_STOPPING in callbacks,
        assumes_optimizer=optimizers is None,
        means_global_steps=means_global_steps,
    )


def override_args(old: LightningArgs, *, trainer: object, dataloader: object) -> LightningArgs:
    """The arguments of a fit that resumes. A mapping changes keys, and a live object them all."""
    changes, callbacks = _split_trainer(trainer)
    _validate_same_callbacks(old, callbacks)
    release = old.release
    if trainer is None or isinstance(trainer, Mapping):
        new_trainer = TRAINER.override(old.trainer, changes)
    else:
        new_trainer = TRAINER.read(changes)
        release = parse_release(live_version(trainer))
    if dataloader is None or isinstance(dataloader, Mapping):
        new_loader = DATALOADER.override(old.dataloader, loader_arguments(dataloader))
    else:
        new_loader = DATALOADER.read(loader_arguments(dataloader))
    return attrs.evolve(
        old,
        trainer=new_trainer,
        dataloader=new_loader,
        release=release,
        stops_early=old.stops_early or EARLY_STOPPING in callbacks,
        means_global_steps=old.means_global_steps and changes.get("max_steps") is None,
    )


def with_changes(args: LightningArgs, changes: Mapping[str, object]) -> LightningArgs:
    """The arguments after a fix to the Trainer, its loader or its main ModelCheckpoint."""
    groups = by_group(changes)
    changed = CHECKPOINT.override(args.checkpoint, groups.get("checkpoint"))
    return attrs.evolve(
        args,
        trainer=TRAINER.override(args.trainer, groups.get("trainer")),
        dataloader=DATALOADER.override(args.dataloader, groups.get("dataloader")),
        checkpoints=tuple(changed if old is args.checkpoint else old for old in args.checkpoints),
    )


def by_group(changes: Mapping[str, object]) -> dict[str, dict[str, object]]:
    """Dotted keys such as "trainer.max_steps", sorted into their groups."""
    groups: dict[str, dict[str, object]] = {}
    for key, value in changes.items():
        group, _, name = key.rpartition(".")
        groups.setdefault(group, {})[name] = value
    return groups


def _validate_same_callbacks(old: LightningArgs, callbacks: Callbacks) -> None:
    is_same = {
        "checkpoint": _save_rules(old.checkpoints) == _save_rules(read_checkpoints(callbacks)),
        "accumulation_scheduler": old.accumulation_scheduler
        == read_accumulation_schedule(callbacks),
        "swa": dict(old.swa or {}) == dict(read_swa(callbacks) or {}),
    }
    for keyword, class_name in CALLBACK_CLASSES.items():
        if class_name in callbacks and not is_same[keyword]:
            raise NotModelled(
                f"the resumed Trainer's callbacks change {keyword}; keep those of the first run."
            )


def _save_rules(checkpoints: Sequence[Arguments]) -> list[dict[str, object]]:
    return [
        {name: value for name, value in checkpoint.items() if name not in _FILE_NAMING}
        for checkpoint in checkpoints
    ]


def _split_trainer(
    trainer: object, module_callbacks: Sequence[object] = ()
) -> tuple[dict[str, object], Callbacks]:
    """A Trainer's own arguments, ready for its ArgumentSpec, and its callbacks."""
    values = _live.trainer_arguments(trainer)
    callbacks = group_callbacks(list_callbacks(values.pop("callbacks", None), module_callbacks))
    values.update(timer_arguments(callbacks, values))
    if CALLBACK_CLASSES["checkpoint"] in group_callbacks(module_callbacks):
        values.pop("enable_checkpointing", None)  # which Lightning checks before they are added

    # Before Lightning 2.0, two arguments could stand for callbacks.
    if isinstance(values.get("accumulate_grad_batches"), Mapping):
        schedules = callbacks.setdefault(CALLBACK_CLASSES["accumulation_scheduler"], [])
        schedules.append(values.pop("accumulate_grad_batches"))
    if values.pop("stochastic_weight_avg", None):
        callbacks.setdefault(CALLBACK_CLASSES["swa"], [{}])

    if values.get("check_val_every_n_epoch", 1) is None:
        values["check_val_every_n_epoch"] = Explicit.NONE
    return values, callbacks


def _read_optimizers(optimizers: object) -> tuple[Arguments, ...]:
    listed = [{}] if optimizers is None else _live.optimizer_arguments(optimizers)
    return tuple(
        attrs.evolve(OPTIMIZER, group=f"optimizers[{index}]").read(optimizer)
        for index, optimizer in enumerate(listed)
    )
