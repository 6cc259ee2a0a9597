"""A checkpoint of a Trainer plan: where it lies among the events, and what it holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from stepcalc.errors import ConfigError, short_repr
from stepcalc.frameworks.kit import Rule, Where, find_checkpoint
from stepcalc.frameworks.transformers._arguments import OPTIONS, argument_error
from stepcalc.frameworks.transformers._events import OPTIMIZER
from stepcalc.frameworks.transformers._loop import CheckpointState, SchedulerState, TrainCall
from stepcalc.model.fields import FrozenMap, check_float, check_int
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan, internals, rules_after
from stepcalc.points import only

# All that a resume reads of a trainer_state.json.
STATE_KEYS = (
    "global_step", "max_steps", "train_batch_size", "epoch", "logging_steps", "eval_steps",
    "save_steps",
)  # fmt: skip

_STATE_TOLERANCE = 0.005  # an epoch may have been rounded to two decimals


def state_count(state: Mapping[str, object], key: str) -> int:
    """A count that a trainer_state.json must have."""
    value = state.get(key)
    return check_int(value, Where("trainer_state", key, value), 0)


def locate_checkpoint(
    plan: Plan, call: TrainCall, checkpoint: object
) -> tuple[int, Sequence[Rule]]:
    """The checkpoint's tick, and the plan's rules with the events up to it marked as done."""
    if isinstance(checkpoint, Mapping):
        return _locate_step(plan, call, state_count(checkpoint, "global_step"))
    if isinstance(checkpoint, Event) and checkpoint.name == "checkpoint":
        return checkpoint.at, rules_after(plan, checkpoint)
    step = short_repr(checkpoint) if isinstance(checkpoint, int) else "..."
    raise ConfigError(
        f"resume(checkpoint={short_repr(checkpoint)}): the Trainer resumes only from a checkpoint; "
        f"give its step as {{'global_step': {step}}}, one of plan.events['checkpoint'], "
        "or the contents of its trainer_state.json."
    )


def _locate_step(plan: Plan, call: TrainCall, step: int) -> tuple[int, Sequence[Rule]]:
    if not call.start_step <= step <= call.last_step:
        planned = f"runs from {call.start_step:,} to {call.last_step:,}"
        raise _other_run_error("global_step", step, planned)
    event = find_checkpoint(plan, step)
    if event is not None:
        return event.at, rules_after(plan, event)

    # A callback saved it, perhaps on a signal: after the update's events, and before its epoch's.
    tick = max(call.start, call.updates.first_tick_at(step))
    rules = internals(plan).rules
    epoch_end = max(index for index, rule in enumerate(rules) if rule.name == "epoch_end")
    earlier = [attrs.evolve(rule, done=rule.ticks.count(tick)) for rule in rules[:epoch_end]]
    unplanned_save = Rule("checkpoint", only(tick), label=call.updates, done=1)
    later = [attrs.evolve(rule, done=rule.ticks.count(tick - 1)) for rule in rules[epoch_end:]]
    return tick, [*earlier, unplanned_save, *later]


def read_checkpoint(
    plan: Plan, call: TrainCall, *, tick: int, state: Mapping[str, object]
) -> CheckpointState:
    """What the checkpoint at this tick holds. `state` is whatever is known of the real one."""
    step = call.updates.count(tick)
    epoch = call.state_epoch(tick)
    planned = {
        "max_steps": call.totals.steps,
        "train_batch_size": call.recorded_batch_size,
        "epoch": epoch,
    }
    _validate_same_run(state, planned, step)
    return CheckpointState(
        tick=tick,
        global_step=step,
        epoch=epoch,
        intervals=_saved_intervals(call, state),
        batch_size=call.recorded_batch_size,
        scheduler=_saved_scheduler(plan, call, tick),
    )


def _validate_same_run(
    state: Mapping[str, object], planned: Mapping[str, float], step: int
) -> None:
    for key, planned_value in planned.items():
        value = state.get(key)
        if value is None:
            continue
        recorded = check_float(value, Where("trainer_state", key, value))
        if abs(recorded - planned_value) > _STATE_TOLERANCE:
            raise _other_run_error(key, value, f"has {planned_value:,} at step {step:,}")


def _saved_intervals(call: TrainCall, state: Mapping[str, object]) -> FrozenMap[str, int]:
    """The state's own intervals win over the plan's, since users edit them there."""
    intervals = dict(call.intervals)
    for trigger in call.config.triggers:
        key = trigger.interval_argument
        value = state.get(key)
        if value is not None:
            interval = OPTIONS[key].check(value, Where("trainer_state", key, value))
            assert isinstance(interval, (int, float))
            intervals[trigger.event] = trigger.period(interval)
    return FrozenMap(intervals)


def _saved_scheduler(plan: Plan, call: TrainCall, tick: int) -> SchedulerState | None:
    config = call.config
    if config.save_only_model:
        if config.deepspeed:
            problem = "DeepSpeed cannot resume from weights alone; start a new run"
            raise argument_error(config.args, "save_only_model", problem)
        return None
    return SchedulerState(
        scheduler=call.scheduler,
        steps=call.scheduler_steps_at(call.updates.count(tick)),
        peak_lr=call.peak_lr,
        current_lr=internals(plan).lr_schedules[OPTIMIZER].lr_at(tick),
    )


def _other_run_error(key: str, value: object, planned: str) -> ConfigError:
    return ConfigError(
        f"{Where('trainer_state', key, value)}: the plan {planned}; plan with the arguments, the "
        "samples, the devices and the release of the run that saved it, and give any changes to "
        "the resume."
    )
