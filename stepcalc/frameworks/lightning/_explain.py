"""A fit in words: its assumptions, and the rows of its table and of `explain()`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from stepcalc.frameworks.kit import Row
from stepcalc.frameworks.lightning._epoch_groups import EpochGroup
from stepcalc.frameworks.lightning._inputs import LightningArgs
from stepcalc.frameworks.lightning._loader import is_stream
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._savers import Hook, Saver
from stepcalc.frameworks.lightning._settings import Settings
from stepcalc.planning.formatting import format_totals
from stepcalc.planning.plan import Plan
from stepcalc.points import NEVER
from stepcalc.tables import pluralize

# `explain()` shows these even when they are not given.
_TRAINER_DEFAULTS_SHOWN = (
    "max_epochs",
    "max_steps",
    "devices",
    "accumulate_grad_batches",
    "val_check_interval",
    "check_val_every_n_epoch",
    "log_every_n_steps",
)
# Lightning's own strategies, by their registered names and by their classes, in lower case.
_KNOWN_STRATEGY = re.compile(r"auto|(ddp|fsdp|deepspeed|xla|single)\w*")


def assumptions(settings: Settings) -> Iterator[str]:
    args = settings.args
    if settings.release.nearest_tested:
        yield f"{settings.release}, which is not tested, follows {settings.release.nearest_tested}"
    if "devices" not in args.trainer.given:
        yield "one device on each node, since devices is not given"
    if not _KNOWN_STRATEGY.fullmatch(args.trainer["strategy"].lower()):
        yield f"under {args.trainer['strategy']}, each process trains on batches of its own"
    if args.assumes_optimizer and settings.automatic:
        yield "no learning-rate scheduler, since optimizers is not given"
    elif args.assumes_optimizer:
        yield "one optimizer that steps once on every batch, since optimizers is not given"
    if args.module["dataloader_iter"]:
        yield "training_step takes one batch from dataloader_iter each time"
    for saver in settings.savers:
        yield from _save_assumptions(saver)
    if args.stops_early:
        yield "this is the longest run; EarlyStopping may end it sooner"
    max_time = args.trainer["max_time"]
    if max_time is not None:
        yield f"this is the longest run; max_time may end it sooner, after {max_time}"
    yield from _data_assumptions(settings)


def _save_assumptions(saver: Saver) -> Iterator[str]:
    monitor = saver.args["monitor"]
    if saver.is_timed:
        yield f"the saves of train_time_interval go by the clock, and are no {saver.name} events"
    elif monitor:
        sentence = f"{saver.name} events are the chances to save, and {monitor!r} decides"
        if saver.needs_validation and saver.hook is not Hook.VALIDATION_END:
            sentence += ", once a validation has logged it"
        if saver.every_steps:
            sentence += "; a step's save can wait for the next validation"
        yield sentence


def _data_assumptions(settings: Settings) -> Iterator[str]:
    loader = settings.args.dataloader
    if settings.args.trainer["reload_dataloaders_every_n_epochs"]:
        yield "each reloaded loader is as long as the first"
    if loader["iterable"] and loader["dataset_size"] is None:
        outlasted = "the run" if settings.epoch_is_endless else "limit_train_batches"
        yield f"the IterableDataset, which has no length, outlasts {outlasted}"
    elif loader["iterable"] and loader["sized"]:
        yield "the IterableDataset yields as many samples as its length says, on each process"
    if is_stream(loader) and loader["dataset_size"] and loader["num_workers"] > 1:
        yield f"the stream is dealt out evenly among its {loader['num_workers']} workers"


def table_rows(settings: Settings) -> Iterator[Row]:
    yield "epoch", _describe_epoch(settings)
    yield "batch", f"{settings.loader.batch_size:,} x {pluralize(settings.replicas, 'device')}"
    for arguments in (settings.args.trainer, *settings.args.checkpoints):
        for name, spelling in arguments.given.items():
            if spelling != name:
                yield "old name", f"{spelling} is read as {name}"


def derivation_rows(fit: Fit, plan: Plan) -> Iterator[Row]:
    settings = fit.settings
    yield "release", str(settings.release)
    yield from _argument_rows(settings.args)
    yield "loader", _describe_loader(settings)
    yield from table_rows(settings)
    for group in fit.groups:
        yield _epoch_row(settings, group)
    yield "validation", _describe_validation(settings)
    for saver in settings.savers:
        yield saver.name, _describe_saves(saver)
    yield "total", _describe_total(settings, plan)
    yield "global_step", f"{plan.end.global_step:,}: one for each step of each optimizer"
    yield "estimated_stepping_batches", f"{settings.estimated_stepping_batches:,}"


def _argument_rows(args: LightningArgs) -> Iterator[Row]:
    yield from args.trainer.rows(*_TRAINER_DEFAULTS_SHOWN)
    yield from args.dataloader.rows("batch_size", "drop_last")
    if args.val_dataloader:
        yield from args.val_dataloader.rows()
    for checkpoint in args.checkpoints:
        yield from checkpoint.rows("every_n_train_steps", "every_n_epochs")
    yield from args.module.rows("automatic_optimization")
    for optimizer in args.optimizers:
        scheduler = optimizer["scheduler"]
        for label, text in optimizer.rows():
            if not scheduler or label != scheduler.group:  # which has rows of its own
                yield label, text
        if scheduler:
            yield from scheduler.rows("interval", "frequency")
    if args.accumulation_scheduler:
        yield "accumulation_scheduler", f"{args.accumulation_scheduler} (given)"
    if args.swa:
        yield from args.swa.rows("swa_epoch_start")


def _describe_loader(settings: Settings) -> str:
    loader = settings.loader
    if loader.dataset_size is None:
        return "an endless stream"
    samples = pluralize(loader.dataset_size, "sample")
    if loader.shards > 1:
        samples += f" / {loader.shards:,} devices, rounded up,"
    elif settings.replicas > 1:
        samples += " on every device"
    rounding = "down (drop_last)" if settings.args.dataloader["drop_last"] else "up"
    if loader.batches != loader.length:
        rounding += " in each worker"
    batches = pluralize(loader.batches, "batch")
    return f"{samples} / {loader.batch_size:,}, rounded {rounding} = {batches}"


def _describe_epoch(settings: Settings) -> str:
    if settings.epoch_is_endless:
        return "never ends"
    batches = pluralize(settings.epoch_batches, "batch")
    if settings.num_training_batches == NEVER:
        return f"{batches}, which Lightning does not know beforehand"
    if settings.num_training_batches < settings.loader.batches:
        return f"{batches} (limited)"
    return batches


def _epoch_row(settings: Settings, group: EpochGroup) -> Row:
    updates = group.updates(settings).size // group.epochs
    parts = [pluralize(group.batches, "batch"), pluralize(updates, "update")]
    if group.batch_idx:
        parts.append(f"from batch_idx {group.batch_idx:,}")
    if group.accumulation > 1 and not group.updates_batch_norm:
        parts.append(f"in windows of {group.accumulation:,}")
    if group.averages:
        parts.append("averaged by SWA")
    if group.updates_batch_norm:
        parts.append("for SWA's BatchNorm")
    if group.batches_cut:
        parts.append("cut short by max_steps")
    text = ", ".join(parts)
    if group.epochs > 1:
        return f"epochs {group.first_epoch:,} to {group.last_epoch:,}", f"each {text}"
    return f"epoch {group.last_epoch:,}", text


def _describe_validation(settings: Settings) -> str:
    if not settings.validates:
        return "none"
    when = "on the last batch"
    if settings.val_interval:
        when = f"every {pluralize(settings.val_interval, 'batch')}"
        if settings.validates_last_batch:
            when += ", and on the last batch,"
    if settings.val_epochs is None:
        return f"{when}, counted across epochs"
    return f"{when} of {_every_nth_epoch(settings.val_epochs)}"


def _describe_saves(saver: Saver) -> str:
    rules = []
    if saver.every_steps:
        rules.append(
            f"after a batch that brings global_step to a multiple of {saver.every_steps:,}"
        )
    if saver.every_epochs:
        when = "at the end of" if saver.epoch_hook is Hook.EPOCH_END else "after each validation in"
        rules.append(f"{when} {_every_nth_epoch(saver.every_epochs)}, if global_step has moved")
    if saver.is_timed:
        rules.append("by the clock")
    return "; ".join(rules) or "no periodic save"


def _every_nth_epoch(n: int) -> str:
    if n > 1:
        return f"one epoch in {n:,}"
    return "each epoch"


def _describe_total(settings: Settings, plan: Plan) -> str:
    totals = format_totals(plan.end)
    if not settings.num_training_batches:
        return totals
    if plan.end.global_step >= settings.max_steps:
        return f"{totals}, stopped by max_steps"
    return f"{totals}, stopped by max_epochs"
