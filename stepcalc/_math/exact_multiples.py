"""The ticks at which a counter lands exactly on a multiple, where it may also jump over them.

The counter repeats on two levels: it gains the same in every round, and in every beat of a round.
So each tick of the first beat opens a lane, along which the landings solve a linear congruence.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stepcalc._math.periodic import between
from stepcalc.errors import NotModelled
from stepcalc.points import LIMIT, NOTHING, Cycles, Ints, Points, Tile, ceil_div, clamp

_MOST_LANES = 4096


def exact_multiples(
    counter: Points, n: int, low: int, rounds: int, *, period: int, length: int, beat: int
) -> Points:
    """The ticks above `low` at which the counter rises and then reads a multiple of n.

    It is right for `rounds` rounds of `period` ticks. Only the first `length` ticks of each take
    part, and over those the counter repeats every `beat` ticks.

    >>> from stepcalc.points import each_tick
    >>> exact_multiples(each_tick(6), 4, 0, 10**9, period=1000, length=5, beat=1).nth(np.arange(1, 5)).tolist()
    [2, 4, 1002, 1004]
    """
    if (
        rounds > 1 and period == length and not length % beat
    ):  # the beat never breaks, so one round will do
        rounds, period, length = 1, rounds * period, rounds * period
    found = _Landings(counter, n, low, period, length, min(beat, length), rounds)
    return (
        Tile(found, low, period * min(rounds, found.rounds_to_repeat)) if found.lanes else NOTHING
    )


class _Landings(Points):
    def __init__(
        self, counter: Points, n: int, low: int, period: int, length: int, beat: int, rounds: int
    ) -> None:
        if min(beat, counter.count(low + beat) - counter.count(low)) > _MOST_LANES:
            raise NotModelled(
                f"the steps repeat only every {beat:,} batches; use intervals that divide each other."
            )
        rise, gain = (counter.count(low + ticks) - counter.count(low) for ticks in (beat, period))
        grain = math.gcd(rise, n)  # within a round, a lane's readings keep their remainder by this
        shared = math.gcd(gain, grain)
        self.low, self.period, self.length, self.beat = low, period, length, beat
        self.beats_apart, self.rounds_apart = n // grain, grain // shared
        self.rounds_to_repeat = n // math.gcd(n, gain)
        self._round_bits = n.bit_length() if rounds > 1 else 0
        self._wide = 4 * n * max(n, beat) > LIMIT
        inverse = pow(rise // grain, -1, self.beats_apart)
        self.drift = gain // shared * inverse % self.beats_apart
        # A lane lands in round `first + j * rounds_apart`, on the beats q with q + phase + j * drift = 0.
        self.lanes: list[tuple[int, int, int]] = []
        for tick in between(counter, low, low + beat).tolist():
            reading = counter.count(tick)
            if not reading % shared:
                first = (
                    -reading
                    // shared
                    * pow(gain // shared, -1, self.rounds_apart)
                    % self.rounds_apart
                )
                self.lanes.append(
                    (
                        tick - low,
                        first,
                        (reading + first * gain) // grain * inverse % self.beats_apart,
                    )
                )

    def _before(self, round_: Any) -> Any:
        """The landings in all earlier rounds."""
        found = 0
        for offset, first, phase in self.lanes:
            active, beats = (
                ceil_div(round_ - first, self.rounds_apart),
                (self.length - offset) // self.beat,
            )
            found += _floor_sum(active, self.beats_apart, self.drift, phase + beats)
            found -= _floor_sum(active, self.beats_apart, self.drift, phase - 1)
        return found

    def _inside(self, round_: Any, ticks: Any) -> Any:
        """The landings in a round's first ticks."""
        found = 0
        for offset, first, phase in self.lanes:
            since = round_ - first
            opening = (
                offset
                + -(phase + since // self.rounds_apart * self.drift) % self.beats_apart * self.beat
            )
            found += (since % self.rounds_apart == 0) * (
                (ticks - opening) // (self.beats_apart * self.beat) + 1
            )
        return found

    def count(self, t: Ints) -> Any:
        if self._wide and type(t) is not int:
            return np.array([self.count(each) for each in t.tolist()], dtype=np.int64)
        round_, ticks = divmod(clamp(t - self.low, 0), self.period)
        return self._before(round_) + self._inside(round_, clamp(ticks, 0, self.length))

    def nth(self, k: Ints) -> Any:
        if self._wide and type(k) is not int:
            return np.array([self.nth(each) for each in k.tolist()], dtype=np.int64)
        round_ = _last_below(self._before, k, self._round_bits)
        cycle = self.beats_apart * self.beat
        whole, rest = divmod(k - 1 - self._before(round_), self._inside(round_, cycle))
        ticks = (
            _last_below(lambda ticks: self._inside(round_, ticks), rest + 1, cycle.bit_length()) + 1
        )
        return self.low + round_ * self.period + whole * cycle + ticks

    def cycles(self, t: int) -> Cycles:
        opening = t - (t - self.low) % self.period
        rank, closing = self.count(t) + 1, opening + self.period
        flat = (
            self.nth(rank) - 1 if rank <= self.count(closing) else closing
        )  # `nth` is right only for `rounds`
        return {opening + self.length: self.beats_apart * self.beat, flat: 1}


def _last_below(rising: Callable[[Any], Any], k: Any, bits: int) -> Any:
    """The greatest x below 2**bits with rising(x) < k."""
    found = k * 0
    for bit in reversed(range(bits)):
        found = found + (rising(found + (1 << bit)) < k) * (1 << bit)
    return found


def _floor_sum(count: Any, over: int, step: int, first: Any) -> Any:
    """The sum of (first + j * step) // over for j below count, by Euclid's algorithm.

    >>> _floor_sum(4, 3, 2, 1) == 1 // 3 + 3 // 3 + 5 // 3 + 7 // 3
    True
    """
    found = 0
    while True:
        found = found + step // over * (count * (count - 1) // 2) + first // over * count
        step, first = step % over, first % over
        if not step:
            return found
        count, first = divmod(step * count + first, over)
        over, step = step, over
