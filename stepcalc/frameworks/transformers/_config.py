"""TrainingArguments in a file, as the example scripts, TRL, the alignment handbook and LLaMA-Factory take them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from stepcalc._config.launch import Config, Launch, ask_for
from stepcalc._config.load import bears_on_schedule, mapping
from stepcalc._config.tree import Tree, overridden, refuse_references, undotted
from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks import transformers
from stepcalc.frameworks._unsupported import TRANSFORMERS, underscored
from stepcalc.frameworks.arguments import join_truncated
from stepcalc.frameworks.transformers._arguments import ACCUMULATION, BATCH, OPTIONS, RENAMED
from stepcalc.frameworks.transformers._versions import NEWEST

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


def config_of(tree: Tree, overrides: Tree, launch: Launch) -> Config:
    if launch.batch_size:
        overrides = {**overrides, BATCH: launch.batch_size}
    if launch.drop_last is not None:
        overrides = {**overrides, "dataloader_drop_last": launch.drop_last}
    tree = mapping(
        (underscored(key), each) for key, each in tree.items() if RENAMED.get(key) not in overrides
    )
    args = {
        key: each
        for key, each in overridden(undotted(tree), overrides, SETTABLE).items()
        if each is not None
    }
    _refuse(args, launch)
    is_stream = any(args.get(key) is True for key in _STREAMING)
    devices = launch.devices or args.get(
        "num_processes"
    )  # TRL's command line passes it to the launcher
    ask_for(samples=is_stream or launch.samples, devices=devices)
    own = {key: each for key, each in args.items() if key != "num_processes"}
    plan = transformers.plan(
        args=own,
        dataset_size=launch.samples,
        world_size=devices,
        sized=not is_stream,
        version=launch.transformers,
    )
    return Config(plan, TRANSFORMERS, (*_launch_assumed(args, launch), *_keys_assumed(args)))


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
    refuse_references(args, [key for key in SETTABLE if key != "deepspeed"])


def _launch_assumed(args: Tree, launch: Launch) -> Iterator[str]:
    if launch.transformers is None:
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
