"""The findings about a resume itself."""

from __future__ import annotations

import math
from collections.abc import Iterator

from stepcalc.frameworks.kit import Fix, build_finding
from stepcalc.frameworks.megatron._arguments import OVERRIDE, USE_CHECKPOINT
from stepcalc.frameworks.megatron._fixes import build_fix, override_flags
from stepcalc.frameworks.megatron._loop import PretrainCall
from stepcalc.frameworks.megatron._scheduler import (
    build_scheduler,
    describe_changes,
    other_way_to_new_lr,
)
from stepcalc.planning.findings import Finding
from stepcalc.planning.formatting import format_lr
from stepcalc.planning.results import Resume

_LR_JUMP = 0.05  # a smaller relative change at the resume draws no finding


def check_resume(old: PretrainCall, new: PretrainCall, resume: Resume) -> Iterator[Finding]:
    if new.continued is None:
        yield _restarted_run(new, resume)
        return
    yield from _moved_end(old, new)
    if new.scheduler.optimizer_lr is None or old.scheduler.optimizer_lr is None:
        return
    if new.loads_scheduler:
        yield from _ignored_lr(new)
        yield from _ignored_schedule(new)
        yield from _lr_jump(new, resume)
    else:
        yield _restarted_scheduler(new, resume)


def _restarted_run(call: PretrainCall, resume: Resume) -> Finding:
    message = (
        f"finetune loads only the weights, so the run starts again: at step 0, not "
        f"{resume.before.start.global_step:,}, with the first sample and a new warm-up."
    )
    note = "unless a new run is meant"
    changes = {"finetune": None, "no_load_optim": None}
    fix = build_fix(call, changes, note=note, otherwise=f"leave out finetune, {note}")
    return build_finding("resume-progress", message, fix)


def _restarted_scheduler(call: PretrainCall, resume: Resume) -> Finding:
    message = (
        f"no_load_optim restarts the learning rate's schedule at step {call.start_step:,}: "
        f"it goes on at {format_lr(resume.plan.lr(resume.plan.start))}, "
        f"not {format_lr(resume.before.lr(resume.before.start))}."
    )
    advice = "size the warm-up and the decay for the rest of the run alone"
    fix = build_fix(call, {"no_load_optim": None}, note=f"or {advice}", otherwise=advice)
    return build_finding("resume-lr", message, fix)


def _moved_end(old: PretrainCall, new: PretrainCall) -> Iterator[Finding]:
    """Megatron divides train_samples by the batch size as if that size had always held."""
    settings = new.settings
    wanted = settings.args["train_samples"]
    stage = new.stages.all[-1]
    is_plain = len(settings.levels) == 1 and stage.running_size == stage.size
    if not wanted or not is_plain or wanted <= new.start_samples:
        return
    slack = max(stage.size, old.stages.all[-1].size)
    is_near_wanted = abs(new.final_samples - wanted) < stage.size
    is_as_before = abs(new.final_samples - old.final_samples) < slack
    if is_near_wanted or is_as_before:
        return

    message = (
        f"Megatron sets train_iters to {settings.train_iters:,}, as if every batch had been "
        f"{stage.size:,}. So the run ends after {new.final_samples:,} samples, not {wanted:,}."
    )
    steps = new.start_step + (wanted - new.start_samples) // stage.size
    samples = steps * stage.size
    decay_samples = settings.args["lr_decay_samples"] or wanted
    advice = f"to end there, give train_samples={samples} and lr_decay_samples={decay_samples}"
    if wanted != old.settings.args["train_samples"]:  # it may already have been raised for this
        yield build_finding("resume-progress", message, Fix(note=advice), serious=False)
        return
    changes = {"train_samples": samples, "lr_decay_samples": decay_samples}
    note = f"which ends it at step {steps:,} with the same decay"
    fix = build_fix(new, changes, note=note, otherwise=advice)
    yield build_finding("resume-progress", message, fix)


def _ignored_lr(call: PretrainCall) -> Iterator[Finding]:
    args = call.settings.args
    in_force = {"lr": call.scheduler.optimizer_lr, "min_lr": call.scheduler.optimizer_min_lr}
    ignored = {name: value for name, value in in_force.items() if args[name] != value}
    if ignored:
        given = " and ".join(f"{name}={args[name]:g}" for name in ignored)
        message = (
            f"{call.settings.release} ignores {given}, even with {OVERRIDE}: the optimizer's "
            "saved parameter groups bring back the old value."
        )
        note = f"or {other_way_to_new_lr(call.settings, call.start_samples)}"
        fix = build_fix(call, ignored, note=note, otherwise=f"keep the old value, {note}")
        yield build_finding("resume-ignored", message, fix)


def _ignored_schedule(call: PretrainCall) -> Iterator[Finding]:
    if not call.settings.args[USE_CHECKPOINT]:
        return
    changes = describe_changes(call.scheduler, build_scheduler(call.settings))
    for field in ("lr", "min_lr", "run_samples"):  # these have their own finding, or move no lr
        changes.pop(field, None)
    if changes:
        message = (
            f"The flags change {' and '.join(changes.values())}, "
            f"but {USE_CHECKPOINT} keeps the saved schedule."
        )
        fix = Fix(override_flags(call), "if the new one is meant")
        yield build_finding("resume-ignored", message, fix)


def _lr_jump(call: PretrainCall, resume: Resume) -> Iterator[Finding]:
    before = resume.before.lr(resume.before.start)
    after = resume.plan.lr(resume.plan.start)
    if call.stop_step == call.start_step or math.isclose(before, after, rel_tol=_LR_JUMP):
        return
    assert call.loaded and call.loaded.scheduler
    if call.scheduler.rescale != call.loaded.scheduler.rescale:  # a jump is what that is for
        return
    message = (
        f"The learning rate jumps from {format_lr(before)} to {format_lr(after)} at the resume: "
        "the new schedule is read as if it had held from the start."
    )
    note = "if that is not meant, keep the samples of the warm-up and the decay as they were"
    yield build_finding("resume-lr", message, Fix(note=note))
