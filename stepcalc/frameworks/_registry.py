"""The frameworks whose files stepcalc reads. Each is imported only when it is needed."""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Collection, Iterator
from typing import NamedTuple

from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.frameworks.kit import Framework

ENTRY_POINT_GROUP = "stepcalc.frameworks"


class _Entry(NamedTuple):
    target: str  # "module", whose FRAMEWORK describes it, or "module:attribute"
    key_pattern: str = ""  # it is imported only for a file with such a top-level key; "" is any
    program_pattern: str = "(?!)"  # or for a command that starts so, as "trl sft" does
    trainers: Collection[str] = ()  # other names that --framework takes for it, such as "rloo"
    is_fallback: bool = False  # it is never CERTAIN, so it is not asked if another one is


# A test holds this to every key that the Trainer is detected by.
_TRAINER_KEYS = (
    r"^(per|gradient|num|max|dataloader|learning|warmup|log|eval|save|load|metric|ignore|train)"
    r"[a-z]*[-_]|^(lr.scheduler.|fp16|deepspeed|accelerator.config)|streaming$"
)

_TRL_KEYS = (
    r"^(num.(gen|iter)|steps.per.gen|generation.batch|max.(completion.)?length|beta$|loss.|reward"
    r"|(use.)?vllm|packing|dataset.text|eval.packing|(assistant|completion).only|desirable|center"
    r"|scale.rew|epsilon|mask.trunc|log.compl|importance|top.entropy|num.compl|max.tool|normalize)"
)

_BUILT_IN = {
    "axolotl": _Entry(
        "stepcalc.frameworks.axolotl",
        r"^(base_model|num_epochs|lr_scheduler$|datasets|sequence_len|sample_packing|val_set_size"
        r"|pretraining_dataset|(evals|saves)_per_epoch|dataset_prepared_path)",
        r"axolotl",
    ),
    "deepspeed": _Entry(
        "stepcalc.frameworks.deepspeed",
        r"^(zero_optimization|train_(micro_)?batch_size|steps_per_print|wall_clock_breakdown)",
    ),
    "keras": _Entry("stepcalc.frameworks.keras", r"^epochs$"),
    "lightning": _Entry(
        "stepcalc.frameworks.lightning", r"^(trainer|fit|seed_everything)\b", r"\S+ fit\b"
    ),
    "llamafactory": _Entry(
        "stepcalc.frameworks._llamafactory",
        r"^(stage|finetuning.type|cutoff.len|template)$",
        r"llamafactory|lmf ",
    ),
    "megatron": _Entry(
        "stepcalc.frameworks.megatron",
        r"^(train.(iters|samples|tokens)|lr.decay.style|(tensor|pipeline).model.parallel.size)$",
        r"pretrain_",
    ),
    "torchtitan": _Entry("stepcalc.frameworks.torchtitan", r"^training\b", r"torchtitan\."),
    "transformers": _Entry("stepcalc.frameworks.transformers", _TRAINER_KEYS, is_fallback=True),
    "trl": _Entry(
        "stepcalc.frameworks.trl",
        _TRL_KEYS,
        r"trl\b",
        trainers=("sft", "dpo", "kto", "reward", "grpo", "rloo"),
    ),
}


def load_framework(name: str) -> Framework:
    """Import one framework, by the name that `--framework` takes."""
    entry = _by_any_name(_BUILT_IN).get(name) or _entries().get(name)
    if entry is None:
        raise ConfigError(
            f"--framework {short_repr(name)}: that is not a known framework; "
            f"{choices(name, _by_any_name(_entries()))}"
        )
    return _load(name, entry)


def candidates(keys: Collection[str], *, fallbacks: bool) -> Iterator[tuple[str, Framework]]:
    """The frameworks that might read a file with these top-level keys, with their names."""
    for name, entry in _entries().items():
        pattern = re.compile(entry.key_pattern)
        if (fallbacks or not entry.is_fallback) and any(pattern.search(key) for key in keys):
            yield name, _load(name, entry)


def program_candidates(command: str) -> Iterator[Framework]:
    """The frameworks whose own program this command might run."""
    for name, entry in _entries().items():
        if re.match(entry.program_pattern, command):
            yield _load(name, entry)


def framework_names() -> list[str]:
    return list(_entries())


def _by_any_name(entries: dict[str, _Entry]) -> dict[str, _Entry]:
    trainers = {trainer: entry for entry in entries.values() for trainer in entry.trainers}
    return {**entries, **trainers}


def _entries() -> dict[str, _Entry]:
    """The built-in frameworks and those that installed packages add. A built-in one stays."""
    if not _may_have_plug_ins():
        return _BUILT_IN
    from importlib import metadata

    if sys.version_info >= (3, 10):
        plug_ins = metadata.entry_points(group=ENTRY_POINT_GROUP)
    else:
        plug_ins = metadata.entry_points().get(ENTRY_POINT_GROUP, ())
    entries = dict(_BUILT_IN)
    for plug_in in plug_ins:
        entries.setdefault(plug_in.name, _Entry(plug_in.value, program_pattern=""))
    return entries


def _may_have_plug_ins() -> bool:
    """A quick look, since importing importlib.metadata takes longer than planning a file."""
    if "importlib.metadata" in sys.modules:
        return True
    for folder in filter(os.path.isdir, (entry or "." for entry in sys.path)):
        names = os.listdir(folder) if os.access(folder, os.R_OK) else []
        for path in (
            f"{folder}/{name}/entry_points.txt" for name in names if name.endswith("-info")
        ):
            if os.access(path, os.R_OK):
                with open(path, "rb") as file:
                    if ENTRY_POINT_GROUP.encode() in file.read():
                        return True
    return False


def _load(name: str, entry: _Entry) -> Framework:
    module_name, _, attribute = entry.target.partition(":")
    try:
        module = importlib.import_module(module_name.strip())
        framework = getattr(module, attribute.strip() or "FRAMEWORK")
    except Exception as error:  # another package's code may raise anything
        raise ConfigError(
            f"the framework {name!r} cannot be loaded from {entry.target} ({error!r}); repair or "
            "uninstall its package, or name the file's own framework with --framework."
        ) from error
    if not isinstance(framework, Framework):
        raise ConfigError(
            f"the framework {name!r} points to {short_repr(framework)}; "
            "its entry point must name a stepcalc.frameworks.kit.Framework."
        )
    return framework
