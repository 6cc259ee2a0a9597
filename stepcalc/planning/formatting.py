"""The table that a plan prints as."""

from __future__ import annotations

from fractions import Fraction
from typing import TYPE_CHECKING

from stepcalc.planning.clock import Clock, Position
from stepcalc.points import Number
from stepcalc.tables import pluralize

if TYPE_CHECKING:
    pass


def format_totals(position: Position) -> str:
    parts = [pluralize(position.updates, "update"), pluralize(position.batches, "batch")]
    parts += [pluralize(position.samples, "sample")] + [pluralize(position.tokens, "token")] * (
        position.tokens > 0
    )
    return ", ".join(parts)


def format_number(number: Number) -> str:
    """At most two decimals, with a mark if that is not exact."""
    text = f"{round(number * 100) // 100:,}.{round(number * 100) % 100:02}".rstrip("0").rstrip(".")
    return text if number * 100 == round(number * 100) else f"~{text}"


def format_division(top: int, bottom: int, result: int, noun: str, cause: str) -> str:
    """A division for `explain()`, with the cause of its rounding."""
    if result * bottom == top:
        return f"{top:,} / {bottom:,} = {result:,} {noun}"
    way = "up" if result * bottom > top else "down"
    return f"{top:,} / {bottom:,} = {format_number(Fraction(top, bottom))}, rounded {way} to {result:,} {noun} ({cause})"


def format_epochs(clock: Clock) -> str:
    done = clock.value_at("epochs", clock.end)
    return f"{format_number(done)} epoch{'s' * (done != 1)}"
