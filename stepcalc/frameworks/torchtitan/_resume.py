"""`resume`: the launch that finds a checkpoint in its folder."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks.kit import Where, find_checkpoint
from stepcalc.frameworks.torchtitan._arguments import (
    build_spec,
    dotted_keys,
    live_version,
    validate_one_release,
)
from stepcalc.frameworks.torchtitan._loop import Start, TrainCall, build_call, oldest_save_left
from stepcalc.frameworks.torchtitan._plan import plan_call, torchtitan_origin
from stepcalc.frameworks.torchtitan._resume_checks import check_resume
from stepcalc.frameworks.torchtitan._scheduler import build_scheduler
from stepcalc.frameworks.torchtitan._settings import Settings, resolve_settings
from stepcalc.model.fields import check_int
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan, event_ticks, rest_of, rules_after
from stepcalc.planning.results import Resume, finish_resume


def resume(
    plan: Plan,
    checkpoint: Event | Mapping[str, object],
    *,
    args: object = None,
    world_size: int | None = None,
) -> Resume:
    """Plan the launch that finds a checkpoint as the newest in its folder, defects included.

    Args:
        plan: The plan of the launch that saved the checkpoint.
        checkpoint: One of `plan.events["checkpoint"]`, or `{"global_step": n}`.
        args: The keys that change, nested or dotted. None drops a key. A live config replaces
            them all.
        world_size: The new number of processes, model-parallel ones too. By default, as before.

    Returns:
        The next launch, and where its data starts. `sc.check` names what goes wrong.

    Raises:
        ConfigError: The checkpoint is not of this launch, or torchtitan would fail to load it.

    Examples:
        The first update still uses the old schedule's rate, which the optimizer has stored:

        >>> from stepcalc.frameworks import torchtitan
        >>> args = {"training.steps": 1000, "checkpointer.last_save_model_only": False}
        >>> plan = torchtitan.plan(args=args)
        >>> longer = torchtitan.resume(plan, {"global_step": 1000}, args={"training.steps": 2000})
        >>> longer.plan.lrs()[:2].round(5).tolist()
        [0.0, 0.00044]
    """
    old = torchtitan_origin(plan).call
    event = _find_event(plan, old, checkpoint)
    changes = {} if args is None else dotted_keys(args)
    if live_version(args):
        changes = {**dict.fromkeys(old.settings.args.given), **changes}
    settings = changed_settings(old.settings, changes, world_size)
    _validate_loading(old.settings, settings, event.step)

    rules = rules_after(plan, event)
    samples_read = old.start.samples_read + plan.at(event).samples - plan.start.samples
    new = build_call(settings, _load(plan, old, settings, event, samples_read))
    per_batch = settings.batch.micro * settings.batch.replicas
    skip_batches, remainder = divmod(new.start.samples_read, per_batch)
    result = Resume(
        plan=plan_call(new, plan, rules),
        before=rest_of(plan, rules, event.at),
        epoch=0,
        first_sample=new.start.samples_read,
        skip_batches=None if remainder else skip_batches,
        repeated_samples=samples_read - new.start.samples_read,
        unseen_samples=0,
    )
    written = settings.args.written()
    replay = functools.partial(
        resume,
        checkpoint={"global_step": event.step},
        args={**dict.fromkeys(old.settings.args.given), **written},
        world_size=settings.world_size,
    )
    checks = functools.partial(check_resume, old, new)
    return finish_resume(result, resumed_from=plan, checks=checks, replay=replay)


def changed_settings(
    old: Settings, changes: Mapping[str, object], world_size: int | None = None
) -> Settings:
    """The settings with these dotted keys changed. None for a section drops all of its keys."""
    validate_one_release(changes, old.release)
    sections = tuple(f"{key}." for key, value in changes.items() if value is None)
    dropped = dict.fromkeys(key for key in old.args.given if key.startswith(sections))
    if world_size is None:
        world_size = old.world_size
    return resolve_settings(
        build_spec(old.release).override(old.args, {**dropped, **changes}),
        old.release,
        is_release_assumed=old.is_release_assumed,
        world_size=check_int(world_size, Where("resume", "world_size", world_size)),
        dataset_size=old.dataset_size,
    )


def _find_event(plan: Plan, call: TrainCall, checkpoint: object) -> Event:
    if isinstance(checkpoint, Event) and checkpoint.name == "checkpoint":
        step = checkpoint.step
    elif isinstance(checkpoint, Mapping):
        given = checkpoint.get("global_step")
        step = check_int(given, Where("checkpoint", "global_step", given))
    else:
        raise ConfigError(
            f"resume(checkpoint={short_repr(checkpoint)}): torchtitan resumes only from a "
            "checkpoint; give {'global_step': n}, or one of plan.events['checkpoint']."
        )
    event = find_checkpoint(plan, step) if step >= call.start.step else None
    if event is None:
        raise ConfigError(
            f"this launch has no checkpoint at step {step:,}; it saves at "
            f"{plan.events['checkpoint']}."
        )
    return event


def _validate_loading(old: Settings, new: Settings, step: int) -> None:
    last_save_key = old.checkpoint_key("last_save_model_only")
    if step == old.steps and old.args[last_save_key]:
        problem = (
            f"the checkpoint at step {step:,} holds only the model, so loading it fails; "
            "resume from an earlier one, or give False in the first run"
        )
        raise old.error(last_save_key, problem)
    if not new.args[new.release.saves]:
        raise new.error(new.release.saves, "then nothing is loaded; keep it on, with load_only")
    if new.checkpoint("folder") != old.checkpoint("folder"):
        problem = "torchtitan looks only there for its checkpoint; keep the old folder"
        raise new.error(new.checkpoint_key("folder"), problem)
    if new.checkpoint("load_step") not in (-1, step):
        problem = f"torchtitan would load that step, not {step:,}; leave it out"
        raise new.error(new.checkpoint_key("load_step"), problem)

    excluded_key = new.checkpoint_key("exclude_from_loading")
    excluded = new.args[excluded_key]
    if "train_state" in excluded:
        raise NotModelled(
            f"{excluded_key}: without train_state the steps start again, beside a scheduler and "
            "data that go on; leave it out, or plan a new run."
        )
    if new.batch.replicas != old.batch.replicas and "dataloader" not in excluded:
        raise ConfigError(
            f"world_size={new.world_size}: the loader refuses to go from {old.batch.replicas:,} "
            f"replicas to {new.batch.replicas:,}; keep their number, or give "
            f"{excluded_key}=['dataloader'], which starts the data again."
        )


def _load(plan: Plan, old: TrainCall, new: Settings, event: Event, samples_read: int) -> Start:
    """What the new launch takes from the checkpoint."""
    excluded = new.checkpoint("exclude_from_loading")
    loads_scheduler = "lr_scheduler" not in excluded
    if "optimizer" in excluded:  # the new scheduler has set its first rate
        stored_lr = build_scheduler(new, new.args[new.release.lr]).lr_at(0)
    else:
        stored_lr = plan.lr(plan.at(event))
    keeps_peak = loads_scheduler and not new.release.takes_new_lr
    return Start(
        step=event.step,
        tick=event.at,
        samples_read=0 if "dataloader" in excluded else samples_read,
        scheduler_count=old.scheduler_count(event.step) if loads_scheduler else 0,
        peak_lr=old.scheduler.peak if keeps_peak else None,
        stored_lr=stored_lr,
        oldest_save=oldest_save_left(old, event_ticks(plan, "checkpoint"), event.at),
    )
