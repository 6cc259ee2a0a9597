"""Every argument of an Accelerate loop: modelled, known to move nothing, or refused."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sized

import attrs

from stepcalc.errors import ConfigError, choices
from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks._hf.schedulers import (
    SCHEDULER_KEYWORDS,
    check_scheduler_kwargs,
    check_scheduler_type,
    is_scheduler_name,
)
from stepcalc.frameworks.arguments import WORLD_SIZE_NAMES, world_size_keyword
from stepcalc.frameworks.kit import Arguments, ArgumentSpec, Option, Unsupported, Where, at_least
from stepcalc.model.fields import FrozenMap, check_bool, check_float, name

PLUGIN = "gradient_accumulation_plugin"

_check_accumulation = at_least(1, "use 1 for no accumulation")


@attrs.frozen(kw_only=True)
class Section:
    """A dataclass that the Accelerator takes. Its fields may also be given flat.

    Attributes:
        options: The fields that are modelled.
        ignored: The fields that move nothing.
    """

    options: Mapping[str, Option]
    ignored: Collection[str]

    def check(self, value: object, where: Where) -> FrozenMap[str, object]:
        """The modelled fields of a live object or a mapping, with their defaults filled in."""
        known = [*self.options, *self.ignored]
        if isinstance(value, Mapping):
            fields = dict(value)
        elif dataclasses.is_dataclass(value) and hasattr(value, known[0]):
            fields = {field: getattr(value, field, None) for field in known}
        else:
            raise ConfigError(f"{where}: give Accelerate's own object, or a mapping of its fields.")
        for field in fields:
            if field not in known:
                raise ConfigError(f"{where}: it has no field {field!r}; {choices(field, known)}")
        spec = ArgumentSpec(group=where.field, options=self.options, ignored=self.ignored)
        return FrozenMap(spec.read(fields))


SECTIONS = {
    PLUGIN: Section(
        options={
            "num_steps": Option(1, _check_accumulation),
            "sync_with_dataloader": Option(True, check_bool),
        },
        # adjust_scheduler moves only `_step_count`, which get_scheduler's schedules never read.
        ignored=("adjust_scheduler", "sync_each_batch"),
    ),
    "dataloader_config": Section(
        options={
            "split_batches": Option(False, check_bool),
            "even_batches": Option(True, check_bool),
            "dispatch_batches": Option(None, check_bool),
        },
        ignored=("use_seedable_sampler", "data_seed", "non_blocking", "use_stateful_dataloader"),
    ),
    "project_config": Section(
        options={
            "automatic_checkpoint_naming": Option(False, check_bool),
            "total_limit": Option(None, at_least(1)),
        },
        ignored=("project_dir", "logging_dir", "iteration", "save_on_each_node"),
    ),
}

# A scheduler's own keywords, such as num_cycles, may be given flat too.
FLAT_SCHEDULER_KEYWORDS = sorted(set().union(*SCHEDULER_KEYWORDS.values()))


def _check_scheduler_keyword(value: object, where: Where) -> object:
    """The scheduler that takes the keyword checks its range."""
    if isinstance(value, str):
        return name(value, where)
    return check_float(value, where)


def _check_checkpointing_steps(value: object, where: Where) -> int | str:
    """The `no_trainer` scripts hold it as text, which is a number or "epoch"."""
    if not isinstance(value, str):
        return at_least(1)(value, where)
    if value.isdecimal():
        return at_least(1)(int(value), where)
    if value != "epoch":
        raise ConfigError(f"{where}: give 'epoch' or a number of updates.")
    return value


def _build_options() -> dict[str, Option]:
    options = {
        "batch_size": Option(1, at_least(1)),
        "drop_last": Option(False, check_bool),
        "num_workers": Option(0, at_least(0)),
        "num_epochs": Option(1, at_least(0)),
        ACCUMULATION: Option(1, _check_accumulation),
        "step_scheduler_with_optimizer": Option(True, check_bool),
        "device_placement": Option(True, check_bool),
        "mixed_precision": Option(None, lambda value, where: str(value)),
        "learning_rate": Option(None, check_float),
        "lr_scheduler_type": Option("linear", check_scheduler_type),
        "lr_scheduler_kwargs": Option(FrozenMap(), check_scheduler_kwargs),
        "num_warmup_steps": Option(0, at_least(0)),
        "num_training_steps": Option(None, at_least(0)),
        # The rest belong to the example scripts.
        "max_train_steps": Option(None, at_least(1, "leave it out to run for num_epochs")),
        "max_train_samples": Option(None, at_least(0)),
        "checkpointing_steps": Option(None, _check_checkpointing_steps),
        "checkpoints_total_limit": Option(None, at_least(1)),
        "resume_from_checkpoint": Option(False, lambda value, where: bool(value)),
        "scale_lr": Option(False, check_bool),
        "lr_num_cycles": Option(1, check_float),
        "lr_power": Option(1, check_float),
    }
    for key, section in SECTIONS.items():
        options[key] = Option(None, section.check)
        options.update(section.options)
    for keyword in FLAT_SCHEDULER_KEYWORDS:
        options[keyword] = Option(None, _check_scheduler_keyword)
    return options


_IGNORED = (
    # Accelerator
    "cpu", "fsdp_plugin", "rng_types", "log_with", "kwargs_handlers", "dynamo_backend",
    "dynamo_plugin",
    # DataLoader
    "shuffle", "collate_fn", "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context",
    "generator", "prefetch_factor", "persistent_workers", "pin_memory_device", "in_order",
    # The example scripts
    "per_device_eval_batch_size", "eval_batch_size", "eval_accumulation_steps",
    "sample_batch_size", "max_eval_samples", "ddpm_num_steps",
)  # fmt: skip

_DEEPSPEED = Unsupported(
    "DeepSpeed's config can replace the accumulation, the batch size and the scheduler; "
    "leave it out, and give the values that are in force",
    harmless=(False,),
)
_PARALLELISM = Unsupported("leave it out, and give the data-parallel size as world_size")
_LOADER = Unsupported("a loader is not read; leave it out, and give its batch_size and drop_last")

SPEC = ArgumentSpec(
    options=_build_options(),
    renamed={
        "scheduler_specific_kwargs": "lr_scheduler_kwargs",
        # As the example scripts of Accelerate, Diffusers and transformers spell them.
        "per_device_train_batch_size": "batch_size",
        "train_batch_size": "batch_size",
        "dataloader_num_workers": "num_workers",
        "num_train_epochs": "num_epochs",
        "lr": "learning_rate",
        "lr_scheduler": "lr_scheduler_type",
        "lr_warmup_steps": "num_warmup_steps",
    },
    ignored=(*_IGNORED, *(field for section in SECTIONS.values() for field in section.ignored)),
    unsupported={
        "max_steps": Unsupported(
            "where it stops depends on your loop; give max_train_steps for a limit in updates",
            harmless=(-1,),
        ),
        "deepspeed": _DEEPSPEED,
        "deepspeed_config": _DEEPSPEED,
        "deepspeed_plugin": _DEEPSPEED,
        "deepspeed_plugins": _DEEPSPEED,
        "megatron_lm_plugin": Unsupported(
            "Megatron-LM runs a loop of its own; describe it with a Run"
        ),
        "parallelism_config": _PARALLELISM,
        "torch_tp_plugin": _PARALLELISM,
        "sampler": Unsupported("leave it out, and give the sampler's length as dataset_size"),
        "batch_sampler": Unsupported(
            "leave it out, and give its batch_size and drop_last, and its samples as dataset_size"
        ),
        "dataloader": _LOADER,
        "train_dataloader": _LOADER,
        "last_epoch": Unsupported(
            "a scheduler that starts part-way is not modelled; leave it out", harmless=(-1,)
        ),
    },
)


def read_arguments(args: object, *, dataset_size: int, world_size: int, sized: bool) -> Arguments:
    """Check the user's arguments, and that the live objects among them agree with the rest."""
    if not isinstance(args, Mapping):
        return SPEC.read(args)
    mapping = dict(args)
    if _length(mapping.get("sampler")) == dataset_size:
        del mapping["sampler"]
    elif mapping.get("sampler") is None:
        _validate_dataset(mapping.get("dataset"), dataset_size, sized=sized)

    for key in WORLD_SIZE_NAMES:
        if mapping.get(key) == world_size:
            del mapping[key]
    spec = attrs.evolve(SPEC, elsewhere=world_size_keyword(mapping, world_size))
    if is_scheduler_name(mapping.get("name")):  # any other name is the run's own
        spec = attrs.evolve(spec, renamed={**spec.renamed, "name": "lr_scheduler_type"})
    arguments = spec.read(mapping)
    _validate_optimizer(mapping.get("optimizer"), arguments)
    return arguments


def _length(data: object) -> int | None:
    """The length of a live dataset or sampler. None for its name, or its section of a config."""
    if isinstance(data, Sized) and not isinstance(data, (str, Mapping)):
        return len(data)
    return None


def _validate_dataset(dataset: object, dataset_size: int, *, sized: bool) -> None:
    class_names = [base.__name__ for base in type(dataset).__mro__]
    if "IterableDataset" in class_names:
        if sized:
            raise ConfigError("args(dataset=...): that is an IterableDataset; use sized=False.")
        return
    length = _length(dataset)
    if "Dataset" in class_names and length not in (None, dataset_size):
        raise ConfigError(
            f"dataset_size={dataset_size}: the dataset in args has {length:,} samples; "
            f"use dataset_size={length}."
        )


def _validate_optimizer(optimizer: object, args: Arguments) -> None:
    groups = getattr(optimizer, "param_groups", None)
    if not groups or args["learning_rate"] is None or args["scale_lr"]:
        return
    lrs = [float(group.get("initial_lr", group["lr"])) for group in groups]
    if args["learning_rate"] not in lrs:
        key = args.spelling("learning_rate")
        raise ConfigError(
            f"{Where('args', key, args['learning_rate'])}: the optimizer has {lrs[0]}; "
            f"use {key}={lrs[0]}."
        )
