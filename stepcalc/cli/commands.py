"""What each command answers, as text and as JSON."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs

import stepcalc as sc
from stepcalc.cli import json_fields
from stepcalc.cli.fixes import for_cli
from stepcalc.cli.inputs import Source, read_source
from stepcalc.cli.resumes import read_resume
from stepcalc.errors import NotModelled, error_context
from stepcalc.planning.plan import warning_lines


class Answer(NamedTuple):
    text: str
    fields: dict[str, object]
    failed: bool = False


def _plan(flags: argparse.Namespace) -> Answer:
    source = read_source(flags)
    plan = source.plan
    findings, finding_fields = _findings(source, resume=None)
    if flags.explain:
        text = "\n".join([plan.explain(), *map(str, findings)])
    else:
        text = _table_text(plan, findings)
    fields = {**json_fields.plan_fields(plan), "findings": finding_fields}
    return Answer(text, _with_context(fields, source, plan))


def _check(flags: argparse.Namespace) -> Answer:
    source = read_source(flags)
    resume = read_resume(source, flags)
    plan = resume.plan if resume else source.plan
    findings, finding_fields = _findings(source, resume)
    failed = bool(warning_lines(findings))
    lines = [] if failed else ["No warnings."]
    lines += map(str, findings)
    lines += _assumption_lines(plan)
    fields: dict[str, object] = {"findings": finding_fields}
    return Answer("\n".join(lines), _with_context(fields, source, plan), failed)


def _resume(flags: argparse.Namespace) -> Answer:
    source = read_source(flags)
    resume = read_resume(source, flags)
    assert resume is not None  # --from is required
    findings, finding_fields = _findings(source, resume)
    fields = {**json_fields.resume_fields(resume), "findings": finding_fields}
    return Answer(_table_text(resume, findings), _with_context(fields, source, resume.plan))


def _time(flags: argparse.Namespace) -> Answer:
    from stepcalc.cli.timing import read_timing  # the other commands start sooner without it

    source = read_source(flags)
    resume = read_resume(source, flags)
    timing = read_timing(source, resume, flags)
    findings, finding_fields = _findings(source, resume, subject=timing)
    fields = {**json_fields.timing_fields(timing), "findings": finding_fields}
    return Answer(_table_text(timing, findings), _with_context(fields, source, timing))


def _compare(flags: argparse.Namespace) -> Answer:
    source = read_source(flags)
    framework = source.framework
    if not (framework and framework.read_state and framework.compare):
        raise NotModelled(
            f"{flags.config}: it is a {source.format} file, and stepcalc cannot read the log of "
            "such a run; use `stepcalc plan` to see the steps that it should have."
        )
    state = framework.read_state(flags.state)
    with error_context(flags.state):
        comparison: Any = framework.compare(source.plan, state)
    text = "\n".join([str(comparison), *_assumption_lines(source.plan)])
    fields = _with_context(attrs.asdict(comparison), source, source.plan)
    return Answer(text, fields, failed=not comparison.matches)


COMMANDS: dict[str, Callable[[argparse.Namespace], Answer]] = {
    "plan": _plan,
    "check": _check,
    "resume": _resume,
    "time": _time,
    "compare": _compare,
}


def _findings(
    source: Source, resume: sc.Resume | None, subject: sc.Timing | None = None
) -> tuple[list[sc.Finding], list[dict[str, object]]]:
    """The findings with fixes for the command line, and the same as JSON."""
    findings = []
    fields = []
    for finding in sc.check(subject or resume or source.plan):
        shown, edit = for_cli(finding, source, resume)
        findings.append(shown)
        fields.append(json_fields.finding_fields(shown, edit))
    return findings, fields


def _table_text(subject: sc.Plan | sc.Resume | sc.Timing, findings: Sequence[sc.Finding]) -> str:
    return attrs.evolve(subject._table(), notes=warning_lines(findings)).text()


def _assumption_lines(plan: sc.Plan) -> list[str]:
    if not plan.assumptions:
        return []
    return ["Assumed", *(f"  {sentence}" for sentence in plan.assumptions)]


def _with_context(
    fields: dict[str, object], source: Source, subject: sc.Plan | sc.Timing
) -> dict[str, object]:
    return {"format": source.format, **fields, "assumptions": subject.assumptions}
