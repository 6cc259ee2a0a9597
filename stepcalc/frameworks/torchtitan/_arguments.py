"""The table of torchtitan's keys in each release, and reading nested, dotted or live configs."""

from __future__ import annotations

import dataclasses
import functools
import re
import sys
from collections.abc import Iterable, Iterator, Mapping

from stepcalc._config.tree import underscored
from stepcalc.errors import ConfigError, short_repr
from stepcalc.frameworks.kit import ArgumentSpec, Option, Unsupported, Where, at_least
from stepcalc.frameworks.torchtitan._ignored import IGNORED
from stepcalc.frameworks.torchtitan._versions import NEWEST, RELEASES, TOML_RELEASE, Release
from stepcalc.model.fields import check_bool, check_float, check_int, one_of

STEPS = "training.steps"
LOG_FREQ = "metrics.log_freq"
REPEAT = "dataloader.repeat"
REPLICATE = "parallelism.data_parallel_replicate_degree"
SHARD = "parallelism.data_parallel_shard_degree"
TENSOR = "parallelism.tensor_parallel_degree"
PIPELINE = "parallelism.pipeline_parallel_degree"
CONTEXT = "parallelism.context_parallel_degree"
EXPERT = "parallelism.expert_parallel_degree"
EXPERT_TENSOR = "parallelism.expert_tensor_parallel_degree"
PIPELINE_BATCHES = "parallelism.num_pp_microbatches"
PIPELINE_BATCH_SIZE = "parallelism.pipeline_parallel_microbatch_size"
SEQUENCE_PARALLEL = "parallelism.enable_sequence_parallel"
NO_CUDA_GRAPHS = "training.disable_cuda_graphs"
OTHER_OPTIMIZERS = "optim.optimizer.optimizers.1"  # stands for all but the first

_LATER_OPTIMIZER = re.compile(r"optim\.optimizer\.optimizers\.[1-9]")
_MAX_DEPTH = 5  # that of the deepest key which is read
_STATES = ("model", "optimizer", "lr_scheduler", "dataloader", "train_state", "ema")

# Keys of the releases before 0.2, whose defaults differ too. Each has its name in 0.2.
_OLD_KEYS = {
    "training.batch_size": TOML_RELEASE.micro_batch,
    "training.warmup_steps": "lr_scheduler.warmup_steps",
    "training.data_parallel_replicate_degree": REPLICATE,
    "training.data_parallel_shard_degree": SHARD,
    "training.data_parallel_degree": SHARD,
    "training.tensor_parallel_degree": TENSOR,
    "experimental.pipeline_parallel_degree": PIPELINE,
    "experimental.context_parallel_degree": CONTEXT,
    "lr_scheduler.lr_min": "lr_scheduler.min_lr_factor",
    "checkpoint.enable_checkpoint": TOML_RELEASE.saves,
    "checkpoint.model_weights_only": "checkpoint.last_save_model_only",
    "checkpoint.last_save_model_weights_only": "checkpoint.last_save_model_only",
    "validation.enabled": TOML_RELEASE.validates,
}
_SEED_CHECKPOINT = Unsupported("that launch only saves the first weights; leave it out", [False])
_UNSUPPORTED = {
    **{
        old: Unsupported(f"it is from before torchtitan 0.2, which is not modelled; write {new}")
        for old, new in _OLD_KEYS.items()
    },
    "checkpoint.create_seed_checkpoint": _SEED_CHECKPOINT,
    "create_seed_checkpoint": _SEED_CHECKPOINT,
    "optimizer.early_step_in_backward": Unsupported(
        "the weights then change inside each backward pass; leave it out to plan the steps", [False]
    ),
    "fault_tolerance.enable": Unsupported(
        "the replicas then come and go; leave it out to plan one group of them", [False]
    ),
    "module": Unsupported(
        "that config is a Python function, which stepcalc does not run; pass its result to "
        "torchtitan.plan, or give the JSON that debug.save_config_file writes"
    ),
}


def _check_size_or_auto(value: object, where: Where) -> int:
    """A whole number of 1 or more, or -1 for "work it out"."""
    size = check_int(value, where, -1)
    if size == 0:
        raise ConfigError(f"{where}: give 1 or more, or -1.")
    return size


def _check_share(value: object, where: Where) -> float:
    share = check_float(value, where)
    if share > 1:
        raise ConfigError(f"{where}: that is a share, not a number of steps; give 0 to 1.")
    return share


def _check_keep(value: object, where: Where) -> int:
    count = check_int(value, where, 0)
    if count == 1:
        raise ConfigError(f"{where}: torchtitan refuses to keep just one; give 2, or 0 for all.")
    return count


def _check_states(value: object, where: Where) -> tuple[str, ...]:
    names = value if isinstance(value, (list, tuple)) else str(value).split(",")
    return tuple(one_of(*_STATES)(str(name).strip(), where) for name in names)


def _is_set(value: object, where: Where) -> bool:
    return bool(value)


def _as_text(value: object, where: Where) -> str:
    return str(value)


def _shared_options(release: Release) -> dict[str, Option]:
    """The settings that both releases have, in one order."""
    scheduler = release.scheduler
    checkpoint = release.checkpoint
    return {
        STEPS: Option(10_000, at_least(0)),
        release.micro_batch: Option(16_384 if release.counts_tokens else 8, at_least(1)),
        release.global_batch: Option(-1, _check_size_or_auto),
        release.sequence_length: Option(2048, at_least(1)),
        SHARD: Option(-1, _check_size_or_auto),
        **dict.fromkeys([REPLICATE, TENSOR, PIPELINE, CONTEXT, EXPERT], Option(1, at_least(1))),
        release.lr: Option(8e-4, check_float),
        f"{scheduler}.warmup_steps": Option(200, at_least(0)),
        f"{scheduler}.total_steps": Option(None, at_least(1)),
        f"{scheduler}.decay_ratio": Option(None, _check_share),
        f"{scheduler}.decay_type": Option("linear", one_of("linear", "sqrt", "cosine")),
        f"{scheduler}.min_lr_factor": Option(0.0, _check_share),
        LOG_FREQ: Option(10, at_least(1)),
        release.validates: Option(False, check_bool),
        f"{release.validation}.freq": Option(10, at_least(1)),
        f"{release.validation}.steps": Option(-1, _check_size_or_auto),
        release.saves: Option(False, check_bool),
        f"{checkpoint}.folder": Option("checkpoint", _as_text),
        f"{checkpoint}.interval": Option(500, at_least(1)),
        f"{checkpoint}.keep_latest_k": Option(10, _check_keep),
        f"{checkpoint}.last_save_model_only": Option(True, check_bool),
        f"{checkpoint}.enable_first_step_checkpoint": Option(False, check_bool),
        f"{checkpoint}.load_only": Option(False, check_bool),
        f"{checkpoint}.load_step": Option(-1, at_least(-1)),
        f"{checkpoint}.initial_load_path": Option(False, _is_set),
        f"{checkpoint}.initial_load_model_only": Option(True, check_bool),
        f"{checkpoint}.exclude_from_loading": Option((), _check_states),
    }


def _options(release: Release) -> dict[str, Option]:
    options = _shared_options(release)
    if release is TOML_RELEASE:
        options[EXPERT_TENSOR] = Option(1, at_least(1))
        options[PIPELINE_BATCH_SIZE] = Option(1, at_least(1))
    else:
        options[PIPELINE_BATCHES] = Option(1, at_least(1))
        options[SEQUENCE_PARALLEL] = Option(True, check_bool)
        options[REPEAT] = Option(True, check_bool)
        options[NO_CUDA_GRAPHS] = Option(False, check_bool)
        options[OTHER_OPTIMIZERS] = Option(False, _is_set)
        options[f"{release.checkpoint}.purge_exempt"] = Option(False, _is_set)
    return options


@functools.lru_cache(maxsize=None)
def build_spec(release: Release) -> ArgumentSpec:
    return ArgumentSpec(options=_options(release), ignored=IGNORED, unsupported=_UNSUPPORTED)


ALL_OPTIONS = {key: option for release in RELEASES for key, option in _options(release).items()}
_SECTIONS = {
    key[: dot.start()]
    for key in [*ALL_OPTIONS, *_UNSUPPORTED, *IGNORED]
    for dot in re.finditer(r"\.", key)
}


def dotted_keys(args: object) -> dict[str, object]:
    """A nested, dotted or live config as one flat mapping. The last value of a key wins."""
    if _members(args) is None:
        raise ConfigError(
            f"args={short_repr(args)}: give torchtitan's config, or its settings as "
            "{'training.steps': 1000}."
        )
    keys: dict[str, object] = {}
    for key, value in _flatten("", args, depth=0):
        section = key.partition(".")[0]
        if _LATER_OPTIMIZER.match(key):
            keys[OTHER_OPTIMIZERS] = True
        elif section in IGNORED and key not in _UNSUPPORTED:
            continue
        elif section in (NEWEST.saves, NEWEST.validates) and value is not None:
            keys[section] = True
            keys[key] = value
        else:
            keys[key] = value
    return keys


def _flatten(key: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    members = _members(value) if not key or key in _SECTIONS else None
    if members is None or depth > _MAX_DEPTH:
        yield key, value
        return
    if key in (NEWEST.saves, NEWEST.validates):
        yield key, True  # even an empty section switches it on
    for name, member in members:
        path = f"{key}.{underscored(name)}" if key else underscored(name)
        yield from _flatten(path, member, depth + 1)


def _members(value: object) -> Iterable[tuple[str, object]] | None:
    if isinstance(value, Mapping):
        return [(str(key), item) for key, item in value.items()]
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, (list, tuple)) and value and _members(value[0]) is not None:
        return [(str(index), item) for index, item in enumerate(value)]
    return None


def _other(release: Release) -> Release:
    return NEWEST if release is TOML_RELEASE else TOML_RELEASE


def own_keys(keys: Mapping[str, object], release: Release) -> list[str]:
    """Those of the keys that only this release has."""
    own = set(build_spec(release).options).difference(build_spec(_other(release)).options)
    return [key for key, value in keys.items() if key in own and value is not None]


def validate_one_release(keys: Mapping[str, object], release: Release) -> None:
    """The other release's key would be passed over, and a default used in its place."""
    other = _other(release)
    counterparts = dict(zip(_shared_options(other), _shared_options(release)))
    for key in own_keys(keys, other):
        advice = f"write {counterparts[key]}" if key in counterparts else "leave it out"
        raise ConfigError(
            f"{Where('args', key, keys[key])}: that is a key of {other}, and this config is "
            f"read as {release}; {advice}."
        )


def live_version(args: object) -> str | None:
    """The release that a live config comes from. Its package is loaded already."""
    if any(base.__module__.startswith("torchtitan.") for base in type(args).__mro__):
        return str(sys.modules["torchtitan"].__version__)
    return None
