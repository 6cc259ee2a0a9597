"""The rows of a Run's table, and the derivation that `plan.explain()` gives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import TypeVar

from stepcalc._run.batches import DataPosition
from stepcalc._run.lr_schedule import SWA_SCHEDULER, SchedulerPhase
from stepcalc._run.phases import Phase, load_samples, real_samples, samples_per_replica
from stepcalc._run.resolved import ResolvedRun
from stepcalc.model.curves import typed_settings
from stepcalc.model.data import Data
from stepcalc.model.event_names import optimizer_event
from stepcalc.model.optimizers import Scheduler
from stepcalc.model.run import Change, Run, changes_batch, counted_optimizers
from stepcalc.model.sizes import describe_size
from stepcalc.planning.formatting import format_batch, format_division, format_number, format_totals
from stepcalc.planning.origin import Row
from stepcalc.planning.plan import Plan
from stepcalc.points import Number
from stepcalc.tables import pluralize

_Item = TypeVar("_Item")

_MAX_LISTED = 4  # phases, resumes or schedulers


def phases_run(resolved: ResolvedRun, after: int = 0) -> list[Phase]:
    """The phases that run a batch after this tick. If none does, the one that is in force."""
    ranges = resolved.layout.phase_ranges(after, resolved.clock.end)
    phases = [phase for phase, start, stop in ranges if start < stop]
    return phases or [resolved.layout.phase_at(after)]


def update_reaching(resolved: ResolvedRun, phase: SchedulerPhase, value: Number) -> int | None:
    """The update at which a curve's axis reaches a value, or None if the run ends first."""
    if not phase.axis:
        return None
    clock = resolved.clock
    tick = clock.tick(phase.axis, value)
    return clock.updates.count(tick) if tick <= clock.end else None


# The table.


def table_rows(resolved: ResolvedRun, plan: Plan) -> Iterator[Row]:
    """What the plan has ahead of it. If its batch changes, every plan's table lists the phases."""
    start = plan.start.batches
    phases = phases_run(resolved, after=start)
    epochs = [phase.full_epoch for phase in phases if phase.full_epoch]
    if epochs:
        updates = _format_range([_updates_per_epoch(phase) for phase in phases])
        batches = _format_range([epoch.batches for epoch in epochs])
        yield "per epoch", f"{updates} updates, {batches} batches"

    batch = phases[0].batch
    if all(phase.batch == batch for phase in phases):
        yield "global batch", format_batch(batch)

    if resolved.run.data.samples:
        padded, dropped = resolved.layout.padded_and_dropped(resolved.clock.end)
        padded_before, dropped_before = resolved.layout.padded_and_dropped(start)
        waste = f"{padded - padded_before:,} padded, {dropped - dropped_before:,} dropped"
        yield "samples", f"{waste} from here on" if start else f"{waste} in all"
    yield from _warmup_rows(resolved, plan)


def _warmup_rows(resolved: ResolvedRun, plan: Plan) -> Iterator[Row]:
    start = plan.start
    for name, lr in resolved.lrs.items():
        begun = [phase for phase in lr.phases if phase.start <= start.batches]
        if not begun or not begun[-1].curve.warmup_end:
            continue
        phase = begun[-1]
        label = f"warm-up of {name}" if len(resolved.lrs) > 1 else "warm-up"
        update = update_reaching(resolved, phase, phase.curve.warmup_end)
        if update is None:
            yield label, "longer than the run"
        elif not start.batches:
            yield label, pluralize(update, "update")
        elif update > start.updates:
            yield label, f"{pluralize(update - start.updates, 'more update')}, to update {update:,}"


def _updates_per_epoch(phase: Phase) -> Number:
    assert phase.full_epoch
    windows = Fraction(phase.full_epoch.batches, phase.batch.accumulation)
    return windows if phase.data.leftover == "carry" else math.ceil(windows)


def _format_range(numbers: Sequence[Number]) -> str:
    lowest = format_number(min(numbers))
    highest = format_number(max(numbers))
    if lowest == highest:
        return lowest
    return f"{lowest} to {highest}"


# The derivation.


def explanation_rows(resolved: ResolvedRun, plan: Plan) -> Iterator[Row]:
    yield "data", _describe_data(resolved.run.data)
    yield from _phase_rows(resolved)
    yield from _resume_rows(resolved)
    yield "length", _describe_length(resolved)
    yield "total", format_totals(plan.end)
    yield "global_step", _describe_global_step(resolved.run, plan)
    yield from _optimizer_rows(resolved, plan)
    for name, cadence in resolved.cadences.items():
        yield name, f"{cadence!r}: {plan.events[name]}"


def _abridge(items: Sequence[_Item]) -> Sequence[_Item | None]:
    """The items, with one None for those in the middle if there are too many to read."""
    if len(items) <= _MAX_LISTED:
        return items
    return [*items[: _MAX_LISTED - 1], None, items[-1]]


def _describe_data(data: Data) -> str:
    if data.samples:
        return describe_size(data.samples)
    if data.epoch:
        return f"an endless stream, with a nominal epoch of {data.epoch}"
    return "an endless stream"


def _phase_rows(resolved: ResolvedRun) -> Iterator[Row]:
    phases = phases_run(resolved)
    if len(phases) == 1:
        yield "batch", str(phases[0].batch)
        yield from _epoch_rows(phases[0])
        return

    listed = _phases_to_list(phases, end=resolved.clock.end)
    for is_listed, neighbours in itertools.groupby(phases, key=lambda phase: phase in listed):
        if not is_listed:
            yield "", f"… {pluralize(len(list(neighbours)), 'more phase')}"
            continue
        for phase in neighbours:
            yield "batch", f"from update {phase.counts_before['updates']:,}: {phase.batch}"
            yield from _epoch_rows(phase)


def _phases_to_list(phases: Sequence[Phase], *, end: int) -> list[Phase]:
    """The first, the last, and the longest of the others."""
    stops = [*(phase.at for phase in phases[1:]), end]
    samples = {phase: phase.rise("samples", phase.at, stop) for phase, stop in zip(phases, stops)}
    longest_first = sorted(phases[1:-1], key=lambda phase: -samples[phase])
    return [phases[0], phases[-1], *longest_first[: _MAX_LISTED - 2]]


def _epoch_rows(phase: Phase) -> Iterator[Row]:
    data = phase.data
    epoch = phase.full_epoch
    if not epoch:
        return
    if not data.samples:
        yield "  batches", f"{epoch.batches:,} an epoch, for {data.epoch}"
        yield "  updates", _derive_updates(phase, epoch.batches)
        return

    batch = phase.batch
    size = phase.dataset_size
    if phase.dataset_tokens:
        cause = "only whole sequences count"
        division = format_division(phase.dataset_tokens, phase.sample_size, size, "samples", cause)
        yield "  dataset", division

    per_replica = samples_per_replica(data, batch, size)
    cause = f"shards={data.shards!r}"
    division = format_division(size, batch.replicas, per_replica, "samples", cause)
    yield "  per replica", division

    batches = load_samples(data, batch, size).batches
    cause = f"last_batch={data.last_batch!r}"
    yield "  batches", format_division(per_replica, batch.micro, batches, "an epoch", cause)
    yield "  updates", _derive_updates(phase, batches)

    dropped = size - real_samples(epoch)
    if epoch.padded or dropped:
        waste = f"{epoch.padded:,} padded, {dropped:,} dropped"
        yield "  samples", f"{epoch.samples:,} an epoch: {waste}"


def _derive_updates(phase: Phase, batches: int) -> str:
    accumulation = phase.batch.accumulation
    updates = _updates_per_epoch(phase)
    cause = f"leftover={phase.data.leftover!r}"
    if updates.denominator == 1:
        return format_division(batches, accumulation, int(updates), "an epoch", cause)
    division = f"{batches:,} / {accumulation:,} = {format_number(updates)}"
    return f"{division} an epoch on average ({cause})"


def _resume_rows(resolved: ResolvedRun) -> Iterator[Row]:
    for change in _abridge(resolved.run.changes):
        if change is None:
            yield "resumed", "…"
        else:
            update = resolved.clock.updates.count(change.at)
            yield "resumed", f"after update {update:,}, with {_describe_change(change)}"


def _describe_change(change: Change) -> str:
    parts = []
    if changes_batch(change):
        batch = pluralize(change.replicas, "replica") if change.replicas else "a new batch"
        parts.append(batch if change.length else f"{batch} (keeping the {change.keep})")
    if change.length:
        parts.append(f"a length of {change.length}")
    parts += [f"a new learning rate for {name}" for name in change.lr]
    parts += [f"a new cadence for {name}" for name in change.events]
    return " and ".join(parts) or "no change"


def _describe_length(resolved: ResolvedRun) -> str:
    goal = resolved.target.goal
    clock = resolved.clock
    rounding = f"rounding={resolved.run.rounding!r}"
    flush = ""
    if clock.end and not resolved.layout.counters["updates"].has(clock.end):
        flush = ", which closes a short last window"

    if isinstance(goal, DataPosition):
        place = f"{goal.offset:,} {resolved.layout.data_unit}"
        if resolved.run.data.samples:
            place += f" into epoch {goal.epoch:,}"
        return f"to the same place in the data, {place} ({rounding}){flush}"

    unit = clock.unit(goal.unit)
    reached = clock.value_at(unit, clock.end)
    if reached == goal.value:
        return f"{goal}{flush}"
    return f"{goal} falls between two updates: {rounding} ends at {format_number(reached)} {unit}"


def _describe_global_step(run: Run, plan: Plan) -> str:
    steps = plan.end.steps
    terms = [f"{steps[name]:,} of {name}" for name in counted_optimizers(run)]
    derivation = " + ".join(terms) or "one for each update"
    return f"{plan.end.global_step:,}: {derivation}"


def _optimizer_rows(resolved: ResolvedRun, plan: Plan) -> Iterator[Row]:
    for name, lr in resolved.lrs.items():
        steps = plan.end.steps[name]
        if len(resolved.lrs) > 1 or steps != plan.end.updates:
            frequency = f"{lr.optimizer.every!r} x {lr.optimizer.repeats}"
            yield optimizer_event(name), f"{frequency}: {pluralize(steps, 'step')}"
        for phase in _abridge(lr.phases):
            if phase is None:
                yield "", "…"
            else:
                yield from _scheduler_rows(resolved, phase)


def _scheduler_rows(resolved: ResolvedRun, phase: SchedulerPhase) -> Iterator[Row]:
    clock = resolved.clock
    since = ""
    if phase.start:
        since = f"from update {clock.updates.count(phase.start):,}, "

    source = phase.source
    if not isinstance(source, Scheduler):
        if phase.event == SWA_SCHEDULER:
            yield phase.event, f"{since}annealed to {source}"
        else:
            yield phase.event, f"{since}a fixed learning rate of {source}"
        return

    cadence = source.every or "with its optimizer"
    yield phase.event, f"{since}{source.curve!r}, stepping {cadence}"
    curve = phase.curve
    if curve.warmup_end > clock.value_at(phase.axis, phase.start):
        end = f"{format_number(curve.warmup_end)} {phase.axis}"
        yield "  warm-up", f"ends at {end}{_warmup_rounding(resolved, phase)}"
    if curve.end is not None:
        yield "  curve", f"ends at {format_number(curve.end)} {phase.axis}"


def _warmup_rounding(resolved: ResolvedRun, phase: SchedulerPhase) -> str:
    """Why the warm-up of a new run is longer than it was written, or nothing if it is not."""
    warmup = typed_settings(phase.scheduler.curve.parts[0]).get("warmup")
    if not warmup or phase.start or resolved.start:
        return ""
    clock = resolved.clock
    unit, size = clock.absolute(warmup)
    is_converted = warmup.share or unit != phase.axis
    end_tick = min(clock.end, clock.tick(unit, size))
    reached = clock.value_at(unit, end_tick)
    if is_converted and size < reached:
        return f" ({warmup} is {format_number(size)} {unit}, rounded up to a whole update)"
    return ""
