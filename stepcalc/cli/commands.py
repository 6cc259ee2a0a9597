"""What each command answers, as text and as JSON."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import attrs

import stepcalc as sc
from stepcalc.cli.inputs import config_of, resume_of
from stepcalc.errors import ConfigError, NotModelled, error_context
from stepcalc.files.configs import Config, read_trainer_state
from stepcalc.frameworks import transformers
from stepcalc.frameworks._unsupported import TRANSFORMERS


class Answer(NamedTuple):
    text: str
    fields: dict[str, Any]
    failed: bool = False


def _plan(flags: argparse.Namespace) -> Answer:
    config = config_of(flags)
    plan, findings = config.plan, sc.check(config.plan)
    shown = [plan.explain(), *findings] if flags.explain else [plan]
    return _answer(config, shown, {**_plan_fields(plan), **_finding_fields(findings)})


def _check(flags: argparse.Namespace) -> Answer:
    config = config_of(flags)
    findings = sc.check(resume_of(config, flags) or config.plan)
    failed = any(finding.severity == "warning" for finding in findings)
    return _answer(
        config,
        findings if failed else ["No warnings.", *findings],
        _finding_fields(findings),
        failed,
    )


def _resume(flags: argparse.Namespace) -> Answer:
    config = config_of(flags)
    resume = resume_of(config, flags)
    assert resume is not None  # --from is required
    data = ("epoch", "first_sample", "skip_batches", "repeated_samples", "unseen_samples")
    fields = {
        **_plan_fields(resume.plan),
        **{name: getattr(resume, name) for name in data},
        "changes": {
            label: {"before": old, "after": new} for label, (old, new) in resume.changes.items()
        },
        **_finding_fields(sc.check(resume)),
    }
    return _answer(config, [resume], fields)


def _compare(flags: argparse.Namespace) -> Answer:
    config = config_of(flags)
    if config.format != TRANSFORMERS:
        raise ConfigError(
            f"{flags.config}: it is a {config.format} file; compare needs the run's TrainingArguments."
        )
    state = read_trainer_state(flags.state)
    with error_context(flags.state):
        comparison = transformers.compare(config.plan, state)
    return _answer(config, [comparison], attrs.asdict(comparison), not comparison.matches)


COMMANDS: dict[str, Callable[[argparse.Namespace], Answer]] = {
    "plan": _plan,
    "check": _check,
    "resume": _resume,
    "compare": _compare,
}


def _answer(
    config: Config, shown: Iterable[object], fields: dict[str, Any], failed: bool = False
) -> Answer:
    """Every answer ends with what it rests on."""
    lines = [
        *map(str, shown),
        *["Assumed"] * bool(config.assumptions),
        *(f"  {each}" for each in config.assumptions),
    ]
    return Answer(
        "\n".join(lines),
        {"format": config.format, **fields, "assumptions": config.assumptions},
        failed,
    )


def _plan_fields(plan: sc.Plan) -> dict[str, Any]:
    start, end = (
        {**attrs.asdict(each, recurse=False), "steps": dict(each.steps)}
        for each in (plan.start, plan.end)
    )
    return {
        "start": start,
        "end": end,
        "events": {name: _event_fields(each) for name, each in plan.events.items()},
    }


def _event_fields(events: sc.Events) -> dict[str, Any]:
    first = next(iter(events), None)
    try:
        size, last = len(events), first and events[-1]
    except NotModelled:  # a union with no closed count
        size, last = None, None
    return {
        "count": size,
        "first": first and attrs.asdict(first),
        "last": last and attrs.asdict(last),
    }


def _finding_fields(findings: Iterable[sc.Finding]) -> dict[str, Any]:
    return {"findings": [attrs.asdict(finding) for finding in findings]}
