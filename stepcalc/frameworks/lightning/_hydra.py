"""A composed Hydra config with a Lightning `trainer`, in the form that LightningCLI has."""

from __future__ import annotations

import re

from stepcalc._config.tree import Tree
from stepcalc.frameworks.lightning._config_callbacks import as_list

_TARGET = "_target_"
_HYDRA_KEYS = (_TARGET, "_partial_", "_convert_", "_recursive_")
_LIGHTNING_TRAINER = re.compile(r"(pytorch_)?lightning(\.\w+)*\.Trainer")
_TELLING_KEYS = ("max_epochs", "accumulate_grad_batches", "val_check_interval", "accelerator")


def has_lightning_trainer(tree: Tree) -> bool:
    trainer = tree.get("trainer")
    if not isinstance(trainer, dict):
        return False
    if _TARGET in trainer:
        return bool(_LIGHTNING_TRAINER.fullmatch(str(trainer[_TARGET])))
    return any(key in trainer for key in _TELLING_KEYS)  # as for Trainer(**cfg.trainer)


def as_cli_config(tree: Tree, assumptions: list[str]) -> Tree:
    if not has_lightning_trainer(tree):
        return tree
    trainer = _arguments(tree["trainer"])
    callbacks = _read_callbacks(trainer.get("callbacks"))
    if tree.get("callbacks"):
        assumptions.append("the program gives the Trainer each entry of the callbacks section")
        callbacks += _read_callbacks(tree["callbacks"])
    if isinstance(trainer.get("strategy"), dict):
        trainer["strategy"] = _instance(trainer["strategy"], default_class="")
    others = {key: value for key, value in tree.items() if key not in ("callbacks", "hydra")}
    return {**others, "trainer": {**trainer, "callbacks": callbacks}}


def _arguments(node: Tree) -> Tree:
    return {key: value for key, value in node.items() if key not in _HYDRA_KEYS}


def _instance(node: object, default_class: str) -> object:
    if not isinstance(node, dict) or "class_path" in node:
        return node
    return {"class_path": node.get(_TARGET, default_class), "init_args": _arguments(node)}


def _read_callbacks(section: object) -> list[object]:
    """A list, or a mapping whose names, such as model_checkpoint, may stand for the classes."""
    if not isinstance(section, dict) or _TARGET in section:
        return [_instance(node, default_class="") for node in as_list(section)]
    return [
        _instance(node, default_class=name.title().replace("_", ""))
        for name, node in section.items()
        if node is not None
    ]
