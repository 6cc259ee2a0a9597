"""Ratios of time and of memory."""

import time
import timeit
import tracemalloc


def time_ratio(work, baseline, rounds=15):
    """The least CPU time of each, taken in turns, so that a busy machine slows both or neither."""
    timers = [timeit.Timer(each, timer=time.process_time) for each in (work, baseline)]
    works, baselines = zip(*([timer.timeit(1) for timer in timers] for _ in range(rounds)))
    return min(works) / min(baselines)


def memory_ratio(work, baseline):
    peaks = []
    for function in (work, baseline):
        function()  # so that caches and imports are not counted
        tracemalloc.start()
        function()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return peaks[0] / peaks[1]
