"""The keys and values of a config in one standard form, whichever parser read them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from stepcalc._config.unknown import Unknown
from stepcalc.errors import ConfigError, short_repr

MAX_DEPTH = 50
MAX_NUMBER_LENGTH = 100  # in characters: reading a longer one takes quadratic time

_WORDS = {"true": True, "false": False, "null": None, "none": None, "~": None}
_INTEGER = re.compile(r"[-+]?\d+(_\d+)*", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_GLUED_KEY = re.compile(r"[\w.-]{1,100}(:| ?= ?| )[\w.+-]{1,100}")  # as in `{max_steps:7}`
_SCHEDULE_WORD = re.compile(
    r"epoch|step|batch|iter|accum|gpu|device|node|interval|warmup|sched|strategy|learning_rate"
    r"|drop_last|^(trainer|callbacks|data)$"
)


def bears_on_schedule(key: str) -> bool:
    """Whether a key sounds as if it could change a count, so that ignoring it would be a guess."""
    return bool(_SCHEDULE_WORD.search(key.lower()))


def too_deep() -> ConfigError:
    return ConfigError(
        f"its nesting is deeper than the limit of {MAX_DEPTH}; is it the right file?"
    )


def mapping(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """A dict, unless a key that matters has two values: some tools take the last, some refuse."""
    found: dict[Any, Any] = {}
    for key, value in pairs:
        if value is None and _GLUED_KEY.fullmatch(str(key)) and bears_on_schedule(str(key)):
            raise ConfigError(
                f"{short_repr(key)} is read as a key with no value; "
                "write it as `key: value`, with a colon and a space."
            )
        is_repeated = key in found and bears_on_schedule(str(key))
        if is_repeated and normalize(found[key]) != normalize(value):
            raise ConfigError(
                f"{short_repr(key)} is given twice, as {short_repr(found[key])} and "
                f"{short_repr(value)}; remove one."
            )
        found[key] = value
    return found


def normalize(value: Any, depth: int = 1) -> Any:
    """A copy whose keys are text. Text that spells a number, a switch or null is read as one."""
    if isinstance(value, str) and not isinstance(value, Unknown):
        return _parse_scalar(value)
    if not isinstance(value, (dict, list, tuple)):
        return value
    if depth > MAX_DEPTH:
        raise too_deep()
    if isinstance(value, dict):
        pairs = ((str(key).strip(), normalize(item, depth + 1)) for key, item in value.items())
        return mapping(pairs)
    return [normalize(item, depth + 1) for item in value]


def _parse_scalar(text: str) -> object:
    """'1' and '1.0' stay an int and a float, since some frameworks tell them apart."""
    if len(text) > MAX_NUMBER_LENGTH:
        return text
    text = text.strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return _WORDS.get(text.lower(), text)
