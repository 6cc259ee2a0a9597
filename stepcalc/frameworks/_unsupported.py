"""Tools that stepcalc recognises and refuses. They borrow key names and mean other things."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepcalc._config.tree import Tree, underscored


class _Tool(NamedTuple):
    name: str
    keys: str  # separated by spaces; `*.key` is that key in any top-level section
    keys_needed: int = 1
    advice: str = ""  # in place of the usual next step


_COMPOSE = "run your program with `--cfg job --resolve`, and give stepcalc what that prints"
_COMPOSED_HYDRA = _Tool("Hydra", "trainer._target_ model._target_ data._target_ hydra")

# The first to match wins, so a tool that embeds another's settings comes before it.
_TOOLS = (
    _Tool(
        "LLaMA-Factory's v1 trainer",
        "model_class sample_backend dist_config kernel_config batching_strategy",
        keys_needed=2,
    ),
    _Tool(
        "LLaMA-Factory's Megatron backend",
        "use_mca use_distributed_optimizer expert_model_parallel_size",
    ),
    _Tool("GPT-NeoX or Megatron", "train_iters lr_decay_iters pipe_parallel_size lr_decay_style"),
    _Tool(
        "litgpt",
        "out_dir logger_name train.micro_batch_size train.lr_warmup_steps train.save_interval",
        keys_needed=2,
    ),
    _Tool("torchtune", "*._component_"),
    _Tool("NeMo", "exp_manager model.train_ds"),
    _Tool("verl", "actor_rollout_ref trainer.n_gpus_per_node"),
    _Tool("Composer, LLM Foundry or OLMo", "global_train_batch_size device_train_microbatch_size"),
    _Tool("nanotron", "tokens.train_steps tokens.batch_accumulation_per_replica"),
    _Tool("ms-swift", "train_type tuner_type split_dataset_ratio rlhf_type model_author"),
    _Tool(
        "Accelerate's launcher",
        "compute_environment distributed_type machine_rank main_training_function",
        keys_needed=2,
    ),
    _Tool("a script with a loop of its own", "max_train_steps checkpointing_steps lr_warmup_steps"),
    _Tool("latent-diffusion", "lightning.trainer model.base_learning_rate"),
    _Tool("Hydra", "defaults _target_", advice=f"it is only a part of one, so {_COMPOSE}"),
    _COMPOSED_HYDRA,
)
_MAX_KEYS_SHOWN = 3

# The start of a command, for tools whose flags alone would pass for another's.
_PROGRAMS = {
    "ms-swift": r"(swift|megatron) (sft|pt|rlhf)\b|swift\.cli",
    "litgpt": r"litgpt ",
    "torchtune": r"tune run\b",
    "verl": r"verl\.",
    "OpenRLHF": r"openrlhf\.",
    "Composer, LLM Foundry or OLMo": r"(composer|llmfoundry) ",
    "XTuner": r"xtuner ",
    "fairseq": r"fairseq-(hydra-)?train\b",
    "GPT-NeoX": r"deepy\.py\b",
}
NEXT_STEP = "describe the run with flags such as --batch-size and --length instead"


def unsupported_program(words: Sequence[str]) -> str | None:
    """The name of the unsupported tool that a command runs, or None."""
    start = " ".join(words[:3])
    return next((tool for tool, pattern in _PROGRAMS.items() if re.match(pattern, start)), None)


def unsupported_tool(tree: Tree) -> str | None:
    """A sentence that names the unsupported tool whose file this is, with the next step."""
    for tool, found in _matching_tools(tree):
        keys = f"(it has {', '.join(found[:_MAX_KEYS_SHOWN])})"
        if tool.advice:
            return f"it is a config for {tool.name} {keys}; {tool.advice}."
        return f"it is a config for {tool.name}, whose rules are not modelled {keys}; {NEXT_STEP}."
    return None


def is_composed_hydra(tree: Tree) -> bool:
    """Whether Hydra has put the file together, and nothing shows a tool with rules of its own."""
    return [tool for tool, _ in _matching_tools(tree)] == [_COMPOSED_HYDRA]


def _matching_tools(tree: Tree) -> Iterator[tuple[_Tool, list[str]]]:
    present = {underscored(key) for key in tree}
    for section_name, section in tree.items():
        if isinstance(section, dict):
            for key in section:
                present.update([f"{section_name}.{key}", f"*.{key}"])

    for tool in _TOOLS:
        found = [key.lstrip("*.") for key in tool.keys.split() if key in present]
        if len(found) >= tool.keys_needed:
            yield tool, found
