"""Which checkpoint interval finishes a run soonest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

import attrs

from stepcalc.amounts import Amount, updates
from stepcalc.analysis.timing.assumptions import timing_assumptions
from stepcalc.analysis.timing.inputs import Setup, read_setup
from stepcalc.analysis.timing.intervals import (
    MARGIN,
    IntervalSearch,
    advised_interval,
    checkpoint_fix,
    rank_intervals,
    try_interval,
    with_interval,
    with_margin,
)
from stepcalc.analysis.timing.speed import SpeedLike
from stepcalc.analysis.timing.trials import MAX_JOBS, Outcome
from stepcalc.durations import DurationLike, format_duration
from stepcalc.errors import ConfigError
from stepcalc.model.fields import FrozenMap
from stepcalc.planning.plan import Plan
from stepcalc.tables import Table, Tabular, pluralize

_NEIGHBOURS = (0.25, 0.5, 0.8, 1.25, 2, 4)  # times the best interval
_COLUMNS = ("updates", "total", "extra", "jobs", "lost", "saving")


@attrs.frozen(repr=False, kw_only=True)
class CheckpointOptions(Tabular):
    """Checkpoint intervals and their costs, from `solve.checkpoint_interval`. It prints as a table.

    Attributes:
        best: The interval, in updates, with which the run finishes soonest.
        totals: The run's total time for the best interval and its neighbours, by their updates.
            It is None where the run would not finish.
        changes: The best interval as new values for your own arguments, as in `Finding.changes`.

    Examples:
        >>> from stepcalc import solve
        >>> from stepcalc.frameworks import transformers
        >>> plan = transformers.plan(args={"max_steps": 10_000}, dataset_size=10**6)
        >>> options = solve.checkpoint_interval(
        ...     plan, speed="2 s/update", pauses={"checkpoint": "1 min"}, job_limit="1 h"
        ... )
        >>> options.changes["save_steps"], str(options.totals[1770])
        (1770, '5:39:20')
    """

    best: Amount
    totals: Mapping[int, timedelta | None]
    changes: Mapping[str, object]
    _rows: tuple[Sequence[str], ...]
    _notes: tuple[str, ...]

    def _table(self) -> Table:
        heading = f"The best checkpoint interval is {pluralize(int(self.best.value), 'update')}"
        return Table(heading, self._rows, self._notes, columns=_COLUMNS)


def checkpoint_interval(
    plan: Plan,
    *,
    speed: SpeedLike,
    pauses: Mapping[str, DurationLike] | None = None,
    startup: DurationLike = "0 s",
    job_limit: DurationLike | None = None,
    save_on_exit: bool = False,
    mtbf: DurationLike | None = None,
    seed: int = 0,
) -> CheckpointOptions:
    """Find how often to save, so that a run under a job limit or failures finishes soonest.

    Saving often costs pauses, and saving seldom costs lost work. The search starts from Young's
    `sqrt(2 * pause * mtbf)` and from the intervals that just fit in a job, and times each
    candidate as `sc.timing` does.

    Args:
        plan: Any plan. Its own checkpoint interval is replaced, and it need not have one.
        speed: The speed of training alone, as for `sc.timing`.
        pauses: How long each event of a name takes. Give one for "checkpoint".
        startup: How long each job takes before it trains.
        job_limit: A job is killed after this long.
        save_on_exit: A job stops in time to save before its limit.
        mtbf: The mean time between failures.
        seed: Seeds the failures.

    Returns:
        The best interval that was found, and its neighbours, each with its total time.

    Raises:
        ConfigError: There is neither a job limit nor an mtbf, or no interval lets the run finish.

    Examples:
        >>> import stepcalc as sc
        >>> plan = sc.plan(sc.Run(data=sc.Data(), batch=sc.Batch(8), length="100k updates"))
        >>> sc.solve.checkpoint_interval(
        ...     plan, speed="1 s/update", pauses={"checkpoint": "100 s"}, job_limit="1 h"
        ... ).best
        Amount('3500 updates')
    """
    setup = read_setup(
        "solve.checkpoint_interval",
        plan,
        speed=speed,
        pauses=pauses,
        startup=startup,
        job_limit=job_limit,
        save_on_exit=save_on_exit,
        mtbf=mtbf,
        seed=seed,
    )
    if setup.limit is None and setup.mtbf is None:
        raise ConfigError(
            "solve.checkpoint_interval: no job ever stops, so the quickest run never saves; "
            "give a job_limit or an mtbf."
        )
    search = IntervalSearch(setup)
    setup = search.setup
    outcomes = {}
    for found in rank_intervals(search.run())[:1]:
        intervals = {found, *(search.allowed(found * factor) for factor in _NEIGHBOURS)}
        outcomes = {interval: try_interval(setup, interval) for interval in sorted(intervals)}

    totals = {interval: outcome.total for interval, outcome in outcomes.items() if outcome}
    if not totals:
        raise ConfigError(
            "solve.checkpoint_interval: no checkpoint interval lets the run finish in at most "
            f"{MAX_JOBS:,} jobs; check the speed, shorten the pauses, or have jobs last longer."
        )
    best = rank_intervals(totals)[0]
    return CheckpointOptions(
        best=updates(best),
        totals=FrozenMap((interval, totals.get(interval)) for interval in outcomes),
        changes=FrozenMap(checkpoint_fix(setup, best).changes),
        rows=tuple(_row(interval, outcome, totals[best]) for interval, outcome in outcomes.items()),
        notes=tuple(_notes(setup, best)),
    )


def _row(interval: int, outcome: Outcome | None, best_total: timedelta) -> Sequence[str]:
    if outcome is None:
        return f"{interval:,}", "does not finish"
    stopwatch = outcome.cluster.stopwatch
    whole = max(sum(outcome.mean), 1)
    extra = "best"
    if outcome.total > best_total:
        extra = f"{outcome.total / best_total - 1:+.1%}"
    return (
        f"{interval:,}",
        format_duration(outcome.total),
        extra,
        f"{len(outcome.jobs):,}",
        f"{outcome.mean.lost / whole:.1%}",
        f"{stopwatch.checkpoints * stopwatch.save_pause / whole:.1%}",
    )


def _notes(setup: Setup, best: int) -> Iterator[str]:
    yield f"For that, {checkpoint_fix(setup, best).for_python()}"
    if setup.kills_jobs and _needs_every_second(setup, best):
        safer = advised_interval(setup)
        if safer is not None and safer < best:
            yield (
                f"A job then saves just before it is killed. Every {pluralize(safer, 'update')} "
                f"allows for a run that is {MARGIN:.0%} slower."
            )
    for sentence in timing_assumptions(with_interval(setup, best)):
        yield f"Assumed: {sentence}."


def _needs_every_second(setup: Setup, interval: int) -> bool:
    """Whether slightly shorter jobs would cost far more than their share."""
    planned = try_interval(setup, interval, roughly=True)
    shorter = try_interval(with_margin(setup), interval, roughly=True)
    if planned is None or shorter is None:
        return True
    return shorter.total > planned.total * (1 + MARGIN)
