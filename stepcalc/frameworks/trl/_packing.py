"""How many rows SFT's packing makes of one chunk of rows."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping

import numpy as np

from stepcalc.points import Array, ceil_div


def pack_wrapped(lengths: Array, max_length: int) -> int:
    """Join all the rows, and cut the result into equal parts."""
    return int(ceil_div(int(lengths.sum()), max_length))


def pack_cutting(lengths: Array, max_length: int) -> int:
    """Cut each long row down to `max_length`, and lose the rest."""
    return _best_fit_decreasing(np.minimum(lengths, max_length), max_length)


def pack_splitting(lengths: Array, max_length: int) -> int:
    """Split each long row into full pieces and a remainder."""
    full_pieces, remainders = np.divmod(lengths, max_length)
    return int(full_pieces.sum()) + _best_fit_decreasing(remainders, max_length)


def _best_fit_decreasing(lengths: Array, max_length: int) -> int:
    """Longest first, each goes into the packed row with the least free space that holds it."""
    free_spaces: list[int] = []  # one for each packed row, in rising order
    for length in sorted(lengths[lengths > 0].tolist(), reverse=True):
        best = bisect.bisect_left(free_spaces, length)
        space = free_spaces.pop(best) if best < len(free_spaces) else max_length
        bisect.insort(free_spaces, space - length)
    return len(free_spaces)


PACKERS: Mapping[str, Callable[[Array, int], int]] = {
    "bfd": pack_cutting,
    "bfd_split": pack_splitting,
    "bfd-requeue": pack_splitting,  # its name in 0.29
    "wrapped": pack_wrapped,
}
