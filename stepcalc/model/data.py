"""The dataset, and the batches that it is read in."""

from __future__ import annotations

from fractions import Fraction
from typing import Literal, get_args

import attrs

from stepcalc.amounts import Amount, AmountLike, amount, tokens
from stepcalc.errors import ConfigError
from stepcalc.model.fields import (
    Where,
    at_least,
    checked_by,
    instance,
    one_of,
    run_checks,
)
from stepcalc.model.sizes import SizeLike, check_size, describe_size, in_samples
from stepcalc.tables import pluralize

MAX_PHASES = 10_000  # planning costs time for each phase

BatchRounding = Literal["nearest", "down", "up"]
Shards = Literal["pad", "drop"]
LastBatch = Literal["keep", "drop", "fill"]
Leftover = Literal["flush", "carry", "drop"]

_EPOCH_UNITS = ("batches", "updates", "samples", "tokens")


@attrs.frozen
class Batch:
    """The batch size: per replica, across replicas, and with gradient accumulation.

    Attributes:
        micro: The samples in one forward and backward pass on one replica.
        replicas: The number of data-parallel replicas.
        accumulation: The batches that are accumulated into one update.
        sequence_length: The tokens in a sample. It is needed only to count tokens.

    Examples:
        >>> import stepcalc as sc
        >>> sc.Batch(4, replicas=8, accumulation=4).global_size
        128
    """

    micro: int = attrs.field(
        metadata=checked_by(at_least(1, "it is the samples in one pass on one replica"))
    )
    replicas: int = attrs.field(
        default=1,
        kw_only=True,
        metadata=checked_by(at_least(1, "use 1 for a single device")),
    )
    accumulation: int = attrs.field(
        default=1,
        kw_only=True,
        metadata=checked_by(at_least(1, "use 1 for no accumulation")),
    )
    sequence_length: int | None = attrs.field(
        default=None,
        kw_only=True,
        metadata=checked_by(at_least(1, "leave it out if tokens are not counted")),
    )

    def __attrs_post_init__(self) -> None:
        run_checks(self)

    @property
    def global_size(self) -> int:
        """The samples in one full update: micro x replicas x accumulation."""
        return self.micro * self.replicas * self.accumulation

    @staticmethod
    def from_global(
        size: SizeLike,
        *,
        micro: int,
        replicas: int = 1,
        sequence_length: int | None = None,
        rounding: BatchRounding = "nearest",
    ) -> BatchFit:
        """Choose the accumulation that gives a global batch size, or comes close to it.

        Args:
            size: The global batch size that you want: samples, or an amount such as "8Mi tokens".
            micro: The samples in one pass on one replica.
            replicas: The number of data-parallel replicas.
            sequence_length: The tokens in a sample, if tokens are counted.
            rounding: Which way to go if micro x replicas does not divide `size`. "nearest"
                rounds a tie up. The accumulation is never less than 1.

        Returns:
            The batch, with how far it is from `size`. A Run takes it in place of a Batch.

        Examples:
            >>> import stepcalc as sc
            >>> print(sc.Batch.from_global(128, micro=4, replicas=6))
            4 x 6 replicas x 5 accumulated = 120 samples, rounded down from 128
            >>> print(sc.Batch.from_global(128, micro=4, replicas=6, rounding="up"))
            4 x 6 replicas x 6 accumulated = 144 samples, rounded up from 128
            >>> fit = sc.Batch.from_global("8Mi tokens", micro=1, replicas=64, sequence_length=4096)
            >>> fit.batch.accumulation, fit.wanted
            (32, 2048)
        """
        where = Where("Batch.from_global", "size", size)
        wanted = check_size(size, where)
        check_rounding = one_of(*get_args(BatchRounding))
        check_rounding(rounding, Where("Batch.from_global", "rounding", rounding))

        unaccumulated = Batch(micro, replicas=replicas, sequence_length=sequence_length)
        samples_per_batch = unaccumulated.global_size
        samples = in_samples(wanted, unaccumulated.sequence_length, where)
        accumulation, remainder = divmod(samples, samples_per_batch)
        if rounding == "nearest":
            rounds_up = 2 * remainder >= samples_per_batch
        else:
            rounds_up = rounding == "up" and remainder > 0
        if rounds_up:
            accumulation += 1
        batch = attrs.evolve(unaccumulated, accumulation=max(1, accumulation))
        wanted_tokens = None if isinstance(wanted, int) else int(wanted.value)
        return BatchFit(batch, wanted=int(samples), wanted_tokens=wanted_tokens)

    def __str__(self) -> str:
        replicas = pluralize(self.replicas, "replica")
        samples = pluralize(self.global_size, "sample")
        return f"{self.micro:,} x {replicas} x {self.accumulation:,} accumulated = {samples}"


@attrs.frozen
class BatchFit:
    """The batch that `Batch.from_global` chose, and the global size that it was asked for.

    Attributes:
        batch: The chosen batch.
        wanted: The global batch size that was asked for, in whole samples.
        wanted_tokens: The same in tokens, if it was given in tokens.

    Examples:
        >>> import stepcalc as sc
        >>> fit = sc.Batch.from_global(128, micro=4, replicas=6)
        >>> fit.batch.accumulation, fit.batch.global_size, fit.wanted, fit.difference
        (5, 120, 128, -8)
    """

    batch: Batch
    wanted: int
    wanted_tokens: int | None = attrs.field(default=None, kw_only=True)

    @property
    def difference(self) -> int:
        """The batch's global size minus the wanted size."""
        return self.batch.global_size - self.wanted

    def __str__(self) -> str:
        chosen = str(self.batch)
        size = self.batch.global_size
        wanted = self.wanted
        if self.wanted_tokens and self.batch.sequence_length:
            size *= self.batch.sequence_length
            wanted = self.wanted_tokens
            chosen += f", {pluralize(size, 'token')}"
        if size > wanted:
            return f"{chosen}, rounded up from {wanted:,}"
        if size < wanted:
            return f"{chosen}, rounded down from {wanted:,}"
        return f"{chosen}, as wanted"


def _to_ramp_length(value: AmountLike) -> Amount:
    return amount(value, Where("Ramp", "over", value))


@attrs.frozen
class Ramp:
    """A global batch size that grows in equal steps, as `sc.ramp` returns it.

    Attributes:
        final: The batch at the end of the ramp.
        start: The first global batch size, in samples.
        step: The samples that each step adds to the global batch size.
        over: How long the ramp takes.

    Examples:
        >>> import stepcalc as sc
        >>> ramp = sc.ramp(sc.Batch(2, accumulation=3), start=2, step=2, over="8 samples")
        >>> [(str(start), batch.global_size) for start, batch in ramp.phases()]
        [('0 samples', 2), ('4 samples', 4), ('8 samples', 6)]
    """

    final: Batch = attrs.field(metadata=checked_by(instance(Batch)))
    start: int = attrs.field(kw_only=True, metadata=checked_by(at_least(1)))
    step: int = attrs.field(kw_only=True, metadata=checked_by(at_least(1)))
    over: Amount = attrs.field(kw_only=True, converter=_to_ramp_length)

    def __attrs_post_init__(self) -> None:
        run_checks(self)
        where = f"ramp(start={self.start}, step={self.step})"
        samples_per_batch = self._samples_per_batch
        if self.start % samples_per_batch or self.step % samples_per_batch:
            raise ConfigError(
                f"{where}: a ramp changes the accumulation; "
                f"use multiples of micro x replicas = {samples_per_batch}."
            )
        final_size = self.final.global_size
        growth = final_size - self.start
        if growth < 0 or growth % self.step:
            raise ConfigError(
                f"{where}: whole steps from start do not reach the final size {final_size}; "
                "use a start at or below it and a step that divides the difference."
            )
        if growth // self.step >= MAX_PHASES:
            raise ConfigError(
                f"{where}: that is more than {MAX_PHASES:,} phases; use a larger step."
            )

    @property
    def _samples_per_batch(self) -> int:
        return self.final.micro * self.final.replicas

    def phases(self) -> list[tuple[Amount, Batch]]:
        """List each batch size of the ramp.

        Returns:
            Pairs of where a phase starts and its batch, in order. The last batch is `final`.
        """
        sizes = range(self.start, self.final.global_size + 1, self.step)
        increases = max(1, len(sizes) - 1)
        phases = []
        for index, size in enumerate(sizes):
            progress = Fraction(index, increases)
            start = Amount(self.over.value * progress, self.over.unit, share=self.over.share)
            batch = attrs.evolve(self.final, accumulation=size // self._samples_per_batch)
            phases.append((start, batch))
        return phases


def ramp(final: Batch | BatchFit, *, start: SizeLike, step: SizeLike, over: AmountLike) -> Ramp:
    """Grow the global batch size in equal steps, by raising the accumulation.

    With K sizes below the final one, the update that begins after c of `over` has
    `start + step * floor(c * K / over)` samples.

    Args:
        final: The batch at the end of the ramp.
        start: The first global batch size, a multiple of micro x replicas. It is in samples, or
            an amount such as "2Mi tokens".
        step: What each step adds to it, in the same way.
        over: How long the ramp takes, such as "30B tokens" or "5%". In one of several phases, it
            counts from that phase's start, and the next phase cuts it short.

    Returns:
        A value for a Run's `batch`, or for one of its phases.

    Examples:
        >>> import stepcalc as sc
        >>> ramp = sc.ramp(sc.Batch(2, accumulation=3), start=2, step=2, over="8 samples")
        >>> plan = sc.plan(sc.Run(data=sc.Data(), batch=ramp, length="5 updates"))
        >>> plan.events["optimizer/model"].to_numpy("samples").tolist()
        [2, 4, 8, 14, 20]
    """
    if isinstance(final, BatchFit):
        final = final.batch
    final = instance(Batch)(final, Where("ramp", "final", final))
    first_size = _ramp_size(start, final, "start")
    increase = _ramp_size(step, final, "step")
    return Ramp(final, start=first_size, step=increase, over=over)


def _ramp_size(value: SizeLike, final: Batch, field: str) -> int:
    """A ramp's `start` or `step`, in samples."""
    where = Where("ramp", field, value)
    size = check_size(value, where)
    if isinstance(size, int):
        return size
    samples = in_samples(size, final.sequence_length, where)
    samples_per_batch = final.micro * final.replicas
    if samples % samples_per_batch:
        assert final.sequence_length
        tokens_per_batch = samples_per_batch * final.sequence_length
        nearest = tokens(max(1, round(samples / samples_per_batch)) * tokens_per_batch)
        raise ConfigError(
            f"{where}: a ramp changes the accumulation; use a multiple of "
            f"micro x replicas x sequence_length = {tokens_per_batch:,}, such as '{nearest}'."
        )
    return int(samples)


def _to_dataset_size(value: float | AmountLike | None) -> int | Amount | None:
    if value is None:
        return None
    where = Where("Data", "samples", value)
    return check_size(value, where, fix="leave it out for an endless stream")


def _to_epoch_length(value: AmountLike | None) -> Amount | None:
    if value is None:
        return None
    return amount(value, Where("Data", "epoch", value))


@attrs.frozen
class Data:
    """The size of the dataset, and what happens at the end of an epoch.

    Attributes:
        samples: The samples in the dataset, or None for an endless stream. An amount such as
            "1.2T tokens" holds the whole sequences that fit, at each batch's `sequence_length`.
        shards: What happens to samples that do not divide among the replicas: "pad" repeats
            some, as `DistributedSampler` does, and "drop" leaves the extra ones out.
        last_batch: What happens to an epoch's short last batch: "keep" it, "drop" it, or "fill"
            it to the full size.
        leftover: What happens to an epoch's last batches if they do not fill an accumulation
            window: "flush" them as a smaller update, "carry" them into the next epoch, or
            "drop" them.
        epoch: The length of a nominal epoch of an endless stream, such as "500 updates".

    Examples:
        Ten batches an epoch, accumulated in fours, leave two over:

        >>> import stepcalc as sc
        >>> batch = sc.Batch(1, accumulation=4)
        >>> for leftover in ("flush", "carry", "drop"):
        ...     run = sc.Run(data=sc.Data(10, leftover=leftover), batch=batch, length="2 epochs")
        ...     print(leftover, sc.plan(run).end.updates)
        flush 6
        carry 5
        drop 4
    """

    samples: int | Amount | None = attrs.field(default=None, converter=_to_dataset_size)
    shards: Shards = attrs.field(
        default="pad",
        kw_only=True,
        metadata=checked_by(one_of(*get_args(Shards))),
    )
    last_batch: LastBatch = attrs.field(
        default="keep",
        kw_only=True,
        metadata=checked_by(one_of(*get_args(LastBatch))),
    )
    leftover: Leftover = attrs.field(
        default="flush",
        kw_only=True,
        metadata=checked_by(one_of(*get_args(Leftover))),
    )
    epoch: Amount | None = attrs.field(default=None, kw_only=True, converter=_to_epoch_length)

    def __attrs_post_init__(self) -> None:
        run_checks(self)
        epoch = self.epoch
        if epoch is None:
            return
        where = f"Data(epoch='{epoch}')"
        if self.samples is not None:
            raise ConfigError(
                f"{where}: the {describe_size(self.samples)} already make an epoch; "
                "give samples or epoch."
            )
        if epoch.share or epoch.unit not in _EPOCH_UNITS or epoch.value == 0:
            raise ConfigError(
                f"{where}: an epoch is more than 0 batches, updates, samples or tokens, "
                "such as '500 updates'."
            )
