"""`assert_follows`: compare what a loop did with its plan."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple, SupportsIndex

from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.model.fields import Where, check_int, name
from stepcalc.planning.events import in_order
from stepcalc.planning.plan import Plan, as_plan, internals

_HOW_TO_RECORD = "give (name, batches completed) pairs, such as [('checkpoint', 500)]."


class _Record(NamedTuple):
    name: str
    at: int

    def __str__(self) -> str:
        return f"{self.name!r} after batch {self.at}"


def assert_follows(plan: Plan, observed: Iterable[tuple[str, SupportsIndex]]) -> None:
    """Assert that a loop did what its plan says, and in the same order. It needs no Hypothesis.

    Only the names in `observed` are compared, so an event that the loop never records goes
    unnoticed. A resumed plan expects only the events that are still to come.

    Args:
        plan: Any plan.
        observed: What the loop did, in order, as (name, batches completed) pairs.

    Raises:
        AssertionError: At the first event that is missing, surplus or out of order.

    Examples:
        >>> import stepcalc as sc
        >>> from stepcalc import testing
        >>> events = {"log": "2 updates"}
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="5 updates", events=events)
        >>> testing.assert_follows(sc.plan(run), [("log", 2), ("log", 4)])
        >>> testing.assert_follows(sc.plan(run), [("log", 2), ("log", 5)])
        Traceback (most recent call last):
        AssertionError: observed[1] is 'log' after batch 5, where the plan has 'log' after batch 4.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    plan = as_plan(plan, "assert_follows")
    difference = _first_difference(plan, _parse_records(observed))
    if difference is not None:
        raise AssertionError(difference)


def _parse_records(observed: object) -> list[_Record]:
    if not isinstance(observed, Iterable):
        raise ConfigError(f"{Where('assert_follows', 'observed', observed)}: {_HOW_TO_RECORD}")
    records = []
    for index, pair in enumerate(observed):
        where = Where("assert_follows", f"observed[{index}]", pair)
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise ConfigError(f"{where}: {_HOW_TO_RECORD}")
        records.append(_Record(name(pair[0], where), check_int(pair[1], where, least=0)))
    return records


def _first_difference(plan: Plan, records: list[_Record]) -> str | None:
    names = {record.name for record in records}
    rules = [rule for rule in internals(plan).rules if rule.name in names]
    planned_records = (_Record(event.name, event.at) for event in in_order(rules, plan.end.batches))
    for index, (actual, planned) in enumerate(itertools.zip_longest(records, planned_records)):
        if actual == planned:
            continue
        if actual is None:
            return f"{planned} is missing: the observed events end with {records[-1]}."
        return f"observed[{index}] is {actual}, {_explain_mismatch(plan, actual, planned)}"
    return None


def _explain_mismatch(plan: Plan, actual: _Record, planned: _Record | None) -> str:
    if actual.name not in plan.events:
        suggestion = choices(actual.name, plan.events)
        return f"but the plan has no event {short_repr(actual.name)}; {suggestion}"
    if planned is None:
        return "which is surplus: the plan has no more such events."
    if planned.at == actual.at:
        return f"where the plan first has {planned}."
    return f"where the plan has {planned}."
