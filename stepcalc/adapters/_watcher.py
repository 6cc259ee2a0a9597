"""Compares a real run with its plan as it goes, at the cost of a few comparisons for each batch."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection

from stepcalc.planning.arrays import as_array
from stepcalc.planning.plan import Plan, internals
from stepcalc.points import NEVER, Array

_CHUNK = 1024  # the ticks that are looked up at a time
_LR_TOLERANCE = 1e-6  # relative: a learning rate may be kept in float32


class Drift(Exception):
    """The run has left its plan. The message is a sentence on where."""


class EndOfPlan(Exception):
    """The run is over, or has taken a turn that the plan declared unknown."""


class Watcher:
    """Each method raises Drift if the run has left its plan. A subclass reads one framework.

    Batches are counted as the plan counts them, from the run's original start.

    Args:
        plan: The plan.
        names: The events that the subclass reports whenever they happen.
        skippable: Those of them that the plan only gives a chance, such as a save of the best.
    """

    def __init__(self, plan: Plan, names: Collection[str], skippable: Collection[str] = ()) -> None:
        self.plan = plan
        parts = internals(plan)
        self._end = plan.end.batches
        self._global_steps = _ByTick(functools.partial(parts.clock.values_at, "steps"), self._end)
        self._lrs = {
            optimizer: _ByTick(schedule.at, self._end)
            for optimizer, schedule in parts.lr_schedules.items()
        }
        self._events = {name: _EventTicks(plan, name) for name in names}
        self._skippable = skippable
        self._required = [self._events[name] for name in names if name not in skippable]

    def saw(self, name: str, batches: int) -> None:
        """An event has happened. Several of one name after one batch count as one."""
        events = self._events[name]
        if batches == events.previous:
            return
        while events.next < batches and name in self._skippable:
            events.advance()
        if events.next != batches:
            planned = "no more" if events.next == NEVER else f"the next after batch {events.next:,}"
            raise Drift(f"{name!r} happened after batch {batches:,}, where the plan has {planned}.")
        events.advance()

    def used_lr(self, optimizer: str, lr: float, batch: int) -> None:
        """An optimizer steps with this learning rate in this batch, counted from 1."""
        planned = self._lrs[optimizer].at(batch - 1)
        if lr == planned or math.isnan(planned):
            return
        if not math.isclose(lr, planned, rel_tol=_LR_TOLERANCE, abs_tol=1e-15):
            raise Drift(
                f"The update in batch {batch:,} used the learning rate {lr:.7g}, "
                f"where the plan has {planned:.7g}."
            )

    def passed(self, batches: int, global_step: int) -> None:
        """Another batch is starting, so all that follows this many batches has happened."""
        if batches >= self._end:
            raise Drift(f"The run went on after batch {self._end:,}, where the plan ends.")
        self._compare_progress(batches, global_step)

    def ended(self, batches: int, global_step: int) -> None:
        """The run is over. With no Drift, this raises EndOfPlan."""
        if batches != self._end:
            raise Drift(f"The run ended after batch {batches:,}, where the plan has {self._end:,}.")
        self._compare_progress(batches, global_step)
        raise EndOfPlan

    def _compare_progress(self, batches: int, global_step: int) -> None:
        planned_step = self._global_steps.at(batches)
        if global_step != planned_step:
            raise Drift(
                f"global_step was {global_step:,} after batch {batches:,}, "
                f"where the plan has {planned_step:,}."
            )
        for events in self._required:
            if events.next <= batches:
                raise Drift(
                    f"{events.name!r} did not happen after batch {events.next:,}, "
                    "where the plan has it."
                )


class _ByTick:
    """A plan's value at each tick. It looks ahead, since a chunk costs little more than a tick."""

    def __init__(self, values_at: Callable[[Array], Array], end: int) -> None:
        self._values_at = values_at
        self._end = end
        self._ticks = range(0)
        self._values: list[float] = []

    def at(self, tick: int) -> float:
        if tick not in self._ticks:
            self._ticks = range(tick, max(tick, min(tick + _CHUNK, self._end)) + 1)
            self._values = self._values_at(as_array(self._ticks)).tolist()
        return self._values[tick - self._ticks.start]


class _EventTicks:
    """Goes through the ticks that have an event of one name."""

    def __init__(self, plan: Plan, name: str) -> None:
        self.name = name
        self._ticks = (event.at for event in plan.events.get(name, ()))
        self.previous = -1
        self.next = next(self._ticks, NEVER)

    def advance(self) -> None:
        self.previous = self.next
        while self.next == self.previous:
            self.next = next(self._ticks, NEVER)
