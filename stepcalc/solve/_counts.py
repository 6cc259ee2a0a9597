"""Read, round and print the whole amounts that the solvers work in."""

from __future__ import annotations

from stepcalc.amounts import Amount, amount
from stepcalc.errors import ConfigError
from stepcalc.model.cadences import Cadence, Every
from stepcalc.points import ceil_div


def parse_count(value: object, where: object) -> tuple[int, str]:
    """The number and the unit of a whole amount, or of a plain `every(amount)`."""
    if isinstance(value, Cadence):
        if not isinstance(value, Every) or value != Every(value.amount):
            raise ConfigError(
                f"{where}: that is not a single interval; give an amount, such as '500 updates'."
            )
        value = value.amount
    parsed = amount(value, where)
    if parsed.share or parsed.value < 1 or parsed.value.denominator != 1:
        raise ConfigError(
            f"{where}: that is not a whole number of 1 or more; give one, such as '500 updates'."
        )
    return int(parsed.value), parsed.unit


def nearest_multiples(target: int, step: int) -> set[int]:
    """The positive multiples of `step` that are nearest to the target, on each side.

    >>> sorted(nearest_multiples(1000, 300)), sorted(nearest_multiples(100, 300))
    ([900, 1200], [300])
    """
    below = max(1, target // step) * step
    above = ceil_div(target, step) * step
    return {below, above}


def format_count(count: Amount) -> str:
    """Such as "1 update" or "1,221 updates"."""
    if count.value == 1:
        return str(count)
    return f"{count.value:,} {count.unit}"
