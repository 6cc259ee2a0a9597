"""Compares a real run with its plan as it goes, at the cost of a few comparisons for each event."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

from stepcalc.planning.events import Event
from stepcalc.planning.plan import Plan, lr_schedule

_LR_CHUNK = 1024
_LR_TOLERANCE = 1e-6  # relative: a learning rate may be kept in float32


class Watcher:
    """Each method returns None, or a sentence on how the run has left its plan.

    Args:
        plan: The plan. Batches are counted as it does, from the run's original start.
        names: The events that the caller reports, every time that they happen.
        skippable: Those of them that the plan only gives a chance, such as a save of the best.
    """

    def __init__(self, plan: Plan, names: Collection[str], skippable: Collection[str] = ()) -> None:
        self._plan = plan
        self._skippable = skippable
        self._events = {name: iter(plan.events.get(name, ())) for name in names}
        self._next: dict[str, Event | None] = {
            name: next(events, None) for name, events in self._events.items()
        }
        self._lrs: dict[str, Iterator[float]] = {}

    def saw(self, name: str, batches: int, step: int | None = None) -> str | None:
        """An event has happened after so many batches, with this step number if that is known."""
        expected = self._next[name]
        while expected is not None and expected.at < batches and name in self._skippable:
            expected = next(self._events[name], None)
        if expected is None:
            return f"{name!r} happened after batch {batches:,}, where the plan has no more."
        if expected.at != batches:
            return (
                f"{name!r} happened after batch {batches:,}, "
                f"where the plan has the next after batch {expected.at:,}."
            )
        if step is not None and step != expected.step:
            return (
                f"{name!r} after batch {batches:,} had the step {step:,}, "
                f"where the plan has {expected.step:,}."
            )
        self._next[name] = next(self._events[name], None)
        return None

    def used_lr(self, optimizer: str, lr: float, batches: int) -> str | None:
        """An optimizer's next step, after so many batches, uses this learning rate."""
        if optimizer not in self._lrs:
            self._lrs[optimizer] = _planned_lrs(self._plan, optimizer)
        expected = next(self._lrs[optimizer], math.nan)
        if math.isnan(expected) or math.isclose(lr, expected, rel_tol=_LR_TOLERANCE, abs_tol=1e-15):
            return None
        return (
            f"The update after batch {batches:,} used the learning rate {lr:.6g}, "
            f"where the plan has {expected:.6g}."
        )

    def passed(self, batches: int) -> str | None:
        """The next batch is starting, so all that follows this many batches has happened."""
        if batches >= self._plan.end.batches:
            return f"The run went on after batch {self._plan.end.batches:,}, where the plan ends."
        return self._missed_event(batches)

    def ended(self, batches: int) -> str | None:
        """The run is over. Do not call this if it was stopped in a way that the plan allows."""
        if batches != self._plan.end.batches:
            return (
                f"The run ended after batch {batches:,}, "
                f"where the plan has {self._plan.end.batches:,}."
            )
        return self._missed_event(batches)

    def _missed_event(self, batches: int) -> str | None:
        for name, expected in self._next.items():
            if expected is not None and expected.at <= batches and name not in self._skippable:
                return f"{name!r} did not happen after batch {expected.at:,}, as the plan has it."
        return None


def _planned_lrs(plan: Plan, optimizer: str) -> Iterator[float]:
    schedule = lr_schedule(plan, optimizer)
    last = schedule.steps.count(plan.end.batches)
    for first in range(schedule.steps.count(plan.start.batches), last, _LR_CHUNK):
        yield from schedule.used(range(first, min(first + _LR_CHUNK, last))).tolist()
