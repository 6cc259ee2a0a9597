"""From a launch script to the plan of its training command."""

from __future__ import annotations

import enum
import os
import re
from collections.abc import Iterator, Sequence

import attrs

from stepcalc._config.launch import Launch
from stepcalc._config.launchers import SHELLS, Command, file_name, unwrap
from stepcalc._config.load import MAX_CONFIG_MB, read_text
from stepcalc._config.named_files import NamedFiles
from stepcalc._config.processes import LAUNCH_VARIABLES
from stepcalc._config.script import read_script
from stepcalc._config.script_files import SCRIPT_SUFFIXES
from stepcalc._config.shell.commands import Found
from stepcalc._config.tree import underscored
from stepcalc._config.unknown import Unknown, validate_known
from stepcalc.errors import ConfigError, NotModelled, choices, error_context, short_repr
from stepcalc.files._commands import find_framework, is_program, plan_command
from stepcalc.files._source import Request, Source
from stepcalc.frameworks._detection import NotRecognised
from stepcalc.frameworks._unsupported import unsupported_program
from stepcalc.planning.plan import with_assumptions

_MAX_SCRIPTS = 5  # that run one another
_MAX_CANDIDATES = 200
_MAX_LISTED = 10
_MAX_DIFFERENCES_SHOWN = 3
_NOT_TRAINING = re.compile(r"preprocess|prepare|merge|export|convert|download|infer|generate|serve")


class _Likelihood(enum.IntEnum):
    """That a command trains."""

    PYTHON = 1  # any Python program
    SCRIPT = 2  # another script, which may
    LAUNCHED = 3  # a program that a launcher starts, with flags that no framework knows
    TRAINING = 4


def plan_launch(words: Sequence[str], request: Request) -> Source:
    """Plan a command, which may run a script."""
    if len(words) == 1 and " " in words[0]:  # the whole command was quoted
        return plan_script(words[0], request, NamedFiles())
    return _Reading(request).plan_command(unwrap(words, is_program), NamedFiles())


def plan_script(text: str, request: Request, files: NamedFiles) -> Source:
    return _Reading(request).plan_script(text, files, caller=None)


@attrs.define
class _Reading:
    """A command or a script, followed through the scripts that it runs."""

    request: Request
    scripts: int = 0
    names: set[str] = attrs.field(factory=lambda: set(LAUNCH_VARIABLES))  # that --env may give
    has_chosen: bool = False

    def plan_command(self, command: Command, files: NamedFiles) -> Source:
        if file_name(command.program) in SHELLS and "-c" in command.arguments[:-1]:
            text = command.arguments[command.arguments.index("-c") + 1]
            return self.plan_script(text, files, attrs.evolve(command, arguments=()))
        script = _script_call(command)
        if script is None:
            self._validate_request()
            command = attrs.evolve(command, variables={**command.variables, **self.request.env})
            return plan_command(command, self.request.launch, self.request.overrides, files)

        validate_known("the script that it runs", script.program)
        path = files.find(script.program)
        if path is None:
            raise ConfigError(
                f"it runs the script {short_repr(script.program)}, which is not here; "
                "run stepcalc in the folder that the command runs in."
            )
        if self.scripts >= _MAX_SCRIPTS:
            raise ConfigError(f"over {_MAX_SCRIPTS} scripts run one another; give the last one.")
        with error_context(path):
            return self.plan_script(read_text(path, MAX_CONFIG_MB), files.beside(path), script)

    def plan_script(self, text: str, files: NamedFiles, caller: Command | None) -> Source:
        self.scripts += 1
        script = read_script(text, env=self.request.env, is_program=is_program, caller=caller)
        self.names |= script.names
        rated = _rate(script.commands, files)
        best = max((likelihood for likelihood, _ in rated), default=_Likelihood.PYTHON)
        found = self._choose([found for likelihood, found in rated if likelihood == best])
        passed_over = [item for rating, item in rated if _Likelihood.PYTHON < rating < best]

        with error_context(f"line {found.line}"):
            source = self.plan_command(found.command, _files_at(found, files))
            _validate_nothing_lost(found, source)
        assumptions = [*script.assumptions, *_passed_over(passed_over)]
        return attrs.evolve(source, plan=with_assumptions(source.plan, assumptions))

    def _choose(self, candidates: Sequence[Found]) -> Found:
        if not candidates:
            raise ConfigError(
                "it is a script that reaches no training command; give the script that runs one."
            )
        number = None if self.has_chosen else self.request.command
        if len(candidates) == 1:
            return candidates[0]
        if number is None or number > len(candidates):
            raise ConfigError(
                f"it has {len(candidates)} training commands: {_listing(candidates)}; "
                "choose one with --command N."
            )
        self.has_chosen = True
        return candidates[number - 1]

    def _validate_request(self) -> None:
        for name in self.request.env:
            if name not in self.names:
                advice = choices(name, sorted(self.names)[:1000])
                advice = advice if advice.endswith("?") else "leave it out."
                raise ConfigError(
                    f"--env {short_repr(name)}: nothing reads that variable; {advice}"
                )
        if self.request.command not in (None, 1) and not self.has_chosen:
            raise ConfigError(
                f"--command {self.request.command}: there is only one; leave that out."
            )


def _script_call(command: Command) -> Command | None:
    """The command with a script as its program, if it is one such as `bash train.sh 8`."""
    if command.program.endswith(SCRIPT_SUFFIXES):
        return command
    if file_name(command.program) in SHELLS:
        for index, word in enumerate(command.arguments):
            if not word.startswith("-"):
                return attrs.evolve(command, program=word, arguments=command.arguments[index + 1 :])
    return None


def _files_at(found: Found, files: NamedFiles) -> NamedFiles:
    moved = [os.path.join(start, to) for to in found.folders for start in ("", *files.folders)]
    return NamedFiles(folders=(*moved, *files.folders), written={**files.written, **found.files})


def _rate(commands: Sequence[Found], files: NamedFiles) -> list[tuple[_Likelihood, Found]]:
    """The commands that may train. One that is repeated, as in a retry, counts once."""
    distinct: dict[str, Found] = {}
    for found in commands:
        command = found.command
        if _is_candidate(command):
            gpus = [command.variables.get(name) for name in LAUNCH_VARIABLES]
            identity = (command.program, command.arguments, command.launchers, gpus, found.files)
            distinct.setdefault(repr(identity), found)
        if len(distinct) > _MAX_CANDIDATES:
            raise ConfigError(
                f"it runs over {_MAX_CANDIDATES} programs; fix its loops' variables with --env."
            )
    return [(_likelihood(found, files), found) for found in distinct.values()]


def _is_candidate(command: Command) -> bool:
    if not command.program:
        return False
    if command.is_python or _is_unknown(command) or _script_call(command):
        return True
    return is_program(command.words) or unsupported_program(command.words) is not None


def _is_unknown(command: Command) -> bool:
    return isinstance(command.program, Unknown) and command.program.is_whole


def _likelihood(found: Found, files: NamedFiles) -> _Likelihood:
    command = found.command
    if _script_call(command):
        return _Likelihood.SCRIPT
    if is_program(command.words):
        return _Likelihood.TRAINING
    if _NOT_TRAINING.search(command.words[0]) and "train" not in command.words[0]:
        return _Likelihood.PYTHON
    is_launched = any(launcher.name != "sbatch" for launcher in command.launchers)
    try:
        find_framework(command, Launch(), _files_at(found, files))
    except NotRecognised:
        return _Likelihood.LAUNCHED if is_launched or _is_unknown(command) else _Likelihood.PYTHON
    except ConfigError:  # such as a config that is not here
        return _Likelihood.TRAINING if is_launched else _Likelihood.LAUNCHED
    except NotModelled:
        pass
    return _Likelihood.TRAINING


def _listing(candidates: Sequence[Found]) -> str:
    """Each by its line and its program, and by the words in which it differs from the others."""
    shown = candidates[:_MAX_LISTED]
    settings = [_settings(found.command) for found in shown]
    shared = set(settings[0]).intersection(*settings)
    entries = []
    for number, (found, own) in enumerate(zip(shown, settings), 1):
        differences = [setting[:60] for setting in own if setting not in shared]
        words = [found.command.words[0][:60], *differences[:_MAX_DIFFERENCES_SHOWN]]
        entries.append(f"({number}) line {found.line}, {' '.join(words)}")
    if len(candidates) > len(shown):
        entries.append("...")
    return "; ".join(entries)


def _settings(command: Command) -> list[str]:
    """Each flag together with its value."""
    return re.split(r" (?=--)", " ".join(command.arguments))


def _validate_nothing_lost(found: Found, source: Source) -> None:
    settable = source.framework.settable if source.framework else ()
    for flag in found.lost_flags:
        if underscored(flag.lstrip("-").partition("=")[0]) in settable:
            raise ConfigError(
                f"the command ends before {flag[:80]}, which it never gets; end each of its lines "
                "with a backslash, and leave no space, comment or blank line after one."
            )


def _passed_over(commands: Sequence[Found]) -> Iterator[str]:
    for found in commands[:_MAX_LISTED]:
        yield f"{short_repr(found.command.words[0])} on line {found.line} is no part of this run"
