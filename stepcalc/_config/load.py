"""A JSON, YAML or TOML file as plain data: the same however it was saved, and at a bounded cost."""

from __future__ import annotations

import json
import os
import re
import sys
from typing import Any, Union

from stepcalc._config.values import MAX_DEPTH, MAX_NUMBER_LENGTH, mapping, normalize, too_deep
from stepcalc.errors import ConfigError, short_repr

Path = Union[str, "os.PathLike[str]"]

MAX_CONFIG_MB = 1
MAX_LOG_MB = 256

# What pasting from a web page leaves. YAML would take these for part of a key, and so misread
# the nesting.
_INVISIBLE = {
    **dict.fromkeys("\xa0\u2007\u2009\u202f\u3000", " "),
    r"\xa0": " ",  # the no-break space of a legacy code page, after its byte is replaced
    **dict.fromkeys("\ufeff\u200b\u2060\x1a", ""),
}

_JSON_OR_YAML = (".json", ".yaml", ".yml")
_TOML_START = re.compile(r"(\s|#.*\n)*\[[A-Za-z_][\w.]*\][ \t]*\r?\n")
_LONG_DOTTED_KEY = re.compile(rf"^[^=#.\n]*(\.[^=#.\n]+){{{MAX_DEPTH}}}", re.MULTILINE)


class _NotJson(ConfigError):
    """The text may still be YAML."""


def read_text(path: Path, max_mb: int) -> str:
    return decode(read_bytes(path, max_mb))


def decode(data: bytes) -> str:
    # Every key and value that bears on a plan is ASCII, so a replaced byte changes nothing.
    text = data.decode(json.detect_encoding(data), errors="backslashreplace")
    if "\0" in text:
        raise ConfigError(
            "it is not text; give a YAML or JSON file. stepcalc never unpickles a .bin or a .ckpt."
        )
    for invisible, replacement in _INVISIBLE.items():
        text = text.replace(invisible, replacement)
    if not text.strip():
        raise ConfigError("it is empty; is it the right file?")
    return text


def read_bytes(path: Path, max_mb: int) -> bytes:
    max_bytes = max_mb * 10**6
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size <= max_bytes:
                data = file.read(max_bytes + 1)  # a pipe does not tell its size
                if len(data) <= max_bytes:
                    return data
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ConfigError(f"it cannot be read ({reason}); check the path.") from None
    raise ConfigError(f"it is larger than the limit of {max_mb} MB; is it the right file?")


def read_log(path: Path) -> dict[str, Any]:
    """The JSON that a real run wrote, which may be far larger than a config."""
    return as_tree(_parse_json(read_text(path, MAX_LOG_MB)))


def parse(text: str) -> Any:
    """JSON, or else YAML, which also covers JSON with comments or trailing commas."""
    try:
        return _parse_json(text)
    except _NotJson:
        pass
    from stepcalc._config.yaml import parse_yaml  # slow to import

    return parse_yaml(text)


def parse_file(text: str, path: str) -> Any:
    """A file's contents. TOML is told by its suffix, or else by a first line such as `[job]`."""
    is_unnamed_toml = _TOML_START.match(text) and not path.lower().endswith(_JSON_OR_YAML)
    if path.lower().endswith(".toml") or is_unnamed_toml:
        return _parse_toml(text)
    return parse(text)


def _parse_toml(text: str) -> Any:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    if _LONG_DOTTED_KEY.search(text):  # the parser takes quadratic time and memory over one
        raise too_deep()
    try:
        return normalize(tomllib.loads(text))
    except RecursionError:
        raise too_deep() from None
    except ConfigError:
        raise
    except ValueError as error:
        raise ConfigError(
            f"it is not valid TOML ({str(error)[:200]}); check the quotes and brackets there."
        ) from None


def as_tree(contents: object) -> dict[str, Any]:
    if not isinstance(contents, dict):
        raise ConfigError(
            f"it holds {short_repr(contents)}, not keys with values; is it the right file?"
        )
    return contents


def _parse_json(text: str) -> Any:
    try:
        return normalize(json.loads(text, object_pairs_hook=mapping, parse_int=_parse_int))
    except RecursionError:
        raise too_deep() from None
    except json.JSONDecodeError as error:
        raise _NotJson(
            f"line {error.lineno} is not valid JSON ({error.msg}); {_json_advice(error)}"
        ) from None


def _json_advice(error: json.JSONDecodeError) -> str:
    before = error.doc[: error.pos].rstrip()
    after = error.doc[error.pos :].strip()
    if re.match(r",\s*[}\]]", before[-1:] + after) or re.match(r",\s*[}\]]", after):
        return "remove the comma before the closing bracket."
    is_on_last_line = "\n" not in after
    if is_on_last_line and not error.doc.rstrip().endswith(("}", "]")):
        return "was the file cut short?"
    if not after:
        return "a closing bracket is missing; was the file cut short?"
    return f"check its commas and quotes near {short_repr(after[:30])}."


def _parse_int(digits: str) -> int | str:
    return int(digits) if len(digits) <= MAX_NUMBER_LENGTH else digits
