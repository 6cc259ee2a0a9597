"""The findings about the learning-rate schedulers of a Run."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from stepcalc._run.explain import update_reaching
from stepcalc._run.fixes import Fixes
from stepcalc._run.lr_schedule import SchedulerPhase
from stepcalc._run.resolved import ResolvedRun
from stepcalc.model.optimizers import Optimizer, Scheduler
from stepcalc.planning import checks
from stepcalc.planning.findings import Finding, build_finding
from stepcalc.planning.plan import Plan, internals
from stepcalc.points import Number

# A curve of the wrong length is a warning if more than this share of it, or of the run, is left.
_MAX_UNUSED_SHARE = 0.25


@attrs.frozen(kw_only=True)
class _ActiveScheduler:
    """A scheduler that sets an optimizer's learning rate in a plan, up to tick `stop`."""

    resolved: ResolvedRun
    plan: Plan
    optimizer: Optimizer
    phase: SchedulerPhase
    stop: int

    def axis_at(self, tick: int) -> Number:
        """The value of the counter that the curve runs on."""
        return self.resolved.clock.value_at(self.phase.axis, tick)

    def lr_at(self, tick: int) -> float:
        schedules = internals(self.plan).lr_schedules
        return schedules[self.optimizer.name].lr_at(tick)

    def first_step(self) -> int:
        """The tick at which the scheduler first steps, or `stop` if it never does."""
        lr = self.resolved.lrs[self.optimizer.name]
        ticks = lr.ticks[self.phase.event]
        earlier_steps = ticks.count(self.phase.start)
        return min(ticks.first_tick_at(earlier_steps + 1), self.stop)

    def optimizer_steps_by(self, tick: int) -> int:
        """The optimizer's steps from the scheduler's start to this tick."""
        steps = internals(self.plan).lr_schedules[self.optimizer.name].steps
        return int(steps.count(tick) - steps.count(self.phase.start))


def check_learning_rates(resolved: ResolvedRun, plan: Plan, fixes: Fixes) -> Iterator[Finding]:
    for lr in resolved.lrs.values():
        stops = [phase.start for phase in lr.phases[1:]]
        stops.append(plan.end.batches)
        for phase, stop in zip(lr.phases, stops):
            is_in_plan = max(phase.start, plan.start.batches) < stop
            if not is_in_plan or not isinstance(phase.source, Scheduler):
                continue
            active = _ActiveScheduler(
                resolved=resolved, plan=plan, optimizer=lr.optimizer, phase=phase, stop=stop
            )
            yield from _check_length(active, fixes)
            yield from _check_cadence(active, fixes)


def _check_length(active: _ActiveScheduler, fixes: Fixes) -> Iterator[Finding]:
    """Compare a curve with the part of the run in which it sets the learning rate."""
    phase = active.phase
    curve = phase.curve
    first = active.axis_at(phase.start)
    last = active.axis_at(active.stop)
    available = last - first
    if first < last <= curve.warmup_end:
        yield from checks.warmup_exceeds_run(
            curve.warmup_end - first,
            available,
            fixes.shorter_warmup(active.optimizer, phase, available),
            unit=phase.axis,
            optimizer=active.optimizer.name,
        )
        return

    end = curve.end
    if end is None or phase.scheduler.curve.parts[-1].kind == "constant":
        end = curve.parts[-1].start  # it suits any length, so it only has to begin
    elif end < last:
        yield from _curve_ends_early(active, end, fixes)
    if end > last and active.stop == active.plan.end.batches:
        share_used = float(available / (end - first))
        yield _run_ends_early(active, share_used, fixes)


def _run_ends_early(active: _ActiveScheduler, share_used: float, fixes: Fixes) -> Finding:
    name = active.optimizer.name
    last_lr = active.lr_at(active.stop)
    message = (
        f"The run ends {share_used:.0%} of the way along the curve of {name!r}, "
        f"at the learning rate {last_lr:.4g}."
    )
    fix = fixes.end_curve_with_run(active.optimizer, active.phase)
    serious = share_used < 1 - _MAX_UNUSED_SHARE
    return build_finding("schedule-length", message, fix, serious=serious)


def _curve_ends_early(active: _ActiveScheduler, end: Number, fixes: Fixes) -> Iterator[Finding]:
    resolved = active.resolved
    final_update = update_reaching(resolved, active.phase, end)
    if final_update is None:
        return
    updates_left = resolved.clock.updates.count(active.stop) - final_update
    if updates_left <= 0:
        return

    name = active.optimizer.name
    last_lr = active.lr_at(active.stop)
    message = (
        f"The curve of {name!r} ends at update {final_update:,}; "
        f"its last learning rate, {last_lr:.4g}, holds for {updates_left:,} more."
    )
    fix = fixes.end_curve_with_run(active.optimizer, active.phase)
    much_left = updates_left > _MAX_UNUSED_SHARE * active.plan.end.updates
    serious = last_lr == 0 or active.phase.ends_with_run or much_left
    yield build_finding("schedule-length", message, fix, serious=serious)


def _check_cadence(active: _ActiveScheduler, fixes: Fixes) -> Iterator[Finding]:
    """Warn if a scheduler never steps, or only after a time at 0 or after its whole warm-up."""
    optimizer = active.optimizer
    phase = active.phase
    scheduler = phase.scheduler
    if not scheduler.every:
        return
    first_step = active.first_step()
    steps_before = active.optimizer_steps_by(first_step)
    if steps_before <= optimizer.repeats or first_step <= active.plan.start.batches:
        return

    first_lr = active.lr_at(phase.start)
    skips_warmup = active.axis_at(phase.start) < phase.curve.warmup_end < active.axis_at(first_step)
    never_steps = first_step == active.stop and scheduler.curve.kind != "constant"
    if first_lr == 0 or skips_warmup or never_steps:
        message = (
            f"The scheduler of {optimizer.name!r} steps {scheduler.every!r}: "
            f"{steps_before:,} steps use its first learning rate, {first_lr:.4g}."
        )
        fix = fixes.step_with_optimizer(optimizer, phase)
        yield build_finding("scheduler-clock", message, fix)
