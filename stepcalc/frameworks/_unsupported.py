"""Whose config this is, told from its keys. Tools share key names and mean other things by them."""

from __future__ import annotations

from stepcalc._config.tree import Tree
from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.transformers._arguments import BATCH, OPTIONS, RENAMED

STEPCALC, LIGHTNING, TRANSFORMERS = "stepcalc", "LightningCLI", "TrainingArguments"

_READS = "stepcalc reads LightningCLI configs, TrainingArguments and its own JSON; plan this run from flags instead"

# Each tool, how many of its marks name it, and the marks. `*.key` is that key in any top-level section.
# The first to match wins, so a tool that embeds another's settings comes before it.
_FOREIGN = (
    ("axolotl", 2, "base_model micro_batch_size sequence_len sample_packing num_epochs val_set_size evals_per_epoch "
                   "saves_per_epoch dataset_prepared_path pretraining_dataset"),
    ("LLaMA-Factory's v1 trainer", 2, "model_class sample_backend dist_config kernel_config batching_strategy"),
    ("LLaMA-Factory's Megatron backend", 1, "use_mca use_distributed_optimizer expert_model_parallel_size"),
    ("GPT-NeoX or Megatron", 1, "train_iters lr_decay_iters pipe_parallel_size lr_decay_style"),
    ("DeepSpeed", 1, "zero_optimization train_micro_batch_size_per_gpu steps_per_print wall_clock_breakdown"),
    ("litgpt", 2, "out_dir logger_name train.micro_batch_size train.lr_warmup_steps train.save_interval"),
    ("torchtune", 1, "*._component_"),
    ("NeMo", 1, "exp_manager model.train_ds"),
    ("verl", 1, "actor_rollout_ref trainer.n_gpus_per_node"),
    ("Composer, LLM Foundry or OLMo", 1, "global_train_batch_size device_train_microbatch_size"),
    ("nanotron", 1, "tokens.train_steps tokens.batch_accumulation_per_replica"),
    ("ms-swift", 1, "train_type tuner_type split_dataset_ratio rlhf_type model_author"),
    ("Accelerate's launcher", 2, "compute_environment distributed_type machine_rank main_training_function"),
    ("a script with a loop of its own", 1, "max_train_steps checkpointing_steps lr_warmup_steps"),
    ("latent-diffusion", 1, "lightning.trainer model.base_learning_rate"),
    ("Hydra", 1, "_target_ trainer._target_ model._target_ data._target_ defaults hydra"),
)  # fmt: skip

# Names that other trainers have not borrowed, and common companions of those that they have.
_TRAINER_ONLY = {BATCH, "per_gpu_train_batch_size", "num_train_epochs", "lr_scheduler_type"}
_COMPANIONS = {
    "output_dir",
    "seed",
    "bf16",
    "weight_decay",
    "report_to",
    "optim",
    "do_train",
    "do_eval",
    "run_name",
}


def format_of(tree: Tree) -> str:
    if tree.get("format") == STEPCALC:
        return STEPCALC
    names = {underscored(key) for key in tree}
    if {"log_history", "global_step"} <= names:
        raise ConfigError(
            "it is a trainer_state.json, not a config; give it second, as in `compare CONFIG STATE`."
        )
    _refuse_foreign(tree, names)
    is_lightning = any(
        key.partition(".")[0] in ("trainer", "seed_everything") for key in fit_section(tree)
    )
    if is_lightning and not names & _TRAINER_ONLY:
        return LIGHTNING
    arguments = names & {*OPTIONS, *RENAMED}
    if arguments & _TRAINER_ONLY or (
        arguments and ("model_name_or_path" in names or names <= arguments | _COMPANIONS)
    ):
        if isinstance(tree.get("trainer"), dict):
            raise ConfigError(
                "it has both a trainer section and TrainingArguments; keep the one that the run uses."
            )
        return TRANSFORMERS
    for key, section in tree.items():
        if isinstance(section, dict) and _TRAINER_ONLY & set(section):
            raise NotModelled(
                f"its {key[:40]!r} section looks like TrainingArguments, but another tool reads the file and may "
                "change them; if it does not, copy that section to a file of its own."
            )
    raise ConfigError(f"it has no trainer section, and no argument such as {BATCH}. {_READS}.")


def underscored(key: str) -> str:
    return key.replace("-", "_")


def fit_section(tree: Tree) -> Tree:
    """A LightningCLI file may hold the settings of each subcommand under its name."""
    return {**tree, **tree["fit"]} if isinstance(tree.get("fit"), dict) else tree


def _refuse_foreign(tree: Tree, names: set[str]) -> None:
    sections = [(key, section) for key, section in tree.items() if isinstance(section, dict)]
    present = names | {
        f"{outer}.{inner}" for key, section in sections for inner in section for outer in (key, "*")
    }
    for tool, needed, marks in _FOREIGN:
        found = [mark.lstrip("*.") for mark in marks.split() if mark in present]
        if len(found) >= needed:
            raise NotModelled(
                f"it is a config for {tool}, whose rules are not modelled (it has {', '.join(found[:3])}). {_READS}."
            )
