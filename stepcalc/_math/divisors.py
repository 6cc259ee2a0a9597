"""The divisors of a count, by factoring it: trial division would cost more for a longer run."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from functools import lru_cache

_SMALL_PRIMES = (
    2,
    3,
    5,
    7,
    11,
    13,
    17,
    19,
    23,
    29,
    31,
    37,
)  # as witnesses, they settle every n below 2**64


@lru_cache(maxsize=32)
def divisors(n: int) -> tuple[int, ...]:
    """Every divisor of a number from 1 to 2**64, in order.

    >>> divisors(12), divisors(1_000_003 * 1_000_033)
    ((1, 2, 3, 4, 6, 12), (1, 1000003, 1000033, 1000036000099))
    """
    found = [1]
    for prime, power in Counter(_prime_factors(n)).items():
        found = [each * prime**k for each in found for k in range(power + 1)]
    return tuple(sorted(found))


def largest_divisor(n: int, most: int) -> int:
    """The largest divisor of n up to `most`. Everything divides 0.

    >>> largest_divisor(625, 200), largest_divisor(0, 200)
    (125, 200)
    """
    if n % most == 0:
        return most
    return n if n < most else max(each for each in divisors(n) if each <= most)


def _prime_factors(n: int) -> list[int]:
    if n == 1:
        return []
    factor = next((prime for prime in _SMALL_PRIMES if n % prime == 0), None) or (
        n if _is_prime(n) else _split(n)
    )
    return [n] if factor == n else _prime_factors(factor) + _prime_factors(n // factor)


def _is_prime(n: int) -> bool:
    """Miller and Rabin's test, for an n with no small factor."""
    twos = ((n - 1) & (1 - n)).bit_length() - 1
    odd = (n - 1) >> twos
    return all(
        pow(witness, odd, n) == 1 or any(pow(witness, odd << k, n) == n - 1 for k in range(twos))
        for witness in _SMALL_PRIMES
    )


def _split(n: int) -> int:
    """A proper factor of a composite n, by Pollard's rho."""
    for shift in itertools.count(1):
        slow = fast = factor = 1
        while factor == 1:
            slow = (slow * slow + shift) % n
            fast = ((fast * fast + shift) ** 2 + shift) % n
            factor = math.gcd(slow - fast, n)
        if factor < n:
            break
    return factor
