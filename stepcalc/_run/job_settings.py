"""How `sc.timing` changes the cadences of a Run."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import attrs

from stepcalc._run import planner
from stepcalc._run.fixes import Fixes
from stepcalc._run.resolved import ResolvedRun
from stepcalc.planning.job_settings import JobSettings
from stepcalc.planning.plan import Plan


def run_job_settings(resolved: ResolvedRun, plan: Plan) -> JobSettings:
    fixes = Fixes(resolved, plan)

    def replan(changes: Mapping[str, Any]) -> Plan:
        return planner.plan(attrs.evolve(resolved.run, **changes))

    return JobSettings(
        checkpoint_fix=functools.partial(fixes.fire_every, "checkpoint"),
        event_fix=fixes.fire_every,
        replan=None if fixes.is_resumed else replan,
    )
