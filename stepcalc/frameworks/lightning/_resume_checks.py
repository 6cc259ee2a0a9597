"""The findings that say how a resumed fit departs from an unbroken run."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from stepcalc.frameworks.kit import Fix, build_finding
from stepcalc.frameworks.lightning._checkpoint_state import CheckpointState
from stepcalc.frameworks.lightning._checks import SCHEDULER_EVENT
from stepcalc.frameworks.lightning._epoch_groups import (
    ActiveScheduler,
    EpochGroup,
    scheduled_accumulation,
)
from stepcalc.frameworks.lightning._fixes import (
    build_fix,
    count_in_epochs,
    fixed_schedule_length,
    in_first_run,
    save_at_epoch_ends,
)
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._order import (
    STATEFUL_DISTRIBUTED,
    Order,
    sample_order,
    why_order_is_lost,
)
from stepcalc.frameworks.lightning._resume import ignores_loader_state
from stepcalc.frameworks.lightning._savers import Hook
from stepcalc.frameworks.lightning._settings import Settings
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import event_ticks
from stepcalc.planning.results import Resume
from stepcalc.points import NEVER
from stepcalc.tables import pluralize

_STEP_PLATEAU_BY_HAND = Fix(
    note="step the plateau scheduler in on_validation_epoch_end, and leave it out of optimizers",
    cli_note="step the plateau scheduler in on_validation_epoch_end, in place of lr_scheduler",
)


@attrs.frozen(kw_only=True, repr=False)
class _Restart:
    """Both sides of a resume that runs something."""

    old_fit: Fit
    saved: CheckpointState
    new_fit: Fit
    resume: Resume

    @property
    def old(self) -> Settings:
        return self.old_fit.settings

    @property
    def new(self) -> Settings:
        return self.new_fit.settings

    @property
    def first(self) -> EpochGroup:
        return self.new_fit.groups[0]

    @property
    def runs_extra_batch(self) -> bool:
        """Whether a batch runs past the end of its epoch."""
        return self.first.batches > 0 and self.first.batch_idx >= self.new.num_training_batches

    @property
    def saved_between_windows(self) -> bool:
        saved = self.saved
        return saved.is_last_batch or saved.epoch_batches % saved.accumulation == 0

    def missed_events(self, name: str) -> int:
        """How many fewer of these follow the save, at its own tick, than in an unbroken run."""
        unbroken = event_ticks(self.resume.before, name).count(self.saved.tick)
        resumed = event_ticks(self.resume.plan, name).count(self.saved.tick)
        return int(unbroken - resumed)

    def clean_resume(self) -> Fix:
        """Lightning resumes cleanly only from a whole epoch's end, and with no max_steps."""
        if self.new.epoch_is_endless:
            return Fix(
                note="give the stream epochs with limit_train_batches, and save at their ends"
            )
        has_max_steps = self.new.max_steps < NEVER
        saved_at_epoch_end = self.saved.hook is Hook.EPOCH_END
        in_epochs = count_in_epochs(self.resume.plan)
        if has_max_steps and saved_at_epoch_end and self.saved.is_last_batch:
            return build_fix(self.new_fit, in_epochs)
        if saved_at_epoch_end and not has_max_steps and self.old.max_steps == NEVER:
            return Fix(note="let each epoch end with an update")  # nothing else is left to change

        changes = {}
        if not saved_at_epoch_end:
            changes.update(save_at_epoch_ends(self.old))
        if has_max_steps or saved_at_epoch_end:
            changes.update(in_epochs)
        note = "and resume without max_steps" if has_max_steps else ""
        return in_first_run(build_fix(self.old_fit, changes, note))


def check_resume(
    resume: Resume, *, old_fit: Fit, saved: CheckpointState, new_fit: Fit
) -> Iterator[Finding]:
    if not new_fit.groups:  # its plan reports that nothing runs
        return
    restart = _Restart(old_fit=old_fit, saved=saved, new_fit=new_fit, resume=resume)
    yield from _check_data(restart)
    for message in _progress_warnings(restart):
        yield build_finding("resume-progress", message, restart.clean_resume())
    for message in _progress_notes(restart):
        yield build_finding("resume-progress", message, restart.clean_resume(), serious=False)
    yield from _check_scheduler_steps(restart)
    yield from _check_dropped_scheduler(restart)
    yield from _check_changed_estimate(restart)
    yield from _check_ignored_state(restart)


def _check_data(restart: _Restart) -> Iterator[Finding]:
    resume = restart.resume
    saved = restart.saved
    cause = _why_samples_move(restart)
    if resume.repeated_samples or resume.unseen_samples or cause:
        message = (
            f"After {pluralize(saved.epoch_batches, 'batch')} of epoch {saved.epoch:,}, training "
            f"goes on at sample {resume.first_sample:,} of epoch {resume.epoch:,}"
        )
        if cause:
            expected = _expected_repeats(restart)
            message += (
                f", in another order: {cause}. Some samples are read again and others go unread. "
                f"How many depends on the seed; expect about {expected:,} to repeat."
            )
        else:
            repeated = pluralize(resume.repeated_samples, "sample")
            message += f": {repeated} repeated, {resume.unseen_samples:,} unseen."
        fix = _stateful_loader_fix(restart) or restart.clean_resume()
        yield build_finding("resume-data", message, fix)

    if restart.old.automatic and not restart.saved_between_windows:
        lost = pluralize(saved.epoch_batches % saved.accumulation, "batch")
        message = (
            f"The checkpoint is inside an accumulation window, so the gradients of {lost} are lost."
        )
        yield build_finding("resume-data", message, restart.clean_resume())


def _why_samples_move(restart: _Restart) -> str | None:
    """Why the rest of a begun epoch comes in another order, if it does."""
    saved = restart.saved
    first = restart.first
    if not (first.batches and saved.batches_read and first.first_epoch == saved.epoch):
        return None
    return why_order_is_lost(restart.old, restart.new, saved.epoch)


def _expected_repeats(restart: _Restart) -> int:
    first = restart.first
    loader = restart.new.loader
    read_before = restart.old.loader.samples_read(restart.saved.batches_read)
    stop = loader.samples_read(first.loader_position + first.batches)
    read_after = stop - loader.samples_read(first.loader_position)
    return max(1, read_before * read_after // (loader.dataset_size or 1))


def _stateful_loader_fix(restart: _Restart) -> Fix | None:
    """Such a loader goes on exactly in the middle of a sized epoch that has not changed."""
    old = restart.old
    new = restart.new
    loader = old.args.dataloader
    is_unchanged = old.loader == new.loader and old.num_training_batches == new.num_training_batches
    if not is_unchanged or not loader["sized"] or old.args.module["reads_estimate"]:
        return None
    if restart.saved.is_last_batch or restart.saved.epoch_is_over:
        return None

    changes: dict[str, object] = {"dataloader.stateful": True}
    parts = "torchdata's StatefulDataLoader"
    order = sample_order(old)
    if order is Order.BY_EPOCH:
        if loader["num_workers"] or (
            loader["stateful"] and loader["sampler"] == STATEFUL_DISTRIBUTED
        ):
            return None
        changes["dataloader.sampler"] = STATEFUL_DISTRIBUTED
        parts += f" with its {STATEFUL_DISTRIBUTED}"
    elif order is Order.BY_GLOBAL_STATE and loader["sampler"]:
        if loader["sampler"] != "RandomSampler" or loader["num_samples"]:
            return None  # the user's own sampler would have to save its state
        changes.update({"dataloader.sampler": None, "dataloader.shuffle": True})
        parts += " with shuffle=True"
    elif loader["stateful"]:
        return None
    return Fix(changes, python=parts, cli_note=f"once training reads from {parts}", first_run=True)


def _progress_warnings(restart: _Restart) -> Iterator[str]:
    saved = restart.saved
    first = restart.first
    epoch = first.first_epoch
    lost_epochs = first.progress.processed - epoch
    if lost_epochs > 0 and restart.resume.plan.end.global_step < restart.new.max_steps:
        yield (
            "With max_steps set, a resume enters a finished epoch again and counts it twice "
            f"against max_epochs, so the run ends {pluralize(lost_epochs, 'epoch')} short."
        )
    if restart.runs_extra_batch:
        yield (
            f"Epoch {epoch:,} is over, but one more batch runs in it, "
            f"with batch_idx {first.batch_idx:,}."
        )
    if epoch > saved.epoch and not first.batches:
        yield f"The stateful loader comes back used up, so epoch {epoch:,} has no batch."

    unbroken_step = saved.logged_step
    if restart.saved_between_windows and not saved.epoch_is_over:
        unbroken_step += 1  # the save came before its window was counted
    if restart.new_fit.logged_step != unbroken_step:
        yield (
            f"The logged step goes on from {restart.new_fit.logged_step:,}, "
            f"where an unbroken run has {unbroken_step:,}."
        )


def _progress_notes(restart: _Restart) -> Iterator[str]:
    saved = restart.saved
    first = restart.first
    missed = " and ".join(name for name in ("log", "validation") if restart.missed_events(name) > 0)
    if missed:
        yield f"It skips the {missed} due just after the save at step {saved.global_step:,}."
    if first.first_epoch > saved.epoch and first.progress.started == saved.progress.started:
        yield (
            f"The end hook of epoch {saved.epoch:,} and the start hook of the next are skipped, "
            "and later checkpoints hold epoch counters that are out of step."
        )
    saves = restart.resume.plan.events["checkpoint"]
    if saves and saves[0].step == saved.global_step:
        yield f"Step {saved.global_step:,} is saved a second time."


def _check_scheduler_steps(restart: _Restart) -> Iterator[Finding]:
    first = restart.first
    scheduler = restart.new.optimizers[0]["scheduler"]
    if not scheduler or not restart.new.automatic or first.scheduler is ActiveScheduler.DROPPED:
        return
    by_epoch = scheduler["interval"] == "epoch"
    on_plateau = scheduler["reduce_on_plateau"]

    missed = restart.missed_events(SCHEDULER_EVENT)
    if by_epoch and first.epochs_until_due(scheduler["frequency"]) == 0:
        finishes_reentered_epoch = first.reentered and first.has_last_batch and first.batches > 0
        if restart.runs_extra_batch:
            if not on_plateau:  # it counts as a last batch, so the scheduler steps again
                missed -= 1
        elif on_plateau and finishes_reentered_epoch:  # such an epoch has no plateau step
            missed += 1
    if not missed:
        return

    comparison = "fewer" if missed > 0 else "more"
    message = (
        f"After step {restart.saved.global_step:,}, the scheduler makes "
        f"{pluralize(abs(missed), 'step')} {comparison} than in an unbroken run."
    )
    # A plateau scheduler steps after the epoch's save, so no checkpoint has that step.
    fix = _STEP_PLATEAU_BY_HAND if on_plateau and by_epoch else restart.clean_resume()
    yield build_finding("resume-lr", message, fix)


def _check_dropped_scheduler(restart: _Restart) -> Iterator[Finding]:
    batches = sum(
        group.end - group.start
        for group in restart.new_fit.groups
        if group.scheduler is ActiveScheduler.DROPPED
    )
    if not batches or not restart.new.automatic:
        return
    message = (
        "SWA has dropped the scheduler and makes SWALR only as an epoch starts, "
        f"so none steps for {pluralize(batches, 'batch')}."
    )
    old_start = restart.old.swa_epochs.start
    if restart.new.swa_epochs.start > old_start:  # a share of a max_epochs that was raised
        fix = build_fix(restart.new_fit, {"swa.swa_epoch_start": old_start + 1})
    else:
        fix = restart.clean_resume()
    yield build_finding("resume-lr", message, fix)


def _check_changed_estimate(restart: _Restart) -> Iterator[Finding]:
    old_estimate = restart.old.estimated_stepping_batches
    new_estimate = restart.new.estimated_stepping_batches
    if restart.new.args.module["reads_estimate"] and new_estimate != old_estimate:
        message = (
            f"estimated_stepping_batches goes from {old_estimate:,} to {new_estimate:,}: a "
            "scheduler that saves its length keeps the old one, and any other makes the learning "
            "rate jump."
        )
        yield build_finding("resume-lr", message, fixed_schedule_length(restart.new_fit))


def _check_ignored_state(restart: _Restart) -> Iterator[Finding]:
    saved = restart.saved
    first = restart.first
    scheduled = scheduled_accumulation(restart.new, first.first_epoch)
    if first.batches and first.accumulation != scheduled and not first.updates_batch_norm:
        message = (
            "The accumulation scheduler waits for the next epoch's start, so "
            f"{pluralize(first.batches, 'batch')} run in windows of {first.accumulation:,}, "
            f"not {scheduled:,}."
        )
        yield build_finding("resume-ignored", message, restart.clean_resume())

    goes_on_mid_epoch = first.reentered and not saved.is_last_batch
    if saved.loader_state and goes_on_mid_epoch and ignores_loader_state(restart.new):
        message = (
            "Reading estimated_stepping_batches starts the loader before the checkpoint is loaded, "
            f"so its saved position, after {pluralize(saved.loader_state, 'batch')}, is ignored."
        )
        fix = fixed_schedule_length(restart.new_fit, restart.resume.plan.end.updates)
        yield build_finding("resume-ignored", message, fix)
