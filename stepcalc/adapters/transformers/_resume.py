"""The plan of a live `train()` that has loaded a checkpoint.

A checkpoint does not hold the arguments that saved it. So the earlier launch is taken to be this
one, but for what the loaded state shows. Any other change is known only by its effects: a jump in
the data, or in the learning rate.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from stepcalc.adapters.transformers._live_run import LiveRun, LRSource, changed
from stepcalc.frameworks import transformers
from stepcalc.frameworks.transformers._plan import trainer_origin
from stepcalc.planning.findings import Finding, Fix, build_finding
from stepcalc.planning.plan import Plan, with_assumptions, with_findings
from stepcalc.planning.results import Resume

_INTERVALS = ("logging_steps", "eval_steps", "save_steps")
_NOTICEABLE_LR_CHANGE = 0.01  # relative


def plan_resumed(run: LiveRun, plan_launch: Callable[[object], Plan]) -> Plan:
    """`plan_launch` plans some arguments on this run's data."""
    earlier = _plan_earlier_launch(run, plan_launch)
    checkpoint = {name: getattr(run.state, name, None) for name in ("global_step", *_INTERVALS)}
    resume = transformers.resume(earlier, checkpoint, args=run.args)

    # These two kinds compare the launches, so they stand only if the earlier one is the real one.
    findings = [finding for finding in resume.defects if finding.code != "resume-lr"]
    data_jump = list(_check_data_jump(run, earlier, resume))
    if data_jump:
        findings = [finding for finding in findings if finding.code != "resume-data"]
    findings += data_jump
    findings += _check_lr_jump(run)

    past = f"the {run.state.global_step:,} steps before the checkpoint had batches like these"
    return with_assumptions(with_findings(resume.plan, findings), [past])


def _plan_earlier_launch(run: LiveRun, plan_launch: Callable[[object], Plan]) -> Plan:
    args = _earlier_arguments(run)
    first_batch_size = getattr(run.state, "train_batch_size", None)  # which resumes do not update
    if run.is_sized and first_batch_size not in (None, run.args.train_batch_size):
        plan = plan_launch(changed(args, per_device_train_batch_size=first_batch_size))
        if math.isclose(_planned_epoch(plan, run), run.state.epoch):
            return plan
    return plan_launch(args)


def _earlier_arguments(run: LiveRun) -> Any:
    state = run.state
    changes: dict[str, object] = {
        "max_steps": max(state.max_steps, state.global_step),
        "save_only_model": _scheduler_starts_again(run),
        "load_best_model_at_end": False,  # it would hold the old intervals to the new strategies
    }
    for name in _INTERVALS:
        is_ratio = 0 < (getattr(run.args, name) or 0) < 1
        if getattr(state, name, 0) > 0 and not is_ratio:
            changes[name] = getattr(state, name)
    if run.lr_source is LRSource.ARGUMENTS:
        changes["learning_rate"] = run.scheduler.base_lrs[0]
    return changed(run.args, **changes)


def _scheduler_starts_again(run: LiveRun) -> bool:
    follows_a_metric = hasattr(run.scheduler, "patience")  # it may have had no reason to step
    is_at_start = getattr(run.scheduler, "last_epoch", None) == 0
    return is_at_start and not follows_a_metric and run.lr_source is not LRSource.BACKEND


def _planned_epoch(earlier: Plan, run: LiveRun) -> float:
    call = trainer_origin(earlier, "Preflight").call
    return call.state_epoch(call.updates.first_tick_at(run.state.global_step))


def _check_data_jump(run: LiveRun, earlier: Plan, resume: Resume) -> Iterator[Finding]:
    """Report a checkpoint whose epoch is an update or more from where this launch would save it."""
    call = trainer_origin(resume.plan, "Preflight").call
    if not run.is_sized or not call.loader.batches:
        return
    saved_epoch = run.state.epoch
    if abs(saved_epoch - _planned_epoch(earlier, run)) * call.totals.updates_per_epoch < 1:
        return
    size = call.loader.dataset_size
    new_epoch = resume.epoch + resume.first_sample / size
    jump = round((new_epoch - saved_epoch) * size)
    if abs(jump) < call.global_batch_size:
        return
    effect = "go unread" if jump > 0 else "are read again"
    message = (
        f"The run stopped at epoch {saved_epoch:,.4g}, but the Trainer takes step "
        f"{run.state.global_step:,} to be epoch {new_epoch:,.4g}, "
        f"so about {abs(jump):,} samples {effect}."
    )
    fix = Fix(note="keep the data and the global batch of the run that saved the checkpoint")
    yield build_finding("resume-data", message, fix)


def _check_lr_jump(run: LiveRun) -> Iterator[Finding]:
    step = run.state.global_step
    if _scheduler_starts_again(run):
        if run.lr_source is LRSource.SCRIPT or run.args.lr_scheduler_type != "constant":
            message = (
                f"The checkpoint has no optimizer or scheduler, so at step {step:,} the schedule "
                f"starts again, from the learning rate {run.lr:.4g}."
            )
            fix = Fix({"save_only_model": False}, first_run=True)
            yield build_finding("resume-lr", message, fix)
    elif run.lr_source is LRSource.ARGUMENTS:
        scheduler = run.scheduler
        new_lr = scheduler.base_lrs[0] * scheduler.lr_lambdas[0](scheduler.last_epoch)
        if abs(new_lr - run.lr) > _NOTICEABLE_LR_CHANGE * run.lr:
            message = (
                f"The schedule is built again, for {run.state.max_steps:,} steps: at step {step:,} "
                f"it has the learning rate {new_lr:.4g}, where the checkpoint has {run.lr:.4g}."
            )
            note = "keep the length and the schedule of the run that saved the checkpoint"
            fix = Fix(note=f"{note}, or load the weights into a new run")
            yield build_finding("resume-lr", message, fix)
