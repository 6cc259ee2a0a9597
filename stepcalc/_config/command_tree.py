"""A program's arguments as one config: the files that they name, with the flags on top."""

from __future__ import annotations

import os
from collections.abc import Sequence

import attrs

from stepcalc._config.flags import CommandLine, ConfigFile, Setting, Stray, read_arguments
from stepcalc._config.named_files import NamedFiles
from stepcalc._config.tree import Tree, underscored, undotted
from stepcalc._config.unknown import validate_known
from stepcalc._config.values import MAX_DEPTH, too_deep
from stepcalc.errors import ConfigError, short_repr


@attrs.frozen(kw_only=True)
class CommandTree:
    """What a program's arguments say.

    Attributes:
        tree: The settings, as a file would have them.
        files: Where to look for further files.
        flags: The flags among the settings.
        strays: The words that are neither flags nor their values.
    """

    tree: Tree
    files: NamedFiles
    flags: tuple[Setting, ...]
    strays: tuple[str, ...]


def read_tree(words: Sequence[str], syntax: CommandLine, files: NamedFiles) -> CommandTree:
    arguments = list(read_arguments(words, syntax))
    if not syntax.configs_in_order:
        arguments.sort(key=lambda argument: not isinstance(argument, ConfigFile))

    tree: Tree = {}
    for argument in arguments:
        if isinstance(argument, ConfigFile):
            _merge(tree, undotted(_read_config(argument.path, files)))
            files = files.beside(files.find(argument.path) or "")
        elif isinstance(argument, Setting):
            _merge(tree, _nested(argument))
    return CommandTree(
        tree=tree,
        files=files,
        flags=tuple(argument for argument in arguments if isinstance(argument, Setting)),
        strays=tuple(argument.word for argument in arguments if isinstance(argument, Stray)),
    )


def _read_config(path: str, files: NamedFiles) -> Tree:
    contents = files.read(path)
    if contents is None:
        validate_known("the config", path)
        if os.path.normpath(path) in files.written:
            raise ConfigError(
                f"the script makes the config {short_repr(path)} with another program; "
                "make it first, and give the training command after --."
            )
        raise ConfigError(
            f"it names the config {short_repr(path)}, which is not here; "
            "run stepcalc in the folder that the command runs in."
        )
    return contents


def _nested(setting: Setting) -> Tree:
    *sections, key = setting.key.split(".")
    if len(sections) >= MAX_DEPTH:
        raise too_deep()
    tree = {key: setting.value}
    for section in reversed(sections):
        tree = {section: tree}
    return tree


def _merge(tree: Tree, changes: Tree) -> None:
    """Sections are merged, and any other value is replaced. A number picks an item of a list."""
    spellings = {underscored(key): key for key in tree}
    for written, value in changes.items():
        key = spellings.get(underscored(written), written)
        old = tree.get(key)
        if isinstance(value, dict) and isinstance(old, dict):
            _merge(old, value)
        elif isinstance(value, dict) and isinstance(old, list) and all(map(str.isdigit, value)):
            items = {str(index): item for index, item in enumerate(old)}
            _merge(items, value)
            tree[key] = list(items.values())
        else:
            tree[key] = value
