"""Worked resumes: learning-rate curves, schedulers and SWA."""

import pytest

import stepcalc as sc
from tests.helpers.builders import simple_plan, steps, stream_plan, ticks

ONE = sc.Batch(1)


def resumed_lrs(plan, checkpoint, **changes):
    return sc.resume(plan, checkpoint, **changes).plan.lrs().tolist()


def test_a_curve_that_ends_with_the_run_is_stretched_after_its_warm_up():
    plan = stream_plan(10, lr=sc.lr.linear(1.0, warmup="2 updates"))
    from_the_decay = resumed_lrs(plan, "6 updates", length="11 updates")
    assert from_the_decay == pytest.approx([0.5, 0.4, 0.3, 0.2, 0.1])
    from_the_warm_up = resumed_lrs(plan, "1 update", length="6 updates")
    assert from_the_warm_up == pytest.approx([0.5, 1, 0.75, 0.5, 0.25])


def test_a_curve_with_an_end_of_its_own_is_left_alone():
    plan = stream_plan(4, lr=sc.lr.linear(1.0, until="4 updates"))
    assert resumed_lrs(plan, "2 updates", length="6 updates") == [0.5, 0.25, 0, 0]


def test_a_curve_that_ends_with_the_last_epoch_follows_a_new_batch():
    plan = simple_plan(4, ONE, "1 epoch", lr=sc.lr.linear(1.0, until="1 epoch"))
    assert resumed_lrs(plan, "0 updates", batch=sc.Batch(2)) == [1, 0.5]


def test_a_curve_that_was_once_left_alone_is_not_stretched_later():
    plan = simple_plan(8, ONE, "1 epoch", lr=sc.lr.linear(1.0, until="1 epoch"))
    assert resumed_lrs(plan, "2 updates", batch=sc.Batch(2)) == [0.75, 0.5, 0.25]

    extended = sc.resume(plan, "1 update", length="2 epochs").plan
    lrs = resumed_lrs(extended, "2 updates", batch=sc.Batch(2), length="1 epoch")
    assert lrs == [0.75, 0.625, 0.5]


def test_a_finished_curve_holds_and_a_new_one_runs_from_the_resume():
    plan = stream_plan(4, lr=sc.lr.linear(1.0, floor=0.1))
    assert resumed_lrs(plan, plan.end, length="6 updates") == [0.1, 0.1]

    new_curve = sc.lr.linear(1.0, warmup="2 updates")
    rest = sc.resume(plan, plan.end, length="10 updates", lr=new_curve).plan
    assert rest.lrs().tolist() == [0, 0.5, 1, 0.75, 0.5, 0.25]
    assert steps(rest.events["scheduler/model"]) == [5, 6, 7, 8, 9, 10]
    assert sc.plan(rest.run).lrs()[:4].tolist() == plan.lrs().tolist()


@pytest.mark.parametrize(
    "curve",
    [
        sc.lr.linear(1.0, warmup="4 updates"),
        sc.lr.chain(sc.lr.constant(1.0, warmup="4 updates", until="4 updates"), sc.lr.linear(1.0)),
    ],
)
@pytest.mark.parametrize("length", [2, 3, 4])
def test_a_run_that_would_have_ended_in_its_warm_up_gets_the_rest_of_the_curve(curve, length):
    plan = stream_plan(length, lr=curve)
    assert resumed_lrs(plan, "2 updates", length="8 updates") == [0.5, 0.75, 1, 0.75, 0.5, 0.25]


def test_a_new_scheduler_brings_its_own_cadence():
    plan = stream_plan(8, lr=sc.lr.linear(1.0))
    scheduler = sc.Scheduler(sc.lr.linear(1.0), every="2 updates")
    rest = sc.resume(plan, "4 updates", lr={"model": scheduler}).plan
    assert rest.lrs().tolist() == [1, 1, 0.5, 0.5]
    assert ticks(rest.events["scheduler/model"]) == [6, 8]

    fixed = sc.resume(rest, "6 updates", lr=0.3).plan
    assert fixed.lrs().tolist() == [0.3, 0.3]
    assert ticks(fixed.events["scheduler/model"]) == []


def test_a_new_scheduler_counts_its_shares_afresh():
    scheduler = sc.Scheduler(sc.lr.linear(1.0), every=sc.at("50%"))
    plan = stream_plan(8, lr=scheduler)
    rest = sc.resume(plan, "5 updates", length="14 updates", lr=scheduler).plan
    assert ticks(rest.events["scheduler/model"]) == [7]


def swa_plan(*, lr=0.0, start="2 epochs", **swa_settings):
    """Four epochs of two updates, with a linear decay until SWA starts."""
    swa = sc.SWA(start, lr, **swa_settings)
    optimizer = sc.Optimizer("model", lr=sc.lr.linear(1.0), swa=swa)
    return simple_plan(2, ONE, "4 epochs", optimizers=[optimizer])


def test_swa_replaces_the_curve_and_its_cadence():
    plan = swa_plan(anneal="2 epochs", shape="linear", batch_norm=True)
    assert ticks(plan.events["scheduler/model"]) == [1, 2, 3, 4]
    assert ticks(plan.events["swa_scheduler"]) == [6, 8]
    assert ticks(plan.events["swa_average"]) == [6, 8]
    assert ticks(plan.events["swa_batch_norm"]) == [8]
    assert plan.lrs().tolist() == [1, 0.875, 0.75, 0.625, 0.5, 0.5, 0.25, 0.25]
    assert plan.end.global_step == 8
    assert [event.name for event in plan.timeline("7 updates")] == [
        "optimizer/model",
        "swa_scheduler",
        "swa_average",
        "swa_batch_norm",
        "epoch_end",
    ]


def test_cyclic_swa_steps_every_update_and_averages_at_each_cycles_end():
    cycles = sc.lr.cyclic(0.3, period="3 updates", rise=0)
    plan = swa_plan(lr=cycles, start="1 update", every="3 updates")
    assert plan.lrs()[1:] == pytest.approx([0.3, 0.2, 0.1, 0.3, 0.2, 0.1, 0.3])
    assert ticks(plan.events["swa_scheduler"]) == [2, 3, 4, 5, 6, 7, 8]
    assert ticks(plan.events["swa_average"]) == [4, 7]


@pytest.mark.parametrize(
    ("every", "averages"), [("0.5 epochs", [8, 13, 18]), ("1 epoch", [10, 20])]
)
def test_swa_counts_part_epochs_from_its_start_and_whole_ones_from_the_epochs(every, averages):
    optimizer = sc.Optimizer("model", swa=sc.SWA("3 updates", 0.1, every=every))
    plan = simple_plan(10, ONE, "2 epochs", optimizers=[optimizer])
    assert ticks(plan.events["swa_average"]) == averages


def test_a_share_of_swa_moves_with_the_end_only_until_it_has_begun():
    plan = swa_plan(start="50%", anneal="2 epochs", shape="linear", batch_norm=True)

    before_swa = sc.resume(plan, "3 updates", length="6 epochs").plan
    assert ticks(before_swa.events["swa_average"]) == [8, 10, 12]
    assert before_swa.lr("6 updates") == pytest.approx(0.625 * 6 / 9)

    at_its_start = sc.resume(plan, "4 updates", length="6 epochs").plan
    assert ticks(at_its_start.events["swa_average"]) == [6, 8, 10, 12]
    assert at_its_start.lrs().tolist() == [0.5, 0.5, 0.25, 0.25, 0, 0, 0, 0]

    during_swa = sc.resume(plan, "6 updates", length="6 epochs").plan
    assert ticks(during_swa.events["swa_average"]) == [8, 10, 12]
    assert ticks(during_swa.events["swa_batch_norm"]) == [12]
    assert during_swa.lrs().tolist() == [0.25, 0.25, 0, 0, 0, 0]


def test_swa_may_average_on_any_cadence_and_keeps_it_across_a_resume():
    plan = swa_plan(every=sc.at("1 update", "5 updates", "7 updates"), anneal="2 updates")
    assert ticks(plan.events["swa_average"]) == [5, 7]
    assert ticks(sc.resume(plan, "6 updates", length="5 epochs").plan.events["swa_average"]) == [7]


def test_swa_that_starts_at_the_end_sets_the_lr_of_an_extension():
    plan = swa_plan(lr=0.5, start="4 epochs", anneal="1 update", every="1 update")
    assert resumed_lrs(plan, plan.end, length="5 epochs") == [0, 0.5]
    assert resumed_lrs(plan, "1 epoch", length="5 epochs")[-1] == 0.5


def test_a_new_lr_is_refused_once_swa_has_begun():
    with pytest.raises(sc.ConfigError, match="SWA sets the"):
        sc.resume(swa_plan(), "2 epochs", lr=0.1)
