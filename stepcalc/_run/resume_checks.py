"""The findings about a resume itself. Those about the rest of the run are in checks.py."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc._run.explain import update_reaching
from stepcalc._run.fixes import NEW_LR, Fixes
from stepcalc._run.resolved import ResolvedRun
from stepcalc.model.data import Batch
from stepcalc.model.run import Change
from stepcalc.planning.findings import Finding, Fix, build_finding
from stepcalc.planning.plan import internals
from stepcalc.planning.results import Resume
from stepcalc.tables import pluralize

_MAX_LR_JUMP = 0.01  # as a share of the learning rate before the resume


def check_resume(resolved: ResolvedRun, change: Change, resume: Resume) -> Iterator[Finding]:
    """`resolved` is the run after the change."""
    yield from _check_data_position(resolved, change, resume)
    yield from _check_replaced_phases(change, resume)
    for name, old_schedule in internals(resume.before).lr_schedules.items():
        new_lr = resume.plan.lr(resume.plan.start, name)
        if name in change.lr:
            old_lr = old_schedule.lr_at(change.at)
            yield from _check_lr_jump(name, change, old_lr=old_lr, new_lr=new_lr)
        elif change.length:
            yield from _check_finished_curve(name, resolved, resume)


def _check_data_position(
    resolved: ResolvedRun, change: Change, resume: Resume
) -> Iterator[Finding]:
    if resume.repeated_samples:
        message = (
            "The checkpoint is inside an accumulation window, "
            f"so the run goes back by {pluralize(resume.repeated_samples, 'sample')}."
        )
        yield build_finding("resume-data", message, Fixes(resolved, resume.plan).save_on_updates())

    if resume.unseen_samples:
        unseen = pluralize(resume.unseen_samples, "more sample")
        message = f"The change leaves {unseen} of this epoch unread."
        if change.batch:
            fix = Fix({"batch": None}, "and change the batch when the epoch has ended")
        else:  # a new length has moved a batch phase that starts at a share of it
            fix = Fix(note="start the batch phases at whole epochs, or drop no samples")
        yield build_finding("resume-data", message, fix)

    if resume.skip_batches is None:
        sample = f"sample {resume.first_sample:,}"
        message = f"No whole number of batches of the new size reaches {sample}."
        fix = Fix(
            note="start the loader at first_sample, as PlanSampler does",
            cli_note=f"start the loader at {sample}, and not by skipping batches",
        )
        yield build_finding("resume-data", message, fix, serious=False)


def _check_replaced_phases(change: Change, resume: Resume) -> Iterator[Finding]:
    origin = internals(resume.before).origin
    final_size = origin.global_size(resume.before.end.batches)
    if isinstance(change.batch, Batch) and final_size != origin.global_size(change.at):
        message = (
            "The new batch also replaces the phases to come, "
            f"which would have reached {final_size:,} samples."
        )
        fix = Fix(
            note="give batch as phases or a ramp, counted from the original start",
            cli_note="keep the batch until its last phase has begun",
        )
        yield build_finding("resume-ignored", message, fix, serious=False)


def _check_lr_jump(name: str, change: Change, *, old_lr: float, new_lr: float) -> Iterator[Finding]:
    if abs(new_lr - old_lr) > _MAX_LR_JUMP * old_lr:
        message = f"The learning rate of {name!r} jumps from {old_lr:.4g} to {new_lr:.4g}."
        other_lrs = {other: lr for other, lr in change.lr.items() if other != name}
        fix = Fix({"lr": other_lrs or None}, "so that the learning rate goes on from its value")
        yield build_finding("resume-lr", message, fix, serious=False)


def _check_finished_curve(name: str, resolved: ResolvedRun, resume: Resume) -> Iterator[Finding]:
    """Warn if a longer run adds updates after the curve has ended."""
    phase = resolved.lrs[name].phases[-1]
    if phase.curve.end is None:
        return
    final_update = update_reaching(
        resolved, phase, max(phase.curve.end, phase.curve.last_warmup_end)
    )
    if final_update is None:
        return
    if final_update <= resume.before.end.updates < resume.plan.end.updates:
        last_lr = resume.plan.lr(resume.plan.end, name)
        message = (
            f"The curve of {name!r} ends at update {final_update:,}, "
            f"so the added updates keep the learning rate {last_lr:.4g}."
        )
        yield build_finding("resume-lr", message, NEW_LR)
