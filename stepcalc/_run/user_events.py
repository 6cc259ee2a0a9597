"""The stage that finds the ticks of the events that the user named, such as "checkpoint"."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from stepcalc._run.cadence_state import CadenceState
from stepcalc._run.triggers import TriggerCompiler, continue_ticks
from stepcalc.errors import error_context
from stepcalc.model.cadences import Cadence
from stepcalc.points import NOTHING, Points


@attrs.frozen(eq=False, repr=False)
class UserEvents:
    """By name: each event's latest cadence, its ticks over the whole run, and its state."""

    cadences: Mapping[str, Cadence]
    ticks: Mapping[str, Points]
    states: Mapping[str, CadenceState]


def resolve_user_events(
    new_cadences: Mapping[str, Cadence], compiler: TriggerCompiler, previous: UserEvents | None
) -> UserEvents:
    """`new_cadences` are those of a new Run, or those that a resume adds or replaces."""
    cadences = dict(previous.cadences) if previous else {}
    cadences.update(new_cadences)

    ticks = {}
    states = {}
    for name, cadence in cadences.items():
        state = None  # a cadence that is given again starts afresh
        if previous and name not in new_cadences:
            state = previous.states[name]
        with error_context(f"events[{name!r}]={cadence!r}"):
            triggers = compiler.compile(cadence, state)

        states[name] = triggers.state
        ticks[name] = triggers.ticks
        if previous:
            before = previous.ticks.get(name, NOTHING)
            ticks[name] = continue_ticks(before, triggers.ticks, compiler.point.tick)
    return UserEvents(cadences, ticks, states)
