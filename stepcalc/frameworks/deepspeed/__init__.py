"""What DeepSpeed's own engine does with a ds_config, in a loop of your own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepcalc._lazy import import_on_use

# The Trainer's plans need this package's tables, and none of the rest.
if TYPE_CHECKING:
    from stepcalc.frameworks.deepspeed._file import FRAMEWORK as FRAMEWORK
    from stepcalc.frameworks.deepspeed._plan import plan
else:
    __getattr__ = import_on_use(__name__, {"_file": ["FRAMEWORK"], "_plan": ["plan"]})

__all__ = ["plan"]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
