"""TrainingArguments in a file or a command. The readers of TRL and LLaMA-Factory build on it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping

from stepcalc._config.load import read_log
from stepcalc._config.tree import Tree, underscored, undotted, validate_no_references
from stepcalc._config.values import mapping
from stepcalc.errors import ConfigError, error_context
from stepcalc.frameworks import transformers  # whose resume and compare load on first use
from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks._hf.raw_data import RawData
from stepcalc.frameworks.kit import (
    Framework,
    Launch,
    Match,
    ResumeChanges,
    Where,
    apply_overrides,
    ask_for,
    with_assumptions,
)
from stepcalc.frameworks.transformers._arguments import (
    BATCH,
    SCHEDULE_OPTIONS,
    SPEC,
    STREAMING_SWITCHES,
)
from stepcalc.frameworks.transformers._command_line import COMMAND_LINE
from stepcalc.frameworks.transformers._deepspeed import open_deepspeed
from stepcalc.frameworks.transformers._ignored import DATASET_KEYS
from stepcalc.frameworks.transformers._online import validate_offline
from stepcalc.frameworks.transformers._plan import plan
from stepcalc.frameworks.transformers._sections import data_parallel_size
from stepcalc.model.fields import check_int
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan
from stepcalc.planning.results import Resume

_ARGUMENTS = (*SCHEDULE_OPTIONS, *SPEC.renamed)
_SETTABLE = (*SPEC.options, *SPEC.renamed, "bf16")  # bf16 moves nothing, but a fix sets it

# Names that other trainers have not borrowed, and common companions of those that they have.
_TRAINER_ONLY = {BATCH, "per_gpu_train_batch_size", "num_train_epochs", "lr_scheduler_type"}
_COMPANIONS = {
    "output_dir", "seed", "bf16", "weight_decay", "report_to", "optim", "do_train", "do_eval",
    "run_name",
}  # fmt: skip


def _detect(tree: Tree) -> Match:
    keys = {underscored(key) for key in tree}
    if {"log_history", "global_step"} <= keys:
        raise ConfigError(
            "it is a trainer_state.json, not a config; "
            "give it second, as in `compare CONFIG STATE`."
        )
    arguments = keys.intersection(_ARGUMENTS)
    if arguments & _TRAINER_ONLY:
        return Match.LIKELY
    has_foreign_keys = bool(keys - arguments - _COMPANIONS)
    if arguments and ("model_name_or_path" in keys or not has_foreign_keys):
        return Match.POSSIBLE
    return Match.NO


def _from_config(tree: Tree, launch: Launch, overrides: Tree) -> Plan:
    args = merge_arguments(tree, launch, overrides, _SETTABLE)
    validate_offline(args)  # before the user is asked for the samples and the devices
    samples = _count_samples(args, RawData.from_launch(launch))
    devices = count_devices(args, launch)
    if is_stream(args):
        ask_for(devices=devices)
    else:
        ask_for(samples=samples, devices=devices)

    file_plan = plan(
        args=trainer_arguments(args),
        dataset_size=samples,
        world_size=devices,
        sized=not is_stream(args),
        version=launch.transformers or launch.framework_version,
    )
    return with_assumptions(
        file_plan, [*launch_assumptions(args, launch), *_default_assumptions(args)]
    )


def merge_arguments(tree: Tree, launch: Launch, overrides: Tree, settable: Collection[str]) -> Tree:
    """The file's arguments as the command line changes them. A null leaves one out."""
    if launch.optimizers and launch.optimizers > 1:
        raise ConfigError(
            f"--optimizers {launch.optimizers}: the Trainer steps one optimizer; leave it out."
        )
    overrides = dict(overrides)
    if launch.batch_size:
        overrides[BATCH] = launch.batch_size
    if launch.drop_last is not None:
        overrides["dataloader_drop_last"] = launch.drop_last
    kept = mapping(
        (underscored(key), value)
        for key, value in tree.items()
        if SPEC.renamed.get(key) not in overrides  # today's name replaces the file's old one
    )
    merged = apply_overrides(undotted(kept), overrides, settable)
    args = {key: value for key, value in merged.items() if value is not None}
    # A DeepSpeed config whose path is left open is a missing file, which is an assumption.
    validate_no_references(args, [key for key in _ARGUMENTS if key != "deepspeed"])
    return open_deepspeed(args, launch)


def is_stream(args: Tree) -> bool:
    return any(args.get(switch) is True for switch in STREAMING_SWITCHES)


def count_devices(args: Tree, launch: Launch) -> int | None:
    devices = launch.devices or args.get("num_processes") or data_parallel_size(args)
    if devices is None:
        return None
    return check_int(devices, Where("args", "num_processes", devices))


def trainer_arguments(args: Tree) -> Tree:
    """Leave out what TRL passes on to the launcher."""
    return {key: value for key, value in args.items() if key != "num_processes"}


def _count_samples(args: Tree, raw: RawData) -> int | None:
    """Of the keys that select rows, only the example scripts' cap means the same everywhere."""
    if raw.rows is None:
        return raw.samples
    for key in DATASET_KEYS:
        if args.get(key) and key != "max_train_samples":
            raise ConfigError(
                f"{key}: the keys do not tell which tool applies it, and each has its own way; "
                "name one, as in --framework sft or --framework llamafactory, or give --samples."
            )
    cap = args.get("max_train_samples", raw.rows)
    return min(raw.rows, check_int(cap, Where("args", "max_train_samples", cap), 0))


def launch_assumptions(args: Tree, launch: Launch) -> Iterator[str]:
    if launch.devices is None and args.get("num_processes"):
        yield f"num_processes is the number of devices, {args['num_processes']} (--devices)"
    dataset_keys = [key for key in DATASET_KEYS if args.get(key)]
    if RawData.from_launch(launch) == RawData():
        yield "the stream outlasts the run (--samples)"
    elif launch.samples and dataset_keys:
        yield f"{launch.samples:,} samples is the count after {', '.join(dataset_keys)}"
    if args.get("resume_from_checkpoint"):
        yield "the run starts afresh, in spite of resume_from_checkpoint (see `stepcalc resume`)"


def _default_assumptions(args: Tree) -> Iterator[str]:
    """A script may have other defaults than the Trainer, so those that matter are listed."""
    in_use = [BATCH, ACCUMULATION, "lr_scheduler_type", "learning_rate"]
    if args.get("max_steps", -1) in (-1, 0):
        in_use.append("num_train_epochs")
    if args.get("logging_strategy", "steps") == "steps":
        in_use.append("logging_steps")
    if args.get("save_strategy", "steps") == "steps":
        in_use.append("save_steps")

    written = _current_names(args)
    defaulted = [name for name in in_use if name not in written]
    if not defaulted:
        return
    defaults = ", ".join(f"{name}={SPEC.options[name].default}" for name in defaulted)
    if "learning_rate" in defaulted or "logging_steps" in defaulted:
        defaults += "; TRL has its own learning_rate and logging_steps"
    yield f"the Trainer's defaults {defaults} (--set)"


def _current_names(args: Tree) -> set[str]:
    return {SPEC.renamed.get(key, key) for key in args}


def _read_state(path: str) -> dict[str, object]:
    if os.path.isdir(path):
        path = os.path.join(path, "trainer_state.json")
    with error_context(path):
        state = read_log(path)
        if "global_step" not in state:
            raise ConfigError(
                "it has no global_step; give the trainer_state.json that the Trainer wrote."
            )
        return state


def _resume_config(
    file_plan: Plan, checkpoint: Event | Mapping[str, object], changes: ResumeChanges
) -> Resume:
    args = dict(changes.overrides)
    if changes.batch_size:
        args[BATCH] = changes.batch_size
    if changes.accumulation:
        args[ACCUMULATION] = changes.accumulation
    return transformers.resume(file_plan, checkpoint, args=args, world_size=changes.devices)


FRAMEWORK = Framework(
    format="TrainingArguments",
    detect=_detect,
    from_config=_from_config,
    launch_fields=(
        "samples",
        "rows",
        "lengths",
        "devices",
        "batch_size",
        "optimizers",
        "drop_last",
        "framework_version",
        "transformers",
    ),
    settable=_SETTABLE,
    launch_names={
        "world_size": "devices",
        "dataset_size": "samples",
        BATCH: "batch_size",
        "dataloader_drop_last": "drop_last",
        "gradient_accumulation_steps": "accumulation",
    },
    resume=_resume_config,
    read_state=_read_state,
    compare=lambda file_plan, state: transformers.compare(file_plan, state),
    command_line=COMMAND_LINE,
)
