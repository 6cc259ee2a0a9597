"""A config as a tree of mappings: dotted keys, overrides and `${references}`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Dict, Tuple

from stepcalc._config.load import DEEPEST, too_deep
from stepcalc.errors import ConfigError, choices, short_repr

Tree = Dict[str, Any]
Keys = Tuple[str, ...]

_LONGEST_CHAIN = 10
_REFERENCE = re.compile(r"\$\{ *(\.{0,50})([\w.\[\]-]{1,200}) *\}")


def leaves(value: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Each value that is not a mapping, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from leaves(each, (*keys, key))
    else:
        yield keys, value


def overridden(tree: Tree, overrides: Tree, settable: Collection[str]) -> Tree:
    """The tree with its dotted keys changed, and then its references filled in. A key that nothing reads is a slip."""
    for key, value in overrides.items():
        if key.partition(".")[0] not in {*tree, *(name.partition(".")[0] for name in settable)}:
            raise ConfigError(
                f"--set {short_repr(key)}: the plan does not depend on that key; {choices(key, settable)}"
            )
        _put(tree, key, value)
    return _resolved(tree)


def _put(tree: Tree, dotted: str, value: Any) -> None:
    """Set `a.b.0.c`, making any mappings on the way. A number picks an item of a list."""
    keys = dotted.split(".")
    if len(keys) > DEEPEST:
        raise too_deep()
    node: Any = tree
    for depth, key in enumerate(keys, 1):
        slot = _slot(node, key)
        if slot is None:
            raise ConfigError(
                f"{short_repr(dotted)}: {short_repr(node)} has no {short_repr(key)}; check the key."
            )
        if depth == len(keys):
            node[slot] = value
        elif isinstance(node, dict) and node.get(key) is None:
            node[key] = {}
        node = node[slot]


def _slot(node: Any, key: str) -> str | int | None:
    if isinstance(node, list) and re.fullmatch(r"[0-9]{1,9}", key) and int(key) < len(node):
        return int(key)
    return key if isinstance(node, dict) else None


def undotted(tree: Mapping[str, Any]) -> Tree:
    """With top-level keys such as `trainer.max_epochs` put in their places."""
    found = {key: value for key, value in tree.items() if "." not in key}
    for key, value in tree.items():
        if "." in key:
            _put(found, key, value)
    return found


def is_reference(value: object) -> bool:
    """Whether OmegaConf would still have to fill this in, from the environment, another file or the command line."""
    return isinstance(value, str) and ("${" in value or value == "???")


def refuse_references(section: Tree, needed: Iterable[str], prefix: str = "") -> None:
    for key in needed:
        if is_reference(section.get(key)):
            fix = f"give --set {prefix}{key}=VALUE"
            raise ConfigError(
                f"{prefix}{key} is {short_repr(section[key])}, which the file does not settle; {fix}."
            )


def _resolved(tree: Tree) -> Tree:
    """With each `${a.b}` or `${..b}` that names a single value in the file replaced by it. Others stay as text."""

    def visit(value: Any, keys: Keys) -> Any:
        if isinstance(value, dict):
            return {key: visit(each, (*keys, key)) for key, each in value.items()}
        if isinstance(value, list):
            return [visit(each, (*keys, str(i))) for i, each in enumerate(value)]
        return _followed(tree, value, keys)

    return {key: visit(value, (key,)) for key, value in tree.items()}


def _followed(tree: Tree, text: Any, keys: Keys) -> Any:
    value = text
    seen: set[Keys] = set()
    while isinstance(value, str) and (match := _REFERENCE.fullmatch(value)):
        if keys in seen or len(seen) == _LONGEST_CHAIN:
            return text
        seen.add(keys)
        keys = (*(keys[: -len(match[1])] if match[1] else ()), *re.findall(r"[\w-]+", match[2]))
        value = tree
        for key in keys:
            slot = _slot(value, key)
            if slot is None or (isinstance(value, dict) and key not in value):
                return text
            value = value[slot]
    is_large = isinstance(value, (dict, list)) or (isinstance(value, str) and len(value) > 200)
    return text if is_large else value  # copies of a large value could multiply without end
