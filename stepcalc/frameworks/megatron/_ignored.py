"""The real flags that move no count, event or learning rate. It is data, to be skimmed."""

from __future__ import annotations

# By the last release that has them. A launch with an old flag is planned as that release.
_NAMES_BY_LAST_RELEASE = {
    # Those of earlier releases still, and of Megatron-DeepSpeed, which forked from one.
    11: """
        DDP_impl aml_data_download_path checkpoint_activations checkpoint_in_cpu
        checkpoint_num_layers contigious_checkpointing cpu_optimizer cpu_torch_adam
        create_moe_param_group data_impl deepspeed deepspeed_activation_checkpointing
        deepspeed_config distribute_checkpointed_activations expert_interval layernorm_epsilon
        log_batch_size_to_tensorboard log_optimizer_states_to_tensorboard
        no_contiguous_buffers_in_local_ddp no_log_learnig_rate_to_tensorboard no_pipeline_parallel
        no_query_key_layer_scaling partition_activations zero_stage
    """,
    12: """
        s3_cache_path
    """,
    13: """
        keep_fp8_transpose_cache_when_using_custom_fsdp pipeline_model_parallel_split_rank
        use_custom_fsdp
    """,
    14: """
        inference_dynamic_batching_chunk_size load_model_opt_format
    """,
    15: """
        grpo_default_temperature grpo_default_top_p
        inference_dynamic_batching_buffer_guaranteed_fraction
        inference_dynamic_batching_buffer_overflow_factor
        inference_dynamic_batching_max_requests_override
        inference_dynamic_batching_max_tokens_override kitchen_config_file kitchen_recipe_number
        no_rl_calculate_intra_group_similarity retriever_seq_length retro_add_retriever
        retro_attention_gate retro_cyclic_train_iters retro_encoder_attention_dropout
        retro_encoder_hidden_dropout retro_encoder_layers retro_no_verify_neighbor_count
        retro_num_neighbors retro_num_retrieved_chunks rl_calculate_intra_group_similarity
        rl_sequence_packing_bin_size
    """,
    16: """
        disable_async_tensor_model_parallel_allreduce disable_chunked_prefill
        disable_ckpt_fully_parallel_save hybrid_attention_ratio hybrid_mlp_ratio
        inference_max_batch_size langrl_external_server
        langrl_inference_server_conversation_template langrl_inference_server_type legacy_tokenizer
        moe_extended_tp moe_use_legacy_grouped_gemm no_async_tensor_model_parallel_allreduce
        no_langrl_external_server no_rl_offload_kv_cache_during_training
        no_rl_remove_kv_cache_during_training no_rl_reset_cuda_graphs
        rl_offload_kv_cache_during_training rl_remove_kv_cache_during_training rl_reset_cuda_graphs
    """,
    17: """
        inference_dynamic_batching_cuda_graph_max_tokens muon_use_nesterov
        no_scatter_gather_tensors_in_pipeline tiktoken_special_tokens
        tokenizer_hf_include_special_tokens tokenizer_hf_use_fast use_legacy_models
    """,
    18: """
        rl_generation_batch_size rl_num_parallel_generation_batches rl_num_parallel_generations
        rl_parallel_generation_tasks
    """,
    19: """
        bert_load biencoder_projection_dim biencoder_shared_query_context_model block_data_path
        disable_stream_ckpt_dequant embedding_path evidence_data_path ict_head_size ict_load
        indexer_batch_size indexer_log_interval moe_ncclep_static_shape
        no_rl_offload_inference_model_weights_when_idle no_stream_ckpt_dequant query_in_block_prob
        retriever_report_topk_accuracies retriever_score_scaling
        rl_offload_inference_model_weights_when_idle titles_data_path use_one_sent_docs
    """,
    20: """
        create_all_gather_group inference_disable_ep_consensus logits_load_prefetch_factor
        no_inference_disable_ep_consensus no_use_layer_wise_param_layout no_weight_decay_cond_type
    """,
    21: """
        account_for_embedding_in_pipeline_split account_for_loss_in_pipeline_split
        accumulate_allreduce_grads_in_fp32 activation_func_clamp_value
        activation_func_tanh_clamp_scale activation_func_tanh_clamp_scale_linear
        activation_offload_fraction adam_beta1 adam_beta2 adam_eps add_qkv_bias adlr_autoresume
        adlr_autoresume_interval allow_ambiguous_pad_tokens app_tag_run_name app_tag_run_version
        apply_layernorm_1p apply_query_key_layer_scaling apply_residual_connection_post_layernorm
        apply_wd_to_qk_layernorm async_ckpt_cpu_priority async_ckpt_io_priority
        async_ckpt_use_cpu_shm async_save async_strategy async_write_results_mp_mode
        attention_backend attention_cp_layout attention_dropout attention_latent_norm_epsilon
        attention_output_gate attention_softmax_in_fp32 attn_logit_softcapping
        auto_detect_ckpt_format batch_invariant_backend batch_invariant_collective
        batch_invariant_mode batch_invariant_peer_tp_size bert_embedder_type bert_no_binary_head
        bf16 cache_mla_latents calc_ft_timeouts calculate_per_token_loss chat_template
        check_for_large_grads check_for_spiky_loss check_weight_hash_across_dp_replicas_interval
        ckpt_assume_constant_structure ckpt_convert_save ckpt_convert_update_legacy_dist_opt_format
        ckpt_drop_redundant_extra_state ckpt_format ckpt_fully_parallel_load
        ckpt_fully_parallel_load_exchange_algo ckpt_fully_parallel_load_per_rank_objects
        ckpt_fully_parallel_load_process_group ckpt_fully_parallel_save
        ckpt_fully_parallel_save_process_group ckpt_pg_tensors_cache_create
        ckpt_pg_tensors_cache_path classes_fraction clip_grad config_logger_dir coordinator_host
        cp_comm_type cpu_offloading_num_layers cpu_offloading_retain_pinned_cpu_buffers
        create_separate_param_all_gather_groups cross_entropy_fusion_impl cross_entropy_loss_fusion
        cross_entropy_mxfp8_grad csa_compress_ratios csa_compress_rotary_base csa_dense_mode
        csa_window_size cuda_graph_impl cuda_graph_modules cuda_graph_pair_hybrid_layers
        cuda_graph_scope cuda_graph_thd_max_packed_sequences cuda_graph_warmup_steps data_args_path
        data_cache_path data_parallel_random_init data_parallel_sharding_strategy data_path
        data_per_class_fraction dataloader_defer_npy_index_mmap dataloader_fast_cache_load
        dataloader_inter_document_masking ddp_average_in_collective ddp_bucket_size ddp_num_buckets
        ddp_pad_buckets_for_high_nccl_busbw ddp_param_name_patterns_for_fp32_local_accumulation
        ddp_reduce_scatter_with_fp32_accumulation decode_only_cuda_graphs
        decoder_first_pipeline_num_layers decoder_last_pipeline_num_layers decoder_num_layers
        decoupled_min_lr defer_embedding_wgrad_compute delay_offload_until_cuda_graph
        delay_wgrad_compute delta_offload_bytes_across_pp_ranks deterministic_mode
        dino_bottleneck_size dino_freeze_last_layer dino_head_hidden_size dino_local_crops_number
        dino_local_img_size dino_norm_last_layer dino_teacher_temp dino_warmup_teacher_temp
        dino_warmup_teacher_temp_epochs disable_align_grad_reduce
        disable_bf16_reduced_precision_matmul disable_bias_linear
        disable_check_optimizer_step_success disable_ckpt_load_validate_sharding_integrity
        disable_clone_scatter_output_in_embedding disable_data_sharding
        disable_dsa_indexer_kpool_always_select_tail disable_dsa_indexer_qk_proj_use_quantization
        disable_dsa_indexer_rotate_activation disable_dsa_indexer_scoring_relu
        disable_dsa_indexer_weights_proj_use_quantization disable_flight_recorder_dump_on_timeout
        disable_flight_recorder_extra_dump_on_exec disable_flight_recorder_include_only_active
        disable_fp8_wgrad disable_gloo_process_groups disable_jit_fuser
        disable_log_loss_scale_to_tensorboard disable_mamba_mem_eff_path disable_manual_gc_eval
        disable_mhc_learned_output_contract disable_moe_grouped_gemm
        disable_moe_router_aux_loss_fusion disable_msc disable_pad_vocab_size
        disable_persistent_workers disable_pin_memory disable_save_tokenizer_assets
        disable_straggler_on_startup disable_strict_fsdp_dtensor_load disable_symmetric_registration
        disable_tokenizer_sentencepiece_ignore_extra_whitespaces disable_tp_comm_bulk_dgrad
        disable_tp_comm_bulk_wgrad disable_tp_comm_overlap_ag disable_tp_comm_overlap_rs
        disable_tp_comm_split_ag disable_tp_comm_split_rs
        disable_use_tokenizer_model_from_checkpoint_args disagg_kv_transport_backend
        dist_ckpt_format dist_ckpt_optim_fully_reshardable dist_ckpt_save_pre_mcore_014
        dist_ckpt_strictness dist_ckpt_workers distrib_optim_fully_reshardable_mem_efficient
        distribute_saved_activations distributed_backend distributed_timeout_minutes
        distributed_timeout_seconds_after_init dsa_fwd_use_dense_attn dsa_indexer_head_dim
        dsa_indexer_k_norm_epsilon dsa_indexer_k_norm_fp32 dsa_indexer_kpool
        dsa_indexer_kpool_use_quantization dsa_indexer_loss_coeff dsa_indexer_mode
        dsa_indexer_n_heads dsa_indexer_rope_interleaved dsa_indexer_skip_topk_offset
        dsa_indexer_topk dsa_indexer_topk_freq dsa_indexer_use_sparse_loss
        dsa_indexer_weights_proj_output_dtype dsa_kernel_backend dsa_reset_indexer_on_load
        dump_param_to_param_group_map embedding_init_method_std embedding_min_norm
        empty_unused_memory_level enable_chunked_prefill enable_cuda_graph enable_experimental
        enable_ft_package enable_full_sharding_in_hsdp enable_mhc_connections enable_msc
        encoder_num_layers end_weight_decay eod_mask_loss ep_overlap_early_attn_memory_release
        error_injection_rate error_injection_type eval_empty_cuda_cache exit_on_missing_checkpoint
        exit_signal exit_signal_handler exit_signal_handler_for_dataloader
        exit_signal_handler_for_training exp_avg_dtype exp_avg_sq_dtype
        experimental_attention_variant expert_data_parallel_sharding_strategy
        expert_num_distributed_optimizer_instances expert_outer_dp_sharding_strategy
        expert_tensor_parallel_num_weight_shards external_cuda_graph external_gpu_device_mapping
        fake_process_group fault_injector_delay_start_iteration fault_injector_fault_delay
        fault_injector_fault_probabilities fault_injector_fault_types fault_injector_mtti_seconds
        fault_injector_num_ranks fault_injector_offset_seconds fault_injector_ranks
        fault_injector_seed ffn_hidden_size fim_data fim_eod_token fim_fragment_rate
        fim_middle_token fim_no_prefix fim_pad_token fim_prefix_token fim_rate fim_split_sample
        fim_spm_rate fim_suffix_token fine_grained_activation_offloading
        fine_grained_offloading_buffer_size_gib fine_grained_offloading_max_inflight_offloads
        first_last_layers_bf16 flash_attention_version flash_decode flight_recorder_dump_path
        flight_recorder_include_stack_trace flight_recorder_trace_buffer_size fp16_lm_cross_entropy
        fp32_residual_connection fp4_format fp4_param_gather fp4_quantizer_factory fp4_recipe
        fp8_amax_compute_algo fp8_amax_history_len fp8_format fp8_interval fp8_margin
        fp8_output_proj fp8_param_gather fp8_quantizer_factory fp8_recipe freeze_base_model_for_mtp
        fsdp_db_use_persist_buf_on_alloc_fail fsdp_double_buffer fsdp_manual_registration
        ft_num_warmup_iters fused_residual_rmsnorm gdn_conv_pad_alignment
        gdn_gated_output_norm_fusion gdn_kernel_backend gdn_pre_gated_delta_rule_fusion
        gdp_cutedsl_kernel gdp_g_clamp_value gdp_num_chunk_states_to_recompute gdp_num_householder
        glu_linear_offset gpu_sniff_test_interval grad_reduce_in_bf16 group_query_attention
        grpo_clamp_eps_lower grpo_clamp_eps_upper grpo_entropy_term_weight
        grpo_filter_groups_with_same_reward grpo_group_size grpo_iterations grpo_kl_beta
        grpo_prompts_per_step gtp_expert_remat_nccl_ub gtp_remat_nccl_ub gtp_remat_opt_in_modules
        gtp_remat_reduce_scatter_with_fp32_accumulation head_lr_mult
        heterogeneous_layers_config_encoded_json heterogeneous_layers_config_path
        hfsdp_param_gather_overlap hidden_dropout hidden_size hierarchical_context_parallel_sizes
        high_priority_a2a_comm_stream high_priority_stream_groups host hybrid_layer_pattern
        hybrid_override_pattern hysteresis img_h img_w inference_batch_times_seqlen_threshold
        inference_coordinator_port inference_cuda_graph_all_prefills inference_cuda_graph_max_tokens
        inference_cuda_graph_scope inference_disable_triton_nvls_kernels inference_dynamic_batching
        inference_dynamic_batching_allow_stale_multimodal_embeddings
        inference_dynamic_batching_async_sched_mode inference_dynamic_batching_block_size
        inference_dynamic_batching_buffer_size_gb
        inference_dynamic_batching_cuda_graph_mixed_prefill_count
        inference_dynamic_batching_cuda_graph_sizing_distribution
        inference_dynamic_batching_logprobs_mode inference_dynamic_batching_mamba_memory_ratio
        inference_dynamic_batching_max_requests inference_dynamic_batching_max_tokens
        inference_dynamic_batching_media_cache_coordinator_policy
        inference_dynamic_batching_media_cache_routing_weight
        inference_dynamic_batching_num_cuda_graphs inference_dynamic_batching_paused_buffer_size_gb
        inference_dynamic_batching_prefix_cache_ttl_seconds
        inference_dynamic_batching_prefix_caching
        inference_dynamic_batching_prefix_caching_coordinator_policy
        inference_dynamic_batching_prefix_caching_eviction_policy
        inference_dynamic_batching_prefix_caching_mamba_gb
        inference_dynamic_batching_prefix_caching_routing_alpha
        inference_dynamic_batching_sampling_backend
        inference_dynamic_batching_track_generated_token_events
        inference_dynamic_batching_track_paused_request_events
        inference_dynamic_batching_unified_memory_level
        inference_dynamic_batching_vision_embedding_cache_max_bytes
        inference_flashinfer_mxfp8_token_capacity inference_fuse_tp_communication inference_gc_mode
        inference_grouped_gemm_backend inference_kv_cache_management_mode
        inference_logging_step_interval inference_max_requests inference_max_seq_length
        inference_moe_disable_fused_quant_kernels inference_moe_nvfp4_recipe
        inference_moe_router_backend inference_moe_token_dispatcher_type inference_rng_tracker
        inference_shards inference_shortcut_moe_overlap inference_static_kv_memory_pointers
        inference_text_gen_server_logging inference_use_synchronous_zmq_collectives
        inference_wandb_logging init_method_std init_method_xavier_uniform
        init_model_with_meta_device initial_loss_scale inprocess_barrier_timeout
        inprocess_completion_timeout inprocess_empty_cuda_cache inprocess_granularity
        inprocess_hard_timeout inprocess_heartbeat_interval inprocess_heartbeat_timeout
        inprocess_last_call_wait inprocess_max_iterations inprocess_monitor_process_interval
        inprocess_monitor_thread_interval inprocess_progress_watchdog_interval inprocess_restart
        inprocess_soft_timeout inprocess_termination_grace_time is_hybrid_model iter_per_epoch
        keep_fp8_transpose_cache keep_mtp_in_bf16 kitchen_attention_backend kv_channels kv_lora_rank
        langrl_env_config layer_wise_param_layout lazy_mpu_init linear_attention_freq
        linear_conv_kernel_dim linear_cp_layout linear_cp_mode linear_key_head_dim
        linear_num_key_heads linear_num_value_heads linear_value_head_dim lion_beta1 lion_beta2
        load_main_params_from_ckpt local_rank log_device_memory_used log_energy
        log_max_attention_logit log_memory_interval log_memory_to_tensorboard log_num_zeros_in_grad
        log_params_norm log_progress log_straggler log_throughput log_timers_to_tensorboard
        log_validation_ppl_to_tensorboard log_world_size_to_tensorboard logging_level
        logits_load_decode_threads logits_load_dir logits_load_ignore_errors logits_load_ignore_hash
        logits_load_kd_loss_alpha logits_load_msc_prefetch_depth logits_save_dir logits_save_dtype
        logits_save_top_k logits_save_top_p logits_save_top_p_min_k loss_scale loss_scale_window
        main_grads_dtype main_params_dtype make_vocab_size_divisible_by mamba_head_dim
        mamba_inference_conv_states_dtype mamba_inference_ssm_states_dtype mamba_kernel_backend
        mamba_num_groups mamba_num_heads mamba_replay_buffer_len mamba_replay_ssm mamba_state_dim
        mamba_training_ssm_states_dtype manual_gc manual_gc_interval mask_factor mask_prob mask_type
        max_position_embeddings max_seq_length_per_sample max_seqlen_per_dp_cp_rank
        max_tokens_to_oom megatron_fsdp_enable_fine_grained_param_gather
        megatron_fsdp_grad_comm_dtype megatron_fsdp_main_grads_dtype megatron_fsdp_main_params_dtype
        megatron_fsdp_max_pool_double_buffer megatron_fsdp_version memory_snapshot_path merge_file
        mhc_fused_backend mhc_init_gating_factor mhc_keep_mappings_in_fp32 mhc_norm_eps_inside_sqrt
        mhc_num_residual_streams mhc_recompute_attn_cuda_graph_split mhc_recompute_layer_num
        mhc_sinkhorn_iterations microbatch_group_size_per_virtual_pipeline_stage
        mid_level_dataset_surplus min_dynamic_context_parallel_size min_loss_scale
        min_offloaded_tensor_size mla_down_proj_fusion mlp_chunks_for_prefill
        mlp_chunks_for_training moe_apply_probs_on_input moe_aux_loss_coeff moe_combine_bwd_dtype
        moe_deepep_num_sms moe_dispatch_fwd_dtype moe_enable_deepep moe_enable_routing_replay
        moe_ep_invariant_combine moe_expert_capacity_factor moe_expert_rank_capacity_factor
        moe_ffn_hidden_size moe_flex_dispatcher_backend moe_flex_dispatcher_num_sms moe_grouped_gemm
        moe_hybridep_num_blocks_permute moe_hybridep_num_blocks_unpermute moe_hybridep_num_sms
        moe_hybridep_num_sms_preprocessing moe_hybridep_pad_uneven_dispatch_inputs
        moe_hybridep_routing_map_mode moe_input_jitter_eps moe_latent_size moe_layer_freq
        moe_layer_recompute moe_megakernel_backend moe_megakernel_backend_config
        moe_mlp_glu_interleave_size moe_ncclep_zero_copy moe_num_hash_layers
        moe_pad_expert_input_to_capacity moe_pad_experts_for_cuda_graph_inference moe_paged_stash
        moe_paged_stash_buffer_size_factor_cpu moe_paged_stash_buffer_size_factor_cuda
        moe_paged_stash_page_size moe_per_layer_logging moe_permute_fusion
        moe_permute_fusion_into_hybridep moe_router_bias_update_rate moe_router_dtype
        moe_router_enable_expert_bias moe_router_force_biased moe_router_force_load_balancing
        moe_router_fusion moe_router_group_topk moe_router_load_balancing_type moe_router_num_groups
        moe_router_padding_for_fp8 moe_router_padding_for_quantization moe_router_pre_softmax
        moe_router_qb_num_bins moe_router_quantile_balancing_ema
        moe_router_quantile_balancing_estimation_scope moe_router_score_function
        moe_router_skip_muon moe_router_topk moe_router_topk_scaling_factor
        moe_routing_trace_capture_hidden_states moe_routing_trace_capture_logits
        moe_routing_trace_dump_weights moe_routing_trace_max_training_iters moe_routing_trace_path
        moe_shared_expert_gate moe_shared_expert_glu_interleave_size
        moe_shared_expert_intermediate_size moe_shared_expert_overlap moe_shortcut_connection
        moe_shortcut_disable_mtp moe_shortcut_parallel moe_shortcut_post_norm
        moe_single_grouped_bias moe_single_grouped_weight moe_token_dispatcher_type
        moe_token_drop_policy moe_training_matches_inference moe_upcycling_granularity
        moe_use_grouped_tensor moe_use_norm_before_up_proj moe_virtual_expert_load_balance
        moe_z_loss_coeff mrope_section mscale mscale_all_dim mtp_ce_loss_weight mtp_detach_heads
        mtp_hsm mtp_hybrid_override_pattern mtp_kd_logit_temperature mtp_kd_loss_scale
        mtp_kl_loss_weight mtp_loss_early_backward mtp_loss_scaling_factor
        mtp_normalize_loss_by_main_tokens mtp_num_layers mtp_standalone mtp_use_repeated_layer
        multi_latent_attention multiple_validation_sets muon_coefficient_type
        muon_extra_scale_factor muon_fp32_matmul_prec muon_momentum muon_nesterov
        muon_no_concurrent_groups muon_no_split_qkv muon_ns_batch_size muon_num_ns_steps
        muon_scalar_optimizer muon_scale_mode muon_split_mla_qkv muon_split_qkv_per_head
        muon_tp_mode muon_use_syrk mup_attn_scale_power mup_base_head_dim mup_base_hidden_size
        mup_embedding_mult mup_output_mult mup_width_mult nccl_all_reduce_for_prefill
        nccl_communicator_config_path no_align_grad_reduce no_align_param_gather
        no_barrier_with_level_1_timing no_bias_dropout_fusion no_bias_gelu_fusion
        no_bias_swiglu_fusion no_check_for_nan_in_loss_and_grad no_check_optimizer_step_success
        no_ckpt_fully_parallel_save no_ckpt_load_validate_sharding_integrity
        no_clone_scatter_output_in_embedding no_create_attention_mask_in_dataloader no_data_sharding
        no_dsa_indexer_kpool_always_select_tail no_dsa_indexer_qk_proj_use_quantization
        no_dsa_indexer_rotate_activation no_dsa_indexer_scoring_relu
        no_dsa_indexer_weights_proj_use_quantization no_flight_recorder_dump_on_timeout
        no_flight_recorder_extra_dump_on_exec no_flight_recorder_include_only_active no_fp8_wgrad
        no_gradient_accumulation_fusion no_gradient_reduce_div_fusion
        no_inference_dynamic_batching_prefix_caching no_inference_shortcut_moe_overlap
        no_inference_static_kv_memory_pointers no_inference_text_gen_server_logging
        no_inference_use_synchronous_zmq_collectives no_inference_wandb_logging no_initialization
        no_load_rng no_log_loss_scale_to_tensorboard no_manual_gc_eval no_masked_softmax_fusion
        no_megatron_fsdp_padded_shards no_mhc_learned_output_contract no_mmap_bin_files
        no_moe_grouped_gemm no_moe_router_aux_loss_fusion no_one_logger no_overlap_p2p_communication
        no_pad_vocab_size no_persist_layer_norm no_persistent_workers no_pin_cpu_grads
        no_pin_cpu_params no_pin_memory no_position_embedding no_rl_inference_logprobs_is_correction
        no_rl_offload_inference_model_weights no_rl_partial_rollouts no_rl_persist_cuda_graphs
        no_rl_skip_bos_token no_rl_training_cuda_graphs no_rl_use_sequence_packing
        no_rl_verify_model_weights_swap no_rope_freq no_rope_fusion no_save_rng
        no_save_tokenizer_assets no_strict_fsdp_dtensor_load
        no_tokenizer_sentencepiece_ignore_extra_whitespaces no_tp_comm_bulk_dgrad
        no_tp_comm_bulk_wgrad no_tp_comm_overlap_ag no_tp_comm_overlap_rs no_tp_comm_split_ag
        no_tp_comm_split_rs no_use_tokenizer_model_from_checkpoint_args
        no_yarn_correction_range_round_to_int non_persistent_ckpt_type
        non_persistent_global_ckpt_dir non_persistent_local_ckpt_algo non_persistent_local_ckpt_dir
        norm_epsilon normalization null_tokenizer_eod_id null_tokenizer_pad_id num_attention_heads
        num_channels num_classes num_dataset_builder_threads num_distributed_optimizer_instances
        num_experts num_layers num_layers_at_end_in_bf16 num_layers_at_start_in_bf16
        num_layers_per_virtual_pipeline_stage num_query_groups num_speculative_tokens
        num_virtual_stages_per_pipeline_rank num_workers nvtx_ranges object_storage_cache_path
        offload_modules one_logger_async one_logger_project one_logger_run_name onnx_safe
        openai_gelu optimizer optimizer_cpu_offload optimizer_cuda_graph optimizer_offload_fraction
        original_max_position_embeddings otel_enabled otel_service_name otel_span_groups
        outer_dp_sharding_strategy output_bert_embeddings output_logit_dtype
        output_projection_groups output_projection_lora_rank overlap_cpu_optimizer_d2h_h2d
        overlap_dispatch_backward_with_experts_wgrad overlap_grad_reduce
        overlap_moe_expert_parallel_comm overlap_outer_communication
        overlap_p2p_communication_warmup_flush overlap_param_gather
        overlap_param_gather_with_optimizer_step pad_packed_seq_alignment padded_vocab_size
        patch_dim per_dataset_sequences_path pipeline_model_parallel_comm_backend
        pipeline_model_parallel_layout position_embedding_type pretrained_checkpoint profile
        profile_ranks profile_step_end profile_step_start pytorch_profiler_collect_callstack
        pytorch_profiler_collect_chakra pytorch_profiler_collect_shapes q_lora_rank qk_clip
        qk_clip_alpha qk_clip_threshold qk_head_dim qk_l2_norm qk_layernorm qk_pos_emb_head_dim
        quick_geglu recompute_activations recompute_granularity recompute_method recompute_modules
        recompute_num_layers record_memory_history record_shapes refit_execution_batch_bytes
        refit_method relative_attention_max_distance relative_attention_num_buckets replication
        replication_factor replication_jump rerun_mode reset_attention_mask reset_position_ids
        residual_stream_recompute_num_layers result_rejected_tracker_filename
        reuse_grad_buf_for_mxfp8_param_ag rl_consumption_granularity rl_default_temperature
        rl_default_top_k rl_default_top_p rl_durable_rollout_bank rl_generation_lag
        rl_importance_sampling_truncation_coef rl_inference_expert_model_parallel_size
        rl_inference_expert_tensor_model_parallel_size rl_inference_logprobs_is_correction
        rl_inference_model_unified_memory_level rl_inference_parsers
        rl_inference_pipeline_model_parallel_size rl_inference_tensor_model_parallel_size
        rl_kv_cache_management_mode rl_max_inflight_requests rl_offload_inference_model_weights
        rl_offload_optimizer_during_inference rl_partial_rollouts rl_persist_cuda_graphs rl_profile
        rl_profile_dir rl_prompts_per_eval rl_rollout_bank_dir rl_rollout_bank_max_bytes
        rl_sequence_packing_algo rl_sequence_packing_max_sequences_per_bin rl_skip_bos_token
        rl_submission_granularity rl_training_cuda_graphs rl_verify_model_weights_swap rmsnorm_impl
        rmsnorm_weight_decay_mult rope_scaling_factor rope_type rotary_base rotary_interleaved
        rotary_percent rotary_scaling_factor rotary_seq_len_interpolation_factor
        run_workload_inspector_server sample_rate save_activations_interval save_dgrads_interval
        save_params_interval save_tokens_per_expert_interval save_wgrads_interval seed
        sequence_parallel sft_loss_log_mode sft_mock_dataset_config_json sft_tokenizer_prompt_format
        sgd_momentum sharp_enabled_group short_seq_prob skip_sync_grad_norm_across_mp softmax_type
        spec spiky_loss_factor squared_relu start_weight_decay straggler_ctrlr_port
        straggler_minmax_count stream_ckpt_dequant suggested_communication_unit_size swiglu
        swin_backbone_type symmetric_ar_type te_precision_config_file te_rng_tracker tensor_metrics
        tensorboard_dir tensorboard_log_interval tensorboard_queue_size test_mode
        tiktoken_num_special_tokens tiktoken_pattern timing_log_level timing_log_option
        tokenizer_hf_no_include_special_tokens tokenizer_hf_no_use_fast tokenizer_metadata
        tokenizer_model tokenizer_sentencepiece_legacy tokenizer_special_tokens tokenizer_type
        torch_fsdp2_no_reshard_after_forward tp_comm_bootstrap_backend tp_comm_overlap
        tp_comm_overlap_cfg tp_comm_overlap_rs_dgrad train_sync_interval transformer_impl
        triton_autotune_block_sizes triton_autotune_chaos triton_autotune_config_invariant
        triton_autotune_enumerate_autotuners triton_autotune_mode triton_autotune_modules
        triton_autotune_on_miss triton_autotune_record_path triton_autotune_table_path
        triton_autotune_verify_every triton_autotune_verify_strict trust_remote_code
        untie_embeddings_and_output_weights use_cpu_initialization use_dist_ckpt
        use_distributed_optimizer use_flash_attn use_fused_mhc use_fused_weighted_squared_relu
        use_gigatoken use_grouped_gemm_for_dense_mlp use_grouped_gemm_for_shared_expert
        use_kitchen_attention use_legacy_static_engine use_mcore_models use_megatron_fsdp
        use_nccl_ub use_persistent_ckpt_worker use_precision_aware_optimizer use_pytorch_profiler
        use_ring_exchange_p2p use_rope_scaling use_rotary_position_embeddings
        use_same_sampling_seed_across_dp_ranks use_sharp use_te_activation_func use_torch_fsdp2
        use_torch_optimizer_for_cpu_offload use_tp_pp_dp_mapping use_transformer_engine_op_fuser
        v_head_dim validation_set_names varlen_mock_dataset_config_json varlen_sbhd_validation
        verify_integrity vision_backbone_type vision_pretraining vision_pretraining_type
        vocab_extra_ids vocab_file vocab_size wandb_entity wandb_exp_name wandb_project wandb_run_id
        wandb_save_dir weight_decay weight_decay_incr_style wgrad_deferral_limit wide_residual
        wide_residual_learned_retention wide_residual_retention_init
        wide_residual_retention_max_forget wide_residual_streamwise_sigmoid_init_scale
        window_attn_skip_freq window_size yarn_beta_fast yarn_beta_slow
        yarn_correction_range_round_to_int yarn_original_max_position_embeddings
    """,
}

LAST_RELEASE = {
    name: release for release, names in _NAMES_BY_LAST_RELEASE.items() for name in names.split()
}
