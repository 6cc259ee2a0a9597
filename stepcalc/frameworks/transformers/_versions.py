"""Every rule of the Trainer that depends on the release, in one table."""

from __future__ import annotations

import enum
import functools
import re

import attrs

from stepcalc.errors import ConfigError, NotModelled, short_repr

OLDEST, OLDEST_RESUMED, NEWEST = "4.23", "4.36", "5.27.1"


class Trait(enum.Enum):
    """The first release with a trait, the first without it again, and what it is."""

    WINDOWS_CROSS_EPOCHS = "4.27", "4.47", "one batch counter closes the windows, across epochs"
    RATIO_INTERVALS = "4.29", "", "a logging, evaluation or save interval below 1"
    PREPARED_LOADER = "4.31", "", "Accelerate shards the data; before, DistributedSampler did"
    SCHEDULER_KWARGS = "4.36", "", "lr_scheduler_kwargs"
    BATCH_FROM_CHECKPOINT = "4.36", "5.2", "a resumed run keeps the checkpoint's batch size"
    LOGS_ONCE = "4.37", "", "a step is logged at most once"
    DEFAULT_TIMESCALE = "4.39", "", "the 'inverse_sqrt' scheduler without a warm-up"
    EVAL_ON_START = "4.42", "", "eval_on_start"
    FINAL_SAVE = "4.42", "", "the stopping update saves under 'steps'"
    FINAL_SAVE_UNDER_EPOCH = "4.42", "4.50", "the stopping update saves under 'epoch' too"
    REFUSES_WARMUP_OF_ONE = "4.42", "4.44", "warmup_steps=1 is refused"
    TAIL_FROM_SAMPLES = (
        "4.46",
        "4.52",
        "an epoch's last window is sized from its samples, not its batches",
    )
    TAIL_UPDATES = "4.47", "", "an epoch's last batch closes its window"
    SAVE_BEST = "4.47", "", "save_strategy='best'"
    ZERO_IS_A_LIMIT = "4.49", "", "max_steps=0 overrides the epochs"
    LOGS_RATE_USED = "4.51", "", "a log has the rate just used, not the next one"
    COUNTS_TAIL = "4.52", "", "the total counts an epoch's short last window"
    RESUMES_IN_PLACE = "4.57", "", "a resumed epoch counts its batches from its true position"
    WARMUP_STEPS_RATIO = "5.0", "", "a warmup_steps that is not a whole number"
    WARMUP_RATIO_WINS = "5.0", "5.15", "warmup_ratio overrides warmup_steps"
    NO_WARMUP_RATIO = "5.15", "", "warmup_ratio is gone"
    PASSES_TIMESCALE = "5.4", "", "the 'inverse_sqrt' scheduler gets its lr_scheduler_kwargs"
    FINAL_EVAL = "5.4", "", "the stopping update evaluates under 'steps'"
    STREAM_TAIL_UPDATES = "5.27.1", "", "a stream's last batch closes its window"

    def __init__(self, since: str, until: str, text: str) -> None:
        self.since, self.until, self.text = since, until, text


# The release from which a scheduler has today's form, if that is later than the oldest.
SCHEDULERS_SINCE = {
    "inverse_sqrt": "4.27",
    "cosine_with_min_lr": "4.40",
    "warmup_stable_decay": "4.49",
    "cosine_warmup_with_min_lr": "4.54",
}


def _numbers(version: str) -> tuple[int, ...]:
    found = re.fullmatch(r"v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?([.+-]?[a-z].*)?", version.strip())
    return tuple(int(part) for part in found.groups()[:3] if part) if found else ()


@attrs.frozen
class Release:
    """A version of transformers. Without a third number it is that series' last patch."""

    version: str
    numbers: tuple[int, ...]
    traits: frozenset[Trait]

    def __contains__(self, trait: Trait) -> bool:
        return trait in self.traits

    def __str__(self) -> str:
        return f"transformers {self.version}"

    def reaches(self, version: str) -> bool:
        return _reaches(self.numbers, version)

    @property
    def is_untested(self) -> bool:
        return self.numbers > _numbers(NEWEST)


def _reaches(numbers: tuple[int, ...], version: str) -> bool:
    return numbers >= _numbers(version)[: len(numbers)]


@functools.lru_cache(maxsize=64)
def _release(version: str) -> Release:
    numbers = _numbers(version)
    ended = {trait for trait in Trait if trait.until and _reaches(numbers, trait.until)}
    return Release(
        version,
        numbers,
        frozenset(trait for trait in Trait if _reaches(numbers, trait.since)) - ended,
    )


def release_of(version: object) -> Release:
    if not isinstance(version, str) or not _numbers(version):
        raise ConfigError(
            f"version={short_repr(version)}: that is not a version; give text such as {NEWEST!r}."
        )
    release = _release(version)
    if not release.reaches(OLDEST):
        raise NotModelled(
            f"version={version!r}: the rules of releases before {OLDEST} are not modelled."
        )
    return release
