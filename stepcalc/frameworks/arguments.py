"""A framework's arguments as users have them: with defaults, old spellings and keys that do not matter."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Mapping

import attrs

from stepcalc.errors import ConfigError, short_repr
from stepcalc.model.fields import FrozenMap, Where
from stepcalc.planning.origin import Row

# One setting under the names that different tools give it. To ignore the wrong one would be to plan another run.
_SYNONYMS = (
    ("batch_size", "per_device_train_batch_size", "micro_batch_size", "train_batch_size"),
    (
        "gradient_accumulation_steps",
        "accumulate_grad_batches",
        "gradient_accumulation",
        "grad_accum",
        "accumulation",
    ),
    ("num_train_epochs", "max_epochs", "num_epochs", "n_epochs", "epochs"),
    ("max_steps", "num_training_steps", "max_train_steps"),
    ("world_size", "devices", "num_devices", "num_processes", "nproc_per_node", "num_gpus", "gpus"),
    ("drop_last", "dataloader_drop_last"),
    ("learning_rate", "lr"),
    ("lr_scheduler_type", "lr_scheduler", "scheduler"),
    ("warmup_steps", "num_warmup_steps", "lr_warmup_steps", "warmup_ratio", "warmup"),
    ("logging_steps", "log_every_n_steps"),
    ("eval_steps", "val_check_interval"),
    ("save_steps", "every_n_train_steps", "every_n_steps"),
    ("save_total_limit", "save_top_k"),
)
_KIN = {name: names for names in _SYNONYMS for name in names}


@attrs.frozen
class Option:
    """An argument that can affect the schedule. `check(value, where)` returns its hashable, standard form."""

    default: Any
    check: Callable[[Any, Any], Any]


@attrs.frozen
class Arguments(Mapping[str, Any]):
    """One group's checked values. `given` maps each that is no default to the name that the user wrote."""

    group: str
    checked: FrozenMap[str, Any]
    given: FrozenMap[str, str]
    ignored: Sequence[str] = attrs.field(eq=False)

    def __getitem__(self, name: str) -> Any:
        return self.checked[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.checked)

    def __len__(self) -> int:
        return len(self.checked)

    def spelling(self, name: str) -> str:
        """The name to use in a message or a fix."""
        return self.given.get(name, name)

    def written(self) -> dict[str, Any]:
        """What the user gave, ready to be overridden and read again."""
        return {spelling: self.checked[name] for name, spelling in self.given.items()}

    def rows(self, *defaults: str) -> Iterator[Row]:
        """For `explain()`: every given value, those of `defaults` that were not given, and the keys ignored."""
        for name, value in self.checked.items():
            if name in self.given or name in defaults:
                source = (
                    "default"
                    if name not in self.given
                    else "given"
                    if self.given[name] == name
                    else f"given as {self.given[name]}"
                )
                yield f"{self.group}.{name}", f"{value!r} ({source})"
        if self.ignored:
            yield f"ignored in {self.group}", join_truncated(self.ignored)


def read(
    group: str,
    given: object,
    options: Mapping[str, Option],
    *,
    renamed: Mapping[str, str] = FrozenMap(),
    elsewhere: Mapping[str, str] = FrozenMap(),
    harmless: Collection[str] = (),
) -> Arguments:
    """Check a mapping against the options. None, for the mapping or in it, means not given.

    `renamed` maps old spellings to today's, and `elsewhere` maps what is modelled outside this group to
    how it is written there. Any other unknown key is ignored, unless it is a near miss of an option or
    another tool's name for one of these; `harmless` lists the framework's real arguments that look so.
    """
    if given is not None and not isinstance(given, Mapping):
        raise ConfigError(
            f"{group}={short_repr(given)}: that is not a mapping; give the arguments as {{'name': value}}."
        )
    values = {name: option.default for name, option in options.items()}
    spellings: dict[str, str] = {}
    unknown = {}
    for key, value in (given or {}).items():
        name = renamed.get(key, key)
        if name not in options:
            unknown[str(key)] = value
        elif value is not None:
            value = options[name].check(value, Where(group, key, value))
            if name in spellings and value != values[name]:
                raise ConfigError(
                    f"{Where(group, key, value)}: {spellings[name]} says otherwise; keep only {name}."
                )
            values[name], spellings[name] = value, key
    hints = {**elsewhere, **{name: repr(name) for name in options}}
    for key, value in unknown.items():
        kin = _KIN.get(key, (key,))
        is_moot = value is None or any(name in spellings for name in kin)
        meant = [] if is_moot else [hints[name] for name in kin if name in hints]
        meant += map(
            repr, difflib.get_close_matches(key.lower(), [*options, *renamed], n=1, cutoff=0.85)
        )
        if meant and key not in harmless:
            raise ConfigError(
                f"{Where(group, key, value)}: there is no such argument; did you mean {meant[0]}?"
            )
    ignored = tuple(key for key, value in unknown.items() if value is not None)
    return Arguments(group, FrozenMap(values), FrozenMap(spellings), ignored)


def world_size_keyword(given: object, in_force: int | None) -> dict[str, str]:
    """The `elsewhere` of a function with a `world_size` keyword. A group may repeat the number that is in force."""
    said = [given.get(name) for name in _KIN["world_size"]] if isinstance(given, Mapping) else []
    differs = in_force is not None and any(each not in (None, in_force) for each in said)
    return {"world_size": "the keyword world_size=, beside args="} if differs else {}


def resizing(width: int, old: int, new: int) -> str:
    """What a fix must add if it changes the accumulation of batches of `width` samples."""
    return f"which changes the global batch from {width * old:,} to {width * new:,}"


def join_truncated(names: Sequence[str]) -> str:
    """A user's keys, kept short whatever they are."""
    return ", ".join(name[:100] for name in names[:8]) + (
        f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    )
