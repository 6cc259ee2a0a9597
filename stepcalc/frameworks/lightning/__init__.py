"""What PyTorch Lightning really does with its arguments, event for event."""

from stepcalc.frameworks.lightning._api import plan, resume
from stepcalc.frameworks.lightning._config import FRAMEWORK as FRAMEWORK
from stepcalc.frameworks.lightning._solve import StepArguments, step_arguments

__all__ = ["StepArguments", "plan", "resume", "step_arguments"]
