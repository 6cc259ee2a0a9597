"""The logs, evaluations and saves of one launch, and which saves stay on disk."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from stepcalc._math.periodic import distinct
from stepcalc.frameworks.kit import Rule, every_nth
from stepcalc.frameworks.megatron._loop import Exit, PretrainCall
from stepcalc.frameworks.megatron._versions import VersionBehavior
from stepcalc.model.event_names import optimizer_event
from stepcalc.planning.clock import FIRST_OPTIMIZER
from stepcalc.points import NOTHING, Listed, Points, only, splice, total


def launch_rules(call: PretrainCall, updates: Points) -> list[Rule]:
    """The launch's own events. Every launch has these same rules, in the order of their firing."""
    settings = call.settings
    stop = updates.first_tick_at(call.stop_step)

    def every(interval: int | None, *, after_step: int = 0) -> Points:
        if not interval:
            return NOTHING
        start = updates.first_tick_at(max(call.start_step, min(after_step, call.stop_step)))
        return every_nth(updates, interval).within(start, stop)

    logs = every(settings.args["log_interval"])
    if VersionBehavior.LOGS_FIRST_ITERATION in settings.release and stop > call.start_tick:
        first_update = updates.next_after(call.start_tick)
        logs = splice([(0, only(first_update)), (first_update, logs)])

    validations = NOTHING
    if settings.validates:
        first_step = settings.args["start_eval_at_iter"] or 0
        validations = every(settings.eval_interval, after_step=first_step - 1)

    other_saves = Listed([updates.first_tick_at(step) for step in _other_save_steps(call)])
    ending = NOTHING if call.exit else only(stop)
    # With no iteration to train for, Megatron numbers its ending 0 even after a resume.
    ending_label = updates if settings.train_iters else NOTHING
    return [
        Rule(optimizer_event(FIRST_OPTIMIZER), every(1), label=updates),
        Rule("log", logs, label=updates),
        Rule("validation", validations, label=updates),
        Rule("checkpoint", every(settings.save_interval), label=updates),
        Rule("checkpoint", other_saves, label=updates),
        Rule("validation", ending if settings.validates else NOTHING, label=ending_label),
        Rule("test", ending if settings.tests else NOTHING, label=ending_label),
    ]


def _other_save_steps(call: PretrainCall) -> list[int]:
    """The saves that save_interval does not make: at a new batch size, an exit or the end."""
    settings = call.settings
    if not settings.args["save"]:
        return []
    steps = list(call.batch_changes)  # these are made even if the interval has just saved
    interval = settings.save_interval
    is_on_interval = interval and call.stop_step % interval == 0
    if call.exit is not Exit.BATCH_CHANGE and not is_on_interval and _saves_at_stop(call):
        steps.append(call.stop_step)
    return steps


def _saves_at_stop(call: PretrainCall) -> bool:
    settings = call.settings
    if VersionBehavior.SAVES_FINISHED_RUN in settings.release:
        return settings.train_iters > 0
    return settings.train_iters > call.start_step


def with_unplanned_save(rules: Sequence[Rule], tick: int) -> list[Rule]:
    """The rules, done through this tick, with one more save there, as a signal or a timer makes."""
    marked = list(rules)
    index = max(index for index, rule in enumerate(rules) if rule.name == "checkpoint")
    saves = rules[index]
    marked[index] = attrs.evolve(saves, ticks=total([saves.ticks, only(tick)]), done=saves.done + 1)
    return marked


class Retention(NamedTuple):
    """The save_retain_interval and the folder of the launches from a tick on."""

    tick: int
    interval: int | None
    folder: str | None


def retention(call: PretrainCall) -> Retention:
    args = call.settings.args
    interval = args["save_retain_interval"] if args["save"] else None
    return Retention(call.start_tick, interval, args["save"])


def saves_left(
    saves: Points, updates: Points, retentions: Sequence[Retention], tick: int
) -> Points | None:
    """The ticks of the saves on disk, or None for all. A save may delete the one before it."""
    if not any(entry.interval for entry in retentions):
        return None
    saves = distinct(saves, tick)
    pieces = []
    folder = None
    for entry in retentions:
        kept = every_nth(updates, entry.interval) if entry.interval else saves
        # The checkpoint that a launch loads is deleted like its own, unless it saves elsewhere.
        pieces.append((entry.tick - 1, kept if entry.folder == folder else saves))
        pieces.append((entry.tick, kept))
        folder = entry.folder
    newest = saves.latest(tick)
    if not newest:
        return NOTHING
    return splice([*pieces, (newest - 1, only(newest))])
