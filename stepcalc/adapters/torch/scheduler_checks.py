"""`check_scheduler`: whether a real torch scheduler fits a plan."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

import attrs
import numpy as np

from stepcalc.adapters.torch.scheduler_trial import MAX_SECONDS, SchedulerTrial
from stepcalc.analysis import lr_shape
from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.model.event_names import scheduler_event
from stepcalc.model.fields import Where, one_of
from stepcalc.planning import checks
from stepcalc.planning.findings import Finding, Findings, Fix, build_finding
from stepcalc.planning.listed_lr import with_listed_lr
from stepcalc.planning.plan import (
    Plan,
    as_plan,
    event_ticks,
    internals,
    rules_named,
    with_assumptions,
    with_findings,
)
from stepcalc.points import Array, Points, numbers_after
from stepcalc.tables import pluralize

if TYPE_CHECKING:
    from torch.optim.lr_scheduler import LRScheduler

_MAX_LOOK_AHEAD = 200_000  # steps past the run's end, to find where the schedule would have ended
_MIN_USED_SHARE = 0.75  # of a decay
_NEAR_ZERO = 1e-7  # of the peak
_NOTICEABLE_CLIMB = 0.05  # of the peak


def check_scheduler(
    scheduler: LRScheduler, plan: Plan, *, interval: Literal["step", "epoch"] = "step"
) -> Findings:
    """Check that a torch scheduler fits a run, by stepping a light copy of it.

    It finds a crash ahead, a warm-up that never ends, a decay that is cut short, a cosine that
    climbs again, a schedule in updates that is stepped once an epoch, and a long stretch at zero.
    The scheduler and its optimizer are not touched. The work stops after about 10 seconds.

    Args:
        scheduler: Any scheduler whose `step()` takes no argument, as it is at the plan's start.
        plan: Any plan. With several optimizers, the scheduler is taken to be the first one's.
        interval: Whether it steps after each optimizer step, or at each epoch's end.

    Returns:
        The findings. An `unchecked` note says what could not be seen, such as the learning rates
        of a scheduler that follows a metric.

    Examples:
        >>> import torch
        >>> import stepcalc as sc
        >>> from stepcalc.adapters.torch import check_scheduler
        >>> optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=0.1)
        >>> scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=20)
        >>> plan = sc.plan(sc.Run(data=sc.Data(100), batch=sc.Batch(8), length="3 epochs"))
        >>> print(check_scheduler(scheduler, plan)[0].message)
        OneCycleLR lasts 20 steps but the run makes 39, so it raises ValueError at update 21.
    """
    plan = as_plan(plan, "check_scheduler")
    if not (hasattr(scheduler, "step") and hasattr(scheduler, "optimizer")):
        raise ConfigError(
            f"check_scheduler(scheduler={short_repr(scheduler)}): that is not a torch scheduler; "
            "give one from torch.optim.lr_scheduler, before accelerator.prepare wraps it."
        )
    one_of("step", "epoch")(interval, Where("check_scheduler", "interval", interval))
    clock = internals(plan).clock
    optimizer_steps = clock.counter(f"{clock.optimizers[0]} steps")
    ticks = optimizer_steps
    if interval == "epoch":
        clock.unit("epochs")  # refuses a run that has none
        assert clock.epochs is not None
        ticks = clock.epochs.ends

    use = _Use(plan, optimizer_steps, ticks, done=ticks.count(plan.start.batches))
    forecast = _forecast(scheduler, use, Fix(note="step it after each update"))
    notes = [
        build_finding("unchecked", f"{gap}.", Fix(note="check it by other means"), serious=False)
        for gap in forecast.gaps
    ]
    return Findings([*forecast.findings, *notes])


def with_scheduler(plan: Plan, optimizer: str, scheduler: Any, step_each_update: Fix) -> Plan:
    """The plan with the learning rates, findings and assumptions of a live scheduler.

    The scheduler steps at the plan's own scheduler events. `step_each_update` is the fix for one
    that steps too seldom.
    """
    event = scheduler_event(optimizer)
    use = _Use(
        plan,
        optimizer_steps=internals(plan).clock.counter(f"{optimizer} steps"),
        ticks=event_ticks(plan, event),
        done=sum(rule.done for rule in rules_named(plan, event)),
    )
    forecast = _forecast(scheduler, use, step_each_update)
    if forecast.lrs is not None:
        plan = with_listed_lr(plan, optimizer, forecast.lrs)
    return with_findings(with_assumptions(plan, forecast.gaps), forecast.findings)


@attrs.frozen
class _Use:
    """When a plan steps an optimizer and its scheduler, which has made `done` steps already."""

    plan: Plan
    optimizer_steps: Points
    ticks: Points
    done: int

    @property
    def scheduler_steps(self) -> int:
        return self.ticks.count(self.plan.end.batches) - self.done

    @property
    def updates(self) -> int:
        """The optimizer's steps that are still to come."""
        count = self.optimizer_steps.count
        return count(self.plan.end.batches) - count(self.plan.start.batches)

    @property
    def steps_seldom(self) -> bool:
        return 2 * self.scheduler_steps <= self.updates

    def update_at(self, step: int) -> int:
        """The optimizer's steps in all, when the scheduler makes this many more."""
        return self.optimizer_steps.count(self.ticks.first_tick_at(self.done + step))

    def updates_per_lr(self, steps: int) -> Array:
        """How many optimizer steps use the present learning rate, and each of the next `steps`."""
        count = self.optimizer_steps.count
        step_ticks = numbers_after(self.done, min(steps + 1, self.scheduler_steps))
        changes = count(self.ticks.nth(step_ticks)) if len(step_ticks) else []
        edges = [count(self.plan.start.batches), *changes, count(self.plan.end.batches)]
        return np.diff(edges)[: steps + 1]


@attrs.frozen(kw_only=True)
class _Forecast:
    lrs: Array | None = None  # now, and after each step
    findings: tuple[Finding, ...] = ()
    gaps: tuple[str, ...] = ()  # what went unchecked


def _forecast(scheduler: Any, use: _Use, step_each_update: Fix) -> _Forecast:
    name = type(scheduler).__name__
    try:
        trial = SchedulerTrial(scheduler)
        reached_end = trial.step_until(use.scheduler_steps)
        lrs = np.array(trial.lrs)
        if reached_end:
            _look_ahead(trial, use)
    except NotModelled as reason:
        return _Forecast(gaps=(f"{name}'s learning rates are not known, because {reason}",))

    gaps = []
    if not reached_end and trial.error is None:
        gaps.append(
            f"{name} fits the run after its first {trial.steps:,} steps of "
            f"{use.scheduler_steps:,}, which are all that {MAX_SECONDS:g} s could check"
        )
    if trial.group:
        gaps.append(f"The learning rates are those of parameter group {trial.group}")
    review = _Review(name, use, trial, step_each_update)
    return _Forecast(lrs=lrs, findings=tuple(review.findings()), gaps=tuple(gaps))


def _look_ahead(trial: SchedulerTrial, use: _Use) -> None:
    """Step past the run's end, for as long as that may show what the schedule was sized for."""
    limit = trial.steps + _MAX_LOOK_AHEAD
    steps = trial.steps + 1
    if use.steps_seldom:
        steps = use.updates + use.updates // 4 + 1
    while trial.step_until(min(steps, limit)) and trial.steps < limit:
        lrs = np.array(trial.lrs)
        if not lr_shape.may_end_later(lrs) or lr_shape.decay_end(lrs) is not None:
            return
        steps = 2 * trial.steps


class _Review:
    """Compares a scheduler's learning rates with the run. Messages count from the run's start."""

    def __init__(self, name: str, use: _Use, trial: SchedulerTrial, step_each_update: Fix) -> None:
        self._name = name
        self._use = use
        self._error = trial.error
        self._step_each_update = step_each_update
        self._steps = use.scheduler_steps
        self._lrs = np.array(trial.lrs)  # they may go on past the run's end
        self._total = use.done + self._steps
        self._resize = Fix(note=f"size the schedule for {pluralize(self._total, 'step')}")

    def findings(self) -> Iterator[Finding]:
        """One mistake shows in several ways, so only the one nearest to its cause is reported."""
        if not self._use.updates:
            return
        for check in (self._crash, self._wrong_clock, self._warmup, self._zeros, self._decay):
            findings = list(check())
            if findings:
                yield from findings
                return

    @property
    def _last_step(self) -> int:
        return len(self._lrs) - 1

    def _schedule_end(self) -> int | None:
        if self._error is not None:
            return self._last_step
        return lr_shape.decay_end(self._lrs)

    def _lasts(self, steps: int) -> str:
        lasts = pluralize(self._use.done + steps, "step")
        return f"{self._name} lasts {lasts} but the run makes {self._total:,}"

    def _crash(self) -> Iterator[Finding]:
        if self._error is not None and self._last_step < self._steps:
            update = self._use.update_at(self._last_step + 1)
            error = type(self._error).__name__
            message = f"{self._lasts(self._last_step)}, so it raises {error} at update {update:,}."
            yield build_finding("schedule-length", message, self._resize)

    def _wrong_clock(self) -> Iterator[Finding]:
        """A schedule that is written in updates, but stepped once an epoch."""
        if not self._use.steps_seldom:
            return
        updates = self._use.updates
        end = self._schedule_end()
        warmup = lr_shape.warmup_end(self._lrs)
        change = lr_shape.first_change(self._lrs)
        if end is not None and 0.8 * updates <= end <= 1.25 * updates:
            evidence = f"lasts {pluralize(self._use.done + end, 'step')}"
        elif self._steps < warmup < updates:
            evidence = f"warms up for {pluralize(self._use.done + warmup, 'step')}"
        elif change is not None and max(self._steps, updates // 10) < change < updates:
            evidence = f"first changes the learning rate at step {self._use.done + change:,}"
        else:
            return
        all_updates = self._use.optimizer_steps.count(self._use.plan.end.batches)
        message = (
            f"{self._name} {evidence}, but is stepped only {pluralize(self._total, 'time')} "
            f"in {pluralize(all_updates, 'update')}."
        )
        yield build_finding("scheduler-clock", message, self._step_each_update)

    def _warmup(self) -> Iterator[Finding]:
        warmup = lr_shape.warmup_end(self._lrs)
        fix = Fix(
            note=f"shorten the warm-up, for example to {pluralize(self._total // 10, 'step')}"
        )
        if self._steps < warmup == self._last_step:
            message = (
                f"The warm-up lasts more than {self._use.done + warmup:,} steps but the run has "
                f"{self._total:,}, so the learning rate never reaches its peak."
            )
            yield build_finding("warmup-exceeds-run", message, fix)
        elif warmup and self._last_step >= self._steps:
            yield from checks.warmup_exceeds_run(self._use.done + warmup, self._total, fix)

    def _zeros(self) -> Iterator[Finding]:
        lrs = self._lrs[: self._steps + 1]
        updates_per_lr = self._use.updates_per_lr(len(lrs) - 1)
        near_zero = _NEAR_ZERO * self._lrs.max()
        is_idle = (lrs <= near_zero) & (updates_per_lr > 0)
        idle_updates = int(updates_per_lr[is_idle].sum())
        is_negative = bool(np.any(is_idle & (lrs < -near_zero)))
        is_long = idle_updates > 2 and checks.is_noticeable(idle_updates, self._use.updates)
        if not (is_negative or is_long):
            return

        state = "negative or zero" if is_negative else "zero, or nearly,"
        idle = f"{idle_updates:,} of {pluralize(self._use.updates, 'update')}"
        if self._use.steps_seldom and is_idle[0] and updates_per_lr[0] == idle_updates:
            message = f"{self._name} starts at zero and first steps after {idle}."
            yield build_finding("scheduler-clock", message, self._step_each_update)
            return
        longest_from = _start_of_longest_stretch(is_idle)
        message = (
            f"{self._name}'s learning rate is {state} for {idle}, "
            f"from its step {self._use.done + longest_from:,} of {self._total:,}."
        )
        yield build_finding("schedule-length", message, self._resize)

    def _decay(self) -> Iterator[Finding]:
        end = self._schedule_end()
        if end is None:
            return
        share_used = self._total / (self._use.done + end)
        if share_used < _MIN_USED_SHARE:
            last_lr = self._lrs[self._steps]
            message = f"{self._lasts(end)}, so it ends at the learning rate {last_lr:.4g}."
            yield build_finding("schedule-length", message, self._resize)
        elif end < self._steps and lr_shape.mirrors_its_fall(self._lrs, end):
            highest = self._lrs[end : self._steps].max()
            if highest - self._lrs[end] > _NOTICEABLE_CLIMB * self._lrs.max():
                message = f"{self._lasts(end)}, so its cosine climbs again, to {highest:.4g}."
                yield build_finding("schedule-length", message, self._resize)


def _start_of_longest_stretch(flags: Array) -> int:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    starts = edges[::2]
    return int(starts[np.argmax(edges[1::2] - starts)])
