"""One pass of a data loader: its batches, its samples, and the updates that they fall into."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from stepcalc.points import NOTHING, Points, Stride, Tile, ceil_div, each_tick, only, splice


@attrs.frozen(kw_only=True)
class Loader:
    """One pass over a dataset, counted over all processes together. `make_loader` builds it.

    Attributes:
        dataset_size: The samples in the dataset.
        samples_per_batch: The samples in a full batch.
        batches: The batches in one pass.
        last_batch_size: The samples in the last batch, padding included.
        sampled: The dataset's samples that the sampler hands on to be batched.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> loader = kit.make_loader(10, 4, drop_last=True)
        >>> loader.batches, loader.dropped
        (2, 2)
    """

    dataset_size: int
    samples_per_batch: int
    batches: int
    last_batch_size: int
    sampled: int

    @property
    def samples(self) -> int:
        """The samples in one pass, padding included."""
        if not self.batches:
            return 0
        return (self.batches - 1) * self.samples_per_batch + self.last_batch_size

    @property
    def dropped(self) -> int:
        """The samples of the dataset that a pass leaves unread."""
        return self.dataset_size - self.samples_read(self.batches)

    @property
    def padded(self) -> int:
        """The samples that a pass repeats to fill its last batch."""
        return self.samples - self.samples_read(self.batches)

    def samples_read(self, batches: int) -> int:
        """Count the dataset's samples in the first batches of a pass.

        Args:
            batches: How many batches have been read.

        Returns:
            Their samples, without padding.
        """
        return min(batches * self.samples_per_batch, self.samples, self.sampled)


def make_loader(
    dataset_size: int,
    samples_per_batch: int,
    *,
    drop_last: bool,
    pad_to: int = 1,
    sampler_length: int | None = None,
) -> Loader:
    """Work out one pass over a dataset.

    Args:
        dataset_size: The samples in the dataset.
        samples_per_batch: The samples in a full batch, over all processes.
        drop_last: Whether a short last batch is dropped.
        pad_to: A short last batch that is kept is padded to a multiple of this.
        sampler_length: The samples that are batched, if a sampler pads or trims the dataset
            first, as DistributedSampler does.

    Returns:
        The pass's batches and samples.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> loader = kit.make_loader(10, 4, drop_last=False, pad_to=4)
        >>> loader.batches, loader.padded
        (3, 2)
    """
    length = dataset_size if sampler_length is None else sampler_length
    batches, remainder = divmod(length, samples_per_batch)
    last_batch_size = samples_per_batch
    if remainder and not drop_last:
        batches += 1
        last_batch_size = ceil_div(remainder, pad_to) * pad_to
    return Loader(
        dataset_size=dataset_size,
        samples_per_batch=samples_per_batch,
        batches=batches,
        last_batch_size=last_batch_size,
        sampled=min(dataset_size, length),
    )


def pass_samples(loader: Loader, start: int) -> Points:
    """The sample counter of one pass whose first batch follows tick `start`."""
    end = start + loader.batches
    full_batches = each_tick(loader.samples_per_batch, start)
    last_batch = only(end, loader.last_batch_size)
    return splice([(start, full_batches), (end - 1, last_batch)])


def pass_updates(start: int, batches: int, accumulation: int, *, flush: bool) -> Points:
    """The updates in the batches after tick `start`. With `flush`, a short window gets one too."""
    full_windows = Stride(accumulation, start + accumulation, batches // accumulation)
    if not flush or not batches:
        return full_windows
    end = start + batches
    return splice([(start, full_windows), (end - 1, only(end))])


def repeat_passes(one_pass: Callable[[int], Points], start: int, batches: int) -> Points:
    """Pass after pass from tick `start` on, given the points of a pass that follows any tick."""
    if not batches:
        return NOTHING
    return Tile(one_pass(start), start, batches)
