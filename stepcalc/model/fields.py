"""Checks of single values, whose errors name the class, the field, the value and the fix.

A check is a function `check(value, where)`. It returns the value in its standard form, or raises
a ConfigError that starts with `where`. An attrs field uses one in either of two ways:

- If it accepts more types than it stores, such as text for an Amount, it has a converter that
  calls the check. Type checkers read what the constructor accepts from the converter's parameter.
- Otherwise it has `metadata=checked_by(check)`, and its class calls `run_checks`.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator
from typing import Any, Callable, Mapping, TypeVar, cast

import attrs

from stepcalc.amounts import as_integer
from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.points import LIMIT

K = TypeVar("K")
V = TypeVar("V")

Check = Callable[[object, object], V]


class FrozenMap(Mapping[K, V]):
    """An immutable, hashable mapping. As with OrderedDicts, order counts when two are compared."""

    __slots__ = ("_items",)

    def __init__(self, items: Mapping[K, V] | Iterable[tuple[K, V]] = ()) -> None:
        self._items: dict[K, V] = dict(items)

    def __getitem__(self, key: K) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        if type(other) is dict:  # spares the slow isinstance of an abstract class
            return self._items == other
        if isinstance(other, FrozenMap):
            return list(self._items.items()) == list(other._items.items())
        return self._items == other

    def __hash__(self) -> int:
        return hash(tuple(self._items.items()))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._items,)

    def __repr__(self) -> str:
        return repr(self._items)


class Where:
    """The argument that an error is about, for the start of its message.

    It is an object and not text, so that valid input never pays for the formatting.

    Attributes:
        owner: The class or function that takes the argument.
        field: The argument's name.
        value: The value that was passed.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> print(kit.Where("Batch", "accumulation", 0))
        Batch(accumulation=0)
    """

    __slots__ = ("field", "owner", "value")

    def __init__(self, owner: str, field: str, value: object) -> None:
        self.owner = owner
        self.field = field
        self.value = value

    def __str__(self) -> str:
        return f"{self.owner}({self.field}={short_repr(self.value)})"


def field_name(where: object) -> str:
    """The subject of an error's sentence: the field's name if it is known, else "it"."""
    if isinstance(where, Where):
        return where.field
    return "it"


def checked_by(check: Check[object]) -> dict[str, Check[object]]:
    """The metadata of a field that `run_checks` passes through `check`."""
    return {"check": check}


def run_checks(frozen: Any) -> None:
    """Check an attrs instance's fields, and store each in its standard form.

    None passes unchecked in a field whose default is None.
    """
    owner = type(frozen)
    for field in attrs.fields(owner):
        check = field.metadata.get("check")
        if check is None:
            continue
        value = getattr(frozen, field.name)
        if value is None and field.default is None:
            continue
        where = Where(owner.__name__, field.name, value)
        object.__setattr__(frozen, field.name, check(value, where))


def _to_whole_number(value: object) -> int | None:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return as_integer(value)


def check_int(value: object, where: object, least: int = 1, fix: str = "") -> int:
    """An int of `least` or more, from anything with `__index__` or a whole float such as 1e6.

    `fix` replaces the general advice for a number that is too small.
    """
    field = field_name(where)
    number = _to_whole_number(value)
    if number is None:
        raise ConfigError(
            f"{where}: {field} must be a whole number, with no unit; "
            f"give an int of {least} or more."
        )
    if number < least:
        fix = fix or f"give {least} or more"
        raise ConfigError(f"{where}: {field} must be at least {least}; {fix}.")
    if number > LIMIT:
        raise ConfigError(f"{where}: {field} must be at most 2**63 - 1; give a smaller number.")
    return number


def check_float(value: object, where: object) -> float:
    """A finite float of 0 or more, such as a learning rate."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    number = cast(float, value)  # compared before it is converted: a huge int would overflow
    if is_number and 0 <= number <= LIMIT:
        return float(number)
    raise ConfigError(
        f"{where}: {field_name(where)} must be a finite number of 0 or more, such as 3e-4."
    )


def check_bool(value: object, where: object) -> bool:
    """True or False, and nothing that is merely truthy."""
    if not isinstance(value, bool):
        raise ConfigError(f"{where}: {field_name(where)} is a switch; use True or False.")
    return value


def name(value: object, where: object) -> str:
    """Text that is not blank."""
    if not isinstance(value, str) or not value.strip():
        raise ConfigError(
            f"{where}: {short_repr(value)} is not a name; use text that is not empty."
        )
    return value


def at_least(least: int, fix: str = "") -> Check[int]:
    """Make a check for a whole number with a lower bound.

    Args:
        least: The smallest number that is allowed.
        fix: What the error advises for a smaller one, in place of "give `least` or more".

    Returns:
        A function `check(value, where)`, which returns an int or raises a ConfigError.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> check = kit.at_least(1)
        >>> check(1e3, kit.Where("fit", "epochs", 1e3))
        1000
    """

    def check(value: object, where: object) -> int:
        return check_int(value, where, least, fix=fix)

    return check


def one_of(*options: str) -> Check[str]:
    """A check for one of these strings."""

    def check(value: object, where: object) -> str:
        if not isinstance(value, str) or value not in options:
            raise ConfigError(
                f"{where}: {field_name(where)} is not a known choice; {choices(value, options)}"
            )
        return value

    return check


def instance(expected: type[V]) -> Check[V]:
    """A check for an instance of one of stepcalc's classes."""

    def check(value: object, where: object) -> V:
        if not isinstance(value, expected):
            raise ConfigError(
                f"{where}: {short_repr(value)} is not a {expected.__name__}; "
                f"build one with sc.{expected.__name__}(...)."
            )
        return value

    return check


def sequence_of(check_item: Check[V]) -> Check[tuple[V, ...]]:
    """A check for a list or a tuple, which it returns as a tuple."""

    def check(value: object, where: object) -> tuple[V, ...]:
        if not isinstance(value, (list, tuple)):
            raise ConfigError(f"{where}: {field_name(where)} must be a list; put it in [brackets].")
        return tuple(check_item(item, where) for item in value)

    return check


def mapping_of(check_key: Check[K], check_item: Check[V]) -> Check[FrozenMap[K, V]]:
    """A check for a mapping, which it returns as a FrozenMap."""

    def check(value: object, where: object) -> FrozenMap[K, V]:
        if not isinstance(value, Mapping):
            raise ConfigError(
                f"{where}: {field_name(where)} must be a mapping; write it as {{key: value}}."
            )
        items = {}
        for key, item in value.items():
            standard_key = check_key(key, where)
            items[standard_key] = check_item(item, where)
        if len(items) < len(value):  # such as "1k updates" and "1000 updates"
            raise ConfigError(f"{where}: two keys mean the same; remove one.")
        return FrozenMap(items)

    return check
