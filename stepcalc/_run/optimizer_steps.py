"""The stage that decides when each optimizer steps, and adds the step counters to the clock."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs

from stepcalc._run.batches import Layout
from stepcalc._run.cadence_state import CadenceState
from stepcalc._run.crossings import AllowedTicks, RiseBounds
from stepcalc._run.thresholds import ResumePoint, find_resume_point
from stepcalc._run.triggers import TriggerCompiler
from stepcalc.amounts import updates
from stepcalc.errors import ConfigError, error_context
from stepcalc.model.cadences import Every, cadence_amounts
from stepcalc.model.event_names import optimizer_event
from stepcalc.model.optimizers import Optimizer
from stepcalc.model.run import Run, counted_optimizers
from stepcalc.planning.clock import Clock
from stepcalc.planning.rules import Rule
from stepcalc.points import (
    ALL,
    LIMIT,
    NEVER,
    NOTHING,
    Number,
    Points,
    delayed,
    each_tick,
    pick,
    ranked,
    splice,
    total,
)

_EVERY_UPDATE = Every(updates(1))
_NEAR_HORIZON = 2**16  # ticks


@attrs.frozen(kw_only=True, eq=False, repr=False)
class OptimizerSteps:
    """When each optimizer steps.

    Attributes:
        clock: The data's counters, each optimizer's steps and global_step.
        update_numbers: For each optimizer, the updates at which it steps, from 1.
        step_counts: For each optimizer, its steps as a counter over the updates.
        states: What a resume needs of each cadence that is not every update, by optimizer.
        compiler: Finds the ticks of any other cadence on this clock.
    """

    clock: Clock
    update_numbers: Mapping[str, Points]
    step_counts: Mapping[str, Points]
    states: Mapping[str, CadenceState]
    compiler: TriggerCompiler


def step_unit(optimizer: str) -> str:
    return f"{optimizer} steps"


def is_step_unit(unit: str) -> bool:
    """Whether a unit is global steps or some optimizer's steps."""
    return unit.endswith("steps")


def resolve_optimizer_steps(
    run: Run,
    layout: Layout,
    data_clock: Clock,
    *,
    horizon: int,
    start: int,
    previous: OptimizerSteps | None,
) -> OptimizerSteps:
    """The steps, exact at least up to tick `horizon`. Up to tick `start` they are `previous`'s."""
    all_updates = data_clock.updates
    counters = dict(data_clock.counters)
    counted = counted_optimizers(run)
    counted_names = set(counted)
    if not counted:
        counters["steps"] = all_updates
    step_rises = _step_rises(run)

    def build_compiler() -> TriggerCompiler:
        """A compiler that knows the counters so far."""
        clock = Clock(dict(counters), data_clock.optimizers, data_clock.epochs, data_clock.end)
        point = ResumePoint(clock=clock, unflushed_updates=layout.counters["updates"])
        if previous:
            point = find_resume_point(point, start, previous.clock)
        allowed = AllowedTicks(
            ticks=all_updates,
            clock=clock,
            layout=layout,
            start=start,
            horizon=horizon,
            step_rises=step_rises,
        )
        return TriggerCompiler(point, allowed)

    update_numbers = {}
    step_counts = {}
    states = {}
    waiting = list(run.optimizers)
    while waiting:
        optimizer = waiting.pop(_first_ready(waiting, data_clock, counters))
        name = optimizer.name
        numbers = ALL
        if optimizer.every != _EVERY_UPDATE:
            state = previous.states[name] if previous else None
            triggers = build_compiler().compile(optimizer.every, state, updates_only=True)
            triggers.validate_countable(optimizer_event(name))
            states[name] = triggers.state
            numbers = ranked(triggers.ticks, all_updates)
        if previous:
            updates_done = all_updates.count(start)
            numbers = splice([(0, previous.update_numbers[name]), (updates_done, numbers)])

        update_numbers[name] = numbers
        step_counts[name] = pick(numbers, each_tick(optimizer.repeats))
        counters[step_unit(name)] = pick(all_updates, step_counts[name])
        if "steps" not in counters and step_counts.keys() >= counted_names:
            global_step = total(step_counts[name] for name in counted)
            counters["steps"] = pick(all_updates, global_step)

    compiler = build_compiler()
    return OptimizerSteps(
        clock=compiler.point.clock,
        update_numbers=update_numbers,
        step_counts=step_counts,
        states=states,
        compiler=compiler,
    )


def _first_ready(waiting: Sequence[Optimizer], clock: Clock, counters: Mapping[str, Points]) -> int:
    """The index of an optimizer whose cadence needs no counter that is still missing.

    One optimizer's cadence may count another's steps, whichever comes first in the run.
    """
    for index, optimizer in enumerate(waiting):
        with error_context(f"Optimizer({optimizer.name!r})"):
            units = [clock.unit(amount.unit) for amount in cadence_amounts(optimizer.every)]
        if all(unit in counters or not is_step_unit(unit) for unit in units):
            return index
    stuck = waiting[0]
    raise ConfigError(
        f"Optimizer({stuck.name!r}, every={stuck.every!r}): "
        "that step frequency depends on its own steps; count it in updates."
    )


def _step_rises(run: Run) -> dict[str, RiseBounds]:
    """The least and the most that each step counter rises in one update."""
    rises = {}
    for optimizer in run.optimizers:
        min_rise = optimizer.repeats if optimizer.every == _EVERY_UPDATE else 0
        rises[step_unit(optimizer.name)] = RiseBounds(min_rise, optimizer.repeats)

    counted = [rises[step_unit(name)] for name in counted_optimizers(run)]
    rises["steps"] = RiseBounds(1, 1)
    if counted:
        rises["steps"] = RiseBounds(
            min_rise=sum(rise.min_rise for rise in counted),
            max_rise=sum(rise.max_rise for rise in counted),
        )
    return rises


def extended_clock(
    run: Run,
    layout: Layout,
    *,
    unit: str,
    value: Number,
    end: int,
    start: int = 0,
    previous: OptimizerSteps | None = None,
) -> Clock:
    """A clock that is exact until a counter reaches `value`, as if the run went on past `end`."""
    names = [optimizer.name for optimizer in run.optimizers]
    data_clock = Clock(layout.counters, names, layout.epochs, end)
    if is_step_unit(unit):
        # The tick is not known yet. A near horizon spares an irregular cadence its full period.
        horizons = [max(_NEAR_HORIZON, 2 * start), _safe_horizon(run, data_clock), NEVER]
    else:
        horizons = [data_clock.tick(unit, value)]

    max_horizon = _last_tick_within(data_clock, LIMIT)
    for horizon in horizons:
        steps = resolve_optimizer_steps(
            run,
            layout,
            data_clock,
            horizon=min(horizon, max_horizon),
            start=start,
            previous=previous,
        )
        if steps.clock.tick(unit, value) <= horizon:
            break
    return steps.clock


def _safe_horizon(run: Run, data_clock: Clock) -> int:
    """A far tick at which no counter is near an overflow, however often the optimizers step."""
    max_steps_per_update = sum(optimizer.repeats for optimizer in run.optimizers)
    return _last_tick_within(data_clock, LIMIT // (2 * max_steps_per_update))


def _last_tick_within(data_clock: Clock, max_count: int) -> int:
    """The last tick at which none of the data's counters has passed a count."""
    units = ["batches", *data_clock.counters]
    return min(data_clock.first_tick_at(unit, max_count + 1) for unit in units) - 1


def optimizer_rules(run: Run, steps: OptimizerSteps) -> Iterator[Rule]:
    """Each optimizer's events, labelled with global_step as it is just after that step."""
    clock = steps.clock
    counted = set(counted_optimizers(run))
    counts = [steps.step_counts[name] if name in counted else NOTHING for name in clock.optimizers]
    counts_before = _running_totals(counts)
    counts_after = _running_totals(reversed(counts))[::-1]

    for name, before, after in zip(clock.optimizers, counts_before, counts_after):
        # Optimizers earlier in the list have made this update's steps. Later ones have not yet.
        others = []
        if before is not NOTHING:
            others.append(pick(clock.updates, before))
        if after is not NOTHING:
            others.append(delayed(pick(clock.updates, after), 1))
        yield Rule(
            optimizer_event(name),
            ticks=clock.counter(step_unit(name)),
            label=total(others) if counted else clock.updates,
            counts_itself=name in counted,
        )


def _running_totals(counters: Iterable[Points]) -> list[Points]:
    """For each counter, the sum of those before it."""
    totals = [NOTHING]
    for counter in counters:
        totals.append(total([totals[-1], counter]))
    return totals[:-1]
