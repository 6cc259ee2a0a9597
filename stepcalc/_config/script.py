"""The commands that a launch script runs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import attrs

from stepcalc._config.launchers import Command, IsProgram, Launcher, read_slurm_options
from stepcalc._config.shell.commands import Found, Shell
from stepcalc._config.shell.gaps import without_gaps
from stepcalc._config.shell.variables import Variables
from stepcalc._config.slurm import SlurmJob
from stepcalc._config.values import too_deep

_DIRECTIVE = re.compile(r"#SBATCH[ \t]+(.*)")
_DIRECTIVE_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"'])+""")
_MAX_NAMES_SHOWN = 8


@attrs.frozen(kw_only=True)
class Script:
    """What a script's text tells.

    Attributes:
        commands: Every program that it may run, in order.
        names: Those of its variables, among other words.
        assumptions: What was taken on trust.
    """

    commands: tuple[Found, ...]
    names: frozenset[str]
    assumptions: tuple[str, ...]


def read_script(
    text: str, *, env: Mapping[str, str], is_program: IsProgram, caller: Command | None = None
) -> Script:
    """Follow a script without running it.

    Args:
        text: The script.
        env: Variables that hold whatever it assigns.
        is_program: Whether a framework claims a command's first words.
        caller: The command that runs it, with its arguments, launchers and environment.
    """
    text = without_gaps(re.sub(r"\r+\n?", "\n", text))
    job, late_line = _read_directives(text)
    launchers = list(caller.launchers) if caller else []
    if job:
        launchers.insert(0, Launcher("sbatch", job))
    variables = Variables({name: without_gaps(value) for name, value in env.items()})
    _start(variables, caller, launchers)

    shell = Shell(variables, is_program, launchers)
    try:
        shell.until_jump("exit", lambda: shell.run_text(text))
    except RecursionError:
        raise too_deep() from None
    return Script(
        commands=tuple(shell.found),
        names=frozenset([*re.findall(r"\w+", text), *variables.mentioned]),
        assumptions=tuple(_assumptions(shell, late_line)),
    )


def _start(variables: Variables, caller: Command | None, launchers: Sequence[Launcher]) -> None:
    gaps = variables.gaps
    values = {}
    if caller:
        variables.state.arguments = tuple(map(gaps.conceal, caller.arguments))
        values = {name: gaps.conceal(value) for name, value in caller.variables.items()}
    if any(launcher.name == "sbatch" for launcher in launchers):
        values.update(SlurmJob.of(launchers).variables())
        values["SLURM_JOB_ID"] = gaps.of_variable("SLURM_JOB_ID")
    variables.state.values.update(values)
    variables.state.exported = frozenset(values)


def _read_directives(text: str) -> tuple[dict[str, str], int | None]:
    """The options of the `#SBATCH` lines, and the first such line that comes too late to count."""
    options: dict[str, str] = {}
    has_begun = False
    for number, line in enumerate(text.split("\n"), 1):
        directive = _DIRECTIVE.match(line)
        if directive and has_begun:
            return options, number
        if directive:
            words = _DIRECTIVE_WORD.findall(directive[1].partition("#")[0])
            options.update(read_slurm_options([re.sub("[\"']", "", word) for word in words]))
        has_begun = has_begun or line.strip()[:1] not in ("", "#")
    return options, None


def _assumptions(shell: Shell, late_line: int | None) -> Iterator[str]:
    defaulted = shell.variables.defaulted
    names = [name for name in defaulted if name.isidentifier()]
    if names:
        shown = ", ".join(names[:_MAX_NAMES_SHOWN])
        if len(names) > _MAX_NAMES_SHOWN:
            shown += f" and {len(names) - _MAX_NAMES_SHOWN:,} more"
        yield f"the environment does not set {shown} (--env)"
    if len(names) < len(defaulted):
        yield "the script is given no further arguments (-- bash SCRIPT ARGUMENTS)"
    if shell.setup_files:
        files = ", ".join(dict.fromkeys(shell.setup_files))
        yield f"sourcing {files} sets none of the script's variables"
    if late_line:
        yield f"sbatch passes over #SBATCH from line {late_line} on, since a command comes before"
