"""`sc.timing`, and the Timing that it returns."""

from __future__ import annotations

import functools
import itertools
import numbers
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Literal

import attrs

from stepcalc import durations
from stepcalc.analysis.timing.assumptions import timing_assumptions
from stepcalc.analysis.timing.checks import check_timing, never_finishes
from stepcalc.analysis.timing.inputs import Setup, read_setup
from stepcalc.analysis.timing.speed import SpeedLike
from stepcalc.analysis.timing.table import timing_rows, timing_title
from stepcalc.analysis.timing.trials import Outcome, StuckJob, simulate
from stepcalc.durations import DurationLike
from stepcalc.errors import ConfigError
from stepcalc.model.fields import FrozenMap, Where
from stepcalc.planning.clock import Position
from stepcalc.planning.findings import Checkable, Finding
from stepcalc.planning.moments import When, resolve_tick
from stepcalc.planning.plan import Plan, internals, warning_lines
from stepcalc.tables import Table, Tabular


@attrs.frozen(kw_only=True)
class Job:
    """One process's share of a run, as `timing.jobs` lists them.

    Attributes:
        start: Where it starts training.
        reached: Where it is when it ends.
        saved: Where a job after it starts. The work from there to `reached` is done again.
        duration: How long it lasts, with its startup.
        ending: It has "finished" the run, "saved" on exit, been "killed" at the limit, or "failed".

    Examples:
        >>> import stepcalc as sc
        >>> events = {"checkpoint": "25 updates"}
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="100 updates", events=events)
        >>> job = sc.timing(sc.plan(run), speed="1 s/update", job_limit="1 min").jobs[0]
        >>> job.ending, job.reached.updates, job.saved.updates
        ('killed', 60, 50)
    """

    start: Position
    reached: Position
    saved: Position
    duration: timedelta
    ending: Literal["finished", "saved", "killed", "failed"]


@attrs.frozen(repr=False, slots=False)  # the cached properties need a __dict__
class Timing(Tabular, Checkable):
    """The wall-clock time of a plan, as `sc.timing` returns it. It prints as a table.

    With failures, `total` and `quantile` are over all trials, and the rest is of the median one.

    Attributes:
        plan: The plan that was timed.
        total: The time from the first job's launch to the run's end. With failures, its mean.

    Examples:
        >>> import stepcalc as sc
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="100 updates")
        >>> timing = sc.timing(sc.plan(run), speed="3 s/update", startup="1 min")
        >>> print(timing.total, timing.breakdown["training"])
        0:06:00 0:05:00
    """

    plan: Plan
    total: timedelta
    _setup: Setup
    _outcome: Outcome = attrs.field(eq=False)

    @property
    def breakdown(self) -> Mapping[str, timedelta]:
        """The time in "training", "pauses", "startup" and "lost", which add up to the run's.

        "lost" is all that has to be done again: batches, and the pauses between them.
        """
        parts = self._outcome.breakdown([self._outcome.median])
        # Rounding the running sums, and not each part, keeps the total exact.
        ends = [self._duration(time) for time in itertools.accumulate(parts, initial=0)]
        lengths = [end - start for start, end in zip(ends, ends[1:])]
        return FrozenMap(zip(parts._fields, lengths))

    @property
    def jobs(self) -> Sequence[Job]:
        """The jobs in order. Each starts where the one before it saved."""
        return self._jobs

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What this timing and its plan took on trust, as sentences. Its table shows them."""
        return tuple(timing_assumptions(self._setup))

    def quantile(self, q: float) -> timedelta:
        """Find the time within which a share of the trials finish.

        Args:
            q: The share, from 0 to 1.

        Returns:
            The total time of the trial at that rank. Without failures it is always `total`.

        Examples:
            >>> import stepcalc as sc
            >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="60 updates")
            >>> timing = sc.timing(sc.plan(run), speed="1 min/update", mtbf="4 h")
            >>> print(timing.quantile(0.5), timing.quantile(0.9) > timing.total)
            1:00:00 True
        """
        is_number = isinstance(q, numbers.Real) and not isinstance(q, bool)
        if not is_number or not 0 <= q <= 1:
            raise ConfigError(
                f"{Where('quantile', 'q', q)}: q is a share from 0 to 1; "
                "use 0.9 for the 90th percentile."
            )
        return self._duration(self._outcome.quantile(q).total)

    def elapsed(self, when: When) -> timedelta:
        """Find when the run first gets to some point.

        Args:
            when: An amount, an Event or a Position.

        Returns:
            The time since the first job's launch, before the pauses of any events at that point.

        Examples:
            >>> import stepcalc as sc
            >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="100 updates")
            >>> print(sc.timing(sc.plan(run), speed="3 s/update").elapsed("50%"))
            0:02:30
        """
        cluster = self._outcome.cluster
        stopwatch = cluster.stopwatch
        clock = internals(self.plan).clock
        tick = resolve_tick(when, clock)
        if not stopwatch.start <= tick <= stopwatch.end:
            first, last = (clock.updates.count(end) for end in (stopwatch.start, stopwatch.end))
            raise ConfigError(
                f"{Where('elapsed', 'when', when)}: the timed run goes from update {first:,} to "
                f"{last:,}; ask about a point between those."
            )
        index = bisect_left(self._furthest_ticks, tick)
        job = self._outcome.jobs[index]
        in_job = min(stopwatch.arrival(tick) + cluster.delay(job.start), job.length)
        return self._duration(self._launches[index] + in_job)

    def at(self, duration: DurationLike) -> Position:
        """Find where the run is after some time.

        Args:
            duration: The time since the first job's launch: a timedelta, or text such as "2 h".

        Returns:
            The counters then. They go back when work is lost, and stay at the end once it is over.

        Examples:
            >>> import stepcalc as sc
            >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="100 updates")
            >>> sc.timing(sc.plan(run), speed="3 s/update").at("1 min").updates
            20
        """
        cluster = self._outcome.cluster
        stopwatch = cluster.stopwatch
        clock = internals(self.plan).clock
        time = stopwatch.time(durations.duration(duration, Where("at", "duration", duration)))
        tolerance = stopwatch.microsecond // 2  # `elapsed` rounds to a microsecond
        if time + tolerance >= self._launches[-1]:
            return clock.position(stopwatch.end)

        index = max(0, bisect_left(self._launches, time - tolerance) - 1)
        job = self._outcome.jobs[index]
        unbroken_time = time - self._launches[index] - cluster.delay(job.start)
        tick = cluster.tick_at(job.start, unbroken_time, tolerance)
        return clock.position(min(tick, self._outcome.reached[index]))

    def _duration(self, time: int) -> timedelta:
        return self._outcome.cluster.stopwatch.duration(time)

    @functools.cached_property
    def _launches(self) -> Sequence[int]:
        """When each job is launched, and then when the last one ends."""
        return list(itertools.accumulate((job.length for job in self._outcome.jobs), initial=0))

    @functools.cached_property
    def _furthest_ticks(self) -> Sequence[int]:
        """How far the run has ever got, by the end of each job."""
        return list(itertools.accumulate(self._outcome.reached, max))

    @functools.cached_property
    def _jobs(self) -> tuple[Job, ...]:
        position = internals(self.plan).clock.position
        jobs = []
        start = self.plan.start
        for index, job in enumerate(self._outcome.jobs):
            launch, end = map(self._duration, self._launches[index : index + 2])
            saved = position(job.saved.resume_tick)
            reached = position(self._outcome.reached[index])
            jobs.append(
                Job(
                    start=start,
                    reached=reached,
                    saved=saved,
                    duration=end - launch,
                    ending=job.ending,
                )
            )
            start = saved
        return tuple(jobs)

    @functools.cached_property
    def _found(self) -> tuple[Finding, ...]:
        return tuple(check_timing(self._setup, self._outcome))  # it may search for an interval

    def _findings(self) -> tuple[Finding, ...]:
        return self._found

    def _table(self) -> Table:
        rows = list(timing_rows(self, self._setup, self._outcome))
        return Table(timing_title(self.plan), rows, warning_lines(self._found))

    def __reduce__(self) -> tuple[Callable[..., Timing], tuple[object, ...]]:
        setup = self._setup
        replay = functools.partial(
            timing,
            speed=setup.speeds,
            pauses=setup.pauses,
            startup=setup.startup,
            job_limit=setup.job_limit,
            save_on_exit=setup.save_on_exit,
            mtbf=setup.mtbf,
            seed=setup.seed,
        )
        return replay, (self.plan,)


def lost_spans(timed: Timing) -> Iterator[tuple[timedelta, timedelta]]:
    """When each job began the work that it lost, and how long that went on."""
    cluster = timed._outcome.cluster
    for launch, job in zip(timed._launches, timed._outcome.jobs):
        kept = cluster.startup
        if job.saved != job.start:
            kept = job.saved.time + cluster.delay(job.start)
        if job.ending in ("killed", "failed") and job.length > kept:
            yield timed._duration(launch + kept), timed._duration(job.length - kept)


def timing(
    plan: Plan,
    *,
    speed: SpeedLike,
    pauses: Mapping[str, DurationLike] | None = None,
    startup: DurationLike = "0 s",
    job_limit: DurationLike | None = None,
    save_on_exit: bool = False,
    mtbf: DurationLike | None = None,
    seed: int = 0,
) -> Timing:
    """Work out how long a plan takes, in how many jobs, and where the time goes.

    A duration is a timedelta, or text such as "90 s", "1h30m", "4:00:00" or "2-00:00:00".
    Without failures the answer is exact. Its cost grows with the jobs, and not with the batches.

    Args:
        plan: Any plan. A resumed one is timed from where it starts.
        speed: The speed of training alone, such as "4M tokens/s" or "1.2 s/update". It may be
            phases, as in `{"0 updates": "3M tokens/s", "5k updates": "4M tokens/s"}`.
        pauses: How long each event of a name takes, such as `{"checkpoint": "90 s"}`.
        startup: How long each job takes before it trains. It counts towards the limit.
        job_limit: A job is killed after this long. The next goes on from the last "checkpoint"
            event whose pause had ended.
        save_on_exit: A job stops in time to save before its limit, and so loses nothing.
        mtbf: The mean time between failures. They come at random, and each ends a job.
        seed: Seeds the failures.

    Returns:
        The total time, its breakdown and the jobs. `sc.check` and `sc.plot` take it too.

    Raises:
        ConfigError: No checkpoint completes within a job, so the run never finishes. Or it is
            expected to take more than 100,000 jobs.
        NotModelled: The checkpoints, or events that have a pause, are too irregular to count.

    Examples:
        >>> import stepcalc as sc
        >>> run = sc.Run(
        ...     data=sc.Data(),
        ...     batch=sc.Batch(2048, sequence_length=4096),
        ...     length="2T tokens",
        ...     events={"checkpoint": sc.Speed("4M tokens/s").amount_in("30 min")},
        ... )
        >>> timing = sc.timing(sc.plan(run), speed="4M tokens/s", startup="5 min", job_limit="4 h")
        >>> len(timing.jobs), timing.total.days
        (40, 6)
    """
    setup = read_setup(
        "timing",
        plan,
        speed=speed,
        pauses=pauses,
        startup=startup,
        job_limit=job_limit,
        save_on_exit=save_on_exit,
        mtbf=mtbf,
        seed=seed,
    )
    try:
        outcome = simulate(setup)
    except StuckJob as stuck:
        raise never_finishes(setup, stuck) from None
    return Timing(plan=setup.plan, total=outcome.total, setup=setup, outcome=outcome)
