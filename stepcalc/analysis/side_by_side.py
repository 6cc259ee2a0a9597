"""Several named plans in one table."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import TypeVar

import attrs
import numpy as np
from numpy.typing import NDArray

from stepcalc._math.periodic import Uncounted
from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.model.fields import FrozenMap, Where, mapping_of, name
from stepcalc.planning.batch_size import batch_spans
from stepcalc.planning.formatting import format_number
from stepcalc.planning.lr_summary import summarize_lrs
from stepcalc.planning.origin import Row
from stepcalc.planning.plan import (
    Plan,
    event_roles,
    event_ticks,
    internals,
    plan_findings,
    warning_lines,
    with_findings,
)
from stepcalc.planning.results import Resume
from stepcalc.tables import Table, Tabular

Name = TypeVar("Name", bound=Hashable)

_COUNTERS = ("updates", "global_step", "batches", "samples", "tokens")
_FIXED_COLUMNS = ("name", *_COUNTERS, "epochs")
_ABSENT = "-"


@attrs.frozen(repr=False)
class SideBySide(Tabular):
    """Several plans, as `sc.side_by_side` returns them. It prints as a table.

    Attributes:
        plans: The plans, by name.

    Examples:
        >>> import stepcalc as sc
        >>> plan = sc.plan(sc.Run(data=sc.Data(), batch=sc.Batch(8), length="9 updates"))
        >>> list(sc.side_by_side({"baseline": plan}).plans)
        ['baseline']
    """

    plans: Mapping[str, Plan]

    def columns(self) -> dict[str, NDArray[np.generic]]:
        """Tabulate the plans, one in each row, in the form that `pandas.DataFrame` takes.

        Returns:
            Arrays for `name`, for the counters at the end, and for the count of each event.
            `tokens` and `epochs` are there if any plan has them. What a plan lacks is 0, or NaN
            for epochs. An event that is named like a counter has " events" added to its name.

        Raises:
            NotModelled: Some events are too irregular to count.

        Examples:
            >>> import stepcalc as sc
            >>> runs = {
            ...     size: sc.Run(data=sc.Data(96), batch=sc.Batch(size), length="1 epoch")
            ...     for size in (8, 32)
            ... }
            >>> table = sc.side_by_side({size: sc.plan(run) for size, run in runs.items()})
            >>> table.columns()["updates"].tolist()
            [12, 3]
        """
        plans = self.plans.values()
        columns: dict[str, NDArray[np.generic]] = {"name": np.array(list(self.plans), dtype=object)}
        for counter in _COUNTERS:
            values = [getattr(plan.end, counter) for plan in plans]
            columns[counter] = np.array(values, dtype=np.int64)
        if not any("tokens" in internals(plan).clock.counters for plan in plans):
            del columns["tokens"]
        if any(internals(plan).clock.epochs for plan in plans):
            columns["epochs"] = np.array([_epochs(plan) for plan in plans])

        for event, label in self._event_labels(taken=set(_FIXED_COLUMNS)).items():
            counts = [len(plan.events.get(event, ())) for plan in plans]
            columns[label] = np.array(counts, dtype=np.int64)
        return columns

    def _event_labels(self, taken: set[str]) -> dict[str, str]:
        """A label for each event of any plan, which is its name unless that is taken."""
        events = dict.fromkeys(event for plan in self.plans.values() for event in plan.events)
        in_use = {*taken, *events}
        labels = {}
        for event in events:
            label = event
            while event in taken and label in in_use:
                label += " events"
            in_use.add(label)
            labels[event] = label
        return labels

    def _table(self) -> Table:
        rows = [*self._total_rows(), *self._lr_rows()]
        taken = {*_FIXED_COLUMNS, "assumed", *(row[0] for row in rows)}
        rows += self._event_rows(taken)
        rows += self._assumption_rows()
        warnings = []
        for plan_name, plan in self.plans.items():
            warnings += [f"{plan_name}: {line}" for line in warning_lines(plan_findings(plan))]
        return Table("Plans side by side", [("", *self.plans), *rows], warnings)

    def _total_rows(self) -> Iterator[Row]:
        totals = [_total_cells(plan) for plan in self.plans.values()]
        for label in totals[0]:
            cells = [total[label] for total in totals]
            if set(cells) != {_ABSENT}:
                yield label, *cells

    def _lr_rows(self) -> Iterator[Row]:
        lrs = [_lr_cells(plan) for plan in self.plans.values()]
        for label in dict.fromkeys(label for cells in lrs for label in cells):
            yield label, *(cells.get(label, _ABSENT) for cells in lrs)

    def _event_rows(self, taken: set[str]) -> Iterator[Row]:
        plans = self.plans.values()
        for event, label in self._event_labels(taken).items():
            if any(deserves_a_row(plan, event) for plan in plans):
                yield label, *(_count_cell(plan, event) for plan in plans)

    def _assumption_rows(self) -> Iterator[Row]:
        """Each assumption once, with the plans that make it unless all do."""
        names_by_sentence: dict[str, list[str]] = {}
        for plan_name, plan in self.plans.items():
            for sentence in plan.assumptions:
                names_by_sentence.setdefault(sentence, []).append(plan_name)
        for sentence, names in names_by_sentence.items():
            if len(names) == len(self.plans):
                yield "assumed", sentence
            else:
                yield "assumed", f"{', '.join(names)}: {sentence}"


def side_by_side(plans: Mapping[Name, Plan | Resume]) -> SideBySide:
    """Compare plans in one table: their totals, learning rates and numbers of events.

    A resumed plan has the totals of its whole run, and the learning rates and events still to come.

    Args:
        plans: Plans of any source, by name. A Resume gives its plan and its warnings.

    Returns:
        A table with a column for each plan. Its `columns()` is for pandas.

    Examples:
        >>> import stepcalc as sc
        >>> def plan_for(gpus):
        ...     batch = sc.Batch(8, replicas=gpus)
        ...     events = {"log": "10 updates"}
        ...     run = sc.Run(data=sc.Data(640), batch=batch, length="1 epoch", events=events)
        ...     return sc.plan(run)
        >>> sc.side_by_side({"1 GPU": plan_for(1), "4 GPUs": plan_for(4)})
        Plans side by side
                        1 GPU  4 GPUs
          updates       80     20
          global_step   80     20
          batches       80     20
          samples       640    640
          epochs        1      1
          global batch  8      32
          log           8      2
    """
    return SideBySide(check_named_plans(plans, "side_by_side"))


def check_named_plans(plans: object, caller: str) -> FrozenMap[str, Plan]:
    """Plans by name. Any key counts as its text, so a sweep can be keyed by its numbers."""
    if not isinstance(plans, Mapping) or not plans:
        raise ConfigError(
            f"{caller}({short_repr(plans)}): give one plan or more by name, as {{'name': plan}}."
        )
    check = mapping_of(lambda key, where: name(str(key), where), _check_plan)
    return check(plans, Where(caller, "names", list(plans)))


def _check_plan(value: object, where: object) -> Plan:
    if isinstance(value, Resume):
        return with_findings(value.plan, value.defects)
    if not isinstance(value, Plan):
        raise ConfigError(
            f"{where}: {short_repr(value)} is not a Plan or a Resume; pass sc.plan(run)."
        )
    return value


def deserves_a_row(plan: Plan, event: str) -> bool:
    """Whether an event tells more than the plan's updates and epochs do already."""
    role = event_roles(plan).get(event)
    if role is None or role.kind == "epoch_end":
        return False
    if role.kind == "user":
        return True
    ticks = event_ticks(plan, event)
    return isinstance(ticks, Uncounted) or ticks.count(plan.end.batches) < plan.end.updates


def _epochs(plan: Plan) -> float:
    clock = internals(plan).clock
    if not clock.epochs:
        return math.nan
    return float(clock.value_at("epochs", clock.end))


def _total_cells(plan: Plan) -> dict[str, str]:
    clock = internals(plan).clock
    cells = {counter: f"{getattr(plan.end, counter):,}" for counter in _COUNTERS}
    if "tokens" not in clock.counters:
        cells["tokens"] = _ABSENT
    cells["epochs"] = _ABSENT
    if clock.epochs:
        cells["epochs"] = format_number(clock.value_at("epochs", clock.end))
    cells["starts after update"] = f"{plan.start.updates:,}" if plan.start.batches else _ABSENT
    cells["global batch"] = _global_batch_cell(plan)
    return cells


def _global_batch_cell(plan: Plan) -> str:
    parts = internals(plan)
    starts = [span.start for span in batch_spans(parts.origin, parts.clock, plan.start.batches)]
    last_batch = max(plan.start.batches, plan.end.batches - 1)
    sizes = [parts.origin.global_size(tick) for tick in (*starts, last_batch)]
    if min(sizes) == max(sizes):
        return f"{sizes[0]:,}"
    return f"{min(sizes):,} to {max(sizes):,}"


def _lr_cells(plan: Plan) -> dict[str, str]:
    """A lone optimizer goes unnamed, so that it shares its rows with another framework's."""
    parts = internals(plan)
    summaries = summarize_lrs(parts.lr_schedules, plan.start.batches, plan.end.batches)
    cells = {}
    for optimizer, summary in summaries.items():
        owner = f" of {optimizer}" if len(parts.clock.optimizers) > 1 else ""
        for moment, text in summary.texts().items():
            cells[f"{moment} lr{owner}"] = text
    return cells


def _count_cell(plan: Plan, event: str) -> str:
    if event not in plan.events:
        return _ABSENT
    try:
        return f"{len(plan.events[event]):,}"
    except NotModelled:
        return "too irregular to count"
