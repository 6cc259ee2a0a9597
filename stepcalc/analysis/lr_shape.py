"""The shape of a list of learning rates: where its warm-up and its decay end.

An index into the list is the number of scheduler steps made.
"""

from __future__ import annotations

import numpy as np

from stepcalc.points import Array

_SMALLEST_FALL = 1e-18  # of the peak: an exponential decay ends only because floats do
_SMOOTH_STEPS = 3  # a decay that falls on this many steps in a row is no staircase


def warmup_end(lrs: Array) -> int:
    """Where the opening rise reaches its top: 0 with no rise, and the last index if it goes on."""
    falls = np.flatnonzero(np.diff(lrs) < 0)
    opening = lrs[: falls[0] + 1] if len(falls) else lrs
    return int(np.argmax(opening))


def decay_end(lrs: Array) -> int | None:
    """Where the first smooth fall stops. None if there is none, or if it goes on past the list."""
    is_falling = np.diff(lrs) < 0
    if len(is_falling) < _SMOOTH_STEPS:
        return None
    in_a_row = np.convolve(is_falling, np.ones(_SMOOTH_STEPS), mode="valid")
    starts = np.flatnonzero(in_a_row == _SMOOTH_STEPS)
    if not len(starts):
        return None
    stops = np.flatnonzero(~is_falling[starts[0] :])
    if not len(stops):
        return None
    end = int(starts[0] + stops[0])
    if lrs[end - 1] - lrs[end] < _SMALLEST_FALL * lrs.max():
        return None
    return end


def first_change(lrs: Array) -> int | None:
    changes = np.flatnonzero(lrs != lrs[0])
    return int(changes[0]) if len(changes) else None


def mirrors_its_fall(lrs: Array, trough: int) -> bool:
    """Whether the list climbs back the way it came, as a cosine does past its end.

    A restart jumps instead, and a triangular cycle turns at full speed.
    """
    steps = min(len(lrs) - 1 - trough, trough - warmup_end(lrs))
    if steps < 1:
        return False
    fall = lrs[trough - steps : trough][::-1]
    climb = lrs[trough + 1 : trough + steps + 1]
    last_fall = lrs[trough - 1] - lrs[trough]
    slowed_down = 2 * last_fall < lrs[trough - 2] - lrs[trough - 1]
    return bool(slowed_down and np.allclose(climb, fall, rtol=1e-3, atol=1e-9 * lrs.max()))


def may_end_later(lrs: Array) -> bool:
    """Whether the list ends in a rise, or in a fall that is not just tailing off for ever.

    A fall that has slowed all through the last three quarters is like 1/sqrt(n) or 0.99**n.
    """
    changes = np.diff(lrs)
    if not len(changes) or changes[-1] == 0:
        return False
    if changes[-1] > 0:
        return warmup_end(lrs) == len(lrs) - 1
    recent_falls = -changes[len(changes) // 4 :]
    keeps_slowing = np.all(recent_falls[1:] < recent_falls[:-1] * (1 - 1e-9))
    return not keeps_slowing or len(recent_falls) < _SMOOTH_STEPS
