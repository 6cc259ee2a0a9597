"""A JSON or YAML file as plain data: the same data however it was saved, and at a bounded cost."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from typing import Any, Union

from stepcalc.errors import ConfigError, short_repr

Path = Union[str, "os.PathLike[str]"]

CONFIG_MB, LOG_MB, DEEPEST = 1, 256, 50
LONGEST_NUMBER = 100  # in characters: reading a longer one takes quadratic time

_WORDS = {"true": True, "false": False, "null": None, "none": None, "~": None}
_INTEGER = re.compile(r"[-+]?\d+(_\d+)*", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
# What pasting from a web page leaves. YAML would take these for part of a key, and so misread the nesting.
_INVISIBLE = {
    **dict.fromkeys("\xa0\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\ufeff\u200b\u2060\x1a", ""),
}
_SCHEDULE_WORD = re.compile(
    r"epoch|step|batch|iter|accum|gpu|device|node|interval|warmup|sched|strategy|learning_rate|drop_last"
    r"|^(trainer|callbacks|data)$"
)


def bears_on_schedule(key: str) -> bool:
    """Whether a key sounds as if it could change a count, so that passing over it would be a guess."""
    return bool(_SCHEDULE_WORD.search(key.lower()))


def read_text(path: Path, most_mb: int) -> str:
    most = most_mb * 10**6
    try:
        with open(path, "rb") as file:
            is_large = os.fstat(file.fileno()).st_size > most
            data = b"" if is_large else file.read(most + 1)  # a pipe does not tell its size
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"it cannot be read ({getattr(error, 'strerror', error)}); check the path."
        ) from None
    if is_large or len(data) > most:
        raise ConfigError(f"it is larger than the limit of {most_mb} MB; is it the right file?")
    try:
        text = data.decode(json.detect_encoding(data))
    except (
        UnicodeDecodeError
    ):  # a legacy code page, which agrees with any other on the ASCII that matters
        text = data.decode("utf-8" if data.startswith(b"\xef\xbb\xbf") else "cp1252", "replace")
    if "\0" in text:
        raise ConfigError(
            "it is not text; give a YAML or JSON file. stepcalc never unpickles a .bin or a .ckpt."
        )
    for odd, usual in _INVISIBLE.items():
        text = text.replace(odd, usual)
    if not text.strip():
        raise ConfigError("it is empty; is it the right file?")
    return text


def parse_json(text: str) -> Any:
    try:
        return normalize(json.loads(text, object_pairs_hook=mapping, parse_int=_integer))
    except RecursionError:
        raise too_deep() from None
    except json.JSONDecodeError as error:
        raise NotJson(
            f"line {error.lineno} is not valid JSON ({error.msg}); was the file cut short?"
        ) from None


class NotJson(ConfigError):
    """The text may still be YAML."""


def too_deep() -> ConfigError:
    return ConfigError(f"its nesting is deeper than the limit of {DEEPEST}; is it the right file?")


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= LONGEST_NUMBER else digits


def mapping(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Tools differ on a repeated key: some take the last, and some refuse."""
    found: dict[Any, Any] = {}
    for key, value in pairs:
        if (
            key in found
            and bears_on_schedule(str(key))
            and normalize(found[key]) != normalize(value)
        ):
            raise ConfigError(
                f"{short_repr(key)} is given twice, as {short_repr(found[key])} and {short_repr(value)}; remove one."
            )
        found[key] = value
    return found


def normalize(value: Any, depth: int = 1) -> Any:
    """A copy with text for keys, and with every text that spells a number, a switch or null read as one."""
    if isinstance(value, str):
        return _scalar(value)
    if not isinstance(value, (dict, list, tuple)):
        return value
    if depth > DEEPEST:
        raise too_deep()
    if isinstance(value, dict):
        return mapping(
            (str(key).strip(), normalize(each, depth + 1)) for key, each in value.items()
        )
    return [normalize(each, depth + 1) for each in value]


def _scalar(text: str) -> Any:
    """'1' and '1.0' stay an int and a float, which Lightning tells apart."""
    if len(text) > LONGEST_NUMBER:
        return text
    text = text.strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else _WORDS.get(text.lower(), text)
