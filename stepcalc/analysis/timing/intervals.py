"""Search for the checkpoint interval that finishes a run soonest.

Each interval is timed as `sc.timing` would time it. The cost is jagged under a job limit, so the
search tries the likely places first, then a ladder of all sizes, and then closes in on the best.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from datetime import timedelta

import attrs

from stepcalc.analysis.timing.inputs import CHECKPOINT, Setup
from stepcalc.analysis.timing.stopwatch import Stopwatch
from stepcalc.analysis.timing.trials import Outcome, StuckJob, TooManyJobs, simulate
from stepcalc.planning.findings import Fix
from stepcalc.planning.plan import Plan, event_ticks, internals, rest_of
from stepcalc.planning.rules import Rule
from stepcalc.points import Stride, ceil_div, clamp, pick
from stepcalc.tables import pluralize

MARGIN = 0.02  # advice still holds for a run that is this much slower than the user said

_AS_GOOD = 1.005  # times the best total
_FEW_ENOUGH_TO_TRY_ALL = 100
_MAX_JOBS_SIMULATED = 300_000  # the search then settles for the best so far
_LADDER_RATIO = 2
_RUNGS_BELOW_A_JOB = 24  # evenly spaced, up to the longest interval that fits in one
_PLACES_TO_CLOSE_IN_ON = 3
_FINEST_STEP_WITH_FAILURES = 0.03  # a smaller step is lost in the trials' noise


def checkpoint_fix(setup: Setup, updates: int) -> Fix:
    """How the user saves every so many updates, in their own arguments if those are known."""
    if setup.settings.checkpoint_fix is None:
        return Fix(note=f"save a checkpoint every {pluralize(updates, 'update')}")
    return setup.settings.checkpoint_fix(updates)


def with_interval(setup: Setup, updates: int) -> Setup:
    """The same setup, for the plan that saves every so many updates."""
    if setup.settings.replan is None:
        plan = _with_checkpoints(setup.plan, updates)
    else:
        plan = setup.settings.replan(checkpoint_fix(setup, updates).changes)
    return attrs.evolve(setup, plan=plan)


def _with_checkpoints(plan: Plan, updates: int) -> Plan:
    """The plan with checkpoints on every n-th update, in the place that its own had in a tick."""
    parts = internals(plan)
    ticks = pick(parts.clock.updates, Stride(updates)).within(plan.start.batches)
    names = [rule.name for rule in parts.rules]
    place = names.index(CHECKPOINT) if CHECKPOINT in names else len(names)
    rules = [rule for rule in parts.rules if rule.name != CHECKPOINT]
    rules.insert(place, Rule(CHECKPOINT, ticks, label=parts.clock.updates))
    return rest_of(plan, rules, plan.start.batches)


def try_interval(setup: Setup, updates: int, *, roughly: bool = False) -> Outcome | None:
    """What comes of saving every so many updates. None if the run would not finish."""
    try:
        return simulate(with_interval(setup, updates), roughly=roughly)
    except (StuckJob, TooManyJobs):
        return None


def advised_interval(setup: Setup) -> int | None:
    """An interval to recommend, or None if none lets the run finish.

    The very best one ends a save just as the job is killed, so a slightly slower run would never
    finish. This one has MARGIN to spare. Of those that are about as good, it is the longest.
    """
    for attempt in (with_margin(setup), setup):
        totals = IntervalSearch(attempt).run()
        if totals:
            good_enough = min(totals.values()) * _AS_GOOD
            return max(updates for updates, total in totals.items() if total <= good_enough)
    return None


def with_margin(setup: Setup) -> Setup:
    """The setup in which a job that gets killed has MARGIN less time to train."""
    if setup.limit is None or not setup.kills_jobs:
        return setup
    return attrs.evolve(setup, job_limit=setup.limit - (setup.limit - setup.startup) * MARGIN)


class IntervalSearch:
    """Times some intervals for the whole plan, whatever time budget its framework has."""

    def __init__(self, setup: Setup) -> None:
        self.setup = without_budget(setup)
        self._multiple = setup.settings.checkpoint_multiple
        self._longest = max(1, ceil_div(setup.plan.end.updates, self._multiple)) * self._multiple
        self._tried: set[int] = set()
        self._totals: dict[int, timedelta] = {}
        self._jobs_simulated = 0

    def allowed(self, updates: float) -> int:
        """The interval rounded down to one that the framework accepts, and that the run reaches."""
        rounded = int(updates) // self._multiple * self._multiple
        return int(clamp(rounded, self._multiple, self._longest))

    def run(self) -> dict[int, timedelta]:
        """The total time of each interval that was tried, and with which the run finishes."""
        for updates in self._first_guesses():
            self._try(updates)
        has_failures = self.setup.mtbf is not None
        for updates in self._ranking()[: 1 if has_failures else _PLACES_TO_CLOSE_IN_ON]:
            self._close_in_on(updates)
        for updates in self._in_step_with_other_events():
            self._try(updates)
        return self._totals

    def _ranking(self) -> list[int]:
        return rank_intervals(self._totals)

    def _try(self, guess: float) -> int:
        """Time the allowed interval at a guess, and return that interval."""
        updates = self.allowed(guess)
        is_out_of_time = self._totals and self._jobs_simulated > _MAX_JOBS_SIMULATED
        if updates not in self._tried and not is_out_of_time:
            self._tried.add(updates)
            outcome = try_interval(self.setup, updates, roughly=True)
            if outcome is not None:
                self._totals[updates] = outcome.total
                self._jobs_simulated += outcome.jobs_simulated
        return updates

    def _close_in_on(self, best: int) -> None:
        """Look to both sides in ever smaller steps, and move whenever that is better."""
        finest = 0 if self.setup.mtbf is None else best * _FINEST_STEP_WITH_FAILURES
        step = ceil_div(best, 4 * self._multiple)  # in multiples
        while step * self._multiple > finest:
            around = [self._try(best + side * step * self._multiple) for side in (-1, 1)]
            finishing = [updates for updates in (best, *around) if updates in self._totals]
            best = rank_intervals({updates: self._totals[updates] for updates in finishing})[0]
            step = ceil_div(step, 2) if step > 1 else 0

    def _first_guesses(self) -> Iterator[float]:
        if self._longest <= _FEW_ENOUGH_TO_TRY_ALL * self._multiple:
            yield from range(self._longest, 0, -self._multiple)
            return
        yield from self._likely_intervals()
        rung = self._longest
        while rung:
            yield rung
            rung //= _LADDER_RATIO

    def _likely_intervals(self) -> Iterator[float]:
        """Young's interval for failures, and those whose saves end just before the job limit."""
        setup = self.setup
        updates = setup.plan.end.updates - setup.plan.start.updates
        stopwatch = Stopwatch(attrs.evolve(setup, pauses={**setup.pauses, CHECKPOINT: timedelta()}))
        work = stopwatch.duration(stopwatch.total).total_seconds()
        if not work:
            return
        per_second = updates / work
        save = setup.save_pause.total_seconds()

        young = math.inf
        if setup.mtbf is not None:
            young = math.sqrt(2 * save * setup.mtbf.total_seconds())
            yield young * per_second
        if setup.limit is None:
            return
        job = (setup.limit - setup.startup).total_seconds()
        youngs_in_a_job = int(job / (young + save)) if save else 0
        for saves in (youngs_in_a_job + 1, max(youngs_in_a_job, 1), youngs_in_a_job + 2):
            yield round((job / saves - save) * per_second, ndigits=6)  # so that 99.9999999 is 100
        if setup.mtbf is None:
            for rung in range(_RUNGS_BELOW_A_JOB, 0, -1):
                yield min(job * per_second, self._longest) * rung / _RUNGS_BELOW_A_JOB

    def _in_step_with_other_events(self) -> Iterator[float]:
        """A save that follows a slow event keeps that event from being run again."""
        if not self._totals:
            return
        best = self._ranking()[0]
        plan = self.setup.plan
        updates = internals(plan).clock.updates
        for name in self.setup.pauses:
            ticks = event_ticks(plan, name).within(plan.start.batches, plan.end.batches)
            if name == CHECKPOINT or ticks.size < 2:
                continue
            period = updates.count(ticks.nth(2)) - updates.count(ticks.nth(1))
            if period:
                yield best // period * period
                yield (best // period + 1) * period


def rank_intervals(totals: dict[int, timedelta]) -> list[int]:
    """The quickest first. Of equals the longer, which writes fewer checkpoints."""
    return sorted(totals, key=lambda updates: (totals[updates], -updates))


def without_budget(setup: Setup) -> Setup:
    """Under a time budget every interval takes about as long, and a worse one only trains less."""
    return attrs.evolve(setup, settings=attrs.evolve(setup.settings, budget=None))
