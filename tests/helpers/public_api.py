"""The public modules, and the names that each exports."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Iterator

PUBLIC_MODULES = [
    "stepcalc",
    "stepcalc.lr",
    "stepcalc.solve",
    "stepcalc.frameworks.lightning",
    "stepcalc.frameworks.transformers",
    "stepcalc.frameworks.accelerate",
    "stepcalc.frameworks.trl",
    "stepcalc.frameworks.axolotl",
    "stepcalc.frameworks.deepspeed",
    "stepcalc.frameworks.megatron",
    "stepcalc.frameworks.torchtitan",
    "stepcalc.frameworks.keras",
    "stepcalc.frameworks.graphcore",
    "stepcalc.frameworks.kit",
    "stepcalc.files.configs",
    "stepcalc.adapters.lightning",
    "stepcalc.adapters.transformers",
    "stepcalc.adapters.torch",
    "stepcalc.adapters.poptorch",
    "stepcalc.testing",
]
CALLBACKS = ("Callback", "TrainerCallback")


def exported(module_name: str) -> dict[str, object]:
    """What a module's `__all__` lists, apart from other modules."""
    module = importlib.import_module(module_name)
    values = {name: getattr(module, name) for name in module.__all__}
    return {name: value for name, value in values.items() if not inspect.ismodule(value)}


def hook_names(cls: type) -> set[str]:
    """A callback's hooks, which are for its framework to call, and are documented there."""
    return {name for base in cls.__mro__ if base.__name__ in CALLBACKS for name in vars(base)}


def public_members(cls: type) -> dict[str, object]:
    """The public methods and properties that stepcalc defines for a class, inherited ones too."""
    members = {}
    hooks = hook_names(cls)
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("stepcalc"):
            continue
        for name, member in vars(base).items():
            is_method = inspect.isfunction(member) or isinstance(
                member, (staticmethod, classmethod)
            )
            is_public = not name.startswith("_") and name not in hooks
            if is_public and (is_method or isinstance(member, property)):
                members[name] = getattr(cls, name)
    return members


def documented_objects(module_name: str) -> Iterator[tuple[str, object]]:
    """Each public function, class, method and property of a module, with its dotted name."""
    for name, value in exported(module_name).items():
        if inspect.isroutine(value):
            yield name, value
        elif is_class(value):
            yield name, value
            for member_name, member in public_members(value).items():
                yield f"{name}.{member_name}", member


def is_class(value: object) -> bool:
    """Whether it is one of stepcalc's classes, and not an alias such as `Dict[str, object]`."""
    return inspect.isclass(value) and value.__module__.startswith("stepcalc")
