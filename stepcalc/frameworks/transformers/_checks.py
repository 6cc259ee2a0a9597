"""The findings of a Trainer plan, with fixes in the names of its arguments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from stepcalc.frameworks._hf.batches import fix_short_window
from stepcalc.frameworks.kit import Fix, build_finding, checks
from stepcalc.frameworks.transformers._arguments import WARMUP_ARGUMENTS
from stepcalc.frameworks.transformers._batches import last_batch_updates
from stepcalc.frameworks.transformers._deepspeed_checks import check_deepspeed_config
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._settings import Trigger
from stepcalc.frameworks.transformers._versions import VersionBehavior
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan
from stepcalc.points import ceil_div
from stepcalc.tables import pluralize

_SUGGESTED_EVENTS = 10  # a fix for an interval that is too long aims at this many events
_BOTH_BY_EPOCH = {"eval_strategy": "epoch", "save_strategy": "epoch"}


def check_plan(call: TrainCall, plan: Plan) -> Iterator[Finding]:
    if not call.updates_made:
        yield from checks.empty_run(plan, _fix_empty_run(call))
        return
    yield from _check_limits(call)
    if call.finishes_an_epoch:
        yield from _check_dropped_samples(call)
    yield from _check_last_window(call)
    yield from check_deepspeed_config(call)
    yield from _check_two_warmups(call)
    yield from _check_warmup(call)
    yield from _check_stable_decay(call)
    yield from _check_fp16(call)
    yield from _check_events_fire(call, plan)
    yield from _check_final_checkpoint(call, plan)
    yield from _check_mid_window(call, plan)
    yield from _check_saves_are_evaluated(call, plan)


def build_fix(call: TrainCall, changes: Mapping[str, object], note: str = "") -> Fix:
    """A fix that sets some arguments, each spelt as the user spells it."""
    args = call.config.args
    return Fix({args.spelling(name): value for name, value in changes.items()}, note)


def fix_accumulation(call: TrainCall) -> Fix:
    """A fix that makes each epoch a whole number of windows."""
    if call.is_resumed:
        return Fix(note="none in a resume, where another accumulation would move the data position")
    loader = call.loader
    return fix_short_window(loader.batches, call.config.accumulation, loader.samples_per_batch)


def fix_last_window_defect(call: TrainCall) -> Fix:
    """The same, or else a newer release, for a short last window that an old one gets wrong."""
    fix = fix_accumulation(call)
    if fix.changes or VersionBehavior.COUNTS_SHORT_WINDOW in call.config.release:
        return fix
    return Fix(note=f"use transformers {VersionBehavior.COUNTS_SHORT_WINDOW.since} or later")


def _fix_empty_run(call: TrainCall) -> Fix:
    if not call.loader.dataset_size:
        return Fix(note="give the Trainer some data")
    if not call.loader.batches:
        return Fix({"dataloader_drop_last": False})
    if call.layout.first_epoch < call.totals.max_epochs:  # the resumed epoch had no batch left
        return Fix({"ignore_data_skip": True})
    epochs = call.layout.first_epoch + 1
    if call.config.max_steps > 0:
        return Fix({"max_steps": epochs * call.totals.updates_per_epoch})
    return Fix({"num_train_epochs": epochs})


def _check_limits(call: TrainCall) -> Iterator[Finding]:
    config = call.config
    if not call.totals.steps:
        message = "max_steps=0 does not mean no limit: the Trainer makes one update and stops."
        yield build_finding("limit-overridden", message, Fix({"max_steps": -1}))
        return

    max_steps = config.max_steps
    epochs = config.num_train_epochs
    has_both_limits = max_steps > 0 and epochs > 0 and "num_train_epochs" in config.args.given
    if not has_both_limits:
        return
    updates_per_epoch = call.totals.updates_per_epoch
    if not config.sized:
        message = (
            f"A stream runs for max_steps={max_steps}, whatever num_train_epochs={epochs} says."
        )
        fix = Fix({"num_train_epochs": None})
        yield build_finding("limit-overridden", message, fix, serious=False)
    elif abs(epochs * updates_per_epoch - max_steps) >= 1:
        message = (
            f"max_steps={max_steps} overrides num_train_epochs={epochs}: at {updates_per_epoch:,} "
            f"updates an epoch, that is {max_steps / updates_per_epoch:,.2f} epochs."
        )
        fix = Fix({"max_steps": -1}, "or leave out num_train_epochs")
        yield build_finding("limit-overridden", message, fix)


def _check_dropped_samples(call: TrainCall) -> Iterator[Finding]:
    loader = call.loader
    size = loader.dataset_size
    fix = Fix({"dataloader_drop_last": False})
    yield from checks.dropped_samples(loader.dropped, size, fix, cause="dataloader_drop_last")

    lost = size - loader.dropped - loader.samples_read(call.layout.batches_per_epoch)
    if lost:
        cause = f"A defect of {call.config.release}"
        yield from checks.dropped_samples(lost, size, fix_last_window_defect(call), cause=cause)


def _check_last_window(call: TrainCall) -> Iterator[Finding]:
    config = call.config
    batches = call.loader.batches
    remainder = batches % config.accumulation
    if not remainder:
        return
    counted = call.totals.updates_per_epoch * config.accumulation
    asks_for_whole_epoch = config.max_steps <= 0 and config.num_train_epochs >= 1
    if asks_for_whole_epoch and counted < batches:
        message = (
            f"An epoch has {batches:,} batches, but {config.release} counts only {counted:,} of "
            f"them in its total, so the run stops at epoch {call.state_epoch(call.end):,.2f}."
        )
        serious = checks.is_noticeable(remainder, batches)
        yield build_finding("short-window", message, fix_last_window_defect(call), serious=serious)
        return
    if not call.finishes_an_epoch:
        return
    fix = fix_accumulation(call)
    if last_batch_updates(config, call.loader):
        yield from checks.short_window(batches, config.accumulation, fix)
    else:
        message = (
            f"A pass has {batches:,} batches, "
            f"and the gradients of the last {remainder:,} join the next pass's."
        )
        yield build_finding("short-window", message, fix, serious=False)


def _check_two_warmups(call: TrainCall) -> Iterator[Finding]:
    args = call.config.args
    winner = call.config.warmup.argument
    (loser,) = (name for name in WARMUP_ARGUMENTS if name != winner)
    if args[loser] and args[loser] != args[winner]:
        message = (
            f"{loser}={args[loser]} is ignored: "
            f"in {call.config.release}, {winner}={args[winner]} wins."
        )
        fix = Fix({winner: args[winner], loser: None})
        yield build_finding("setting-overridden", message, fix)


def _check_warmup(call: TrainCall) -> Iterator[Finding]:
    scheduler = call.scheduler
    argument = call.config.warmup.argument
    if call.config.engine_scheduler is not None and "warmup_num_steps" not in scheduler.kwargs:
        return  # DeepSpeed ignores the argument, which has a finding of its own
    if scheduler.warmup and scheduler.kind == "constant":
        message = (
            "The 'constant' scheduler has no warm-up, "
            f"so the {pluralize(scheduler.warmup, 'step')} of {argument} are ignored."
        )
        fix = Fix({"lr_scheduler_type": "constant_with_warmup"})
        yield build_finding("schedule-length", message, fix)
    else:
        steps = call.scheduler_steps_at(call.last_step)
        yield from checks.warmup_exceeds_run(scheduler.warmup, steps, _fix_warmup(call, steps))


def _fix_warmup(call: TrainCall, scheduler_steps: int) -> Fix:
    """About a tenth of the steps, in the form that the user's argument takes."""
    config = call.config
    if config.engine_scheduler is not None and scheduler_steps <= 2:
        return Fix(note="make the run longer, since DeepSpeed warms up for at least 2 steps")
    argument = config.warmup.argument
    tenth = scheduler_steps // 10
    if argument == "warmup_ratio" and call.totals.steps / 10 + 1 < scheduler_steps:
        return Fix({argument: 0.1})
    if argument == "warmup_steps" and tenth > 1:  # some releases refuse a warm-up of one step
        return Fix({argument: tenth})
    if not config.needs_warmup:
        return Fix({argument: 0})
    if scheduler_steps > 1:
        return Fix({"warmup_steps": 1})
    return Fix(note="make the run longer")


def _check_stable_decay(call: TrainCall) -> Iterator[Finding]:
    scheduler = call.scheduler
    after_warmup = scheduler.total - scheduler.warmup
    if scheduler.kind != "warmup_stable_decay" or after_warmup <= 0:
        return
    kwargs: dict[str, Any] = {
        key: value for key, value in scheduler.kwargs.items() if value is not None
    }
    decay = int(kwargs["num_decay_steps"])
    plateau = int(kwargs.pop("num_stable_steps", max(0, after_warmup - decay)))
    length = scheduler.warmup + plateau + decay
    if length != scheduler.total:
        message = (
            f"Warm-up, plateau and decay take {length:,} steps, "
            f"but the run has {scheduler.total:,}."
        )
        kwargs["num_decay_steps"] = min(decay, after_warmup)
        yield build_finding("schedule-length", message, Fix({"lr_scheduler_kwargs": kwargs}))


def _check_fp16(call: TrainCall) -> Iterator[Finding]:
    if call.config.fp16 and call.scheduler.kind != "constant":
        message = (
            "Under fp16 an overflow skips the scheduler but not global_step, "
            "so the learning rate may trail by a few steps."
        )
        fix = Fix({"fp16": False, "bf16": True})
        yield build_finding("scheduler-clock", message, fix, serious=False)


def _check_events_fire(call: TrainCall, plan: Plan) -> Iterator[Finding]:
    for trigger in call.config.triggers:
        if trigger.strategy in ("steps", "epoch"):
            yield from checks.never_fires(plan, trigger.event, _fix_never_fires(call, trigger))

    args = call.config.args
    if args["eval_steps"] and "eval_strategy" not in args.given:
        message = (
            f"eval_steps={args['eval_steps']} has no effect, since eval_strategy defaults to 'no'."
        )
        yield build_finding("never-fires", message, Fix({"eval_strategy": "steps"}))


def _fix_never_fires(call: TrainCall, trigger: Trigger) -> Fix:
    config = call.config
    changes: dict[str, object] = {}
    if trigger.event == "validation" and config.eval_delay:
        changes["eval_delay"] = 0
    if trigger.strategy != "steps":
        return build_fix(call, changes)

    interval = ceil_div(call.updates_made, _SUGGESTED_EVENTS)
    if call.is_resumed:  # the checkpoint's interval overrides any other
        changes[trigger.strategy_argument] = "epoch"
    elif 0 < call.intervals[trigger.event] <= call.updates_made:  # only the delay is at fault
        return build_fix(call, changes)
    else:
        changes[trigger.interval_argument] = interval
    if config.load_best_model_at_end and trigger.event != "log":
        changes.update(_evaluate_before_saves(call, eval_steps=interval, save_steps=interval))
    return build_fix(call, changes)


def _evaluate_before_saves(
    call: TrainCall, *, eval_steps: int, save_steps: int
) -> dict[str, object]:
    """Arguments under which each save follows an evaluation, at these intervals if possible."""
    config = call.config
    if call.is_resumed or "epoch" in (config.evaluation.strategy, config.saving.strategy):
        return dict(_BOTH_BY_EPOCH)
    return {"eval_steps": eval_steps, "save_steps": save_steps}


def _check_final_checkpoint(call: TrainCall, plan: Plan) -> Iterator[Finding]:
    config = call.config
    changes = {"save_strategy": "epoch"}
    if config.load_best_model_at_end:  # it needs the two strategies to match
        changes["eval_strategy"] = "epoch"
    fix = build_fix(call, changes)
    if config.saving.strategy == "no":
        updates = pluralize(call.last_step, "update")
        message = f"No checkpoint is written in {updates}, so a crash loses them all."
        yield build_finding("no-final-checkpoint", message, fix, serious=False)
    elif config.saving.strategy == "steps":
        yield from checks.no_final_checkpoint(plan, fix)


def _check_mid_window(call: TrainCall, plan: Plan) -> Iterator[Finding]:
    config = call.config
    fix = fix_last_window_defect(call)
    if config.evaluation.strategy == "epoch":
        yield from checks.mid_window(plan, "validation", fix, serious=False)
    if config.saving.strategy == "epoch":
        yield from checks.mid_window(plan, "checkpoint", fix)


def _check_saves_are_evaluated(call: TrainCall, plan: Plan) -> Iterator[Finding]:
    config = call.config
    if config.evaluation.strategy == "no" or config.saving.strategy == "best":
        return
    eval_steps = max(1, call.intervals["validation"])
    save_steps = eval_steps * max(1, round(call.intervals["checkpoint"] / eval_steps))
    changes = _evaluate_before_saves(call, eval_steps=eval_steps, save_steps=save_steps)
    if call.last_step % eval_steps and VersionBehavior.FINAL_EVAL not in config.release:
        changes = dict(_BOTH_BY_EPOCH)  # by steps, the final save would have no evaluation
    if config.eval_delay:
        changes["eval_delay"] = 0
    fix = build_fix(call, changes)
    yield from checks.save_without_validation(plan, fix, serious=config.has_best_metric)
