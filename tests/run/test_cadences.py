"""Many cadences at once on awkward data: merged thresholds, short windows and several phases."""

import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc._run import per_epoch
from stepcalc._run.resolved import resolve_run
from tests.helpers import simulator
from tests.helpers.builders import simple_plan, ticks

# About one update in each unit, so that two thresholds are now in one window and now in two.
UNIT_SIZES = {
    "batches": 1,
    "updates": Fraction(1, 2),
    "samples": 2,
    "tokens": 5,
    "steps": 1,
    "epochs": Fraction(1, 8),
}
BATCHES = st.builds(
    sc.Batch,
    st.integers(1, 3),
    replicas=st.integers(1, 2),
    accumulation=st.integers(1, 4),
    sequence_length=st.just(3),
)


def random_amount(random, unit=None, max_size=6):
    unit = unit or random.choice([*UNIT_SIZES, "%"])
    size = Fraction(random.randint(1, max_size), random.choice([1, 1, 1, 2]))
    if unit == "%":
        return sc.share(size / 20)
    return sc.Amount(size * UNIT_SIZES[unit], unit)


def random_rule(random):
    per = random.choice(["run", "run", "epoch"])
    if random.random() < 0.1:
        return sc.times(random.randint(1, 9), per=per)

    interval = random_amount(random)
    same_unit = "%" if interval.share else interval.unit
    starts = [random_amount(random, same_unit), random_amount(random), sc.updates(0), sc.epochs(1)]
    start = random.choice([None, None, *starts])
    untils = [random_amount(random, same_unit, 24), random_amount(random, None, 24), sc.epochs(2)]
    until = random.choice([None, None, start, *untils])
    return sc.every(interval, start=start, until=until, per=per)


def rules_on_one_counter(random, unit):
    """Two rules with whole thresholds on one counter, which are joined in closed form."""
    spacing = random.choice([2, 4, 6, 12, 24])
    multiples = [sc.Amount(factor * spacing, unit) for factor in (1, 2, 3)]
    starts = [None, random_amount(random, unit), random_amount(random, "updates"), *multiples]
    first = sc.every(random.choice(multiples), start=random.choice(starts))
    second = sc.every(random.choice(multiples), start=random.choice(starts))
    if random.random() < 0.3:
        return first | second | random_rule(random)
    return first | second


def random_cadences(random):
    for _ in range(12):
        yield random_rule(random)
    for _ in range(3):
        yield random_rule(random) | random_rule(random)
    for unit in ("samples", "batches", "steps"):
        yield rules_on_one_counter(random, unit)


@st.composite
def awkward_runs(draw):
    random = draw(st.randoms(use_true_random=True))
    leftover = draw(st.sampled_from(["flush", "carry"]))
    data = sc.Data(draw(st.integers(5, 40)), leftover=leftover)
    if random.random() < 0.2:
        epoch = random_amount(random, random.choice(["samples", "tokens"]), 24)
        data = sc.Data(epoch=epoch, leftover=leftover)

    phases = {"0 updates": draw(BATCHES)}
    for batch in draw(st.lists(BATCHES, max_size=2)):
        start = random_amount(random, random.choice(["samples", "batches", "epochs"]), 24)
        phases[start] = batch

    return sc.Run(
        data=data,
        batch=phases,
        length=random.choice(["3 epochs", "2.5 epochs", "23 batches"]),
        optimizers=[sc.Optimizer("a"), sc.Optimizer("b", every="2 updates")],
        events={str(index): cadence for index, cadence in enumerate(random_cadences(random))},
        global_step="all",
    )


@given(awkward_runs())
def test_many_cadences_agree_with_the_simulator(run):
    plan = sc.plan(run)
    end = plan.end.batches
    rows = simulator.read_rows(run, last_tick=end + 60)  # an epoch past the end is enough here
    naive = simulator.Counters(run, rows, end, flush=True)
    for name, cadence in run.events.items():
        events = plan.events[name]
        expected = sorted(tick for tick in naive.fires(cadence) if tick <= end)
        assert ticks(events) == expected, cadence
        assert [events[index] for index in range(len(events))] == list(events)


@given(awkward_runs())
def test_the_bounds_that_spare_a_search_hold_for_every_update(run):
    resolved = resolve_run(run)
    clock = resolved.clock
    updates = clock.updates.count(clock.end)
    update_ticks = [clock.updates.first_tick_at(update) for update in range(updates + 1)]
    windows = list(zip(update_ticks, update_ticks[1:]))

    def rise(unit, start, stop):
        return clock.value_at(unit, stop) - clock.value_at(unit, start)

    for unit in UNIT_SIZES:
        min_rise, max_rise = resolved.steps.compiler.updates.rise(unit)
        for start, stop in windows:
            assert min_rise <= rise(unit, start, stop) <= max_rise
    for start, stop in windows[:-1]:  # the last may be a flush
        assert resolved.layout.phase_at(start).min_update_size <= rise("samples", start, stop)


HUGE = 10**14 + 31
PRIME = 10**7 + 19
JUST_OVER_1 = Fraction(PRIME + 1, PRIME)
JUST_OVER_140 = 140 + Fraction(1, PRIME)  # a full update has 140 tokens


@pytest.mark.parametrize(
    ("cadence", "count"),
    [
        (sc.every(sc.updates(PRIME)), lambda end: end.updates // PRIME),
        (sc.every(sc.batches(PRIME)), lambda end: end.batches // PRIME),
        (sc.every(sc.samples(PRIME)), lambda end: end.samples // PRIME),
        (sc.every(sc.updates(JUST_OVER_1)), lambda end: end.updates // JUST_OVER_1),
        (sc.every(sc.batches(JUST_OVER_1)), lambda end: end.batches // JUST_OVER_1),
        (sc.every(sc.samples(JUST_OVER_1)), lambda end: end.updates),
        (sc.every(sc.tokens(Fraction(1, PRIME))), lambda end: end.updates),
        (sc.every(sc.tokens(JUST_OVER_140)), lambda end: end.tokens // JUST_OVER_140),
        (sc.every(sc.samples(28)) | sc.samples(28 * PRIME), lambda end: end.samples // 28),
        (sc.every(sc.updates(PRIME), per="epoch"), lambda end: 3 * (end.updates // 3 // PRIME)),
        (sc.every(sc.samples(PRIME), per="epoch"), lambda end: 3 * (HUGE // PRIME)),
        (sc.every(sc.samples(28), per="epoch"), lambda end: 3 * (HUGE // 28)),
        (sc.times(PRIME, per="epoch"), lambda end: 3 * PRIME),
    ],
    ids=lambda value: repr(value) if isinstance(value, sc.Cadence) else "",
)
def test_a_rule_is_counted_even_if_its_period_is_too_long_to_list(cadence, count):
    batch = sc.Batch(7, accumulation=4, sequence_length=5)
    plan = simple_plan(HUGE, batch, "3 epochs", events={"log": cadence})
    assert len(plan.events["log"]) == count(plan.end)


@given(
    samples=st.integers(1, 9),
    accumulation=st.integers(1, 4),
    leftover=st.sampled_from(["flush", "carry"]),
    resumed=st.booleans(),
)
def test_a_rule_that_restarts_looks_at_one_period_of_epochs(
    samples, accumulation, leftover, resumed
):
    run = sc.Run(
        data=sc.Data(samples, leftover=leftover),
        batch=sc.Batch(1, accumulation=accumulation),
        length="1e12 epochs",
        events={"log": sc.every("1 batch", per="epoch")},
    )
    period = 1
    if leftover == "carry":
        period = accumulation // math.gcd(samples, accumulation)

    def plan_looking_at(max_epochs):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(per_epoch, "MAX_DIFFERENT_EPOCHS", max_epochs)
            plan = sc.plan(run)
            if resumed:
                return sc.resume(plan, "4 epochs", length="2e12 epochs").plan
            return plan

    plan = plan_looking_at(2 * period + 1)  # the epochs next to the end are unlike the others
    assert len(plan.events["log"]) == plan.end.batches - plan.start.batches
    with pytest.raises(sc.NotModelled, match="use per='run'"):
        plan_looking_at(period - 1)


@pytest.mark.parametrize("zero", ["0 batches", "0 updates", "0 samples", "0 epochs", "0%"])
def test_zero_is_the_start_of_each_epoch_in_any_unit(zero):
    data = sc.Data(5, leftover="carry")
    events = {"log": sc.every("4 batches", start=zero, per="epoch")}
    plan = simple_plan(data, sc.Batch(1, accumulation=2), "3 epochs", events=events)
    assert ticks(plan.events["log"]) == [0, 4, 5, 9, 10, 14]
