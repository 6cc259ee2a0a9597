"""What DeepSpeed's own engine does with a ds_config, in a loop of your own."""

from stepcalc.frameworks.deepspeed._file import FRAMEWORK as FRAMEWORK
from stepcalc.frameworks.deepspeed._plan import plan

__all__ = ["plan"]
