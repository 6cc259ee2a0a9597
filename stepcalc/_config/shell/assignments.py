"""`name=value` in its several forms, and the builtins that set variables."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from stepcalc._config.shell.arithmetic import calculate
from stepcalc._config.shell.expansion import Expander, split_text
from stepcalc._config.shell.gaps import has_gap, is_gap
from stepcalc._config.shell.state import Value, as_array
from stepcalc._config.shell.tokens import Token
from stepcalc._config.shell.words import Text, Word

DECLARATIONS = ("declare", "export", "local", "readonly", "typeset")

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PLAIN = re.compile(r"(\+?)=")
_AFTER_SUBSCRIPT = re.compile(r"\](\+?)=")
_READ_VALUE_FLAGS = "dinNptu"


class Assignment(NamedTuple):
    name: str
    subscript: Word | None
    appends: bool
    value: Word
    items: tuple[Word, ...] | None = None  # of `name=(...)`


def as_assignment(token: Token) -> Assignment | None:
    word = token.word
    if not word or not isinstance(word[0], Text) or word[0].quoted:
        return None
    name = _NAME.match(word[0].text)
    if name is None:
        return None
    assignment = _after_name(name[0], (Text(word[0].text[name.end() :]), *word[1:]))
    if assignment and token.bracket == "(":
        return assignment._replace(items=token.inner)
    return assignment


def _after_name(name: str, word: Word) -> Assignment | None:
    """Read `=value` or `[subscript]=value`."""
    first = word[0] if word else None
    if not isinstance(first, Text) or first.quoted:
        return None
    plain = _PLAIN.match(first.text)
    if plain:
        return Assignment(name, None, bool(plain[1]), (Text(first.text[plain.end() :]), *word[1:]))
    if not first.text.startswith("["):
        return None
    word = (Text(first.text[1:]), *word[1:])
    for index, part in enumerate(word):
        match = isinstance(part, Text) and not part.quoted and _AFTER_SUBSCRIPT.search(part.text)
        if match:
            subscript = (*word[:index], Text(match.string[: match.start()]))
            value = (Text(match.string[match.end() :]), *word[index + 1 :])
            return Assignment(name, subscript, bool(match[1]), value)
    return None


class Assigner:
    def __init__(self, expander: Expander) -> None:
        self.expander = expander
        self.variables = expander.variables

    def assign(self, assignment: Assignment) -> None:
        self.variables.set(assignment.name, self._value(assignment))

    def _value(self, assignment: Assignment) -> Value:
        name = assignment.name
        if assignment.items is not None:
            return self._array(assignment, assignment.items)
        text = self.expander.text(assignment.value)
        old = self._old_value(assignment)
        if assignment.subscript is not None:
            return self._with_element(assignment, old, assignment.subscript, text)
        if isinstance(old, tuple):
            return self._with_element(assignment, old, (Text("0"),), text)

        before = "".join(as_array(old)) if assignment.appends else ""
        self.variables.budget.spend(characters=len(before))
        if name in self.variables.state.integers:
            return str(calculate(f"({before or 0}) + ({text or 0})", self.variables))
        return before + text

    def _old_value(self, assignment: Assignment) -> Value:
        """A script that adds to a variable which it never set expects that to start empty."""
        name = assignment.name
        if not self.variables.is_inherited(name):
            return self.variables.get(name)
        if assignment.appends and assignment.items is None:
            self.variables.defaulted[name] = None
        return None

    def _array(self, assignment: Assignment, words: Sequence[Word]) -> Value:
        old = self._old_value(assignment)
        value: Value = old
        if not assignment.appends:
            value = {} if isinstance(old, dict) else ()
        for word in words:
            keyed = _after_name(assignment.name, word)
            if keyed and keyed.subscript is not None:
                text = self.expander.text(keyed.value)
                value = self._with_element(keyed, value, keyed.subscript, text)
            else:
                value = (*as_array(value), *self.expander.fields([word]))
                self.variables.budget.spend(characters=len(value))
        return () if value is None else value

    def _with_element(
        self, assignment: Assignment, old: Value, subscript: Word, text: str
    ) -> Value:
        items = as_array(old)
        self.variables.budget.spend(characters=len(items) + len(text))
        if isinstance(old, dict):
            key = self.expander.text(subscript)
            return {**old, key: old.get(key, "") + text if assignment.appends else text}
        index = self.expander.number(subscript)
        if isinstance(index, str) or not 0 <= index <= len(items) or any(map(is_gap, items)):
            return self.variables.gaps.of_variable(assignment.name)
        if assignment.appends:
            text = "".join(items[index : index + 1]) + text
            self.variables.budget.spend(characters=len(text))
        return (*items[:index], text, *items[index + 1 :])

    def declare(
        self, builtin: str, tokens: Sequence[Token], hidden: dict[str, Value] | None
    ) -> None:
        """`export`, `local` and the like. `hidden` gathers what a function's locals hide."""
        options = "x" if builtin == "export" else ""
        declared: list[tuple[str, Assignment | None]] = []
        for token in tokens:
            assignment = as_assignment(token)
            if assignment:
                declared.append((assignment.name, self._expanded(assignment)))
                continue
            for field in self.expander.fields([token.word]):
                name, equals, text = field.partition("=")
                if field.startswith("-"):
                    options += field
                elif is_gap(name):  # as in `export $(cat .env)`
                    self.variables.forget_all()
                else:
                    value = Assignment(name, None, False, (Text(text, quoted=True),))
                    declared.append((name, value if equals else None))

        is_local = builtin not in ("export", "readonly") and "g" not in options
        for name, assignment in declared:
            if is_local and hidden is not None and name not in hidden:
                hidden[name] = self.variables.state.values.get(name, INHERITED)
                if not (assignment and assignment.items):
                    self.variables.set(name, None)
            self._declare_one(name, assignment, options)

    def _expanded(self, assignment: Assignment) -> Assignment:
        """A builtin's arguments are all expanded before it sets any."""
        return assignment._replace(value=(Text(self.expander.text(assignment.value), quoted=True),))

    def _declare_one(self, name: str, assignment: Assignment | None, options: str) -> None:
        state = self.variables.state
        if "A" in options and not isinstance(state.values.get(name), dict):
            self.variables.set(name, {})
        elif "a" in options and self.variables.is_inherited(name):
            self.variables.set(name, ())
        if "i" in options:
            state.integers |= {name}
        if assignment:
            self.assign(assignment)
        if "x" in options:
            self.variables.export(name)
        elif "n" in options:  # another name for a variable, which later lines may change
            self.variables.forget(self.variables.text(name))
        if set(options) & set("nlu"):
            self.variables.forget(name)

    def read(self, arguments: Sequence[str], fed_text: str | None) -> None:
        """`read` and `mapfile`. Only an array that is split from known text is known."""
        names = []
        options = ""
        for before, argument in zip(["", *arguments], arguments):
            if argument.startswith("-"):
                options += argument
            elif _NAME.fullmatch(argument):
                takes_value = before.startswith("-") and before[-1] in _READ_VALUE_FLAGS
                if not takes_value or argument == arguments[-1]:
                    names.append(argument)
        is_plain_split = set(options) - set("-r") == {"a"} and len(names) == 1
        if is_plain_split and fed_text is not None and not has_gap(fed_text):
            line = fed_text.partition("\n")[0].strip()
            items = split_text(line, self.expander.separators())
            self.variables.set(names[0], tuple(items if items[-1] else items[:-1]))
            return
        for name in names:
            self.variables.forget(name)


INHERITED: Value = {"": "marks a variable that the script had not set"}
