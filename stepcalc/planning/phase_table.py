"""The table of batch phases, for any plan whose batch changes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stepcalc.planning.batch_size import BatchSpan, batch_spans
from stepcalc.planning.clock import Clock
from stepcalc.planning.origin import Origin, Row, resolved_run

_MAX_ROWS = 15
_LONGEST_SHOWN = _MAX_ROWS // 2  # so that a row of the others fits on either side of each


class _Group(NamedTuple):
    """The phases that share a row."""

    label: str
    spans: Sequence[BatchSpan]
    leads_to: BatchSpan | None = None  # the size at which a ramp arrives


def phase_rows(origin: Origin, clock: Clock, start: int) -> list[Row]:
    """A row for each phase after a tick, and one for each ramp. None if the batch stays."""
    spans = batch_spans(origin, clock, start)
    if len(spans) < 2:
        return []
    groups = _group_ramps(spans, origin)
    unit = "tokens" if "tokens" in clock.counters else "samples"

    def size(spans: Sequence[BatchSpan]) -> int:
        counter = clock.counter(unit)
        return int(counter.count(spans[-1].stop) - counter.count(spans[0].start))

    if len(groups) > _MAX_ROWS:
        longest = sorted(groups, key=lambda group: size(group.spans))[-_LONGEST_SHOWN:]
        groups = _merge_all_but(groups, longest)

    cells = []
    for group in groups:
        first_update = clock.updates.count(group.spans[0].start) + 1
        last_update = clock.updates.count(group.spans[-1].stop)
        cells.append(
            {
                "": group.label,
                "updates": _format_range([first_update, max(first_update, last_update)]),
                f"of {unit}": f"{size(group.spans) / size(spans):.1%}",
                **_batch_cells(group, knows_replicas=origin.batch_at(start) is not None),
            }
        )
    return [list(cells[0]), *(list(row.values()) for row in cells)]


def _group_ramps(spans: Sequence[BatchSpan], origin: Origin) -> list[_Group]:
    """The size at which a ramp arrives has a row of its own, since it may hold for long."""
    resolved = resolved_run(origin)
    ramp_steps = resolved.layout.ramp_step_ticks() if resolved else set()

    groups = []
    rising: list[BatchSpan] = []
    for span in spans:
        if span.stop in ramp_steps and span is not spans[-1]:
            rising.append(span)
            continue
        if rising:
            groups.append(_Group("ramp", rising, leads_to=span))
            rising = []
        groups.append(_Group("phase", [span]))
    return groups


def _merge_all_but(groups: Sequence[_Group], kept: Sequence[_Group]) -> list[_Group]:
    merged = []
    for is_kept, neighbours in itertools.groupby(groups, key=lambda group: group in kept):
        stretch = list(neighbours)
        if is_kept or len(stretch) == 1:
            merged += stretch
        else:
            spans = [span for group in stretch for span in group.spans]
            merged.append(_Group(f"{len(spans):,} phases", spans))
    return merged


def _batch_cells(group: _Group, *, knows_replicas: bool) -> dict[str, str]:
    batches = [span.batch for span in group.spans]
    if group.leads_to:
        batches.append(group.leads_to.batch)

    cells = {"samples/update": _format_range(batch.global_size for batch in batches)}
    lengths = [batch.sequence_length or 0 for batch in batches]
    if all(lengths):
        sizes = [batch.global_size * length for batch, length in zip(batches, lengths)]
        cells["sequence"] = _format_range(lengths)
        cells["tokens/update"] = _format_range(sizes)
    if knows_replicas:
        factors = [
            _format_range(batch.micro for batch in batches),
            _format_range(batch.replicas for batch in batches),
            _format_range(batch.accumulation for batch in batches),
        ]
        cells["micro x replicas x accum."] = " x ".join(factors)
    return cells


def _format_range(numbers: Iterable[int]) -> str:
    ordered = sorted(numbers)
    if ordered[0] == ordered[-1]:
        return f"{ordered[0]:,}"
    return f"{ordered[0]:,} to {ordered[-1]:,}"
