"""The stage that finds an optimizer's learning rate: its scheduler, any later ones, and SWA."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction

import attrs

from stepcalc._run.cadence_state import CadenceState, find_moment
from stepcalc._run.lr_curves import (
    ResolvedCurve,
    UnitConverter,
    decay,
    endless_curve,
    resolve_curve,
)
from stepcalc._run.lr_stretch import EndMover
from stepcalc._run.optimizer_steps import OptimizerSteps, step_unit
from stepcalc._run.triggers import continue_ticks
from stepcalc.amounts import Amount, share
from stepcalc.errors import ConfigError
from stepcalc.model.cadences import Cadence, Every
from stepcalc.model.curves import Curve
from stepcalc.model.event_names import scheduler_event
from stepcalc.model.optimizers import SWA, Optimizer, Scheduler
from stepcalc.planning.clock import Clock, Position
from stepcalc.planning.rates import LRPhase, LRSchedule, Segment, rescaled
from stepcalc.planning.rules import Rule
from stepcalc.points import ALL, NEVER, NOTHING, Number, Points, only, pick

SWA_SCHEDULER = "swa_scheduler"
SWA_AVERAGE = "swa_average"
SWA_BATCH_NORM = "swa_batch_norm"

_WHOLE_RUN = share(1)


@attrs.frozen(kw_only=True, repr=False)
class SchedulerPhase:
    """The part of a run in which one curve, or one fixed value, sets the learning rate.

    Attributes:
        start: The tick from which it applies.
        source: What the user gave.
        event: The event at which the learning rate is read from the curve.
        axis: The unit that the curve runs on, or "" for the number of those events.
        curve: The curve, in values of that axis.
        ends_with_run: Whether the curve moves with the run's end.
    """

    start: int
    source: float | Scheduler
    event: str
    axis: str
    curve: ResolvedCurve
    ends_with_run: bool = False

    @property
    def scheduler(self) -> Scheduler:
        """The source, where it is known not to be a fixed value."""
        assert isinstance(self.source, Scheduler)
        return self.source


@attrs.frozen(kw_only=True, eq=False, repr=False)
class OptimizerLR:
    """One optimizer's learning rate over the whole run.

    Attributes:
        optimizer: The optimizer, as the Run has it.
        source: The learning rate or scheduler that it was given last, SWA's apart.
        phases: What sets the learning rate, in order. Empty if it has none.
        schedule: The learning rate in the form that a Plan looks it up in.
        has_scheduler: Whether it has ever had a scheduler, SWA's apart.
        run_end: Where the run ends.
        ticks: The ticks of its scheduler's event and of its SWA events, by name.
        states: What a resume needs of those that have a cadence of their own, by name.
        swa_start: The tick at which SWA takes over, or NEVER.
        swa_cadence: When SWA averages the weights, or None without SWA.
    """

    optimizer: Optimizer
    source: float | Scheduler | None
    phases: tuple[SchedulerPhase, ...]
    schedule: LRSchedule
    has_scheduler: bool
    run_end: Position
    ticks: Mapping[str, Points]
    states: Mapping[str, CadenceState]
    swa_start: int
    swa_cadence: Cadence | None = None


@attrs.frozen(kw_only=True, eq=False, repr=False)
class LRInputs:
    """What one optimizer's learning rate is worked out from.

    Attributes:
        optimizer: The optimizer.
        steps: The stage before this one.
        run_end: Where the run ends.
        extend_clock: Gives a clock that reaches some value of some unit after the run's end.
        previous: The learning rate before the resume, or None for a new run.
    """

    optimizer: Optimizer
    steps: OptimizerSteps
    run_end: Position
    extend_clock: Callable[[str, Number], Clock]
    previous: OptimizerLR | None

    @property
    def start(self) -> int:
        return self.steps.compiler.point.tick

    @property
    def swa_has_begun(self) -> bool:
        return self.previous is not None and self.previous.swa_start <= self.start

    def converter(self, unit: str | None, start_tick: int) -> UnitConverter:
        """For a curve that starts at this tick, on this unit or else on the optimizer's steps."""
        clock = self.steps.clock
        axis = clock.unit(unit or step_unit(self.optimizer.name))
        return UnitConverter(
            clock=clock,
            extend_clock=self.extend_clock,
            axis=axis,
            start_tick=start_tick,
            start=clock.value_at(axis, start_tick),
        )

    def optimizer_ticks(self) -> Points:
        """The ticks after the resume point at which the optimizer steps, each once."""
        update_numbers = self.steps.update_numbers[self.optimizer.name]
        return pick(self.steps.clock.updates, update_numbers).within(self.start)

    def compile(
        self, event: str, cadence: Cadence, *, is_new: bool = False
    ) -> tuple[Points, CadenceState]:
        state = None
        if self.previous and not is_new:
            state = self.previous.states[event]
        triggers = self.steps.compiler.compile(cadence, state)
        triggers.validate_countable(event)
        return triggers.ticks, triggers.state

    def with_past(self, event: str, ticks: Points) -> Points:
        """An event's ticks over the whole run, given those from the resume point on."""
        if not self.previous:
            return ticks
        return continue_ticks(self.previous.ticks[event], ticks, self.start)


def resolve_lr(inputs: LRInputs, new_lr: float | Scheduler | None) -> OptimizerLR:
    """`new_lr` is the learning rate of a new run, or one that a resume brings in."""
    lr = _resolve_scheduler(inputs, new_lr)
    swa = inputs.optimizer.swa
    if swa:
        lr = _add_swa_events(lr, swa, inputs)
    if not lr.phases:
        return lr
    lr = _schedule_last_phase(lr, inputs)
    if swa and not inputs.swa_has_begun and lr.swa_start <= inputs.steps.clock.end:
        phases = (*lr.phases, _swa_phase(lr, swa, inputs))
        lr = _schedule_last_phase(attrs.evolve(lr, phases=phases), inputs)
    return lr


def _resolve_scheduler(inputs: LRInputs, new_lr: float | Scheduler | None) -> OptimizerLR:
    """The phases and the scheduler's steps. The schedule is still that before the resume."""
    optimizer = inputs.optimizer
    previous = inputs.previous
    event = scheduler_event(optimizer.name)
    swa_start = _swa_start(inputs)
    if inputs.swa_has_begun and new_lr is not None:
        raise ConfigError(
            f"SWA sets the learning rate of {optimizer.name!r} from batch {swa_start}; "
            "leave lr out."
        )

    phases = previous.phases if previous else ()
    if phases and phases[-1].event != event and not inputs.swa_has_begun:
        phases = phases[:-1]  # until then, SWA's phase is worked out afresh
    run_end = inputs.run_end
    source = new_lr
    if new_lr is not None:
        phases += (_new_phase(new_lr, inputs, event=event, start=inputs.start),)
    elif previous:
        source = previous.source
        if phases:
            moved = _follow_run_end(phases[-1], inputs, has_moved=run_end != previous.run_end)
            phases = (*phases[:-1], moved)

    states = {}
    if not isinstance(source, Scheduler):
        ticks = NOTHING
    elif source.every:
        is_new = new_lr is not None
        ticks, states[event] = inputs.compile(event, source.every, is_new=is_new)
    else:
        ticks = inputs.optimizer_ticks()
    had_scheduler = previous is not None and previous.has_scheduler
    return OptimizerLR(
        optimizer=optimizer,
        source=source,
        phases=phases,
        schedule=previous.schedule if previous else LRSchedule(ALL, []),
        has_scheduler=had_scheduler or isinstance(source, Scheduler),
        run_end=run_end,
        ticks={event: inputs.with_past(event, ticks.within(-1, swa_start))},
        states=states,
        swa_start=swa_start,
    )


def _new_phase(
    source: float | Scheduler, inputs: LRInputs, *, event: str, start: int
) -> SchedulerPhase:
    if isinstance(source, Scheduler):
        converter = inputs.converter(source.curve.on, start)
        axis = converter.axis
        curve = resolve_curve(source.curve, converter)
        ends_with_run = _ends_with_run(source, curve, converter)
    else:
        axis = step_unit(inputs.optimizer.name)
        curve = endless_curve([Segment(0, source)])
        ends_with_run = False
    return SchedulerPhase(
        start=start, source=source, event=event, axis=axis, curve=curve, ends_with_run=ends_with_run
    )


def _ends_with_run(scheduler: Scheduler, curve: ResolvedCurve, converter: UnitConverter) -> bool:
    """Whether it says so, even if a chain's first curves outlast the run, or has that length."""
    return always_ends_with_run(scheduler.curve) or curve.end == converter.run_end


def always_ends_with_run(curve: Curve) -> bool:
    if curve.until is None:
        # A chain's endless last curve takes what is left of the run, and milestones move with it.
        return len(curve.parts) > 1 or curve.kind == "multi_step"
    return curve.until == _WHOLE_RUN


def _follow_run_end(phase: SchedulerPhase, inputs: LRInputs, *, has_moved: bool) -> SchedulerPhase:
    """Move a curve that ended with the run, if it would also end with a run like the new one."""
    if not phase.ends_with_run:
        return phase
    curve = phase.scheduler.curve
    converter = inputs.converter(phase.axis, phase.start)
    if not always_ends_with_run(curve) and resolve_curve(curve, converter).end != converter.run_end:
        return attrs.evolve(phase, ends_with_run=False)
    if not has_moved:
        return phase
    now = converter.clock.value_at(phase.axis, inputs.start)
    mover = EndMover(curves=curve.parts, converter=converter, now=now)
    return attrs.evolve(phase, curve=mover.move(phase.curve))


# The form that a Plan looks a learning rate up in.


def _schedule_last_phase(lr: OptimizerLR, inputs: LRInputs) -> OptimizerLR:
    """Add the last phase to the schedule, from the resume on. The past is there already."""
    clock = inputs.steps.clock
    phase = lr.phases[-1]
    ticks = lr.ticks[phase.event]
    begin = max(phase.start, inputs.start)
    lr_phases = []
    if begin > phase.start and not ticks.has(begin):
        # The learning rate holds until the scheduler's next step.
        lr_phases.append(LRPhase(begin, [Segment(0, lr.schedule.lr_at(begin))]))
        begin = ticks.first_tick_at(ticks.count(begin) + 1)
    if begin <= clock.end:
        lr_phases.append(_lr_phase(lr, clock, begin))
    if begin > 0 and not lr.schedule.phases:
        # A resume gave the first learning rate. Its formula means nothing before that.
        lr_phases.insert(0, LRPhase(0, [Segment(0, lr_phases[0].lr_at(begin))]))
    steps = clock.counter(step_unit(lr.optimizer.name))
    return attrs.evolve(lr, schedule=lr.schedule.followed_by(steps, lr_phases))


def _lr_phase(lr: OptimizerLR, clock: Clock, begin: int) -> LRPhase:
    phase = lr.phases[-1]
    ticks = lr.ticks[phase.event]
    segments = phase.curve.segments
    if not phase.axis:
        return LRPhase(begin, segments, axis=ticks, ticks=ticks)
    if phase.axis == "epochs":
        return LRPhase(begin, _epochs_to_ticks(segments, clock, begin), axis=ALL, ticks=ticks)

    if isinstance(phase.source, Scheduler):
        follows_optimizer = phase.source.every is None
    else:
        follows_optimizer = phase.event != SWA_SCHEDULER
    in_step = 0
    if follows_optimizer and phase.axis == step_unit(lr.optimizer.name):
        in_step = lr.optimizer.repeats  # then lookups need only the step's number
    return LRPhase(begin, segments, axis=clock.counter(phase.axis), ticks=ticks, in_step=in_step)


def _epochs_to_ticks(segments: Sequence[Segment], clock: Clock, begin: int) -> list[Segment]:
    """Move a curve from epochs to ticks, because an axis must count in whole numbers."""
    assert clock.epochs
    on_ticks = []
    for tick, epochs_done, batches_per_epoch in clock.epochs.lines(begin, clock.end):
        on_ticks += rescaled(segments, old=epochs_done, new=tick, factor=batches_per_epoch)
    return on_ticks


# Stochastic weight averaging.


def _swa_start(inputs: LRInputs) -> int:
    swa = inputs.optimizer.swa
    if not swa:
        return NEVER
    previous_tick = inputs.previous.swa_start if inputs.previous else None
    return find_moment(swa.start, inputs.steps.compiler.point, previous_tick)


def _add_swa_events(lr: OptimizerLR, swa: SWA, inputs: LRInputs) -> OptimizerLR:
    clock = inputs.steps.clock
    if inputs.swa_has_begun:
        assert inputs.previous and inputs.previous.swa_cadence
        cadence = inputs.previous.swa_cadence
    else:
        cadence = _averaging_cadence(swa, clock, lr.swa_start)

    states = dict(lr.states)
    averages, states[SWA_AVERAGE] = inputs.compile(SWA_AVERAGE, cadence)
    if not isinstance(swa.lr, Scheduler):
        scheduler_steps = averages
    elif swa.lr.every:
        scheduler_steps, states[SWA_SCHEDULER] = inputs.compile(SWA_SCHEDULER, swa.lr.every)
    else:
        scheduler_steps = inputs.optimizer_ticks()

    ticks = dict(lr.ticks)
    ticks[SWA_SCHEDULER] = inputs.with_past(SWA_SCHEDULER, scheduler_steps.within(lr.swa_start))
    ticks[SWA_AVERAGE] = inputs.with_past(SWA_AVERAGE, averages.within(lr.swa_start))
    if swa.batch_norm:
        closing_pass = NOTHING
        if ticks[SWA_AVERAGE].count(clock.end):  # else there are no averaged weights
            closing_pass = only(clock.end)
        ticks[SWA_BATCH_NORM] = inputs.with_past(SWA_BATCH_NORM, closing_pass)
    return attrs.evolve(lr, ticks=ticks, states=states, swa_cadence=cadence)


def _averaging_cadence(swa: SWA, clock: Clock, swa_start: int) -> Cadence:
    """An amount counts from SWA's start, but whole epochs fall on epoch ends."""
    if isinstance(swa.every, Cadence):
        return swa.every
    unit, interval = clock.absolute(swa.every)
    if swa_start > clock.end or interval == 0:
        return Every(swa.every)
    start = clock.value_at(unit, swa_start)
    if unit == "epochs" and interval.denominator == 1:
        start = math.floor(start)
    return Every(Amount(interval, unit), start=Amount(start + interval, unit))


def _swa_phase(lr: OptimizerLR, swa: SWA, inputs: LRInputs) -> SchedulerPhase:
    if isinstance(swa.lr, Scheduler):
        return _new_phase(swa.lr, inputs, event=SWA_SCHEDULER, start=lr.swa_start)

    # As torch's SWALR does: anneal from the current learning rate to SWA's.
    current_lr = lr.schedule.lr_at(lr.swa_start)
    start: Number
    end: Number
    every = swa.every
    anneal = swa.anneal
    if isinstance(every, Amount) and every.unit == anneal.unit and every.share == anneal.share:
        axis = ""  # count the scheduler's own steps, so that they are equal
        start = 0
        end = Fraction(anneal.value, every.value)
    else:
        converter = inputs.converter(anneal.unit, lr.swa_start)
        axis = converter.axis
        start = converter.start
        end = converter.after_start(anneal)
    segments = decay(start, end, from_lr=current_lr, to_lr=swa.lr, shape=swa.shape)
    return SchedulerPhase(
        start=lr.swa_start,
        source=swa.lr,
        event=SWA_SCHEDULER,
        axis=axis,
        curve=endless_curve(segments, start=start),
    )


# Events.


def scheduler_rules(lrs: Sequence[OptimizerLR], global_step: Points) -> Iterator[Rule]:
    """The events of every scheduler and then those of SWA. A scheduler numbers its own steps."""
    for lr in lrs:
        event = scheduler_event(lr.optimizer.name)
        if lr.has_scheduler:
            yield Rule(event, lr.ticks[event], label=NOTHING, counts_itself=True)
    for lr in lrs:
        swa = lr.optimizer.swa
        if swa:
            yield Rule(SWA_SCHEDULER, lr.ticks[SWA_SCHEDULER], label=NOTHING, counts_itself=True)
            yield Rule(SWA_AVERAGE, lr.ticks[SWA_AVERAGE], label=global_step)
            if swa.batch_norm:
                yield Rule(SWA_BATCH_NORM, lr.ticks[SWA_BATCH_NORM], label=global_step)
