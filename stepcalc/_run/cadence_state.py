"""What is still to come of a cadence, given what it had done before a resume.

A resume can change the length or the batch, which moves shares and changes what an update holds.
Whatever had fired stays as it was. The rest fires once, even if it has moved into the past.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import attrs

from stepcalc._run.thresholds import (
    EXPIRED,
    ResumePoint,
    Thresholds,
    bounds_as_moments,
    epoch_thresholds,
    run_thresholds,
)
from stepcalc.amounts import Amount
from stepcalc.model.cadences import At, Cadence, Doubling, Every, Times
from stepcalc.planning.clock import Clock

_MAX_DOUBLINGS = 63  # no counter reaches 2**63


@attrs.frozen(kw_only=True, eq=False, repr=False)
class CadenceState:
    """One cadence as seen from a resume point. It does not refer to the state before it.

    Attributes:
        point: Where the run starts or resumes.
        moments: The tick of each single amount in the cadence, such as those of `at`.
        thresholds: Those still to come of each periodic rule, in the run or the current epoch.
        fired_at_resume: The `times` rules that had already fired at the resume's own tick.
        postponed: An optimizer fell due at the resume's own tick, where it has no gradients,
            so it steps at the next update.
    """

    point: ResumePoint
    moments: Mapping[Amount, int]
    thresholds: Mapping[Cadence, Thresholds]
    fired_at_resume: frozenset[Cadence]
    postponed: bool

    def thresholds_in(self, rule: Every | Times, epoch: int) -> Thresholds:
        """A rule's thresholds still to come in this epoch, or in the run if it does not restart."""
        if rule.per == "run" or epoch == self.point.epoch:
            return self.thresholds[rule]
        return epoch_thresholds(rule, self.point, epoch)


def resolve_state(
    cadence: Cadence, point: ResumePoint, previous: CadenceState | None
) -> CadenceState:
    """`previous` is None for a new run, and for a cadence that the resume brings in."""
    previous_moments = previous.moments if previous else {}
    moments = {}
    for rule in cadence.rules:
        for amount in single_amounts(rule, point.clock):
            moments[amount] = find_moment(amount, point, previous_moments.get(amount))

    fired_at_resume: set[Cadence] = set()
    postponed = False
    if previous and previous.point.tick == point.tick:  # a second change at the same tick
        fired_at_resume.update(previous.fired_at_resume)
        postponed = previous.postponed

    thresholds: dict[Cadence, Thresholds] = {}
    for rule in cadence.rules:
        if not isinstance(rule, (Every, Times)):
            continue
        fresh = _fresh_thresholds(rule, point, moments)
        if previous is None or not _has_past(rule, point, previous):
            thresholds[rule] = _without_past(fresh, point)
            continue

        old = previous.thresholds_in(rule, point.epoch)
        crossed = _crossed_before_resume(old, previous.point, point.tick)
        if isinstance(rule, Every):
            thresholds[rule] = fresh.after(crossed)
            continue
        if crossed > old.crossed(previous.point.clock, point.tick - 1):
            fired_at_resume.add(rule)
        thresholds[rule] = _remaining_times(
            rule, point, old=old, fresh=fresh, crossed=crossed, just_fired=rule in fired_at_resume
        )

    return CadenceState(
        point=point,
        moments=moments,
        thresholds=thresholds,
        fired_at_resume=frozenset(fired_at_resume),
        postponed=postponed,
    )


def single_amounts(rule: Cadence, clock: Clock) -> Sequence[Amount]:
    """The amounts of a rule that each name one moment of the run."""
    if isinstance(rule, At):
        return rule.amounts
    if isinstance(rule, Doubling):
        unit, until = clock.absolute(rule.until)
        doublings = min(_MAX_DOUBLINGS, math.floor(until).bit_length())
        return [Amount(2**power, unit) for power in range(doublings)]
    if isinstance(rule, Every):
        return bounds_as_moments(rule, clock)
    return ()


def find_moment(amount: Amount, point: ResumePoint, previous_tick: int | None) -> int:
    """The tick of an amount from the start of the run, given its tick before the resume."""
    if previous_tick is not None and previous_tick <= point.tick:
        return previous_tick
    unit, value = point.clock.absolute(amount)
    tick = point.clock.tick(unit, value)
    if previous_tick is not None and tick <= point.tick:  # the resume has moved it into the past
        return point.catch_up_tick
    return tick


def _fresh_thresholds(
    rule: Every | Times, point: ResumePoint, moments: Mapping[Amount, int]
) -> Thresholds:
    """The thresholds as they would be with no resume."""
    if rule.per == "run":
        return run_thresholds(rule, point, moments)
    point.clock.unit("epochs")  # raises if the data has none
    return epoch_thresholds(rule, point, point.epoch)


def _has_past(rule: Every | Times, point: ResumePoint, previous: CadenceState) -> bool:
    if rule not in previous.thresholds:
        return False
    if isinstance(rule, Times) and rule.per == "epoch":
        epoch_start, _ = point.tick_range(point.epoch)
        return epoch_start != point.tick
    return True


def _without_past(fresh: Thresholds, point: ResumePoint) -> Thresholds:
    """For a rule that is new here: what it would have done earlier is not overdue."""
    if not point.is_resume:
        return fresh
    return fresh.after(fresh.crossed(point.clock, point.tick))


def _crossed_before_resume(old: Thresholds, previous_point: ResumePoint, tick: int) -> int:
    if previous_point.tick == tick < previous_point.catch_up_tick:
        return old.done  # what an earlier change at this tick left overdue has not fired yet
    return old.crossed(previous_point.clock, tick)


def _remaining_times(
    rule: Times,
    point: ResumePoint,
    *,
    old: Thresholds,
    fresh: Thresholds,
    crossed: int,
    just_fired: bool,
) -> Thresholds:
    """Spread what is left of `times(n)` over the updates that are left."""
    if old.max_value == fresh.max_value:  # as many updates as before, though perhaps at other ticks
        stop = EXPIRED if old.stop == EXPIRED else fresh.stop
        return attrs.evolve(old, stop=stop).after(crossed)

    updates_done = point.clock.updates.count(point.tick)
    remaining = rule.n - crossed
    if just_fired and fresh.max_value <= updates_done:
        remaining = 0  # the run now ends here, and it cannot fire twice at one tick
    return attrs.evolve(fresh, done=crossed).spread(remaining, after=updates_done)
