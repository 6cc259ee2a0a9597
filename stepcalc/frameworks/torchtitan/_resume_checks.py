"""The findings about a resume itself."""

from __future__ import annotations

import math
from collections.abc import Iterator

from stepcalc.frameworks.kit import Fix, build_finding
from stepcalc.frameworks.torchtitan._arguments import STEPS
from stepcalc.frameworks.torchtitan._loop import TrainCall
from stepcalc.frameworks.torchtitan._settings import Settings, pipeline_batches
from stepcalc.planning.findings import Finding
from stepcalc.planning.formatting import format_lr
from stepcalc.planning.results import Resume
from stepcalc.tables import pluralize

_LR_JUMP = 0.05  # a smaller relative change at the resume draws no finding


def check_resume(old: TrainCall, new: TrainCall, resume: Resume) -> Iterator[Finding]:
    if new.stop_step == new.start.step:
        return
    yield from _check_data(old.settings, new.settings, resume)
    yield from _check_batch(old.settings, new.settings, resume)
    yield from _check_ignored_lr(new)
    if "lr_scheduler" in new.settings.checkpoint("exclude_from_loading"):
        yield _restarted_schedule(new)
    else:
        yield from _check_lr_jump(old, new, resume)


def _without(settings: Settings, *states: str) -> dict[str, object]:
    """The change that loads these states after all."""
    key = settings.checkpoint_key("exclude_from_loading")
    return {key: [state for state in settings.args[key] if state not in states] or None}


def _check_data(old: Settings, new: Settings, resume: Resume) -> Iterator[Finding]:
    if not resume.repeated_samples:
        return
    message = (
        "The loader is not loaded, so the data starts again and "
        f"{pluralize(resume.repeated_samples, 'sequence')} are read a second time."
    )
    fix = Fix(_without(new, "dataloader"))
    if new.batch.replicas != old.batch.replicas:
        fix = Fix(note=f"go on with {pluralize(old.batch.replicas, 'replica')}, or with new data")
    yield build_finding("resume-data", message, fix)


def _tokens_per_update(settings: Settings) -> int:
    assert settings.batch.sequence_length is not None
    return settings.batch.global_size * settings.batch.sequence_length


def _check_batch(old: Settings, new: Settings, resume: Resume) -> Iterator[Finding]:
    before = _tokens_per_update(old)
    after = _tokens_per_update(new)
    if before == after:
        return
    release = new.release
    message = (
        f"An update has {after:,} tokens in place of {before:,}, and {STEPS} still counts updates: "
        f"the run ends after {resume.plan.end.tokens:,} tokens."
    )
    key = release.global_batch
    is_meant = (
        new.args[key] != old.args[key] or new.batch.sequence_length != old.batch.sequence_length
    )
    size = before if release.counts_tokens else old.batch.global_size
    smallest = new.args[release.micro_batch] * new.batch.replicas * pipeline_batches(new.args)
    fix = Fix(note=f"size {STEPS} and the schedule for the new batch")
    if not is_meant and size % smallest == 0:
        fix = Fix({key: size})
    yield build_finding("resume-batch", message, fix, serious=not is_meant)


def _check_ignored_lr(new: TrainCall) -> Iterator[Finding]:
    key = new.settings.release.lr
    given = new.settings.args[key]
    if given != new.scheduler.peak:
        message = (
            f"{key}={given} is ignored: the scheduler restores its peak of "
            f"{format_lr(new.scheduler.peak)} from the checkpoint."
        )
        note = "or exclude lr_scheduler from loading, which starts its warm-up again"
        yield build_finding("resume-ignored", message, Fix({key: new.scheduler.peak}, note))


def _restarted_schedule(new: TrainCall) -> Finding:
    message = (
        f"The scheduler is not loaded, so its schedule starts again at step {new.start.step:,}, "
        f"and the run has {new.stop_step - new.start.step:,} of its {new.scheduler.total:,} steps."
    )
    changes = _without(new.settings, "lr_scheduler", "optimizer")
    if new.scheduler.crashes_by(new.stop_step):  # the loaded one would get past its end
        changes[new.settings.scheduler_key("total_steps")] = None
    return build_finding("resume-lr", message, Fix(changes, "unless a new schedule is meant"))


def _check_lr_jump(old: TrainCall, new: TrainCall, resume: Resume) -> Iterator[Finding]:
    second_update = new.start.step + 1
    if new.stop_step <= second_update or new.scheduler == old.scheduler:
        return
    first_lr, second_lr = resume.plan.lrs(steps=slice(2)).tolist()
    old_lr = old.scheduler.lr_at(old.scheduler_count(second_update))
    if math.isclose(second_lr, old_lr, rel_tol=_LR_JUMP):
        return
    message = (
        f"The first update uses the stored learning rate, {format_lr(first_lr)}, and the second "
        f"jumps to {format_lr(second_lr)}, since the schedule is laid out anew."
    )
    fix = Fix(note="keep the schedule's keys as they were, unless the jump is meant")
    total_key = new.settings.scheduler_key("total_steps")
    if new.scheduler.total != old.scheduler.total:
        fix = Fix(note=f"give a run that may be extended a decay_ratio, or its final {total_key}")
    yield build_finding("resume-lr", message, fix, serious=new.scheduler.peak == old.scheduler.peak)
