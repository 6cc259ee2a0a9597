"""The events of one `train()` call, in the order in which the Trainer's default flow fires them."""

from __future__ import annotations

import math
from collections.abc import Iterator

from stepcalc.errors import NotModelled
from stepcalc.frameworks.kit import Rule
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._settings import Trigger
from stepcalc.frameworks.transformers._versions import VersionBehavior
from stepcalc.model.event_names import optimizer_event, scheduler_event
from stepcalc.points import NOTHING, Points, Stride, only, pick, splice

OPTIMIZER = "0"  # the Trainer has one

# For each save strategy, the releases in which the stopping update saves.
_FINAL_SAVE = {
    "steps": VersionBehavior.FINAL_SAVE,
    "epoch": VersionBehavior.FINAL_SAVE_UNDER_EPOCH,
}


def build_rules(call: TrainCall) -> list[Rule]:
    """The rules that fire, and one idle rule for each other event, so that the plan lists it."""
    rules = [*_before_first_batch(call), *_at_updates(call), *_at_epoch_ends(call)]
    if call.config.eval_after_training:
        rules.append(Rule("validation", only(call.end), label=call.updates))
    rules += call.config.wrapper.extra_rules(call)
    active = [rule for rule in rules if rule.ticks.size]
    active_names = {rule.name for rule in active}
    idle = {rule.name: rule for rule in rules if rule.name not in active_names}
    return [*active, *idle.values()]


def _before_first_batch(call: TrainCall) -> Iterator[Rule]:
    config = call.config
    evaluates = config.evaluation.strategy == "epoch" and config.eval_delay <= call.checkpoint.epoch
    saves = config.saving.strategy == "epoch" or (config.saving.strategy == "best" and evaluates)
    names = []
    if config.eval_on_start:
        names.append("validation")
    for _ in range(call.empty_epochs):  # with no update, they log nothing
        names.append("epoch_end")
        if evaluates:
            names.append("validation")
        if saves:
            names.append("checkpoint")
    for name in names:
        yield Rule(name, only(call.start), label=call.updates)


def _at_updates(call: TrainCall) -> Iterator[Rule]:
    updates = call.updates.within(call.start, call.end)
    yield Rule(optimizer_event(OPTIMIZER), updates, label=call.updates)
    restored_steps = only(0, call.scheduler_steps_at(call.start_step))
    yield Rule(scheduler_event(OPTIMIZER), updates, label=restored_steps, counts_itself=True)

    global_steps = {
        "log": _log_steps(call),
        "validation": _eval_steps(call),
        "checkpoint": _save_steps(call),
    }
    for name, steps in global_steps.items():
        ticks = pick(call.updates, steps.within(call.start_step, call.last_step))
        yield Rule(name, ticks, label=call.updates)


def _log_steps(call: TrainCall) -> Points:
    steps = _multiples(call, call.config.logging)
    if call.config.logging_first_step:  # even if logging is off
        return _with_first_step(steps)
    return steps


def _eval_steps(call: TrainCall) -> Points:
    config = call.config
    steps = _multiples(call, config.evaluation)
    if config.evaluation.strategy == "steps" and VersionBehavior.FINAL_EVAL in config.release:
        steps = _with_stopping_step(call, steps)
    delayed_steps = max(0, math.ceil(config.eval_delay) - 1)
    return steps.within(delayed_steps)


def _save_steps(call: TrainCall) -> Points:
    config = call.config
    is_by_metric = config.saving.strategy == "best"
    steps = _eval_steps(call) if is_by_metric else _multiples(call, config.saving)
    final_save = _FINAL_SAVE.get(config.saving.strategy)
    if final_save and final_save in config.release:
        steps = _with_stopping_step(call, steps)
    if config.save_first_step:
        return _with_first_step(steps)
    return steps


def _multiples(call: TrainCall, trigger: Trigger) -> Points:
    interval = call.intervals[trigger.event]
    if trigger.strategy == "steps" and interval:
        return Stride(interval)
    return NOTHING


def _with_first_step(steps: Points) -> Points:
    return splice([(0, only(1)), (1, steps)])


def _with_stopping_step(call: TrainCall, steps: Points) -> Points:
    if not call.reaches_total:
        return steps
    return splice([(0, steps), (call.last_step - 1, only(call.last_step))])


def _at_epoch_ends(call: TrainCall) -> Iterator[Rule]:
    config = call.config
    epoch_ends = call.epoch_ends()
    yield Rule("epoch_end", epoch_ends, label=call.updates)
    if config.logging.strategy == "epoch":
        yield Rule("log", _unlogged_epoch_ends(call, epoch_ends), label=call.updates)

    evaluations = NOTHING
    if config.evaluation.strategy == "epoch":
        evaluations = _epoch_ends_after_delay(call, epoch_ends)
    yield Rule("validation", evaluations, label=call.updates)

    saves = NOTHING
    if config.saving.strategy == "epoch":
        saves = epoch_ends
    elif config.saving.strategy == "best":
        saves = evaluations
    yield Rule("checkpoint", saves, label=call.updates)


def _unlogged_epoch_ends(call: TrainCall, epoch_ends: Points) -> Points:
    """The epoch ends with an update that no log has covered. Only the first can be without one."""
    config = call.config
    logged_step = call.start_step
    if config.logging_first_step:
        logged_step = max(logged_step, 1)
    first_unlogged = call.updates.first_tick_at(logged_step + 1)
    unlogged = epoch_ends.within(min(first_unlogged - 1, call.end))

    skips_a_log = unlogged.size < epoch_ends.size + call.empty_epochs
    if skips_a_log and VersionBehavior.LOGS_ONCE not in config.release:
        raise NotModelled(
            f"logging_strategy='epoch': {config.release} would log a step twice, "
            "and divide by zero."
        )
    return unlogged


def _epoch_ends_after_delay(call: TrainCall, epoch_ends: Points) -> Points:
    """The epoch ends at which `state.epoch` has reached eval_delay.

    It holds the checkpoint's value until the first update. From then on it rises, and is at most n
    as the n-th epoch ends.
    """
    delay = call.config.eval_delay

    def next_update(tick: int) -> int:
        step = call.updates.count(tick) + 1
        return min(call.updates.first_tick_at(step), call.end + 1)

    first_update = next_update(call.start)
    delay_over = min(call.end, call.layout.epoch_end(math.ceil(delay) - 1))
    if delay_over < first_update or call.state_epoch(delay_over) < delay:
        delay_over = next_update(delay_over)
    before_first_update = epoch_ends if delay <= call.checkpoint.epoch else NOTHING
    return splice(
        [
            (call.start, before_first_update),
            (first_update - 1, NOTHING),
            (delay_over - 1, epoch_ends),
        ]
    )
