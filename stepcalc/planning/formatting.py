"""The table that a plan prints as."""

from __future__ import annotations

from fractions import Fraction
from typing import TYPE_CHECKING

from stepcalc.planning.clock import Clock, Position
from stepcalc.points import Number
from stepcalc.tables import Table, counted

if TYPE_CHECKING:
    from stepcalc.planning.plan import Plan


def totals(position: Position) -> str:
    parts = [counted(position.updates, "update"), counted(position.batches, "batch")]
    parts += [counted(position.samples, "sample")] + [counted(position.tokens, "token")] * (position.tokens > 0)
    return ", ".join(parts)


def rounded(number: Number) -> str:
    """At most two decimals, with a mark if that is not exact."""
    text = f"{round(number * 100) // 100:,}.{round(number * 100) % 100:02}".rstrip("0").rstrip(".")
    return text if number * 100 == round(number * 100) else f"~{text}"


def quotient(top: int, bottom: int, result: int, noun: str, cause: str) -> str:
    """A division for `explain()`, with the cause of its rounding."""
    if result * bottom == top:
        return f"{top:,} / {bottom:,} = {result:,} {noun}"
    way = "up" if result * bottom > top else "down"
    return f"{top:,} / {bottom:,} = {rounded(Fraction(top, bottom))}, rounded {way} to {result:,} {noun} ({cause})"


def epochs_done(clock: Clock) -> str:
    done = clock.reading("epochs", clock.end)
    return f"{rounded(done)} epoch{'s' * (done != 1)}"


def summary(plan: Plan) -> Table:
    end, clock = plan.end, plan._clock
    rows = [("total", totals(end) + (f", {epochs_done(clock)}" if clock.epochs else ""))]
    if plan.start.batches:
        rows.append(("starts after", totals(plan.start)))
    if end.global_step != end.updates:
        rows.append(("global_step", f"{end.global_step:,}"))
    rows += [(label, text) for label, text in plan._origin.facts(plan)]
    rows.append(("", "at steps (how many)"))
    rows += [(name, str(events)) for name, events in plan.events.items()]
    warnings = [str(finding) for finding in plan._origin.findings(plan) if finding.severity == "warning"]
    return Table(plan._origin.title, rows, warnings)
