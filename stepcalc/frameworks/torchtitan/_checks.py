"""The findings about one launch."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc.frameworks.kit import Fix, build_finding, checks
from stepcalc.frameworks.torchtitan._arguments import PIPELINE, PIPELINE_BATCHES, REPEAT, STEPS
from stepcalc.frameworks.torchtitan._loop import TrainCall
from stepcalc.frameworks.torchtitan._settings import Settings
from stepcalc.planning.findings import Finding
from stepcalc.planning.formatting import format_lr
from stepcalc.planning.plan import Plan
from stepcalc.tables import pluralize


def check_call(call: TrainCall, plan: Plan) -> Iterator[Finding]:
    settings = call.settings
    yield from checks.unread_settings(settings.args.unread)
    if call.runs_out_of_data:
        yield _data_runs_out(call)
    if call.stop_step == call.start.step:
        if not call.runs_out_of_data:
            yield from checks.empty_run(plan, Fix(note=f"raise {STEPS} above {call.start.step:,}"))
        return
    yield from _check_pipeline(settings)
    yield from _check_warmup(call)
    yield from _check_decay(call)
    yield from _check_schedule_length(call, plan)
    yield from _check_saves(call)


def _data_runs_out(call: TrainCall) -> Finding:
    settings = call.settings
    message = f"The data runs out after step {call.stop_step:,} of {settings.steps:,}"
    if settings.saves:
        message += ", and the run then ends normally, with no final checkpoint"
    note = f"or {STEPS}={call.stop_step}" if call.stop_step > call.start.step else ""
    return build_finding("limit-overridden", f"{message}.", Fix({REPEAT: True}, note))


def _check_pipeline(settings: Settings) -> Iterator[Finding]:
    count = settings.args.get(PIPELINE_BATCHES, 1)
    if count > 1 and settings.args[PIPELINE] == 1:
        message = (
            f"{PIPELINE_BATCHES}={count} is ignored without a pipeline, "
            f"so an update has {pluralize(settings.batch.accumulation, 'batch')}."
        )
        fix = Fix(
            {PIPELINE_BATCHES: None}, f"and size the batch with {settings.release.global_batch}"
        )
        yield build_finding("setting-overridden", message, fix)


def _check_warmup(call: TrainCall) -> Iterator[Finding]:
    settings = call.settings
    key = settings.scheduler_key("warmup_steps")
    steps = min(settings.steps, call.scheduler.total)
    if settings.args[key] < steps or steps == 1:
        return
    source = "" if key in settings.args.given else " by default"
    message = (
        f"The warm-up has {pluralize(settings.args[key], 'step')}{source} and the run has "
        f"{steps:,}, so the learning rate only rises and never decays."
    )
    yield build_finding("warmup-exceeds-run", message, Fix({key: steps // 10}))


def _check_decay(call: TrainCall) -> Iterator[Finding]:
    scheduler = call.scheduler
    key = call.settings.scheduler_key("decay_ratio")
    ratio = call.settings.args[key]
    if ratio and scheduler.decay and scheduler.decay < round(scheduler.total * ratio):
        message = (
            f"{key}={ratio} overlaps the warm-up, so the decay is cut to "
            f"{pluralize(scheduler.decay, 'step')} and there is no plateau."
        )
        yield build_finding("setting-overridden", message, Fix({key: None}), serious=False)


def _check_schedule_length(call: TrainCall, plan: Plan) -> Iterator[Finding]:
    settings = call.settings
    scheduler = call.scheduler
    key = settings.scheduler_key("total_steps")
    if settings.args[key] in (None, settings.steps) or not scheduler.decay:
        return
    lengths = f"The schedule has {scheduler.total:,} steps and the run {settings.steps:,}"
    last_lr = format_lr(plan.lr(plan.end))
    is_serious = True
    if scheduler.total > settings.steps:
        effect = f"it stops at a learning rate of {last_lr}, before the decay is over"
        is_serious = False  # that is what total_steps is for
    elif scheduler.holds_last_lr:
        steps = pluralize(settings.steps - scheduler.total, "step")
        effect = f"the learning rate stays at {format_lr(scheduler.floor)} for the last {steps}"
        is_serious = scheduler.floor == 0
    elif scheduler.shape == "cosine":
        effect = f"the cosine climbs again after its end, and stops at {last_lr}"
    else:
        direction = "goes negative" if plan.lr(plan.end) < 0 else "falls below its floor"
        effect = f"the learning rate {direction}, down to {last_lr}"
    message = f"{lengths}, so {effect}."
    yield build_finding("schedule-length", message, Fix({key: None}), serious=is_serious)


def _check_saves(call: TrainCall) -> Iterator[Finding]:
    settings = call.settings
    release = settings.release
    if not settings.args[release.saves]:
        message = f"Nothing is saved, since {release.saves} is off."
        fix = Fix({release.saves: True}, "unless the weights are not needed")
        yield build_finding("no-final-checkpoint", message, fix, serious=False)
    key = settings.checkpoint_key("last_save_model_only")
    if settings.saves and settings.args[key] and not call.runs_out_of_data:
        message = (
            f"The checkpoint at step {settings.steps:,} holds only the model, "
            "so the finished run can be neither extended nor launched again in that folder."
        )
        yield build_finding("weights-only-checkpoint", message, Fix({key: False}), serious=False)
