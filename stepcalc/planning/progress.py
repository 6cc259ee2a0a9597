"""Which of a plan's events are behind it at some moment."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from stepcalc.errors import ConfigError, choices
from stepcalc.planning.clock import Clock
from stepcalc.planning.moments import Event, When, resolve_tick, validate_on_plan
from stepcalc.planning.rules import Rule, locate
from stepcalc.points import total


def mark_done(rules: Sequence[Rule], clock: Clock, when: When) -> list[Rule]:
    """The rules, with everything up to an Event, or through a whole tick, marked as done."""
    tick = resolve_tick(when, clock)
    if not isinstance(when, Event):
        return [attrs.evolve(rule, done=rule.ticks.count(tick)) for rule in rules]

    source, rank = _find_rule(rules, when)
    order = rules.index(source)
    earlier = [attrs.evolve(rule, done=rule.ticks.count(tick)) for rule in rules[:order]]
    later = [attrs.evolve(rule, done=rule.ticks.count(tick - 1)) for rule in rules[order + 1 :]]
    return [*earlier, attrs.evolve(source, done=rank), *later]


def _find_rule(all_rules: Sequence[Rule], event: Event) -> tuple[Rule, int]:
    """The rule that makes an event, and the event's rank in it. The event must be on the plan."""
    rules = [rule for rule in all_rules if rule.name == event.name]
    if not rules:
        names = dict.fromkeys(rule.name for rule in all_rules)
        raise ConfigError(
            f"{event}: the plan has no event of that name; {choices(event.name, names)}"
        )
    ticks = total(rule.ticks for rule in rules)
    indexes_here = range(ticks.count(event.at - 1), ticks.count(event.at))
    if event.index not in indexes_here:
        found = f"its index is {indexes_here[0]}" if indexes_here else "none happens"
        raise ConfigError(
            f"{event} is not on the plan: at batch {event.at} {found}; "
            "use the plan of the run that saved it."
        )
    rule, rank = locate(rules, event.at, event.index)
    validate_on_plan(event, attrs.evolve(event, step=rule.step(event.at, rank)))
    return rule, rank
