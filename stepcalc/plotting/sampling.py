"""What a plot shows of a plan. It is sampled, so a longer run costs no more, and the samples take in each corner."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import attrs
import numpy as np

from stepcalc._math.periodic import Uncounted, between
from stepcalc.errors import ConfigError, short_repr
from stepcalc.planning.events import When, resolve_tick
from stepcalc.planning.origin import resolved_run
from stepcalc.planning.plan import Plan, internals, rules_named
from stepcalc.planning.rates import LRSchedule
from stepcalc.planning.results import Resume
from stepcalc.points import Array

_SAMPLES = 2000  # a few for each pixel across
_MOST_EPOCH_LINES = 20


@attrs.frozen
class View:
    """The stretch of a plan from tick `low` to tick `high`, with `unit` along x.

    An `original` is the run that a resume interrupts, shown with all that it had done by then.
    """

    plan: Plan
    unit: str
    low: int
    high: int
    original: bool = False

    def x(self, ticks: Array | Sequence[int]) -> Array:
        return (
            internals(self.plan)
            .clock.values_at(self.unit, np.asarray(ticks, dtype=np.int64))
            .astype(float)
        )

    def ticks(self, corners: Sequence[int] = ()) -> Array:
        """Ticks spread along x, with both sides of each corner, and some in each stretch between corners."""
        clock, low, high = internals(self.plan).clock, self.low, self.high
        edges = sorted({low, high, *(tick for tick in corners if low < tick < high)})
        found = [_spread(low, high, _SAMPLES), *(np.array(edges) + side for side in (-1, 0))]
        found += [_spread(a, b, _SAMPLES // 4 // len(edges)) for a, b in zip(edges, edges[1:])]
        if high - low >= _SAMPLES:  # where the batch changes, ticks are not spread evenly along x
            counter = clock.counter("samples" if self.unit == "epochs" else self.unit)
            found.append(
                counter.nth(_spread(counter.count(low) + 1, counter.count(high), _SAMPLES))
            )
        return np.unique(np.clip(np.concatenate(found), low, high))

    def rate(self, rate: LRSchedule) -> tuple[Array, Array]:
        bends = rate.breakpoints()
        ticks = self.ticks(
            [
                *bends,
                *(
                    internals(self.plan).clock.next_update(tick)
                    for tick in bends
                    if tick < self.high
                ),
            ]
        )
        return self.x(ticks), rate.at(ticks)

    def batch(self) -> tuple[Array, Array]:
        """The size of a full update, at each tick where it changes."""
        origin, last = internals(self.plan).origin, max(self.low, self.high - 1)
        resolved = resolved_run(origin)
        phases = [phase.at for phase in resolved.layout.phases] if resolved else []
        ticks = self.ticks([*phases, *self.epoch_ends(self.epoch_step()).tolist()])
        sizes = np.array(
            [origin.global_size(min(tick, last)) for tick in ticks.tolist()], dtype=float
        )
        kept = np.concatenate([[True], sizes[1:] != sizes[:-1]]) | (ticks == self.high)
        return self.x(ticks[kept]), sizes[kept]

    def short_updates(self) -> tuple[Array, Array]:
        """The updates that have less than a full batch, at the end and at the epoch ends that are drawn."""
        clock, found = internals(self.plan).clock, {}
        for tick in [*self.epoch_ends(self.epoch_step()).tolist(), clock.end]:
            if self.low < tick <= self.high and clock.updates.has(tick):
                opened = max(clock.first, clock.updates.latest(tick - 1))
                size = clock.value_at("samples", tick) - clock.value_at("samples", opened)
                if size < internals(self.plan).origin.global_size(opened):
                    found[tick] = size
        return self.x(list(found)), np.array(list(found.values()), dtype=float)

    def events(self, event: str) -> Array:
        """Where a name's events are; if they are too many, the first, and the last before each sampled tick."""
        found = [np.zeros(0, dtype=np.int64)]
        for rule in rules_named(self.plan, event):
            opening = rule.ticks.chunks(0 if self.original else rule.done, self.high)
            first = next((int(ticks[0]) for ticks in opening if len(ticks)), None)
            if first is None:
                continue
            low = max(self.low, first)
            for part in rule.ticks.parts if isinstance(rule.ticks, Uncounted) else [rule.ticks]:
                before = part.count(low - 1)
                if part.count(self.high) - before <= _SAMPLES:
                    found.append(between(part, low - 1, self.high))
                else:
                    found.append(np.maximum(part.latest(self.ticks()), part.nth(before + 1)))
        return self.x(np.unique(np.concatenate(found)))

    def epoch_step(self) -> int:
        """The smallest round number of epochs between lines that leaves room between them."""
        done = self._epochs(1)
        steps = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
        return int(next(step for step in steps if len(done) <= _MOST_EPOCH_LINES * step))

    def epoch_ends(self, step: int) -> Array:
        epochs = internals(self.plan).clock.epochs
        return np.array(
            [epochs.ends.nth(n) for n in self._epochs(step)] if epochs else [], dtype=np.int64
        )

    def _epochs(self, step: int) -> range:
        epochs = internals(self.plan).clock.epochs
        first, last = (epochs.ends.count(tick) if epochs else 0 for tick in (self.low, self.high))
        return range((first // step + 1) * step, last + 1, step)


def _spread(low: int, high: int, most: int) -> Array:
    """The numbers from low to high, or `most` of them, placed unevenly so that no cycle can hide between them."""
    if high - low < most:
        return low + np.arange(high - low + 1, dtype=np.int64)
    shares = (np.arange(most) + np.random.default_rng(0).random(most)) / max(1, most)
    return low + (shares * (high - low)).astype(np.int64)


def views_of(
    subject: Plan | Resume, unit: str, start: When | None, until: When | None
) -> list[View]:
    """What to draw, the original first."""
    if isinstance(subject, Plan):
        whole = [
            View(
                subject,
                internals(subject).clock.unit(unit),
                subject.start.batches,
                subject.end.batches,
            )
        ]
    else:
        before, after, unit = subject.before, subject.plan, internals(subject.plan).clock.unit(unit)
        whole = [
            View(before, unit, internals(before).clock.first, before.end.batches, original=True)
        ]
        whole.append(View(after, unit, after.start.batches, after.end.batches))
    views = whole
    if start is not None:
        views = [
            attrs.evolve(view, low=max(view.low, tick))
            for view, tick in zip(views, _place(whole, start))
        ]
    if until is not None:
        views = [
            attrs.evolve(view, high=min(view.high, tick))
            for view, tick in zip(views, _place(whole, until))
        ]
    if all(view.low > view.high for view in views):
        raise ConfigError(
            f"plot(start={short_repr(start)}, until={short_repr(until)}): none of the plan lies between; widen it."
        )
    return [view for view in views if view.low <= view.high]


def _place(views: Sequence[View], when: When) -> list[int]:
    """The tick of a moment in each view: in the last that has it, and at the same x in the other."""
    *others, own = views
    try:
        tick = resolve_tick(when, internals(own.plan).clock)
    except ConfigError:
        if not others:
            raise
        own = others[0]
        tick = resolve_tick(when, internals(own.plan).clock)
    reading = internals(own.plan).clock.value_at(own.unit, tick)
    return [
        tick if view is own else internals(view.plan).clock.first_tick_at(view.unit, reading)
        for view in views
    ]
