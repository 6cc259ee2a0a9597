"""Turn a lazy range of steps or events into an array, unless it would not fit in memory."""

from __future__ import annotations

import numpy as np

from stepcalc.errors import ConfigError
from stepcalc.points import LIMIT, Array, clamp

MAX_ELEMENTS = 10**8


def validate_array_size(size: int, suggested_slice: str) -> None:
    """Raise a ConfigError, which suggests a slice, if an array would be too large."""
    if size > MAX_ELEMENTS:
        raise ConfigError(
            f"that is an array of {size:,} elements, above {MAX_ELEMENTS:,}; "
            f"ask for a slice, such as {suggested_slice}."
        )


def as_array(numbers: range) -> Array:
    """The numbers of a range, as int64."""
    step = clamp(numbers.step, -LIMIT, LIMIT)  # a range of one number may have any step
    return numbers.start + step * np.arange(len(numbers), dtype=np.int64)
