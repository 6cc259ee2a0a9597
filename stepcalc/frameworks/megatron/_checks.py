"""The findings for one launch."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc.frameworks.kit import Fix, build_finding, checks
from stepcalc.frameworks.megatron._arguments import RAMP, SCHEDULE
from stepcalc.frameworks.megatron._explain import format_stop
from stepcalc.frameworks.megatron._fixes import build_fix
from stepcalc.frameworks.megatron._loop import (
    Exit,
    PretrainCall,
    batch_flag,
    can_run,
    is_batch_change,
    next_exit,
)
from stepcalc.frameworks.megatron._lr_checks import check_scheduler
from stepcalc.frameworks.megatron._versions import VersionBehavior
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan
from stepcalc.tables import pluralize


def check_call(call: PretrainCall, plan: Plan) -> Iterator[Finding]:
    yield from checks.unread_settings(call.settings.args.unread)
    yield from _empty_run(call, plan)
    yield from _ignored_ramp(call)
    yield from _decreased_batch(call)
    yield from _early_exit(call)
    yield from _later_failure(call)
    yield from check_scheduler(call)
    yield from _validation_without_data(call)
    yield from _saving(call)


def _empty_run(call: PretrainCall, plan: Plan) -> Iterator[Finding]:
    settings = call.settings
    if call.loaded is None:
        fix = Fix({"train_samples": settings.global_batch_size}, "which is one batch, or more")
    else:
        fix = Fix(note=f"the run is finished; to go on, raise train_{settings.unit}")
    yield from checks.empty_run(plan, fix)


def _ignored_ramp(call: PretrainCall) -> Iterator[Finding]:
    settings = call.settings
    if settings.args[RAMP] and not settings.follows_ramp:
        message = (
            f"{settings.release} accepts {RAMP} and ignores it: the run starts with a batch of "
            f"{settings.levels[0].size:,}, not {settings.args[RAMP][0]:,}."
        )
        note = f"and give any ramp as {SCHEDULE}; if you run 0.17 or older, name that release"
        yield build_finding("setting-overridden", message, Fix({RAMP: None}, note))


def _decreased_batch(call: PretrainCall) -> Iterator[Finding]:
    """The length and the schedule are still sized by the batch that was asked for."""
    stage = call.stages.all[-1]
    if stage.running_size == stage.size or not call.settings.args["decrease_batch_size_if_needed"]:
        return
    message = (
        f"decrease_batch_size_if_needed runs batches of {stage.running_size:,}, but Megatron sizes "
        f"the run and its decay for {stage.size:,}: it reads "
        f"{1 - stage.running_size / stage.size:.1%} fewer samples than they count on."
    )
    advice = f"give a global_batch_size that {call.settings.samples_per_batch:,} divides"
    fix = build_fix(call, {"global_batch_size": stage.running_size}, otherwise=advice)
    serious = checks.is_noticeable(stage.size - stage.running_size, stage.size)
    yield build_finding("dropped-samples", message, fix, serious=serious)


def _early_exit(call: PretrainCall) -> Iterator[Finding]:
    settings = call.settings
    if call.exit is None:
        return
    if call.exit is Exit.BATCH_CHANGE:
        launches = len(_later_batch_changes(call))
        message = (
            f"The job saves and exits with status 0 {format_stop(call)}, as {settings.release} "
            "does whenever the batch size changes. A job scheduler takes that for a finished run."
        )
        note = (
            "relaunch it with load set to the save folder until it is finished: the schedule has "
            f"{pluralize(launches, 'such exit')} from here on"
        )
        yield build_finding("limit-overridden", message, Fix(note=note))
        return

    flag = call.exit.value
    saves = bool(settings.args["save"])
    if call.stop_step == call.final_step:
        message = f"{flag} exits {format_stop(call)}, before the final validation and test."
        note = "or relaunch it to run them"
    elif saves:
        message = f"{flag} makes the job save and exit with status 0 {format_stop(call)}."
        note = "or relaunch it with load set to the save folder"
    else:
        message = f"{flag} makes the job exit {format_stop(call)}, and nothing is saved."
        note = "or give save, so that a relaunch can go on"
    is_cut_short = call.stop_step < call.final_step and not saves
    fix = Fix(note="relaunch it with the next phase's data")
    if call.exit is Exit.INTERVAL:
        fix = build_fix(call, {flag: None}, note=note, otherwise=f"raise {flag}, {note}")
    yield build_finding("limit-overridden", message, fix, serious=is_cut_short)


def _later_batch_changes(call: PretrainCall) -> list[int]:
    stages = call.stages.all
    return [
        stage.step
        for previous, stage in zip(stages, stages[1:])
        if stage.step < call.final_step and is_batch_change(call.settings, previous, stage)
    ]


def _later_failure(call: PretrainCall) -> Iterator[Finding]:
    """Megatron checks a batch size only when it gets there, which may be weeks away."""
    settings = call.settings
    stages = call.stages.all
    for previous, stage in zip(stages, stages[1:]):
        if not call.stop_step <= stage.step < call.final_step:
            continue
        exit_step, _ = next_exit(settings, after=stage.step - 1)
        if not can_run(settings, stage):
            problem = f"is no multiple of {settings.samples_per_batch:,}, a micro-batch per replica"
        elif stage.size < previous.size and exit_step != stage.step:  # a new launch may shrink it
            problem = f"is smaller than the {previous.size:,} before it"
        else:
            continue
        message = (
            f"A later launch on these processes fails after step {stage.step:,}: "
            f"its batch of {stage.size:,} {problem}."
        )
        note = (
            f"give {batch_flag(settings)} sizes that only grow, "
            f"in multiples of {settings.samples_per_batch:,}"
        )
        yield build_finding("limit-overridden", message, Fix(note=note))
        return


def _validation_without_data(call: PretrainCall) -> Iterator[Finding]:
    settings = call.settings
    tries = VersionBehavior.VALIDATES_WITHOUT_DATA in settings.release and settings.evaluates
    if tries and not settings.validates:
        cause = (
            "valid_data_path is missing" if settings.args["train_data_path"] else "split has none"
        )
        message = (
            f"There is no validation data, since {cause}, but {settings.release} tries to validate "
            "all the same. The job is likely to fail there."
        )
        changes = {"eval_iters": 0, "full_validation": None}
        fix = build_fix(call, changes, note="or give it data", otherwise="give it data")
        yield build_finding("never-fires", message, fix)


def _saving(call: PretrainCall) -> Iterator[Finding]:
    args = call.settings.args
    if args["save_interval"] and not args["save"]:
        message = (
            f"save_interval={args['save_interval']} has no effect: without save, nothing is saved."
        )
        fix = build_fix(
            call, {"save": "checkpoints"}, note="or another folder", otherwise="give save"
        )
        yield build_finding("setting-overridden", message, fix)
    if args["save"] and args["no_save_optim"]:
        message = (
            "With no_save_optim, no checkpoint holds the optimizer or its scheduler, not even the "
            "last. A resume fails, or with no_load_optim starts the learning rate's schedule again."
        )
        fix = Fix({"no_save_optim": None}, "unless you need only the weights")
        yield build_finding("no-final-checkpoint", message, fix)
