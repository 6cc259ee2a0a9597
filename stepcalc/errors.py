"""The errors that stepcalc raises, and helpers for their messages."""

from __future__ import annotations

import contextlib
import reprlib
from collections.abc import Iterable, Iterator


class StepcalcError(Exception):
    """The base class of every error that stepcalc raises.

    Examples:
        >>> import stepcalc as sc
        >>> issubclass(sc.ConfigError, sc.StepcalcError)
        True
    """


class ConfigError(StepcalcError, ValueError):
    """The input is invalid. The message names the field, its value and the fix.

    Examples:
        >>> import stepcalc as sc
        >>> try:
        ...     sc.Batch(4, accumulation=0)
        ... except sc.ConfigError as error:
        ...     print(error)
        Batch(accumulation=0): accumulation must be at least 1; use 1 for no accumulation.
    """


class NotModelled(StepcalcError):
    """The input may be valid, but stepcalc cannot predict the run and will not guess.

    It is not a ConfigError, so that you can tell a mistake from a limit of stepcalc.

    Examples:
        >>> import stepcalc as sc
        >>> issubclass(sc.NotModelled, sc.ConfigError)
        False
    """


@contextlib.contextmanager
def error_context(where: object) -> Iterator[None]:
    """Put a field's or a file's name in front of any stepcalc error raised in the block."""
    try:
        yield
    except StepcalcError as error:
        raise type(error)(f"{where}: {error}") from None


_MAX_INT_BITS = 256  # Python refuses to print a very long int
_MAX_REPR_LENGTH = 200

_ABBREVIATOR = reprlib.Repr()
_ABBREVIATOR.maxstring = 80
_ABBREVIATOR.maxother = 80
_ABBREVIATOR.maxlevel = 2


def short_repr(value: object) -> str:
    """A repr that fits on one line of a message, whatever the value."""
    if isinstance(value, int) and value.bit_length() > _MAX_INT_BITS:
        return f"a number of {value.bit_length()} bits"
    text = _ABBREVIATOR.repr(value)
    if len(text) > _MAX_REPR_LENGTH or "\n" in text:
        return f"<{type(value).__name__}>"
    return text


def choices(unknown: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the closest known one, or else all of them."""
    import difflib  # only an error needs it, so a first plan does not wait for it

    names = list(known)
    if isinstance(unknown, str):
        closest = difflib.get_close_matches(unknown, names, n=1)
        if closest:
            return f"did you mean {closest[0]!r}?"
    return f"use one of {', '.join(map(repr, names))}."
