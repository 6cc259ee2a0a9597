"""The reverse question: which arguments keep what, when a run resumes on another number of processes?"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Mapping

import attrs

from stepcalc._math.divisors import largest_divisor
from stepcalc.errors import StepcalcError
from stepcalc.frameworks.transformers._arguments import ACCUMULATION, BATCH
from stepcalc.frameworks.transformers._loop import Call
from stepcalc.frameworks.transformers._plan import origin_of
from stepcalc.frameworks.transformers._resume import resume
from stepcalc.frameworks.transformers._versions import Trait
from stepcalc.model.fields import FrozenMap, Where, check_int
from stepcalc.planning.events import Event
from stepcalc.planning.plan import Plan
from stepcalc.planning.results import Resume
from stepcalc.points import ceil_div
from stepcalc.tables import Table, Tabular, pluralize


@attrs.frozen
class ResumeOption:
    """Arguments to resume with, and what they keep of "rate", "global batch" and "data position"."""

    args: Mapping[str, Any]
    keeps: tuple[str, ...]
    global_size: int
    resume: Resume = attrs.field(repr=False)

    @property
    def displaced(self) -> int:
        return self.resume.repeated_samples + self.resume.unseen_samples


@attrs.frozen(repr=False)
class ResumeOptions(Tabular):
    """The `options`, best first. It prints as a table."""

    options: Sequence[ResumeOption]
    world_size: int
    global_size: int

    def _table(self) -> Table:
        rows = []
        for option in self.options:
            again = option.resume
            moved = f"{option.displaced:,} {'repeated' if again.repeated_samples else 'unseen'}"
            rows.append(
                (
                    ", ".join(option.keeps) or "nothing",
                    f"{option.global_size:,}",
                    moved if option.displaced else "in place",
                    f"{again.plan.end.global_step:,}",
                    ", ".join(f"{name}={value}" for name, value in option.args.items()),
                )
            )
        processes = pluralize(self.world_size, "process")
        columns = "keeps", "global batch", "samples", "last step", "arguments"
        return Table(
            f"Ways to resume a global batch of {self.global_size:,} on {processes}",
            rows,
            columns=columns,
        )


def resume_options(
    plan: Plan,
    checkpoint: Event | Mapping[str, Any],
    *,
    world_size: int,
    largest_batch: int | None = None,
) -> ResumeOptions:
    """Which arguments keep the rate curve, the global batch or the data position on `world_size` processes.

    Each of the answer's `options` has its `args`, what it `keeps`, its `global_size`, and the `resume`
    that shows so. Where no batch is exact they are the near misses on both sides. `largest_batch` is
    the most that fits a device, by default what the run has used.

    >>> from stepcalc.frameworks import transformers
    >>> args = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4}
    >>> plan = transformers.plan(args=args, dataset_size=52_002, world_size=8)
    >>> best = transformers.resume_options(plan, {"global_step": 500}, world_size=6).options[0]
    >>> best.args, best.keeps, best.global_size
    ({'per_device_train_batch_size': 3, 'gradient_accumulation_steps': 7, 'max_steps': 1221}, ('rate',), 126)
    """
    old = origin_of(plan, "resume_options").call
    processes = check_int(world_size, Where("resume_options", "world_size", world_size))
    largest = old.batch_size if largest_batch is None else largest_batch
    largest = check_int(largest, Where("resume_options", "largest_batch", largest))
    resume(
        plan, checkpoint
    )  # a bad checkpoint is an error, where a bad candidate is just no option
    options: list[ResumeOption] = []
    for size, accumulation in _batches(old, processes, largest):
        tried: list[ResumeOption] = []
        for more in _extras(old):
            args = {old.job.args.spelling(BATCH): size, ACCUMULATION: accumulation, **more}
            with contextlib.suppress(StepcalcError):
                option = _option(
                    old, args, resume(plan, checkpoint, args=args, world_size=processes)
                )
                if not any(set(option.keeps) <= set(plainer.keeps) for plainer in tried):
                    tried.append(option)
        options += tried
    options.sort(
        key=lambda each: (-len(each.keeps), abs(each.global_size - old.global_size), each.displaced)
    )
    return ResumeOptions(
        tuple([each for each in options if each.keeps] or options), processes, old.global_size
    )


def _batches(old: Call, processes: int, largest: int) -> list[tuple[int, int]]:
    """Batch sizes and accumulations near the old global batch: the nearest, and the nearest that fill a device."""
    is_fixed = Trait.BATCH_FROM_CHECKPOINT in old.job.release
    found = set()
    for unit in [old.batch_size] if is_fixed else [1, largest]:
        for count in (
            old.global_size // (processes * unit),
            ceil_div(old.global_size, processes * unit),
        ):
            each = max(1, count) * unit
            size = unit if is_fixed else largest_divisor(each, largest)
            found.add((size, each // size))
    return sorted(found, reverse=True)


def _extras(old: Call) -> Iterator[dict[str, Any]]:
    """A fixed total keeps the curve. From an epoch's end, skipping nothing may keep the data position."""
    total, no_skip = (
        {"max_steps": old.total},
        {"ignore_data_skip": not old.job.args["ignore_data_skip"]},
    )
    yield from ({}, total, no_skip, {**total, **no_skip})


def _option(old: Call, args: Mapping[str, Any], again: Resume) -> ResumeOption:
    new = origin_of(again.plan, "resume_options").call
    kept = {
        "rate": new.curve == old.curve,
        "global batch": new.global_size == old.global_size,
        "data position": not again.repeated_samples and not again.unseen_samples,
    }
    return ResumeOption(
        FrozenMap(args), tuple(name for name, so in kept.items() if so), new.global_size, again
    )
