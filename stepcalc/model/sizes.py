"""The size of a batch or a dataset: a number of samples, or an amount in samples or tokens."""

from __future__ import annotations

from fractions import Fraction
from typing import Union

from stepcalc.amounts import Amount, AmountLike, amount
from stepcalc.errors import ConfigError
from stepcalc.model.fields import check_int, field_name
from stepcalc.points import Number
from stepcalc.tables import pluralize

SizeLike = Union[int, AmountLike]


def check_size(value: object, where: object, fix: str = "") -> int | Amount:
    """A whole number of samples, as an int, or a whole number of tokens, as an Amount."""
    if not isinstance(value, (str, Amount)):
        return check_int(value, where, fix=fix)
    size = amount(value, where)
    if size.share or size.unit not in ("samples", "tokens") or size.value.denominator != 1:
        raise ConfigError(
            f"{where}: {field_name(where)} must be a whole number of samples or tokens, "
            "such as 2048 or '8Mi tokens'."
        )
    count = check_int(size.value.numerator, where, fix=fix)
    return count if size.unit == "samples" else size


def in_samples(size: int | Amount, sequence_length: int | None, where: object) -> Number:
    """A checked size in samples. It is a fraction if the tokens do not fill whole sequences."""
    if isinstance(size, int):
        return size
    if sequence_length is None:
        raise ConfigError(
            f"{where}: a size in tokens needs the tokens in a sample; "
            "give the batch a sequence_length."
        )
    return Fraction(size.value, sequence_length)


def describe_size(size: int | Amount) -> str:
    return pluralize(size, "sample") if isinstance(size, int) else str(size)
