"""From a launch command to its plan."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Sequence

import attrs

from stepcalc._config.command_tree import CommandTree, read_tree
from stepcalc._config.flags import CommandLine
from stepcalc._config.launch import DevicesNeeded, Launch
from stepcalc._config.launchers import Command
from stepcalc._config.named_files import NamedFiles
from stepcalc._config.processes import Processes, count_processes
from stepcalc._config.slurm import SlurmJob
from stepcalc._config.tree import Tree, leaves, underscored
from stepcalc._config.unknown import Unknown, validate_known
from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.files._source import Source, plan_tree
from stepcalc.frameworks._detection import NotRecognised, detect_framework
from stepcalc.frameworks._registry import load_framework, program_candidates
from stepcalc.frameworks._unsupported import NEXT_STEP, unsupported_program
from stepcalc.frameworks.kit import Framework
from stepcalc.planning.plan import Plan, with_assumptions

# How a program is read until its flags have told whose it is.
_ANY_PROGRAM = CommandLine(config_flags=("config", "job.config_file"), assignments=True)
_NODES = re.compile(r"n(um_)?nodes")
_MAX_STRAYS_SHOWN = 4


def plan_command(command: Command, launch: Launch, overrides: Tree, files: NamedFiles) -> Source:
    framework = find_framework(command, launch, files)
    program = framework.command_line.match_program(command.words) or command.words[0]
    arguments = command.words[len(program.split(" ")) :]
    given = read_tree(arguments, framework.command_line, files)
    _validate_needed(given, framework, launch, overrides)

    processes = count_processes(command, given.files)
    defaults = {
        key: processes.defaults[key] for key in framework.settable if key in processes.defaults
    }
    launch = attrs.evolve(launch, program=program, files=given.files)
    plan = _plan_on(processes, framework, {**defaults, **given.tree}, launch, overrides)
    assumptions = [*processes.assumptions, *_argument_assumptions(given)]
    return Source(
        plan=with_assumptions(plan, assumptions),
        framework=framework,
        time_limit=SlurmJob.of(command.launchers).time_limit(),
    )


def claiming_framework(words: Sequence[str]) -> Framework | None:
    """The framework whose own program these words run."""
    for framework in program_candidates(" ".join(words[:3])):
        if framework.command_line.match_program(words):
            return framework
    return None


def is_program(words: Sequence[str]) -> bool:
    return claiming_framework(words) is not None


def find_framework(command: Command, launch: Launch, files: NamedFiles) -> Framework:
    if not command.program:
        raise ConfigError("it runs no program; give the whole command, with its script and flags.")
    if launch.framework:
        return load_framework(launch.framework)
    framework = claiming_framework(command.words)
    if framework:
        return framework
    tool = unsupported_program(command.words)
    if tool:
        raise NotModelled(f"it runs {tool}, whose rules are not modelled; {NEXT_STEP}.")

    given = read_tree(command.arguments, _ANY_PROGRAM, files)
    try:
        return detect_framework(given.tree)
    except NotRecognised:
        unknowns = list(filter(_may_be_anything, [command.program, *given.strays]))
        if unknowns:
            raise NotRecognised(_needs_env(unknowns[0])) from None
        raise NotRecognised(
            f"no argument of {short_repr(command.words[0])} tells which framework it trains with; "
            f"name one with --framework, or {NEXT_STEP}."
        ) from None


def _may_be_anything(word: str) -> bool:
    return isinstance(word, Unknown) and word.is_whole


def _needs_env(word: str) -> str:
    assert isinstance(word, Unknown)
    return (
        f"{word[:80]} may hold any arguments, which only running the script could tell; "
        f"{word.advice()}."
    )


def _validate_needed(
    given: CommandTree, framework: Framework, launch: Launch, overrides: Tree
) -> None:
    """Ask for what only running a script could tell, if the plan may depend on it."""
    replaced = [
        key for key, field in framework.launch_names.items() if getattr(launch, field, None)
    ]
    needed = set(framework.settable).difference(
        framework.command_line.any_value, overrides, replaced
    )
    for keys, value in leaves(given.tree):
        if ".".join(keys) in needed:
            validate_known(".".join(keys), value)
    for word in given.strays:
        if _may_be_anything(word):
            raise ConfigError(_needs_env(word))
        key, *value = re.split("[= ]", word.strip().lstrip("-"), maxsplit=1)
        if value and underscored(key) in framework.settable:
            advice = f"write --{key} {value[0][:80]}"
            if word.startswith(f"{key}="):
                advice += ", or for a Hydra program give the config that it prints with --cfg job"
            raise ConfigError(f"{short_repr(word)} is not a flag; {advice}.")


def _plan_on(
    processes: Processes, framework: Framework, tree: Tree, launch: Launch, overrides: Tree
) -> Plan:
    def plan_with(count: int | None) -> Plan:
        sized = _with_processes(launch, count, framework)
        return plan_tree(framework, copy.deepcopy(tree), sized, overrides)

    try:
        return plan_with(processes.count)
    except DevicesNeeded as error:
        if processes.why_unknown:
            raise ConfigError(f"{processes.why_unknown}, so {error}") from None
        if processes.visible is None or _has_several_nodes(tree):
            raise
    assumption = (
        f"the run uses every GPU of {processes.visible_source}, "
        f"{processes.visible:,} in all (--devices)"
    )
    return with_assumptions(plan_with(processes.visible), [assumption])


def _with_processes(launch: Launch, count: int | None, framework: Framework) -> Launch:
    if "processes" in framework.launch_fields:
        return attrs.evolve(launch, processes=count)
    if "devices" in framework.launch_fields:
        return attrs.evolve(launch, devices=launch.devices or count)
    if count not in (None, 1):
        raise NotModelled(
            f"it starts {count:,} processes, and a {framework.format} run is modelled on one; "
            "plan the command without its launcher."
        )
    return launch


def _has_several_nodes(tree: Tree) -> bool:
    return any(
        _NODES.fullmatch(keys[-1]) and value not in (None, 1) for keys, value in leaves(tree)
    )


def _argument_assumptions(given: CommandTree) -> Iterator[str]:
    for flag in given.flags:
        if flag.abbreviation:
            yield f"{flag.abbreviation} is short for --{flag.key}"
    strays = [word for word in given.strays if word != "--"]
    if strays:
        shown = ", ".join(map(short_repr, strays[:_MAX_STRAYS_SHOWN]))
        yield f"the arguments that are not flags change no count: {shown}"
