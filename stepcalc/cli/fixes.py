"""A finding's fix, as the flags that apply it."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping

import attrs

import stepcalc as sc
from stepcalc._config.launch import as_flag
from stepcalc.cli.inputs import Source
from stepcalc.frameworks.kit import Framework
from stepcalc.planning.findings import fix_data

# The fields of Launch that a resume changes with a flag of their own.
_RESUME_FLAGS = {"devices": "--new-devices", "batch_size": "--new-batch-size"}


def with_cli_fix(finding: sc.Finding, source: Source, resume: sc.Resume | None) -> sc.Finding:
    """The same finding, with a fix that can be typed."""
    fix = fix_data(finding)
    action = ""
    if fix.changes and source.framework:
        is_resume = resume is not None and not fix.first_run
        action = "use " + shlex.join(_framework_flags(fix.changes, source.framework, is_resume))
    return attrs.evolve(finding, fix=fix.for_cli(action))


def _framework_flags(
    changes: Mapping[str, object], framework: Framework, is_resume: bool
) -> list[str]:
    words = []
    for key, value in changes.items():
        field = framework.launch_names.get(key)
        if field is None:
            words += ["--new" if is_resume else "--set", f"{key}={_as_text(value)}"]
        elif isinstance(value, bool):
            words.append(as_flag(field if value else f"no_{field}"))
        elif is_resume and field in _RESUME_FLAGS:
            words += [_RESUME_FLAGS[field], str(value)]
        else:
            words += [as_flag(field), str(value)]
    return words


def _as_text(value: object) -> str:
    """What `--set` reads back as this value."""
    return value if isinstance(value, str) else json.dumps(value, default=dict)
