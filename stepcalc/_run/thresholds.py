"""The readings at which a periodic cadence is due, and how they carry over a resume."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import attrs

from stepcalc.amounts import Amount
from stepcalc.model.cadences import Cadence, Every, Times
from stepcalc.planning.clock import Clock
from stepcalc.points import NEVER, Number, Points, Stride, pick


@attrs.frozen
class Marks:
    """The readings first, first + step, ... up to `most` of a unit, from tick `begin` to tick `last`.

    `done` marks came before these.
    """

    unit: str
    first: Number
    step: Number
    begin: int = 0
    last: int = NEVER
    most: Number = NEVER
    done: int = 0

    def passed(self, clock: Clock, tick: int) -> int:
        """How many marks the run has reached by this tick."""
        if tick < self.begin or self.last < self.begin:
            return self.done
        reading = min(self.most, clock.value_at(self.unit, min(tick, self.last)))
        return self.done + max(0, (reading - self.first) // self.step + 1)

    def after(self, passed: int) -> Marks:
        first = self.first + (passed - self.done) * self.step
        return attrs.evolve(
            self, first=first, last=self.last if first <= self.most else -1, done=passed
        )

    def overdue(self, clock: Clock, tick: int) -> bool:
        """Whether the first mark lies behind a run that has come to this tick, and has not expired."""
        open_still = self.last >= tick or (self.last >= 0 and self.most < NEVER)
        return open_still and self.first <= clock.value_at(self.unit, tick)

    def values(self) -> Points:
        """The marks on a counter of whole numbers, each reading once."""
        return Stride(self.step, self.first) if self.step > 1 else Stride(1, math.ceil(self.first))

    def ticks(self, clock: Clock, low: int, high: int = NEVER) -> Points:
        """For each mark, the tick above `low` and up to `high` that reaches it."""
        if self.unit == "epochs" and clock.epochs:
            return clock.epochs.marks(self.first, self.step, low, high).within(low, high)
        counter = clock.counter(self.unit)
        return pick(
            counter,
            self.values().within(counter.count(low), counter.count(high) if high < NEVER else high),
        )


def _spread(marks: Marks, n: int, low: int) -> Marks:
    """n marks, evenly from the reading `low` up to `most`; or one at each update, if there are fewer."""
    step = Fraction(marks.most - low, n) if 0 < n < marks.most - low else 1
    return attrs.evolve(
        marks, first=min(low + step, marks.most), step=step, last=marks.last if n > 0 else -1
    )


def bounds_the_run(amount: Amount | None) -> bool:
    """Whether a per-epoch cadence's start or until is too large to lie within an epoch."""
    return amount is not None and amount.unit == "epochs" and not amount.share and amount.value >= 1


@attrs.frozen(eq=False)
class Outset:
    """Where a resolved begins: tick 0, or the tick `start` in `epoch` at which it was `resumed` with a change.

    What the change leaves overdue is due at `floor`: the next update, or `start` itself if the run or
    an epoch has come to end there. `regular` is the updates as they would go on with no flush at the end.
    """

    clock: Clock
    regular: Points
    start: int = 0
    floor: int = 0
    epoch: int = 0
    resumed: bool = False

    def after(self, earlier: Clock, start: int) -> Outset:
        epoch, now = (
            each.epochs.ends.count(start) if each.epochs else 0 for each in (earlier, self.clock)
        )
        floor = (
            start if now > epoch or self.clock.end == start else self.clock.next_update(start + 1)
        )
        return Outset(self.clock, self.regular, start, floor, epoch, resumed=True)


class Marking:
    """Turns one event's amounts and rules into ticks and marks. What `earlier` had passed stays as it was.

    An event that a resume brings in has no `earlier`, and nothing of it is overdue.
    """

    def __init__(self, outset: Outset, earlier: Marking | None) -> None:
        self.outset, self.clock, self.start, self.earlier = (
            outset,
            outset.clock,
            outset.start,
            earlier,
        )
        self.is_new = outset.resumed and not earlier
        self._ticks: dict[Amount, int] = {}
        self._carried: dict[Cadence, Marks] = {}
        again = (
            earlier if earlier and earlier.start == self.start else None
        )  # an earlier change at this tick
        self._fired_at_start: set[Cadence] = set(again._fired_at_start if again else ())
        # Whether an optimizer fell due at `start` itself, where there are no gradients, and so steps next time.
        self.postponed: bool = bool(again and again.postponed)

    def when(self, amount: Amount) -> int:
        """The tick of an amount, counted from the start of the run."""
        if amount not in self._ticks:
            old = self.earlier._ticks.get(amount) if self.earlier else None
            if old is not None and old <= self.start:
                self._ticks[amount] = old
            else:
                tick = self.clock.tick(*self.clock.absolute(amount))
                self._ticks[amount] = (
                    tick if old is None or tick > self.start else self.outset.floor
                )
        return self._ticks[amount]

    def to_come(self, amounts: Sequence[Amount]) -> list[int]:
        """The ticks of the amounts that `earlier` had not passed."""
        ticks, old = (
            {each: self.when(each) for each in amounts},
            self.earlier._ticks if self.earlier else {},
        )
        return [tick for each, tick in ticks.items() if old.get(each, NEVER) > self.start]

    def span(self, epoch: int | None) -> tuple[int, int]:
        """The ticks between which an epoch runs, or the whole run."""
        if epoch is None or not self.clock.epochs:
            return 0, self.clock.end
        return self.clock.epochs.ends.first_tick_at(epoch), self.clock.epochs.ends.first_tick_at(
            epoch + 1
        )

    def marks(self, rule: Every | Times, epoch: int | None) -> Marks:
        """A rule's marks still to come in one epoch, or in the run."""
        if epoch not in (None, self.outset.epoch):
            return self._fresh(rule, epoch)
        if rule not in self._carried:
            self._carried[rule] = self._carry(rule, epoch)
        return self._carried[rule]

    def _carry(self, rule: Every | Times, epoch: int | None) -> Marks:
        fresh, earlier = self._fresh(rule, epoch), self.earlier
        opens_here = (
            epoch is not None and isinstance(rule, Times) and self.span(epoch)[0] == self.start
        )
        if earlier is None or rule not in earlier._carried or opens_here:
            return (
                fresh.after(fresh.passed(self.clock, self.start)) if self.outset.resumed else fresh
            )
        old = earlier.marks(rule, epoch)
        deferred = earlier.start == self.start < earlier.outset.floor
        passed = old.done if deferred else old.passed(earlier.clock, self.start)
        if isinstance(rule, Every):
            return fresh.after(passed)
        if passed > old.passed(earlier.clock, self.start - 1):
            self._fired_at_start.add(rule)
        if old.most == fresh.most:  # as many updates as before, though perhaps at other ticks
            return attrs.evolve(old, last=fresh.last if old.last >= 0 else -1).after(passed)
        now = self.clock.updates.count(self.start)
        # A run that ends here has room for one more, unless the last fell here too.
        room = fresh.most > now or rule not in self._fired_at_start
        return _spread(attrs.evolve(fresh, done=passed), (rule.n - passed) * room, now)

    def _fresh(self, rule: Every | Times, epoch: int | None) -> Marks:
        clock, (low, high) = self.clock, self.span(epoch)
        if isinstance(rule, Times):
            partial = high > clock.end  # which keeps a full epoch's spacing
            updates = self.outset.regular if partial else clock.updates
            before, final = updates.count(low), updates.count(high)
            last = clock.updates.first_tick_at(final) if final > before else -1
            return _spread(Marks("updates", final, 1, last=last, most=final), rule.n, before)

        def value(amount: Amount) -> tuple[str, Number]:
            unit, size = clock.absolute(amount, low, high)
            return unit, size + (clock.value_at(unit, low) if low else 0)

        def tick(amount: Amount) -> int:
            return self.when(amount) if epoch is None else max(low, clock.tick(*value(amount)))

        def alike(amount: Amount) -> bool:
            return clock.unit(amount.unit) == unit and amount.share == rule.amount.share

        def own(bound: Amount | None) -> Amount | None:
            if bound is None or (epoch is not None and bounds_the_run(bound)):
                return None
            return (
                bound if bound.value else attrs.evolve(rule.amount, value=0)
            )  # zero is the same in any unit

        unit, step = clock.absolute(rule.amount, low, high)
        start, until = map(own, (rule.start, rule.until))
        if not step:  # a share of nothing
            return Marks(unit, 1, 1, last=-1)
        first, begin, last = value(rule.amount)[1], 0, NEVER
        most: Number = NEVER
        if start and alike(start):
            first = value(start)[1]
        elif start:
            begin = tick(start) if unit == "batches" else clock.next_update(tick(start))
            first = clock.value_at(unit, begin)
        if until and alike(until):
            most = value(until)[1]
            last = (
                max(begin, clock.tick(unit, most - (most - first) % step)) if first <= most else -1
            )
        elif until:
            last = tick(until) if unit == "batches" else clock.updates.latest(tick(until))
        return Marks(unit, first, step, begin, last, most)
