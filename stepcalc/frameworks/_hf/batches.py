"""What Accelerate and the Trainer both report about their batches."""

from __future__ import annotations

from stepcalc.frameworks.arguments import global_batch_note
from stepcalc.frameworks.kit import Fix, Loader, Row, checks
from stepcalc.tables import pluralize

ACCUMULATION = "gradient_accumulation_steps"


def fix_short_window(batches: int, accumulation: int, samples_per_batch: int) -> Fix:
    """An accumulation that divides these batches, unless it is far from the user's."""
    nearest = checks.nearby_divisor(batches, accumulation)
    if nearest is None:
        global_batch = samples_per_batch * accumulation
        return Fix(
            note=f"keep the global batch of {global_batch:,}, since no accumulation near "
            f"{accumulation:,} divides {pluralize(batches, 'batch')}; "
            f"a multiple of {global_batch:,} samples would fill every window"
        )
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
