"""The events of one `train()` call, in the order in which the Trainer's default flow fires them."""

from __future__ import annotations

import math
from collections.abc import Iterator

from stepcalc.errors import NotModelled
from stepcalc.frameworks.transformers._loop import Call
from stepcalc.frameworks.transformers._settings import KINDS
from stepcalc.frameworks.transformers._versions import Trait
from stepcalc.planning.events import Rule
from stepcalc.points import NOTHING, Points, Stride, only, pick, splice


def rules_of(call: Call) -> Iterator[Rule]:
    updates = call.updates
    for name, ticks in _before_any_batch(call):
        yield Rule(name, ticks, updates)
    stepped = updates.within(call.saved.at, call.end)
    yield Rule("optimizer/0", stepped, updates)
    yield Rule("scheduler/0", stepped, only(0, call.saved.scheduler_steps), counts_itself=True)
    for name, steps in _at_updates(call):
        yield Rule(name, pick(updates, steps.within(call.saved.step, call.last_step)), updates)
    for name, ticks in _at_epoch_ends(call):
        yield Rule(name, ticks, updates)


def _before_any_batch(call: Call) -> Iterator[tuple[str, Points]]:
    job, now = call.job, only(call.saved.at)
    if job.args["eval_on_start"]:
        yield "validation", now
    evaluates = job.strategy("eval") == "epoch" and job.args["eval_delay"] <= call.saved.epoch
    for _ in range(call.empty_epochs):
        yield "epoch_end", now
        if evaluates:
            yield "validation", now
        if job.strategy("save") == "epoch" or (evaluates and job.strategy("save") == "best"):
            yield "checkpoint", now


def _at_updates(call: Call) -> Iterator[tuple[str, Points]]:
    """Each event's global steps."""
    job, release = call.job, call.job.release
    logs, evals, saves = (_multiples(call, kind) for kind in KINDS.values())

    def and_the_last(steps: Points) -> Points:
        return (
            splice([(0, steps), (call.last_step - 1, only(call.last_step))])
            if call.reaches_total
            else steps
        )

    if job.args["logging_first_step"]:
        logs = splice([(0, only(1)), (1, logs)])
    if job.strategy("eval") == "steps" and Trait.FINAL_EVAL in release:
        evals = and_the_last(evals)
    evals = evals.within(max(0, math.ceil(job.args["eval_delay"]) - 1))
    if {"steps": Trait.FINAL_SAVE, "epoch": Trait.FINAL_SAVE_UNDER_EPOCH}.get(
        job.strategy("save")
    ) in release.traits:
        saves = and_the_last(saves)
    yield from zip(KINDS, (logs, evals, evals if job.strategy("save") == "best" else saves))


def _multiples(call: Call, kind: str) -> Points:
    interval = call.intervals[kind]
    return Stride(interval) if interval and call.job.strategy(kind) == "steps" else NOTHING


def _at_epoch_ends(call: Call) -> Iterator[tuple[str, Points]]:
    job, ends = call.job, call.epoch_ends()
    yield "epoch_end", ends
    if job.strategy("logging") == "epoch":
        yield "log", _with_news(call, ends)
    evals = _after_delay(call, ends) if job.strategy("eval") == "epoch" else NOTHING
    yield "validation", evals
    yield "checkpoint", {"epoch": ends, "best": evals}.get(job.strategy("save"), NOTHING)


def _with_news(call: Call, ends: Points) -> Points:
    """The epoch ends with an update that no log has covered. Only the first can be without one."""
    logged = max(call.saved.step, int(call.job.args["logging_first_step"]))
    found = ends.within(min(call.updates.first_tick_at(logged + 1) - 1, call.end))
    if Trait.LOGS_ONCE not in call.job.release and found.size < ends.size + call.empty_epochs:
        raise NotModelled(
            f"logging_strategy='epoch': {call.job.release} would log a step twice, and divide by zero."
        )
    return found


def _after_delay(call: Call, ends: Points) -> Points:
    """The epoch ends at which `state.epoch` has reached eval_delay.

    It holds the checkpoint's value until the first update. Then it rises, and is at most n as the n-th epoch ends.
    """
    delay, start = call.job.args["eval_delay"], call.saved.at
    first_update = min(call.updates.first_tick_at(call.saved.step + 1), call.end + 1)
    due = call.end_of_epoch(math.ceil(delay) - 1)
    if due < first_update or call.state_epoch(due) < delay:
        due = min(call.updates.first_tick_at(call.updates.count(due) + 1), call.end + 1)
    early = ends if delay <= call.saved.epoch else NOTHING
    return splice([(start, early), (first_update - 1, NOTHING), (due - 1, ends)])
