"""Worked resumes: what moves and what stays when something changes."""

import gc
import weakref

import attrs
import pytest

import stepcalc as sc
from stepcalc.planning.plan import internals
from tests.helpers.builders import plan_of, steps, ticks

ONE = sc.Batch(1)


def stream(updates=100, **more):
    return plan_of(None, ONE, sc.updates(updates), **more)


def test_the_table_of_a_resume_on_fewer_replicas():
    events = {"log": "1 epoch", "checkpoint": "123 updates", "first": sc.at("1 update")}
    plan = plan_of(
        52_002,
        sc.Batch(4, replicas=8, accumulation=4),
        "3 epochs",
        lr=sc.lr.cosine(2e-5),
        events=events,
    )
    again = sc.resume(
        plan, plan.events["checkpoint"][4], batch=sc.Batch(4, replicas=6, accumulation=5)
    )
    assert str(again).splitlines()[:-1] == [
        "Resume after update 615 (global_step 615)",
        "                   before                   after",
        "  updates          1,221                    1,261",
        "  global_step      1,221                    1,261",
        "  batches          4,878                    5,683",
        "  samples, padded  156,024                  156,014",
        "  global batch     128                      120",
        "  rate             9.884e-06 to 0           9.884e-06 to 0",
        "  log              814, 1221 (2)            827, 1261 (2)",
        "  checkpoint       738, 861, 984, 1107 (4)  738, 861 … 1230 (5)",
        "  data position    after 1 epoch, at sample 26,624 (not a whole number of batches)",
        "  samples          0 repeated, 0 unseen",
    ]
    assert again.changes["global batch"] == ("128", "120") and "rate" not in again.changes
    assert "with a new batch (keeping the samples)" in again.plan.explain()


def test_a_checkpoint_inside_a_window_repeats_batches_but_not_events():
    plan = plan_of(40, sc.Batch(2, accumulation=4), events={"checkpoint": "3 batches"})
    for changes in ({}, {"batch": sc.Batch(2)}):
        again = sc.resume(plan, plan.events["checkpoint"][1], **changes)
        assert (
            again.plan.start.batches,
            again.first_sample,
            again.skip_batches,
            again.repeated_samples,
        ) == (
            4,
            8,
            4,
            4,
        )
        assert ticks(again.plan.events["checkpoint"]) == [9, 12, 15, 18]
        assert ticks(sc.resume(again.plan, again.plan.start).plan.events["checkpoint"]) == [
            9,
            12,
            15,
            18,
        ]
    assert ticks(again.plan.events["optimizer/model"][:3]) == [5, 6, 7]


def test_an_event_says_what_is_done_even_to_a_plan_that_had_skipped_more():
    plan = stream(events={"checkpoint": "10 updates", "log": "10 updates"})
    save = plan.events["checkpoint"][0]
    assert sc.resume(sc.resume(plan, "10 updates").plan, save).plan == sc.resume(plan, save).plan


def test_an_epoch_with_no_batch_left_ends_at_the_resume():
    plan = plan_of(
        sc.Data(100, last_batch="drop"),
        sc.Batch(10),
        "2 epochs",
        events={"save": "9 updates", "test": sc.at("8 updates") | "1 epoch"},
    )
    save = plan.events["save"][0]
    again = sc.resume(plan, save, batch=sc.Batch(20))
    assert (again.epoch, again.first_sample, again.unseen_samples, again.plan.end.updates) == (
        1,
        0,
        10,
        14,
    )
    assert ticks(again.plan.events["epoch_end"]) == ticks(again.plan.events["test"]) == [9, 14]
    assert (
        next(sc.resume(again.plan, again.plan.events["epoch_end"][0]).plan.timeline()).name
        == "test"
    )
    assert ticks(sc.plan(again.plan.run).events["test"]) == [8, 9, 14]
    for checkpoint in (save, plan.at(save)):
        assert list(sc.resume(sc.plan(again.plan.run), checkpoint).plan.timeline()) == list(
            again.plan.timeline()
        )


def test_part_of_an_interrupted_epoch_is_neither_skipped_nor_repeated():
    plan = plan_of(
        100,
        ONE,
        events={
            "a": "0.1 epochs",
            "b": sc.times(10, per="epoch"),
            "c": sc.every("10%", per="epoch"),
        },
    )
    rest = sc.resume(plan, "50 updates", batch=sc.Batch(5)).plan
    assert ticks(rest.events["a"]) == ticks(rest.events["b"]) == [52, 54, 56, 58, 60]
    assert rest.at("0.3 epochs").updates == 30 and ticks(rest.events["c"]) == [51, 54, 60]


def test_when_the_end_moves_passed_shares_stay_and_the_rest_move():
    events = {
        "times": sc.times(4),
        "at": sc.at("20%", "50%", "100%"),
        "every": "25%",
        "from": sc.every("40 updates", start="10%"),
    }
    plan = stream(events=events)
    longer = sc.plan(sc.resume(plan, "30 updates", length="210 updates").plan.run)
    assert {name: steps(longer.events[name]) for name in events} == {
        "times": [25, 90, 150, 210],
        "at": [20, 105, 210],
        "every": [25, 105, 158, 210],
        "from": [10, 50, 90, 130, 170, 210],
    }
    shorter = sc.resume(plan, "30 updates", length="40 updates").plan
    assert (steps(shorter.events["at"]), steps(shorter.events["every"])) == ([31, 40], [31, 40]), (
        "overdue, so at the next update"
    )
    stopped = sc.resume(plan, "30 updates", length="30 updates").plan
    assert steps(stopped.events["at"]) == steps(stopped.events["times"]) == [30]


def test_times_fires_once_if_the_run_is_ended_before_its_first_event():
    plan = stream(events={"save": sc.times(1)})
    assert steps(sc.resume(plan, "30 updates", length="30 updates").plan.events["save"]) == [30]
    assert not sc.resume(plan, plan.start, length="0 updates").plan.events["save"]


def test_a_second_change_at_one_update_loses_nothing_that_was_overdue():
    once = sc.resume(
        stream(events={"every": "25%", "at": sc.at("50%")}), "30 updates", length="40 updates"
    ).plan
    twice = sc.resume(once, once.start, lr=0.1).plan
    assert (steps(twice.events["at"]), steps(twice.events["every"])) == ([31], [31, 40])


def test_an_optimizer_that_is_due_at_the_start_still_steps_after_a_change_there():
    plan = stream(optimizers=[sc.Optimizer("a", every=sc.at("0 updates", "5 updates"))])
    assert ticks(
        sc.resume(plan, plan.start, batch=sc.Batch(2), keep="updates").plan.events["optimizer/a"]
    ) == [1, 5]


def test_a_curve_that_ends_with_the_run_is_stretched_after_its_warm_up():
    plan = stream(10, lr=sc.lr.linear(1.0, warmup="2 updates"))
    assert sc.resume(plan, "6 updates", length="11 updates").plan.lrs() == pytest.approx(
        [0.5, 0.4, 0.3, 0.2, 0.1]
    )
    assert sc.resume(plan, "1 update", length="6 updates").plan.lrs() == pytest.approx(
        [0.5, 1, 0.75, 0.5, 0.25]
    )


def test_a_curve_with_an_end_of_its_own_is_left_alone():
    plan = stream(4, lr=sc.lr.linear(1.0, until="4 updates"))
    assert sc.resume(plan, "2 updates", length="6 updates").plan.lrs().tolist() == [0.5, 0.25, 0, 0]


def test_a_curve_that_ends_with_the_last_epoch_follows_a_new_batch():
    plan = plan_of(4, ONE, "1 epoch", lr=sc.lr.linear(1.0, until="1 epoch"))
    assert sc.resume(plan, "0 updates", batch=sc.Batch(2)).plan.lrs().tolist() == [1, 0.5]


def test_a_finished_curve_holds_and_a_new_one_runs_from_the_resume():
    plan = stream(4, lr=sc.lr.linear(1.0, floor=0.1))
    assert sc.resume(plan, plan.end, length="6 updates").plan.lrs().tolist() == [0.1, 0.1]
    rest = sc.resume(
        plan, plan.end, length="10 updates", lr=sc.lr.linear(1.0, warmup="2 updates")
    ).plan
    assert rest.lrs().tolist() == [0, 0.5, 1, 0.75, 0.5, 0.25] and steps(
        rest.events["scheduler/model"]
    ) == [
        5,
        6,
        7,
        8,
        9,
        10,
    ]
    assert sc.plan(rest.run).lrs()[:4].tolist() == plan.lrs().tolist()


def test_a_new_scheduler_brings_its_own_cadence():
    plan = stream(8, lr=sc.lr.linear(1.0))
    rest = sc.resume(
        plan, "4 updates", lr={"model": sc.Scheduler(sc.lr.linear(1.0), every="2 updates")}
    ).plan
    assert (rest.lrs().tolist(), ticks(rest.events["scheduler/model"])) == (
        [1, 1, 0.5, 0.5],
        [6, 8],
    )
    fixed = sc.resume(rest, "6 updates", lr=0.3).plan
    assert (fixed.lrs().tolist(), list(fixed.events["scheduler/model"])) == ([0.3, 0.3], [])


def test_new_events_count_from_the_original_start_and_fire_from_the_resume_on():
    plan = stream(events={"checkpoint": sc.times(2) | sc.at("100%"), "log": sc.at("100%")})
    longer = sc.resume(plan, plan.end, length="200 updates")
    assert not longer.plan.events["checkpoint"] and "events={'checkpoint'" in str(longer)
    events = {
        "checkpoint": sc.times(4) | sc.at("100%"),
        "test": sc.at("100 updates") | "60 updates",
    }
    again = sc.resume(plan, plan.end, length="200 updates", events=events)
    whole = sc.plan(sc.loads(sc.dumps(again.plan.run)))
    assert [steps(whole.events[name]) for name in ("checkpoint", "log", "test")] == [
        [50, 100, 150, 200],
        [100],
        [120, 180],
    ]
    assert again.plan.events["checkpoint"][0].index == 2 and again.changes["test"] == (
        "-",
        "120, 180 (2)",
    )
    assert (
        steps(sc.on_disk(whole, last=1, forever="100 updates")) == [100, 200]
        and "a new cadence for test" in whole.explain()
    )
    assert steps(
        sc.resume(again.plan, "150 updates", length="300 updates").plan.events["checkpoint"]
    ) == [300]


def test_extending_a_run_that_ended_in_a_flush():
    plan = plan_of(sc.Data(10, leftover="carry"), sc.Batch(1, accumulation=3), "2 epochs")
    whole = sc.plan(sc.resume(plan, plan.end, length="3 epochs").plan.run)
    assert ticks(whole.events["optimizer/model"]) == [3, 6, 9, 12, 15, 18, 20, 23, 26, 29, 30]


def test_phases_to_come_stay_unless_the_batch_is_replaced():
    plan = plan_of(None, {"0%": ONE, "50%": sc.Batch(10)}, "10 updates")
    assert sc.resume(plan, "2 updates", length="20 updates").plan.end.samples == 10 + 100
    assert sc.resume(plan, "6 updates", length="20 updates").plan.end.samples == 5 + 150
    assert [
        sc.resume(plan, sc.updates(n), batch=ONE, keep="updates").plan.end.samples for n in (0, 2)
    ] == [10, 10]
    assert (
        sc.resume(
            plan, "2 updates", batch={"0%": sc.Batch(2), "4 updates": ONE}, keep="updates"
        ).plan.end.samples
        == 12
    )


def test_roundings_do_not_add_up_over_many_resumes():
    plan = plan_of(
        None,
        sc.Batch(8, sequence_length=2),
        "1000 updates",
        lr=sc.lr.cosine(1.0),
        events={"log": sc.times(5)},
    )
    for n in range(300):
        plan = sc.resume(plan, sc.updates(n + 1), batch=sc.Batch(7 + n % 5)).plan
    assert 8000 - 11 < plan.end.samples <= 8000 and plan.end.tokens == 2 * plan.end.samples
    assert (plan.lr(plan.end), len(sc.plan(plan.run).events["log"])) == (0, 5)


def test_a_change_at_an_earlier_checkpoint_replaces_later_changes():
    plan = stream()
    late = sc.resume(plan, "50 updates", batch=sc.Batch(2)).plan
    assert (
        sc.resume(late, "20 updates", batch=sc.Batch(4)).plan
        == sc.resume(plan, "20 updates", batch=sc.Batch(4)).plan
    )
    assert sc.resume(late, "20 updates").plan.end == late.end


def swa_plan(lr=0.0, start="2 epochs", **more):
    optimizer = sc.Optimizer("model", lr=sc.lr.linear(1.0), swa=sc.SWA(start, lr, **more))
    return plan_of(2, ONE, "4 epochs", optimizers=[optimizer])


def test_swa_replaces_the_curve_and_its_cadence():
    plan = swa_plan(anneal="2 epochs", shape="linear", batch_norm=True)
    names = ("scheduler/model", "swa_scheduler", "swa_average", "swa_batch_norm")
    assert [ticks(plan.events[name]) for name in names] == [[1, 2, 3, 4], [6, 8], [6, 8], [8]]
    assert (
        plan.lrs().tolist() == [1, 0.875, 0.75, 0.625, 0.5, 0.5, 0.25, 0.25]
        and plan.end.global_step == 8
    )
    assert [event.name for event in plan.timeline("7 updates")] == [
        "optimizer/model",
        *names[1:],
        "epoch_end",
    ]


def test_cyclic_swa_steps_every_update_and_averages_at_each_cycles_end():
    plan = swa_plan(sc.lr.cyclic(0.3, period="3 updates", rise=0), "1 update", every="3 updates")
    assert plan.lrs()[1:] == pytest.approx([0.3, 0.2, 0.1, 0.3, 0.2, 0.1, 0.3])
    assert (ticks(plan.events["swa_scheduler"]), ticks(plan.events["swa_average"])) == (
        [2, 3, 4, 5, 6, 7, 8],
        [4, 7],
    )


def test_a_share_of_swa_moves_with_the_end_only_until_it_has_begun():
    plan = swa_plan(start="50%", anneal="2 epochs", shape="linear", batch_norm=True)
    before, at, inside = (sc.resume(plan, sc.updates(n), length="6 epochs").plan for n in (3, 4, 6))
    assert [ticks(each.events["swa_average"]) for each in (before, at, inside)] == [
        [8, 10, 12],
        [6, 8, 10, 12],
        [8, 10, 12],
    ]
    assert (
        at.lrs().tolist() == [0.5, 0.5, 0.25, 0.25, 0, 0, 0, 0]
        and inside.lrs().tolist() == at.lrs()[2:].tolist()
    )
    assert before.lr("6 updates") == pytest.approx(0.625 * 6 / 9) and ticks(
        inside.events["swa_batch_norm"]
    ) == [12]


def test_what_cannot_be_resumed_is_refused():
    plan = stream(events={"save": "10 updates"}, optimizers=[sc.Optimizer("a"), sc.Optimizer("b")])
    save = plan.events["save"][1]
    refused = {
        "samples is 21 where the plan has 20": lambda: sc.resume(
            plan, attrs.evolve(plan.at(save), samples=21)
        ),
        "after its end": lambda: sc.resume(plan, stream(200).end),
        "step is 5 where the plan has 20": lambda: sc.resume(plan, attrs.evolve(save, step=5)),
        "its index is 1": lambda: sc.resume(plan, attrs.evolve(save, index=2)),
        "none happens": lambda: sc.resume(plan, attrs.evolve(save, at=21)),
        "did you mean 'save'": lambda: sc.resume(plan, attrs.evolve(save, name="saves")),
        "already past that": lambda: sc.resume(plan, save, length="19 updates"),
        "did you mean 'samples'": lambda: sc.resume(plan, save, keep="sample"),
        "several optimizers": lambda: sc.resume(plan, save, lr=0.1),
        "no optimizer 'c'": lambda: sc.resume(plan, save, lr={"c": 0.1}),
        "counted no tokens": lambda: sc.resume(plan, save, batch=sc.Batch(1, sequence_length=8)),
        "nothing was saved yet": lambda: sc.resume(plan, None),
        r"pass lost_work\(...\).checkpoint": lambda: sc.resume(
            plan, sc.lost_work(plan, "50%", event="save")
        ),
        "not a Plan": lambda: sc.resume(plan.run, save),
        "SWA sets the rate": lambda: sc.resume(swa_plan(), "2 epochs", lr=0.1),
    }
    for words, call in refused.items():
        with pytest.raises(sc.ConfigError, match=words):
            call()


def test_a_resumed_plan_can_go_back_before_its_start():
    plan = stream(events={"log": "10 updates"}, lr=sc.lr.linear(1.0))
    assert sc.resume(sc.resume(plan, "50 updates").plan, "0 updates").plan == plan


def test_a_resumed_plan_does_not_keep_the_courses_before_it():
    plan = stream(events={"log": sc.times(4)})
    marking = weakref.ref(internals(plan).origin.resolved.stepping.firing.markings["log"])
    plan = sc.resume(plan, "50 updates", length="120 updates").plan
    gc.collect()
    assert marking() is None and steps(plan.events["log"]) == [85, 120]


def test_a_cadence_that_is_given_again_starts_afresh():
    plan = stream(events={"checkpoint": sc.at("100%")})
    again = sc.resume(plan, plan.end, length="150 updates", events=plan.run.events)
    assert steps(again.plan.events["checkpoint"]) == [150]


def test_swa_counts_part_epochs_from_its_start_and_whole_ones_from_the_epochs():
    def averages(every):
        optimizer = sc.Optimizer("model", swa=sc.SWA("3 updates", 0.1, every=every))
        return ticks(plan_of(10, ONE, "2 epochs", optimizers=[optimizer]).events["swa_average"])

    assert (averages("0.5 epochs"), averages("1 epoch")) == ([8, 13, 18], [10, 20])


def test_an_event_named_like_a_total_keeps_a_row_of_its_own():
    plan = stream(4, events={"updates": "2 updates", "batches": sc.at("3 updates")})
    again = sc.resume(plan, "1 update", length="6 updates")
    assert (again.changes["updates"], again.changes["updates events"]) == (
        ("4", "6"),
        ("2, 4 (2)", "2, 4, 6 (3)"),
    )
    assert "  batches " in str(again) and "batches events" not in str(again)


def test_an_optimizer_that_has_just_stepped_does_not_again_when_the_change_ends_the_epoch():
    optimizers = [sc.Optimizer("a"), sc.Optimizer("b", every=sc.at("4 updates"))]
    plan = plan_of(sc.Data(5, last_batch="drop"), ONE, "2 epochs", optimizers=optimizers)
    assert sc.resume(plan, "4 updates", batch=sc.Batch(2)).plan.end.steps == {"a": 6, "b": 1}


@pytest.mark.parametrize(
    "curve",
    [
        sc.lr.linear(1.0, warmup="4 updates"),
        sc.lr.chain(sc.lr.constant(1.0, warmup="4 updates", until="4 updates"), sc.lr.linear(1.0)),
    ],
)
@pytest.mark.parametrize("length", [2, 3, 4])
def test_a_run_that_would_have_ended_in_its_warm_up_gets_the_rest_of_the_curve(curve, length):
    rest = sc.resume(stream(length, lr=curve), "2 updates", length="8 updates").plan
    assert rest.lrs().tolist() == [0.5, 0.75, 1, 0.75, 0.5, 0.25]


def test_the_flush_that_ended_a_run_is_no_update_of_the_next_epoch():
    plan = plan_of(
        sc.Data(3, leftover="carry"),
        sc.Batch(1, accumulation=2),
        events={"log": sc.times(3, per="epoch")},
    )
    assert ticks(sc.resume(plan, plan.end, length="2 epochs", batch=ONE).plan.events["log"]) == [
        4,
        5,
        6,
    ]
    assert not sc.resume(plan, plan.end, lr=0.1).plan.events["log"]


def test_a_second_change_does_not_bring_back_what_a_new_event_skipped():
    once = sc.resume(stream(), "2 updates", events={"new": sc.at("2 updates", "4 updates")}).plan
    assert steps(sc.resume(once, "2 updates", length="8 updates").plan.events["new"]) == [4]


def test_swa_may_average_on_any_cadence_and_keeps_it_across_a_resume():
    plan = swa_plan(every=sc.at("1 update", "5 updates", "7 updates"), anneal="2 updates")
    assert ticks(plan.events["swa_average"]) == [5, 7]
    assert ticks(sc.resume(plan, "6 updates", length="5 epochs").plan.events["swa_average"]) == [7]


def test_swa_that_starts_at_the_end_sets_the_rate_of_an_extension():
    plan = swa_plan(0.5, start="4 epochs", anneal="1 update", every="1 update")
    assert sc.resume(plan, plan.end, length="5 epochs").plan.lrs().tolist() == [0, 0.5]
    assert sc.resume(plan, "1 epoch", length="5 epochs").plan.lrs()[-1] == 0.5


def test_a_curve_that_was_once_left_alone_is_not_stretched_later():
    plan = stream(4, lr=sc.lr.linear(1.0, until="4 updates"))
    rest = sc.resume(plan, "1 update", length="6 updates").plan
    assert not internals(rest).origin.resolved.schedules["model"].terms[-1].ends_with_run
    assert sc.resume(rest, "2 updates", length="4 updates").plan.lrs().tolist() == [0.5, 0.25]


def test_a_new_scheduler_counts_its_shares_afresh():
    lr = sc.Scheduler(sc.lr.linear(1.0), every=sc.at("50%"))
    rest = sc.resume(stream(8, lr=lr), "5 updates", length="14 updates", lr=lr).plan
    assert ticks(rest.events["scheduler/model"]) == [7]


def test_a_batch_that_has_just_begun_is_no_change():
    plan = plan_of(None, {"0 updates": ONE, "3 updates": sc.Batch(2)}, "9 updates")
    assert sc.resume(plan, "3 updates", batch=sc.Batch(2)).plan.run.changes == ()


def test_what_was_done_is_stored_only_where_the_order_does_not_say():
    plan = stream(events={"save": sc.at("100%"), "log": "10 updates"})
    log = plan.events["log"][0]
    plain, ended = (
        sc.resume(plan, log, length=sc.updates(n), events={"new": "7 updates"}).plan
        for n in (50, 10)
    )
    assert '"done"' not in sc.dumps(plain.run)
    assert ended.run.changes[0].done == {"optimizer/model": 10, "save": 0, "log": 1}
    again = sc.resume(ended, plan.events["optimizer/model"][9], lr=0.1).plan
    assert [
        event.name
        for event in sc.resume(sc.plan(again.run), again.events["save"][0]).plan.timeline()
    ] == ["log"]


def test_a_position_inside_a_window_still_rebuilds_the_plan_that_was_changed_there():
    plan = plan_of(40, sc.Batch(2, accumulation=4))
    again = sc.resume(plan, plan.at("6 batches"), batch=sc.Batch(5))
    rebuilt = sc.plan(again.plan.run)
    twin = sc.resume(rebuilt, plan.at("6 batches"))
    assert (twin.plan, twin.repeated_samples) == (again.plan, 4)
    for foreign in (plan.at("8 batches"), attrs.evolve(plan.at("6 batches"), samples=13)):
        with pytest.raises(sc.ConfigError, match="not on the plan"):
            sc.resume(rebuilt, foreign)


def test_an_epoch_that_a_change_starts_has_its_opening_event_once():
    opening = sc.every("9 updates", start="0 updates", until="2 epochs", per="epoch")
    optimizers = [sc.Optimizer("a"), sc.Optimizer("b", every=opening)]
    plan = plan_of(
        sc.Data(5, last_batch="drop"),
        ONE,
        "1 epoch",
        events={"log": opening},
        optimizers=optimizers,
    )
    cut = sc.resume(plan, "4 updates", batch=sc.Batch(2), length="2 epochs").plan
    longer = sc.resume(cut, cut.end, length="3 epochs").plan
    longest = sc.resume(longer, longer.end, length="4 epochs").plan
    assert [ticks(each.events["log"]) for each in (cut, longer, longest)] == [[4], [6], []]
    twice = sc.plan(sc.resume(longer, longer.start, length="4 epochs").plan.run)
    assert (ticks(twice.events["log"]), ticks(twice.events["optimizer/b"])) == (
        [0, 4, 6],
        [1, 5, 7],
    )


def test_an_epoch_end_that_a_change_pulls_back_to_the_windows_start_is_done_once():
    plan = plan_of(
        sc.Data(5, last_batch="drop", leftover="carry"), sc.Batch(1, accumulation=4), "3 epochs"
    )
    end = plan.events["epoch_end"][0]
    rest = sc.resume(plan, end, batch=sc.Batch(2)).plan
    assert (
        ticks(rest.events["epoch_end"]) == [6, 8] and sc.resume(sc.plan(rest.run), end).plan == rest
    )


def test_a_run_goes_back_past_many_changes_inside_windows():
    first = plan = plan_of(
        None, sc.Batch(1, accumulation=2), "9 updates", events={"save": "3 batches"}
    )
    for n in range(3):
        plan = sc.resume(plan, plan.events["save"][1 if n else 2], length=sc.updates(20 + n)).plan
    assert all(change.done for change in plan.run.changes)
    early = first.events["optimizer/model"][0]
    assert (
        sc.resume(plan, early, length="9 updates").plan
        == sc.resume(first, early, length="9 updates").plan
    )
