"""The arguments that hold more arguments: the configs of Accelerate, parallelism and DeepSpeed."""

from __future__ import annotations

from collections.abc import Mapping

from stepcalc.errors import NotModelled
from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks.kit import ArgumentSpec, Option, Unsupported, Where
from stepcalc.frameworks.transformers._deepspeed import check_deepspeed
from stepcalc.frameworks.transformers._ignored import SECTION_FIELDS
from stepcalc.frameworks.transformers._values import to_plain
from stepcalc.model.fields import FrozenMap, check_int

LOADER_REASON = "only the default way of sharing batches among the devices is modelled"
_MODEL_PARALLEL_SIZES = (
    "tensor_parallel_size", "context_parallel_size", "sequence_parallel_size",
    "ulysses_sequence_parallel_size", "pipeline_parallel_size", "tensor_model_parallel_size",
    "pipeline_model_parallel_size", "tp_size", "cp_size", "sp_size", "autotp_size",
)  # fmt: skip
_MODEL_PARALLEL = Unsupported(
    "those devices share their batches; leave it out, and count only the data-parallel devices",
    harmless=(0, 1),
)

# Some releases and wrappers have these beside the other arguments, and some in a section.
UNSUPPORTED_ANYWHERE = {
    **dict.fromkeys(_MODEL_PARALLEL_SIZES, _MODEL_PARALLEL),
    "num_steps": Unsupported(f"give it as {ACCUMULATION}", harmless=(1,)),
    "dispatch_batches": Unsupported(LOADER_REASON),
    "split_batches": Unsupported(LOADER_REASON, harmless=(False,)),
    "even_batches": Unsupported(LOADER_REASON, harmless=(True,)),
}

SECTIONS = ("accelerator_config", "parallelism_config", "gradient_accumulation_kwargs")
SEEDABLE = "use_seedable_sampler"
DATA_PARALLEL_SIZES = ("dp_replicate_size", "dp_shard_size")
KNOWN_SECTION_KEYS = SECTION_FIELDS.union(
    UNSUPPORTED_ANYWHERE, SECTIONS, DATA_PARALLEL_SIZES, [SEEDABLE]
)


def read_section(value: object, where: Where) -> dict[str, object]:
    """A section's contents. What cannot be predicted is refused, in an inner section too."""
    section = to_plain(value)
    if section is None:
        return {}
    if not isinstance(section, Mapping):
        if not hasattr(section, "__dict__"):
            raise NotModelled(
                f"{where}: that may change the batches; give its contents as a mapping."
            )
        section = vars(section)
    _validate_supported(section, where.field)
    inner = section.get("gradient_accumulation_kwargs")
    if isinstance(inner, Mapping):
        _validate_supported(inner, "gradient_accumulation_kwargs")
    return dict(section)


def _validate_supported(section: Mapping[str, object], group: str) -> None:
    spec = ArgumentSpec(options={}, group=group, unsupported=UNSUPPORTED_ANYWHERE)
    spec.read({key: to_plain(section.get(key)) for key in UNSUPPORTED_ANYWHERE})


def data_parallel_size(args: Mapping[str, object]) -> int | None:
    """The processes that parallelism_config lays out, or None if it leaves that to the launcher."""
    value = args.get("parallelism_config")
    section = read_section(value, Where("args", "parallelism_config", value))
    processes = 1
    for key in DATA_PARALLEL_SIZES:
        size = to_plain(section.get(key))
        if size is not None:
            processes *= check_int(size, Where("parallelism_config", key, size))
    return processes if processes > 1 else None


def _check_accelerator_config(value: object, where: Where) -> FrozenMap[str, bool]:
    """The one setting that is modelled."""
    is_seedable = read_section(value, where).get(SEEDABLE, True)
    return FrozenMap({SEEDABLE: bool(is_seedable)})


SECTION_OPTIONS = {
    "accelerator_config": Option(FrozenMap({SEEDABLE: True}), _check_accelerator_config),
    "deepspeed": Option(False, check_deepspeed),
}
