"""Exact integer mathematics that knows nothing of training."""
