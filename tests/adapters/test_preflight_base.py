"""The framework-free half of the pre-flight callbacks: the report, the watching, and no harm."""

import io
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.adapters._preflight import PreflightBase
from stepcalc.adapters._watcher import Drift, EndOfPlan, Watcher

NAMES = ["checkpoint"]


def build_plan(updates=12, save_every=4):
    run = sc.Run(
        data=sc.Data(),
        batch=sc.Batch(1, accumulation=2),
        length=sc.updates(updates),
        optimizers=[sc.Optimizer("model", lr=sc.lr.linear(1.0))],
        events={"checkpoint": sc.updates(save_every)},
    )
    return sc.plan(run)


def first_drift(watcher, *, batches=24, saves=(8, 16, 24), wrong_lr_at=None, no_update_at=None):
    """Report a naive loop to a watcher."""
    updates = watcher.plan.end.updates
    step = 0
    with pytest.raises((Drift, EndOfPlan)) as raised:
        for batch in range(1, batches + 1):
            watcher.passed(batch - 1, step)
            if batch % 2 == 0 and batch != no_update_at:
                watcher.used_lr("model", 0.5 if batch == wrong_lr_at else 1 - step / updates, batch)
                step += 1
            for _ in range(list(saves).count(batch)):
                watcher.saw("checkpoint", batch)
        watcher.ended(batches, step)
    return str(raised.value) or None


@pytest.mark.parametrize(
    ("loop", "words"),
    [
        ({"batches": 20}, "ended after batch 20"),
        ({"batches": 26}, "went on after batch 24"),
        ({"saves": (8, 24)}, "did not happen after batch 16"),
        ({"saves": (8, 16)}, "did not happen after batch 24"),
        ({"saves": (8, 10, 16, 24)}, "happened after batch 10"),
        ({"wrong_lr_at": 4}, "in batch 4 used the learning rate 0.5"),
        ({"no_update_at": 6}, "global_step was 2 after batch 6"),
    ],
)
def test_the_first_difference_is_named(loop, words):
    assert words in first_drift(Watcher(build_plan(), NAMES), **loop)


@given(st.lists(st.sampled_from([4, 8, 16, 24])))
def test_only_the_planned_saves_are_no_drift(saves):
    planned = {8, 16, 24}
    exact = Watcher(build_plan(), NAMES)
    assert (first_drift(exact, saves=saves) is None) == (set(saves) == planned)
    lenient = Watcher(build_plan(), NAMES, skippable=NAMES)
    assert (first_drift(lenient, saves=saves) is None) == (set(saves) <= planned)


@pytest.mark.parametrize("wrong_lr_at", [None, 1024, 1026, 2050, 4000])
def test_a_long_run_is_watched_to_its_end(wrong_lr_at):
    watcher = Watcher(build_plan(2000, save_every=2000), NAMES)
    drift = first_drift(watcher, batches=4000, saves=[4000], wrong_lr_at=wrong_lr_at)
    assert drift is None if wrong_lr_at is None else f"in batch {wrong_lr_at:,} " in drift


class Preflight(PreflightBase):
    def start(self, predict, prints=True):
        self._begin(lambda: Watcher(predict(), NAMES), prints=prints)

    def on_event(self, name, batches):
        self._tell(Watcher.saw, name, batches)


def test_the_plan_and_a_drift_are_each_printed_once(capsys):
    preflight = Preflight(strict=True)
    preflight.start(build_plan)
    for batch in (1, 3):
        preflight.on_event("checkpoint", batch)
    assert capsys.readouterr().out.splitlines() == [
        *str(build_plan()).splitlines(),
        f"stepcalc: the run has left its plan. {preflight.drift}",
    ]
    assert "after batch 1," in preflight.drift


@pytest.mark.parametrize("prints", [True, False])
def test_a_warning_stops_every_strict_rank_and_one_prints(prints, capsys):
    with pytest.raises(sc.ConfigError, match="no-final-checkpoint"):
        Preflight(strict=True).start(lambda: build_plan(updates=13), prints)
    assert bool(capsys.readouterr().out) == prints


@pytest.mark.parametrize("error", [sc.NotModelled("too\nodd."), KeyError("a bug")])
def test_a_failure_to_plan_is_one_line_unless_strict(error, capsys):
    def predict():
        raise error

    preflight = Preflight()
    preflight.start(predict)
    preflight.on_event("checkpoint", 1)
    assert (preflight.plan, preflight.drift) == (None, None)
    assert capsys.readouterr().out.count("\n") == 1
    with pytest.raises(type(error)):
        Preflight(strict=True).start(predict)


def test_a_fault_while_watching_is_one_line(capsys):
    preflight = Preflight()
    preflight.start(build_plan)
    capsys.readouterr()
    for _ in range(2):
        preflight.on_event("not watched", 1)
    assert capsys.readouterr().out.count("\n") == 1
    assert preflight.drift is None


def test_a_callback_that_is_watching_can_be_pickled():
    preflight = Preflight()
    preflight.start(build_plan, prints=False)
    assert pickle.loads(pickle.dumps(preflight)).plan == preflight.plan


def test_a_closed_output_does_not_stop_the_run(monkeypatch):
    closed = io.StringIO()
    closed.close()
    monkeypatch.setattr("sys.stdout", closed)
    preflight = Preflight()
    preflight.start(build_plan)
    preflight.on_event("checkpoint", 1)
    assert preflight.drift
