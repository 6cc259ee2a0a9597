"""A shuffle that can be read at any position, without building the whole order.

To resume at sample 900,000,000 of a shuffled epoch, a loader needs only the next few indexes.
`Shuffle(size, seed)[positions]` computes just those, by encrypting each position with a small
cipher whose key is the seed. Encryption never maps two inputs to one output, so every index
comes exactly once.

Saved runs depend on this order, so none of the constants or steps here may ever change.
"""

from __future__ import annotations

import hashlib

import numpy as np

from stepcalc.points import Array

_ROUNDS = 8
_KEY_BITS = 64
# The cipher mixes small numbers poorly, and sorting this many costs next to nothing.
_MAX_SORTED_SIZE = 2**12


def derive_keys(*seeds: int) -> Array:
    """Unrelated 64-bit keys, one for each round of the cipher, from any integers.

    They come from a hash because NumPy's generators may change between versions.
    """
    key_bytes = _KEY_BITS // 8
    message = repr(seeds).encode()
    digest = hashlib.shake_128(message).digest(key_bytes * _ROUNDS)
    return np.frombuffer(digest, dtype="<u8").astype(np.uint64)


class Shuffle:
    """The order of `range(size)` that the seeds choose. Index it with an int64 array of positions.

    >>> sorted(Shuffle(5, 7)[np.arange(5)].tolist())
    [0, 1, 2, 3, 4]
    >>> Shuffle(10**12, 7)[np.array([0, 10**12 - 1])].tolist()
    [948093151438, 381255206659]
    """

    def __init__(self, size: int, *seeds: int) -> None:
        self.size = size
        self._keys = derive_keys(size, *seeds)

    def __getitem__(self, positions: Array) -> Array:
        if self.size <= _MAX_SORTED_SIZE:
            unshuffled = np.arange(self.size, dtype=np.uint64)
            sort_keys = _mix(unshuffled + self._keys[0])
            order = np.argsort(sort_keys)
            return order[positions]

        # The cipher shuffles a whole power of two: for 5,000 samples, range(8192). A result of
        # 5,000 or more is encrypted again until it fits, which takes under two passes on average
        # and still gives each index once. This is known as cycle walking.
        indexes = self._encrypt(positions)
        too_large = np.flatnonzero(indexes >= self.size)
        while len(too_large):
            indexes[too_large] = self._encrypt(indexes[too_large])
            too_large = too_large[indexes[too_large] >= self.size]
        return indexes

    def _encrypt(self, values: Array) -> Array:
        """A Feistel network: split each value's bits in two, and let each half scramble the other.

        A round can be undone, since one half passes through unchanged, so no two values collide.
        """
        bits = (self.size - 1).bit_length()
        left_bits = bits // 2
        right_bits = bits - left_bits
        left = (values >> right_bits).astype(np.uint64)
        right = (values & (2**right_bits - 1)).astype(np.uint64)
        for key in self._keys:
            spare_bits = np.uint64(_KEY_BITS - left_bits)
            noise = _mix(right + key) >> spare_bits
            scrambled = left ^ noise
            # The halves swap places, and with them their widths.
            left = right
            right = scrambled
            right_bits = left_bits
            left_bits = bits - right_bits
        joined = (left << np.uint64(right_bits)) | right
        return joined.astype(np.int64)


def _mix(x: Array) -> Array:
    """SplitMix64's last step: a one-to-one map of uint64 in which each bit affects all others."""
    x = x ^ (x >> np.uint64(30))
    x = x * np.uint64(0xBF58476D1CE4E5B9)
    x = x ^ (x >> np.uint64(27))
    x = x * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
