"""How fast a run trains, as its user measured it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Protocol, Union

import attrs

from stepcalc.amounts import Amount, AmountLike, amount
from stepcalc.durations import (
    MICROSECOND,
    MICROSECONDS_PER_SECOND,
    DurationLike,
    duration,
    parse_seconds,
)
from stepcalc.errors import ConfigError, short_repr
from stepcalc.model.data import MAX_PHASES
from stepcalc.model.fields import FrozenMap, Where, mapping_of

_UNITS = ("batches", "updates", "samples", "tokens")
_SLASH = re.compile(r"/(?![ ]?[0-9]+ [^/]*/)| per ", re.IGNORECASE)  # but not that of "1/3"
_ITERATIONS = re.compile(r"(?<![a-z])(it|its|iters?|iterations?)\b", re.IGNORECASE)
_MAX_TEXT_LENGTH = 200

_HOW_TO_WRITE = (
    "write batches, updates, samples or tokens per time, or the reverse, "
    "as in '4M tokens/s' or '1.2 s/update'."
)


@attrs.frozen(repr=False)
class Speed:
    """How fast a run trains on all its devices together, leaving out its pauses.

    Every argument that takes a Speed also takes its text.

    Attributes:
        text: Batches, updates, samples or tokens per time, as in "4M tokens/s", or the reverse,
            as in "1.2 s/update".
        unit: The counter that it is given in.
        per_second: How much that counter rises in a second, exactly.

    Examples:
        >>> import stepcalc as sc
        >>> sc.Speed("2 s/update") == sc.Speed("1800 updates/hour")
        True
        >>> sc.Speed("250 ms/batch").per_second
        Fraction(4, 1)
    """

    text: str = attrs.field(eq=False)
    unit: str = attrs.field(init=False)
    per_second: Fraction = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        unit, per_second = _parse_speed(self.text, f"Speed({short_repr(self.text)})")
        object.__setattr__(self, "unit", unit)
        object.__setattr__(self, "per_second", per_second)

    def amount_in(self, duration: DurationLike) -> Amount:
        """Work out how much is trained in some time, for use in a cadence.

        Args:
            duration: A timedelta, or text such as "30 min". Pauses come on top of it.

        Returns:
            The exact amount in the speed's unit, which may be a fraction.

        Examples:
            >>> import stepcalc as sc
            >>> sc.every(sc.Speed("4M tokens/s").amount_in("30 min"))
            every('7.2B tokens')
        """
        seconds = _exact_seconds(duration, Where("amount_in", "duration", duration))
        return Amount(self.per_second * seconds, self.unit)

    def __str__(self) -> str:
        return " ".join(self.text.split())

    def __repr__(self) -> str:
        return f"Speed({str(self)!r})"


class SpeedPhases(Protocol):
    """A mapping from where each phase starts to its speed. A dict with keys of text is one."""

    def items(self) -> Iterable[tuple[AmountLike, Speed | str]]: ...


SpeedLike = Union[Speed, str, SpeedPhases]


def check_speed(value: object, where: object) -> Speed:
    """Check a Speed, or read one from text. `where` names the field in an error."""
    if isinstance(value, Speed):
        return value
    _parse_speed(value, where)
    return Speed(str(value))


def check_speeds(value: object, where: object) -> Mapping[Amount, Speed]:
    """Each speed by where it starts. A single speed is one phase."""
    if not isinstance(value, Mapping):
        return FrozenMap({Amount(0, "batches"): check_speed(value, where)})
    if len(value) > MAX_PHASES:
        raise ConfigError(f"{where}: that is more than {MAX_PHASES:,} phases; merge some.")
    phases = mapping_of(amount, check_speed)(value, where)
    if [start.value for start in phases].count(0) != 1:
        raise ConfigError(
            f"{where}: exactly one phase must start at 0; give it a key such as '0 updates'."
        )
    return phases


def _exact_seconds(value: object, where: object) -> Fraction:
    return Fraction(duration(value, where) // MICROSECOND, MICROSECONDS_PER_SECOND)


def _parse_speed(text: object, where: object) -> tuple[str, Fraction]:
    """The unit, and how many of it pass in a second."""
    if not isinstance(text, str) or len(text) > _MAX_TEXT_LENGTH:
        raise ConfigError(f"{where}: that is not a speed; {_HOW_TO_WRITE}")
    if _ITERATIONS.search(text):
        raise ConfigError(
            f"{where}: an iteration is a batch on Lightning's progress bar, and an update on the "
            "Trainer's and in Megatron's log; write batches/s or updates/s, or s/batch or s/update."
        )
    work_text, seconds = _split_work_from_time(text, where)
    work = amount(work_text, where)
    if work.unit.endswith("steps"):
        raise ConfigError(
            f"{where}: a step is a batch on Keras's progress bar, and most often an update "
            "elsewhere; write batches/s or updates/s, or s/batch or s/update."
        )
    if work.share or work.unit not in _UNITS:
        raise ConfigError(f"{where}: a speed cannot count {work}; {_HOW_TO_WRITE}")
    if not work.value or not seconds:
        raise ConfigError(
            f"{where}: a speed cannot have a 0 in it; give the one that you measured."
        )
    return work.unit, work.value / seconds


def _split_work_from_time(text: str, where: object) -> tuple[str, Fraction]:
    sides = [side.strip() for side in _SLASH.split(" ".join(text.split()))]
    if len(sides) > 2:
        raise ConfigError(
            f"{where}: a speed is that of all devices together; "
            "multiply it by their number, and write it as in '4M tokens/s'."
        )
    if len(sides) == 2:
        top, bottom = sides
        if bottom[:1].isalpha():
            bottom = f"1 {bottom}"
        for work, time in ((top, bottom), (bottom, top)):
            seconds = parse_seconds(time)
            if seconds is not None:
                return work, seconds
    raise ConfigError(f"{where}: that is not a speed; {_HOW_TO_WRITE}")
