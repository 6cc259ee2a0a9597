"""Public names whose modules are imported on first use, which keeps every start quick."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence


def import_on_use(
    package: str, names_by_module: Mapping[str, Sequence[str]]
) -> Callable[[str], object]:
    """Make a package's `__getattr__`. A module that lists no names is itself the public name."""

    def find(name: str) -> object:
        for module_name, names in names_by_module.items():
            if name in (names or [module_name]):
                module = importlib.import_module(f"{package}.{module_name}")
                value = getattr(module, name) if names else module
                setattr(sys.modules[package], name, value)  # so that later uses do not come here
                return value
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
