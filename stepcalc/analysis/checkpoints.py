"""What a run has saved by some moment, and what a crash there loses."""

from __future__ import annotations

import attrs

from stepcalc._math.periodic import common, distinct
from stepcalc._run.resolved import resolve_run
from stepcalc.amounts import AmountLike
from stepcalc.errors import ConfigError, NotModelled, choices, short_repr
from stepcalc.model.cadences import Cadence, cadence
from stepcalc.model.fields import Where, check_int
from stepcalc.model.run import is_built_in
from stepcalc.planning.events import Events, When, resolve_tick
from stepcalc.planning.origin import moves_events
from stepcalc.planning.plan import Plan, all_events, as_plan, event_ticks, internals, rules_named
from stepcalc.planning.results import LostWork
from stepcalc.points import ALL, NOTHING, Pick, Points, delayed, only, ranked, splice, total


def _check(plan: Plan, event: str, caller: str) -> None:
    if event not in list(as_plan(plan, caller).events):
        raise ConfigError(
            f"event={short_repr(event)}: the plan has no event of that name; {choices(event, plan.events)}"
        )


def on_disk(
    plan: Plan,
    when: When | None = None,
    *,
    last: int | None = None,
    forever: Cadence | AmountLike | None = None,
    event: str = "checkpoint",
) -> Events:
    """The checkpoints on disk at a moment, by default the end.

    Those are the `last` n, by default as many as the plan's framework keeps, and all that were
    saved where the cadence `forever` fires. Two saves at one tick are one checkpoint.

    >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="100 updates", events={"checkpoint": "10 updates"})
    >>> [event.step for event in sc.on_disk(sc.plan(run), "95 updates", last=2, forever="30 updates")]
    [30, 60, 80, 90]
    """
    _check(plan, event, "on_disk")
    rules, saves, clock = rules_named(plan, event), event_ticks(plan, event), internals(plan).clock
    tick = clock.end if when is None else resolve_tick(when, clock)
    if len(rules) > 1:
        saves = distinct(saves, tick)
        rules = [attrs.evolve(rules[-1], ticks=saves)]
    count = saves.count(tick)
    last = (
        internals(plan).origin.keep_last
        if last is None
        else check_int(last, Where("on_disk", "last", last), 0)
    )
    removed = 0 if last is None else max(0, count - last)
    permanent = (
        NOTHING
        if forever is None
        else _permanent(plan, event, cadence(forever, "on_disk(forever=...)"), tick)
    )
    kept = splice([(0, permanent), (removed, ALL)])
    return Events(rules, clock, range(kept.count(count)), kept)


def _permanent(plan: Plan, event: str, forever: Cadence, high: int) -> Points:
    """The ranks of the saves at which the cadence fires."""
    if plan.run is None or is_built_in(event) or moves_events(internals(plan).origin):
        raise NotModelled(
            "on_disk(forever=...) needs one of the events of a Run, as planned; leave forever out."
        )
    name = "+" + max(plan.events, key=len)  # one that no event has
    resolved = resolve_run(attrs.evolve(plan.run, events={**plan.run.events, name: forever}))
    saves, kept = resolved.events[event], resolved.events[name]
    updates = resolved.clock.updates
    # Among the updates, strides meet in closed form.
    if all(isinstance(each, Pick) and each.base is updates for each in (saves, kept)):
        saves, kept, high = ranked(saves, updates), ranked(kept, updates), updates.count(high)
    return _ranks(common(saves, kept, high), saves)


def _ranks(some: Points, points: Points) -> Points:
    """The ranks that some of the points have among them all. `ranked` cannot take a point at 0."""
    later = ranked(some.within(0), points.within(0))
    return total([only(1, some.count(0)), delayed(later, points.count(0))])


def lost_work(plan: Plan, when: When, *, event: str = "checkpoint") -> LostWork:
    """If the run dies at this moment, with that tick's events done: where it restarts, and what is lost.

    The answer has that `checkpoint`, which is None if nothing was saved yet, and the `batches`,
    `updates`, `samples` and `tokens` to do again.

    >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="1000 updates", events={"checkpoint": "300 updates"})
    >>> lost = sc.lost_work(sc.plan(run), "700 updates")
    >>> lost.checkpoint.step, lost.updates, lost.samples
    (600, 100, 800)
    """
    _check(plan, event, "lost_work")
    saves, died = all_events(plan, event), plan.at(when)
    count = saves.count_up_to(died)
    checkpoint = saves[count - 1] if count else None
    # A checkpoint inside a window has no gradients, so the work since the window opened is lost too.
    kept = internals(plan).clock.position(
        max(
            internals(plan).clock.first,
            internals(plan).clock.updates.latest(checkpoint.at) if checkpoint else 0,
        )
    )
    units = ("batches", "updates", "samples", "tokens")
    return LostWork(checkpoint, *(getattr(died, unit) - getattr(kept, unit) for unit in units))
