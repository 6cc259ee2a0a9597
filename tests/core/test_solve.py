"""The solvers, compared with trying every candidate."""

import collections
import copy
import math
import pickle

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from stepcalc.frameworks import lightning, transformers
from tests.helpers.builders import simple_plan, ticks
from tests.helpers.refusals import max_refusals, may_be_refused

Factors = collections.namedtuple("Factors", ["micro", "accumulation", "global_size"])


def nearest_on_each_side(numbers, target):
    """The largest number up to the target and the smallest from it on, or None."""
    below = max((number for number in numbers if number <= target), default=None)
    above = min((number for number in numbers if number >= target), default=None)
    return below, above


def events_of_cadence(run, cadence):
    return sc.plan(attrs.evolve(run, events={"wanted": cadence})).events["wanted"]


# solve.batches


def factors(batches):
    return [Factors(batch.micro, batch.accumulation, batch.global_size) for batch in batches]


def all_factors(size, replicas, largest_micro):
    """Every batch that could be near the size, largest micro-batch first."""
    candidates = []
    for micro in range(largest_micro or size + 1, 0, -1):
        for accumulation in range(1, (2 * size + 20) // micro + 1):
            candidates.append(Factors(micro, accumulation, micro * accumulation * replicas))
    return candidates


@given(st.integers(1, 200), st.integers(1, 12), st.none() | st.integers(1, 20))
def test_batches_are_those_that_trying_all_finds(size, replicas, largest_micro):
    options = sc.solve.batches(size, replicas=replicas, largest_micro=largest_micro)
    candidates = all_factors(size, replicas, largest_micro)
    assert factors(options.exact) == [batch for batch in candidates if batch.global_size == size]

    first_by_size = {}
    for batch in candidates:
        first_by_size.setdefault(batch.global_size, batch)
    near_sizes = set(nearest_on_each_side(first_by_size, size))
    if largest_micro and largest_micro * replicas < size:
        full_sizes = [batch.global_size for batch in candidates if batch.micro == largest_micro]
        near_sizes.update(nearest_on_each_side(full_sizes, size))
    near_sizes -= {None, size}
    assert sorted(factors(options.near)) == sorted(first_by_size[near] for near in near_sizes)

    def miss(batch):
        return abs(batch.global_size - size)

    assert list(options.near) == sorted(options.near, key=miss)
    best = min(candidates, key=lambda batch: (miss(batch), -batch.micro, batch.global_size))
    assert factors([options.best]) == [best]


def test_a_batch_in_tokens_is_the_nearest_number_of_sequences():
    options = sc.solve.batches("4M tokens", replicas=64, largest_micro=8, sequence_length=4096)
    assert options.wanted == 977
    assert options.best == sc.Batch(5, replicas=64, accumulation=3, sequence_length=4096)
    assert sc.solve.batches("128 samples", replicas=6) == sc.solve.batches(128, replicas=6)


@pytest.mark.parametrize(("tokens", "samples"), [(1, 1), (14, 1), (15, 2)])
def test_half_a_sequence_rounds_up_and_none_rounds_to_zero(tokens, samples):
    assert sc.solve.batches(sc.tokens(tokens), sequence_length=10).wanted == samples


# solve.intervals


def intervals_by_count(size, final):
    """Every interval, under the number of events that it gives."""
    intervals = {}
    for interval in range(1, size + 1):
        events = set(range(interval, size + 1, interval))
        if final:
            events.add(size)
        intervals.setdefault(len(events), []).append(interval)
    return intervals


@given(st.integers(1, 150), st.integers(1, 40), st.booleans())
def test_intervals_are_those_that_trying_all_finds(size, n, final):
    options = sc.solve.intervals(sc.updates(size), n, final=final)
    by_count = intervals_by_count(size, final)
    assert list(options.exact) == by_count.get(n, [])

    near_counts = set(nearest_on_each_side(set(by_count) - {n}, n)) - {None}
    assert set(options.near) == near_counts
    for count in near_counts:
        assert list(options.near[count]) == by_count[count]

    def unevenness(interval):
        if final:
            return -size % interval  # how much shorter the last gap is than the others
        return size % interval  # what is left after the last event

    closest_count = min(by_count, key=lambda count: (abs(count - n), count))
    assert options.best == sc.updates(min(by_count[closest_count], key=unevenness))


@max_refusals(0.1)
@given(testing.runs(), st.integers(1, 12), st.booleans())
def test_the_cadence_fires_as_often_as_promised(run, n, final):
    with may_be_refused():
        plan = sc.plan(run)
        if not plan.end.updates:
            with pytest.raises(sc.ConfigError, match="no update"):
                sc.solve.intervals(plan, n, final=final)
            return
        options = sc.solve.intervals(plan, n, final=final)
        count = len(events_of_cadence(run, options.cadence))
        promised = {n: options.exact, **options.near}
        assert options.best.value in promised[count]


# solve.dividing


def assert_nearest(options, wanted, divisors):
    below, above = nearest_on_each_side(divisors, wanted)
    assert options.below.value == below
    if above is None:
        assert options.above is None
    else:
        assert options.above.value == above
    assert options.best.value == min(divisors, key=lambda divisor: (abs(divisor - wanted), divisor))


def common_divisors(numbers):
    candidates = range(1, min(numbers) + 1)
    return [divisor for divisor in candidates if all(number % divisor == 0 for number in numbers)]


@given(st.integers(1, 500), st.integers(1, 400))
def test_divisors_are_those_that_trying_all_finds(wanted, period):
    options = sc.solve.dividing(sc.steps(wanted), sc.every(sc.steps(period)))
    assert_nearest(options, wanted, common_divisors([period]))


def events_to_land_on(plan, name):
    """The events after tick 0, without an extra one at the very end."""
    events = [event for event in plan.events[name] if event.at]
    before_the_end = [event for event in events if event.at < plan.end.batches]
    if name == "epoch_end" or not before_the_end:
        return events
    return before_the_end


@max_refusals(0.1)
@given(
    run=testing.runs(),
    data=st.data(),
    wanted=st.integers(1, 30),
    unit=st.sampled_from(["updates", "batches", "steps", "samples"]),
)
def test_a_dividing_interval_lands_on_each_event_of_the_plan(run, data, wanted, unit):
    def lands_on_all(events, interval):
        fired = events_of_cadence(run, sc.every(sc.Amount(interval, unit)))
        return set(ticks(events)) <= set(ticks(fired))

    with may_be_refused():
        plan = sc.plan(run)
        name = data.draw(st.sampled_from(list(plan.events)))
        events = events_to_land_on(plan, name)
        if not events or not lands_on_all(events, 1):
            with pytest.raises(sc.ConfigError, match=r"never happens|give the interval in batches"):
                sc.solve.dividing(sc.Amount(wanted, unit), plan, event=name)
            return

        options = sc.solve.dividing(sc.Amount(wanted, unit), plan, event=name)
        field = "global_step" if unit == "steps" else unit
        values = [getattr(plan.at(event), field) for event in events]
        assert_nearest(options, wanted, common_divisors(values))
        assert lands_on_all(events, options.best.value)


@given(
    start=st.integers(1, 12),
    interval=st.integers(1, 12),
    samples=st.integers(1, 60),
    per=st.sampled_from(["run", "epoch"]),
)
def test_one_period_gives_the_gcd_of_all_events(start, interval, samples, per):
    cadence = sc.every(sc.updates(interval), start=sc.updates(min(start, samples)), per=per)
    plan = simple_plan(samples, sc.Batch(1), "3000 epochs", events={"log": cadence})
    all_but_the_last = plan.events["log"].to_numpy("updates")[:-1]
    options = sc.solve.dividing("5 updates", plan, event="log")
    assert options.period.value == np.gcd.reduce(all_but_the_last)


def test_a_late_change_of_pattern_still_counts():
    phases = {"0 epochs": sc.Batch(2), "1e8 epochs": sc.Batch(3)}
    plan = simple_plan(6000, phases, "2e8 epochs")
    assert sc.solve.dividing("1400 updates", plan).period == sc.updates(math.gcd(3000, 2000))


def test_an_event_that_only_later_falls_inside_a_window_is_refused():
    phases = {"0 batches": sc.Batch(1), "1e9 batches": sc.Batch(1, accumulation=2)}
    plan = simple_plan(sc.Data(), phases, "1e12 batches", events={"log": "1 batch"})
    with pytest.raises(sc.ConfigError, match="after batch 1,000,000,001"):
        sc.solve.dividing("5 updates", plan, event="log")


def test_a_resumed_plan_is_asked_about_what_is_left():
    rest = sc.resume(simple_plan(120, sc.Batch(4), "5 epochs"), "2 epochs", batch=sc.Batch(6)).plan
    assert sc.solve.dividing("9 updates", rest).period == sc.updates(20)


def test_a_trainers_plan_is_asked_in_the_same_way():
    args = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4, "save_steps": 500}
    plan = transformers.plan(args=args, dataset_size=52_002, world_size=8)
    assert plan.events["checkpoint"][-1].step % 500, "the final checkpoint is off the interval"
    assert sc.solve.dividing("120 steps", plan, event="checkpoint").best == sc.steps(125)
    assert sc.solve.intervals(plan, 10, final=True).exact == range(123, 136)


def test_a_lightning_plan_is_asked_in_the_same_way():
    trainer = {"max_epochs": 2, "accumulate_grad_batches": 8, "val_check_interval": 100}
    plan = lightning.plan(trainer=trainer, dataloader={"dataset_size": 400}, val_dataloader={})
    assert sc.solve.dividing("30 batches", plan, event="validation").best == sc.batches(25)
    with pytest.raises(sc.ConfigError, match="after batch 100"):
        sc.solve.dividing("30 updates", plan, event="validation")


# All three


def test_huge_questions_need_no_search():
    small_prime = 999_983
    large_prime = 1_000_003
    product = small_prime * large_prime
    micros = [batch.micro for batch in sc.solve.batches(product).exact]
    assert micros == [product, large_prime, small_prime, 1]
    assert sc.solve.dividing("1e6 updates", sc.updates(product)).best == sc.updates(large_prime)
    assert sc.solve.intervals("1e12 updates", 1).exact == range(5 * 10**11 + 1, 10**12 + 1)

    batch = sc.Batch(1, accumulation=4)
    plan = simple_plan(10**6, batch, "1e12 batches", events={"log": sc.times(1009)})
    assert sc.solve.dividing("777 updates", plan).best == sc.updates(625)
    assert sc.solve.dividing("777 updates", plan, event="log").best == sc.updates(1)


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        (sc.solve.batches(720_720), "The table shows the first 8"),
        (sc.solve.batches(3, replicas=8), "+5 (+166.7%)"),
        (sc.solve.intervals("100 updates", 40), "sc.times(40)"),
        (sc.solve.intervals("100 epochs", 1, final=True), "100 or more"),
        (sc.solve.intervals("1 batch", 2), "none"),
        (sc.solve.dividing("300 updates", "1000 updates"), "900 or 1,200"),
        (sc.solve.dividing("250 updates", "1000 updates"), "exact"),
        (sc.solve.dividing("2000 updates", "1000 updates"), "make the other interval 2,000."),
    ],
)
def test_answers_are_values_that_print(answer, says):
    assert says in repr(answer)
    assert says in answer._repr_html_()
    assert len({answer, pickle.loads(pickle.dumps(answer)), copy.deepcopy(answer)}) == 1
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        answer.best = None


@pytest.mark.parametrize(
    ("ask", "says"),
    [
        (lambda: sc.solve.batches(0), "size must be at least 1"),
        (lambda: sc.solve.batches(8, replicas=True), "replicas must be a whole number"),
        (lambda: sc.solve.batches(8, largest_micro=0), "largest_micro must be at least 1"),
        (lambda: sc.solve.batches("4M tokens"), "sequence_length"),
        (lambda: sc.solve.intervals(1221, 10), "has no unit"),
        (lambda: sc.solve.intervals("1.5 epochs", 10), "not a whole number"),
        (lambda: sc.solve.intervals("100%", 10), "not a whole number"),
        (lambda: sc.solve.intervals("300B tokens", 10), "pass the plan"),
        (lambda: sc.solve.intervals("9 updates", 0), "n must be at least 1"),
        (lambda: sc.solve.intervals("9 updates", 3, final="yes"), "True or False"),
        (lambda: sc.solve.intervals(simple_plan(length="1 sample"), 3), "no update"),
        (
            lambda: sc.solve.dividing("9 updates", "1 epoch"),
            "only a plan can turn epochs into updates",
        ),
        (lambda: sc.solve.dividing("9 updates", sc.times(3)), "not a single interval"),
        (
            lambda: sc.solve.dividing("9 updates", "20 updates", event="log"),
            "only a plan has events",
        ),
        (
            lambda: sc.solve.dividing("9 updates", simple_plan(), event="epoch_ends"),
            "did you mean 'epoch_end'",
        ),
        (
            lambda: sc.solve.dividing("9 updates", simple_plan(sc.Data(), length="9 updates")),
            "endless stream",
        ),
        (lambda: sc.solve.dividing("1 epoch", simple_plan()), "sc.times"),
    ],
)
def test_bad_questions_name_the_fix(ask, says):
    with pytest.raises(sc.ConfigError, match=says):
        ask()
