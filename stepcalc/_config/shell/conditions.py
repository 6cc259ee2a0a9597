"""The tests `[ ... ]` and `[[ ... ]]`, as true, false or undecided."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from typing import Union

from stepcalc._config.shell import patterns
from stepcalc._config.shell.arithmetic import calculate
from stepcalc._config.shell.expansion import Expander
from stepcalc._config.shell.gaps import Undecided, has_gap, is_gap
from stepcalc._config.shell.words import Text, Word, plain_text

Status = Union[bool, Undecided]

_NUMERIC = {
    "-eq": operator.eq, "-ne": operator.ne, "-lt": operator.lt,
    "-le": operator.le, "-gt": operator.gt, "-ge": operator.ge,
}  # fmt: skip
_BINARY = {*_NUMERIC, "=", "==", "!=", "<", ">", "=~", "-nt", "-ot", "-ef"}
_INTEGER = re.compile(r"\s*[-+]?[0-9]{1,18}\s*")


def negate(status: Status) -> Status:
    if isinstance(status, bool):
        return not status
    if status.if_unset is None:
        return status
    return status._replace(if_unset=not status.if_unset)


def combine(left: Status, right: Status, decisive: bool) -> Status:
    """`left || right` if `decisive` is True, and `left && right` if it is False."""
    if left is decisive or right is decisive:
        return decisive
    if isinstance(left, bool):
        return right
    if isinstance(right, bool):
        return left
    return Undecided(tuple(dict.fromkeys(left.variables + right.variables)))


def match_pattern(text: str, pattern: str, expander: Expander) -> Status:
    if pattern == "*":
        return True
    if has_gap(text, pattern):
        return Undecided(expander.gaps.variables(text, pattern))
    return patterns.matches(text, pattern, expander.budget)


def single_brackets(arguments: Sequence[str], expander: Expander) -> Status:
    """`test` sees its arguments after their expansion."""
    words: list[Word] = [(Text(argument),) for argument in arguments]
    return _Test(words, expander, is_double=False).whole()


def double_brackets(words: Sequence[Word], expander: Expander) -> Status:
    return _Test(words, expander, is_double=True).whole()


class _Test:
    def __init__(self, words: Sequence[Word], expander: Expander, is_double: bool) -> None:
        self.words = list(reversed(words))
        self.expander = expander
        self.is_double = is_double

    def whole(self) -> Status:
        if not self.words:
            return False
        status = self._either()
        return Undecided() if self.words else status

    def _next(self, ahead: int = 0) -> str | None:
        return plain_text(self.words[-1 - ahead]) if ahead < len(self.words) else None

    def _chain(self, symbol: str, decisive: bool, read: Callable[[], Status]) -> Status:
        status = read()
        while self._next() == symbol:
            self.words.pop()
            status = combine(status, read(), decisive)
        return status

    def _either(self) -> Status:
        return self._chain("||" if self.is_double else "-o", True, self._both)

    def _both(self) -> Status:
        return self._chain("&&" if self.is_double else "-a", False, self._term)

    def _term(self) -> Status:
        if not self.words:
            return Undecided()
        first = self._next() or ""
        symbol = self._next(1)
        if symbol in _BINARY and len(self.words) > 2:
            left, _, right = (self.words.pop() for _ in range(3))
            return self._compare(self.expander.text(left), symbol, right)
        word = self.words.pop()
        if first == "!" and self.words:
            return negate(self._term())
        if first == "(" and self.words:
            status = self._either()
            if self._next() != ")":
                return Undecided()
            self.words.pop()
            return status
        if re.fullmatch("-[A-Za-z]", first) and self.words:
            return self._unary(first, self.expander.text(self.words.pop()))
        return self._unary("-n", self.expander.text(word))

    def _unary(self, symbol: str, text: str) -> Status:
        if symbol == "-z":
            return negate(self._unary("-n", text))
        if symbol == "-v":
            return self._is_set(text)
        if symbol != "-n":  # a test of a file
            return Undecided()
        if not is_gap(text):
            return bool(text)
        return Undecided(self.expander.gaps.variables(text), if_unset=False)

    def _is_set(self, name: str) -> Status:
        value = self.expander.variables.get(name)
        if isinstance(value, str) and is_gap(value):
            return self._unary("-n", value)
        return value is not None

    def _compare(self, left: str, symbol: str, right_word: Word) -> Status:
        right = self.expander.text(right_word)
        if symbol in _NUMERIC:
            return self._compare_numbers(left, symbol, right)
        if symbol in ("=", "==", "!="):
            if right:
                pattern = self.expander.pattern(right_word)
                pattern = pattern if self.is_double else patterns.literal(right)
                status = match_pattern(left, pattern, self.expander)
            else:
                status = self._unary("-z", left)
            return negate(status) if symbol == "!=" else status
        return Undecided(self.expander.gaps.variables(left, right))

    def _compare_numbers(self, left: str, symbol: str, right: str) -> Status:
        if self.is_double:
            left = str(calculate(left, self.expander.variables))
            right = str(calculate(right, self.expander.variables))
        if not (_INTEGER.fullmatch(left) and _INTEGER.fullmatch(right)):
            return Undecided(self.expander.gaps.variables(left, right))
        return bool(_NUMERIC[symbol](int(left), int(right)))
