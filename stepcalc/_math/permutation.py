"""A shuffle that is addressable by index, so that a billion samples need no array of that size."""

from __future__ import annotations

import hashlib

import numpy as np

from stepcalc.points import Array

_ROUNDS = 8
_SMALL = (
    2**12
)  # a Feistel network mixes narrow halves poorly, and a table of this size costs nothing


def keys_of(*seeds: int) -> Array:
    """Unrelated 64-bit keys for any integers. Unlike NumPy's generators, a hash is the same in every version."""
    digest = hashlib.shake_128(repr(seeds).encode()).digest(8 * _ROUNDS)
    return np.frombuffer(digest, dtype="<u8").astype(np.uint64)


def _scrambled(x: Array) -> Array:
    """SplitMix64's finaliser: a bijection on uint64 in which each bit affects all the others."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


class Shuffle:
    """The permutation of range(size) that the seeds choose. Index it with an int64 array of places.

    A Feistel network permutes the next power of two. A value that lands beyond `size` goes through
    again until it is inside, which keeps the map a bijection and takes under two passes on average.

    >>> sorted(Shuffle(5, 7)[np.arange(5)].tolist())
    [0, 1, 2, 3, 4]
    >>> Shuffle(10**12, 7)[np.array([0, 10**12 - 1])].tolist()
    [948093151438, 381255206659]
    """

    def __init__(self, size: int, *seeds: int) -> None:
        self.size, self._keys = size, keys_of(size, *seeds)

    def __getitem__(self, places: Array) -> Array:
        if self.size <= _SMALL:
            return np.argsort(_scrambled(np.arange(self.size, dtype=np.uint64) + self._keys[0]))[
                places
            ]
        found = self._network(places)
        outside = np.flatnonzero(found >= self.size)
        while len(outside):
            found[outside] = self._network(found[outside])
            outside = outside[found[outside] >= self.size]
        return found

    def _network(self, values: Array) -> Array:
        bits = (self.size - 1).bit_length()
        left_bits, right_bits = bits // 2, bits - bits // 2
        left, right = (
            half.astype(np.uint64) for half in (values >> right_bits, values & (2**right_bits - 1))
        )
        for key in self._keys:
            left, right = right, left ^ (_scrambled(right + key) >> np.uint64(64 - left_bits))
            left_bits, right_bits = right_bits, left_bits
        return (left << np.uint64(right_bits) | right).astype(np.int64)
