"""A live TrainingArguments, read as the Trainer reads it.

Its `__post_init__` ran when it was built, so some attributes do nothing if they are set later.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping

import attrs

from stepcalc.errors import ConfigError
from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks.kit import ArgumentSpec, Fix, Where, build_finding
from stepcalc.frameworks.transformers._arguments import (
    BATCH,
    OPTIONS,
    RENAMED,
    SAMPLING,
    STREAMING_SWITCHES,
)
from stepcalc.frameworks.transformers._sections import SECTIONS
from stepcalc.frameworks.transformers._settings import DEFAULT_INTERVAL
from stepcalc.frameworks.transformers._values import to_plain
from stepcalc.frameworks.transformers._versions import VersionBehavior, parse_release
from stepcalc.planning.findings import Finding

_WRAPPER_OPTIONS = (*STREAMING_SWITCHES, "disable_shuffling")  # no release has them as fields
_DERIVING_METHODS = ("train_batch_size", "get_warmup_steps")  # the Trainer counts through these

# What to set in place of an argument that the object's release does not have.
_COUNTERPARTS = {
    "warmup_ratio": "warmup_steps",
    "evaluation_strategy": "eval_strategy",
    "eval_strategy": "evaluation_strategy",
    "per_gpu_train_batch_size": BATCH,
    "group_by_length": SAMPLING,
    SAMPLING: "group_by_length",
}


@attrs.frozen(kw_only=True, repr=False)
class LiveArguments:
    """What a live object holds.

    Attributes:
        arguments: Those that the Trainer reads, where they differ from the defaults.
        other_attributes: The rest, with the fields of a subclass.
        unread: What a subclass has added or replaced, and that may change the run.
        findings: The attributes that were set in vain.
    """

    arguments: dict[str, object]
    other_attributes: dict[str, object]
    unread: list[str]
    findings: list[Finding]


def is_live(args: object) -> bool:
    """Whether this is a TrainingArguments object."""
    return not isinstance(args, Mapping) and hasattr(args, ACCUMULATION)


def live_version(args: object) -> str | None:
    """The release that a live object comes from. Its package is loaded already."""
    if _upstream_class(args) is None:
        return None
    return str(sys.modules["transformers"].__version__)


def read_live(args: object, spec: ArgumentSpec) -> LiveArguments:
    known_keys = _known_keys(spec)
    arguments = _changed_arguments(args, spec)
    attributes = getattr(args, "__dict__", {})
    others = {key: value for key, value in attributes.items() if key not in known_keys}
    upstream = _upstream_class(args)
    if upstream is None:  # a stand-in, such as a Namespace, from which the real one is built
        return LiveArguments(arguments=arguments, other_attributes=others, unread=[], findings=[])

    unread = list(_overridden_methods(args))
    findings = []
    for key in _foreign_options(arguments, upstream):
        value = arguments.pop(key)
        if _was_copied(args, key, value):
            continue
        if key in _fields(type(args)):  # the subclass's own, which its script may act on
            unread.append(key)
        else:
            findings.append(_report_dead_attribute(key, value))
    for key in _set_too_late(args, arguments):
        value = arguments.pop(key)
        if not _was_copied(args, key, value):
            findings.append(_report_late_attribute(key))
    findings += _settle_eval_steps(args, arguments)
    return LiveArguments(
        arguments=arguments, other_attributes=others, unread=unread, findings=findings
    )


def _upstream_class(args: object) -> type | None:
    for base in type(args).__mro__:
        if base.__module__.startswith("transformers."):
            return base
    return None


def _fields(dataclass: type) -> Mapping[str, object]:
    return getattr(dataclass, "__dataclass_fields__", {})


def _known_keys(spec: ArgumentSpec) -> tuple[str, ...]:
    return (*spec.options, *spec.renamed, *spec.unsupported, *SECTIONS)


def _changed_arguments(args: object, spec: ArgumentSpec) -> dict[str, object]:
    """What differs from the defaults, since the object does not remember what was given."""
    found = {}
    for key in _known_keys(spec):
        value = getattr(args, key, None)
        is_default = key in spec.options and to_plain(value) == spec.options[key].default
        if value is not None and not is_default:
            found[key] = value
    plugin = getattr(args, "deepspeed_plugin", None)
    if plugin is not None:  # it holds the file's contents, or what `accelerate launch` set up
        found["deepspeed"] = plugin.deepspeed_config
    return found


def _overridden_methods(args: object) -> Iterator[str]:
    upstream = _upstream_class(args)
    for method in _DERIVING_METHODS:
        if getattr(type(args), method, None) is not getattr(upstream, method, None):
            yield f"{type(args).__name__}.{method}"


def _foreign_options(arguments: Mapping[str, object], upstream: type) -> list[str]:
    """The arguments that are other releases', and so mere attributes to this one."""
    options = [key for key in arguments if key in OPTIONS or key in RENAMED]
    return [key for key in options if key not in _fields(upstream) and key not in _WRAPPER_OPTIONS]


def _set_too_late(args: object, arguments: Mapping[str, object]) -> list[str]:
    """The arguments that act only through what `__post_init__` derived from them."""
    release = parse_release(live_version(args))
    acts_at_construction = {
        "evaluation_strategy": "eval_strategy" in _fields(type(args)),
        "warmup_ratio": VersionBehavior.WARMUP_RATIO_WINS in release,
        "deepspeed": getattr(args, "deepspeed_plugin", True) is None,
        "fp16": getattr(args, "mixed_precision", "fp16") != "fp16",
    }
    return [key for key, is_late in acts_at_construction.items() if is_late and key in arguments]


def _was_copied(args: object, key: str, value: object) -> bool:
    """Whether the attribute asks for nothing, or for what the Trainer will do anyway."""
    if not value:
        return True
    in_force = to_plain(getattr(args, _COUNTERPARTS.get(key, ""), None))
    return in_force in (to_plain(value), key)  # group_by_length is the name of a strategy too


def _report_dead_attribute(key: str, value: object) -> Finding:
    message = (
        f"{key}={to_plain(value)!r} was set on the object, "
        "but this release of transformers has no such argument and never reads it."
    )
    note = f"set {_COUNTERPARTS[key]} instead" if key in _COUNTERPARTS else "remove it"
    return build_finding("setting-overridden", message, Fix(note=note))


def _report_late_attribute(key: str) -> Finding:
    message = f"{key} was set after the TrainingArguments were built, and has no effect."
    return build_finding("setting-overridden", message, Fix(note="pass it to the constructor"))


def _settle_eval_steps(args: object, arguments: dict[str, object]) -> list[Finding]:
    """Only the constructor copies logging_steps to an eval_steps that is missing."""
    strategy = arguments.get("eval_strategy", arguments.get("evaluation_strategy"))
    eval_steps = arguments.get("eval_steps")
    if to_plain(strategy) != "steps" or eval_steps:
        return []
    if eval_steps == 0:
        where = Where("args", "eval_steps", eval_steps)
        raise ConfigError(f"{where}: the Trainer divides by it; set eval_steps above 0.")
    arguments["eval_steps"] = DEFAULT_INTERVAL
    logging_steps = getattr(args, "logging_steps", None)
    if logging_steps == DEFAULT_INTERVAL:
        return []
    message = (
        "The evaluation strategy was set after the TrainingArguments were built, so it runs "
        f"every {DEFAULT_INTERVAL} steps and does not follow logging_steps={logging_steps}."
    )
    return [build_finding("setting-overridden", message, Fix(note="set eval_steps too"))]
