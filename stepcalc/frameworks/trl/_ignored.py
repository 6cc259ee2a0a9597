"""The fields of TRL's configs that move no count, no event and no learning rate."""

from __future__ import annotations

from stepcalc.frameworks.transformers._ignored import names

# The differential test holds these to the fields of the real classes, in every modelled release.
_COMMON = names("""
    model_init_kwargs trust_remote_code router_aux_loss_coef disable_dropout pad_to_multiple_of
    activation_offloading beta loss_type sync_ref_model ref_model_mixup_alpha ref_model_sync_steps
""")
_OFFLINE = names("""
    chat_template_path dataset_text_field eos_token pad_token truncation_mode padding_free
    eval_packing completion_only_loss assistant_only_loss precompute_ref_log_probs
    precompute_ref_batch_size loss_weights ld_alpha f_divergence_type f_alpha_divergence_coef
    label_smoothing use_weighting discopop_tau desirable_weight undesirable_weight
    center_rewards_coefficient
""")
_GENERATION = names("""
    max_completion_length ds3_gather_for_generation temperature top_p top_k min_p generation_kwargs
    chat_template_kwargs repetition_penalty cache_implementation max_tool_calling_iterations
    use_transformers_continuous_batching transformers_continuous_batching_config
    use_transformers_paged use_vllm vllm_mode vllm_model_impl vllm_enable_sleep_mode
    vllm_structured_outputs_regex vllm_server_base_url vllm_server_host vllm_server_port
    vllm_server_timeout vllm_group_port vllm_gpu_memory_utilization vllm_max_model_length
    vllm_tensor_parallel_size log_completions log_multimodal num_completions_to_print
    log_unique_prompts log_completions_hub_repo
""")
_POLICY_LOSS = names("""
    cast_lm_head_to_fp32 epsilon delta epsilon_high sapo_temperature_neg sapo_temperature_pos
    vespo_k_pos vespo_lambda_pos vespo_k_neg vespo_lambda_neg importance_sampling_level
    reward_weights multi_objective_aggregation scale_rewards mask_truncated_completions
    top_entropy_quantile entropy_coef use_adaptive_entropy entropy_coef_min entropy_coef_max
    entropy_coef_delta entropy_target vllm_importance_sampling_correction
    vllm_importance_sampling_mode vllm_importance_sampling_clip_max
    vllm_importance_sampling_clip_min vllm_importance_sampling_cap off_policy_mask_threshold
    use_bias_correction_kl normalize_advantages reward_clip_range
""")
_REMOVED = names("""
    max_prompt_length max_seq_length use_liger_loss vllm_guided_decoding_regex
    wandb_log_unique_prompts base_model_attribute_name force_use_ref_model generate_during_eval
    label_pad_token_id model_adapter_name ref_adapter_name ref_model_init_kwargs reference_free
    rpo_alpha tools use_logits_to_keep padding_value exp_name normalize_reward token_level_kl
    stop_token stop_token_id kl_coef response_length gradient_checkpointing_use_reentrant
""")

# What TRL's scripts take beside the config: the data, the model and the rewards.
_SCRIPTS = names("""
    env datasets dataset_name dataset_config dataset_train_split dataset_test_split
    ignore_bias_buffers reward_funcs reward_model_name_or_path model_name_or_path model_revision
    dtype torch_dtype attn_implementation use_peft lora_r lora_alpha lora_dropout
    lora_target_modules lora_target_parameters lora_modules_to_save lora_task_type use_rslora
    use_dora load_in_8bit load_in_4bit bnb_4bit_quant_type use_bnb_nested_quant
    bnb_4bit_quant_storage
""")

TRL_IGNORED = _COMMON.union(_OFFLINE, _GENERATION, _POLICY_LOSS, _REMOVED, _SCRIPTS)
