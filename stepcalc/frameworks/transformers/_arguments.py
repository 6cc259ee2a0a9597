"""The TrainingArguments that bear on the schedule, read from a mapping or from the live object."""

from __future__ import annotations

import contextlib
import enum
import json
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks._hf.schedulers import check_scheduler_kwargs, check_scheduler_type
from stepcalc.frameworks.arguments import world_size_keyword
from stepcalc.frameworks.kit import Arguments, ArgumentSpec, Option, Unsupported, Where, at_least
from stepcalc.model.fields import FrozenMap, check_bool, check_float, field_name, name, one_of
from stepcalc.points import LIMIT

BATCH = "per_device_train_batch_size"
STREAMING_SWITCHES = ("streaming", "dataset_streaming")  # LLaMA-Factory's, and TRL's

_WARMUP_ARGUMENTS = ("warmup_steps", "warmup_ratio")


def _to_plain(value: object) -> object:
    """An enum's value, or the number or mapping that some text spells: YAML loads 1e-4 as text."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        parsers = [json.loads] if value.startswith("{") else [int, float]
        for parse in parsers:
            with contextlib.suppress(ValueError, RecursionError):
                return parse(value)
    return value


def _check_count_or_ratio(value: Any, where: object) -> float:
    """A whole number becomes an int. A negative one is a way to say "never"."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and abs(value) <= LIMIT):
        raise ConfigError(
            f"{where}: {field_name(where)} must be a number; "
            "give a count of steps, or a ratio below 1."
        )
    return int(value) if value == math.floor(value) else float(value)


def _check_non_negative(value: object, where: object) -> float:
    check_float(value, where)
    return _check_count_or_ratio(value, where)


def _strategy(*extra_choices: str) -> Callable[[object, object], str]:
    check_choice = one_of("no", "steps", "epoch", *extra_choices)

    def check(value: object, where: object) -> str:
        if value is False:  # YAML loads a bare no as False
            return "no"
        return check_choice(value, where)

    return check


def _check_kwargs(value: object, where: object) -> FrozenMap[str, object]:
    kwargs = check_scheduler_kwargs(value, where)
    return FrozenMap((key, _to_plain(item)) for key, item in kwargs.items())


def _check_deepspeed(value: object, where: object) -> bool:
    if isinstance(value, Mapping) and "scheduler" in value:
        raise NotModelled(
            f"{where}: DeepSpeed's own scheduler is not modelled; "
            "leave it out to plan all but the learning rate."
        )
    return bool(value)


def _option(default: object, check: Callable[[object, object], object]) -> Option:
    """An option that may also be given as an enum or as text."""
    return Option(default, lambda value, where: check(_to_plain(value), where))


OPTIONS = {
    BATCH: _option(8, at_least(1)),
    ACCUMULATION: _option(1, at_least(1, "use 1 for no accumulation")),
    "num_train_epochs": _option(3, _check_non_negative),
    "max_steps": _option(-1, at_least(-LIMIT)),
    "dataloader_drop_last": _option(False, check_bool),
    "dataloader_num_workers": _option(0, at_least(0)),
    "learning_rate": _option(5e-5, check_float),
    "lr_scheduler_type": _option("linear", check_scheduler_type),
    "lr_scheduler_kwargs": _option(FrozenMap(), _check_kwargs),
    "warmup_steps": _option(0, _check_non_negative),
    "warmup_ratio": _option(None, check_float),
    "logging_strategy": _option("steps", _strategy()),
    "logging_steps": _option(500, _check_count_or_ratio),
    "logging_first_step": _option(False, check_bool),
    "eval_strategy": _option("no", _strategy()),
    "eval_steps": _option(None, _check_count_or_ratio),
    "eval_delay": _option(0, _check_count_or_ratio),
    "eval_on_start": _option(False, check_bool),
    "save_strategy": _option("steps", _strategy("best")),
    "save_steps": _option(500, _check_count_or_ratio),
    "save_total_limit": _option(None, at_least(-LIMIT)),
    "save_only_model": _option(False, check_bool),
    "load_best_model_at_end": _option(False, check_bool),
    "metric_for_best_model": Option(None, name),
    "ignore_data_skip": _option(False, check_bool),
    "fp16": _option(False, check_bool),
    "deepspeed": _option(False, _check_deepspeed),
    **dict.fromkeys(STREAMING_SWITCHES, _option(False, check_bool)),
}
RENAMED = {"evaluation_strategy": "eval_strategy", "per_gpu_train_batch_size": BATCH}

_ONLINE_REASON = "online trainers reuse each prompt and count steps in their own way"
_LOADER_REASON = "only the default way of sharing batches among the devices is modelled"
_ONLINE_ARGUMENTS = (
    "num_generations", "num_iterations", "steps_per_generation", "generation_batch_size",
    "num_ppo_epochs", "num_mini_batches", "total_episodes", "rloo_k",
)  # fmt: skip
_MODEL_PARALLEL_SIZES = (
    "tensor_parallel_size", "context_parallel_size", "sequence_parallel_size",
    "ulysses_sequence_parallel_size", "pipeline_parallel_size", "tensor_model_parallel_size",
    "pipeline_model_parallel_size", "tp_size", "cp_size", "sp_size",
)  # fmt: skip
_MODEL_PARALLEL = Unsupported(
    "those devices share their batches; leave it out, and count only the data-parallel devices",
    harmless=(0, 1),
)
_DATA_PARALLEL = Unsupported(
    f"DataParallel is one process; leave it out, and multiply {BATCH} by the number of GPUs",
    harmless=(-1, 0, 1),
)
_OTHER_BACKEND = Unsupported("that backend lays out the batches in its own way", harmless=(False,))

SPEC = ArgumentSpec(
    options=OPTIONS,
    renamed=RENAMED,
    ignored=("per_device_eval_batch_size", "per_gpu_eval_batch_size"),  # they look like typos
    unsupported={
        **dict.fromkeys(_ONLINE_ARGUMENTS, Unsupported(_ONLINE_REASON)),
        **dict.fromkeys(_MODEL_PARALLEL_SIZES, _MODEL_PARALLEL),
        "n_gpu": _DATA_PARALLEL,
        "_n_gpu": _DATA_PARALLEL,
        "num_steps": Unsupported(f"give it as {ACCUMULATION}", harmless=(1,)),
        "dispatch_batches": Unsupported(_LOADER_REASON),
        "use_mca": _OTHER_BACKEND,
        "use_hyper_parallel": _OTHER_BACKEND,
        "split_batches": Unsupported(_LOADER_REASON, harmless=(False,)),
        "even_batches": Unsupported(_LOADER_REASON, harmless=(True,)),
        "train_sampling_strategy": Unsupported(
            _LOADER_REASON, harmless=("random", "sequential", "group_by_length")
        ),
        "stage": Unsupported(_ONLINE_REASON, harmless=("pt", "sft", "rm", "dpo", "kto")),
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

# Arguments that hold more arguments, among which may be unsupported ones.
_SECTIONS = ("accelerator_config", "parallelism_config", "gradient_accumulation_kwargs")


def read_arguments(args: object, assumed_world_size: int | None) -> Arguments:
    """Check a mapping or a live TrainingArguments.

    `assumed_world_size` is the one in force if the caller passed none, which `args` may not deny.
    """
    mapping = _to_mapping(args)
    return _build_spec(mapping, assumed_world_size).read(mapping)


def override_arguments(old: Arguments, args: object, assumed_world_size: int | None) -> Arguments:
    """The arguments of a resume. None brings back a default. A live object replaces them all."""
    if is_live(args):
        return read_arguments(args, assumed_world_size)
    changes = _to_mapping(args)
    if any(key in changes for key in _WARMUP_ARGUMENTS):
        for key in _WARMUP_ARGUMENTS:  # they say one thing in two ways, so either replaces both
            changes.setdefault(key, None)
    return _build_spec(changes, assumed_world_size).override(old, changes)


def is_live(args: object) -> bool:
    """Whether this is a TrainingArguments object."""
    return not isinstance(args, Mapping) and hasattr(args, ACCUMULATION)


def argument_error(args: Arguments, option: str, problem: str) -> ConfigError:
    """An error that names an argument as the user wrote it, and its value."""
    return ConfigError(f"{Where('args', args.spelling(option), args[option])}: {problem}.")


def _build_spec(mapping: Mapping[str, object], assumed_world_size: int | None) -> ArgumentSpec:
    return attrs.evolve(SPEC, elsewhere=world_size_keyword(mapping, assumed_world_size))


def _to_mapping(args: object) -> dict[str, object]:
    """The arguments as the flat mapping that SPEC reads."""
    if args is None:
        return {}
    if isinstance(args, Mapping):
        return _without_sections(args)
    if is_live(args):
        return _without_sections(_read_live(args))
    raise ConfigError(
        f"args={short_repr(args)}: give a TrainingArguments, or its arguments as {{'name': value}}."
    )


def _read_live(args: object) -> dict[str, object]:
    """What differs from the defaults, since the object does not remember what was given."""
    found = {}
    for key in (*SPEC.options, *SPEC.renamed, *SPEC.unsupported, *_SECTIONS):
        value = getattr(args, key, None)
        is_default = key in SPEC.options and _to_plain(value) == SPEC.options[key].default
        if not is_default:
            found[key] = value
    return found


def _without_sections(mapping: Mapping[str, object], group: str = "args") -> dict[str, object]:
    """The keys that are not sections. Each section is checked on the way."""
    flat = {}
    for key, value in mapping.items():
        if key in _SECTIONS:
            _validate_section(value, Where(group, key, value))
        elif key in SPEC.unsupported:
            flat[key] = _to_plain(value)
        else:
            flat[key] = value
    return flat


def _validate_section(value: object, where: Where) -> None:
    section = _to_plain(value)
    if section is None:
        return
    if not isinstance(section, Mapping):
        if not hasattr(section, "__dict__"):
            raise NotModelled(
                f"{where}: that may change the batches; give its contents as a mapping."
            )
        section = vars(section)
    contents = _without_sections(section, where.field)
    spec = attrs.evolve(SPEC, group=where.field)
    spec.read({key: contents.get(key) for key in SPEC.unsupported})
