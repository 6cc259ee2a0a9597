"""Amounts: exact numbers with a unit, such as "700 updates", and the parser of their text."""

from __future__ import annotations

import math
import numbers
import operator
import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import SupportsIndex, Union

import attrs

from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.points import LIMIT, Number

Real = Union[int, float, Fraction, SupportsIndex]

UNITS = ("batches", "updates", "steps", "samples", "tokens", "epochs")
RUN = "run"  # the unit of a bare share such as "3%"; what it counts depends on where it is used

_SPELLINGS = {
    "batches": ("batch",),
    "updates": ("update",),
    "steps": ("step", "global step", "global steps", "global_step", "global_steps"),
    "samples": ("sample",),
    "tokens": ("token", "tok", "toks"),
    "epochs": ("epoch", "ep", "eps"),
}
_UNIT_BY_SPELLING = {spelling: unit for unit in UNITS for spelling in (unit, *_SPELLINGS[unit])}

_SUFFIXES = {"T": 10**12, "B": 10**9, "M": 10**6, "k": 10**3}  # largest first, as printed
_BINARY_SUFFIXES = {"Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10}
_FACTOR_BY_SUFFIX = {
    suffix.lower(): factor for suffix, factor in {**_SUFFIXES, **_BINARY_SUFFIXES}.items()
}
_MIN_ABBREVIATED = 10_000  # "9000 steps" prints in full, "10k steps" does not
_MILLION = 10**6  # from here on a suffix may have decimals, as in 1.5M, or be binary, as in 4Mi

_NUMBER = re.compile(
    r"""
    \+?
    (?P<digits>
        (?: \d{1,3} (?:,\d{3})+ (?!\d) | \d+ (?:_\d+)* )  # 10,000 or 10_000
        (?: \. (?: \d+ (?:_\d+)* )? )?                    # 3. or 3.25
        | \. \d+ (?:_\d+)*                                # .5
    )
    (?: e (?P<exponent> [-+]?\d+ ) )?
    (?: [ ]?/[ ]? (?P<divisor> \d+ (?:_\d+)* ) )?         # 1/3
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_PERCENT_OF = re.compile(" ?% ?(of )?", re.IGNORECASE)

# Bounds on the input, so that no amount makes parsing or arithmetic slow.
_MAX_TEXT_LENGTH = 500
_MAX_EXPONENT = 1000
_MAX_DENOMINATOR = 10**40

_MAX_SIMPLE_DENOMINATOR = 10**6  # the float 1 / 3 is read as a third
_MAX_EXACT_FLOAT = 2**53  # above it, floats skip whole numbers

_HOW_TO_WRITE = (
    "write a number and a unit, such as '700 updates', '1.5 epochs', '300B tokens' or '3%'."
)


def exact(value: object, where: object) -> Number:
    """Check a number of 0 or more, and return it as an int, or as a Fraction if it is not whole.

    Examples:
        >>> exact(1 / 3, "x"), exact(0.1234567, "x"), exact(1e6, "x")
        (Fraction(1, 3), Fraction(1234567, 10000000), 1000000)
    """
    # Most values are in standard form already, and comparing Fractions is slow.
    if type(value) is int and 0 <= value <= LIMIT:
        return value
    if (
        type(value) is Fraction
        and 0 < value.numerator <= LIMIT
        and 1 < value.denominator <= _MAX_DENOMINATOR
    ):
        return value

    number = _to_fraction(value, where)
    if not 0 <= number <= LIMIT:
        raise ConfigError(
            f"{where}: {short_repr(value)} is out of range; give a number from 0 to 2**63 - 1."
        )
    if number.denominator > _MAX_DENOMINATOR:
        raise ConfigError(
            f"{where}: the number is too fine; give one with at most 40 decimal places."
        )
    if number.denominator == 1:
        return number.numerator
    return number


def as_integer(value: object) -> int | None:
    """The int that anything with `__index__` stands for, such as a 0-d tensor. None for a bool."""
    if type(value) is int:
        return value
    is_bool = isinstance(value, bool) or "bool" in str(getattr(value, "dtype", ""))
    if is_bool or not hasattr(value, "__index__"):
        return None
    try:
        return operator.index(value)
    except TypeError:  # an array or a tensor has the method, whatever it holds
        return None


def _to_fraction(value: object, where: object) -> Fraction:
    """A float means the simple fraction that rounds to it, or else the decimal it prints as."""
    integer = as_integer(value)
    if integer is not None:
        return Fraction(integer)
    if isinstance(value, bool) or not isinstance(value, (numbers.Real, Decimal)):
        raise ConfigError(
            f"{where}: {short_repr(value)} is not a number; give an int, a float or a Fraction."
        )
    if isinstance(value, numbers.Rational):
        return Fraction(int(value.numerator), int(value.denominator))
    if not math.isfinite(value):
        raise ConfigError(f"{where}: {value} is not finite; give a number from 0 to 2**63 - 1.")

    printed = float(str(value))  # a float32's 0.1 would otherwise become 0.10000000149
    simple = Fraction(printed).limit_denominator(_MAX_SIMPLE_DENOMINATOR)
    if float(simple) == printed and abs(printed) < _MAX_EXACT_FLOAT:
        return simple
    return Fraction(repr(printed))


def _format_number(number: Number) -> str:
    """A number as a decimal if that is exact and short, else as a fraction."""
    if number.denominator == 1:
        return str(number)
    # A float keeps 15 digits: nine before the point, and six after.
    millionths = number * 10**6
    if millionths.denominator == 1 and number < 10**9:
        return repr(float(number))
    return str(number)


def _abbreviate(number: Number) -> str:
    """A number with a suffix that keeps it exact, such as 12k, 1.95T or 8Mi."""
    if number < _MIN_ABBREVIATED:
        return _format_number(number)
    for suffix, factor in _SUFFIXES.items():
        smallest_part = factor // 1000 if factor >= _MILLION else factor
        if number >= factor and number % smallest_part == 0:
            return f"{_format_number(Fraction(number, factor))}{suffix}"
    for suffix, factor in _BINARY_SUFFIXES.items():
        if factor >= _MILLION and number % factor == 0:
            return f"{number // factor}{suffix}"
    return _format_number(number)


def parse_unit(text: object, where: object) -> str:
    """The standard spelling of a unit: one of UNITS, or "<optimizer> steps"."""
    if isinstance(text, str):
        words = text.split()
        unit = _UNIT_BY_SPELLING.get(" ".join(words).lower())
        if unit is not None:
            return unit
        if len(words) > 1 and words[-1].lower() in ("step", "steps"):
            optimizer = " ".join(words[:-1])
            return f"{optimizer} steps"
    known = [*UNITS, "<optimizer> steps"]
    raise ConfigError(f"{where}: {short_repr(text)} is not a unit; {choices(text, known)}")


def _to_value(value: Real) -> Number:
    return exact(value, "Amount")


def _to_unit(text: str) -> str:
    if text in UNITS or text == RUN:
        return text
    return parse_unit(text, "Amount(unit=...)")


@attrs.frozen(repr=False)
class Amount:
    """An exact number with a unit, or a share of the run.

    Every argument that takes an Amount also takes its text, such as "700 updates".

    Attributes:
        value: The number, as an int or a Fraction.
        unit: "batches", "updates", "steps", "samples", "tokens", "epochs" or
            `"<optimizer> steps"`. A bare share such as "3%" has the unit "run".
        share: Whether `value` is a fraction of the run's total in that unit.

    Examples:
        >>> import stepcalc as sc
        >>> sc.Amount.parse("1.5K Updates") == sc.updates(1500)
        True
        >>> warmup = sc.Amount.parse("10% of tokens")
        >>> warmup.value, warmup.unit, warmup.share
        (Fraction(1, 10), 'tokens', True)
    """

    value: Number = attrs.field(converter=_to_value)
    unit: str = attrs.field(converter=_to_unit)
    share: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.share, bool) or (self.unit == RUN and not self.share):
            raise ConfigError(
                f"Amount(share={short_repr(self.share)}): "
                "share is True or False, and True for unit 'run'."
            )

    @staticmethod
    def parse(text: str) -> Amount:
        """Read an amount from text.

        Args:
            text: A number and a unit, or a percentage. The number may be a decimal or a
                fraction, and may end in k, M, B or T, or in the binary Ki, Mi, Gi or Ti. Case
                does not matter.

        Returns:
            The amount.

        Raises:
            ConfigError: If the number or the unit is missing or cannot be read.

        Examples:
            >>> import stepcalc as sc
            >>> sc.Amount.parse("300Btok"), sc.Amount.parse("1/3 epoch")
            (Amount('300B tokens'), Amount('1/3 epochs'))
            >>> sc.Amount.parse("4Mi tokens").value
            4194304
            >>> sc.Amount.parse("5k generator steps")
            Amount('5000 generator steps')
        """
        return amount(text, "Amount")

    def __str__(self) -> str:
        if self.share:
            percentage = f"{_format_number(self.value * 100)}%"
            if self.unit == RUN:
                return percentage
            return f"{percentage} of {self.unit}"
        if self.value != 1:
            return f"{_abbreviate(self.value)} {self.unit}"
        if self.unit == "batches":
            return "1 batch"
        return f"1 {self.unit[:-1]}"

    def __repr__(self) -> str:
        return f"Amount({str(self)!r})"


AmountLike = Union[Amount, str]


def amount(value: object, where: object) -> Amount:
    """Check an Amount, or read one from text. `where` names the field in an error."""
    if isinstance(value, Amount):
        return value
    if not isinstance(value, str):
        _validate_not_timed(value, where)
        raise ConfigError(f"{where}: {short_repr(value)} has no unit; {_HOW_TO_WRITE}")
    try:
        return _parse_amount(value)
    except ConfigError as error:
        _validate_not_timed(value, where)
        raise ConfigError(f"{where}: cannot read {short_repr(value)}: {error}") from None


def _validate_not_timed(value: object, where: object) -> None:
    from stepcalc.durations import is_duration  # only an error needs it

    if is_duration(value):
        raise ConfigError(
            f"{where}: {short_repr(value)} is a time, and a plan counts work; convert it with "
            "Speed.amount_in, as in sc.Speed('4M tokens/s').amount_in('30 min')."
        ) from None


@lru_cache(maxsize=1024)  # a loop tends to ask about the same few texts
def _parse_amount(text: str) -> Amount:
    text = " ".join(text.split())
    numerator, denominator, rest = _split_number(text)

    percent = _PERCENT_OF.match(rest)
    if percent:
        fraction = Fraction(numerator, denominator * 100)
        unit_text = rest[percent.end() :]
        if unit_text.lower() in ("", RUN, "the run"):
            return Amount(fraction, RUN, share=True)
        return Amount(fraction, parse_unit(unit_text, "the unit"), share=True)

    factor, unit_text = _split_suffix(rest)
    if not unit_text:
        raise ConfigError(f"it has no unit; {_HOW_TO_WRITE}")
    unit = _UNIT_BY_SPELLING.get(unit_text) or parse_unit(unit_text, "the unit")
    numerator *= factor
    if numerator % denominator == 0:  # the usual case, spared a slow Fraction
        return Amount(numerator // denominator, unit)
    return Amount(Fraction(numerator, denominator), unit)


def _split_number(text: str) -> tuple[int, int, str]:
    """The numerator and denominator of the number that starts the text, and the rest of it."""
    match = None
    if len(text) <= _MAX_TEXT_LENGTH:
        match = _NUMBER.match(text)
    if match is None:
        raise ConfigError(f"it does not start with a number of 0 or more; {_HOW_TO_WRITE}")

    digits = match["digits"].replace("_", "").replace(",", "")
    whole, _, decimals = digits.partition(".")
    numerator = int(whole + decimals)
    denominator = int(match["divisor"] or 1)
    exponent = int(match["exponent"] or 0) - len(decimals)
    if abs(exponent) > _MAX_EXPONENT or denominator == 0:
        raise ConfigError("the number is out of range; give one from 0 to 2**63 - 1.")
    if exponent >= 0:
        numerator *= 10**exponent
    else:
        denominator *= 10**-exponent
    return numerator, denominator, text[match.end() :]


def _split_suffix(after_number: str) -> tuple[int, str]:
    """The factor of a leading suffix such as k or Mi (1 if there is none), and the unit's text."""
    text = after_number.strip()
    suffix = text[:2] if text[:2].lower() in _FACTOR_BY_SUFFIX else text[:1]
    factor = _FACTOR_BY_SUFFIX.get(suffix.lower())
    if factor is None:
        return 1, text

    # Its letters may also start the unit, as in "7tokens" and "5model steps".
    after_suffix = text[len(suffix) :]
    unit_text = after_suffix.strip()
    unit = _UNIT_BY_SPELLING.get(unit_text.lower())
    if after_number.startswith(" "):
        # "300 b tokens" is in billions, but "5 b steps" counts the steps of an optimizer "b".
        is_suffix = unit is not None and unit != "steps"
    else:
        suffix_ends_word = after_suffix[:1] in ("", " ")
        is_suffix = unit is not None or suffix_ends_word
    if is_suffix:
        return factor, unit_text
    return 1, text


def batches(n: Real) -> Amount:
    """An amount in batches. A batch is one forward and backward pass on every replica.

    Args:
        n: The number of batches.

    Returns:
        The same as the text "n batches".

    Examples:
        >>> import stepcalc as sc
        >>> sc.batches(8)
        Amount('8 batches')
    """
    return Amount(exact(n, "batches()"), "batches")


def updates(n: Real) -> Amount:
    """An amount in updates. An update ends a window of gradient accumulation.

    Args:
        n: The number of updates.

    Returns:
        The same as the text "n updates".

    Examples:
        >>> import stepcalc as sc
        >>> sc.updates(700)
        Amount('700 updates')
    """
    return Amount(exact(n, "updates()"), "updates")


def steps(n: Real, optimizer: str | None = None) -> Amount:
    """An amount in `global_step`, or in the steps of one optimizer.

    Args:
        n: The number of steps.
        optimizer: The name of the optimizer whose steps count, or None for `global_step`.

    Returns:
        The same as the text "n steps", or `"n <optimizer> steps"`.

    Examples:
        >>> import stepcalc as sc
        >>> sc.steps(5000), sc.steps(5000, "generator")
        (Amount('5000 steps'), Amount('5000 generator steps'))
    """
    unit = "steps" if optimizer is None else f"{optimizer} steps"
    return Amount(exact(n, "steps()"), unit)


def samples(n: Real) -> Amount:
    """An amount in samples, counted over all replicas, padding included.

    Args:
        n: The number of samples.

    Returns:
        The same as the text "n samples".

    Examples:
        >>> import stepcalc as sc
        >>> sc.samples(1e6)
        Amount('1M samples')
    """
    return Amount(exact(n, "samples()"), "samples")


def tokens(n: Real) -> Amount:
    """An amount in tokens: samples times the Batch's `sequence_length`.

    Args:
        n: The number of tokens.

    Returns:
        The same as the text "n tokens".

    Examples:
        >>> import stepcalc as sc
        >>> sc.tokens(3e9)
        Amount('3B tokens')
    """
    return Amount(exact(n, "tokens()"), "tokens")


def epochs(n: Real) -> Amount:
    """An amount in epochs. Part of an epoch is that fraction of its batches.

    Args:
        n: The number of epochs. A float such as `1 / 3` is read as the exact fraction.

    Returns:
        The same as the text "n epochs".

    Examples:
        >>> import stepcalc as sc
        >>> sc.epochs(1 / 3)
        Amount('1/3 epochs')
    """
    return Amount(exact(n, "epochs()"), "epochs")


def share(fraction: Real, of: str = RUN) -> Amount:
    """A fraction of the whole run, which a plan turns into a count.

    Args:
        fraction: The fraction, where 1 is the whole run.
        of: The unit to count it in. By default that is usually updates.

    Returns:
        The same as a percentage in text, such as "3%" or "10% of tokens".

    Examples:
        >>> import stepcalc as sc
        >>> sc.share(0.03), sc.share(0.1, of="tokens")
        (Amount('3%'), Amount('10% of tokens'))
    """
    return Amount(exact(fraction, "share()"), of, share=True)
