"""The one table of axolotl's keys: those that are modelled, ignored and refused."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import attrs

from stepcalc._config.unread import find_unread
from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks._hf.schedulers import check_scheduler_type
from stepcalc.frameworks.axolotl._ignored import IGNORED
from stepcalc.frameworks.kit import Arguments, ArgumentSpec, Option, Unsupported, Where, at_least
from stepcalc.frameworks.transformers._arguments import OPTIONS as TRAINER_OPTIONS
from stepcalc.frameworks.transformers._values import (
    check_label,
    check_non_negative,
    check_truthy,
    strategy,
    to_plain,
    validate_not_formatted,
)
from stepcalc.model.fields import FrozenMap, check_bool, check_float, check_int, name, one_of

BATCH = "micro_batch_size"
OWN_SCHEDULERS = ("rex", "one_cycle")
PREFERENCE_METHODS = ("dpo", "ipo", "kto", "orpo", "simpo")
ONLINE_METHODS = ("grpo", "gdpo")

# The attention that keeps packed rows apart, by its name and by the older switches.
PACKING_ATTENTION = (
    "flash_attention_2", "flash_attention_3", "flash_attention_4", "flash_attention_torch",
    "flex_attention", "xformers", "sage", "kernels-community/flash-attn2",
    "kernels-community/flash-attn3", "kernels-community/sage-attention",
)  # fmt: skip
PACKING_ATTENTION_SWITCHES = (
    "flash_attention", "flex_attention", "xformers_attention", "sage_attention",
    "gemma4_hybrid_attn_impl",
)  # fmt: skip
_OTHER_ATTENTION = ("eager", "sdpa", "fp8")

_DATASET_LISTS = ("datasets", "test_datasets", "pretraining_dataset")
_REMOTE_PLUGINS = ("hatchery", "nemo_gym")
_MAX_NAME_LENGTH = 200


def _number(default: object, check: Callable[[object, Where], object]) -> Option:
    """A number that may be given as text, as YAML loads 1e-4."""

    def check_number(value: object, where: Where) -> object:
        value = to_plain(value)
        validate_not_formatted(value, where)
        return check(value, where)

    return Option(default, check_number)


def _as_in_trainer(trainer_name: str, default: object = None) -> Option:
    return attrs.evolve(TRAINER_OPTIONS[trainer_name], default=default)


def _check_share(value: object, where: Where) -> float:
    share = check_float(value, where)
    if share > 1:
        raise ConfigError(f"{where}: that is a share; give a number from 0 to 1.")
    return share


def _check_warmup_steps(value: object, where: Where) -> int:
    if isinstance(value, float) and 0 < value < 1:
        raise ConfigError(f"{where}: axolotl takes whole steps only; use warmup_ratio={value}.")
    return check_int(value, where, 0)


def _check_scheduler(value: object, where: Where) -> object:
    return value if value in OWN_SCHEDULERS else check_scheduler_type(value, where)


def _check_attention(value: object, where: Where) -> str:
    """The name, without the revision and the kernel that a path on the Hub may end with."""
    attention = name(value, where)
    if "/" in attention:
        return attention.partition(":")[0].partition("@")[0].strip()
    return one_of(*PACKING_ATTENTION, *_OTHER_ATTENTION)(attention, where)


def _check_rl(value: object, where: Where) -> str:
    if value == "ebft":
        raise NotModelled(
            f"{where}: that trainer is not modelled; describe the run by its batches."
        )
    return one_of(*PREFERENCE_METHODS, *ONLINE_METHODS)(value, where)


def _check_datasets(value: object, where: Where) -> tuple[str, ...]:
    """A path for each dataset. An entry that lists several names loads one for each."""
    paths = []
    for entry in value if isinstance(value, (list, tuple)) else [value]:
        if isinstance(entry, Mapping):
            names = entry.get("name")
            count = len(names) if isinstance(names, list) else 1
            paths += [str(entry.get("path"))] * count
        elif entry:
            paths.append(name(entry, where))
    return tuple(path[:_MAX_NAME_LENGTH] for path in paths)


def _check_plugins(value: object, where: Where) -> tuple[str, ...]:
    listed = value if isinstance(value, (list, tuple)) else [value]
    plugins = tuple(name(plugin, where)[:_MAX_NAME_LENGTH] for plugin in listed)
    for plugin in plugins:
        if plugin_package(plugin) in _REMOTE_PLUGINS:
            raise NotModelled(
                f"{where}: {plugin} brings a loop of its own; describe the run by its batches."
            )
    return plugins


def plugin_package(plugin: str) -> str | None:
    """The name of one of axolotl's own plugins, such as "liger"."""
    parts = plugin.split(".")
    if parts[:2] == ["axolotl", "integrations"] and len(parts) > 2:
        return parts[2]
    return None


def _check_accelerator_config(value: object, where: Where) -> object:
    if isinstance(value, Mapping) and value.get("dispatch_batches") is False:
        value = {**value, "dispatch_batches": None}  # which is what axolotl's loaders do anyway
    return TRAINER_OPTIONS["accelerator_config"].check(value, where)


def _check_dynamic_checkpoint(value: object, where: Where) -> bool:
    return bool(value.get("enabled") if isinstance(value, Mapping) else value)


_OFF = Option(False, check_bool)
_UNSET = Option(None, check_bool)  # for these, axolotl tells False from nothing

_LOOP_OPTIONS = {
    BATCH: _number(1, at_least(1)),
    ACCUMULATION: _as_in_trainer(ACCUMULATION, 1),
    "batch_size": _number(None, at_least(1)),
    "num_epochs": _as_in_trainer("num_train_epochs", 1),
    "max_steps": _as_in_trainer("max_steps"),
    "dataloader_drop_last": _UNSET,
    "dataloader_num_workers": _as_in_trainer("dataloader_num_workers"),
    "context_parallel_size": _number(1, at_least(0)),
    "tensor_parallel_size": _number(1, at_least(0)),
    "world_size": _number(None, at_least(1)),
    "ddp": _UNSET,
    "deepspeed": _as_in_trainer("deepspeed"),
    "accelerator_config": Option(None, _check_accelerator_config),
    "optimizer": Option(None, check_label),
    "fp16": _OFF,
    "bf16": Option("auto", lambda value, where: value if isinstance(value, str) else bool(value)),
    "seed": _as_in_trainer("seed"),
    "group_by_length": _OFF,
    "curriculum_sampling": _OFF,
}
SCHEDULE_OPTIONS = {
    "learning_rate": _as_in_trainer("learning_rate"),
    "lr_scheduler": Option("cosine", _check_scheduler),
    "lr_scheduler_kwargs": _as_in_trainer("lr_scheduler_kwargs"),
    "lr_quadratic_warmup": _OFF,
    "cosine_min_lr_ratio": _number(None, _check_share),
    "cosine_constant_lr_ratio": _number(None, _check_share),
    "lr_div_factor": _number(None, check_float),
}
_EVENT_OPTIONS = {
    "warmup_steps": _number(None, _check_warmup_steps),
    "warmup_ratio": _number(None, check_float),
    "logging_steps": _number(None, at_least(1)),
    "eval_strategy": Option(None, strategy()),
    "eval_steps": _as_in_trainer("eval_steps"),
    "evals_per_epoch": _number(None, at_least(0)),
    "do_bench_eval": _OFF,
    "save_strategy": Option(None, strategy("best")),
    "save_steps": _as_in_trainer("save_steps"),
    "saves_per_epoch": _number(None, at_least(0)),
    "save_first_step": _OFF,
    "save_total_limit": _as_in_trainer("save_total_limit"),
    "save_only_model": _OFF,
    "load_best_model_at_end": _OFF,
    "metric_for_best_model": _as_in_trainer("metric_for_best_model"),
    "early_stopping_patience": _number(None, at_least(0)),
}
DATA_OPTIONS = {
    **dict.fromkeys(_DATASET_LISTS, Option((), _check_datasets)),
    "streaming": _OFF,
    "shuffle_merged_datasets": Option(True, check_bool),
    "shuffle_before_merging_datasets": _OFF,
    "skip_prepare_dataset": _OFF,
    "sequence_len": _number(512, at_least(1)),
    "min_sample_len": _number(2, at_least(0)),
    "excess_length_strategy": Option("drop", one_of("drop", "truncate", "raise")),
    "dataset_shard_num": _number(None, at_least(0)),
    "dataset_shard_idx": _number(None, at_least(0)),
    "val_set_size": _number(0, check_non_negative),
    "sample_packing": _OFF,
    "sample_packing_sequentially": _OFF,
    "sample_packing_group_size": _number(100_000, at_least(1)),
    "sample_packing_bin_size": _number(200, at_least(1)),
    "eval_sample_packing": _UNSET,
    "multipack_real_batches": _UNSET,
    "attn_implementation": Option(None, _check_attention),
    **dict.fromkeys(PACKING_ATTENTION_SWITCHES, _OFF),
}
_TRAINER_CHOICE_OPTIONS = {
    "rl": Option(None, _check_rl),
    "reward_model": _OFF,
    "trl.num_generations": _number(None, at_least(2)),
    "trl.num_iterations": _number(None, at_least(1)),
    "trl.generation_batch_size": _number(None, at_least(1)),
}

# These might change the run in ways that only running it could tell. Each gives an assumption.
OWN_RATE_KEYS = ("embedding_lr", "embedding_lr_scale", "lr_groups", "loraplus_lr_ratio", "dion_lr")
RESUME_KEYS = ("resume_from_checkpoint", "auto_resume_from_checkpoints")
PRESENCE_KEYS = (*OWN_RATE_KEYS, *RESUME_KEYS, "loss_watchdog_threshold", "trainer_cls")
_ASSUMED_OPTIONS = {
    **dict.fromkeys(PRESENCE_KEYS, Option(False, check_truthy)),
    "dataset_exact_deduplication": _OFF,
    "dynamic_checkpoint": Option(False, _check_dynamic_checkpoint),
    "plugins": Option((), _check_plugins),
}

_ASYNC = Unsupported(
    "asynchronous GRPO is not modelled; leave it out to plan the plain one", harmless=(False,)
)
_RESTARTS = Unsupported(
    "restarts of the learning rate are not modelled; leave it out to plan everything else",
    harmless=(0,),
)

SPEC = ArgumentSpec(
    options={
        **_LOOP_OPTIONS,
        **SCHEDULE_OPTIONS,
        **_EVENT_OPTIONS,
        **DATA_OPTIONS,
        **_TRAINER_CHOICE_OPTIONS,
        **_ASSUMED_OPTIONS,
    },
    renamed={
        "evaluation_strategy": "eval_strategy",
        "sequence_parallel_degree": "context_parallel_size",
    },
    ignored=IGNORED,
    unsupported={
        "auto_find_batch_size": Unsupported(
            f"the batch size depends on memory; leave it out, and give the {BATCH} found",
            harmless=(False,),
        ),
        "sample_packing_eff_est": Unsupported(
            "an estimate from the packing efficiency is not modelled; leave it out", harmless=(0,)
        ),
        "use_pose": Unsupported(
            "it sorts the rows by random positions; leave it out to plan the usual order",
            harmless=(False,),
        ),
        "jagged_restart_steps": _RESTARTS,
        "relora_steps": _RESTARTS,  # its name in older releases
        "trl.async_prefetch": _ASYNC,
        "trl.use_data_producer": _ASYNC,
    },
)


def read_arguments(given: object) -> Arguments:
    if not isinstance(given, Mapping):
        return SPEC.read(given)
    args = SPEC.read(_flattened(_derive_accumulation(given)))
    if "batch_size" in given:  # even if it became the accumulation, a fix must know of it
        args = attrs.evolve(args, given=FrozenMap({**args.given, "batch_size": "batch_size"}))
    return _with_unread_in_datasets(args, given)


def override_arguments(old: Arguments, changes: object) -> Arguments:
    if not isinstance(changes, Mapping):
        return SPEC.override(old, changes)
    return _with_unread_in_datasets(SPEC.override(old, _flattened(changes)), changes)


def _flattened(given: Mapping[str, object]) -> dict[str, object]:
    """With the `trl` section as dotted keys. One that is already dotted wins, as a fix's is."""
    flat = dict(given)
    section = flat.pop("trl", None) or {}
    if not isinstance(section, Mapping):
        raise ConfigError(
            f"{Where('args', 'trl', section)}: that is a section; "
            "give a mapping such as {'num_generations': 4}."
        )
    return {**{f"trl.{key}": value for key, value in section.items()}, **flat}


def _derive_accumulation(given: Mapping[str, object]) -> Mapping[str, object]:
    """Only an accumulation that is written and left blank is worked out from batch_size."""
    is_blank = ACCUMULATION in given and given[ACCUMULATION] is None
    if not is_blank or given.get("batch_size") is None:
        return given
    sizes = SPEC.read({key: given.get(key) for key in (BATCH, "batch_size")})
    accumulation, remainder = divmod(sizes["batch_size"], sizes[BATCH])
    if remainder:
        raise NotModelled(
            f"{Where('args', 'batch_size', sizes['batch_size'])}: that is no multiple of {BATCH}; "
            f"leave it out, and give {ACCUMULATION}."
        )
    return {**given, ACCUMULATION: accumulation, "batch_size": None}


def _with_unread_in_datasets(args: Arguments, given: Mapping[str, object]) -> Arguments:
    entries = {key: given.get(key) for key in _DATASET_LISTS}
    unread = [key for key in find_unread(entries) if not key.endswith(".step_separator")]
    return attrs.evolve(args, unread=(*args.unread, *unread))
