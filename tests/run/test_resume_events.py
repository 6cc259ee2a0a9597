"""Worked resumes: which events and optimizer steps move, and which stay."""

import stepcalc as sc
from tests.helpers.builders import simple_plan, steps, stream_plan, ticks

ONE = sc.Batch(1)


def test_part_of_an_interrupted_epoch_is_neither_skipped_nor_repeated():
    events = {
        "amount": "0.1 epochs",
        "times": sc.times(10, per="epoch"),
        "share": sc.every("10%", per="epoch"),
    }
    rest = sc.resume(simple_plan(100, ONE, events=events), "50 updates", batch=sc.Batch(5)).plan
    assert ticks(rest.events["amount"]) == [52, 54, 56, 58, 60]
    assert ticks(rest.events["times"]) == [52, 54, 56, 58, 60]
    assert ticks(rest.events["share"]) == [51, 54, 60]
    assert rest.at("0.3 epochs").updates == 30


def test_when_the_end_moves_passed_shares_stay_and_the_rest_move():
    events = {
        "times": sc.times(4),
        "at": sc.at("20%", "50%", "100%"),
        "every": "25%",
        "from": sc.every("40 updates", start="10%"),
    }
    plan = stream_plan(events=events)
    longer = sc.plan(sc.resume(plan, "30 updates", length="210 updates").plan.run)
    assert {name: steps(longer.events[name]) for name in events} == {
        "times": [25, 90, 150, 210],
        "at": [20, 105, 210],
        "every": [25, 105, 158, 210],
        "from": [10, 50, 90, 130, 170, 210],
    }

    # 50% is now overdue, so it fires at the next update.
    shorter = sc.resume(plan, "30 updates", length="40 updates").plan
    assert steps(shorter.events["at"]) == [31, 40]
    assert steps(shorter.events["every"]) == [31, 40]

    stopped = sc.resume(plan, "30 updates", length="30 updates").plan
    assert steps(stopped.events["at"]) == [30]
    assert steps(stopped.events["times"]) == [30]


def test_times_fires_once_if_the_run_is_ended_before_its_first_event():
    plan = stream_plan(events={"save": sc.times(1)})
    assert steps(sc.resume(plan, "30 updates", length="30 updates").plan.events["save"]) == [30]
    assert not sc.resume(plan, plan.start, length="0 updates").plan.events["save"]


def test_a_second_change_at_one_update_loses_nothing_that_was_overdue():
    plan = stream_plan(events={"every": "25%", "at": sc.at("50%")})
    once = sc.resume(plan, "30 updates", length="40 updates").plan
    twice = sc.resume(once, once.start, lr=0.1).plan
    assert steps(twice.events["at"]) == [31]
    assert steps(twice.events["every"]) == [31, 40]


def test_new_events_count_from_the_original_start_and_fire_from_the_resume_on():
    plan = stream_plan(events={"checkpoint": sc.times(2) | sc.at("100%"), "log": sc.at("100%")})
    with_old_events = sc.resume(plan, plan.end, length="200 updates")
    assert not with_old_events.plan.events["checkpoint"]
    assert "events={'checkpoint'" in str(with_old_events)

    new_events = {
        "checkpoint": sc.times(4) | sc.at("100%"),
        "test": sc.at("100 updates") | "60 updates",
    }
    resume = sc.resume(plan, plan.end, length="200 updates", events=new_events)
    assert resume.plan.events["checkpoint"][0].index == 2
    assert resume.changes["test"] == ("-", "120, 180 (2)")

    whole = sc.plan(sc.loads(sc.dumps(resume.plan.run)))
    assert steps(whole.events["checkpoint"]) == [50, 100, 150, 200]
    assert steps(whole.events["log"]) == [100]
    assert steps(whole.events["test"]) == [120, 180]
    assert steps(sc.on_disk(whole, last=1, forever="100 updates")) == [100, 200]
    assert "a new cadence for test" in whole.explain()

    longer_still = sc.resume(resume.plan, "150 updates", length="300 updates").plan
    assert steps(longer_still.events["checkpoint"]) == [300]


def test_a_cadence_that_is_given_again_starts_afresh():
    plan = stream_plan(events={"checkpoint": sc.at("100%")})
    rest = sc.resume(plan, plan.end, length="150 updates", events=plan.run.events).plan
    assert steps(rest.events["checkpoint"]) == [150]


def test_a_second_change_does_not_bring_back_what_a_new_event_skipped():
    new_events = {"new": sc.at("2 updates", "4 updates")}
    once = sc.resume(stream_plan(), "2 updates", events=new_events).plan
    twice = sc.resume(once, "2 updates", length="8 updates").plan
    assert steps(twice.events["new"]) == [4]


def test_the_flush_that_ended_a_run_is_no_update_of_the_next_epoch():
    plan = simple_plan(
        sc.Data(3, leftover="carry"),
        sc.Batch(1, accumulation=2),
        events={"log": sc.times(3, per="epoch")},
    )
    longer = sc.resume(plan, plan.end, length="2 epochs", batch=ONE).plan
    assert ticks(longer.events["log"]) == [4, 5, 6]
    assert not sc.resume(plan, plan.end, lr=0.1).plan.events["log"]


def test_an_optimizer_that_is_due_at_the_start_still_steps_after_a_change_there():
    plan = stream_plan(optimizers=[sc.Optimizer("a", every=sc.at("0 updates", "5 updates"))])
    rest = sc.resume(plan, plan.start, batch=sc.Batch(2), keep="updates").plan
    assert ticks(rest.events["optimizer/a"]) == [1, 5]


def test_an_optimizer_that_has_just_stepped_does_not_again_when_the_change_ends_the_epoch():
    optimizers = [sc.Optimizer("a"), sc.Optimizer("b", every=sc.at("4 updates"))]
    plan = simple_plan(sc.Data(5, last_batch="drop"), ONE, "2 epochs", optimizers=optimizers)
    assert sc.resume(plan, "4 updates", batch=sc.Batch(2)).plan.end.steps == {"a": 6, "b": 1}


def test_an_epoch_that_a_change_starts_has_its_opening_event_once():
    at_epoch_start = sc.every("9 updates", start="0 updates", until="2 epochs", per="epoch")
    plan = simple_plan(
        sc.Data(5, last_batch="drop"),
        ONE,
        "1 epoch",
        events={"log": at_epoch_start},
        optimizers=[sc.Optimizer("a"), sc.Optimizer("b", every=at_epoch_start)],
    )
    two_epochs = sc.resume(plan, "4 updates", batch=sc.Batch(2), length="2 epochs").plan
    assert ticks(two_epochs.events["log"]) == [4]
    three_epochs = sc.resume(two_epochs, two_epochs.end, length="3 epochs").plan
    assert ticks(three_epochs.events["log"]) == [6]
    four_epochs = sc.resume(three_epochs, three_epochs.end, length="4 epochs").plan
    assert ticks(four_epochs.events["log"]) == []

    changed_twice_there = sc.resume(three_epochs, three_epochs.start, length="4 epochs").plan
    whole = sc.plan(changed_twice_there.run)
    assert ticks(whole.events["log"]) == [0, 4, 6]
    assert ticks(whole.events["optimizer/b"]) == [1, 5, 7]
