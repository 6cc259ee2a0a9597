"""What the Hugging Face Trainer does with its arguments. This imports no framework."""

from stepcalc.frameworks.transformers._compare import compare
from stepcalc.frameworks.transformers._config import FRAMEWORK as FRAMEWORK
from stepcalc.frameworks.transformers._plan import plan
from stepcalc.frameworks.transformers._resume import resume
from stepcalc.frameworks.transformers._solve import resume_options

__all__ = ["compare", "plan", "resume", "resume_options"]
