"""Which checkpoints are on disk at some moment, and how much work a crash there loses."""

from __future__ import annotations

import attrs

from stepcalc._math.periodic import common, distinct
from stepcalc._run.resolved import resolve_run
from stepcalc.amounts import AmountLike
from stepcalc.analysis.event_updates import is_picked_from
from stepcalc.errors import ConfigError, NotModelled, choices, short_repr
from stepcalc.model.cadences import Cadence, cadence
from stepcalc.model.fields import Where, check_int
from stepcalc.planning.events import Events
from stepcalc.planning.moments import When, resolve_tick
from stepcalc.planning.origin import moves_events, saves_on_disk
from stepcalc.planning.plan import (
    Plan,
    all_events,
    as_plan,
    event_roles,
    event_ticks,
    internals,
    rules_named,
)
from stepcalc.planning.results import LostWork
from stepcalc.points import ALL, NOTHING, Points, delayed, only, ranked, splice, total


def on_disk(
    plan: Plan,
    when: When | None = None,
    *,
    last: int | None = None,
    forever: Cadence | AmountLike | None = None,
    event: str = "checkpoint",
) -> Events:
    """List the checkpoints that are on disk at one moment.

    Two saves after the same batch count as one checkpoint.

    Args:
        plan: The plan of the run.
        when: An amount, an Event or a Position. By default, the end of the run.
        last: How many of the newest checkpoints are kept. By default, those that the plan's
            framework keeps, or all for a Run.
        forever: A cadence. A checkpoint that is saved where it fires is never deleted.
        event: The name of the event that saves a checkpoint.

    Returns:
        The events that saved those checkpoints, oldest first.

    Raises:
        NotModelled: If `forever` is given, and `event` is not one of a Run's own events or has
            been moved by `device_calls`.

    Examples:
        >>> import stepcalc as sc
        >>> events = {"checkpoint": "10 updates"}
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="100 updates", events=events)
        >>> kept = sc.on_disk(sc.plan(run), "95 updates", last=2, forever="30 updates")
        >>> [event.step for event in kept]
        [30, 60, 80, 90]
    """
    _validate_event(as_plan(plan, "on_disk"), event)
    clock = internals(plan).clock
    tick = clock.end if when is None else resolve_tick(when, clock)

    rules = rules_named(plan, event)
    saves = event_ticks(plan, event)
    if len(rules) > 1:  # several rules may save after one batch, and they write one file
        saves = distinct(saves, tick)
        rules = [attrs.evolve(rules[-1], ticks=saves)]
    saved = saves.count(tick)

    origin = internals(plan).origin
    if last is None and forever is None and event == "checkpoint":
        left = saves_on_disk(origin, plan, tick)
        if left is not None:
            return Events(rules, clock, range(left.count(tick)), _ranks_among(left, saves))

    if last is None:
        last = origin.keep_last
    if last is not None:
        last = check_int(last, Where("on_disk", "last", last), 0)
    expired = 0 if last is None else max(0, saved - last)

    permanent: Points = NOTHING
    if forever is not None:
        permanent = _permanent_ranks(plan, event, cadence(forever, "on_disk(forever=...)"), tick)

    # Of the expired saves only the permanent ones are left. All the newer ones are.
    kept_ranks = splice([(0, permanent), (expired, ALL)])
    kept = range(kept_ranks.count(saved))
    return Events(rules, clock, kept, kept_ranks, lr_schedules=internals(plan).lr_schedules)


def lost_work(plan: Plan, when: When, *, event: str = "checkpoint") -> LostWork:
    """Work out what a crash at one moment would lose.

    Args:
        plan: The plan of the run.
        when: The moment of the crash: an amount, an Event or a Position. A checkpoint that is
            due at that moment counts as saved.
        event: The name of the event that saves a checkpoint.

    Returns:
        The checkpoint to restart from, and the work that has to be done again.

    Examples:
        >>> import stepcalc as sc
        >>> events = {"checkpoint": "300 updates"}
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="1000 updates", events=events)
        >>> lost = sc.lost_work(sc.plan(run), "700 updates")
        >>> lost.checkpoint.step, lost.updates, lost.samples
        (600, 100, 800)
    """
    _validate_event(as_plan(plan, "lost_work"), event)
    clock = internals(plan).clock
    crash = plan.at(when)
    saves = all_events(plan, event)
    saved = saves.count_up_to(crash)

    checkpoint = None
    restart_tick = 0
    if saved:
        checkpoint = saves[saved - 1]
        # A checkpoint holds no gradients, so the batches since its last update are lost too.
        restart_tick = clock.updates.latest(checkpoint.at)
    restart = clock.position(max(clock.first, restart_tick))
    return LostWork(
        checkpoint=checkpoint,
        batches=crash.batches - restart.batches,
        updates=crash.updates - restart.updates,
        samples=crash.samples - restart.samples,
        tokens=crash.tokens - restart.tokens,
    )


def _validate_event(plan: Plan, event: str) -> None:
    names = list(plan.events)
    if event not in names:
        raise ConfigError(
            f"event={short_repr(event)}: the plan has no event of that name; "
            f"{choices(event, names)}"
        )


def _permanent_ranks(plan: Plan, event: str, forever: Cadence, stop: int) -> Points:
    """Which saves, counted from 1, happen where `forever` fires, up to the tick `stop`."""
    run = plan.run
    is_users_event = event_roles(plan)[event].kind == "user"
    if run is None or not is_users_event or moves_events(internals(plan).origin):
        raise NotModelled(
            "on_disk(forever=...) needs one of the events of a Run, as planned; leave forever out."
        )

    # Plan the cadence as one more event of the run, so that it follows the same rules.
    unused_name = "+" + max(plan.events, key=len)
    resolved = resolve_run(attrs.evolve(run, events={**run.events, unused_name: forever}))
    saves = resolved.events[event]
    permanent = resolved.events[unused_name]

    # Fast path: counted in updates, both are often plain strides, which meet in closed form.
    updates = resolved.clock.updates
    if is_picked_from(saves, updates) and is_picked_from(permanent, updates):
        saves = ranked(saves, updates)
        permanent = ranked(permanent, updates)
        stop = updates.count(stop)
    return _ranks_among(common(saves, permanent, stop), saves)


def _ranks_among(subset: Points, points: Points) -> Points:
    """The rank of each point of `subset` among all the points."""
    # `ranked` cannot take a point at 0, so that one is ranked apart.
    at_zero = only(1, subset.count(0))
    later = ranked(subset.within(0), points.within(0))
    return total([at_zero, delayed(later, points.count(0))])
