"""What `sc.timing` needs of a torchtitan plan: its saves and its relaunches."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from stepcalc.frameworks.kit import Fix
from stepcalc.frameworks.torchtitan._loop import TrainCall
from stepcalc.frameworks.torchtitan._plan import plan_settings
from stepcalc.frameworks.torchtitan._resume import changed_settings, resume
from stepcalc.frameworks.torchtitan._settings import Settings
from stepcalc.planning.job_settings import JobSettings
from stepcalc.planning.plan import Plan


def job_settings(call: TrainCall, plan: Plan) -> JobSettings:
    settings = call.settings
    # These belong to one launch. Given again, they would undo every job's progress.
    relaunch = dict.fromkeys(map(settings.checkpoint_key, ["load_step", "exclude_from_loading"]))
    return JobSettings(
        resume=functools.partial(resume, plan, args=relaunch),
        checkpoint_fix=functools.partial(_fix_checkpoints, settings),
        replan=None if call.start.step else functools.partial(_replan, settings),
    )


def _fix_checkpoints(settings: Settings, updates: int) -> Fix:
    changes: dict[str, object] = {settings.checkpoint_key("interval"): updates}
    if not settings.args[settings.release.saves]:
        changes[settings.release.saves] = True
    if settings.checkpoint("load_only"):
        changes[settings.checkpoint_key("load_only")] = False
    return Fix(changes)


def _replan(settings: Settings, changes: Mapping[str, object]) -> Plan:
    return plan_settings(changed_settings(settings, changes))
