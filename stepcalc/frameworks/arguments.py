"""A framework's arguments as users have them: with defaults, old names and unknown keys."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Mapping

import attrs

from stepcalc._config.unread import find_unread
from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.model.fields import FrozenMap, Where
from stepcalc.planning.origin import Row
from stepcalc.tables import join_truncated

# One setting under the names that different tools give it.
# To ignore the wrong one would be to plan another run.
_SYNONYM_GROUPS = (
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
_SYNONYMS = {name: group for group in _SYNONYM_GROUPS for name in group}
WORLD_SIZE_NAMES = _SYNONYMS["world_size"]
_TYPO_SIMILARITY = 0.85


@attrs.frozen
class Option:
    """An argument that can move a count, an event or a learning rate.

    Attributes:
        default: Its value when it is not given.
        check: `check(value, where)` returns the value in a hashable, standard form, or raises a
            ConfigError that starts with `where`.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> kit.Option(32, kit.at_least(1)).default
        32
    """

    default: object
    check: Callable[[object, Where], object]


@attrs.frozen
class Unsupported:
    """An argument that stepcalc cannot predict, unless it has one of a few harmless values.

    Attributes:
        reason: Why not, and what to do instead, with no full stop.
        harmless: The values that change nothing, besides None.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> kit.Unsupported("the end depends on a metric", harmless=(False,)).harmless
        (False,)
    """

    reason: str
    harmless: Sequence[object] = ()


@attrs.frozen
class Arguments(Mapping[str, Any]):
    """Checked arguments with their defaults filled in, as a mapping from today's names.

    Attributes:
        group: What messages call them, such as "args" or "trainer".
        checked: The value of every option.
        given: For each option that the user gave, the name that they wrote.
        ignored: The keys that were given and are not read.
        unread: Those of them, dotted where nested, that are unknown and sound as if they changed
            the run. Report them with `checks.unread_settings`.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> spec = kit.ArgumentSpec(options={"epochs": kit.Option(1, kit.at_least(0))})
        >>> spec.read({"verbose": 2})["epochs"]
        1
    """

    group: str
    checked: Mapping[str, object]
    given: Mapping[str, str]
    ignored: Sequence[str] = attrs.field(eq=False)
    unread: Sequence[str] = attrs.field(default=(), eq=False)

    def __getitem__(self, name: str) -> Any:
        return self.checked[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.checked)

    def __len__(self) -> int:
        return len(self.checked)

    def spelling(self, name: str) -> str:
        """Look up how the user wrote an option, for a message or a fix.

        Args:
            name: The option's name today.

        Returns:
            The old name, if the user gave that, and otherwise `name`.
        """
        return self.given.get(name, name)

    def written(self) -> dict[str, object]:
        """Return what the user gave, as plain values that can be read again."""
        return {spelling: self.checked[name] for name, spelling in self.given.items()}

    def rows(self, *defaults: str) -> Iterator[Row]:
        """List the arguments for `explain()`.

        Args:
            *defaults: The options to show even if they were not given.

        Returns:
            A row for each value, and one for the ignored keys.
        """
        for name, value in self.checked.items():
            if name in self.given or name in defaults:
                yield f"{self.group}.{name}", f"{value!r} ({self._source(name)})"
        if self.ignored:
            yield f"ignored in {self.group}", join_truncated(self.ignored)

    def _source(self, name: str) -> str:
        if name not in self.given:
            return "default"
        if self.given[name] == name:
            return "given"
        return f"given as {self.given[name]}"


@attrs.frozen(kw_only=True)
class ArgumentSpec:
    """The one table of a framework's arguments, for its function, its files and its live objects.

    Attributes:
        options: The arguments that are modelled.
        group: What messages call them.
        renamed: Old names, each with the option that it means today.
        ignored: Real arguments that move nothing.
        unsupported: Real arguments that cannot be predicted.
        elsewhere: Arguments that are modelled outside this group, each with how it is written
            there.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> spec = kit.ArgumentSpec(
        ...     options={"epochs": kit.Option(1, kit.at_least(0))}, renamed={"nb_epoch": "epochs"}
        ... )
        >>> dict(spec.read({"nb_epoch": 5}))
        {'epochs': 5}
    """

    options: Mapping[str, Option]
    group: str = "args"
    renamed: Mapping[str, str] = FrozenMap()
    ignored: Collection[str] = ()
    unsupported: Mapping[str, Unsupported] = FrozenMap()
    elsewhere: Mapping[str, str] = FrozenMap()

    def read(self, given: object) -> Arguments:
        """Check a user's arguments.

        An unknown key is an error if it looks like a typo, or is another tool's name for an
        option. Any other is ignored, and listed by `explain()`.

        Args:
            given: A mapping. None, for the mapping or in it, means "not given".

        Returns:
            The arguments, with their defaults filled in.
        """
        mapping = self._as_mapping(given)
        self._validate_supported(mapping)
        values = {name: option.default for name, option in self.options.items()}
        spellings: dict[str, str] = {}
        unknown = {}
        for key, raw in mapping.items():
            name = self.renamed.get(key, key)
            if name not in self.options:
                if key not in self.unsupported:
                    unknown[str(key)] = raw
            elif raw is not None:
                value = self.options[name].check(raw, Where(self.group, key, raw))
                if name in spellings and value != values[name]:
                    raise ConfigError(
                        f"{Where(self.group, key, value)}: {spellings[name]} says otherwise; "
                        f"keep only {name}."
                    )
                values[name] = value
                spellings[name] = key
        for key, raw in unknown.items():
            self._validate_no_typo(key, raw, spellings)
        ignored = tuple(key for key, raw in unknown.items() if raw is not None)
        unread = find_unread({key: raw for key, raw in unknown.items() if key not in self.ignored})
        return Arguments(
            group=self.group,
            checked=FrozenMap(values),
            given=FrozenMap(spellings),
            ignored=ignored,
            unread=tuple(unread),
        )

    def override(self, old: Arguments, changes: object) -> Arguments:
        """Change some arguments, as a resume does.

        Args:
            old: What `read` returned.
            changes: A mapping of new values. None brings back a default.

        Returns:
            The old arguments with those changes.
        """
        mapping = self._as_mapping(changes)
        self.read(mapping)  # on their own first, or a kept argument would excuse a typo for it
        changed = {self.renamed.get(key, key) for key in mapping}
        kept = {old.spelling(name): old[name] for name in old.given if name not in changed}
        new = self.read({**kept, **mapping})
        still_unread = [key for key in old.unread if key.partition(".")[0] not in mapping]
        return attrs.evolve(new, unread=(*still_unread, *new.unread))

    def _as_mapping(self, given: object) -> Mapping[str, object]:
        if given is None:
            return {}
        if not isinstance(given, Mapping):
            raise ConfigError(
                f"{self.group}={short_repr(given)}: that is not a mapping; "
                "give the arguments as {'name': value}."
            )
        return given

    def _validate_supported(self, given: Mapping[str, object]) -> None:
        for key, unsupported in self.unsupported.items():
            value = given.get(key)
            if value is not None and value not in unsupported.harmless:
                raise NotModelled(f"{Where(self.group, key, value)}: {unsupported.reason}.")

    def _validate_no_typo(self, key: str, value: object, given: Collection[str]) -> None:
        if key in self.ignored:
            return
        suggestions = []
        synonyms = _SYNONYMS.get(key, (key,))
        if value is not None and not any(name in given for name in synonyms):
            hints = {**self.elsewhere, **{name: repr(name) for name in self.options}}
            suggestions += [hints[name] for name in synonyms if name in hints]
        typo_for = likely_typo(key, [*self.options, *self.renamed])
        if typo_for:
            suggestions.append(repr(typo_for))
        if suggestions:
            raise ConfigError(
                f"{Where(self.group, key, value)}: there is no such argument; "
                f"did you mean {suggestions[0]}?"
            )


def likely_typo(key: str, known: Sequence[str]) -> str | None:
    """The known name that this key is probably a typo for, if any."""
    near = difflib.get_close_matches(key.lower(), known, n=1, cutoff=_TYPO_SIMILARITY)
    return near[0] if near else None


def world_size_keyword(given: object, in_force: int | None) -> dict[str, str]:
    """The `elsewhere` of a function with a `world_size` keyword.

    The arguments may repeat the number that is in force, but not contradict it.
    """
    if in_force is None or not isinstance(given, Mapping):
        return {}
    if all(given.get(name) in (None, in_force) for name in WORLD_SIZE_NAMES):
        return {}
    return {"world_size": "the keyword world_size=, beside args="}


def global_batch_note(samples_per_batch: int, old_accumulation: int, new_accumulation: int) -> str:
    """The note of a fix that changes the accumulation."""
    old = samples_per_batch * old_accumulation
    new = samples_per_batch * new_accumulation
    return f"which changes the global batch from {old:,} to {new:,}"
