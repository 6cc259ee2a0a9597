"""The checkpoints on disk, and the work that a crash loses."""

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import plan_of, row, steps, ticks

cadences = testing.cadences(["updates", "batches", "epochs", "%"])


@given(
    testing.batches(),
    cadences,
    st.none() | cadences,
    st.none() | st.integers(0, 4),
    st.integers(0, 30),
)
def test_on_disk_and_lost_work_match_a_folder_that_is_pruned_at_each_save(
    batch, saves, forever, last, tick
):
    plan = plan_of(
        23, batch, "30 batches", events={"checkpoint": saves, "keep": forever or sc.at()}
    )
    newest, permanent, when = [], [], sc.batches(tick)
    written = [event for event in plan.events["checkpoint"] if event.at <= tick]
    for event in written:
        newest.append(event)
        permanent += [event] * (event.at in ticks(plan.events["keep"]))
        if last is not None and len(newest) > last:
            newest.pop(0)
    kept = sc.on_disk(plan, when, last=last, forever=forever)
    assert (
        list(kept)
        == [kept[k] for k in range(len(kept))]
        == sorted({*newest, *permanent}, key=lambda event: event.at)
    )
    restart, died = (
        sc.resume(plan, written[-1]).plan.start if written else plan.start,
        plan.at(when),
    )
    lost = [
        getattr(died, unit) - getattr(restart, unit)
        for unit in ("batches", "updates", "samples", "tokens")
    ]
    assert row(sc.lost_work(plan, when)) == (written[-1] if written else None, *lost)


def test_files_from_before_a_resume_are_still_there():
    plan = plan_of(None, length="1e12 updates", events={"save": "1000003 updates"})
    rest = sc.resume(plan, plan.events["save"][2]).plan
    assert sc.lost_work(rest, "3000010 updates", event="save").checkpoint == plan.events["save"][2]
    assert steps(sc.on_disk(rest, rest.start, last=2, event="save")) == [2_000_006, 3_000_009]
    assert len(sc.on_disk(rest, last=1, forever="1000 updates", event="save")) == 999 + 1


def test_bad_questions_are_refused():
    plan = plan_of(events={"save": "1 update"})
    with pytest.raises(sc.ConfigError, match="no event of that name"):
        sc.lost_work(plan, plan.end)
    with pytest.raises(sc.ConfigError, match=r"on_disk\(last=-1\)"):
        sc.on_disk(plan, last=-1, event="save")
    with pytest.raises(sc.NotModelled, match="leave forever out"):
        sc.on_disk(
            sc.plan(attrs.evolve(plan.run, events={})), forever="1 update", event="epoch_end"
        )


def test_saves_and_permanent_ones_meet_in_closed_form():
    plan = plan_of(
        10**9 + 7,
        sc.Batch(1, accumulation=3),
        "1e15 updates",
        events={"checkpoint": "2000003 updates"},
    )
    assert len(sc.on_disk(plan, last=0, forever="2000029 updates")) == 10**15 // (
        2_000_003 * 2_000_029
    )


@pytest.mark.parametrize("ask", [sc.on_disk, sc.lost_work])
def test_a_run_in_place_of_its_plan_is_refused(ask):
    with pytest.raises(
        sc.ConfigError, match=rf"{ask.__name__}\(plan=.*not a Plan; pass sc.plan\(run\)"
    ):
        ask(sc.Run(data=sc.Data(4), batch=sc.Batch(1), length="1 epoch"), "50%")
