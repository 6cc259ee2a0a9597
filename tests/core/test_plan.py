"""Questions to a plan: worked examples, large runs, limits and tables."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from tests.helpers.builders import plan_of, steps, ticks

ONE = sc.Batch(1)


@pytest.fixture
def tune():
    events = {"log": sc.every("10 updates"), "checkpoint": sc.times(10)}
    batch = sc.Batch(4, replicas=8, accumulation=4)
    return plan_of(52_002, batch, "3 epochs", lr=sc.lr.cosine(2e-5, warmup="3%"), events=events)


def test_the_table(tune):
    assert str(tune) == repr(tune)
    assert str(tune).splitlines() == [
        "Plan for 3 epochs",
        "  total            1,221 updates, 4,878 batches, 156,024 samples, 3 epochs",
        "  per epoch        407 updates, 1,626 batches",
        "  global batch     4 x 8 replicas x 4 accumulated = 128 samples",
        "  samples          18 padded, 0 dropped in all",
        "  warm-up          37 updates",
        "                   at steps (how many)",
        "  optimizer/model  1, 2 … 1221 (1,221)",
        "  scheduler/model  1, 2 … 1221 (1,221)",
        "  epoch_end        407, 814, 1221 (3)",
        "  log              10, 20 … 1220 (122)",
        "  checkpoint       123, 245 … 1221 (10)",
    ]


def test_explain_gives_each_rounding_its_cause(tune):
    for line in (
        "52,002 / 8 = 6,500.25, rounded up to 6,501 samples (shards='pad')",
        "6,501 / 4 = 1,625.25, rounded up to 1,626 an epoch (last_batch='keep')",
        "1,626 / 4 = 406.5, rounded up to 407 an epoch (leftover='flush')",
        "52,008 an epoch: 6 padded, 0 dropped",
        "ends at 37 model steps (3% is 36.63 updates, rounded up to a whole update)",
        "ends at 1,221 model steps",
    ):
        assert line in tune.explain()
    dropping = plan_of(
        sc.Data(23, shards="drop", last_batch="drop", leftover="drop"),
        sc.Batch(2, replicas=2, accumulation=2),
    )
    assert (
        dropping.explain().count("rounded down") == 3
        and "0 padded, 7 dropped" in dropping.explain()
    )
    carrying = plan_of(sc.Data(10, leftover="carry"), sc.Batch(1, accumulation=4))
    assert (
        "10 / 4 = 2.5 an epoch on average" in carrying.explain()
        and "closes a short last window" in carrying.explain()
    )


def test_a_ramp_is_folded():
    plan = plan_of(
        None,
        sc.ramp(sc.Batch(1, accumulation=50), start=1, step=1, over="5000 samples"),
        "9999 samples",
    )
    assert "1 to 50 samples in 50 phases" in str(plan) and "46 more phases" in plan.explain()


def test_a_ramp_over_nothing_starts_at_its_final_size():
    assert (
        plan_of(
            None, sc.ramp(sc.Batch(1, accumulation=5), start=1, step=1, over="0%"), "2 updates"
        ).end.samples
        == 10
    )


def test_names_are_escaped_in_html():
    plan = plan_of(optimizers=[sc.Optimizer("<i>", lr=0.1)], events={"<script>&": "99 updates"})
    for html in (plan._repr_html_(), sc.resume(plan, "1 update", length="99 epochs")._repr_html_()):
        assert "<script>" not in html and "<i>" not in html and "&lt;script&gt;&amp;" in html


def test_events_are_a_sequence(tune):
    saves = tune.events["checkpoint"]
    assert list(reversed(saves)) == list(saves[::-1]) == list(saves)[::-1]
    assert (saves[np.int64(1)], saves[-9], saves.index(saves[4])) == (saves[1], saves[1], 4)
    assert (
        saves[3] in saves[1::2]
        and saves[2] not in saves[1::2]
        and tune.events["log"][0] not in saves
        and 3 not in saves
    )
    assert (saves[2:8:2].count_up_to("700 updates"), saves[7:1:-2].count_up_to("700 updates")) == (
        2,
        1,
    )
    assert (saves[2:8:2].next_after("700 updates"), saves[7:1:-2].next_after("700 updates")) == (
        saves[6],
        saves[5],
    )
    assert (
        saves.next_after(tune.end) is None
        and not saves[3:3]
        and saves[3:3].to_numpy().tolist() == []
    )
    assert repr(saves[:2]) == "<'checkpoint' events at steps 123, 245 (2)>"
    assert saves.to_numpy("epochs") == pytest.approx(
        [tune.at(save).batches / 1626 for save in saves]
    )
    assert list(tune.events["optimizer/model"][:]) == list(tune.events["optimizer/model"])
    with pytest.raises(IndexError, match="there are 10 'checkpoint' events"):
        saves[10]
    with pytest.raises(IndexError):
        saves[-11]
    with pytest.raises(KeyError, match="did you mean 'checkpoint'"):
        tune.events["checkpoints"]


def test_a_question_outside_the_plan_is_refused(tune):
    with pytest.raises(sc.ConfigError, match="after its end"):
        tune.at("1222 updates")
    with pytest.raises(sc.ConfigError, match="has no unit"):
        tune.at(700)
    with pytest.raises(sc.ConfigError, match="did you mean 'model'"):
        tune.lrs("modle")
    with pytest.raises(sc.ConfigError, match="steps is a slice"):
        tune.lrs(steps=5)
    with pytest.raises(sc.ConfigError, match="it has no learning rate"):
        plan_of().lrs()
    with pytest.raises(sc.ConfigError, match="several optimizers have a learning rate"):
        plan_of(optimizers=[sc.Optimizer("a", lr=1), sc.Optimizer("b", lr=1)]).lr("0%")


def test_rates_are_a_fresh_array(tune):
    tune.lrs()[:] = 7
    assert (
        tune.lrs().max() == 2e-5
        and tune.lrs(steps=slice(None, None, -3)).tolist() == tune.lrs()[::-3].tolist()
    )


def test_long_arrays_of_rates_have_no_seam():
    plan = plan_of(None, ONE, "40000 updates", lr=sc.lr.linear(1.0, warmup="20000 updates"))
    assert plan.lrs() == pytest.approx(1 - abs(np.arange(40_000) - 20_000) / 20_000)


def test_a_huge_array_says_how_to_ask_for_a_slice():
    plan = plan_of(None, ONE, sc.updates(10**8 + 1), lr=0.1)
    with pytest.raises(
        sc.ConfigError, match=r"100,000,001 elements.*steps=slice\(None, None, 101\)"
    ):
        plan.lrs()
    with pytest.raises(
        sc.ConfigError, match=r"slice, such as events\[:1000000\] or events\[::101\]"
    ):
        plan.events["optimizer/model"].to_numpy()


def test_the_longest_run_does_not_wrap():
    most = 2**63 - 1
    plan = plan_of(
        None,
        ONE,
        sc.updates(most),
        lr=sc.lr.cyclic(1.0, period=sc.updates(7 / 3)),
        events={"log": sc.times(7)},
    )
    assert plan.events["log"].to_numpy().tolist() == [-(-k * most // 7) for k in range(1, 8)]
    assert steps(plan.events["optimizer/model"][-2:]) == [most - 1, most] and most % 7 == 0
    assert plan.lrs(steps=slice(-7, None)).tolist() == plan.lrs(steps=slice(7)).tolist()


def test_an_optimizer_may_follow_another_and_be_named_in_any_case():
    gan = [sc.Optimizer("G", every="5 d steps"), sc.Optimizer("D", repeats=2)]
    plan = plan_of(None, ONE, "4 g steps", optimizers=gan, global_step="all")
    assert (ticks(plan.events["optimizer/G"]), steps(plan.events["optimizer/G"])) == (
        [3, 5, 8, 10],
        [5, 10, 17, 22],
    )


def test_phases_may_start_at_shares_and_steps():
    two = [sc.Optimizer("a"), sc.Optimizer("b", every="2 updates")]
    phases = {"0%": ONE, "6 steps": sc.Batch(10), "80%": sc.Batch(100), "3 b steps": sc.Batch(1000)}
    assert (
        plan_of(None, phases, "10 updates", optimizers=two, global_step="all").end.samples
        == 4 + 20 + 2000 + 200
    )
    assert plan_of(None, {"0%": ONE, "6 steps": sc.Batch(10)}, "10 updates").end.samples == 46
    for rhythm in ("1 epoch", "10%", sc.every("2 updates", per="epoch") | "3 updates"):
        with pytest.raises(sc.NotModelled, match="use updates here"):
            plan_of(
                batch={"0%": ONE, "2 a steps": ONE}, optimizers=[sc.Optimizer("a", every=rhythm)]
            )


def test_a_partial_epoch_keeps_a_full_ones_spacing_and_a_whole_one_counts_its_flush():
    def fired(length):
        data, events = sc.Data(10, leftover="carry"), {"log": sc.times(2, per="epoch")}
        return ticks(
            plan_of(data, sc.Batch(1, accumulation=4), length, events=events).events["log"]
        )

    assert (fired("9 batches"), fired("1 epoch")) == ([4, 8], [8, 10])


def test_a_rule_may_fire_at_the_start_of_each_epoch_and_be_bounded_by_epochs():
    def fired(**bounds):
        return ticks(
            plan_of(
                5, ONE, "3 epochs", events={"log": sc.every("3 updates", per="epoch", **bounds)}
            ).events["log"]
        )

    assert fired(start="0 updates") == [0, 3, 5, 8, 10, 13]
    assert fired(start="0 updates", until="1 epoch") == [0, 3, 5]
    assert fired(start="1 epoch", until="2 epochs") == [8]
    assert fired(start="20%", until="4 samples") == [1, 4, 6, 9, 11, 14]


def test_a_phase_may_start_at_part_of_an_epoch():
    phases = {
        "0 epochs": ONE,
        "1.5 epochs": sc.Batch(2),
        "1.8 epochs": ONE,
        "3.25 epochs": sc.Batch(5),
    }
    plan = plan_of(20, phases, "4 epochs")
    assert ticks(plan.events["epoch_end"]) == [20, 38, 58, 66]
    rest = sc.resume(
        plan,
        "50 updates",
        batch={"0 epochs": ONE, "1 epoch": sc.Batch(4), "3.4 epochs": sc.Batch(12)},
    ).plan
    assert ticks(rest.events["epoch_end"]) == [52, 55]


def test_an_empty_run_is_a_plan():
    plan = plan_of(
        length="1 sample",
        lr=sc.lr.cosine(1, warmup="10%"),
        events={"log": sc.times(3), "save": sc.at("100%")},
    )
    assert (plan.start, plan.lrs().tolist(), list(plan.timeline())) == (
        plan.end,
        [],
        [sc.Event("save", 0, 0, 0)],
    )


@given(
    st.integers(2, 10**7),
    st.integers(2, 10**7),
    st.sampled_from([("updates", 1), ("batches", 1), ("samples", 64)]),
)
def test_two_strides_on_one_counter_are_counted_at_any_size(a, b, counter):
    (unit, size), total = counter, 10**15
    plan = plan_of(
        None,
        sc.Batch(size),
        sc.updates(total),
        events={"log": sc.every(f"{a * size} {unit}") | f"{b * size} {unit}"},
    )
    assert len(plan.events["log"]) == total // a + total // b - total // (a * b // math.gcd(a, b))


def test_two_strides_of_samples_are_counted_over_uneven_epochs():
    plan = plan_of(
        10**9 + 7,
        sc.Batch(32),
        "1e6 epochs",
        events={"log": sc.every("1000 samples") | "1500 samples"},
    )
    assert len(plan.events["log"]) == sum(
        plan.end.samples // each * sign for each, sign in ((1000, 1), (1500, 1), (3000, -1))
    )


def test_crossings_that_merge_are_counted_over_huge_epochs():
    size, epochs, every = 32 * 10**9 + 4, 1000, 30
    plan = plan_of(
        size, sc.Batch(32), sc.epochs(epochs), events={"log": sc.every(sc.samples(every))}
    )
    silent = sum(e * size // every == (e * size - 4) // every for e in range(1, epochs + 1))
    assert len(plan.events["log"]) == plan.end.updates - silent < plan.end.updates


def test_a_stride_and_the_epoch_ends_are_counted_over_huge_epochs():
    plan = plan_of(
        10**9 + 7, ONE, "1000 epochs", events={"save": sc.every("100 updates") | "1 epoch"}
    )
    assert len(plan.events["save"]) == plan.end.updates // 100 + 1000 - 10


def test_a_union_with_no_short_period_is_walked_but_not_counted():
    periods = (100_003, 100_019, 100_043)
    cadence = sc.every(sc.updates(periods[0])) | sc.updates(periods[1]) | sc.updates(periods[2])
    plan = plan_of(None, ONE, "1e15 updates", events={"log": cadence})
    logs = plan.events["log"]
    for question in (len, lambda events: events[0], lambda events: events.to_numpy()):
        with pytest.raises(sc.NotModelled, match="iterated but not counted"):
            question(logs)
    assert (
        ticks(itertools.islice(logs, 5000))
        == sorted({k * p for p in periods for k in range(1, 3000)})[:5000]
    )
    assert (
        str(logs)
        == f"100003, 100019 … ({10**15 // periods[0]:,} to {sum(10**15 // p for p in periods):,})"
    )
    assert str(logs) in str(plan)
    rest = sc.resume(plan, "100019 updates", batch=sc.Batch(2)).plan
    assert next(iter(rest.events["log"])) == sc.Event("log", 100_043, 100_043, 2)
    with pytest.raises(sc.NotModelled, match="too irregular"):
        plan_of(None, ONE, "1e15 updates", optimizers=[sc.Optimizer("a", every=cadence)])
    with pytest.raises(sc.NotModelled, match="scheduler/model: the rules"):
        plan_of(None, ONE, "1e15 updates", lr=sc.Scheduler(sc.lr.linear(1), every=cadence))


def test_importing_loads_no_optional_package():
    code = "import sys, stepcalc.cli; print({'torch', 'matplotlib', 'yaml', 'hypothesis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_steps_that_every_update_crosses_are_counted_whatever_the_other_rhythms():
    """Listing would not do here: the sparse optimizer alone has a period of more than 10**6 updates."""
    optimizers = [sc.Optimizer("a", repeats=3), sc.Optimizer("b", every=sc.times(10**7 + 19))]
    events = {"all": "3 steps", "each": "4 steps"}
    plan = plan_of(
        None, ONE, "1e15 updates", optimizers=optimizers, global_step="all", events=events
    )
    assert (len(plan.events["all"]), len(plan.events["each"])) == (
        10**15,
        plan.end.global_step // 4,
    )


def test_a_length_in_the_steps_of_an_irregular_optimizer():
    rhythm = sc.every("2 updates") | "3 updates"
    for n in (8, 4 * 10**14):
        assert (
            plan_of(
                None, ONE, sc.steps(n, "a"), optimizers=[sc.Optimizer("a", every=rhythm)]
            ).end.updates
            == n * 3 // 2
        )


def test_marks_on_both_sides_of_an_epochs_end_fire_once_in_a_carried_window():
    events = {"log": sc.every("4 samples", start="1 sample", per="epoch")}
    plan = plan_of(
        sc.Data(5, leftover="carry"), sc.Batch(1, accumulation=4), "4 epochs", events=events
    )
    assert ticks(plan.events["log"]) == [4, 8, 12, 16, 20]


TWO = [
    sc.Optimizer("a", every="2 updates"),
    sc.Optimizer("b", every=sc.at("1 update", "9 samples")),
]
SHARED = [sc.Optimizer("a", every="2 updates"), sc.Optimizer("b", every=sc.at("1 update", "50%"))]


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda: plan_of(None, length="9 steps", optimizers=SHARED), "rhythm is a share of this"),
        (
            lambda: plan_of(optimizers=[sc.Optimizer("a", every="2 a steps")]),
            r"Optimizer\('a', every=.*its own steps",
        ),
        (lambda: plan_of(optimizers=TWO).lr("0%", "b"), r"Optimizer\('b', lr=None\)"),
        (
            lambda: plan_of(None, length="9e18 updates", events={"log": sc.times(3)}),
            "samples would pass",
        ),
        (
            lambda: plan_of(
                None, sc.Batch(1), "9e18 updates", optimizers=[sc.Optimizer("a", repeats=2)]
            ),
            "a steps would",
        ),
        (
            lambda: plan_of(2**62, sc.Batch(1, sequence_length=2), "1 update"),
            "one epoch's samples or tokens",
        ),
    ],
)
def test_a_run_that_cannot_be_counted_says_why(ask, words):
    with pytest.raises(sc.ConfigError, match=words):
        ask()


def test_the_largest_epoch_is_allowed():
    assert plan_of(2**63 - 1, sc.Batch(1)).end.samples == 2**63 - 1


def test_a_phase_in_steps_needs_every_rhythm_that_it_counts_to_be_in_updates():
    phases = {"0 updates": sc.Batch(1), "3 steps": sc.Batch(2)}
    with pytest.raises(sc.NotModelled, match="rhythm is not in updates"):
        plan_of(None, phases, "9 updates", optimizers=TWO, global_step="all")


def test_a_length_in_the_steps_of_an_irregular_rhythm_is_found_near_or_far():
    rhythm = sc.every("100003 updates") | "70001 updates"
    optimizers = [sc.Optimizer("a"), sc.Optimizer("b", every=rhythm)]
    assert plan_of(None, length="3 b steps", optimizers=optimizers).end.updates == 140_002


def test_a_decay_that_is_a_share_counts_from_the_curves_own_start():
    decay = sc.lr.warmup_stable_decay(1.0, decay="50%", shape="linear", on="updates")
    curve = sc.lr.chain(sc.lr.constant(1.0, until="4 updates"), decay)
    assert plan_of(None, length="12 updates", lr=curve).lrs()[7:].tolist() == [
        1,
        1,
        0.75,
        0.5,
        0.25,
    ]


def test_an_array_may_have_the_most_elements_and_no_more(monkeypatch):
    monkeypatch.setattr("stepcalc.planning.arrays.MAX_ELEMENTS", 10)
    steps = plan_of(None, length="11 updates").events["optimizer/model"]
    assert len(steps[:10].to_numpy()) == 10
    with pytest.raises(sc.ConfigError, match="11 elements"):
        steps.to_numpy()


def test_four_events_are_listed_and_five_are_folded():
    texts = [str(plan_of(None, length=sc.updates(n)).events["optimizer/model"]) for n in (4, 5)]
    assert texts == ["1, 2, 3, 4 (4)", "1, 2 … 5 (5)"]


def test_a_long_slice_is_walked_without_a_seam():
    steps = plan_of(None, length="9000 updates").events["optimizer/model"]
    assert [event.step for event in steps[1:]] == list(range(2, 9001)) and steps[0] in steps[:1]


def test_one_token_and_one_epoch_are_shown():
    assert "1 update, 1 batch, 1 sample, 1 token, 1 epoch\n" in str(
        plan_of(1, sc.Batch(1, sequence_length=1))
    )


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
def test_explain_gives_the_cause_only_of_a_warm_up_that_was_rounded(warmup, on, words):
    assert words in plan_of(lr=sc.lr.linear(1.0, warmup=warmup, on=on)).explain()


def test_the_table_of_a_warm_up_that_fills_the_run_or_outlasts_it():
    tables = [str(plan_of(lr=sc.lr.linear(1.0, warmup=sc.updates(n)))) for n in (10, 11)]
    assert ["longer than the run" in table for table in tables] == [False, True]


def test_a_phase_that_runs_no_batch_is_not_shown():
    phases = {"0 updates": sc.Batch(1), "4 updates": sc.Batch(2)}
    assert ["phases" in str(plan_of(None, phases, sc.updates(n))) for n in (0, 4, 5)] == [
        False,
        False,
        True,
    ]
