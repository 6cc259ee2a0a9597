"""`resume`: the `train()` call that follows a checkpoint."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from stepcalc.errors import NotModelled
from stepcalc.frameworks.kit import Rule
from stepcalc.frameworks.transformers._checkpoints import (
    STATE_KEYS,
    locate_checkpoint,
    read_checkpoint,
)
from stepcalc.frameworks.transformers._loop import DataPosition, TrainCall, build_call
from stepcalc.frameworks.transformers._plan import TrainerOrigin, plan_call, trainer_origin
from stepcalc.frameworks.transformers._versions import OLDEST_RESUMED
from stepcalc.frameworks.transformers._wrapper import Wrapper, reworded_errors, translate_findings
from stepcalc.planning.findings import Finding
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan, rest_of
from stepcalc.planning.results import Resume, finish_resume


def resume(
    plan: Plan,
    checkpoint: Event | Mapping[str, object],
    *,
    args: object = None,
    world_size: int | None = None,
) -> Resume:
    """Plan what `train(resume_from_checkpoint=...)` does, defects included.

    Args:
        plan: The plan of the run that saved the checkpoint.
        checkpoint: One of `plan.events["checkpoint"]`, `{"global_step": n}`, or the contents of
            the checkpoint's trainer_state.json.
        args: The arguments that change. None for a key brings back its default. A live
            TrainingArguments replaces them all.
        world_size: The new number of processes. By default that of a live `args`, or as before.

    Returns:
        The rest of the run, and where the loader restarts. `sc.check` names what goes wrong.
        Repeated and unseen samples are counted by their place in the epoch. If the epoch comes in
        another order, the seed decides how many more there are, and a warning estimates them.

    Raises:
        ConfigError: The checkpoint is not of this plan, or the Trainer would refuse the changes.
        NotModelled: The release is older than 4.36.

    Examples:
        A larger batch makes the Trainer skip samples that it has not read:

        >>> from stepcalc.frameworks import transformers
        >>> args = {"per_device_train_batch_size": 4, "save_steps": 6}
        >>> plan = transformers.plan(args=args, dataset_size=96)
        >>> changes = {"per_device_train_batch_size": 8}
        >>> resume = transformers.resume(plan, {"global_step": 6}, args=changes)
        >>> resume.first_sample, resume.unseen_samples, resume.plan.end.global_step
        (48, 24, 36)
    """
    wrapper = trainer_origin(plan, "resume").wrapper
    return resume_wrapped(plan, checkpoint, wrapper.resumed(args, world_size))


def resume_wrapped(
    plan: Plan, checkpoint: Event | Mapping[str, object], wrapper: Wrapper
) -> Resume:
    """What this launch does with a checkpoint of the plan."""
    origin = trainer_origin(plan, "resume")
    old = origin.call
    release = old.config.release
    if not release.is_at_least(OLDEST_RESUMED):
        raise NotModelled(f"{release}: resuming is not modelled before {OLDEST_RESUMED}.")
    if old.config.is_layerwise:
        raise NotModelled(
            f"optim={old.config.optimizer!r}: a checkpoint holds nothing of a layer-wise optimizer "
            "or its schedulers; plan the rest as a new run."
        )

    tick, rules = locate_checkpoint(plan, old, checkpoint)
    state = {}
    if isinstance(checkpoint, Mapping):
        state = {key: checkpoint[key] for key in STATE_KEYS if key in checkpoint}
    saved = read_checkpoint(plan, old, tick=tick, state=state)
    with reworded_errors(wrapper):
        new = build_call(wrapper.trainer_config(), saved, old.updates)

    new_origin = TrainerOrigin(
        new,
        earlier_configs=(*origin.earlier_configs, old.config),
        resume_steps=(*origin.resume_steps, new.start_step),
    )
    past_rules = [_only_done_events(rule, tick) for rule in rules if rule.done]
    restart = new.data_position(tick)
    jump = _samples_jumped(old, new)
    result = Resume(
        plan=wrapper.with_report(plan_call(new_origin, plan, past_rules)),
        before=rest_of(plan, rules, tick),
        epoch=restart.epoch,
        first_sample=restart.sample,
        skip_batches=new.layout.skipped_batches if new.layout.first_epoch_batches else 0,
        repeated_samples=max(0, -jump),
        unseen_samples=max(0, jump),
    )
    checks = functools.partial(_check_resume, old, new)
    changes = _plain_changes(origin.wrapper, wrapper)
    replay = functools.partial(resume, checkpoint=state or checkpoint, **changes)
    return finish_resume(result, resumed_from=plan, checks=checks, replay=replay)


def _check_resume(old: TrainCall, new: TrainCall, result: Resume) -> Iterable[Finding]:
    return translate_findings(new, new.config.wrapper.resume_findings(old, new, result))


def _only_done_events(rule: Rule, tick: int) -> Rule:
    """The rule without the events after the checkpoint, some of which may share its tick."""
    is_pending = rule.done < rule.ticks.count(tick)
    last_tick = tick - 1 if is_pending else tick
    return attrs.evolve(rule, ticks=rule.ticks.within(-1, last_tick))


def _samples_jumped(old: TrainCall, new: TrainCall) -> int:
    """How many samples the resume moves the loader ahead. It is negative for a move back."""
    stopped = old.data_position(new.start)
    stopped = stopped._replace(sample=_as_new_samples(stopped.sample, old, new))
    restart = new.data_position(new.start)
    if not old.config.sized:  # a stream's passes are alike, and no limit counts them
        return restart.sample - stopped.sample
    if new.end == new.start:  # nothing is read, so what the epochs had left stays unread
        max_epochs = min(new.totals.max_epochs, old.totals.max_epochs)
        restart = max(stopped, DataPosition(max_epochs, 0))

    # Skipped samples belong to the old call's epochs, and repeated ones to the new call's.
    reader = old if restart > stopped else new
    epoch_size = reader.loader.samples_read(reader.layout.batches_per_epoch)
    epoch_size = _as_new_samples(epoch_size, reader, new)

    def samples_before(position: DataPosition) -> int:
        return position.epoch * epoch_size + min(position.sample, epoch_size)

    return samples_before(restart) - samples_before(stopped)


def _as_new_samples(samples: int, reader: TrainCall, new: TrainCall) -> int:
    """The samples that `new` makes of the same rows. It may repeat each row more or less often."""
    return samples * new.config.wrapper.samples_per_row // reader.config.wrapper.samples_per_row


def _plain_changes(old: Wrapper, new: Wrapper) -> dict[str, Any]:
    """The keywords with which `resume` goes from one launch to the other, as plain values."""
    args = new.plain_args()
    for name in old.plain_args():
        args.setdefault(name, None)
    return {"args": args, "world_size": new.world_size}
