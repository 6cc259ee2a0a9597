"""What the command line and `read_config` know of a framework."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Mapping
from typing import Protocol

import attrs

from stepcalc._config.flags import CommandLine
from stepcalc._config.launch import Launch
from stepcalc.model.fields import FrozenMap
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan
from stepcalc.planning.results import Resume


class Match(enum.IntEnum):
    """How sure a framework is that a file is its own. The surest one reads it; a tie is an error.

    Attributes:
        NO: It is not.
        POSSIBLE: It has only keys that other frameworks have too.
        LIKELY: It has keys of this framework alone, but a tool that wraps it could have them too.
        CERTAIN: It cannot be another's. This also wins over stepcalc's list of unsupported tools.

    Examples:
        >>> from stepcalc.frameworks.kit import Match
        >>> max(Match.POSSIBLE, Match.LIKELY).name
        'LIKELY'
    """

    NO = 0
    POSSIBLE = 1
    LIKELY = 2
    CERTAIN = 3


@attrs.frozen(kw_only=True)
class ResumeChanges:
    """What the command line changes in a resume. None means "as before".

    Attributes:
        devices: From `--new-devices`.
        batch_size: From `--new-batch-size`.
        accumulation: From `--new-accumulation`.
        overrides: From `--new KEY=VALUE`. Every key is one of the framework's `settable`.

    Examples:
        >>> from stepcalc.frameworks.kit import ResumeChanges
        >>> ResumeChanges(devices=6).batch_size is None
        True
    """

    devices: int | None = None
    batch_size: int | None = None
    accumulation: int | None = None
    overrides: Mapping[str, object] = FrozenMap()


class ComparisonResult(Protocol):
    """An attrs value that says whether a real run's log matches a plan, and prints why.

    Examples:
        >>> from stepcalc.frameworks import transformers
        >>> plan = transformers.plan(args={"max_steps": 10}, dataset_size=80)
        >>> transformers.compare(plan, {"global_step": 10, "max_steps": 10}).matches
        True
    """

    @property
    def matches(self) -> bool:
        """Whether the log shows no difference from the plan."""


@attrs.frozen(kw_only=True)
class Framework:
    """A framework as a plug-in: all that `read_config` and the command line know of it.

    Attributes:
        format: The name of its files, which becomes `Config.format`.
        detect: Tells from a file's keys whether it is this framework's. It may raise a
            StepcalcError that says why a file that looks like its own cannot be read.
        from_config: Plans a file, given its contents, the launch and the `--set` overrides. A
            command or a script arrives in the same way, as `CommandLine` describes.
        launch_fields: The fields of Launch that `from_config` reads. A flag for any other is
            refused, so that none is passed over in silence.
        settable: The keys that `--new` may change. Each key of a fix's `changes` must be
            accepted by `--set`, and by `--new` for a resume, unless it is in `launch_names`.
        launch_names: The arguments that a flag sets, each with that flag's field of Launch or
            ResumeChanges, such as `{"world_size": "devices"}`. Fixes use the flag for them.
        resume: Resumes a plan from one of its checkpoint events, or from what `read_state`
            returned. Without it, only a plan that came from a Run can be resumed.
        read_state: Reads the state that a real run saved, given its path.
        compare: Compares a plan with what `read_state` returned.
        command_line: Which programs are its own, and how their arguments are read.

    Examples:
        >>> from stepcalc.frameworks import transformers
        >>> transformers.FRAMEWORK.format
        'TrainingArguments'
    """

    format: str
    detect: Callable[[dict[str, object]], Match]
    from_config: Callable[[dict[str, object], Launch, dict[str, object]], Plan]
    launch_fields: Collection[str] = ("samples", "batch_size")
    settable: Collection[str] = ()
    launch_names: Mapping[str, str] = FrozenMap()
    resume: Callable[[Plan, Event | Mapping[str, object], ResumeChanges], Resume] | None = None
    read_state: Callable[[str], Mapping[str, object]] | None = None
    compare: Callable[[Plan, Mapping[str, object]], ComparisonResult] | None = None
    command_line: CommandLine = attrs.field(factory=CommandLine)
