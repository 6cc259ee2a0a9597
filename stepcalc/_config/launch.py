"""What a config file cannot say about its run, and the command line's flags say."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import attrs

from stepcalc._config.lengths import check_lengths
from stepcalc._config.named_files import NamedFiles
from stepcalc.errors import ConfigError
from stepcalc.model.fields import at_least, check_bool, checked_by, name, run_checks

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_MAX_OPTIMIZERS = 100

MEANINGS = {
    "samples": "the training samples, after any cap, split and packing",
    "rows": "the dataset's raw rows, before the file's own cap and split",
    "lengths": "a text or .npy file with the tokens in each raw row",
    "devices": "the data-parallel devices, on all nodes",
    "batch_size": "the samples in one batch on one device",
}


@attrs.frozen(kw_only=True)
class Launch:
    """What a config cannot say: stepcalc's own flags, and what a launch command adds.

    The flags are also the keywords of `read_config`. None is "not given".

    Attributes:
        samples: The training samples, after any cap, split and packing.
        devices: The data-parallel devices, on all nodes.
        batch_size: The samples in one batch on one device.
        optimizers: How many optimizers step on every batch.
        drop_last: Whether an epoch's short last batch is dropped.
        framework: The framework that reads the file, where its keys cannot tell. It is the name
            as typed, which may be that of one of the framework's trainers, such as "rloo".
        framework_version: The release of that framework.
        transformers: The release of transformers.
        rows: The dataset's raw rows, before the file's own cap and split.
        lengths: The tokens in each raw row, as a read-only array. Their number is `rows`, if
            that is given.
        processes: How many processes the launcher starts on all nodes, model-parallel ones too.
            `devices` wins over it. A framework that does not list it in `launch_fields` is given
            it as `devices`.
        program: The command's program, such as "trl sft" or "train.py". A file has none.

    Examples:
        >>> from stepcalc.frameworks.kit import Launch
        >>> Launch(samples=1000).devices is None
        True
    """

    samples: int | None = attrs.field(default=None, metadata=checked_by(at_least(1)))
    devices: int | None = attrs.field(default=None, metadata=checked_by(at_least(1)))
    batch_size: int | None = attrs.field(default=None, metadata=checked_by(at_least(1)))
    optimizers: int | None = attrs.field(default=None, metadata=checked_by(at_least(1)))
    drop_last: bool | None = attrs.field(default=None, metadata=checked_by(check_bool))
    framework: str | None = attrs.field(default=None, metadata=checked_by(name))
    framework_version: str | None = attrs.field(default=None, metadata=checked_by(name))
    transformers: str | None = attrs.field(default=None, metadata=checked_by(name))
    rows: int | None = attrs.field(default=None, metadata=checked_by(at_least(1)))
    lengths: NDArray[np.int64] | None = attrs.field(
        default=None, eq=False, metadata=checked_by(check_lengths)
    )
    processes: int | None = None
    program: str | None = None
    _files: NamedFiles = attrs.field(factory=NamedFiles, repr=False)

    def __attrs_post_init__(self) -> None:
        run_checks(self)
        if self.rows and self.lengths is not None and self.rows != len(self.lengths):
            raise ConfigError(
                f"--rows {self.rows}: --lengths has {len(self.lengths):,} rows; leave --rows out."
            )
        if self.optimizers and self.optimizers > _MAX_OPTIMIZERS:
            raise ConfigError(
                f"--optimizers {self.optimizers}: that counts optimizers, not steps; "
                f"give at most {_MAX_OPTIMIZERS}."
            )

    def open_config(self, name: str) -> dict[str, object] | None:
        """Read a file that the config names, under the same limits as the config itself.

        Args:
            name: Its path, from the config's folder, the script's or the working folder.

        Returns:
            Its contents, or None if it is missing or only running a script could tell its path.
            Say so in an assumption. A file that cannot be parsed is a ConfigError.
        """
        return self._files.read(name)


_NOT_FLAGS = ("processes", "program", "_files")
LAUNCH_FLAGS = tuple(field for field in attrs.fields_dict(Launch) if field not in _NOT_FLAGS)


def as_flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def validate_launch(launch: Launch, used_fields: Collection[str], subject: str) -> None:
    """Refuse a flag that `subject`, such as "a LightningCLI config", would pass over."""
    for field in LAUNCH_FLAGS:
        if getattr(launch, field) is not None and field not in used_fields:
            raise ConfigError(f"{as_flag(field)}: that does not apply to {subject}; leave it out.")


class DevicesNeeded(ConfigError):
    """The plan needs `--devices`, and perhaps more. A command may still be able to tell."""


def ask_for(**known: object) -> None:
    """Ask the user for everything that a plan still needs, in one error.

    Args:
        **known: Any of `samples`, `rows`, `lengths`, `devices` and `batch_size`, with None for
            what is missing.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> kit.ask_for(samples=None, devices=8)
        Traceback (most recent call last):
        stepcalc.errors.ConfigError: the file does not say enough; give --samples (...).
    """
    wanted = [f"{as_flag(key)} ({MEANINGS[key]})" for key, value in known.items() if value is None]
    if wanted:
        error = DevicesNeeded if known.get("devices", 1) is None else ConfigError
        raise error(f"the file does not say enough; give {' and '.join(wanted)}.")
