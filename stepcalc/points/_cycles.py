"""How a set says where it repeats, so that one period can stand for a long range of ticks.

`points.cycles(tick)` maps "until this tick" to "with this period". Every 3rd batch of 100-batch
epochs, asked at tick 203, gives `{NEVER: 100, 300: 3, 205: 1}`: it repeats every 100 ticks for
ever, every 3 until the epoch ends, and nothing happens at all up to tick 205.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Dict

from stepcalc.points._integers import NEVER, lcm

if TYPE_CHECKING:
    from stepcalc.points._core import Points

Cycles = Dict[int, int]  # the tick up to which a pattern repeats -> its period


def joint_cycles(sets: Sequence[Points], tick: int) -> Cycles:
    """The ways in which all the sets repeat together, from this tick on."""
    joint = {NEVER: 1}
    for points in sets:
        cycles = points.cycles(tick)
        joint = shortest_cycles(
            (min(joint_until, until), lcm(joint_period, period))
            for joint_until, joint_period in joint.items()
            for until, period in cycles.items()
        )
    return joint


def cut_cycles(cycles: Cycles, stop: int) -> Cycles:
    """The same cycles, none of which goes past `stop`."""
    cut = [(min(until, stop), period) for until, period in cycles.items()]
    return shortest_cycles(cut)


def shortest_cycles(candidates: Iterable[tuple[int, int]]) -> Cycles:
    """Of the (until, period) pairs that end at one tick, keep the shortest period."""
    cycles: Cycles = {}
    for until, period in candidates:
        if until not in cycles or period < cycles[until]:
            cycles[until] = period
    return cycles
