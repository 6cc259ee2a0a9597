"""What Accelerate and the Trainer both report about their batches."""

from __future__ import annotations

from stepcalc.frameworks.arguments import global_batch_note
from stepcalc.frameworks.kit import Fix, Loader, Row
from stepcalc.tables import pluralize

ACCUMULATION = "gradient_accumulation_steps"

_SEARCH_DISTANCE = 64  # how far from the user's accumulation a fix looks for a divisor


def fix_short_window(batches: int, accumulation: int, samples_per_batch: int) -> Fix:
    """The nearest accumulation that divides these batches."""
    nearby = range(max(1, accumulation - _SEARCH_DISTANCE), accumulation + _SEARCH_DISTANCE)
    divisors = {1, batches, *(divisor for divisor in nearby if batches % divisor == 0)}
    nearest = min(sorted(divisors), key=lambda divisor: abs(divisor - accumulation))
    note = global_batch_note(samples_per_batch, accumulation, nearest)
    return Fix({ACCUMULATION: nearest}, note)


def global_batch_row(loader: Loader, world_size: int, accumulation: int) -> Row:
    per_device = loader.samples_per_batch // world_size
    processes = pluralize(world_size, "process")
    samples = pluralize(loader.samples_per_batch * accumulation, "sample")
    text = f"{per_device:,} x {processes} x {accumulation:,} accumulated = {samples}"
    return "global batch", text


def samples_row(padded: int, dropped: int) -> Row:
    return "samples", f"{padded:,} padded, {dropped:,} dropped in each epoch"
