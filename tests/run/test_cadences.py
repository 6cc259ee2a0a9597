"""Many cadences at once on awkward data, where marks merge, windows are short and phases differ."""

import functools
import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc._run import per_epoch as restarts
from stepcalc.planning.plan import internals
from tests.helpers import simulator
from tests.helpers.builders import plan_of, run_of, ticks

# About one update of each unit, so that marks fall now in one window and now in two.
GRAINS = {
    "batches": 1,
    "updates": Fraction(1, 2),
    "samples": 2,
    "tokens": 5,
    "steps": 1,
    "epochs": Fraction(1, 8),
}
batches = st.builds(
    sc.Batch,
    st.integers(1, 3),
    replicas=st.integers(1, 2),
    accumulation=st.integers(1, 4),
    sequence_length=st.just(3),
)


def amount(random, unit=None, most=6):
    unit = unit or random.choice([*GRAINS, "%"])
    n = Fraction(random.randint(1, most), random.choice([1, 1, 1, 2]))
    return sc.share(n / 20) if unit == "%" else sc.Amount(n * GRAINS[unit], unit)


def rule(random, unit=None):
    per = random.choice(["run", "run", "epoch"])
    if not unit and random.random() < 0.1:
        return sc.times(random.randint(1, 9), per=per)
    interval = amount(random, unit)
    own = "%" if interval.share else interval.unit
    start = random.choice(
        [None, None, sc.updates(0), amount(random, own), amount(random), sc.epochs(1)]
    )
    until = random.choice(
        [None, None, start, amount(random, own, 24), amount(random, most=24), sc.epochs(2)]
    )
    return sc.every(interval, start=start, until=until, per=per)


def cadences(random):
    """Single rules, any two, and several with whole marks on one counter, which have a closed form of their own."""
    yield from (rule(random) for _ in range(12))
    yield from (rule(random) | rule(random) for _ in range(3))
    for unit in ("samples", "batches", "steps"):
        marks = [
            sc.Amount(n * grain, unit)
            for grain in [random.choice([2, 4, 6, 12, 24])]
            for n in (1, 2, 3)
        ]
        starts = [None, amount(random, unit), amount(random, "updates"), *marks]
        own = [sc.every(random.choice(marks), start=random.choice(starts)) for _ in range(2)]
        yield functools.reduce(operator.or_, own + [rule(random)] * (random.random() < 0.3))


@st.composite
def awkward_runs(draw):
    leftover, random = (
        draw(st.sampled_from(["flush", "carry"])),
        draw(st.randoms(use_true_random=True)),
    )
    data = sc.Data(draw(st.integers(5, 40)), leftover=leftover)
    if random.random() < 0.2:
        data = sc.Data(
            epoch=amount(random, random.choice(["samples", "tokens"]), 24), leftover=leftover
        )
    later = {
        amount(random, random.choice(["samples", "batches", "epochs"]), 24): draw(batches)
        for _ in "ab"
    }
    phases = {
        "0 updates": draw(batches),
        **dict(itertools.islice(later.items(), random.randint(0, 2))),
    }
    counting = {
        "optimizers": [sc.Optimizer("a"), sc.Optimizer("b", every="2 updates")],
        "global_step": "all",
    }
    events = {str(i): cadence for i, cadence in enumerate(cadences(random))}
    return run_of(
        data,
        phases,
        random.choice(["3 epochs", "2.5 epochs", "23 batches"]),
        events=events,
        **counting,
    )


@given(awkward_runs())
def test_many_cadences_agree_with_the_simulator(run):
    plan = sc.plan(run)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            simulator, "ROWS", plan.end.batches + 60
        )  # an epoch past the end is enough here
        naive = simulator.Counters(run, simulator.read_data(run), plan.end.batches, flush=True)
        fired = {name: naive.fires(cadence) for name, cadence in run.events.items()}
    for name, cadence in run.events.items():
        assert ticks(plan.events[name]) == sorted(
            t for t in fired[name] if t <= plan.end.batches
        ), cadence
        assert [plan.events[name][k] for k in range(len(plan.events[name]))] == list(
            plan.events[name]
        )


@given(awkward_runs())
def test_the_bounds_that_spare_a_search_hold_for_every_update(run):
    resolved = internals(sc.plan(run)).origin.resolved
    clock, grid = resolved.clock, resolved.stepping.firing._updates
    closes = [0, *clock.updates.nth(1 + np.arange(clock.updates.count(clock.end))).tolist()]
    for unit in GRAINS:
        least, most = grid.rise(unit)
        assert all(
            least <= clock.value_at(unit, b) - clock.value_at(unit, a) <= most
            for a, b in zip(closes, closes[1:])
        )
    for low, high in zip(closes, closes[1:-1]):  # the last may be a flush
        assert resolved.layout.phase_at(low).lightest <= clock.value_at(
            "samples", high
        ) - clock.value_at("samples", low)


HUGE = 10**14 + 31
PRIME = 10**7 + 19


@pytest.mark.parametrize(
    ("cadence", "count"),
    [
        (sc.every(sc.updates(PRIME)), lambda end: end.updates // PRIME),
        (sc.every(sc.batches(PRIME)), lambda end: end.batches // PRIME),
        (sc.every(sc.samples(PRIME)), lambda end: end.samples // PRIME),
        (
            sc.every(sc.updates(Fraction(PRIME + 1, PRIME))),
            lambda end: end.updates * PRIME // (PRIME + 1),
        ),
        (
            sc.every(sc.batches(Fraction(PRIME + 1, PRIME))),
            lambda end: end.batches * PRIME // (PRIME + 1),
        ),
        (sc.every(sc.samples(Fraction(PRIME + 1, PRIME))), lambda end: end.updates),
        (sc.every(sc.tokens(Fraction(1, PRIME))), lambda end: end.updates),
        (
            sc.every(sc.tokens(140 + Fraction(1, PRIME))),
            lambda end: end.tokens // (140 + Fraction(1, PRIME)),
        ),
        (sc.every(sc.samples(28)) | sc.samples(28 * PRIME), lambda end: end.samples // 28),
        (sc.every(sc.updates(PRIME), per="epoch"), lambda end: 3 * (end.updates // 3 // PRIME)),
        (sc.every(sc.samples(PRIME), per="epoch"), lambda end: 3 * (HUGE // PRIME)),
        (sc.every(sc.samples(28), per="epoch"), lambda end: 3 * (HUGE // 28)),
        (sc.times(PRIME, per="epoch"), lambda end: 3 * PRIME),
    ],
    ids=lambda value: repr(value) if isinstance(value, sc.Cadence) else "",
)
def test_a_rule_is_counted_even_if_its_period_is_too_long_to_list(cadence, count):
    plan = plan_of(
        HUGE, sc.Batch(7, accumulation=4, sequence_length=5), "3 epochs", events={"log": cadence}
    )
    assert len(plan.events["log"]) == count(plan.end)


@given(st.integers(1, 9), st.integers(1, 4), st.sampled_from(["flush", "carry"]), st.booleans())
def test_a_rule_that_restarts_looks_at_one_period_of_epochs(
    samples, accumulation, leftover, resumed
):
    data, batch = sc.Data(samples, leftover=leftover), sc.Batch(1, accumulation=accumulation)
    period = accumulation // math.gcd(samples, accumulation) if leftover == "carry" else 1

    def plan(most_epochs):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(restarts, "_MOST_EPOCHS", most_epochs)
            whole = plan_of(
                data, batch, "1e12 epochs", events={"log": sc.every("1 batch", per="epoch")}
            )
            return sc.resume(whole, "4 epochs", length="2e12 epochs").plan if resumed else whole

    rest = plan(2 * period + 1)  # the epochs next to the end have marks of their own
    assert len(rest.events["log"]) == rest.end.batches - rest.start.batches
    with pytest.raises(sc.NotModelled, match="use per='run'"):
        plan(period - 1)


@pytest.mark.parametrize("zero", ["0 batches", "0 updates", "0 samples", "0 epochs", "0%"])
def test_zero_is_the_start_of_each_epoch_in_any_unit(zero):
    events = {"log": sc.every("4 batches", start=zero, per="epoch")}
    plan = plan_of(
        sc.Data(5, leftover="carry"), sc.Batch(1, accumulation=2), "3 epochs", events=events
    )
    assert ticks(plan.events["log"]) == [0, 4, 5, 9, 10, 14]
