"""Reading a plan's samples from a dataset that can only be iterated.

The stream is the whole data. Every rank and every worker reads all of it and keeps its part, so
the samples of an update do not depend on how many ranks or workers there are.
"""

from __future__ import annotations

import contextlib
import itertools
import random
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.data._utils import worker

from stepcalc._math.permutation import derive_keys
from stepcalc.adapters._loops import FIRST_SAMPLE
from stepcalc.adapters._rank_batches import RankBatches, StreamIndex
from stepcalc.adapters.torch.sampler import seed_argument
from stepcalc.adapters.torch.state import get_rng_state, set_rng_state
from stepcalc.errors import ConfigError

T = TypeVar("T")

_END = object()


def is_stream(dataset: object) -> bool:
    if isinstance(dataset, IterableDataset):
        return True
    return isinstance(dataset, Iterable) and not hasattr(dataset, "__getitem__")


class Stream:
    """A user's stream, which is known to start at the same sample each time.

    Attributes:
        dataset: The iterable of samples.
        seed: The seed of the random numbers that it draws.
        size: The samples in one pass, or None if one pass lasts the whole run.
        order: The seed and a checksum of the first sample, as a loop's state stores them.
    """

    def __init__(self, dataset: Iterable[object], *, seed: int | None, size: int | None) -> None:
        self.dataset = dataset
        self.seed = seed or 0
        self.size = size
        checksum = self._first_checksum()
        if isinstance(dataset, Iterator) and not isinstance(dataset, IterableDataset):
            raise _cannot_restart_error()
        if checksum != self._first_checksum():
            raise _cannot_restart_error()
        self.order = f"{seed_argument(seed)}{FIRST_SAMPLE}{checksum:08x}"

    def _first_checksum(self) -> int:
        (sample,) = StreamReader(self).read([StreamIndex(epoch=0, offset=0)])
        return zlib.crc32(b"".join(_contents(sample)))


class StreamReader:
    """One process's place in a stream. It goes back by starting the stream again."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._samples: Iterator[object] = iter(())
        self._epoch: int | None = None
        self._offset = 0
        self._rng_state: Mapping[str, object] = {}

    def read(self, indices: Sequence[StreamIndex]) -> list[object]:
        """The samples at these indices, in the order of the indices."""
        with self._isolated():
            samples = {index: self._read_sample(index) for index in sorted(set(indices))}
        return [samples[index] for index in indices]

    @contextlib.contextmanager
    def _isolated(self) -> Iterator[None]:
        """Make the stream behave the same in every process, and leave training's random state.

        It gets random generators of its own. It sees no worker, or it might yield only a shard.
        """
        training_rng_state = get_rng_state()
        worker_info = get_worker_info()
        worker._worker_info = None
        if self._rng_state:
            set_rng_state(self._rng_state)
        try:
            yield
        finally:
            self._rng_state = get_rng_state()
            set_rng_state(training_rng_state)
            worker._worker_info = worker_info

    def _read_sample(self, index: StreamIndex) -> object:
        if self._epoch not in (None, index.epoch):
            self._validate_pass_ends()
        if index.epoch != self._epoch or index.offset < self._offset:
            self._start_pass(index.epoch)
        self._skip_to(index.offset)
        return self._next_sample()

    def _start_pass(self, epoch: int) -> None:
        key = int(derive_keys(self._stream.seed, epoch)[0])
        torch.default_generator.manual_seed(key)
        random.seed(key)
        np.random.seed(key % 2**32)
        dataset = self._stream.dataset
        if hasattr(dataset, "set_epoch"):
            dataset.set_epoch(epoch)
        self._samples = iter(dataset)
        self._epoch = epoch
        self._offset = 0

    def _skip_to(self, offset: int) -> None:
        while self._offset < offset:
            self._next_sample()

    def _next_sample(self) -> object:
        sample = next(self._samples, _END)
        if sample is _END:
            raise ConfigError(
                f"loader(dataset): the stream ended after {self._offset:,} samples, and the plan "
                "needs more. It must yield the samples of all replicas; if it does, "
                f"plan with Data({self._offset}), so that each epoch starts it again."
            )
        self._offset += 1
        return sample

    def _validate_pass_ends(self) -> None:
        size = self._stream.size
        assert size is not None  # or there would be only one pass
        self._skip_to(size)
        if next(self._samples, _END) is not _END:
            raise ConfigError(
                f"Data({size}): the stream has more samples, which no epoch would read; "
                f"plan with its size, or with Data(epoch='{size} samples') if it has no end."
            )


class PlanStream(IterableDataset):  # type: ignore[type-arg]
    """One replica's batches from a stream, as lists of samples."""

    def __init__(self, stream: Stream, batches: RankBatches) -> None:
        self.stream = stream
        self._batches = batches

    def __iter__(self) -> Iterator[list[object]]:
        reader = StreamReader(self.stream)
        return map(reader.read, for_this_worker(self._batches.stream_indices()))

    def __len__(self) -> int:
        return len(self._batches)


def for_this_worker(batches: Iterable[T]) -> Iterable[T]:
    """The batches that this worker loads. A DataLoader asks its workers round-robin."""
    worker_info = get_worker_info()
    if worker_info is None:
        return batches
    return itertools.islice(batches, worker_info.id, None, worker_info.num_workers)


def _contents(sample: object) -> Iterator[bytes]:
    """A sample's numbers and text. Other objects are left out, since they may show an address."""
    if isinstance(sample, (torch.Tensor, np.ndarray, np.generic)):
        sample = sample.tolist()
    if isinstance(sample, Mapping):
        sample = [sample[key] for key in sorted(sample, key=str)]
    if isinstance(sample, (list, tuple)):
        for item in sample:
            yield from _contents(item)
    elif isinstance(sample, (int, float, str, bytes)):
        yield repr(sample).encode()


def _cannot_restart_error() -> ConfigError:
    return ConfigError(
        "loader(dataset): the stream does not start again at the same sample, so a resume could "
        "not find its place; pass an IterableDataset whose __iter__ always starts from the "
        "beginning, and seed any random generator of its own there."
    )
