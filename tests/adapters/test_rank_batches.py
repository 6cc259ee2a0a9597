"""Each replica's batches, compared with a naive loader and with the plan's own counters."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc._math.permutation import Shuffle
from stepcalc.adapters._rank_batches import RankBatches, batch_layout, replica_counts
from tests.adapters.strategies import plans
from tests.helpers.builders import simple_plan


class Sample(NamedTuple):
    position: int  # in the epoch's order
    is_real: bool


class NaiveBatch(NamedTuple):
    epoch: int
    by_rank: list  # each replica's Samples

    @property
    def samples(self):
        return list(itertools.chain(*self.by_rank))


def naive_batches(plan):
    """Load one batch at a time from the run's very start, and return those of the plan."""
    data = plan.run.data
    phases = batch_layout(plan).phases
    epoch = 0
    samples_read = 0
    queue = []
    loaded = []
    for tick in range(plan.end.batches):
        for phase in phases:
            if phase.at != tick:
                continue
            batch = phase.batch
            queue = rest_of_epoch(data, batch, samples_read)
            if not queue:  # the new batch drops what was left of this epoch
                epoch += 1
                samples_read = 0
                queue = rest_of_epoch(data, batch, samples_read)

        loaded.append(NaiveBatch(epoch, queue.pop(0)))
        samples_read += sum(sample.is_real for sample in loaded[-1].samples)
        if not queue:
            if data.samples:
                epoch += 1
                samples_read = 0
            queue = rest_of_epoch(data, batch, samples_read)
    return loaded[plan.start.batches :]


def rest_of_epoch(data, batch, samples_read):
    """The remaining batches of an epoch, or a stream's next one, as each replica's Samples."""
    batch_size = batch.micro * batch.replicas
    stop = data.samples or samples_read + batch_size
    samples = [Sample(position, is_real=True) for position in range(samples_read, stop)]
    while data.shards == "drop" and len(samples) % batch.replicas:
        samples.pop()

    padding = itertools.cycle(range(samples_read + len(samples)))
    pad_to = batch_size if data.last_batch == "fill" else batch.replicas
    while len(samples) % pad_to:
        samples.append(Sample(next(padding), is_real=False))

    batches = [samples[first : first + batch_size] for first in range(0, len(samples), batch_size)]
    if data.last_batch == "drop":
        batches = [samples for samples in batches if len(samples) == batch_size]
    while data.samples and data.leftover == "drop" and len(batches) % batch.accumulation:
        batches.pop()
    return [round_robin(samples, batch.replicas) for samples in batches]


def round_robin(samples, replicas):
    return [samples[rank::replicas] for rank in range(replicas)]


def all_ranks(plan):
    """The batches of each rank that takes part in the whole plan."""
    replicas = min(replica_counts(plan), default=1)
    return [RankBatches(plan, rank) for rank in range(replicas)]


@given(plans(), st.none() | st.integers(0, 9))
def test_each_replica_reads_its_share_of_each_batch(plan, seed):
    dataset_size = plan.run.data.samples
    batches = naive_batches(plan)
    for rank_batches in all_ranks(plan):
        expected = []
        for batch in batches:
            indices = np.array([sample.position for sample in batch.by_rank[rank_batches.rank]])
            if dataset_size and seed is not None:
                indices = Shuffle(dataset_size, seed, batch.epoch)[indices]
            expected.append(indices.tolist())
        assert list(rank_batches.indices(seed)) == expected
        assert len(rank_batches) == len(expected)


@given(plans())
def test_padding_is_marked_and_every_sample_of_an_update_weighs_the_same(plan):
    for rank_batches in all_ranks(plan):
        remaining = iter(naive_batches(plan))
        for window in rank_batches.windows():
            batches = list(itertools.islice(remaining, len(window.micro_batches)))
            samples = [sample for batch in batches for sample in batch.samples]
            real_samples = [sample for sample in samples if sample.is_real]
            for micro_batch, batch in zip(window.micro_batches, batches):
                is_real = [sample.is_real for sample in batch.by_rank[rank_batches.rank]]
                assert is_real == [index < micro_batch.real for index in range(micro_batch.size)]

                # Averaging the replicas' gradients divides each weight by their number.
                replicas = len(batch.by_rank)
                sample_weight = micro_batch.sample_weight / replicas
                weight_in_mean = micro_batch.mean_weight / replicas / micro_batch.size
                assert sample_weight == pytest.approx(1 / len(real_samples))
                assert weight_in_mean == pytest.approx(1 / len(samples))


@given(plans())
def test_windows_hold_every_batch_and_event_in_order(plan):
    windows = list(RankBatches(plan, 0).windows())
    assert windows[0].at == plan.start.batches
    assert windows[0].micro_batches == []

    updates = range(plan.start.updates + 1, plan.end.updates + 1)
    update_ticks = [plan.at(sc.updates(update)).batches for update in updates]
    assert [window.at for window in windows[1:]] == update_ticks

    ticks = []
    events = []
    for window in windows:
        ticks += [micro_batch.at for micro_batch in window.micro_batches]
        events += itertools.chain(*window.inside.values(), window.steps, window.after)
    assert ticks == list(range(plan.start.batches + 1, plan.end.batches + 1))
    assert events == list(plan.timeline())


def test_an_event_that_only_sounds_built_in_is_not_an_optimizer_step():
    names = ["optimizer", "my_optimizer/probe", "my_scheduler_probe", "swap"]
    plan = simple_plan(None, length="1 update", events=dict.fromkeys(names, "1 update"))
    _, window = RankBatches(plan, 0).windows()
    assert [event.name for event in window.steps] == ["optimizer/model"]
    assert [event.name for event in window.after] == names


@pytest.mark.parametrize("micro", [7, 20_000])
def test_an_epoch_longer_than_a_block_reads_each_sample_once(micro):
    plan = simple_plan(100_003, sc.Batch(micro, replicas=2))
    real_indices = []
    for rank_batches in all_ranks(plan):
        _, *windows = rank_batches.windows()
        for indices, window in zip(rank_batches.indices(seed=1), windows):
            (micro_batch,) = window.micro_batches
            real_indices += indices[: micro_batch.real]
    assert sorted(real_indices) == list(range(100_003))


def test_a_resume_deep_into_a_huge_epoch_starts_at_once():
    plan = simple_plan(10**15, sc.Batch(4, replicas=2), "3 epochs")
    rest = sc.resume(plan, "2.5 epochs").plan
    positions = 5 * 10**14 + np.array([1, 3, 5, 7])
    expected = Shuffle(10**15, 7, 2)[positions].tolist()
    assert next(RankBatches(rest, rank=1).indices(seed=7)) == expected


def test_a_rank_that_some_batch_lacks_is_refused():
    phases = {"0 updates": sc.Batch(1, replicas=2), "2 updates": sc.Batch(1, replicas=4)}
    plan = simple_plan(None, phases, "3 updates")
    with pytest.raises(sc.ConfigError, match=r"rank=3.*replicas=2"):
        RankBatches(plan, rank=3)
    rest = sc.resume(plan, "2 updates").plan
    assert list(RankBatches(rest, rank=3).indices(seed=0)) == [[7]]


def test_only_the_batches_that_run_count_for_the_replicas():
    phases = {"0 updates": sc.Batch(1, replicas=3), "2 updates": sc.Batch(1, replicas=2)}
    assert len(RankBatches(simple_plan(None, phases, "2 updates"), rank=2)) == 2
    with pytest.raises(sc.ConfigError, match="replicas=2; use a rank below"):
        RankBatches(simple_plan(None, phases, "3 updates"), rank=2)
