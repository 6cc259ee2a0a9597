"""The reverse questions, held against trying every candidate."""

import copy
import itertools
import math
import pickle

import attrs
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from stepcalc.frameworks import lightning, transformers
from tests.helpers.builders import drawn_plan, plan_of, ticks


@given(st.integers(1, 200), st.integers(1, 12), st.none() | st.integers(1, 20))
def test_batches_are_those_that_trying_all_finds(size, replicas, largest):
    options = sc.solve.batches(size, replicas=replicas, largest_micro=largest)
    pairs = itertools.product(range(largest or size + 1, 0, -1), range(1, size + 2))
    every = [(micro, n, micro * n * replicas) for micro, n in pairs if micro * n <= 2 * size + 20]

    def factors(batches):
        return [(batch.micro, batch.accumulation, batch.global_size) for batch in batches]

    def nearest(candidates):
        sizes = [total for _, _, total in candidates]
        return {
            max((n for n in sizes if n <= size), default=None),
            min(n for n in sizes if n >= size),
        }

    full = [each for each in every if each[0] == largest and largest * replicas < size]
    sizes = (nearest(every) | (nearest(full) if full else set())) - {None, size}
    assert factors(options.exact) == [each for each in every if each[2] == size]
    assert sorted(factors(options.near)) == sorted(
        next(each for each in every if each[2] == n) for n in sizes
    )
    misses = [abs(batch.global_size - size) for batch in options.near]
    assert misses == sorted(misses)
    assert factors([options.best])[0] == min(
        every, key=lambda each: (abs(each[2] - size), -each[0], each[2])
    )


def test_a_batch_in_tokens_is_the_nearest_number_of_sequences():
    options = sc.solve.batches("4M tokens", replicas=64, largest_micro=8, sequence_length=4096)
    assert options.wanted == 977
    assert options.best == sc.Batch(5, replicas=64, accumulation=3, sequence_length=4096)
    assert sc.solve.batches("128 samples", replicas=6) == sc.solve.batches(128, replicas=6)


@given(st.integers(1, 150), st.integers(1, 40), st.booleans())
def test_intervals_are_those_that_trying_all_finds(size, n, final):
    options = sc.solve.intervals(sc.updates(size), n, final=final)
    giving = {}
    for k in range(1, size + 1):
        giving.setdefault(len({*range(k, size + 1, k), *[size] * final}), []).append(k)
    sides = (
        max((k for k in giving if k < n), default=0),
        min((k for k in giving if k > n), default=0),
    )
    assert list(options.exact) == giving.get(n, [])
    assert {count: list(found) for count, found in options.near.items()} == {
        k: giving[k] for k in sides if k
    }
    closest = giving[min(giving, key=lambda count: (abs(count - n), count))]
    assert options.best == sc.updates(min(closest, key=lambda k: (-size if final else size) % k))


@given(testing.runs(), st.integers(1, 12), st.booleans())
def test_the_cadence_fires_as_often_as_promised(run, n, final):
    plan = drawn_plan(run)
    assume(plan.end.updates and not run.changes)
    options = sc.solve.intervals(plan, n, final=final)
    promised = next(
        k for k, found in {n: options.exact, **options.near}.items() if options.best.value in found
    )
    assert (
        len(sc.plan(attrs.evolve(run, events={"wanted": options.cadence})).events["wanted"])
        == promised
    )


def assert_nearest(options, wanted, fitting):
    above = min((k for k in fitting if k >= wanted), default=None)
    assert options.below.value == max(k for k in fitting if k <= wanted)
    assert (options.above and options.above.value) == above
    assert options.best.value == min(fitting, key=lambda k: (abs(k - wanted), k))


@given(st.integers(1, 500), st.integers(1, 400))
def test_divisors_are_those_that_trying_all_finds(wanted, period):
    options = sc.solve.dividing(sc.steps(wanted), sc.every(sc.steps(period)))
    assert_nearest(options, wanted, [k for k in range(1, period + 1) if period % k == 0])


@given(
    testing.runs(),
    st.data(),
    st.integers(1, 30),
    st.sampled_from(["updates", "batches", "steps", "samples"]),
)
def test_a_dividing_interval_lands_on_each_event_of_the_plan(run, data, wanted, unit):
    plan = drawn_plan(run)
    name, interval = data.draw(st.sampled_from(list(plan.events))), sc.Amount(wanted, unit)
    events = [event for event in plan.events[name] if event.at]
    if name != "epoch_end":
        events = [event for event in events if event.at < plan.end.batches] or events

    def fires(k):
        own = {"wanted": sc.every(sc.Amount(k, unit))}
        return set(ticks(events)) <= set(
            ticks(sc.plan(attrs.evolve(run, events=own)).events["wanted"])
        )

    if not events or not fires(1):
        with pytest.raises(sc.ConfigError, match=r"never happens|give the interval in batches"):
            sc.solve.dividing(interval, plan, event=name)
        return
    options = sc.solve.dividing(interval, plan, event=name)
    readings = [
        getattr(plan.at(event), "global_step" if unit == "steps" else unit) for event in events
    ]
    assert_nearest(
        options, wanted, [k for k in range(1, readings[0] + 1) if not any(n % k for n in readings)]
    )
    assert fires(options.best.value)


@given(
    st.integers(1, 12), st.integers(1, 12), st.integers(1, 60), st.sampled_from(["run", "epoch"])
)
def test_one_period_gives_the_gcd_of_all_events(start, step, samples, per):
    cadence = sc.every(sc.updates(step), start=sc.updates(min(start, samples)), per=per)
    plan = plan_of(samples, sc.Batch(1), "3000 epochs", events={"log": cadence})
    found = plan.events["log"].to_numpy("updates")
    assert sc.solve.dividing("5 updates", plan, event="log").period.value == np.gcd.reduce(
        found[:-1]
    )


def test_a_late_change_of_pattern_still_counts():
    phases = {"0 epochs": sc.Batch(2), "1e8 epochs": sc.Batch(3)}
    plan = plan_of(6000, phases, "2e8 epochs")
    assert sc.solve.dividing("1400 updates", plan).period == sc.updates(math.gcd(3000, 2000))


def test_an_event_that_only_later_falls_inside_a_window_is_refused():
    phases = {"0 batches": sc.Batch(1), "1e9 batches": sc.Batch(1, accumulation=2)}
    plan = plan_of(sc.Data(), phases, "1e12 batches", events={"log": "1 batch"})
    with pytest.raises(sc.ConfigError, match="after batch 1,000,000,001"):
        sc.solve.dividing("5 updates", plan, event="log")


def test_a_resumed_plan_is_asked_about_what_is_left():
    rest = sc.resume(plan_of(120, sc.Batch(4), "5 epochs"), "2 epochs", batch=sc.Batch(6)).plan
    assert sc.solve.dividing("9 updates", rest).period == sc.updates(20)


def test_framework_plans_are_asked_in_the_same_way():
    args = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4, "save_steps": 500}
    trainer = transformers.plan(args=args, dataset_size=52_002, world_size=8)
    assert trainer.events["checkpoint"][-1].step % 500
    assert sc.solve.dividing("120 steps", trainer, event="checkpoint").best == sc.steps(125)
    assert sc.solve.intervals(trainer, 10, final=True).exact == range(123, 136)
    arguments = {"max_epochs": 2, "accumulate_grad_batches": 8, "val_check_interval": 100}
    fit = lightning.plan(trainer=arguments, dataloader={"dataset_size": 400}, val_dataloader={})
    assert sc.solve.dividing("30 batches", fit, event="validation").best == sc.batches(25)
    with pytest.raises(sc.ConfigError, match="after batch 100"):
        sc.solve.dividing("30 updates", fit, event="validation")


def test_huge_questions_need_no_search():
    p, q = 999_983, 1_000_003
    assert [batch.micro for batch in sc.solve.batches(p * q).exact] == [p * q, q, p, 1]
    assert sc.solve.dividing("1e6 updates", sc.updates(p * q)).best == sc.updates(q)
    assert sc.solve.intervals("1e12 updates", 1).exact == range(5 * 10**11 + 1, 10**12 + 1)
    plan = plan_of(
        10**6, sc.Batch(1, accumulation=4), "1e12 batches", events={"log": sc.times(1009)}
    )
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
        (lambda: sc.solve.intervals(plan_of(length="1 sample"), 3), "no update"),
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
            lambda: sc.solve.dividing("9 updates", plan_of(), event="epoch_ends"),
            "did you mean 'epoch_end'",
        ),
        (
            lambda: sc.solve.dividing("9 updates", plan_of(sc.Data(), length="9 updates")),
            "endless stream",
        ),
        (lambda: sc.solve.dividing("1 epoch", plan_of()), "sc.times"),
    ],
)
def test_bad_questions_name_the_fix(ask, says):
    with pytest.raises(sc.ConfigError, match=says):
        ask()
