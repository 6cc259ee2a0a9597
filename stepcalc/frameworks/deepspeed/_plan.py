"""`plan`: the Plan of a loop that calls the engine's forward, backward and step on each batch."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping

import attrs

from stepcalc.frameworks import kit
from stepcalc.frameworks.deepspeed._arguments import plain_config, read_ds_config
from stepcalc.frameworks.deepspeed._checks import check_plan
from stepcalc.frameworks.deepspeed._engine import (
    NEWEST,
    Engine,
    build_engine,
    parse_version,
    version_text,
)
from stepcalc.frameworks.kit import Row, Rule, Where
from stepcalc.model.data import Batch
from stepcalc.model.fields import check_int
from stepcalc.planning.clock import Clock
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan
from stepcalc.planning.rates import LRPhase, LRSchedule
from stepcalc.points import only, total
from stepcalc.tables import pluralize


def plan(
    *,
    args: Mapping[str, object],
    dataset_size: int,
    num_epochs: int = 1,
    world_size: int = 1,
    version: str | None = None,
) -> Plan:
    """Plan a loop of your own over DeepSpeed's engine and its data loader.

    Under the Trainer, give the ds_config to `transformers.plan` as the argument `deepspeed`.

    Args:
        args: The ds_config.
        dataset_size: The samples in the `training_data` of `deepspeed.initialize`.
        num_epochs: The passes that your loop makes over the loader.
        world_size: The data-parallel devices.
        version: The release of DeepSpeed. By default the newest that is tested.

    Returns:
        The run's updates, learning rates, and progress lines as "log" events.

    Raises:
        ConfigError: DeepSpeed would refuse the config, or it still has an "auto".
        NotModelled: The config lets DeepSpeed choose the batch, or has a torch scheduler.

    Examples:
        >>> from stepcalc.frameworks import deepspeed
        >>> config = {"train_batch_size": 128, "train_micro_batch_size_per_gpu": 4}
        >>> plan = deepspeed.plan(args=config, dataset_size=52_002, num_epochs=3, world_size=8)
        >>> plan.end.updates
        1219
    """
    engine = build_engine(
        read_ds_config(args),
        dataset_size=check_int(dataset_size, Where("deepspeed.plan", "dataset_size", dataset_size)),
        epochs=check_int(num_epochs, Where("deepspeed.plan", "num_epochs", num_epochs)),
        world_size=check_int(world_size, Where("deepspeed.plan", "world_size", world_size)),
        version=None if version is None else parse_version(version),
    )
    clock = kit.make_clock(
        engine.loader, accumulation=engine.batch.accumulation, flush=False, epochs=engine.epochs
    )
    lr = None
    if engine.lr_curve is not None:
        phase = LRPhase(0, engine.lr_curve, clock.updates, in_step=1)
        lr = LRSchedule(clock.updates, [phase])
    recipe = functools.partial(
        plan,
        args={**dict.fromkeys(engine.args.ignored, False), **plain_config(engine.args)},
        dataset_size=engine.loader.dataset_size,
        num_epochs=engine.epochs,
        world_size=engine.batch.replicas,
        version=version,
    )
    return kit.build_plan(_Loop(engine), clock, _events(engine, clock), lr=lr, recipe=recipe)


def _events(engine: Engine, clock: Clock) -> list[Rule]:
    lines = only(0)  # the engine prints one as it is built, whatever the config says
    interval = engine.args["steps_per_print"]
    if interval is not None:
        lines = total([lines, kit.every_nth(clock.updates, interval)])
    return [
        Rule("log", lines, label=clock.updates),
        Rule("epoch_end", kit.epoch_ends(clock), label=clock.updates),
    ]


@attrs.frozen
class _Loop(kit.Origin):
    engine: Engine

    title = "Plan for DeepSpeed's engine"

    def batch_at(self, tick: int) -> Batch:
        return self.engine.batch

    def configured_lr(self) -> float | None:
        return self.engine.peak_lr

    def assumptions(self) -> Iterator[str]:
        engine = self.engine
        newest = f"DeepSpeed {version_text(NEWEST)}"
        if engine.version is None:
            yield f"{newest}, since no release was given"
        elif engine.version > NEWEST:
            yield f"this release follows the rules of {newest}, the newest that is tested"
        yield "the loop calls backward and step on every batch of the engine's own loader"
        if engine.lr_curve is None:
            yield "your code sets the learning rate, so the plan has none"
        else:
            yield "your code passes no optimizer or scheduler, which would replace the config's"
        if engine.args["fp16"]["enabled"] and engine.scheduler is not None:
            yield "no fp16 overflow, which counts a step but leaves the scheduler where it is"

    def facts(self, plan: Plan) -> Iterator[Row]:
        engine = self.engine
        batch = engine.batch
        yield "per epoch", f"{pluralize(engine.loader.batches, 'batch')}, in the same order"
        sizes = f"{batch.micro:,} x {pluralize(batch.replicas, 'device')}"
        samples = pluralize(batch.global_size, "sample")
        yield "global batch", f"{sizes} x {batch.accumulation:,} accumulated = {samples}"
        scheduler = engine.scheduler
        if scheduler is not None and scheduler.warmup:
            shape = "linear" if scheduler["warmup_type"] == "linear" else "logarithmic"
            yield "warm-up", f"{pluralize(scheduler.warmup, 'update')}, {shape}"

    def working(self, plan: Plan) -> Iterator[Row]:
        engine = self.engine
        loader = engine.loader
        yield from engine.args.rows()
        division = f"{pluralize(loader.dataset_size, 'sample')} / {loader.samples_per_batch:,}"
        fate = "dropped" if engine.args["dataloader_drop_last"] else "kept"
        per_epoch = pluralize(loader.batches, "batch")
        yield "per epoch", f"{division} = {per_epoch}; a short last batch is {fate}"
        batches = pluralize(plan.end.batches, "batch")
        yield "batches", f"{batches} in {pluralize(engine.epochs, 'epoch')}"
        division = f"{batches} / {engine.batch.accumulation:,}, rounded down"
        yield "updates", f"{division} = {pluralize(engine.updates, 'update')}; windows cross epochs"

    def findings(self, plan: Plan) -> Iterator[Finding]:
        return check_plan(self.engine, plan)
