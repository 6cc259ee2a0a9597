"""What `sc.timing` needs of a Megatron plan: its time limit, its saves and its relaunches."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from datetime import timedelta

from stepcalc._config.unknown import validate_known
from stepcalc.frameworks.kit import Fix
from stepcalc.frameworks.megatron._explain import format_stop
from stepcalc.frameworks.megatron._loop import PretrainCall, build_call
from stepcalc.frameworks.megatron._plan import plan_call
from stepcalc.frameworks.megatron._resume import resume
from stepcalc.frameworks.megatron._settings import Settings
from stepcalc.planning.job_settings import JobSettings, TimeLimit
from stepcalc.planning.plan import Plan
from stepcalc.points import ceil_div

_TIME_LIMIT = "exit_duration_in_mins"


def job_settings(call: PretrainCall, plan: Plan) -> JobSettings:
    settings = call.settings
    # These belong to one launch. Given again, they would undo every job's progress.
    relaunch = {"finetune": None, "ckpt_step": None}
    assumptions = []
    if call.exit:
        assumptions.append(f"only this launch is timed, which exits {format_stop(call)}")
    return JobSettings(
        assumptions=tuple(assumptions),
        exit_after=_time_limit(settings),
        resume=functools.partial(resume, plan, args=relaunch),
        checkpoint_fix=functools.partial(_fix_checkpoints, settings),
        replan=None if call.loaded else functools.partial(_replan, settings),
    )


def _time_limit(settings: Settings) -> TimeLimit | None:
    minutes = settings.args[_TIME_LIMIT]
    validate_known(_TIME_LIMIT, minutes)
    return TimeLimit(_TIME_LIMIT, timedelta(minutes=minutes)) if minutes else None


def _fix_checkpoints(settings: Settings, updates: int) -> Fix:
    changes: dict[str, object] = {"save_interval": updates}
    if not settings.args["save"]:
        changes["save"] = "checkpoints"
    retain_interval = settings.args["save_retain_interval"]
    if retain_interval and retain_interval % updates:  # Megatron needs a multiple
        changes["save_retain_interval"] = ceil_div(retain_interval, updates) * updates
    return Fix(changes)


def _replan(settings: Settings, changes: Mapping[str, object]) -> Plan:
    return plan_call(build_call(settings.changed(changes)))
