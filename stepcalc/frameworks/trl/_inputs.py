"""From what the user passes as `args` to one trainer's inputs."""

from __future__ import annotations

import sys
from collections.abc import Mapping

import attrs

from stepcalc.errors import ConfigError, NotModelled, choices, short_repr
from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks.kit import Where
from stepcalc.frameworks.transformers._arguments import BATCH
from stepcalc.frameworks.transformers._inputs import Inputs, read_inputs_for
from stepcalc.frameworks.transformers._live import is_live
from stepcalc.frameworks.transformers._online import (
    GRPO_OR_RLOO,
    ONLINE_KEYS,
    given_keys,
    online_refusal,
)
from stepcalc.frameworks.trl._arguments import (
    NO_LIMIT,
    ONLINE_TRAINERS,
    ROUND_SIZE,
    ROUND_STEPS,
    SPECS,
    TRAINER_TITLES,
    TrainerName,
)

_CONFIG_CLASSES = {f"{title}Config": name for name, title in TRAINER_TITLES.items()}

# These belong to trainers that share most of GRPO's keys, and not its arithmetic.
_LOOKALIKE_KEYS = {
    "token_budget": "TRL's AsyncGRPO",
    "teacher_model_name_or_path": "TRL's on-policy distillation",
}


def resolve_trainer(trainer: object, args: object) -> TrainerName:
    """The trainer that the user named, or whose live config `args` is."""
    of_config = _live_trainer(args)
    if trainer is None and of_config:
        return of_config
    for name in TRAINER_TITLES:
        if not isinstance(trainer, str) or trainer.lower() != name:
            continue
        if of_config not in (None, name):
            raise ConfigError(
                f"trainer={name!r}: args is a {type(args).__name__}; leave out trainer."
            )
        return name
    raise ConfigError(
        f"trainer={short_repr(trainer)}: name a trainer that is modelled, or pass its live config; "
        f"{choices(trainer, TRAINER_TITLES)}"
    )


def _live_trainer(args: object) -> TrainerName | None:
    """Go by the nearest of TRL's own classes: its other trainers subclass the modelled ones."""
    for base in type(args).__mro__:
        if base.__name__ in _CONFIG_CLASSES:
            return _CONFIG_CLASSES[base.__name__]
        if base.__module__.startswith("trl."):
            raise NotModelled(
                f"args={type(args).__name__}(...): that trainer may count steps in its own way, "
                f"and only {', '.join(_CONFIG_CLASSES)} are modelled; if it keeps the Trainer's "
                "loop, pass it to transformers.plan."
            )
    return None


def live_trl_version(args: object) -> str | None:
    """The release that a live config comes from. Its package is loaded already."""
    if any(base.__module__.startswith("trl.") for base in type(args).__mro__):
        return str(sys.modules["trl"].__version__)
    return None


def read_trl_inputs(trainer: TrainerName, args: object, *, are_changes: bool = False) -> Inputs:
    """Take in a mapping or a live config. Among a resume's changes, None drops an argument."""
    inputs = read_inputs_for(SPECS[trainer], args)
    validate_own_keys(trainer, inputs.all_settings)
    arguments = dict(inputs.arguments)
    if is_live(args):
        has_no_limit = getattr(args, "max_length", NO_LIMIT) is None
    else:
        has_no_limit = not are_changes and arguments.get("max_length", NO_LIMIT) is None
    if has_no_limit:
        arguments["max_length"] = NO_LIMIT
    if arguments.get("dataset_name") and not arguments.get("datasets"):
        arguments.pop("test_split_size", None)  # TRL's scripts split only a mixture
    if is_live(args) and trainer in ONLINE_TRAINERS:
        _undo_derived_round(args, arguments)
    return attrs.evolve(inputs, arguments=arguments)


def validate_own_keys(trainer: TrainerName, settings: Mapping[str, object]) -> None:
    """Refuse the keys of another trainer, if that one would count differently."""
    is_online = trainer in ONLINE_TRAINERS
    owners = {**ONLINE_KEYS, **_LOOKALIKE_KEYS} if is_online else ONLINE_KEYS
    for key, value in given_keys(settings).items():
        if value is False:
            continue
        where = Where("args", key, value)
        owner = owners.get(key)
        if owner not in (None, GRPO_OR_RLOO):
            raise online_refusal(where, owners[key])
        if key == "packing" and trainer != "sft":
            owner = "SFT"
        if owner and not (is_online and owner == GRPO_OR_RLOO):
            raise ConfigError(
                f"{where}: that belongs to {owner}, and not to {TRAINER_TITLES[trainer]}; "
                "leave it out, or name that trainer."
            )


def _undo_derived_round(config: object, arguments: dict[str, object]) -> None:
    """A live config holds both sizes of a round, although it takes at most one as an argument."""
    steps = getattr(config, ROUND_STEPS, None)
    size = getattr(config, ROUND_SIZE, None)
    if steps is None or size is None:
        return
    if size != steps * getattr(config, BATCH) * getattr(config, "world_size", 1):
        raise NotModelled(
            f"{Where('args', ROUND_SIZE, size)}: it no longer fits {ROUND_STEPS} and {BATCH}, so "
            "one was set after the config was built; pass them to the constructor."
        )
    del arguments[ROUND_SIZE]
    if steps == getattr(config, ACCUMULATION):
        del arguments[ROUND_STEPS]
