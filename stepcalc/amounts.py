"""Exact numbers with a unit, and the text that people write them in."""

from __future__ import annotations

import math
import numbers
import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Union

import attrs

from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.points import LIMIT, Number

UNITS = ("batches", "updates", "steps", "samples", "tokens", "epochs")
RUN = "run"  # the unit of a bare share, which counts whatever suits the place where it stands

_SPELLINGS = {
    **{unit: unit for unit in UNITS},
    **{unit[:-1]: unit for unit in UNITS[1:]},
    **{f"global{gap}step{s}": "steps" for gap in " _" for s in ("", "s")},
    **{"batch": "batches", "ep": "epochs", "eps": "epochs", "tok": "tokens", "toks": "tokens"},
}
_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
_DIGITS = r"\d+(?:_\d+)*"
_NUMBER = re.compile(
    rf"\+?(?P<digits>(?:\d{{1,3}}(?:,\d{{3}})+(?!\d)|{_DIGITS})(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})"
    rf"(?:e(?P<exponent>[-+]?\d+))?(?: ?/ ?(?P<divisor>{_DIGITS}))?",
    re.IGNORECASE | re.ASCII,
)
_SHARE = re.compile(" ?% ?(of )?", re.IGNORECASE)
_FINEST = 10**40  # the largest denominator, so that no amount makes arithmetic slow
_EXAMPLES = "write a number and a unit, such as '700 updates', '1.5 epochs', '300B tokens' or '3%'."

Real = Union[int, float, Fraction]


def exact(value: object, where: object) -> Number:
    """A number of 0 or more, exactly.

    A float means the fraction with a denominator up to 10**6 that rounds to it, else its decimal text.

    >>> exact(1 / 3, "rate"), exact(0.1234567, "rate"), exact(1e6, "rate")
    (Fraction(1, 3), Fraction(1234567, 10000000), 1000000)
    """
    if type(value) is int and 0 <= value <= LIMIT:
        return value
    if (
        type(value) is Fraction
        and 0 < value.numerator <= LIMIT
        and 1 < value.denominator <= _FINEST
    ):
        return value
    if isinstance(value, bool) or not isinstance(value, (numbers.Real, Decimal)):
        raise ConfigError(
            f"{where}: {short_repr(value)} is not a number; give an int, a float or a Fraction."
        )
    if isinstance(value, numbers.Rational):
        number = Fraction(int(value.numerator), int(value.denominator))
    elif not math.isfinite(value):
        raise ConfigError(f"{where}: {value} is not finite; give a number from 0 to 2**63 - 1.")
    else:
        written = float(str(value))  # a float32 means what it prints as
        near = Fraction(written).limit_denominator(10**6)
        number = (
            near if float(near) == written and abs(written) < 2**53 else Fraction(repr(written))
        )
    if not 0 <= number <= LIMIT:
        raise ConfigError(
            f"{where}: {short_repr(value)} is out of range; give a number from 0 to 2**63 - 1."
        )
    if number.denominator > _FINEST:
        raise ConfigError(
            f"{where}: the number is too fine; give one with at most 40 decimal places."
        )
    return int(number) if number.denominator == 1 else number


def show(number: Number) -> str:
    """A number as a decimal if that is exact and short, else as a fraction."""
    if number.denominator == 1:
        return str(number)
    return (
        repr(float(number)) if (number * 10**6).denominator == 1 and number < 10**9 else str(number)
    )


def parse_unit(text: object, where: object) -> str:
    """The standard spelling of a unit: one of UNITS, or '<optimizer> steps'."""
    unit = _unit(" ".join(text.split())) if isinstance(text, str) else None
    if unit is None:
        raise ConfigError(
            f"{where}: {short_repr(text)} is not a unit; {choices(text, [*UNITS, '<optimizer> steps'])}"
        )
    return unit


def _unit(text: str) -> str | None:
    name, _, last = text.rpartition(" ")
    return _SPELLINGS.get(text.lower()) or (
        f"{name} steps" if name and last.lower() in ("step", "steps") else None
    )


def _value(value: object) -> Number:
    return exact(value, "Amount")


def _unit_field(text: str) -> str:
    return text if text in UNITS or text == RUN else parse_unit(text, "Amount(unit=...)")


@attrs.frozen(repr=False)
class Amount:
    """An exact number and a unit, or with `share` a fraction of the run's total in that unit.

    Wherever an amount is expected, text will do.

    >>> sc.Amount.parse("1.5K Updates") == sc.updates(1500)
    True
    >>> sc.Amount.parse("10% of tokens")
    Amount('10% of tokens')
    """

    value: Number = attrs.field(converter=_value)
    unit: str = attrs.field(converter=_unit_field)
    share: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.share, bool) or (self.unit == RUN and not self.share):
            raise ConfigError(
                f"Amount(share={short_repr(self.share)}): share is True or False, and True for unit 'run'."
            )

    @staticmethod
    def parse(text: str) -> Amount:
        """Read an amount from text.

        >>> [str(sc.Amount.parse(text)) for text in ("300Btok", "1/3 epoch", "5k generator steps")]
        ['300B tokens', '1/3 epochs', '5000 generator steps']
        """
        return amount(text, "Amount")

    def __str__(self) -> str:
        if self.share:
            return f"{show(self.value * 100)}%" + ("" if self.unit == RUN else f" of {self.unit}")
        singular = "batch" if self.unit == "batches" else self.unit[:-1]
        round_numbers = [
            (factor, letter) for letter, factor in _SUFFIXES.items() if not self.value % factor
        ]
        factor, letter = max(round_numbers) if round_numbers and self.value >= 10**4 else (1, "")
        number = (
            show(self.value)
            if factor == 1
            else f"{self.value // factor}{letter.upper().replace('K', 'k')}"
        )
        return f"{number} {singular if self.value == 1 else self.unit}"

    def __repr__(self) -> str:
        return f"Amount({str(self)!r})"


AmountLike = Union[Amount, str]


def amount(given: object, where: object) -> Amount:
    """An Amount from itself or from text; `where` names the field in an error."""
    if isinstance(given, Amount):
        return given
    if not isinstance(given, str):
        raise ConfigError(f"{where}: {short_repr(given)} has no unit; {_EXAMPLES}")
    try:
        return _parse(given)
    except ConfigError as error:
        raise ConfigError(f"{where}: cannot read {short_repr(given)}: {error}") from None


@lru_cache(maxsize=1024)
def _parse(given: str) -> Amount:
    text = " ".join(given.split())
    match = _NUMBER.match(text) if len(text) <= 500 else None
    if not match:
        raise ConfigError(f"it does not start with a number of 0 or more; {_EXAMPLES}")
    whole, _, decimals = match["digits"].replace("_", "").replace(",", "").partition(".")
    exponent, bottom = int(match["exponent"] or 0) - len(decimals), int(match["divisor"] or 1)
    if abs(exponent) > 1000 or not bottom:
        raise ConfigError("the number is out of range; give one from 0 to 2**63 - 1.")
    top, rest = int(whole + decimals), text[match.end() :]
    top, bottom = (top * 10**exponent, bottom) if exponent >= 0 else (top, bottom * 10**-exponent)
    if share := _SHARE.match(rest):
        counted = rest[share.end() :]
        unit = RUN if counted.lower() in ("", RUN, "the run") else parse_unit(counted, "the unit")
        return Amount(Fraction(top, bottom * 100), unit, share=True)
    factor, rest = _suffix(rest)
    if not rest:
        raise ConfigError(f"it has no unit; {_EXAMPLES}")
    top *= factor
    return Amount(
        Fraction(top, bottom) if top % bottom else top // bottom,
        _SPELLINGS.get(rest) or parse_unit(rest, "the unit"),
    )


def _suffix(rest: str) -> tuple[int, str]:
    """Split off k, M, B or T. In '5 b steps' the detached letter is an optimizer's name."""
    text, attached = rest.strip(), not rest.startswith(" ")
    factor, after = _SUFFIXES.get(text[:1].lower()), text[1:]
    if not factor:
        return 1, text
    unit = _SPELLINGS.get(after.strip().lower())
    is_suffix = (unit or after[:1] in ("", " ")) if attached else (unit and unit != "steps")
    return (factor, after.strip()) if is_suffix else (1, text)


def batches(n: Real) -> Amount:
    """Forward and backward passes, each on every replica.

    >>> sc.batches(8)
    Amount('8 batches')
    """
    return Amount(exact(n, "batches()"), "batches")


def updates(n: Real) -> Amount:
    """Closed accumulation windows.

    >>> sc.updates(700)
    Amount('700 updates')
    """
    return Amount(exact(n, "updates()"), "updates")


def steps(n: Real, optimizer: str | None = None) -> Amount:
    """Global steps, or the steps of one optimizer.

    >>> sc.steps(5000, "generator")
    Amount('5000 generator steps')
    """
    return Amount(exact(n, "steps()"), "steps" if optimizer is None else f"{optimizer} steps")


def samples(n: Real) -> Amount:
    """Samples on all replicas, padding included.

    >>> sc.samples(1e6)
    Amount('1M samples')
    """
    return Amount(exact(n, "samples()"), "samples")


def tokens(n: Real) -> Amount:
    """Samples times the batch's sequence length.

    >>> sc.tokens(3e9)
    Amount('3B tokens')
    """
    return Amount(exact(n, "tokens()"), "tokens")


def epochs(n: Real) -> Amount:
    """Passes over the data. Part of an epoch counts its batches.

    >>> sc.epochs(1 / 3)
    Amount('1/3 epochs')
    """
    return Amount(exact(n, "epochs()"), "epochs")


def share(fraction: Real, of: str = RUN) -> Amount:
    """A fraction of the run, counted in updates or in the unit `of`.

    >>> sc.share(0.03), sc.share(0.1, of="tokens")
    (Amount('3%'), Amount('10% of tokens'))
    """
    return Amount(exact(fraction, "share()"), of, share=True)
