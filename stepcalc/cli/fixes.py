"""A finding's fix, as the flags or the edits to a file that apply it."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping

import attrs

import stepcalc as sc
from stepcalc._config.launch import Launch, as_flag
from stepcalc.cli.inputs import Source
from stepcalc.cli.json_fields import Edit
from stepcalc.frameworks.kit import Framework, ResumeChanges
from stepcalc.planning.findings import Fix, fix_data


def for_cli(
    finding: sc.Finding, source: Source, resume: sc.Resume | None
) -> tuple[sc.Finding, Edit]:
    """The finding with a fix that can be typed, and what that fix changes in this command."""
    sentence, edit = fix_for_cli(fix_data(finding), source, resume)
    return attrs.evolve(finding, fix=sentence), edit


def fix_for_cli(fix: Fix, source: Source, resume: sc.Resume | None) -> tuple[str, Edit]:
    edit = _edit(fix, source, resume)
    sentence = fix.for_cli(edit.action)
    if fix.first_run:  # it is too late to apply it to this command's resume
        return sentence, edit._replace(changes={})
    return sentence, edit


def _edit(fix: Fix, source: Source, resume: sc.Resume | None) -> Edit:
    if not fix.changes:
        return Edit("", {})
    if source.framework:
        is_resume = resume is not None and not fix.first_run
        words = _framework_flags(fix.changes, source.framework, is_resume)
        return Edit(f"use {shlex.join(words)}", fix.changes, words)

    from stepcalc.cli import run_edits  # a framework's file is checked sooner without it

    plan = resume.plan if resume else source.plan
    assert plan.run is not None
    if (plan.start.batches or plan.run.changes) and not fix.first_run:
        return run_edits.resume_flags(fix.changes)
    first_run = source.plan.run
    assert first_run is not None
    if source.is_file:
        return run_edits.file_edits(first_run, fix.changes)
    return run_edits.run_flags(first_run, fix.changes)


def _framework_flags(
    changes: Mapping[str, object], framework: Framework, is_resume: bool
) -> list[str]:
    # A setting that has a flag of its own needs that flag, which would win over --set or --new.
    fields_with_flags = attrs.fields_dict(ResumeChanges if is_resume else Launch)
    words = []
    for key, value in changes.items():
        field = framework.launch_names.get(key)
        if field not in fields_with_flags or value is None:
            words += ["--new" if is_resume else "--set", f"{key}={_as_text(value)}"]
        elif isinstance(value, bool):
            words.append(as_flag(field if value else f"no_{field}"))
        else:
            words += [as_flag(f"new_{field}" if is_resume else field), str(value)]
    return words


def _as_text(value: object) -> str:
    """What `--set` reads back as this value."""
    return value if isinstance(value, str) else json.dumps(value, default=dict)
