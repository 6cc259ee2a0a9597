"""The findings in a real scheduler's learning rates, given when a run steps it."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from stepcalc.adapters.torch.scheduler_trial import SchedulerTrial
from stepcalc.analysis import lr_shape
from stepcalc.planning import checks
from stepcalc.planning.findings import Finding, Fix, build_finding
from stepcalc.points import Array, Points, numbers_after
from stepcalc.tables import pluralize

_MAX_LOOK_AHEAD = 200_000  # steps past the run's end, to find where the schedule would have ended
_MIN_USED_SHARE = 0.75  # of a decay
_NEAR_ZERO = 1e-7  # of the peak
_NOTICEABLE = 0.05  # of the peak

# The torch schedulers whose whole length is one argument.
_LENGTH_ARGUMENTS = {
    "OneCycleLR": "total_steps",
    "CosineAnnealingLR": "T_max",
    "PolynomialLR": "total_iters",
    "LinearLR": "total_iters",
}


@attrs.frozen(kw_only=True)
class SchedulerUse:
    """When a run steps an optimizer and its scheduler.

    Attributes:
        optimizer_steps: Where the optimizer steps.
        ticks: Where the scheduler steps.
        done: How many of those steps it has made already.
        start: The tick at which the run starts or resumes.
        end: The tick up to which this scheduler sets the learning rate.
    """

    optimizer_steps: Points
    ticks: Points
    done: int
    start: int
    end: int

    @property
    def scheduler_steps(self) -> int:
        """The scheduler's steps that are still to come."""
        return self.ticks.count(self.end) - self.done

    @property
    def updates(self) -> int:
        """The optimizer's steps that are still to come."""
        return self.all_updates - self.optimizer_steps.count(self.start)

    @property
    def all_updates(self) -> int:
        return self.optimizer_steps.count(self.end)

    @property
    def steps_seldom(self) -> bool:
        return 2 * self.ticks.count(self.end) <= self.all_updates

    def update_at(self, step: int) -> int:
        """The optimizer's steps in all, when the scheduler makes this many more."""
        return self.optimizer_steps.count(self.ticks.first_tick_at(self.done + step))

    def updates_per_lr(self, steps: int) -> Array:
        """How many optimizer steps use the present learning rate, and each of the next `steps`."""
        count = self.optimizer_steps.count
        ranks = numbers_after(self.done, min(steps + 1, self.scheduler_steps))
        changes = count(self.ticks.nth(ranks)) if len(ranks) else ranks
        edges = np.concatenate([[count(self.start)], changes, [self.all_updates]])
        return np.diff(edges)[: steps + 1]


def look_ahead(trial: SchedulerTrial, use: SchedulerUse) -> None:
    """Step past the run's end, for as long as that may show what the schedule was sized for."""
    steps = trial.steps + 1
    limit = trial.steps + _MAX_LOOK_AHEAD
    if use.steps_seldom:  # it may have been sized in updates
        in_updates = use.all_updates + use.all_updates // 4 + 1
        steps = min(in_updates, limit)
        limit = max(in_updates, limit)
    while trial.step_until(min(steps, limit)) and trial.steps < limit:
        shape = _shape(trial)
        if not lr_shape.may_end_later(shape) or lr_shape.decay_end(shape) is not None:
            return
        steps = 2 * trial.steps


def _shape(trial: SchedulerTrial) -> Array:
    """The learning rates so far. A decay ends at zero, even if its formula goes on below."""
    return np.maximum(trial.lrs, 0.0)


class Review:
    """Compares a scheduler's learning rates with the run. Messages count from the run's start."""

    def __init__(
        self, name: str, use: SchedulerUse, trial: SchedulerTrial, step_each_update: Fix
    ) -> None:
        self._name = name
        self._use = use
        self._trial = trial
        self._step_each_update = step_each_update
        self._steps = use.scheduler_steps
        self._total = use.done + self._steps
        self._lrs = _shape(trial)  # they may go on past the run's end

    def findings(self) -> Iterator[Finding]:
        """One mistake shows in several ways, so only the one nearest to its cause is reported."""
        if not self._use.updates:
            return
        for check in (self._crash, self._wrong_clock, self._warmup, self._zeros, self._decay):
            findings = list(check())
            if findings:
                yield from findings
                return

    def _schedule_end(self) -> int | None:
        if self._trial.error is not None:
            return self._trial.steps
        return lr_shape.decay_end(self._lrs)

    def _outlasts_trial(self) -> bool:
        """Whether the schedule was still on its way when the trial gave up, well past the run."""
        is_well_past = self._total < _MIN_USED_SHARE * (self._use.done + self._trial.steps)
        return is_well_past and self._schedule_end() is None and lr_shape.may_end_later(self._lrs)

    def _warmup_end(self) -> int:
        """Where the warm-up ends, or 0 without one. After a resume, a rise may be a cycle's."""
        top = lr_shape.warmup_end(self._lrs)
        if not top:
            return 0
        slope = (self._lrs[top] - self._lrs[0]) / top
        began_with_the_run = self._lrs[0] - slope * self._use.done > -_NOTICEABLE * self._lrs[top]
        return top if began_with_the_run else 0

    def _count(self, steps: int) -> str:
        return pluralize(self._use.done + steps, "step")

    def _resize(self) -> Fix:
        note = f"size the schedule for {pluralize(self._total, 'step')}"
        if self._use.start:
            return Fix(note=f"{note}, and see that its saved state does not undo that")
        if self._name in _LENGTH_ARGUMENTS:
            return Fix({_LENGTH_ARGUMENTS[self._name]: self._total})
        return Fix(note=note)

    def _wrong_length(self, length: str, consequence: str) -> Finding:
        message = (
            f"{self._name} lasts {length} but the run makes {self._total:,}, so {consequence}."
        )
        return build_finding("schedule-length", message, self._resize())

    def _crash(self) -> Iterator[Finding]:
        steps = self._trial.steps
        if self._trial.error is not None and steps < self._steps:
            error = type(self._trial.error).__name__
            update = self._use.update_at(steps + 1)
            yield self._wrong_length(self._count(steps), f"it raises {error} at update {update:,}")

    def _wrong_clock(self) -> Iterator[Finding]:
        """A schedule that is written in updates, but stepped once an epoch."""
        if not self._use.steps_seldom:
            return
        done = self._use.done
        updates = self._use.all_updates
        end = self._schedule_end()
        warmup = self._warmup_end()
        change = lr_shape.first_change(self._lrs)
        if end is not None and 0.8 * updates <= done + end <= 1.25 * updates:
            evidence = f"lasts {self._count(end)}"
        elif self._total < done + warmup < updates and warmup < self._trial.steps:
            evidence = f"warms up for {self._count(warmup)}"
        elif self._outlasts_trial() and done + self._trial.steps < updates:
            evidence = f"lasts more than {self._count(self._trial.steps)}"
        elif change and not done and max(self._total, updates // 10) < change < updates:
            evidence = f"first changes the learning rate at step {change:,}"
        else:
            return
        message = (
            f"{self._name} {evidence}, but is stepped only {pluralize(self._total, 'time')} "
            f"in {pluralize(updates, 'update')}."
        )
        yield build_finding("scheduler-clock", message, self._step_each_update)

    def _warmup(self) -> Iterator[Finding]:
        warmup = self._warmup_end()
        if not warmup or warmup < self._steps:
            return
        is_nearly_over = self._lrs[self._steps] > (1 - _NOTICEABLE) * self._lrs[warmup]
        if is_nearly_over and self._use.done + warmup > 2 * self._total:
            return  # it only creeps up on its peak, as 1 - 0.99**n does

        tenth = pluralize(self._total // 10, "step")
        fix = Fix(note=f"shorten the warm-up, for example to {tenth}")
        if self._name == "OneCycleLR":  # its warm-up is a share of its length
            fix = self._resize()
        if self._steps < warmup == self._trial.steps:
            message = (
                f"The warm-up lasts more than {self._count(warmup)} but the run has "
                f"{self._total:,}, so the learning rate never reaches its peak."
            )
            yield build_finding("warmup-exceeds-run", message, fix)
        else:
            yield from checks.warmup_exceeds_run(self._use.done + warmup, self._total, fix)

    def _zeros(self) -> Iterator[Finding]:
        lrs = np.array(self._trial.lrs[: self._steps + 1])
        near_zero = _NEAR_ZERO * self._lrs.max()
        updates_per_lr = self._use.updates_per_lr(len(lrs) - 1)
        is_idle = (lrs <= near_zero) & (updates_per_lr > 0)
        idle_updates = int(updates_per_lr[is_idle].sum())
        is_negative = bool(np.any(is_idle & (lrs < -near_zero)))
        is_long = idle_updates > 2 and checks.is_noticeable(idle_updates, self._use.updates)
        if not (is_negative or is_long):
            return

        state = "negative or zero" if is_negative else "zero, or nearly,"
        idle = f"{idle_updates:,} of {pluralize(self._use.updates, 'update')}"
        waits_for_first_step = is_idle[0] and updates_per_lr[0] == idle_updates
        if self._use.steps_seldom and waits_for_first_step and not self._use.done:
            message = f"{self._name} starts at zero and first steps after {idle}."
            yield build_finding("scheduler-clock", message, self._step_each_update)
            return
        longest_from = _start_of_longest_stretch(is_idle)
        message = (
            f"{self._name}'s learning rate is {state} for {idle}, "
            f"from its step {self._use.done + longest_from:,} of {self._total:,}."
        )
        yield build_finding("schedule-length", message, self._resize())

    def _decay(self) -> Iterator[Finding]:
        if self._trial.steps < self._steps:  # the time ran out, but a climb may show already
            yield from self._climb(lr_shape.decay_end(self._lrs))
            return
        end = self._schedule_end()
        stops_high = f"it ends at the learning rate {self._lrs[self._steps]:.4g}"
        if self._outlasts_trial():
            yield self._wrong_length(f"more than {self._count(self._trial.steps)}", stops_high)
        elif end is not None and self._total < _MIN_USED_SHARE * (self._use.done + end):
            yield self._wrong_length(self._count(end), stops_high)
        else:
            yield from self._climb(end)

    def _climb(self, end: int | None) -> Iterator[Finding]:
        if end is None or end >= self._steps or not lr_shape.mirrors_its_fall(self._lrs, end):
            return
        highest = self._lrs[end : self._steps].max()
        if highest - self._lrs[end] > _NOTICEABLE * self._lrs.max():
            yield self._wrong_length(self._count(end), f"its cosine climbs again, to {highest:.4g}")


def _start_of_longest_stretch(flags: Array) -> int:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    starts = edges[::2]
    return int(starts[np.argmax(edges[1::2] - starts)])
