"""`resume`: the `train()` call that follows a checkpoint."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Mapping

import attrs

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks.transformers._arguments import OPTIONS, is_live, overridden
from stepcalc.frameworks.transformers._loop import Call, Saved, call_of
from stepcalc.frameworks.transformers._plan import TrainerOrigin, origin_of, plan_of
from stepcalc.frameworks.transformers._resume_checks import defects, shift
from stepcalc.frameworks.transformers._settings import KINDS, Job, period
from stepcalc.frameworks.transformers._versions import OLDEST_RESUMED
from stepcalc.model.fields import FrozenMap, Where, check_float, check_int
from stepcalc.planning.events import Event, Rule
from stepcalc.planning.plan import Plan, all_events, assemble, event_ticks, internals, rules_after
from stepcalc.planning.results import Resume
from stepcalc.points import only


def resume(
    plan: Plan,
    checkpoint: Event | Mapping[str, Any],
    *,
    args: object = None,
    world_size: int | None = None,
) -> Resume:
    """What `train(resume_from_checkpoint=...)` does, defects included. `sc.check` names them.

    `checkpoint` is a "checkpoint" event of the plan, {"global_step": n}, or the contents of its trainer_state.json.
    `args` overrides the original's keys, and None for a key brings back its default.

    >>> from stepcalc.frameworks import transformers
    >>> plan = transformers.plan(args={"per_device_train_batch_size": 4, "save_steps": 6}, dataset_size=96)
    >>> again = transformers.resume(plan, {"global_step": 6}, args={"per_device_train_batch_size": 8})
    >>> again.first_sample, again.unseen_samples, again.plan.end.global_step
    (48, 24, 36)
    """
    origin = origin_of(plan, "resume")
    old = origin.call
    if not old.job.release.reaches(OLDEST_RESUMED):
        raise NotModelled(f"{old.job.release}: resuming is not modelled before {OLDEST_RESUMED}.")
    at, rules = (
        _from_state(plan, old, checkpoint)
        if isinstance(checkpoint, Mapping)
        else _from_event(plan, checkpoint)
    )
    saved = _saved(plan, old, at, checkpoint if isinstance(checkpoint, Mapping) else {})
    new = call_of(_changed(old.job, args, world_size), saved, old.updates)
    before = assemble(origin, internals(plan).clock, rules, internals(plan).lr_schedules, at)
    past = [_cut(rule, at) for rule in rules if rule.done]
    epoch, first_sample = new.next_sample(at)
    moved = shift(old, new)
    outcome = Resume(
        plan=plan_of(TrainerOrigin(new, (*origin.earlier, old.job)), plan, past),
        before=before,
        epoch=epoch,
        first_sample=first_sample,
        skip_batches=new.skipped if new.first_batches else 0,
        repeated_samples=max(0, -moved),
        unseen_samples=max(0, moved),
    )
    return attrs.evolve(outcome, defects=tuple(defects(old, new, outcome)))


def _changed(job: Job, args: object, world_size: object) -> Job:
    if world_size is None and is_live(args):
        world_size = getattr(args, "world_size", None)
    if world_size is not None:
        processes = check_int(world_size, Where("resume", "world_size", world_size))
        job = attrs.evolve(job, world_size=processes, assumed=job.assumed - {"world_size"})
    return attrs.evolve(
        job, args=overridden(job.args, args, job.world_size if world_size is None else None)
    )


def _cut(rule: Rule, at: int) -> Rule:
    """The rule with only the events that are done."""
    return attrs.evolve(rule, ticks=rule.ticks.within(-1, at - (rule.done < rule.ticks.count(at))))


def _from_event(plan: Plan, event: object) -> tuple[int, Sequence[Rule]]:
    """The checkpoint's tick, and the plan's rules with what had happened by then marked as done."""
    if not isinstance(event, Event) or event.name != "checkpoint":
        step = short_repr(event) if isinstance(event, int) else "..."
        raise ConfigError(
            f"resume(checkpoint={short_repr(event)}): the Trainer resumes only from a checkpoint; "
            f"give its step as {{'global_step': {step}}}, one of plan.events['checkpoint'], "
            "or the contents of its trainer_state.json."
        )
    return event.at, rules_after(plan, event)


def _from_state(plan: Plan, call: Call, state: Mapping[str, Any]) -> tuple[int, Sequence[Rule]]:
    step = check_int(
        state.get("global_step"), Where("trainer_state", "global_step", state.get("global_step")), 0
    )
    if not call.saved.step <= step <= call.last_step:
        raise _foreign("global_step", step, f"runs from {call.saved.step:,} to {call.last_step:,}")
    at = max(call.saved.at, call.updates.first_tick_at(step))
    earlier = event_ticks(plan, "checkpoint").count(at - 1)
    for event in all_events(plan, "checkpoint")[earlier : earlier + 1]:
        if event.step == step:
            return _from_event(plan, event)
    # A callback saved it, on a signal say. That is after the update's own events, and before its epoch's.
    place = max(i for i, rule in enumerate(internals(plan).rules) if rule.name == "epoch_end")
    rules = [
        attrs.evolve(rule, done=rule.ticks.count(at - (i >= place)))
        for i, rule in enumerate(internals(plan).rules)
    ]
    return at, [*rules[:place], Rule("checkpoint", only(at), call.updates, done=1), *rules[place:]]


def _saved(plan: Plan, call: Call, at: int, state: Mapping[str, Any]) -> Saved:
    """What the plan says that the checkpoint holds. A state must agree, but for its intervals, which users edit."""
    step, epoch = call.updates.count(at), call.state_epoch(at)
    for key, own in (
        ("max_steps", call.total),
        ("train_batch_size", call.saved_batch_size),
        ("epoch", epoch),
    ):
        if (
            state.get(key) is not None
            and abs(check_float(state[key], Where("trainer_state", key, state[key])) - own) > 0.005
        ):
            raise _foreign(key, state[key], f"has {own:,} at step {step:,}")
    intervals = dict(call.intervals)
    for kind in KINDS.values():
        if state.get(key := f"{kind}_steps") is not None:
            intervals[kind] = period(
                kind,
                OPTIONS[key].check(state[key], Where("trainer_state", key, state[key])),  # type: ignore[arg-type]
            )
    saved = Saved(at, step, epoch, FrozenMap(intervals), call.saved_batch_size)
    if call.job.args["save_only_model"]:
        if call.job.args["deepspeed"]:
            raise call.job.error(
                "save_only_model", "DeepSpeed cannot resume from weights alone; start a new run"
            )
        return saved
    counted = call.saved.scheduler_steps + step - call.saved.step
    return attrs.evolve(
        saved,
        rates=(call.peak, internals(plan).lr_schedules["0"].lr_at(at)),
        scheduler_steps=counted,
    )


def _foreign(key: str, value: object, own: str) -> ConfigError:
    return ConfigError(
        f"{Where('trainer_state', key, value)}: the plan {own}; plan with the arguments, dataset_size, world_size "
        "and version of the run that saved it, and give any changes to resume."
    )
