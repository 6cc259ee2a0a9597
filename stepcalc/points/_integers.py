"""Exact arithmetic that works alike on a Python int and on an int64 array."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeVar, Union

import numpy as np

from stepcalc.errors import ConfigError

if TYPE_CHECKING:
    from numpy.typing import NDArray

# An int or an int64 array, where the same kind comes back.
Ints = TypeVar("Ints", int, "NDArray[np.int64]")
# Inside formulas these are untyped, since exact types would need a cast in every expression.
Array = Any
IntOrArray = Any
Number = Union[int, Fraction]

LIMIT = 2**63 - 1  # the largest int64, which no counter may pass
NEVER = 2**320  # later than any tick


def lcm(a: int, b: int) -> int:
    """The least common multiple, which `math` has only from Python 3.9."""
    return a * b // math.gcd(a, b)


def ceil_div(numerator: int, denominator: int) -> int:
    """The quotient, rounded up."""
    return -(-numerator // denominator)


def numbers_after(start: int, length: int) -> Array:
    """The array `start + 1, start + 2, ...`, which may end at LIMIT without overflowing."""
    return start + 1 + np.arange(length, dtype=np.int64)


def scale(value: IntOrArray, factor: int, offset: int, divisor: int) -> IntOrArray:
    """Return `(value * factor + offset) // divisor`, even if the product would overflow int64."""
    if type(value) is int:
        return (value * factor + offset) // divisor

    largest_value = int(np.abs(value).max(initial=1))
    largest_sum = largest_value * factor + abs(offset)
    if largest_sum <= LIMIT and divisor <= LIMIT:
        return (value * factor + offset) // divisor

    python_ints = value.astype(object)
    exact = (python_ints * factor + offset) // divisor
    if exact.max(initial=0) > LIMIT:
        raise ConfigError("a count passes 2**63 - 1; use a shorter run or a larger interval.")
    return np.maximum(exact, -LIMIT).astype(np.int64)


def clamp(value: IntOrArray, minimum: int, maximum: int = NEVER) -> IntOrArray:
    """Like `np.clip`, but an int stays an int, and the bounds may lie beyond int64."""
    if type(value) is int:
        if value < minimum:
            return minimum
        if value > maximum:
            return maximum
        return value
    raised = np.maximum(value, min(minimum, LIMIT))
    return np.minimum(raised, min(maximum, LIMIT))
