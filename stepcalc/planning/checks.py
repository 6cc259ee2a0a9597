"""`check`, and the tests that suit any plan. Each takes its fix in the words of the plan's origin."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.planning.origin import Finding
from stepcalc.planning.plan import Plan, event_ticks, internals, rules_named
from stepcalc.planning.results import Resume, findings_of
from stepcalc.points import Array
from stepcalc.tables import pluralize

_GLANCE = 64


def check(subject: Plan | Resume) -> tuple[Finding, ...]:
    """What will not go as its author thinks, warnings first, each with a fix. A sound run draws no warning.

    >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="250 updates", events={"checkpoint": "100 updates"})
    >>> [finding.code for finding in sc.check(sc.plan(run))]
    ['no-final-checkpoint']
    """
    if not isinstance(subject, (Plan, Resume)):
        raise ConfigError(
            f"check({short_repr(subject)}): that is not a Plan or a Resume; pass sc.plan(run)."
        )
    found = (
        findings_of(subject)
        if isinstance(subject, Resume)
        else internals(subject).origin.findings(subject)
    )
    return tuple(sorted(found, key=lambda finding: finding.severity != "warning"))


def severity(serious: object) -> str:
    return "warning" if serious else "note"


def sample_event_ticks(plan: Plan, name: str) -> Iterator[Array]:
    """The ticks of a few runs of neighbouring events: the first, those around the first epoch ends, and the last.

    Patterns show there, and looking costs the same for any length of run.
    """
    ticks, clock = event_ticks(plan, name), internals(plan).clock
    done = sum(rule.done for rule in rules_named(plan, name))
    yield from itertools.islice(ticks.chunks(done, clock.end), 1)
    ends = (
        [clock.epochs.ends.first_tick_at(plan.start.epoch + n) for n in (1, 2)]
        if clock.epochs
        else []
    )
    for tick in [*(end for end in ends if end < clock.end), clock.end]:
        try:
            skipped = ticks.count(tick) - _GLANCE // 2
        except NotModelled:
            return
        if skipped > done:
            yield from itertools.islice(ticks.chunks(skipped, clock.end), 1)


def empty_run(plan: Plan, fix: str) -> Iterator[Finding]:
    if plan.end.updates == plan.start.updates:
        batches = pluralize(plan.end.batches - plan.start.batches, "batch")
        yield Finding("empty-run", "warning", f"The run makes no update, in {batches}.", fix)


def short_window(batches: int, accumulation: int, fix: str) -> Iterator[Finding]:
    """For epochs of so many batches, whose last forces an update."""
    if rest := batches % accumulation:
        epoch = pluralize(batches, "batch")
        message = f"An epoch has {epoch}, so its last update has {rest:,} where {accumulation:,} are meant."
        yield Finding("short-window", severity(batches < accumulation), message, fix)


def never_fires(plan: Plan, name: str, fix: str) -> Iterator[Finding]:
    """Silent for an empty run, which has its own finding."""
    updates, fired = (
        plan.end.updates - plan.start.updates,
        any(rule.done for rule in rules_named(plan, name)),
    )
    if updates and not fired and not plan.events[name]:
        yield Finding(
            "never-fires",
            "warning",
            f"{name!r} never happens in {pluralize(updates, 'update')}.",
            fix,
        )


def mid_window(plan: Plan, name: str, fix: str, *, serious: bool = True) -> Iterator[Finding]:
    updates = internals(plan).clock.updates
    for ticks in sample_event_ticks(plan, name):
        inside = ticks[~updates.has(ticks) & (ticks > plan.start.batches)]
        if len(inside):
            tick = int(inside[0])
            message = (
                f"{name!r} happens inside an accumulation window, as after batch {tick:,}: "
                f"it sees the weights of update {updates.count(tick):,}, without the gradients since."
            )
            yield Finding("mid-window", severity(serious), message, fix)
            return


def uneven_cadence(plan: Plan, name: str, fix: str, *, unit: str = "updates") -> Iterator[Finding]:
    """For an event that is meant to be evenly spaced in `unit`. Rounding to whole ones does not count."""
    readings = [
        internals(plan).clock.values_at(unit, ticks) for ticks in sample_event_ticks(plan, name)
    ]
    gaps = {gap for each in readings for gap in (each[1:] - each[:-1]).tolist() if gap}
    if gaps and max(gaps) - min(gaps) > 1:
        message = f"The gaps between {name!r} events vary from {min(gaps):,} to {max(gaps):,} {unit}: {plan.events[name]}."
        yield Finding("uneven-cadence", severity(4 * max(gaps) > 5 * min(gaps)), message, fix)


def no_final_checkpoint(plan: Plan, fix: str) -> Iterator[Finding]:
    """Silent if nothing is saved at all, which `never_fires` reports."""
    saves, clock = event_ticks(plan, "checkpoint"), internals(plan).clock
    last = saves.latest(clock.end)
    lost = plan.end.updates - clock.updates.count(last)
    if lost and plan.end.updates > plan.start.updates and (last or saves.count(0)):
        where = f"update {plan.end.updates - lost:,} of {plan.end.updates:,}"
        message = f"The last checkpoint is at {where}, so the final weights are never saved."
        yield Finding("no-final-checkpoint", "warning", message, fix)


def save_without_validation(plan: Plan, fix: str, *, serious: bool) -> Iterator[Finding]:
    """`serious` if something chooses among the checkpoints by their metric."""
    validations, updates = event_ticks(plan, "validation"), internals(plan).clock.updates
    for ticks in sample_event_ticks(plan, "checkpoint"):
        saved = updates.count(ticks)
        stale = saved[updates.count(validations.latest(ticks)) < saved]
        if len(stale):
            others = plan.events.get("validation", "never")
            message = f"The checkpoint at update {stale[0]:,} has no validation of its weights; validation: {others}."
            yield Finding("save-without-validation", severity(serious), message, fix)
            return
