"""Worked resumes: checkpoints, the data position, the end of the run, and what is refused."""

import gc
import weakref

import attrs
import pytest

import stepcalc as sc
from stepcalc.planning.origin import resolved_run
from stepcalc.planning.plan import internals
from tests.helpers.builders import simple_plan, steps, stream_plan, ticks

ONE = sc.Batch(1)


def test_the_table_of_a_resume_on_fewer_replicas():
    plan = simple_plan(
        52_002,
        sc.Batch(4, replicas=8, accumulation=4),
        "3 epochs",
        lr=sc.lr.cosine(2e-5),
        events={"log": "1 epoch", "checkpoint": "123 updates", "first": sc.at("1 update")},
    )
    checkpoint = plan.events["checkpoint"][4]
    resume = sc.resume(plan, checkpoint, batch=sc.Batch(4, replicas=6, accumulation=5))
    assert str(resume).splitlines()[:-1] == [
        "Resume after update 615 (global_step 615)",
        "                   before                   after",
        "  updates          1,221                    1,261",
        "  global_step      1,221                    1,261",
        "  batches          4,878                    5,683",
        "  samples, padded  156,024                  156,014",
        "  global batch     128                      120",
        "  learning rate    9.884e-06 to 0           9.884e-06 to 0",
        "  log              814, 1221 (2)            827, 1261 (2)",
        "  checkpoint       738, 861, 984, 1107 (4)  738, 861 … 1230 (5)",
        "  data position    after 1 epoch, at sample 26,624 (not a whole number of batches)",
        "  samples          0 repeated, 0 unseen",
    ]
    assert resume.changes["global batch"] == ("128", "120")
    assert "rate" not in resume.changes
    assert "with a new batch (keeping the samples)" in resume.plan.explain()


def test_an_event_named_like_a_total_keeps_a_row_of_its_own():
    plan = stream_plan(4, events={"updates": "2 updates", "batches": sc.at("3 updates")})
    resume = sc.resume(plan, "1 update", length="6 updates")
    assert resume.changes["updates"] == ("4", "6")
    assert resume.changes["updates events"] == ("2, 4 (2)", "2, 4, 6 (3)")
    assert "  batches " in str(resume)
    assert "batches events" not in str(resume)


@pytest.mark.parametrize(
    ("changes", "next_updates"), [({}, [8, 12, 16]), ({"batch": sc.Batch(2)}, [5, 6, 7])]
)
def test_a_checkpoint_inside_a_window_repeats_batches_but_not_events(changes, next_updates):
    plan = simple_plan(40, sc.Batch(2, accumulation=4), events={"checkpoint": "3 batches"})
    resume = sc.resume(plan, plan.events["checkpoint"][1], **changes)
    rest = resume.plan
    assert (rest.start.batches, resume.skip_batches) == (4, 4)
    assert (resume.first_sample, resume.repeated_samples) == (8, 4)
    assert ticks(rest.events["optimizer/model"][:3]) == next_updates
    assert ticks(rest.events["checkpoint"]) == [9, 12, 15, 18]
    assert ticks(sc.resume(rest, rest.start).plan.events["checkpoint"]) == [9, 12, 15, 18]


def test_an_event_says_what_is_done_even_to_a_plan_that_had_skipped_more():
    plan = stream_plan(events={"checkpoint": "10 updates", "log": "10 updates"})
    checkpoint = plan.events["checkpoint"][0]
    after_the_log = sc.resume(plan, "10 updates").plan
    assert sc.resume(after_the_log, checkpoint).plan == sc.resume(plan, checkpoint).plan


def test_an_epoch_with_no_batch_left_ends_at_the_resume():
    events = {"save": "9 updates", "test": sc.at("8 updates") | "1 epoch"}
    plan = simple_plan(sc.Data(100, last_batch="drop"), sc.Batch(10), "2 epochs", events=events)
    save = plan.events["save"][0]
    resume = sc.resume(plan, save, batch=sc.Batch(20))
    rest = resume.plan
    assert (resume.epoch, resume.first_sample, resume.unseen_samples) == (1, 0, 10)
    assert rest.end.updates == 14
    assert ticks(rest.events["epoch_end"]) == [9, 14]
    assert ticks(rest.events["test"]) == [9, 14]

    after_epoch_end = sc.resume(rest, rest.events["epoch_end"][0]).plan
    assert next(after_epoch_end.timeline()).name == "test"

    whole = sc.plan(rest.run)
    assert ticks(whole.events["test"]) == [8, 9, 14]
    for checkpoint in (save, plan.at(save)):
        assert list(sc.resume(whole, checkpoint).plan.timeline()) == list(rest.timeline())


def test_extending_a_run_that_ended_in_a_flush():
    plan = simple_plan(sc.Data(10, leftover="carry"), sc.Batch(1, accumulation=3), "2 epochs")
    whole = sc.plan(sc.resume(plan, plan.end, length="3 epochs").plan.run)
    assert ticks(whole.events["optimizer/model"]) == [3, 6, 9, 12, 15, 18, 20, 23, 26, 29, 30]


@pytest.mark.parametrize(
    ("checkpoint", "changes", "samples"),
    [
        ("2 updates", {"length": "20 updates"}, 10 + 100),
        ("6 updates", {"length": "20 updates"}, 5 + 150),
        ("0 updates", {"batch": ONE, "keep": "updates"}, 10),
        ("2 updates", {"batch": ONE, "keep": "updates"}, 10),
        ("2 updates", {"batch": {"0%": sc.Batch(2), "4 updates": ONE}, "keep": "updates"}, 12),
    ],
)
def test_phases_to_come_stay_unless_the_batch_is_replaced(checkpoint, changes, samples):
    plan = simple_plan(None, {"0%": ONE, "50%": sc.Batch(10)}, "10 updates")
    assert sc.resume(plan, checkpoint, **changes).plan.end.samples == samples


def test_a_batch_that_has_just_begun_is_no_change():
    plan = simple_plan(None, {"0 updates": ONE, "3 updates": sc.Batch(2)}, "9 updates")
    assert sc.resume(plan, "3 updates", batch=sc.Batch(2)).plan.run.changes == ()


def test_roundings_do_not_add_up_over_many_resumes():
    batch = sc.Batch(8, sequence_length=2)
    plan = simple_plan(
        None, batch, "1000 updates", lr=sc.lr.cosine(1.0), events={"log": sc.times(5)}
    )
    for update in range(300):
        plan = sc.resume(plan, sc.updates(update + 1), batch=sc.Batch(7 + update % 5)).plan
    largest_batch = 11
    assert 8000 - largest_batch < plan.end.samples <= 8000
    assert plan.end.tokens == 2 * plan.end.samples
    assert plan.lr(plan.end) == 0
    assert len(sc.plan(plan.run).events["log"]) == 5


def test_a_change_at_an_earlier_checkpoint_replaces_later_changes():
    plan = stream_plan()
    changed_late = sc.resume(plan, "50 updates", batch=sc.Batch(2)).plan
    changed_early = sc.resume(plan, "20 updates", batch=sc.Batch(4)).plan
    assert sc.resume(changed_late, "20 updates", batch=sc.Batch(4)).plan == changed_early
    assert sc.resume(changed_late, "20 updates").plan.end == changed_late.end


def test_a_resumed_plan_can_go_back_before_its_start():
    plan = stream_plan(events={"log": "10 updates"}, lr=sc.lr.linear(1.0))
    second_half = sc.resume(plan, "50 updates").plan
    assert sc.resume(second_half, "0 updates").plan == plan


def test_a_run_goes_back_past_many_changes_inside_windows():
    original = simple_plan(
        None, sc.Batch(1, accumulation=2), "9 updates", events={"save": "3 batches"}
    )
    plan = original
    for save_index, length in [(2, "20 updates"), (1, "21 updates"), (1, "22 updates")]:
        plan = sc.resume(plan, plan.events["save"][save_index], length=length).plan
    assert all(change.done for change in plan.run.changes)

    first_step = original.events["optimizer/model"][0]
    expected = sc.resume(original, first_step, length="9 updates").plan
    assert sc.resume(plan, first_step, length="9 updates").plan == expected


def test_a_resumed_plan_does_not_keep_the_runs_before_it_in_memory():
    plan = stream_plan(events={"log": sc.times(4)})
    earlier_run = weakref.ref(resolved_run(internals(plan).origin))
    plan = sc.resume(plan, "50 updates", length="120 updates").plan
    gc.collect()
    assert earlier_run() is None
    assert steps(plan.events["log"]) == [85, 120]


def test_what_was_done_is_stored_only_where_the_order_does_not_say():
    plan = stream_plan(events={"save": sc.at("100%"), "log": "10 updates"})
    log = plan.events["log"][0]
    new_events = {"new": "7 updates"}
    shortened = sc.resume(plan, log, length="50 updates", events=new_events).plan
    assert '"done"' not in sc.dumps(shortened.run)

    ended = sc.resume(plan, log, length="10 updates", events=new_events).plan
    assert ended.run.changes[0].done == {"optimizer/model": 10, "save": 0, "log": 1}

    changed_again = sc.resume(ended, plan.events["optimizer/model"][9], lr=0.1).plan
    after_save = sc.resume(sc.plan(changed_again.run), changed_again.events["save"][0]).plan
    assert [event.name for event in after_save.timeline()] == ["log"]


def test_a_position_inside_a_window_still_rebuilds_the_plan_that_was_changed_there():
    plan = simple_plan(40, sc.Batch(2, accumulation=4))
    checkpoint = plan.at("6 batches")
    rest = sc.resume(plan, checkpoint, batch=sc.Batch(5)).plan
    whole = sc.plan(rest.run)

    repeated = sc.resume(whole, checkpoint)
    assert repeated.plan == rest
    assert repeated.repeated_samples == 4
    for foreign in (plan.at("8 batches"), attrs.evolve(checkpoint, samples=13)):
        with pytest.raises(sc.ConfigError, match="not on the plan"):
            sc.resume(whole, foreign)


def test_an_epoch_end_that_a_change_pulls_back_to_the_windows_start_is_done_once():
    data = sc.Data(5, last_batch="drop", leftover="carry")
    plan = simple_plan(data, sc.Batch(1, accumulation=4), "3 epochs")
    epoch_end = plan.events["epoch_end"][0]
    rest = sc.resume(plan, epoch_end, batch=sc.Batch(2)).plan
    assert ticks(rest.events["epoch_end"]) == [6, 8]
    assert sc.resume(sc.plan(rest.run), epoch_end).plan == rest


@pytest.fixture
def saving_plan():
    optimizers = [sc.Optimizer("a"), sc.Optimizer("b")]
    return stream_plan(events={"save": "10 updates"}, optimizers=optimizers)


@pytest.mark.parametrize(
    ("wrong_fields", "message"),
    [
        ({"step": 5}, "step is 5 where the plan has 20"),
        ({"index": 2}, "its index is 1"),
        ({"at": 21}, "none happens"),
        ({"name": "saves"}, "did you mean 'save'"),
    ],
)
def test_an_event_that_the_plan_lacks_is_refused(saving_plan, wrong_fields, message):
    save = saving_plan.events["save"][1]
    with pytest.raises(sc.ConfigError, match=message):
        sc.resume(saving_plan, attrs.evolve(save, **wrong_fields))


def test_what_is_not_a_checkpoint_of_the_plan_is_refused(saving_plan):
    messages_and_checkpoints = {
        "samples is 21 where the plan has 20": attrs.evolve(
            saving_plan.at("20 updates"), samples=21
        ),
        "after its end": stream_plan(200).end,
        "nothing was saved yet": None,
        r"pass lost_work\(...\).checkpoint": sc.lost_work(saving_plan, "50%", event="save"),
    }
    for message, checkpoint in messages_and_checkpoints.items():
        with pytest.raises(sc.ConfigError, match=message):
            sc.resume(saving_plan, checkpoint)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"length": "19 updates"}, "already past that"),
        ({"keep": "sample"}, "did you mean 'samples'"),
        ({"lr": 0.1}, "several optimizers"),
        ({"lr": {"c": 0.1}}, "no optimizer 'c'"),
        ({"batch": sc.Batch(1, sequence_length=8)}, "counted no tokens"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused(saving_plan, changes, message):
    with pytest.raises(sc.ConfigError, match=message):
        sc.resume(saving_plan, saving_plan.events["save"][1], **changes)


def test_a_run_in_place_of_its_plan_is_refused(saving_plan):
    with pytest.raises(sc.ConfigError, match="not a Plan"):
        sc.resume(saving_plan.run, saving_plan.events["save"][1])
