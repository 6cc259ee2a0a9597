"""What a plan prints: its table, its HTML and its explanation."""

import pytest

import stepcalc as sc
from tests.helpers.builders import simple_plan


@pytest.fixture(scope="module")
def fine_tuning():
    events = {"log": sc.every("10 updates"), "checkpoint": sc.times(10)}
    batch = sc.Batch(4, replicas=8, accumulation=4)
    return simple_plan(52_002, batch, "3 epochs", lr=sc.lr.cosine(2e-5, warmup="3%"), events=events)


def test_the_table(fine_tuning):
    assert str(fine_tuning) == repr(fine_tuning)
    assert str(fine_tuning).splitlines() == [
        "Plan for 3 epochs",
        "  total            1,221 updates, 4,878 batches, 156,024 samples, 3 epochs",
        "  per epoch        407 updates, 1,626 batches",
        "  global batch     4 x 8 replicas x 4 accumulated = 128 samples",
        "  samples          18 padded, 0 dropped in all",
        "  warm-up          37 updates",
        "  learning rate    first 0, peak 2e-05, last 3.52e-11",
        "                   at steps (how many)",
        "  optimizer/model  1, 2 … 1221 (1,221)",
        "  scheduler/model  1, 2 … 1221 (1,221)",
        "  epoch_end        407, 814, 1221 (3)",
        "  log              10, 20 … 1220 (122)",
        "  checkpoint       123, 245 … 1221 (10)",
    ]


def test_one_of_everything_is_singular():
    plan = simple_plan(1, sc.Batch(1, sequence_length=1))
    assert "1 update, 1 batch, 1 sample, 1 token, 1 epoch\n" in str(plan)


@pytest.mark.parametrize(("warmup", "is_too_long"), [(10, False), (11, True)])
def test_the_table_says_if_the_warm_up_outlasts_the_run(warmup, is_too_long):
    plan = simple_plan(length="10 updates", lr=sc.lr.linear(1.0, warmup=sc.updates(warmup)))
    assert ("longer than the run" in str(plan)) == is_too_long


@pytest.mark.parametrize(("length", "is_shown"), [(0, False), (4, False), (5, True)])
def test_a_phase_is_shown_only_if_it_runs_a_batch(length, is_shown):
    phases = {"0 updates": sc.Batch(1), "4 updates": sc.Batch(2)}
    plan = simple_plan(None, phases, sc.updates(length))
    assert ("samples/update" in str(plan)) == is_shown


def test_the_many_phases_of_a_ramp_are_summarised():
    ramp = sc.ramp(sc.Batch(1, accumulation=50), start=1, step=1, over="5000 samples")
    plan = simple_plan(None, ramp, "9999 samples")
    assert str(plan).count("1 x 1 x 1 to 50") == 1
    assert plan.explain().count("from update") == 4


def test_names_are_escaped_in_html():
    plan = simple_plan(optimizers=[sc.Optimizer("<i>", lr=0.1)], events={"<script>&": "99 updates"})
    resume = sc.resume(plan, "1 update", length="99 epochs")
    for html in (plan._repr_html_(), resume._repr_html_()):
        assert "<script>" not in html
        assert "<i>" not in html
        assert "&lt;script&gt;&amp;" in html


@pytest.mark.parametrize(
    "line",
    [
        "52,002 / 8 = 6,500.25, rounded up to 6,501 samples (shards='pad')",
        "6,501 / 4 = 1,625.25, rounded up to 1,626 an epoch (last_batch='keep')",
        "1,626 / 4 = 406.5, rounded up to 407 an epoch (leftover='flush')",
        "52,008 an epoch: 6 padded, 0 dropped",
        "ends at 37 model steps (3% is 36.63 updates, rounded up to a whole update)",
        "ends at 1,221 model steps",
    ],
)
def test_explain_gives_each_rounding_its_cause(fine_tuning, line):
    assert line in fine_tuning.explain()


def test_explain_shows_what_is_dropped():
    data = sc.Data(23, shards="drop", last_batch="drop", leftover="drop")
    explanation = simple_plan(data, sc.Batch(2, replicas=2, accumulation=2)).explain()
    assert explanation.count("rounded down") == 3
    assert "0 padded, 7 dropped" in explanation


def test_explain_shows_what_is_carried():
    explanation = simple_plan(sc.Data(10, leftover="carry"), sc.Batch(1, accumulation=4)).explain()
    assert "10 / 4 = 2.5 an epoch on average" in explanation
    assert "closes a short last window" in explanation


@pytest.mark.parametrize(
    ("warmup", "on", "words"),
    [
        (
            "5 samples",
            None,
            "ends at 3 model steps (5 samples is 5 samples, rounded up to a whole update)",
        ),
        ("25%", "updates", "ends at 3 updates (25% is 2.5 updates, rounded up to a whole update)"),
        ("6 samples", None, "ends at 3 model steps\n"),
        ("30%", None, "ends at 3 model steps\n"),
        ("5 samples", "samples", "ends at 5 samples\n"),
    ],
)
def test_explain_gives_a_cause_only_for_a_warm_up_that_was_rounded(warmup, on, words):
    assert words in simple_plan(lr=sc.lr.linear(1.0, warmup=warmup, on=on)).explain()
