"""A Run's working in words."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, TypeVar

from stepcalc._run.batches import Phase, shard_of
from stepcalc._run.lr_schedule import Term
from stepcalc._run.resolved import ResolvedRun
from stepcalc.amounts import Amount
from stepcalc.model.optimizers import Scheduler
from stepcalc.model.run import Change, counted_optimizers
from stepcalc.planning.formatting import format_division, format_number, format_totals
from stepcalc.planning.origin import Row
from stepcalc.points import NEVER, Number
from stepcalc.tables import pluralize

if TYPE_CHECKING:
    from stepcalc.planning.plan import Plan

T = TypeVar("T")


def phases_run(resolved: ResolvedRun) -> list[tuple[Phase, int]]:
    """Each phase that runs a batch, with the tick where it stops; or the first, if the run is empty."""
    stretches = [
        (phase, high)
        for phase, low, high in resolved.layout.stretches(0, resolved.clock.end)
        if low < high
    ]
    return stretches or [(resolved.layout.phase_at(0), 0)]


def update_reaching(resolved: ResolvedRun, term: Term, reading: Number) -> int | None:
    """The update at which a curve's axis reaches a reading, or None if the run ends first."""
    tick = resolved.clock.tick(term.axis, reading) if term.axis else NEVER
    return resolved.clock.updates.count(tick) if tick <= resolved.clock.end else None


def _updates_an_epoch(phase: Phase) -> Number:
    assert phase.body
    windows = Fraction(phase.body.batches, phase.batch.accumulation)
    return windows if phase.data.leftover == "carry" else math.ceil(windows)


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def facts(resolved: ResolvedRun) -> Iterator[Row]:
    phases = [phase for phase, _ in phases_run(resolved)]
    first, last = phases[0], phases[-1]
    if first.body and last.body:
        updates = _span(*(format_number(_updates_an_epoch(phase)) for phase in (first, last)))
        yield (
            "per epoch",
            f"{updates} updates, {_span(f'{first.body.batches:,}', f'{last.body.batches:,}')} batches",
        )
    if len({phase.batch for phase in phases}) == 1:
        yield "global batch", str(last.batch)
    else:
        yield (
            "global batch",
            f"{first.batch.global_size:,} to {last.batch.global_size:,} samples in {len(phases):,} phases",
        )
    if resolved.run.data.samples:
        yield (
            "samples",
            "{:,} padded, {:,} dropped in all".format(*resolved.layout.waste(resolved.clock.end)),
        )
    for name, schedule in resolved.schedules.items():
        for term in schedule.terms[:1]:
            if term.shape.warm:
                update = update_reaching(resolved, term, term.shape.warm)
                label = f"warm-up of {name}" if len(resolved.schedules) > 1 else "warm-up"
                yield (
                    label,
                    "longer than the run" if update is None else pluralize(update, "update"),
                )


def _ends(items: Sequence[T], most: int) -> Sequence[T | None]:
    """The items, with None for those in the middle if there are too many to read."""
    return items if len(items) <= most else [*items[: most - 1], None, items[-1]]


def working(resolved: ResolvedRun, plan: Plan) -> Iterator[Row]:
    run, clock, phases = resolved.run, resolved.clock, phases_run(resolved)
    nominal = f", with a nominal epoch of {run.data.epoch}" if run.data.epoch else ""
    yield (
        "data",
        pluralize(run.data.samples, "sample")
        if run.data.samples
        else f"an endless stream{nominal}",
    )
    for item in _ends(phases, 4):
        if item is None:
            yield "", f"… {len(phases) - 4:,} more phases"
            continue
        since = f"from update {item[0].opening['updates']:,}: " if len(phases) > 1 else ""
        yield "batch", f"{since}{item[0].batch}"
        yield from _epoch(item[0])
    for change in _ends(plan.run.changes if plan.run else (), 4):
        yield (
            "resumed",
            f"after update {clock.updates.count(change.at):,}, {_changed(change)}"
            if change
            else "…",
        )
    yield "length", _length(resolved)
    yield "total", format_totals(plan.end)
    names = counted_optimizers(run)
    sum_of = " + ".join(f"{plan.end.steps[name]:,} of {name}" for name in names)
    yield "global_step", f"{plan.end.global_step:,}: {sum_of or 'one for each update'}"
    for name, schedule in resolved.schedules.items():
        optimizer = schedule.optimizer
        if len(resolved.schedules) > 1 or plan.end.steps[name] != plan.end.updates:
            yield (
                f"optimizer/{name}",
                f"{optimizer.every!r} x {optimizer.repeats}: {pluralize(plan.end.steps[name], 'step')}",
            )
        for term in _ends(schedule.terms, 4):
            yield from _term(resolved, term) if term else [("", "…")]
    for name, cadence in resolved.cadences.items():
        yield name, f"{cadence!r}: {plan.events[name]}"


def _epoch(phase: Phase) -> Iterator[Row]:
    data, batch, body = phase.data, phase.batch, phase.body
    if not body:
        return
    batches = body.batches
    if data.samples:
        each, batches = shard_of(data, batch, data.samples)
        yield (
            "  per replica",
            format_division(
                data.samples, batch.replicas, each, "samples", f"shards={data.shards!r}"
            ),
        )
        yield (
            "  batches",
            format_division(
                each, batch.micro, batches, "an epoch", f"last_batch={data.last_batch!r}"
            ),
        )
    else:
        yield "  batches", f"{batches:,} an epoch, for {data.epoch}"
    updates, cause = _updates_an_epoch(phase), f"leftover={data.leftover!r}"
    if updates.denominator == 1:
        yield (
            "  updates",
            format_division(batches, batch.accumulation, int(updates), "an epoch", cause),
        )
    else:
        yield (
            "  updates",
            f"{batches:,} / {batch.accumulation:,} = {format_number(updates)} an epoch on average ({cause})",
        )
    if data.samples and (body.samples != body.real or body.real != data.samples):
        yield (
            "  samples",
            f"{body.samples:,} an epoch: {body.samples - body.real:,} padded, {data.samples - body.real:,} dropped",
        )


def _changed(change: Change) -> str:
    kept = "" if change.length else f" (keeping the {change.keep})"
    parts = [f"a new batch{kept}"] if change.batch else []
    parts += [f"a length of {change.length}"] * bool(change.length) + [
        f"a new rate for {name}" for name in change.lr
    ]
    parts += [f"a new cadence for {name}" for name in change.events]
    return "with " + " and ".join(parts or ["no change"])


def _length(resolved: ResolvedRun) -> str:
    goal, clock = resolved.goal, resolved.clock
    flushed = clock.end and not resolved.layout.counters["updates"].has(clock.end)
    flush = ", which closes a short last window" if flushed else ""
    if not isinstance(goal, Amount):
        place = f"{goal.offset:,} samples" + (
            f" into epoch {goal.epoch:,}" if resolved.run.data.samples else ""
        )
        return f"to the same place in the data, {place} (rounding={resolved.run.rounding!r}){flush}"
    unit = clock.unit(goal.unit)
    reading = clock.value_at(unit, clock.end)
    if reading == goal.value:
        return f"{goal}{flush}"
    return f"{goal} falls between two updates: rounding={resolved.run.rounding!r} ends at {format_number(reading)} {unit}"


def _term(resolved: ResolvedRun, term: Term) -> Iterator[Row]:
    clock, shape = resolved.clock, term.shape
    since = f"from update {clock.updates.count(term.begin):,}, " if term.begin else ""
    if not isinstance(term.source, Scheduler):
        yield (
            term.event,
            f"{since}{'annealed to' if term.event == 'swa_scheduler' else 'a fixed rate of'} {term.source}",
        )
        return
    curve = term.source.curve
    yield term.event, f"{since}{curve!r}, stepping {term.source.every or 'with its optimizer'}"
    if shape.warm > clock.value_at(term.axis, term.begin):
        given, cause = curve.parts[0].settings.get("warmup"), ""
        if given and not term.begin and not resolved.start:
            unit, size = clock.absolute(given)
            reached = clock.value_at(unit, min(clock.end, clock.tick(unit, size)))
            if size < reached and (given.share or unit != term.axis):
                cause = f" ({given} is {format_number(size)} {unit}, rounded up to a whole update)"
        yield "  warm-up", f"ends at {format_number(shape.warm)} {term.axis}{cause}"
    if shape.end is not None:
        yield "  curve", f"ends at {format_number(shape.end)} {term.axis}"
