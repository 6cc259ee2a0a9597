"""The keys that LLaMA-Factory adds to the TrainingArguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from stepcalc._config.tree import is_reference
from stepcalc._config.unknown import Unknown
from stepcalc.errors import ConfigError
from stepcalc.frameworks.kit import Arguments, ArgumentSpec, Option, Where, at_least
from stepcalc.frameworks.transformers._arguments import argument_error
from stepcalc.frameworks.transformers._values import check_label, check_non_negative, check_truthy
from stepcalc.model.fields import check_bool, one_of


def _data_option(default: object, check: Callable[[object, Where], object]) -> Option:
    """A plan from the final count does not need it, so a file or a script may leave it open."""

    def check_if_known(value: object, where: Where) -> object:
        if isinstance(value, Unknown) or is_reference(value):
            return str(value)
        return check(value, where)

    return Option(default, check_if_known)


def _check_names(value: object, where: Where) -> tuple[str, ...]:
    """The datasets. One that is named twice is loaded once."""
    names = value if isinstance(value, (list, tuple)) else str(value).split(",")
    return tuple(dict.fromkeys(str(name).strip() for name in names))


_IS_SET = Option(False, check_truthy)
_MIX_STRATEGIES = ("concat", "interleave_under", "interleave_over", "interleave_once")

# These decide how many samples the raw rows give.
DATA_OPTIONS = {
    "stage": Option("sft", check_label),  # the Trainer's reader checks it
    "dataset": Option((), _check_names),
    "dataset_dir": Option("data", check_label),
    "max_samples": _data_option(None, at_least(1, "leave it out for no cap")),
    "mix_strategy": _data_option("concat", one_of(*_MIX_STRATEGIES)),
    "val_size": _data_option(0, check_non_negative),
    "packing": _data_option(None, check_bool),
    "neat_packing": _data_option(False, check_bool),
    "cutoff_len": _data_option(2048, at_least(2)),
    "preprocessing_batch_size": _data_option(1000, at_least(1)),
    "preprocessing_num_workers": _data_option(None, at_least(0)),
    "tokenized_path": _IS_SET,
}
_LAYERWISE = {"use_galore": "galore_layerwise", "use_apollo": "apollo_layerwise"}

SPEC = ArgumentSpec(
    options={
        **DATA_OPTIONS,
        "finetuning_type": Option("lora", check_label),
        "eval_dataset": _IS_SET,
        "do_train": _IS_SET,
        "do_eval": _IS_SET,
        "overwrite_output_dir": _IS_SET,
        "resume_from_checkpoint": _IS_SET,
        "loraplus_lr_ratio": _IS_SET,
        **dict.fromkeys([*_LAYERWISE, *_LAYERWISE.values()], _IS_SET),
    }
)

# The real keys that move no count, no event and no learning rate. A test holds these, with the
# Trainer's tables, to the fields of the installed classes.
_IGNORED = """
    template media_dir train_on_prompt mask_history buffer_size overwrite_cache eval_num_beams
    ignore_pad_token_for_loss eval_on_each_dataset tool_format default_system enable_thinking
    preserve_thinking data_shared_file_system

    freeze_trainable_layers freeze_trainable_modules freeze_extra_modules additional_target
    lora_alpha lora_dropout lora_rank lora_target use_rslora use_dora pissa_init pissa_convert
    create_new_adapter module_dropout oft_rank oft_block_size oft_target pref_beta pref_ftx
    pref_bco_weight pref_loss dpo_label_smoothing kto_chosen_weight kto_rejected_weight simpo_gamma
    ppo_score_norm ppo_target ppo_whiten_rewards ref_model ref_model_adapters
    ref_model_quantization_bit reward_model reward_model_adapters reward_model_quantization_bit
    reward_model_type ld_alpha galore_target galore_rank galore_scale galore_proj_type
    apollo_target apollo_rank apollo_scale apollo_proj apollo_proj_type apollo_scale_type
    apollo_scale_front use_badam badam_mode badam_start_block badam_switch_mode badam_mask_mode
    badam_verbose use_swanlab swanlab_project swanlab_workspace swanlab_run_name swanlab_mode
    swanlab_api_key swanlab_logdir swanlab_lark_webhook_url swanlab_lark_secret pure_bf16
    use_llama_pro use_adam_mini hyper_parallel_args use_muon use_dft_loss use_asft_loss asft_alpha
    use_eaft_loss eaft_alpha freeze_vision_tower freeze_multi_modal_projector freeze_language_model
    compute_accuracy plot_loss include_effective_tokens_per_second

    model_name_or_path adapter_name_or_path adapter_folder cache_dir use_fast_tokenizer
    resize_vocab split_special_tokens add_tokens add_special_tokens new_special_tokens_config
    init_special_tokens model_revision low_cpu_mem_usage rope_scaling flash_attn shift_attn
    mixture_of_depths use_unsloth use_unsloth_gc enable_liger_kernel moe_aux_loss_coef
    disable_gradient_checkpointing use_reentrant_gc upcast_layernorm upcast_lmhead_output
    train_from_scratch infer_backend offload_folder use_kv_cache use_v1_kernels infer_dtype
    hf_hub_token ms_hub_token om_hub_token print_param_status trust_remote_code quantization_method
    quantization_bit quantization_type double_quantization quantization_device_map image_max_pixels
    image_min_pixels image_do_pan_and_scan crop_to_patches video_max_pixels video_min_pixels
    video_fps video_maxlen use_audio_in_video audio_sampling_rate export_dir export_size
    export_device export_quantization_bit export_quantization_dataset export_quantization_maxlen
    export_legacy_format export_hub_model_id vllm_maxlen vllm_gpu_util vllm_enforce_eager
    vllm_max_lora_rank vllm_config sglang_maxlen sglang_mem_fraction sglang_tp_size sglang_config
    sglang_lora_backend use_kt kt_weight_path kt_expert_checkpoint_path kt_use_lora_experts
    kt_lora_expert_num kt_lora_expert_intermediate_size

    ray_num_workers ray_init_kwargs master_addr master_port enable_torch_profiler
    profiler_output_dir profiler_repeat profiler_record_shapes profiler_profile_memory
    profiler_with_stack profile_modules fp8 fp8_backend fp8_enable_fsdp_float8_all_gather do_sample
    temperature top_p top_k num_beams max_length max_new_tokens repetition_penalty length_penalty
    skip_special_tokens
"""
IGNORED = frozenset(_IGNORED.split())


def own_keys(given: object) -> dict[str, object]:
    """Those of a config's keys that `SPEC` reads."""
    if not isinstance(given, Mapping):
        return {}
    return {key: value for key, value in given.items() if key in SPEC.options}


def packs(args: Arguments) -> bool:
    if args["stage"] == "pt":
        return args["packing"] is not False
    return args["stage"] == "sft" and asks_for_packing(args)


def asks_for_packing(args: Arguments) -> bool:
    return bool(args["packing"] or args["neat_packing"])


def is_layerwise(args: Arguments) -> bool:
    return any(args[method] and args[switch] for method, switch in _LAYERWISE.items())


def can_resume(args: Arguments) -> bool:
    """A reward model that is trained in full ignores any checkpoint."""
    return not (args["stage"] == "rm" and args["finetuning_type"] in ("full", "freeze"))


def validate_arguments(args: Arguments, *, is_stream: bool) -> None:
    """Refuse what LLaMA-Factory refuses."""
    val_size = 0 if isinstance(args["val_size"], str) else args["val_size"]
    if val_size and args["eval_dataset"]:
        raise argument_error(args, "val_size", "it is refused beside eval_dataset; keep only one")
    if is_stream and 0 < val_size < 1:
        raise argument_error(args, "val_size", "a stream has no length; give a count of rows")
    if is_stream and args["max_samples"]:
        raise argument_error(args, "max_samples", "it is refused beside streaming; leave it out")
    if args["neat_packing"] is True and args["stage"] != "sft":
        raise ConfigError(f"neat_packing is refused in stage {args['stage']!r}; leave it out.")
