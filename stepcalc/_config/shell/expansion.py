"""From a word as it is written to the words that a program is given."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepcalc._config.shell import patterns
from stepcalc._config.shell.arithmetic import calculate
from stepcalc._config.shell.gaps import has_gap, is_gap
from stepcalc._config.shell.state import Array, as_array
from stepcalc._config.shell.variables import Variables
from stepcalc._config.shell.words import Arithmetic, Opaque, Parameter, Text, Word, plain_text

_BLANKS = " \t\n"
_BRACES = re.compile(
    r"\{(?:(-?[0-9]{1,9})\.\.(-?[0-9]{1,9})(?:\.\.-?([0-9]{1,9}))?|([^{},]*,[^{}]*))\}"
)
_CASES = {"^": str.upper, ",": str.lower}


class _Piece(NamedTuple):
    text: str
    quoted: bool = False
    splits: bool = False  # as the unquoted result of an expansion does
    starts_word: bool = False  # as each item of "${array[@]}" after the first does


def split_text(text: str, separators: str = _BLANKS) -> list[str]:
    """Split at the characters of IFS. A last "" stands for a separator at the end."""
    blanks = "".join(character for character in separators if character in _BLANKS)
    others = "".join(character for character in separators if character not in _BLANKS)
    choices = []
    if others:
        padding = f"[{blanks}]*" if blanks else ""
        choices.append(f"{padding}[{re.escape(others)}]{padding}")
    if blanks:
        choices.append(f"[{blanks}]+")
    return re.split("|".join(choices), text) if choices else [text]


class Expander:
    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.gaps = variables.gaps
        self.budget = variables.budget

    def fields(self, words: Sequence[Word]) -> list[str]:
        """The arguments that these words become. Wildcards stay, as no folder is listed."""
        found = []
        for word in words:
            for variant in self._without_braces(word):
                found += self._split(self._pieces(variant))
        self.budget.spend(len(found))
        return found

    def text(self, word: Word) -> str:
        """The word as one value, as in an assignment."""
        return "".join(" " * piece.starts_word + piece.text for piece in self._pieces(word))

    def pattern(self, word: Word) -> str:
        pieces = self._pieces(word)
        return "".join(patterns.literal(p.text) if p.quoted else p.text for p in pieces)

    def number(self, word: Word) -> int | str:
        return calculate(self.text(word), self.variables)

    def separators(self) -> str:
        value = self.variables.state.values.get("IFS")
        return value if isinstance(value, str) and not has_gap(value) else _BLANKS

    def _without_braces(self, word: Word) -> Iterator[Word]:
        for index, part in enumerate(word):
            match = isinstance(part, Text) and not part.quoted and _BRACES.search(part.text)
            if match:
                for item in _brace_items(match):
                    text = match.string[: match.start()] + item + match.string[match.end() :]
                    self.budget.spend(characters=len(text))
                    yield from self._without_braces((*word[:index], Text(text), *word[index + 1 :]))
                return
        yield word

    def _split(self, pieces: list[_Piece]) -> list[str]:
        separators = self.separators()
        fields: list[str] = []
        is_open = False  # whether the last field may still grow
        for piece in pieces:
            is_open = is_open and not piece.starts_word
            texts = split_text(piece.text, separators) if piece.splits else [piece.text]
            for index, text in enumerate(texts):
                if index:
                    is_open = False
                is_last = index == len(texts) - 1
                is_blank_start = index == 0 and not piece.text[:1].strip(_BLANKS)
                if is_open:
                    fields[-1] += text
                elif text or piece.quoted or not (is_last or is_blank_start):
                    fields.append(text)
                    is_open = True
        return fields

    def _pieces(self, word: Word) -> list[_Piece]:
        pieces = []
        for part in word:
            if isinstance(part, Text):
                pieces.append(_Piece(part.text, part.quoted))
            elif isinstance(part, Opaque):
                pieces.append(_Piece(self.gaps.add(part.source)))
            elif isinstance(part, Arithmetic):
                pieces.append(_Piece(str(self.number(part.expression)), part.quoted))
            else:
                pieces += self._parameter(part)
        self.budget.spend(len(pieces) // 4, sum(len(piece.text) for piece in pieces))
        return pieces

    def _parameter(self, parameter: Parameter) -> list[_Piece]:
        items = self._items(parameter)
        if parameter.prefix == "#":
            items = (self._length(parameter, items),)
        elif parameter.operator.endswith(("-", "=", "+", "?")):
            return self._with_default(parameter, items)
        elif parameter.operator == ":":
            items = self._slice(parameter, items)
        elif parameter.operator:
            items = tuple(self._edit(parameter, item) for item in items)
        return self._item_pieces(parameter, items)

    def _item_pieces(self, parameter: Parameter, items: Array) -> list[_Piece]:
        quoted = parameter.quoted
        if quoted and _selector(parameter) != "@":
            items = (self.separators()[:1].join(items),)
        self.budget.spend(len(items) // 4, sum(map(len, items)))
        return [
            _Piece(item, quoted, splits=not quoted, starts_word=index > 0)
            for index, item in enumerate(items)
        ]

    def _items(self, parameter: Parameter) -> Array:
        """The values that a parameter names: none if it is unset."""
        name = parameter.name
        value = self.variables.get(name)
        items = as_array(value)
        if _selector(parameter) and parameter.prefix == "!":
            return self._keys(name, value)
        if _selector(parameter):
            return items
        if parameter.subscript is not None:
            items = as_array(self._element(name, value, parameter.subscript))
        if parameter.prefix == "!" and items:
            is_name = items[0].isidentifier() or items[0].isdigit()
            items = as_array(self.variables.get(items[0]) if is_name else self._gap(name, items[0]))
        return items[:1]

    def _keys(self, name: str, value: object) -> Array:
        if isinstance(value, dict):
            return tuple(value)
        items = as_array(self.variables.get(name))
        if any(map(is_gap, items)):
            return (self._gap(name, *items),)
        return tuple(map(str, range(len(items))))

    def _element(self, name: str, value: object, subscript: Word) -> str | None:
        if isinstance(value, dict):
            key = self.text(subscript)
            return self._gap(name, key, *value) if has_gap(key, *value) else value.get(key)
        index = self.number(subscript)
        items = as_array(self.variables.get(name))
        if isinstance(index, str):
            return self._gap(name, index)
        return self.variables.item(items, index, f"${name}")

    def _length(self, parameter: Parameter, items: Array) -> str:
        if _selector(parameter):
            return self.variables.count(items, f"${{#{parameter.name}[@]}}")
        text = "".join(items)
        return self._gap(parameter.name, text) if has_gap(text) else str(len(text))

    def _with_default(self, parameter: Parameter, items: Array) -> list[_Piece]:
        name = parameter.name
        kind = parameter.operator[-1]
        (operand,) = parameter.operands
        is_inherited = self.variables.is_inherited(name) and not parameter.prefix
        if kind == "?":
            return self._item_pieces(parameter, items)
        if is_inherited:
            self.variables.defaulted[name] = None
            items = ()

        text = "".join(items)
        if kind == "+" and is_gap(text):  # it may be set or not, and so may what depends on it
            return [_Piece(self._gap(name, text))]
        is_set = bool(text or len(items) > 1) if parameter.operator[0] == ":" else bool(items)
        if is_set != (kind == "+"):
            return self._item_pieces(parameter, items if is_set else ())
        if kind == "=":
            self.variables.set(name, self.text(operand))
            return self._item_pieces(parameter, (self.variables.text(name),))
        pieces = [piece._replace(splits=not piece.quoted) for piece in self._pieces(operand)]
        return pieces or [_Piece("", parameter.quoted)]

    def _slice(self, parameter: Parameter, items: Array) -> Array:
        bounds = [self.number(operand) for operand in parameter.operands]
        numbers = [bound for bound in bounds if isinstance(bound, int)]
        is_array = bool(_selector(parameter))
        is_unknown = any(map(is_gap, items)) if is_array else has_gap(*items)
        if len(numbers) < len(bounds) or is_unknown:
            return (self._gap(parameter.name, *items, *map(str, bounds)),)
        if parameter.name in ("@", "*"):
            items = (self.variables.text("0"), *items)
        if is_array:
            return items[_as_slice(len(items), *numbers)]
        return tuple(item[_as_slice(len(item), *numbers)] for item in items)

    def _edit(self, parameter: Parameter, text: str) -> str:
        operator = parameter.operator
        pattern = self.pattern(parameter.operands[0])
        if has_gap(text, pattern) or (operator[0] in _CASES and pattern):
            return self._gap(parameter.name, text, pattern)
        if operator[0] in _CASES:
            size = len(text) if len(operator) == 2 else 1
            return _CASES[operator[0]](text[:size]) + text[size:]
        if operator[0] == "/":
            replacement = "".join(map(self.text, parameter.operands[1:]))
            return patterns.replace(text, operator, pattern, replacement, self.budget)
        return patterns.trim(text, operator, pattern, self.budget)

    def _gap(self, name: str, *causes: str) -> str:
        return self.gaps.add(f"${name}", self.gaps.variables(*causes))


def _selector(parameter: Parameter) -> str | None:
    """The `@` or `*` of a parameter that names a whole array."""
    text = parameter.name if parameter.subscript is None else plain_text(parameter.subscript)
    return text if text in ("@", "*") else None


def _as_slice(size: int, offset: int, length: int | None = None) -> slice:
    start = offset if offset >= 0 else size + offset
    if start < 0:
        return slice(0, 0)
    if length is None:
        return slice(start, None)
    return slice(start, start + length if length >= 0 else length)


def _brace_items(match: re.Match[str]) -> Iterator[str]:
    first, last, step, choices = match.groups()
    if choices is not None:
        yield from choices.split(",")
        return
    direction = 1 if int(last) >= int(first) else -1
    is_padded = any(re.match("-?0[0-9]", bound) for bound in (first, last))
    width = max(len(first), len(last)) if is_padded else 0
    for number in range(int(first), int(last) + direction, direction * (int(step or 1) or 1)):
        yield str(number).zfill(width)
