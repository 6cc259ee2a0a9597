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


def plain_option(default: object, check: Callable[[object, object], object]) -> Option:
    """An option that may also be given as an enum or as text."""
    return Option(default, lambda value, where: check(to_plain(value), where))


def number_option(default: object, check: Callable[[object, object], object]) -> Option:
    """The same, with advice for text such as "1,000" or "10k"."""

    def check_number(value: object, where: object) -> object:
        validate_not_formatted(value, where)
        return check(value, where)

    return plain_option(default, check_number)


def _check_sampling(value: object, where: object) -> str:
    if value == "batch_rebalance":
        raise NotModelled(f"{where}: {LOADER_REASON}.")
    return one_of("random", "sequential", "group_by_length")(value, where)


SCHEDULE_OPTIONS = {
    BATCH: number_option(8, at_least(1)),
    ACCUMULATION: number_option(1, at_least(1, "use 1 for no accumulation")),
    "num_train_epochs": number_option(3, check_non_negative),
    "max_steps": number_option(-1, check_limit),
    "dataloader_drop_last": plain_option(False, check_bool),
    "dataloader_num_workers": number_option(0, at_least(0)),
    "learning_rate": number_option(5e-5, check_float),
    "lr_scheduler_type": plain_option("linear", check_scheduler_type),
    "lr_scheduler_kwargs": plain_option(FrozenMap(), check_kwargs),
    "warmup_steps": number_option(0, check_non_negative),
    "warmup_ratio": number_option(None, check_float),
    "logging_strategy": plain_option("steps", strategy()),
    "logging_steps": number_option(500, check_count_or_ratio),
    "logging_first_step": plain_option(False, check_bool),
    "eval_strategy": plain_option("no", strategy()),
    "eval_steps": number_option(None, check_count_or_ratio),
    "eval_delay": number_option(0, check_count_or_ratio),
    "eval_on_start": plain_option(False, check_bool),
    "save_strategy": plain_option("steps", strategy("best")),
    "save_steps": number_option(500, check_count_or_ratio),
    "save_total_limit": number_option(None, check_limit),
    "save_only_model": plain_option(False, check_bool),
    "load_best_model_at_end": plain_option(False, check_bool),
    "metric_for_best_model": Option(None, name),
    "ignore_data_skip": plain_option(False, check_bool),
    "fp16": plain_option(False, check_bool),
    "deepspeed": SECTION_OPTIONS["deepspeed"],
    **dict.fromkeys(STREAMING_SWITCHES, plain_option(False, check_bool)),
}

# These choose which samples a batch has. They matter only to a resume.
ORDER_OPTIONS = {
    "seed": plain_option(42, check_label),
    "data_seed": plain_option(None, check_label),
    SAMPLING: plain_option("random", _check_sampling),
    "group_by_length": plain_option(False, check_truthy),  # 4.x's way to choose that strategy
    "disable_shuffling": plain_option(False, check_truthy),  # LLaMA-Factory's "sequential"
    "accelerator_config": SECTION_OPTIONS["accelerator_config"],
    "dataloader_in_order": plain_option(True, check_truthy),
}
_MINOR_OPTIONS = {**ORDER_OPTIONS, "optim": plain_option(None, check_label)}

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


def build_spec(
    mapping: Mapping[str, object], assumed_world_size: int | None, spec: ArgumentSpec = SPEC
) -> ArgumentSpec:
    """The table, which may be that of a subclass of TrainingArguments, fitted to this mapping.

    `assumed_world_size` is the one in force if the caller passed none, which it may not deny.
    """
    # A key such as dataset_seed is a script's own more often than it is a typo.
    lookalikes = [key for key in mapping if likely_typo(str(key), list(_MINOR_OPTIONS))]
    return attrs.evolve(
        spec,
        ignored=frozenset([*spec.ignored, *lookalikes]),
        elsewhere=world_size_keyword(mapping, assumed_world_size),
    )


def argument_error(args: Arguments, option: str, problem: str) -> ConfigError:
    """An error that names an argument as the user wrote it, and its value."""
    return ConfigError(f"{Where('args', args.spelling(option), args[option])}: {problem}.")
