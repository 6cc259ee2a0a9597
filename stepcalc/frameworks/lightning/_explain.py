"""A fit as the origin of a Plan: its assumptions, and the rows of its table and of `explain()`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import attrs

from stepcalc.errors import NotModelled
from stepcalc.frameworks.kit import Origin, Row
from stepcalc.frameworks.lightning._checks import check_fit
from stepcalc.frameworks.lightning._epoch_groups import EpochGroup
from stepcalc.frameworks.lightning._inputs import LightningArgs
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._settings import Hook, Settings
from stepcalc.planning.findings import Finding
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


@attrs.frozen
class LightningOrigin(Origin):
    """One fit. `hooks` says, for each name of an event, in which hook it happens."""

    fit: Fit
    hooks: Mapping[str, Hook]

    @property
    def title(self) -> str:
        return "Plan for Lightning 2.6"

    @property
    def resume_with(self) -> str:
        return "stepcalc.frameworks.lightning.resume"

    @property
    def keep_last(self) -> int | None:
        checkpoint = self.fit.settings.args.checkpoint
        if checkpoint["save_top_k"] == -1:
            return None
        if checkpoint["monitor"] and checkpoint["save_top_k"]:
            raise NotModelled(
                f"which checkpoints stay depends on {checkpoint['monitor']!r}; give on_disk last=."
            )
        return 1

    def global_size(self, tick: int) -> int:
        return self.fit.settings.samples_per_batch * self._batches_per_update(tick)

    def _batches_per_update(self, tick: int) -> int:
        settings = self.fit.settings
        groups = self.fit.groups
        if not settings.automatic:
            return min(settings.step_frequencies)
        if not groups:
            return settings.trainer_accumulation
        for group in groups:
            if group.end > tick:
                return group.accumulation
        return groups[-1].accumulation

    def assumptions(self) -> Iterator[str]:
        settings = self.fit.settings
        args = settings.args
        if "devices" not in args.trainer.given:
            yield "one device on each node, since devices is not given"
        if args.assumes_optimizer and not settings.automatic:
            yield "one optimizer that steps once on every batch, since optimizers is not given"
        monitor = args.checkpoint["monitor"]
        if monitor:
            sentence = f"checkpoint events are the chances to save, and {monitor!r} decides"
            if settings.saves_by_step:
                sentence += "; a step's save can wait for the next validation"
            yield sentence
        if args.stops_early:
            yield "this is the longest run; EarlyStopping may end it sooner"
        if args.trainer["reload_dataloaders_every_n_epochs"]:
            yield "each reloaded loader is as long as the first"

    def facts(self, plan: Plan) -> Iterator[Row]:
        settings = self.fit.settings
        yield "epoch", _describe_epoch(settings)
        yield "batch", f"{settings.loader.batch_size:,} x {pluralize(settings.replicas, 'device')}"
        for arguments in (settings.args.trainer, settings.args.checkpoint):
            for name, spelling in arguments.given.items():
                if spelling != name:
                    yield "old name", f"{spelling} is read as {name}"

    def working(self, plan: Plan) -> Iterator[Row]:
        settings = self.fit.settings
        yield from _argument_rows(settings.args)
        yield "loader", _describe_loader(settings)
        yield from self.facts(plan)
        for group in self.fit.groups:
            yield _epoch_row(settings, group)
        yield "validation", _describe_validation(settings)
        yield "checkpoint", _describe_saves(settings)
        yield "total", _describe_total(settings, plan)
        yield "global_step", f"{plan.end.global_step:,}: one for each step of each optimizer"
        yield "estimated_stepping_batches", f"{settings.estimated_stepping_batches:,}"

    def findings(self, plan: Plan) -> Iterable[Finding]:
        return check_fit(self.fit, plan)


def _argument_rows(args: LightningArgs) -> Iterator[Row]:
    yield from args.trainer.rows(*_TRAINER_DEFAULTS_SHOWN)
    yield from args.dataloader.rows("batch_size", "drop_last")
    if args.val_dataloader:
        yield from args.val_dataloader.rows()
    yield from args.checkpoint.rows("every_n_train_steps", "every_n_epochs")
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
    if settings.val_epochs is None:
        return f"{when}, counted across epochs"
    return f"{when} of {_every_nth_epoch(settings.val_epochs)}"


def _describe_saves(settings: Settings) -> str:
    interval = settings.save_interval
    if not interval:
        return "no periodic save"
    if settings.saves_by_step:
        return f"after a batch that brings global_step to a multiple of {interval:,}"
    when = "at the end of" if settings.save_hook is Hook.EPOCH_END else "after each validation in"
    return f"{when} {_every_nth_epoch(interval)}, if global_step has moved"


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
