"""A Trainer plan in words: its table, its assumptions and its `explain()`."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc.frameworks._hf.batches import ACCUMULATION, global_batch_row, samples_row
from stepcalc.frameworks.deepspeed._engine import NEWEST as NEWEST_DEEPSPEED
from stepcalc.frameworks.deepspeed._engine import version_text
from stepcalc.frameworks.kit import Row
from stepcalc.frameworks.transformers._arguments import BATCH
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._settings import TrainerConfig, Trigger
from stepcalc.frameworks.transformers._versions import NEWEST, Release, VersionBehavior
from stepcalc.planning.formatting import format_division, format_totals
from stepcalc.planning.plan import Plan
from stepcalc.tables import pluralize

# explain() shows these arguments even if they have their defaults.
_ALWAYS_SHOWN = (
    BATCH, ACCUMULATION, "num_train_epochs", "max_steps", "dataloader_drop_last", "learning_rate",
    "lr_scheduler_type", "warmup_steps", "logging_strategy", "eval_strategy", "save_strategy",
)  # fmt: skip
_STRATEGY_TEXTS = {"no": "off", "epoch": "at each epoch's end", "best": "at each evaluation"}


def table_rows(call: TrainCall) -> Iterator[Row]:
    config = call.config
    loader = call.loader
    batches = call.layout.batches_per_epoch
    if config.sized:
        updates = pluralize(call.totals.updates_per_epoch, "update")
        yield "per epoch", f"{updates}, {pluralize(batches, 'batch')}"
    yield global_batch_row(loader, config.world_size, config.accumulation)
    if config.sized:
        yield samples_row(loader.padded, loader.dataset_size - loader.samples_read(batches))
    scheduler = call.scheduler
    if config.engine_scheduler is not None:
        yield "scheduler", f"DeepSpeed's {scheduler.kind}"
    if scheduler.warmup and scheduler.kind != "constant":
        yield "warm-up", pluralize(scheduler.warmup, "update")


def list_assumptions(config: TrainerConfig) -> Iterator[str]:
    yield from _release_assumptions(config.release)
    if config.given_world_size is None:
        yield "one device, since their number was not given"
    yield from _old_name_assumptions(config)
    if config.saving.strategy == "best":
        yield "checkpoints are the chances to save: one is written only if the metric has improved"
    yield from _deepspeed_assumptions(config)
    yield from _optimizer_assumptions(config)
    if config.workers_race:
        yield "an epoch's short batch comes last, although dataloader_in_order is off"
    if not config.sized and config.drop_last:
        yield "the Trainer ignores dataloader_drop_last for a stream"


def _deepspeed_assumptions(config: TrainerConfig) -> Iterator[str]:
    source = config.args["deepspeed"]
    if config.ds_config is not None:
        yield f"DeepSpeed {version_text(NEWEST_DEEPSPEED)} under Accelerate 1.16, as tested"
    elif source:
        name = f" {source}, which was not found," if isinstance(source, str) else ""
        yield (
            f"DeepSpeed's configuration{name} has no learning-rate scheduler "
            "and no tensor or sequence parallelism"
        )


def _optimizer_assumptions(config: TrainerConfig) -> Iterator[str]:
    optimizer = config.optimizer
    if optimizer.startswith("schedule_free"):
        yield f"the learning rates are the scheduler's, before {optimizer}'s own warm-up"
    if optimizer in ("lomo", "adalomo") and config.accumulation > 1:
        yield f"an update is a global step, although {optimizer} changes the weights at every batch"


def _release_assumptions(release: Release) -> Iterator[str]:
    if release.is_assumed:
        yield f"{release}, since no release was given; older ones count differently"
    if release.is_untested:
        yield f"{release} follows the rules of {NEWEST}, the newest release that is tested"
    if "dev" in release.version:
        yield "a development build has all the changes of the release that it leads to"


def _old_name_assumptions(config: TrainerConfig) -> Iterator[str]:
    args = config.args
    for name, spelling in args.given.items():
        if spelling != name:
            yield f"{spelling} is read as {name}, its name today"

    removal = VersionBehavior.NO_WARMUP_RATIO
    if "warmup_ratio" in args.given and removal in config.release:
        replacement = "warmup_steps"
        if args["warmup_ratio"] < 1:
            replacement += f"={config.warmup.value:g}"
        yield (
            f"warmup_ratio is read as in 4.x; since {removal.since} "
            f"the Trainer takes only {replacement}"
        )


def derivation_rows(call: TrainCall, plan: Plan) -> Iterator[Row]:
    config = call.config
    if config.dataset_size is not None:
        yield from _epoch_rows(call)
    yield "length", _explain_length(call)
    if call.is_resumed:
        yield "resumed", _explain_resume(call)
    if call.scheduler.warmup:
        warmup = config.warmup
        derivation = _explain_ratio(warmup.argument, warmup.value, call.totals.steps)
        yield "warm-up", f"{call.scheduler.warmup:,} steps{derivation}"
    for trigger in config.triggers:
        yield trigger.event, f"{_explain_trigger(call, trigger)}: {plan.events[trigger.event]}"
    yield "total", format_totals(plan.end)


def input_rows(config: TrainerConfig) -> Iterator[Row]:
    if config.dataset_size is None:
        yield "data", "a stream that outlasts the run"
    else:
        kind = "dataset" if config.sized else "stream"
        yield "data", f"a {kind} of {pluralize(config.dataset_size, 'sample')}"
    yield from argument_rows(config)


def argument_rows(config: TrainerConfig, *also_shown: str) -> Iterator[Row]:
    """The processes and the arguments. `also_shown` are listed even if they were not given."""
    source = "default" if config.given_world_size is None else "given"
    yield "processes", f"{config.world_size:,} ({source})"
    intervals = [
        trigger.interval_argument for trigger in config.triggers if trigger.strategy == "steps"
    ]
    yield from config.args.rows(*_ALWAYS_SHOWN, *intervals, *also_shown)


def _epoch_rows(call: TrainCall) -> Iterator[Row]:
    config = call.config
    yield "batches", _explain_batches(call)
    batches = call.layout.batches_per_epoch
    if batches < call.loader.batches:
        defect = VersionBehavior.LAST_WINDOW_FROM_SAMPLES.description
        yield "", f"only {batches:,} run: in {config.release} {defect}"
    if config.sized and call.loader.batches:
        yield "updates", _explain_updates(call)


def _explain_batches(call: TrainCall) -> str:
    loader = call.loader
    if loader.dropped:
        fate = "dropped"
    elif loader.padded:
        fate = "padded"
    else:
        fate = "kept"
    return format_division(
        loader.dataset_size,
        loader.samples_per_batch,
        result=loader.batches,
        noun="an epoch",
        cause=f"the short last batch is {fate}",
    )


def _explain_updates(call: TrainCall) -> str:
    config = call.config
    updates = call.totals.updates_per_epoch
    if updates * config.accumulation > call.loader.batches:
        cause = "a short last window counts"
    else:
        cause = f"{config.release} does not count a short last window"
    return format_division(
        call.loader.batches, config.accumulation, result=updates, noun="an epoch", cause=cause
    )


def _explain_length(call: TrainCall) -> str:
    epochs = call.config.num_train_epochs
    totals = call.totals
    is_limited_to_zero = epochs > 0 and totals.steps == 0
    if call.config.max_steps > 0 or is_limited_to_zero:
        return f"max_steps={totals.steps}, which overrides num_train_epochs"
    product = epochs * totals.updates_per_epoch
    result = pluralize(totals.steps, "update")
    if product != totals.steps:
        result = f"{product!r}, rounded up to {result}"
    return f"{epochs:,} epochs x {totals.updates_per_epoch:,} = {result}"


def _explain_resume(call: TrainCall) -> str:
    skipped = pluralize(call.layout.skipped_batches, "batch")
    return (
        f"at step {call.start_step:,}, with {call.totals.updates_per_epoch:,} updates an epoch, "
        f"it enters epoch {call.layout.first_epoch:,} and skips {skipped}"
    )


def _explain_trigger(call: TrainCall, trigger: Trigger) -> str:
    if trigger.strategy != "steps":
        return _STRATEGY_TEXTS[trigger.strategy]
    interval = call.intervals[trigger.event]
    if not interval:
        return "at no interval"
    if call.is_resumed:
        return f"every {interval:,} steps, as the checkpoint says"
    argument = trigger.interval_argument
    if not call.config.args[argument]:
        argument = "logging_steps"  # which an unset eval_steps copies
    derivation = _explain_ratio(argument, trigger.interval, call.totals.steps)
    return f"every {interval:,} steps{derivation}"


def _explain_ratio(argument: str, value: float, total_steps: int) -> str:
    """How a ratio became steps, in brackets. Empty for a count."""
    if not 0 < value < 1:
        return ""
    return f" ({argument}: {value} x {total_steps:,} = {value * total_steps!r}, rounded up)"
