"""How the data falls into batches, windows and epochs, phase by phase."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Tuple

import attrs

from stepcalc.amounts import Amount
from stepcalc.errors import ConfigError
from stepcalc.model.data import Batch, Data
from stepcalc.planning.clock import Clock
from stepcalc.planning.epochs import Breakpoint, Epochs
from stepcalc.points import (
    ALL,
    LIMIT,
    NEVER,
    Number,
    Points,
    Stride,
    Tile,
    ceil_div,
    each_tick,
    only,
    splice,
)

Boundary = Tuple[Amount, Batch]


@attrs.frozen
class Span:
    """An epoch, or the rest of one: its batches, their samples, and how many of those are not padding."""

    batches: int
    samples: int
    real: int


def shard_of(data: Data, batch: Batch, samples: int) -> tuple[int, int]:
    """One replica's share of some samples, and the batches that it makes of them."""
    each = ceil_div(samples, batch.replicas) if data.shards == "pad" else samples // batch.replicas
    return each, each // batch.micro if data.last_batch == "drop" else ceil_div(each, batch.micro)


def span_of(data: Data, batch: Batch, rest: Number) -> Span:
    """Data's rules, applied to `rest` unread samples, or to what is left of a nominal epoch in its unit."""
    width = batch.micro * batch.replicas
    if data.samples is None:
        per_update = {
            "updates": 1,
            "samples": batch.global_size,
            "tokens": batch.global_size * (batch.sequence_length or 1),
        }
        size = per_update.get(data.epoch.unit)  # type: ignore[union-attr]
        batches = math.ceil(Fraction(rest, size)) * batch.accumulation if size else math.ceil(rest)
        samples = real = batches * width
    else:
        each, batches = shard_of(data, batch, int(rest))
        real = min(int(rest), each * batch.replicas)
        samples = each * batch.replicas if data.last_batch == "keep" else batches * width
    if data.leftover == "drop":
        batches -= batches % batch.accumulation
    samples = min(samples, batches * width)
    return Span(batches, samples, min(real, samples))


class Phase:
    """One batch size from tick `at` on, as if it lasted for ever.

    `opening` holds the counters at `at`, where `epoch` epochs and `used` of the next are done.
    `head` is the rest of that epoch, and `body` is each later one; a plain stream has neither.
    """

    def __init__(
        self, data: Data, batch: Batch, at: int, opening: dict[str, int], epoch: int, used: int
    ) -> None:
        self.data, self.batch, self.at, self.opening, self.epoch, self.used = (
            data,
            batch,
            at,
            opening,
            epoch,
            used,
        )
        self.head = self.body = None
        size = data.samples or (data.epoch and data.epoch.value)
        if size:
            self.head = self.body = span_of(data, batch, size)
            if not self.body.batches:
                raise ConfigError(
                    f"{data!r} with {batch!r}: an epoch has no batch, since all of it is dropped; "
                    "use a smaller batch, or shards='pad', last_batch='keep' and leftover='flush'."
                )
            if self.body.samples * (batch.sequence_length or 1) > LIMIT:
                raise ConfigError(
                    f"{data!r}: one epoch's samples or tokens would pass 2**63 - 1; use less data."
                )
            if used:
                self.head = span_of(data, batch, max(0, size - used))
        self.counters = {"updates": self._updates(), "samples": self._per_sample(1)}
        if batch.sequence_length:
            self.counters["tokens"] = self._per_sample(batch.sequence_length)

    def _over_epochs(self, pattern: Callable[[Span, int], Points]) -> Points:
        assert self.head and self.body
        origin = self.at + self.head.batches if self.used else self.at
        later = Tile(pattern(self.body, origin), origin, self.body.batches)
        return (
            splice([(self.at, pattern(self.head, self.at)), (origin, later)])
            if origin > self.at
            else later
        )

    def _updates(self) -> Points:
        size = self.batch.accumulation

        def windows(span: Span, origin: int) -> Points:
            last = origin + span.batches
            return splice([(origin, Stride(size, origin + size)), (last - 1, only(last))])

        if self.data.leftover == "flush" and any(span.batches % size for span in self.spans):
            return self._over_epochs(windows)
        return Stride(size, self.at + size) if size > 1 else ALL

    def _per_sample(self, n: int) -> Points:
        width = self.batch.micro * self.batch.replicas
        if all(span.samples == span.batches * width for span in self.spans):
            return each_tick(width * n)
        rate = width * n
        return self._over_epochs(
            lambda span, at: Stride(
                Fraction(1, rate), Fraction(at * rate + 1, rate), span.samples * n
            )
        )

    @property
    def spans(self) -> tuple[Span, ...]:
        return (self.head, self.body) if self.head and self.body else ()

    @property
    def lightest(self) -> int:
        """No update of this phase has fewer samples."""
        width, size = self.batch.micro * self.batch.replicas, self.batch.accumulation
        short = [
            span
            for span in self.spans
            if span.samples < span.batches * width or span.batches % size
        ]
        return min(
            (span.samples - (span.batches - 1) * width for span in short), default=width * size
        )

    def gained(self, unit: str, low: int, high: int) -> int:
        """A counter's rise between two ticks, the later of which closes a window, if only by a flush."""
        counter = self.counters.get(unit, ALL)
        closing = (
            counter.count(high - 1) + 1 if unit == "updates" and high > low else counter.count(high)
        )
        return int(closing - counter.count(low))

    def epochs_by(self, tick: int) -> tuple[int, int]:
        """How many epochs end in this phase by the tick, and the tick of the last; or else 0 and `at`."""
        if not (self.head and self.body) or tick < self.at + self.head.batches:
            return 0, self.at
        more, rest = divmod(tick - self.at - self.head.batches, self.body.batches)
        return more + 1, tick - rest

    def breakpoints(self, stop: int) -> list[Breakpoint]:
        ended, last = self.epochs_by(stop)
        if not (ended and self.head):
            return []
        first: Breakpoint = (self.at + self.head.batches, self.epoch + 1)
        return [first, (last, self.epoch + ended)] if stop < NEVER else [first]

    def followed_by(self, batch: Batch, tick: int) -> Phase:
        opening = {
            unit: value + self.gained(unit, self.at, tick) for unit, value in self.opening.items()
        }
        ended, last = self.epochs_by(tick)
        measure = self.data.epoch.unit if self.data.epoch else "samples"
        used = (0 if ended else self.used) + self.gained(measure, last, tick)
        return Phase(self.data, batch, tick, opening, self.epoch + ended, used)

    def first_tick_at(self, start: Amount, knot: Breakpoint) -> int:
        """The tick that reaches the amount if this phase goes on, from the last knot so far; 0 if it is past."""
        if start.unit == "epochs":
            assert self.body
            later = [each for each in self.breakpoints(NEVER) if each[1] > knot[1]]
            return (
                Epochs([knot, *later], self.body.batches).first_tick_at(start.value)
                if start.value > knot[1]
                else 0
            )
        counter = self.counters.get(start.unit, ALL)
        rest = math.ceil(start.value) - self.opening.get(start.unit, self.at)
        return counter.first_tick_at(counter.count(self.at) + rest) if rest > 0 else 0

    def boundary(self, start: Amount, knot: Breakpoint, low: int) -> int:
        """The first update that reaches the amount, or where this phase or the layout begins if that is later."""
        tick, low, updates = (
            self.first_tick_at(start, knot),
            max(low, self.at),
            self.counters["updates"],
        )
        return updates.first_tick_at(updates.count(tick - 1) + 1) if tick > low else low


class Layout:
    """The phases laid end to end, with the counters that depend on the data alone.

    `schedule` holds the amounts at which batches begin, none a share; `begins` has the tick of each.
    With `earlier`, all of that layout up to `at` stands, and the schedule applies from there.
    """

    def __init__(
        self, data: Data, schedule: Sequence[Boundary], earlier: Layout | None = None, at: int = 0
    ) -> None:
        self.phases: list[Phase] = earlier.phases[: earlier.index(at) + 1] if earlier else []
        knots: list[Breakpoint] = [(0, 0)]
        if earlier and earlier.epochs:
            knots = [knot for knot in earlier.epochs.breakpoints if knot[0] <= at]
            epoch, opened = earlier.epochs.under_way(at)
            knots += [(opened, epoch)] * (knots[-1][1] < epoch) + [
                (at, earlier.epochs.value_at(at))
            ] * (opened < at)
        kept = len(self.phases)
        self.begins = self._lay(data, schedule, at, knots)
        self._ticks = [phase.at for phase in self.phases]
        body = self.phases[-1].body
        self.epochs: Epochs | None = Epochs(knots, body.batches) if body else None
        self.counters: dict[str, Points] = {}
        for unit in self.phases[-1].counters:
            parts = [(0, earlier.counters[unit])] if earlier else []
            if (
                earlier and unit == "updates" and at and not parts[0][1].has(at)
            ):  # a run that had ended in a flush
                parts.append((at - 1, only(at)))
            self.counters[unit] = splice(
                parts + [(phase.at, phase.counters[unit]) for phase in self.phases[kept:]]
            )

    def _lay(
        self, data: Data, schedule: Sequence[Boundary], at: int, knots: list[Breakpoint]
    ) -> list[int]:
        """Start each phase at the first update that reaches its amount. One that is overtaken there never runs."""
        queues: dict[
            str, list[int]
        ] = {}  # for each unit, the phases to come, with the next one last
        for i in sorted(
            range(len(schedule)), key=lambda i: (schedule[i][0].value, i), reverse=True
        ):
            queues.setdefault(schedule[i][0].unit, []).append(i)
        begins, first = (
            [0] * len(schedule),
            [batch for start, batch in schedule if not start.value][-1],
        )
        resumed = bool(self.phases)
        if not resumed:
            opening = dict.fromkeys(
                ["updates", "samples"] + ["tokens"] * bool(first.sequence_length), 0
            )
            self.phases.append(Phase(data, first, 0, opening, 0, 0))
        phase = self.phases[-1]

        def boundary(i: int) -> int:
            return phase.boundary(schedule[i][0], knots[-1], at)

        while any(queues.values()):
            tick, due = min(boundary(queue[-1]) for queue in queues.values() if queue), []
            for queue in queues.values():
                while queue and boundary(queue[-1]) == tick:
                    due.append(queue.pop())
                    begins[due[-1]] = tick
            last = max(
                due,
                key=lambda i: (
                    phase.first_tick_at(schedule[i][0], knots[-1]),
                    schedule[i][0].value,
                    i,
                ),
            )
            knots += phase.breakpoints(tick) if tick > at else []
            if tick or resumed:
                phase = phase.followed_by(schedule[last][1], tick)
                self.phases.append(phase)
        knots += phase.breakpoints(NEVER)
        return begins

    def index(self, tick: int) -> int:
        """Which phase the batch after this tick belongs to."""
        return bisect_right(self._ticks, tick) - 1

    def phase_at(self, tick: int) -> Phase:
        return self.phases[self.index(tick)]

    def stretches(self, low: int, high: int) -> Iterator[tuple[Phase, int, int]]:
        """Each phase in force between two ticks, with the ticks between which it is."""
        phases = self.phases[self.index(low) : self.index(high) + 1]
        for phase, stop in zip(phases, [phase.at for phase in phases[1:]] + [high]):
            yield phase, max(low, phase.at), stop

    def clock(self, optimizers: Sequence[str], end: int) -> Clock:
        """The data's counters for a run that ends at this tick, which closes any open window."""
        counters, updates = dict(self.counters), self.counters["updates"]
        if 0 < end < NEVER and not updates.has(end):
            counters["updates"] = splice(
                [(0, updates), (end - 1, only(end)), (updates.nth(updates.count(end) + 1), updates)]
            )
        return Clock(counters, optimizers, self.epochs, end)

    def place(self, tick: int) -> tuple[int, int]:
        """The epoch at a tick, and the samples read of it. A stream is one pass, whatever its nominal epochs."""
        epoch = self.epochs.ends.count(tick) if self.epochs else 0
        opened = self.epochs.ends.latest(tick) if self.epochs and self.phases[0].data.samples else 0
        return epoch, self.counters["samples"].count(tick) - self.counters["samples"].count(opened)

    def real_samples(self, epoch: int) -> int:
        """How many of the dataset's samples this epoch reads."""
        assert self.epochs
        end = self.epochs.ends.nth(epoch + 1)
        for phase in self.phases[max(0, self.index(end - 1)) : self.index(end) + 1]:
            if phase.head and phase.body and phase.epoch + phase.epochs_by(end)[0] > epoch:
                return phase.used + phase.head.real if phase.epoch == epoch else phase.body.real
        raise AssertionError(epoch)

    def waste(self, high: int) -> tuple[int, int]:
        """The samples padded and those dropped, in the epochs that end by this tick."""
        padded = dropped = 0
        for phase, stop in zip(self.phases[: self.index(high) + 1], [*self._ticks[1:], high]):
            ended, size = phase.epochs_by(min(stop, high))[0], phase.data.samples
            if size and ended:
                for span, n, unread in zip(phase.spans, (1, ended - 1), (size - phase.used, size)):
                    padded, dropped = (
                        padded + n * (span.samples - span.real),
                        dropped + n * (unread - span.real),
                    )
        return padded, dropped
