"""What a config file cannot say about its run, and the command line's flags say."""

from __future__ import annotations

from collections.abc import Collection

import attrs

from stepcalc.errors import ConfigError
from stepcalc.model.fields import at_least, check_bool, checked_by, name, run_checks

_MAX_OPTIMIZERS = 100

MEANINGS = {
    "samples": "the training samples, after any cap, split and packing",
    "devices": "the data-parallel devices, on all nodes",
    "batch_size": "the samples in one batch on one device",
}


@attrs.frozen(kw_only=True)
class Launch:
    """The keywords of `read_config`, which are the command line's flags. None is "not given".

    Attributes:
        samples: The training samples, after any cap, split and packing.
        devices: The data-parallel devices, on all nodes.
        batch_size: The samples in one batch on one device.
        optimizers: How many optimizers step on every batch.
        drop_last: Whether an epoch's short last batch is dropped.
        framework: The framework that reads the file, where its keys cannot tell.
        framework_version: The release of that framework.
        transformers: The release of transformers.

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

    def __attrs_post_init__(self) -> None:
        run_checks(self)
        if self.optimizers and self.optimizers > _MAX_OPTIMIZERS:
            raise ConfigError(
                f"--optimizers {self.optimizers}: that counts optimizers, not steps; "
                f"give at most {_MAX_OPTIMIZERS}."
            )


def as_flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def validate_launch(launch: Launch, used_fields: Collection[str], subject: str) -> None:
    """Refuse a flag that `subject`, such as "a LightningCLI config", would pass over."""
    for field, value in attrs.asdict(launch).items():
        if value is not None and field not in used_fields:
            raise ConfigError(f"{as_flag(field)}: that does not apply to {subject}; leave it out.")


def ask_for(**known: object) -> None:
    """Ask the user for everything that a plan still needs, in one error.

    Args:
        **known: Any of `samples`, `devices` and `batch_size`, with None for what is missing.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> kit.ask_for(samples=1000, devices=None)
        Traceback (most recent call last):
        stepcalc.errors.ConfigError: the file does not say enough; give --devices (...).
    """
    wanted = [f"{as_flag(key)} ({MEANINGS[key]})" for key, value in known.items() if value is None]
    if wanted:
        raise ConfigError(f"the file does not say enough; give {' and '.join(wanted)}.")
