"""From a config file to its plan."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import attrs

from stepcalc._config.launch import Launch
from stepcalc._config.launchers import unwrap
from stepcalc._config.lengths import check_lengths
from stepcalc._config.load import MAX_CONFIG_MB, Path, as_tree, parse_file, read_text
from stepcalc._config.named_files import NamedFiles
from stepcalc._config.tree import Tree
from stepcalc._run.planner import plan
from stepcalc.errors import ConfigError, error_context, short_repr
from stepcalc.files._commands import is_program, plan_command
from stepcalc.files._source import RUN_FORMAT, Source, plan_tree
from stepcalc.files._stored_run import read_stored_run
from stepcalc.frameworks._detection import detect_framework
from stepcalc.frameworks._registry import load_framework
from stepcalc.planning.plan import Plan, with_assumptions
from stepcalc.tables import Table, Tabular

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

__all__ = ["Config", "read_config", "read_trainer_state"]


@attrs.frozen(repr=False)
class Config(Tabular):
    """A config file's plan, as `read_config` returns it. It prints as the plan's table.

    Attributes:
        plan: What the run will do.
        format: Whose file it is, such as "LightningCLI", "TrainingArguments" or "stepcalc".
        assumptions: The same as `plan.assumptions`.

    Examples:
        >>> from pathlib import Path
        >>> from stepcalc.files.configs import read_config
        >>> _ = Path("sft.yaml").write_text("num_train_epochs: 3")
        >>> config = read_config("sft.yaml", samples=1000, devices=1)
        >>> config.format, config.assumptions == config.plan.assumptions
        ('TrainingArguments', True)
    """

    plan: Plan
    format: str
    assumptions: tuple[str, ...] = ()

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "plan", with_assumptions(self.plan, self.assumptions))
        object.__setattr__(self, "assumptions", self.plan.assumptions)

    def _table(self) -> Table:
        return self.plan._table()


def read_config(
    path: Path,
    *,
    samples: int | None = None,
    devices: int | None = None,
    batch_size: int | None = None,
    optimizers: int | None = None,
    drop_last: bool | None = None,
    transformers: str | None = None,
    overrides: Mapping[str, object] | None = None,
    framework: str | None = None,
    framework_version: str | None = None,
    rows: int | None = None,
    lengths: Path | Sequence[int] | NDArray[np.integer] | None = None,
    env: Mapping[str, str | int | float] | None = None,
) -> Config:
    """Plan the run that a config file describes. The keywords win over the file.

    Args:
        path: A framework's YAML, JSON or TOML config, or a Run that `sc.dumps` wrote.
        samples: The training samples, after any cap, split and packing.
        devices: The data-parallel devices, on all nodes.
        batch_size: The samples in one batch on one device.
        optimizers: Above 1, manual optimization with each optimizer stepping on every batch.
        drop_last: Whether an epoch's short last batch is dropped.
        transformers: The release of transformers that the run uses.
        overrides: New values for the file's own keys, which are dotted where they are nested.
        framework: The framework that reads the file, where its keys cannot tell.
        framework_version: The release of that framework.
        rows: The dataset's raw rows, before the file's own cap and split.
        lengths: The tokens in each raw row, or a text or .npy file that lists them.
        env: Values for a script's variables, which hold whatever the script assigns.

    Returns:
        The plan and the file's format.

    Examples:
        >>> from pathlib import Path
        >>> from stepcalc.files.configs import read_config
        >>> path = Path("sft.yaml")
        >>> _ = path.write_text("{per_device_train_batch_size: 16, num_train_epochs: 3}")
        >>> read_config(path, samples=52_002, devices=8).plan.end.global_step
        1221
    """
    launch = Launch(
        samples=samples,
        devices=devices,
        batch_size=batch_size,
        optimizers=optimizers,
        drop_last=drop_last,
        transformers=transformers,
        framework=framework,
        framework_version=framework_version,
        rows=rows,
        lengths=None if lengths is None else check_lengths(lengths, "lengths"),
    )
    if overrides is not None and not isinstance(overrides, Mapping):
        raise ConfigError(
            f"overrides={short_repr(overrides)}: give a mapping, "
            "such as {'trainer.max_epochs': 3}."
        )
    source = plan_file(path, launch, dict(overrides or {}))
    return Config(source.plan, source.format)


def plan_file(path: Path, launch: Launch, overrides: Tree) -> Source:
    with error_context(_path_text(path)):
        text = read_text(path, MAX_CONFIG_MB)
        tree = as_tree(parse_file(text, _path_text(path)))
        if tree.get("format") == RUN_FORMAT:
            return Source(plan=plan(read_stored_run(text, launch, overrides)))
        framework = load_framework(launch.framework) if launch.framework else detect_framework(tree)
        launch = attrs.evolve(launch, files=NamedFiles().beside(_path_text(path)))
        return Source(plan=plan_tree(framework, tree, launch, overrides), framework=framework)


def plan_words(words: Sequence[str], launch: Launch, overrides: Tree) -> Source:
    """The plan of a command that the user's shell has expanded."""
    with error_context("the command"):
        return plan_command(unwrap(words, is_program), launch, overrides, NamedFiles())


def read_trainer_state(path: Path) -> dict[str, object]:
    """Read the log of a real Trainer run, for `transformers.compare` and `transformers.resume`.

    Args:
        path: A trainer_state.json, or the folder that holds one.

    Returns:
        Its contents.

    Examples:
        >>> from pathlib import Path
        >>> from stepcalc.files.configs import read_trainer_state
        >>> _ = Path("trainer_state.json").write_text('{"global_step": 500}')
        >>> read_trainer_state(".")
        {'global_step': 500}
    """
    read_state = load_framework("transformers").read_state
    assert read_state is not None
    return dict(read_state(_path_text(path)))


def _path_text(path: Path) -> str:
    if not isinstance(path, (str, os.PathLike)):
        raise ConfigError(
            f"path={short_repr(path)}: that is not a path; give text or a pathlib.Path."
        )
    return os.fspath(path)
