"""What a config file cannot say about its run, and the answer that its reader gives."""

from __future__ import annotations

import attrs

from stepcalc.errors import ConfigError
from stepcalc.model.fields import at_least, check_bool, checked, name, run_checks
from stepcalc.planning.plan import Plan
from stepcalc.tables import Table, Tabular

_WANTED = {
    "samples": "the training samples, after any cap, split and packing",
    "devices": "the data-parallel devices, on all nodes",
    "batch_size": "the samples in one batch on one device",
}


@attrs.frozen
class Launch:
    """The keywords of `read_config`. Messages spell them as the command line does."""

    samples: int | None = checked(at_least(1), None)
    devices: int | None = checked(at_least(1), None)
    batch_size: int | None = checked(at_least(1), None)
    optimizers: int | None = checked(at_least(1), None)
    drop_last: bool | None = checked(check_bool, None)
    transformers: str | None = checked(name, None)

    def __attrs_post_init__(self) -> None:
        run_checks(self)
        if (self.optimizers or 1) > 100:
            raise ConfigError(
                f"--optimizers {self.optimizers}: that counts optimizers, not steps; give at most 100."
            )


def as_flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def ask_for(**known: object) -> None:
    """Ask for all that are None at once."""
    wanted = [f"{as_flag(key)} ({_WANTED[key]})" for key, value in known.items() if value is None]
    if wanted:
        raise ConfigError(f"the file does not say enough; give {' and '.join(wanted)}.")


@attrs.frozen(repr=False)
class Config(Tabular):
    """A file's `plan`, and the `assumptions` that it rests on. It prints as a table with both.

    `format` is "LightningCLI", "TrainingArguments" or "stepcalc".

    >>> from stepcalc.files.configs import Config
    >>> plan = sc.plan(sc.Run(data=sc.Data(), batch=sc.Batch(8), length="9 updates"))
    >>> print(Config(plan, "stepcalc", ("one device",)))
    Plan for 9 updates
    ...
      assumed          one device
    """

    plan: Plan
    format: str
    assumptions: tuple[str, ...] = ()

    def _table(self) -> Table:
        table = self.plan._table()
        return attrs.evolve(
            table, rows=[*table.rows, *(("assumed", text) for text in self.assumptions)]
        )
