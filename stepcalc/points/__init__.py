"""Sorted sets of ticks that are computed on demand, never stored as a list.

A run of 10**12 batches cannot list its events, so a set is known by two functions:

- `count(tick)`: how many points lie at or before the tick.
- `nth(rank)`: the tick of that point. The first point has rank 1.

Each is the other's inverse: `count(tick) >= rank` exactly when `nth(rank) <= tick`. Both take a
Python int or an int64 array.

An event is a set with a point at each batch after which it happens. A tick may hold several
points, so a counter is a set too: it has a point for each unit, and `count` gives its value.

>>> updates = Stride(4)  # an update after every 4th batch
>>> checkpoints = pick(updates, Stride(500))  # a checkpoint after every 500th update
>>> samples = each_tick(32)  # 32 samples in each batch
>>> checkpoints.nth(3)
6000
>>> samples.count(6000)
192000
"""

from stepcalc.points._compare import same_definition
from stepcalc.points._core import ALL, NOTHING, Pieces, Points, Stride, each_tick, only, splice
from stepcalc.points._cycles import Cycles, joint_cycles
from stepcalc.points._integers import (
    LIMIT,
    NEVER,
    Array,
    IntOrArray,
    Ints,
    Number,
    ceil_div,
    clamp,
    lcm,
    numbers_after,
    scale,
)
from stepcalc.points._patterns import Listed, Tile
from stepcalc.points._ranks import Pick, Ranks, delayed, pick, ranked
from stepcalc.points._sums import Sum, total

__all__ = [
    "ALL",
    "LIMIT",
    "NEVER",
    "NOTHING",
    "Array",
    "Cycles",
    "IntOrArray",
    "Ints",
    "Listed",
    "Number",
    "Pick",
    "Pieces",
    "Points",
    "Ranks",
    "Stride",
    "Sum",
    "Tile",
    "ceil_div",
    "clamp",
    "delayed",
    "each_tick",
    "joint_cycles",
    "lcm",
    "numbers_after",
    "only",
    "pick",
    "ranked",
    "same_definition",
    "scale",
    "splice",
    "total",
]
