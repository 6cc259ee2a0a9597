"""What a Run's `batch` can be: one batch, a ramp, or phases that are each of those."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Mapping, Protocol, Union

from stepcalc.amounts import Amount, AmountLike, amount
from stepcalc.errors import ConfigError
from stepcalc.model.data import MAX_PHASES, Batch, BatchFit, Ramp
from stepcalc.model.fields import instance, mapping_of


class Phases(Protocol):
    """A mapping from where each phase starts to its batch or ramp.

    `Mapping[AmountLike, Batch]` would not do: a type checker refuses a `dict[str, Batch]` for it.
    """

    def items(self) -> Iterable[tuple[AmountLike, Batch | BatchFit | Ramp]]: ...


BatchingLike = Union[Batch, BatchFit, Ramp, Phases]  # what a Run accepts
Batching = Union[Batch, Ramp, Mapping[Amount, Union[Batch, Ramp]]]  # what it stores


def _check_phase(value: object, where: object) -> Batch | Ramp:
    if isinstance(value, Ramp):
        return value
    if isinstance(value, BatchFit):
        value = value.batch
    return instance(Batch)(value, where)


def check_batching(value: object, where: object) -> Batching:
    """One batch, a ramp, or a mapping from where each phase starts to its batch or ramp."""
    if not isinstance(value, Mapping):
        return _check_phase(value, where)

    if sum(map(_count_sizes, value.values())) > MAX_PHASES:
        raise ConfigError(f"{where}: that is more than {MAX_PHASES:,} phases; merge some.")
    phases = mapping_of(amount, _check_phase)(value, where)
    starts_at_zero = [start for start in phases if start.value == 0]
    if len(starts_at_zero) != 1:
        raise ConfigError(
            f"{where}: exactly one phase must start at 0; give it a key such as '0 updates'."
        )
    counts_tokens = [batch.sequence_length is not None for batch in all_batches(phases)]
    if any(counts_tokens) and not all(counts_tokens):
        raise ConfigError(
            f"{where}: only some phases have a sequence_length; give it to all or to none."
        )
    return phases


def _count_sizes(phase: object) -> int:
    if isinstance(phase, Ramp):
        return (phase.final.global_size - phase.start) // phase.step + 1
    return 1


def written_phases(batching: Batching) -> list[tuple[Amount, Batch | Ramp]]:
    """Pairs of where a phase starts and its batch or ramp. One of those alone is one phase."""
    if isinstance(batching, (Batch, Ramp)):
        return [(Amount(0, "batches"), batching)]
    return list(batching.items())


def all_batches(batching: Batching) -> Iterator[Batch]:
    """Every batch that is written, with each size of a ramp."""
    for _, phase in written_phases(batching):
        if isinstance(phase, Ramp):
            yield from (batch for _, batch in phase.phases())
        else:
            yield phase
