"""A config as a tree of mappings: dotted keys, overrides and `${references}`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Dict, Tuple

from stepcalc._config.unknown import validate_known
from stepcalc._config.values import MAX_DEPTH, too_deep
from stepcalc.errors import ConfigError, choices, short_repr

Tree = Dict[str, Any]  # a file may hold anything, and its reader checks each value
Keys = Tuple[str, ...]

_MAX_REFERENCE_CHAIN = 10
_MAX_REFERENCED_TEXT = 200
_REFERENCE = re.compile(r"\$\{ *(?P<dots>\.{0,50})(?P<path>[\w.\[\]-]{1,200}) *\}")
_MISSING = object()


def underscored(key: str) -> str:
    return key.replace("-", "_")


def leaves(value: object, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Each value that is not a mapping, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*keys, key))
    else:
        yield keys, value


def apply_overrides(
    tree: dict[str, object], overrides: Mapping[str, object], settable: Collection[str]
) -> dict[str, object]:
    """Apply `--set` to a file's contents, and then fill in its `${references}`.

    Args:
        tree: The file's contents. They may be changed in place.
        overrides: New values, by dotted key. A number in a key picks an item of a list.
        settable: The dotted keys that may be set even though the file does not have them.

    Returns:
        The changed contents. A key that nothing would read is a ConfigError.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> kit.apply_overrides({"n": 3, "epochs": "${n}"}, {"n": 5}, settable=["epochs"])
        {'n': 5, 'epochs': 5}
    """
    for key, value in overrides.items():
        sections = {*tree, *(_first_key(name) for name in settable)}
        if _first_key(key) not in sections:
            raise ConfigError(
                f"--set {short_repr(key)}: the plan does not depend on that key; "
                f"{choices(key, settable)}"
            )
        put(tree, key, value)
    return {key: _fill_references(tree, value, (key,)) for key, value in tree.items()}


def _first_key(dotted: str) -> str:
    return dotted.partition(".")[0]


def put(tree: Tree, dotted: str, value: object) -> None:
    """Set `a.b.0.c`, making any mappings on the way."""
    keys = dotted.split(".")
    if len(keys) > MAX_DEPTH:
        raise too_deep()
    node: Any = tree
    for depth, key in enumerate(keys, 1):
        index = _index(node, key)
        if index is None:
            raise ConfigError(
                f"{short_repr(dotted)}: {short_repr(node)} has no {short_repr(key)}; check the key."
            )
        if depth == len(keys):
            node[index] = value
        elif isinstance(node, dict) and node.get(key) is None:
            node[key] = {}
        node = node[index]


def _index(node: object, key: str) -> str | int | None:
    """What to subscript a mapping or a list with, or None if the key cannot apply to it."""
    if isinstance(node, dict):
        return key
    if isinstance(node, list) and re.fullmatch(r"[0-9]{1,9}", key) and int(key) < len(node):
        return int(key)
    return None


def undotted(tree: Mapping[str, Any]) -> Tree:
    """With top-level keys such as `trainer.max_epochs` put in their places."""
    nested = {key: value for key, value in tree.items() if "." not in key}
    for key, value in tree.items():
        if "." in key:
            put(nested, key, value)
    return nested


def is_reference(value: object) -> bool:
    """Whether OmegaConf would still have to fill this in, from outside the file."""
    return isinstance(value, str) and ("${" in value or value == "???")


def validate_no_references(section: Tree, needed: Iterable[str], prefix: str = "") -> None:
    for key in needed:
        validate_known(prefix + key, section.get(key))
        if is_reference(section.get(key)):
            raise ConfigError(
                f"{prefix}{key} is {short_repr(section[key])}, which the file does not settle; "
                f"give --set {prefix}{key}=VALUE."
            )


def _fill_references(tree: Tree, value: object, keys: Keys) -> object:
    """Replace each `${a.b}` or `${..b}` that names one value in the file. Others stay as text."""
    if isinstance(value, dict):
        return {key: _fill_references(tree, item, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill_references(tree, item, (*keys, str(i))) for i, item in enumerate(value)]
    target = _follow_references(tree, value, keys)
    # Copies of a large value could multiply without end.
    is_long_text = isinstance(target, str) and len(target) > _MAX_REFERENCED_TEXT
    if target is _MISSING or is_long_text or isinstance(target, (dict, list)):
        return value
    return target


def _follow_references(tree: Tree, value: object, keys: Keys) -> object:
    """The value at the end of a chain of references that starts at `keys`."""
    for _ in range(_MAX_REFERENCE_CHAIN + 1):
        match = _REFERENCE.fullmatch(value) if isinstance(value, str) else None
        if match is None:
            return value
        levels_up = len(match["dots"])
        parent = keys[:-levels_up] if levels_up else ()
        keys = (*parent, *re.findall(r"[\w-]+", match["path"]))
        value = _look_up(tree, keys)
    return _MISSING  # a cycle, or a chain too long to be meant


def _look_up(tree: Tree, keys: Keys) -> object:
    node: Any = tree
    for key in keys:
        index = _index(node, key)
        if index is None or (isinstance(node, dict) and key not in node):
            return _MISSING
        node = node[index]
    return node
