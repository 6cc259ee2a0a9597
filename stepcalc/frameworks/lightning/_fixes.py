"""Fixes in Lightning's own argument names: as data, and as the code that a user would write."""

from __future__ import annotations

import math
from collections.abc import Mapping

import attrs

from stepcalc.frameworks.kit import Fix
from stepcalc.frameworks.lightning._arguments import TRIGGERS
from stepcalc.frameworks.lightning._callbacks import CALLBACK_CLASSES
from stepcalc.frameworks.lightning._inputs import LightningArgs
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._settings import Settings
from stepcalc.planning.plan import Plan, internals

SCHEDULER_GROUP = "optimizers.0.scheduler"

_CLASSES = {"trainer": "Trainer", "dataloader": "DataLoader", **CALLBACK_CLASSES}


def build_fix(fit: Fit, changes: Mapping[str, object], note: str = "") -> Fix:
    """A fix for this fit. `changes` has dotted keys, such as "trainer.max_steps"."""
    args = fit.settings.args
    user_changes = {}
    by_group: dict[str, dict[str, object]] = {}
    for key, value in changes.items():
        group, _, name = key.rpartition(".")
        name = _user_spelling(args, group, name)
        by_group.setdefault(group, {})[name] = value
        if group == SCHEDULER_GROUP:
            group = f"optimizers.0.{args.optimizers[0].spelling('scheduler')}"
        user_changes[f"{group}.{name}"] = value

    code = " and ".join(_as_code(group, values) for group, values in by_group.items())
    first_run = fit.is_resumed and not all(_resume_can_change(args, group) for group in by_group)
    return Fix(user_changes, note, python=code, first_run=first_run)


def _resume_can_change(args: LightningArgs, group: str) -> bool:
    """It keeps the callbacks, the module, its optimizers, and a loader that has saved its state."""
    if group == "dataloader":
        return not args.dataloader["stateful"]
    return group == "trainer"


def _user_spelling(args: LightningArgs, group: str, name: str) -> str:
    """The argument that the user has to change. A second name for it would be a conflict."""
    if name == "limit_train_batches" and args.trainer["overfit_batches"]:
        return "overfit_batches"  # which overrides the limit
    if group == "trainer":
        return args.trainer.spelling(name)
    if group == "checkpoint":
        return args.checkpoint.spelling(name)
    return name


def _as_code(group: str, values: Mapping[str, object]) -> str:
    if group == SCHEDULER_GROUP:
        return f"{values} in the lr_scheduler that configure_optimizers returns"
    arguments = ", ".join(f"{name}={value!r}" for name, value in values.items())
    return f"{_CLASSES[group]}({arguments})"


def save_at_epoch_ends(settings: Settings) -> dict[str, object]:
    """The changes that save at the end of every epoch, even one that max_steps cuts short."""
    return {
        **stop_other_triggers(settings, "every_n_epochs"),
        "checkpoint.every_n_epochs": 1,
        "checkpoint.save_on_train_epoch_end": True,
    }


def stop_other_triggers(settings: Settings, kept: str) -> dict[str, object]:
    """A ModelCheckpoint saves by step, by epoch or by the clock, and refuses two of them."""
    checkpoint = settings.saver.args
    return {f"checkpoint.{name}": None for name in TRIGGERS if name != kept and checkpoint[name]}


def save_every(fit: Fit, updates: int) -> Fix:
    """The fix that leaves a checkpoint to restart from, every so many updates."""
    settings = fit.settings
    checkpoint = settings.saver.args
    steps_per_update = sum(optimizer["repeats"] for optimizer in settings.optimizers)
    changes = stop_other_triggers(settings, "every_n_train_steps")
    changes["checkpoint.every_n_train_steps"] = updates * steps_per_update
    saves_every_chance = checkpoint["save_top_k"] and not checkpoint["monitor"]
    if not saves_every_chance and not checkpoint["save_last"]:
        changes["checkpoint.save_last"] = True
    if checkpoint["save_weights_only"]:
        changes["checkpoint.save_weights_only"] = False
    if not settings.args.trainer["enable_checkpointing"]:
        changes["trainer.enable_checkpointing"] = True
    return build_fix(fit, changes)


def count_in_epochs(plan: Plan) -> dict[str, object]:
    """The changes that run about as long without max_steps."""
    epochs = internals(plan).clock.value_at("epochs", plan.end.batches)
    return {"trainer.max_steps": -1, "trainer.max_epochs": max(1, math.ceil(epochs))}


def fixed_schedule_length(fit: Fit, steps: int | None = None) -> Fix:
    """The fix that stops reading estimated_stepping_batches."""
    length = "a fixed number of steps" if steps is None else f"{steps} steps"
    return Fix(
        {"module.reads_estimate": False},
        python=f"{length} as the schedule's length, in place of estimated_stepping_batches",
        cli_note=f"once the module sizes its schedule with {length}",
        first_run=fit.is_resumed,
    )


def in_first_run(fix: Fix) -> Fix:
    return attrs.evolve(fix, first_run=True)
