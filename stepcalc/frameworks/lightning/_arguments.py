"""Lightning's arguments: one table for each group, shared by `plan`, files and live objects."""

from __future__ import annotations

import attrs

from stepcalc.frameworks.kit import Arguments, ArgumentSpec, Option, Unsupported, Where, at_least
from stepcalc.frameworks.lightning import _values
from stepcalc.model.fields import check_bool, name, one_of

DEVICE_ARGUMENTS = ("devices", "gpus", "tpu_cores", "ipus", "num_processes")  # today's is first
TRIGGERS = ("every_n_train_steps", "every_n_epochs", "train_time_interval")  # of ModelCheckpoint


def _check_scheduler(value: object, where: Where) -> Arguments:
    return attrs.evolve(SCHEDULER, group=f"{where.owner}.scheduler").read(value)


_TRAINER_OPTIONS = {
    "max_epochs": Option(None, at_least(-1, "use -1 for no limit")),
    "max_steps": Option(-1, at_least(-1, "use -1 for no limit")),
    "min_epochs": Option(None, at_least(0)),
    "min_steps": Option(None, at_least(0)),
    "max_time": Option(None, _values.check_max_time),
    "devices": Option(1, _values.check_devices),
    "num_nodes": Option(1, at_least(1)),
    "accelerator": Option("auto", _values.check_plugin),
    "strategy": Option("auto", _values.check_plugin),
    "use_distributed_sampler": Option(True, check_bool),
    "accumulate_grad_batches": Option(1, at_least(1, "use 1 for no accumulation")),
    "limit_train_batches": Option(1.0, _values.check_count_or_share),
    "limit_val_batches": Option(1.0, _values.check_count_or_share),
    "overfit_batches": Option(0.0, _values.check_count_or_share),
    "val_check_interval": Option(1.0, _values.check_val_interval),
    "check_val_every_n_epoch": Option(1, _values.check_val_epochs),
    "log_every_n_steps": Option(50, at_least(0)),
    "logger": Option(True, _values.is_on),
    "enable_checkpointing": Option(True, check_bool),
    "fast_dev_run": Option(0, _values.check_fast_dev_run),
    "barebones": Option(False, check_bool),
    "reload_dataloaders_every_n_epochs": Option(0, at_least(0)),
    "auto_scale_batch_size": Option(False, _values.is_on),  # listed to catch a typo for it
}
# The Trainer's other arguments, from Lightning 1.0 on.
_TRAINER_IGNORED = (
    "amp_backend", "amp_level", "auto_lr_find", "auto_select_gpus", "benchmark",
    "default_root_dir", "detect_anomaly", "deterministic", "enable_autolog_hparams",
    "enable_model_summary", "enable_progress_bar", "flush_logs_every_n_steps",
    "gradient_clip_algorithm", "gradient_clip_val", "inference_mode", "limit_predict_batches",
    "limit_test_batches", "log_gpu_memory", "model_registry", "move_metrics_to_cpu",
    "multiple_trainloader_mode", "num_sanity_val_steps", "plugins", "precision",
    "prepare_data_per_node", "process_position", "profiler", "progress_bar_refresh_rate",
    "reload_dataloaders_every_epoch", "resume_from_checkpoint", "sync_batchnorm",
    "terminate_on_nan", "track_grad_norm", "weights_save_path", "weights_summary",
)  # fmt: skip
_LOADER_OPTIONS = {
    "dataset_size": Option(None, at_least(0)),
    "batch_size": Option(1, at_least(1)),
    "drop_last": Option(False, check_bool),
    "num_replicas": Option(None, at_least(1)),
    "sized": Option(True, check_bool),
    "iterable": Option(False, check_bool),
    "stateful": Option(False, check_bool),
    "num_workers": Option(0, _values.check_workers),
    "shuffle": Option(None, check_bool),
    "sampler": Option(None, name),
    "num_samples": Option(None, at_least(0)),
    "in_order": Option(True, check_bool),
}
_LOADER_IGNORED = (
    "collate_fn", "generator", "multiprocessing_context", "persistent_workers", "pin_memory",
    "pin_memory_device", "prefetch_factor", "timeout", "worker_init_fn",
)  # fmt: skip
_CHECKPOINT_OPTIONS = {
    "every_n_train_steps": Option(None, at_least(0)),
    "every_n_epochs": Option(None, at_least(0)),
    "train_time_interval": Option(False, _values.is_given),
    "save_on_train_epoch_end": Option(None, check_bool),
    "monitor": Option(None, name),
    "save_top_k": Option(1, at_least(-1, "use -1 to keep them all")),
    "save_last": Option(False, _values.check_save_last),
    "save_weights_only": Option(False, check_bool),
    "filename": Option(None, _values.as_text),
    "enable_version_counter": Option(True, check_bool),
}
_MODULE_OPTIONS = {
    "automatic_optimization": Option(True, check_bool),
    "batch_norm": Option(False, check_bool),
    "reads_estimate": Option(False, check_bool),
    "validation_step": Option(True, check_bool),
    "dataloader_iter": Option(False, check_bool),
}
_SWA_OPTIONS = {
    "swa_epoch_start": Option(0.8, _values.check_swa_start),
    "annealing_strategy": Option("cos", one_of("cos", "linear")),
}
_OPTIONS_BY_GROUP = {
    "trainer": _TRAINER_OPTIONS,
    "dataloader": _LOADER_OPTIONS,
    "checkpoint": _CHECKPOINT_OPTIONS,
    "module": _MODULE_OPTIONS,
    "swa": _SWA_OPTIONS,
}
# How each argument is written in its own group, for when it turns up in another.
_ELSEWHERE = {
    key: f"{group}={{{key!r}: ...}}"
    for group, options in _OPTIONS_BY_GROUP.items()
    for key in options
    if key not in ("num_workers", "shuffle", "sampler", "num_samples", "filename")  # too common
}

TRAINER = ArgumentSpec(
    group="trainer",
    options=_TRAINER_OPTIONS,
    renamed={
        **dict.fromkeys(DEVICE_ARGUMENTS[1:], "devices"),
        "replace_sampler_ddp": "use_distributed_sampler",
        "checkpoint_callback": "enable_checkpointing",
        "distributed_backend": "strategy",
        "row_log_interval": "log_every_n_steps",
    },
    ignored=_TRAINER_IGNORED,
    unsupported={
        "auto_scale_batch_size": Unsupported(
            "the tuner's choice is not known; leave it out and give the batch size that it finds",
            harmless=(False,),
        ),
    },
    elsewhere=_ELSEWHERE,
)
# The Trainer's arguments that hold callbacks, which are read as groups of their own.
TRAINER_CALLBACK_ARGUMENTS = ("callbacks", "stochastic_weight_avg")

DATALOADER = ArgumentSpec(
    group="dataloader",
    options=_LOADER_OPTIONS,
    ignored=_LOADER_IGNORED,
    unsupported={
        "batch_sampler": Unsupported(
            "its batches are not known; give their number as dataset_size"
        ),
        "snapshot_every_n_steps": Unsupported(
            "a resume from an older snapshot is not modelled; leave it out", harmless=(1,)
        ),
    },
    elsewhere=_ELSEWHERE,
)
VAL_DATALOADER = attrs.evolve(DATALOADER, group="val_dataloader")

CHECKPOINT = ArgumentSpec(
    group="checkpoint",
    options=_CHECKPOINT_OPTIONS,
    renamed={"period": "every_n_epochs", "every_n_val_epochs": "every_n_epochs"},
    ignored=("auto_insert_metric_name", "dirpath", "mode", "save_on_exception", "verbose"),
    elsewhere=_ELSEWHERE,
)
MODULE = ArgumentSpec(group="module", options=_MODULE_OPTIONS, elsewhere=_ELSEWHERE)
SWA = ArgumentSpec(
    group="swa",
    options=_SWA_OPTIONS,
    ignored=("annealing_epochs", "avg_fn", "device", "swa_lrs"),
    elsewhere=_ELSEWHERE,
)

SCHEDULER = ArgumentSpec(
    options={
        "interval": Option("epoch", one_of("epoch", "step")),
        "frequency": Option(1, at_least(1)),
        "reduce_on_plateau": Option(False, check_bool),
    },
    ignored=("monitor", "name", "scheduler", "strict"),
)
OPTIMIZER = ArgumentSpec(
    options={
        "every": Option(1, at_least(1)),
        "repeats": Option(1, at_least(1)),
        "scheduler": Option(None, _check_scheduler),
        "lr": Option(None, _values.check_lr),
    },
    renamed={"lr_scheduler": "scheduler"},
    ignored=("monitor", "optimizer"),  # as configure_optimizers returns them
    elsewhere={
        **_ELSEWHERE,
        **{key: f"{{'scheduler': {{{key!r}: ...}}}}" for key in SCHEDULER.options},
        "frequency": "'every' or 'repeats', or {'scheduler': {'frequency': ...}}",
    },
)
