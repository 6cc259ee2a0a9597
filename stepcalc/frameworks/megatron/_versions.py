"""Every rule of Megatron-LM that depends on the release, in one table."""

from __future__ import annotations

import enum
import re

import attrs

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks._version_numbers import parse_numbers

# A release is known by its minor number: 21 is megatron-core 0.21.
OLDEST = 12
NEWEST = 21


class VersionBehavior(enum.Enum):
    """A behaviour: its first release, its last (if it has ended), and a description."""

    DEFAULT_EVAL_INTERVAL = (12, 15, "eval_interval defaults to 1000")
    NEEDS_EVAL_INTERVAL = (12, 20, "a launch without an eval_interval crashes")
    NEEDS_SAVE_INTERVAL = (12, 20, "save is refused without a save_interval")
    RAMP = (12, 17, "rampup_batch_size is followed; later releases ignore it")
    SAVES_FINISHED_RUN = (12, 20, "resuming a finished run saves it again")
    MINUS_SQRT = (13, None, "lr_wsd_decay_style may be minus_sqrt")
    VALIDATES_WITHOUT_DATA = (14, None, "validation is tried even if there is no set for it")
    LOGS_FIRST_ITERATION = (16, None, "a launch logs its first iteration")
    CHECKS_EVAL_BATCH = (18, None, "the replicas must divide the evaluation's batch too")
    SCHEDULE_WITH_SAMPLES = (18, 20, "step_batch_size_schedule works with train_samples")
    REFUSES_NEW_LR = (19, None, "a resume refuses a new lr; earlier releases ignore it")
    EXITS_AT_BATCH_CHANGE = (20, None, "the save at a new batch size is followed by an exit")
    STOPS_AT_SAMPLES = (20, None, "the loop also ends once train_samples are consumed")
    OVERRIDE_RESETS_COUNT = (20, None, "an overridden scheduler is set to the samples consumed")
    ITERS_FOLLOW_SCHEDULE = (21, None, "the scheduler's _iters flags follow the batch schedule")
    COMPARES_GLOBAL_BATCH = (
        21,
        None,
        "any new batch size is a change, not only a new accumulation",
    )

    def __init__(self, first: int, last: int | None, description: str) -> None:
        self.first = first
        self.last = last
        self.description = description


# The first release of each modelled flag that the oldest release lacks.
FLAGS_SINCE = {
    "full_validation": 14,
    "save_retain_interval": 14,
    "phase_transition_iterations": 16,
    "eval_global_batch_size": 18,
    "eval_micro_batch_size": 18,
    "start_eval_at_iter": 18,
    "step_batch_size_schedule": 18,
    "max_steps": 21,
    "step_lr_rescale_schedule": 21,
    "step_lr_rescale_warmup_samples": 21,
}


@attrs.frozen
class Release:
    """A release of Megatron-LM. `behavior in release` tells whether it has a VersionBehavior.

    Attributes:
        minor: Such as 21, for 0.21.
        is_assumed: Whether the user named none.
        told_by: The old flag from which it was assumed, if it is not the newest.
    """

    minor: int
    is_assumed: bool = False
    told_by: str | None = None

    def __contains__(self, behavior: VersionBehavior) -> bool:
        has_ended = behavior.last is not None and self.minor > behavior.last
        return self.minor >= behavior.first and not has_ended

    def __str__(self) -> str:
        return f"Megatron-LM 0.{self.minor}"


def parse_release(version: object) -> Release:
    """The release that a user named."""
    is_text = isinstance(version, str)
    numbers = parse_numbers(re.sub("^(core_)?r?", "", str(version))) if is_text else ()  # as a tag
    if not numbers:
        raise ConfigError(
            f"the release {short_repr(version)} is not a version; give text such as '0.{NEWEST}.0'."
        )
    major, minor = numbers[:2]
    if major or minor < OLDEST:  # the tags from before megatron-core are v1.0 to v3.0
        raise NotModelled(
            f"Megatron-LM {short_repr(version)}: only 0.{OLDEST} to 0.{NEWEST} are modelled; "
            "give the version of its megatron-core."
        )
    return Release(minor)
