"""What the Hugging Face Trainer does with its arguments. This does not import transformers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepcalc._lazy import import_on_use
from stepcalc.frameworks.transformers._config import FRAMEWORK as FRAMEWORK
from stepcalc.frameworks.transformers._plan import plan

if TYPE_CHECKING:
    from stepcalc.frameworks.transformers._compare import Comparison, compare
    from stepcalc.frameworks.transformers._resume import resume
    from stepcalc.frameworks.transformers._solve import ResumeOption, ResumeOptions, resume_options
else:
    __getattr__ = import_on_use(
        __name__,
        {
            "_compare": ["Comparison", "compare"],
            "_resume": ["resume"],
            "_solve": ["ResumeOption", "ResumeOptions", "resume_options"],
        },
    )

__all__ = [
    "Comparison",
    "ResumeOption",
    "ResumeOptions",
    "compare",
    "plan",
    "resume",
    "resume_options",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
