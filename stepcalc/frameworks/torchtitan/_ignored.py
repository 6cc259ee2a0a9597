"""The real keys that move no count, no event and no learning rate.

The differential test holds these to the fields of the real classes, in both releases.
"""

from __future__ import annotations


def _keys(section: str, names: str) -> list[str]:
    return [f"{section}.{name}" for name in names.split()]


# Nothing inside these is looked at.
_SECTIONS = """
    job profiling model activation_checkpoint compile quantize comm memory_estimation experimental
    debug tokenizer hf_assets_path dump_folder garbage_collector activation_remat profiler
    sdc_replayer loss dist_moe_runtime
"""
_TRAINING = """
    dataset dataset_path max_norm enable_cpu_offload dtype mixed_precision_param gc_freq gc_debug
    mixed_precision_reduce dataloader cuda_graph_per_microbatch_group seed deterministic
    preprocess_microbatch_groups_lazily
"""
_METRICS = (
    "enable_tensorboard disable_color_printing save_tb_folder save_for_all_ranks enable_wandb"
)
_PARALLELISM = """
    fsdp_reshard_after_forward disable_loss_parallel enable_async_tensor_parallel
    module_fqns_per_model_part pipeline_parallel_first_stage_less_layers
    pipeline_parallel_last_stage_less_layers pipeline_parallel_layers_per_stage
    pipeline_parallel_schedule pipeline_parallel_schedule_csv context_parallel_load_balancer
    pipeline_parallel_expert_parallel_overlap context_parallel_rotate_method
    expert_parallel_comm_backend enable_compiled_autograd fsdp_defer_gradient_reduction
    fsdp_symm_mem_scope pipeline_parallel_module_fqns_per_model_part save_parallelism_folder
    pipeline_parallel_max_outstanding_sends pp_max_unsharded_active_stages
    pp_num_unshard_lookahead_factor
"""
_CHECKPOINT = """
    enable_ft_dataloader_checkpoints initial_load_in_hf initial_load_in_hf_quantized
    last_save_in_hf export_dtype async_mode
"""
_OPTIMIZER = """
    name beta1 beta2 betas eps weight_decay implementation pattern foreach fused moment_dtype
    compute_sharding_by_fqn bucket_configs momentum nesterov ns_coefficients ns_steps adjust_lr_fn
"""
_FAULT_TOLERANCE = """
    process_group process_group_timeout_ms replica_id group_size min_replica_size semi_sync_method
"""
_DATALOADER = """
    dataset collator seed shuffle streaming_shuffle_buffer_size read_options max_num_documents
    num_prefetch_microbatches num_mtp_layers
"""

IGNORED = frozenset(
    [
        *_SECTIONS.split(),
        *_keys("training", _TRAINING),
        *_keys("metrics", _METRICS),
        *_keys("parallelism", _PARALLELISM),
        *_keys("checkpoint", _CHECKPOINT),
        *_keys("checkpointer", _CHECKPOINT),
        *_keys("optimizer", _OPTIMIZER),
        *_keys("optim.optimizer.optimizers.0", _OPTIMIZER),
        *_keys("optim", "ema max_norm gradient_clipper enable_cuda_graph"),
        *_keys("fault_tolerance", _FAULT_TOLERANCE),
        *_keys("dataloader", _DATALOADER),
        *_keys("validation", "dataset dataset_path local_batch_size seq_len dataloader"),
        *_keys("validator", "dataloader"),
        *_keys("override", "imports"),
    ]
)
