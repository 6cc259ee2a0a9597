"""A script as an outline for the grammar, in which a number stands for each word.

tree-sitter-bash reads statements well, but misreads some ordinary words: it cuts `$a-$b/c` in two,
and a line that is continued inside a word. So words and redirections are read here, and the
grammar is given only `if w0 w1; then w2; fi`.
"""

from __future__ import annotations

import re
from typing import NamedTuple

import attrs

from stepcalc._config.shell.words import PLACEHOLDER, Scanner, Text, Word, plain_text

_BLANKS = re.compile(r"(?:[ \t]|\\\n|\\\Z)+|#.*")
_OPERATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|[;&|()]")
_REDIRECTION = re.compile(r"([0-9]?)(<<<|<<-?|&>>?|>[>&|]?|<[&>]?)(?!\()")
_CONDITION_OPERATOR = re.compile(r"&&|\|\||[()<>|&;]")
_CONDITION_START = re.compile(r"\[\[(?=\s)")
_ARRAY_START = re.compile(r"[A-Za-z_][A-Za-z0-9_]*\+?=(?=\()")
_LINE = re.compile(r"(.*)(\n|\Z)")

_BEFORE_COMMAND = {"if", "then", "elif", "else", "while", "until", "do", "{", "!"}
_AFTER_COMMAND = {"fi", "done", "esac", "}", ")"}
_BEFORE_NAME = {"for", "select", "case", "function"}
_KEYWORDS = _BEFORE_COMMAND | _AFTER_COMMAND | _BEFORE_NAME


@attrs.define
class Redirection:
    operator: str  # such as ">" or "<<"; that of another stream than the usual has its number
    word: Word  # a file's name, or the text that is fed in


@attrs.define(kw_only=True)
class Token:
    """A word. `((...))`, `[[...]]` and `name=(...)` each count as one, and have `inner` words."""

    line: int
    word: Word = ()
    bracket: str = ""  # "((", "[[" or "("
    inner: tuple[Word, ...] = ()
    redirections: list[Redirection] = attrs.field(factory=list)  # those that follow it


class Outline(NamedTuple):
    text: str
    tokens: list[Token]  # `w7` in the text is tokens[7]
    lines: list[int]  # for each line of the text, the script's line where it starts


class _HereDocument(NamedTuple):
    redirection: Redirection
    strips_tabs: bool


def outline(text: str, first_line: int = 1) -> Outline:
    return _Outliner(Scanner(text, first_line)).read()


class _Outliner:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.items = ["\n", "\n"]  # so that there are always two to look back at
        self.tokens: list[Token] = []
        self.lines = [scanner.line()] * 3
        self.here_documents: list[_HereDocument] = []

    def read(self) -> Outline:
        while not self.scanner.at_end():
            if not self.scanner.take(_BLANKS):
                self._read_item()
        return Outline(" ".join([*self.items, "\n"]), self.tokens, self.lines)

    def _read_item(self) -> None:
        scanner = self.scanner
        line = scanner.line()
        if scanner.skip("\n"):
            self._read_here_documents()
            self.items.append("\n")
            self.lines.append(scanner.line())
            return
        expression = scanner.arithmetic() if scanner.at("((") else None
        if expression is not None:
            self._add(Token(line=line, bracket="((", inner=(expression,)))
        elif not self._follows_word() and scanner.take(_CONDITION_START):
            self._add(Token(line=line, bracket="[[", inner=self._words_until("]]")))
        elif scanner.peek(_REDIRECTION) and not scanner.peek(PLACEHOLDER):
            self._read_redirection()
        else:
            self._read_operator_or_word(line)

    def _read_operator_or_word(self, line: int) -> None:
        scanner = self.scanner
        operator = scanner.take(_OPERATOR)
        if operator:
            self.items.append(operator[0])
            return
        array = scanner.take(_ARRAY_START)
        if array:
            scanner.skip("(")
            inner = self._words_until(")")
            self._add(Token(line=line, word=(Text(array[0]),), bracket="(", inner=inner))
            return
        word = scanner.word()
        text = plain_text(word)
        if text and self._is_keyword(text):
            if text == "do" and self._follows_word():  # as in `for ((...)) do`
                self.items.append(";")
            self.items.append(text)
        else:
            self._add(Token(line=line, word=word))

    def _add(self, token: Token) -> None:
        self.items.append(f"w{len(self.tokens)}")
        self.tokens.append(token)

    def _follows_word(self) -> bool:
        return self.items[-1][-1].isdigit()

    def _is_keyword(self, text: str) -> bool:
        before_last, last = self.items[-2:]
        if before_last in _BEFORE_NAME:
            return text in ("in", "do", "{")
        if last == "in":
            return text == "esac" and self.items[-3] == "case"
        if self._follows_word():
            return text in ("then", "do") and self.tokens[-1].bracket in ("((", "[[")
        return text in _KEYWORDS and last not in _BEFORE_NAME

    def _words_until(self, closing: str) -> tuple[Word, ...]:
        scanner = self.scanner
        start = scanner.position
        words: list[Word] = []
        while not scanner.skip(closing):
            if scanner.at_end():
                raise scanner.left_open("an array" if closing == ")" else "[[", start)
            if scanner.take(_BLANKS) or scanner.skip("\n"):
                continue
            operator = None if scanner.peek(PLACEHOLDER) else scanner.take(_CONDITION_OPERATOR)
            words.append((Text(operator[0]),) if operator else scanner.word())
        return tuple(words)

    def _read_redirection(self) -> None:
        scanner = self.scanner
        match = scanner.take(_REDIRECTION)
        assert match is not None
        stream, operator = match.groups()
        scanner.take(_BLANKS)
        redirection = Redirection(stream.strip("01") + operator, scanner.word())
        if operator in ("<<", "<<-"):
            redirection.operator = "<<"
            self.here_documents.append(_HereDocument(redirection, operator == "<<-"))
        if self.items[-1] in _AFTER_COMMAND:
            return
        if not self._follows_word():  # it comes first, so an empty word has to carry it
            self._add(Token(line=scanner.line()))
        self.tokens[-1].redirections.append(redirection)

    def _read_here_documents(self) -> None:
        for redirection, strips_tabs in self.here_documents:
            texts = [part for part in redirection.word if isinstance(part, Text)]
            delimiter = "".join(part.text for part in texts)
            first_line = self.scanner.line()
            body = self._lines_until(delimiter, strips_tabs)
            if any(part.quoted for part in texts):
                redirection.word = (Text(body, quoted=True),)
            else:
                redirection.word = Scanner(body, first_line).here_document()
        self.here_documents.clear()

    def _lines_until(self, delimiter: str, strips_tabs: bool) -> str:
        lines = []
        while not self.scanner.at_end():
            match = self.scanner.take(_LINE)
            assert match is not None
            line = match[1].lstrip("\t") if strips_tabs else match[1]
            if line == delimiter:
                break
            lines.append(line + "\n")
        return "".join(lines)
