"""The errors that stepcalc raises."""

from __future__ import annotations

import contextlib
import difflib
import reprlib
from collections.abc import Iterable, Iterator


class StepcalcError(Exception):
    """The base of every error that stepcalc raises.

    >>> issubclass(sc.ConfigError, sc.StepcalcError)
    True
    """


class ConfigError(StepcalcError, ValueError):
    """The input describes something that cannot be.

    >>> sc.Batch(4, accumulation=0)
    Traceback (most recent call last):
    stepcalc.errors.ConfigError: Batch(accumulation=0): accumulation must be at least 1; use 1 for no accumulation.
    """


class NotModelled(StepcalcError):
    """The input may be valid, but stepcalc cannot predict it and will not guess.

    >>> issubclass(sc.NotModelled, sc.ConfigError)
    False
    """


@contextlib.contextmanager
def error_context(where: object) -> Iterator[None]:
    """Put a field, or a file, in front of any error from code that does not know it."""
    try:
        yield
    except StepcalcError as error:
        raise type(error)(f"{where}: {error}") from None


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80
_BRIEF.maxlevel = 2


def short_repr(value: object) -> str:
    """A repr short enough for a message, whatever the value."""
    if isinstance(value, int) and value.bit_length() > 256:  # too many digits for repr
        return f"a number of {value.bit_length()} bits"
    text = _BRIEF.repr(value)
    return text if len(text) <= 200 and "\n" not in text else f"<{type(value).__name__}>"


def choices(given: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    names = list(known)
    near = difflib.get_close_matches(given, names, n=1) if isinstance(given, str) else []
    return f"did you mean {near[0]!r}?" if near else f"use one of {', '.join(map(repr, names))}."
