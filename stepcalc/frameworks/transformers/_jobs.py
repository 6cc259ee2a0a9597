"""What `sc.timing` needs of a Trainer plan: how to save at another interval, and how to resume."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from stepcalc.frameworks.kit import Fix
from stepcalc.frameworks.transformers._checks import build_fix
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._plan import plan_wrapped
from stepcalc.frameworks.transformers._resume import resume
from stepcalc.planning.job_settings import JobSettings
from stepcalc.planning.plan import Plan
from stepcalc.points import lcm


def job_settings(call: TrainCall, plan: Plan) -> JobSettings:
    multiple = lcm(tied_eval_interval(call) or 1, call.config.wrapper.checkpoint_multiple(call))
    return JobSettings(
        resume=functools.partial(resume, plan),
        checkpoint_fix=functools.partial(fix_checkpoints, call),
        checkpoint_multiple=multiple,
        replan=None if call.is_resumed else functools.partial(_replan, call),
    )


def tied_eval_interval(call: TrainCall) -> int | None:
    """The evaluations' interval, if load_best_model_at_end makes each save fall on one of them."""
    config = call.config
    if config.load_best_model_at_end and config.evaluation.strategy == "steps":
        return call.intervals["validation"]
    return None


def fix_checkpoints(call: TrainCall, updates: int) -> Fix:
    """The arguments that save every so many updates, and at no other interval."""
    config = call.config
    changes: dict[str, object] = {"save_strategy": "steps", "save_steps": updates}
    eval_interval = tied_eval_interval(call)
    if eval_interval and config.evaluation.interval < 1:
        changes["eval_steps"] = eval_interval  # the Trainer refuses a count beside a ratio
    if config.load_best_model_at_end and not eval_interval:
        changes.update(eval_strategy="steps", eval_steps=updates)
    note = ""
    if call.is_resumed:
        note = "also in the checkpoint's trainer_state.json, whose intervals override the arguments"
    return config.wrapper.translate_fix(call, build_fix(call, changes, note))


def _replan(call: TrainCall, changes: Mapping[str, object]) -> Plan:
    return plan_wrapped(call.config.wrapper.resumed(changes, world_size=None))
