"""Plans, resumes, timings and findings as the fields that `--json` prints."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

import stepcalc as sc
from stepcalc.errors import NotModelled
from stepcalc.planning.plan import peak_lr

_BATCH_FIELDS = ("micro", "replicas", "accumulation", "global_size")


class Edit(NamedTuple):
    """A fix for the command line."""

    action: str  # the start of a sentence
    changes: Mapping[str, object]  # plain data, in the names of the user's file or flags
    flags: Sequence[str] = ()  # the words that the action tells the user to type


def plan_fields(plan: sc.Plan) -> dict[str, object]:
    batch = plan.batch_at(plan.start)
    return {
        "batch": {name: getattr(batch, name) for name in _BATCH_FIELDS},
        "peak_lr": peak_lr(plan),
        "start": _position_fields(plan.start),
        "end": _position_fields(plan.end),
        "events": {name: _event_fields(events) for name, events in plan.events.items()},
    }


def resume_fields(resume: sc.Resume) -> dict[str, object]:
    changes = {label: {"before": old, "after": new} for label, (old, new) in resume.changes.items()}
    return {
        **plan_fields(resume.plan),
        "epoch": resume.epoch,
        "first_sample": resume.first_sample,
        "skip_batches": resume.skip_batches,
        "repeated_samples": resume.repeated_samples,
        "unseen_samples": resume.unseen_samples,
        "changes": changes,
    }


def timing_fields(timing: sc.Timing) -> dict[str, object]:
    return {
        "seconds": timing.total.total_seconds(),
        "percentiles": {str(n): timing.quantile(n / 100).total_seconds() for n in (10, 50, 90)},
        "breakdown": {part: time.total_seconds() for part, time in timing.breakdown.items()},
        "jobs": [_job_fields(job) for job in timing.jobs],
    }


def _job_fields(job: sc.Job) -> dict[str, object]:
    positions = {
        name: _position_fields(getattr(job, name)) for name in ("start", "reached", "saved")
    }
    return {**positions, "seconds": job.duration.total_seconds(), "ending": job.ending}


def finding_fields(finding: sc.Finding, edit: Edit) -> dict[str, object]:
    return {**attrs.asdict(finding), "changes": edit.changes, "flags": edit.flags}


def _position_fields(position: sc.Position) -> dict[str, object]:
    return {**attrs.asdict(position, recurse=False), "steps": dict(position.steps)}


def _event_fields(events: sc.Events) -> dict[str, object]:
    if not events:
        return {"count": 0, "first": None, "last": None}
    first = attrs.asdict(next(iter(events)))
    try:
        return {"count": len(events), "first": first, "last": attrs.asdict(events[-1])}
    except NotModelled:  # a union of cadences that is too irregular to count
        return {"count": None, "first": first, "last": None}
