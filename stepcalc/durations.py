"""Lengths of wall-clock time, such as "90 s", "1h30m" or "2-00:00:00": reading and writing them."""

from __future__ import annotations

import re
from datetime import timedelta
from fractions import Fraction
from typing import Union

from stepcalc.errors import ConfigError, short_repr

DurationLike = Union[timedelta, str]

MICROSECOND = timedelta(microseconds=1)
MICROSECONDS_PER_SECOND = 10**6
MAX_SECONDS = timedelta.max.days * 86_400

_MINUTE = 60
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
_SPELLINGS = {
    Fraction(1, 10**6): ("us", "µs", "μs", "microsecond", "microseconds"),
    Fraction(1, 1000): ("ms", "msec", "millisecond", "milliseconds"),
    Fraction(1): ("s", "sec", "secs", "second", "seconds"),
    Fraction(_MINUTE): ("m", "min", "mins", "minute", "minutes"),
    Fraction(_HOUR): ("h", "hr", "hrs", "hour", "hours"),
    Fraction(_DAY): ("d", "day", "days"),
    Fraction(7 * _DAY): ("w", "week", "weeks"),
}
_SECONDS_BY_UNIT = {unit: seconds for seconds, units in _SPELLINGS.items() for unit in units}

_TERM = re.compile(
    r"""
    (?P<number>
        (?: (?: [0-9]{1,3} (?:,[0-9]{3})+ | [0-9]+ ) (?:\.[0-9]*)? | \.[0-9]+ )
        (?: e[-+]?[0-9]{1,2} )?
    )
    [ ]? (?P<unit> [a-zµμ]+ ) ,? [ ]?
    """,
    re.VERBOSE,
)
# Slurm's forms. A bare number, which it reads as minutes, is too easily meant as seconds.
_CLOCK_FORMS = (
    re.compile(r"((?P<h>[0-9]+):)?(?P<m>[0-9]+):(?P<s>[0-9]+(\.[0-9]+)?)"),
    re.compile(r"(?P<d>[0-9]+)-(?P<h>[0-9]+)(:(?P<m>[0-9]+)(:(?P<s>[0-9]+))?)?"),
)
_MAX_TEXT_LENGTH = 100

_HOW_TO_WRITE = "write it as '90 s', '1h30m', '4:00:00' or '2-00:00:00'."


def parse_seconds(text: str) -> Fraction | None:
    """The exact seconds that some text stands for, or None if it is no duration.

    >>> parse_seconds("1h30m"), parse_seconds("1-00:00:30"), parse_seconds("30 updates")
    (Fraction(5400, 1), Fraction(86430, 1), None)
    """
    text = " ".join(text.lower().split())
    if len(text) > _MAX_TEXT_LENGTH:
        return None
    numbers = _read_clock(text) or _read_terms(text)
    if not numbers:
        return None
    seconds = Fraction(0)
    for unit, number in numbers:
        seconds += Fraction(number.replace(",", "")) * _SECONDS_BY_UNIT[unit]
    return seconds


def _read_clock(text: str) -> list[tuple[str, str]]:
    """The units and numbers of text such as "4:00:00". Empty if it has another form."""
    for form in _CLOCK_FORMS:
        match = form.fullmatch(text)
        if match:
            return [(unit, number) for unit, number in match.groupdict().items() if number]
    return []


def _read_terms(text: str) -> list[tuple[str, str]]:
    """The units and numbers of text such as "1 h 30 min". Empty if it has another form."""
    terms = []
    while text:
        match = _TERM.match(text)
        if match is None or match["unit"] not in _SECONDS_BY_UNIT:
            return []
        terms.append((match["unit"], match["number"]))
        text = text[match.end() :]
    return terms


def is_duration(value: object) -> bool:
    """Whether a value is a length of time, in either form that `duration` takes."""
    if isinstance(value, str):
        return parse_seconds(value) is not None
    return isinstance(value, timedelta)


def duration(value: object, where: object) -> timedelta:
    """Check a timedelta of 0 or more, or read one from text. `where` names the field."""
    if isinstance(value, timedelta):
        if value < timedelta(0):
            raise ConfigError(f"{where}: a duration cannot be negative; give one of 0 or more.")
        return value
    seconds = parse_seconds(value) if isinstance(value, str) else None
    if seconds is None:
        raise ConfigError(
            f"{where}: {short_repr(value)} is not a duration with a unit; {_HOW_TO_WRITE}"
        )
    if seconds > MAX_SECONDS:
        raise ConfigError(f"{where}: that is over {timedelta.max.days:,} days; give a shorter one.")
    return round(seconds * MICROSECONDS_PER_SECOND) * MICROSECOND


def format_duration(length: timedelta) -> str:
    """A duration for a table: to the second below an hour, and then to the minute.

    >>> [format_duration(timedelta(seconds=n)) for n in (0.25, 90, 14_400, 570_500)]
    ['0.25 s', '1 min 30 s', '4 h', '6 d 14 h 28 min']
    """
    seconds = length.total_seconds()
    if seconds < _MINUTE:
        return f"{seconds:.3g} s"
    precision = 1 if seconds < _HOUR else _MINUTE
    left = round(seconds / precision) * precision
    parts = []
    for unit in ("d", "h", "min", "s"):
        count, left = divmod(left, int(_SECONDS_BY_UNIT[unit]))
        if count:
            parts.append(f"{count:,} {unit}")
    return " ".join(parts)
