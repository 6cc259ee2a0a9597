"""The shell's wildcard patterns, as `case` and `${name%.*}` use them."""

from __future__ import annotations

import fnmatch

from stepcalc._config.shell.gaps import Budget, too_large

_WILDCARDS = "*?["
_MAX_STARS = 6  # on Python 3.8, the time of a match is exponential in them


def literal(text: str) -> str:
    """A pattern that matches just this text."""
    return "".join(f"[{character}]" if character in _WILDCARDS else character for character in text)


def matches(text: str, pattern: str, budget: Budget) -> bool:
    budget.spend(steps=0, characters=(10 + len(text)) * (1 + len(pattern) // 10))
    if pattern.count("*") > _MAX_STARS:
        raise too_large()
    return fnmatch.fnmatchcase(text, pattern.replace("[^", "[!"))


def trim(text: str, operator: str, pattern: str, budget: Budget) -> str:
    """`#` and `%` take the shortest match off the start or the end; doubled, the longest."""
    sizes = range(len(text) + 1)
    for size in reversed(sizes) if len(operator) == 2 else sizes:
        cut = size if operator[0] == "#" else len(text) - size
        start, end = text[:cut], text[cut:]
        removed, kept = (start, end) if operator[0] == "#" else (end, start)
        if matches(removed, pattern, budget):
            return kept
    return text


def replace(text: str, operator: str, pattern: str, replacement: str, budget: Budget) -> str:
    """`/` replaces the first match, `//` each, `/#` one at the start and `/%` one at the end."""
    if operator in ("/#", "/%"):
        kept = trim(text, operator[1] * 2, pattern, budget)
        if kept == text and not matches("", pattern, budget):
            return text
        return replacement + kept if operator == "/#" else kept + replacement
    if not text:
        return replacement if pattern and matches("", pattern, budget) else text

    pieces = []
    start = 0
    while start < len(text):
        end = _match_end(text, start, pattern, budget)
        if end is None:
            pieces.append(text[start])
            start += 1
            continue
        budget.spend(steps=0, characters=len(replacement))
        pieces.append(replacement)
        start = end
        if operator == "/":
            break
    return "".join(pieces) + text[start:]


def _match_end(text: str, start: int, pattern: str, budget: Budget) -> int | None:
    """Where the longest match that begins at `start` ends."""
    last = len(text) if "*" in pattern else min(len(text), start + len(pattern))
    for end in range(last, start, -1):
        if matches(text[start:end], pattern, budget):
            return end
    return None
