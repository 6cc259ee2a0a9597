"""From what the user passes as `args` to checked arguments, and a report of what is not read."""

from __future__ import annotations

import numbers
import re
from collections.abc import Iterator, Mapping

import attrs

from stepcalc._config.unread import find_unread
from stepcalc.errors import ConfigError, short_repr
from stepcalc.frameworks._hf.recipes import is_world_size_name
from stepcalc.frameworks.kit import (
    Arguments,
    ArgumentSpec,
    Fix,
    Where,
    build_finding,
    checks,
    with_assumptions,
)
from stepcalc.frameworks.transformers._arguments import (
    RENAMED,
    SAMPLING,
    SCHEDULE_OPTIONS,
    SPEC,
    WARMUP_ARGUMENTS,
    build_spec,
)
from stepcalc.frameworks.transformers._live import is_live, read_live
from stepcalc.frameworks.transformers._online import (
    ONLINE_KEYS,
    offline_assumptions,
    validate_class,
    validate_offline,
)
from stepcalc.frameworks.transformers._sections import (
    KNOWN_SECTION_KEYS,
    SECTIONS,
    SEEDABLE,
    data_parallel_size,
    read_section,
)
from stepcalc.frameworks.transformers._values import to_plain
from stepcalc.model.fields import check_int
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan, with_findings

# Each group says one thing in several ways, so on a resume any of them replaces them all.
_ALTERNATIVES = (WARMUP_ARGUMENTS, (SAMPLING, "group_by_length"))

# In a section of its own, or behind a comment, one of these does not reach the Trainer.
_COUNTING_NAMES = frozenset([*SCHEDULE_OPTIONS, *RENAMED, *ONLINE_KEYS]) - {
    "fp16", "deepspeed", "dataloader_num_workers", "metric_for_best_model",
}  # fmt: skip
_LAST_NAME = re.compile(r"(\w{1,100})\W{0,5}$")


@attrs.frozen(kw_only=True, repr=False)
class Inputs:
    """The `args` of one call.

    Attributes:
        arguments: The flat mapping that the table of arguments reads.
        all_settings: The same, with a live object's other attributes.
        replaces_all: Whether a resume forgets the arguments before it, as for a live object.
        launched_world_size: The processes that a live object sees.
        data_parallel_size: The processes that parallelism_config lays out.
        unread: The keys that are not read and may change the run.
        findings: The attributes of a live object that were set in vain.
        assumptions: What was taken on trust about the kind of trainer.
    """

    arguments: Mapping[str, object]
    all_settings: Mapping[str, object]
    replaces_all: bool = False
    launched_world_size: object = None
    data_parallel_size: int | None = None
    unread: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    assumptions: tuple[str, ...] = ()


def read_inputs(args: object) -> Inputs:
    """Take in a mapping or a live TrainingArguments, and refuse an online trainer's."""
    validate_class(args)
    inputs = read_inputs_for(SPEC, args)
    validate_offline(inputs.all_settings)
    return attrs.evolve(inputs, assumptions=tuple(offline_assumptions(inputs.all_settings)))


def read_inputs_for(spec: ArgumentSpec, args: object) -> Inputs:
    """The same for a subclass of TrainingArguments with this table, which may be an online one."""
    if args is None or isinstance(args, Mapping):
        return _read_mapping(args or {}, spec, other_attributes={})
    if not is_live(args):
        raise ConfigError(
            f"args={short_repr(args)}: give a TrainingArguments, "
            "or its arguments as {'name': value}."
        )
    live = read_live(args, spec)
    inputs = _read_mapping(live.arguments, spec, live.other_attributes)
    return attrs.evolve(
        inputs,
        replaces_all=True,
        launched_world_size=getattr(args, "world_size", None),
        unread=(*live.unread, *inputs.unread),
        findings=tuple(live.findings),
    )


def _read_mapping(
    mapping: Mapping[str, object], spec: ArgumentSpec, other_attributes: Mapping[str, object]
) -> Inputs:
    all_settings = {**other_attributes, **mapping}
    arguments = {}
    for key, value in mapping.items():
        if key in spec.unsupported:
            arguments[key] = to_plain(value)
        elif key == "accelerator_config":
            section = read_section(value, Where("args", key, value))
            arguments[key] = None if section.get(SEEDABLE, True) is True else section
        elif key not in SECTIONS:
            arguments[key] = value
    return Inputs(
        arguments=arguments,
        all_settings=all_settings,
        data_parallel_size=data_parallel_size(mapping),
        unread=_find_unread_keys(all_settings, spec),
    )


def _find_unread_keys(settings: Mapping[str, object], spec: ArgumentSpec) -> tuple[str, ...]:
    unknown: dict[str, object] = {}
    for key, value in settings.items():
        if key in SECTIONS:
            section = read_section(value, Where("args", key, value))
            unknown[key] = {
                name: section[name] for name in section if name not in KNOWN_SECTION_KEYS
            }
        elif not is_known(key, spec):
            unknown[str(key)] = value
    return tuple(dict.fromkeys([*find_unread(unknown), *_misplaced_arguments(unknown)]))


def is_known(key: str, spec: ArgumentSpec) -> bool:
    tables = (spec.options, spec.renamed, spec.unsupported, spec.ignored, ONLINE_KEYS, SECTIONS)
    # The number of processes is given apart, and the arguments cannot contradict it unnoticed.
    return any(key in table for table in tables) or is_world_size_name(key)


def _misplaced_arguments(unknown: Mapping[str, object]) -> Iterator[str]:
    """The Trainer's own arguments inside another key, or one level below it."""
    for key, value in unknown.items():
        inner = value if isinstance(value, Mapping) else {}
        candidates = {key: value, **{f"{key}.{name}": item for name, item in inner.items()}}
        for dotted, item in candidates.items():
            last_name = _LAST_NAME.search(dotted[-200:])
            is_set = isinstance(item, (str, numbers.Real)) and bool(item)
            if is_set and last_name and last_name[1] in _COUNTING_NAMES:
                yield dotted


def resolve_world_size(inputs: Inputs, world_size: object, caller: str) -> int | None:
    """The number of processes, from the keyword or else the arguments. None if neither says."""
    laid_out = inputs.data_parallel_size
    if world_size is None:
        world_size = laid_out or inputs.launched_world_size
    if world_size is None:
        return None
    processes = check_int(world_size, Where(caller, "world_size", world_size))
    if laid_out not in (None, processes):
        raise ConfigError(
            f"args.parallelism_config: it lays out {laid_out:,} processes, and Accelerate refuses "
            f"to run that on {processes:,}; make its dp_replicate_size x dp_shard_size match."
        )
    return processes


def read_arguments(
    inputs: Inputs, assumed_world_size: int | None, spec: ArgumentSpec = SPEC
) -> Arguments:
    """`assumed_world_size` is the one in force if none was given, which `args` may not deny."""
    arguments = build_spec(inputs.arguments, assumed_world_size, spec).read(inputs.arguments)
    return attrs.evolve(arguments, unread=())  # `with_report` has them


def override_arguments(
    old: Arguments, inputs: Inputs, assumed_world_size: int | None, spec: ArgumentSpec = SPEC
) -> Arguments:
    """The arguments of a resume. None brings back a default. A live object replaces them all."""
    if inputs.replaces_all:
        return read_arguments(inputs, assumed_world_size, spec)
    changes = dict(inputs.arguments)
    for group in _ALTERNATIVES:
        if any(key in changes for key in group):
            for key in group:
                changes.setdefault(key, None)
    arguments = build_spec(changes, assumed_world_size, spec).override(old, changes)
    return attrs.evolve(arguments, unread=())


def resume_inputs(
    old: Arguments,
    old_world_size: int | None,
    inputs: Inputs,
    world_size: int | None,
    spec: ArgumentSpec = SPEC,
) -> tuple[Arguments, int | None]:
    """The arguments and the processes of a resume, which keeps whatever it does not change."""
    world_size = resolve_world_size(inputs, world_size, "resume")
    if world_size is not None:
        return override_arguments(old, inputs, None, spec), world_size
    return override_arguments(old, inputs, old_world_size or 1, spec), old_world_size


def with_report(plan: Plan, inputs: Inputs, dataset_size: int | None) -> Plan:
    """The plan, with the findings and assumptions that only the raw inputs can give."""
    findings = [
        *checks.unread_settings(inputs.unread),
        *inputs.findings,
        *_check_sample_cap(inputs.all_settings, dataset_size),
    ]
    plan = with_assumptions(plan, inputs.assumptions)
    return with_findings(plan, findings)


def _check_sample_cap(
    settings: Mapping[str, object], dataset_size: int | None
) -> Iterator[Finding]:
    for key, datasets in _capped_datasets(settings).items():
        limit = to_plain(settings.get(key))
        if dataset_size is None or not isinstance(limit, (int, float)):
            continue
        is_exceeded = limit >= 1 and limit * datasets < dataset_size
        if not is_exceeded:
            continue
        cap = int(limit) * datasets
        scope = f" of its {datasets:,} datasets" if datasets > 1 else ""
        message = (
            f"The plan has {dataset_size:,} samples, "
            f"but {key}={int(limit)} leaves at most {cap:,}{scope}."
        )
        fix = Fix(
            note=f"give the samples that are left after the cap, or leave out {key}",
            cli_note=f"give --samples as the count after the cap, or leave out {key}",
        )
        yield build_finding("sample-cap", message, fix)


def _capped_datasets(settings: Mapping[str, object]) -> dict[str, int]:
    """Each key that caps the samples, and the number of datasets that it caps one by one."""
    caps = {"max_train_samples": 1}  # the example scripts'
    # LLaMA-Factory can make more samples than it kept, or load them without the cap.
    cuts_documents = settings.get("stage") == "pt" and settings.get("packing") is not False
    oversamples = settings.get("mix_strategy") == "interleave_over"
    if cuts_documents or oversamples or settings.get("tokenized_path"):
        return caps
    names = settings.get("dataset") or ""
    if not isinstance(names, (list, tuple)):
        names = str(names).split(",")
    return {**caps, "max_samples": len(names)}
