"""A row holds every counter at one tick. It is a dict, so that an amount's unit is its key."""

ROWS = 700  # the batches that are simulated, well past the end of any small run

# `Counters` adds "steps" (global_step), and "<name> steps" for each optimizer.
FIRST_ROW = {
    "batches": 0,
    "updates": 0,
    "samples": 0,
    "tokens": 0,
    "epoch": 0,  # whole epochs
    "epochs": 0,  # the same, with the fraction of the current one
    "batch_in_epoch": 0,
    "is_update": True,  # no window is open
    "next_sample": 0,  # the samples read in this epoch, without padding
    "data_position": 0,  # what all epochs so far have covered, in the unit of the dataset's size
    "data_reached": 0,  # data_position, before an epoch's end skips the samples that it drops
    "batch": None,  # the Batch of the next update
    "phases": (),  # the (start, batch) pairs as written: the one in force, and those to come
}

_POSITION_KEYS = ("batches", "updates", "steps", "samples", "tokens", "epoch", "batch_in_epoch")


class TooFar(Exception):
    """An amount lies beyond the simulated batches."""


def kind(value):
    """The name of a value's class, which the simulator may not import."""
    return type(value).__name__


def position_fields(run, row):
    """The fields of the Position at this row, in order."""
    counters = [row[key] for key in _POSITION_KEYS]
    steps = {optimizer.name: row[f"{optimizer.name} steps"] for optimizer in run.optimizers}
    return (*counters, steps)


def epoch_ends(rows):
    """The ticks at which an epoch ends."""
    return [row["batches"] for row in rows[1:] if row["batch_in_epoch"] == 0]
