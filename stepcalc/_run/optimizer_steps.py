"""When each optimizer steps, and the step counters that follow."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import attrs

from stepcalc._run.batches import Layout
from stepcalc._run.crossings import Grid
from stepcalc._run.thresholds import Outset
from stepcalc._run.triggers import Firing
from stepcalc.amounts import updates
from stepcalc.errors import ConfigError, error_context
from stepcalc.model.cadences import Every, cadence_amounts
from stepcalc.model.optimizers import Optimizer
from stepcalc.model.run import Run, counted_optimizers
from stepcalc.planning.clock import Clock
from stepcalc.planning.events import Rule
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


class Stepping:
    """The data's `clock` with the step counters added, exact at least up to tick `horizon`.

    `stepped` has the updates at which each optimizer steps; up to tick `start` they are `earlier`'s.
    """

    def __init__(
        self,
        run: Run,
        layout: Layout,
        clock: Clock,
        horizon: int,
        start: int,
        earlier: Stepping | None,
    ) -> None:
        counters, counted = dict(clock.counters), counted_optimizers(run)
        self.clock: Clock = attrs.evolve(clock, counters=counters)
        outset = Outset(self.clock, layout.counters["updates"])
        grid = Grid(clock.updates, self.clock, layout, start, horizon, _rises(run))
        self.firing: Firing = (
            Firing(outset.after(earlier.clock, start), grid, earlier.firing.markings)
            if earlier
            else Firing(outset, grid, {})
        )
        self.stepped: dict[str, Points] = {}
        self._steps: dict[str, Points] = {}  # each optimizer's steps, as a counter over the updates
        self._counted, missing = set(counted), set(counted)
        if not counted:
            counters["steps"] = clock.updates
        waiting = list(run.optimizers)
        while waiting:  # a rhythm may count another optimizer's steps, so take whichever is ready
            optimizer = self._next(waiting)
            name, ranks = optimizer.name, self._ranks(optimizer)
            if earlier:
                ranks = splice([(0, earlier.stepped[name]), (clock.updates.count(start), ranks)])
            self.stepped[name], self._steps[name] = ranks, pick(ranks, each_tick(optimizer.repeats))
            counters[f"{name} steps"] = pick(clock.updates, self._steps[name])
            if missing == {name}:
                counters["steps"] = pick(
                    clock.updates, total(self._steps[each] for each in counted)
                )
            missing.discard(name)

    def rules(self) -> Iterator[Rule]:
        """Each optimizer's events. Its label has this update's steps of those before it, not yet of those after."""
        names, updates = self.clock.optimizers, self.clock.updates
        counted = [self._steps[name] if name in self._counted else NOTHING for name in names]
        before, after = (
            [NOTHING, *itertools.accumulate(each, _plus)] for each in (counted, counted[::-1])
        )
        for i, name in enumerate(names):
            others = [(before[i], 0), (after[len(names) - 1 - i], 1)]
            label = total(
                delayed(pick(updates, steps), by) for steps, by in others if steps is not NOTHING
            )
            own = self.clock.counter(f"{name} steps")
            yield Rule(
                f"optimizer/{name}", own, label if self._counted else updates, name in self._counted
            )

    def _next(self, waiting: list[Optimizer]) -> Optimizer:
        for i, optimizer in enumerate(waiting):
            with error_context(f"Optimizer({optimizer.name!r})"):
                units = {
                    self.clock.unit(amount.unit) for amount in cadence_amounts(optimizer.every)
                }
            if units <= {"batches", "epochs", *self.clock.counters}:
                return waiting.pop(i)
        where = f"Optimizer({waiting[0].name!r}, every={waiting[0].every!r})"
        raise ConfigError(f"{where}: that rhythm depends on its own steps; count it in updates.")

    def _ranks(self, optimizer: Optimizer) -> Points:
        if optimizer.every == _EVERY_UPDATE:
            return ALL
        ticks = self.firing.counted(
            f"optimizer/{optimizer.name}", optimizer.every, updates_only=True
        )
        return ranked(ticks, self.clock.updates)


def _plus(a: Points, b: Points) -> Points:
    return total([a, b])


def _rises(run: Run) -> dict[str, tuple[int, int]]:
    """The least and the most that each step counter rises in one update."""
    own = {
        each.name: (each.repeats * (each.every == _EVERY_UPDATE), each.repeats)
        for each in run.optimizers
    }
    least, most = zip(*[own[name] for name in counted_optimizers(run)] or [(1, 1)])
    return {
        "steps": (sum(least), sum(most)),
        **{f"{name} steps": rise for name, rise in own.items()},
    }


def far_clock(
    run: Run,
    layout: Layout,
    end: int,
    start: int,
    earlier: Stepping | None,
    unit: str,
    value: Number,
) -> Clock:
    """A clock whose step counters are exact as far as this reading, as if the run went on past its `end`."""
    clock = Clock(layout.counters, [each.name for each in run.optimizers], layout.epochs, end)
    # Where a number of steps falls is not known yet, and a near horizon spares an irregular rhythm its full period.
    for horizon in (
        [max(2**16, 2 * start), NEVER] if unit.endswith("steps") else [clock.tick(unit, value)]
    ):
        found = Stepping(
            run,
            layout,
            clock,
            min(horizon, clock.first_tick_at("samples", LIMIT), LIMIT),
            start,
            earlier,
        ).clock
        if found.tick(unit, value) <= horizon:
            break
    return found
