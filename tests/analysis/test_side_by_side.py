"""Several plans in one table, as text, as HTML and as columns."""

import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from stepcalc.frameworks import lightning, transformers
from tests.helpers.builders import drawn_plan, simple_plan, stream_plan


def cells(table):
    """The printed cells of each row, by its label."""
    rows = [re.split(r"\s{2,}", line.strip()) for line in str(table).splitlines()]
    return {label: values for label, *values in rows}


def lists(table):
    return {name: column.tolist() for name, column in table.columns().items()}


@settings(max_examples=settings().max_examples // 3)
@given(st.lists(testing.runs(), min_size=1, max_size=3))
def test_the_columns_agree_with_each_plans_timeline(runs):
    plans = [drawn_plan(run) for run in runs]
    table = sc.side_by_side(dict(enumerate(plans)))
    columns = lists(table)
    assert columns["name"] == [str(index) for index in range(len(plans))]
    for counter in ("updates", "global_step", "batches", "samples"):
        assert columns[counter] == [getattr(plan.end, counter) for plan in plans]
        assert cells(table)[counter] == [f"{value:,}" for value in columns[counter]]

    timelines = [[event.name for event in plan.timeline()] for plan in plans]
    for name in {name for plan in plans for name in plan.events}:
        assert columns[name] == [timeline.count(name) for timeline in timelines]


def test_plans_of_any_source_share_their_rows():
    args = {"save_steps": 10, "learning_rate": 0.5, "warmup_steps": 1000}
    loader = {"dataset_size": 200, "batch_size": 2}
    table = sc.side_by_side(
        {
            "stream": stream_plan(lr=0.25, events={"probe": "50 updates"}),
            "hf": transformers.plan(args=args, dataset_size=200),
            "pl": lightning.plan(trainer={"max_epochs": 2}, dataloader=loader),
        }
    )
    assert cells(table)["epochs"] == ["-", "3", "2"]
    assert cells(table)["peak lr"] == ["0.25", "0.037", "-"]
    assert cells(table)["probe"] == ["2", "-", "-"]
    assert cells(table)["checkpoint"] == ["-", "8", "2"]
    assert "hf: warning [warmup-exceeds-run]" in str(table)
    for name, plan in table.plans.items():
        assert all(f"{name}: {sentence}" in str(table) for sentence in plan.assumptions)

    np.testing.assert_array_equal(table.columns()["epochs"], [np.nan, 3, 2])
    assert lists(table)["probe"] == [2, 0, 0]
    assert "tokens" not in table.columns()
    assert pickle.loads(pickle.dumps(table)) == table


def test_a_resumed_plan_has_its_whole_totals_and_the_events_to_come():
    plan = stream_plan(events={"log": "10 updates"})
    table = sc.side_by_side({"fresh": plan, "resumed": sc.resume(plan, "30 updates")})
    assert cells(table)["updates"] == ["100", "100"]
    assert cells(table)["starts after update"] == ["-", "30"]
    assert cells(table)["log"] == ["10", "7"]


def test_a_resume_brings_its_own_warnings():
    plan = transformers.plan(args={"save_steps": 10}, dataset_size=400, world_size=2)
    resume = transformers.resume(plan, plan.events["checkpoint"][0], world_size=1)
    warnings = [defect for defect in resume.defects if defect.severity == "warning"]
    assert warnings
    text = str(sc.side_by_side({"moved": resume}))
    assert all(f"moved: {warning}" in text for warning in warnings)


def test_a_batch_that_grows_shows_both_ends():
    plan = simple_plan(None, {"0 updates": sc.Batch(2), "5 updates": sc.Batch(8)}, "9 updates")
    assert cells(sc.side_by_side({"ramp": plan}))["global batch"] == ["2 to 8"]


def test_an_event_named_like_a_counter_leaves_the_counter_alone():
    events = {"samples": "50 updates", "samples events": "25 updates", "name": "100 updates"}
    table = sc.side_by_side({"plan": stream_plan(events=events)})
    expected = {"samples": 100, "samples events events": 2, "samples events": 4, "name events": 1}
    for label, count in expected.items():
        assert lists(table)[label] == [count]
        assert cells(table)[label] == [str(count)]
    assert lists(table)["name"] == ["plan"]


def test_events_too_irregular_to_count_are_shown_as_such():
    cadence = sc.every("2000006 samples") | "999983 updates" | "777767 batches"
    plan = simple_plan(None, sc.Batch(2), "1e15 updates", events={"odd": cadence})
    table = sc.side_by_side({"huge": plan})
    assert cells(table)["odd"] == ["too irregular to count"]
    with pytest.raises(sc.NotModelled):
        table.columns()


def test_a_users_text_is_escaped_in_html():
    plan = stream_plan(events={"<i>": "1000 updates"})
    html = sc.side_by_side({"<b>": plan})._repr_html_()
    assert "&lt;b&gt;: warning" in html
    assert set(re.findall(r"<(\w+)", html)) == {"table", "thead", "tbody", "tr", "th", "td"}


@pytest.mark.parametrize(
    ("plans", "message"),
    [
        ({}, "one plan or more"),
        ([stream_plan()], "by name"),
        ({"a": stream_plan().run}, r"sc\.plan\(run\)"),
        ({" ": stream_plan()}, "not a name"),
        ({1: stream_plan(), "1": stream_plan()}, "two keys"),
    ],
)
def test_bad_input_names_the_fix(plans, message):
    with pytest.raises(sc.ConfigError, match=message):
        sc.side_by_side(plans)
