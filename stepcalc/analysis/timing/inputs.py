"""The arguments of `sc.timing`, checked, and joined with the limits that the plan's source has."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta

import attrs

from stepcalc.amounts import Amount
from stepcalc.analysis.timing.speed import Speed, check_speeds
from stepcalc.durations import duration, format_duration
from stepcalc.errors import ConfigError, choices, error_context, short_repr
from stepcalc.model.fields import Where, check_bool, check_int, mapping_of, name
from stepcalc.planning.job_settings import JobSettings
from stepcalc.planning.origin import job_settings
from stepcalc.planning.plan import Plan, as_plan, internals

CHECKPOINT = "checkpoint"  # the event that a job can go on from


@attrs.frozen(kw_only=True)
class Setup:
    """A plan, and the cluster that it runs on.

    Attributes:
        speeds: Each speed, by where it starts.
        job_limit: The cluster's limit. `limit` also knows of the framework's own.
        save_on_exit: As the user gave it. `saves_on_exit` also knows of the framework.
        settings: What the plan's source says about jobs.
    """

    plan: Plan
    speeds: Mapping[Amount, Speed]
    pauses: Mapping[str, timedelta]
    startup: timedelta
    job_limit: timedelta | None
    save_on_exit: bool
    mtbf: timedelta | None
    seed: int
    settings: JobSettings = attrs.field(eq=False)

    @property
    def save_pause(self) -> timedelta:
        return self.pauses.get(CHECKPOINT, timedelta(0))

    @property
    def framework_exits(self) -> bool:
        """Whether the framework's own timer ends each job, with time left for its save."""
        exit_after = self.settings.exit_after
        if exit_after is None:
            return False
        return self.job_limit is None or exit_after.duration < self.job_limit - self.save_pause

    @property
    def limit(self) -> timedelta | None:
        """The longest that a job lasts."""
        if self.settings.exit_after and self.framework_exits:
            return self.settings.exit_after.duration
        return self.job_limit

    @property
    def saves_on_exit(self) -> bool:
        return self.limit is not None and (self.save_on_exit or self.framework_exits)

    @property
    def kills_jobs(self) -> bool:
        """Whether the limit throws away the work since the last checkpoint."""
        return self.limit is not None and not self.saves_on_exit


def read_setup(
    caller: str,
    plan: object,
    *,
    speed: object,
    pauses: object,
    startup: object,
    job_limit: object,
    save_on_exit: object,
    mtbf: object,
    seed: object,
) -> Setup:
    """Check the arguments that `sc.timing` and `sc.solve.checkpoint_interval` share."""
    plan = as_plan(plan, caller)
    setup = Setup(
        plan=plan,
        speeds=_check_speeds(plan, speed, Where(caller, "speed", speed)),
        pauses=_check_pauses(plan, pauses, Where(caller, "pauses", pauses)),
        startup=duration(startup, Where(caller, "startup", startup)),
        job_limit=_check_period(job_limit, Where(caller, "job_limit", job_limit)),
        save_on_exit=check_bool(save_on_exit, Where(caller, "save_on_exit", save_on_exit)),
        mtbf=_check_period(mtbf, Where(caller, "mtbf", mtbf)),
        seed=check_int(seed, Where(caller, "seed", seed), 0),
        settings=job_settings(internals(plan).origin, plan),
    )
    if setup.limit is not None and setup.startup >= setup.limit:
        raise ConfigError(
            f"the startup of {format_duration(setup.startup)} uses up the job limit of "
            f"{format_duration(setup.limit)}, so no job gets to a checkpoint; give a longer limit."
        )
    return setup


def _check_speeds(plan: Plan, value: object, where: Where) -> Mapping[Amount, Speed]:
    speeds = check_speeds(value, where)
    clock = internals(plan).clock
    with error_context(where):
        for start, speed in speeds.items():
            clock.unit(start.unit)
            clock.unit(speed.unit)
    return speeds


def _check_pauses(plan: Plan, value: object, where: Where) -> Mapping[str, timedelta]:
    pauses = mapping_of(name, duration)({} if value is None else value, where)
    # A plan with no checkpoints may still save on exit, or be advised to save.
    known = dict.fromkeys([*plan.events, CHECKPOINT])
    for event in pauses:
        if event not in known:
            raise ConfigError(
                f"{where}: the plan has no event {short_repr(event)}; {choices(event, known)}"
            )
    return pauses


def _check_period(value: object, where: Where) -> timedelta | None:
    """A duration of more than 0, or None."""
    if value is None:
        return None
    period = duration(value, where)
    if not period:
        raise ConfigError(f"{where}: it must be more than 0; leave it out if there is none.")
    return period
