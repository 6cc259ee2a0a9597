"""Runs far too long to simulate, and the limits of what can be counted."""

import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from tests.helpers.builders import simple_plan, steps, ticks

ONE = sc.Batch(1)
MAX_INT64 = 2**63 - 1
PRIMES = (100_003, 100_019, 100_043)
NO_SHORT_PERIOD = sc.every("100003 updates") | "100019 updates" | "100043 updates"


def count_multiples_of_either(first, second, last):
    common_multiple = first * second // math.gcd(first, second)
    return last // first + last // second - last // common_multiple


def test_the_longest_run_does_not_overflow():
    lr = sc.lr.cyclic(1.0, period=sc.updates(7 / 3))
    plan = simple_plan(None, ONE, sc.updates(MAX_INT64), lr=lr, events={"log": sc.times(7)})
    seventh, remainder = divmod(MAX_INT64, 7)
    assert remainder == 0

    assert plan.events["log"].to_numpy().tolist() == [n * seventh for n in range(1, 8)]
    assert steps(plan.events["optimizer/model"][-2:]) == [MAX_INT64 - 1, MAX_INT64]
    first_lrs = plan.lrs(steps=slice(7))
    last_lrs = plan.lrs(steps=slice(-7, None))
    assert last_lrs.tolist() == first_lrs.tolist()


def test_the_largest_epoch_is_allowed():
    assert simple_plan(MAX_INT64, ONE).end.samples == MAX_INT64


def test_a_counter_that_would_overflow_is_named():
    with pytest.raises(sc.ConfigError, match="samples would pass"):
        simple_plan(None, sc.Batch(2), "9e18 updates", events={"log": sc.times(3)})
    with pytest.raises(sc.ConfigError, match="a steps would"):
        simple_plan(None, ONE, "9e18 updates", optimizers=[sc.Optimizer("a", repeats=2)])
    with pytest.raises(sc.ConfigError, match="one epoch's samples or tokens"):
        simple_plan(2**62, sc.Batch(1, sequence_length=2), "1 update")


def test_a_huge_array_says_how_to_ask_for_a_slice():
    plan = simple_plan(None, ONE, sc.updates(10**8 + 1), lr=0.1)
    lrs_advice = r"100,000,001 elements.*steps=slice\(None, None, 101\)"
    with pytest.raises(sc.ConfigError, match=lrs_advice):
        plan.lrs()
    events_advice = r"slice, such as events\[:1000000\] or events\[::101\]"
    with pytest.raises(sc.ConfigError, match=events_advice):
        plan.events["optimizer/model"].to_numpy()


@given(
    first=st.integers(2, 10**7),
    second=st.integers(2, 10**7),
    unit=st.sampled_from(["updates", "batches", "samples"]),
)
def test_two_intervals_on_one_counter_are_counted_at_any_size(first, second, unit):
    batch_size = 64 if unit == "samples" else 1
    cadence = sc.every(f"{first * batch_size} {unit}") | f"{second * batch_size} {unit}"
    plan = simple_plan(None, sc.Batch(batch_size), "1e15 updates", events={"log": cadence})
    assert len(plan.events["log"]) == count_multiples_of_either(first, second, 10**15)


def test_two_intervals_in_samples_are_counted_over_uneven_epochs():
    cadence = sc.every("1000 samples") | "1500 samples"
    plan = simple_plan(10**9 + 7, sc.Batch(32), "1e6 epochs", events={"log": cadence})
    assert len(plan.events["log"]) == count_multiples_of_either(1000, 1500, plan.end.samples)


def test_an_interval_below_the_batch_size_is_counted_over_huge_epochs():
    """Every full batch passes a multiple of 30. An epoch's last batch, of 4 samples, may not."""
    dataset_size = 32 * 10**9 + 4
    plan = simple_plan(dataset_size, sc.Batch(32), "1000 epochs", events={"log": "30 samples"})
    epoch_ends = [epoch * dataset_size for epoch in range(1, 1001)]
    unlogged = [end for end in epoch_ends if end // 30 == (end - 4) // 30]
    assert unlogged
    assert len(plan.events["log"]) == plan.end.updates - len(unlogged)


def test_an_interval_and_the_epoch_ends_are_counted_over_huge_epochs():
    cadence = sc.every("100 updates") | "1 epoch"
    plan = simple_plan(10**9 + 7, ONE, "1000 epochs", events={"save": cadence})
    coinciding = 10  # every 100th epoch
    assert len(plan.events["save"]) == plan.end.updates // 100 + 1000 - coinciding


def test_steps_that_every_update_passes_are_counted_whatever_the_other_optimizers_do():
    """Listing would not do: the sparse optimizer alone has a period of over 10**6 updates."""
    optimizers = [sc.Optimizer("a", repeats=3), sc.Optimizer("b", every=sc.times(10**7 + 19))]
    events = {"every update": "3 steps", "most updates": "4 steps"}
    plan = simple_plan(
        None, ONE, "1e15 updates", optimizers=optimizers, global_step="all", events=events
    )
    assert len(plan.events["every update"]) == 10**15
    assert len(plan.events["most updates"]) == plan.end.global_step // 4


@pytest.mark.parametrize("length", [8, 4 * 10**14])
def test_a_length_in_the_steps_of_an_optimizer_with_two_intervals(length):
    optimizer = sc.Optimizer("a", every=sc.every("2 updates") | "3 updates")
    plan = simple_plan(None, ONE, sc.steps(length, "a"), optimizers=[optimizer])
    assert plan.end.updates == length * 3 // 2  # 4 steps in every 6 updates


def test_a_length_in_the_steps_of_an_optimizer_that_seldom_steps():
    seldom = sc.Optimizer("b", every=sc.every("100003 updates") | "70001 updates")
    plan = simple_plan(None, length="3 b steps", optimizers=[sc.Optimizer("a"), seldom])
    assert plan.end.updates == 140_002


@pytest.fixture(scope="module")
def irregular():
    return simple_plan(None, ONE, "1e15 updates", events={"log": NO_SHORT_PERIOD})


@pytest.mark.parametrize("ask", [len, lambda logs: logs[0], lambda logs: logs.to_numpy()])
def test_events_with_no_short_period_are_not_counted(irregular, ask):
    with pytest.raises(sc.NotModelled, match="iterated but not counted"):
        ask(irregular.events["log"])


def test_events_with_no_short_period_are_still_iterated(irregular):
    multiples = {prime * n for prime in PRIMES for n in range(1, 3000)}
    assert ticks(itertools.islice(irregular.events["log"], 5000)) == sorted(multiples)[:5000]

    resumed = sc.resume(irregular, "100019 updates", batch=sc.Batch(2)).plan
    first_log = next(iter(resumed.events["log"]))
    assert first_log == sc.Event(name="log", at=100_043, step=100_043, index=2)


def test_events_with_no_short_period_print_bounds_on_their_number(irregular):
    counts = [10**15 // prime for prime in PRIMES]
    expected = f"100003, 100019 … ({max(counts):,} to {sum(counts):,})"
    assert str(irregular.events["log"]) == expected
    assert expected in str(irregular)


def test_an_optimizer_or_a_scheduler_with_no_short_period_is_refused():
    optimizer = sc.Optimizer("a", every=NO_SHORT_PERIOD)
    with pytest.raises(sc.NotModelled, match="too irregular"):
        simple_plan(None, ONE, "1e15 updates", optimizers=[optimizer])
    scheduler = sc.Scheduler(sc.lr.linear(1), every=NO_SHORT_PERIOD)
    with pytest.raises(sc.NotModelled, match="scheduler/model: the rules"):
        simple_plan(None, ONE, "1e15 updates", lr=scheduler)
