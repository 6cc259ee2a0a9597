"""Telling the arguments of an online trainer, which generates its own batches, from plain ones."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from stepcalc.errors import ConfigError, NotModelled, choices
from stepcalc.frameworks._hf.recipes import BLANK
from stepcalc.frameworks.kit import Where
from stepcalc.tables import join_truncated

GRPO_OR_RLOO = "TRL's GRPO or RLOO"
_PPO = "TRL's PPO"
_ONLINE_DPO = "TRL's online DPO or PPO"
_OTHERS = "TRL's AsyncGRPO, PPO or on-policy distillation"

# Each of these belongs to the trainers beside it and to no plain one.
ONLINE_KEYS = {
    **dict.fromkeys(
        (
            "num_generations", "num_generations_eval", "num_iterations", "steps_per_generation",
            "generation_batch_size", "reward_funcs", "reward_weights", "use_vllm", "vllm_mode",
            "scale_rewards", "epsilon_high", "mask_truncated_completions", "log_completions",
            "importance_sampling_level", "top_entropy_quantile", "num_completions_to_print",
            "max_tool_calling_iterations", "normalize_advantages", "reward_clip_range",
        ),
        GRPO_OR_RLOO,
    ),
    **dict.fromkeys(
        (
            "num_ppo_epochs", "num_mini_batches", "total_episodes", "whiten_rewards", "cliprange",
            "cliprange_value", "vf_coef", "init_kl_coef", "adap_kl_ctrl", "num_sample_generations",
            "local_rollout_forward_batch_size", "rloo_k",
        ),
        _PPO,
    ),
    **dict.fromkeys(
        ("reward_model_path", "judge", "missing_eos_penalty", "mixture_coef"), _ONLINE_DPO
    ),
    **dict.fromkeys(
        (
            "max_staleness", "max_concurrent_rollouts", "max_inflight_tasks", "weight_sync_steps",
            "rollout_worker_timeout",
        ),
        "TRL's AsyncGRPO",
    ),
}  # fmt: skip
GRPO_LOSSES = ("grpo", "bnpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo")
_ONLINE_CLASS = re.compile(
    r"(GRPO|GSPO|GMPO|RLOO|PPO(v2)?|OnlineDPO|XPO|NashMD|OnPolicy|GOLD|IWOPD|SDFT|SDPO)Config$"
)
_MODELLED_CLASSES = ("GRPOConfig", "RLOOConfig")

# Offline trainers have these too, so they count only where no key of an offline one is in sight.
_SHARED_KEY = re.compile(
    r"(max_completion_length|response_length|kl_coef|ds3_gather_for_generation|vllm_\w+)$"
)
_SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "max_new_tokens", "epsilon")
_NOT_OF_GRPO = ("max_new_tokens", "response_length", "kl_coef")
_OFFLINE_KEYS = (
    "max_length", "max_seq_length", "packing", "dataset_text_field", "label_smoothing",
    "loss_weights", "truncation_mode", "precompute_ref_log_probs", "desirable_weight", "cpo_alpha",
    "simpo_gamma", "center_rewards_coefficient", "lmbda", "teacher_model_name_or_path", "loss_type",
)  # fmt: skip

_OFFLINE_STAGES = ("pt", "sft", "rm", "dpo", "kto")  # LLaMA-Factory's
_ONLINE_STAGES = ("ppo", "grpo", "rloo")


def validate_class(args: object) -> None:
    """Refuse the live config of an online trainer."""
    for base in type(args).__mro__:
        if _ONLINE_CLASS.search(base.__name__):
            trainers = GRPO_OR_RLOO if base.__name__ in _MODELLED_CLASSES else _OTHERS
            raise online_refusal(f"args={type(args).__name__}(...)", trainers)


def validate_offline(mapping: Mapping[str, object]) -> None:
    """Refuse keys that show an online trainer."""
    _validate_stage(given_keys(mapping).get("stage"))
    for key, trainers in online_keys(mapping).items():
        raise online_refusal(Where("args", key, mapping[key]), trainers)


def online_keys(mapping: Mapping[str, object]) -> dict[str, str]:
    """The keys that show an online trainer, each with the trainers that it belongs to."""
    given = given_keys(mapping)
    found = {}
    for key, value in given.items():
        if key in ONLINE_KEYS and value is not False:
            found[key] = ONLINE_KEYS[key]
        elif key == "loss_type" and value in GRPO_LOSSES:
            found[key] = GRPO_OR_RLOO
    if found or is_llama_factory(given) or any(key in given for key in _OFFLINE_KEYS):
        return found

    for key in _doubtful_keys(given):
        # Other losses have a temperature too, but no weight on a reference model beside it.
        if key not in _SAMPLING_KEYS or "beta" in given:
            is_of_another = key in _NOT_OF_GRPO
            found[key] = ONLINE_KEYS.get(key, _ONLINE_DPO if is_of_another else GRPO_OR_RLOO)
    return found


def offline_assumptions(mapping: Mapping[str, object]) -> Iterator[str]:
    """Name the keys that an online trainer has too, where they are not enough to refuse."""
    given = given_keys(mapping)
    doubtful = _doubtful_keys(given)
    if doubtful and not is_llama_factory(given):
        yield f"the trainer is not an online one such as GRPO, despite {join_truncated(doubtful)}"


def given_keys(mapping: Mapping[str, object]) -> dict[str, object]:
    given = {}
    for key, value in mapping.items():
        is_blank = isinstance(value, str) and value == BLANK
        if value is not None and not is_blank:
            given[str(key)] = value
    return given


def _doubtful_keys(given: Mapping[str, object]) -> list[str]:
    return [
        key
        for key in given
        if key in ONLINE_KEYS or key in _SAMPLING_KEYS or _SHARED_KEY.match(key)
    ]


def is_llama_factory(given: Mapping[str, object]) -> bool:
    """Its stage alone chooses the trainer."""
    return "stage" in given or "finetuning_type" in given


def _validate_stage(stage: object) -> None:
    if stage is None or stage in _OFFLINE_STAGES:
        return
    where = Where("args", "stage", stage)
    if stage in _ONLINE_STAGES:
        raise online_refusal(where, "PPO or GRPO")
    raise ConfigError(
        f"{where}: that is not a stage of LLaMA-Factory; {choices(stage, _OFFLINE_STAGES)}"
    )


def online_refusal(where: object, trainers: str) -> NotModelled:
    next_step = "describe the run by its own batches instead"
    if trainers == GRPO_OR_RLOO:
        next_step = "plan it with stepcalc.frameworks.trl, or with --framework grpo or rloo"
    return NotModelled(
        f"{where}: that belongs to an online trainer, such as {trainers}, which reuses prompts "
        f"and counts steps in its own way; {next_step}."
    )
