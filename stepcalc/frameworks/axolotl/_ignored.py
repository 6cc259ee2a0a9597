"""The real keys of axolotl that move no count, no event and no learning rate."""

from __future__ import annotations

# A test holds these to the fields of the installed classes.
_CORE = """
    base_model base_model_config cls_model_config tokenizer_config tokenizer_use_fast
    tokenizer_legacy tokenizer_use_mistral_common tokenizer_type processor_type processor_kwargs
    tokenizer_save_jinja_files trust_remote_code experimental_skip_move_to_device use_kernels
    model_quantization_config model_quantization_config_kwargs use_onebitllms model_config
    model_kwargs model_type model_revision strict resize_token_embeddings_to_32x
    mean_resizing_embeddings shrink_embeddings embeddings_skip_upcast reinit_weights num_labels
    special_tokens tokens added_tokens_overrides chat_template chat_template_jinja
    chat_template_kwargs eot_tokens default_system_message fix_untrained_tokens image_size
    image_resize_algorithm role_boundaries is_falcon_derived_model is_llama_derived_model
    is_mistral_derived_model is_qwen_derived_model axolotl_config_path

    output_dir hub_model_id hub_strategy hub_revision save_safetensors greater_is_better

    dataset_prepared_path num_dataset_shards_to_save dataset_processes dataset_num_proc
    dataset_keep_in_memory push_dataset_to_hub hf_use_auth_token dataloader_pin_memory
    dataloader_prefetch_factor remove_unused_columns train_on_inputs eval_batch_size
    eval_sequence_len max_prompt_len pad_to_sequence_len pad_to_multiple_of batch_flattening
    sample_packing_mp_start_method pose_split_on_token_ids pose_max_context_len pose_num_chunks
    pretrain_multipack_buffer_size pretrain_multipack_attn pretraining_sample_concatenation
    streaming_multipack_buffer_size is_preprocess preprocess_iterable total_num_tokens
    total_supervised_tokens

    load_in_8bit load_in_4bit adapter lora_model_dir lora_r lora_alpha lora_fan_in_fan_out
    lora_target_modules lora_target_parameters lora_target_linear lora_modules_to_save
    lora_rank_pattern lora_alpha_pattern lora_dropout peft_layers_to_transform peft_layers_pattern
    peft peft_use_dora peft_use_rslora peft_layer_replication peft_init_lora_weights
    peft_trainable_token_indices peft_ensure_weight_tying peft_autocast_adapter_dtype
    qlora_sharded_model_loading lora_on_cpu gptq bnb_config_kwargs loraplus_lr_embedding merge_lora
    merge_method relora relora_prune_ratio relora_prune_method relora_cpu_offload
    jagged_restart_warmup_steps jagged_restart_anneal_steps lisa_n_layers lisa_step_interval
    lisa_layers_attribute qat quantization freeze_mm_modules unfrozen_parameters

    weight_decay max_grad_norm optim_args optim_target_modules torchdistx_path adam_epsilon
    adam_epsilon2 adam_beta1 adam_beta2 adam_beta3 dion_momentum dion_rank_fraction
    dion_rank_multiple_of qgalore_rank qgalore_update_proj_gap qgalore_scale qgalore_proj_type
    qgalore_proj_quant qgalore_proj_bits qgalore_proj_group_size qgalore_cos_threshold
    qgalore_gamma_proj qgalore_queue_size neftune_noise_alpha use_eaft eaft_alpha eaft_k

    vllm ebft process_reward_model center_rewards_coefficient dpo_use_weighting dpo_label_smoothing
    precompute_ref_log_probs dpo_use_liger_kernel dpo_padding_free dpo_loss_type dpo_loss_weights
    orpo_alpha simpo_gamma cpo_alpha kto_desirable_weight kto_undesirable_weight rl_beta

    device device_map local_rank ddp_timeout ddp_bucket_cap_mb ddp_broadcast_buffers
    ddp_find_unused_parameters deepcompile fsdp fsdp_config fsdp_version fsdp_final_state_dict_type
    dp_shard_size dp_replicate_size heads_k_stride ring_attn_func use_ray ray_run_name
    ray_num_workers resources_per_worker max_memory gpu_memory_limit low_cpu_mem_usage

    fp8 fp8_config fp8_enable_fsdp_float8_all_gather bfloat16 float16 tf32 float32 fp32_norms
    fp32_norm_classes gradient_checkpointing gradient_checkpointing_kwargs selective_checkpointing
    activation_offloading layer_offloading gc_steps torch_empty_cache_steps gc_collect_steps
    sdp_attention eager_attention flex_attn_compile_kwargs flash_attn_cross_entropy
    flash_attn_fuse_mlp flash_optimum large_head_attention flash_attn_d512 sdpa_varlen
    fused_attn_kernel experts_implementation ple_cpu_offload quantize_moe_experts scaling_softmax
    scaling_softmax_factor scaling_softmax_bias lora_mlp_kernel lora_qkv_kernel lora_o_kernel
    lora_embedding_kernel chunked_cross_entropy chunked_cross_entropy_num_chunks tiled_mlp
    tiled_mlp_num_shards tiled_mlp_use_original_mlp llama4_linearized_experts torch_compile
    torch_compile_backend torch_compile_mode torch_compile_options

    do_causal_lm_eval eval_causal_lm_metrics bench_dataset bench_split loss_watchdog_patience
    generate_samples num_generation_samples generation_max_new_tokens generation_temperature
    generation_top_p generation_top_k generation_prompt_ratio generation_do_sample profiler_steps
    profiler_steps_start include_tokens_per_second include_tkps use_tensorboard use_mlflow
    mlflow_tracking_uri mlflow_experiment_name mlflow_run_name hf_mlflow_log_artifacts use_wandb
    wandb_name wandb_run_id wandb_mode wandb_project wandb_entity wandb_watch wandb_log_model
    use_comet comet_api_key comet_workspace comet_project_name comet_experiment_key comet_mode
    comet_online comet_experiment_config use_otel_metrics otel_metrics_host otel_metrics_port
    use_trackio trackio_project_name trackio_run_name trackio_space_id gradio_title gradio_share
    gradio_server_name gradio_server_port gradio_max_new_tokens gradio_temperature

    max_packed_sequence_len rope_scaling noisy_embedding_alpha dpo_beta eval_table_size
    eval_max_new_tokens dpo_use_logits_to_keep dpo_generate_during_eval dpo_norm_loss rpo_alpha
    s2_attention flash_attn_rms_norm
"""

# Of the `trl` section and of the plugins, only the keys that sound as if they counted are listed.
_SECTIONS_AND_PLUGINS = """
    trl.ref_model_sync_steps trl.vllm_sync_interval lm_eval_batch_size diffusion
    swanlab_completion_log_interval nvfp4_merge_aware_start_step
"""

IGNORED = frozenset(_CORE.split() + _SECTIONS_AND_PLUGINS.split())

# The packages of axolotl.integrations whose plugins leave the loop as it is.
HARMLESS_PLUGINS = (
    "cut_cross_entropy", "densemixer", "diffusion", "expert_parallel", "grokfast", "kd", "kernels",
    "liger", "llm_compressor", "lm_eval", "mora", "spectrum", "swanlab",
)  # fmt: skip
