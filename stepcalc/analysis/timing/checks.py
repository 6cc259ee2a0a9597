"""The findings about a timing, and the error for a run that never finishes."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from stepcalc.analysis.timing.inputs import CHECKPOINT, Setup
from stepcalc.analysis.timing.intervals import (
    advised_interval,
    checkpoint_fix,
    try_interval,
    without_budget,
)
from stepcalc.analysis.timing.restarts import check_restarts
from stepcalc.analysis.timing.trials import Outcome, StuckJob, TooManyJobs, simulate
from stepcalc.durations import format_duration
from stepcalc.errors import ConfigError
from stepcalc.planning.findings import Finding, Fix, build_finding
from stepcalc.planning.plan import event_roles, internals
from stepcalc.points import ceil_div
from stepcalc.tables import pluralize

_MUCH = 0.1  # of the total time
_WORTH_A_CHANGE = 0.02  # of the total time
_PAUSES_PER_TRAINING = 50  # a fix makes an event's pauses this many times shorter than the training

_SAVE_ON_EXIT = "or save on exit, with save_on_exit=True"
_SAVE_ON_EXIT_FLAG = "or save on exit, with --save-on-exit"


class NeverFinishes(ConfigError):
    """No checkpoint completes within a job. The command line words its `fix` in flags."""

    problem = ""
    fix = Fix()


def never_finishes(setup: Setup, stuck: StuckJob) -> NeverFinishes:
    stopwatch = stuck.cluster.stopwatch
    start = stuck.job.start
    update = internals(setup.plan).clock.updates.count(start.tick)
    is_last = start.checkpoints == stopwatch.checkpoints
    if is_last:
        goal = "the run ends, with no checkpoint before that,"
        goal_time = stopwatch.total
    else:
        goal = "the next one is saved"
        goal_time = stopwatch.checkpoint(start.checkpoints + 1).time
    needed = stopwatch.duration(goal_time + stuck.cluster.delay(start))
    problem = (
        "the run never finishes, because no checkpoint completes within a job of "
        f"{format_duration(stopwatch.duration(stuck.job.length))}: from update {update:,}, "
        f"{goal} after {format_duration(needed)}"
    )

    interval = advised_interval(setup)
    if interval is None:
        fix = Fix(note="no interval would do, so ask for a longer limit, or shorten the pauses")
    else:
        fix = _or_save_on_exit(setup, checkpoint_fix(setup, interval))
    error = NeverFinishes(f"{problem}; {fix.for_python()}")
    error.problem = problem
    error.fix = fix
    return error


def check_timing(setup: Setup, outcome: Outcome) -> Iterator[Finding]:
    yield from _check_budget(setup, outcome)
    yield from _check_exit_timer(setup, outcome)
    # Where no work can be lost, the best interval is never to save, which is no advice.
    can_lose_work = setup.mtbf is not None or any(job.ending == "killed" for job in outcome.jobs)
    if can_lose_work:
        yield from _check_checkpoints(setup, outcome)
    names = [name for name in setup.pauses if name != CHECKPOINT or not can_lose_work]
    yield from _check_pauses(setup, outcome, names)
    yield from _check_startups(outcome)
    yield from check_restarts(setup, outcome)


def _share(time: int, outcome: Outcome) -> float:
    return time / max(sum(outcome.mean), 1)


def _pause_time(setup: Setup, outcome: Outcome, name: str) -> int:
    stopwatch = outcome.cluster.stopwatch
    return stopwatch.event_count(name) * stopwatch.time(setup.pauses[name])


def _check_budget(setup: Setup, outcome: Outcome) -> Iterator[Finding]:
    budget = setup.settings.budget
    plan = setup.plan
    last_tick = outcome.cluster.stopwatch.end
    if budget is None or last_tick == plan.end.batches:
        return
    stop = internals(plan).clock.position(last_tick)
    message = (
        f"{budget.argument} of {format_duration(budget.duration)} is a budget over all jobs, "
        f"and ends the run at step {stop.global_step:,} of {plan.end.global_step:,}."
    )
    note = f"raise {budget.argument} or leave it out, unless the run is meant to end there"
    yield build_finding("limit-overridden", message, Fix(note=note))


def _check_exit_timer(setup: Setup, outcome: Outcome) -> Iterator[Finding]:
    """The framework starts its last save only when its timer has run out."""
    timer = setup.settings.exit_after
    if timer is None or setup.job_limit is None:
        return
    if any(job.ending == "killed" for job in outcome.jobs) and setup.kills_jobs:
        latest = setup.job_limit - setup.save_pause
        message = (
            f"{timer.argument} of {format_duration(timer.duration)} leaves no time to save "
            f"within the job limit of {format_duration(setup.job_limit)}, so each job is killed."
        )
        note = f"set {timer.argument} to some minutes less than {format_duration(latest)}"
        yield build_finding("setting-overridden", message, Fix(note=note))


def _check_checkpoints(setup: Setup, outcome: Outcome) -> Iterator[Finding]:
    lost = _share(outcome.mean.lost, outcome)
    stopwatch = outcome.cluster.stopwatch
    saving = _share(stopwatch.checkpoints * stopwatch.save_pause, outcome)
    if lost + saving <= _MUCH:
        return
    message = f"{lost:.1%} of the time goes on work that is lost"
    if saving:
        message += f", and {saving:.1%} on checkpoints"
    if setup.mtbf is not None:
        message = f"On average, {message}"

    better = _better_interval(setup, outcome)
    if better is not None:
        interval, gain = better
        message += f". Saving every {pluralize(interval, 'update')} takes {gain:.1%} less time."
        fix = _or_save_on_exit(setup, checkpoint_fix(setup, interval))
        yield build_finding("checkpoint-interval", message, fix)
    elif max(lost, saving) > _MUCH:
        fix = Fix(note="make a save quicker, or have jobs last longer")
        message += ". No other interval does much better."
        yield build_finding("restart-cost", message, _or_save_on_exit(setup, fix))


def _better_interval(setup: Setup, outcome: Outcome) -> tuple[int, float] | None:
    """An interval that is worth changing to, and the share of the time that it saves."""
    whole_run = without_budget(setup)
    interval = advised_interval(whole_run)
    advised = None if interval is None else try_interval(whole_run, interval)
    if interval is None or advised is None:
        return None
    try:
        current = outcome if setup.settings.budget is None else simulate(whole_run)
    except (StuckJob, TooManyJobs):  # past the budget, where the run never gets
        return None
    gain = 1 - advised.total / current.total
    return (interval, gain) if gain > _WORTH_A_CHANGE else None


def _or_save_on_exit(setup: Setup, fix: Fix) -> Fix:
    if not setup.kills_jobs:
        return fix
    cli_note = fix.note if fix.cli_note is None else fix.cli_note
    return attrs.evolve(
        fix,
        note=", ".join(filter(None, [fix.note, _SAVE_ON_EXIT])),
        cli_note=", ".join(filter(None, [cli_note, _SAVE_ON_EXIT_FLAG])),
    )


def _check_pauses(setup: Setup, outcome: Outcome, names: list[str]) -> Iterator[Finding]:
    """Name the event that takes the longest, if these events together take much of the time."""
    times = {name: _pause_time(setup, outcome, name) for name in names}
    share = _share(sum(times.values()), outcome)
    if share <= _MUCH:
        return
    name = max(times, key=times.__getitem__)
    count = outcome.cluster.stopwatch.event_count(name)
    message = (
        f"Pauses take {share:.1%} of the time. The most goes on {name!r}: "
        f"{count:,} x {format_duration(setup.pauses[name])}."
    )
    yield build_finding("long-pauses", message, _pause_less(setup, outcome, name))


def _pause_less(setup: Setup, outcome: Outcome, name: str) -> Fix:
    plan = setup.plan
    pause = outcome.cluster.stopwatch.time(setup.pauses[name])
    affordable = outcome.mean.training // (pause * _PAUSES_PER_TRAINING)
    if not affordable or event_roles(plan)[name].kind != "user":
        return Fix(note=f"make {name!r} quicker")

    updates = internals(plan).clock.updates.count(outcome.cluster.stopwatch.end)
    interval = ceil_div(updates - plan.start.updates, affordable)
    if name == CHECKPOINT:
        multiple = setup.settings.checkpoint_multiple
        return checkpoint_fix(setup, ceil_div(interval, multiple) * multiple)
    if setup.settings.event_fix is not None:
        return setup.settings.event_fix(name, interval)
    return Fix(note=f"run {name!r} every {pluralize(interval, 'update')}, or make it quicker")


def _check_startups(outcome: Outcome) -> Iterator[Finding]:
    """One startup cannot be avoided, so only those of restarts count."""
    restarting = _share(outcome.mean.startup - outcome.cluster.startup, outcome)
    if restarting > _MUCH:
        message = f"Starting each job again takes {restarting:.1%} of the time."
        fix = Fix(note="make the startup quicker, or have jobs last longer")
        yield build_finding("restart-cost", message, fix)
