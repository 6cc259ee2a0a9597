"""Checked attrs fields, whose errors name the class, the field, the value and the fix."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Mapping, TypeVar

import attrs

from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.points import LIMIT

K = TypeVar("K")
V = TypeVar("V")


class FrozenMap(Mapping[K, V]):
    """An immutable, hashable mapping. Order counts between two of them, as it does between OrderedDicts."""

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
        if isinstance(other, FrozenMap):
            return list(self._items.items()) == list(other._items.items())
        return self._items == other

    def __hash__(self) -> int:
        return hash(tuple(self._items.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._items,)

    def __repr__(self) -> str:
        return repr(self._items)


def checked(
    check: Callable[[Any, Any], Any], default: Any = attrs.NOTHING, *, positional: bool = False
) -> Any:
    """A field that passes through `check(value, where)`. None is let through if it is the default."""
    return attrs.field(default=default, kw_only=not positional, metadata={"check": check})


def run_checks(value: Any) -> None:
    """Put each checked field of a frozen value into its standard form, or raise."""
    for field in attrs.fields(type(value)):
        given, check = getattr(value, field.name), field.metadata.get("check")
        if check and not (given is None and field.default is None):
            object.__setattr__(
                value, field.name, check(given, Where(type(value).__name__, field.name, given))
            )


class Where:
    """`Batch(accumulation=0)`, written out only if an error needs it."""

    __slots__ = ("field", "owner", "value")

    def __init__(self, owner: str, field: str, value: object) -> None:
        self.owner, self.field, self.value = owner, field, value

    def __str__(self) -> str:
        return f"{self.owner}({self.field}={short_repr(self.value)})"


def field_name(where: object) -> str:
    return where.field if isinstance(where, Where) else "it"


def check_int(value: object, where: object, least: int = 1, fix: str = "") -> int:
    """An int from any integer type, or from a float such as 1e6 that is exactly one."""
    name = field_name(where)
    is_whole = isinstance(value, numbers.Integral) or (
        isinstance(value, float) and value.is_integer()
    )
    if isinstance(value, bool) or not is_whole:
        raise ConfigError(
            f"{where}: {name} must be a whole number, with no unit; give an int of {least} or more."
        )
    number = int(value)  # type: ignore[call-overload]
    if number < least:
        raise ConfigError(
            f"{where}: {name} must be at least {least}; {fix or f'give {least} or more'}."
        )
    if number > LIMIT:
        raise ConfigError(f"{where}: {name} must be at most 2**63 - 1; give a smaller number.")
    return int(number)


def at_least(least: int, fix: str = "") -> Callable[[object, object], int]:
    return lambda value, where: check_int(value, where, least, fix)


def check_float(value: object, where: object) -> float:
    """A finite float of 0 or more, such as a learning rate."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and 0 <= value <= LIMIT:  # type: ignore[operator]
        return float(value)
    raise ConfigError(
        f"{where}: {field_name(where)} must be a finite number of 0 or more, such as 3e-4."
    )


def one_of(*options: str) -> Callable[[object, object], str]:
    def check(value: object, where: object) -> str:
        if not isinstance(value, str) or value not in options:
            raise ConfigError(
                f"{where}: {field_name(where)} is not a known choice; {choices(value, options)}"
            )
        return value

    return check


def check_bool(value: object, where: object) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{where}: {field_name(where)} is a switch; use True or False.")
    return value


def instance(kind: type[V]) -> Callable[[object, object], V]:
    def check(value: object, where: object) -> V:
        if not isinstance(value, kind):
            raise ConfigError(
                f"{where}: {short_repr(value)} is not a {kind.__name__}; build one with sc.{kind.__name__}(...)."
            )
        return value

    return check


def sequence_of(check: Callable[[Any, Any], V]) -> Callable[[object, object], tuple[V, ...]]:
    def each(value: object, where: object) -> tuple[V, ...]:
        if not isinstance(value, (list, tuple)):
            raise ConfigError(f"{where}: {field_name(where)} must be a list; put it in [brackets].")
        return tuple(check(item, where) for item in value)

    return each


def mapping_of(
    key: Callable[[Any, Any], K], item: Callable[[Any, Any], V]
) -> Callable[[Any, Any], FrozenMap[K, V]]:
    def each(value: object, where: object) -> FrozenMap[K, V]:
        if not isinstance(value, Mapping):
            raise ConfigError(
                f"{where}: {field_name(where)} must be a mapping; write it as {{key: value}}."
            )
        found = FrozenMap((key(k, where), item(v, where)) for k, v in value.items())
        if len(found) < len(value):
            raise ConfigError(f"{where}: two keys mean the same; remove one.")
        return found

    return each


def name(value: object, where: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ConfigError(
            f"{where}: {short_repr(value)} is not a name; use text that is not empty."
        )
    return value
