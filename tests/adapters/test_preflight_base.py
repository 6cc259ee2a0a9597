"""The framework-free half of the pre-flight callbacks: the report, the watching, and no harm."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.adapters._preflight import PreflightBase, while_watching
from stepcalc.adapters._watcher import Watcher

NAMES = ["optimizer/model", "checkpoint"]


def build_plan(updates=12):
    run = sc.Run(
        data=sc.Data(),
        batch=sc.Batch(1, accumulation=2),
        length=sc.updates(updates),
        optimizers=[sc.Optimizer("model", lr=sc.lr.linear(1.0))],
        events={"checkpoint": "4 updates"},
    )
    return sc.plan(run)


def first_drift(watcher, *, batches=24, saves=(8, 16, 24), wrong_lr_at=None):
    """Report a naive loop to a watcher."""
    answers = []
    for batch in range(1, batches + 1):
        answers.append(watcher.passed(batch - 1))
        if batch % 2 == 0:
            lr = 0.5 if batch == wrong_lr_at else 1 - (batch // 2 - 1) / 12
            answers.append(watcher.used_lr("model", lr, batch))
            answers.append(watcher.saw("optimizer/model", batch, batch // 2))
        if batch in saves:
            answers.append(watcher.saw("checkpoint", batch))
    answers.append(watcher.ended(batches))
    return next(filter(None, answers), None)


@pytest.mark.parametrize(
    ("loop", "words"),
    [
        ({"batches": 20}, "ended after batch 20"),
        ({"batches": 26}, "went on after batch 24"),
        ({"saves": (8, 24)}, "did not happen after batch 16"),
        ({"saves": (8, 16)}, "did not happen after batch 24"),
        ({"saves": (8, 10, 16, 24)}, "happened after batch 10"),
        ({"wrong_lr_at": 4}, "after batch 4 used the learning rate 0.5"),
    ],
)
def test_the_first_difference_is_named(loop, words):
    assert words in first_drift(Watcher(build_plan(), NAMES), **loop)


@given(st.sets(st.sampled_from([4, 8, 16, 24])))
def test_only_the_planned_saves_are_no_drift(saves):
    planned = {8, 16, 24}
    assert (first_drift(Watcher(build_plan(), NAMES), saves=saves) is None) == (saves == planned)
    lenient = Watcher(build_plan(), NAMES, skippable=["checkpoint"])
    assert (first_drift(lenient, saves=saves) is None) == (saves <= planned)


class Preflight(PreflightBase):
    def start(self, predict, prints=True):
        self._begin(predict, lambda plan: Watcher(plan, NAMES), prints=prints)

    @while_watching
    def on_event(self, name, batches):
        self._note(self._watcher.saw(name, batches))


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
