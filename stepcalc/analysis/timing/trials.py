"""Chains of jobs from the plan's start to its end: one without failures, or many with them."""

from __future__ import annotations

import functools
import math
import operator
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepcalc.analysis.timing.inputs import Setup
from stepcalc.analysis.timing.jobs import Cluster, JobRun
from stepcalc.errors import ConfigError
from stepcalc.points import clamp

MAX_JOBS = 10**5

# These are jobs over all trials, so a run with few failures gets many trials.
_JOBS_TO_SIMULATE = 25_000
_JOBS_TO_SIMULATE_ROUGHLY = 3000
_MAX_EXTRA_EFFORT = 16
_MIN_TRIALS = 9
_MAX_TRIALS = 8001
_GAPS_SAMPLED = 128
_MAX_EXPONENT = 50  # far past MAX_JOBS, and far from overflow
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class StuckJob(Exception):
    """A job saves nothing before its limit, and so would every job after it."""

    def __init__(self, job: JobRun, cluster: Cluster) -> None:
        self.job = job
        self.cluster = cluster


class TooManyJobs(ConfigError):
    """The run would take more than MAX_JOBS."""


class Breakdown(NamedTuple):
    """Where the time goes. `lost` is work that has to be done again, with its pauses."""

    training: int
    pauses: int
    startup: int
    lost: int


class Trial:
    """One chain of jobs. It keeps only its failures, from which `jobs` can run it again."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.save = cluster.stopwatch.checkpoint(0)
        self.is_finished = False
        self.failures: list[int | None] = []
        self.total = 0
        self.startup = 0
        self.exit_pauses = 0

    def run_job(self, failure: int | None) -> None:
        job = self._cluster.run(self.save, failure)
        if job.ending == "killed" and job.saved == job.start:
            raise StuckJob(job, self._cluster)
        self.save = job.saved
        self.is_finished = job.ending == "finished"
        self.failures.append(failure)
        self.total += job.length
        self.startup += min(job.length, self._cluster.startup)
        self.exit_pauses += job.exit_pause

    def jobs(self) -> Iterator[JobRun]:
        save = self._cluster.stopwatch.checkpoint(0)
        for failure in self.failures:
            job = self._cluster.run(save, failure)
            save = job.saved
            yield job


class Outcome:
    """The trials of one setup, from the quickest to the slowest."""

    def __init__(self, cluster: Cluster, trials: Sequence[Trial]) -> None:
        self.cluster = cluster
        self.trials = sorted(trials, key=operator.attrgetter("total"))
        self.median = self.quantile(0.5)
        self.mean = self.breakdown(trials)
        self.total = cluster.stopwatch.duration(sum(self.mean))
        self.jobs_simulated = sum(len(trial.failures) for trial in trials)

    def quantile(self, q: float) -> Trial:
        return self.trials[round(q * (len(self.trials) - 1))]

    def breakdown(self, trials: Sequence[Trial]) -> Breakdown:
        """The mean over some trials."""
        stopwatch = self.cluster.stopwatch
        count = len(trials)
        training = stopwatch.training(stopwatch.end)
        exit_pauses = sum(trial.exit_pauses for trial in trials) // count
        pauses = stopwatch.total - training + exit_pauses
        startup = sum(trial.startup for trial in trials) // count
        total = sum(trial.total for trial in trials) // count
        lost = total - training - pauses - startup
        return Breakdown(training=training, pauses=pauses, startup=startup, lost=lost)

    @functools.cached_property
    def jobs(self) -> Sequence[JobRun]:
        """Those of the median trial."""
        return list(self.median.jobs())

    @functools.cached_property
    def reached(self) -> Sequence[int]:
        """The tick at which each of those ended."""
        return [self.cluster.reached(job) for job in self.jobs]


def simulate(setup: Setup, *, roughly: bool = False) -> Outcome:
    """Run the plan as a chain of jobs. `roughly` takes fewer trials, for a search.

    Raises:
        StuckJob: No checkpoint completes within some job.
        TooManyJobs: It takes more than MAX_JOBS, or is expected to.
    """
    cluster = Cluster(setup)
    without_failures = _run_without_failures(cluster)
    if setup.mtbf is None:
        return Outcome(cluster, [without_failures])

    mtbf = cluster.stopwatch.time(setup.mtbf)
    failures = _expected_failures(cluster, mtbf, saves_on_exit=setup.saves_on_exit)
    expected_jobs = failures + len(without_failures.failures)
    if expected_jobs > MAX_JOBS:
        raise _too_many_jobs(has_failures=True)

    if roughly:
        jobs_to_simulate: float = _JOBS_TO_SIMULATE_ROUGHLY
    else:
        # The more that failures slow the run down, the more its trials differ.
        slowdown = failures * (mtbf / max(without_failures.total, 1))
        jobs_to_simulate = _JOBS_TO_SIMULATE * min(slowdown**2, _MAX_EXTRA_EFFORT)
    count = clamp(int(jobs_to_simulate / expected_jobs), _MIN_TRIALS, _MAX_TRIALS)
    trials = [Trial(cluster) for _ in range(count | 1)]  # an odd number has a median
    _run_with_failures(trials, mtbf, seed=setup.seed)
    return Outcome(cluster, trials)


def _run_without_failures(cluster: Cluster) -> Trial:
    trial = Trial(cluster)
    trial.run_job(None)
    if cluster.limit is not None:
        usable = cluster.limit - cluster.startup - trial.exit_pauses
        if cluster.stopwatch.total > MAX_JOBS * usable:
            raise _too_many_jobs(has_failures=False)
    while not trial.is_finished:
        if len(trial.failures) == MAX_JOBS:
            raise _too_many_jobs(has_failures=False)
        trial.run_job(None)
    return trial


def _run_with_failures(trials: Sequence[Trial], mtbf: int, *, seed: int) -> None:
    """Give every unfinished trial one more job, again and again.

    Each trial alone sees independent exponential failures. Between them, trials that have got
    equally far are dealt evenly spread draws, so that their mean settles far sooner than that of
    independent trials would. The method is known as array-RQMC.
    """
    generator = random.Random(seed)
    jobs_left = MAX_JOBS * len(trials)
    running = list(trials)
    while running:
        jobs_left -= len(running)
        if jobs_left < 0:
            raise _too_many_jobs(has_failures=True)
        running.sort(key=operator.attrgetter("save.time"))
        shift = generator.random()
        for rank, trial in enumerate(running):
            uniform = (shift + rank * _GOLDEN_RATIO) % 1
            # A time may be too large for a float, so it is multiplied as an int.
            numerator, denominator = (-math.log1p(-uniform)).as_integer_ratio()
            trial.run_job(mtbf * numerator // denominator)
        running = [trial for trial in running if not trial.is_finished]


def _expected_failures(cluster: Cluster, mtbf: int, *, saves_on_exit: bool) -> float:
    """An estimate, from Daly's formula on the gaps between checkpoints at a few moments."""
    stopwatch = cluster.stopwatch
    start = stopwatch.checkpoint(0)

    def in_mtbfs(time: int) -> float:
        return min(time, _MAX_EXPONENT * mtbf) / mtbf

    tries_to_start = math.exp(in_mtbfs(cluster.startup))
    failures = tries_to_start - 1
    if not stopwatch.total:
        return failures
    for sample in range(_GAPS_SAMPLED):
        moment = stopwatch.total * sample // _GAPS_SAMPLED
        before = stopwatch.last_save(moment, since=start)
        gap_end = stopwatch.total
        if before.checkpoints < stopwatch.checkpoints:
            gap_end = stopwatch.checkpoint(before.checkpoints + 1).time
        gap = gap_end - before.time
        if saves_on_exit and cluster.limit:
            gap = min(gap, cluster.limit)
        gaps_like_it = stopwatch.total / (gap * _GAPS_SAMPLED)
        failures += gaps_like_it * tries_to_start * math.expm1(in_mtbfs(gap))
    return failures


def _too_many_jobs(*, has_failures: bool) -> TooManyJobs:
    if has_failures:
        fix = "check the speed and the mtbf, and save a checkpoint more often than jobs fail"
    else:
        fix = "check the speed and its unit, or give a longer job limit"
    return TooManyJobs(f"the run is expected to take more than {MAX_JOBS:,} jobs; {fix}.")
