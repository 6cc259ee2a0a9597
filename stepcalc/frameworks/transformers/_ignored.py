"""The real arguments that move no count, no event and no learning rate."""

from __future__ import annotations


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A live test holds these two to the fields of the installed classes.
TRAINING_ARGUMENTS = names("""
    output_dir optim_args optim_target_modules weight_decay adam_beta1 adam_beta2 adam_epsilon
    average_tokens_across_devices max_grad_norm label_smoothing_factor bf16 bf16_full_eval
    fp16_full_eval tf32 activation_checkpointing activation_checkpointing_kwargs
    gradient_checkpointing gradient_checkpointing_kwargs torch_compile torch_compile_backend
    torch_compile_mode use_liger_kernel liger_kernel_config use_cache neftune_noise_alpha
    torch_empty_cache_steps log_on_each_node logging_nan_inf_filter include_num_input_tokens_seen
    log_level log_level_replica disable_tqdm report_to run_name project trackio_space_id
    trackio_bucket_id trackio_static_space_id per_device_eval_batch_size prediction_loss_only
    eval_do_concat_batches eval_use_gather_object eval_accumulation_steps include_for_metrics
    batch_eval_metrics save_on_each_node enable_jit_checkpoint push_to_hub hub_token
    hub_private_repo hub_model_id hub_strategy hub_always_push hub_revision greater_is_better
    restore_callback_states_from_checkpoint full_determinism use_cpu dataloader_pin_memory
    dataloader_persistent_workers dataloader_prefetch_factor dataloader_multiprocessing_context
    remove_unused_columns label_names length_column_name ddp_find_unused_parameters
    ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph ddp_backend ddp_timeout fsdp
    fsdp_config debug skip_memory_metrics do_train do_eval do_predict resume_from_checkpoint
    local_rank sortish_sampler predict_with_generate generation_max_length generation_num_beams
    generation_config
""")
SECTION_FIELDS = names("""
    non_blocking use_configured_state adjust_scheduler sync_with_dataloader sync_each_batch
    cp_backend sp_backend tp_handler cp_handler sp_handler
""")

_REMOVED_ARGUMENTS = names("""
    overwrite_output_dir per_gpu_eval_batch_size logging_dir no_cuda use_mps_device jit_mode_eval
    use_ipex fp16_opt_level half_precision_backend xpu_backend tpu_num_cores tpu_metrics_debug
    past_index sharded_ddp fsdp_min_num_params fsdp_transformer_layer_cls_to_wrap adafactor
    use_legacy_prediction_loop include_inputs_for_metrics fp16_backend push_to_hub_model_id
    push_to_hub_organization push_to_hub_token torchdynamo ray_scope save_safetensors
    include_tokens_per_second
""")

# Of the tools around the Trainer, only the keys that sound as if they counted need listing.
_TRL_KEYS = names("""
    dataset_batch_size dataset_num_proc precompute_ref_batch_size ref_model_sync_steps
    prompt_sample_size num_of_sequences step_separator
""")
_LLAMA_FACTORY_KEYS = names("""
    preprocessing_batch_size galore_update_interval apollo_update_interval badam_switch_interval
    badam_update_ratio pissa_iter ppo_epochs ppo_buffer_size export_quantization_nsamples
    profiler_wait_steps profiler_warmup_steps profiler_active_steps loraplus_lr_ratio
    loraplus_lr_embedding
""")
_PEFT_KEYS = names("peft_config lora_config loftq_config loftq_iter eva_config corda_config")

# These change the number of samples on their way to the Trainer, and a plan takes that number.
DATASET_KEYS = (
    "max_samples", "max_train_samples", "val_size", "validation_split_percentage", "block_size",
    "packing", "neat_packing", "dataset_mixer", "dataset_mixture", "interleave_probs",
)  # fmt: skip

IGNORED = TRAINING_ARGUMENTS.union(
    _REMOVED_ARGUMENTS, _TRL_KEYS, _LLAMA_FACTORY_KEYS, _PEFT_KEYS, DATASET_KEYS
)
