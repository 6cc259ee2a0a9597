"""What PyTorch Lightning 2.5 and later really does with its arguments, event for event."""

from stepcalc.frameworks.lightning.calls import plan, resume

__all__ = ["plan", "resume"]
