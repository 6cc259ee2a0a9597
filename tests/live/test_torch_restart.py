"""The torch loop saved and loaded: training goes on as if it had never stopped."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import stepcalc as sc
from tests.live.torch_training import (
    Training,
    Waves,
    WaveStream,
    fewer_examples,
    single_replica_runs,
    small_plan,
)


def events_between_updates(plan):
    """The events at which no gradients are waiting: an update's last step, and those after it."""
    update_ticks = {plan.at(sc.updates(n)).batches for n in range(plan.end.updates + 1)}
    step_names = {f"optimizer/{name}" for name in plan.end.steps}
    found = []
    for event in plan.timeline():
        if event.name in step_names:  # so what came earlier at this tick was inside the update
            found = [earlier for earlier in found if earlier.at != event.at]
        if event.at in update_ticks:
            found.append(event)
    return found


@fewer_examples
@given(single_replica_runs(), st.data())
def test_a_restart_from_any_event_between_updates_changes_nothing(run, data):
    plan = sc.plan(run)
    checkpoints = events_between_updates(plan)
    assume(checkpoints)
    checkpoint = data.draw(st.sampled_from(checkpoints))
    whole = Training(plan, noise=0.3)
    state = whole.run_saving_at(checkpoint)

    # Saving straight after loading must lose nothing.
    state = Training(plan, seed=1).load(state).save()
    rest = Training(plan, noise=0.3, seed=2).load(state).run()
    done = whole.events.index(checkpoint) + 1
    assert rest.history == whole.history[done:]
    assert rest.weights == whole.weights


def test_a_stopped_loop_goes_on_or_is_saved():
    plan = small_plan()
    whole = Training(plan, noise=0.3).run()
    paused = Training(plan, noise=0.3)

    def stop_at_a_checkpoint(event):
        if event.name == "checkpoint":
            paused.loop.stop()

    state_at_start = paused.save()
    paused.run(stop_at_a_checkpoint)
    assert paused.events[-1] == plan.events["log"][1]
    state_at_stop = paused.save()
    assert paused.run().history == whole.history
    for state in (state_at_start, state_at_stop):
        assert Training(plan, noise=0.3, seed=1).load(state).run().weights == whole.weights


def run_with_rollback(training, loader, *, saved_at, loaded_at, **changes):
    """Run to the end, going back once from one event to the state of an earlier one."""
    states = []
    rollbacks = []

    def on_event(event):
        if event == saved_at:
            states.append(training.save())
        if event == loaded_at and not rollbacks:
            rollbacks.append(event)
            training.load(states[0], **changes)

    return training.run(on_event, loader)


@settings(max_examples=fewer_examples.max_examples // 2)
@given(single_replica_runs(), st.booleans(), st.data())
def test_a_rollback_from_any_later_event_ends_as_an_unbroken_run(run, is_stream, data):
    plan = sc.plan(run)
    checkpoints = events_between_updates(plan)
    assume(checkpoints)
    dataset = WaveStream(run.data.samples) if is_stream else Waves()
    whole = Training(plan, noise=0.3, shared_loss=False)
    whole.run(loader=whole.loop.loader(dataset))
    saved = whole.events.index(data.draw(st.sampled_from(checkpoints)))
    loaded = data.draw(st.integers(saved, len(whole.events) - 1))

    training = Training(plan, noise=0.3, shared_loss=False)
    loader = training.loop.loader(dataset)
    run_with_rollback(
        training, loader, saved_at=whole.events[saved], loaded_at=whole.events[loaded]
    )
    assert training.history == whole.history[: loaded + 1] + whole.history[saved + 1 :]
    assert training.weights == whole.weights


@pytest.mark.parametrize("dataset", [Waves(), WaveStream(22)], ids=["map", "stream"])
def test_a_rollback_takes_changes_and_restarts_the_workers(dataset):
    plan = small_plan()
    checkpoint = plan.events["checkpoint"][0]
    changes = {"lr": 0.01, "batch": sc.Batch(3), "length": "3 epochs"}
    training = Training(plan)
    loader = training.loop.loader(dataset, shuffle=False, num_workers=2, persistent_workers=True)
    spike = plan.events["log"][4]
    run_with_rollback(training, loader, saved_at=checkpoint, loaded_at=spike, **changes)

    restarted = Training(plan)
    loader = restarted.loop.loader(Waves(), shuffle=False)
    restarted.run(lambda event: event == checkpoint and restarted.loop.stop(), loader)
    restarted.load(restarted.save(), **changes)
    restarted.run(loader=restarted.loop.loader(Waves(), shuffle=False))
    assert training.weights == restarted.weights


@pytest.mark.parametrize("changes", [{}, {"lr": 0.01}])
def test_a_second_rollback_goes_further_back(changes):
    plan = small_plan()
    training = Training(plan)
    states = []
    rollbacks = [(1, changes), (0, {})]

    def on_event(event):
        if event.name == "checkpoint":
            states.append(training.save())
        if event == plan.events["log"][6] and rollbacks:
            index, rollback_changes = rollbacks.pop(0)
            training.load(states[index], **rollback_changes)

    training.run(on_event)
    expected = plan
    if changes:  # a change stays in force from where it was made
        expected = sc.plan(sc.resume(plan, plan.events["checkpoint"][1], **changes).plan.run)
    assert training.weights == Training(expected).run().weights


def test_a_rollback_with_a_loader_that_cannot_restart_needs_a_stop():
    plan = small_plan()
    training = Training(plan)
    start = training.save()
    with pytest.raises(sc.ConfigError, match="this loader cannot go back"):
        training.run(lambda event: training.load(start), iter(training.loop.loader(Waves())))

    def stop_and_load(event):
        training.loop.stop()
        training.load(start)

    training.run(stop_and_load, iter(training.loop.loader(Waves())))
    assert training.run().weights == Training(plan).run().weights


def test_loading_in_the_middle_of_a_step_is_refused():
    training = Training(small_plan(), before_step=lambda name: training.load(start))
    start = training.save()
    with pytest.raises(sc.ConfigError, match="call it from an event's handler"):
        training.run()


def test_a_group_added_in_a_handler_keeps_its_ratio_through_a_restart():
    plan = small_plan()

    def add_group(training, lr):
        group = {"params": torch.nn.Parameter(torch.ones(1)), "lr": lr}
        training.optimizers["model"].add_param_group(group)

    def add_group_and_stop(event):
        if event == plan.events["log"][2]:
            add_group(first, lr=plan.lr("3 updates") / 4)
            first.loop.stop()

    first = Training(plan)
    first.run(add_group_and_stop)
    restart = Training(plan)
    add_group(restart, lr=1.0)
    restart.load(first.save())
    for training in (first, restart):
        training.run(lambda event, loop=training.loop: loop.stop())
        lrs = [group["lr"] for group in training.optimizers["model"].param_groups]
        assert lrs == [plan.lrs()[4], plan.lrs()[4] / 4]


def test_the_state_keeps_its_format():
    plan = small_plan()
    checkpoint = plan.events["checkpoint"][0]
    state = Training(plan).run_saving_at(checkpoint)["loop"]
    assert list(state) == ["run", "done", "order", "ranks"]
    assert sc.loads(state["run"]) == plan.run
    assert sc.loads(state["done"]) == checkpoint
    assert state["order"] == "seed=0"
    assert [list(rank) for rank in state["ranks"]] == [["random", "losses"]]


@pytest.mark.parametrize(
    "changes",
    [
        {"length": "3 epochs"},
        {"batch": sc.Batch(5)},
        {"lr": sc.lr.linear(0.5)},
        {"length": "3 epochs", "events": {"checkpoint": "3 updates", "validation": sc.times(2)}},
    ],
)
def test_changes_apply_on_loading_and_outlast_the_next_restart(changes):
    plan = small_plan()
    checkpoint = plan.events["checkpoint"][0]
    rest = sc.resume(plan, checkpoint, **changes).plan
    first_state = Training(plan).run_saving_at(checkpoint)

    changed = Training(plan).load(first_state, **changes)
    second_state = changed.run_saving_at(rest.events["checkpoint"][0])
    assert changed.events == list(rest.timeline())
    assert changed.lrs["model"] == rest.lrs().tolist()

    # The restarted script may hold the resumed plan, or still the first one.
    assert Training(rest).load(first_state).run().weights == changed.weights
    assert Training(rest).load(second_state).run().weights == changed.weights
    assert Training(plan).load(second_state).run().weights == changed.weights


@pytest.mark.parametrize("is_script_edited", [False, True])
def test_a_finished_run_is_extended_with_new_events_and_restarts(is_script_edited):
    plan = small_plan(events={"checkpoint": sc.times(2)})
    final_state = Training(plan).run_saving_at(plan.events["checkpoint"][-1])
    changes = {"length": "4 epochs", "events": {"checkpoint": "3 updates", "log": "5 updates"}}
    plan_in_script = small_plan(**changes) if is_script_edited else plan

    longer = Training(plan_in_script).load(final_state, **changes)
    later_state = longer.run_saving_at(longer.loop.plan.events["checkpoint"][0])
    new_events = [event for event in longer.events if event.name in changes["events"]]
    assert [(event.name, event.step) for event in new_events] == [
        ("checkpoint", 9),
        ("log", 10),
        ("checkpoint", 12),
        ("checkpoint", 15),
        ("log", 15),
    ]

    restarts = [
        Training(plan_in_script).load(later_state, **changes),
        Training(plan).load(later_state),
    ]
    for restart in restarts:
        assert restart.run().weights == longer.weights
        assert restart.events == longer.events[-len(restart.events) :]


@pytest.mark.parametrize(
    ("order", "argument"), [({"seed": 7}, "seed=7"), ({"shuffle": False}, "shuffle=False")]
)
def test_a_restart_keeps_the_order_of_the_samples(order, argument):
    plan = small_plan()
    first = Training(plan)
    first.run(lambda event: first.loop.stop(), first.loop.loader(Waves(), **order))
    state = Training(plan).load(first.save()).save()

    restart = Training(plan).load(state)
    with pytest.raises(sc.ConfigError, match=rf"it has seed=0.*loader\(dataset, {argument}\)"):
        restart.run()
    first.run(loader=first.loop.loader(Waves(), **order))
    restart.run(loader=restart.loop.loader(Waves(), **order))
    assert restart.weights == first.weights

    state["loop"]["order"] = None  # an order that is not known agrees with any loader
    assert Training(plan).load(state).run().weights != first.weights


def test_loading_never_silently_undoes_an_edit():
    plan = small_plan()
    state = Training(plan).run_saving_at(plan.events["checkpoint"][1])

    longer = small_plan(length="3 epochs")
    with pytest.raises(sc.ConfigError, match="pass a new length as length="):
        Training(longer).load(state)
    assert Training(longer).load(state, length="3 epochs").loop.plan.end.epoch == 3

    repeating = small_plan(optimizers=[sc.Optimizer("model", lr=0.5, repeats=2)])
    with pytest.raises(sc.ConfigError, match="from a run with optimizers="):
        Training(repeating).load(state, lr=0.5)

    changed_earlier = sc.resume(plan, "1 update", lr=0.5).plan
    with pytest.raises(sc.ConfigError, match="has changes="):
        Training(changed_earlier).load(state)


def test_a_plan_of_device_calls_keeps_its_moved_events_through_a_restart():
    wanted = small_plan(length="16 updates", events={"checkpoint": "3 updates", "log": "5 updates"})
    plan = sc.device_calls(wanted, tolerance="1 update").plan
    checkpoint = plan.events["checkpoint"][0]
    state = Training(plan).run_saving_at(checkpoint)
    assert Training(plan).load(state).run().events == list(plan.timeline(checkpoint))


@pytest.mark.parametrize(
    ("changes", "event", "tick"),
    [
        ({"events": {"save": "2 batches"}}, "save", 2),
        ({"optimizers": [sc.Optimizer("a"), sc.Optimizer("b")]}, "optimizer/a", 3),
    ],
)
def test_saving_inside_an_update_is_refused(changes, event, tick):
    plan = small_plan(**changes)
    with pytest.raises(sc.ConfigError, match=f"at batch {tick} an update is under way"):
        Training(plan).run_saving_at(plan.events[event][0])


def test_saving_while_events_are_due_at_the_start_is_refused():
    with pytest.raises(sc.ConfigError, match="events are due before the first batch"):
        Training(small_plan(events={"log": sc.at("0%")})).save()


def test_a_state_of_something_else_is_refused():
    with pytest.raises(sc.ConfigError, match=r"what Loop\.state_dict returned"):
        Training(small_plan()).loop.load_state_dict({"model": {}})
