"""A callback that checks a Lightning fit before its first batch, and then watches it."""

from stepcalc.adapters.lightning._callback import Preflight

__all__ = ["Preflight"]
