"""The data, and the batches that it is read in."""

from __future__ import annotations

from fractions import Fraction
from typing import Any, Mapping, Union

import attrs

from stepcalc.amounts import Amount, AmountLike, amount
from stepcalc.errors import ConfigError
from stepcalc.model.fields import (
    FrozenMap,
    Where,
    at_least,
    check_int,
    checked,
    instance,
    mapping_of,
    one_of,
    run_checks,
)
from stepcalc.tables import pluralize

MOST_PHASES = 10_000


@attrs.frozen
class Batch:
    """`micro` samples on each of `replicas` data-parallel replicas, and an update every `accumulation` batches.

    >>> sc.Batch(4, replicas=8, accumulation=4).global_size
    128
    """

    micro: int = checked(
        at_least(1, "it is the samples in one pass on one replica"), positional=True
    )
    replicas: int = checked(at_least(1, "use 1 for a single device"), 1)
    accumulation: int = checked(at_least(1, "use 1 for no accumulation"), 1)
    sequence_length: int | None = checked(
        at_least(1, "leave it out if tokens are not counted"), None
    )

    __attrs_post_init__ = run_checks

    @property
    def global_size(self) -> int:
        """The samples in one full update."""
        return self.micro * self.replicas * self.accumulation

    @staticmethod
    def from_global(
        size: int,
        *,
        micro: int,
        replicas: int = 1,
        sequence_length: int | None = None,
        rounding: str = "nearest",
    ) -> BatchFit:
        """Choose the accumulation for a wanted global size, rounding "nearest" (ties up), "down" or "up".

        The answer has the `batch`, the `wanted` size and their `difference`, and can stand in a Run as it is.

        >>> fit = sc.Batch.from_global(128, micro=4, replicas=6)
        >>> print(fit)
        4 x 6 replicas x 5 accumulated = 120 samples, rounded down from 128
        >>> fit.batch.accumulation, fit.difference
        (5, -8)
        """
        size = check_int(size, Where("Batch.from_global", "size", size))
        one_of("nearest", "down", "up")(rounding, Where("Batch.from_global", "rounding", rounding))
        single = Batch(micro, replicas=replicas, sequence_length=sequence_length)
        width = single.global_size
        accumulation = (
            size + {"nearest": width // 2, "down": 0, "up": width - 1}[rounding]
        ) // width
        return BatchFit(attrs.evolve(single, accumulation=max(1, accumulation)), size)

    def __str__(self) -> str:
        replicas, size = pluralize(self.replicas, "replica"), pluralize(self.global_size, "sample")
        return f"{self.micro:,} x {replicas} x {self.accumulation:,} accumulated = {size}"


@attrs.frozen
class BatchFit:
    """A batch, and the global size that was wanted of it."""

    batch: Batch
    wanted: int

    @property
    def difference(self) -> int:
        """The global size less the wanted one."""
        return self.batch.global_size - self.wanted

    def __str__(self) -> str:
        way = "up" if self.difference > 0 else "down"
        return f"{self.batch}, " + (
            f"rounded {way} from {self.wanted:,}" if self.difference else "as wanted"
        )


@attrs.frozen
class Ramp:
    """A global batch that grows in equal steps. Build one with `ramp`."""

    final: Batch = checked(instance(Batch), positional=True)
    start: int = checked(at_least(1))
    step: int = checked(at_least(1))
    over: Amount = checked(amount)

    def __attrs_post_init__(self) -> None:
        run_checks(self)
        width, growth = self.final.micro * self.final.replicas, self.final.global_size - self.start
        where = f"ramp(start={self.start}, step={self.step})"
        if self.start % width or self.step % width:
            raise ConfigError(
                f"{where}: a ramp changes the accumulation; use multiples of micro x replicas = {width}."
            )
        if growth < 0 or growth % self.step:
            raise ConfigError(
                f"{where}: whole steps from start do not reach the final size {self.final.global_size}; "
                "use a start at or below it and a step that divides the difference."
            )
        if growth // self.step >= MOST_PHASES:
            raise ConfigError(
                f"{where}: that is more than {MOST_PHASES:,} phases; use a larger step."
            )

    def phases(self) -> list[tuple[Amount, Batch]]:
        levels, width = (
            (self.final.global_size - self.start) // self.step,
            self.final.micro * self.final.replicas,
        )
        return [
            (
                Amount(
                    self.over.value * Fraction(level, levels or 1),
                    self.over.unit,
                    share=self.over.share,
                ),
                attrs.evolve(self.final, accumulation=(self.start + level * self.step) // width),
            )
            for level in range(levels + 1)
        ]


def ramp(final: Batch, *, start: int, step: int, over: AmountLike) -> Ramp:
    """Grow the global batch from `start` to that of `final`, by changing the accumulation.

    With K levels below the final one, the update after c of `over` has start + step * floor(c * K / over) samples.

    >>> grow = sc.ramp(sc.Batch(2, accumulation=3), start=2, step=2, over="8 samples")
    >>> plan = sc.plan(sc.Run(data=sc.Data(), batch=grow, length="5 updates"))
    >>> plan.events["optimizer/model"].to_numpy("samples").tolist()
    [2, 4, 8, 14, 20]
    """
    return Ramp(final, start=start, step=step, over=over)  # type: ignore[arg-type]


Batching = Union[Batch, Ramp, Mapping[Any, Batch]]


def _batch(value: object, where: object) -> Batch:
    return instance(Batch)(value.batch if isinstance(value, BatchFit) else value, where)


def batching(value: object, where: object) -> Batching:
    """One batch, a ramp, or a mapping from where each phase starts to its batch."""
    if isinstance(value, Ramp):
        return value
    if not isinstance(value, Mapping):
        return _batch(value, where)
    if len(value) > MOST_PHASES:
        raise ConfigError(f"{where}: that is more than {MOST_PHASES:,} phases; merge some.")
    found: FrozenMap[Amount, Batch] = mapping_of(amount, _batch)(value, where)
    if sum(start.value == 0 for start in found) != 1:
        raise ConfigError(
            f"{where}: exactly one phase must start at 0; give it a key such as '0 updates'."
        )
    if len({batch.sequence_length is None for batch in found.values()}) > 1:
        raise ConfigError(
            f"{where}: only some phases have a sequence_length; give it to all or to none."
        )
    return found


def batch_phases(batches: Batching) -> list[tuple[Amount, Batch]]:
    if isinstance(batches, Batch):
        return [(Amount(0, "batches"), batches)]
    return batches.phases() if isinstance(batches, Ramp) else list(batches.items())


@attrs.frozen
class Data:
    """A dataset of `samples`, or without them an endless stream, to which `epoch` gives nominal epochs.

    `shards` says what happens to samples that do not divide among the replicas: "pad" or "drop".
    `last_batch` is for an epoch's short last batch: "keep", "drop" or "fill".
    `leftover` is for its short last window: "flush", "carry" into the next epoch, or "drop".

    >>> def updates(data):
    ...     return sc.plan(sc.Run(data=data, batch=sc.Batch(1, accumulation=4), length="2 epochs")).end.updates
    >>> [updates(sc.Data(10, leftover=rule)) for rule in ("flush", "carry", "drop")]
    [6, 5, 4]
    """

    samples: int | None = checked(
        at_least(1, "leave it out for an endless stream"), None, positional=True
    )
    shards: str = checked(one_of("pad", "drop"), "pad")
    last_batch: str = checked(one_of("keep", "drop", "fill"), "keep")
    leftover: str = checked(one_of("flush", "carry", "drop"), "flush")
    epoch: Any = checked(amount, None)

    def __attrs_post_init__(self) -> None:
        run_checks(self)
        if self.epoch is None:
            return
        where = f"Data(epoch='{self.epoch}')"
        if self.samples is not None:
            raise ConfigError(
                f"{where}: the {self.samples:,} samples already make an epoch; give samples or epoch."
            )
        if (
            self.epoch.share
            or self.epoch.unit not in ("batches", "updates", "samples", "tokens")
            or not self.epoch.value
        ):
            raise ConfigError(
                f"{where}: an epoch is more than 0 batches, updates, samples or tokens, such as '500 updates'."
            )
