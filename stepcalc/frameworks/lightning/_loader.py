"""One pass over the data, once Lightning has put its own sampler into the loader."""

from __future__ import annotations

import attrs

from stepcalc.frameworks.kit import Arguments, make_loader
from stepcalc.points import ceil_div

ENDLESS_BATCHES = 2**62  # stands for the length of a stream that never ends


@attrs.frozen(kw_only=True, repr=False)
class ShardedLoader:
    """A DataLoader whose data is divided among `shards` processes.

    Attributes:
        dataset_size: The samples that the sampler or the stream yields. None if there is no end.
        shards: 1 if every process reads all of the data.
        batch_size: The samples in a full batch of one process.
        batches: Those of one pass.
        short_batches: The sizes of the last of them that are not full, on one process.
        length: What `len(loader)` says, if it has a length. A stream's workers can belie it.
    """

    dataset_size: int | None
    shards: int
    batch_size: int
    batches: int
    short_batches: tuple[int, ...]
    length: int

    def samples_read(self, batches: int) -> int:
        """The samples in the first batches of a pass, by all shards together, without padding."""
        full_batches = min(batches, self.batches - len(self.short_batches))
        short_samples = sum(self.short_batches[: batches - full_batches])
        samples = (full_batches * self.batch_size + short_samples) * self.shards
        return samples if self.dataset_size is None else min(samples, self.dataset_size)


def is_stream(arguments: Arguments) -> bool:
    return bool(arguments["iterable"] or not arguments["sized"])


def has_distributed_sampler(arguments: Arguments) -> bool:
    """Whether the user divides the data among the processes, so that Lightning does not."""
    sampler = arguments["sampler"] or ""
    return bool(arguments["num_replicas"]) or sampler.endswith("DistributedSampler")


def build_loader(
    arguments: Arguments, *, replicas: int, use_distributed_sampler: bool, overfits: bool
) -> ShardedLoader:
    size = arguments["dataset_size"]
    if is_stream(arguments):  # which Lightning cannot divide
        shards = arguments["num_replicas"] or 1
        return _one_pass(arguments, size, shards, workers=arguments["num_workers"])

    shards = replicas if use_distributed_sampler else 1
    if overfits:  # Lightning puts a SequentialSampler in the place of any other
        return _one_pass(arguments, size, shards)
    if has_distributed_sampler(arguments):
        shards = arguments["num_replicas"] or replicas
    # Lightning's DistributedSampler replaces these two, and wraps any other.
    is_replaced = shards > 1 and arguments["sampler"] in ("RandomSampler", "SequentialSampler")
    if arguments["num_samples"] is not None and not is_replaced:
        size = arguments["num_samples"]
    return _one_pass(arguments, size, shards)


def _one_pass(
    arguments: Arguments, size: int | None, shards: int, workers: int = 1
) -> ShardedLoader:
    batch_size = arguments["batch_size"]
    drop_last = arguments["drop_last"]
    # DistributedSampler pads the shards to one length.
    shard_size = ENDLESS_BATCHES * batch_size if size is None else ceil_div(size, shards)

    # Each worker batches its own part of a stream, so each can end with a short batch.
    workers = 1 if size is None else max(1, workers)
    part_size, longer_parts = divmod(shard_size, workers)
    part_sizes = [part_size + 1] * longer_parts + [part_size] * (workers - longer_parts)
    parts = [make_loader(part, batch_size, drop_last=drop_last) for part in part_sizes]
    last_sizes = [part.last_batch_size for part in parts]
    return ShardedLoader(
        dataset_size=size,
        shards=shards,
        batch_size=batch_size,
        batches=sum(part.batches for part in parts),
        short_batches=tuple(last for last in last_sizes if last < batch_size),
        length=make_loader(shard_size, batch_size, drop_last=drop_last).batches,
    )
