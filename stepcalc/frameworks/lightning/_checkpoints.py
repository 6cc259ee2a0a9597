"""Finding a user's checkpoint on a plan: from its event, or from the counters that it holds."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import attrs

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks.kit import Where, find_checkpoint
from stepcalc.frameworks.lightning._checkpoint_state import CheckpointState, checkpoint_state
from stepcalc.frameworks.lightning._events import HookRule
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._model_checkpoint import last_batch_may_wait
from stepcalc.frameworks.lightning._savers import Hook
from stepcalc.model.fields import check_int
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan, rules_after, rules_named
from stepcalc.planning.rules import locate

_SAVING_HOOKS = (Hook.BATCH_END, Hook.VALIDATION_END, Hook.EPOCH_END, Hook.TRAIN_END)
_BATCH_PROGRESS = "epoch_loop.batch_progress"
_EPOCH_PROGRESS = "epoch_progress"
_USE_ITS_PLAN = "use the plan of the fit that saved it, which after a resume is that Resume's plan."


def locate_checkpoint(plan: Plan, fit: Fit, checkpoint: object) -> CheckpointState:
    if isinstance(checkpoint, Event):
        return _from_event(plan, fit, checkpoint)
    if not isinstance(checkpoint, Mapping):
        problem = "that is no checkpoint"
        if isinstance(checkpoint, (str, os.PathLike)):
            problem = "stepcalc never unpickles a file, so load it yourself"
        raise ConfigError(
            f"checkpoint={short_repr(checkpoint)}: {problem}; "
            "give one of plan.events['checkpoint'], or the dict that torch.load returns."
        )
    if "state_dict" in checkpoint and "optimizer_states" not in checkpoint:
        raise ConfigError(
            "checkpoint: it has only weights, so Lightning cannot resume; "
            "use save_weights_only=False."
        )
    if "loops" in checkpoint:
        return _from_counters(plan, fit, checkpoint)
    event = _event_at_step(plan, fit, _read_count(checkpoint, "global_step"))
    return _from_event(plan, fit, event)


def _event_at_step(plan: Plan, fit: Fit, step: int) -> Event:
    event = find_checkpoint(plan, step)
    if event is not None:
        return event
    if any(saver.is_timed for saver in fit.settings.savers):
        raise NotModelled(
            f"checkpoint(global_step={step}): the clock decided after which batch that was saved; "
            "give the dict that torch.load returns."
        )
    saves = plan.events["checkpoint"]
    raise ConfigError(
        f"checkpoint(global_step={step}): the plan saves at steps {saves}; {_USE_ITS_PLAN}"
    )


def _from_event(plan: Plan, fit: Fit, event: Event) -> CheckpointState:
    settings = fit.settings
    if all(saver.name != event.name for saver in settings.savers):
        raise ConfigError(
            f"checkpoint={event}: that event saves nothing; give one of plan.events['checkpoint']."
        )
    saver = settings.saver_named(event.name)
    if saver.args["save_weights_only"]:
        raise ConfigError(
            f"{saver.name}(save_weights_only=True): Lightning cannot resume from that; use False."
        )
    rules_after(plan, event)  # says what is wrong with an event of another plan
    rule, _ = locate(rules_named(plan, event.name), event.at, event.index)
    assert isinstance(rule, HookRule)
    saved = checkpoint_state(plan, fit, tick=event.at, hook=rule.hook)
    if saved is None or event not in plan.events[event.name]:
        raise ConfigError(f"checkpoint={event}: an earlier fit trained up to it; {_USE_ITS_PLAN}")

    if last_batch_may_wait(settings, saver) and rule.hook is Hook.BATCH_END and saved.is_last_batch:
        raise NotModelled(
            f"checkpoint={event}: a monitored save on an epoch's last batch can wait for "
            "validation; resume from another, or give the loaded checkpoint, which says if it did."
        )
    return saved


def _from_counters(plan: Plan, fit: Fit, checkpoint: Mapping[str, Any]) -> CheckpointState:
    """Any hook will do, since another callback or `trainer.save_checkpoint` may have saved it."""
    loops = checkpoint["loops"]
    if isinstance(loops, Mapping):
        loops = loops.get("fit_loop", loops)
    tick = _read_count(loops, _BATCH_PROGRESS, "total", "ready")
    found = {"global_step": _read_count(checkpoint, "global_step"), **_loop_counters(loops)}

    differences_by_hook = []
    for hook in _SAVING_HOOKS:
        saved = checkpoint_state(plan, fit, tick=tick, hook=hook)
        if saved is None:
            continue
        differences = [
            f"{name} is {found[name]:,} where the plan has {expected:,}"
            for name, expected in _expected_counters(saved).items()
            if found[name] != expected
        ]
        if not differences:
            return _with_final_loader_state(saved, loops)
        differences_by_hook.append(differences)

    out_of_range = f"the plan runs from {plan.start.batches:,} to {plan.end.batches:,}"
    fewest = min(differences_by_hook, key=len, default=[out_of_range])
    raise ConfigError(
        f"checkpoint: it was saved after batch {tick:,}, and {', '.join(fewest)}; {_USE_ITS_PLAN}"
    )


def _loop_counters(loops: object) -> dict[str, int]:
    paths = {
        "current_epoch": (_EPOCH_PROGRESS, "current", "completed"),
        "the batch in the epoch": (_BATCH_PROGRESS, "current", "ready"),
        "the count of completed batches": (_BATCH_PROGRESS, "total", "completed"),
        "the count of started epochs": (_EPOCH_PROGRESS, "total", "started"),
        "the count of processed epochs": (_EPOCH_PROGRESS, "current", "processed"),
        "the logged step": ("epoch_loop.state_dict", "_batches_that_stepped"),
    }
    return {name: _read_count(loops, *path) for name, path in paths.items()}


def _expected_counters(saved: CheckpointState) -> dict[str, int]:
    return {
        "global_step": saved.global_step,
        "current_epoch": saved.progress.current,
        "the batch in the epoch": saved.epoch_batches,
        "the count of completed batches": saved.tick - saved.unfinished_batches,
        "the count of started epochs": saved.progress.started,
        "the count of processed epochs": saved.progress.processed,
        "the logged step": saved.logged_step,
    }


def _with_final_loader_state(saved: CheckpointState, loops: Mapping[str, Any]) -> CheckpointState:
    """A save after fit() has the counters of on_train_end, but its loader has been reset."""
    if saved.hook is not Hook.TRAIN_END or not saved.loader_state:
        return saved
    states = loops.get("state_dict", {}).get("combined_loader")
    if not states or "_num_yielded" not in states[0]:
        raise NotModelled(
            "checkpoint: it is from the end of a fit, "
            "and its loader's state does not say how far it read."
        )
    return attrs.evolve(saved, loader_state=states[0]["_num_yielded"])


def _read_count(value: object, *keys: str) -> int:
    path = ".".join(keys)
    for key in keys:
        if not isinstance(value, Mapping) or key not in value:
            raise ConfigError(
                f"checkpoint: it has no {path}; give the whole dict that torch.load returns."
            )
        value = value[key]
    return check_int(value, Where("checkpoint", path, value), 0)
