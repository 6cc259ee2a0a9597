"""Ratios of time and of memory."""

import time
import tracemalloc


def time_ratio(work, baseline, rounds=15, clock=time.process_time):
    """The least time of each, taken in turns, so that a busy machine slows both or neither."""
    least = {}
    for _ in range(rounds):
        for side, function in enumerate((work, baseline)):
            start = clock()
            function()
            least[side] = min(clock() - start, least.get(side, float("inf")))
    return least[0] / least[1]


def memory_ratio(work, baseline):
    peaks = []
    for function in (work, baseline):
        function()  # so that caches and imports are not counted
        tracemalloc.start()
        function()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return peaks[0] / peaks[1]
