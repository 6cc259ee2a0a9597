"""A callback that checks a Hugging Face Trainer's run before its first batch, and then watches."""

from stepcalc.adapters.transformers._callback import Preflight

__all__ = ["Preflight"]
