"""`resume`: the launch that loads a checkpoint."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence

import attrs

from stepcalc.errors import ConfigError, short_repr
from stepcalc.frameworks.kit import Rule, Where, find_checkpoint
from stepcalc.frameworks.megatron._arguments import flag_error, standard_flags
from stepcalc.frameworks.megatron._events import with_unplanned_save
from stepcalc.frameworks.megatron._loop import CheckpointState, PretrainCall, build_call
from stepcalc.frameworks.megatron._plan import megatron_origin, plan_call
from stepcalc.model.fields import check_int
from stepcalc.planning.findings import Finding
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan, internals, rest_of, rules_after
from stepcalc.planning.results import Resume, finish_resume


def resume(
    plan: Plan,
    checkpoint: Event | Mapping[str, object],
    *,
    args: Mapping[str, object] | None = None,
    world_size: int | None = None,
) -> Resume:
    """Plan the launch that loads a checkpoint with `--load`, defects included.

    Args:
        plan: The plan of the launch that saved the checkpoint.
        checkpoint: One of `plan.events["checkpoint"]`, or `{"global_step": n}` for a save at any
            iteration of that launch, as `exit_duration_in_mins` makes.
        args: The flags that change. None drops a flag. All others are given again.
        world_size: The new number of processes, model-parallel ones too. By default, as before.

    Returns:
        The next launch, and where its data starts. `sc.check` names what goes wrong. Under
        `finetune`, its counters start again from 0.

    Raises:
        ConfigError: The checkpoint is not of this launch, or Megatron would refuse the changes.

    Examples:
        Megatron divides `train_samples` by the new batch size, so doubling it ends the run early:

        >>> from stepcalc.frameworks import megatron
        >>> args = {"micro_batch_size": 8, "train_samples": 800, "save": "out", "save_interval": 20}
        >>> plan = megatron.plan(args=args)
        >>> resume = megatron.resume(plan, {"global_step": 40}, args={"global_batch_size": 16})
        >>> resume.first_sample, resume.plan.end.global_step, resume.plan.end.samples
        (320, 50, 480)
    """
    old = megatron_origin(plan).call
    step, rules = _locate_checkpoint(plan, old, checkpoint)
    saved = _read_checkpoint(plan, old, step, rules)
    changes = standard_flags({} if args is None else args)
    new = build_call(old.settings.changed(changes, world_size), saved)
    _validate_loading(new, saved)

    first_sample = _first_sample(new)
    skip_batches, remainder = divmod(first_sample, new.settings.samples_per_batch)
    result = Resume(
        plan=plan_call(new, plan, rules) if new.continued else plan_call(new),
        before=rest_of(plan, rules, saved.tick),
        epoch=0,
        first_sample=first_sample,
        skip_batches=None if remainder else skip_batches,
        repeated_samples=saved.samples - new.start_samples,
        unseen_samples=0,
    )
    replay = functools.partial(
        resume,
        checkpoint=checkpoint if isinstance(checkpoint, Event) else {"global_step": step},
        args={name: new.settings.flags.get(name) for name in changes},
        world_size=new.settings.world_size,
    )
    checks = functools.partial(_check_resume, old, new)
    return finish_resume(result, resumed_from=plan, checks=checks, replay=replay)


def _check_resume(old: PretrainCall, new: PretrainCall, result: Resume) -> Iterable[Finding]:
    from stepcalc.frameworks.megatron._resume_checks import check_resume  # only for a resume

    return check_resume(old, new, result)


def _locate_checkpoint(
    plan: Plan, call: PretrainCall, checkpoint: object
) -> tuple[int, Sequence[Rule]]:
    """The checkpoint's iteration, and the plan's rules with the events up to it marked as done."""
    if isinstance(checkpoint, Event) and checkpoint.name == "checkpoint":
        _validate_step(call, checkpoint.step)
        return checkpoint.step, rules_after(plan, checkpoint)
    if not isinstance(checkpoint, Mapping):
        shown = short_repr(checkpoint) if isinstance(checkpoint, int) else "..."
        raise ConfigError(
            f"resume(checkpoint={short_repr(checkpoint)}): Megatron resumes only from a "
            f"checkpoint; give {{'global_step': {shown}}}, or one of plan.events['checkpoint']."
        )

    given = checkpoint.get("global_step")
    step = check_int(given, Where("checkpoint", "global_step", given))
    _validate_step(call, step)
    event = find_checkpoint(plan, step)
    if event is not None:
        return step, rules_after(plan, event)
    if not call.settings.args["save"]:
        raise flag_error(call.settings.args, "save", "the launch saves nothing; give it a folder")
    clock = internals(plan).clock
    tick = clock.updates.first_tick_at(step)
    return step, with_unplanned_save(rules_after(plan, clock.position(tick)), tick)


def _validate_step(call: PretrainCall, step: int) -> None:
    if not call.start_step <= step <= call.stop_step:
        raise ConfigError(
            f"the checkpoint at step {step:,} is not of this launch, which runs from "
            f"{call.start_step:,} to {call.stop_step:,}; resume one launch after another."
        )


def _read_checkpoint(
    plan: Plan, call: PretrainCall, step: int, rules: Sequence[Rule]
) -> CheckpointState:
    is_own_save = any(
        rule.done > first.done
        for rule, first in zip(rules, internals(plan).rules)
        if rule.name == "checkpoint"
    )
    if call.continued and not is_own_save:  # it is the one that this launch loaded
        return call.continued

    scheduler = attrs.evolve(call.scheduler, count=call.scheduler_count(step))
    return CheckpointState(
        step=step,
        tick=internals(plan).clock.updates.first_tick_at(step),
        samples=call.stages.samples_after(step),
        scheduler=None if call.settings.args["no_save_optim"] else scheduler,
        settings=call.settings,
    )


def _validate_loading(call: PretrainCall, saved: CheckpointState) -> None:
    settings = call.settings
    args = settings.args
    if args["ckpt_step"] and args["ckpt_step"] != saved.step:
        problem = f"Megatron would load that step, not {saved.step:,}; leave it out"
        raise flag_error(args, "ckpt_step", problem)

    transitions = args["phase_transition_iterations"]
    if not transitions or not call.continued:
        return
    size = settings.global_batch_size
    if size != saved.settings.global_batch_size:
        problem = "Megatron refuses a new one under phase_transition_iterations; keep the old one"
        raise flag_error(args, "global_batch_size", problem)
    if saved.step >= max(transitions) and saved.step * size >= args["train_samples"]:
        problem = "Megatron crashes on a finished run, which has no phase left; raise train_samples"
        raise flag_error(args, "phase_transition_iterations", problem)


def _first_sample(call: PretrainCall) -> int:
    """Each phase of the data has a dataset of its own, which is read from its start."""
    transitions = call.settings.args["phase_transition_iterations"]
    if not transitions:
        return call.start_samples
    phase_start: int = max(step for step in (0, *transitions) if step <= call.start_step)
    return (call.start_step - phase_start) * call.settings.global_batch_size
