"""How far a learning rate that is held through each device call is from the planned one."""

from __future__ import annotations

import numpy as np

from stepcalc.analysis.call_boundaries import Boundaries
from stepcalc.planning.plan import Plan, internals
from stepcalc.planning.rates import LRSchedule
from stepcalc.points import Array

# Sampling keeps the cost the same for any length of run.
_CALLS_SAMPLED = 1024
_UPDATES_SAMPLED = 64  # in each of those calls


def max_lr_error(plan: Plan, schedule: LRSchedule, boundaries: Boundaries) -> float:
    """The largest difference between an update's learning rate and that of its call's first."""
    if not boundaries.count:
        return 0.0
    evenly_spaced = _evenly_spaced(boundaries.count, _CALLS_SAMPLED)
    near_breakpoints = _calls_near_breakpoints(plan, schedule, boundaries)
    calls = np.unique([*evenly_spaced, *near_breakpoints])

    # One row for each call, with the numbers of its sampled updates. The last call may be short.
    call_starts = boundaries.first + boundaries.size * calls[:, None]
    offsets = 1 + _evenly_spaced(boundaries.size, _UPDATES_SAMPLED)
    updates_left = boundaries.last - call_starts
    updates = call_starts + np.minimum(offsets, updates_left)

    # An update uses the learning rate that was set before its last batch.
    clock = internals(plan).clock
    ticks = clock.updates.nth(updates.ravel()) - 1
    lrs = schedule.at(ticks).reshape(updates.shape)
    held_lrs = lrs[:, :1]
    errors = np.abs(lrs - held_lrs)
    return float(errors.max())


def _calls_near_breakpoints(plan: Plan, schedule: LRSchedule, boundaries: Boundaries) -> list[int]:
    """The calls, counted from 0, in which the curve changes its shape, and their neighbours."""
    updates = internals(plan).clock.updates
    calls = []
    for tick in schedule.breakpoints():
        update = updates.count(min(tick, plan.end.batches))
        call = (update - boundaries.first) // boundaries.size
        calls += [call - 1, call, call + 1]
    return [call for call in calls if 0 <= call < boundaries.count]


def _evenly_spaced(count: int, max_samples: int) -> Array:
    """The numbers below `count`, or `max_samples` of them that include the first and the last."""
    if count <= max_samples:
        return np.arange(count, dtype=np.int64)
    # Python's integers, because the product can overflow int64.
    last = count - 1
    intervals = max_samples - 1
    samples = [index * last // intervals for index in range(max_samples)]
    return np.array(samples, dtype=np.int64)
