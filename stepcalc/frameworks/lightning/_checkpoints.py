"""Finding a checkpoint on a plan: from its event, or from the counters that Lightning saved."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import attrs

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks.lightning._explain import LightningOrigin
from stepcalc.frameworks.lightning._loop import ORDER
from stepcalc.frameworks.lightning._resume import Saved, saved_at
from stepcalc.frameworks.lightning._settings import BATCH_END, EPOCH_END, TRAIN_END, VALIDATION_END
from stepcalc.model.fields import Where, check_int
from stepcalc.planning.events import Event, Rule
from stepcalc.planning.plan import Plan, event_ticks, internals, rules_after

_USE_ITS_PLAN = "use the plan of the fit that saved it, which after a resume is that Resume's plan."


def locate(plan: Plan, origin: LightningOrigin, checkpoint: object) -> Saved:
    if isinstance(checkpoint, Event):
        return _from_event(plan, origin, checkpoint)
    if not isinstance(checkpoint, Mapping):
        load = "stepcalc never unpickles a file, so load it yourself" * isinstance(
            checkpoint, (str, os.PathLike)
        )
        raise ConfigError(
            f"checkpoint={short_repr(checkpoint)}: {load or 'that is no checkpoint'}; "
            "give one of plan.events['checkpoint'], or the dict that torch.load returns."
        )
    if "state_dict" in checkpoint and "optimizer_states" not in checkpoint:
        raise ConfigError(
            "checkpoint: it has only weights, so Lightning cannot resume; use save_weights_only=False."
        )
    if "loops" in checkpoint:
        return _from_counters(plan, origin, checkpoint)
    step, saves = _number(checkpoint, "global_step"), plan.events["checkpoint"]
    earlier = event_ticks(plan, "checkpoint").count(
        internals(plan).clock.counters["steps"].first_tick_at(step) - 1
    )
    for event in saves[max(0, earlier - saves[0].index) :][:1] if saves else ():
        if event.step == step:
            return _from_event(plan, origin, event)
    raise ConfigError(
        f"checkpoint(global_step={step}): the plan saves at steps {saves}; {_USE_ITS_PLAN}"
    )


def rules_at(plan: Plan, origin: LightningOrigin, tick: int, hook: str) -> list[Rule]:
    """The plan's rules, with all that happens up to that hook's checkpoint marked as done."""
    return [
        attrs.evolve(
            rule,
            done=max(rule.done, rule.ticks.count(tick - (ORDER.index(place) > ORDER.index(hook)))),
        )
        for place, rule in zip(origin.places, internals(plan).rules)
    ]


def _saved(plan: Plan, origin: LightningOrigin, tick: int, hook: str) -> Saved | None:
    validated = event_ticks(plan, "validation").count(tick - (hook == BATCH_END)) > 0
    return saved_at(
        origin.fit, tick, hook, internals(plan).clock.counters["steps"].count(tick), validated
    )


def _from_event(plan: Plan, origin: LightningOrigin, event: Event) -> Saved:
    if event.name != "checkpoint":
        raise ConfigError(
            f"checkpoint={event}: that event saves nothing; give one of plan.events['checkpoint']."
        )
    rules_after(plan, event)  # says what is wrong with an event of another plan
    hook = next(
        place
        for place, rule in zip(origin.places, internals(plan).rules)
        if rule.name == "checkpoint"
    )
    saved = _saved(plan, origin, event.at, hook)
    if saved is None or event not in plan.events["checkpoint"]:
        raise ConfigError(f"checkpoint={event}: an earlier fit trained up to it; {_USE_ITS_PLAN}")
    settings = origin.fit.settings
    if (
        hook == BATCH_END
        and saved.is_last
        and settings.validates
        and settings.given.checkpoint["monitor"]
    ):
        raise NotModelled(
            f"checkpoint={event}: a monitored save on an epoch's last batch can wait for validation; "
            "give the loaded checkpoint, which says whether it did."
        )
    return saved


def _from_counters(plan: Plan, origin: LightningOrigin, checkpoint: Mapping[str, Any]) -> Saved:
    """Any hook will do, since another callback or `trainer.save_checkpoint` may have saved it."""
    loops = checkpoint["loops"]
    loops = loops.get("fit_loop", loops) if isinstance(loops, Mapping) else loops
    batches, epochs = "epoch_loop.batch_progress", "epoch_progress"
    tick = _number(loops, batches, "total", "ready")
    theirs = {
        "global_step": _number(checkpoint, "global_step"),
        "current_epoch": _number(loops, epochs, "current", "completed"),
        "the batch in the epoch": _number(loops, batches, "current", "ready"),
        "the count of completed batches": _number(loops, batches, "total", "completed"),
        "the count of started epochs": _number(loops, epochs, "total", "started"),
        "the count of processed epochs": _number(loops, epochs, "current", "processed"),
        "the logged step": _number(loops, "epoch_loop.state_dict", "_batches_that_stepped"),
    }
    misses = []
    for hook in (BATCH_END, VALIDATION_END, EPOCH_END, TRAIN_END):
        if saved := _saved(plan, origin, tick, hook):
            progress = saved.progress
            ours = (saved.step, progress.current, saved.batch, tick - saved.unfinished)
            pairs = zip(theirs.items(), (*ours, progress.entered, progress.processed, saved.logged))
            misses.append(
                [
                    f"{name} is {its:,} where the plan has {own:,}"
                    for (name, its), own in pairs
                    if its != own
                ]
            )
            if not misses[-1]:
                return _after_fit(saved, loops) if hook == TRAIN_END else saved
    nearest = min(
        misses,
        key=len,
        default=[f"the plan runs from {plan.start.batches:,} to {plan.end.batches:,}"],
    )
    raise ConfigError(
        f"checkpoint: it was saved after batch {tick:,}, and {', '.join(nearest)}; {_USE_ITS_PLAN}"
    )


def _after_fit(saved: Saved, loops: Mapping[str, Any]) -> Saved:
    """on_train_end and a save after fit() write the same counters, but by then the loader has been reset."""
    states = loops.get("state_dict", {}).get("combined_loader")
    if saved.loader_state and not (states and "_num_yielded" in states[0]):
        raise NotModelled(
            "checkpoint: it is from the end of a fit, and its loader's state does not say how far it read."
        )
    return (
        attrs.evolve(saved, loader_state=states[0]["_num_yielded"]) if saved.loader_state else saved
    )


def _number(value: object, *keys: str) -> int:
    for key in keys:
        if not isinstance(value, Mapping) or key not in value:
            raise ConfigError(
                f"checkpoint: it has no {'.'.join(keys)}; give the whole dict that torch.load returns."
            )
        value = value[key]
    return check_int(value, Where("checkpoint", ".".join(keys), value), 0)
