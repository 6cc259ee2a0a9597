"""One shell word, parted into its text, its quotes and its expansions."""

from __future__ import annotations

import re
from typing import NamedTuple, Tuple, Union

from stepcalc.errors import ConfigError

WORD_END = " \t\n;&|()<>"

# What a template leaves for its reader to fill in, such as <path to data>.
PLACEHOLDER = re.compile(r"<[A-Za-z](?:[^<>\n;&|]{0,200}[^<>\s;&|\d])?>")

_BARE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-]")
_BRACED_NAME = re.compile(r"([#!](?=[\w@*]))?([A-Za-z_][A-Za-z0-9_]*|[0-9]+|[@*#?$!-])")
_OPERATOR = re.compile(r":?[-=?+]|##?|%%?|/[/#%]?|\^\^?|,,?|:")
_PLAIN_TEXT = re.compile(r"[\w.,=+-]+")
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*)`", re.DOTALL)
_ANSI_QUOTE = re.compile(r"\$'((?:[^'\\]|\\.)*)'", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}


class Text(NamedTuple):
    text: str
    quoted: bool = False


class Parameter(NamedTuple):
    """`$name`, or `${<prefix>name[subscript]<operator><operands>}`."""

    name: str
    quoted: bool
    prefix: str = ""
    subscript: Word | None = None
    operator: str = ""
    operands: tuple[Word, ...] = ()


class Arithmetic(NamedTuple):
    expression: Word
    quoted: bool


class Opaque(NamedTuple):
    """A part that only running could tell, such as a command's output."""

    source: str


Part = Union[Text, Parameter, Arithmetic, Opaque]
Word = Tuple[Part, ...]


def plain_text(word: Word) -> str | None:
    """The word's text, if it has no quotes and no expansions."""
    if len(word) == 1 and isinstance(word[0], Text) and not word[0].quoted:
        return word[0].text
    return None


def unescape(text: str) -> str:
    """Read the common backslash escapes, as `$'...'` and printf do."""
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), text)


class Scanner:
    """Reads words from a place in a script's text."""

    def __init__(self, text: str, first_line: int = 1) -> None:
        self.text = text
        self.position = 0
        self._line = first_line
        self._line_position = 0

    def line(self) -> int:
        self._line += self.text.count("\n", self._line_position, self.position)
        self._line_position = max(self._line_position, self.position)
        return self._line

    def at(self, *texts: str) -> bool:
        return self.text.startswith(texts, self.position)

    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def skip(self, text: str) -> bool:
        found = self.at(text)
        if found:
            self.position += len(text)
        return found

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.position)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = self.peek(pattern)
        if match:
            self.position = match.end()
        return match

    def left_open(self, opening: str, start: int) -> ConfigError:
        line = self.line() - self.text.count("\n", start, self._line_position)
        return ConfigError(f"line {line} opens {opening} and never closes it; check its quotes.")

    def word(self, stops: str = WORD_END, quoted: bool = False) -> Word:
        """Read up to the first of `stops` that is not quoted."""
        parts: list[Part] = []
        while not self.at_end():
            if self.text[self.position] in stops and not self._at_angled_part(stops):
                break
            parts += self._parts(stops, quoted)
        return _joined(parts)

    def here_document(self) -> Word:
        """Read all the text as a here-document, where quotes are plain characters."""
        parts: list[Part] = []
        while not self.at_end():
            if self.at('"', '\\"'):
                parts.append(Text(self._character(), quoted=True))
            else:
                parts += self._parts(stops="", quoted=True)
        return _joined(parts)

    def arithmetic(self) -> Word | None:
        """Read `((...))`. None, with nothing read, if those are two subshells."""
        start = self.position
        self.position += 2
        expression = self._balanced("(", ")", start)
        if self.skip(")"):
            return expression
        self.position = start
        return None

    def _at_angled_part(self, stops: str) -> bool:
        return stops == WORD_END and (self.at("<(", ">(") or bool(self.peek(PLACEHOLDER)))

    def _character(self) -> str:
        self.position += 1
        return self.text[self.position - 1 : self.position]

    def _parts(self, stops: str, quoted: bool) -> list[Part]:
        start = self.position
        plain = self.take(_PLAIN_TEXT)
        if plain:
            return [Text(plain[0], quoted)]
        if self._at_angled_part(stops):
            if not self.take(PLACEHOLDER):
                self.position += 2
                self._skip_commands(start)
            return [Opaque(self.text[start : self.position])]
        if self.at("$"):
            return self._dollar(quoted)
        if self.at("`"):
            return self._backticks()

        character = self._character()
        if character == "\\":
            return self._escaped(stops, quoted)
        if character == '"':
            inner = self.word('"', quoted=True)
            if not self.skip('"'):
                raise self.left_open('"', start)
            return list(inner) or [Text("", quoted=True)]
        if character == "'" and not quoted:
            end = self.text.find("'", self.position)
            if end < 0:
                raise self.left_open("'", start)
            self.position = end + 1
            return [Text(self.text[start + 1 : end], quoted=True)]
        return [Text(character, quoted)]

    def _escaped(self, stops: str, quoted: bool) -> list[Part]:
        character = self._character()
        if character in ("\n", ""):
            return []
        if quoted and character not in f'$`"\\{stops}':
            return [Text("\\" + character, quoted=True)]
        return [Text(character, quoted=True)]

    def _backticks(self) -> list[Part]:
        match = self.take(_BACKTICKS)
        if match is None:
            raise self.left_open("`", self.position)
        is_comment = match[1].lstrip().startswith("#") and "\n" not in match[1]
        return [] if is_comment else [Opaque(match[0])]

    def _dollar(self, quoted: bool) -> list[Part]:
        start = self.position
        ansi = None if quoted else self.take(_ANSI_QUOTE)
        if ansi:
            return [Text(unescape(ansi[1]), quoted=True)]
        self.position += 1
        expression = self.arithmetic() if self.at("((") else None
        if expression is not None:
            return [Arithmetic(expression, quoted)]
        if self.skip("["):
            return [Arithmetic(self._balanced("[", "]", start), quoted)]
        if self.skip("("):
            self._skip_commands(start)
            return [Opaque(self.text[start : self.position])]
        if self.skip("{"):
            return [self._braced(start, quoted)]
        name = self.take(_BARE_NAME)
        if name:
            return [Parameter(name[0], quoted)]
        return [] if self.at('"') and not quoted else [Text("$", quoted)]

    def _braced(self, start: int, quoted: bool) -> Part:
        name = self.take(_BRACED_NAME)
        subscript = self._balanced("[", "]", start) if self.skip("[") else None
        operator = self.take(_OPERATOR)
        operands = self._operands(operator[0], quoted) if operator else ()
        rest = self.word("}")
        if not self.skip("}"):
            raise self.left_open("${", start)
        if name is None or rest:
            return Opaque(self.text[start : self.position])
        return Parameter(
            name=name[2],
            quoted=quoted,
            prefix=name[1] or "",
            subscript=subscript,
            operator=operator[0] if operator else "",
            operands=operands,
        )

    def _operands(self, operator: str, quoted: bool) -> tuple[Word, ...]:
        if operator[-1] in "-=?+":
            return (self.word("}", quoted),)
        separator = operator[0] if operator[0] in "/:" else ""
        first = self.word("}" + separator)
        if separator and self.skip(separator):
            return first, self.word("}")
        return (first,)

    def _balanced(self, opening: str, closing: str, start: int) -> Word:
        """Read up to the bracket that closes one already read, and pass it."""
        parts: list[Part] = []
        depth = 1
        while True:
            parts += self.word(opening + closing)
            if self.at_end():
                raise self.left_open(opening, start)
            bracket = self._character()
            depth += 1 if bracket == opening else -1
            if depth == 0:
                return _joined(parts)
            parts.append(Text(bracket))

    def _skip_commands(self, start: int) -> None:
        """Pass the rest of `$(...)`."""
        depth = 1
        while depth:
            if self.at_end():
                raise self.left_open("$(", start)
            if self.at("#"):
                line_end = self.text.find("\n", self.position)
                self.position = len(self.text) if line_end < 0 else line_end
            elif self.text[self.position] in WORD_END:
                depth += {"(": 1, ")": -1}.get(self._character(), 0)
            else:
                self.word()


def _joined(parts: list[Part]) -> Word:
    """With each run of like texts as one."""
    joined: list[Part] = []
    run: list[str] = []
    for part, following in zip(parts, [*parts[1:], None]):
        if not isinstance(part, Text):
            joined.append(part)
            continue
        run.append(part.text)
        if not (isinstance(following, Text) and following.quoted == part.quoted):
            joined.append(Text("".join(run), part.quoted))
            run = []
    return tuple(joined)
