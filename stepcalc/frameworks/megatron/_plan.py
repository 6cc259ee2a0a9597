"""`plan`: from Megatron's flags to the Plan of one launch."""

from __future__ import annotations

import functools
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence

import attrs

from stepcalc.amounts import samples
from stepcalc.errors import ConfigError
from stepcalc.frameworks.kit import Origin, Row, Rule
from stepcalc.frameworks.megatron._arguments import standard_flags
from stepcalc.frameworks.megatron._events import (
    Retention,
    launch_rules,
    retention,
    saves_left,
)
from stepcalc.frameworks.megatron._explain import explain_rows, list_assumptions, table_rows
from stepcalc.frameworks.megatron._loop import PretrainCall, build_call
from stepcalc.frameworks.megatron._lr_curve import lr_segments
from stepcalc.frameworks.megatron._settings import read_settings
from stepcalc.model.data import Batch
from stepcalc.planning.clock import FIRST_OPTIMIZER, Clock, single_optimizer_clock
from stepcalc.planning.findings import Finding
from stepcalc.planning.job_settings import JobSettings
from stepcalc.planning.plan import Plan, as_plan, assemble, event_ticks, internals, with_recipe
from stepcalc.planning.rates import LRPhase, LRSchedule
from stepcalc.planning.rules import after_checkpoint
from stepcalc.points import NOTHING, Points, Stride, each_tick, only, splice


def plan(*, args: Mapping[str, object], world_size: int = 1, version: str | None = None) -> Plan:
    """Plan one launch of Megatron-LM's `pretrain()`, defects included.

    Args:
        args: The flags, such as `{"train_iters": 1000}` for `--train-iters 1000`. A switch is True.
        world_size: Every process on all nodes, model-parallel ones too.
        version: The release of megatron-core, from "0.12" to "0.21". By default it is the newest
            that has all the flags.

    Returns:
        The plan, with the events "optimizer/0", "log", "validation", "checkpoint" and "test". An
        iteration is an update. Where the launch exits early, the plan ends there.

    Raises:
        ConfigError: Megatron would refuse the flags, or fail during this launch.
        NotModelled: A flag's effect cannot be predicted, or it belongs to a fork.

    Examples:
        >>> from stepcalc.frameworks import megatron
        >>> args = {"micro_batch_size": 2, "global_batch_size": 64, "train_samples": 6500}
        >>> plan = megatron.plan(args={**args, "tensor_model_parallel_size": 2}, world_size=8)
        >>> plan.end.global_step, plan.batch_at(plan.start).accumulation
        (101, 8)
    """
    settings = read_settings(standard_flags(args), world_size, version)
    recipe = functools.partial(
        plan, args=settings.flags, world_size=settings.world_size, version=version
    )
    return with_recipe(plan_call(build_call(settings)), recipe)


@attrs.frozen(kw_only=True)
class MegatronOrigin(Origin):
    """A launch, and what its plan keeps of those before it.

    Attributes:
        call: The launch.
        batch_ticks: The tick from which each of `batches` applies, over the whole run.
        batches: The batches.
        retentions: Which saves are kept, over the whole run.
    """

    call: PretrainCall
    batch_ticks: tuple[int, ...]
    batches: tuple[Batch, ...]
    retentions: tuple[Retention, ...]

    @property
    def title(self) -> str:
        return f"Plan for {self.call.settings.release}"

    @property
    def resume_with(self) -> str:
        return "stepcalc.frameworks.megatron.resume"

    def batch_at(self, tick: int) -> Batch:
        return self.batches[bisect_right(self.batch_ticks, tick) - 1]

    def batch_change_ticks(self) -> Sequence[int]:
        return self.batch_ticks[1:]

    def configured_lr(self) -> float | None:
        return self.call.scheduler.optimizer_lr

    def assumptions(self) -> Iterable[str]:
        return list_assumptions(self.call)

    def facts(self, plan: Plan) -> Iterable[Row]:
        return table_rows(self.call, plan)

    def working(self, plan: Plan) -> Iterable[Row]:
        return explain_rows(self.call, plan)

    def findings(self, plan: Plan) -> Iterable[Finding]:
        from stepcalc.frameworks.megatron._checks import check_call  # not needed for a first plan

        return check_call(self.call, plan)

    def _job_settings(self, plan: Plan) -> JobSettings:
        from stepcalc.frameworks.megatron._jobs import job_settings  # it resumes these plans

        return job_settings(self.call, plan)

    def _saves_on_disk(self, plan: Plan, tick: int) -> Points | None:
        saves = event_ticks(plan, "checkpoint")
        return saves_left(saves, internals(plan).clock.updates, self.retentions, tick)


def megatron_origin(plan: Plan) -> MegatronOrigin:
    origin = internals(as_plan(plan, "resume", "megatron.plan(...)")).origin
    if not isinstance(origin, MegatronOrigin):
        raise ConfigError(
            f"resume(plan=...): that is not a plan for Megatron-LM; use {origin.resume_with}."
        )
    return origin


def plan_call(
    call: PretrainCall, past: Plan | None = None, past_rules: Sequence[Rule] = ()
) -> Plan:
    """The plan of a launch. A resume goes on from `past`, whose rules say what is done."""
    start = call.start_tick
    batches = _batches_by_tick(call)
    clock = _build_clock(call, batches, past)
    rules = launch_rules(call, clock.updates)
    if past:
        rules = [after_checkpoint(old, new, start) for old, new in zip(past_rules, rules)]
    origin = _build_origin(call, batches, past)
    return assemble(origin, clock, rules, _lr_schedules(call, clock, past), start)


def _batches_by_tick(call: PretrainCall) -> dict[int, Batch]:
    """Each of the launch's batches, by the tick from which it applies."""
    settings = call.settings
    batches = {}
    tick = call.start_tick
    step = call.start_step
    accumulation = 0
    for stage in call.own_stages:
        tick += (stage.step - step) * accumulation
        step = stage.step
        accumulation = stage.running_size // settings.samples_per_batch
        batches[tick] = Batch(
            settings.args["micro_batch_size"],
            replicas=settings.replicas,
            accumulation=accumulation,
            sequence_length=settings.sequence_length,
        )
    return batches


def _build_clock(call: PretrainCall, batches: Mapping[int, Batch], past: Plan | None) -> Clock:
    settings = call.settings
    start = call.start_tick
    past_counters = internals(past).clock.counters if past else {}

    def counter(unit: str, pieces: Iterable[tuple[int, Points]]) -> Points:
        return splice([(0, past_counters.get(unit, NOTHING)), *pieces])

    def rising(unit: str, per_batch: int) -> Points:
        return counter(unit, [(start, each_tick(per_batch, start))])

    windows = {tick: batch.accumulation for tick, batch in batches.items()}
    updates = counter("updates", [(tick, Stride(n, tick + n)) for tick, n in windows.items()])
    last_tick, last_accumulation = max(windows.items())
    clock = single_optimizer_clock(
        updates=updates,
        samples=rising("samples", settings.samples_per_batch),
        epochs=None,
        end=last_tick + (call.stop_step - call.own_stages[-1].step) * last_accumulation,
    )

    counters = dict(clock.counters)
    has_past_tokens = past is None or "tokens" in past_counters
    if settings.sequence_length and has_past_tokens:
        counters["tokens"] = rising("tokens", settings.samples_per_batch * settings.sequence_length)

    # A question about train_samples means the end, if only rounding down keeps the run from it.
    train_samples = settings.args["train_samples"]
    is_rounded = train_samples and call.stages.samples_after(call.stop_step + 1) > train_samples
    length = samples(train_samples) if is_rounded else None
    return attrs.evolve(clock, counters=counters, length=length)


def _lr_schedules(call: PretrainCall, clock: Clock, past: Plan | None) -> dict[str, LRSchedule]:
    scheduler = call.scheduler
    if scheduler.optimizer_lr is None:
        return {}
    start = call.start_tick
    counted = clock.counter("samples")
    if scheduler.count != call.start_samples:
        counted = splice([(-1, only(0, scheduler.count)), (start, counted)])
    segments = lr_segments(scheduler, peak=scheduler.optimizer_lr)
    phases = [LRPhase(start, segments, axis=counted, ticks=clock.updates)]

    past_schedule = internals(past).lr_schedules.get(FIRST_OPTIMIZER) if past else None
    if past_schedule:
        return {FIRST_OPTIMIZER: past_schedule.followed_by(clock.updates, phases)}
    return {FIRST_OPTIMIZER: LRSchedule(clock.updates, phases)}


def _build_origin(
    call: PretrainCall, batches: Mapping[int, Batch], past: Plan | None
) -> MegatronOrigin:
    """Only changes are added to the past, so that a long chain of resumes stays small."""
    start = call.start_tick
    all_batches: dict[int, Batch] = {}
    retentions: list[Retention] = []
    if past:
        origin = megatron_origin(past)
        earlier = bisect_right(origin.batch_ticks, start - 1)
        all_batches.update(zip(origin.batch_ticks[:earlier], origin.batches))
        retentions += [entry for entry in origin.retentions if entry.tick < start]

    for tick, batch in batches.items():
        if batch != next(reversed(all_batches.values()), None):
            all_batches[tick] = batch
    new_retention = retention(call)
    if not retentions or retentions[-1]._replace(tick=start) != new_retention:
        retentions.append(new_retention)
    return MegatronOrigin(
        call=call,
        batch_ticks=tuple(all_batches),
        batches=tuple(all_batches.values()),
        retentions=tuple(retentions),
    )
