"""Values are frozen and checked, and their errors name the field, the value and the fix."""

import re

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from tests.helpers.builders import simple_plan, simple_run

BATCH = sc.Batch(2)
SWA = sc.SWA("1 epoch", 0.1)
FIRST = sc.Optimizer("a")
SECOND = sc.Optimizer("b")

# Each case is a call, and a part of the message that it must raise.
INVALID_VALUES = [
    (
        lambda: sc.Batch(1, accumulation=0),
        "Batch(accumulation=0): accumulation must be at least 1; use 1",
    ),
    (lambda: sc.Batch(True), "Batch(micro=True): micro must be a whole number"),
    (lambda: sc.Batch(1, replicas=1.5), "Batch(replicas=1.5)"),
    (lambda: sc.Batch("8"), "Batch(micro='8')"),
    (lambda: sc.Batch(2**63), "micro must be at most 2**63 - 1"),
    (lambda: sc.Data(0), "Data(samples=0)"),
    (lambda: sc.Data(float("nan")), "Data(samples=nan)"),
    (
        lambda: sc.Data(9, leftover="flsh"),
        "Data(leftover='flsh'): leftover is not a known choice; did you mean 'flush'?",
    ),
    (lambda: sc.Data(9, epoch="5 updates"), "give samples or epoch"),
    (lambda: sc.Data(epoch="1 epoch"), "Data(epoch='1 epoch')"),
    (lambda: sc.Data(epoch="0 updates"), "Data(epoch='0 updates')"),
    (
        lambda: sc.ramp(sc.Batch(2, accumulation=4), start=3, step=2, over="1%"),
        "use multiples of micro x replicas = 2",
    ),
    (
        lambda: sc.ramp(sc.Batch(2, accumulation=4), start=2, step=4, over="1%"),
        "do not reach the final size 8",
    ),
    (
        lambda: sc.ramp(sc.Batch(1, accumulation=10_001), start=1, step=1, over="1%"),
        "use a larger step",
    ),
    (
        lambda: simple_run(batch={sc.updates(n): BATCH for n in range(10_001)}),
        "more than 10,000 phases; merge",
    ),
    (lambda: simple_run(batch={"5 updates": BATCH}), "exactly one phase must start at 0"),
    (lambda: simple_run(batch={"0 updates": BATCH, "0updates": BATCH}), "two keys mean the same"),
    (
        lambda: simple_run(batch={"0 updates": BATCH, "1 update": sc.Batch(2, sequence_length=8)}),
        "only some phases",
    ),
    (lambda: simple_run(batch=8), "8 is not a Batch"),
    (lambda: sc.Run(data=9, batch=BATCH, length="1 epoch"), "9 is not a Data"),
    (lambda: simple_run(length="50%"), "a share of itself"),
    (lambda: sc.every("0 updates"), "interval must be more than 0"),
    (lambda: sc.times(0), "Times(n=0)"),
    (lambda: sc.times(2, per="epochs"), "did you mean 'epoch'"),
    (lambda: simple_run(events={"log": 10}), "10 is not a cadence"),
    (lambda: simple_run(events=["log"]), "events must be a mapping"),
    (lambda: simple_run(events={"epoch_end": "1 epoch"}), "built-in event"),
    (
        lambda: simple_run(events={"optimizer/x": "1 epoch"}),
        "'optimizer/x' is the name of a built-in",
    ),
    (lambda: sc.Optimizer(""), "'' is not a name"),
    (lambda: sc.Optimizer("global"), "would not read as its steps"),
    (lambda: sc.Optimizer("a", lr=-1), "Optimizer(lr=-1)"),
    (lambda: sc.Optimizer("a", lr=float("nan")), "Optimizer(lr=nan)"),
    (lambda: sc.Scheduler(0.1), "that is not a curve"),
    (lambda: sc.SWA("1 epoch", 0.1, batch_norm=1), "SWA(batch_norm=1)"),
    (lambda: simple_run(optimizers=[]), "at least one optimizer"),
    (lambda: simple_run(optimizers=[FIRST, FIRST]), "a name of its own"),
    (lambda: simple_run(optimizers=FIRST), "put it in [brackets]"),
    (
        lambda: simple_run(
            optimizers=[attrs.evolve(FIRST, swa=SWA), attrs.evolve(SECOND, swa=SWA)]
        ),
        "keep it on one",
    ),
    (
        lambda: simple_run(optimizers=[FIRST, SECOND], global_step=["c"]),
        "global_step: the run has no optimizer 'c'",
    ),
    (
        lambda: simple_run(optimizers=[FIRST, SECOND], global_step=["a", "a"]),
        "at least one and each once",
    ),
    (lambda: simple_run(changes=[sc.Change(at=4), sc.Change(at=2)]), "in the order they happened"),
    (lambda: sc.lr.cosine("3e-4"), "cosine(peak='3e-4')"),
    (lambda: sc.lr.cosine(1, warmup=100), "cosine(warmup=100): 100 has no unit"),
    (lambda: sc.lr.linear(0.0001, floor=0.1), "floor is above peak"),
    (lambda: sc.lr.step_decay(1, every="1 epoch", factor=2), "factor of at most 1"),
    (lambda: sc.lr.one_cycle(1, rise=30), "from 0 to 1"),
    (lambda: sc.lr.inverse_sqrt(1), "give warmup= or timescale="),
    (lambda: sc.lr.chain(sc.lr.linear(1), sc.lr.linear(1)), "each but the last an until="),
    (
        lambda: sc.lr.chain(
            sc.lr.linear(1, until="1%", on="tokens"), sc.lr.linear(1, on="samples")
        ),
        "the same on=",
    ),
    (lambda: sc.lr.chain(0.1), "not a single curve"),
]
# These faults show only when the whole run is planned.
INVALID_RUNS = [
    (lambda: sc.plan({}), "that is not a Run"),
    (
        lambda: simple_plan(length="10B tokens"),
        "length='10B tokens': the run does not count tokens",
    ),
    (
        lambda: simple_plan(sc.Data(epoch="9 tokens")),
        "Data(epoch='9 tokens'): the run does not count tokens",
    ),
    (lambda: simple_plan(None), "length='1 epoch': an endless stream has no epochs"),
    (
        lambda: simple_plan(None, length="9 updates", events={"log": sc.times(2, per="epoch")}),
        "events['log']=times(2, per='epoch'): an endless",
    ),
    (lambda: simple_plan(length="5 modle steps"), "no optimizer 'modle'; did you mean 'model'?"),
    (lambda: simple_plan(sc.Data(1, last_batch="drop")), "an epoch has no batch"),
    (
        lambda: simple_plan(sc.Data(6, leftover="drop"), sc.Batch(2, accumulation=4)),
        "all of it is dropped",
    ),
    (
        lambda: simple_plan(batch={"0 updates": BATCH, "5% of samples": BATCH}),
        "depends on the phases themselves; use a bare share, which counts the length's epochs",
    ),
    (
        lambda: simple_plan(optimizers=[sc.Optimizer("a", every="2 steps")], global_step="all"),
        "depends on its own steps",
    ),
    (
        lambda: simple_plan(length="5 a steps", optimizers=[sc.Optimizer("a", every=sc.times(9))]),
        "is a share of this",
    ),
    (
        lambda: simple_plan(
            length="5 a steps", optimizers=[sc.Optimizer("a", every=sc.at("1 epoch"))]
        ),
        "stop before that",
    ),
    (lambda: simple_plan(changes=[sc.Change(at=99)]), "that batch is no update"),
    (lambda: simple_plan(None, length=sc.updates(2**62)), "the run's samples would pass 2**63 - 1"),
    (
        lambda: simple_plan(None, sc.Batch(1, accumulation=4), sc.updates(2**62)),
        "the run's batches would pass",
    ),
    (
        lambda: simple_plan(None, sc.Batch(1, sequence_length=2**40), sc.updates(2**23)),
        "the run's tokens would pass",
    ),
    (
        lambda: simple_plan(optimizers=[sc.Optimizer("a", repeats=2**62)]),
        "the run's a steps would pass",
    ),
    (lambda: simple_plan(2**62, sc.Batch(1, sequence_length=2)), "one epoch's samples or tokens"),
]
INVALID = INVALID_VALUES + INVALID_RUNS


@pytest.mark.parametrize(("call", "message"), INVALID, ids=[message for _, message in INVALID])
def test_invalid_input_is_refused_with_a_helpful_message(call, message):
    with pytest.raises(sc.ConfigError, match=re.escape(message)):
        call()


def test_a_run_copies_the_lists_and_dicts_that_it_is_given():
    events = {"log": "2 updates", "save": sc.times(2)}
    optimizers = [FIRST, SECOND]
    run = simple_run(events=events, optimizers=optimizers, global_step=["a"])
    events.clear()
    optimizers.clear()
    assert list(run.events) == ["log", "save"]
    assert run.events == {"log": sc.every("2 updates"), "save": sc.times(2)}
    assert run.optimizers == (FIRST, SECOND)
    assert run.global_step == ("a",)


def test_a_run_is_hashable_and_frozen():
    run = simple_run(batch={"0 updates": BATCH}, events={"log": "2 updates"}, global_step=["model"])
    assert len({run, attrs.evolve(run)}) == 1
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        run.length = "2 epochs"
    with pytest.raises(TypeError):
        run.events["log"] = sc.times(1)


def test_the_order_of_events_is_part_of_a_run():
    """It is the order in which they fire after the same batch."""
    log_first = simple_run(events={"log": "2 updates", "save": "4 updates"})
    save_first = simple_run(events={"save": "4 updates", "log": "2 updates"})
    assert log_first != save_first


def test_numpy_integers_become_ints_that_cannot_overflow():
    batch = sc.Batch(np.int64(2**40), replicas=np.uint8(200), accumulation=np.int32(2**20))
    assert type(batch.micro) is int
    assert batch.global_size == 200 * 2**60


def test_a_whole_float_becomes_an_int():
    samples = sc.Data(1e6).samples
    assert type(samples) is int
    assert samples == 10**6


@given(wanted=st.integers(1, 500), micro=st.integers(1, 9), replicas=st.integers(1, 9))
def test_a_batch_from_a_global_size_says_how_it_rounded(wanted, micro, replicas):
    sizes = [micro * replicas * accumulation for accumulation in range(1, 502)]
    expected_sizes = {
        "nearest": min(sizes, key=lambda size: (abs(size - wanted), -size)),
        "down": max((size for size in sizes if size <= wanted), default=sizes[0]),
        "up": min(size for size in sizes if size >= wanted),
    }
    for rounding, expected in expected_sizes.items():
        fit = sc.Batch.from_global(wanted, micro=micro, replicas=replicas, rounding=rounding)
        assert fit.batch.global_size == expected
        assert fit.difference == expected - wanted
        assert ("as wanted" in str(fit)) == (expected == wanted)
        assert ("rounded up" in str(fit)) == (expected > wanted)
        assert ("rounded down" in str(fit)) == (expected < wanted)
        assert simple_run(batch=fit).batch == fit.batch


def test_joined_cadences_are_flat_and_keep_each_rule_once():
    regular = sc.every("3 updates")
    early = sc.doubling(until="8 updates")
    assert "5%" | regular == sc.every("5%") | regular
    assert regular | regular == regular
    assert (regular | early) | (early | "5%") == regular | early | sc.every("5%")


def test_a_cadence_prints_as_the_calls_that_make_it():
    regular = sc.every("3 updates", start="1 update", per="epoch")
    assert repr(regular | sc.doubling(until="8 updates") | sc.times(2)) == (
        "every('3 updates', start='1 update', per='epoch') | doubling(until='8 updates') | times(2)"
    )
