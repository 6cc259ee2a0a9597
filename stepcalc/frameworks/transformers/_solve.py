"""`resume_options`: which arguments keep what, when a run resumes on other devices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

import attrs

from stepcalc._math.divisors import largest_divisor
from stepcalc.errors import StepcalcError
from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks.kit import Fix, Row, Where
from stepcalc.frameworks.transformers._arguments import BATCH
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._order import keeps_order
from stepcalc.frameworks.transformers._plan import trainer_origin
from stepcalc.frameworks.transformers._resume import resume
from stepcalc.frameworks.transformers._versions import VersionBehavior
from stepcalc.model.fields import FrozenMap, check_int
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan
from stepcalc.planning.results import Resume
from stepcalc.points import ceil_div
from stepcalc.tables import Table, Tabular, pluralize

_Kept = Literal["rate", "global batch", "data position"]


@attrs.frozen
class ResumeOption:
    """One way to resume on another number of processes.

    Attributes:
        args: The arguments to change.
        keeps: What stays as it was: any of "rate" (the learning-rate curve), "global batch" and
            "data position".
        global_size: The samples in one update.
        resume: The Resume that these arguments give.

    Examples:
        >>> from stepcalc.frameworks import transformers
        >>> plan = transformers.plan(dataset_size=64_000, world_size=8)
        >>> options = transformers.resume_options(plan, {"global_step": 500}, world_size=4)
        >>> best = options.options[0]
        >>> best.args
        {'per_device_train_batch_size': 8, 'gradient_accumulation_steps': 2}
        >>> best.keeps
        ('rate', 'global batch', 'data position')
    """

    args: Mapping[str, object]
    keeps: tuple[_Kept, ...]
    global_size: int
    resume: Resume = attrs.field(repr=False)

    @property
    def displaced(self) -> int:
        """The samples that the resume repeats or leaves unread, by their place in the epoch.

        Examples:
            >>> from stepcalc.frameworks import transformers
            >>> plan = transformers.plan(dataset_size=64_000, world_size=8)
            >>> options = transformers.resume_options(plan, {"global_step": 500}, world_size=3)
            >>> options.options[0].displaced
            500
        """
        return self.resume.repeated_samples + self.resume.unseen_samples


@attrs.frozen(repr=False)
class ResumeOptions(Tabular):
    """The answer of `resume_options`. It prints as a table.

    Attributes:
        options: The ways to resume, best first.
        world_size: The new number of processes.
        global_size: The samples in one update before the resume.

    Examples:
        >>> from stepcalc.frameworks import transformers
        >>> plan = transformers.plan(dataset_size=64_000, world_size=8)
        >>> options = transformers.resume_options(plan, {"global_step": 500}, world_size=3)
        >>> options.global_size, [option.global_size for option in options.options]
        (64, [63, 66, 72, 48])
    """

    options: Sequence[ResumeOption]
    world_size: int
    global_size: int

    def _table(self) -> Table:
        processes = pluralize(self.world_size, "process")
        return Table(
            f"Ways to resume a global batch of {self.global_size:,} on {processes}",
            [_option_row(option) for option in self.options],
            columns=("keeps", "global batch", "samples", "last step", "arguments"),
        )


def _option_row(option: ResumeOption) -> Row:
    old = trainer_origin(option.resume.before, "resume_options").call
    new = trainer_origin(option.resume.plan, "resume_options").call
    if not keeps_order(old, new):
        samples = "in another order"
    elif option.resume.repeated_samples:
        samples = f"{option.displaced:,} repeated"
    elif option.resume.unseen_samples:
        samples = f"{option.displaced:,} unseen"
    else:
        samples = "in place"
    return (
        ", ".join(option.keeps) or "nothing",
        f"{option.global_size:,}",
        samples,
        f"{option.resume.plan.end.global_step:,}",
        ", ".join(f"{name}={value}" for name, value in option.args.items()),
    )


def resume_options(
    plan: Plan,
    checkpoint: Event | Mapping[str, object],
    *,
    world_size: int,
    largest_batch: int | None = None,
) -> ResumeOptions:
    """Find the arguments that keep the most of a run on another number of processes.

    They may keep the learning-rate curve, the global batch and the data position. Where no batch
    size gives the same global batch, the options are the near misses on both sides.

    Args:
        plan: The plan of the run that saved the checkpoint.
        checkpoint: As for `resume`.
        world_size: The new number of processes.
        largest_batch: The most samples that fit on a device. By default, what the run has used.

    Returns:
        The options, best first.

    Examples:
        >>> from stepcalc.frameworks import transformers
        >>> args = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4}
        >>> plan = transformers.plan(args=args, dataset_size=52_002, world_size=8)
        >>> best = transformers.resume_options(plan, {"global_step": 500}, world_size=6).options[0]
        >>> best.args
        {'per_device_train_batch_size': 3, 'gradient_accumulation_steps': 7, 'max_steps': 1221}
        >>> best.keeps, best.global_size
        (('rate',), 126)
    """
    old = trainer_origin(plan, "resume_options").call
    world_size = check_int(world_size, Where("resume_options", "world_size", world_size))
    if largest_batch is None:
        largest_batch = old.batch_size
    where = Where("resume_options", "largest_batch", largest_batch)
    largest_batch = check_int(largest_batch, where)
    resume(plan, checkpoint)  # a bad checkpoint is an error, but a bad candidate is just no option

    def resume_with(args: Mapping[str, object]) -> Resume:
        return resume(plan, checkpoint, args=args, world_size=world_size)

    options = []
    for batch_size, accumulation in _candidate_batches(old, world_size, largest_batch):
        batch_args = {old.config.args.spelling(BATCH): batch_size, ACCUMULATION: accumulation}
        options += _options_for_batch(old, batch_args, resume_with)

    def rank(option: ResumeOption) -> tuple[int, int, int]:
        batch_change = abs(option.global_size - old.global_batch_size)
        return -len(option.keeps), batch_change, option.displaced

    options.sort(key=rank)
    useful = [option for option in options if option.keeps]
    return ResumeOptions(tuple(useful or options), world_size, old.global_batch_size)


def _candidate_batches(
    old: TrainCall, world_size: int, largest_batch: int
) -> list[tuple[int, int]]:
    """Pairs of batch size and accumulation that come near the old global batch."""
    if VersionBehavior.BATCH_FROM_CHECKPOINT in old.config.release:
        accumulations = _nearest_quotients(old.global_batch_size, world_size * old.batch_size)
        candidates = {(old.batch_size, accumulation) for accumulation in accumulations}
    else:
        candidates = set()
        for unit in (1, largest_batch):  # the nearest of all, and the nearest that fill a device
            for units in _nearest_quotients(old.global_batch_size, world_size * unit):
                per_device = units * unit
                batch_size = largest_divisor(per_device, largest_batch)
                candidates.add((batch_size, per_device // batch_size))
    return sorted(candidates, reverse=True)


def _nearest_quotients(dividend: int, divisor: int) -> tuple[int, int]:
    """The quotient rounded down and up, but at least 1."""
    return max(1, dividend // divisor), ceil_div(dividend, divisor)


def _options_for_batch(
    old: TrainCall,
    batch_args: Mapping[str, object],
    resume_with: Callable[[Mapping[str, object]], Resume],
) -> list[ResumeOption]:
    """The options with this batch. One with more arguments must keep something more."""
    options: list[ResumeOption] = []
    for extra_args in _extra_arguments(old):
        fix = Fix({**batch_args, **extra_args})
        args = old.config.wrapper.translate_fix(old, fix).changes
        try:
            option = _build_option(old, args, resume_with(args))
        except StepcalcError:
            continue
        if not any(set(option.keeps) <= set(simpler.keeps) for simpler in options):
            options.append(option)
    return options


def _extra_arguments(old: TrainCall) -> Iterator[Mapping[str, object]]:
    same_total = {"max_steps": old.totals.steps}  # it keeps the learning-rate curve
    # From an epoch's end, skipping nothing may keep the data position.
    other_skip = {"ignore_data_skip": not old.config.ignore_data_skip}
    yield {}
    yield same_total
    yield other_skip
    yield {**same_total, **other_skip}


def _build_option(old: TrainCall, args: Mapping[str, object], result: Resume) -> ResumeOption:
    new = trainer_origin(result.plan, "resume_options").call
    keeps: list[_Kept] = []
    if new.lr_curve == old.lr_curve:
        keeps.append("rate")
    if new.global_batch_size == old.global_batch_size:
        keeps.append("global batch")
    is_in_place = not result.repeated_samples and not result.unseen_samples
    if is_in_place and keeps_order(old, new):
        keeps.append("data position")
    return ResumeOption(
        args=FrozenMap(args), keeps=tuple(keeps), global_size=new.global_batch_size, resume=result
    )
