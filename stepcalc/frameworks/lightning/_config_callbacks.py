"""The callbacks of a LightningCLI config, in the one form that `lightning.plan` reads."""

from __future__ import annotations

from typing import Any

from stepcalc._config.tree import Tree, is_reference, undotted
from stepcalc.errors import ConfigError, short_repr
from stepcalc.frameworks.lightning._callbacks import CALLBACK_CLASSES, main_checkpoint_index
from stepcalc.frameworks.lightning._objects import class_names

_MODEL_CHECKPOINT = CALLBACK_CLASSES["checkpoint"]
# Arguments that no other callback has.
_CHECKPOINT_ONLY = frozenset(
    ["every_n_train_steps", "every_n_epochs", "save_top_k", "save_last", "train_time_interval"]
)


def as_list(value: object) -> list[Any]:
    """LightningCLI takes one callback without a list."""
    if value is None:
        return []
    if isinstance(value, list):
        return value
    return [value]


def read_callbacks(tree: Tree, listed: object, assumptions: list[str]) -> list[Tree]:
    """Each callback as its `class_path` and `init_args`."""
    callbacks = [_full_form(callback) for callback in as_list(listed)]
    for callback in callbacks:
        if _looks_like_model_checkpoint(callback):
            assumptions.append(f"{callback['class_path']} saves as a ModelCheckpoint does")
            callback["class_path"] = _MODEL_CHECKPOINT

    for key, section in tree.items():
        if is_callback_section(key, section):
            assumptions.append(f"the {key} section configures a ModelCheckpoint")
            callbacks.append({"class_path": _MODEL_CHECKPOINT, "init_args": section})
    return callbacks


def is_callback_section(key: str, section: object) -> bool:
    """A CLI can give a ModelCheckpoint a section of its own."""
    if key in ("model", "data") or not isinstance(section, dict):
        return False
    return not _CHECKPOINT_ONLY.isdisjoint(section)


def override_callback(callbacks: list[Tree], keyword: str, changes: Tree) -> None:
    """Change the callback that this keyword of `lightning.plan` stands for, or else add it."""
    class_name = CALLBACK_CLASSES[keyword]
    found = [callback for callback in callbacks if class_name in class_names(callback)]
    if not found:
        callbacks.append({"class_path": class_name, "init_args": changes})
        return
    callback = found[main_checkpoint_index([each["init_args"] for each in found])]
    callback["init_args"] = {**callback["init_args"], **changes}


def _full_form(callback: object) -> Tree:
    entry = undotted(callback) if isinstance(callback, dict) else {"class_path": callback}
    path = entry.pop("class_path", None)
    init_args = entry.pop("init_args", None) or {}
    dict_kwargs = entry.pop("dict_kwargs", None) or {}
    has_path = isinstance(path, str) and not is_reference(path)
    if not (has_path and isinstance(init_args, dict) and isinstance(dict_kwargs, dict)):
        raise ConfigError(
            f"trainer.callbacks has {short_repr(callback)}; "
            "give each callback as a class_path and init_args."
        )
    return {"class_path": path, "init_args": {**entry, **init_args, **dict_kwargs}}


def _looks_like_model_checkpoint(callback: Tree) -> bool:
    """Whether it is probably a subclass, going by its name and its arguments."""
    (name,) = class_names(callback)
    if name == _MODEL_CHECKPOINT or "Checkpoint" not in name:
        return False
    return _MODEL_CHECKPOINT in name or not _CHECKPOINT_ONLY.isdisjoint(callback["init_args"])
