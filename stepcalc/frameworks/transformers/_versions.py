"""Every rule of the Trainer that depends on the release, in one table."""

from __future__ import annotations

import enum
import functools

import attrs

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks._version_numbers import parse_numbers

OLDEST = "4.23"
OLDEST_RESUMED = "4.36"
NEWEST = "5.27.1"

# Every series, oldest first. The newest is split, since its patches differ.
MODELLED_VERSIONS = (
    *(f"4.{minor}" for minor in range(23, 58)),
    *(f"5.{minor}" for minor in range(27)),
    "5.27.0",
    NEWEST,
)


class VersionBehavior(enum.Enum):
    """A behaviour: its first release, the first without it again (if any), and a description."""

    WINDOWS_CROSS_EPOCHS = "4.27", "4.47", "one batch counter closes the windows, across epochs"
    RATIO_INTERVALS = "4.29", None, "a logging, evaluation or save interval below 1"
    PREPARED_LOADER = "4.31", None, "Accelerate shards the data; before, DistributedSampler did"
    SCHEDULER_KWARGS = "4.36", None, "lr_scheduler_kwargs"
    BATCH_FROM_CHECKPOINT = "4.36", "5.2", "a resumed run keeps the checkpoint's batch size"
    LOGS_ONCE = "4.37", None, "a step is logged at most once"
    DEFAULT_TIMESCALE = "4.39", None, "the 'inverse_sqrt' scheduler without a warm-up"
    EVAL_ON_START = "4.42", None, "eval_on_start"
    FINAL_SAVE = "4.42", None, "the stopping update saves under 'steps'"
    FINAL_SAVE_UNDER_EPOCH = "4.42", "4.50", "the stopping update saves under 'epoch' too"
    REFUSES_WARMUP_OF_ONE = "4.42", "4.44", "warmup_steps=1 is refused"
    LAST_WINDOW_FROM_SAMPLES = (
        "4.46",
        "4.52",
        "an epoch's last window is sized from its samples, not its batches",
    )
    DATA_SEED = "4.46", None, "data_seed seeds the shuffle"
    LAST_BATCH_UPDATES = "4.47", None, "an epoch's last batch closes its window"
    SAVE_BEST = "4.47", None, "save_strategy='best'"
    ZERO_IS_A_LIMIT = "4.49", None, "max_steps=0 overrides the epochs"
    LOGS_LR_USED = "4.51", None, "a log has the learning rate just used, not the next one"
    COUNTS_SHORT_WINDOW = "4.52", None, "the total counts an epoch's short last window"
    RESUMES_IN_PLACE = "4.57", None, "a resumed epoch counts its batches from its true position"
    WARMUP_STEPS_RATIO = "5.0", None, "a warmup_steps that is not a whole number"
    WARMUP_RATIO_WINS = "5.0", "5.15", "warmup_ratio overrides warmup_steps"
    NO_WARMUP_RATIO = "5.15", None, "warmup_ratio is gone"
    PASSES_TIMESCALE = "5.4", None, "the 'inverse_sqrt' scheduler gets its lr_scheduler_kwargs"
    FINAL_EVAL = "5.4", None, "the stopping update evaluates under 'steps'"
    STREAM_LAST_BATCH_UPDATES = "5.27.1", None, "a stream's last batch closes its window"

    def __init__(self, since: str, until: str | None, description: str) -> None:
        self.since = since
        self.until = until
        self.description = description


# The release from which a scheduler has today's form, if that is later than the oldest.
SCHEDULERS_SINCE = {
    "inverse_sqrt": "4.27",
    "cosine_with_min_lr": "4.40",
    "warmup_stable_decay": "4.49",
    "cosine_warmup_with_min_lr": "4.54",
}


@attrs.frozen(kw_only=True, repr=False)
class Release:
    """A version of transformers. Without a third number it is that series' last patch.

    Attributes:
        version: The version as it was written.
        numbers: Its two or three numbers.
        behaviors: Those that it has. `behavior in release` asks for one.
        is_assumed: Whether it is the default, because the user named none.
    """

    version: str
    numbers: tuple[int, ...]
    behaviors: frozenset[VersionBehavior]
    is_assumed: bool

    def __contains__(self, behavior: VersionBehavior) -> bool:
        return behavior in self.behaviors

    def __str__(self) -> str:
        return f"transformers {self.version}"

    def is_at_least(self, version: str) -> bool:
        return _is_at_least(self.numbers, version)

    @property
    def schedulers(self) -> set[str]:
        """Those of SCHEDULERS_SINCE that it has."""
        return {kind for kind, since in SCHEDULERS_SINCE.items() if self.is_at_least(since)}

    @property
    def is_untested(self) -> bool:
        return self.numbers > parse_numbers(NEWEST)


def parse_release(version: object) -> Release:
    """The release that a user named. None means the newest that is tested."""
    if version is None:
        return _build_release(NEWEST, is_assumed=True)
    if not isinstance(version, str) or not parse_numbers(version):
        raise ConfigError(
            f"the release {short_repr(version)} is not a version; give text such as {NEWEST!r}."
        )
    release = _build_release(version, is_assumed=False)
    if not release.is_at_least(OLDEST):
        raise NotModelled(f"{release}: the rules of releases before {OLDEST} are not modelled.")
    return release


@functools.lru_cache(maxsize=64)
def _build_release(version: str, *, is_assumed: bool) -> Release:
    numbers = parse_numbers(version)
    behaviors = set()
    for behavior in VersionBehavior:
        is_gone = behavior.until is not None and _is_at_least(numbers, behavior.until)
        if _is_at_least(numbers, behavior.since) and not is_gone:
            behaviors.add(behavior)
    return Release(
        version=version, numbers=numbers, behaviors=frozenset(behaviors), is_assumed=is_assumed
    )


def _is_at_least(numbers: tuple[int, ...], version: str) -> bool:
    return numbers >= parse_numbers(version)[: len(numbers)]
