"""Every rule of Lightning that depends on the release, in one table."""

from __future__ import annotations

import enum

import attrs

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks._version_numbers import parse_numbers

OLDEST = "2.0"
OLDEST_TESTED = "2.5"
NEWEST = "2.6.6"


class Since(enum.Enum):
    """A behaviour: the first release that has it, and a description."""

    PLAIN_LAST = "2.2", "save_last writes a file, by the rules of 2.5.0"
    CONSISTENT_RESUME = "2.5", "a resume makes up for the hooks that followed the save"
    LAST_AT_TRAIN_END = "2.5.3", "save_last writes at the end of a fit that saved nothing"
    SAVE_WAITS_FOR_METRIC = "2.5.5", "a step's save waits for validation if its metric is missing"
    LAST_ONLY_AFTER_SAVE = "2.6.0", "an epoch's end writes last.ckpt only along with a save"
    MANUAL_IGNORES_CLOCK = "2.6.0", "manual optimization ignores train_time_interval"
    SWA_WITHOUT_MAX_EPOCHS = "2.6.1", "SWA averages in a run with no max_epochs"
    IDLE_VAL_INTERVAL = "2.6.2", "limit_val_batches=0 excuses an interval longer than the epoch"

    def __init__(self, version: str, description: str) -> None:
        self.version = version
        self.description = description


@attrs.frozen(repr=False)
class Release:
    """A version of Lightning. Without a third number it is that series' last patch."""

    numbers: tuple[int, ...]

    def __contains__(self, behavior: Since) -> bool:
        return self.is_at_least(behavior.version)

    def __str__(self) -> str:
        return f"Lightning {self.version}"

    @property
    def version(self) -> str:
        return ".".join(map(str, self.numbers))

    @property
    def series(self) -> str:
        return ".".join(map(str, self.numbers[:2]))

    def is_at_least(self, version: str) -> bool:
        return self.numbers >= parse_numbers(version)[: len(self.numbers)]

    @property
    def nearest_tested(self) -> str | None:
        """The release whose rules stand in for this one's, if it is not tested itself."""
        if not self.is_at_least(OLDEST_TESTED):
            return f"{OLDEST_TESTED}.0"
        if self.numbers > parse_numbers(NEWEST):
            return NEWEST
        return None


def parse_release(version: object) -> Release:
    """The release that a user named. None means the newest that is tested."""
    if version is None:
        version = NEWEST
    if not isinstance(version, str) or not parse_numbers(version):
        raise ConfigError(
            f"the release {short_repr(version)} is not a version; give text such as {NEWEST!r}."
        )
    release = Release(parse_numbers(version))
    if not release.is_at_least(OLDEST):
        raise NotModelled(f"{release}: the rules of releases before {OLDEST} are not modelled.")
    return release
