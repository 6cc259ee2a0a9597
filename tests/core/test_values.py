"""Values are frozen and checked, and their errors name the field, the value and the fix."""

import re

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.model.run import Change
from tests.helpers.builders import plan_of, run_of

B = sc.Batch(2)
SWA = sc.SWA("1 epoch", 0.1)
TWO = [sc.Optimizer("a"), sc.Optimizer("b")]

REFUSED = {
    "Batch(accumulation=0): accumulation must be at least 1; use 1": lambda: sc.Batch(
        1, accumulation=0
    ),
    "Batch(micro=True): micro must be a whole number": lambda: sc.Batch(True),
    "Batch(replicas=1.5)": lambda: sc.Batch(1, replicas=1.5),
    "Batch(micro='8')": lambda: sc.Batch("8"),
    "micro must be at most 2**63 - 1": lambda: sc.Batch(2**63),
    "Data(samples=0)": lambda: sc.Data(0),
    "Data(samples=nan)": lambda: sc.Data(float("nan")),
    "Data(leftover='flsh'): leftover is not a known choice; did you mean 'flush'?": lambda: sc.Data(
        9, leftover="flsh"
    ),
    "give samples or epoch": lambda: sc.Data(9, epoch="5 updates"),
    "Data(epoch='1 epoch')": lambda: sc.Data(epoch="1 epoch"),
    "Data(epoch='0 updates')": lambda: sc.Data(epoch="0 updates"),
    "use multiples of micro x replicas = 2": lambda: sc.ramp(
        sc.Batch(2, accumulation=4), start=3, step=2, over="1%"
    ),
    "do not reach the final size 8": lambda: sc.ramp(
        sc.Batch(2, accumulation=4), start=2, step=4, over="1%"
    ),
    "use a larger step": lambda: sc.ramp(
        sc.Batch(1, accumulation=10_001), start=1, step=1, over="1%"
    ),
    "more than 10,000 phases; merge": lambda: run_of(
        batch={sc.updates(n): B for n in range(10_001)}
    ),
    "exactly one phase must start at 0": lambda: run_of(batch={"5 updates": B}),
    "two keys mean the same": lambda: run_of(batch={"0 updates": B, "0updates": B}),
    "only some phases": lambda: run_of(
        batch={"0 updates": B, "1 update": sc.Batch(2, sequence_length=8)}
    ),
    "8 is not a Batch": lambda: run_of(batch=8),
    "9 is not a Data": lambda: sc.Run(data=9, batch=B, length="1 epoch"),
    "a share of itself": lambda: run_of(length="50%"),
    "interval must be more than 0": lambda: sc.every("0 updates"),
    "Times(n=0)": lambda: sc.times(0),
    "did you mean 'epoch'": lambda: sc.times(2, per="epochs"),
    "10 is not a cadence": lambda: run_of(events={"log": 10}),
    "events must be a mapping": lambda: run_of(events=["log"]),
    "built-in event": lambda: run_of(events={"epoch_end": "1 epoch"}),
    "'optimizer/x' is the name of a built-in": lambda: run_of(events={"optimizer/x": "1 epoch"}),
    "'' is not a name": lambda: sc.Optimizer(""),
    "would not read as its steps": lambda: sc.Optimizer("global"),
    "Optimizer(lr=-1)": lambda: sc.Optimizer("a", lr=-1),
    "Optimizer(lr=nan)": lambda: sc.Optimizer("a", lr=float("nan")),
    "that is not a curve": lambda: sc.Scheduler(0.1),
    "SWA(batch_norm=1)": lambda: sc.SWA("1 epoch", 0.1, batch_norm=1),
    "at least one optimizer": lambda: run_of(optimizers=[]),
    "a name of its own": lambda: run_of(optimizers=TWO[:1] * 2),
    "put it in [brackets]": lambda: run_of(optimizers=TWO[0]),
    "keep it on one": lambda: run_of(optimizers=[attrs.evolve(each, swa=SWA) for each in TWO]),
    "global_step: the run has no optimizer 'c'": lambda: run_of(optimizers=TWO, global_step=["c"]),
    "at least one and each once": lambda: run_of(optimizers=TWO, global_step=["a", "a"]),
    "in the order they happened": lambda: run_of(changes=[Change(at=4), Change(at=2)]),
    "cosine(peak='3e-4')": lambda: sc.lr.cosine("3e-4"),
    "cosine(warmup=100): 100 has no unit": lambda: sc.lr.cosine(1, warmup=100),
    "floor is above peak": lambda: sc.lr.linear(1e-4, floor=0.1),
    "factor of at most 1": lambda: sc.lr.step_decay(1, every="1 epoch", factor=2),
    "from 0 to 1": lambda: sc.lr.one_cycle(1, rise=30),
    "give warmup= or timescale=": lambda: sc.lr.inverse_sqrt(1),
    "each but the last an until=": lambda: sc.lr.chain(sc.lr.linear(1), sc.lr.linear(1)),
    "the same on=": lambda: sc.lr.chain(
        sc.lr.linear(1, until="1%", on="tokens"), sc.lr.linear(1, on="samples")
    ),
    "not a single curve": lambda: sc.lr.chain(0.1),
    # These need the whole run to be seen.
    "that is not a Run": lambda: sc.plan({}),
    "give the Batch a sequence_length": lambda: plan_of(length="10B tokens"),
    "Data(epoch='9 tokens'): the run does not count tokens": lambda: plan_of(
        sc.Data(epoch="9 tokens")
    ),
    "length='1 epoch': an endless stream has no epochs": lambda: plan_of(None),
    "events['log']=times(2, per='epoch'): an endless": lambda: plan_of(
        None, length="9 updates", events={"log": sc.times(2, per="epoch")}
    ),
    "no optimizer 'modle'; did you mean 'model'?": lambda: plan_of(length="5 modle steps"),
    "an epoch has no batch": lambda: plan_of(sc.Data(1, last_batch="drop")),
    "all of it is dropped": lambda: plan_of(
        sc.Data(6, leftover="drop"), sc.Batch(2, accumulation=4)
    ),
    "depends on the phases themselves; use a bare share, which counts the length's epochs": lambda: (
        plan_of(batch={"0 updates": B, "5% of samples": B})
    ),
    "depends on its own steps": lambda: plan_of(
        optimizers=[sc.Optimizer("a", every="2 steps")], global_step="all"
    ),
    "is a share of this": lambda: plan_of(
        length="5 a steps", optimizers=[sc.Optimizer("a", every=sc.times(9))]
    ),
    "stop before that": lambda: plan_of(
        length="5 a steps", optimizers=[sc.Optimizer("a", every=sc.at("1 epoch"))]
    ),
    "that batch is no update": lambda: plan_of(changes=[Change(at=99)]),
    "the run's samples would pass 2**63 - 1": lambda: plan_of(None, length=sc.updates(2**62)),
    "the run's batches would pass": lambda: plan_of(
        None, sc.Batch(1, accumulation=4), sc.updates(2**62)
    ),
    "the run's tokens would pass": lambda: plan_of(
        None, sc.Batch(1, sequence_length=2**40), sc.updates(2**23)
    ),
    "the run's a steps would pass": lambda: plan_of(optimizers=[sc.Optimizer("a", repeats=2**62)]),
    "one epoch's samples or tokens": lambda: plan_of(2**62, sc.Batch(1, sequence_length=2)),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_be_is_refused(words):
    with pytest.raises(sc.ConfigError, match=re.escape(words)):
        REFUSED[words]()


def test_values_are_frozen_hashable_and_keep_nothing_of_the_callers():
    events, optimizers = {"log": "2 updates", "save": sc.times(2)}, list(TWO)
    run = run_of(events=events, optimizers=optimizers, global_step=["a"], batch={"0 updates": B})
    events.clear()
    optimizers.clear()
    assert (list(run.events), run.optimizers, run.global_step) == (
        ["log", "save"],
        tuple(TWO),
        ("a",),
    )
    assert run.events == {"log": sc.every("2 updates"), "save": sc.times(2)}
    assert len({run, attrs.evolve(run)}) == 1
    assert run != attrs.evolve(run, events=dict(reversed(list(run.events.items())))), (
        "their order is their order at a tick"
    )
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        run.length = "2 epochs"
    with pytest.raises(TypeError):
        run.events["log"] = sc.times(1)


def test_numpy_integers_and_whole_floats_become_ints():
    batch, data = (
        sc.Batch(np.int64(2**40), replicas=np.uint8(200), accumulation=np.int32(2**20)),
        sc.Data(1e6),
    )
    assert (batch.global_size, type(batch.micro), data.samples, type(data.samples)) == (
        200 * 2**60,
        int,
        10**6,
        int,
    )


@given(st.integers(1, 500), st.integers(1, 9), st.integers(1, 9))
def test_a_batch_from_a_global_size_says_what_it_rounded(size, micro, replicas):
    sizes = [micro * replicas * n for n in range(1, 502)]
    wanted = {
        "nearest": min(sizes, key=lambda each: (abs(each - size), -each)),
        "down": max([sizes[0]] + [each for each in sizes if each <= size]),
        "up": min(each for each in sizes if each >= size),
    }
    for rounding, expected in wanted.items():
        fit = sc.Batch.from_global(size, micro=micro, replicas=replicas, rounding=rounding)
        assert (fit.batch.global_size, fit.difference) == (expected, expected - size)
        assert (
            "as wanted" if expected == size else "rounded up" if expected > size else "rounded down"
        ) in str(fit)
    assert run_of(batch=fit).batch == fit.batch


def test_joined_cadences_are_flat_and_keep_each_rule_once():
    a, b = sc.every("3 updates", start="1 update", per="epoch"), sc.doubling(until="8 updates")
    assert "5%" | a == sc.every("5%") | a
    assert (a | a, (a | b) | (b | "5%")) == (a, a | b | sc.every("5%"))
    assert (
        repr(a | b | sc.times(2))
        == "every('3 updates', start='1 update', per='epoch') | doubling(until='8 updates') | times(2)"
    )
