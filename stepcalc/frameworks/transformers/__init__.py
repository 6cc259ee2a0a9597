"""What the Hugging Face Trainer does with its arguments. This imports no framework."""

from stepcalc.frameworks.transformers.planning import plan
from stepcalc.frameworks.transformers.resuming import resume

__all__ = ["plan", "resume"]
