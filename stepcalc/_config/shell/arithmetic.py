"""The shell's integer arithmetic, as in `$((128 / MICRO))`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Union

from stepcalc._config.shell.gaps import is_gap
from stepcalc._config.shell.state import as_array
from stepcalc._config.shell.variables import Variables

Number = Union[int, str]  # a str is a gap

_TOKEN = re.compile(
    r"\s*(\*\*|\+\+|--|&&|\|\||<<=?|>>=?|[-+*/%<>=!&|^]=?|[~?:,()\[\]]|[^\s\-+*/%<>=!&|^~?:,()\[\]]+)"
)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LITERAL = re.compile(r"(?:([0-9]{1,2})#|(0[xX])|(0))?([0-9A-Za-z]{1,40})")
_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", "%=", "<<=", ">>=", "&=", "|=", "^=")
_MAX_REFERENCES = 10  # a variable may hold an expression, which names other variables
_WORD_SIZE = 2**64


def _divide(left: int, right: int) -> int:
    """As in C, towards zero."""
    quotient = abs(left) // abs(right)
    return quotient if (left < 0) == (right < 0) else -quotient


def _power(base: int, exponent: int) -> int:
    if exponent < 0:
        raise ValueError
    return pow(base, exponent, _WORD_SIZE)


# From the loosest to the tightest.
_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda left, right: bool(left or right)},
    {"&&": lambda left, right: bool(left and right)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda left, right: left << right % 64, ">>": lambda left, right: left >> right % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda left, right: left - right * _divide(left, right)},
    {"**": _power},
]
_BINARY = {
    symbol: (level, function)
    for level, functions in enumerate(_LEVELS)
    for symbol, function in functions.items()
}


def calculate(expression: str, variables: Variables, references: int = 0) -> Number:
    """The value of an expression whose `$` parts are expanded. What bash refuses is a gap."""
    try:
        return _Calculator(expression, variables, references).whole()
    except (ValueError, ZeroDivisionError):
        return variables.gaps.add(f"$(({expression}))", variables.gaps.variables(expression))


class _Calculator:
    def __init__(self, expression: str, variables: Variables, references: int) -> None:
        self.tokens: list[str] = _TOKEN.findall(expression.rstrip())[::-1]
        self.variables = variables
        self.references = references
        self.is_taken: bool | None = True  # whether bash evaluates this part; None if unknown
        variables.budget.spend(len(self.tokens))

    def whole(self) -> Number:
        if self.references > _MAX_REFERENCES:
            raise ValueError
        value = self._sequence() if self.tokens else 0
        if self.tokens:
            raise ValueError
        return value

    def _next(self, ahead: int = 0) -> str:
        return self.tokens[-1 - ahead] if ahead < len(self.tokens) else ""

    def _skip(self, symbol: str) -> bool:
        found = self._next() == symbol
        if found:
            self.tokens.pop()
        return found

    def _expect(self, symbol: str) -> None:
        if not self._skip(symbol):
            raise ValueError

    def _sequence(self) -> Number:
        value = self._assignment()
        while self._skip(","):
            value = self._assignment()
        return value

    def _assignment(self) -> Number:
        if not (_NAME.fullmatch(self._next()) and self._next(1) in _ASSIGNMENTS):
            return self._choice()
        name = self.tokens.pop()
        symbol = self.tokens.pop()[:-1]
        if not symbol:
            return self._store(name, self._assignment())
        return self._store(name, self._apply(symbol, self._load(name), self._assignment()))

    def _choice(self) -> Number:
        condition = self._binary(0)
        if not self._skip("?"):
            return condition
        is_true = None if isinstance(condition, str) else bool(condition)
        first = self._only_if(is_true, self._sequence)
        self._expect(":")
        second = self._only_if(None if is_true is None else not is_true, self._choice)
        if is_true is None:
            return first if first == second else self._gap(condition, first, second)
        return first if is_true else second

    def _only_if(self, is_taken: bool | None, read: Callable[[], Number]) -> Number:
        before = self.is_taken
        if before is not False and is_taken is not True:
            self.is_taken = is_taken
        value = read()
        self.is_taken = before
        return value

    def _binary(self, min_level: int) -> Number:
        value = self._unary()
        while True:
            if self._next() in ("++", "--"):  # as in `1--2`
                self.tokens += list(self.tokens.pop())
            level = _BINARY.get(self._next(), (-1,))[0]
            if level < min_level:
                return value
            value = self._operate(value, self.tokens.pop(), level)

    def _operate(self, left: Number, symbol: str, level: int) -> Number:
        if symbol not in ("&&", "||"):
            return self._apply(symbol, left, self._binary(level if symbol == "**" else level + 1))
        goes_on = None if isinstance(left, str) else bool(left) == (symbol == "&&")
        right = self._only_if(goes_on, lambda: self._binary(level + 1))
        return int(bool(left)) if goes_on is False else self._apply(symbol, left, right)

    def _unary(self) -> Number:
        symbol = self._next()
        if symbol in ("++", "--") and _NAME.fullmatch(self._next(1)):
            self.tokens.pop()
            name = self.tokens.pop()
            return self._store(name, self._apply(symbol[0], self._load(name), 1))
        if symbol not in ("-", "+", "!", "~", "++", "--"):
            return self._operand()
        self.tokens.pop()
        value = self._unary()
        if symbol == "!":
            return self._apply("==", value, 0)
        if symbol in ("-", "~"):
            return self._apply("-", 0 if symbol == "-" else -1, value)
        return value

    def _operand(self) -> Number:
        if self._skip("("):
            value = self._sequence()
            self._expect(")")
            return value
        token = self.tokens.pop() if self.tokens else ""
        if is_gap(token):
            return token
        if not _NAME.fullmatch(token):
            return _literal(token)
        if self._skip("["):
            return self._element(token)
        value = self._load(token)
        if self._next() in ("++", "--"):
            self._store(token, self._apply(self.tokens.pop()[0], value, 1))
        return value

    def _element(self, name: str) -> Number:
        index = self._sequence()
        self._expect("]")
        items = self.variables.get(name)
        if isinstance(index, str) or isinstance(items, dict):
            return self.variables.gaps.of_variable(name)
        return self._evaluate(self.variables.item(as_array(items), index, f"${name}") or "")

    def _load(self, name: str) -> Number:
        return self._evaluate(self.variables.text(name))

    def _evaluate(self, text: str) -> Number:
        if self.is_taken is False:
            return 0
        return calculate(text, self.variables, self.references + 1)

    def _store(self, name: str, value: Number) -> Number:
        if self.is_taken:
            self.variables.set(name, str(value))
        elif self.is_taken is None:
            self.variables.forget(name)
        return value

    def _apply(self, symbol: str, left: Number, right: Number) -> Number:
        if self.is_taken is False:
            return 0
        if isinstance(left, str) or isinstance(right, str):
            return self._gap(left, right)
        return _wrapped(_BINARY[symbol][1](left, right))

    def _gap(self, *values: Number) -> str:
        gaps = self.variables.gaps
        return gaps.add("$((...))", gaps.variables(*map(str, values)))


def _literal(token: str) -> int:
    match = _LITERAL.fullmatch(token)
    if match is None:
        raise ValueError
    base, is_hexadecimal, is_octal, digits = match.groups()
    if is_hexadecimal:
        return _wrapped(int(digits, 16))
    return _wrapped(int(digits, 8 if is_octal else int(base or 10)))


def _wrapped(number: int) -> int:
    """As a signed 64-bit number."""
    return (number + _WORD_SIZE // 2) % _WORD_SIZE - _WORD_SIZE // 2
