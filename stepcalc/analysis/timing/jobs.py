"""One job: it starts from a save, and ends with the run, at the limit, or in a failure."""

from __future__ import annotations

import functools
from typing import Literal, NamedTuple

from stepcalc.analysis.timing.inputs import Setup
from stepcalc.analysis.timing.search import last_within
from stepcalc.analysis.timing.stopwatch import CACHE_SIZE, Save, Stopwatch

Ending = Literal["finished", "killed", "saved", "failed"]


class JobRun(NamedTuple):
    """What became of one job, in the stopwatch's times.

    Attributes:
        start: The save that it went on from.
        saved: The save that it leaves for the next job.
        length: How long it lasted.
        stopped_at: How far it got, as a time of the unbroken run.
        ending: Why it ended.
        exit_pause: The part of its length that a save on exit took.
    """

    start: Save
    saved: Save
    length: int
    stopped_at: int
    ending: Ending
    exit_pause: int = 0


class Cluster:
    """Runs jobs. After its startup, a job follows the unbroken run from its save on."""

    def __init__(self, setup: Setup) -> None:
        self.stopwatch = Stopwatch(setup)
        self.startup = self.stopwatch.time(setup.startup)
        self.limit = None if setup.limit is None else self.stopwatch.time(setup.limit)
        self._saves_on_exit = setup.saves_on_exit
        self._without_failure = functools.lru_cache(CACHE_SIZE)(self._run_without_failure)

    def run(self, start: Save, failure: int | None = None) -> JobRun:
        """Run a job, which fails so long after its launch unless it has ended by then."""
        job = self._without_failure(start)
        if failure is None or failure >= job.length:
            return job
        # It may fail during a save on exit, when it has stopped training.
        stopped_at = min(failure - self.delay(start), job.stopped_at)
        saved = self.stopwatch.last_save(stopped_at, since=start)
        return JobRun(start, saved, failure, stopped_at, "failed")

    def delay(self, start: Save) -> int:
        """A time of the unbroken run plus this is the time since the job's launch."""
        return self.startup + start.catch_up - start.time

    def _run_without_failure(self, start: Save) -> JobRun:
        stopwatch = self.stopwatch
        delay = self.delay(start)
        if self.limit is None or stopwatch.total + delay <= self.limit:
            saved = stopwatch.last_save(stopwatch.total, since=start)
            return JobRun(start, saved, stopwatch.total + delay, stopwatch.total, "finished")

        deadline = self.limit - delay
        if self._saves_on_exit:
            saved, pause = stopwatch.last_exit(deadline)
            if saved.tick > start.tick:
                return JobRun(start, saved, saved.time + delay + pause, saved.time, "saved", pause)
        saved = stopwatch.last_save(deadline, since=start)
        return JobRun(start, saved, self.limit, deadline, "killed")

    def reached(self, job: JobRun) -> int:
        """The tick at which a job ended."""
        if job.ending == "finished":
            return self.stopwatch.end
        if job.ending == "saved":
            return job.saved.tick
        tick = self.tick_at(job.start, job.stopped_at)
        if job.saved == job.start:
            return tick
        return max(tick, job.saved.tick)  # a save may follow batches that take no time

    def tick_at(self, start: Save, time: int, tolerance: int = 0) -> int:
        """Where a job that began at this save is, at a time of the unbroken run."""
        stopwatch = self.stopwatch
        behind = start.time - time - tolerance
        if behind <= 0:
            return max(start.tick, stopwatch.tick_at(time, tolerance))
        # It is starting up, or running the batches of an open window again, with no pauses.
        trained = stopwatch.training(start.tick) - behind
        return last_within(stopwatch.training, trained, start.resume_tick, start.tick)
