"""The events of one fit: optimizer and scheduler steps, SWA, logs, validations and saves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import cast

import attrs

from stepcalc.frameworks.kit import Arguments, Rule
from stepcalc.frameworks.lightning._epoch_groups import ActiveScheduler, EpochGroup
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._model_checkpoint import extra_save_ticks, save_ticks
from stepcalc.frameworks.lightning._savers import Hook, Saver
from stepcalc.frameworks.lightning._versions import Since
from stepcalc.model.event_names import optimizer_event, scheduler_event
from stepcalc.planning.clock import Clock
from stepcalc.planning.plan import Plan, internals
from stepcalc.points import ALL, NOTHING, Points, Stride, delayed, lcm, only, pick, splice, total


@attrs.frozen(eq=False, kw_only=True, repr=False)
class HookRule(Rule):
    """Events that happen in one hook. `is_extra` marks the second rule of a name that has two."""

    hook: Hook
    is_extra: bool = False


@attrs.frozen(repr=False)
class _Source:
    """The events of one rule in this fit alone. `at_start` more come before its first batch."""

    hook: Hook
    rule: Rule
    at_start: int = 0
    is_extra: bool = False


def hook_rules(plan: Plan) -> Sequence[HookRule]:
    return cast("Sequence[HookRule]", internals(plan).rules)


def build_rules(fit: Fit, clock: Clock, past: Sequence[HookRule]) -> list[HookRule]:
    """The rules of the whole run, in firing order.

    `past` has the rules of the fit that saved the checkpoint, and their done events stay.
    """
    past_by_name = {(rule.name, rule.is_extra): rule for rule in past}
    # The sort is stable, so the checkpoints come last in their hook.
    sources = sorted(_sources(fit, clock), key=lambda source: source.hook)
    rules = []
    for source in sources:
        name = source.rule.name
        earlier = past_by_name.get((name, source.is_extra), Rule(name, NOTHING, NOTHING))
        rules.append(_continue_rule(earlier, source, fit))
    return rules


def _continue_rule(earlier: Rule, source: _Source, fit: Fit) -> HookRule:
    """At the resume's own tick, the earlier fit's done events are followed by this fit's."""
    start = fit.start
    ticks = source.rule.ticks
    done_at_start = earlier.done - earlier.ticks.count(start - 1)
    new_at_start = source.at_start + ticks.count(start)
    parts = [
        (-1, earlier.ticks),
        (start - 1, only(start, done_at_start + new_at_start)),
        (start, ticks),
        (fit.end, NOTHING),
    ]
    return HookRule(
        name=source.rule.name,
        ticks=splice(parts),
        label=source.rule.label,
        counts_itself=source.rule.counts_itself,
        done=earlier.done,
        hook=source.hook,
        is_extra=source.is_extra,
    )


def _sources(fit: Fit, clock: Clock) -> Iterator[_Source]:
    settings = fit.settings
    global_step = clock.counters["steps"]
    yield from _optimizer_steps(fit, clock)
    for name, optimizer in zip(clock.optimizers, settings.optimizers):
        if optimizer["scheduler"]:
            yield _scheduler_steps(fit, scheduler_event(name), optimizer["scheduler"])
    if settings.args.swa:
        yield _swalr_steps(fit)
        yield _swa_averages(fit)
    yield _logs(fit)

    yield _Source(Hook.VALIDATION_END, Rule("validation", fit.validations(), label=global_step))
    epoch_ends = Rule("epoch_end", fit.join(EpochGroup.epoch_ends), label=global_step)
    yield _Source(Hook.EPOCH_END, epoch_ends, at_start=_empty_epochs(fit.groups))
    for saver in settings.savers:
        yield from _checkpoints(fit, saver, clock)


def _empty_epochs(groups: Sequence[EpochGroup]) -> int:
    return sum(group.epochs for group in groups if not group.batches)


def _optimizer_steps(fit: Fit, clock: Clock) -> Iterator[_Source]:
    """Each step carries global_step. Within a batch, the optimizers step in order."""
    counters = [clock.counters[f"{name} steps"] for name in clock.optimizers]
    for index, name in enumerate(clock.optimizers):
        already_stepped = counters[:index]
        yet_to_step = [delayed(counter, 1) for counter in counters[index + 1 :]]
        rule = Rule(
            optimizer_event(name),
            counters[index].within(fit.start),
            label=total([*already_stepped, *yet_to_step]),
            counts_itself=True,
        )
        yield _Source(Hook.OPTIMIZER_STEP, rule)


def _scheduler_steps(fit: Fit, name: str, scheduler: Arguments) -> _Source:
    frequency = scheduler["frequency"]
    by_step = scheduler["interval"] == "step"
    on_plateau = scheduler["reduce_on_plateau"]

    def is_stepped(group: EpochGroup) -> bool:
        return fit.settings.automatic and group.scheduler is ActiveScheduler.MODULE

    def ticks_in_group(group: EpochGroup) -> Points:
        if not is_stepped(group):
            return NOTHING
        if by_step:  # the frequency counts batches, not windows
            last_is_due = (group.batch_idx + group.batches) % frequency == 0
            every = lcm(group.accumulation, frequency)
            return group.ticks(every, final=group.has_last_batch and last_is_due)
        if on_plateau and group.reentered:
            return NOTHING
        return group.ticks(final=group.has_last_batch, every_n_epochs=frequency)

    rule = Rule(name, fit.join(ticks_in_group), label=NOTHING, counts_itself=True)
    if not on_plateau:
        return _Source(Hook.SCHEDULER_STEP, rule)
    if not by_step:
        return _Source(Hook.NEXT_EPOCH, rule)
    if fit.closes_empty_window:
        first = fit.groups[0]
        if is_stepped(first) and first.batch_idx % frequency == 0:
            return _Source(Hook.PLATEAU_STEP, rule, at_start=1)
    return _Source(Hook.PLATEAU_STEP, rule)


def _swalr_steps(fit: Fit) -> _Source:
    """SWALR steps on each epoch's last batch, whatever the interval of the module's scheduler."""

    def ticks_in_group(group: EpochGroup) -> Points:
        is_stepped = fit.settings.automatic and group.scheduler is ActiveScheduler.SWALR
        return group.ticks(final=is_stepped and group.has_last_batch)

    label = only(0, fit.first_swalr_epoch)
    rule = Rule("swa_scheduler", fit.join(ticks_in_group), label=label, counts_itself=True)
    return _Source(Hook.SCHEDULER_STEP, rule)


def _swa_averages(fit: Fit) -> _Source:
    """SWA averages as an epoch starts, so the last epoch's training never enters the average."""
    averaging = [group for group in fit.groups if group.averages]
    epoch_starts = splice(
        (group.start - 1, Stride(group.batches, group.start, group.epochs))
        for group in averaging
        if group.batches
    )
    rule = Rule("swa_average", epoch_starts, label=NOTHING, counts_itself=True)
    return _Source(Hook.NEXT_EPOCH, rule, at_start=_empty_epochs(averaging))


def _logs(fit: Fit) -> _Source:
    """A log carries the number of windows closed before its batch, which is not global_step."""
    windows = fit.windows()
    interval = fit.settings.log_interval
    logged_step = total([only(0, fit.logged_step), delayed(windows, 1)])
    if not interval:
        return _Source(Hook.LOG, Rule("log", NOTHING, label=logged_step))

    first_due = interval - fit.logged_step % interval
    ticks = pick(windows, Stride(interval, first_due))
    if fit.groups and fit.groups[-1].updates_batch_norm and not fit.settings.automatic:
        # Manual optimization logs inside a window too, and SWA makes its BatchNorm epoch one long
        # window. The logged step stands still there, so every batch logs or none does.
        epoch_start = fit.groups[-1].start
        is_due = (logged_step.count(epoch_start + 1) + 1) % interval == 0
        ticks = splice([(0, ticks), (epoch_start, ALL if is_due else NOTHING)])
    return _Source(Hook.LOG, Rule("log", ticks, label=logged_step))


def _checkpoints(fit: Fit, saver: Saver, clock: Clock) -> Iterator[_Source]:
    global_step = clock.counters["steps"]
    ticks = save_ticks(fit, saver, clock)
    extra_ticks: Points = NOTHING
    has_two_hooks = saver.args["every_n_train_steps"] and (
        saver.args["monitor"] or saver.args["save_last"]
    )
    if has_two_hooks and saver.every_steps:
        extra_ticks = extra_save_ticks(fit, saver, clock, ticks)

    hook = saver.hook
    saves_nothing = not (ticks.count(fit.end) or extra_ticks.count(fit.end) or saver.is_timed)
    writes_last_at_end = saver.args["save_last"] and Since.LAST_AT_TRAIN_END in fit.settings.release
    if fit.trains and saves_nothing and writes_last_at_end:
        hook = Hook.TRAIN_END
        ticks = only(fit.end)
    yield _Source(hook, Rule(saver.name, ticks, label=global_step))
    if has_two_hooks:
        extra = Rule(saver.name, extra_ticks, label=global_step)
        yield _Source(saver.epoch_hook, extra, is_extra=True)
