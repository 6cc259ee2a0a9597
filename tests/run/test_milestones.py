"""`multi_step` and `warmup_from`, in the cases that are worth spelling out."""

import pytest

import stepcalc as sc
from tests.helpers.builders import simple_plan, stream_plan


def test_a_longer_run_moves_only_the_shares_still_to_come():
    curve = sc.lr.multi_step(1.0, milestones=["25%", "75%", "7 updates"], factor=0.5)
    rest = sc.resume(stream_plan(8, lr=curve), "4 updates", length="12 updates").plan
    assert rest.lrs().tolist() == [0.5, 0.5, 0.5, 0.25, 0.25, 0.125, 0.125, 0.125]


def test_milestones_in_epochs_stay_at_their_epochs_under_a_new_batch():
    curve = sc.lr.multi_step(1.0, milestones=["2 epochs"], factor=0.5)
    plan = simple_plan(8, sc.Batch(2), "3 epochs", lr=curve)
    assert sc.resume(plan, "1 epoch", batch=sc.Batch(4)).plan.lrs().tolist() == [1, 1, 0.5, 0.5]


def test_a_curve_prints_as_it_was_written():
    curve = sc.lr.multi_step(1.0, milestones=["2 epochs", "90%"])
    assert repr(curve) == "multi_step(peak=1.0, milestones=['2 epochs', '90%'], factor=0.1)"
    assert "warmup_from" not in sc.lr.cosine(1.0, warmup="1%").settings


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"milestones": [30, 60]}, "30 has no unit"),
        ({"milestones": "30 epochs"}, "must be a list"),
        ({"milestones": [], "warmup_from": 1e-5}, "give warmup="),
        ({"milestones": [], "warmup": "1%", "warmup_from": 0.1}, "not a ratio"),
    ],
)
def test_a_bad_setting_is_refused(settings, message):
    with pytest.raises(sc.ConfigError, match=message):
        sc.lr.multi_step(3e-4, **settings)
