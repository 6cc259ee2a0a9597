"""What the usual `accelerator.accumulate` loop does, with optimizer and scheduler called on every batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks._hf import loading as hf_loading
from stepcalc.frameworks._hf.loading import Loader, loader_of, repeated, windows
from stepcalc.frameworks._hf.schedulers import Schedule, scheduler_kwargs, scheduler_type
from stepcalc.frameworks.arguments import Arguments, Option, read, world_size_keyword
from stepcalc.model.fields import FrozenMap, Where, at_least, check_bool, check_float, check_int
from stepcalc.planning import checks
from stepcalc.planning.clock import Clock
from stepcalc.planning.epochs import Epochs
from stepcalc.planning.events import Rule
from stepcalc.planning.formatting import format_division, format_totals
from stepcalc.planning.origin import Finding, Origin, Row
from stepcalc.planning.plan import Plan, assemble
from stepcalc.planning.rates import LRPhase, LRSchedule, rescaled
from stepcalc.points import ALL, NOTHING, Stride, ceil_div, each_tick, pick
from stepcalc.tables import pluralize

__all__ = ["plan"]

_OPTIONS = {
    "batch_size": Option(1, at_least(1)),
    "drop_last": Option(False, check_bool),
    "num_epochs": Option(1, at_least(0)),
    "gradient_accumulation_steps": Option(1, at_least(1, "use 1 for no accumulation")),
    "sync_with_dataloader": Option(True, check_bool),
    "step_scheduler_with_optimizer": Option(True, check_bool),
    "split_batches": Option(False, check_bool),
    "even_batches": Option(True, check_bool),
    "learning_rate": Option(None, check_float),
    "lr_scheduler_type": Option("linear", scheduler_type),
    "lr_scheduler_kwargs": Option(FrozenMap(), scheduler_kwargs),
    "num_warmup_steps": Option(0, at_least(0)),
    "num_training_steps": Option(None, at_least(0)),
}
_RENAMED = {  # as the example scripts of Accelerate and transformers spell them
    "per_device_train_batch_size": "batch_size",
    "train_batch_size": "batch_size",
    "num_train_epochs": "num_epochs",
    "lr": "learning_rate",
    "lr_scheduler": "lr_scheduler_type",
    "lr_warmup_steps": "num_warmup_steps",
}
_HARMLESS = ("per_device_eval_batch_size", "eval_batch_size", "eval_accumulation_steps")
_NOT_MODELLED = {
    **dict.fromkeys(
        ["max_train_steps", "max_steps"],
        "where it stops depends on your loop; give num_epochs instead",
    ),
    "dispatch_batches": "only the default is modelled, which dispatches a stream and shards a dataset; leave it out",
    "parallelism_config": "leave it out, and give the data-parallel size as world_size",
}


def plan(
    *,
    args: Mapping[str, Any] | None = None,
    dataset_size: int,
    world_size: int = 1,
    sized: bool = True,
) -> Plan:
    """The main process's updates, scheduler steps and rates. `sized=False` is an IterableDataset.

    `args` gathers the settings of the DataLoader, the Accelerator and `get_scheduler`. The plan has
    rates if they include `learning_rate` and `num_training_steps`.

    >>> from stepcalc.frameworks import accelerate
    >>> args = {"batch_size": 2, "learning_rate": 1.0, "num_training_steps": 4}
    >>> plan = accelerate.plan(args=args, dataset_size=16, world_size=2)
    >>> plan.lrs().tolist(), [finding.code for finding in sc.check(plan)]
    ([1.0, 0.5, 0.0, 0.0], ['scheduler-clock'])
    """
    for key, reason in _NOT_MODELLED.items():
        if isinstance(args, Mapping) and args.get(key) is not None:
            raise NotModelled(f"{Where('args', key, args[key])}: {reason}.")
    processes = check_int(world_size, Where("plan", "world_size", world_size))
    elsewhere = world_size_keyword(args, processes)
    loop = _Loop(
        read("args", args, _OPTIONS, renamed=_RENAMED, elsewhere=elsewhere, harmless=_HARMLESS),
        check_int(dataset_size, Where("plan", "dataset_size", dataset_size), 0),
        processes,
        check_bool(sized, Where("plan", "sized", sized)),
    )
    loop.refuse_crash()
    return loop.plan()


@attrs.frozen
class _Loop(Origin):
    args: Arguments
    dataset_size: int
    world_size: int
    sized: bool

    @property
    def accumulation(self) -> int:
        return int(self.args["gradient_accumulation_steps"])

    @property
    def loader(self) -> Loader:
        width = self.args["batch_size"] * (1 if self.args["split_batches"] else self.world_size)
        even = self.args["even_batches"] and self.world_size > 1
        pad_to = self.world_size if not self.sized else width if even else 1
        return loader_of(self.dataset_size, width, drop_last=self.args["drop_last"], pad_to=pad_to)

    @property
    def stride(self) -> int:
        """How many times the prepared scheduler steps when it does."""
        once = self.args["split_batches"] or not self.args["step_scheduler_with_optimizer"]
        return 1 if once else self.world_size

    @property
    def schedule(self) -> Schedule | None:
        args = self.args
        if args["num_training_steps"] is None:
            return None
        lengths = args["num_warmup_steps"], args["num_training_steps"]
        rate = 1.0 if args["learning_rate"] is None else args["learning_rate"]
        return Schedule(args["lr_scheduler_type"], args["lr_scheduler_kwargs"], rate, *lengths)

    def refuse_crash(self) -> None:
        size, name = self.args["batch_size"], self.args.spelling("batch_size")
        if self.args["split_batches"] and size % self.world_size:
            raise ConfigError(
                f"{Where('args', name, size)}: split_batches cannot share that among {self.world_size} processes; "
                f"use {name}={size + -size % self.world_size}."
            )
        if not self.sized and not self.loader.batches and self.args["num_epochs"]:
            raise ConfigError(
                f"dataset_size={self.dataset_size}: the stream yields no batch, which Accelerate refuses; "
                "use more data, or drop_last=False."
            )

    def plan(self) -> Plan:
        args, loader = self.args, self.loader
        end = loader.batches * args["num_epochs"]
        updates = repeated(
            lambda tick: windows(tick, loader.batches, self.accumulation, flush=True),
            0,
            loader.batches,
        )
        if not args["sync_with_dataloader"]:
            updates = Stride(self.accumulation)
        counters = dict.fromkeys(["updates", "steps", "0 steps"], updates)
        counters["samples"] = repeated(loader.samples, 0, loader.batches)
        epochs = Epochs([(0, 0)], loader.batches) if loader.batches else None
        stepped = (
            pick(updates, each_tick(self.stride)) if args["step_scheduler_with_optimizer"] else ALL
        )
        rules = [
            Rule("optimizer/0", updates, updates),
            Rule("scheduler/0", stepped, NOTHING, counts_itself=True),
            Rule("epoch_end", epochs.ends if epochs else NOTHING, updates),
        ]
        rates = {}
        if (schedule := self.schedule) and args["learning_rate"] is not None:
            schedule.refuse_crash(0, stepped.count(end))
            legs = schedule.legs(schedule.rate)
            in_step = LRPhase(0, rescaled(legs, 0, 0, Fraction(1, self.stride)), updates, in_step=1)
            rates["0"] = LRSchedule(
                updates, [in_step if args["step_scheduler_with_optimizer"] else LRPhase(0, legs)]
            )
        return assemble(self, Clock(counters, ["0"], epochs, end), rules, rates)

    @property
    def title(self) -> str:
        return "Plan for an Accelerate loop" + " (the main process)" * (self.world_size > 1)

    @property
    def resume_with(self) -> str:
        return "a Run, since Accelerate leaves resuming to your loop"

    def global_size(self, tick: int) -> int:
        return self.loader.width * self.accumulation

    def facts(self, plan: Plan) -> Iterator[Row]:
        loader = self.loader
        yield "per epoch", pluralize(loader.batches, "batch")
        factors = f"{loader.width // self.world_size:,} x {pluralize(self.world_size, 'process')}"
        yield (
            "global batch",
            f"{factors} x {self.accumulation:,} accumulated = {self.global_size(0):,} samples",
        )
        yield "samples", f"{loader.padded:,} padded, {loader.dropped:,} dropped in each epoch"

    def working(self, plan: Plan) -> Iterator[Row]:
        args, loader = self.args, self.loader
        yield (
            "data",
            f"{'' if self.sized else 'a stream of '}{pluralize(self.dataset_size, 'sample')}",
        )
        yield "world_size", f"{self.world_size:,}"
        yield from args.rows(*(name for name in _OPTIONS if name != "lr_scheduler_kwargs"))
        yield (
            "batches",
            format_division(
                loader.size,
                loader.width,
                loader.batches,
                "an epoch",
                f"drop_last={args['drop_last']}",
            ),
        )
        if args["sync_with_dataloader"]:
            each = ceil_div(loader.batches, self.accumulation)
            yield (
                "updates",
                format_division(
                    loader.batches, self.accumulation, each, "an epoch", "the last batch updates"
                ),
            )
        else:
            cause = "the last window stays open"
            yield (
                "updates",
                format_division(
                    plan.end.batches, self.accumulation, plan.end.updates, "in all", cause
                ),
            )
        yield "scheduler", f"{pluralize(len(plan.events['scheduler/0']), 'step')}, {self._pace()}"
        yield "total", format_totals(plan.end)

    def _pace(self) -> str:
        return f"{self.stride:,} at each {'update' if self.args['step_scheduler_with_optimizer'] else 'batch'}"

    def findings(self, plan: Plan) -> Iterator[Finding]:
        if plan.end.updates:
            yield from self._data_findings(plan)
            yield from self._rate_findings(plan)
        else:
            yield from checks.empty_run(plan, self._fix_for_no_update())

    def _fix_for_no_update(self) -> str:
        args = self.args
        causes = {
            f"{args.spelling('num_epochs')}=1": not args["num_epochs"],
            "drop_last=False": not self.loader.batches,
            "sync_with_dataloader=True": not args["sync_with_dataloader"],
        }
        changes = ", ".join(change for change, applies in causes.items() if applies)
        return f"use {changes}." if self.dataset_size else "give the loop some data."

    def _data_findings(self, plan: Plan) -> Iterator[Finding]:
        args, loader = self.args, self.loader
        if args["sync_with_dataloader"]:
            yield from hf_loading.short_window(loader, self.accumulation)
        elif lost := plan.end.batches % self.accumulation:
            message = (
                f"The run ends {pluralize(lost, 'batch')} into a window, which gets no update."
            )
            fix = f"use {hf_loading.dividing(plan.end.batches, self.accumulation, loader.width)}."
            yield Finding(
                "short-window", checks.severity(20 * lost > plan.end.batches), message, fix
            )
        yield from hf_loading.dropped_samples(
            loader, loader.dropped, "drop_last", "drop_last=False"
        )
        busy = ceil_div(loader.last, loader.width // self.world_size)
        if self.sized and busy < self.world_size:
            message = (
                f"Only {busy:,} of {self.world_size:,} processes get batch {loader.batches:,} of an epoch, "
                "so the others update at other times, and a wrapped model waits for them for ever."
            )
            yield Finding("uneven-cadence", "warning", message, "use even_batches=True.")

    def _rate_findings(self, plan: Plan) -> Iterator[Finding]:
        schedule, updates, made = self.schedule, plan.end.updates, len(plan.events["scheduler/0"])
        if not schedule or schedule.kind == "constant":
            return
        warmup = self.args.spelling("num_warmup_steps")
        ends = schedule.kind not in ("constant_with_warmup", "inverse_sqrt")
        if ends and made != schedule.total:
            scaled = schedule.warmup * made // max(1, schedule.total)
            fix = f"use num_training_steps={made}, {warmup}={scaled if scaled < made else made // 10}."
            sized = f"is sized for {pluralize(schedule.total, 'step')} but makes {made:,} in {pluralize(updates, 'update')}"
            # Nearer to the updates than to the steps made, by ratio: it was sized in updates.
            if made > updates and schedule.total**2 < made * updates:
                yield Finding(
                    "scheduler-clock", "warning", f"The scheduler {sized}: {self._pace()}.", fix
                )
            else:
                serious = not 0.75 * schedule.total <= made <= schedule.total + self.stride
                yield Finding(
                    "schedule-length", checks.severity(serious), f"The scheduler {sized}.", fix
                )
        if schedule.warmup >= made:
            message = f"The warm-up lasts {pluralize(schedule.warmup, 'step')} but the scheduler makes {made:,}."
            yield Finding("warmup-exceeds-run", "warning", message, f"use {warmup}={made // 10}.")
