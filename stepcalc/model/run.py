"""A whole run, and the changes that resumes have made to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from stepcalc.amounts import Amount, amount
from stepcalc.errors import ConfigError, choices
from stepcalc.model import fields
from stepcalc.model.cadences import cadence
from stepcalc.model.data import Data, batching
from stepcalc.model.fields import (
    FrozenMap,
    at_least,
    checked,
    instance,
    mapping_of,
    one_of,
    run_checks,
    sequence_of,
)
from stepcalc.model.optimizers import Optimizer, rate

_BUILT_IN = (
    "optimizer/",
    "scheduler/",
    "swa_scheduler",
    "swa_average",
    "swa_batch_norm",
    "epoch_end",
)


def is_built_in(event: str) -> bool:
    return event in _BUILT_IN[2:] or event.startswith(_BUILT_IN[:2])


def _length(value: object, where: object) -> Amount:
    length = amount(value, where)
    if length.share:
        raise ConfigError(
            f"{where}: a run cannot be a share of itself; give a length such as '3 epochs'."
        )
    return length


def _event_name(value: object, where: object) -> str:
    name = fields.name(value, where)
    if is_built_in(name):
        raise ConfigError(f"{where}: {name!r} is the name of a built-in event; choose another.")
    return name


def _counting_rule(value: object, where: object) -> str | tuple[str, ...]:
    if isinstance(value, str):
        if value not in ("updates", "all", "last"):
            raise ConfigError(
                f"{where}: use 'updates', 'all', 'last', or a list of optimizers such as [{value!r}]."
            )
        return value
    names = sequence_of(fields.name)(
        sorted(value, key=str) if isinstance(value, (set, frozenset)) else value, where
    )
    if not names or len(set(names)) < len(names):
        raise ConfigError(f"{where}: list the optimizers that count, at least one and each once.")
    return names


@attrs.frozen
class Change:
    """What a resume changed, after `at` batches. `resume` records these.

    `done` is how many events of each name had happened by then. It is empty unless the change
    upsets their order, by making more fall due at its own tick or by going back to a window's start.
    """

    at: int = checked(at_least(0))
    batch: Any = checked(batching, None)
    length: Any = checked(_length, None)
    lr: Mapping[str, Any] = checked(mapping_of(fields.name, rate), FrozenMap())
    events: Mapping[str, Any] = checked(mapping_of(_event_name, cadence), FrozenMap())
    keep: str = checked(one_of("samples", "updates"), "samples")
    done: Mapping[str, int] = checked(mapping_of(fields.name, at_least(0)), FrozenMap())

    __attrs_post_init__ = run_checks


@attrs.frozen
class Run:
    """Everything that decides a run's arithmetic.

    `batch` is a Batch, a ramp, or phases such as {"0 tokens": small, "1B tokens": large}. `events` maps
    names to cadences. `global_step` counts "updates", the steps of "all" optimizers, those of the "last",
    or those of a list of names. `rounding` says whether a `length` between two updates stops short
    ("down") or overshoots ("up"). `changes` is what resumes have changed, and when.

    >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(512, sequence_length=1024), length="300B tokens")
    >>> sc.plan(run).end.updates
    572204
    """

    data: Data = checked(instance(Data))
    batch: Any = checked(batching)
    length: Any = checked(_length)
    optimizers: Sequence[Optimizer] = checked(
        sequence_of(instance(Optimizer)), (Optimizer("model"),)
    )
    events: Mapping[str, Any] = checked(mapping_of(_event_name, cadence), FrozenMap())
    global_step: str | Sequence[str] = checked(_counting_rule, "updates")
    rounding: str = checked(one_of("down", "up"), "down")
    changes: Sequence[Change] = checked(sequence_of(instance(Change)), ())

    def __attrs_post_init__(self) -> None:
        run_checks(self)
        names = [optimizer.name for optimizer in self.optimizers]
        if not names or len(set(names)) < len(names):
            raise ConfigError(
                f"Run(optimizers={names}): give at least one optimizer, each with a name of its own."
            )
        averaged = [optimizer.name for optimizer in self.optimizers if optimizer.swa]
        if len(averaged) > 1:
            raise ConfigError(f"Run(optimizers=...): {averaged} all have swa; keep it on one.")
        chosen = () if isinstance(self.global_step, str) else self.global_step
        for field, used in (
            ("global_step", chosen),
            ("lr", [name for change in self.changes for name in change.lr]),
        ):
            for name in used:
                if name not in names:
                    raise ConfigError(
                        f"{field}: the run has no optimizer {name!r}; {choices(name, names)}"
                    )
        ticks = [change.at for change in self.changes]
        if ticks != sorted(ticks):
            raise ConfigError(
                f"Run(changes=...): they are at batches {ticks}; put them in the order they happened."
            )


def counted_optimizers(run: Run) -> list[str]:
    """The optimizers whose steps make up global_step; none if it counts updates."""
    names = [optimizer.name for optimizer in run.optimizers]
    if isinstance(run.global_step, str):
        return {"updates": [], "all": names, "last": names[-1:]}[run.global_step]
    return [name for name in names if name in run.global_step]
