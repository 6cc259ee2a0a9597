"""What comes of a stop: the work that is lost, and the rest of the run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal

import attrs

from stepcalc.model.fields import FrozenMap
from stepcalc.planning.findings import Finding, for_first_run
from stepcalc.planning.formatting import format_lr
from stepcalc.planning.moments import Event
from stepcalc.planning.origin import Row
from stepcalc.planning.phase_table import phase_rows
from stepcalc.planning.plan import (
    Plan,
    assumption_rows,
    event_roles,
    internals,
    plan_findings,
    warning_lines,
    with_additions,
    with_recipe,
)
from stepcalc.tables import Table, Tabular, pluralize

_Side = Literal["plan", "before"]

# These follow from the totals, so a resume's table has no row for them.
_IMPLIED_EVENTS = ("optimizer", "scheduler", "epoch_end")


@attrs.frozen
class LostWork:
    """The work that a crash loses, as `sc.lost_work` returns it.

    Attributes:
        checkpoint: The last checkpoint before the crash, or None if nothing was saved yet.
        batches: The batches since then, which have to be run again.
        updates: The same work in updates.
        samples: The same work in samples.
        tokens: The same work in tokens, or 0 without a sequence length.

    Examples:
        >>> import stepcalc as sc
        >>> events = {"checkpoint": "100 updates"}
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="500 updates", events=events)
        >>> lost = sc.lost_work(sc.plan(run), "230 updates")
        >>> lost.checkpoint.step, lost.updates, lost.samples
        (200, 30, 240)
    """

    checkpoint: Event | None
    batches: int
    updates: int
    samples: int
    tokens: int


@attrs.frozen(repr=False, kw_only=True)
class Resume(Tabular):
    """The rest of a run after a checkpoint. It prints as a before-and-after table.

    Attributes:
        plan: The rest of the run. Its counters go on from the checkpoint's.
        before: The rest as it would have gone without the stop.
        epoch: The epoch in which the loader starts, from 0.
        first_sample: Where the loader starts in that epoch's order, not counting padding.
        skip_batches: The same position in batches, or None if that is not a whole number.
        repeated_samples: The samples that are read a second time because of the resume.
        unseen_samples: The samples that are left unread because of it.
        defects: The findings about the resume itself. `sc.check` adds those about its plan.

    Examples:
        >>> import stepcalc as sc
        >>> plan = sc.plan(sc.Run(data=sc.Data(100), batch=sc.Batch(10), length="2 epochs"))
        >>> resume = sc.resume(plan, "13 updates", batch=sc.Batch(5))
        >>> resume.epoch, resume.first_sample, resume.skip_batches
        (1, 30, 6)
        >>> resume.changes["updates"]
        ('20', '27')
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
        rows = self._side_by_side()
        return FrozenMap((label, (old, new)) for label, old, new in rows if old != new)

    def _side_by_side(self) -> Iterator[tuple[str, str, str]]:
        old = {**_total_rows(self.before), **_event_rows(self.before)}
        new = {**_total_rows(self.plan), **_event_rows(self.plan)}
        for label in {**old, **new}:
            yield label, old.get(label, "-"), new.get(label, "-")

    def _data_position(self) -> str:
        if self.skip_batches is None:
            skip = "not a whole number of batches"
        else:
            skip = f"skip {pluralize(self.skip_batches, 'batch')}"
        position = f"at sample {self.first_sample:,} ({skip})"
        if self.epoch:
            return f"after {pluralize(self.epoch, 'epoch')}, {position}"
        return position

    def _table(self) -> Table:
        always_shown = _total_rows(self.plan)
        lr_labels = {label: f"learning {label}" for label in _lr_labels(self.plan).values()}
        rows: list[Row] = [("", "before", "after")]
        for label, old, new in self._side_by_side():
            if old != new or label in always_shown:
                rows.append((lr_labels.get(label, label), old, new))
        rows.append(("data position", self._data_position()))
        samples = f"{self.repeated_samples:,} repeated, {self.unseen_samples:,} unseen"
        rows.append(("samples", samples))
        start = self.plan.start
        parts = internals(self.plan)
        rows += phase_rows(parts.origin, parts.clock, start.batches)
        rows += assumption_rows(self.plan)
        heading = f"Resume after update {start.updates:,} (global_step {start.global_step:,})"
        return Table(heading, rows, warning_lines(all_findings(self)))


def all_findings(subject: Plan | Resume) -> tuple[Finding, ...]:
    """A plan's findings. A resume has its own, and then those of its plan."""
    if not isinstance(subject, Resume):
        return plan_findings(subject)
    plan = subject.plan
    findings = plan_findings(plan)
    if plan.run and not plan.run.changes and not plan.start.batches:
        # It is the first run again, so its fixes name arguments that a resume does not take.
        findings = tuple(map(for_first_run, findings))
    return (*subject.defects, *findings)


def finish_resume(
    resume: Resume,
    *,
    resumed_from: Plan,
    checks: Callable[[Resume], Iterable[Finding]],
    replay: Callable[[Plan], Resume] | None = None,
) -> Resume:
    """Give a Resume its findings, and its plans what was added to the plan that was resumed.

    `replay` is a picklable call that makes the same Resume from that plan. The Resume's plans then
    pickle as that call. Leave it out if they have recipes already.
    """
    earlier = internals(resumed_from)

    def finish(plan: Plan, side: _Side) -> Plan:
        plan = with_additions(plan, resumed_from)
        if replay is None or earlier.recipe is None:
            return plan
        return with_recipe(plan, _extend_chain(earlier.recipe, replay, side))

    resume = attrs.evolve(
        resume, plan=finish(resume.plan, "plan"), before=finish(resume.before, "before")
    )
    return attrs.evolve(resume, defects=tuple(checks(resume)))


@attrs.frozen(repr=False)
class _ResumeChain:
    """The recipe of a resumed plan. Pickles name this class, so it keeps its name and module.

    It lists the resumes, where nested recipes would overflow the stack after a few hundred.

    Attributes:
        first_recipe: Builds the plan of the run's first launch.
        resumes: For each, the call that replays it, and which of its two plans was taken.
    """

    first_recipe: Callable[[], Plan]
    resumes: tuple[tuple[Callable[[Plan], Resume], _Side], ...]

    def __call__(self) -> Plan:
        plan = self.first_recipe()
        for replay, side in self.resumes:
            plan = getattr(replay(plan), side)
        return plan


def _extend_chain(
    recipe: Callable[[], Plan], replay: Callable[[Plan], Resume], side: _Side
) -> _ResumeChain:
    if isinstance(recipe, _ResumeChain):
        return _ResumeChain(recipe.first_recipe, (*recipe.resumes, (replay, side)))
    return _ResumeChain(recipe, ((replay, side),))


def _total_rows(plan: Plan) -> dict[str, str]:
    end = plan.end
    counts = {
        "updates": end.updates,
        "global_step": end.global_step,
        "batches": end.batches,
        "samples, padded": end.samples,
    }
    if end.tokens:
        counts["tokens"] = end.tokens
    counts["global batch"] = internals(plan).origin.global_size(plan.start.batches)
    rows = {label: f"{count:,}" for label, count in counts.items()}

    for name, label in _lr_labels(plan).items():
        schedule = internals(plan).lr_schedules[name]
        first_lr = schedule.lr_at(plan.start.batches)
        last_lr = schedule.lr_at(end.batches)
        rows[label] = f"{format_lr(first_lr)} to {format_lr(last_lr)}"
    return rows


def _lr_labels(plan: Plan) -> dict[str, str]:
    """By optimizer. These are keys of `Resume.changes`, so programs depend on them."""
    names = list(internals(plan).lr_schedules)
    if len(names) == 1:
        return {names[0]: "rate"}
    return {name: f"rate of {name}" for name in names}


def _event_rows(plan: Plan) -> dict[str, str]:
    totals = _total_rows(plan)
    rows = {}
    for name, role in event_roles(plan).items():
        if role.kind not in _IMPLIED_EVENTS:
            # An event that is named like a total, such as "tokens", must not take its row.
            label = f"{name} events" if name in totals else name
            rows[label] = str(plan.events[name])
    return rows
