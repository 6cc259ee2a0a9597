"""Lightning's arguments: one table for each group, shared by `plan`, files and live objects."""

from __future__ import annotations

import datetime
import enum
import numbers
import re
from collections.abc import Mapping

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.kit import Arguments, ArgumentSpec, Option, Unsupported, Where, at_least
from stepcalc.model.fields import check_bool, check_int, name, one_of
from stepcalc.points import LIMIT

DEVICE_ARGUMENTS = ("devices", "gpus", "tpu_cores", "ipus", "num_processes")  # today's is first

_DEVICE_LIST = re.compile(r"\s*\d{1,9}\s*(,\s*\d+\s*)*,?\s*")  # "4", or ids such as "0,1"
_SPECIAL_STRATEGIES = ("DeepSpeedStrategy", "ModelParallelStrategy")


class Explicit(enum.Enum):
    """To an ArgumentSpec None is "not given", but check_val_every_n_epoch=None is a setting."""

    NONE = enum.auto()

    def __repr__(self) -> str:
        return "None"


def class_names(value: object) -> list[str]:
    """The names of an object's classes, or the one that LightningCLI's `class_path` gives."""
    if isinstance(value, Mapping):
        class_path = str(value.get("class_path"))
        return [class_path.rpartition(".")[2]]
    return [base.__name__ for base in type(value).__mro__]


def _check_count_or_share(value: object, where: Where) -> int | float:
    """The type is kept, because to Lightning 1 is one batch and 1.0 is the whole epoch."""
    if _is_integer(value, least=0):
        return check_int(value, where, 0)
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        number = float(value)
        if 0 <= number <= 1 or (number.is_integer() and 1 < number <= LIMIT):
            return number
    raise ConfigError(
        f"{where}: give a whole number of batches, or a share of the epoch from 0.0 to 1.0."
    )


def _is_integer(value: object, *, least: int) -> bool:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        return False
    return least <= int(value) <= LIMIT


def _check_val_interval(value: object, where: Where) -> int | float:
    is_time_text = isinstance(value, str) and ":" in value
    if is_time_text or isinstance(value, (datetime.timedelta, Mapping)):
        raise NotModelled(
            f"{where}: an interval in time depends on the machine's speed; give it in batches."
        )
    return _check_count_or_share(value, where)


def _check_val_epochs(value: object, where: Where) -> int | Explicit:
    if value is Explicit.NONE:
        return Explicit.NONE
    return check_int(value, where, 0)


def _check_devices(value: object, where: Where) -> int | str:
    """The number of devices on a node, or "auto" if the machine decides."""
    if isinstance(value, str) and _DEVICE_LIST.fullmatch(value):
        value = re.findall(r"\d+", value) if "," in value else int(value)
    if isinstance(value, (list, tuple)):
        value = len(value)
    if isinstance(value, (str, int)) and value in ("auto", -1, "-1"):
        return "auto"
    if where.field == "gpus":
        return max(1, check_int(value, where, 0))  # gpus=0 meant one CPU
    return check_int(value, where, 1)


def _check_plugin(value: object, where: Where) -> str:
    """A strategy or an accelerator, as text."""
    if isinstance(value, str):
        return value
    names = class_names(value)
    for class_name in names:
        if class_name in _SPECIAL_STRATEGIES:  # a subclass behaves as its base does
            return class_name
    return names[0]


def _check_fast_dev_run(value: object, where: Where) -> int:
    """The batches to run. True is one."""
    if isinstance(value, bool):
        return int(value)
    return check_int(value, where, 0)


def _check_save_last(value: object, where: Where) -> bool | str:
    if value == "link":
        return "link"
    return check_bool(value, where)


def _check_swa_start(value: object, where: Where) -> int | float:
    if isinstance(value, float) and 0 <= value <= 1:
        return float(value)
    if _is_integer(value, least=1):
        return check_int(value, where)
    raise ConfigError(
        f"{where}: give an epoch from 1 up, or a share of max_epochs from 0.0 to 1.0."
    )


def _check_scheduler(value: object, where: Where) -> Arguments:
    return attrs.evolve(SCHEDULER, group=f"{where.owner}.scheduler").read(value)


def _is_on(value: object, where: Where) -> bool:
    return bool(value)


# An unsupported argument is listed among the options too, so that a typo for it is caught.
_UNSUPPORTED = Option(False, _is_on)

_TRAINER_OPTIONS = {
    "max_epochs": Option(None, at_least(-1, "use -1 for no limit")),
    "max_steps": Option(-1, at_least(-1, "use -1 for no limit")),
    "min_epochs": Option(None, at_least(0)),
    "min_steps": Option(None, at_least(0)),
    "max_time": _UNSUPPORTED,
    "devices": Option(1, _check_devices),
    "num_nodes": Option(1, at_least(1)),
    "accelerator": Option("auto", _check_plugin),
    "strategy": Option("auto", _check_plugin),
    "use_distributed_sampler": Option(True, check_bool),
    "accumulate_grad_batches": Option(1, at_least(1, "use 1 for no accumulation")),
    "limit_train_batches": Option(1.0, _check_count_or_share),
    "limit_val_batches": Option(1.0, _check_count_or_share),
    "overfit_batches": Option(0.0, _check_count_or_share),
    "val_check_interval": Option(1.0, _check_val_interval),
    "check_val_every_n_epoch": Option(1, _check_val_epochs),
    "log_every_n_steps": Option(50, at_least(0)),
    "logger": Option(True, _is_on),
    "enable_checkpointing": Option(True, check_bool),
    "fast_dev_run": Option(0, _check_fast_dev_run),
    "barebones": Option(False, check_bool),
    "reload_dataloaders_every_n_epochs": Option(0, at_least(0)),
    "auto_scale_batch_size": _UNSUPPORTED,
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
    "stateful": Option(False, check_bool),
}
_CHECKPOINT_OPTIONS = {
    "every_n_train_steps": Option(None, at_least(0)),
    "every_n_epochs": Option(None, at_least(0)),
    "train_time_interval": _UNSUPPORTED,
    "save_on_train_epoch_end": Option(None, check_bool),
    "monitor": Option(None, name),
    "save_top_k": Option(1, at_least(-1, "use -1 to keep them all")),
    "save_last": Option(False, _check_save_last),
    "save_weights_only": Option(False, check_bool),
}
_MODULE_OPTIONS = {
    "automatic_optimization": Option(True, check_bool),
    "batch_norm": Option(False, check_bool),
    "reads_estimate": Option(False, check_bool),
}
_SWA_OPTIONS = {
    "swa_epoch_start": Option(0.8, _check_swa_start),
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
        "max_time": Unsupported(
            "a time depends on the machine's speed; give max_steps or max_epochs instead"
        ),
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
    unsupported={
        "batch_sampler": Unsupported("its batches are not known; give their number as dataset_size")
    },
    elsewhere=_ELSEWHERE,
)
VAL_DATALOADER = attrs.evolve(DATALOADER, group="val_dataloader")

CHECKPOINT = ArgumentSpec(
    group="checkpoint",
    options=_CHECKPOINT_OPTIONS,
    renamed={"period": "every_n_epochs", "every_n_val_epochs": "every_n_epochs"},
    unsupported={
        "train_time_interval": Unsupported(
            "a time depends on the machine's speed; give every_n_train_steps instead"
        )
    },
    elsewhere=_ELSEWHERE,
)
MODULE = ArgumentSpec(group="module", options=_MODULE_OPTIONS, elsewhere=_ELSEWHERE)
SWA = ArgumentSpec(group="swa", options=_SWA_OPTIONS, elsewhere=_ELSEWHERE)

SCHEDULER = ArgumentSpec(
    options={
        "interval": Option("epoch", one_of("epoch", "step")),
        "frequency": Option(1, at_least(1)),
        "reduce_on_plateau": Option(False, check_bool),
    }
)
OPTIMIZER = ArgumentSpec(
    options={
        "every": Option(1, at_least(1)),
        "repeats": Option(1, at_least(1)),
        "scheduler": Option(None, _check_scheduler),
    },
    renamed={"lr_scheduler": "scheduler"},
    ignored=("monitor",),  # configure_optimizers may return it beside the optimizer
    elsewhere={
        **_ELSEWHERE,
        **{key: f"{{'scheduler': {{{key!r}: ...}}}}" for key in SCHEDULER.options},
        "frequency": "'every' or 'repeats', or {'scheduler': {'frequency': ...}}",
    },
)
