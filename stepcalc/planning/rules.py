"""The sources of events, and which of several that share a name makes each event."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from stepcalc.points import Array, Ints, Points, only, same_definition, splice


@attrs.frozen(eq=False)
class Rule:
    """One source of events. Rules may share a name. At one tick they fire in the plan's order.

    Attributes:
        name: The name of its events.
        ticks: The batches after which they happen.
        label: The counter whose value is an event's `step`.
        counts_itself: Whether `step` also counts this rule's own events so far.
        done: How many of its events happened before the plan starts.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> clock = kit.make_clock(kit.make_loader(100, 10, drop_last=False), epochs=3)
        >>> saves = kit.Rule("checkpoint", clock.epochs.ends, label=clock.updates)
        >>> str(kit.build_plan(kit.Origin(), clock, [saves]).events["checkpoint"])
        '10, 20, 30 (3)'
    """

    name: str
    ticks: Points
    label: Points
    counts_itself: bool = False
    done: int = 0

    def step(self, tick: Ints, rank: Ints) -> Ints:
        """Work out the step number of one of this rule's events, or of an array of them.

        Args:
            tick: The batches completed when it happens.
            rank: Which of this rule's events it is, from 1.

        Returns:
            The event's `step`.
        """
        step = self.label.count(tick)
        if self.counts_itself:
            return step + rank
        return step


def locate(rules: Sequence[Rule], tick: int, index: int) -> tuple[Rule, int]:
    """Which of one name's rules makes the event with this tick and index, and its rank there."""
    earlier_counts = [rule.ticks.count(tick - 1) for rule in rules]
    index_at_tick = index - sum(earlier_counts)
    for rule, earlier in zip(rules, earlier_counts):
        at_tick = rule.ticks.count(tick) - earlier
        if index_at_tick < at_tick:
            break
        index_at_tick -= at_tick
    return rule, earlier + index_at_tick + 1


def steps_at(rules: Sequence[Rule], ticks: Array, indexes: Array) -> Array:
    """The `step` of each event with these ticks and indexes. It is `locate`, for whole arrays."""
    if len(rules) == 1:
        return rules[0].step(ticks, indexes + 1)
    earlier_counts = [rule.ticks.count(ticks - 1) for rule in rules]
    index_at_tick = indexes - sum(earlier_counts)
    steps = np.zeros_like(ticks)
    for rule, earlier in zip(rules, earlier_counts):
        steps_by_rule = rule.step(ticks, earlier + index_at_tick + 1)
        # A negative index means that an earlier rule made the event.
        steps = np.where(index_at_tick >= 0, steps_by_rule, steps)
        at_tick = rule.ticks.count(ticks) - earlier
        index_at_tick = index_at_tick - at_tick
    return steps


def is_same_rule(first: Rule, second: Rule) -> bool:
    """Whether two rules of one name make the same events, done or not."""
    return (
        first.counts_itself == second.counts_itself
        and same_definition(first.ticks, second.ticks)
        and same_definition(first.label, second.label)
    )


def after_checkpoint(past: Rule, new: Rule, tick: int) -> Rule:
    """One rule for both the events that are done at a checkpoint and those of its resume."""
    done_at_tick = past.done - past.ticks.count(tick - 1)
    at_tick = only(tick, done_at_tick + new.ticks.count(tick))
    ticks = splice([(0, past.ticks), (tick - 1, at_tick), (tick, new.ticks)])
    return attrs.evolve(new, ticks=ticks, done=past.done)
