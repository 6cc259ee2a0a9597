"""`plan`: from torchtitan's config to the Plan of one launch."""

from __future__ import annotations

import functools
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence

import attrs

from stepcalc.errors import ConfigError
from stepcalc.frameworks.kit import Origin, Row, Rule, Where
from stepcalc.frameworks.torchtitan._arguments import (
    build_spec,
    dotted_keys,
    live_version,
    own_keys,
    validate_one_release,
)
from stepcalc.frameworks.torchtitan._checks import check_call
from stepcalc.frameworks.torchtitan._explain import explain_rows, list_assumptions, table_rows
from stepcalc.frameworks.torchtitan._loop import (
    Start,
    TrainCall,
    build_call,
    launch_rules,
    lr_segments,
    oldest_save_left,
    sample_counter,
)
from stepcalc.frameworks.torchtitan._settings import Settings, resolve_settings
from stepcalc.frameworks.torchtitan._versions import NEWEST, TOML_RELEASE, Release, parse_release
from stepcalc.model.data import Batch
from stepcalc.model.fields import check_int
from stepcalc.planning.clock import FIRST_OPTIMIZER, Clock, single_optimizer_clock
from stepcalc.planning.findings import Finding
from stepcalc.planning.job_settings import JobSettings
from stepcalc.planning.plan import (
    Plan,
    as_plan,
    assemble,
    event_ticks,
    internals,
    with_recipe,
)
from stepcalc.planning.rates import LRPhase, LRSchedule
from stepcalc.planning.rules import after_checkpoint
from stepcalc.points import NOTHING, Points, Stride, splice


def plan(
    *,
    args: object,
    world_size: int = 1,
    dataset_size: int | None = None,
    version: str | None = None,
) -> Plan:
    """Plan one launch of torchtitan's Trainer, defects included.

    Args:
        args: A live config, or its settings as a mapping, nested or with dotted keys.
        world_size: Every process on all nodes, model-parallel ones too.
        dataset_size: The full-length sequences in the data. It matters only if they do not repeat.
        version: The release, 0.2 or 0.4. By default it is that of a live config, or else the newest
            that has the keys.

    Returns:
        The plan, with the events "optimizer/0", "log", "checkpoint" and "validation".

    Raises:
        ConfigError: torchtitan would refuse the config, or fail during this launch.
        NotModelled: A key's effect cannot be predicted, or the release is another.

    Examples:
        >>> from stepcalc.frameworks import torchtitan
        >>> args = {"training": {"steps": 1000, "num_tokens_per_train_step": 2**20}}
        >>> plan = torchtitan.plan(args=args, world_size=8)
        >>> plan.batch_at(plan.start).accumulation, plan.end.tokens
        (8, 1048576000)
    """
    keys = dotted_keys(args)
    version = live_version(args) if version is None else version
    release = choose_release(keys, version, default=NEWEST)
    validate_one_release(keys, release)
    if dataset_size is not None:
        dataset_size = check_int(dataset_size, Where("plan", "dataset_size", dataset_size))
    settings = resolve_settings(
        build_spec(release).read(keys),
        release,
        is_release_assumed=version is None,
        world_size=check_int(world_size, Where("plan", "world_size", world_size)),
        dataset_size=dataset_size,
    )
    return plan_settings(settings)


def choose_release(keys: Mapping[str, object], version: str | None, default: Release) -> Release:
    if version is not None:
        return parse_release(version)
    counts = {release: len(own_keys(keys, release)) for release in (default, TOML_RELEASE, NEWEST)}
    return max(counts, key=counts.__getitem__)


def plan_settings(settings: Settings) -> Plan:
    """The plan of a run's first launch."""
    first_launch = plan_call(build_call(settings, Start()))
    recipe = functools.partial(
        _replay,
        args=settings.args.written(),
        world_size=settings.world_size,
        dataset_size=settings.dataset_size,
        series=settings.release.series,
        is_release_assumed=settings.is_release_assumed,
        unread=tuple(settings.args.unread),
    )
    return with_recipe(first_launch, recipe)


def _replay(
    *,
    args: Mapping[str, object],
    world_size: int,
    dataset_size: int | None,
    series: str,
    is_release_assumed: bool,
    unread: tuple[str, ...],
) -> Plan:
    """Pickles name this function, so it keeps its name and module."""
    release = parse_release(series)
    settings = resolve_settings(
        attrs.evolve(build_spec(release).read(args), unread=unread),
        release,
        is_release_assumed=is_release_assumed,
        world_size=world_size,
        dataset_size=dataset_size,
    )
    return plan_settings(settings)


@attrs.frozen(kw_only=True)
class TorchtitanOrigin(Origin):
    """A launch, and the batch of each launch up to it, by the tick from which it applies."""

    call: TrainCall
    batch_ticks: tuple[int, ...]
    batches: tuple[Batch, ...]

    @property
    def title(self) -> str:
        return f"Plan for {self.call.settings.release}"

    @property
    def resume_with(self) -> str:
        return "stepcalc.frameworks.torchtitan.resume"

    def batch_at(self, tick: int) -> Batch:
        return self.batches[bisect_right(self.batch_ticks, tick) - 1]

    def configured_lr(self) -> float:
        return self.call.scheduler.peak

    def assumptions(self) -> Iterable[str]:
        return list_assumptions(self.call)

    def facts(self, plan: Plan) -> Iterable[Row]:
        return table_rows(self.call, plan)

    def working(self, plan: Plan) -> Iterable[Row]:
        return explain_rows(self.call, plan)

    def findings(self, plan: Plan) -> Iterable[Finding]:
        return check_call(self.call, plan)

    def _job_settings(self, plan: Plan) -> JobSettings:
        from stepcalc.frameworks.torchtitan._jobs import job_settings  # it resumes these plans

        return job_settings(self.call, plan)

    def _saves_on_disk(self, plan: Plan, tick: int) -> Points:
        saves = event_ticks(plan, "checkpoint")
        return saves.within(max(0, oldest_save_left(self.call, saves, tick) - 1), tick)


def torchtitan_origin(plan: Plan) -> TorchtitanOrigin:
    origin = internals(as_plan(plan, "resume", "torchtitan.plan(...)")).origin
    if not isinstance(origin, TorchtitanOrigin):
        raise ConfigError(
            f"resume(plan=...): that is not a plan for torchtitan; use {origin.resume_with}."
        )
    return origin


def plan_call(call: TrainCall, past: Plan | None = None, past_rules: Sequence[Rule] = ()) -> Plan:
    """The plan of a launch. A resume goes on from `past`, whose rules say what is done."""
    start = call.start.tick
    clock = _build_clock(call, past)
    rules = launch_rules(call, clock.updates)
    phases = [LRPhase(start, lr_segments(call), clock.updates, in_step=1)]
    schedule = LRSchedule(clock.updates, phases)
    batches = {}
    if past:
        rules = [after_checkpoint(old, new, start) for old, new in zip(past_rules, rules)]
        schedule = internals(past).lr_schedules[FIRST_OPTIMIZER].followed_by(clock.updates, phases)
        earlier = torchtitan_origin(past)
        batches = dict(zip(earlier.batch_ticks, earlier.batches))
    if call.settings.batch != next(reversed(batches.values()), None):
        batches[start] = call.settings.batch
    origin = TorchtitanOrigin(call=call, batch_ticks=tuple(batches), batches=(*batches.values(),))
    return assemble(origin, clock, rules, {FIRST_OPTIMIZER: schedule}, start)


def _build_clock(call: TrainCall, past: Plan | None) -> Clock:
    start = call.start.tick
    batch = call.settings.batch
    assert batch.sequence_length is not None
    past_counters = internals(past).clock.counters if past else {}

    def counter(unit: str, new: Points) -> Points:
        return splice([(0, past_counters.get(unit, NOTHING)), (start, new)])

    clock = single_optimizer_clock(
        updates=counter("updates", Stride(batch.accumulation, start + batch.accumulation)),
        samples=counter("samples", sample_counter(call)),
        epochs=None,
        end=call.end_tick,
    )
    tokens = counter("tokens", sample_counter(call, batch.sequence_length))
    return attrs.evolve(clock, counters={**clock.counters, "tokens": tokens})
