"""What a live object's classes say of it. They are known by name, so no package is imported."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping

from stepcalc.errors import ConfigError, short_repr

LIGHTNING_PACKAGES = ("lightning", "pytorch_lightning")


def class_names(value: object) -> list[str]:
    """The names of an object's classes, or the one that LightningCLI's `class_path` gives."""
    if isinstance(value, Mapping):
        class_path = str(value.get("class_path"))
        return [class_path.rpartition(".")[2]]
    return [base.__name__ for base in type(value).__mro__]


def is_live(value: object, group: str, class_name: str) -> bool:
    """True for an object of that class, and False for a mapping or None. The rest is refused."""
    if value is None or isinstance(value, Mapping):
        return False
    if class_name not in class_names(value):
        raise ConfigError(
            f"{group}={short_repr(value)}: give a {class_name}, "
            "or its arguments as {'name': value}."
        )
    return True


def package_of(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def lightning_bases(value: object) -> list[type]:
    """Those of an object's classes that are Lightning's own, the most derived first."""
    return [
        base
        for base in type(value).__mro__
        if package_of(base) in LIGHTNING_PACKAGES and ".demos." not in base.__module__
    ]


def live_version(*values: object) -> str | None:
    """The release that the first live object comes from. Its package is loaded already."""
    for value in values:
        for base in lightning_bases(value):
            return str(sys.modules[package_of(base)].__version__)
    return None


def overridden_methods(value: object) -> list[str]:
    """The methods of Lightning's classes that a subclass, or the object itself, has replaced."""
    bases = lightning_bases(value)
    names = {
        name
        for base in bases
        for name, member in vars(base).items()
        if inspect.isfunction(member) and not name.startswith("__")
    }
    return sorted(
        name
        for name in names
        if inspect.getattr_static(value, name) is not inspect.getattr_static(bases[0], name, None)
    )
