"""What a timing takes on trust, beyond what its plan does."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc.analysis.timing.inputs import CHECKPOINT, Setup
from stepcalc.planning.plan import event_roles
from stepcalc.tables import join_truncated

_QUICK_EVENTS = ("log",)


def timing_assumptions(setup: Setup) -> Iterator[str]:
    plan = setup.plan
    settings = setup.settings
    free = _events_with_no_pause(setup)
    if free:
        yield f"no pause for {join_truncated(free)}"
    if setup.save_on_exit and setup.limit is None:
        yield "nothing is saved on exit, since there is no job limit and a failure gives no warning"
    if settings.exit_after and setup.framework_exits:
        yield (
            f"each job has saved by {settings.exit_after.argument}; "
            "in fact it starts that save then, so it needs a little longer"
        )
    if settings.budget:
        yield f"{settings.budget.argument} counts neither startups nor lost work"
        if plan.start.batches:
            yield "the run had the same speed and pauses before this resume"
    if setup.limit is not None or setup.mtbf is not None:
        yield "each job starts as the one before ends, with no wait in a queue"
        if plan.run is None:
            yield f"a restart goes on as planned from the newest {CHECKPOINT!r}"
    yield from settings.assumptions

    # The plan takes it that these limits are not reached. A timing applies them.
    limits = [limit.argument for limit in (settings.exit_after, settings.budget) if limit]
    for sentence in plan.assumptions:
        if not any(argument in sentence for argument in limits):
            yield sentence


def _events_with_no_pause(setup: Setup) -> list[str]:
    """Those that may well take time. The speed includes the optimizer's steps and the logs."""
    plan = setup.plan
    roles = event_roles(plan)
    names = [name for name in plan.events if roles[name].kind == "user" and plan.events[name]]
    if setup.saves_on_exit and CHECKPOINT not in names:
        names.append(CHECKPOINT)
    return [name for name in names if name not in setup.pauses and name not in _QUICK_EVENTS]
