"""The one table of a ds_config's keys, for DeepSpeed's own loop and for the Trainer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Callable

import attrs

from stepcalc._config.tree import validate_no_references
from stepcalc._config.unread import find_unread
from stepcalc._config.values import normalize
from stepcalc.errors import ConfigError, NotModelled, choices
from stepcalc.frameworks.deepspeed._schedulers import PARAMETERS, REQUIRED
from stepcalc.frameworks.kit import Arguments, ArgumentSpec, Option, Where, at_least
from stepcalc.model.fields import FrozenMap, check_bool, check_float, name

GLOBAL_BATCH = "train_batch_size"
MICRO_BATCH = "train_micro_batch_size_per_gpu"
ACCUMULATION = "gradient_accumulation_steps"
BATCH_KEYS = (MICRO_BATCH, ACCUMULATION, GLOBAL_BATCH)
AUTO = "auto"  # the Trainer replaces it with one of its own arguments

_Check = Callable[[object, Where], object]

_SHARED_BATCHES = (
    "those devices share their batches; leave it out, and count only the data-parallel devices"
)
# What cannot be predicted, by dotted key: the values that change nothing, and the reason.
UNSUPPORTED = {
    "sequence_parallel_size": ((0, 1), _SHARED_BATCHES),
    "tensor_parallel.autotp_size": ((0, 1), _SHARED_BATCHES),
    "tensor_parallel.tp.tp_size": ((0, 1), _SHARED_BATCHES),
    "managed_gradient_accumulation": (
        (True,),
        "your loop then decides where a window ends; leave it out to plan even windows",
    ),
    "zero_optimization.zenflow": (
        (),
        "ZenFlow updates some weights on a cadence of its own; leave it out to plan the batches",
    ),
    "elasticity.enabled": ((False,), "DeepSpeed then picks the batch; give the one that it picks"),
    "autotuning.enabled": ((False,), "DeepSpeed then picks the batch; give the one that it picks"),
    "data_efficiency.enabled": (
        (False,),
        "its sampler can change the batches and the learning rate; plan the run without it",
    ),
}

# Keys of 0.15 to 0.20 that move no count, cadence or learning rate, but for the parts above.
_IGNORED_TEXT = """
    activation_checkpointing aio amp autotuning bf16 bfloat16 checkpoint comet comms_logger
    communication_data_type compile compression_training csv_monitor curriculum_learning
    data_efficiency data_parallel_size data_types datastates datastates_ckpt deterministic_mode
    disable_allgather disable_python_gc dump_state eigenvalue elasticity expert_parallel
    flops_profiler gradient_allreduce_op gradient_clipping gradient_predivide_factor
    graph_harvesting hybrid_engine log_level managed_gradient_accumulation memory_breakdown nebula
    pipeline prescale_gradients progressive_layer_drop quantization quantize_training
    seq_parallel_communication_data_type sequence_parallel_size sparse_attention sparse_gradients
    tensor_parallel tensorboard timers torch_autocast use_data_before_expert_parallelism
    vocabulary_size wall_clock_breakdown wandb weight_quantization zero_allow_untested_optimizer
    zero_force_ds_cpu_optimizer zero_optimization
"""
IGNORED = frozenset(_IGNORED_TEXT.split())


def _or_auto(check: _Check) -> _Check:
    def check_or_keep(value: object, where: Where) -> object:
        if isinstance(value, str):
            value = normalize(value)  # such as "1e-4"
        return AUTO if value == AUTO else check(value, where)

    return check_or_keep


def _as_section(value: object, where: Where) -> Mapping[str, object]:
    if not isinstance(value, Mapping):
        raise ConfigError(f"{where}: that is a section; give it as {{'name': value}}.")
    return value


def _parameters(section: Mapping[str, object], group: str) -> dict[str, object]:
    given = section.get("params") or {}
    return dict(_as_section(given, Where(group, "params", given)))


def _check_optimizer(value: object, where: Where) -> FrozenMap[str, object]:
    """Its type and its learning rate, where it has them."""
    section = _as_section(value, where)
    lr = _parameters(section, "optimizer").get("lr")
    parameters = {}
    if lr is not None:
        parameters["lr"] = _or_auto(check_float)(lr, Where("optimizer.params", "lr", lr))
    return FrozenMap({"type": str(section.get("type", "")), "params": FrozenMap(parameters)})


def _check_scheduler(value: object, where: Where) -> FrozenMap[str, object] | None:
    section = _as_section(value, where)
    if section.get("type") is None:
        raise ConfigError(f"{where}: it has no type; {choices('', PARAMETERS)}")
    kind = _check_scheduler_type(section["type"], Where("scheduler", "type", section["type"]))
    known = PARAMETERS[kind]
    given = _parameters(section, "scheduler")

    checked = {}
    for key, item in given.items():
        item_where = Where("scheduler.params", key, item)
        if key not in known:
            raise ConfigError(f"{item_where}: {kind} does not take it; {choices(key, known)}")
        if isinstance(item, (list, tuple)):
            raise NotModelled(
                f"{item_where}: one value for each parameter group is not modelled; "
                "give that of the group that you want to see."
            )
        if item is not None:
            checked[key] = _or_auto(known[key].check)(item, item_where)
    for key, parameter in known.items():
        if parameter.default is REQUIRED and key not in checked:
            raise ConfigError(f"{where}: {kind} has no default for {key}; give it in params.")
    return FrozenMap({"type": kind, "params": FrozenMap(checked)})


def _check_scheduler_type(value: object, where: Where) -> str:
    kind = name(value, where)
    if kind in PARAMETERS:
        return kind
    for known in PARAMETERS:
        if known.lower() == kind.lower():
            raise ConfigError(f"{where}: DeepSpeed does not know that name; write {known!r}.")
    raise NotModelled(
        f"{where}: only DeepSpeed's own schedulers are modelled ({', '.join(PARAMETERS)}); leave "
        "it out, and check a torch scheduler with stepcalc.adapters.torch.check_scheduler."
    )


def _check_fp16(value: object, where: Where) -> FrozenMap[str, object]:
    enabled = _as_section(value, where).get("enabled", False)
    return FrozenMap({"enabled": AUTO if enabled == AUTO else bool(enabled)})


def _check_print_interval(value: object, where: Where) -> object:
    if value in (float("inf"), "inf"):  # how Accelerate switches the lines off
        return None
    return at_least(1, "leave it out to print nothing")(value, where)


SPEC = ArgumentSpec(
    group="ds_config",
    options={
        GLOBAL_BATCH: Option(None, _or_auto(at_least(1))),
        MICRO_BATCH: Option(None, _or_auto(at_least(1))),
        ACCUMULATION: Option(None, _or_auto(at_least(1, "use 1 for no accumulation"))),
        "dataloader_drop_last": Option(False, check_bool),
        "steps_per_print": Option(None, _check_print_interval),
        "optimizer": Option(None, _check_optimizer),
        "scheduler": Option(None, _check_scheduler),
        "fp16": Option(FrozenMap({"enabled": False}), _check_fp16),
    },
    ignored=IGNORED,
)


def read_ds_config(config: object) -> Arguments:
    """Check a ds_config. Its values may still be "auto"."""
    if not isinstance(config, Mapping):
        return SPEC.read(config)  # which says that it is no mapping
    _validate_supported(config)
    validate_no_references(dict(config), list(SPEC.options))
    arguments = SPEC.read(config)
    return attrs.evolve(arguments, unread=(*arguments.unread, *_unread_group_lrs(config)))


def plain_config(arguments: Arguments) -> FrozenMap[str, object]:
    """A small, hashable config that reads as the same arguments."""
    return FrozenMap({**arguments.written(), **dict.fromkeys(arguments.unread, 1)})


def optimizer_lr(arguments: Arguments) -> object:
    """The optimizer's learning rate, "auto", or None if the config gives none."""
    optimizer = arguments["optimizer"]
    return None if optimizer is None else optimizer["params"].get("lr")


def _validate_supported(config: Mapping[str, object]) -> None:
    for dotted, (harmless, reason) in UNSUPPORTED.items():
        value: object = config
        for key in dotted.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        if value is not None and value not in harmless:
            raise NotModelled(f"{Where('ds_config', dotted, value)}: {reason}.")


def _unread_group_lrs(config: Mapping[str, object]) -> list[str]:
    """Some optimizers take more learning rates than `lr`, as Muon does."""
    optimizer = config.get("optimizer")
    if not isinstance(optimizer, Mapping):
        return []
    parameters = _parameters(optimizer, "optimizer")
    others = {key: value for key, value in parameters.items() if str(key).endswith("_lr")}
    return find_unread(others, prefix="optimizer.params.")
