"""Graphcore's own arithmetic: the step counts of its TensorFlow 2 examples, and PopTorch's DataLoader."""

from __future__ import annotations

import math
from fractions import Fraction

import attrs

from stepcalc._math.divisors import divisors
from stepcalc.amounts import Real, exact
from stepcalc.errors import ConfigError
from stepcalc.model.fields import Where, check_bool, check_int
from stepcalc.points import LIMIT, Number

__all__ = ["LoaderShape", "ProgramSteps", "loader_shape", "program_steps"]


@attrs.frozen(kw_only=True)
class ProgramSteps:
    """What `program_steps` returns. Micro-batches are counted over all replicas, and a period of 0 means never.

    If a call is longer than an epoch, `micro_batches_per_epoch` and `num_epochs` count calls instead, as
    the original's do. `adjusted` says that logs or checkpoints come at another rate than was asked for.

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
    """The numbers of Graphcore's `BatchConfig` and `calculate_program_steps`, without their defects.

    Each rate snaps to the nearest count that divides its epoch, or for a rate below 1 the run, and a
    call is the gcd of the two periods. Unlike the original, it never shortens the run, stops at the
    first checkpoint, and reports every rate that it changes. `sc.device_calls` needs no divisors.

    >>> steps = program_steps(
    ...     dataset_size=50_000, micro_batch_size=8, global_batch_size=64, num_epochs=6, logs_per_epoch=10
    ... )
    >>> steps.micro_batches_per_epoch, steps.micro_batches_per_log, steps.adjusted  # 11 logs in 781 updates
    (6248, 568, True)
    """

    def where(name: str, value: object) -> Where:
        return Where("program_steps", name, value)

    micro = check_int(micro_batch_size, where("micro_batch_size", micro_batch_size))
    replicas = check_int(num_replicas, where("num_replicas", num_replicas))
    accumulation = _accumulation(gradient_accumulation_count, global_batch_size, micro * replicas)
    samples = check_int(dataset_size, where("dataset_size", dataset_size), 0)
    epoch = _updates_per_epoch(weight_updates_per_epoch, samples, micro * replicas * accumulation)
    epochs = check_int(num_epochs, where("num_epochs", num_epochs))
    if epoch * epochs > LIMIT:
        raise ConfigError(
            f"{where('num_epochs', epochs)}: the run's updates would pass 2**63 - 1; use fewer epochs."
        )
    logs = exact(logs_per_epoch, where("logs_per_epoch", logs_per_epoch))
    saves = exact(ckpts_per_epoch, where("ckpts_per_epoch", ckpts_per_epoch))
    first = exact(first_ckpt_epoch, where("first_ckpt_epoch", first_ckpt_epoch))

    log = _period(logs, epoch, epochs)
    save, first_save = _checkpoints(saves, first, epoch, epochs)
    call = math.gcd(math.gcd(log, save), math.gcd(first_save, epoch * epochs))
    if call < epoch:  # Keras needs whole calls in an epoch
        call = math.gcd(call, epoch)
    each = accumulation * replicas
    return ProgramSteps(
        global_batch_size=micro * each,
        gradient_accumulation_count=accumulation,
        weight_updates_per_epoch=epoch,
        num_epochs=epoch * epochs // max(epoch, call),
        micro_batches_per_epoch=max(epoch, call) * each,
        micro_batches_per_execution=call * each,
        micro_batches_per_log=log * each,
        micro_batches_per_ckpt=save * each,
        adjusted=any(
            rate and rate * period != epoch for rate, period in ((logs, log), (saves, save))
        ),
    )


def _accumulation(count: object, global_size: object, width: int) -> int:
    if (count is None) == (global_size is None):
        raise ConfigError(
            f"program_steps(gradient_accumulation_count={count}, global_batch_size={global_size}): "
            "each decides the other; give exactly one."
        )
    if count is not None:
        return check_int(count, Where("program_steps", "gradient_accumulation_count", count))
    where = Where("program_steps", "global_batch_size", global_size)
    nearest = round(
        Fraction(check_int(global_size, where), width)
    )  # halves go to the even one, as in the original
    if not nearest:
        raise ConfigError(
            f"{where}: one micro-batch on each replica is already {width:,} samples; "
            "use a larger global batch, a smaller micro-batch or fewer replicas."
        )
    return nearest


def _updates_per_epoch(given: object, samples: int, global_size: int) -> int:
    if given != -1:
        return check_int(
            given,
            Where("program_steps", "weight_updates_per_epoch", given),
            fix="use -1 to derive it",
        )
    if samples < global_size:
        raise ConfigError(
            f"program_steps(dataset_size={samples}): that is less than one global batch of {global_size:,}; "
            "use a smaller batch, or give weight_updates_per_epoch."
        )
    return samples // global_size


def _period(rate: Number, epoch: int, epochs: int) -> int:
    """The updates between events, when their count is the divisor nearest to the wanted one."""
    if not rate:
        return 0
    window, wanted = (epoch, rate) if rate >= 1 else (epoch * epochs, math.floor(rate * epochs))
    # The original tries 1, n, 2, n/2, ... and keeps the first of a tie.
    return window // min(
        divisors(window),
        key=lambda count: (abs(count - wanted), min(count, window // count), count),
    )


def _checkpoints(rate: Number, first: Number, epoch: int, epochs: int) -> tuple[int, int]:
    """The updates between checkpoints, and those before the first if the run gets that far."""
    span, happens = math.floor(epochs - first), bool(rate) and first <= epochs
    offset = math.ceil(first * epoch) if happens else 0
    if (
        rate < 1 and span < 1
    ):  # no whole epoch is left to divide, so there is one checkpoint at most
        return epoch * epochs if happens else 0, offset
    return _period(rate, epoch, span), offset


@attrs.frozen(kw_only=True)
class LoaderShape:
    """What `loader_shape` returns: `length` batches of `combined_batch_size`, but the last has `last_batch_size`.

    A compiled model cannot run a short last batch. `dropped_samples` go unread in each epoch, over all processes.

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
    """What `poptorch.DataLoader` yields in one process, from a map-style dataset that it partitions itself.

    `replication_factor` is for each process. A set-up that would crash, hang or yield nothing is a ConfigError.

    >>> loader_shape(dataset_size=1000, batch_size=4, device_iterations=10, gradient_accumulation=3, num_processes=2)
    LoaderShape(combined_batch_size=120, length=4, last_batch_size=120, dropped_samples=40)
    """

    def count(name: str, value: object, least: int = 1) -> int:
        return check_int(value, Where("loader_shape", name, value), least)

    samples, processes = count("dataset_size", dataset_size), count("num_processes", num_processes)
    combined = count("batch_size", batch_size) * count("device_iterations", device_iterations)
    combined *= count("replication_factor", replication_factor) * count(
        "gradient_accumulation", gradient_accumulation
    )
    process = count("process_id", process_id, 0)
    if process >= processes:
        raise ConfigError(
            f"loader_shape(process_id={process}): ids count from 0; give one below {processes}."
        )
    if check_bool(drop_last, Where("loader_shape", "drop_last", drop_last)):
        length, dropped = divmod(samples, combined * processes)
        if not length:
            raise ConfigError(
                f"loader_shape(dataset_size={samples}): one call takes {combined * processes:,} samples, so the "
                "loader has no batch; use fewer device_iterations or a smaller batch."
            )
        return LoaderShape(
            combined_batch_size=combined,
            length=length,
            last_batch_size=combined,
            dropped_samples=dropped,
        )
    share, extra = divmod(samples, processes)
    if extra and share % combined == 0:
        raise ConfigError(
            f"loader_shape(drop_last=False): the first {extra:,} of {processes:,} processes would get one batch more "
            "than the others, and wait for them for ever; use drop_last=True."
        )
    full, last = divmod(share + (process < extra) - 1, combined)
    return LoaderShape(
        combined_batch_size=combined, length=full + 1, last_batch_size=last + 1, dropped_samples=0
    )
