"""Ratios of time and of memory, between some work and a baseline."""

from __future__ import annotations

import time
import timeit
import tracemalloc
from functools import partial

import attrs


@attrs.frozen(kw_only=True)
class Result:
    """The cost of `work` divided by that of `baseline`. A ratio with no target is only shown."""

    work: str
    baseline: str
    ratio: float
    target: float | None = None

    @property
    def missed(self):
        return self.target is not None and self.ratio > self.target


def best_ratio(measure_work, measure_baseline, rounds):
    """The ratio of the least seconds that each function returns.

    They take turns, so that a busy machine slows both or neither.
    """
    work_seconds = []
    baseline_seconds = []
    for _ in range(rounds):
        work_seconds.append(measure_work())
        baseline_seconds.append(measure_baseline())
    return min(work_seconds) / min(baseline_seconds)


def time_ratio(work, baseline, rounds=15):
    """The ratio of the CPU time of two functions, with garbage collection off."""
    return best_ratio(
        partial(_seconds_without_gc, work), partial(_seconds_without_gc, baseline), rounds
    )


def _seconds_without_gc(function):
    return timeit.timeit(function, timer=time.process_time, number=1)


def cpu_seconds(function):
    """The CPU time of one call, garbage collection included."""
    start = time.process_time()
    function()
    return time.process_time() - start


def memory_ratio(work, baseline):
    """The ratio of the peak memory of two functions."""
    return _peak_bytes(work) / _peak_bytes(baseline)


def _peak_bytes(function):
    function()  # so that caches and imports are not counted
    tracemalloc.start()
    function()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak
