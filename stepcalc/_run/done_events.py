"""What had happened by a checkpoint.

Mostly the order of events says so. But a change can make more fall due at its own tick, ahead of
events that were done, or go back to a window's start. Then `Change.done` says what came before it.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Dict, Tuple

import attrs

from stepcalc._run import planner
from stepcalc.errors import ConfigError
from stepcalc.model.run import Run
from stepcalc.planning.clock import Position
from stepcalc.planning.events import Event, Rule, When
from stepcalc.planning.plan import Plan, internals, rules_after

Progress = Tuple[Position, Dict[str, int]]


def progress(plan: Plan, run: Run, checkpoint: When) -> Progress:
    """Where the checkpoint was taken, and how many events of each name were done."""
    # Device calls move the events, so the changes' counts of them do not apply.
    changes = run.changes if type(internals(plan).origin) is planner.RunOrigin else ()

    def before_change(i: int) -> Progress:
        earlier = attrs.evolve(run, changes=changes[:i])
        return progress(planner.plan(earlier), earlier, checkpoint)

    def is_among(done: Mapping[str, int]) -> bool:
        return isinstance(checkpoint, Event) and checkpoint.index < done.get(checkpoint.name, 0)

    upsets = [i for i, change in enumerate(changes) if change.done]
    if later := list(itertools.takewhile(lambda i: is_among(changes[i].done), reversed(upsets))):
        return before_change(later[-1])
    try:
        stop = plan.at(checkpoint)
    except ConfigError:
        for i, change in enumerate(
            changes
        ):  # each rewrites the positions in the window that it starts
            if isinstance(checkpoint, Position) and checkpoint.updates == internals(
                plan
            ).clock.updates.count(change.at):
                with contextlib.suppress(ConfigError):
                    return before_change(i)
        raise
    done = {rule.name: rule.done for rule in rules_after(plan, checkpoint)}
    # What was done when the plan or a change began stays done, for a checkpoint that came later.
    skipped = {rule.name: rule.done for rule in internals(plan).rules}
    for tick, past in [
        (plan.start.batches, skipped),
        *((changes[i].at, changes[i].done) for i in upsets[-1:]),
    ]:
        if stop.batches >= tick and not is_among(past):
            done = {name: max(n, past.get(name, 0)) for name, n in done.items()}
    return stop, done


def with_done(rules: Sequence[Rule], done: Mapping[str, int], start: int, end: int) -> list[Rule]:
    """The rules with that many events done, or all that they have: those inside a window may have gone."""

    def capped(rule: Rule, n: int) -> int:
        return n if n <= rule.ticks.count(start) else min(n, rule.ticks.count(end))

    return [attrs.evolve(rule, done=capped(rule, done.get(rule.name, 0))) for rule in rules]
