"""Small worked examples of plans, and the questions that a plan refuses."""

import subprocess
import sys

import numpy as np
import pytest

import stepcalc as sc
from tests.helpers.builders import simple_plan, steps, ticks

ONE = sc.Batch(1)
EVERY_OTHER_UPDATE = sc.Optimizer("a", every="2 updates")
STEPS_BY_SAMPLES = sc.Optimizer("b", every=sc.at("1 update", "9 samples"))


def test_importing_loads_no_heavy_package():
    code = (
        "import sys, stepcalc.cli; "
        "print({'torch', 'matplotlib', 'yaml', 'hypothesis'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_an_empty_run_is_a_plan():
    events = {"log": sc.times(3), "save": sc.at("100%")}
    plan = simple_plan(length="1 sample", lr=sc.lr.cosine(1, warmup="10%"), events=events)
    assert plan.start == plan.end
    assert plan.lrs().tolist() == []
    assert list(plan.timeline()) == [sc.Event(name="save", at=0, step=0, index=0)]


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda plan: plan.at("11 updates"), "after its end"),
        (lambda plan: plan.at(7), "has no unit"),
        (lambda plan: plan.lrs("modle"), "did you mean 'model'"),
        (lambda plan: plan.lrs(steps=5), "steps is a slice"),
    ],
)
def test_a_bad_question_is_refused(ask, words):
    plan = simple_plan(length="10 updates", lr=0.1)
    with pytest.raises(sc.ConfigError, match=words):
        ask(plan)


# Learning rates


def test_a_learning_rate_needs_one_optimizer_that_has_it():
    with pytest.raises(sc.ConfigError, match="it has no learning rate"):
        simple_plan().lrs()
    with pytest.raises(sc.ConfigError, match=r"Optimizer\('b', lr=None\)"):
        simple_plan(optimizers=[EVERY_OTHER_UPDATE, STEPS_BY_SAMPLES]).lr("0%", "b")
    with pytest.raises(sc.ConfigError, match="several optimizers have a learning rate"):
        simple_plan(optimizers=[sc.Optimizer("a", lr=1), sc.Optimizer("b", lr=1)]).lr("0%")


def test_learning_rates_come_in_a_new_array_that_can_be_sliced():
    plan = simple_plan(length="100 updates", lr=sc.lr.cosine(2e-5, warmup="3%"))
    plan.lrs()[:] = 7
    assert plan.lrs().max() == 2e-5
    assert plan.lrs(steps=slice(None, None, -3)).tolist() == plan.lrs()[::-3].tolist()


def test_learning_rates_are_right_across_the_chunks_of_a_long_array():
    plan = simple_plan(None, ONE, "40000 updates", lr=sc.lr.linear(1.0, warmup="20000 updates"))
    distance_from_peak = abs(np.arange(40_000) - 20_000)
    assert plan.lrs() == pytest.approx(1 - distance_from_peak / 20_000)


def test_a_decay_that_is_a_share_counts_from_its_own_curves_start():
    decay = sc.lr.warmup_stable_decay(1.0, decay="50%", shape="linear", on="updates")
    curve = sc.lr.chain(sc.lr.constant(1.0, until="4 updates"), decay)
    lrs = simple_plan(None, length="12 updates", lr=curve).lrs()
    assert lrs[7:].tolist() == [1, 1, 0.75, 0.5, 0.25]


# Several optimizers


def test_an_optimizer_may_follow_another_and_be_named_in_any_case():
    optimizers = [sc.Optimizer("G", every="5 d steps"), sc.Optimizer("D", repeats=2)]
    plan = simple_plan(None, ONE, "4 g steps", optimizers=optimizers, global_step="all")
    assert ticks(plan.events["optimizer/G"]) == [3, 5, 8, 10]
    assert steps(plan.events["optimizer/G"]) == [5, 10, 17, 22]


def test_an_optimizer_cannot_follow_itself():
    with pytest.raises(sc.ConfigError, match=r"Optimizer\('a', every=.*its own steps"):
        simple_plan(optimizers=[sc.Optimizer("a", every="2 a steps")])


def test_a_length_cannot_count_steps_that_depend_on_the_length():
    halfway = sc.Optimizer("b", every=sc.at("1 update", "50%"))
    with pytest.raises(sc.ConfigError, match="a share of this"):
        simple_plan(None, length="9 steps", optimizers=[EVERY_OTHER_UPDATE, halfway])


# Phases of the batch size


def test_a_ramp_over_nothing_starts_at_its_final_size():
    ramp = sc.ramp(sc.Batch(1, accumulation=5), start=1, step=1, over="0%")
    assert simple_plan(None, ramp, "2 updates").end.samples == 10


def test_phases_may_start_at_shares_and_steps():
    phases = {"0%": ONE, "6 steps": sc.Batch(10)}
    assert simple_plan(None, phases, "10 updates").end.samples == 6 + 40

    phases = {"0%": ONE, "6 steps": sc.Batch(10), "80%": sc.Batch(100), "3 b steps": sc.Batch(1000)}
    optimizers = [sc.Optimizer("a"), sc.Optimizer("b", every="2 updates")]
    plan = simple_plan(None, phases, "10 updates", optimizers=optimizers, global_step="all")
    assert plan.end.samples == 4 + 20 + 2000 + 200


@pytest.mark.parametrize(
    "every", ["1 epoch", "10%", sc.every("2 updates", per="epoch") | "3 updates"]
)
def test_a_phase_in_an_optimizers_steps_needs_it_to_step_by_updates(every):
    phases = {"0%": ONE, "2 a steps": ONE}
    with pytest.raises(sc.NotModelled, match="use updates here"):
        simple_plan(batch=phases, optimizers=[sc.Optimizer("a", every=every)])


def test_a_phase_in_global_steps_needs_every_optimizer_to_step_by_updates():
    phases = {"0 updates": ONE, "3 steps": sc.Batch(2)}
    optimizers = [EVERY_OTHER_UPDATE, STEPS_BY_SAMPLES]
    with pytest.raises(sc.NotModelled, match="not in updates"):
        simple_plan(None, phases, "9 updates", optimizers=optimizers, global_step="all")


def test_a_phase_may_start_at_part_of_an_epoch():
    phases = {
        "0 epochs": ONE,
        "1.5 epochs": sc.Batch(2),
        "1.8 epochs": ONE,
        "3.25 epochs": sc.Batch(5),
    }
    plan = simple_plan(20, phases, "4 epochs")
    assert ticks(plan.events["epoch_end"]) == [20, 37, 57, 65]

    new_phases = {"0 epochs": ONE, "1 epoch": sc.Batch(4), "3.4 epochs": sc.Batch(12)}
    resumed = sc.resume(plan, "50 updates", batch=new_phases).plan
    assert ticks(resumed.events["epoch_end"]) == [52, 55]


# Cadences that start again in each epoch


@pytest.mark.parametrize(("length", "expected"), [("9 batches", [4, 8]), ("1 epoch", [8, 10])])
def test_a_partial_epoch_keeps_a_full_ones_spacing_and_a_whole_one_counts_its_flush(
    length, expected
):
    data = sc.Data(10, leftover="carry")
    events = {"log": sc.times(2, per="epoch")}
    plan = simple_plan(data, sc.Batch(1, accumulation=4), length, events=events)
    assert ticks(plan.events["log"]) == expected


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({"start": "0 updates"}, [0, 3, 5, 8, 10, 13]),
        ({"start": "0 updates", "until": "1 epoch"}, [0, 3, 5]),
        ({"start": "1 epoch", "until": "2 epochs"}, [8]),
        ({"start": "20%", "until": "4 samples"}, [1, 4, 6, 9, 11, 14]),
    ],
)
def test_a_cadence_may_fire_at_the_start_of_each_epoch_and_be_bounded_by_epochs(bounds, expected):
    cadence = sc.every("3 updates", per="epoch", **bounds)
    plan = simple_plan(5, ONE, "3 epochs", events={"log": cadence})
    assert ticks(plan.events["log"]) == expected


def test_thresholds_on_both_sides_of_an_epochs_end_fire_once_in_a_carried_window():
    data = sc.Data(5, leftover="carry")
    events = {"log": sc.every("4 samples", start="1 sample", per="epoch")}
    plan = simple_plan(data, sc.Batch(1, accumulation=4), "4 epochs", events=events)
    assert ticks(plan.events["log"]) == [4, 8, 12, 16, 20]
