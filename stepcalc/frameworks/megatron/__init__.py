"""What one launch of Megatron-LM's `pretrain()` does, and what its resume does."""

from stepcalc.frameworks.megatron._config import FRAMEWORK as FRAMEWORK
from stepcalc.frameworks.megatron._plan import plan
from stepcalc.frameworks.megatron._resume import resume

__all__ = ["plan", "resume"]
