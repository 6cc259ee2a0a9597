"""A learning rate that is known as a list, because a real scheduler was stepped to get it."""

from __future__ import annotations

import functools
from collections.abc import Callable

import attrs
import numpy as np

from stepcalc.model.event_names import scheduler_event
from stepcalc.planning.arrays import as_array
from stepcalc.planning.plan import Plan, build_events, event_ticks, internals, rules_named
from stepcalc.planning.rates import LRSchedule
from stepcalc.points import NEVER, NOTHING, Array, Points

_MAX_BREAKPOINTS = 200


class ListedLR(LRSchedule):
    """One optimizer's learning rate. It is NaN wherever the list does not reach.

    Args:
        steps: The optimizer's step counter.
        scheduler_ticks: Where the scheduler steps.
        done: How many of those steps came before the list's first value.
        lrs: The learning rate then, and after each further step of the scheduler.
        known_ticks: The ticks at which the list applies at all.
    """

    def __init__(
        self, *, steps: Points, scheduler_ticks: Points, done: int, lrs: Array, known_ticks: range
    ) -> None:
        super().__init__(steps, phases=())
        self._scheduler_ticks = scheduler_ticks
        self._done = done
        self._lrs = lrs
        self._known_ticks = known_ticks

    def lr_at(self, tick: int) -> float:
        index = self._scheduler_ticks.count(tick) - self._done
        if 0 <= index < len(self._lrs) and tick in self._known_ticks:
            return float(self._lrs[index])
        return float("nan")

    def at(self, ticks: Array) -> Array:
        indexes = self._scheduler_ticks.count(ticks) - self._done
        is_listed = (indexes >= 0) & (indexes < len(self._lrs))
        is_listed &= (ticks >= self._known_ticks.start) & (ticks < self._known_ticks.stop)
        lrs = np.full(len(ticks), np.nan)
        lrs[is_listed] = self._lrs[indexes[is_listed]]
        return lrs

    def used(self, steps: range) -> Array:
        if not steps:
            return np.empty(0)
        step_ticks = self.steps.nth(as_array(steps) + 1)
        return self.at(step_ticks - 1)  # the scheduler steps after the optimizer

    def breakpoints(self) -> list[int]:
        """The ticks of the sharpest bends, such as a warm-up's end or a restart."""
        bends = np.abs(np.diff(self._lrs, n=2))
        sharpest = np.argsort(-bends)[:_MAX_BREAKPOINTS] + 1
        ranks = sorted(self._done + int(index) for index in sharpest)
        return [self._scheduler_ticks.first_tick_at(rank) for rank in ranks]


def with_listed_lr(
    plan: Plan, optimizer: str, lrs: Array, *, event: str | None = None, known_until: int = NEVER
) -> Plan:
    """The same plan, given the learning rate at its start and after each of some events.

    Args:
        plan: Any plan.
        optimizer: The optimizer's name.
        lrs: The learning rates. With no such events, the first holds throughout.
        event: The events that change the learning rate. By default, the optimizer's scheduler's.
        known_until: The tick from which something else sets the learning rate.
    """
    parts = internals(plan)
    event = event or scheduler_event(optimizer)
    schedule = ListedLR(
        steps=parts.clock.counter(f"{optimizer} steps"),
        scheduler_ticks=event_ticks(plan, event) if event in plan.events else NOTHING,
        done=sum(rule.done for rule in rules_named(plan, event)),
        lrs=lrs,
        known_ticks=range(plan.start.batches, known_until),
    )
    recipe = None
    if parts.recipe is not None:
        recipe = functools.partial(
            _unpickle_plan, parts.recipe, optimizer, lrs, event=event, known_until=known_until
        )
    schedules = {**parts.lr_schedules, optimizer: schedule}
    parts = attrs.evolve(parts, lr_schedules=schedules, recipe=recipe)
    return attrs.evolve(plan, events=build_events(parts), internals=parts)


def _unpickle_plan(
    recipe: Callable[[], Plan], optimizer: str, lrs: Array, *, event: str, known_until: int
) -> Plan:
    """Pickles name this function, so it must keep its name and its module."""
    return with_listed_lr(recipe(), optimizer, lrs, event=event, known_until=known_until)
