"""The shell's variables at one point of a script, and what two possible paths agree on."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Dict, Tuple, Union

import attrs

from stepcalc._config.flags import is_flag
from stepcalc._config.shell.gaps import Budget, Gaps, is_gap
from stepcalc._config.shell.syntax import Statement

Array = Tuple[str, ...]
Value = Union[str, Array, Dict[str, str], None]  # None after `unset`; a dict is never changed

_KEY_AND_VALUE = re.compile(r"\+{0,2}[A-Za-z_][\w.]*=")
_STEPS_PER_COPY = 50  # variables that cost as much to copy as a statement does to follow


@attrs.define(kw_only=True)
class State:
    """What one path through the script has set. A variable that it lacks is the environment's."""

    values: dict[str, Value] = attrs.field(factory=dict)
    exported: frozenset[str] = frozenset()
    integers: frozenset[str] = frozenset()
    functions: dict[str, Statement] = attrs.field(factory=dict)
    arguments: Array | None = None  # None for the script's own, if they are not known
    shifts: int = 0  # of the script's own arguments
    files: dict[str, str | None] = attrs.field(factory=dict)  # None if its text is not known
    folders: tuple[str, ...] = ()  # where `cd` has gone, the latest first
    exports_all: bool = False
    has_sourced: bool = False  # so any variable may have been set

    def copy(self, budget: Budget) -> State:
        size = len(self.values) + len(self.functions) + len(self.files)
        budget.spend(1 + size // _STEPS_PER_COPY)
        return attrs.evolve(
            self, values=dict(self.values), functions=dict(self.functions), files=dict(self.files)
        )


def as_array(value: Value) -> Array:
    if value is None:
        return ()
    if isinstance(value, dict):
        return tuple(value.values())
    return (value,) if isinstance(value, str) else value


def merge_states(
    first: State, second: State, gaps: Gaps, budget: Budget, deciders: Sequence[str] = ()
) -> State:
    """What holds after either path. `deciders` are the variables that choose between them."""
    merged = first.copy(budget)
    for name in {**first.values, **second.values}:
        if name in first.values and first.values[name] == second.values.get(name, False):
            continue
        # $1 and the like say less than the name that the script gives them.
        gap = gaps.add(f"${name}", [item for item in deciders if item.isidentifier()] or [name])
        sides = [state.values.get(name, gaps.of_variable(name)) for state in (first, second)]
        texts = [text for side in sides for text in as_array(side)]
        budget.spend(len(texts), sum(map(len, texts)))
        merged.values[name] = _merge_values(sides[0], sides[1], gap)

    for path in {**first.files, **second.files}:
        if first.files.get(path) != second.files.get(path):
            merged.files[path] = None
    if first.arguments != second.arguments:
        merged.arguments = (gaps.add("$@"),)
    merged.functions.update(second.functions)
    merged.exported |= second.exported
    merged.has_sourced |= second.has_sourced
    return merged


def _merge_values(first: Value, second: Value, gap: str) -> Value:
    """A list of flags keeps what both paths have, so that one optional flag hides no other."""
    if isinstance(first, dict) or isinstance(second, dict):
        return gap
    is_array = isinstance(first, tuple) or isinstance(second, tuple)
    sides = [as_array(value) for value in (first, second)]
    if not is_array:
        sides = [tuple("".join(side).split()) for side in sides]
    if not any(_is_setting(word) for side in sides for word in side):
        return gap

    first_head, first_settings = _settings(sides[0])
    second_head, second_settings = _settings(sides[1])
    if all(map(is_gap, first_head + second_head)):  # each may hold further flags
        words = list(dict.fromkeys(first_head + second_head))
    elif first_head == second_head:
        words = first_head
    else:
        return gap
    for key in {**first_settings, **second_settings}:
        if first_settings.get(key) == second_settings.get(key):
            words += first_settings[key]
        else:
            words.append(f"{key}={gap}")
            words += _further_arguments(key, first_settings, second_settings)
    return tuple(words) if is_array else f" {' '.join(words)} "


def _is_setting(word: str) -> bool:
    return is_flag(word.partition(" ")[0]) or bool(_KEY_AND_VALUE.match(word))


def _settings(words: Array) -> tuple[list[str], dict[str, list[str]]]:
    """The words before the first flag, and each flag's words by its name. The last one wins."""
    head: list[str] = []
    settings: dict[str, list[str]] = {}
    current = head
    for word in words:
        if _is_setting(word):
            key = re.split("[= ]", word)[0]
            settings.pop(key, None)
            current = settings[key] = []
        current.append(word)
    return head, settings


def _further_arguments(key: str, *sides: Mapping[str, list[str]]) -> list[str]:
    """The gaps after a flag's value, which may be other flags and must not be lost with it."""
    return [word for side in sides for word in side.get(key, [])[2:] if is_gap(word)]
