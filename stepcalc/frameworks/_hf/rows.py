"""What the `datasets` library does to a dataset's rows: its splits, and its chunks in `map`."""

from __future__ import annotations

import math
from collections.abc import Iterator

from stepcalc.points import Array

MAP_CHUNK_ROWS = 1000  # the default batch_size of Dataset.map


def held_out_rows(rows: int, test_size: float) -> int:
    """The rows that `train_test_split` sets aside. Below 1, `test_size` is a share."""
    if test_size < 1:
        return math.ceil(test_size * rows)  # in floats, as upstream
    return int(test_size)


def map_chunks(
    lengths: Array, *, processes: int | None, chunk_rows: int = MAP_CHUNK_ROWS
) -> Iterator[Array]:
    """The groups of rows that a batched `Dataset.map` sees at once, and so can pack together.

    Each process takes a shard of consecutive rows, and the first shards have one row more.
    """
    shards = max(1, min(processes or 1, len(lengths)))
    shard_rows, longer_shards = divmod(len(lengths), shards)
    start = 0
    for shard in range(shards):
        stop = start + shard_rows + (1 if shard < longer_shards else 0)
        for first in range(start, stop, chunk_rows):
            yield lengths[first : min(first + chunk_rows, stop)]
        start = stop
