"""TRL's config files and commands, and which of its trainers they are for."""

from __future__ import annotations

import re
from typing import NamedTuple

import attrs

from stepcalc._config.tree import Tree, underscored, validate_no_references
from stepcalc.errors import ConfigError
from stepcalc.frameworks._hf.raw_data import RawData
from stepcalc.frameworks._unsupported import unsupported_tool
from stepcalc.frameworks.kit import Launch, Match, ask_for, with_assumptions
from stepcalc.frameworks.transformers import FRAMEWORK as TRAINER
from stepcalc.frameworks.transformers._config import (
    count_devices,
    is_stream,
    launch_assumptions,
    merge_arguments,
    trainer_arguments,
)
from stepcalc.frameworks.transformers._online import GRPO_OR_RLOO, is_llama_factory, online_keys
from stepcalc.frameworks.transformers._versions import parse_release
from stepcalc.frameworks.trl._arguments import (
    DATASET_OPTIONS,
    ONLINE_TRAINERS,
    SPECS,
    TRAINER_TITLES,
    TrainerName,
)
from stepcalc.frameworks.trl._ignored import TRL_IGNORED
from stepcalc.frameworks.trl._inputs import validate_own_keys
from stepcalc.frameworks.trl._plan import plan
from stepcalc.frameworks.trl._versions import OLDEST_TRANSFORMERS
from stepcalc.planning.plan import Plan

_OPTIONS = {name: option for spec in SPECS.values() for name, option in spec.options.items()}
_OWN_OPTIONS = [name for name in _OPTIONS if name not in TRAINER.settable]
_SETTABLE = (*TRAINER.settable, *_OWN_OPTIONS)
_ANY_VALUE = (*DATASET_OPTIONS, "loss_type")  # a plan from the final count does not need them
_NAMES = "|".join(TRAINER_TITLES)

# The keys that only one trainer's config has.
_TELLING_KEYS: dict[TrainerName, tuple[str, ...]] = {
    "grpo": ("scale_rewards", "importance_sampling_level", "top_entropy_quantile", "loss_type"),
    "rloo": ("normalize_advantages", "reward_clip_range"),
    "sft": (
        "packing_strategy",
        "eval_packing",
        "dataset_text_field",
        "assistant_only_loss",
        "completion_only_loss",
    ),
    "dpo": ("loss_weights",),
    "kto": ("desirable_weight", "undesirable_weight"),
    "reward": ("center_rewards_coefficient",),
}
_PREFERENCE_KEYS = {"max_length", "loss_type", "label_smoothing"}  # each tells only beside beta


class _Choice(NamedTuple):
    trainer: TrainerName
    doubt: str = ""  # the other trainers that the keys would fit as well


def _detect(tree: Tree) -> Match:
    args = {underscored(key): value for key, value in tree.items()}
    if unsupported_tool(tree) or is_llama_factory(args) or "base_model" in args:
        return Match.NO
    names_its_inputs = "model_name_or_path" in args or "dataset_name" in args
    if TRAINER.detect(tree) == Match.NO and not names_its_inputs:
        return Match.NO
    return Match.CERTAIN if _trainer_from_keys(args) else Match.NO


def _trainer_from_keys(args: Tree) -> _Choice | None:
    """None if they may as well be those of a plain Trainer."""
    is_online = GRPO_OR_RLOO in online_keys(args).values()
    if "max_seq_length" in args and not is_online:
        return None  # the releases of TRL with that key had the Trainer's logging_steps
    for trainer, keys in _TELLING_KEYS.items():
        if (trainer in ONLINE_TRAINERS) == is_online and any(key in args for key in keys):
            return _Choice(trainer)
    if is_online:
        return _Choice("grpo", doubt="rloo")
    if "beta" in args and _PREFERENCE_KEYS.intersection(args):
        return _Choice("dpo", doubt="" if "label_smoothing" in args else "kto")
    if "packing" in args and ("dataset_name" in args or "max_length" in args):
        return _Choice("sft")
    if "dataset_name" in args and "max_length" in args:
        return _Choice("sft", doubt="dpo, kto, reward or transformers")
    return None


def _choose_trainer(args: Tree, launch: Launch) -> _Choice:
    program = launch.program or ""
    is_own_program = FRAMEWORK.command_line.match_program(program.split())
    in_program = re.findall(rf"(?<![a-z])({_NAMES})(?![a-z])", program)
    from_keys = _trainer_from_keys(args)
    for trainer in TRAINER_TITLES:
        if trainer == launch.framework:
            return _Choice(trainer)
    for trainer in TRAINER_TITLES:
        # Another script's name, such as rloo.py, settles only what the keys leave open.
        fits_keys = from_keys is None or trainer == from_keys.trainer or trainer in from_keys.doubt
        if in_program == [trainer] and (is_own_program or fits_keys):
            return _Choice(trainer)
    if from_keys is None:
        raise ConfigError(
            "none of its keys tells which of TRL's trainers it is for; "
            f"give --framework with one of {', '.join(TRAINER_TITLES)}."
        )
    return from_keys


def _from_config(tree: Tree, launch: Launch, overrides: Tree) -> Plan:
    args = merge_arguments(tree, launch, overrides, _SETTABLE)
    trainer, doubt = _choose_trainer(args, launch)
    if trainer not in ONLINE_TRAINERS and _is_of_an_older_release(launch):
        return TRAINER.from_config(tree, launch, overrides)

    validate_own_keys(trainer, args)  # before the user is asked for the data and the devices
    validate_no_references(args, [key for key in _OWN_OPTIONS if key not in _ANY_VALUE])
    if {**tree, **overrides}.get("max_length", 0) is None:
        args["max_length"] = None  # for TRL that is "no limit", and not "the default"
    raw = RawData.from_launch(launch)
    devices = count_devices(args, launch)
    if is_stream(args):
        ask_for(devices=devices)
    else:
        raw.require(packs=args.get("packing") is True, devices=devices)

    file_plan = plan(
        trainer=trainer,
        args=trainer_arguments(args),
        dataset_size=raw.rows,
        lengths=raw.lengths,
        samples=raw.samples,
        world_size=devices,
        version=launch.framework_version,
        transformers=launch.transformers,
    )
    assumptions = list(launch_assumptions(args, launch))
    if doubt:
        title = TRAINER_TITLES[trainer]
        assumptions.insert(0, f"the trainer is TRL's {title}, and not {doubt} (--framework)")
    return with_assumptions(file_plan, assumptions)


def _is_of_an_older_release(launch: Launch) -> bool:
    """No modelled TRL runs on such a transformers, and the Trainer's own rules still hold there."""
    if launch.framework_version or not launch.transformers:
        return False
    return not parse_release(launch.transformers).is_at_least(OLDEST_TRANSFORMERS)


FRAMEWORK = attrs.evolve(
    TRAINER,
    detect=_detect,
    from_config=_from_config,
    settable=_SETTABLE,
    command_line=attrs.evolve(
        TRAINER.command_line,
        programs=(f"trl ({_NAMES})", rf"trl\.scripts\.({_NAMES})"),
        names=TRL_IGNORED.union(TRAINER.command_line.names, _OPTIONS),
        booleans=frozenset([*TRAINER.command_line.booleans, "shuffle_dataset", "use_vllm"]),
        any_value=(*TRAINER.command_line.any_value, *_ANY_VALUE),
    ),
)
