"""Graphcore's arithmetic: the step counts of its TensorFlow 2 examples, and PopTorch's loader."""

from __future__ import annotations

import math
from fractions import Fraction

import attrs

from stepcalc._math.divisors import divisors
from stepcalc.amounts import Real, exact
from stepcalc.errors import ConfigError
from stepcalc.model.fields import Where, check_bool, check_int
from stepcalc.planning.loader import make_loader
from stepcalc.points import LIMIT, Number

__all__ = ["LoaderShape", "ProgramSteps", "loader_shape", "program_steps"]

_NEVER = 0  # as a period
_FROM_DATASET_SIZE = -1  # as `weight_updates_per_epoch`


@attrs.frozen(kw_only=True)
class ProgramSteps:
    """The step counts of a Keras run on IPUs, as `program_steps` returns them.

    Micro-batches are counted over all replicas. If one device call is longer than an epoch,
    `num_epochs` and `micro_batches_per_epoch` count calls instead, as in Graphcore's code.

    Attributes:
        global_batch_size: The samples in one update. It is rounded to whole micro-batches, so
            compare it with the size that you asked for: `adjusted` does not cover it.
        gradient_accumulation_count: The micro-batches that each replica accumulates.
        weight_updates_per_epoch: The updates in one pass over the data.
        num_epochs: The epochs to ask Keras for.
        micro_batches_per_epoch: The micro-batches in each of those epochs.
        micro_batches_per_execution: The micro-batches in one device call.
        micro_batches_per_log: The micro-batches between logs, or 0 for never.
        micro_batches_per_ckpt: The micro-batches between checkpoints, or 0 for never.
        adjusted: Whether logs or checkpoints come more or less often than was asked for.

    Examples:
        >>> from stepcalc.frameworks.graphcore import program_steps
        >>> steps = program_steps(
        ...     dataset_size=80, micro_batch_size=8, gradient_accumulation_count=1, num_epochs=8,
        ...     logs_per_epoch=0.5, ckpts_per_epoch=0.25,
        ... )
        >>> steps.weight_updates_per_epoch, steps.micro_batches_per_epoch, steps.num_epochs
        (10, 20, 4)
    """

    global_batch_size: int
    gradient_accumulation_count: int
    weight_updates_per_epoch: int
    num_epochs: int
    micro_batches_per_epoch: int
    micro_batches_per_execution: int
    micro_batches_per_log: int
    micro_batches_per_ckpt: int
    adjusted: bool


def program_steps(
    *,
    dataset_size: int,
    micro_batch_size: int,
    num_epochs: int,
    num_replicas: int = 1,
    gradient_accumulation_count: int | None = None,
    global_batch_size: int | None = None,
    weight_updates_per_epoch: int = -1,
    logs_per_epoch: Real = 1,
    ckpts_per_epoch: Real = 1,
    first_ckpt_epoch: Real = 0,
) -> ProgramSteps:
    """Compute the step counts of Graphcore's `BatchConfig` and `calculate_program_steps`.

    The number of logs or checkpoints moves to the nearest count that divides the epoch, or the
    run if there is less than one per epoch. A device call is the greatest common divisor of the
    two periods. `sc.device_calls` solves the same problem without needing divisors.

    Unlike Graphcore's code, this never shortens the run, ends a call at the first checkpoint, and
    reports every frequency that it changes.

    Args:
        dataset_size: The samples in the dataset.
        micro_batch_size: The samples in one pass on one replica.
        num_epochs: The passes over the data.
        num_replicas: The data-parallel replicas.
        gradient_accumulation_count: The micro-batches that each replica accumulates.
        global_batch_size: The samples wanted in one update, from which the accumulation is
            rounded. Give either this or `gradient_accumulation_count`.
        weight_updates_per_epoch: The updates in an epoch, or -1 to derive it from `dataset_size`.
        logs_per_epoch: The logs wanted in each epoch. It may be a fraction, or 0 for none.
        ckpts_per_epoch: The checkpoints wanted in each epoch, likewise.
        first_ckpt_epoch: The epochs that pass before the first checkpoint. If that is more than
            `num_epochs`, nothing is saved, whatever `micro_batches_per_ckpt` is.

    Returns:
        The counts to give to Keras and its callbacks.

    Raises:
        ConfigError: If an argument is invalid, or the dataset holds no whole update.

    Examples:
        An epoch of 781 updates does not divide into 10 logs, so it gets 11:

        >>> from stepcalc.frameworks.graphcore import program_steps
        >>> steps = program_steps(
        ...     dataset_size=50_000, micro_batch_size=8, global_batch_size=64, num_epochs=6,
        ...     logs_per_epoch=10,
        ... )
        >>> steps.micro_batches_per_epoch, steps.micro_batches_per_log, steps.adjusted
        (6248, 568, True)
    """
    check = _ArgumentChecker("program_steps")
    micro_batch_size = check.count("micro_batch_size", micro_batch_size)
    replicas = check.count("num_replicas", num_replicas)
    accumulation = _resolve_accumulation(
        gradient_accumulation_count, global_batch_size, micro_batch_size * replicas
    )
    micro_batches_per_update = accumulation * replicas
    samples_per_update = micro_batch_size * micro_batches_per_update

    dataset_size = check.count("dataset_size", dataset_size, minimum=0)
    epoch_updates = _resolve_epoch_updates(
        weight_updates_per_epoch, dataset_size, samples_per_update
    )
    epochs = check.count("num_epochs", num_epochs)
    run_updates = epoch_updates * epochs
    if run_updates > LIMIT:
        raise ConfigError(
            f"{Where('program_steps', 'num_epochs', epochs)}: the run's updates would pass "
            "2**63 - 1; use fewer epochs."
        )

    log_frequency = check.number("logs_per_epoch", logs_per_epoch)
    save_frequency = check.number("ckpts_per_epoch", ckpts_per_epoch)
    first_save_epoch = check.number("first_ckpt_epoch", first_ckpt_epoch)

    # The periods, and the length of a call, are in updates.
    log_period = _nearest_period(log_frequency, epoch_updates, epochs)
    save_period, first_save = _checkpoint_period_and_start(
        save_frequency, first_save_epoch, epoch_updates=epoch_updates, epochs=epochs
    )
    call_updates = math.gcd(math.gcd(log_period, save_period), math.gcd(first_save, run_updates))
    if call_updates < epoch_updates:
        call_updates = math.gcd(call_updates, epoch_updates)  # Keras needs whole calls in an epoch
    keras_epoch_updates = max(epoch_updates, call_updates)

    logs_adjusted = _is_adjusted(log_frequency, log_period, epoch_updates)
    saves_adjusted = _is_adjusted(save_frequency, save_period, epoch_updates)
    return ProgramSteps(
        global_batch_size=samples_per_update,
        gradient_accumulation_count=accumulation,
        weight_updates_per_epoch=epoch_updates,
        num_epochs=run_updates // keras_epoch_updates,
        micro_batches_per_epoch=keras_epoch_updates * micro_batches_per_update,
        micro_batches_per_execution=call_updates * micro_batches_per_update,
        micro_batches_per_log=log_period * micro_batches_per_update,
        micro_batches_per_ckpt=save_period * micro_batches_per_update,
        adjusted=logs_adjusted or saves_adjusted,
    )


@attrs.frozen
class _ArgumentChecker:
    """Checks the arguments of one function, and names both in its errors."""

    function: str

    def count(self, name: str, value: object, minimum: int = 1) -> int:
        return check_int(value, Where(self.function, name, value), minimum)

    def number(self, name: str, value: object) -> Number:
        return exact(value, Where(self.function, name, value))


def _resolve_accumulation(count: object, global_size: object, samples_per_batch: int) -> int:
    if (count is None) == (global_size is None):
        raise ConfigError(
            f"program_steps(gradient_accumulation_count={count}, "
            f"global_batch_size={global_size}): each decides the other; give exactly one."
        )
    if count is not None:
        return check_int(count, Where("program_steps", "gradient_accumulation_count", count))
    where = Where("program_steps", "global_batch_size", global_size)
    wanted = Fraction(check_int(global_size, where), samples_per_batch)
    accumulation = round(wanted)  # a half goes to the even number, as in Graphcore's code
    if accumulation == 0:
        raise ConfigError(
            f"{where}: one micro-batch on each replica is already {samples_per_batch:,} samples; "
            "use a larger global batch, a smaller micro-batch or fewer replicas."
        )
    return accumulation


def _resolve_epoch_updates(requested: object, dataset_size: int, samples_per_update: int) -> int:
    if requested != _FROM_DATASET_SIZE:
        where = Where("program_steps", "weight_updates_per_epoch", requested)
        return check_int(requested, where, fix="use -1 to derive it")
    if dataset_size < samples_per_update:
        raise ConfigError(
            f"program_steps(dataset_size={dataset_size}): that is less than one global batch of "
            f"{samples_per_update:,}; use a smaller batch, or give weight_updates_per_epoch."
        )
    return dataset_size // samples_per_update


def _nearest_period(per_epoch: Number, epoch_updates: int, epochs: int) -> int:
    """The updates between events, once their count is moved to the nearest one that divides."""
    if per_epoch == 0:
        return _NEVER
    if per_epoch >= 1:
        updates = epoch_updates
        wanted_count = per_epoch
    else:
        updates = epoch_updates * epochs
        wanted_count = math.floor(per_epoch * epochs)

    def preference(count: int) -> tuple[Number, int, int]:
        # Graphcore's code tries 1, n, 2, n/2, ... and keeps the first of a tie.
        search_order = min(count, updates // count)
        distance = abs(Fraction(count - wanted_count))
        return distance, search_order, count

    return updates // min(divisors(updates), key=preference)


def _checkpoint_period_and_start(
    per_epoch: Number, first_epoch: Number, *, epoch_updates: int, epochs: int
) -> tuple[int, int]:
    """The updates between checkpoints, and those before the first (0 if it never comes)."""
    ever_saves = per_epoch > 0 and first_epoch <= epochs
    first_save = 0
    if ever_saves:
        first_save = math.ceil(first_epoch * epoch_updates)
    epochs_left = math.floor(epochs - first_epoch)
    if per_epoch >= 1 or epochs_left >= 1:
        return _nearest_period(per_epoch, epoch_updates, epochs_left), first_save
    # No whole epoch is left to divide, so there is one checkpoint at most.
    if ever_saves:
        return epoch_updates * epochs, first_save
    return _NEVER, first_save


def _is_adjusted(per_epoch: Number, period: int, epoch_updates: int) -> bool:
    return per_epoch != 0 and per_epoch * period != epoch_updates


@attrs.frozen(kw_only=True)
class LoaderShape:
    """What one process's `poptorch.DataLoader` yields in an epoch, as `loader_shape` returns it.

    Attributes:
        combined_batch_size: The samples in a full batch, which feeds one device call.
        length: The batches in an epoch.
        last_batch_size: The samples in the last batch. A compiled model cannot run a short one.
        dropped_samples: The samples that go unread in each epoch, over all processes.

    Examples:
        >>> from stepcalc.frameworks.graphcore import loader_shape
        >>> loader_shape(dataset_size=100, batch_size=4, device_iterations=10, drop_last=False)
        LoaderShape(combined_batch_size=40, length=3, last_batch_size=20, dropped_samples=0)
    """

    combined_batch_size: int
    length: int
    last_batch_size: int
    dropped_samples: int


def loader_shape(
    *,
    dataset_size: int,
    batch_size: int = 1,
    device_iterations: int = 1,
    replication_factor: int = 1,
    gradient_accumulation: int = 1,
    num_processes: int = 1,
    process_id: int = 0,
    drop_last: bool = True,
) -> LoaderShape:
    """Predict the batches that `poptorch.DataLoader` yields in one process.

    This is for a map-style dataset that the loader divides among the processes itself.

    Args:
        dataset_size: The samples in the dataset.
        batch_size: The samples in one pass on one replica.
        device_iterations: The updates in one device call.
        replication_factor: The replicas of each process.
        gradient_accumulation: The micro-batches that each replica accumulates.
        num_processes: The processes that share the dataset.
        process_id: The process to answer for, counted from 0.
        drop_last: Whether a short last batch is dropped.

    Returns:
        The number and the sizes of the batches.

    Raises:
        ConfigError: If the loader would crash, hang or yield nothing.

    Examples:
        >>> from stepcalc.frameworks.graphcore import loader_shape
        >>> loader_shape(
        ...     dataset_size=1000, batch_size=4, device_iterations=10, gradient_accumulation=3,
        ...     num_processes=2,
        ... )
        LoaderShape(combined_batch_size=120, length=4, last_batch_size=120, dropped_samples=40)
    """
    check = _ArgumentChecker("loader_shape")
    dataset_size = check.count("dataset_size", dataset_size)
    processes = check.count("num_processes", num_processes)
    combined_size = (
        check.count("batch_size", batch_size)
        * check.count("device_iterations", device_iterations)
        * check.count("replication_factor", replication_factor)
        * check.count("gradient_accumulation", gradient_accumulation)
    )
    process_id = check.count("process_id", process_id, minimum=0)
    if process_id >= processes:
        raise ConfigError(
            f"loader_shape(process_id={process_id}): ids count from 0; give one below {processes}."
        )
    if check_bool(drop_last, Where("loader_shape", "drop_last", drop_last)):
        return _shape_with_full_batches(dataset_size, combined_size, processes)
    return _shape_with_every_sample(
        dataset_size, combined_size, processes=processes, process_id=process_id
    )


def _shape_with_full_batches(dataset_size: int, combined_size: int, processes: int) -> LoaderShape:
    samples_per_call = combined_size * processes
    loader = make_loader(dataset_size, samples_per_call, drop_last=True)
    if loader.batches == 0:
        raise ConfigError(
            f"loader_shape(dataset_size={dataset_size}): one call takes {samples_per_call:,} "
            "samples, so the loader has no batch; use fewer device_iterations or a smaller batch."
        )
    return LoaderShape(
        combined_batch_size=combined_size,
        length=loader.batches,
        last_batch_size=combined_size,
        dropped_samples=loader.dropped,
    )


def _shape_with_every_sample(
    dataset_size: int, combined_size: int, *, processes: int, process_id: int
) -> LoaderShape:
    shard_size, larger_shards = divmod(dataset_size, processes)
    if larger_shards and shard_size % combined_size == 0:
        raise ConfigError(
            f"loader_shape(drop_last=False): the first {larger_shards:,} of {processes:,} "
            "processes would get one batch more than the others, and wait for them for ever; "
            "use drop_last=True."
        )
    if process_id < larger_shards:
        shard_size += 1
    loader = make_loader(shard_size, combined_size, drop_last=False)
    return LoaderShape(
        combined_batch_size=combined_size,
        length=loader.batches,
        last_batch_size=loader.last_batch_size,
        dropped_samples=0,
    )
