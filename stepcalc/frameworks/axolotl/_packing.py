"""How axolotl's `sample_packing` puts rows into bins."""

from __future__ import annotations

import attrs

from stepcalc.points import Array


@attrs.frozen(kw_only=True, repr=False)
class Packing:
    """The settings of axolotl's multipack sampler.

    Attributes:
        sequence_len: The tokens in one of the micro-batch's sequences.
        sequences_per_bin: 1, or the whole micro-batch if the attention can keep rows apart.
        is_sequential: Whether a row tries only the newest bin.
        group_size: The rows that are packed together, unless it is sequential.
        max_rows: The most rows in a bin, unless it is sequential.
    """

    sequence_len: int
    sequences_per_bin: int
    is_sequential: bool
    group_size: int
    max_rows: int

    @property
    def capacity(self) -> int:
        """The tokens in a bin."""
        return self.sequence_len * self.sequences_per_bin

    def count_bins(self, lengths: Array) -> int:
        """The bins that rows of these lengths fill, in this order."""
        if self.is_sequential:
            return _next_fit(lengths.tolist(), self.capacity)
        starts = range(0, len(lengths), self.group_size)
        groups = (lengths[start : start + self.group_size].tolist() for start in starts)
        return sum(_first_fit(group, self.capacity, self.max_rows) for group in groups)


def _next_fit(lengths: list[int], capacity: int) -> int:
    bins = 0
    room = 0
    for length in lengths:
        if length > room:
            bins += 1
            room = capacity
        room -= length
    return bins


def _first_fit(lengths: list[int], capacity: int, max_rows: int) -> int:
    """Each row joins the first bin with room.

    Trying every bin would take quadratic time. So the bins are the leaves of a binary tree, in
    which node i has the children 2i and 2i + 1, and holds the most room in any bin below it.
    """
    first_leaf = 1 << len(lengths).bit_length()
    room = [capacity] * (2 * first_leaf)
    rows = [0] * (2 * first_leaf)
    last_used = first_leaf - 1
    for length in lengths:
        node = 1
        while node < first_leaf:
            node *= 2
            if room[node] < length:
                node += 1
        last_used = max(last_used, node)
        rows[node] += 1
        room[node] = room[node] - length if rows[node] < max_rows else 0

        while node > 1:
            node //= 2
            most_room = max(room[2 * node], room[2 * node + 1])
            if room[node] == most_room:
                break
            room[node] = most_room
    return last_used - first_leaf + 1
