"""What the Hugging Face Trainer does with its arguments. This does not import transformers."""

from stepcalc.frameworks.transformers._compare import Comparison, compare
from stepcalc.frameworks.transformers._config import FRAMEWORK as FRAMEWORK
from stepcalc.frameworks.transformers._plan import plan
from stepcalc.frameworks.transformers._resume import resume
from stepcalc.frameworks.transformers._solve import ResumeOption, ResumeOptions, resume_options

__all__ = [
    "Comparison",
    "ResumeOption",
    "ResumeOptions",
    "compare",
    "plan",
    "resume",
    "resume_options",
]
