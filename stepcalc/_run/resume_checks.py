"""The findings about a resume itself. Those about the rest of the run are in checks.py."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator

from stepcalc._math.divisors import largest_divisor
from stepcalc._run.explain import update_reaching
from stepcalc._run.fixes import NEW_LR, Fixes
from stepcalc._run.lr_schedule import SWA_SCHEDULER, always_ends_with_run
from stepcalc._run.resolved import ResolvedRun, resolve_change
from stepcalc.errors import StepcalcError
from stepcalc.model.run import Change, changes_batch
from stepcalc.planning.findings import Finding, Fix, build_finding
from stepcalc.planning.results import Resume
from stepcalc.tables import join_truncated, pluralize

_MAX_LR_JUMP = 0.01  # as a share of the learning rate before the resume


def check_resume(
    resume: Resume, *, change: Change, old: ResolvedRun, new: ResolvedRun
) -> Iterator[Finding]:
    """`old` and `new` are the run before and after the change."""
    yield from _check_data_position(resume, change, old=old, new=new)
    yield from _check_replaced_phases(change, old=old, new=new)
    yield from _check_moved_batches(change, new)
    for name, old_lr in old.lrs.items():
        # Its first learning rate may have come from a later resume, which a change replaces.
        if not old_lr.phases or old_lr.phases[0].start > change.at:
            continue
        if name in change.lr:
            yield from _check_lr_jump(name, change, old=old, new=new)
        elif change.length:
            yield from _check_finished_curve(name, new, resume)


def _check_data_position(
    resume: Resume, change: Change, *, old: ResolvedRun, new: ResolvedRun
) -> Iterator[Finding]:
    if resume.repeated_samples:
        message = (
            "The checkpoint is inside an accumulation window, "
            f"so the run goes back by {pluralize(resume.repeated_samples, 'sample')}."
        )
        yield build_finding("resume-data", message, Fixes(new, resume.plan).save_on_updates())

    reaches_epoch_end = resume.plan.end.epoch > resume.before.start.epoch
    if resume.unseen_samples and reaches_epoch_end:
        unseen = pluralize(resume.unseen_samples, "more sample")
        message = f"The change leaves {unseen} of this epoch unread."
        may_move_phases = change.length and old.layout.phases_to_come(change.at)
        if changes_batch(change) and not may_move_phases:
            argument = "batch" if change.batch else "replicas"
            fix = Fix({argument: None}, f"and change the {argument} when the epoch has ended")
        else:  # a new length moves a batch phase that starts at a share of it
            fix = Fix(note="change the batch only at whole epochs, or drop no samples")
        yield build_finding("resume-data", message, fix)

    if resume.skip_batches is None:
        sample = f"sample {resume.first_sample:,}"
        message = f"No whole number of batches of the new size reaches {sample}."
        fix = Fix(
            note="start the loader at first_sample, as PlanSampler does",
            cli_note=f"start the loader at {sample}, and not by skipping batches",
        )
        yield build_finding("resume-data", message, fix, serious=False)


def _check_replaced_phases(
    change: Change, *, old: ResolvedRun, new: ResolvedRun
) -> Iterator[Finding]:
    """Warn if a new batch drops phases that the run would have reached, and brings none."""
    if not change.batch or new.layout.phases_to_come(change.at):
        return
    if change.length and old.layout.phases_to_come(change.at):
        with contextlib.suppress(StepcalcError):  # the old batch may not suit the new length
            old = resolve_change(old.run, Change(at=change.at, length=change.length), old)
    dropped = [phase for phase in old.layout.phases_to_come(change.at) if phase.at < old.clock.end]
    if not dropped:
        return

    last_batch = dropped[-1].batch
    size = pluralize(last_batch.global_size, "sample")
    if last_batch.sequence_length:
        size += f" of {pluralize(last_batch.sequence_length, 'token')}"
    message = (
        f"The new batch also replaces {pluralize(len(dropped), 'phase')} still to come, "
        f"which would have reached {size}."
    )
    fix = Fix(
        note="give batch as phases or a ramp, counted from the original start",
        cli_note="keep the batch until its last phase has begun",
    )
    current = old.batch_at(change.at)
    replicas = new.batch_at(change.at).replicas
    if replicas != current.replicas and new.batch_at(change.at).micro == current.micro:
        fix = Fix({"batch": None, "replicas": replicas}, "which keeps every phase")
    yield build_finding("resume-ignored", message, fix)


def _check_moved_batches(change: Change, new: ResolvedRun) -> Iterator[Finding]:
    """Warn if no accumulation gives a phase its global batch size on the new replicas."""
    if not change.replicas:
        return
    ranges = new.layout.phase_ranges(change.at, new.clock.end)
    ticks = [start for _, start, stop in ranges if start < stop]
    wanted = {tick: new.batches.written_batch_at(tick) for tick in ticks}
    sizes = [(batch.global_size, new.batch_at(tick).global_size) for tick, batch in wanted.items()]
    changed = [f"{old:,} to {size:,}" for old, size in dict.fromkeys(sizes) if old != size]
    if not changed:
        return

    message = (
        f"No accumulation keeps every global batch on {pluralize(change.replicas, 'replica')}, "
        f"so it goes from {join_truncated(changed)} samples."
    )
    # Replicas keep a batch if they divide its micro-batches.
    micro_batches = [batch.global_size // batch.micro for batch in new.batches.written_batches()]
    fewer = largest_divisor(functools.reduce(math.gcd, micro_batches), change.replicas)
    yield build_finding("resume-batch", message, Fix({"replicas": fewer}, "which keeps them all"))


def _check_lr_jump(
    name: str, change: Change, *, old: ResolvedRun, new: ResolvedRun
) -> Iterator[Finding]:
    old_lr = old.lrs[name].schedule.lr_at(change.at)
    new_lr = new.lrs[name].schedule.lr_at(change.at)
    if abs(new_lr - old_lr) <= _MAX_LR_JUMP * old_lr:
        return
    message = f"The learning rate of {name!r} jumps from {old_lr:.4g} to {new_lr:.4g}."
    if change.length and not _has_curve_for_longer_run(name, change, new):
        fix = Fix(note=f"start the new learning rate at {old_lr:.4g}, unless you mean it to jump")
    else:
        other_lrs = {other: lr for other, lr in change.lr.items() if other != name}
        fix = Fix({"lr": other_lrs or None}, "so that the learning rate goes on from its value")
    yield build_finding("resume-lr", message, fix, serious=False)


def _has_curve_for_longer_run(name: str, change: Change, resolved: ResolvedRun) -> bool:
    """Whether the curve that the change replaces would have lasted to any new end."""
    phases = [phase for phase in resolved.lrs[name].phases[-3:] if phase.event != SWA_SCHEDULER]
    replaced = phases[-2]
    if replaced.curve.end is None:
        return True
    now = resolved.clock.value_at(replaced.axis, change.at)
    return always_ends_with_run(replaced.scheduler.curve) and now < replaced.curve.end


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
