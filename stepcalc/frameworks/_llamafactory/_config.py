"""LLaMA-Factory's config files, and the commands that name them."""

from __future__ import annotations

import posixpath

import attrs

from stepcalc._config.tree import Tree, underscored, validate_no_references
from stepcalc._config.unknown import validate_known
from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks._hf.raw_data import RawData
from stepcalc.frameworks._llamafactory._arguments import (
    DATA_OPTIONS,
    IGNORED,
    SPEC,
    own_keys,
    packs,
)
from stepcalc.frameworks._llamafactory._launch import TESTED_VERSION, plan_launch
from stepcalc.frameworks._unsupported import unsupported_tool
from stepcalc.frameworks.kit import Arguments, Launch, Match, Where, ask_for, with_assumptions
from stepcalc.frameworks.transformers import FRAMEWORK as TRAINER
from stepcalc.frameworks.transformers._config import (
    count_devices,
    is_stream,
    launch_assumptions,
    merge_arguments,
    trainer_arguments,
)
from stepcalc.frameworks.transformers._online import validate_offline
from stepcalc.model.fields import check_int
from stepcalc.planning.plan import Plan

_OWN_KEYS = {"stage", "template", "cutoff_len", "lora_target", "val_size", "dataset_dir", "dataset"}
_SETTABLE = (*TRAINER.settable, *SPEC.options)
_ROW_KEYS = [key for key in DATA_OPTIONS if key not in ("stage", "tokenized_path", "dataset_dir")]
_SWITCHES = [key for key, option in SPEC.options.items() if option.default is False]
_PATHS = ("tokenized_path", "eval_dataset", "resume_from_checkpoint", "loraplus_lr_ratio")


def _detect(tree: Tree) -> Match:
    keys = {underscored(key) for key in tree}
    if unsupported_tool(tree) or "base_model" in keys:
        return Match.NO
    if "finetuning_type" in keys:
        return Match.CERTAIN
    is_for_the_trainer = TRAINER.detect(tree) != Match.NO
    return Match.CERTAIN if is_for_the_trainer and len(keys & _OWN_KEYS) >= 2 else Match.NO


def _from_config(tree: Tree, launch: Launch, overrides: Tree) -> Plan:
    _validate_version(launch.framework_version)
    args = merge_arguments(tree, launch, overrides, _SETTABLE)
    _validate_trains(args)
    validate_offline(args)  # before the user is asked for the data and the devices
    own = SPEC.read(own_keys(args))

    raw = RawData.from_launch(launch)
    devices = count_devices(args, launch)
    if is_stream(args):
        ask_for(devices=devices)
    else:
        raw.require(packs=packs(own), devices=devices)
    num_samples: tuple[int | None, ...] = ()
    if raw.rows is not None:
        _validate_row_keys(args)
        num_samples = _read_num_samples(own, launch)

    file_plan = plan_launch(
        trainer_arguments(args),
        raw,
        world_size=devices,
        num_samples=num_samples,
        transformers=launch.transformers,
    )
    return with_assumptions(file_plan, launch_assumptions(args, launch))


def _validate_version(version: str | None) -> None:
    if version not in (None, TESTED_VERSION):
        raise NotModelled(
            f"--framework-version {short_repr(version)}: only LLaMA-Factory {TESTED_VERSION} was "
            "compared with real runs; leave it out, and name a release with --transformers."
        )


def _validate_trains(args: Tree) -> None:
    """A command may add do_train, so without it only a config for something else is refused."""
    evaluates = args.get("do_predict") or args.get("do_eval")
    has_training_keys = "dataset" in args or any(key in args for key in TRAINER.settable)
    if not args.get("do_train", has_training_keys and not evaluates):
        raise ConfigError(
            "LLaMA-Factory does not train without do_train: true; "
            "give the config of a training run."
        )


def _validate_row_keys(args: Tree) -> None:
    """A plan from the raw rows needs what a plan from the final count may leave open."""
    validate_no_references(args, _ROW_KEYS)
    for key in _ROW_KEYS:
        validate_known(key, args.get(key))


def _read_num_samples(own: Arguments, launch: Launch) -> tuple[int | None, ...]:
    """The size that dataset_info.json resamples each dataset to. Empty if it is not found."""
    folder = own["dataset_dir"]
    info = launch.open_config(posixpath.join(str(folder), "dataset_info.json"))
    if info is None:
        return ()
    sizes = []
    for name in own["dataset"]:
        entry = info.get(name)
        if not isinstance(entry, dict):
            raise ConfigError(
                f"dataset={short_repr(name)}: LLaMA-Factory refuses a name that "
                f"{folder}/dataset_info.json does not list; add it there."
            )
        size = entry.get("num_samples")
        where = Where("dataset_info.json", f"{name}.num_samples", size)
        sizes.append(None if size is None else check_int(size, where))
    return tuple(sizes)


FRAMEWORK = attrs.evolve(
    TRAINER,
    detect=_detect,
    from_config=_from_config,
    settable=_SETTABLE,
    command_line=attrs.evolve(
        TRAINER.command_line,
        programs=("(llamafactory-cli|lmf) train", r"llamafactory\.cli train"),
        names=IGNORED.union(TRAINER.command_line.names, SPEC.options),
        booleans=frozenset([*TRAINER.command_line.booleans, *_SWITCHES]).difference(_PATHS),
        assignments=True,
        any_value=(*TRAINER.command_line.any_value, *_ROW_KEYS, *_PATHS, "dataset_dir"),
    ),
)
