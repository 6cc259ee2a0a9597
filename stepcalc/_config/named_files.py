"""The files that a config or a command names."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

import attrs

from stepcalc._config.load import MAX_CONFIG_MB, as_tree, parse_file, read_text
from stepcalc._config.tree import Tree
from stepcalc._config.unknown import Unknown
from stepcalc.errors import ConfigError, error_context
from stepcalc.model.fields import FrozenMap


@attrs.frozen(kw_only=True)
class NamedFiles:
    """Where to look for a file that a config names, besides the working folder.

    Attributes:
        folders: Those of the config and of the script.
        written: The text of each file that the script writes before it launches, or None if
            only running could tell.
    """

    folders: tuple[str, ...] = ()
    written: Mapping[str, str | None] = FrozenMap()

    def beside(self, path: str) -> NamedFiles:
        """Look in this file's folder too."""
        return attrs.evolve(self, folders=(os.path.dirname(path), *self.folders))

    def find(self, name: str) -> str | None:
        """The path of the file on disk, or None if it is missing."""
        if isinstance(name, Unknown):
            return None
        paths = [os.path.join(folder, os.path.expanduser(name)) for folder in (*self.folders, "")]
        return next(filter(os.path.isfile, paths), None)

    def text(self, name: str) -> str | None:
        """The file's text, or None if it is missing."""
        if os.path.normpath(name) in self.written:
            return self.written[os.path.normpath(name)]
        path = self.find(name)
        if path is None:
            return None
        with error_context(path):
            return read_text(path, MAX_CONFIG_MB)

    def read(self, name: str) -> Tree | None:
        """The file's contents, or None if it is missing."""
        text = self.text(name)
        if text is None:
            return None
        with error_context(self.find(name) or name):
            if isinstance(text, Unknown):
                return _parse_unknown(text, name)
            return as_tree(parse_file(text, name))


def _parse_unknown(text: Unknown, name: str) -> Tree:
    """A file that a script writes, where only running could tell some of the values."""

    def marked(value: Any) -> Any:
        if isinstance(value, dict):
            if any("$" in key for key in value):
                raise ConfigError("a key is not known")
            return {key: marked(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(marked, value))
        if isinstance(value, str) and re.search("[$`<]", value):
            named = [variable for variable in text.variables if variable in value]
            return Unknown(value, named or text.variables)
        return value

    try:
        return as_tree(marked(parse_file(text, name)))
    except ConfigError:
        raise ConfigError(
            f"the script writes it with parts that only running could tell; {text.advice()}."
        ) from None
