"""Invert a rising function of whole numbers, such as the time at each tick."""

from __future__ import annotations

from collections.abc import Callable


def last_within(time_at: Callable[[int], int], time: int, low: int, high: int) -> int:
    """The last number above `low` and up to `high` whose time is at most `time`, or else `low`.

    >>> last_within(lambda n: n * n, 50, 0, 10**12)
    7
    """
    while low < high:
        middle = (low + high + 1) // 2
        if time_at(middle) <= time:
            low = middle
        else:
            high = middle - 1
    return low


def last_within_near(
    time_at: Callable[[int], int], time: int, low: int, high: int, *, guess: int
) -> int:
    """The same as `last_within`, in two or three looks if the guess is good."""
    probe = min(max(guess, low + 1), high)
    stride = 1
    while low < probe <= high:  # walk towards the answer in growing strides, until it is passed
        if time_at(probe) <= time:
            low = probe
            probe += stride
        else:
            high = probe - 1
            probe -= stride
        stride *= 2
    return last_within(time_at, time, low, high)
