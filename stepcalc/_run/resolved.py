"""Work out a Run, in a pipeline of stages.

    target -> batches -> end -> optimizer steps -> learning rates -> the user's events

Each stage is a pure function of the run, the stages before it and, after a resume, what the same
stage gave before that resume. So a run with changes goes through the pipeline once for each.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import attrs

from stepcalc._run.batch_schedule import BatchSchedule, resolve_batches, resume_batches
from stepcalc._run.batches import Layout
from stepcalc._run.length import Target, resolve_end, resume_target
from stepcalc._run.lr_schedule import LRInputs, OptimizerLR, resolve_lr, scheduler_rules
from stepcalc._run.optimizer_steps import (
    OptimizerSteps,
    extended_clock,
    optimizer_rules,
    resolve_optimizer_steps,
)
from stepcalc._run.user_events import UserEvents, resolve_user_events
from stepcalc.errors import ConfigError, error_context
from stepcalc.model.cadences import Cadence
from stepcalc.model.data import Batch
from stepcalc.model.run import Change, Run
from stepcalc.planning.clock import Clock
from stepcalc.planning.rates import LRSchedule
from stepcalc.planning.rules import Rule
from stepcalc.points import Number, Points


@attrs.frozen(kw_only=True, eq=False, repr=False)
class ResolvedRun:
    """A whole run as it stands after its last change. It does not refer to the one before.

    Attributes:
        run: The Run, with its changes.
        start: The tick of the last change, or 0.
        target: What the run aims for.
        batches: Its batch sizes, and the batches, updates and epochs that they make.
        steps: When its optimizers step.
        lrs: Each optimizer's learning rate, by name.
        user_events: The events that the user named.
        rules: The sources of all events, in the order in which they fire at one tick.
    """

    run: Run
    start: int
    target: Target
    batches: BatchSchedule
    steps: OptimizerSteps
    lrs: Mapping[str, OptimizerLR]
    user_events: UserEvents
    rules: Sequence[Rule]

    @property
    def layout(self) -> Layout:
        return self.batches.layout

    @property
    def clock(self) -> Clock:
        return self.steps.clock

    @property
    def cadences(self) -> Mapping[str, Cadence]:
        """The latest cadence of each of the user's events."""
        return self.user_events.cadences

    @property
    def events(self) -> Mapping[str, Points]:
        """The ticks of each of the user's events."""
        return self.user_events.ticks

    def batch_at(self, tick: int) -> Batch:
        """The Batch of the update that follows this tick."""
        return self.layout.phase_at(tick).batch

    def lr_schedules(self) -> dict[str, LRSchedule]:
        """The schedule of each optimizer that has a learning rate."""
        return {name: lr.schedule for name, lr in self.lrs.items() if lr.phases}


def resolve_run(run: Run) -> ResolvedRun:
    """Work out a run and all of its changes."""
    target = Target(length=run.length, goal=run.length)
    batches = resolve_batches(run, run.length)
    resolved = _resolve_stages(run, target, batches, change=None, previous=None)
    for change in run.changes:
        resolved = resolve_change(run, change, resolved)
    return resolved


def resolve_change(run: Run, change: Change, previous: ResolvedRun) -> ResolvedRun:
    """Work out one more of the run's changes. All that happened before it stays as it was."""
    clock = previous.clock
    tick = change.at
    if tick > clock.end or clock.updates.latest(tick) != tick:
        raise ConfigError(
            f"Change(at={tick}): that batch is no update of this run; let sc.resume record it."
        )
    target = resume_target(change, previous.target, layout=previous.layout, clock=clock)
    goal_moved = target.goal != previous.target.goal
    batches = resume_batches(
        run, change, previous.batches, length=target.length, goal_moved=goal_moved
    )
    return _resolve_stages(run, target, batches, change=change, previous=previous)


def _resolve_stages(
    run: Run,
    target: Target,
    batches: BatchSchedule,
    *,
    change: Change | None,
    previous: ResolvedRun | None,
) -> ResolvedRun:
    """The stages from the end on, which are the same for a new run and for a change."""
    layout = batches.layout
    start = change.at if change else 0
    previous_steps = previous.steps if previous else None

    data_clock = resolve_end(run, target, layout, start=start, previous=previous_steps)
    steps = resolve_optimizer_steps(
        run, layout, data_clock, horizon=data_clock.end, start=start, previous=previous_steps
    )
    steps.clock.validate_range()

    lrs = _resolve_lrs(run, layout, steps, change=change, previous=previous)
    user_events = resolve_user_events(
        change.events if change else run.events,
        steps.compiler,
        previous.user_events if previous else None,
    )
    return ResolvedRun(
        run=run,
        start=start,
        target=target,
        batches=batches,
        steps=steps,
        lrs=lrs,
        user_events=user_events,
        rules=tuple(_rules_in_order(run, steps, lrs=lrs, user_events=user_events)),
    )


def _resolve_lrs(
    run: Run,
    layout: Layout,
    steps: OptimizerSteps,
    *,
    change: Change | None,
    previous: ResolvedRun | None,
) -> dict[str, OptimizerLR]:
    def extend_clock(unit: str, value: Number) -> Clock:
        return extended_clock(
            run,
            layout,
            unit=unit,
            value=value,
            end=steps.clock.end,
            start=steps.compiler.point.tick,
            previous=previous.steps if previous else None,
        )

    run_end = steps.clock.position(steps.clock.end)
    lrs = {}
    for optimizer in run.optimizers:
        name = optimizer.name
        inputs = LRInputs(
            optimizer=optimizer,
            steps=steps,
            run_end=run_end,
            extend_clock=extend_clock,
            previous=previous.lrs[name] if previous else None,
        )
        new_lr = change.lr.get(name) if change else optimizer.lr
        with error_context(f"the lr or swa of Optimizer({name!r})"):
            lrs[name] = resolve_lr(inputs, new_lr)
    return lrs


def _rules_in_order(
    run: Run, steps: OptimizerSteps, *, lrs: Mapping[str, OptimizerLR], user_events: UserEvents
) -> Iterator[Rule]:
    clock = steps.clock
    global_step = clock.counter("steps")
    yield from optimizer_rules(run, steps)
    yield from scheduler_rules(list(lrs.values()), global_step)
    if clock.epochs:
        yield Rule("epoch_end", clock.epochs.ends, label=global_step)
    for name, ticks in user_events.ticks.items():
        yield Rule(name, ticks, label=global_step)
