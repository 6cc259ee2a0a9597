"""The feed against a reader that deals out one batch at a time, and against the plan's own counters."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given, note
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from stepcalc._math.permutation import Shuffle
from stepcalc.adapters._feed import Feed, replica_counts
from stepcalc.planning.plan import internals
from tests.helpers.builders import plan_of


@st.composite
def plans(draw):
    """Plans of every kind, some resumed once or twice, from inside a window too, and with a new batch."""
    plan = sc.plan(draw(testing.runs()))
    for _ in range(draw(st.integers(0, 2))):
        tick = draw(st.integers(plan.start.batches, plan.end.batches))
        try:
            plan = sc.resume(plan, sc.batches(tick), batch=draw(st.none() | testing.batches())).plan
        except sc.ConfigError:  # all of an epoch would be dropped
            assume(False)
    note(repr(plan.run))
    return plan


def dealt(plan):
    """For each batch from the run's very start: its epoch, and each replica's (place in the order, is real)."""
    data, layout = plan.run.data, internals(plan).origin.resolved.layout
    epoch = read = 0
    hands, batch, queue = [], None, []
    for tick in range(plan.end.batches):
        if any(phase.at == tick for phase in layout.phases):
            for phase in [phase for phase in layout.phases if phase.at == tick]:
                batch = phase.batch
                queue = rest_of_epoch(data, batch, read)
                if not queue:
                    epoch, read, queue = epoch + 1, 0, rest_of_epoch(data, batch, 0)
        hands.append((epoch, queue.pop(0)))
        read += sum(real for hand in hands[-1][1] for _, real in hand)
        if not queue:
            epoch, read = (epoch + 1, 0) if data.samples else (epoch, read)
            queue = rest_of_epoch(data, batch, read)
    return hands[plan.start.batches :]


def rest_of_epoch(data, batch, read):
    width = batch.micro * batch.replicas
    places = list(range(read, data.samples or read + width))
    while data.shards == "drop" and len(places) % batch.replicas:
        places.pop()
    cards = [(place, True) for place in places]
    padding = ((place, False) for place in itertools.cycle(range(read + len(places))))
    while len(cards) % (width if data.last_batch == "fill" else batch.replicas):
        cards.append(next(padding))
    rounds = [cards[first : first + width] for first in range(0, len(cards), width)]
    rounds = [each for each in rounds if len(each) == width or data.last_batch != "drop"]
    while data.samples and data.leftover == "drop" and len(rounds) % batch.accumulation:
        rounds.pop()
    return [[each[rank :: batch.replicas] for rank in range(batch.replicas)] for each in rounds]


def feeds(plan):
    return [Feed(plan, rank) for rank in range(min(replica_counts(plan), default=1))]


@given(plans(), st.none() | st.integers(0, 9))
def test_each_replica_reads_the_hand_that_it_is_dealt(plan, seed):
    size, expected = plan.run.data.samples, dealt(plan)
    for feed in feeds(plan):
        hands = [(epoch, [place for place, _ in each[feed.rank]]) for epoch, each in expected]
        shuffled = size and seed is not None
        wanted = [
            Shuffle(size, seed, epoch)[np.array(hand)].tolist() if shuffled else hand
            for epoch, hand in hands
        ]
        assert list(feed.indices(seed)) == wanted
        assert len(feed) == len(wanted)


@given(plans())
def test_padding_is_marked_and_every_sample_of_an_update_weighs_the_same(plan):
    for feed in feeds(plan):
        batches = (hands for _, hands in dealt(plan))
        for window in feed.windows():
            own = list(itertools.islice(batches, len(window.parts)))
            marks = [real for hands in own for hand in hands for _, real in hand]
            for part, hands in zip(window.parts, own):
                assert [real for _, real in hands[feed.rank]] == [
                    i < part.real for i in range(part.size)
                ]
                assert part.sample_weight / len(hands) == pytest.approx(1 / sum(marks))
                assert part.mean_weight / len(hands) / part.size == pytest.approx(1 / len(marks))


@given(plans())
def test_windows_hold_every_batch_and_event_in_order(plan):
    opening, *windows = Feed(plan, 0).windows()
    assert (opening.at, opening.parts) == (plan.start.batches, [])
    assert [part.at - 1 for each in windows for part in each.parts] == list(
        range(opening.at, plan.end.batches)
    )
    updates = range(plan.start.updates + 1, plan.end.updates + 1)
    assert [each.at for each in windows] == [plan.at(sc.updates(n)).batches for n in updates]
    events = [
        [*itertools.chain(*each.inside.values()), *each.steps, *each.after]
        for each in [opening, *windows]
    ]
    assert list(itertools.chain(*events)) == list(plan.timeline())


@pytest.mark.parametrize("micro", [7, 20_000])
def test_an_epoch_longer_than_a_block_reads_each_sample_once(micro):
    plan = sc.plan(
        sc.Run(data=sc.Data(100_003), batch=sc.Batch(micro, replicas=2), length="1 epoch")
    )
    real = [
        index
        for feed in feeds(plan)
        for indices, window in zip(feed.indices(1), itertools.islice(feed.windows(), 1, None))
        for index in indices[: window.parts[0].real]
    ]
    assert sorted(real) == list(range(100_003))


def test_a_resume_deep_into_a_huge_epoch_starts_at_once():
    plan = sc.plan(sc.Run(data=sc.Data(10**15), batch=sc.Batch(4, replicas=2), length="3 epochs"))
    feed = Feed(sc.resume(plan, "2.5 epochs").plan, 1)
    assert next(feed.indices(7)) == Shuffle(10**15, 7, 2)[5 * 10**14 + np.arange(1, 8, 2)].tolist()


def test_a_rank_that_some_batch_lacks_is_refused():
    phases = {"0 updates": sc.Batch(1, replicas=2), "2 updates": sc.Batch(1, replicas=4)}
    plan = sc.plan(sc.Run(data=sc.Data(), batch=phases, length="3 updates"))
    with pytest.raises(sc.ConfigError, match=r"rank=3.*replicas=2"):
        Feed(plan, 3)
    assert list(Feed(sc.resume(plan, "2 updates").plan, 3).indices(0)) == [[7]]


def test_only_the_batches_that_run_count_for_the_replicas():
    phases = {"0 updates": sc.Batch(1, replicas=3), "2 updates": sc.Batch(1, replicas=2)}
    assert len(Feed(plan_of(None, phases, "2 updates"), 2)) == 2
    with pytest.raises(sc.ConfigError, match="replicas=2; use a rank below"):
        Feed(plan_of(None, phases, "3 updates"), 2)
