"""What a plan holds besides its numbers: its assumptions, its recipe, and its events' roles."""

import copy
import functools
import pickle

import attrs
import pytest

import stepcalc as sc
from stepcalc.frameworks import kit
from stepcalc.model.event_names import EventRole
from stepcalc.planning.plan import event_roles, with_recipe
from tests.helpers.builders import simple_plan

ONE_DEVICE = "the loop runs on one device"
NO_EARLY_STOP = "nothing stops the run early"


@attrs.frozen
class Toy(kit.Origin):
    sentences: tuple = ()
    title = "Plan for Toy"

    def global_size(self, tick):
        return 10

    def assumptions(self):
        return self.sentences


def toy_plan(epochs=3, sentences=(), event="checkpoint"):
    """A framework's plan, which pickles as a call of this function."""
    clock = kit.make_clock(kit.make_loader(100, 10, drop_last=False), epochs=epochs)
    rule = kit.Rule(event, kit.every_nth(clock.updates, 7), label=clock.updates)
    recipe = functools.partial(toy_plan, epochs, sentences, event)
    return kit.build_plan(Toy(sentences), clock, [rule], recipe=recipe)


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


def assert_same_plan(actual, expected):
    assert actual == expected
    assert actual.events == expected.events
    assert actual.assumptions == expected.assumptions
    assert str(actual) == str(expected)


def test_a_plan_assumes_nothing_by_default():
    plan = toy_plan()
    assert plan.assumptions == ()
    assert "assumed" not in str(plan)
    assert "assumed" not in plan.explain()


def test_the_origins_assumptions_come_first_and_none_comes_twice():
    plan = toy_plan(sentences=(ONE_DEVICE, ONE_DEVICE))
    extended = kit.with_assumptions(plan, [NO_EARLY_STOP, ONE_DEVICE])
    extended = kit.with_assumptions(extended, [NO_EARLY_STOP])
    assert extended.assumptions == (ONE_DEVICE, NO_EARLY_STOP)
    assert plan.assumptions == (ONE_DEVICE,)


def test_an_added_assumption_changes_no_answer():
    plan = toy_plan()
    extended = kit.with_assumptions(plan, [NO_EARLY_STOP])
    assert extended == plan
    assert list(extended.timeline()) == list(plan.timeline())


def test_every_view_of_a_plan_shows_each_assumption_once():
    plan = kit.with_assumptions(toy_plan(sentences=(ONE_DEVICE,)), [NO_EARLY_STOP])
    for view in (str(plan), plan.explain(), plan._repr_html_()):
        assert view.count(ONE_DEVICE) == 1
        assert view.count(NO_EARLY_STOP) == 1


@pytest.mark.parametrize("duplicate", [round_trip, copy.copy, copy.deepcopy])
def test_a_copy_is_the_same_plan_with_the_same_assumptions(duplicate):
    plan = kit.with_assumptions(toy_plan(sentences=(ONE_DEVICE,)), [NO_EARLY_STOP])
    assert_same_plan(duplicate(plan), plan)


def test_a_pickle_holds_the_recipe_and_none_of_the_insides():
    """So the insides can change from one release to the next, and old pickles still load."""
    stored = pickle.dumps(toy_plan(epochs=10**12))
    assert b"toy_plan" in stored
    inner_modules = (b"stepcalc.points", b"planning.clock", b"planning.events", b"planning.moments")
    for inner_module in inner_modules:
        assert inner_module not in stored
    assert len(stored) < 500


def test_a_pickle_is_loaded_by_calling_its_recipe():
    plan = with_recipe(toy_plan(epochs=3), functools.partial(toy_plan, epochs=5))
    assert plan.end.epoch == 3
    assert round_trip(plan).end.epoch == 5


def test_a_loaded_plan_pickles_as_its_recipe_again():
    plan = kit.with_assumptions(toy_plan(), [NO_EARLY_STOP])
    stored_twice = pickle.dumps(round_trip(plan))
    assert b"stepcalc.points" not in stored_twice
    assert_same_plan(pickle.loads(stored_twice), plan)


def test_a_plan_with_no_recipe_still_pickles():
    plan = kit.with_assumptions(with_recipe(toy_plan(), None), [NO_EARLY_STOP])
    assert_same_plan(round_trip(plan), plan)


def test_each_event_of_a_run_has_its_role():
    optimizers = [sc.Optimizer("G", lr=sc.lr.linear(1.0)), sc.Optimizer("D")]
    plan = simple_plan(optimizers=optimizers, events={"checkpoint": "2 updates"})
    assert event_roles(plan) == {
        "optimizer/G": EventRole("optimizer", "G"),
        "optimizer/D": EventRole("optimizer", "D"),
        "scheduler/G": EventRole("scheduler", "G"),
        "epoch_end": EventRole("epoch_end"),
        "checkpoint": EventRole("user"),
    }
    assert list(event_roles(plan)) == list(plan.events)


def test_the_events_of_weight_averaging_have_their_roles():
    swa = sc.SWA(lr=0.05, start="2 epochs", batch_norm=True)
    optimizer = sc.Optimizer("model", lr=0.1, swa=swa)
    roles = event_roles(simple_plan(length="4 epochs", optimizers=[optimizer]))
    for name in ("swa_scheduler", "swa_average", "swa_batch_norm"):
        assert roles[name] == EventRole(name)


@pytest.mark.parametrize("name", ["optimizer/1", "optimizer", "my_scheduler/0", "epoch_end_log"])
def test_a_name_that_only_resembles_a_built_in_one_is_the_users(name):
    assert event_roles(toy_plan(event=name)) == {
        "optimizer/0": EventRole("optimizer", "0"),
        name: EventRole("user"),
    }
