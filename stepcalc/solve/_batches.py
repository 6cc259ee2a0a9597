"""Which micro-batch size and accumulation give a global batch size."""

from __future__ import annotations

import attrs

from stepcalc._math.divisors import divisors, largest_divisor
from stepcalc.amounts import Amount, AmountLike
from stepcalc.errors import ConfigError
from stepcalc.model.data import Batch
from stepcalc.model.fields import Where, check_int
from stepcalc.points import LIMIT
from stepcalc.solve._counts import nearest_multiples, parse_count
from stepcalc.tables import Table, Tabular, pluralize

_MAX_EXACT_ROWS = 8


@attrs.frozen(repr=False)
class BatchOptions(Tabular):
    """The ways to reach a global batch size, from `solve.batches`. It prints as a table.

    Attributes:
        wanted: The global batch size that was asked for, in samples.
        best: The first of `exact`, or else the first of `near`.
        exact: Every Batch of exactly that size, largest micro-batch first.
        near: Batches that miss it, nearest first. They are the nearest size on each side if none
            is exact, and the nearest sizes that fill a device if no exact one does.

    Examples:
        >>> import stepcalc as sc
        >>> options = sc.solve.batches(96, replicas=8, largest_micro=4)
        >>> [(batch.micro, batch.accumulation) for batch in options.exact]
        [(4, 3), (3, 4), (2, 6), (1, 12)]
        >>> options.near
        ()
    """

    wanted: int
    best: Batch
    exact: tuple[Batch, ...]
    near: tuple[Batch, ...]

    def _table(self) -> Table:
        replicas = pluralize(self.best.replicas, "replica")
        verdict = "no exact way"
        if self.exact:
            verdict = pluralize(len(self.exact), "exact way")
        notes = []
        if len(self.exact) > _MAX_EXACT_ROWS:
            notes.append(f"The table shows the first {_MAX_EXACT_ROWS}; .exact has them all.")
        shown = self.exact[:_MAX_EXACT_ROWS] + self.near
        return Table(
            heading=f"A global batch of {self.wanted:,} on {replicas}: {verdict}",
            rows=[self._row(batch) for batch in shown],
            notes=notes,
            columns=("micro", "accumulation", "global batch", "miss"),
        )

    def _row(self, batch: Batch) -> list[str]:
        numbers = (batch.micro, batch.accumulation, batch.global_size)
        cells = [f"{number:,}" for number in numbers]
        miss = batch.global_size - self.wanted
        if not miss:
            return [*cells, "exact"]
        relative_miss = miss / self.wanted
        return [*cells, f"{miss:+,} ({relative_miss:+.1%})"]


def batches(
    size: int | AmountLike,
    *,
    replicas: int = 1,
    largest_micro: int | None = None,
    sequence_length: int | None = None,
) -> BatchOptions:
    """Find the micro-batch sizes and accumulations that give a global batch size.

    Args:
        size: The global batch size, in samples. An amount in tokens, such as "4M tokens", is
            rounded to the nearest number of whole sequences.
        replicas: The number of data-parallel devices.
        largest_micro: The most samples that fit on one device. By default, there is no limit.
        sequence_length: The tokens in a sample. It is needed for a size in tokens.

    Returns:
        The exact ways and the nearest misses.

    Examples:
        >>> import stepcalc as sc
        >>> sc.solve.batches(128, replicas=6, largest_micro=4)
        A global batch of 128 on 6 replicas: no exact way
          micro  accumulation  global batch  miss
          3      7             126           -2 (-1.6%)
          2      11            132           +4 (+3.1%)
          4      5             120           -8 (-6.2%)
          4      6             144           +16 (+12.5%)
    """
    replicas = _check_argument("replicas", replicas, fix="use 1 for a single device")
    max_micro = LIMIT
    if largest_micro is not None:
        max_micro = _check_argument("largest_micro", largest_micro, fix="leave it out")
    if sequence_length is not None:
        sequence_length = _check_argument("sequence_length", sequence_length)
    wanted = _parse_global_size(size, sequence_length)

    def build_batch(per_replica: int, micro: int) -> Batch:
        return Batch(
            micro,
            replicas=replicas,
            accumulation=per_replica // micro,
            sequence_length=sequence_length,
        )

    exact = []
    per_replica, remainder = divmod(wanted, replicas)
    if not remainder:
        for micro in reversed(divisors(per_replica)):
            if micro <= max_micro:
                exact.append(build_batch(per_replica, micro))

    near = []
    for global_size in _near_sizes(wanted, replicas, max_micro):
        per_replica = global_size // replicas
        if per_replica <= LIMIT:
            near.append(build_batch(per_replica, largest_divisor(per_replica, max_micro)))
    near.sort(key=lambda batch: _preference(batch, wanted))

    best = exact[0] if exact else near[0]
    return BatchOptions(wanted=wanted, best=best, exact=tuple(exact), near=tuple(near))


def _near_sizes(wanted: int, replicas: int, max_micro: int) -> set[int]:
    """The nearest global sizes that the replicas can share, and the nearest that fill them."""
    sizes = nearest_multiples(wanted, replicas)
    full_devices = max_micro * replicas
    if full_devices < wanted:
        sizes |= nearest_multiples(wanted, full_devices)
    return sizes - {wanted}


def _preference(batch: Batch, wanted: int) -> tuple[int, int, int]:
    """A sort key: the smallest miss, then the largest micro-batch, then the smaller size."""
    miss = abs(batch.global_size - wanted)
    return miss, -batch.micro, batch.global_size


def _check_argument(name: str, value: object, fix: str = "") -> int:
    return check_int(value, Where("solve.batches", name, value), fix=fix)


def _parse_global_size(size: object, sequence_length: int | None) -> int:
    """The size in samples."""
    if not isinstance(size, (str, Amount)):
        return _check_argument("size", size)
    where = Where("solve.batches", "size", size)
    count, unit = parse_count(size, where)
    if unit == "samples":
        return count
    if unit != "tokens" or not sequence_length:
        raise ConfigError(
            f"{where}: a global batch is a number of samples; "
            "give that, or tokens and sequence_length."
        )
    sequences, spare_tokens = divmod(count, sequence_length)
    if 2 * spare_tokens >= sequence_length:  # half a sequence rounds up
        sequences += 1
    return max(1, sequences)
