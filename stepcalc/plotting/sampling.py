"""Choose the points to draw, so that a longer run costs no more and no corner is missed."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Mapping, NamedTuple, Union

import attrs
import numpy as np

from stepcalc._math.periodic import Uncounted, between
from stepcalc.errors import ConfigError, error_context, short_repr
from stepcalc.planning.batch_size import batch_after
from stepcalc.planning.clock import Clock
from stepcalc.planning.moments import When, resolve_tick
from stepcalc.planning.plan import Plan, internals, rules_named
from stepcalc.planning.rates import LRSchedule
from stepcalc.planning.results import Resume
from stepcalc.planning.rules import Rule
from stepcalc.points import Array, ceil_div

Subject = Union[Plan, Resume, Mapping[str, Plan]]

_SAMPLES = 2000  # a few for each pixel across
_SAMPLES_BETWEEN_CORNERS = _SAMPLES // 4  # shared equally, so that a short warm-up gets some
_MAX_EPOCH_LINES = 20


class Series(NamedTuple):
    """Points to draw."""

    x: Array
    y: Array


@attrs.frozen(kw_only=True)
class View:
    """The part of a plan that is drawn.

    Attributes:
        plan: The plan.
        unit: The unit of the x axis.
        start: The first tick that is drawn.
        stop: The last tick that is drawn.
        is_original: Whether it is the run that a resume interrupts. That one is drawn faintly,
            and with the events that it had done before the resume.
        name: The plan's name, if it is one of several.
        color: The colour of its lines and marks.
        thickness: The width of its lines, as a multiple of the style's.
    """

    plan: Plan
    unit: str
    start: int
    stop: int
    is_original: bool = False
    name: str | None = None
    color: str = "C0"
    thickness: float = 1.0

    @property
    def clock(self) -> Clock:
        return internals(self.plan).clock

    def x(self, ticks: Array | Sequence[int]) -> Array:
        """Where these ticks are on the x axis."""
        values = self.clock.values_at(self.unit, np.asarray(ticks, dtype=np.int64))
        return values.astype(float)

    def sample_ticks(self, corners: Sequence[int] = ()) -> Array:
        """Ticks spread along x, with both sides of each corner and some between any two."""
        corners_in_view = [tick for tick in corners if self.start < tick < self.stop]
        edges = sorted({self.start, self.stop, *corners_in_view})
        samples = [
            sample_range(self.start, self.stop, _SAMPLES),
            np.array(edges) - 1,
            np.array(edges),
        ]
        per_interval = _SAMPLES_BETWEEN_CORNERS // len(edges)
        for left, right in zip(edges, edges[1:]):
            samples.append(sample_range(left, right, per_interval))
        if self.stop - self.start >= _SAMPLES:
            samples.append(self._ticks_spread_along_x())
        ticks = np.concatenate(samples)
        return np.unique(ticks.clip(self.start, self.stop))

    def _ticks_spread_along_x(self) -> Array:
        """If the batch size changes, evenly spread ticks are not evenly spread along x."""
        unit = "samples" if self.unit == "epochs" else self.unit
        counter = self.clock.counter(unit)
        first = counter.count(self.start) + 1
        last = counter.count(self.stop)
        ticks: Array = counter.nth(sample_range(first, last, _SAMPLES))
        return ticks

    def learning_rate(self, schedule: LRSchedule) -> Series:
        breakpoints = schedule.breakpoints()
        # A breakpoint inside a window takes effect at the next update.
        updates = [self.clock.next_update(tick) for tick in breakpoints if tick < self.stop]
        ticks = self.sample_ticks([*breakpoints, *updates])
        return Series(self.x(ticks), schedule.at(ticks))

    @property
    def batch_unit(self) -> str:
        """The unit in which the size of an update is drawn."""
        return "tokens" if self.unit == "tokens" else "samples"

    def _full_update(self, tick: int) -> int:
        origin = internals(self.plan).origin
        if self.batch_unit == "samples":
            return origin.global_size(tick)
        batch = batch_after(origin, self.clock, tick)
        return batch.global_size * (batch.sequence_length or 0)

    def global_batch(self) -> Series:
        """The size of a full update: at both ends of the view, and wherever it changes."""
        origin = internals(self.plan).origin
        corners = [*origin.batch_change_ticks(), *self._marked_epoch_ends()]
        ticks = self.sample_ticks(corners)

        # A size that begins at the right edge belongs to no batch in view.
        last_batch_start = max(self.start, self.stop - 1)
        batch_starts = np.minimum(ticks, last_batch_start).tolist()
        sizes = np.array([self._full_update(tick) for tick in batch_starts], dtype=float)

        is_change = np.concatenate([[True], sizes[1:] != sizes[:-1]])
        is_drawn = is_change | (ticks == self.stop)
        return Series(self.x(ticks[is_drawn]), sizes[is_drawn])

    def short_updates(self) -> Series:
        """The updates with less than a full batch, at the marked epoch ends and the run's end."""
        clock = self.clock
        counter = clock.counter(self.batch_unit)
        ticks = []
        sizes = []
        for tick in sorted({*self._marked_epoch_ends(), clock.end}):
            is_in_view = self.start < tick <= self.stop
            if not is_in_view or not clock.updates.has(tick):
                continue
            window_start = max(clock.first, clock.updates.latest(tick - 1))
            size = counter.count(tick) - counter.count(window_start)
            if size < self._full_update(window_start):
                ticks.append(tick)
                sizes.append(size)
        return Series(self.x(ticks), np.array(sizes, dtype=float))

    def event_positions(self, name: str) -> Array:
        """The x of a name's events, or of a sample of them if they are too many."""
        ticks = [np.zeros(0, dtype=np.int64)]
        for rule in rules_named(self.plan, name):
            ticks.extend(self._sample_rule(rule))
        return self.x(np.unique(np.concatenate(ticks)))

    def _sample_rule(self, rule: Rule) -> Iterator[Array]:
        skipped = 0 if self.is_original else rule.done
        chunks = rule.ticks.chunks(skipped, self.stop)
        first_tick = next((int(chunk[0]) for chunk in chunks if len(chunk)), None)
        if first_tick is None:
            return
        start = max(self.start, first_tick)

        # A union that is too irregular to count is sampled part by part.
        parts = rule.ticks.parts if isinstance(rule.ticks, Uncounted) else [rule.ticks]
        for part in parts:
            earlier = part.count(start - 1)
            in_view = part.count(self.stop) - earlier
            if in_view <= _SAMPLES:
                yield between(part, start - 1, self.stop)
            else:  # the last event before each sampled tick, or else the first in view
                latest = part.latest(self.sample_ticks())
                first_in_view = part.nth(earlier + 1)
                yield np.maximum(latest, first_in_view)

    def epochs_per_line(self) -> int:
        """The smallest round number of epochs between two lines that keeps the lines few."""
        epochs_in_view = len(self._epochs_ending(every=1))
        min_step = ceil_div(epochs_in_view, _MAX_EPOCH_LINES)
        return next(step for step in _round_numbers() if step >= min_step)

    def epoch_ends(self, every: int) -> Array:
        """The ticks in view at which a multiple of `every` epochs is complete."""
        epochs = self.clock.epochs
        ticks = []
        if epochs:
            ticks = [epochs.ends.nth(epoch) for epoch in self._epochs_ending(every)]
        return np.array(ticks, dtype=np.int64)

    def _marked_epoch_ends(self) -> list[int]:
        ticks: list[int] = self.epoch_ends(self.epochs_per_line()).tolist()
        return ticks

    def _epochs_ending(self, every: int) -> range:
        epochs = self.clock.epochs
        if not epochs:
            return range(0)
        done_at_start = epochs.ends.count(self.start)
        done_at_stop = epochs.ends.count(self.stop)
        first = (done_at_start // every + 1) * every
        return range(first, done_at_stop + 1, every)


def _round_numbers() -> Iterator[int]:
    """1, 2, 5, 10, 20, 50 and so on."""
    for power in itertools.count():
        for digit in (1, 2, 5):
            yield digit * 10**power


def sample_range(first: int, last: int, max_samples: int) -> Array:
    """The numbers from `first` to `last`, or `max_samples` of them, sorted."""
    width = last - first
    if width < max_samples:
        return first + np.arange(width + 1, dtype=np.int64)
    # Evenly spaced samples could all hit the same phase of a cyclic learning rate.
    jitter = np.random.default_rng(0).random(max_samples)
    shares = (np.arange(max_samples) + jitter) / max(1, max_samples)
    return first + (shares * width).astype(np.int64)


def build_views(
    subject: Subject, unit: str, *, start: When | None, until: When | None
) -> list[View]:
    """What to draw between two moments: a view of each plan, or of a resume and its original."""
    full_views = _full_views(subject, unit)
    views = full_views
    if start is not None:
        views = [
            attrs.evolve(view, start=max(view.start, tick))
            for view, tick in zip(views, _locate(start, full_views))
        ]
    if until is not None:
        views = [
            attrs.evolve(view, stop=min(view.stop, tick))
            for view, tick in zip(views, _locate(until, full_views))
        ]
    visible = [view for view in views if view.start <= view.stop]
    if not visible:
        raise ConfigError(
            f"plot(start={short_repr(start)}, until={short_repr(until)}): "
            "none of the plan lies between; widen it."
        )
    return visible


def _full_views(subject: Subject, unit: str) -> list[View]:
    """The views with no zoom. A resume's original comes first, so that it is drawn underneath."""
    if isinstance(subject, Plan):
        return [_full_view(subject, unit)]
    if not isinstance(subject, Resume):
        return [_named_view(name, plan, unit) for name, plan in subject.items()]
    view = _full_view(subject.plan, unit)
    original = View(
        plan=subject.before,
        unit=view.unit,
        start=internals(subject.before).clock.first,
        stop=subject.before.end.batches,
        is_original=True,
    )
    return [original, view]


def _full_view(plan: Plan, unit: str) -> View:
    unit = internals(plan).clock.unit(unit)
    return View(plan=plan, unit=unit, start=plan.start.batches, stop=plan.end.batches)


def _named_view(name: str, plan: Plan, unit: str) -> View:
    with error_context(f"plot(x={unit!r}), for the plan {short_repr(name)}"):
        return attrs.evolve(_full_view(plan, unit), name=name)


def _find_reference(when: When, views: Sequence[View]) -> tuple[View, int]:
    """The first view that has a moment, and its tick there. A resume's original comes last."""
    *preferred, last_resort = sorted(views, key=lambda view: view.is_original)
    for view in preferred:
        with contextlib.suppress(ConfigError):  # another run may get that far
            return view, resolve_tick(when, view.clock)
    return last_resort, resolve_tick(when, last_resort.clock)


def _locate(when: When, views: Sequence[View]) -> list[int]:
    """The tick of a moment in each view, all at the same x."""
    reference, reference_tick = _find_reference(when, views)
    x = reference.clock.value_at(reference.unit, reference_tick)

    ticks = []
    for view in views:
        if view is reference:
            ticks.append(reference_tick)
        else:
            ticks.append(view.clock.first_tick_at(view.unit, x))
    return ticks
