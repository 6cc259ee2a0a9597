"""The one table of the TrainingArguments: those that are modelled, ignored and refused."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks._hf.schedulers import check_scheduler_type
from stepcalc.frameworks.arguments import likely_typo, world_size_keyword
from stepcalc.frameworks.kit import Arguments, ArgumentSpec, Option, Unsupported, Where, at_least
from stepcalc.frameworks.transformers._ignored import IGNORED
from stepcalc.frameworks.transformers._sections import (
    LOADER_REASON,
    SECTION_OPTIONS,
    UNSUPPORTED_ANYWHERE,
)
from stepcalc.frameworks.transformers._values import (
    check_count_or_ratio,
    check_kwargs,
    check_label,
    check_limit,
    check_non_negative,
    check_truthy,
    strategy,
    to_plain,
    validate_not_formatted,
)
from stepcalc.model.fields import FrozenMap, check_bool, check_float, name, one_of

BATCH = "per_device_train_batch_size"
SAMPLING = "train_sampling_strategy"
STREAMING_SWITCHES = ("streaming", "dataset_streaming")  # LLaMA-Factory's, and TRL's
WARMUP_ARGUMENTS = ("warmup_steps", "warmup_ratio")


def _option(default: object, check: Callable[[object, object], object]) -> Option:
    """An option that may also be given as an enum or as text."""
    return Option(default, lambda value, where: check(to_plain(value), where))


def _number(default: object, check: Callable[[object, object], object]) -> Option:
    def check_number(value: object, where: object) -> object:
        validate_not_formatted(value, where)
        return check(value, where)

    return _option(default, check_number)


def _check_sampling(value: object, where: object) -> str:
    if value == "batch_rebalance":
        raise NotModelled(f"{where}: {LOADER_REASON}.")
    return one_of("random", "sequential", "group_by_length")(value, where)


SCHEDULE_OPTIONS = {
    BATCH: _number(8, at_least(1)),
    ACCUMULATION: _number(1, at_least(1, "use 1 for no accumulation")),
    "num_train_epochs": _number(3, check_non_negative),
    "max_steps": _number(-1, check_limit),
    "dataloader_drop_last": _option(False, check_bool),
    "dataloader_num_workers": _number(0, at_least(0)),
    "learning_rate": _number(5e-5, check_float),
    "lr_scheduler_type": _option("linear", check_scheduler_type),
    "lr_scheduler_kwargs": _option(FrozenMap(), check_kwargs),
    "warmup_steps": _number(0, check_non_negative),
    "warmup_ratio": _number(None, check_float),
    "logging_strategy": _option("steps", strategy()),
    "logging_steps": _number(500, check_count_or_ratio),
    "logging_first_step": _option(False, check_bool),
    "eval_strategy": _option("no", strategy()),
    "eval_steps": _number(None, check_count_or_ratio),
    "eval_delay": _number(0, check_count_or_ratio),
    "eval_on_start": _option(False, check_bool),
    "save_strategy": _option("steps", strategy("best")),
    "save_steps": _number(500, check_count_or_ratio),
    "save_total_limit": _number(None, check_limit),
    "save_only_model": _option(False, check_bool),
    "load_best_model_at_end": _option(False, check_bool),
    "metric_for_best_model": Option(None, name),
    "ignore_data_skip": _option(False, check_bool),
    "fp16": _option(False, check_bool),
    "deepspeed": SECTION_OPTIONS["deepspeed"],
    **dict.fromkeys(STREAMING_SWITCHES, _option(False, check_bool)),
}

# These choose which samples a batch has. They matter only to a resume.
ORDER_OPTIONS = {
    "seed": _option(42, check_label),
    "data_seed": _option(None, check_label),
    SAMPLING: _option("random", _check_sampling),
    "group_by_length": _option(False, check_truthy),  # 4.x's way to choose that strategy
    "disable_shuffling": _option(False, check_truthy),  # LLaMA-Factory's "sequential"
    "accelerator_config": SECTION_OPTIONS["accelerator_config"],
    "dataloader_in_order": _option(True, check_truthy),
}
_MINOR_OPTIONS = {**ORDER_OPTIONS, "optim": _option(None, check_label)}

OPTIONS = {**SCHEDULE_OPTIONS, **_MINOR_OPTIONS}
RENAMED = {"evaluation_strategy": "eval_strategy", "per_gpu_train_batch_size": BATCH}

_DATA_PARALLEL = Unsupported(
    f"DataParallel is one process; leave it out, and multiply {BATCH} by the number of GPUs",
    harmless=(-1, 0, 1),
)
_OTHER_BACKEND = Unsupported(
    "that backend lays out the batches in its own way", harmless=(False, "")
)

SPEC = ArgumentSpec(
    options=OPTIONS,
    renamed=RENAMED,
    ignored=IGNORED,
    unsupported={
        **UNSUPPORTED_ANYWHERE,
        "n_gpu": _DATA_PARALLEL,
        "_n_gpu": _DATA_PARALLEL,
        "use_mca": _OTHER_BACKEND,
        "use_hyper_parallel": _OTHER_BACKEND,
        "mp_parameters": _OTHER_BACKEND,
        "auto_find_batch_size": Unsupported(
            f"the batch size depends on memory; leave it out, and give the {BATCH} found",
            harmless=(False,),
        ),
        "early_stopping_steps": Unsupported(
            "the end depends on a metric; leave it out to plan the longest run"
        ),
        "evaluate_during_training": Unsupported("use eval_strategy='steps'", harmless=(False,)),
    },
)


def build_spec(mapping: Mapping[str, object], assumed_world_size: int | None) -> ArgumentSpec:
    """The table for this mapping.

    `assumed_world_size` is the one in force if the caller passed none, which it may not deny.
    """
    # A key such as dataset_seed is a script's own more often than it is a typo.
    lookalikes = [key for key in mapping if likely_typo(str(key), list(_MINOR_OPTIONS))]
    return attrs.evolve(
        SPEC,
        ignored=IGNORED.union(lookalikes),
        elsewhere=world_size_keyword(mapping, assumed_world_size),
    )


def argument_error(args: Arguments, option: str, problem: str) -> ConfigError:
    """An error that names an argument as the user wrote it, and its value."""
    return ConfigError(f"{Where('args', args.spelling(option), args[option])}: {problem}.")
