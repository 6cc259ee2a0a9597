"""The first, peak and last learning rate that tables show."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from stepcalc.planning import lr_summary
from stepcalc.planning.listed_lr import with_listed_lr
from stepcalc.planning.plan import internals
from tests.helpers.builders import drawn_plan, stream_plan


def summaries(plan):
    schedules = internals(plan).lr_schedules
    return lr_summary.summarize_lrs(schedules, plan.start.batches, plan.end.batches)


@given(testing.runs(), st.sampled_from(["0%", "40%"]))
def test_a_summary_is_of_the_learning_rates_that_are_used(run, start):
    plan = sc.resume(drawn_plan(run), start).plan
    for optimizer, summary in summaries(plan).items():
        lrs = plan.lrs(optimizer)
        assert (summary.first, summary.peak, summary.last) == (lrs[0], lrs.max(), lrs[-1])


@given(testing.runs(scale=300))
def test_the_search_in_a_longer_run_finds_the_peak(run):
    plan = drawn_plan(run)
    for optimizer, summary in summaries(plan).items():
        assert summary.peak == pytest.approx(plan.lrs(optimizer).max(), rel=1e-4)


@pytest.mark.parametrize(
    "curve",
    [
        sc.lr.cosine(1.0, warmup="20 updates"),
        sc.lr.one_cycle(1.0),
        sc.lr.cyclic(1.0, period="1000 updates"),
        sc.lr.cyclic(1.0, period="3e9 updates"),
    ],
)
def test_the_peak_of_a_huge_run_is_exact(curve):
    assert summaries(stream_plan(10**12, lr=curve))["model"].peak == 1.0


@pytest.mark.parametrize("updates", [100, 10**12])
def test_what_a_real_scheduler_left_unknown_is_said_to_be(updates):
    plan = stream_plan(updates, lr=sc.lr.linear(1.0))
    listed = with_listed_lr(plan, "model", np.array([0.1, 0.5, 0.2]))
    assert str(summaries(listed)["model"]) == "first 0.1, peak 0.5 or more, last unknown"
    assert "peak 0.5 or more, last unknown" in str(listed)
    lrs = listed.events["optimizer/model"][:3].columns()["lr"]
    np.testing.assert_array_equal(lrs, [0.5, 0.2, np.nan])


def test_a_plans_table_has_a_row_for_each_learning_rate():
    plan = stream_plan(6, lr=sc.lr.linear(1.0, warmup="2 updates"))
    assert re.search("learning rate +first 0, peak 1, last 0.25\n", str(plan))
    optimizers = [sc.Optimizer("G", lr=0.5), sc.Optimizer("D")]
    assert re.findall(r"lr of (\w+)", str(stream_plan(optimizers=optimizers))) == ["G"]


@settings(max_examples=settings().max_examples // 2)
@given(testing.runs(), st.sampled_from([slice(None), slice(None, None, -2), slice(0)]))
def test_the_columns_of_events_have_the_learning_rate_at_each(run, part):
    plan = drawn_plan(run)
    with_lr = list(internals(plan).lr_schedules)
    for events in (plan.events["checkpoint"][part], sc.on_disk(plan)[part]):
        columns = events.columns()
        assert len([name for name in columns if name.startswith("lr")]) == len(with_lr)
        for optimizer in with_lr:
            column = columns["lr" if len(run.optimizers) == 1 else f"lr/{optimizer}"]
            expected = [plan.lr(event, optimizer) for event in events]
            assert column.tolist() == pytest.approx(expected)
