"""What goes wrong when axolotl resumes, beyond what does in the Trainer.

Throughout, `old` saved the checkpoint, and `new` loads it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import attrs

from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks.axolotl._arguments import (
    BATCH,
    DATA_OPTIONS,
    OWN_SCHEDULERS,
    SCHEDULE_OPTIONS,
)
from stepcalc.frameworks.kit import Fix, build_finding
from stepcalc.frameworks.transformers._arguments import SAMPLING
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.planning.findings import Finding, fix_data
from stepcalc.tables import pluralize

if TYPE_CHECKING:
    from stepcalc.frameworks.axolotl._launch import AxolotlLaunch

_WARMUP_KEYS = ("warmup_steps", "warmup_ratio")
_EVAL_KEYS = ("eval_steps", "evals_per_epoch", "eval_strategy")

# The Trainer's arguments that a fix may bring back, and the keys that axolotl derives each from.
_SOURCES = {
    ACCUMULATION: (ACCUMULATION, "batch_size"),
    SAMPLING: ("curriculum_sampling", "group_by_length"),
    "dataloader_drop_last": ("dataloader_drop_last", "sample_packing"),
    "eval_on_start": _EVAL_KEYS,
    "lr_scheduler_type": (),  # these two are among the schedule's keys, which come back together
    "lr_scheduler_kwargs": (),
}
_INTERVAL_SOURCES = {
    "logging_steps": ("logging_steps",),
    "eval_steps": _EVAL_KEYS,
    "save_steps": ("save_steps", "saves_per_epoch"),
}


def adapt_finding(finding: Finding, old: AxolotlLaunch, new: AxolotlLaunch) -> Finding:
    """One of the Trainer's findings, with a fix that brings back axolotl's own keys."""
    fix = fix_data(finding)
    if fix.first_run:
        return finding
    changes = {key: value for key, value in fix.changes.items() if key not in _SOURCES}
    for key in fix.changes:
        changes.update(_restore(old, new, _SOURCES.get(key, ())))
    if finding.code == "resume-lr" and not fix.note:
        changes.update(_restore(old, new, SCHEDULE_OPTIONS))
    if "max_steps" in changes and finding.code == "resume-lr":
        changes["warmup_steps"] = old.trainer_config().warmup.steps(int(str(changes["max_steps"])))
    finding = attrs.evolve(finding, fix=attrs.evolve(fix, changes=changes))

    # axolotl derives intervals from the run's length, so they may change with no key of their own.
    sources = [key for interval in changes for key in _INTERVAL_SOURCES.get(interval, ())]
    if finding.code == "resume-ignored" and sources and not _restore(old, new, sources):
        return attrs.evolve(finding, severity="note")
    return finding


def _restore(old: AxolotlLaunch, new: AxolotlLaunch, keys: Iterable[str]) -> dict[str, object]:
    """The old values of those of these keys that the resume changed. None leaves one out."""
    changes: dict[str, object] = {}
    for key in keys:
        value = old.args[key]
        if value == new.args[key]:
            continue
        if key not in old.args.given:
            value = None
        changes[key] = dict(value) if isinstance(value, Mapping) else value
    return changes


def check_saved_schedule(old: TrainCall, new: TrainCall) -> Iterator[Finding]:
    """rex and one_cycle come back as they were saved, whatever the new length and warm-up."""
    saved = new.scheduler
    if saved.kind not in OWN_SCHEDULERS or not new.updates_made:
        return
    built = new.config.wrapper.scheduler(new.config.scheduler(new.totals.steps), None)
    new_run = "load the weights into a new run"
    if built.total != saved.total:
        message = (
            f"The {saved.kind!r} schedule keeps the {pluralize(saved.total, 'step')} that it was "
            f"saved with, but the run now has {built.total:,}, so "
        )
        if built.total > saved.total:
            message += f"the last {built.total - saved.total:,} train at the minimum rate."
        else:
            message += "the rate does not finish its decay."
        fix = Fix({"max_steps": saved.total}, f"or {new_run}")
        if new.start_step >= saved.total:
            fix = Fix(note=f"{new_run}, with its own warm-up")
        yield build_finding("resume-lr", message, fix)
    elif attrs.evolve(built, lr=saved.lr) != saved:
        message = f"The {saved.kind!r} schedule keeps the warm-up and shape that it was saved with."
        yield build_finding("resume-ignored", message, Fix(note=f"{new_run} to change those"))


def check_same_data(old: AxolotlLaunch, new: AxolotlLaunch) -> Iterator[Finding]:
    if old.data == new.data:
        return
    old_count = old.data.count
    new_count = new.data.count
    if old_count == new_count and old.data.packing == new.data.packing:
        return
    unit = "bins" if new.data.packing else "rows"
    message = (
        f"The resume prepares the data anew, as {new_count:,} {unit} where there were "
        f"{old_count:,}, so it is no longer in the order that the Trainer skips by."
    )
    fix = Fix(_restore(old, new, [BATCH, *DATA_OPTIONS]), "or load the weights into a new run")
    yield build_finding("resume-data", message, fix)
