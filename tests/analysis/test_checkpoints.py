"""The checkpoints on disk, and the work that a crash loses."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import simple_plan, simple_run, steps, ticks

cadences = testing.cadences(["updates", "batches", "epochs", "%"])


def pruned_folder(saves, *, last, permanent_ticks):
    """Write each save, and delete the oldest that is not permanent whenever there are too many."""
    newest = []
    permanent = []
    for save in saves:
        newest.append(save)
        if save.at in permanent_ticks:
            permanent.append(save)
        if last is not None and len(newest) > last:
            newest.pop(0)
    return sorted({*newest, *permanent}, key=lambda save: save.at)


@given(
    batch=testing.batches(),
    cadence=cadences,
    forever=st.none() | cadences,
    last=st.none() | st.integers(0, 4),
    tick=st.integers(0, 30),
)
def test_on_disk_and_lost_work_match_a_folder_that_is_pruned_at_each_save(
    batch, cadence, forever, last, tick
):
    events = {"checkpoint": cadence, "permanent": forever or sc.at()}
    plan = simple_plan(23, batch, "30 batches", events=events)
    when = sc.batches(tick)
    saves = [save for save in plan.events["checkpoint"] if save.at <= tick]

    expected = pruned_folder(saves, last=last, permanent_ticks=ticks(plan.events["permanent"]))
    kept = sc.on_disk(plan, when, last=last, forever=forever)
    assert list(kept) == expected
    assert [kept[index] for index in range(len(kept))] == expected

    checkpoint = saves[-1] if saves else None
    restart = sc.resume(plan, checkpoint).plan.start if saves else plan.start
    crash = plan.at(when)
    lost = sc.lost_work(plan, when)
    assert lost.checkpoint == checkpoint
    for unit in ("batches", "updates", "samples", "tokens"):
        assert getattr(lost, unit) == getattr(crash, unit) - getattr(restart, unit)


def test_files_from_before_a_resume_are_still_there():
    plan = simple_plan(None, length="1e12 updates", events={"save": "1000003 updates"})
    third_save = plan.events["save"][2]
    rest = sc.resume(plan, third_save).plan
    assert sc.lost_work(rest, "3000010 updates", event="save").checkpoint == third_save
    assert steps(sc.on_disk(rest, rest.start, last=2, event="save")) == [2_000_006, 3_000_009]
    assert len(sc.on_disk(rest, last=1, forever="1000 updates", event="save")) == 999 + 1


def test_saves_and_permanent_ones_meet_in_closed_form():
    batch = sc.Batch(1, accumulation=3)
    plan = simple_plan(10**9 + 7, batch, "1e15 updates", events={"checkpoint": "2000003 updates"})
    kept = sc.on_disk(plan, last=0, forever="2000029 updates")
    assert len(kept) == 10**15 // (2_000_003 * 2_000_029)


@pytest.mark.parametrize("name", ["my_scheduler_probe", "swap"])
def test_an_event_that_only_sounds_built_in_can_be_kept_forever(name):
    plan = simple_plan(None, length="10 updates", events={name: "1 update"})
    assert steps(sc.on_disk(plan, last=1, forever="4 updates", event=name)) == [4, 8, 10]


def test_bad_questions_are_refused():
    plan = simple_plan(events={"save": "1 update"})
    with pytest.raises(sc.ConfigError, match="no event of that name"):
        sc.lost_work(plan, plan.end)
    with pytest.raises(sc.ConfigError, match=r"on_disk\(last=-1\)"):
        sc.on_disk(plan, last=-1, event="save")
    with pytest.raises(sc.NotModelled, match="leave forever out"):
        sc.on_disk(plan, forever="1 update", event="epoch_end")
    with pytest.raises(sc.NotModelled, match="leave forever out"):
        sc.on_disk(sc.device_calls(plan).plan, forever="1 update", event="save")


@pytest.mark.parametrize("function", [sc.on_disk, sc.lost_work])
def test_a_run_in_place_of_its_plan_is_refused(function):
    message = rf"{function.__name__}\(plan=.*not a Plan; pass sc.plan\(run\)"
    with pytest.raises(sc.ConfigError, match=message):
        function(simple_run(), "50%")
