"""The parts of a script's values that only running could tell, and the limits on its expansion.

Each gap is one private-use character in an ordinary string. So it passes unharmed through joining,
splitting into words and `eval`, and only a step that looks inside a value has to know of it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from stepcalc._config.unknown import Unknown
from stepcalc.errors import ConfigError

MAX_STEPS = 200_000  # statements, words and the like
MAX_CHARACTERS = 10_000_000  # that all expansions together may come to

_FIRST_GAP = 0xF0000
_MAX_GAPS = 0x10000
_GAP = re.compile("[\U000f0000-\U000fffff]")
_MAX_SOURCE_SHOWN = 40


class Gap(NamedTuple):
    source: str  # as the script has it, such as "$OUT"
    variables: tuple[str, ...]  # what --env could fix


class Undecided(NamedTuple):
    """The outcome of a test that only running could tell."""

    variables: tuple[str, ...] = ()
    if_unset: bool | None = None  # for a test of whether its one variable is empty


class Gaps:
    def __init__(self) -> None:
        self._characters: dict[Gap, str] = {}
        self._gaps: dict[str, Gap] = {}

    def add(self, source: str, variables: Iterable[str] = ()) -> str:
        """The character that stands for this gap."""
        source = " ".join(self.reveal(source[:_MAX_SOURCE_SHOWN]).split())
        gap = Gap(source, tuple(dict.fromkeys(variables)))
        if gap not in self._characters:
            if len(self._gaps) >= _MAX_GAPS:
                raise too_large()
            character = chr(_FIRST_GAP + len(self._gaps))
            self._characters[gap] = character
            self._gaps[character] = gap
        return self._characters[gap]

    def of_variable(self, name: str) -> str:
        return self.add(f"${name}", [name])

    def variables(self, *texts: str) -> tuple[str, ...]:
        """The variables behind the gaps in these texts."""
        characters = dict.fromkeys(_GAP.findall("".join(texts)))
        names = (name for character in characters for name in self._gaps[character].variables)
        return tuple(dict.fromkeys(names))

    def conceal(self, text: str) -> str:
        """A text from outside this script, where an Unknown becomes a gap."""
        if isinstance(text, Unknown):
            return self.add(without_gaps(text), text.variables)
        return without_gaps(text)

    def reveal(self, text: str) -> str:
        """The text as others see it: an Unknown if it has a gap."""
        if not has_gap(text):
            return text
        shown = _GAP.sub(lambda match: self._gaps[match[0]].source, text)
        return Unknown(shown, self.variables(text), is_whole=is_gap(text))


def has_gap(*texts: str) -> bool:
    return any(_GAP.search(text) for text in texts)


def is_gap(text: str) -> bool:
    """Whether nothing at all is known of a text, not even how many words it is."""
    return bool(text) and not _GAP.sub("", text)


def without_gaps(text: str) -> str:
    """Text from outside, with nothing in it that would pass for a gap."""
    return _GAP.sub("\ufffd", text)


class Budget:
    """What a script may still cost. A few lines can expand without end, as YAML aliases can."""

    def __init__(self) -> None:
        self._steps = MAX_STEPS
        self._characters = MAX_CHARACTERS

    def spend(self, steps: int = 1, characters: int = 0) -> None:
        self._steps -= steps
        self._characters -= characters
        if self._steps < 0 or self._characters < 0:
            raise too_large()


def too_large() -> ConfigError:
    return ConfigError(
        f"it expands past the limit of {MAX_STEPS:,} steps or {MAX_CHARACTERS:,} characters; "
        "give its training command after -- instead."
    )
