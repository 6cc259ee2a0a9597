"""Which events had happened by a checkpoint, and the plan that goes on from there.

Mostly the order of events says so. But a change can make more events due at its own tick, ahead
of some that were done, or go back to a window's start. Then `Change.done` records what was done.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence

import attrs

from stepcalc._run import planner
from stepcalc.errors import ConfigError
from stepcalc.model.run import Change, Run
from stepcalc.planning.clock import Position
from stepcalc.planning.moments import Event, When
from stepcalc.planning.origin import moves_events
from stepcalc.planning.plan import Internals, Plan, assemble, internals, rules_after
from stepcalc.planning.rules import Rule


@attrs.frozen
class Progress:
    """Where a checkpoint was taken, and how many events of each name were done."""

    position: Position
    done: Mapping[str, int]


def find_progress(plan: Plan, run: Run, checkpoint: When) -> Progress:
    changes = run.changes
    if moves_events(internals(plan).origin):
        changes = ()  # their counts are of the events before these were moved

    recorded = {index: change for index, change in enumerate(changes) if change.done}
    index = _first_change_after(checkpoint, recorded)
    if index is not None:
        return _progress_before_change(run, index, checkpoint)

    try:
        position = plan.at(checkpoint)
    except ConfigError:
        # A change rewrites the positions in the window that it starts, so try the plan before it.
        updates = internals(plan).clock.updates
        for index, change in enumerate(changes):
            if isinstance(checkpoint, Position) and checkpoint.updates == updates.count(change.at):
                with contextlib.suppress(ConfigError):
                    return _progress_before_change(run, index, checkpoint)
        raise

    # What was done when the plan or a change began stays done, for a checkpoint that came later.
    done = dict(_done_counts(rules_after(plan, checkpoint)))
    records = [(plan.start.batches, _done_counts(internals(plan).rules))]
    if recorded:
        latest = recorded[max(recorded)]
        records.append((latest.at, latest.done))
    for tick, done_then in records:
        if position.batches >= tick and not _is_done(checkpoint, done_then):
            for name in done:
                done[name] = max(done[name], done_then.get(name, 0))
    return Progress(position, done)


def _done_counts(rules: Sequence[Rule]) -> Mapping[str, int]:
    return {rule.name: rule.done for rule in rules}


def _is_done(checkpoint: When, done: Mapping[str, int]) -> bool:
    if not isinstance(checkpoint, Event):
        return False
    return checkpoint.index < done.get(checkpoint.name, 0)


def _first_change_after(checkpoint: When, recorded: Mapping[int, Change]) -> int | None:
    """The index of the first change from which on all records have the checkpoint as done."""
    first = None
    for index in sorted(recorded, reverse=True):
        if not _is_done(checkpoint, recorded[index].done):
            break
        first = index
    return first


def _progress_before_change(run: Run, index: int, checkpoint: When) -> Progress:
    earlier_run = attrs.evolve(run, changes=run.changes[:index])
    return find_progress(planner.plan(earlier_run), earlier_run, checkpoint)


def plan_rest(parts: Internals, run: Run | None, *, start: int, done: Mapping[str, int]) -> Plan:
    """The plan from tick `start` on, with so many events of each name done."""
    rules = []
    for rule in parts.rules:
        count = done.get(rule.name, 0)
        if count > rule.ticks.count(start):  # some were inside a window, and may no longer exist
            count = min(count, rule.ticks.count(parts.clock.end))
        rules.append(attrs.evolve(rule, done=count))

    recipe = parts.recipe
    if isinstance(recipe, _RestRecipe):  # so that a chain of resumes stays flat
        recipe = recipe.whole
    if recipe is not None:
        recipe = _RestRecipe(recipe, start, done)
    return assemble(
        parts.origin,
        parts.clock,
        rules,
        parts.lr_schedules,
        start=start,
        run=run,
        recipe=recipe,
    )


@attrs.frozen
class _RestRecipe:
    """Builds the rest of a plan again. Pickles name this class, so it must not move."""

    whole: Callable[[], Plan]
    start: int
    done: Mapping[str, int]

    def __call__(self) -> Plan:
        whole = self.whole()
        return plan_rest(internals(whole), whole.run, start=self.start, done=self.done)
