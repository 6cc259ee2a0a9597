"""The names of the events that stepcalc makes itself, and what each stands for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import attrs

EventKind = Literal[
    "optimizer", "scheduler", "swa_scheduler", "swa_average", "swa_batch_norm", "epoch_end", "user"
]

_PER_OPTIMIZER: tuple[EventKind, ...] = ("optimizer", "scheduler")
_PER_RUN: tuple[EventKind, ...] = ("swa_scheduler", "swa_average", "swa_batch_norm", "epoch_end")


@attrs.frozen(repr=False)
class EventRole:
    """What an event does, and for a step, which optimizer it belongs to."""

    kind: EventKind
    optimizer: str | None = None


USER_EVENT = EventRole("user")


def optimizer_event(optimizer: str) -> str:
    return f"optimizer/{optimizer}"


def scheduler_event(optimizer: str) -> str:
    return f"scheduler/{optimizer}"


def built_in_events(optimizers: Iterable[str]) -> dict[str, EventRole]:
    """The role of every built-in event that a run with these optimizers can have, by name."""
    roles: dict[str, EventRole] = {kind: EventRole(kind) for kind in _PER_RUN}
    for name in optimizers:
        roles[optimizer_event(name)] = EventRole("optimizer", name)
        roles[scheduler_event(name)] = EventRole("scheduler", name)
    return roles


def is_reserved(name: str) -> bool:
    """Whether a user's event of this name could clash with a built-in one in some run."""
    namespace, slash, _ = name.partition("/")
    if slash:
        return namespace in _PER_OPTIMIZER
    return name in _PER_RUN
