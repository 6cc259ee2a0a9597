"""How rules merge into a timeline, and how `Events` behaves as a sequence and as a value."""

import collections
import pickle

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.frameworks import lightning, transformers
from stepcalc.planning.clock import Clock
from stepcalc.planning.origin import Origin
from stepcalc.planning.plan import assemble
from stepcalc.planning.rules import Rule
from stepcalc.points import ALL, Listed, Stride, each_tick, only, splice, total
from tests.helpers.builders import simple_plan, steps

COUNTERS = {"updates": ALL, "steps": ALL, "0 steps": ALL, "samples": each_tick(2)}
LONG = 10**12

RuleSpec = collections.namedtuple("RuleSpec", ["name", "ticks", "counts_itself"])
RULE_SPECS = st.builds(
    RuleSpec,
    name=st.sampled_from("ab"),
    ticks=st.lists(st.integers(0, 12), max_size=5).map(sorted),
    counts_itself=st.booleans(),
)
SLICES = st.slices(12)


def plan_with_rules(rules, end):
    return assemble(Origin(), Clock(COUNTERS, ["0"], epochs=None, end=end), rules, {})


def steps_per_tick(order):
    """Each rule has a label of its own, so that a step shows which rule made it."""
    return 100 * (order + 1)


def timeline_by_sorting(specs, end):
    firings = []
    for order, spec in enumerate(specs):
        for rank, tick in enumerate(spec.ticks, 1):
            if tick <= end:
                firings.append((tick, order, rank))

    timeline = []
    for tick, order, rank in sorted(firings):
        spec = specs[order]
        step = steps_per_tick(order) * tick
        if spec.counts_itself:
            step += rank
        earlier = [event for event in timeline if event.name == spec.name]
        timeline.append(sc.Event(name=spec.name, at=tick, step=step, index=len(earlier)))
    return timeline


@given(st.lists(RULE_SPECS, min_size=1, max_size=5), st.integers(0, 12))
def test_rules_merge_by_tick_and_then_by_their_order(specs, end):
    rules = []
    for order, spec in enumerate(specs):
        label = each_tick(steps_per_tick(order))
        rules.append(Rule(spec.name, Listed(spec.ticks), label, counts_itself=spec.counts_itself))
    plan = plan_with_rules(rules, end)
    timeline = timeline_by_sorting(specs, end)

    assert list(plan.timeline()) == timeline
    for index, event in enumerate(timeline):
        assert list(plan.timeline(event)) == timeline[index + 1 :]
    for name, events in plan.events.items():
        expected = [event for event in timeline if event.name == name]
        assert list(events) == expected
        assert list(events[:]) == expected
        assert [events[index] for index in range(len(events))] == expected
        columns = events.columns()
        for field in ("name", "at", "step", "index"):
            assert columns[field].tolist() == [getattr(event, field) for event in expected]


def test_a_plan_that_knows_nothing_before_its_start():
    global_step = total([only(0, 7), Stride(1, first=11)])
    counters = {**COUNTERS, "updates": Stride(5), "steps": global_step}
    clock = Clock(counters, ["0"], epochs=None, end=23, first=10)
    plan = assemble(Origin(), clock, [], {}, start=10)

    for start in ("7 steps", "10 batches", "20 samples"):
        assert plan.at(start) == plan.start
    assert plan.at("8 steps").batches == 15
    assert plan.at("42 samples").batches == 23, "the last window never closes"

    before_start = r"before its start at Position\(batches=10.*its start or later"
    for too_early in ("6 steps", "9 batches"):
        with pytest.raises(sc.ConfigError, match=before_start):
            plan.at(too_early)
    with pytest.raises(sc.ConfigError, match=r"after its end at Position\(batches=23.*'100%'"):
        plan.at(attrs.evolve(plan.end, batches=24))


# Events as a sequence


@pytest.fixture(scope="module")
def plan():
    """1,221 updates in 3 epochs of 1,626 batches."""
    batch = sc.Batch(4, replicas=8, accumulation=4)
    events = {"log": "10 updates", "checkpoint": sc.times(10)}
    return simple_plan(52_002, batch, "3 epochs", events=events)


@pytest.fixture(scope="module")
def saves(plan):
    return plan.events["checkpoint"]


def test_events_are_indexed_like_a_list(saves):
    assert saves[np.int64(1)] == saves[1]
    assert saves[-9] == saves[1]
    assert saves.index(saves[4]) == 4
    assert list(reversed(saves)) == list(saves)[::-1]
    assert list(saves[::-1]) == list(saves)[::-1]
    for outside in (10, -11):
        with pytest.raises(IndexError, match="there are 10 'checkpoint' events"):
            saves[outside]


def test_only_its_own_events_are_in_a_sequence(plan, saves):
    assert saves[0] in saves[:1]
    assert saves[3] in saves[1::2]
    assert saves[2] not in saves[1::2]
    assert plan.events["log"][0] not in saves


def test_a_slice_is_searched_by_time_in_either_direction(plan, saves):
    forwards = saves[2:8:2]
    assert forwards.count_up_to("700 updates") == 2
    assert forwards.next_after("700 updates") == saves[6]
    backwards = saves[7:1:-2]
    assert backwards.count_up_to("700 updates") == 1
    assert backwards.next_after("700 updates") == saves[5]
    assert saves.next_after(plan.end) is None


def test_an_empty_slice(saves):
    assert not saves[3:3]
    assert saves[3:3].to_numpy().tolist() == []


def test_epochs_come_as_fractions(plan, saves):
    expected = [plan.at(save).batches / 1626 for save in saves]
    assert saves.to_numpy("epochs") == pytest.approx(expected)


def test_an_unknown_name_suggests_the_nearest(plan):
    with pytest.raises(KeyError, match="did you mean 'checkpoint'"):
        plan.events["checkpoints"]


def test_four_events_are_printed_and_five_are_shortened(plan, saves):
    updates = plan.events["optimizer/model"]
    assert str(updates[:4]) == "1, 2, 3, 4 (4)"
    assert str(updates[:5]) == "1, 2 … 5 (5)"
    assert repr(saves[:2]) == "<'checkpoint' events at steps 123, 245 (2)>"


def test_a_slice_longer_than_one_chunk_is_iterated_whole():
    updates = simple_plan(None, length="9000 updates").events["optimizer/model"]
    assert steps(updates[1:]) == list(range(2, 9001))
    assert list(updates[:]) == list(updates)


def test_an_array_may_have_the_most_elements_and_no_more(monkeypatch):
    monkeypatch.setattr("stepcalc.planning.arrays.MAX_ELEMENTS", 10)
    updates = simple_plan(None, length="11 updates").events["optimizer/model"]
    assert len(updates[:10].to_numpy()) == 10
    with pytest.raises(sc.ConfigError, match="11 elements"):
        updates.to_numpy()


# Events as a value


def assert_equal_values(first, second):
    assert first == second
    assert second == first
    assert hash(first) == hash(second)


def logs_of_rules(*rules, end=LONG):
    return plan_with_rules(rules, end).events["log"]


def log_rule(ticks=ALL, label=ALL, **more):
    return Rule("log", ticks, label, **more)


@given(first=SLICES, second=SLICES, interval=st.integers(1, 2))
def test_short_sequences_are_equal_exactly_when_their_lists_are(first, second, interval):
    left = logs_of_rules(log_rule(Listed(range(1, 13))))[first]
    right = logs_of_rules(log_rule(Stride(interval)), end=12)[second]
    assert (left == right) == (list(left) == list(right))
    if left == right:
        assert hash(left) == hash(right)


def test_events_are_not_equal_to_a_list_or_to_those_of_another_name():
    events = simple_plan(events={"log": "2 updates", "save": "2 updates"}).events
    assert events["log"] != events["save"]
    assert events["log"] != list(events["log"])


def long_run():
    events = {"log": sc.every("7 updates") | "1 epoch", "checkpoint": "1000 samples"}
    return simple_plan(1001, sc.Batch(2, accumulation=3), "1e9 epochs", events=events)


def long_changed_resume():
    return sc.resume(long_run(), "700 updates", batch=sc.Batch(5)).plan


def long_trainer_run():
    args = {"max_steps": LONG, "gradient_accumulation_steps": 3}
    return transformers.plan(args=args, dataset_size=1000)


def long_lightning_run():
    trainer = {"max_epochs": 10**9, "val_check_interval": 7, "check_val_every_n_epoch": None}
    return lightning.plan(trainer=trainer, dataloader={"dataset_size": 100}, val_dataloader={})


def run_too_irregular_to_count(length="1e15 updates"):
    cadence = sc.every("100003 updates") | "100019 updates" | "100043 updates"
    return simple_plan(None, length=length, events={"log": cadence})


@pytest.mark.parametrize(
    "build",
    [
        long_run,
        long_changed_resume,
        long_trainer_run,
        long_lightning_run,
        run_too_irregular_to_count,
    ],
)
def test_long_sequences_that_were_planned_alike_are_equal(build):
    assert build().events == build().events


def test_a_long_sequence_equals_its_copy_its_whole_slice_and_what_a_resume_leaves():
    plan = long_run()
    saves = plan.events["checkpoint"]
    assert_equal_values(saves, pickle.loads(pickle.dumps(saves)))
    assert_equal_values(saves, saves[:])
    assert_equal_values(saves[4:], sc.resume(plan, saves[3]).plan.events["checkpoint"])


def from_halfway(points):
    """Every tick for the first half of a long run, and then these points."""
    return splice([(0, ALL), (LONG // 2, points)])


@pytest.mark.parametrize(
    "other",
    [
        pytest.param(logs_of_rules(log_rule(), end=LONG + 1), id="one more"),
        pytest.param(logs_of_rules(log_rule())[:-1], id="one fewer"),
        pytest.param(logs_of_rules(log_rule(from_halfway(each_tick(2))))[:LONG], id="other ticks"),
        pytest.param(logs_of_rules(log_rule(label=from_halfway(Stride(2)))), id="other steps"),
        pytest.param(logs_of_rules(log_rule(), log_rule(only(LONG - 5)))[:LONG], id="other rules"),
    ],
)
def test_long_sequences_that_differ_only_late_are_not_equal(other):
    assert logs_of_rules(log_rule()) != other


def test_a_late_rule_that_counts_itself_makes_other_events():
    plain = logs_of_rules(log_rule(), log_rule(only(LONG)))
    counting = logs_of_rules(log_rule(), log_rule(only(LONG), counts_itself=True))
    assert plain != counting


def test_checkpoints_on_disk_differ_if_the_last_ones_do():
    plan = simple_plan(None, length=sc.updates(LONG), events={"checkpoint": "1 update"})
    earlier = sc.on_disk(plan, sc.updates(LONG - 2), last=1, forever="1000 updates")
    later = sc.on_disk(plan, sc.updates(LONG - 1), last=1, forever="1000 updates")
    assert len(earlier) == len(later)
    assert earlier != later


def test_events_too_irregular_to_count_differ_if_the_run_ends_elsewhere():
    longer = run_too_irregular_to_count(length="2e15 updates")
    assert run_too_irregular_to_count().events["log"] != longer.events["log"]
