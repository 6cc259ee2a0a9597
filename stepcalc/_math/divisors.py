"""The divisors of a 64-bit number, such as the intervals that divide an epoch.

Trying every candidate would cost more for a longer run. So the number is factored, and its
divisors are the products of its prime factors: 12 = 2 * 2 * 3 gives 1, 2, 3, 4, 6 and 12.
"""

from __future__ import annotations

import math
from collections import Counter
from functools import lru_cache

# With these as witnesses, the Miller-Rabin test is exact for every number below 2**64.
_SMALL_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)


@lru_cache(maxsize=32)
def divisors(n: int) -> tuple[int, ...]:
    """Every divisor of a number from 1 to 2**64, in ascending order.

    >>> divisors(12)
    (1, 2, 3, 4, 6, 12)
    >>> divisors(1_000_003 * 1_000_033)
    (1, 1000003, 1000033, 1000036000099)
    """
    products = [1]
    for prime, multiplicity in Counter(_prime_factors(n)).items():
        powers = [prime**exponent for exponent in range(multiplicity + 1)]
        products = [product * power for product in products for power in powers]
    return tuple(sorted(products))


def largest_divisor(n: int, limit: int) -> int:
    """The largest divisor of n that is at most `limit`. Everything divides 0.

    >>> largest_divisor(625, 200)
    125
    >>> largest_divisor(0, 200)
    200
    """
    if n % limit == 0:
        return limit
    if n < limit:
        return n
    return max(divisor for divisor in divisors(n) if divisor <= limit)


def _prime_factors(n: int) -> list[int]:
    """The primes whose product is n, with repeats and in no particular order."""
    if n == 1:
        return []
    factor = _find_factor(n)
    if factor == n:
        return [n]
    return _prime_factors(factor) + _prime_factors(n // factor)


def _find_factor(n: int) -> int:
    """A factor of n above 1. It is n itself only if n is prime."""
    for prime in _SMALL_PRIMES:
        if n % prime == 0:
            return prime
    if _is_prime(n):
        return n
    return _pollard_rho(n)


def _is_prime(n: int) -> bool:
    """The Miller-Rabin test, for an n that has no small prime factor."""
    # Write n - 1 as odd_part * 2**twos.
    odd_part = n - 1
    twos = 0
    while odd_part % 2 == 0:
        odd_part //= 2
        twos += 1

    # Modulo a prime, witness**odd_part is 1, or else repeated squaring takes it through -1.
    for witness in _SMALL_PRIMES:
        if pow(witness, odd_part, n) == 1:
            continue
        squares = (pow(witness, odd_part << squarings, n) for squarings in range(twos))
        if n - 1 not in squares:
            return False
    return True


def _pollard_rho(n: int) -> int:
    """A factor of a composite n, other than 1 and n.

    The sequence x -> x * x + shift repeats sooner modulo a factor of n than modulo n. So a slow
    and a fast walk along it soon differ by a multiple of that factor, which the gcd reveals.
    """
    shift = 1
    while True:
        slow = fast = factor = 1
        while factor == 1:
            slow = (slow * slow + shift) % n
            fast = (fast * fast + shift) % n
            fast = (fast * fast + shift) % n
            factor = math.gcd(slow - fast, n)
        if factor < n:
            return factor
        shift += 1  # it repeated modulo every factor at once, so try another sequence
