"""Checks of single values, which may be enums, or text from a file."""

from __future__ import annotations

import contextlib
import enum
import json
import math
import numbers
import re
from collections.abc import Callable
from typing import Any

from stepcalc.errors import ConfigError, short_repr
from stepcalc.frameworks._hf.schedulers import check_scheduler_kwargs
from stepcalc.model.fields import FrozenMap, check_float, check_int, field_name, one_of
from stepcalc.points import LIMIT

_GROUPED_DIGITS = re.compile(r"\d{1,3}([,' ]\d{3}){1,6}")
_DECIMAL_COMMA = re.compile(r"\d{1,20},\d{1,20}(e[-+]?\d{1,3})?")
_WITH_UNIT = re.compile(r"\d[\d.,_]{0,30} ?(?P<unit>[A-Za-z%]{1,20})")


def to_plain(value: object) -> object:
    """An enum's value, or the number or mapping that some text spells: YAML loads 1e-4 as text."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        parsers = [json.loads] if value.startswith("{") else [int, float]
        for parse in parsers:
            with contextlib.suppress(ValueError, RecursionError):
                return parse(value)
    return value


def validate_not_formatted(value: object, where: object) -> None:
    """Say what is wrong with text that only a person would read as a number."""
    if not isinstance(value, str):
        return
    if _GROUPED_DIGITS.fullmatch(value) and not value.startswith("0"):
        digits = re.sub(r"\D", "", value)
        raise ConfigError(f"{where}: a number takes no separators; write {digits}.")
    if _DECIMAL_COMMA.fullmatch(value):
        number = value.replace(",", ".")
        raise ConfigError(f"{where}: the decimal separator is a point; write {number}.")
    with_unit = _WITH_UNIT.fullmatch(value)
    if with_unit:
        raise ConfigError(
            f"{where}: a number takes no unit such as {with_unit['unit']!r}; "
            "write it out in digits, as in 1000 or 0.1."
        )


def check_limit(value: object, where: object) -> int:
    """A whole number, where a negative one means "no limit"."""
    if isinstance(value, numbers.Real) and value < 0 and not value % 1:
        return -1
    return check_int(value, where, 0)


def check_count_or_ratio(value: Any, where: object) -> float:
    """A whole number becomes an int. A negative one is a way to say "never"."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and abs(value) <= LIMIT):
        raise ConfigError(
            f"{where}: {field_name(where)} must be a number; "
            "give a count of steps, or a ratio below 1."
        )
    return int(value) if value == math.floor(value) else float(value)


def check_non_negative(value: object, where: object) -> float:
    check_float(value, where)
    return check_count_or_ratio(value, where)


def strategy(*extra_choices: str) -> Callable[[object, object], str]:
    check_choice = one_of("no", "steps", "epoch", *extra_choices)

    def check(value: object, where: object) -> str:
        if value is False:  # YAML loads a bare no as False
            return "no"
        return check_choice(value, where)

    return check


def check_kwargs(value: object, where: object) -> FrozenMap[str, object]:
    kwargs = check_scheduler_kwargs(value, where)
    return FrozenMap((key, to_plain(item)) for key, item in kwargs.items())


def check_truthy(value: object, where: object) -> bool:
    """A switch that moves no count, so that an odd value need not stop the plan."""
    return bool(value)


def check_label(value: object, where: object) -> int | str:
    """Any value that is only compared with others, such as a seed. A file may leave it open."""
    if isinstance(value, numbers.Integral) and abs(int(value)) <= LIMIT:
        return int(value)
    if isinstance(value, str):
        return value
    return short_repr(value)
