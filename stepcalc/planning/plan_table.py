"""The rows that a plan prints, down to its events."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from stepcalc.planning.formatting import format_epochs, format_totals
from stepcalc.planning.lr_summary import summarize_lrs
from stepcalc.planning.origin import Row
from stepcalc.planning.phase_table import phase_rows

if TYPE_CHECKING:
    from stepcalc.planning.plan import Internals, Plan


def summary_rows(plan: Plan, parts: Internals) -> Iterator[Row]:
    yield from _total_rows(plan, parts)
    yield from parts.origin.facts(plan)
    yield from _lr_rows(plan, parts)
    yield from phase_rows(parts.origin, parts.clock, plan.start.batches)
    yield "", "at steps (how many)"
    for name, events in plan.events.items():
        yield name, str(events)


def _total_rows(plan: Plan, parts: Internals) -> Iterator[Row]:
    totals = format_totals(plan.end)
    if parts.clock.epochs:
        totals += f", {format_epochs(parts.clock)}"
    yield "total", totals
    if plan.start.batches:
        yield "starts after", format_totals(plan.start)
    if plan.end.global_step != plan.end.updates:
        yield "global_step", f"{plan.end.global_step:,}"


def _lr_rows(plan: Plan, parts: Internals) -> Iterator[Row]:
    summaries = summarize_lrs(parts.lr_schedules, plan.start.batches, plan.end.batches)
    for optimizer, summary in summaries.items():
        label = f"lr of {optimizer}" if len(parts.clock.optimizers) > 1 else "learning rate"
        yield label, str(summary)
