"""The global batch size as the run goes on: constant, on a schedule, or on the old ramp."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from stepcalc.errors import NotModelled
from stepcalc.frameworks.kit import Arguments
from stepcalc.frameworks.megatron._arguments import (
    RAMP,
    SCHEDULE,
    flag_error,
    parse_batch_schedule,
)
from stepcalc.points import NEVER, ceil_div

_MAX_RAMP_INCREMENTS = 100_000


class Level(NamedTuple):
    """The batch size of an iteration that starts with `samples` or more consumed."""

    samples: int
    size: int


class Stage(NamedTuple):
    """The iterations that share a batch size.

    Attributes:
        step: The iterations before it.
        samples: The samples before it.
        size: The batch size that the flags ask for.
        running_size: That size, rounded down to what the replicas can share.
    """

    step: int
    samples: int
    size: int
    running_size: int


class Stages:
    """The stages that follow some point of a run. The last one goes on for ever.

    >>> stages = Stages([Level(0, 4), Level(10, 8)])
    >>> stages.samples_after(4), stages.first_step_at(21)
    (20, 5)
    """

    def __init__(
        self, levels: Sequence[Level], *, step: int = 0, samples: int = 0, multiple_of: int = 1
    ) -> None:
        thresholds = [level.samples for level in levels]
        self.all: list[Stage] = []
        while True:
            next_level = bisect_right(thresholds, samples)
            size = levels[next_level - 1].size
            running_size = size - size % multiple_of
            self.all.append(Stage(step, samples, size, running_size))
            if next_level == len(levels) or not running_size:
                break
            iterations = ceil_div(thresholds[next_level] - samples, running_size)
            step += iterations
            samples += iterations * running_size

    def at(self, step: int) -> Stage:
        """The stage of the iteration after this one. Before the start, it is the first."""
        return self.all[bisect_right([stage.step for stage in self.all], step, 1) - 1]

    def samples_after(self, step: int) -> int:
        stage = self.at(step)
        return stage.samples + (step - stage.step) * stage.running_size

    def first_step_at(self, samples: int) -> int:
        """The first iteration, from the start on, by which so many samples are consumed."""
        index = bisect_left([stage.samples for stage in self.all], samples)
        if not index:
            return self.all[0].step
        stage = self.all[index - 1]
        if not stage.running_size:
            return NEVER
        return stage.step + ceil_div(samples - stage.samples, stage.running_size)


def schedule_levels(args: Arguments, sequence_length: int | None) -> list[Level]:
    if sequence_length is None:
        raise flag_error(args, SCHEDULE, "its thresholds are tokens; give seq_length too")
    entries = parse_batch_schedule(args[SCHEDULE])
    levels = sorted(Level(tokens // sequence_length, size) for tokens, size in entries)
    if levels[0].samples:
        raise flag_error(args, SCHEDULE, "Megatron needs a batch size from the start; add '0:SIZE'")
    if len({level.samples for level in levels}) < len(levels):
        raise flag_error(
            args,
            SCHEDULE,
            f"two thresholds fall within one sample of {sequence_length:,} tokens; "
            "give them in tokens, not in samples or iterations",
        )
    return levels


def ramp_levels(args: Arguments, global_size: int) -> list[Level]:
    first_size, increment, ramp_samples = args[RAMP]
    if not (0 < first_size < global_size and increment and ramp_samples):
        raise flag_error(
            args,
            RAMP,
            "Megatron crashes on a ramp that does not rise; start it below the global batch size "
            f"of {global_size:,}, and give numbers above 0",
        )
    increments, remainder = divmod(global_size - first_size, increment)
    if remainder:
        raise flag_error(
            args,
            RAMP,
            f"steps of {increment:,} do not lead from {first_size:,} to {global_size:,}; "
            "give an increment that divides the difference",
        )
    if increments > _MAX_RAMP_INCREMENTS:
        raise NotModelled(
            f"{RAMP}: a ramp of more than {_MAX_RAMP_INCREMENTS:,} increments is not modelled; "
            "give a larger increment."
        )
    return [
        Level(_ramp_threshold(count, ramp_samples, increments), first_size + count * increment)
        for count in range(increments + 1)
    ]


def _ramp_threshold(count: int, ramp_samples: int, increments: int) -> int:
    """The samples at which Megatron, which divides in floats, has made `count` increments."""
    per_increment = ramp_samples / increments
    samples = ceil_div(count * ramp_samples, increments)
    while int(samples / per_increment) < count:
        samples += 1
    while samples and int((samples - 1) / per_increment) >= count:
        samples -= 1
    return min(samples, ramp_samples + 1)  # past the ramp the batch is full, whatever floats say
