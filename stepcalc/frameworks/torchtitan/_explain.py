"""A torchtitan plan in words: its table's rows, its assumptions and `explain()`."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc.frameworks.kit import Row
from stepcalc.frameworks.torchtitan._arguments import (
    CONTEXT,
    LOG_FREQ,
    NO_CUDA_GRAPHS,
    OTHER_OPTIMIZERS,
    PIPELINE,
    STEPS,
    TENSOR,
)
from stepcalc.frameworks.torchtitan._loop import TrainCall
from stepcalc.frameworks.torchtitan._settings import Settings, model_parallel_size
from stepcalc.planning.formatting import format_batch, format_lr
from stepcalc.planning.plan import Plan
from stepcalc.tables import pluralize


def table_rows(call: TrainCall, plan: Plan) -> Iterator[Row]:
    settings = call.settings
    yield "batch", format_batch(settings.batch)
    if model_parallel_size(settings.args) > 1:
        yield "processes", _describe_replicas(settings)
    if call.runs_out_of_data:
        yield "stop", f"the data runs out after step {call.stop_step:,} of {settings.steps:,}"
    elif settings.dataset_size:
        passes = plan.end.samples / settings.dataset_size
        yield "data", f"{passes:,.2f} passes over {pluralize(settings.dataset_size, 'sequence')}"


def _describe_replicas(settings: Settings) -> str:
    args = settings.args
    degrees = f"tensor {args[TENSOR]} x pipeline {args[PIPELINE]} x context {args[CONTEXT]}"
    replicas = pluralize(settings.batch.replicas, "replica")
    return f"{settings.world_size:,} / ({degrees}) = {replicas}"


def explain_rows(call: TrainCall, plan: Plan) -> Iterator[Row]:
    settings = call.settings
    release = settings.release
    yield from settings.args.rows(
        STEPS,
        release.micro_batch,
        release.global_batch,
        release.sequence_length,
        release.lr,
        settings.scheduler_key("warmup_steps"),
        LOG_FREQ,
    )
    yield "processes", _describe_replicas(settings)
    yield "batch", format_batch(settings.batch)

    steps = call.stop_step - call.start.step
    batches = pluralize(plan.end.batches - plan.start.batches, "batch")
    cause = "until the data runs out" if call.runs_out_of_data else f"up to {STEPS}"
    yield (
        "length",
        f"{pluralize(steps, 'step')} {cause} x {settings.batch.accumulation} = {batches}",
    )

    scheduler = call.scheduler
    plateau = scheduler.total - scheduler.warmup - scheduler.decay
    yield (
        "learning rate",
        f"{scheduler.warmup:,} steps up, {plateau:,} at {format_lr(scheduler.peak)}, and "
        f"{scheduler.decay:,} of {scheduler.shape} decay towards {format_lr(scheduler.floor)}",
    )


def list_assumptions(call: TrainCall) -> Iterator[str]:
    settings = call.settings
    args = settings.args
    release = settings.release
    if settings.is_release_assumed:
        yield f"{release}, since no release was given"
    if settings.batch.sequence_length != args[release.sequence_length]:
        yield f"a sample is all of {release.micro_batch}, since that holds no whole sequences"
    if not settings.repeats_data and settings.dataset_size is None:
        yield "the data outlasts the run, although it does not repeat"
    if args.get(OTHER_OPTIMIZERS):
        yield "the rates are the first optimizer's; the others follow the same curve"
    if args[release.validates] and args.get(NO_CUDA_GRAPHS) is False:
        yield "no CUDA graphs are used; with them it also validates until they are warm"
    if args[release.saves]:
        yield from _checkpoint_assumptions(call)


def _checkpoint_assumptions(call: TrainCall) -> Iterator[str]:
    settings = call.settings
    if settings.checkpoint("purge_exempt"):
        yield "purge_exempt spares no checkpoint"
    if call.start.step:
        return
    yield "the checkpoint folder is empty, since torchtitan resumes from it unasked"
    loads_all = not settings.checkpoint("initial_load_model_only")
    if settings.checkpoint("initial_load_path") and loads_all:
        yield "the run starts at step 0, although initial_load_path restores its step too"
    if settings.checkpoint("load_step") != -1:
        yield "the run starts at step 0, in spite of load_step (see `stepcalc resume`)"
