"""A plan, and where it came from."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta

import attrs

from stepcalc._config.launch import Launch, validate_launch
from stepcalc._config.tree import Tree
from stepcalc._config.values import normalize
from stepcalc.frameworks.kit import Framework
from stepcalc.planning.plan import Plan

RUN_FORMAT = "stepcalc"
RUN_LAUNCH_FIELDS = ("samples", "devices", "batch_size", "optimizers", "drop_last")


@attrs.frozen(kw_only=True, repr=False)
class Request:
    """What the user has said besides the file or the command.

    Attributes:
        launch: The flags that describe the run.
        overrides: From `--set`.
        env: From `--env`.
        command: From `--command`: which of a script's training commands, from 1.
    """

    launch: Launch
    overrides: Tree
    env: Mapping[str, str] = attrs.field(factory=dict)
    command: int | None = None


@attrs.frozen(kw_only=True, repr=False)
class Source:
    """A plan, and how the user described it."""

    plan: Plan
    is_file: bool = True  # or a command; False for a run from stepcalc's own flags
    framework: Framework | None = None  # None for a Run
    time_limit: timedelta | None = None  # of each job, from a script's `#SBATCH --time`

    @property
    def format(self) -> str:
        return self.framework.format if self.framework else RUN_FORMAT


def plan_tree(framework: Framework, tree: Tree, launch: Launch, overrides: Tree) -> Plan:
    used_fields = ["framework", *framework.launch_fields]
    validate_launch(launch, used_fields, f"a {framework.format} config")
    return framework.from_config(tree, launch, normalize(overrides))
