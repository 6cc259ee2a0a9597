"""The finding about last events that a run loses, because it rounds its length down."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from stepcalc._run.fixes import Fixes
from stepcalc._run.length import Target
from stepcalc._run.lr_curves import DATA_UNITS
from stepcalc._run.resolved import ResolvedRun
from stepcalc.amounts import Amount
from stepcalc.model.cadences import At, Cadence, Doubling, Every, cadence_amounts
from stepcalc.planning.findings import Code, Finding, build_finding
from stepcalc.planning.formatting import format_number
from stepcalc.points import Number


def find_lost_events(resolved: ResolvedRun) -> dict[str, Amount]:
    """The events that are due after the run's end but within its length, and when each is due."""
    if resolved.run.rounding == "up" or not _aims_for_length(resolved.target):
        return {}
    clock = resolved.clock
    lost = {}
    for name, cadence in resolved.cadences.items():
        for rule in cadence.rules:
            due = _last_due(rule, resolved)
            if due is None or due.value <= clock.value_at(clock.unit(due.unit), clock.end):
                continue
            if not resolved.events[name].has(clock.end):  # or else it sees the final weights
                lost[name] = due
    return lost


def _aims_for_length(target: Target) -> bool:
    """A new batch keeps the place in the data, so it still aims for a length in data."""
    if target.goal == target.length:
        return True
    return target.length.unit in DATA_UNITS and not target.is_overridden


def _last_due(rule: Cadence, resolved: ResolvedRun) -> Amount | None:
    """A rule's last threshold within the run's length, if the two can be compared exactly."""
    if isinstance(rule, At):
        thresholds = [amount for amount in rule.amounts if _is_within_length(amount, resolved)]
        return max(thresholds, key=lambda amount: amount.value, default=None)
    if isinstance(rule, Every):
        return _last_interval(rule, resolved)
    if isinstance(rule, Doubling):
        return _last_doubling(rule, resolved)
    return None


def _last_interval(rule: Every, resolved: ResolvedRun) -> Amount | None:
    interval = rule.amount
    limit = _length_in_unit(interval, resolved)
    is_plain = all(part.unit == interval.unit and not part.share for part in cadence_amounts(rule))
    if limit is None or rule.per == "epoch" or not is_plain:
        return None
    if rule.until:
        limit = min(limit, rule.until.value)
    first = (rule.start or interval).value
    if first > limit:
        return None
    return Amount(limit - (limit - first) % interval.value, interval.unit)


def _last_doubling(rule: Doubling, resolved: ResolvedRun) -> Amount | None:
    limit = _length_in_unit(rule.until, resolved)
    if limit is None:
        return None
    whole_limit = int(min(limit, rule.until.value))
    if whole_limit < 1:
        return None
    return Amount(2 ** (whole_limit.bit_length() - 1), rule.until.unit)


def _is_within_length(amount: Amount, resolved: ResolvedRun) -> bool:
    limit = _length_in_unit(amount, resolved)
    return limit is not None and amount.value <= limit


def _length_in_unit(amount: Amount, resolved: ResolvedRun) -> Number | None:
    """The run's length in an amount's unit, or None if the amount is a share or in another."""
    length = resolved.target.length
    clock = resolved.clock
    if amount.share or clock.unit(amount.unit) != clock.unit(length.unit):
        return None
    return length.value


def check_lost_events(
    lost: Mapping[str, Amount], resolved: ResolvedRun, fixes: Fixes
) -> Iterator[Finding]:
    """One finding for all of them, since they have one cause and one fix."""
    if not lost:
        return
    clock = resolved.clock
    length = resolved.target.length
    reached = clock.value_at(clock.unit(length.unit), clock.end)
    events = " and ".join(f"the {name!r} due at {due}" for name, due in lost.items())
    verb = "happens" if len(lost) == 1 else "happen"
    message = (
        f"The run rounds its length down and stops at {format_number(reached)} {length.unit}, "
        f"so {events} never {verb}."
    )
    code: Code = "never-fires"
    if "checkpoint" in lost and resolved.events["checkpoint"].latest(clock.end):
        code = "no-final-checkpoint"
    only_a_last_log = list(lost) == ["log"] and resolved.events["log"].latest(clock.end) > 0
    yield build_finding(code, message, fixes.round_up(), serious=not only_a_last_log)
