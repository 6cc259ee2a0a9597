"""The plan of a framework that translates to a Run, and the pickles of a Run's plans."""

import functools
import pickle

import attrs
import pytest

import stepcalc as sc
from stepcalc._run.planner import from_run
from stepcalc.frameworks import kit
from stepcalc.planning.plan import internals


@attrs.frozen
class Toy(kit.Origin):
    train_iters: int
    title = "Plan for Toy"
    keep_last = 2

    def assumptions(self):
        return ["The data never runs out"]

    def facts(self, plan):
        return [("train_iters", str(self.train_iters))]

    def working(self, plan):
        return [("iterations", f"{plan.end.updates} in all")]

    def findings(self, plan):
        return kit.checks.no_final_checkpoint(plan, kit.Fix({"train_iters": 120}))


def toy_run(train_iters):
    return sc.Run(
        data=sc.Data(),
        batch=sc.Batch(8),
        length=sc.updates(train_iters),
        optimizers=[sc.Optimizer("model", lr=sc.lr.linear(1.0))],
        events={"log": "500 updates", "checkpoint": "30 updates"},
    )


def toy_plan(train_iters):
    recipe = functools.partial(toy_plan, train_iters)
    return from_run(Toy(train_iters), toy_run(train_iters), recipe=recipe)


def resumed(plan, **changes):
    return sc.resume(plan, "60 updates", **changes).plan


def test_the_numbers_are_the_runs():
    plan = toy_plan(100)
    assert plan.run == toy_run(100)
    assert list(plan.timeline()) == list(sc.plan(plan.run).timeline())


@pytest.mark.parametrize("changes", [None, {}, {"length": "200 updates", "batch": sc.Batch(4)}])
def test_the_words_are_the_sources_before_and_after_a_resume(changes):
    plan = toy_plan(100)
    if changes is not None:
        plan = resumed(plan, **changes)

    table = str(plan)
    explanation = plan.explain()
    assert table.startswith("Plan for Toy")
    assert table.index("train_iters") < table.index("global batch")
    assert explanation.index("iterations") < explanation.index("an endless stream")
    assert plan.assumptions == ("The data never runs out",)
    assert internals(plan).origin.keep_last == 2
    # The Run's own checks would add that the log never fires.
    assert [finding.changes for finding in sc.check(plan)] == [{"train_iters": 120}]


def test_a_resume_keeps_what_a_config_file_assumed():
    plan = kit.with_assumptions(sc.plan(toy_run(100)), ["One device"])
    assert resumed(plan, length="200 updates").assumptions == ("One device",)


@pytest.mark.parametrize("changes", [None, {}, {"length": "200 updates", "lr": 0.5}])
@pytest.mark.parametrize(
    "plan",
    [sc.plan(toy_run(100)), from_run(Toy(100), toy_run(100)), toy_plan(100)],
    ids=["a run", "a source", "a recipe"],
)
def test_a_pickle_is_small_and_gives_the_same_plan(plan, changes):
    if changes is not None:
        plan = resumed(plan, **changes)
    pickled = pickle.dumps(plan)
    copy = pickle.loads(pickled)
    assert len(pickled) < 2_000
    assert copy == plan
    assert str(copy) == str(plan)
    assert list(copy.timeline()) == list(plan.timeline())


def test_a_pickle_knows_which_events_of_its_first_tick_are_done():
    plan = sc.plan(toy_run(100))
    rest = sc.resume(plan, plan.events["optimizer/model"][59]).plan
    copy = pickle.loads(pickle.dumps(rest))
    assert [event.name for event in copy.timeline()][:2] == ["scheduler/model", "checkpoint"]


def test_the_pickle_of_a_long_chain_of_resumes_is_flat():
    plan = sc.plan(toy_run(1_000))
    for update in range(1, 601):
        changes = {"lr": 1 / update} if update % 100 == 0 else {}
        plan = sc.resume(plan, sc.updates(update), **changes).plan
    pickled = pickle.dumps(plan)
    assert len(pickled) < 3_000
    assert pickle.loads(pickled) == plan
