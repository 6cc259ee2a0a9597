"""From a config file to its plan."""

from __future__ import annotations

import numbers
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import attrs

from stepcalc._config.launch import Launch
from stepcalc._config.lengths import check_lengths
from stepcalc._config.load import Path
from stepcalc.errors import ConfigError, short_repr
from stepcalc.files._reading import plan_file
from stepcalc.files._source import Request
from stepcalc.frameworks._registry import load_framework
from stepcalc.model.fields import Where, check_int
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
    command: int | None = None,
) -> Config:
    """Plan the run that a config file or a script describes. The keywords win over the file.

    Args:
        path: A framework's YAML, JSON or TOML config, a launch script, which is never run, or
            a Run that `sc.dumps` wrote.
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
        command: Which of a script's several training commands to plan, from 1.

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
    request = Request(
        launch=launch,
        overrides=dict(overrides or {}),
        env=_check_env(env or {}),
        command=None
        if command is None
        else check_int(command, Where("read_config", "command", command)),
    )
    source = plan_file(_path_text(path), request)
    return Config(source.plan, source.format)


def _check_env(env: object) -> dict[str, str]:
    is_valid = isinstance(env, Mapping) and all(
        isinstance(name, str) and isinstance(value, (str, numbers.Real))
        for name, value in env.items()
    )
    if not is_valid:
        raise ConfigError(
            f"env={short_repr(env)}: give a mapping to texts or numbers, such as {{'GPUS': 4}}."
        )
    assert isinstance(env, Mapping)
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in env.items()
    }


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
