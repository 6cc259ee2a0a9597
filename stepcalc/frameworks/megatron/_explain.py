"""A Megatron plan in words: its table, its assumptions and its `explain()`."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc.frameworks.kit import Row
from stepcalc.frameworks.megatron._arguments import ASSUMPTIONS, RAMP, SCHEDULE
from stepcalc.frameworks.megatron._loop import Exit, PretrainCall
from stepcalc.frameworks.megatron._settings import Settings, model_parallel_size
from stepcalc.frameworks.megatron._versions import NEWEST, Release, VersionBehavior
from stepcalc.planning.formatting import format_division, format_totals
from stepcalc.planning.plan import Plan
from stepcalc.tables import pluralize

# explain() shows these flags even if they have their defaults.
_ALWAYS_SHOWN = ("min_lr", "lr_decay_style", "log_interval", "eval_iters")


def table_rows(call: PretrainCall, plan: Plan) -> Iterator[Row]:
    if call.exit:
        yield "exits", f"{format_stop(call)}, {_exit_cause(call)}"
    yield "processes", _format_processes(call.settings)
    if len({stage.running_size for stage in call.own_stages}) == 1:  # or the phases are listed
        yield "global batch", str(plan.batch_at(plan.start))
    if call.scheduler.optimizer_lr is not None:
        yield "lr schedule", _format_scheduler(call)


def format_stop(call: PretrainCall) -> str:
    return f"after step {call.stop_step:,} of {call.final_step:,}"


def _exit_cause(call: PretrainCall) -> str:
    if call.exit is Exit.BATCH_CHANGE:
        return f"where the global batch grows to {call.stages.at(call.stop_step).size:,}"
    if call.exit is Exit.DATA_PHASE:
        return "where the next phase of the data begins"
    return f"since exit_interval is {call.settings.args['exit_interval']:,}"


def _format_processes(settings: Settings) -> str:
    factors = [pluralize(settings.replicas, "replica")]
    for name, flag in (
        ("tensor", "tensor_model_parallel_size"),
        ("pipeline", "pipeline_model_parallel_size"),
        ("context", "context_parallel_size"),
    ):
        if settings.args[flag] > 1:
            factors.append(f"{settings.args[flag]:,} {name}")
    return f"{settings.world_size:,} = {' x '.join(factors)}"


def _format_scheduler(call: PretrainCall) -> str:
    scheduler = call.scheduler
    parts = []
    if scheduler.warmup:
        parts.append(f"warm-up {_format_until(call, scheduler.warmup)}")
    decay_end = _format_until(call, scheduler.decay_end)
    if scheduler.style == "constant":
        parts.append("constant")
    elif scheduler.style == "WSD" and scheduler.wsd_length is not None:
        decay_start = max(scheduler.warmup, scheduler.decay_end - scheduler.wsd_length)
        parts.append(f"stable {_format_until(call, decay_start)}")
        parts.append(f"{scheduler.wsd_style} {decay_end}")
    else:
        parts.append(f"{scheduler.style} {decay_end}")
    return ", ".join(parts)


def _format_until(call: PretrainCall, count: float) -> str:
    """A count of the scheduler as the step that reaches it, unless that lies before the launch."""
    if count <= call.scheduler.count:
        return f"to sample {count:,.0f}"
    return f"to step {call.first_step_counting(count):,}"


def list_assumptions(call: PretrainCall) -> Iterator[str]:
    settings = call.settings
    args = settings.args
    yield from _release_assumptions(settings.release)
    yield from _start_assumptions(call)
    if args["exit_duration_in_mins"]:
        minutes = _format_minutes(settings)
        yield f"exit_duration_in_mins={minutes} does not end the launch (see `stepcalc time`)"
    if args["eval_iters"] < 0:
        yield "eval_iters=-1 turns evaluation off, although some forks take it as the whole set"
    if args["dataloader_type"] == "external":
        yield (
            "the script's own loader gives full micro-batches, has a validation and a test set, "
            "and restores its own position"
        )
    if args[SCHEDULE] and args["train_iters"]:
        requested = args["train_iters"] * settings.global_batch_size
        if requested < call.final_samples:
            yield (
                f"one pass over the data has the run's {call.final_samples:,} samples: under a "
                f"batch schedule, Megatron asks its dataset for only {requested:,}"
            )
    for name, sentence in ASSUMPTIONS.items():
        if settings.flags.get(name):
            yield sentence


def _format_minutes(settings: Settings) -> str:
    minutes = settings.args["exit_duration_in_mins"]
    return f"{minutes:g}" if isinstance(minutes, float) else str(minutes)


def _release_assumptions(release: Release) -> Iterator[str]:
    if release.told_by:
        yield f"the rules of {release}, since later releases have no flag {release.told_by}"
    elif release.is_assumed:
        yield f"{release}, the newest that is tested, since no version was given"
    elif release.minor > NEWEST:
        yield f"{release} follows the rules of 0.{NEWEST}, the newest that is tested"


def _start_assumptions(call: PretrainCall) -> Iterator[str]:
    args = call.settings.args
    if call.loaded is None:
        if args["load"] and not args["finetune"]:
            yield "the run starts at step 0: the folder in load holds no checkpoint of it yet"
        return
    if args["load"] != call.loaded.settings.args["save"]:
        yield "the relaunch is given load, with the folder that holds this checkpoint"
    if args["dataloader_type"] == "cyclic":
        yield "the data position counts every pass of the cyclic loader"


def explain_rows(call: PretrainCall, plan: Plan) -> Iterator[Row]:
    settings = call.settings
    yield from settings.args.rows(*_ALWAYS_SHOWN)
    yield "replicas", _explain_replicas(settings)
    yield from _explain_batches(call)
    yield "train_iters", _explain_train_iters(settings)
    if call.final_step < settings.train_iters:
        yield "last step", f"{call.final_step:,}, by which train_samples are consumed"
    if call.exit:
        yield "exits", f"{format_stop(call)}, {_exit_cause(call)}"
    scheduler = call.scheduler
    yield (
        "scheduler",
        f"counts samples from {scheduler.count:,}: the warm-up ends at {scheduler.warmup:,.0f} "
        f"and the decay at {scheduler.decay_end:,}",
    )
    yield "total", format_totals(plan.end)
    for behavior in VersionBehavior:
        if behavior.last is not None and behavior in settings.release:
            yield f"up to 0.{behavior.last}", behavior.description


def _explain_replicas(settings: Settings) -> str:
    return format_division(
        settings.world_size,
        model_parallel_size(settings.args),
        result=settings.replicas,
        noun="data-parallel",
        cause="",
    )


def _explain_batches(call: PretrainCall) -> Iterator[Row]:
    """The first stage and the last. A ramp may have hundreds between them."""
    per_batch = call.settings.samples_per_batch
    stages = call.own_stages
    for stage in dict.fromkeys([stages[0], stages[-1]]):
        division = format_division(
            stage.size,
            per_batch,
            result=stage.running_size // per_batch,
            noun="micro-batches",
            cause="decrease_batch_size_if_needed",
        )
        yield f"from step {stage.step + 1:,}", division


def _explain_train_iters(settings: Settings) -> str:
    args = settings.args
    iterations = settings.train_iters
    if args["train_iters"]:
        return f"{iterations:,}, as given"
    if args[SCHEDULE]:
        return f"{iterations:,}, the first by which the schedule has consumed train_samples"
    if settings.follows_ramp:
        return f"{iterations:,}: those of {RAMP}, and the whole batches in the samples left"
    return format_division(
        args["train_samples"],
        settings.global_batch_size,
        result=iterations,
        noun="iterations",
        cause="only whole batches count",
    )
