"""Which samples reach the torch loop: from streams, and from loaders of the user's own."""

import inspect
import itertools
import random

import pytest
import torch
from hypothesis import given
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

import stepcalc as sc
from stepcalc.adapters._rank_batches import RankBatches, replica_counts
from stepcalc.adapters.torch import PlanSampler
from stepcalc.adapters.torch.streams import PlanStream, Stream
from tests.adapters.strategies import plans
from tests.live.torch_checks import ShuffledIds, train_on_stream
from tests.live.torch_training import Training, Waves, WaveStream, fewer_examples, small_plan

ENDLESS = {"data": sc.Data(), "length": "8 updates"}
SAMPLES = [Waves()[index] for index in range(22)]


class Ids(IterableDataset):
    """Counts up. As many streams do, it yields only a shard in a worker."""

    def __init__(self, size=None):
        self.size = size

    def __iter__(self):
        worker = get_worker_info()
        if worker is None:
            return itertools.islice(itertools.count(), self.size)
        return itertools.islice(itertools.count(), worker.id, self.size, worker.num_workers)


def loaded_ids(plan, dataset, **options):
    return [batch.tolist() for batch in Training(plan).loop.loader(dataset, **options)]


def raises(message):
    return pytest.raises(sc.ConfigError, match=message)


@fewer_examples
@given(plans())
def test_each_rank_gets_from_a_stream_what_it_gets_from_an_unshuffled_dataset(plan):
    size = plan.run.data.samples
    stream = Stream(Ids(size), seed=0, size=size)
    for rank in range(min(replica_counts(plan), default=1)):
        batches = list(PlanStream(stream, RankBatches(plan, rank)))
        assert batches == list(PlanSampler(plan, rank, shuffle=False))


def test_workers_change_neither_the_samples_nor_their_order():
    rest = sc.resume(small_plan(), "3 updates").plan
    ids = [*range(18, 22), *range(22)]
    expected = [ids[start : start + 2] for start in range(0, len(ids), 2)]
    assert loaded_ids(rest, Ids(22), num_workers=2) == expected


def test_an_interrupted_stream_reads_what_an_unbroken_one_reads():
    unbroken = train_on_stream()
    assert sorted(unbroken["ids"]) == list(range(80))
    assert train_on_stream(restart_at=5) == unbroken


def test_a_stream_draws_from_its_seed_and_not_from_trainings_random_state():
    loop = Training(small_plan(**ENDLESS)).loop
    random_state = random.getstate()
    orders = [torch.cat(list(loop.loader(ShuffledIds(), seed=seed))).tolist() for seed in (1, 1, 2)]
    assert orders[0] == orders[1] != orders[2]
    assert random.getstate() == random_state


def test_a_stream_is_told_its_epoch():
    class Epochs(IterableDataset):
        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            return iter([self.epoch] * 22)

    rest = sc.resume(small_plan(length="3 epochs"), "1 epoch").plan
    assert loaded_ids(rest, Epochs()) == [[1, 1]] * 11 + [[2, 2]] * 11


def test_only_the_samples_of_the_batches_are_collated():
    rest = sc.resume(small_plan(**ENDLESS), "7 updates").plan
    assert list(Training(rest).loop.loader(Ids(), collate_fn=tuple)) == [
        (42, 43),
        (44, 45),
        (46, 47),
    ]


def test_a_stream_of_the_wrong_length_is_refused():
    with raises("ended after 21 samples"):
        loaded_ids(small_plan(**ENDLESS), Ids(21))
    with raises("ended after 21 samples"):
        loaded_ids(small_plan(), Ids(21))
    with raises("the stream has more samples"):
        loaded_ids(small_plan(), Ids(23))


def test_a_stream_that_cannot_start_again_is_refused():
    class UsedUp(IterableDataset):
        samples = itertools.count()

        def __iter__(self):
            yield from self.samples

    for stream in (UsedUp(), itertools.repeat(1)):
        with raises("does not start again"):
            loaded_ids(small_plan(**ENDLESS), stream)


def stopped_training(dataset, **changes):
    """A training that has done its first update, of 3 batches."""
    training = Training(small_plan(**changes))
    return training.run(lambda event: training.loop.stop(), training.loop.loader(dataset))


def test_a_restart_with_a_stream_that_starts_elsewhere_is_refused():
    state = stopped_training(WaveStream(), **ENDLESS).save()
    restart = Training(small_plan(**ENDLESS)).load(state)
    with raises("the same stream, from its beginning"):
        restart.run(loader=restart.loop.loader(Ids()))


def test_a_loader_that_surely_starts_again_is_refused():
    training = stopped_training(Waves(), length="14 batches")
    with raises("would start the epoch again"):
        training.run(loader=DataLoader(SAMPLES, batch_size=2))  # as long as the rest of the run
    with raises("the length of the whole run"):
        training.run(loader=[torch.stack(SAMPLES[:2])] * 14)


@pytest.mark.parametrize(
    "build",
    [lambda: DataLoader(WaveStream(), batch_size=2), lambda: StatefulDataLoader(SAMPLES, 2)],
)
def test_a_loader_that_may_start_again_is_a_warning(build):
    state = stopped_training(Waves(), length="1 epoch").save()
    restart = Training(small_plan(length="1 epoch")).load(state)
    with pytest.warns(UserWarning, match="goes on after 6 samples"):
        restart.run(loader=build())


@pytest.mark.filterwarnings("error")
def test_a_loader_that_goes_on_is_accepted():
    plan = small_plan()
    whole = Training(plan).run()
    batches = list(Training(plan).loop.loader(Waves()))
    assert stopped_training(Waves()).run(loader=batches[3:]).weights == whole.weights

    training = stopped_training(Waves())
    wrapper = (batch.double() for batch in training.loop.loader(Waves()))
    assert training.run(loader=wrapper).weights == whole.weights

    training = Training(plan)
    iterator = iter(batches)
    training.run(lambda event: training.loop.stop(), iterator)
    assert training.run(loader=iterator).weights == whole.weights


REFUSED_OPTIONS = {
    "batch_size": 2,
    "sampler": range(22),
    "batch_sampler": [[0, 1]],
    "drop_last": True,
    "in_order": False,
}
LOOPS_OWN_OPTIONS = {"dataset", "shuffle"}
OPTIONS_THAT_KEEP_THE_BATCHES = {
    "num_workers",
    "collate_fn",
    "pin_memory",
    "pin_memory_device",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "generator",
    "prefetch_factor",
    "persistent_workers",
}


def test_each_keyword_of_a_data_loader_is_accounted_for():
    known = {*REFUSED_OPTIONS, *LOOPS_OWN_OPTIONS, *OPTIONS_THAT_KEEP_THE_BATCHES}
    assert set(inspect.signature(DataLoader.__init__).parameters) - known == {"self"}


@pytest.mark.parametrize("dataset", [Waves(), Ids(22)], ids=["map", "stream"])
@pytest.mark.parametrize("name", REFUSED_OPTIONS)
def test_options_that_reorder_or_rebatch_are_refused(dataset, name):
    with raises(name):
        Training(small_plan()).loop.loader(dataset, num_workers=2, **{name: REFUSED_OPTIONS[name]})


def test_a_loader_that_reorders_or_rebatches_is_refused():
    plan = small_plan()
    sampler = PlanSampler(plan)
    training = Training(plan)
    with raises("in_order"):
        training.run(
            loader=DataLoader(SAMPLES, batch_sampler=sampler, num_workers=2, in_order=False)
        )
    with raises("regroups the batches"):
        training.run(loader=DataLoader(SAMPLES, sampler=sampler, batch_size=2))
