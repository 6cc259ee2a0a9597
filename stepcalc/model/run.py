"""The description of a whole run, and of the changes that resumes have made to it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import AbstractSet, List, Literal, Tuple, Union, get_args

import attrs

from stepcalc.amounts import Amount, AmountLike, amount
from stepcalc.errors import ConfigError, choices
from stepcalc.model import fields
from stepcalc.model.batching import Batching, BatchingLike, check_batching
from stepcalc.model.cadences import Cadence, CadenceLike, cadence
from stepcalc.model.data import Data
from stepcalc.model.event_names import is_reserved
from stepcalc.model.fields import (
    FrozenMap,
    Where,
    at_least,
    checked_by,
    instance,
    mapping_of,
    one_of,
    run_checks,
    sequence_of,
)
from stepcalc.model.optimizers import LRLike, Optimizer, Scheduler, check_lr

Rounding = Literal["down", "up"]
Keep = Literal["samples", "updates"]
GlobalStepRule = Literal["updates", "all", "last"]
GlobalStep = Union[GlobalStepRule, Tuple[str, ...]]
# Not Sequence[str], which a type checker would take any string for.
GlobalStepLike = Union[GlobalStep, List[str], AbstractSet[str]]


def _check_length(value: object, where: object) -> Amount:
    length = amount(value, where)
    if length.share:
        raise ConfigError(
            f"{where}: a run cannot be a share of itself; give a length such as '3 epochs'."
        )
    return length


def _check_event_name(value: object, where: object) -> str:
    name = fields.name(value, where)
    if is_reserved(name):
        raise ConfigError(f"{where}: {name!r} is the name of a built-in event; choose another.")
    return name


_check_events = mapping_of(_check_event_name, cadence)
_check_lrs = mapping_of(fields.name, check_lr)


def _has_duplicates(names: Sequence[str]) -> bool:
    return len(set(names)) < len(names)


def _to_new_batching(value: BatchingLike | None) -> Batching | None:
    if value is None:
        return None
    return check_batching(value, Where("Change", "batch", value))


def _to_new_length(value: AmountLike | None) -> Amount | None:
    if value is None:
        return None
    return _check_length(value, Where("Change", "length", value))


def _to_new_lrs(value: Mapping[str, LRLike]) -> Mapping[str, float | Scheduler]:
    return _check_lrs(value, Where("Change", "lr", value))


def _to_new_events(value: Mapping[str, CadenceLike]) -> Mapping[str, Cadence]:
    return _check_events(value, Where("Change", "events", value))


@attrs.frozen(kw_only=True)
class Change:
    """What one resume changed. `sc.resume` records it in the Run's `changes`.

    Attributes:
        at: The batches completed when the change takes effect.
        batch: The new batch, or None if it stays.
        length: The new length, or None if it stays.
        lr: The new learning rates, by optimizer name.
        events: The new cadences, by event name.
        keep: What a new batch size leaves as it was: the run's samples or its updates.
        done: How many events of each name had happened by then. It is empty unless the change
            reorders them, by making more fall due at `at` or by going back to a window's start.
        replicas: The new number of replicas for every phase, or None if it stays.

    Examples:
        >>> import stepcalc as sc
        >>> plan = sc.plan(sc.Run(data=sc.Data(100), batch=sc.Batch(10), length="2 epochs"))
        >>> longer = sc.resume(plan, "5 updates", length="3 epochs").plan
        >>> [(change.at, change.length) for change in longer.run.changes]
        [(5, Amount('3 epochs'))]
    """

    at: int = attrs.field(metadata=checked_by(at_least(0)))
    batch: Batching | None = attrs.field(default=None, converter=_to_new_batching)
    length: Amount | None = attrs.field(default=None, converter=_to_new_length)
    lr: Mapping[str, float | Scheduler] = attrs.field(default=FrozenMap(), converter=_to_new_lrs)
    events: Mapping[str, Cadence] = attrs.field(default=FrozenMap(), converter=_to_new_events)
    keep: Keep = attrs.field(default="samples", metadata=checked_by(one_of(*get_args(Keep))))
    done: Mapping[str, int] = attrs.field(
        default=FrozenMap(),
        metadata=checked_by(mapping_of(fields.name, at_least(0))),
    )
    replicas: int | None = attrs.field(default=None, metadata=checked_by(at_least(1)))

    def __attrs_post_init__(self) -> None:
        run_checks(self)
        if self.batch and self.replicas:
            raise ConfigError(
                f"resume(replicas={self.replicas}): a new batch has replicas of its own; "
                "give batch or replicas."
            )

    def __getstate__(self) -> dict[str, object]:
        return attrs.asdict(self, recurse=False)

    def __setstate__(self, state: Mapping[str, object]) -> None:
        # The first release's pickles have no `replicas`.
        for name, value in {"replicas": None, **state}.items():
            object.__setattr__(self, name, value)


def changes_batch(change: Change) -> bool:
    return bool(change.batch or change.replicas)


def _to_batching(value: BatchingLike) -> Batching:
    return check_batching(value, Where("Run", "batch", value))


def _to_length(value: AmountLike) -> Amount:
    return _check_length(value, Where("Run", "length", value))


def _to_events(value: Mapping[str, CadenceLike]) -> Mapping[str, Cadence]:
    return _check_events(value, Where("Run", "events", value))


def _to_global_step(value: GlobalStepLike) -> GlobalStep:
    where = Where("Run", "global_step", value)
    if isinstance(value, str):
        if value not in get_args(GlobalStepRule):
            raise ConfigError(
                f"{where}: use 'updates', 'all', 'last', "
                f"or a list of optimizers such as [{value!r}]."
            )
        return value
    if isinstance(value, (set, frozenset)):
        value = sorted(value, key=str)  # so that equal sets make equal runs
    names = sequence_of(fields.name)(value, where)
    if not names or _has_duplicates(names):
        raise ConfigError(f"{where}: list the optimizers that count, at least one and each once.")
    return names


@attrs.frozen(kw_only=True)
class Run:
    """The description of a training run. `sc.plan` works out what it will do.

    Attributes:
        data: The dataset's size, and what happens at the end of an epoch.
        batch: A Batch, a `sc.ramp`, or a mapping from where each phase starts to its Batch,
            such as `{"0 tokens": small, "1B tokens": large}`.
        length: How long the run is, such as "3 epochs" or "300B tokens".
        optimizers: The optimizers, with their learning rates.
        events: The cadence of each of your own events, by name. An amount means "every so much".
        global_step: What `global_step` counts: "updates", the steps of "all" optimizers, those
            of the "last" one, or those of a list of optimizer names.
        rounding: Whether a `length` that falls between two updates stops short ("down") or
            overshoots ("up").
        changes: What resumes have changed, and when. `sc.resume` fills this in.

    Examples:
        >>> import stepcalc as sc
        >>> batch = sc.Batch(512, sequence_length=1024)
        >>> run = sc.Run(data=sc.Data(), batch=batch, length="300B tokens")
        >>> sc.plan(run).end.updates
        572204
    """

    data: Data = attrs.field(metadata=checked_by(instance(Data)))
    batch: Batching = attrs.field(converter=_to_batching)
    length: Amount = attrs.field(converter=_to_length)
    optimizers: Sequence[Optimizer] = attrs.field(
        default=(Optimizer("model"),),
        metadata=checked_by(sequence_of(instance(Optimizer))),
    )
    events: Mapping[str, Cadence] = attrs.field(default=FrozenMap(), converter=_to_events)
    global_step: GlobalStep = attrs.field(default="updates", converter=_to_global_step)
    rounding: Rounding = attrs.field(
        default="down",
        metadata=checked_by(one_of(*get_args(Rounding))),
    )
    changes: Sequence[Change] = attrs.field(
        default=(),
        metadata=checked_by(sequence_of(instance(Change))),
    )

    def __attrs_post_init__(self) -> None:
        run_checks(self)
        _validate_optimizers(self)
        if not isinstance(self.global_step, str):
            _validate_optimizer_names(self, self.global_step, "global_step")
        for change in self.changes:
            _validate_optimizer_names(self, change.lr, "lr")
        ticks = [change.at for change in self.changes]
        if ticks != sorted(ticks):
            raise ConfigError(
                f"Run(changes=...): they are at batches {ticks}; "
                "put them in the order they happened."
            )


class Format1Run(Run):
    """A Run that was stored in format 1, and whose phases today's rules would plan otherwise.

    It keeps the rules that it was trained under, so that its checkpoints stay on its plan:

    - A part of an epoch is a part of all its batches, even where a phase changes their size.
    - Of the phases that a resume is already past, some are ordered by number and not by unit.

    Only `sc.loads` makes one. Stored files and pickles name this class, so it must not move.
    """

    __slots__ = ()


def with_change(run: Run, change: Change) -> Run:
    """The run with a last change. `attrs.evolve` would check all the earlier ones again."""
    attrs.evolve(run, changes=[*run.changes[-1:], change])  # this checks the new one
    changed = copy.copy(run)
    object.__setattr__(changed, "changes", (*run.changes, change))
    return changed


def _optimizer_names(run: Run) -> list[str]:
    return [optimizer.name for optimizer in run.optimizers]


def _validate_optimizers(run: Run) -> None:
    names = _optimizer_names(run)
    if not names or _has_duplicates(names):
        raise ConfigError(
            f"Run(optimizers={names}): give at least one optimizer, each with a name of its own."
        )
    with_swa = [optimizer.name for optimizer in run.optimizers if optimizer.swa]
    if len(with_swa) > 1:
        raise ConfigError(f"Run(optimizers=...): {with_swa} all have swa; keep it on one.")


def _validate_optimizer_names(run: Run, names: Iterable[str], field: str) -> None:
    known = _optimizer_names(run)
    for name in names:
        if name not in known:
            raise ConfigError(f"{field}: the run has no optimizer {name!r}; {choices(name, known)}")


def counted_optimizers(run: Run) -> list[str]:
    """The optimizers whose steps add up to global_step. There are none if it counts updates."""
    if run.global_step == "updates":
        return []
    names = _optimizer_names(run)
    if run.global_step == "all":
        return names
    if run.global_step == "last":
        return names[-1:]
    return [name for name in names if name in run.global_step]
