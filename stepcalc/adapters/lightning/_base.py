"""Lightning ships as two packages, and each Trainer takes only its own package's callbacks."""

from __future__ import annotations

import importlib
import importlib.util
from typing import TYPE_CHECKING

__all__ = ["Callback"]

_PACKAGES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}

if TYPE_CHECKING:
    from lightning.pytorch import Callback
else:
    _installed = [module for name, module in _PACKAGES.items() if importlib.util.find_spec(name)]
    _bases = [importlib.import_module(name).Callback for name in _installed or ["lightning"]]
    Callback = type("Callback", tuple(_bases), {"__module__": __name__})
