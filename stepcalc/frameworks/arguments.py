"""A framework's arguments as users have them: with defaults, old spellings and keys that do not matter."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Iterator
from typing import Any, Mapping

import attrs

from stepcalc.errors import ConfigError, brief
from stepcalc.model.fields import FrozenMap, Where
from stepcalc.planning.origin import Row


@attrs.frozen
class Option:
    """An argument that can affect the schedule. `check(value, where)` returns its hashable, standard form."""

    default: Any
    check: Callable[[Any, Any], Any]


@attrs.frozen
class Arguments(Mapping[str, Any]):
    """One group's checked values. `given` maps each that is no default to the name that the user wrote."""

    group: str
    checked: FrozenMap[str, Any]
    given: FrozenMap[str, str]

    def __getitem__(self, name: str) -> Any:
        return self.checked[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.checked)

    def __len__(self) -> int:
        return len(self.checked)

    def spelling(self, name: str) -> str:
        """The name to use in a message or a fix."""
        return self.given.get(name, name)

    def written(self) -> dict[str, Any]:
        """What the user gave, ready to be overridden and read again."""
        return {spelling: self.checked[name] for name, spelling in self.given.items()}

    def rows(self, *defaults: str) -> Iterator[Row]:
        """For `explain()`: every given value, and those of `defaults` that were not given."""
        for name, value in self.checked.items():
            if name in self.given or name in defaults:
                source = (
                    "default"
                    if name not in self.given
                    else "given"
                    if self.given[name] == name
                    else f"given as {self.given[name]}"
                )
                yield f"{self.group}.{name}", f"{value!r} ({source})"


def read(
    group: str,
    given: object,
    options: Mapping[str, Option],
    *,
    renamed: Mapping[str, str] = FrozenMap(),
    harmless: Collection[str] = (),
) -> Arguments:
    """Check a mapping against the options. None, for the mapping or in it, means not given.

    `renamed` maps old spellings to today's. Any other unknown key is ignored, unless it is a near
    miss of an option; `harmless` lists the framework's real arguments that look like one.
    """
    if given is not None and not isinstance(given, Mapping):
        raise ConfigError(f"{group}={brief(given)}: that is not a mapping; give the arguments as {{'name': value}}.")
    values = {name: option.default for name, option in options.items()}
    spellings: dict[str, str] = {}
    for key, value in (given or {}).items():
        name = renamed.get(key, key)
        if name not in options:
            near = difflib.get_close_matches(str(key).lower(), [*options, *renamed], n=1, cutoff=0.85)
            if near and key not in harmless:
                raise ConfigError(
                    f"{Where(group, str(key), value)}: there is no such argument; did you mean {near[0]!r}?"
                )
        elif value is not None:
            value = options[name].check(value, Where(group, key, value))
            if name in spellings and value != values[name]:
                raise ConfigError(f"{Where(group, key, value)}: {spellings[name]} says otherwise; keep only {name}.")
            values[name], spellings[name] = value, key
    return Arguments(group, FrozenMap(values), FrozenMap(spellings))
