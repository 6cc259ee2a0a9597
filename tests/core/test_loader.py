"""The arithmetic of one pass over a dataset, compared with a loop that really makes the batches."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from stepcalc.planning.loader import make_loader, pass_samples, pass_updates, repeat_passes

PADDING = None
STARTS = st.integers(0, 9)
PASSES = 3


@st.composite
def loader_arguments(draw):
    replicas = draw(st.integers(1, 4))
    samples_per_batch = replicas * draw(st.integers(1, 4))
    dataset_size = draw(st.integers(0, 40))
    pad_to = draw(st.sampled_from([1, replicas, samples_per_batch]))
    return {
        "dataset_size": dataset_size,
        "samples_per_batch": samples_per_batch,
        "drop_last": draw(st.booleans()),
        "pad_to": pad_to,
        "sampler_length": draw(st.none() | st.integers(0, 44)),
    }


def batches_by_loop(dataset_size, samples_per_batch, drop_last, pad_to, sampler_length):
    """One pass, as lists of indexes."""
    indexes = list(range(dataset_size))
    if sampler_length is not None:
        indexes = indexes[:sampler_length]
        while len(indexes) < sampler_length:
            indexes.append(PADDING)

    batches = []
    batch = []
    for index in indexes:
        batch.append(index)
        if len(batch) == samples_per_batch:
            batches.append(batch)
            batch = []
    if batch and not drop_last:
        while len(batch) % pad_to:
            batch.append(PADDING)
        batches.append(batch)
    return batches


def real_samples(batches):
    return [index for batch in batches for index in batch if index is not PADDING]


@given(loader_arguments())
def test_a_pass_has_the_batches_and_samples_of_a_loop(arguments):
    loader = make_loader(**arguments)
    batches = batches_by_loop(**arguments)
    assert loader.batches == len(batches)
    assert loader.samples == sum(len(batch) for batch in batches)
    if batches:
        assert loader.last_batch_size == len(batches[-1])


@given(loader_arguments())
def test_a_pass_reads_drops_and_pads_as_a_loop_does(arguments):
    loader = make_loader(**arguments)
    batches = batches_by_loop(**arguments)
    real = len(real_samples(batches))
    assert loader.dropped == arguments["dataset_size"] - real
    assert loader.padded == sum(batch.count(PADDING) for batch in batches)
    for done in range(len(batches) + 2):
        assert loader.samples_read(done) == len(real_samples(batches[:done]))


@given(loader_arguments(), STARTS)
def test_the_sample_counter_follows_the_batches_pass_after_pass(arguments, start):
    loader = make_loader(**arguments)
    counter = repeat_passes(lambda tick: pass_samples(loader, tick), start, loader.batches)

    sizes = [len(batch) for batch in batches_by_loop(**arguments) * PASSES]
    expected = [0, *itertools.accumulate(sizes)]
    assert [counter.count(start + done) for done in range(len(expected))] == expected


@given(
    start=STARTS, batches=st.integers(0, 20), accumulation=st.integers(1, 6), flush=st.booleans()
)
def test_updates_come_where_a_loop_steps(start, batches, accumulation, flush):
    expected = []
    tick = start
    for _ in range(PASSES):
        for done in range(1, batches + 1):
            tick += 1
            if done % accumulation == 0 or (flush and done == batches):
                expected.append(tick)

    def updates_of_pass(pass_start):
        return pass_updates(pass_start, batches, accumulation, flush=flush)

    updates = repeat_passes(updates_of_pass, start, batches)
    assert updates.count(tick) == len(expected)
    assert [updates.nth(index + 1) for index in range(len(expected))] == expected
    assert updates_of_pass(start).size * PASSES == len(expected)
