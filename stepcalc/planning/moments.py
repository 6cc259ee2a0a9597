"""An event, and the other moments that a question about a plan can name."""

from __future__ import annotations

from typing import Union

import attrs

from stepcalc.amounts import Amount, AmountLike, amount
from stepcalc.errors import ConfigError, short_repr
from stepcalc.planning.clock import Clock, Position


@attrs.frozen
class Event:
    """One optimizer step, log, validation, checkpoint or other thing that happens in a run.

    Attributes:
        name: What happens, such as "checkpoint".
        at: The batches completed when it happens.
        step: The step number that is reported with it.
        index: Its 0-based position among the events of that name.

    Examples:
        >>> import stepcalc as sc
        >>> batch = sc.Batch(1, accumulation=4)
        >>> events = {"log": "3 updates"}
        >>> run = sc.Run(data=sc.Data(), batch=batch, length="9 updates", events=events)
        >>> sc.plan(run).events["log"][1]
        Event(name='log', at=24, step=6, index=1)
    """

    name: str
    at: int
    step: int
    index: int


When = Union[Position, Event, AmountLike]


def resolve_tick(when: When, clock: Clock) -> int:
    """The tick that a Position, an Event or an amount means. It must lie within the plan."""
    if isinstance(when, Amount):
        tick = clock.question_tick(when)
    elif isinstance(when, Event):
        tick = when.at
    elif isinstance(when, Position):
        tick = when.batches
    else:
        when = amount(when, "when")
        tick = clock.question_tick(when)

    if not clock.first <= tick <= clock.end:
        raise _outside_error(when, tick, clock)
    if isinstance(when, Position) and not clock.has_position(when):
        validate_on_plan(when, clock.position(tick))
    return tick


def find_tick(when: object, clock: Clock) -> int | None:
    """The tick that a Position or an amount means, or None if it is no moment of this plan."""
    if isinstance(when, Position):
        is_inside = clock.first <= when.batches <= clock.end
        if is_inside and clock.has_position(when):
            return when.batches
        return None
    if isinstance(when, (Amount, str)):
        tick = clock.question_tick(amount(when, "when"))
        return tick if clock.first <= tick <= clock.end else None
    if hasattr(when, "__index__") or hasattr(when, "__float__"):
        raise ConfigError(
            f"{short_repr(when)} has no unit, so it could count batches, updates or steps; "
            f"write it with one, as in '{when} updates' or '{when} steps'."
        )
    return None


def _outside_error(when: When, tick: int, clock: Clock) -> ConfigError:
    if tick < clock.first:
        return ConfigError(
            f"{when}: that is outside the plan, before its start at "
            f"{clock.position(clock.first)}; ask about its start or later."
        )
    return ConfigError(
        f"{when}: that is outside the plan, after its end at {clock.position(clock.end)}; "
        "ask about its end, which is '100%', or earlier."
    )


def validate_on_plan(actual: Position | Event, expected: Position | Event) -> None:
    """Raise a ConfigError that lists where a user's Position or Event differs from the plan's."""
    if actual == expected:
        return
    differences = []
    for field in attrs.fields(type(expected)):
        value = getattr(actual, field.name)
        planned = getattr(expected, field.name)
        if value != planned:
            differences.append(f"{field.name} is {value} where the plan has {planned}")
    raise ConfigError(
        f"this {type(expected).__name__} is not on the plan: {', '.join(differences)}; "
        "use the plan of the run that saved it."
    )
