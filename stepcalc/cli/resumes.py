"""The resume that `--from` and the `--new` flags describe."""

from __future__ import annotations

import argparse
import os
from collections.abc import Collection, Mapping
from typing import Any

import attrs

import stepcalc as sc
from stepcalc.cli.inputs import Source, parse_events, parse_values, validate_absent
from stepcalc.errors import ConfigError, NotModelled, choices, error_context, short_repr
from stepcalc.frameworks.kit import ResumeChanges, find_checkpoint
from stepcalc.planning.origin import resolved_run
from stepcalc.planning.plan import internals

_CADENCE_FLAGS = ("new_every", "new_times")
_CHANGE_FLAGS = ("new_devices", "new_batch_size", "new_accumulation", "new", *_CADENCE_FLAGS)
_RUN_SETTABLE = ("length", "keep", "lr", "replicas")


def read_resume(source: Source, flags: argparse.Namespace) -> sc.Resume | None:
    if flags.checkpoint is None:
        validate_absent(flags, _CHANGE_FLAGS, "that changes a resume; say where from, with --from.")
        return None

    framework = source.framework
    if framework:
        reason = "that is for a Run; change the file's own key with --new KEY=VALUE."
        validate_absent(flags, _CADENCE_FLAGS, reason)
    if framework and framework.resume:
        with error_context(f"--from {flags.checkpoint}"):
            checkpoint = _framework_checkpoint(source, flags.checkpoint)
        return framework.resume(source.plan, checkpoint, _changes(flags, framework.settable))

    if source.plan.run is None:
        raise NotModelled(f"--from: resuming a {source.format} run is not modelled.")
    with error_context(f"--from {flags.checkpoint}"):
        moment = _run_checkpoint(source.plan, flags.checkpoint)
    return _resume_run(source.plan, moment, flags)


def _changes(flags: argparse.Namespace, settable: Collection[str]) -> ResumeChanges:
    overrides = parse_values("--new", flags.new)
    for key in overrides:
        if key not in settable:  # a framework might pass over a key that it does not know
            raise ConfigError(
                f"--new {short_repr(key)}: a resume cannot change that key; "
                f"{choices(key, settable)}"
            )
    return ResumeChanges(
        devices=flags.new_devices,
        batch_size=flags.new_batch_size,
        accumulation=flags.new_accumulation,
        overrides=overrides,
    )


def _resume_run(
    plan: sc.Plan, moment: sc.Event | sc.Position, flags: argparse.Namespace
) -> sc.Resume:
    changes = _changes(flags, _RUN_SETTABLE)
    keywords: dict[str, Any] = dict(changes.overrides)
    keywords["events"] = parse_events(flags.new_every, flags.new_times) or None
    sizes = {
        "micro": changes.batch_size,
        "replicas": changes.devices,
        "accumulation": changes.accumulation,
    }
    new_sizes: dict[str, Any] = {field: size for field, size in sizes.items() if size}
    if new_sizes:
        keywords["batch"] = attrs.evolve(_batch_at(plan, plan.at(moment).batches), **new_sizes)
    return sc.resume(plan, moment, **keywords)


def _batch_at(plan: sc.Plan, tick: int) -> sc.Batch:
    resolved = resolved_run(internals(plan).origin)
    assert resolved is not None
    return resolved.batch_at(tick)


def _run_checkpoint(plan: sc.Plan, text: str) -> sc.Event | sc.Position:
    """A Run resumes from anywhere, whether or not it saves there."""
    if text == "last":
        return _last_checkpoint(plan)
    amount = _parse_moment(text)
    if amount is None:
        raise _not_a_checkpoint()
    return _checkpoint_at(plan, amount) or plan.at(amount)


def _framework_checkpoint(source: Source, text: str) -> sc.Event | Mapping[str, object]:
    """A framework resumes only from where it saves."""
    plan = source.plan
    if text == "last":
        return _last_checkpoint(plan)
    amount = _parse_moment(text)
    if amount is None:
        read_state = source.framework.read_state if source.framework else None
        if read_state is None:
            raise _not_a_checkpoint()
        if not os.path.exists(text):
            raise _not_a_checkpoint(", or the path of the run's saved state")
        return read_state(text)

    checkpoint = _checkpoint_at(plan, amount)
    if checkpoint is None:
        raise ConfigError(f"no checkpoint is saved there; {_nearest_checkpoints(plan, amount)}.")
    return checkpoint


def _not_a_checkpoint(other_forms: str = "") -> ConfigError:
    return ConfigError(
        f"that is not a checkpoint; give a step, 'last', an amount such as '2 epochs'{other_forms}."
    )


def _last_checkpoint(plan: sc.Plan) -> sc.Event:
    saves = plan.events.get("checkpoint")
    if not saves:
        raise ConfigError("the plan saves no checkpoint; give it one.")
    return saves[-1]


def _parse_moment(text: str) -> sc.Amount | None:
    """An amount. A bare number is a global step, as in a checkpoint's name."""
    try:
        return sc.Amount.parse(text)
    except ConfigError:
        pass
    try:
        amount = sc.Amount.parse(f"{text} steps")
    except ConfigError:
        return None
    return amount if amount.unit == "steps" else None


def _checkpoint_at(plan: sc.Plan, amount: sc.Amount) -> sc.Event | None:
    tick = plan.at(amount).batches
    if "checkpoint" not in plan.events:
        return None
    index = _checkpoints_before(plan, tick)
    for event in plan.events["checkpoint"][index : index + 1]:
        if event.at == tick:
            return event
    if amount.unit == "steps" and not amount.share and amount.value.denominator == 1:
        return find_checkpoint(plan, int(amount.value))
    return None


def _checkpoints_before(plan: sc.Plan, tick: int) -> int:
    return plan.events["checkpoint"].count_up_to(sc.batches(tick - 1)) if tick else 0


def _nearest_checkpoints(plan: sc.Plan, amount: sc.Amount) -> str:
    saves = plan.events.get("checkpoint")
    if not saves:
        return "the plan saves none"
    index = _checkpoints_before(plan, plan.at(amount).batches)
    steps = [f"{event.step:,}" for event in saves[max(0, index - 1) : index + 1]]
    return f"the nearest is at step {' or '.join(steps)}"
