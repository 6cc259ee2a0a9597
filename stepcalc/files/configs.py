"""From a config file to its plan, and from a trainer_state.json to its contents."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping
from typing import Any

import attrs

from stepcalc._config import load as reading
from stepcalc._config.launch import Config, Launch
from stepcalc._config.load import Path
from stepcalc._config.tree import Tree
from stepcalc._run.planner import plan
from stepcalc.errors import ConfigError, error_context, short_repr
from stepcalc.files import store
from stepcalc.frameworks._unsupported import LIGHTNING, STEPCALC, format_of
from stepcalc.frameworks.lightning import _config as lightning_cli
from stepcalc.frameworks.transformers import _config as training_args
from stepcalc.model.data import Batch
from stepcalc.model.run import Run

__all__ = ["Config", "read_config", "read_trainer_state"]


def read_config(
    path: Path,
    *,
    samples: int | None = None,
    devices: int | None = None,
    batch_size: int | None = None,
    optimizers: int | None = None,
    drop_last: bool | None = None,
    transformers: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Config:
    """Plan a LightningCLI config, TrainingArguments as YAML or JSON, or a Run that `sc.dumps` wrote.

    The keywords are the command line's flags, and win over the file. `samples` is the final count, after
    caps and packing. `devices` counts all nodes, and `batch_size` is for one device. `optimizers` above 1
    means manual optimization, each stepping on every batch. `transformers` is that package's version.
    `overrides`, which is `--set`, maps dotted keys of the file to new values.

    >>> from pathlib import Path
    >>> path = Path("sft.yaml")
    >>> _ = path.write_text("{per_device_train_batch_size: 16, num_train_epochs: 3, learning_rate: 2e-5}")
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
    )
    if overrides is not None and not isinstance(overrides, Mapping):
        raise ConfigError(
            f"overrides={short_repr(overrides)}: give a mapping, such as {{'trainer.max_epochs': 3}}."
        )
    with error_context(os.fspath(_checked(path))):
        text = reading.read_text(path, reading.CONFIG_MB)
        tree = _mapping(parse(text))
        kind = format_of(tree)
        if kind == STEPCALC:
            return Config(plan(_stored_run(text, launch, overrides)), kind)
        config_of = lightning_cli.config_of if kind == LIGHTNING else training_args.config_of
        return config_of(tree, reading.normalize(dict(overrides or {})), launch)


def read_trainer_state(path: Path) -> dict[str, Any]:
    """The contents of a trainer_state.json, or of the one in a folder, for `transformers.compare` and `resume`.

    >>> from pathlib import Path
    >>> folder = Path()
    >>> _ = (folder / "trainer_state.json").write_text('{"global_step": "500"}', encoding="utf-16")
    >>> read_trainer_state(folder)
    {'global_step': 500}
    """
    if os.path.isdir(_checked(path)):
        path = os.path.join(path, "trainer_state.json")
    with error_context(os.fspath(path)):
        state = _mapping(reading.parse_json(reading.read_text(path, reading.LOG_MB)))
        if "global_step" not in state:
            raise ConfigError(
                "it has no global_step; give the trainer_state.json that the Trainer wrote."
            )
        return state


def parse(text: str) -> Any:
    """JSON needs no extra. Anything else is YAML, which covers JSON with comments or trailing commas too."""
    try:
        return reading.parse_json(text)
    except reading.NotJson as error:
        if importlib.util.find_spec("yaml") is None:
            raise ConfigError(
                f'{error} If it is YAML, it needs PyYAML: pip install ".[yaml]" in a clone.'
            ) from None
    from stepcalc._config.yaml import parse_yaml

    return parse_yaml(text)


def _checked(path: Path) -> Path:
    if not isinstance(path, (str, os.PathLike)):
        raise ConfigError(
            f"path={short_repr(path)}: that is not a path; give text or a pathlib.Path."
        )
    return path


def _mapping(contents: Any) -> Tree:
    if not isinstance(contents, dict):
        raise ConfigError(
            f"it holds {short_repr(contents)}, not keys with values; is it the right file?"
        )
    return contents


def _stored_run(text: str, launch: Launch, overrides: object) -> Run:
    run = store.loads(text)
    if not isinstance(run, Run):
        raise ConfigError(
            f"it holds a stored {type(run).__name__}; give a Run, as sc.dumps(plan.run) writes it."
        )
    if overrides or launch.transformers or launch.optimizers not in (None, len(run.optimizers)):
        raise ConfigError(
            "--set, --optimizers and --transformers do not apply to a stored Run; edit the file."
        )
    if launch.samples:
        run = attrs.evolve(run, data=attrs.evolve(run.data, samples=launch.samples))
    if launch.drop_last is not None:
        run = attrs.evolve(
            run, data=attrs.evolve(run.data, last_batch="drop" if launch.drop_last else "keep")
        )
    if not (launch.devices or launch.batch_size):
        return run
    if not isinstance(run.batch, Batch) or run.changes:
        raise ConfigError(
            "--devices and --batch-size cannot change a Run that has phases or resumes; edit the file."
        )
    micro, replicas = launch.batch_size or run.batch.micro, launch.devices or run.batch.replicas
    return attrs.evolve(run, batch=attrs.evolve(run.batch, micro=micro, replicas=replicas))
