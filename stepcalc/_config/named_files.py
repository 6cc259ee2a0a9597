"""The files that a config or a command names."""

from __future__ import annotations

import os
from collections.abc import Mapping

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
        written: The text of each file that the script writes before it launches.
    """

    folders: tuple[str, ...] = ()
    written: Mapping[str, str] = FrozenMap()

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
        text = self.written.get(os.path.normpath(name))
        path = self.find(name)
        with error_context(path or name):
            if isinstance(text, Unknown):
                raise ConfigError(
                    f"the script writes it with values that only running could tell; "
                    f"{text.advice()}."
                )
            if text is None and path is not None:
                return read_text(path, MAX_CONFIG_MB)
        return text

    def read(self, name: str) -> Tree | None:
        """The file's contents, or None if it is missing."""
        text = self.text(name)
        if text is None:
            return None
        with error_context(self.find(name) or name):
            return as_tree(parse_file(text, name))
