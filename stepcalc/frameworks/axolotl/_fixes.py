"""The Trainer's fixes, as changes that axolotl accepts."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks.axolotl._arguments import BATCH
from stepcalc.frameworks.axolotl._validation import model_parallel_size
from stepcalc.frameworks.kit import Arguments, Fix
from stepcalc.planning.findings import Finding, fix_data

# Setting the first key works only without the others, which axolotl would refuse or prefer.
_RIVALS = {
    ACCUMULATION: ("batch_size",),
    "warmup_steps": ("warmup_ratio",),
    "save_steps": ("saves_per_epoch", "save_strategy"),
    "save_strategy": ("saves_per_epoch", "save_steps"),
    "eval_steps": ("evals_per_epoch", "eval_strategy"),
    "eval_strategy": ("evals_per_epoch", "eval_steps"),
}

# The Trainer's arguments that axolotl has no key for, each with another way.
_OTHER_WAYS = {
    "ignore_data_skip": "resume with the first run's batch, or load the weights into a new run",
    "logging_strategy": "lower logging_steps, also in the checkpoint's trainer_state.json",
}


def translate_fix(args: Arguments, fix: Fix) -> Fix:
    """`fix` already has axolotl's names for the keys that it shares with the Trainer."""
    for key, note in _OTHER_WAYS.items():
        if key in fix.changes:
            return Fix(note=note)
    if args["sample_packing"] and fix.changes == {"dataloader_drop_last": False}:
        return Fix(
            note=f"use a smaller {BATCH} or fewer devices, since packing drops a short batch"
        )
    if "world_size" in fix.changes and fix.changes["world_size"] and model_parallel_size(args) > 1:
        devices = fix.changes["world_size"]
        return Fix(note=f"resume with the first run's batch, on {devices} data-parallel devices")

    changes = dict(fix.changes) if fix.first_run else _without_rivals(args, fix.changes)
    spelt = {args.spelling(key): value for key, value in changes.items()}
    return attrs.evolve(fix, changes=spelt)


def without_first_save(args: Arguments, finding: Finding) -> Finding:
    """No cadence can line an evaluation up with the save after step 1."""
    if finding.code != "save-without-validation" or not args["save_first_step"]:
        return finding
    fix = fix_data(finding)
    changes = {**fix.changes, "save_first_step": None}
    return attrs.evolve(finding, fix=attrs.evolve(fix, changes=changes))


def _without_rivals(args: Arguments, changes: Mapping[str, object]) -> dict[str, object]:
    complete = dict(changes)
    for key, value in changes.items():
        if value is None:
            continue
        for rival in _RIVALS.get(key, ()):
            if rival in args.given:
                complete.setdefault(rival, None)
    return complete
