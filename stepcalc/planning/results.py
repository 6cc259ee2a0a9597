"""What comes of a stop: the work that is lost, and the rest of the run beside the one that it continues."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import attrs

from stepcalc.model.fields import FrozenMap
from stepcalc.model.run import is_built_in
from stepcalc.planning.events import Event
from stepcalc.planning.origin import Finding
from stepcalc.planning.plan import Plan, internals
from stepcalc.tables import Table, Tabular, pluralize


@attrs.frozen
class LostWork:
    """The last `checkpoint` before a crash, None if there is none, and the work since that has to be done again."""

    checkpoint: Event | None
    batches: int
    updates: int
    samples: int
    tokens: int


@attrs.frozen(repr=False, kw_only=True)
class Resume(Tabular):
    """The rest of a run, and where its loader picks up. It prints as a before-and-after table.

    `plan` is the rest, on the same clock. `before` is the rest as it would have gone with no stop.
    The loader starts in `epoch` (from 0) at `first_sample` of that epoch's order, padding left
    out; `skip_batches` is the same in batches, or None if that is not whole. `repeated_samples`
    are read a second time, and `unseen_samples` are left unread, because of the resume.
    `defects` are the findings about the resume itself; `check` adds those of its plan.

    >>> plan = sc.plan(sc.Run(data=sc.Data(100), batch=sc.Batch(10), length="2 epochs"))
    >>> again = sc.resume(plan, "13 updates", batch=sc.Batch(5))
    >>> again.epoch, again.first_sample, again.skip_batches, again.changes["updates"]
    (1, 30, 6, ('20', '27'))
    """

    plan: Plan
    before: Plan
    epoch: int
    first_sample: int
    skip_batches: int | None
    repeated_samples: int
    unseen_samples: int
    defects: Sequence[Finding] = ()

    @property
    def changes(self) -> Mapping[str, tuple[str, str]]:
        """What the resume changed: each row of its table that differs, as (before, after)."""
        return FrozenMap(
            (label, (old, new)) for label, old, new in self._comparison() if old != new
        )

    def _comparison(self) -> Iterator[tuple[str, str, str]]:
        old, new = ({**_totals(plan), **_events(plan)} for plan in (self.before, self.plan))
        for label in {**old, **new}:
            yield label, old.get(label, "-"), new.get(label, "-")

    def _table(self) -> Table:
        start = self.plan.start
        skip = (
            "not a whole number of batches"
            if self.skip_batches is None
            else f"skip {pluralize(self.skip_batches, 'batch')}"
        )
        epochs = f"after {pluralize(self.epoch, 'epoch')}, " if self.epoch else ""
        totals = _totals(self.plan)
        rows: list[Sequence[str]] = [("", "before", "after")]
        rows += [row for row in self._comparison() if row[1] != row[2] or row[0] in totals]
        rows += [
            ("data position", f"{epochs}at sample {self.first_sample:,} ({skip})"),
            ("samples", f"{self.repeated_samples:,} repeated, {self.unseen_samples:,} unseen"),
        ]
        warnings = [str(finding) for finding in findings_of(self) if finding.severity == "warning"]
        return Table(
            f"Resume after update {start.updates:,} (global_step {start.global_step:,})",
            rows,
            warnings,
        )


def findings_of(resume: Resume) -> tuple[Finding, ...]:
    return (*resume.defects, *internals(resume.plan).origin.findings(resume.plan))


def _totals(plan: Plan) -> dict[str, str]:
    end = plan.end
    counts = {"updates": end.updates, "global_step": end.global_step, "batches": end.batches}
    counts["samples, padded"] = end.samples
    counts.update({"tokens": end.tokens} if end.tokens else {})
    counts["global batch"] = internals(plan).origin.global_size(plan.start.batches)
    rows = {label: f"{count:,}" for label, count in counts.items()}
    for name, rate in internals(plan).lr_schedules.items():
        first, last = (rate.lr_at(position.batches) for position in (plan.start, end))
        rows[f"rate of {name}" if len(internals(plan).lr_schedules) > 1 else "rate"] = (
            f"{first:.4g} to {last:.4g}"
        )
    return rows


def _events(plan: Plan) -> dict[str, str]:
    """An event that is named like a total, such as "tokens", must not take its row."""
    totals = _totals(plan)
    shown = [name for name in plan.events if not is_built_in(name) or name.startswith("swa")]
    return {f"{name} events" if name in totals else name: str(plan.events[name]) for name in shown}
