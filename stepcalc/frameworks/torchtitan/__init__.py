"""What torchtitan's Trainer does with its config, and what its resume does."""

from stepcalc.frameworks.torchtitan._config import FRAMEWORK as FRAMEWORK
from stepcalc.frameworks.torchtitan._plan import plan
from stepcalc.frameworks.torchtitan._resume import resume

__all__ = ["plan", "resume"]
