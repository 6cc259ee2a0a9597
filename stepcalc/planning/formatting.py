"""How tables and `explain()` write totals, fractions and divisions."""

from __future__ import annotations

import math
from fractions import Fraction

from stepcalc.model.data import Batch
from stepcalc.planning.clock import Clock, Position
from stepcalc.points import Number
from stepcalc.tables import pluralize


def format_totals(position: Position) -> str:
    """Such as "3 updates, 12 batches, 96 samples"."""
    totals = [
        pluralize(position.updates, "update"),
        pluralize(position.batches, "batch"),
        pluralize(position.samples, "sample"),
    ]
    if position.tokens > 0:
        totals.append(pluralize(position.tokens, "token"))
    return ", ".join(totals)


def format_batch(batch: Batch) -> str:
    """A batch, with the tokens in an update if they are counted.

    >>> format_batch(Batch(2, replicas=4, sequence_length=512))
    '2 x 4 replicas x 1 accumulated = 8 samples, 4,096 tokens'
    """
    if not batch.sequence_length:
        return str(batch)
    return f"{batch}, {pluralize(batch.global_size * batch.sequence_length, 'token')}"


def format_number(number: Number) -> str:
    """A number with at most two decimals, and a tilde if that rounds it.

    >>> format_number(Fraction(2501, 2)), format_number(Fraction(1, 3))
    ('1,250.5', '~0.33')
    """
    hundredths = round(number * 100)
    whole, decimals = divmod(hundredths, 100)
    text = f"{whole:,}"
    if decimals:
        text += f".{decimals:02}".rstrip("0")
    if hundredths != number * 100:
        return f"~{text}"
    return text


def format_lr(lr: float) -> str:
    """A learning rate to four figures. It is NaN where a real scheduler was not followed.

    >>> format_lr(2 / 3e5), format_lr(math.nan)
    ('6.667e-06', 'unknown')
    """
    if math.isnan(lr):
        return "unknown"
    return f"{lr:.4g}"


def format_division(top: int, bottom: int, result: int, noun: str, cause: str) -> str:
    """A division for `explain()`, with the cause of its rounding.

    >>> format_division(10, 4, result=3, noun="batches", cause="the last one is short")
    '10 / 4 = 2.5, rounded up to 3 batches (the last one is short)'
    """
    division = f"{top:,} / {bottom:,}"
    if result * bottom == top:
        return f"{division} = {result:,} {noun}"
    quotient = Fraction(top, bottom)
    direction = "up" if result > quotient else "down"
    rounding = f"rounded {direction} to {result:,} {noun}"
    return f"{division} = {format_number(quotient)}, {rounding} ({cause})"


def format_epochs(clock: Clock) -> str:
    """The run's length in epochs, such as "2.5 epochs"."""
    epochs = clock.value_at("epochs", clock.end)
    noun = "epoch" if epochs == 1 else "epochs"
    return f"{format_number(epochs)} {noun}"
