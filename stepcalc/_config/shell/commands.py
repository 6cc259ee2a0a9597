"""What each simple command of a script does, as far as its text tells. Nothing is run."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence

import attrs

from stepcalc._config.flags import is_flag
from stepcalc._config.launchers import SHELLS, Command, IsProgram, Launcher, file_name, unwrap
from stepcalc._config.shell import syntax
from stepcalc._config.shell.assignments import (
    DECLARATIONS,
    INHERITED,
    Assigner,
    Assignment,
    as_assignment,
)
from stepcalc._config.shell.conditions import Status, double_brackets, single_brackets
from stepcalc._config.shell.flow import Flow
from stepcalc._config.shell.gaps import Undecided, has_gap, is_gap
from stepcalc._config.shell.state import State, Value
from stepcalc._config.shell.tokens import Redirection, Token
from stepcalc._config.shell.variables import Variables
from stepcalc._config.shell.words import plain_text, unescape

# Files that prepare Python or the cluster's software, and know nothing of a run.
_SETUP_FILE = re.compile(
    r"activate\w*|(conda|mamba|lmod|modules|setup-env|setvars|set_env)\.sh|"
    r"\.?(bashrc|zshrc|(bash_)?profile)|bash|sh"
)
_SETUP_COMMAND = re.compile(r"conda|mamba|pyenv|modulecmd|spack")
_WRITES = (">", ">|", "&>", ">>", "&>>")


@attrs.define(kw_only=True)
class Found:
    """A command that the script may run.

    Attributes:
        line: Where it starts.
        command: With its words expanded.
        files: Those that the script has written by then. None is a text that is not known.
        folders: Where `cd` has gone.
        lost_flags: Flags on the next lines, which a broken continuation has cut off from it.
    """

    line: int
    command: Command
    files: Mapping[str, str | None]
    folders: tuple[str, ...]
    lost_flags: tuple[str, ...] = ()


class Shell(Flow):
    def __init__(
        self, variables: Variables, is_program: IsProgram, launchers: Sequence[Launcher]
    ) -> None:
        super().__init__(variables)
        self.found: list[Found] = []
        self.setup_files: list[str] = []
        self._assigner = Assigner(self.expander)
        self._is_program = is_program
        self._launchers = tuple(launchers)  # that start this shell
        self._hidden: dict[str, Value] | None = None  # by the locals of the present function
        self._line = 1
        self._fed_text: str | None = None
        self._builtins: dict[str, Callable[[list[str]], Status]] = {
            ":": lambda arguments: True,
            "true": lambda arguments: True,
            "false": lambda arguments: False,
            "echo": lambda arguments: True,
            "[": lambda arguments: single_brackets(arguments[:-1], self.expander),
            "test": lambda arguments: single_brackets(arguments, self.expander),
            "break": lambda arguments: self._leave_loop("break", arguments),
            "continue": lambda arguments: self._leave_loop("continue", arguments),
            "exit": lambda arguments: self._leave("exit", arguments),
            "return": lambda arguments: self._leave("return", arguments),
            "cd": self._cd,
            "pushd": self._cd,
            "eval": self._eval,
            "getopts": self._getopts,
            "let": self._let,
            "printf": self._printf,
            "read": self._read,
            "mapfile": self._read,
            "readarray": self._read,
            "set": self._set,
            "shift": self._shift,
            "source": self._source,
            ".": self._source,
            "unset": self._unset,
        }

    def run_text(self, text: str) -> Status:
        self.variables.budget.spend(steps=10 + len(text) // 10)
        return self.run_block(syntax.parse_script(text, self._line))

    def simple(self, statement: syntax.Simple) -> Status:
        first = statement.tokens[0]
        self._line = first.line
        if first.bracket == "((":
            return self.is_nonzero(self.expander.text(first.inner[0]))
        if first.bracket == "[[":
            return double_brackets(first.inner, self.expander)

        assignments, tokens = _split_assignments(statement.tokens)
        name = plain_text(tokens[0].word) if tokens else None
        if name in DECLARATIONS:
            self._assigner.declare(name, tokens[1:], self._hidden)
            return True
        words = self.expander.fields([token.word for token in tokens])
        if not words:
            return self._assign_all(assignments)

        redirections = [item for token in statement.tokens for item in token.redirections]
        self._fed_text = self._text_fed_by(redirections)
        self._note_writes(words, redirections)
        return self._with_assignments(assignments, lambda: self._command(words))

    def _assign_all(self, assignments: Sequence[Assignment]) -> Status:
        for assignment in assignments:
            self._assigner.assign(assignment)
        texts = [self.variables.text(assignment.name) for assignment in assignments]
        return Undecided() if has_gap(*texts) else True  # as a command's output may have failed

    def _with_assignments(
        self, assignments: Sequence[Assignment], action: Callable[[], Status]
    ) -> Status:
        """Assignments before a command hold for that command alone."""
        if not assignments:
            return action()
        state = self.variables.state
        exported = state.exported
        hidden = {item.name: state.values.get(item.name, INHERITED) for item in assignments}
        for assignment in assignments:
            self._assigner.assign(assignment)
            self.variables.export(assignment.name)
        status = action()
        self._restore(hidden)
        self.variables.state.exported -= set(hidden) - exported
        return status

    def _restore(self, hidden: Mapping[str, Value]) -> None:
        values = self.variables.state.values
        for name, value in hidden.items():
            values[name] = value
            if value is INHERITED:
                del values[name]

    def _command(self, words: list[str]) -> Status:
        name, *arguments = words
        if name in self.variables.state.functions:
            return self._call(self.variables.state.functions[name], arguments)
        if name in self._builtins:
            return self._builtins[name](arguments)
        if name == "time" and arguments and not is_flag(arguments[0]):
            return self._command(arguments)
        if is_flag(name) and self.found:
            self.found[-1].lost_flags += tuple(filter(is_flag, words))
            return False
        self._launch(words)
        if name == "exec" and arguments:
            self.jump("exit", Undecided())
        return Undecided()

    def _call(self, body: syntax.Statement, arguments: list[str]) -> Status:
        outer_arguments = self.variables.state.arguments
        outer_hidden = self._hidden
        self.variables.state.arguments = tuple(arguments)
        hidden: dict[str, Value] = {}
        self._hidden = hidden
        status = self.until_jump("return", lambda: self.run(body))
        self._restore(hidden)
        self._hidden = outer_hidden
        self.variables.state.arguments = outer_arguments
        return status

    # Programs

    def _launch(self, words: list[str]) -> None:
        reveal = self.variables.gaps.reveal
        shown = list(map(reveal, words))
        command = unwrap(shown, self._is_program)
        launchers = (*self._launchers, *command.launchers)
        environment = self.variables.environment()
        if file_name(command.program) in SHELLS:
            arguments = words[len(words) - len(command.arguments) :]
            assigned = [word for word in words if word.partition("=")[0] in command.variables]
            environment.update(word.partition("=")[::2] for word in assigned)
            if self._run_shell(arguments, launchers, environment):
                return

        variables = {name: reveal(value) for name, value in environment.items()}
        state = self.variables.state
        self.variables.budget.spend(len(state.files))
        found = Found(
            line=self._line,
            command=attrs.evolve(
                command, launchers=launchers, variables={**variables, **command.variables}
            ),
            files={path: text and reveal(text) for path, text in state.files.items()},
            folders=state.folders,
        )
        self.found.append(found)

    def _run_shell(
        self, arguments: list[str], launchers: tuple[Launcher, ...], environment: dict[str, str]
    ) -> bool:
        """Follow `sh -c TEXT` or `sh <<EOF`. False if the shell runs a file instead."""
        flags = [index for index, word in enumerate(arguments) if re.fullmatch(r"-\w*c\w*", word)]
        rest = arguments[flags[0] + 1 :] if flags else []
        text = rest[0] if rest else self._fed_text
        if text is None:
            return False

        def run() -> Status:
            outer = self.variables.state
            self.variables.state = State(
                values=dict(environment),
                exported=frozenset(environment),
                functions=outer.functions,
                arguments=tuple(rest[2:]),
                files=outer.files,
                folders=outer.folders,
                has_sourced=outer.has_sourced,
            )
            return self.run_text(text)

        outer_launchers, self._launchers = self._launchers, launchers
        self.in_subshell(run)
        self._launchers = outer_launchers
        return True

    # Files

    def _text_fed_by(self, redirections: Sequence[Redirection]) -> str | None:
        for redirection in reversed(redirections):
            if redirection.operator in ("<<", "<<<"):
                return self.expander.text(redirection.word) + "\n" * (redirection.operator == "<<<")
        return None

    def _note_writes(self, words: list[str], redirections: Sequence[Redirection]) -> None:
        """A file that the script changes is no longer the one on disk."""
        files = self.variables.state.files
        name, *arguments = words
        if name in ("cp", "mv") or (name in ("sed", "yq") and "-i" in [a[:2] for a in arguments]):
            files.update(dict.fromkeys(map(self._path, arguments[-1:])))
        for redirection in redirections:
            if redirection.operator in _WRITES:
                path = self._path(self.expander.text(redirection.word))
                before = files.get(path) if redirection.operator.endswith(">>") else ""
                output = _output(words, self._fed_text)
                files[path] = None if before is None or output is None else before + output
                self.variables.budget.spend(characters=len(files[path] or ""))

    def _path(self, name: str) -> str:
        return os.path.normpath(self.variables.gaps.reveal(name))

    # Builtins

    def _leave_loop(self, keyword: str, arguments: list[str]) -> Status:
        self.jump(keyword, levels=max(1, _small_number(arguments) or 1))
        return True

    def _leave(self, keyword: str, arguments: list[str]) -> Status:
        code = _small_number(arguments)
        self.jump(keyword, Undecided() if code is None else code == 0)
        return True

    def _cd(self, arguments: list[str]) -> Status:
        state = self.variables.state
        if arguments and not has_gap(arguments[-1]):
            folder = os.path.join(*state.folders[:1], os.path.expanduser(arguments[-1]))
            state.folders = (folder, *state.folders[:10])
            self.variables.budget.spend(characters=len(folder))
        return True

    def _eval(self, arguments: list[str]) -> Status:
        text = " ".join(arguments)
        if is_gap(text.strip()):
            source = self.variables.gaps.reveal(text)
            if not _SETUP_COMMAND.search(source):
                self.variables.forget_all()
        return self.run_text(text)

    def _source(self, arguments: list[str]) -> Status:
        path = self.variables.gaps.reveal("".join(arguments[:1]))
        if _SETUP_FILE.fullmatch(file_name(path)):
            self.setup_files.append(file_name(path))
        else:
            self.variables.forget_all()
        return True

    def _getopts(self, arguments: list[str]) -> Status:
        if self.variables.state.arguments is None:
            return Undecided(("#",))
        for name in [*arguments[1:2], "OPTARG"]:
            self.variables.forget(name)
        return Undecided() if self.variables.state.arguments else False

    def _let(self, arguments: list[str]) -> Status:
        statuses = [self.is_nonzero(argument) for argument in arguments]
        return statuses[-1] if statuses else False

    def _printf(self, arguments: list[str]) -> Status:
        if arguments[:1] == ["-v"] and arguments[1:]:
            self.variables.forget(arguments[1])
        return True

    def _read(self, arguments: list[str]) -> Status:
        self._assigner.read(arguments, self._fed_text)
        return Undecided()

    def _set(self, arguments: list[str]) -> Status:
        state = self.variables.state
        for index, argument in enumerate(arguments):
            if argument == "--" or (index == 0 and not argument.startswith(("-", "+"))):
                state.arguments = tuple(arguments[index + (argument == "--") :])
                break
            if re.fullmatch(r"[-+]\w*a\w*", argument):
                state.exports_all = argument[0] == "-"
        return True

    def _shift(self, arguments: list[str]) -> Status:
        state = self.variables.state
        count = _small_number(arguments) if arguments else 1
        if state.arguments is None:
            state.shifts += count or 0
            return Undecided()
        if count is None or any(map(is_gap, state.arguments[:count])):
            state.arguments = (self.variables.gaps.add("$@"),)
            return Undecided()
        if count > len(state.arguments):
            return False
        state.arguments = state.arguments[count:]
        return True

    def _unset(self, arguments: list[str]) -> Status:
        for argument in arguments:
            name, bracket, _ = argument.partition("[")
            if bracket:
                self.variables.forget(name)
            elif "-f" in arguments:
                self.variables.state.functions.pop(name, None)
            elif not is_flag(name):
                self.variables.set(name, None)
        return True


def _split_assignments(tokens: Sequence[Token]) -> tuple[list[Assignment], Sequence[Token]]:
    """The assignments at the start of a command, and the rest of it."""
    assignments = []
    for index, token in enumerate(tokens):
        assignment = as_assignment(token)
        if assignment:
            assignments.append(assignment)
        elif token.word:
            return assignments, tokens[index:]
    return assignments, ()


def _output(words: list[str], fed_text: str | None) -> str | None:
    """What a command prints, where its own words tell."""
    name, *arguments = words
    if words == ["cat"]:
        return fed_text
    if name == "printf" and len(arguments) == 1 and "%" not in arguments[0]:
        return unescape(arguments[0])
    if name == "echo" and arguments[:1] == ["-e"]:
        return unescape(" ".join(arguments[1:])) + "\n"
    if name == "echo" and not any(map(is_flag, arguments[:1])):
        return " ".join(arguments) + "\n"
    return None


def _small_number(arguments: list[str]) -> int | None:
    return int(arguments[0]) if arguments and re.fullmatch("[0-9]{1,9}", arguments[0]) else None
