"""Every rule of TRL that depends on the release, in one table."""

from __future__ import annotations

import enum

import attrs

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks._version_numbers import parse_numbers

NEWEST = "1.20.0"
OLDEST_TRANSFORMERS = "4.55"  # no modelled release of TRL runs on an older one

# The series that were compared with real runs, oldest first. Any other is refused.
MODELLED_SERIES = (
    *(f"0.{minor}" for minor in range(22, 30)),
    *(f"1.{minor}" for minor in range(18)),
    "1.20",
)
_MODELLED_TEXT = "0.22 to 1.17, and 1.20"

# The trainers that took today's form later than the oldest series.
_TRAINERS_SINCE = {"reward": "0.24", "kto": "1.6"}


class TrlBehavior(enum.Enum):
    """A behaviour: its first release, the first without it again (if any), and a description."""

    EVAL_GENERATIONS = "0.26", None, "num_generations_eval"
    SFT_SHUFFLES = "0.26", None, "shuffle_dataset in SFT"
    RLOO_COUNTS_TWICE = "0.26", "0.27", "RLOO counts each batch twice, so it generates too often"
    BFD_SPLITS = "0.27", "0.29", "'bfd' splits a long row, where it otherwise cuts it"
    BFD_REQUEUE = "0.29", None, "packing_strategy='bfd-requeue'"
    BFD_SPLIT = "1.0", None, "packing_strategy='bfd_split'"
    DROPS_UNTRAINABLE_ROWS = "1.9", None, "a row with nothing left to train on is dropped"
    ONLINE_STREAMS = "1.9", None, "a stream of prompts"
    PHASE_FROM_STEP = "1.20", None, "a resume times its generations by global_step"

    def __init__(self, since: str, until: str | None, description: str) -> None:
        self.since = since
        self.until = until
        self.description = description


@attrs.frozen(kw_only=True, repr=False)
class TrlRelease:
    """A version of TRL. `behavior in release` asks whether it has a behaviour.

    Attributes:
        version: The version as it was written.
        is_assumed: Whether it is the default, because the user named none.
    """

    version: str
    is_assumed: bool

    def __contains__(self, behavior: TrlBehavior) -> bool:
        is_gone = behavior.until is not None and self.is_at_least(behavior.until)
        return self.is_at_least(behavior.since) and not is_gone

    def __str__(self) -> str:
        return f"TRL {self.version}"

    def is_at_least(self, series: str) -> bool:
        return parse_numbers(self.version) >= parse_numbers(series)

    def require(self, behavior: TrlBehavior) -> None:
        """Refuse what this release does not have yet."""
        if behavior not in self:
            raise ConfigError(
                f"{behavior.description} came after {self}; use TRL {behavior.since} or later."
            )


def parse_trl_release(version: object, trainer: str) -> TrlRelease:
    """The release that a user named. None means the newest that is tested."""
    if version is None:
        return TrlRelease(version=NEWEST, is_assumed=True)
    if not isinstance(version, str) or not parse_numbers(version):
        raise ConfigError(
            f"the release {short_repr(version)} is not a version of TRL; "
            f"give text such as {NEWEST!r}."
        )
    release = TrlRelease(version=version, is_assumed=False)
    major, minor, *_ = parse_numbers(version)
    if f"{major}.{minor}" not in MODELLED_SERIES or "dev" in version:
        raise NotModelled(
            f"{release}: TRL's rules change often, and only the releases {_MODELLED_TEXT} were "
            "compared with real runs; name one of those to plan by its rules."
        )
    since = _TRAINERS_SINCE.get(trainer)
    if since and not release.is_at_least(since):
        raise NotModelled(
            f"{release}: its {trainer} trainer is modelled from {since}; plan it as a plain "
            "Trainer, with the rows that it keeps, its learning_rate and its logging_steps."
        )
    fault = TrlBehavior.RLOO_COUNTS_TWICE
    if trainer == "rloo" and fault in release:
        raise NotModelled(f"{release}: {fault.description}; use TRL {fault.until} or later.")
    return release
