"""What goes wrong when the Trainer resumes.

Throughout, `old` is the call that saved the checkpoint, and `new` is the one that loads it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import attrs

from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks.kit import Fix, build_finding
from stepcalc.frameworks.transformers._arguments import BATCH, ORDER_OPTIONS, SAMPLING
from stepcalc.frameworks.transformers._checks import build_fix, fix_last_window_defect
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._order import (
    SEEDED_ONCE,
    is_order_lost,
    is_racing,
    is_reshuffled,
    is_unseeded,
    ranks_disagree,
)
from stepcalc.frameworks.transformers._sections import SEEDABLE
from stepcalc.frameworks.transformers._versions import VersionBehavior
from stepcalc.planning.findings import Finding
from stepcalc.planning.rates import LRPhase, LRSchedule
from stepcalc.planning.results import Resume
from stepcalc.points import ALL, Array
from stepcalc.tables import pluralize

_LR_ARGUMENTS = ("lr_scheduler_type", "lr_scheduler_kwargs", "learning_rate")
_DATA_ARGUMENTS = (BATCH, ACCUMULATION, "dataloader_drop_last")
_SAMPLING_ARGUMENTS = (SAMPLING, "group_by_length")
_NOTICEABLE_LR_CHANGE = 0.01  # relative


def check_resume(old: TrainCall, new: TrainCall, resume: Resume) -> Iterator[Finding]:
    yield from _check_data(old, new, resume)
    yield from _check_reshuffle(old, new)
    yield from _check_uneven_readers(old, new)
    if new.updates_made:
        yield from _check_lr(old, new)
        yield from _check_ignored_intervals(old, new)
        yield from _check_ignored_arguments(new)
    yield from _check_total(new)
    yield from _check_lost_events(resume)
    yield from _check_repeated_events(new)


def _check_data(old: TrainCall, new: TrainCall, resume: Resume) -> Iterator[Finding]:
    if resume.repeated_samples:
        effect = f"{resume.repeated_samples:,} are read again"
    elif resume.unseen_samples:
        effect = f"{resume.unseen_samples:,} go unread"
    else:
        return
    stopped = old.data_position(new.start)
    message = (
        f"The run stopped at sample {stopped.sample:,} of epoch {stopped.epoch:,}, but the Trainer "
        f"takes step {new.start_step:,} to be sample {resume.first_sample:,} "
        f"of epoch {resume.epoch:,}, so {effect}."
    )
    if _step_mismatches_data(old, new.start, new.start_step):
        yield build_finding("resume-data", message, _fix_first_run(old))
    else:
        yield build_finding("resume-data", message, _fix_changed_data(old, new))


def _step_mismatches_data(old: TrainCall, tick: int, global_step: int) -> bool:
    """Whether the step misleads the Trainer about the data even if no argument changes."""
    epoch, updates_done = divmod(global_step, old.totals.updates_per_epoch)
    skipped = updates_done * old.config.accumulation
    sample = old.loader.samples_read(skipped) if skipped < old.loader.batches else 0
    stopped = old.data_position(tick)
    return sample != stopped.sample or (old.config.sized and epoch != stopped.epoch)


def _fix_first_run(old: TrainCall) -> Fix:
    if not old.config.sized:
        return Fix(
            note="none after a stream's first pass; "
            "give the dataset a length, or restore its position yourself"
        )
    if not old.loader.batches:
        return Fix(note="start afresh, since the first run's loader had no batch")
    if old.is_resumed:
        return Fix(
            note="none, since an earlier resume has moved the data; "
            "restore the loader's position yourself"
        )
    return attrs.evolve(fix_last_window_defect(old), first_run=True)


def _fix_changed_data(old: TrainCall, new: TrainCall) -> Fix:
    changes: dict[str, object] = {}
    if new.config.ignore_data_skip:
        changes["ignore_data_skip"] = False
    changes.update(_restore(old, new, _DATA_ARGUMENTS))
    changes.update(_restore_order(old, new))
    if not old.config.sized:  # a stream's epoch is as long as max_steps
        changes.update(_restore(old, new, ("max_steps",)))

    if old.config.world_size != new.config.world_size:
        return attrs.evolve(
            build_fix(new, {"world_size": old.config.world_size, **changes}),
            note="or ask transformers.resume_options for other ways",
            cli_note="or keep the global batch with --new-batch-size and --new-accumulation",
        )
    if not changes:
        return Fix(note="use more epochs, or a max_steps above the checkpoint's step")
    return build_fix(new, changes)


def _restore(old: TrainCall, new: TrainCall, names: tuple[str, ...]) -> dict[str, object]:
    """The old values of those of these arguments that the resume changed."""
    changes = {}
    for name in names:
        value = old.config.args.get(name)  # a tool's trainers may not all have it
        if value != new.config.args.get(name):
            changes[name] = dict(value) if isinstance(value, Mapping) else value
    return changes


def _restore_order(old: TrainCall, new: TrainCall) -> dict[str, object]:
    changes = _restore(old, new, (*ORDER_OPTIONS, *new.config.wrapper.data_arguments))
    if any(name in changes for name in _SAMPLING_ARGUMENTS):  # setting one resets the other
        given = old.config.args.given
        changes.update(
            {name: old.config.args[name] for name in _SAMPLING_ARGUMENTS if name in given}
        )
    return changes


def _check_reshuffle(old: TrainCall, new: TrainCall) -> Iterator[Finding]:
    if not is_reshuffled(old, new):
        return
    if is_order_lost(old, new):
        cause = _why_order_is_lost(old)
        fix = Fix(note="resume from a checkpoint at the end of an epoch")
    else:
        changes = _changes_to_keep_order(old, new)
        cause = "the resume changes what that order is drawn from"
        fix = build_fix(new, changes, "or make the change at the end of an epoch")

    stopped = old.data_position(new.start)
    size = new.loader.dataset_size
    remaining = size - new.data_position(new.start).sample
    expected = max(1, stopped.sample * remaining // size)
    message = (
        f"The rest of the epoch comes in another order than its first {stopped.sample:,} samples: "
        f"{cause}. Some are read again and others go unread. "
        f"How many depends on the seed; expect about {expected:,} of {size:,} to repeat."
    )
    yield build_finding("resume-data", message, fix)


def _why_order_is_lost(old: TrainCall) -> str:
    sampling = old.config.sampling
    if sampling == SEEDED_ONCE:
        return "each launch begins with the order of the first epoch"
    setting = sampling if sampling == "group_by_length" else f"{SEEDABLE}=False"
    return f"under {setting} the Trainer cannot draw that order again"


def _changes_to_keep_order(old: TrainCall, new: TrainCall) -> dict[str, object]:
    changes = _restore_order(old, new)
    if not is_unseeded(old.config):
        return changes
    # Such an order depends on the layout of the batches, and on what drew random numbers before.
    changes.update(_restore(old, new, (BATCH, ACCUMULATION, "eval_on_start")))
    if old.config.world_size != new.config.world_size:
        changes["world_size"] = old.config.world_size
    return changes


def _check_uneven_readers(old: TrainCall, new: TrainCall) -> Iterator[Finding]:
    if is_racing(old, new):
        message = (
            "Under dataloader_in_order=False the batches that were read need not be those that the "
            "resume skips, so a few may be read again or go unread, as the workers' timing decides."
        )
        fix = Fix({"dataloader_in_order": True}, first_run=True)
        yield build_finding("resume-data", message, fix)
    if ranks_disagree(old, new):
        message = (
            "The added processes find no random state in the checkpoint, so under group_by_length "
            "they shuffle each new epoch differently from the others. Samples then repeat and go "
            "unread in every epoch; how many depends on the seed."
        )
        note = "copy the checkpoint's rng_state_0.pth to rng_state_N.pth for each added process"
        yield build_finding("resume-data", message, Fix(note=note))


def _check_lr(old: TrainCall, new: TrainCall) -> Iterator[Finding]:
    step = new.start_step
    restored = new.checkpoint.scheduler
    if restored is None:
        if step and new.config.scheduler_type != "constant":
            message = (
                f"The checkpoint has no optimizer or scheduler, so at step {step:,} the schedule "
                f"starts again and the learning rate goes from {_next_two_lrs(old, step)[0]:.4g} "
                f"to {_next_two_lrs(new, step)[0]:.4g}."
            )
            fix = Fix({"save_only_model": False}, first_run=True)
            yield build_finding("resume-lr", message, fix)
    elif old.lr_curve != new.lr_curve:
        old_lrs = _next_two_lrs(old, step)
        new_lrs = _next_two_lrs(new, step)
        jumps = abs(new_lrs - old_lrs) > _NOTICEABLE_LR_CHANGE * old_lrs
        message = (
            f"The schedule is built again, for {pluralize(new.totals.steps, 'step')} where it had "
            f"{old.totals.steps:,}: one update keeps the saved learning rate "
            f"{restored.current_lr:.4g}, and the next uses {new_lrs[1]:.4g} "
            f"in place of {old_lrs[1]:.4g}."
        )
        yield build_finding("resume-lr", message, _fix_lr(old, new), serious=bool(jumps.any()))


def _next_two_lrs(call: TrainCall, global_step: int) -> Array:
    """What the call's scheduler gives the two updates after this step."""
    schedule = LRSchedule(ALL, [LRPhase(0, call.lr_curve)])
    return schedule.used(range(global_step, global_step + 2))


def _fix_lr(old: TrainCall, new: TrainCall) -> Fix:
    total = old.totals.steps
    if new.start_step >= total:
        return Fix(
            note="load the weights into a new run, with its own warm-up, "
            "in place of resume_from_checkpoint"
        )
    changes = _restore(old, new, _LR_ARGUMENTS)
    if new.totals.steps != total:
        changes["max_steps"] = total
    if new.config.warmup.steps(total) != old.scheduler.warmup:
        for name in (old.config.warmup.argument, new.config.warmup.argument):
            changes[name] = old.config.args[name]
    return build_fix(new, changes)


def _check_ignored_intervals(old: TrainCall, new: TrainCall) -> Iterator[Finding]:
    for old_trigger, trigger in zip(old.config.triggers, new.config.triggers):
        asked = trigger.resolve(new.totals.steps)
        used = new.intervals[trigger.event]
        if trigger.strategy != "steps" or asked == used:
            continue
        name = trigger.interval_argument
        message = (
            f"The arguments come to {name}={asked}, but the checkpoint's {used:,} overrides that."
        )
        fix = Fix({name: used}, f"or set {name} to {asked} in trainer_state.json")
        was_changed = trigger.interval != old_trigger.interval  # or else it is a ratio
        yield build_finding("resume-ignored", message, fix, serious=was_changed)


def _check_ignored_arguments(new: TrainCall) -> Iterator[Finding]:
    config = new.config
    if config.engine_scheduler is None and new.peak_lr != config.learning_rate:
        message = (
            f"learning_rate={config.learning_rate} is ignored: "
            f"the scheduler comes back with {new.peak_lr}."
        )
        fix = Fix({"learning_rate": new.peak_lr}, "or load the weights into a new run")
        yield build_finding("resume-ignored", message, fix)
    if new.batch_size != config.batch_size:
        behavior = VersionBehavior.BATCH_FROM_CHECKPOINT
        message = (
            f"{config.args.spelling(BATCH)}={config.batch_size} is ignored: "
            f"in {config.release} {behavior.description}."
        )
        fix = build_fix(new, {BATCH: new.batch_size}, f"or transformers {behavior.until} or later")
        yield build_finding("resume-ignored", message, fix)


def _check_total(new: TrainCall) -> Iterator[Finding]:
    step = new.start_step
    total = new.totals.steps
    if step >= total and new.updates_made:
        message = (
            f"Step {step:,} has reached the total of {total:,}, "
            "yet the Trainer makes one more update."
        )
        fix = Fix({"max_steps": step + 1}, "or more; or do not resume")
        yield build_finding("resume-progress", message, fix)
    elif new.end > new.start and new.last_step < total:
        message = (
            "The resumed epoch loses an update, "
            f"so the run ends at step {new.last_step:,} of {total:,}."
        )
        since = VersionBehavior.RESUMES_IN_PLACE.since
        fix = Fix(note=f"use transformers {since} or later, or resume from the end of an epoch")
        yield build_finding("resume-progress", message, fix)


def _check_lost_events(resume: Resume) -> Iterator[Finding]:
    """A save at an epoch's last update comes before that epoch's own log and evaluation."""
    for name in ("log", "validation"):
        pending = resume.before.events[name].count_up_to(resume.before.start)
        made_up = resume.plan.events[name].count_up_to(resume.plan.start)
        if pending > made_up:
            message = (
                f"The checkpoint was written before the {name} that ends its epoch, "
                "which never happens now."
            )
            fix = Fix({"save_strategy": "epoch"}, first_run=True)
            yield build_finding("resume-progress", message, fix)


def _check_repeated_events(new: TrainCall) -> Iterator[Finding]:
    skipped = new.layout.skipped_batches
    has_epoch_events = "epoch" in (new.config.evaluation.strategy, new.config.saving.strategy)
    if new.empty_epochs and skipped and has_epoch_events:
        message = (
            f"The Trainer skips {skipped:,} batches where a pass has {new.loader.batches:,}, "
            f"so an epoch ends at once and repeats its events of step {new.start_step:,}."
        )
        yield build_finding("resume-progress", message, Fix({"ignore_data_skip": True}))
