"""TrainingArguments in a file, as the example scripts, TRL, the alignment handbook and LLaMA-Factory take them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping

from stepcalc._config.launch import Launch, ask_for
from stepcalc._config.load import read_log
from stepcalc._config.tree import (
    Tree,
    apply_overrides,
    underscored,
    undotted,
    validate_no_references,
)
from stepcalc._config.values import bears_on_schedule, mapping
from stepcalc.errors import ConfigError, NotModelled, error_context
from stepcalc.frameworks.arguments import join_truncated
from stepcalc.frameworks.kit import Framework, Match, ResumeChanges
from stepcalc.frameworks.transformers._arguments import ACCUMULATION, BATCH, OPTIONS, RENAMED
from stepcalc.frameworks.transformers._compare import compare
from stepcalc.frameworks.transformers._plan import plan as plan_arguments
from stepcalc.frameworks.transformers._resume import resume
from stepcalc.frameworks.transformers._versions import NEWEST
from stepcalc.planning.events import Event
from stepcalc.planning.plan import Plan, with_assumptions
from stepcalc.planning.results import Resume

SETTABLE = (*OPTIONS, *RENAMED)

# What changes the count of samples between the dataset and the Trainer.
_RESHAPING = (
    "max_samples", "max_train_samples", "val_size", "validation_split_percentage", "block_size", "packing",
    "neat_packing", "dataset_mixer", "dataset_mixture", "interleave_probs",
)  # fmt: skip
# These give an online trainer away even where it leaves num_generations at its default.
_ONLINE = (
    "reward_funcs",
    "reward_weights",
    "reward_model_path",
    "use_vllm",
    "vllm_mode",
    "scale_rewards",
    "judge",
)
# Arguments of the Trainer and its wrappers that only sound as if they bore on the schedule.
_HARMLESS = re.compile(
    r"eval_|_strategy$|_each_node$|_across_|^preprocessing_|_cache_|^_?n_gpu$|^auto_find|_batches$"
)
_STREAMING = ("streaming", "dataset_streaming")


# Names that other trainers have not borrowed, and common companions of those that they have.
_TRAINER_ONLY = {BATCH, "per_gpu_train_batch_size", "num_train_epochs", "lr_scheduler_type"}
_COMPANIONS = {
    "output_dir", "seed", "bf16", "weight_decay", "report_to", "optim", "do_train", "do_eval",
    "run_name",
}  # fmt: skip


def detect(tree: Tree) -> Match:
    names = {underscored(key) for key in tree}
    if {"log_history", "global_step"} <= names:
        raise ConfigError(
            "it is a trainer_state.json, not a config; give it second, as in `compare CONFIG STATE`."
        )
    arguments = names & {*OPTIONS, *RENAMED}
    if arguments & _TRAINER_ONLY:
        return Match.LIKELY
    if arguments and ("model_name_or_path" in names or names <= arguments | _COMPANIONS):
        return Match.POSSIBLE
    return Match.NO


def read_state(path: str) -> dict[str, object]:
    if os.path.isdir(path):
        path = os.path.join(path, "trainer_state.json")
    with error_context(path):
        state = read_log(path)
        if "global_step" not in state:
            raise ConfigError(
                "it has no global_step; give the trainer_state.json that the Trainer wrote."
            )
        return state


def resume_config(
    plan: Plan, checkpoint: Event | Mapping[str, object], changes: ResumeChanges
) -> Resume:
    args = dict(changes.overrides)
    if changes.batch_size:
        args[BATCH] = changes.batch_size
    if changes.accumulation:
        args[ACCUMULATION] = changes.accumulation
    return resume(plan, checkpoint, args=args, world_size=changes.devices)


def from_config(tree: Tree, launch: Launch, overrides: Tree) -> Plan:
    if launch.batch_size:
        overrides = {**overrides, BATCH: launch.batch_size}
    if launch.drop_last is not None:
        overrides = {**overrides, "dataloader_drop_last": launch.drop_last}
    tree = mapping(
        (underscored(key), each) for key, each in tree.items() if RENAMED.get(key) not in overrides
    )
    args = {
        key: each
        for key, each in apply_overrides(undotted(tree), overrides, SETTABLE).items()
        if each is not None
    }
    _refuse(args, launch)
    is_stream = any(args.get(key) is True for key in _STREAMING)
    devices = launch.devices or args.get(
        "num_processes"
    )  # TRL's command line passes it to the launcher
    ask_for(samples=is_stream or launch.samples, devices=devices)
    own = {key: each for key, each in args.items() if key != "num_processes"}
    plan = plan_arguments(
        args=own,
        dataset_size=launch.samples,
        world_size=devices,
        sized=not is_stream,
        version=(launch.transformers or launch.framework_version),
    )
    return with_assumptions(plan, [*_launch_assumed(args, launch), *_keys_assumed(args)])


def _refuse(args: Tree, launch: Launch) -> None:
    if (launch.optimizers or 1) > 1:
        raise ConfigError(
            f"--optimizers {launch.optimizers}: the Trainer steps one optimizer; leave it out."
        )
    only_scores = args.get("do_predict") or args.get("do_eval")
    if "finetuning_type" in args and not args.get("do_train", not only_scores):
        raise ConfigError(
            "LLaMA-Factory does not train without do_train: true; give the config of a training run."
        )
    for key, value in args.items():
        if key in _ONLINE and value is not False:
            raise NotModelled(
                f"{key} belongs to an online trainer, which reuses prompts and counts in its own way."
            )
    validate_no_references(args, [key for key in SETTABLE if key != "deepspeed"])


def _launch_assumed(args: Tree, launch: Launch) -> Iterator[str]:
    if (launch.transformers or launch.framework_version) is None:
        yield f"transformers {NEWEST}; older releases count differently (--transformers)"
    if launch.devices is None:
        yield f"num_processes is the number of devices, {args['num_processes']} (--devices)"
    if launch.samples is None:
        yield "the stream outlasts the run (--samples)"
    reshaping = [key for key in _RESHAPING if args.get(key)]
    if launch.samples and reshaping:
        yield f"{launch.samples:,} samples is the count after {', '.join(reshaping)}"


def _keys_assumed(args: Tree) -> Iterator[str]:
    given = {RENAMED.get(key, key) for key in args}
    unsaid = [
        key
        for key in (BATCH, ACCUMULATION, "lr_scheduler_type", "learning_rate")
        if key not in given
    ]
    unsaid += ["num_train_epochs"] * (
        "num_train_epochs" not in given and args.get("max_steps", -1) in (-1, 0)
    )
    for kind in ("logging", "save"):
        unsaid += [f"{kind}_steps"] * (
            f"{kind}_steps" not in given and args.get(f"{kind}_strategy", "steps") == "steps"
        )
    if unsaid:
        defaults = ", ".join(f"{key}={OPTIONS[key].default}" for key in unsaid)
        remark = "; TRL has its own rate and logging_steps" * bool(
            {"learning_rate", "logging_steps"} & set(unsaid)
        )
        yield f"the Trainer's defaults {defaults}{remark} (--set)"
    strange = sorted(
        key for key in given - {*OPTIONS} if bears_on_schedule(key) and not _HARMLESS.search(key)
    )
    if strange:
        yield f"no count depends on {join_truncated(strange)}, which the Trainer does not read"
    if args.get("resume_from_checkpoint"):
        yield "the run starts afresh, in spite of resume_from_checkpoint (see `stepcalc resume`)"


FRAMEWORK = Framework(
    format="TrainingArguments",
    detect=detect,
    from_config=from_config,
    launch_fields=(
        "samples", "devices", "batch_size", "optimizers", "drop_last", "framework_version",
        "transformers",
    ),
    settable=SETTABLE,
    launch_names={"world_size": "devices", "dataset_size": "samples"},
    resume=resume_config,
    read_state=read_state,
    compare=compare,
)  # fmt: skip
