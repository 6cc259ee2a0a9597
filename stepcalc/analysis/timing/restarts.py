"""What a framework's own resume does at the restarts of a timed run."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from stepcalc.amounts import batches
from stepcalc.analysis.timing.inputs import CHECKPOINT, Setup
from stepcalc.analysis.timing.intervals import with_interval
from stepcalc.analysis.timing.trials import Outcome, StuckJob, simulate
from stepcalc.errors import StepcalcError
from stepcalc.planning.findings import Finding, Fix, fix_data
from stepcalc.planning.origin import job_settings
from stepcalc.planning.plan import Plan, event_ticks, internals
from stepcalc.planning.results import Resume

_RESTARTS_SAMPLED = 6

_NO_KNOWN_FIX = Fix(note="restore the loader's position yourself, or ask for longer jobs")


def check_restarts(setup: Setup, outcome: Outcome) -> Iterator[Finding]:
    """Each kind of fault that the framework's resume has, as found at a few of the restarts."""
    for code, (resume, defect, is_always) in _find_defects(setup, outcome).items():
        restarts = "Each restart" if is_always else "Some restarts"
        effect = "repeat or skip data" if code == "resume-data" else "depart from the plan"
        step = resume.plan.start.global_step
        message = f"{restarts} will {effect}, as from step {step:,}. {defect.message}"
        yield Finding(code, "warning", message, _fix_for_the_plan(setup, defect))


def _find_defects(setup: Setup, outcome: Outcome) -> dict[str, tuple[Resume, Finding, bool]]:
    """By code: its first resume and finding, and whether all the sampled restarts have it."""
    resumes = [_resume_at(setup, tick) for tick in _sample_restarts(setup, outcome)]
    found: dict[str, list[tuple[Resume, Finding]]] = {}
    for resume in filter(None, resumes):
        warnings = [defect for defect in resume.defects if defect.severity == "warning"]
        for defect in {defect.code: defect for defect in reversed(warnings)}.values():
            found.setdefault(defect.code, []).append((resume, defect))
    return {code: (*cases[0], len(cases) == len(resumes)) for code, cases in found.items()}


def _sample_restarts(setup: Setup, outcome: Outcome) -> list[int]:
    """The ticks of a few saves that jobs go on from."""
    stopwatch = outcome.cluster.stopwatch
    saves = [job.start for job in outcome.jobs]
    if setup.mtbf is not None and stopwatch.checkpoints:
        saves.append(stopwatch.checkpoint(1))  # other trials fail, even if the median does not
    ticks = sorted({save.tick for save in saves} - {stopwatch.start, stopwatch.end})
    stride = len(ticks) // _RESTARTS_SAMPLED + 1
    return ticks[::stride]


def _resume_at(setup: Setup, tick: int) -> Resume | None:
    """The framework's resume from a save at this tick, or None if that is not known."""
    if setup.settings.resume is None:
        return None
    plan = setup.plan
    try:
        if not event_ticks(plan, CHECKPOINT).has(tick):  # a save on exit
            plan = with_interval(setup, internals(plan).clock.updates.count(tick)).plan
        resume = job_settings(internals(plan).origin, plan).resume
        saves = plan.events[CHECKPOINT]
        return resume(saves[saves.count_up_to(batches(tick)) - 1]) if resume else None
    except StepcalcError:  # the plan is still good for a timing
        return None


def _fix_for_the_plan(setup: Setup, defect: Finding) -> Fix:
    """The resume's fix, if it also works here: a save at each epoch's end may never be reached."""
    fix = attrs.evolve(fix_data(defect), first_run=False)
    if not fix.changes:
        return fix
    if setup.settings.replan is None:
        return fix_data(defect)
    try:
        fixed = _with_plan(setup, setup.settings.replan(fix.changes))
        is_cleared = defect.code not in _find_defects(fixed, simulate(fixed, roughly=True))
    except (StepcalcError, StuckJob):
        is_cleared = False
    return fix if is_cleared else _NO_KNOWN_FIX


def _with_plan(setup: Setup, plan: Plan) -> Setup:
    return attrs.evolve(setup, plan=plan, settings=job_settings(internals(plan).origin, plan))
