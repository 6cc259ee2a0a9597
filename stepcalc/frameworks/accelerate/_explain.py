"""The table, assumptions and explanation of an Accelerate plan."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from stepcalc.frameworks import kit
from stepcalc.frameworks._hf.batches import ACCUMULATION, global_batch_row, samples_row
from stepcalc.frameworks.accelerate._checks import SCHEDULER_EVENT, describe_stride, find_mistakes
from stepcalc.frameworks.accelerate._settings import Settings
from stepcalc.frameworks.kit import Fix, Row
from stepcalc.model.data import Batch
from stepcalc.planning.findings import Finding
from stepcalc.planning.formatting import format_division, format_totals
from stepcalc.planning.job_settings import JobSettings
from stepcalc.planning.plan import Plan
from stepcalc.tables import pluralize

_DEFAULTS_SHOWN = ("batch_size", "drop_last", "step_scheduler_with_optimizer")
_SECTION_DEFAULTS_SHOWN = ("sync_with_dataloader", "split_batches", "even_batches")
_SCHEDULER_DEFAULTS_SHOWN = ("lr_scheduler_type", "num_warmup_steps")


@attrs.frozen
class AccelerateOrigin(kit.Origin):
    settings: Settings

    title = "Plan for an Accelerate loop"
    resume_with = "a Run, since Accelerate leaves resuming to your loop"

    @property
    def keep_last(self) -> int | None:
        return self.settings.keep_last

    def batch_at(self, tick: int) -> Batch:
        settings = self.settings
        micro = settings.loader.samples_per_batch // settings.world_size
        return Batch(micro, replicas=settings.world_size, accumulation=settings.accumulation)

    def configured_lr(self) -> float | None:
        return self.settings.peak_lr

    def _job_settings(self, plan: Plan) -> JobSettings:
        return JobSettings(checkpoint_fix=lambda updates: Fix({"checkpointing_steps": updates}))

    def assumptions(self) -> Iterator[str]:
        yield from _loop_assumptions(self.settings)
        yield from _data_assumptions(self.settings)
        yield from _scheduler_assumptions(self.settings)

    def facts(self, plan: Plan) -> Iterator[Row]:
        settings = self.settings
        loader = settings.loader
        yield "per epoch", pluralize(loader.batches, "batch")
        yield global_batch_row(loader, settings.world_size, settings.accumulation)
        yield samples_row(loader.padded, loader.dropped)

    def working(self, plan: Plan) -> Iterator[Row]:
        settings = self.settings
        samples = pluralize(settings.dataset_size, "sample")
        yield "data", samples if settings.sized else f"a stream of {samples}"
        yield "world_size", f"{settings.world_size:,}"
        yield from settings.args.rows(*_defaults_in_force(settings))
        yield "batches", _explain_batches(settings)
        yield "updates", _explain_updates(settings, plan)
        steps = pluralize(len(plan.events[SCHEDULER_EVENT]), "step")
        yield "scheduler", f"{steps}, {describe_stride(settings)}"
        if settings["scale_lr"] and settings.peak_lr is not None:
            yield "learning rate", f"{settings.peak_lr:g}, scaled by the global batch"
        yield "total", format_totals(plan.end)

    def findings(self, plan: Plan) -> Iterator[Finding]:
        return find_mistakes(self.settings, plan)


def _loop_assumptions(settings: Settings) -> Iterator[str]:
    if settings.world_size > 1:
        yield "the events and learning rates are those of the main process"
    if "num_steps" in settings.args.given and not settings.section_for("num_steps"):
        yield "num_steps is GradientAccumulationPlugin's: the batches in one update"
    if settings["max_train_steps"]:
        yield "the loop stops after max_train_steps updates, as the example scripts do"
    if settings["resume_from_checkpoint"]:
        yield "the run starts from the beginning: resume_from_checkpoint is not followed"
    if settings["mixed_precision"] == "fp16":
        yield "fp16 skips no update"


def _data_assumptions(settings: Settings) -> Iterator[str]:
    if not settings.sized and settings["num_workers"] > 1:
        yield "the loader's workers share the stream equally"
    if settings.world_size == 1:
        return
    if settings["split_batches"] and not settings.section_for("split_batches"):
        yield "split_batches is in a DataLoaderConfiguration: Accelerator ignores its own argument"
    if not settings.sized and not settings.dispatches:
        yield "each process reads the whole stream and keeps its share: the stream is not sharded"


def _scheduler_assumptions(settings: Settings) -> Iterator[str]:
    scheduler = settings.scheduler
    if scheduler is None:
        return
    args = settings.args
    if settings.script_sizes_scheduler:
        yield (
            "the script multiplies its steps by the processes, as the example scripts do, so "
            f"get_scheduler gets {scheduler.warmup:,} warm-up steps and {scheduler.total:,} in all"
        )
    elif args.spelling("num_warmup_steps") == "lr_warmup_steps" and settings.world_size > 1:
        yield "lr_warmup_steps reaches get_scheduler as it is, not multiplied by the processes"
    if "name" in args.ignored and "lr_scheduler_type" not in args.given:
        yield "name is the run's name and not a scheduler's, so the scheduler is 'linear'"
    if "num_cycles" in args.given and scheduler.kind == "cosine":
        yield "num_cycles reaches the cosine: Diffusers' get_scheduler would not pass it on"


def _defaults_in_force(settings: Settings) -> list[str]:
    names = list(_DEFAULTS_SHOWN)
    if not settings["max_train_steps"]:
        names.append("num_epochs")
    if not settings.has_num_steps:
        names.append(ACCUMULATION)
    names += [name for name in _SECTION_DEFAULTS_SHOWN if not settings.section_for(name)]
    if settings.scheduler:
        names += _SCHEDULER_DEFAULTS_SHOWN
    return names


def _explain_batches(settings: Settings) -> str:
    loader = settings.loader
    return format_division(
        loader.dataset_size,
        loader.samples_per_batch,
        result=loader.batches,
        noun="an epoch",
        cause=f"drop_last={settings['drop_last']}",
    )


def _explain_updates(settings: Settings, plan: Plan) -> str:
    if settings["sync_with_dataloader"]:
        return format_division(
            settings.loader.batches,
            settings.accumulation,
            result=settings.epoch_updates,
            noun="an epoch",
            cause="the last batch updates",
        )
    return format_division(
        plan.end.batches,
        settings.accumulation,
        result=plan.end.updates,
        noun="in all",
        cause="the last window stays open",
    )
