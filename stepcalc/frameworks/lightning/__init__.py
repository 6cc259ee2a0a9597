"""What PyTorch Lightning really does with its arguments, event for event."""

from stepcalc.frameworks.lightning.calls import plan, resume
from stepcalc.frameworks.lightning.reverse import StepArguments, step_arguments

__all__ = ["StepArguments", "plan", "resume", "step_arguments"]
