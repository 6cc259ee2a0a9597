"""Megatron's flags: those that are modelled, those that are taken on trust, and those refused."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping

import attrs

from stepcalc._config.tree import underscored
from stepcalc._config.unknown import Unknown
from stepcalc.errors import ConfigError, short_repr
from stepcalc.frameworks.arguments import world_size_keyword
from stepcalc.frameworks.kit import Arguments, ArgumentSpec, Option, Unsupported, Where, at_least
from stepcalc.frameworks.megatron._ignored import LAST_RELEASE
from stepcalc.model.fields import check_bool, check_float, check_int, one_of
from stepcalc.points import LIMIT

SCHEDULE = "step_batch_size_schedule"
RAMP = "rampup_batch_size"
OVERRIDE = "override_opt_param_scheduler"
USE_CHECKPOINT = "use_checkpoint_opt_param_scheduler"

_SUFFIXES = {"K": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}


def parse_batch_schedule(text: str) -> list[tuple[int, int]]:
    """The tokens and the batch size of each entry.

    >>> parse_batch_schedule("0:768, 2.5B:1.5K")
    [(0, 768), (2500000000, 1500)]
    """
    return [(_parse_count(tokens), _parse_count(size)) for tokens, size in _entries(text)]


def parse_rescale_schedule(text: str) -> list[tuple[int, float]]:
    """The samples and the multiplier of each entry."""
    return [(int(samples), float(multiplier)) for samples, multiplier in _entries(text)]


def _entries(text: str) -> list[list[str]]:
    return [entry.split(":") for entry in text.replace(",", " ").split()]


def _parse_count(text: str) -> int:
    """Through a float, as Megatron does, so "4.1M" is 4,099,999."""
    factor = _SUFFIXES.get(text[-1:].upper())
    if factor is None:
        return int(float(text))
    return int(float(text[:-1]) * factor)


def _check_batch_schedule(value: object, where: Where) -> object:
    try:
        entries = parse_batch_schedule(value) if isinstance(value, str) else []
    except (ValueError, OverflowError):
        entries = []
    if not entries or not all(0 < size <= LIMIT for _, size in entries):
        raise ConfigError(
            f"{where}: that is not a batch schedule; "
            "give TOKENS:BATCH pairs as one text, such as '0:768 250B:1536'."
        )
    return value


def _check_rescale_schedule(value: object, where: Where) -> object:
    try:
        entries = parse_rescale_schedule(value) if isinstance(value, str) else []
    except ValueError:
        entries = []
    starts = [samples for samples, _ in entries]
    rises_from_zero = starts[:1] == [0] and starts == sorted(set(starts))
    if not rises_from_zero or not all(0 < multiplier < math.inf for _, multiplier in entries):
        raise ConfigError(
            f"{where}: that is not a rescale schedule; give SAMPLES:MULTIPLIER pairs as one text, "
            "rising from sample 0, such as '0:1 500000:0.5'."
        )
    return value


def _check_counts(value: object, where: Where) -> tuple[int, ...]:
    """Whole numbers, as a list or as the text of one."""
    items: object = value
    if isinstance(value, str):
        words = value.replace(",", " ").split()
        items = [int(word) if re.fullmatch("[0-9]{1,19}", word) else word for word in words]
    if not isinstance(items, (list, tuple)):
        items = [items]
    return tuple(check_int(item, where, least=0) for item in items)


def _check_ramp(value: object, where: Where) -> tuple[int, ...]:
    numbers = _check_counts(value, where)
    if len(numbers) != 3:
        raise ConfigError(
            f"{where}: a ramp is three numbers; give the first batch size, its increment and the "
            "samples that it lasts, such as [16, 16, 5859375]."
        )
    return numbers


def _check_eval_iters(value: object, where: Where) -> int:
    return check_int(value, where, least=-1, fix="give 0 for no evaluation")


def _check_minutes(value: object, where: Where) -> object:
    """Scripts often work it out from the time that their job has left."""
    return value if isinstance(value, Unknown) else check_float(value, where)


def _check_text(value: object, where: Where) -> str:
    """A path or a split. A script's flag may arrive as a number, or as a blend's many words."""
    if isinstance(value, str):
        return value
    if isinstance(value, (list, tuple)):
        return " ".join(map(str, value))
    if isinstance(value, (os.PathLike, int, float)) and value is not False:
        return str(value)
    raise ConfigError(f"{where}: {where.field} must be text; give it as text, or leave it out.")


_SWITCH = Option(False, check_bool)
_COUNT = Option(None, at_least(1))
_COUNT_OR_OFF = Option(None, at_least(0))
_PARALLEL_SIZE = Option(1, at_least(1))
_TEXT = Option(None, _check_text)

OPTIONS = {
    # The batch
    "tensor_model_parallel_size": _PARALLEL_SIZE,
    "pipeline_model_parallel_size": _PARALLEL_SIZE,
    "context_parallel_size": _PARALLEL_SIZE,
    "expert_model_parallel_size": _PARALLEL_SIZE,
    "expert_tensor_parallel_size": _COUNT,
    "micro_batch_size": _COUNT,
    "global_batch_size": _COUNT,
    "decrease_batch_size_if_needed": _SWITCH,
    SCHEDULE: Option(None, _check_batch_schedule),
    RAMP: Option(None, _check_ramp),
    "seq_length": _COUNT,
    "encoder_seq_length": _COUNT,
    # The end
    "train_iters": _COUNT,
    "train_samples": _COUNT,
    "exit_interval": _COUNT_OR_OFF,
    "exit_duration_in_mins": Option(None, _check_minutes),
    "phase_transition_iterations": Option((), _check_counts),
    # The learning rate
    "lr": Option(None, check_float),
    "min_lr": Option(0.0, check_float),
    "lr_warmup_init": Option(0.0, check_float),
    "lr_warmup_iters": Option(0, at_least(0)),
    "lr_warmup_samples": Option(0, at_least(0)),
    "lr_warmup_fraction": Option(None, check_float),
    "lr_decay_style": Option(
        "linear", one_of("constant", "linear", "cosine", "inverse-square-root", "WSD")
    ),
    "lr_decay_iters": _COUNT,
    "lr_decay_samples": _COUNT,
    "max_steps": _COUNT,
    "lr_wsd_decay_style": Option(
        "exponential", one_of("exponential", "linear", "cosine", "minus_sqrt")
    ),
    "lr_wsd_decay_iters": _COUNT_OR_OFF,
    "lr_wsd_decay_samples": _COUNT_OR_OFF,
    "step_lr_rescale_schedule": Option(None, _check_rescale_schedule),
    "step_lr_rescale_warmup_samples": Option(0, at_least(0)),
    # Logs and evaluations
    "log_interval": Option(100, at_least(1)),
    "eval_interval": _COUNT_OR_OFF,
    "eval_iters": Option(100, _check_eval_iters),
    "start_eval_at_iter": _COUNT_OR_OFF,
    "eval_global_batch_size": _COUNT,
    "eval_micro_batch_size": _COUNT,
    "full_validation": _SWITCH,
    # Whether there is data to validate and test on
    "split": _TEXT,
    "train_data_path": _TEXT,
    "valid_data_path": _TEXT,
    "test_data_path": _TEXT,
    "mock_data": _SWITCH,
    "dataloader_type": Option("single", one_of("single", "cyclic", "external")),
    # Saving and resuming
    "save": _TEXT,
    "save_interval": _COUNT_OR_OFF,
    "save_retain_interval": _COUNT,
    "no_save_optim": _SWITCH,
    "load": _TEXT,
    "ckpt_step": _COUNT_OR_OFF,
    "finetune": _SWITCH,
    "no_load_optim": _SWITCH,
    OVERRIDE: _SWITCH,
    USE_CHECKPOINT: _SWITCH,
}

# The options for which a value that only running a script could tell will do.
ANY_VALUE = (
    *(name for name, option in OPTIONS.items() if option is _TEXT),
    "exit_duration_in_mins",
)

_TOKENS_PER_SAMPLE = "each sample counts as seq_length tokens, whatever it really holds"

# What a plan takes on trust when one of these flags is given.
ASSUMPTIONS = {
    "fp16": "no update overflows in fp16; one that does takes its samples but no scheduler step",
    "decoupled_lr": "the learning rate shown is lr's; the embeddings follow decoupled_lr",
    "use_mup": "the learning rate shown is before use_mup scales it for some parameters",
    "sft": _TOKENS_PER_SAMPLE,
    "use_varlen_dataset": _TOKENS_PER_SAMPLE,
    "decoder_seq_length": _TOKENS_PER_SAMPLE,
    "per_split_data_args_path": "per_split_data_args_path lists a validation and a test set",
    "use_checkpoint_args": "use_checkpoint_args loads nothing that changes a count",
    "deepspeed": "DeepSpeed's config agrees with these flags, and has no curriculum or scheduler",
}


def _unsupported(names: str, reason: str, harmless: object = False) -> dict[str, Unsupported]:
    return dict.fromkeys(names.split(), Unsupported(reason, harmless=(False, harmless)))


_FORK = "that is a fork's flag, not Megatron-LM's"

UNSUPPORTED = {
    **_unsupported(
        "iterations_to_skip",
        "skipped iterations read data with no update and no events; plan the run without them",
        harmless=[],
    ),
    **_unsupported(
        "non_persistent_save_interval",
        "non-persistent checkpoints are not modelled; leave it out to plan the others",
    ),
    **_unsupported("skip_train ckpt_convert_format", "such a launch does not train; leave it out"),
    **_unsupported(
        "train_full_dataset", "the script measures the length; give it as train_samples instead"
    ),
    **_unsupported(
        "freeze_all_layers moe_use_upcycling override_ckpt_iteration",
        "it moves the iteration at which the run starts; plan the run without it",
    ),
    **_unsupported(
        "yaml_cfg retro_project_dir", "other files then replace the flags; give the flags instead"
    ),
    **_unsupported(
        "use_mp_args_from_checkpoint_args",
        "the checkpoint then sets the parallel sizes; give them as flags instead",
    ),
    **_unsupported(
        "inprocess_active_world_size",
        "some processes are then spares; leave it out, and count only the active ones",
    ),
    **_unsupported(
        "perform_rl_step rl_rollout_only rl_use_sequence_packing",
        "the loop of reinforcement learning is not modelled",
    ),
    **_unsupported(
        "sequence_packing_scheduler dynamic_context_parallel hybrid_context_parallel",
        "the micro-batches then depend on the data; leave it out to plan the iterations",
    ),
    **_unsupported(
        "tensor_parallel_num_weight_shards tensor_parallel_num_sequence_shards",
        "this way of sharding is not modelled; plan the run without it",
        harmless=1,
    ),
    **_unsupported(
        "encoder_pipeline_model_parallel_size encoder_tensor_model_parallel_size",
        "an encoder on processes of its own is not modelled; leave it and its processes out",
    ),
    **_unsupported("batch_size", "Megatron no longer takes it; use micro_batch_size"),
    **_unsupported("warmup", "Megatron no longer takes it; use lr_warmup_fraction"),
    **_unsupported(
        "model_parallel_size", "Megatron no longer takes it; use tensor_model_parallel_size"
    ),
    # Megatron-DeepSpeed, Pai-Megatron-Patch, MLPerf and others
    **_unsupported(
        "train_tokens lr_decay_tokens lr_warmup_tokens lr_wsd_decay_tokens",
        f"{_FORK}; give the tokens divided by seq_length in the _samples flag instead",
    ),
    **_unsupported(
        "train_data_exact_num_epochs train_epochs",
        f"{_FORK}; give the samples of those epochs as train_samples instead",
    ),
    **_unsupported(
        "data_efficiency_curriculum_learning curriculum_learning random_ltd",
        f"{_FORK}, and changes the tokens in each update; plan the run without it",
    ),
    **_unsupported(
        "reset_iteration no_load_lr_state reset_progress ext_iterations ext_lr_steps "
        "skip_train_iteration_range",
        f"{_FORK}, and moves the iteration or the learning rate; plan the run without it",
    ),
    **_unsupported(
        "ds_sequence_parallel_size ulysses_sp_parallel_size",
        f"{_FORK}, and changes the replicas; give it as context_parallel_size instead",
        harmless=1,
    ),
}

SPEC = ArgumentSpec(
    options=OPTIONS,
    renamed={"persistent_save_interval": "save_interval"},
    ignored=frozenset([*LAST_RELEASE, *ASSUMPTIONS]),
    unsupported=UNSUPPORTED,
)


def standard_flags(args: object) -> dict[str, object]:
    """The mapping with keys such as "--train-iters" written as "train_iters"."""
    if not isinstance(args, Mapping):
        raise ConfigError(
            f"args={short_repr(args)}: that is not a mapping; "
            "give the flags as {'train_iters': 1000, ...}."
        )
    names = (underscored(str(key).lstrip("-")) for key in args)
    return {SPEC.renamed.get(name, name): value for name, value in zip(names, args.values())}


def read_arguments(flags: Mapping[str, object], world_size: int) -> Arguments:
    return attrs.evolve(SPEC, elsewhere=world_size_keyword(flags, world_size)).read(flags)


def flag_error(args: Arguments, name: str, problem: str) -> ConfigError:
    """The error for a flag that Megatron refuses or crashes on. `problem` ends with the fix."""
    return ConfigError(f"{Where('args', name, args[name])}: {problem}.")
