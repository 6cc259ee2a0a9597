"""What the Hugging Face Trainer does with its arguments. This imports no framework."""

from stepcalc.frameworks.transformers.comparison import compare
from stepcalc.frameworks.transformers.planning import plan
from stepcalc.frameworks.transformers.relaunch import resume_options
from stepcalc.frameworks.transformers.resuming import resume

__all__ = ["compare", "plan", "resume", "resume_options"]
