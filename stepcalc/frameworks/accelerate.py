"""Plans of the usual `accelerator.accumulate` loop. This module does not import Accelerate."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from fractions import Fraction

import attrs

from stepcalc.errors import ConfigError
from stepcalc.frameworks import kit
from stepcalc.frameworks._hf.batches import (
    ACCUMULATION,
    fix_short_window,
    global_batch_row,
    samples_row,
)
from stepcalc.frameworks._hf.recipes import plain_arguments
from stepcalc.frameworks._hf.schedulers import (
    HFScheduler,
    check_scheduler_kwargs,
    check_scheduler_type,
)
from stepcalc.frameworks.arguments import world_size_keyword
from stepcalc.frameworks.kit import (
    Fix,
    Option,
    Row,
    Rule,
    Unsupported,
    Where,
    at_least,
    build_finding,
    checks,
)
from stepcalc.model.event_names import scheduler_event
from stepcalc.model.fields import FrozenMap, check_bool, check_float, check_int
from stepcalc.planning.findings import Finding
from stepcalc.planning.formatting import format_division, format_totals
from stepcalc.planning.plan import Plan
from stepcalc.planning.rates import LRPhase, LRSchedule, rescaled
from stepcalc.points import ALL, NOTHING, Points, ceil_div, each_tick, pick
from stepcalc.tables import pluralize

__all__ = ["plan"]

_SCHEDULER_EVENT = scheduler_event("0")
_ENDLESS_SCHEDULERS = ("constant_with_warmup", "inverse_sqrt")  # they ignore num_training_steps
_MIN_SHARE_OF_SCHEDULE = 0.75  # to stop earlier in the schedule than this draws a warning

_STEP_LIMIT = Unsupported("where it stops depends on your loop; give num_epochs instead")
_SPEC = kit.ArgumentSpec(
    options={
        "batch_size": Option(1, at_least(1)),
        "drop_last": Option(False, check_bool),
        "num_epochs": Option(1, at_least(0)),
        ACCUMULATION: Option(1, at_least(1, "use 1 for no accumulation")),
        "sync_with_dataloader": Option(True, check_bool),
        "step_scheduler_with_optimizer": Option(True, check_bool),
        "split_batches": Option(False, check_bool),
        "even_batches": Option(True, check_bool),
        "learning_rate": Option(None, check_float),
        "lr_scheduler_type": Option("linear", check_scheduler_type),
        "lr_scheduler_kwargs": Option(FrozenMap(), check_scheduler_kwargs),
        "num_warmup_steps": Option(0, at_least(0)),
        "num_training_steps": Option(None, at_least(0)),
    },
    renamed={  # as the example scripts of Accelerate and transformers spell them
        "per_device_train_batch_size": "batch_size",
        "train_batch_size": "batch_size",
        "num_train_epochs": "num_epochs",
        "lr": "learning_rate",
        "lr_scheduler": "lr_scheduler_type",
        "lr_warmup_steps": "num_warmup_steps",
    },
    ignored=("per_device_eval_batch_size", "eval_batch_size", "eval_accumulation_steps"),
    unsupported={
        "max_train_steps": _STEP_LIMIT,
        "max_steps": _STEP_LIMIT,
        "dispatch_batches": Unsupported(
            "only the default is modelled, which dispatches a stream and shards a dataset; "
            "leave it out"
        ),
        "parallelism_config": Unsupported(
            "leave it out, and give the data-parallel size as world_size"
        ),
    },
)


def plan(
    *,
    args: Mapping[str, object] | None = None,
    dataset_size: int,
    world_size: int = 1,
    sized: bool = True,
) -> Plan:
    """Plan a loop that calls its prepared optimizer and scheduler on every batch.

    Args:
        args: The settings of the DataLoader, the Accelerator and `get_scheduler`, in one mapping.
            The plan has learning rates if they include `learning_rate` and `num_training_steps`.
        dataset_size: The training samples.
        world_size: The number of processes.
        sized: False for an IterableDataset.

    Returns:
        The main process's updates, scheduler steps and learning rates.

    Raises:
        ConfigError: Accelerate would refuse the settings, or a name is misspelt.
        NotModelled: The outcome depends on something that the settings do not say.

    Examples:
        On two processes the scheduler steps twice at each update, so this one ends halfway:

        >>> import stepcalc as sc
        >>> from stepcalc.frameworks import accelerate
        >>> args = {"batch_size": 2, "learning_rate": 1.0, "num_training_steps": 4}
        >>> plan = accelerate.plan(args=args, dataset_size=16, world_size=2)
        >>> plan.lrs().tolist()
        [1.0, 0.5, 0.0, 0.0]
        >>> [finding.code for finding in sc.check(plan)]
        ['scheduler-clock']
    """
    world_size = check_int(world_size, Where("plan", "world_size", world_size))
    spec = attrs.evolve(_SPEC, elsewhere=world_size_keyword(args, world_size))
    loop = _AccelerateLoop(
        args=spec.read(args),
        dataset_size=check_int(dataset_size, Where("plan", "dataset_size", dataset_size), 0),
        world_size=world_size,
        sized=check_bool(sized, Where("plan", "sized", sized)),
    )
    _validate(loop)
    return _build_plan(loop)


@attrs.frozen(kw_only=True)
class _AccelerateLoop(kit.Origin):
    args: kit.Arguments
    dataset_size: int
    world_size: int
    sized: bool

    title = "Plan for an Accelerate loop"
    resume_with = "a Run, since Accelerate leaves resuming to your loop"

    @property
    def accumulation(self) -> int:
        return int(self.args[ACCUMULATION])

    @property
    def loader(self) -> kit.Loader:
        samples_per_batch = self.args["batch_size"]
        if not self.args["split_batches"]:
            samples_per_batch *= self.world_size
        if not self.sized:
            pad_to = self.world_size  # the main process reads a stream, and shares each batch
        elif self.args["even_batches"] and self.world_size > 1:
            pad_to = samples_per_batch
        else:
            pad_to = 1
        return kit.make_loader(
            self.dataset_size, samples_per_batch, drop_last=self.args["drop_last"], pad_to=pad_to
        )

    @property
    def scheduler_follows_updates(self) -> bool:
        """Whether the scheduler steps after each update, and not after each batch."""
        return bool(self.args["step_scheduler_with_optimizer"])

    @property
    def scheduler_stride(self) -> int:
        """How many steps the prepared scheduler makes at a time."""
        if self.scheduler_follows_updates and not self.args["split_batches"]:
            return self.world_size  # Accelerate assumes a schedule that was sized for one process
        return 1

    @property
    def scheduler(self) -> HFScheduler | None:
        args = self.args
        if args["num_training_steps"] is None:
            return None
        return HFScheduler(
            kind=args["lr_scheduler_type"],
            kwargs=args["lr_scheduler_kwargs"],
            lr=1.0 if args["learning_rate"] is None else args["learning_rate"],
            warmup=args["num_warmup_steps"],
            total=args["num_training_steps"],
        )

    def global_size(self, tick: int) -> int:
        return self.loader.samples_per_batch * self.accumulation

    def assumptions(self) -> Iterator[str]:
        if self.world_size > 1:
            yield "the events and learning rates are those of the main process"

    def facts(self, plan: Plan) -> Iterator[Row]:
        loader = self.loader
        yield "per epoch", pluralize(loader.batches, "batch")
        yield global_batch_row(loader, self.world_size, self.accumulation)
        yield samples_row(loader.padded, loader.dropped)

    def working(self, plan: Plan) -> Iterator[Row]:
        samples = pluralize(self.dataset_size, "sample")
        yield "data", samples if self.sized else f"a stream of {samples}"
        yield "world_size", f"{self.world_size:,}"
        yield from self.args.rows(*(name for name in self.args if name != "lr_scheduler_kwargs"))
        yield "batches", _explain_batches(self)
        yield "updates", _explain_updates(self, plan)
        steps = pluralize(len(plan.events[_SCHEDULER_EVENT]), "step")
        yield "scheduler", f"{steps}, {_explain_stride(self)}"
        yield "total", format_totals(plan.end)

    def findings(self, plan: Plan) -> Iterator[Finding]:
        if plan.end.updates:
            yield from _check_data(self, plan)
            yield from _check_scheduler(self, plan)
        else:
            yield from checks.empty_run(plan, _fix_empty_run(self))


def _validate(loop: _AccelerateLoop) -> None:
    batch_size = loop.args["batch_size"]
    if loop.args["split_batches"] and batch_size % loop.world_size:
        name = loop.args.spelling("batch_size")
        divisible = ceil_div(batch_size, loop.world_size) * loop.world_size
        raise ConfigError(
            f"{Where('args', name, batch_size)}: split_batches cannot share that among "
            f"{loop.world_size} processes; use {name}={divisible}."
        )
    if not loop.sized and not loop.loader.batches and loop.args["num_epochs"]:
        raise ConfigError(
            f"dataset_size={loop.dataset_size}: the stream yields no batch, which Accelerate "
            "refuses; use more data, or drop_last=False."
        )


def _build_plan(loop: _AccelerateLoop) -> Plan:
    clock = kit.make_clock(
        loop.loader,
        accumulation=loop.accumulation,
        flush=loop.args["sync_with_dataloader"],
        epochs=loop.args["num_epochs"],
    )
    scheduler_steps: Points = ALL
    if loop.scheduler_follows_updates:
        scheduler_steps = pick(clock.updates, each_tick(loop.scheduler_stride))
    events = [
        Rule(_SCHEDULER_EVENT, scheduler_steps, label=NOTHING, counts_itself=True),
        Rule("epoch_end", kit.epoch_ends(clock), label=clock.updates),
    ]
    lr = _build_lr_schedule(loop, clock.updates, scheduler_steps.count(clock.end))
    recipe = functools.partial(
        plan,
        args=plain_arguments(loop.args, loop.world_size),
        dataset_size=loop.dataset_size,
        world_size=loop.world_size,
        sized=loop.sized,
    )
    return kit.build_plan(loop, clock, events, lr=lr, recipe=recipe)


def _build_lr_schedule(
    loop: _AccelerateLoop, updates: Points, scheduler_steps: int
) -> LRSchedule | None:
    scheduler = loop.scheduler
    if scheduler is None or loop.args["learning_rate"] is None:
        return None
    scheduler.validate_steps(0, scheduler_steps)
    segments = scheduler.segments(scheduler.lr)
    if not loop.scheduler_follows_updates:
        return LRSchedule(updates, [LRPhase(0, segments)])
    # Over updates, a learning rate follows from the step's number, which is the fast path.
    over_updates = rescaled(segments, 0, 0, factor=Fraction(1, loop.scheduler_stride))
    return LRSchedule(updates, [LRPhase(0, over_updates, updates, in_step=1)])


def _explain_batches(loop: _AccelerateLoop) -> str:
    loader = loop.loader
    return format_division(
        loader.dataset_size,
        loader.samples_per_batch,
        result=loader.batches,
        noun="an epoch",
        cause=f"drop_last={loop.args['drop_last']}",
    )


def _explain_updates(loop: _AccelerateLoop, plan: Plan) -> str:
    if loop.args["sync_with_dataloader"]:
        return format_division(
            loop.loader.batches,
            loop.accumulation,
            result=ceil_div(loop.loader.batches, loop.accumulation),
            noun="an epoch",
            cause="the last batch updates",
        )
    return format_division(
        plan.end.batches,
        loop.accumulation,
        result=plan.end.updates,
        noun="in all",
        cause="the last window stays open",
    )


def _explain_stride(loop: _AccelerateLoop) -> str:
    occasion = "update" if loop.scheduler_follows_updates else "batch"
    return f"{loop.scheduler_stride:,} at each {occasion}"


def _fix_empty_run(loop: _AccelerateLoop) -> Fix:
    if not loop.dataset_size:
        return Fix(note="give the loop some data")
    changes: dict[str, object] = {}
    if not loop.args["num_epochs"]:
        changes[loop.args.spelling("num_epochs")] = 1
    if not loop.loader.batches:
        changes["drop_last"] = False
    if not loop.args["sync_with_dataloader"]:
        changes["sync_with_dataloader"] = True
    return Fix(changes)


def _check_data(loop: _AccelerateLoop, plan: Plan) -> Iterator[Finding]:
    loader = loop.loader
    accumulation = loop.accumulation
    if loop.args["sync_with_dataloader"]:
        fix = fix_short_window(loader.batches, accumulation, loader.samples_per_batch)
        yield from checks.short_window(loader.batches, accumulation, fix)
    else:
        fix = fix_short_window(plan.end.batches, accumulation, loader.samples_per_batch)
        yield from checks.unfinished_window(plan, accumulation, fix)

    fix = Fix({"drop_last": False})
    yield from checks.dropped_samples(loader.dropped, loader.dataset_size, fix, cause="drop_last")

    per_device = loader.samples_per_batch // loop.world_size
    busy_processes = ceil_div(loader.last_batch_size, per_device)
    if loop.sized and busy_processes < loop.world_size:
        message = (
            f"Only {busy_processes:,} of {loop.world_size:,} processes get batch "
            f"{loader.batches:,} of an epoch, so the others update at other times, "
            "and a wrapped model waits for them for ever."
        )
        yield build_finding("uneven-cadence", message, Fix({"even_batches": True}))


def _check_scheduler(loop: _AccelerateLoop, plan: Plan) -> Iterator[Finding]:
    scheduler = loop.scheduler
    if scheduler is None or scheduler.kind == "constant":
        return
    steps = len(plan.events[_SCHEDULER_EVENT])
    if scheduler.kind not in _ENDLESS_SCHEDULERS and steps != scheduler.total:
        yield _wrong_length(loop, scheduler, steps=steps, updates=plan.end.updates)
    fix = Fix({loop.args.spelling("num_warmup_steps"): steps // 10})
    yield from checks.warmup_exceeds_run(scheduler.warmup, steps, fix)


def _wrong_length(
    loop: _AccelerateLoop, scheduler: HFScheduler, *, steps: int, updates: int
) -> Finding:
    """The finding for a scheduler that makes more or fewer steps than it is sized for."""
    warmup = scheduler.warmup * steps // max(1, scheduler.total)  # the same share as before
    if warmup >= steps:
        warmup = steps // 10
    fix = Fix({"num_training_steps": steps, loop.args.spelling("num_warmup_steps"): warmup})
    mismatch = (
        f"The scheduler is sized for {pluralize(scheduler.total, 'step')} "
        f"but makes {steps:,} in {pluralize(updates, 'update')}"
    )
    # A total that is nearer to the updates than to the steps, by ratio, was meant as updates.
    if steps > updates and scheduler.total**2 < steps * updates:
        return build_finding("scheduler-clock", f"{mismatch}: {_explain_stride(loop)}.", fix)
    stops_early = steps < _MIN_SHARE_OF_SCHEDULE * scheduler.total
    overruns = steps > scheduler.total + loop.scheduler_stride
    return build_finding("schedule-length", f"{mismatch}.", fix, serious=stops_early or overruns)
