"""What the flags describe: a plan, from a file or from themselves, and perhaps its resume."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable
from typing import Any

import attrs

import stepcalc as sc
from stepcalc._config.launch import Launch, as_flag
from stepcalc._config.load import normalize
from stepcalc._run.planner import RunOrigin
from stepcalc.cli.parser import count
from stepcalc.errors import ConfigError, choices, error_context, short_repr
from stepcalc.files.configs import Config, parse, read_config, read_trainer_state
from stepcalc.frameworks import lightning, transformers
from stepcalc.frameworks._unsupported import LIGHTNING, STEPCALC, TRANSFORMERS
from stepcalc.frameworks.lightning import _config as lightning_cli
from stepcalc.frameworks.transformers import _config as training_args
from stepcalc.frameworks.transformers._arguments import ACCUMULATION, BATCH
from stepcalc.planning.plan import internals

_RUN_FLAGS = (
    "length",
    "accumulation",
    "sequence_length",
    "lr",
    "curve",
    "warmup",
    "every",
    "times",
)
_CHANGE_FLAGS = ("new_devices", "new_batch_size", "new_accumulation", "new")
_CHANGEABLE = {
    STEPCALC: ("length", "keep", "lr"),
    LIGHTNING: lightning_cli.SETTABLE,
    TRANSFORMERS: training_args.SETTABLE,
}


def config_of(flags: argparse.Namespace) -> Config:
    launch = {key: getattr(flags, key) for key in attrs.fields_dict(Launch)}
    if flags.config is None:
        _refuse(
            flags, ["set", "transformers"], "that needs a config file; give one, or leave it out."
        )
        return _from_flags(flags, Launch(**launch))
    _refuse(
        flags,
        _RUN_FLAGS,
        "that is for a run with no file; change the file's own key with --set KEY=VALUE.",
    )
    return read_config(flags.config, **launch, overrides=_values("--set", flags.set))


def _refuse(flags: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    for name in names:
        if getattr(flags, name, None) not in (None, []):
            raise ConfigError(f"{as_flag(name)}: {reason}")


def _values(flag: str, pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """A value means what it would in a file. Only a list or a mapping needs a parser."""
    with error_context(flag):
        return {
            key: parse(text) if text.startswith(("[", "{")) else normalize(text or None)
            for key, text in pairs
        }


def _from_flags(flags: argparse.Namespace, launch: Launch) -> Config:
    if flags.length is None or launch.batch_size is None:
        raise ConfigError(
            "give a config file, or at least --batch-size and --length, as in --length '3 epochs'."
        )
    if flags.lr is None:
        _refuse(flags, ["curve", "warmup"], "that shapes a rate; give its peak as --lr.")
    rate = (
        None
        if flags.lr is None
        else getattr(sc.lr, flags.curve or "constant")(flags.lr, warmup=flags.warmup)
    )
    names = [str(i) for i in range(launch.optimizers or 1)]
    run = sc.Run(
        data=sc.Data(launch.samples, last_batch="drop" if launch.drop_last else "keep"),
        batch=sc.Batch(
            launch.batch_size,
            replicas=launch.devices or 1,
            accumulation=flags.accumulation or 1,
            sequence_length=flags.sequence_length,
        ),
        length=flags.length,
        optimizers=[
            sc.Optimizer(name, lr=rate) for name in (names if len(names) > 1 else ["model"])
        ],
        events=_events(flags),
        global_step="all" if len(names) > 1 else "updates",
    )
    unsaid = {
        "one device (--devices)": launch.devices,
        "an endless stream (--samples)": launch.samples,
    }
    return Config(
        sc.plan(run), STEPCALC, tuple(text for text, given in unsaid.items() if given is None)
    )


def _events(flags: argparse.Namespace) -> dict[str, sc.Cadence]:
    cadences = [(name, sc.every(text)) for name, text in flags.every]
    try:
        cadences += [(name, sc.times(count(text))) for name, text in flags.times]
    except argparse.ArgumentTypeError as error:
        raise ConfigError(f"--times: {error}; write it as validation=10.") from None
    events: dict[str, sc.Cadence] = {}
    for name, cadence in cadences:
        events[name] = events[name] | cadence if name in events else cadence
    return events


def resume_of(config: Config, flags: argparse.Namespace) -> sc.Resume | None:
    if flags.checkpoint is None:
        _refuse(flags, _CHANGE_FLAGS, "that changes a resume; say where from, with --from.")
        return None
    with error_context(f"--from {flags.checkpoint}"):
        checkpoint = _checkpoint(config, flags.checkpoint)
    plan, new = config.plan, _changes(config.format, flags.new)
    if config.format == TRANSFORMERS:
        new.update(_given({BATCH: flags.new_batch_size, ACCUMULATION: flags.new_accumulation}))
        return transformers.resume(plan, checkpoint, args=new, world_size=flags.new_devices)
    if config.format == LIGHTNING:
        new.update(_given({"accumulate_grad_batches": flags.new_accumulation}))
        new.update({"devices": flags.new_devices, "num_nodes": 1} if flags.new_devices else {})
        return lightning.resume(
            plan, checkpoint, trainer=new, dataloader=_given({"batch_size": flags.new_batch_size})
        )
    sizes = {
        "micro": flags.new_batch_size,
        "replicas": flags.new_devices,
        "accumulation": flags.new_accumulation,
    }
    if any(sizes.values()):
        origin = internals(plan).origin
        assert isinstance(origin, RunOrigin)
        batch = origin.resolved.layout.phase_at(plan.at(checkpoint).batches).batch
        new["batch"] = attrs.evolve(batch, **_given(sizes))
    return sc.resume(plan, checkpoint, **new)


def _changes(kind: str, pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Keys are spelled as for --set. A framework would pass over one that it does not know."""
    changes, known = _values("--new", pairs), _CHANGEABLE[kind]
    for key in changes:
        if key not in known:
            raise ConfigError(
                f"--new {short_repr(key)}: a resume cannot change that key; {choices(key, known)}"
            )
    return {key.rpartition(".")[2]: value for key, value in changes.items()}


def _given(values: dict[str, int | None]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _checkpoint(config: Config, text: str) -> Any:
    """A Run resumes from anywhere, and a framework only from where it saves."""
    plan, saves = config.plan, config.plan.events.get("checkpoint")
    if text == "last":
        if not saves:
            raise ConfigError("the plan saves no checkpoint; give it one.")
        return saves[-1]
    when = _amount(text)
    if when is None:
        if config.format != TRANSFORMERS or not os.path.exists(text):
            files = ", or the path of a trainer_state.json" if config.format == TRANSFORMERS else ""
            raise ConfigError(
                f"that is not a checkpoint; give a step, 'last', an amount such as '2 epochs'{files}."
            )
        return read_trainer_state(text)
    position = plan.at(when)
    # A step lasts until the next one, and its save may come at any batch in between.
    earlier = (
        saves.count_up_to(sc.batches(position.batches - 1)) if saves and position.batches else 0
    )
    for event in saves[earlier : earlier + 1] if saves else ():
        if event.at == position.batches or (when.unit == "steps" and event.step == when.value):
            return event
    if config.format == STEPCALC:
        return position
    near = (
        [f"{event.step:,}" for event in saves[max(0, earlier - 1) : earlier + 1]] if saves else []
    )
    nearest = f"the nearest is at step {' or '.join(near)}" if near else "the plan saves none"
    raise ConfigError(f"no checkpoint is saved there; {nearest}.")


def _amount(text: str) -> sc.Amount | None:
    """A bare number is a global step, as in a checkpoint's name."""
    for spelling in (text, f"{text} steps"):
        try:
            found = sc.Amount.parse(spelling)
        except ConfigError:
            continue
        if spelling == text or found.unit == "steps":
            return found
    return None
