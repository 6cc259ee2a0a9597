"""From a cadence to the ticks at which it fires.

Each of the cadence's rules gives single ticks, sets of ranks among its allowed ticks, or both.
The cadence fires at their union.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from stepcalc._math.periodic import Uncounted, union
from stepcalc._run import per_epoch
from stepcalc._run.cadence_state import CadenceState, resolve_state, single_amounts
from stepcalc._run.crossings import AllowedTicks
from stepcalc._run.thresholds import ResumePoint
from stepcalc.errors import NotModelled
from stepcalc.model.cadences import Cadence, Every, Times
from stepcalc.points import ALL, NEVER, NOTHING, Listed, Points, only, pick, splice


@attrs.frozen(eq=False, repr=False)
class Triggers:
    """The ticks at which a cadence fires from the resume point on, and what a resume needs."""

    cadence: Cadence
    ticks: Points
    state: CadenceState

    def validate_countable(self, event: str) -> None:
        """Counters and learning rates cannot depend on ticks that can only be walked through."""
        if isinstance(self.ticks, Uncounted):
            raise NotModelled(
                f"{event}: the rules of {self.cadence!r} are too irregular to count together; "
                "use one."
            )


class _RankSet(NamedTuple):
    """Some of the `allowed` ticks, by rank."""

    allowed: Points
    ranks: Points


@attrs.frozen(eq=False, repr=False)
class TriggerCompiler:
    """Compiles cadences for the ticks from `point` to the horizon of `updates`."""

    point: ResumePoint
    updates: AllowedTicks

    def compile(
        self, cadence: Cadence, previous: CadenceState | None, *, updates_only: bool = False
    ) -> Triggers:
        """Find where a cadence fires.

        Args:
            cadence: The cadence.
            previous: Its state before the resume, or None if it is new.
            updates_only: Fire only at updates after the resume point, as an optimizer must.
        """
        point = self.point
        state = resolve_state(cadence, point, previous)
        periodic = [
            (rule, self._allowed_ticks(rule, updates_only))
            for rule in cadence.rules
            if isinstance(rule, (Every, Times))
        ]
        sets = [*_per_epoch_sets(periodic, state), *_per_run_sets(periodic, state)]

        singles = set(_moments_to_come(cadence, state, previous))
        for rule, allowed in periodic:
            singles.update(_extra_ticks(rule, allowed, state=state, previous=previous))
        if updates_only:
            if state.postponed or point.tick in singles:
                state = attrs.evolve(state, postponed=True)
                singles.add(point.tick + 1)
            singles = {point.clock.next_update(tick) for tick in singles if tick > point.tick}

        first_tick = point.tick
        if point.is_resume and previous is None:
            first_tick += 1  # a new cadence does not fire at the resume itself
        in_range = sorted(tick for tick in singles if first_tick <= tick <= self.updates.horizon)
        return Triggers(cadence, self._union(sets, in_range), state)

    def _allowed_ticks(self, rule: Every | Times, updates_only: bool) -> AllowedTicks:
        counts_batches = isinstance(rule, Every) and rule.amount.unit == "batches"
        if counts_batches and not updates_only:
            return attrs.evolve(self.updates, ticks=ALL)
        return self.updates

    def _union(self, sets: Sequence[_RankSet], singles: Sequence[int]) -> Points:
        tick_sets = [pick(allowed, ranks) for allowed, ranks in sets]
        for ticks in tick_sets:
            singles = [tick for tick in singles if not ticks.has(tick)]

        # Join by update number if all of it falls on updates: there, strides stay strides.
        updates = self.updates.ticks
        sets_on_updates = all(allowed is updates for allowed, _ in sets)
        if sets_on_updates and all(updates.latest(tick) == tick for tick in singles):
            scale = updates
            parts = [ranks for _, ranks in sets]
        else:
            scale = ALL
            parts = tick_sets
        if singles:
            parts.append(Listed([scale.count(tick) for tick in singles]))

        if not parts:
            return NOTHING
        if len(parts) == 1:
            return pick(scale, parts[0])
        horizon = self.updates.horizon
        last_rank = scale.count(horizon)
        parts = [part.within(-1, last_rank) for part in parts]
        try:
            return pick(scale, union(parts, last_rank))
        except NotModelled:  # too irregular to count, but it can still be walked through
            return Uncounted([pick(scale, part) for part in parts], horizon)


def _per_epoch_sets(
    rules: Sequence[tuple[Every | Times, AllowedTicks]], state: CadenceState
) -> Iterator[_RankSet]:
    for rule, allowed in rules:
        if rule.per == "epoch":
            for ranks in per_epoch.firing_ranks(rule, state, allowed):
                yield _RankSet(allowed.ticks, ranks)


def _per_run_sets(
    rules: Sequence[tuple[Every | Times, AllowedTicks]], state: CadenceState
) -> list[_RankSet]:
    active = []
    for rule, allowed in rules:
        thresholds = state.thresholds[rule]
        start = max(state.point.tick, thresholds.start)
        if rule.per == "run" and start < thresholds.stop:
            active.append((thresholds, allowed))

    if len(active) > 1:
        _, allowed = active[0]
        all_thresholds = [thresholds for thresholds, _ in active]
        if allowed.can_join(all_thresholds):
            with contextlib.suppress(NotModelled):  # then they are taken one by one
                return [_RankSet(allowed.ticks, allowed.crossing_any(all_thresholds))]
    return [_RankSet(allowed.ticks, allowed.crossing(thresholds)) for thresholds, allowed in active]


def _moments_to_come(
    cadence: Cadence, state: CadenceState, previous: CadenceState | None
) -> Iterator[int]:
    """The ticks of the `at` and `doubling` rules, without those that had fired."""
    previous_moments = previous.moments if previous else {}
    for rule in cadence.rules:
        if isinstance(rule, (Every, Times)):
            continue
        for amount in single_amounts(rule, state.point.clock):
            if previous_moments.get(amount, NEVER) > state.point.tick:
                yield state.moments[amount]


def _extra_ticks(
    rule: Every | Times,
    allowed: AllowedTicks,
    *,
    state: CadenceState,
    previous: CadenceState | None,
) -> Iterator[int]:
    """Where a periodic rule fires though its counter crosses no threshold there."""
    point = state.point
    thresholds = state.thresholds[rule]
    may_catch_up = True
    if rule.per == "epoch":
        start, stop = per_epoch.active_ticks(rule, state)
        may_catch_up = start < point.catch_up_tick <= stop
        if previous and per_epoch.is_due_at_resume(rule, state, previous):
            yield point.tick
    elif point.tick < thresholds.start <= thresholds.stop:
        yield allowed.round_up(thresholds.start)  # a start in another unit

    if may_catch_up and thresholds.is_overdue(point.clock, point.tick):
        yield point.catch_up_tick


def continue_ticks(before: Points, after: Points, resume_tick: int) -> Points:
    """An event's ticks up to a resume, and its new ones from there. It fires there at most once."""
    if isinstance(before, Uncounted):
        before = before.within(-1, resume_tick)
    if isinstance(after, Uncounted):
        return Uncounted([before.within(-1, resume_tick), *after.parts], after.last_tick)

    pieces = [(-1, before)]
    if after.has(resume_tick) and not before.has(resume_tick):
        pieces.append((resume_tick - 1, only(resume_tick)))
    pieces.append((resume_tick, after))
    return splice(pieces)
