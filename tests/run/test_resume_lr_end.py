"""Worked resumes that move the run's end under a fixed decay or a chain."""

import pytest

import stepcalc as sc
from stepcalc.lr import chain, constant, linear, warmup_stable_decay
from tests.helpers.builders import simple_plan, stream_plan

WSD = warmup_stable_decay(1.0, warmup="10 updates", decay="100 updates", shape="linear")


def resumed(curve, *resumes):
    """A run of 1,000 updates, after resumes that are each a checkpoint and a new length."""
    plan = stream_plan(1000, lr=curve)
    for checkpoint, length in resumes:
        plan = sc.resume(plan, sc.updates(checkpoint), length=sc.updates(length)).plan
    return plan


def assert_lrs(plan, expected):
    actual = {update: plan.lr(sc.updates(update)) for update in expected}
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("resumes", "expected"),
    [
        ([(5, 300)], {5: 0.5, 10: 1, 200: 1, 250: 0.5, 300: 0}),
        ([(500, 600)], {500: 1, 550: 0.5, 600: 0}),
        ([(500, 540)], {500: 1, 520: 0.5, 540: 0}),
        ([(900, 2000)], {1900: 1, 1950: 0.5, 2000: 0}),
        ([(950, 1150)], {950: 0.5, 1050: 0.25, 1150: 0}),
        ([(1000, 1100)], {1000: 0, 1050: 0}),
        ([(500, 540), (500, 800)], {700: 1, 750: 0.5, 800: 0}),
        ([(500, 2000), (1500, 1700)], {1600: 1, 1650: 0.5, 1700: 0}),
    ],
    ids=[
        "in the warm-up",
        "on the plateau",
        "no plateau left to give",
        "where the decay would begin",
        "inside the decay",
        "after the decay",
        "twice at one checkpoint",
        "twice",
    ],
)
@pytest.mark.parametrize("curve", [WSD, chain(constant(1.0, until="0 updates"), WSD)])
def test_a_fixed_decay_keeps_its_length(curve, resumes, expected):
    assert_lrs(resumed(curve, *resumes), expected)


def test_a_decay_that_is_a_share_is_stretched_with_its_plateau():
    curve = warmup_stable_decay(1.0, decay="10%", shape="linear")
    assert_lrs(resumed(curve, (500, 2000)), {1700: 1, 1850: 0.5, 2000: 0})


@pytest.mark.parametrize("length", ["1000 updates", "1000 samples", "4000 tokens", "10 epochs"])
@pytest.mark.parametrize(
    ("decay", "updates"), [("80 updates", 80), ("400 tokens", 50), ("1 epoch", 50)]
)
@pytest.mark.parametrize("on", [None, "tokens", "epochs"])
def test_a_fixed_decay_keeps_its_length_in_its_own_unit_under_a_new_batch(
    length, decay, updates, on
):
    curve = warmup_stable_decay(1.0, decay=decay, shape="linear", on=on)
    plan = simple_plan(100, sc.Batch(1, sequence_length=4), length, lr=curve)
    rest = sc.resume(plan, "200 updates", batch=sc.Batch(2, sequence_length=4)).plan
    assert_lrs(rest, {600 - updates: 1, 600 - updates // 2: 0.5, 600: 0})


PLATEAU_SHARE = chain(constant(1.0, until="80%"), linear(1.0))
PLATEAU_FIXED = chain(constant(1.0, until="800 updates"), linear(1.0))
TWO_DECAYS = chain(linear(1.0, floor=0.2, until="80%"), linear(0.2))
STAIRS = chain(constant(1.0, until="80%"), constant(0.1))
WARMUP_FIRST = chain(constant(1.0, warmup="10%", until="10%"), linear(1.0))
WSD_LAST = chain(constant(0.5, until="800 updates"), WSD)


@pytest.mark.parametrize(
    ("curve", "resumes", "expected"),
    [
        (PLATEAU_SHARE, [(100, 500)], {400: 1, 450: 0.5, 500: 0}),
        (PLATEAU_SHARE, [(800, 2000)], {1600: 1, 1800: 0.5, 2000: 0}),
        (PLATEAU_SHARE, [(500, 600)], {500: 1, 550: 0.5, 600: 0}),
        (PLATEAU_SHARE, [(900, 1100)], {900: 0.5, 1000: 0.25, 1100: 0}),
        (PLATEAU_FIXED, [(100, 2000)], {800: 1, 1400: 0.5, 2000: 0}),
        (PLATEAU_FIXED, [(0, 500)], {400: 1, 450: 0.5, 500: 0}),
        (PLATEAU_FIXED, [(0, 500), (100, 1000)], {800: 1, 900: 0.5, 1000: 0}),
        (TWO_DECAYS, [(400, 2000)], {400: 0.6, 1000: 0.4, 1600: 0.2, 2000: 0}),
        (TWO_DECAYS, [(400, 460)], {400: 0.6, 420: 0.4, 440: 0.2, 460: 0}),
        (STAIRS, [(100, 500)], {399: 1, 400: 0.1, 500: 0.1}),
        (STAIRS, [(800, 2000)], {800: 0.1, 2000: 0.1}),
        (WARMUP_FIRST, [(50, 2100)], {50: 0.5, 100: 1, 1100: 0.5, 2100: 0}),
        (WSD_LAST, [(0, 750)], {599: 0.5, 650: 1, 700: 0.5, 750: 0}),
    ],
    ids=[
        "a share to come moves",
        "a plateau that has only just ended goes on",
        "an overdue plateau ends at once",
        "the last curve is stretched",
        "an absolute until stays",
        "an until that is cut off keeps its share",
        "and comes back when it fits",
        "an earlier decay is stretched",
        "an overdue decay keeps its share",
        "shares move before an endless curve",
        "a stair that was taken stays",
        "a warm-up keeps its length",
        "a squeezed chain keeps a fixed decay",
    ],
)
def test_a_chain_still_ends_with_the_run(curve, resumes, expected):
    assert_lrs(resumed(curve, *resumes), expected)


def test_a_handover_in_epochs_follows_a_new_batch():
    curve = chain(constant(1.0, until="8 epochs"), linear(1.0))
    plan = simple_plan(100, sc.Batch(1), "10 epochs", lr=curve)
    rest = sc.resume(plan, "2 epochs", batch=sc.Batch(2)).plan
    assert [rest.lr(sc.epochs(epoch)) for epoch in (8, 9, 10)] == [1, 0.5, 0]


def test_a_resume_that_leaves_the_end_alone_leaves_a_squeezed_chain_alone():
    curve = chain(constant(0.1, until="800 updates"), *PLATEAU_FIXED.parts)
    plan = stream_plan(2000, lr=curve)
    squeezed = sc.resume(plan, "0 updates", length="1500 updates").plan
    logged = sc.resume(squeezed, "650 updates", events={"log": "10 updates"})
    assert logged.plan.lrs().tolist() == logged.before.lrs().tolist()
