"""The rows of a timing's table."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

from stepcalc.analysis.timing.inputs import Setup
from stepcalc.analysis.timing.trials import Outcome
from stepcalc.durations import format_duration
from stepcalc.planning.origin import Row
from stepcalc.planning.plan import Plan, internals
from stepcalc.tables import pluralize

if TYPE_CHECKING:
    from stepcalc.analysis.timing.result import Job, Timing

_MAX_JOBS_LISTED = 4
_ENDINGS = {
    "finished": "finishes",
    "saved": "saves and exits",
    "killed": "is killed",
    "failed": "fails",
}


def timing_title(plan: Plan) -> str:
    """Such as "Time for 2T tokens"."""
    return internals(plan).origin.title.replace("Plan for", "Time for", 1)


def timing_rows(timing: Timing, setup: Setup, outcome: Outcome) -> Iterator[Row]:
    yield from _total_rows(timing, setup, outcome)
    yield from setup_rows(setup)
    yield from _breakdown_rows(timing, setup, outcome)
    yield from _job_rows(timing)
    for sentence in timing.assumptions:
        yield "assumed", sentence


def _total_rows(timing: Timing, setup: Setup, outcome: Outcome) -> Iterator[Row]:
    total = format_duration(timing.total)
    jobs = pluralize(len(timing.jobs), "job")
    if setup.mtbf is None:
        yield "total", f"{total}, in {jobs}"
    else:
        low, median, high = (format_duration(timing.quantile(q)) for q in (0.1, 0.5, 0.9))
        yield "total", f"{total}, the mean of {pluralize(len(outcome.trials), 'trial')}"
        yield "10th to 90th", f"{low} to {high}"
        yield "median trial", f"{median}, in {jobs}, as shown below"

    budget = setup.settings.budget
    if budget:
        step = timing.jobs[-1].reached.global_step
        effect = f"ends the run at step {step:,}"
        if timing.jobs[-1].reached == timing.plan.end:
            effect = "is not reached"
        yield budget.argument, f"{format_duration(budget.duration)}, which {effect}"


def setup_rows(setup: Setup) -> Iterator[Row]:
    """What the user said about the cluster, as it was understood."""
    for start, speed in setup.speeds.items():
        yield "speed", f"{speed} from {start}" if start.value else str(speed)
    if setup.limit is not None:
        limit = format_duration(setup.limit)
        if setup.settings.exit_after and setup.framework_exits:
            limit += f" ({setup.settings.exit_after.argument})"
        if setup.saves_on_exit:
            limit += ", with a save on exit"
        yield "job limit", limit
    if setup.mtbf is not None:
        yield "mtbf", format_duration(setup.mtbf)


def _breakdown_rows(timing: Timing, setup: Setup, outcome: Outcome) -> Iterator[Row]:
    start = timing.plan.start
    end = timing.jobs[-1].reached
    details = {
        "training": _format_work(end.updates - start.updates, end.tokens - start.tokens),
        "pauses": ", ".join(_pause_details(setup, outcome)),
        "startup": f"{len(timing.jobs):,} x {format_duration(setup.startup)}",
        "lost": f"{_format_work(*work_redone(timing))} redone",
    }
    whole = sum(timing.breakdown.values(), timedelta(0))
    yield "", "time", "share", "spent on"
    for part, time in timing.breakdown.items():
        if time:
            yield part, format_duration(time), f"{time / whole:.1%}", details[part]


def _pause_details(setup: Setup, outcome: Outcome) -> Iterator[str]:
    for name, pause in setup.pauses.items():
        count = outcome.cluster.stopwatch.event_count(name)
        yield f"{name} {count:,} x {format_duration(pause)}"
    exits = sum(job.exit_pause > 0 for job in outcome.jobs)
    if exits:
        yield f"on exit {exits:,} x {format_duration(setup.save_pause)}"


def work_redone(timing: Timing) -> tuple[int, int]:
    """The updates and the tokens that are trained more than once, counting each repeat."""
    stopped = timing.jobs[:-1]
    updates = sum(job.reached.updates - job.saved.updates for job in stopped)
    tokens = sum(job.reached.tokens - job.saved.tokens for job in stopped)
    return updates, tokens


def _format_work(updates: int, tokens: int) -> str:
    text = pluralize(updates, "update")
    if tokens:
        text += f" ({_abbreviate(tokens)} tokens)"
    return text


def _abbreviate(number: int) -> str:
    """To three figures.

    >>> [_abbreviate(number) for number in (9999, 1_234_567, 999_999_999, 234 * 10**9)]
    ['9,999', '1.23M', '1B', '234B']
    """
    rounded = float(f"{number:.3g}")
    for size, suffix in ((10**12, "T"), (10**9, "B"), (10**6, "M")):
        if rounded >= size:
            return f"{rounded / size:,.7g}{suffix}"
    return f"{number:,}"


def _job_rows(timing: Timing) -> Iterator[Row]:
    jobs = timing.jobs
    if len(jobs) == 1:
        return
    yield "", "time", "", "updates"
    if len(jobs) <= _MAX_JOBS_LISTED:
        for number, job in enumerate(jobs, start=1):
            yield _job_row(number, job)
        return
    yield _job_row(1, jobs[0])
    yield _job_row(2, jobs[1])
    yield "…", f"{len(jobs) - 3:,} more"
    yield _job_row(len(jobs), jobs[-1])


def _job_row(number: int, job: Job) -> Row:
    progress = f"{job.start.updates:,} to {job.reached.updates:,}, and {_ENDINGS[job.ending]}"
    if job.ending in ("killed", "failed"):
        progress += f" with {job.saved.updates:,} saved"
    return f"job {number:,}", format_duration(job.duration), "", progress
