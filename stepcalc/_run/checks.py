"""The findings about the plan of a Run."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc._run.explain import phases_run, update_reaching
from stepcalc._run.fixes import Fixes
from stepcalc._run.lr_schedule import SWA_AVERAGE, SchedulerPhase
from stepcalc._run.optimizer_steps import step_unit
from stepcalc._run.resolved import ResolvedRun
from stepcalc.amounts import Amount
from stepcalc.model.cadences import Every, cadence_amounts
from stepcalc.model.event_names import optimizer_event
from stepcalc.model.optimizers import Optimizer, Scheduler
from stepcalc.planning import checks
from stepcalc.planning.findings import Finding, build_finding
from stepcalc.planning.plan import Plan, internals

# A curve of the wrong length is a warning if more than this share of it, or of the run, is left.
_MAX_UNUSED_SHARE = 0.25


def check_run(resolved: ResolvedRun, plan: Plan) -> Iterator[Finding]:
    fixes = Fixes(resolved, plan)
    if plan.end.updates == plan.start.updates:
        yield from checks.empty_run(plan, fixes.one_more_update())
        return
    yield from _check_data(resolved, plan, fixes)
    yield from _check_global_step(resolved, plan, fixes)
    for optimizer, phase, stop in _schedulers_to_come(resolved, plan):
        yield from _check_curve_length(fixes, optimizer, phase, stop=stop)
        yield from _check_scheduler_cadence(fixes, optimizer, phase, stop=stop)
    yield from _check_built_in_events(resolved, plan, fixes)
    yield from _check_user_events(resolved, plan, fixes)


def _check_data(resolved: ResolvedRun, plan: Plan, fixes: Fixes) -> Iterator[Finding]:
    data = resolved.run.data
    phase = phases_run(resolved)[-1]
    if not phase.full_epoch or plan.end.epoch == plan.start.epoch:
        return
    if data.leftover == "flush":
        accumulation = phase.batch.accumulation
        yield from checks.short_window(
            phase.full_epoch.batches, accumulation, fixes.carry_leftover()
        )
    if data.samples:
        _, dropped = resolved.layout.padded_and_dropped(plan.end.batches)
        yield from checks.dropped_samples(
            dropped, data.samples, fixes.drop_nothing(), cause="The run", epochs=plan.end.epoch
        )


def _check_global_step(resolved: ResolvedRun, plan: Plan, fixes: Fixes) -> Iterator[Finding]:
    amounts_by_setting = {"length": [resolved.target.length]}
    for name, cadence in resolved.cadences.items():
        amounts_by_setting[name] = list(cadence_amounts(cadence))

    settings = {}
    for name, amounts in amounts_by_setting.items():
        if any(amount.unit == "steps" and not amount.share for amount in amounts):
            settings[name] = _single_count(amounts)
    yield from checks.global_step_stride(plan, settings, fixes.count_updates())


def _single_count(amounts: list[Amount]) -> int | None:
    if len(amounts) == 1 and amounts[0].value.denominator == 1:
        return int(amounts[0].value)
    return None


def _schedulers_to_come(
    resolved: ResolvedRun, plan: Plan
) -> Iterator[tuple[Optimizer, SchedulerPhase, int]]:
    """Each scheduler that sets a learning rate in this plan, and the tick at which it stops."""
    for lr in resolved.lrs.values():
        stops = [phase.start for phase in lr.phases[1:]]
        stops.append(plan.end.batches)
        for phase, stop in zip(lr.phases, stops):
            if isinstance(phase.source, Scheduler) and max(phase.start, plan.start.batches) < stop:
                yield lr.optimizer, phase, stop


def _check_curve_length(
    fixes: Fixes, optimizer: Optimizer, phase: SchedulerPhase, *, stop: int
) -> Iterator[Finding]:
    """Compare a curve with the part of the run in which it sets the learning rate."""
    plan = fixes.plan
    clock = fixes.resolved.clock
    curve = phase.curve
    first = clock.value_at(phase.axis, phase.start)
    last = clock.value_at(phase.axis, stop)
    if curve.warmup_end >= last > first:
        yield from checks.warmup_exceeds_run(
            curve.warmup_end - first,
            last - first,
            fixes.shorter_warmup(optimizer, phase, last - first),
            unit=phase.axis,
            optimizer=optimizer.name,
        )
        return
    if curve.end is None or phase.scheduler.curve.parts[-1].kind == "constant":
        return

    last_lr = internals(plan).lr_schedules[optimizer.name].lr_at(stop)
    if curve.end > last and stop == plan.end.batches:
        share_used = float((last - first) / (curve.end - first))
        message = (
            f"The run ends {share_used:.0%} of the way along the curve of {optimizer.name!r}, "
            f"at the learning rate {last_lr:.4g}."
        )
        serious = share_used < 1 - _MAX_UNUSED_SHARE
    elif curve.end < last:
        final_update = update_reaching(fixes.resolved, phase, curve.end)
        if final_update is None or final_update >= clock.updates.count(stop):
            return
        updates_left = clock.updates.count(stop) - final_update
        message = (
            f"The curve of {optimizer.name!r} ends at update {final_update:,}; "
            f"its last learning rate, {last_lr:.4g}, holds for {updates_left:,} more."
        )
        much_left = updates_left > _MAX_UNUSED_SHARE * plan.end.updates
        serious = last_lr == 0 or phase.ends_with_run or much_left
    else:
        return
    fix = fixes.end_curve_with_run(optimizer, phase)
    yield build_finding("schedule-length", message, fix, serious=serious)


def _check_scheduler_cadence(
    fixes: Fixes, optimizer: Optimizer, phase: SchedulerPhase, *, stop: int
) -> Iterator[Finding]:
    """Warn if a scheduler never steps, or only after a time at 0 or after its whole warm-up."""
    scheduler = phase.scheduler
    if not scheduler.every:
        return
    clock = fixes.resolved.clock
    ticks = fixes.resolved.lrs[optimizer.name].ticks[phase.event]
    first_step = min(ticks.first_tick_at(ticks.count(phase.start) + 1), stop)
    optimizer_steps = clock.counter(step_unit(optimizer.name))
    steps_before = optimizer_steps.count(first_step) - optimizer_steps.count(phase.start)
    if steps_before <= optimizer.repeats or first_step <= fixes.plan.start.batches:
        return

    first_lr = internals(fixes.plan).lr_schedules[optimizer.name].lr_at(phase.start)
    at_start = clock.value_at(phase.axis, phase.start)
    at_first_step = clock.value_at(phase.axis, first_step)
    skips_warmup = at_start < phase.curve.warmup_end < at_first_step
    never_steps = first_step == stop and scheduler.curve.kind != "constant"
    if first_lr == 0 or skips_warmup or never_steps:
        message = (
            f"The scheduler of {optimizer.name!r} steps {scheduler.every!r}: "
            f"{steps_before:,} steps use its first learning rate, {first_lr:.4g}."
        )
        yield build_finding("scheduler-clock", message, fixes.step_with_optimizer(optimizer, phase))


def _check_built_in_events(resolved: ResolvedRun, plan: Plan, fixes: Fixes) -> Iterator[Finding]:
    for optimizer in resolved.run.optimizers:
        event = optimizer_event(optimizer.name)
        yield from checks.never_fires(plan, event, fixes.step_every_update(optimizer))
    if SWA_AVERAGE in plan.events:
        yield from checks.never_fires(plan, SWA_AVERAGE, fixes.average_sooner())


def _check_user_events(resolved: ResolvedRun, plan: Plan, fixes: Fixes) -> Iterator[Finding]:
    for name, cadence in resolved.cadences.items():
        yield from checks.never_fires(plan, name, fixes.fire_ten_times(name))
        yield from checks.mid_window(plan, name, fixes.fire_on_updates(name), serious=name != "log")
        if isinstance(cadence, Every) and _may_be_uneven_by_accident(cadence):
            fix = fixes.count_over_run(name, cadence)
            yield from checks.uneven_cadence(plan, name, fix, unit=cadence.amount.unit)

    if "checkpoint" in resolved.cadences:
        yield from checks.no_final_checkpoint(plan, fixes.save_at_end())
        if "validation" in resolved.cadences:
            fix = fixes.validate_each_save()
            yield from checks.save_without_validation(plan, fix, serious=False)


def _may_be_uneven_by_accident(cadence: Every) -> bool:
    """Whether this is a plain interval, in updates or batches, that restarts each epoch."""
    if cadence.per == "run" or cadence.start or cadence.until or cadence.amount.share:
        return False
    return cadence.amount.unit in ("updates", "batches")
