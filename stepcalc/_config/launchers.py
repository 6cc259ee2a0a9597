"""A launch command, parted into the launchers at its start and the program that they run."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Callable, NamedTuple, Sequence

import attrs

from stepcalc._config.flags import is_flag, split_at_equals
from stepcalc._config.script_files import SCRIPT_SUFFIXES
from stepcalc._config.tree import underscored
from stepcalc._config.unknown import Unknown
from stepcalc.errors import short_repr
from stepcalc.model.fields import FrozenMap

IsProgram = Callable[[Sequence[str]], bool]  # whether a framework claims a command's first words

SHELLS = ("sh", "bash", "dash", "zsh")
_PYTHON = re.compile(r"i?python[\d.]*(\.exe)?")
_PROGRAM_SUFFIXES = (".py", *SCRIPT_SUFFIXES)
_PYTHON_VALUE_FLAGS = ("-W", "-X")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_COUNT = re.compile(r"[0-9]{1,9}")
_MAX_PROGRAM_WORDS = 3

# Each spelling of a launcher, as a program or as a module.
_LAUNCHERS = {
    "torchrun": "torchrun",
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate launch": "accelerate",
    "accelerate-launch": "accelerate",
    "accelerate.commands.launch": "accelerate",
    "deepspeed": "deepspeed",
    "ds": "deepspeed",
    "deepspeed.launcher.runner": "deepspeed",
    "srun": "srun",
    "sbatch": "sbatch",
    "mpirun": "mpirun",
    "mpiexec": "mpirun",
    "horovodrun": "mpirun",
}

# A launcher's options that take no value, where the program after one could pass for its value.
_SWITCHES = {
    "torchrun": "m module standalone no_python run_path use_env",
    "accelerate": "m module no_python q quiet debug cpu multi_gpu tpu same_network use_deepspeed "
    "use_fsdp use_megatron_lm use_parallelism_config enable_cpu_affinity",
    "deepspeed": "module no_python no_local_rank no_ssh no_ssh_check force_multi save_pid "
    "bind_cores_to_rank q quiet",
    "srun": "l label u unbuffered v verbose K exclusive exact overlap pty",
    "sbatch": "exclusive parsable requeue W wait",
    "mpirun": "allow_run_as_root oversubscribe tag_output",
}
_GLUED_OPTION = re.compile(r"-([NnGt])([0-9][0-9:-]*)")  # as in `srun -N2`
_SLURM_NAMES = {
    "N": "nodes", "n": "ntasks", "G": "gpus", "t": "time", "tasks_per_node": "ntasks_per_node",
}  # fmt: skip

# These run a command once, in a changed environment.
_WRAPPERS = {
    "apptainer", "command", "conda", "debugpy-run", "docker", "enroot", "env", "exec", "hatch",
    "ionice", "mamba", "micromamba", "nice", "nohup", "nsys", "numactl", "pdm", "pipenv", "pixi",
    "podman", "poetry", "setsid", "singularity", "stdbuf", "sudo", "taskset", "time", "timeout",
    "uv", "uvx",
}  # fmt: skip


class Launcher(NamedTuple):
    name: str
    options: Mapping[str, str]  # by their names without dashes in front, and with underscores


class NotKnown(Exception):
    """A launcher's count that only the machine or the running script could tell."""

    @classmethod
    def of(cls, subject: str, value: str) -> NotKnown:
        assert isinstance(value, Unknown)
        return cls(
            f"{subject} is {value[:80]}, which only running the script could tell "
            f"({value.advice()})"
        )


@attrs.frozen(kw_only=True)
class Command:
    """A program with its arguments, and what starts it.

    Attributes:
        program: A script's path, a module or a program.
        arguments: The words after it.
        launchers: From the outermost inwards.
        variables: The environment that the command or its script sets.
        is_python: Whether Python or a launcher runs the program.
    """

    program: str
    arguments: tuple[str, ...]
    launchers: tuple[Launcher, ...] = ()
    variables: Mapping[str, str] = FrozenMap()
    is_python: bool = False

    @property
    def words(self) -> tuple[str, ...]:
        """The command as frameworks know it, with the program's name and not its path."""
        return (file_name(self.program), *self.arguments)


def unwrap(words: Sequence[str], is_program: IsProgram) -> Command:
    """Find the program in a command. It is "" if the command runs none, as `python -c` does."""
    remaining = list(reversed(words))
    launchers = []
    variables = {}
    is_python = False
    while remaining:
        word = remaining[-1]
        name = file_name(word)
        launcher = _take_launcher(remaining, is_program)
        if launcher:
            launchers.append(launcher)
            is_python = is_python or launcher.name not in ("srun", "sbatch", "mpirun")
        elif _ASSIGNMENT.match(word):
            variable, value = split_at_equals(remaining.pop())
            variables[variable] = value or ""
        elif _PYTHON.fullmatch(name):
            _skip_python(remaining)
            is_python = True
        elif name in _WRAPPERS:
            _skip_wrapper(remaining, is_program)
        elif isinstance(word, Unknown) and _runs_another_program(remaining, is_program):
            launchers.append(Launcher(word, {}))  # such as $LAUNCHER
            _skip_wrapper(remaining, is_program)
        else:
            break

    program = remaining.pop() if remaining else ""
    arguments = remaining[::-1]
    if "--" in arguments:  # a program that starts its own launcher passes the rest on to it
        index = arguments.index("--")
        options = _take_options(arguments[:index:-1], "torchrun", is_program)
        if "nproc_per_node" in options:
            launchers.append(Launcher("torchrun", options))
            arguments = arguments[:index]
    return Command(
        program=program,
        arguments=tuple(arguments),
        launchers=tuple(launchers),
        variables=variables,
        is_python=is_python or program.endswith(".py"),
    )


def read_slurm_options(words: Sequence[str]) -> dict[str, str]:
    """The options of an `#SBATCH` line."""
    return _take_options(list(reversed(words)), "sbatch", lambda words: False)


def option_count(options: Mapping[str, str], *names: str) -> int | None:
    """The count that an option gives, under any of its names. None if it is absent or -1."""
    for name in names:
        text = options.get(name)
        if text is None or text == "-1":
            continue
        if isinstance(text, Unknown):
            raise NotKnown.of(name, text)
        bounds = re.split("[:-]", text.strip())
        if not all(_COUNT.fullmatch(bound) and int(bound) for bound in bounds):
            raise NotKnown(f"{name} is {short_repr(text)}, which is not a count")
        if len(set(bounds)) > 1:
            raise NotKnown(f"{name} is the range {text[:20]}")
        return int(bounds[0])
    return None


def file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def _take_launcher(remaining: list[str], is_program: IsProgram) -> Launcher | None:
    """Take a launcher and its options off the end of `remaining`, if one is there."""
    for count in (2, 1):
        name = _LAUNCHERS.get(" ".join(_next_words(remaining, count)))
        if name:
            del remaining[-count:]
            return Launcher(name, _take_options(remaining, name, is_program))
    return None


def _take_options(remaining: list[str], launcher: str, is_program: IsProgram) -> dict[str, str]:
    options: dict[str, str] = {}
    switches = _SWITCHES[launcher].split()
    while remaining and not _starts_program(remaining, is_program):
        word = remaining[-1]
        if isinstance(word, Unknown) and not is_flag(word):
            if not _runs_another_program(remaining, is_program):
                break
            options[""] = word  # it may hold any option
        elif word != "--" and not is_flag(word):
            break
        remaining.pop()
        if not is_flag(word):
            continue

        glued = _GLUED_OPTION.fullmatch(word)
        flag, value = glued.groups() if glued else split_at_equals(word)
        name = underscored(flag.lstrip("-"))
        if launcher in ("sbatch", "srun"):
            name = _SLURM_NAMES.get(name, name)
        if value is None and name not in switches and _is_value(remaining, is_program):
            value = remaining.pop()
        options[name] = "" if value is None else value
        if name in ("m", "module") and name in switches and not _is_flag_next(remaining):
            break
    return options


def _is_flag_next(remaining: list[str]) -> bool:
    return bool(remaining) and is_flag(remaining[-1])


def _is_value(remaining: list[str], is_program: IsProgram) -> bool:
    if not remaining or is_flag(remaining[-1]):
        return False
    return not _starts_program(remaining, is_program)


def _skip_python(remaining: list[str]) -> None:
    remaining.pop()
    while _is_flag_next(remaining):
        flag = remaining.pop()
        if flag == "-c":
            remaining.clear()
        elif flag in _PYTHON_VALUE_FLAGS:
            del remaining[-1:]


def _skip_wrapper(remaining: list[str], is_program: IsProgram) -> None:
    """Wrappers have too many options to list, so skip to the next word that starts a program."""
    remaining.pop()
    while remaining and not _starts_program(remaining, is_program):
        remaining.pop()


def _runs_another_program(remaining: list[str], is_program: IsProgram) -> bool:
    if remaining[-1].endswith(".py"):
        return False
    rest = remaining[:]
    _skip_wrapper(rest, is_program)
    return bool(rest) and not _ASSIGNMENT.match(rest[-1])


def _starts_program(remaining: list[str], is_program: IsProgram) -> bool:
    if is_flag(remaining[-1]):
        return False
    words = _next_words(remaining, _MAX_PROGRAM_WORDS)
    name = words[0]
    if name in _LAUNCHERS or " ".join(words[:2]) in _LAUNCHERS or name in SHELLS:
        return True
    if remaining[-1].startswith("CUDA_VISIBLE_DEVICES="):
        return True
    return bool(_PYTHON.fullmatch(name)) or name.endswith(_PROGRAM_SUFFIXES) or is_program(words)


def _next_words(remaining: list[str], count: int) -> list[str]:
    first, *rest = remaining[: -count - 1 : -1]
    return [file_name(first), *rest]
