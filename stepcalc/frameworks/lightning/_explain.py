"""A fit as the origin of a Plan: its heading, its table and its working."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import attrs

from stepcalc.errors import NotModelled
from stepcalc.frameworks.lightning._checks import batches, findings
from stepcalc.frameworks.lightning._loop import Fit, rules_of
from stepcalc.frameworks.lightning._settings import BATCH_END, ENDLESS, EPOCH_END, Settings
from stepcalc.planning.clock import Clock
from stepcalc.planning.events import Rule
from stepcalc.planning.formatting import format_totals
from stepcalc.planning.origin import Finding, Origin, Row
from stepcalc.planning.plan import Plan, assemble
from stepcalc.points import NEVER
from stepcalc.tables import pluralize

_TRAINER_DEFAULTS = (
    "max_epochs", "max_steps", "devices", "accumulate_grad_batches", "val_check_interval", "check_val_every_n_epoch",
    "log_every_n_steps",
)  # fmt: skip


@attrs.frozen
class LightningOrigin(Origin):
    """`places` has each of the plan's rules' place in the order at one tick."""

    fit: Fit
    places: Sequence[str]

    @property
    def title(self) -> str:
        return "Plan for Lightning 2.6"

    @property
    def resume_with(self) -> str:
        return "stepcalc.frameworks.lightning.resume"

    @property
    def keep_last(self) -> int | None:
        checkpoint = self.fit.settings.given.checkpoint
        if checkpoint["save_top_k"] == -1:
            return None
        if checkpoint["monitor"] and checkpoint["save_top_k"]:
            raise NotModelled(
                f"which checkpoints stay depends on {checkpoint['monitor']!r}; give on_disk last=."
            )
        return 1

    def global_size(self, tick: int) -> int:
        settings, stretches = self.fit.settings, self.fit.stretches
        ahead = [stretch for stretch in stretches if stretch.high > tick] or stretches[-1:]
        factor = (
            ahead[0].accumulation if ahead else settings.given.trainer["accumulate_grad_batches"]
        )
        if not settings.automatic:
            factor = min(optimizer["every"] for optimizer in settings.optimizers)
        return int(settings.loader.batch_size * settings.replicas * factor)

    def facts(self, plan: Plan) -> Iterator[Row]:
        settings = self.fit.settings
        given = settings.given
        yield "epoch", _epoch(settings)
        assumed = (
            ""
            if "devices" in given.trainer.given
            else " (devices is not given, so 1 a node is assumed)"
        )
        yield (
            "batch",
            f"{settings.loader.batch_size:,} x {pluralize(settings.replicas, 'device')}{assumed}",
        )
        if given.assumes_optimizer and not settings.automatic:
            yield (
                "optimizers",
                "1, stepping once on every batch (optimizers is not given, so that is assumed)",
            )
        for arguments in (given.trainer, given.checkpoint):
            for name, spelling in arguments.given.items():
                if spelling != name:
                    yield "old name", f"{spelling} is read as {name}"
        if monitor := given.checkpoint["monitor"]:
            waits = "; a step's save can wait for the next validation" * (
                settings.save_hook == BATCH_END
            )
            yield (
                "monitor",
                f"checkpoint events are the chances to save, and {monitor!r} decides{waits}",
            )
        if given.stops_early:
            yield "early stopping", "this is the longest run; EarlyStopping may end it sooner"
        if given.trainer["reload_dataloaders_every_n_epochs"]:
            yield "reloading", "each reloaded loader is assumed to be as long as the first"

    def working(self, plan: Plan) -> Iterator[Row]:
        settings = self.fit.settings
        given = settings.given
        yield from given.trainer.rows(*_TRAINER_DEFAULTS)
        yield from given.dataloader.rows("batch_size", "drop_last")
        yield from given.val_dataloader.rows() if given.val_dataloader else ()
        yield from given.checkpoint.rows("every_n_train_steps", "every_n_epochs")
        yield from given.module.rows("automatic_optimization")
        for optimizer in given.optimizers:
            yield from (row for row in optimizer.rows() if not row[0].endswith("scheduler"))
            yield from (
                optimizer["scheduler"].rows("interval", "frequency")
                if optimizer["scheduler"]
                else ()
            )
        if given.accumulation_scheduler:
            yield "accumulation_scheduler", f"{given.accumulation_scheduler} (given)"
        yield from given.swa.rows("swa_epoch_start") if given.swa else ()
        yield "loader", _loader(settings)
        yield from self.facts(plan)
        yield from _stretches(self.fit)
        yield "validation", _validation(settings)
        yield "checkpoint", _saving(settings)
        stop = "max_steps" if plan.end.global_step >= settings.max_steps else "max_epochs"
        yield "total", format_totals(plan.end) + (f", stopped by {stop}" if settings.length else "")
        yield "global_step", f"{plan.end.global_step:,}: one for each step of each optimizer"
        yield "estimated_stepping_batches", f"{settings.estimate:,}"

    def findings(self, plan: Plan) -> Iterable[Finding]:
        return findings(self.fit, plan)


def plan_of(fit: Fit, clock: Clock, past: Sequence[Rule] = ()) -> Plan:
    places, rules = zip(*rules_of(fit, clock, {rule.name: rule for rule in past}))
    return assemble(LightningOrigin(fit, places), clock, rules, {}, fit.low)


def _loader(settings: Settings) -> str:
    loader = settings.loader
    if loader.dataset_size is None:
        return "an endless stream"
    text = pluralize(loader.dataset_size, "sample")
    if loader.shards > 1:
        text += f" / {loader.shards:,} devices, rounded up,"
    elif settings.replicas > 1:
        text += " on every device"
    rounding = "down (drop_last)" if settings.given.dataloader["drop_last"] else "up"
    return f"{text} / {loader.batch_size:,}, rounded {rounding} = {batches(loader.batches)}"


def _epoch(settings: Settings) -> str:
    if settings.epoch_batches == ENDLESS:
        return "never ends"
    if settings.length == NEVER:
        return f"{batches(settings.epoch_batches)}, which Lightning does not know beforehand"
    return batches(settings.epoch_batches) + " (limited)" * (
        settings.length < settings.loader.batches
    )


def _stretches(fit: Fit) -> Iterator[Row]:
    for each in fit.stretches:
        updates = each.updates(fit.settings).size // each.epochs
        remarks = {
            f"from batch_idx {each.batch_idx:,}": each.batch_idx,
            f"in windows of {each.accumulation:,}": each.accumulation > 1
            and not each.updates_batch_norm,
            "averaged by SWA": each.averages,
            "for SWA's BatchNorm": each.updates_batch_norm,
            "cut short by max_steps": each.cut,
        }
        text = ", ".join(
            [batches(each.batches), pluralize(updates, "update"), *filter(remarks.get, remarks)]
        )
        last = each.epoch + each.epochs - 1
        yield (
            (f"epochs {each.epoch:,} to {last:,}", f"each {text}")
            if each.epochs > 1
            else (f"epoch {last:,}", text)
        )


def _validation(settings: Settings) -> str:
    if not settings.validates:
        return "none"
    when = f"every {batches(settings.val_period)}" if settings.val_period else "on the last batch"
    if settings.val_epochs is None:
        return f"{when}, counted across epochs"
    return (
        f"{when} of one epoch in {settings.val_epochs:,}"
        if settings.val_epochs > 1
        else f"{when} of each epoch"
    )


def _saving(settings: Settings) -> str:
    period = settings.save_period
    if not period:
        return "no periodic save"
    if settings.save_hook == BATCH_END:
        return f"after a batch that brings global_step to a multiple of {period:,}"
    when = "at the end of" if settings.save_hook == EPOCH_END else "after each validation in"
    return f"{when} {f'one epoch in {period:,}' if period > 1 else 'each epoch'}, if global_step has moved"
