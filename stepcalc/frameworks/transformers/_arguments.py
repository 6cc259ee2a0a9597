"""The TrainingArguments that bear on the schedule, read from a mapping or from the live object."""

from __future__ import annotations

import contextlib
import enum
import json
import math
import numbers
from collections.abc import Callable
from typing import Any, Mapping

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks._hf.schedulers import scheduler_kwargs, scheduler_type
from stepcalc.frameworks.arguments import Arguments, Option, read, world_size_keyword
from stepcalc.model.fields import (
    FrozenMap,
    Where,
    at_least,
    check_bool,
    check_float,
    check_int,
    field_name,
    name,
    one_of,
)
from stepcalc.points import LIMIT

BATCH, ACCUMULATION = "per_device_train_batch_size", "gradient_accumulation_steps"


def _plain(value: object) -> Any:
    """An enum's value, or the number or mapping that some text spells: YAML loads 1e-4 as text."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        for parse in (json.loads,) if value.startswith("{") else (int, float):
            with contextlib.suppress(ValueError, RecursionError):
                return parse(value)
    return value


def _number(value: object, where: object) -> float:
    """A count or a ratio. Whole ones become ints; a negative one is a way to say never."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not abs(value) <= LIMIT:  # type: ignore[operator]
        raise ConfigError(
            f"{where}: {field_name(where)} must be a number; give a count of steps, or a ratio below 1."
        )
    return int(value) if value == math.floor(value) else float(value)  # type: ignore[call-overload]


def _size(value: object, where: object) -> float:
    check_float(value, where)
    return _number(value, where)


def _limit(value: object, where: object) -> int:
    return check_int(value, where, -LIMIT)


def _strategy(*more: str) -> Callable[[object, object], str]:
    check = one_of("no", "steps", "epoch", *more)
    return lambda value, where: check(
        "no" if value is False else value, where
    )  # YAML loads a bare no as False


def _kwargs(value: object, where: object) -> FrozenMap[str, Any]:
    return FrozenMap((key, _plain(each)) for key, each in scheduler_kwargs(value, where).items())


def _deepspeed(value: object, where: object) -> bool:
    if isinstance(value, Mapping) and "scheduler" in value:
        raise NotModelled(
            f"{where}: DeepSpeed's own scheduler is not modelled; leave it out to plan all but the rate."
        )
    return bool(value)


def _option(default: object, check: Callable[[Any, Any], Any]) -> Option:
    return Option(default, lambda value, where: check(_plain(value), where))


OPTIONS = {
    BATCH: _option(8, at_least(1)),
    ACCUMULATION: _option(1, at_least(1, "use 1 for no accumulation")),
    "num_train_epochs": _option(3, _size),
    "max_steps": _option(-1, _limit),
    "dataloader_drop_last": _option(False, check_bool),
    "dataloader_num_workers": _option(0, at_least(0)),
    "learning_rate": _option(5e-5, check_float),
    "lr_scheduler_type": _option("linear", scheduler_type),
    "lr_scheduler_kwargs": _option(FrozenMap(), _kwargs),
    "warmup_steps": _option(0, _size),
    "warmup_ratio": _option(None, check_float),
    "logging_strategy": _option("steps", _strategy()),
    "logging_steps": _option(500, _number),
    "logging_first_step": _option(False, check_bool),
    "eval_strategy": _option("no", _strategy()),
    "eval_steps": _option(None, _number),
    "eval_delay": _option(0, _number),
    "eval_on_start": _option(False, check_bool),
    "save_strategy": _option("steps", _strategy("best")),
    "save_steps": _option(500, _number),
    "save_total_limit": _option(None, _limit),
    "save_only_model": _option(False, check_bool),
    "load_best_model_at_end": _option(False, check_bool),
    "metric_for_best_model": Option(None, name),
    "ignore_data_skip": _option(False, check_bool),
    "fp16": _option(False, check_bool),
    "deepspeed": _option(False, _deepspeed),
    "streaming": _option(False, check_bool),  # LLaMA-Factory's
    "dataset_streaming": _option(False, check_bool),  # TRL's
}
RENAMED = {"evaluation_strategy": "eval_strategy", "per_gpu_train_batch_size": BATCH}

# Real arguments that look like a slip for one of the options.
_HARMLESS = ("per_device_eval_batch_size", "per_gpu_eval_batch_size")

_ROLLOUTS = "online trainers reuse each prompt and count steps in their own way"
_PARALLEL = (
    "those devices share their batches; leave it out, and give the data-parallel size as world_size"
)
_DATA_PARALLEL = (
    f"DataParallel is one process; leave it out, and multiply {BATCH} by the number of GPUs"
)
_LOADER = "only the default way of dealing out batches is modelled"
_PARALLEL_SIZES = (
    *(
        f"{kind}_parallel_size"
        for kind in ("tensor", "context", "sequence", "ulysses_sequence", "pipeline")
    ),
    *(f"{kind}_model_parallel_size" for kind in ("tensor", "pipeline")),
    *("tp_size", "cp_size", "sp_size"),
)
_ONLINE = (
    *("num_generations", "num_iterations", "steps_per_generation", "generation_batch_size"),
    *("num_ppo_epochs", "num_mini_batches", "total_episodes", "rloo_k"),
)
# Each name's values that change nothing, besides None, and why any other cannot be predicted.
_NOT_MODELLED: dict[str, tuple[tuple[object, ...], str]] = {
    **dict.fromkeys(_ONLINE, ((), _ROLLOUTS)),
    **dict.fromkeys(_PARALLEL_SIZES, ((0, 1), _PARALLEL)),
    **dict.fromkeys(["n_gpu", "_n_gpu"], ((-1, 0, 1), _DATA_PARALLEL)),
    "num_steps": ((1,), f"give it as {ACCUMULATION}"),
    "dispatch_batches": ((), _LOADER),
    **dict.fromkeys(
        ["use_mca", "use_hyper_parallel"],
        ((False,), "that backend lays out the batches in its own way"),
    ),
    "split_batches": ((False,), _LOADER),
    "even_batches": ((True,), _LOADER),
    "train_sampling_strategy": (("random", "sequential", "group_by_length"), _LOADER),
    "stage": (("pt", "sft", "rm", "dpo", "kto"), _ROLLOUTS),
    "auto_find_batch_size": (
        (False,),
        f"the batch size depends on memory; leave it out, and give the {BATCH} found",
    ),
    "early_stopping_steps": (
        (),
        "the end depends on a metric; leave it out to plan the longest run",
    ),
    "evaluate_during_training": ((False,), "use eval_strategy='steps'"),
}
_GROUPS = (
    "accelerator_config",
    "parallelism_config",
    "gradient_accumulation_kwargs",
)  # which hold more such names


def arguments_of(args: object, assumed_world_size: int | None = None) -> Arguments:
    """`assumed_world_size` is what holds because the caller gave no `world_size`."""
    given = mapping_of(args)
    _refuse_unmodelled("args", given)
    rest = {
        key: value
        for key, value in given.items()
        if key not in _NOT_MODELLED and key not in _GROUPS
    }
    elsewhere = world_size_keyword(given, assumed_world_size)
    return read("args", rest, OPTIONS, renamed=RENAMED, elsewhere=elsewhere, harmless=_HARMLESS)


def overridden(arguments: Arguments, args: object, assumed_world_size: int | None) -> Arguments:
    """The arguments with some changed. None brings back a default, and a live object replaces them all."""
    changes = mapping_of(args)
    arguments_of(
        changes, assumed_world_size
    )  # on their own, or a kept argument would excuse a wrong name for it
    changed = {RENAMED.get(key, key) for key in changes}
    if changed & {"warmup_steps", "warmup_ratio"}:  # two ways to say one thing
        changed |= {"warmup_steps", "warmup_ratio"}
    kept = {
        key: value
        for key, value in arguments.written().items()
        if RENAMED.get(key, key) not in changed
    }
    return arguments_of(changes if is_live(args) else {**kept, **changes})


def is_live(args: object) -> bool:
    return not isinstance(args, Mapping) and hasattr(args, ACCUMULATION)


def mapping_of(args: object) -> Mapping[str, Any]:
    """Of a live object, what differs from the defaults: it does not remember what was given."""
    if args is None or isinstance(args, Mapping):
        return args or {}
    if not is_live(args):
        raise ConfigError(
            f"args={short_repr(args)}: give a TrainingArguments, or its arguments as {{'name': value}}."
        )
    found = {
        key: getattr(args, key, None) for key in (*OPTIONS, *RENAMED, *_NOT_MODELLED, *_GROUPS)
    }
    return {
        key: value
        for key, value in found.items()
        if key not in OPTIONS or _plain(value) != OPTIONS[key].default
    }


def _refuse_unmodelled(group: str, given: Mapping[str, Any]) -> None:
    for key in (*_NOT_MODELLED, *_GROUPS):
        value, where = _plain(given.get(key)), Where(group, key, given.get(key))
        if value is None:
            continue
        if key in _NOT_MODELLED:
            harmless, reason = _NOT_MODELLED[key]
            if value not in harmless:
                raise NotModelled(f"{where}: {reason}.")
        elif isinstance(value, Mapping) or hasattr(value, "__dict__"):
            _refuse_unmodelled(key, value if isinstance(value, Mapping) else vars(value))
        else:
            raise NotModelled(
                f"{where}: that may change the batches; give its contents as a mapping."
            )
