"""The PopTorch adapter, on a stand-in that trains on the CPU, compared with a plain torch loop."""

import itertools

import attrs
import poptorch
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.optim.swa_utils import AveragedModel

import stepcalc as sc
from stepcalc.adapters.poptorch import Loop, batch_of, options_for
from stepcalc.adapters.torch import PlanSampler
from tests.live.poptorch_training import LR_RATIOS, Net, make_dataset, make_optimizer, weights
from tests.live.torch_training import through_a_file

RUN = sc.Run(
    data=sc.Data(40, last_batch="drop", leftover="carry"),
    batch=sc.Batch(2, replicas=2, accumulation=3),
    length="12 updates",
    optimizers=[sc.Optimizer("model", lr=sc.lr.cosine(0.1))],
    events={"checkpoint": sc.at("0 updates") | sc.times(3), "log": "5 updates"},
)
DATASET = make_dataset(40)


def make_calls(**changes):
    """The device calls of RUN, with these fields changed."""
    plan = sc.plan(attrs.evolve(RUN, **changes))
    return sc.device_calls(plan, tolerance="1 update", short_last=False)


def make_loop(calls, net=None, *, optimizer=None, options=None, averaged=None):
    net = net or Net()
    optimizer = optimizer or make_optimizer(poptorch.optim.SGD, net)
    model = poptorch.trainingModel(net, options_for(calls, options), optimizer)
    return Loop(calls, model, optimizer, averaged=averaged)


def plain_training(calls, dataset, seed):
    """The weights after each update, if it is one large batch at its call's learning rate."""
    plan = calls.plan
    batch = plan.run.batch
    lrs = plan.lrs()
    samplers = [PlanSampler(plan, rank, seed) for rank in range(batch.replicas)]
    micro_batches = itertools.chain.from_iterable(zip(*samplers))

    net = Net()
    optimizer = make_optimizer(torch.optim.SGD, net)
    history = [weights(net)]
    for update in range(plan.end.updates):
        window = itertools.islice(micro_batches, batch.accumulation * batch.replicas)
        indices = list(itertools.chain(*window))
        first_in_call = update - update % calls.updates_per_call
        for group, ratio in zip(optimizer.param_groups, LR_RATIOS):
            group["lr"] = ratio * lrs[first_in_call]
        optimizer.zero_grad()
        net(*dataset[indices]).backward()
        optimizer.step()
        history.append(weights(net))
    return history


one_to_three = st.integers(1, 3)


@settings(max_examples=25)
@given(
    batch=st.builds(sc.Batch, one_to_three, replicas=one_to_three, accumulation=one_to_three),
    data=st.builds(
        sc.Data,
        st.integers(27, 50),
        last_batch=st.sampled_from(["drop", "fill"]),
        leftover=st.sampled_from(["drop", "carry"]),
    ),
    length=st.sampled_from([12, 0, 7, 20]),
    logs=st.integers(1, 6),
)
def test_training_matches_large_batches_at_every_event(batch, data, length, logs):
    events = {**RUN.events, "log": sc.times(logs)}
    calls = make_calls(batch=batch, data=data, length=sc.updates(length), events=events)
    dataset = make_dataset(data.samples)
    history = plain_training(calls, dataset, seed=3)
    net = Net()
    loop = make_loop(calls, net)
    fired = []

    def compare_weights(event):
        fired.append(event)
        assert loop.position == calls.plan.at(event)
        torch.testing.assert_close(weights(net), history[event.step])

    loader = loop.loader(dataset, seed=3)
    assert len(loader) == calls.count
    loop.run(loader, {"checkpoint": compare_weights, "log": fired.append})
    assert fired == [event for event in calls.plan.timeline() if event.name in events]
    torch.testing.assert_close(weights(net), history[-1])


def train_saving_at_each_event(calls, state=None):
    """Train with dropout, from a saved state if any. Return the weights, and states by event."""
    net = Net(dropout=0.5)
    optimizer = make_optimizer(poptorch.optim.SGD, net)
    loop = make_loop(calls, net, optimizer=optimizer)
    # The loop is saved first, because that copies the weights to the host.
    parts = {"loop": loop, "net": net, "optimizer": optimizer}
    if state:
        for name, part in parts.items():
            part.load_state_dict(state[name])
    states = {}

    def save(event):
        states[event] = through_a_file({name: part.state_dict() for name, part in parts.items()})

    loop.run(loop.loader(DATASET), {"checkpoint": save, "log": save})
    return weights(net), states


def test_a_restart_from_any_event_ends_with_the_same_bits():
    calls = make_calls()
    assert calls.moved
    final_weights, states = train_saving_at_each_event(calls)
    events = list(states)
    assert events == [event for event in calls.plan.timeline() if event.name in RUN.events]
    for done, state in enumerate(states.values(), 1):
        assert list(state["loop"]) == ["run", "updates_per_call", "done", "order", "random"]
        restarted_weights, later_states = train_saving_at_each_event(calls, state)
        assert torch.equal(restarted_weights, final_weights)
        assert list(later_states) == events[done:]


class SampleStream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return (DATASET[index] for index in range(len(DATASET)))


@pytest.mark.parametrize("dataset", [DATASET, SampleStream()], ids=["map", "stream"])
def test_a_rollback_in_a_handler_ends_as_an_unbroken_run(dataset):
    calls = make_calls(events={"checkpoint": "4 updates", "log": "2 updates"})

    def train(spikes):
        net = Net(dropout=0.5)
        optimizer = make_optimizer(poptorch.optim.SGD, net)
        loop = make_loop(calls, net, optimizer=optimizer)
        parts = {"loop": loop, "net": net, "optimizer": optimizer}
        saved = {}
        logged = []

        def save(event):
            saved.update(through_a_file({name: part.state_dict() for name, part in parts.items()}))

        def log(event):
            logged.append(event.step)
            if len(logged) in spikes:
                for name, part in parts.items():
                    part.load_state_dict(saved[name])

        loop.run(loop.loader(dataset), {"checkpoint": save, "log": log})
        return weights(net).tolist(), logged

    unbroken_weights, _ = train(spikes=[])
    assert train(spikes=[3]) == (unbroken_weights, [2, 4, 6, 4, 6, 8, 10, 12])


def test_a_rollback_that_cannot_be_followed_is_refused():
    calls = make_calls(events={"log": "2 updates"})
    loop = make_loop(calls)
    before_compiling = loop.state_dict()
    with pytest.raises(sc.ConfigError, match="before the model was compiled"):
        loop.run(loop.loader(DATASET), {"log": lambda _: loop.load_state_dict(before_compiling)})
    batches = list(loop.loader(DATASET))
    with pytest.raises(sc.ConfigError, match="this loader cannot go back"):
        loop.run(batches, {"log": lambda _: loop.load_state_dict(loop.state_dict())})
    with pytest.raises(sc.ConfigError, match="the length of the whole run"):
        loop.run(batches)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_gives_each_process_what_an_unshuffled_dataset_does(workers, caplog):
    options = poptorch.Options()
    options.Distributed.configureProcessId(1, 2)
    loop = make_loop(make_calls(batch=sc.Batch(3, replicas=4)), options=options)
    streamed = list(loop.loader(SampleStream(), num_workers=workers))
    torch.testing.assert_close(streamed, list(loop.loader(DATASET, shuffle=False)))
    assert not caplog.records


def test_a_constant_learning_rate_is_made_variable(caplog):
    calls = make_calls()
    net = Net()
    optimizer = poptorch.optim.AdamW(net.parameters())
    model = poptorch.trainingModel(net, options_for(calls), optimizer)
    loop = Loop(calls, model, optimizer)
    model.compile(*DATASET[:36])
    loop.run(loop.loader(DATASET))
    assert optimizer.param_groups[0]["lr"] == calls.plan.lrs()[-calls.updates_per_call]
    assert not caplog.records


def test_a_learning_rate_that_is_compiled_in_must_be_the_plans():
    net = Net()
    optimizer = poptorch.optim.AdamW(net.parameters())
    model = poptorch.trainingModel(net, options_for(make_calls()), optimizer)
    model.compile(*DATASET[:36])
    with pytest.raises(sc.ConfigError, match="build the optimizer with lr="):
        Loop(make_calls(), model, optimizer)

    loop = Loop(make_calls(optimizers=[sc.Optimizer("model", lr=0.001)]), model, optimizer)
    loop.run(loop.loader(DATASET))
    assert loop.position == loop.plan.end


def test_a_stopped_loop_goes_on_where_it_was():
    calls = make_calls()
    net = Net()
    loop = make_loop(calls, net)
    first_loader = loop.loader(DATASET)
    loop.run(first_loader, {"log": lambda event: loop.stop()})
    assert loop.position == calls.plan.at(calls.plan.events["log"][0])

    with pytest.raises(sc.ConfigError, match="another plan or start"):
        loop.run(first_loader)
    loop.run({"x": x, "y": y} for x, y in loop.loader(DATASET))
    torch.testing.assert_close(weights(net), plain_training(calls, DATASET, seed=0)[-1])


def test_a_restart_keeps_the_seed_and_a_handler_the_mode():
    net = Net()
    loop = make_loop(make_calls(), net)
    handlers = {"checkpoint": lambda event: net.eval(), "log": lambda event: loop.stop()}
    loop.run(loop.loader(DATASET, seed=7), handlers)
    assert net.training

    restart = make_loop(make_calls())
    restart.load_state_dict(loop.state_dict())
    with pytest.raises(sc.ConfigError, match="so far had seed=7"):
        restart.run(restart.loader(DATASET))


def test_swa_averages_the_weights_of_its_events():
    swa = sc.SWA("4 updates", 0.01, anneal="4 updates", every="4 updates", batch_norm=True)
    calls = make_calls(optimizers=[sc.Optimizer("model", lr=0.1, swa=swa)], events={})
    net = Net()
    averaged = AveragedModel(net)
    loop = make_loop(calls, net, averaged=averaged)
    with pytest.raises(sc.ConfigError, match="swa_batch_norm"):
        loop.run([])

    batch_norm_events = []
    loop.run(loop.loader(DATASET), {"swa_batch_norm": batch_norm_events.append})
    history = plain_training(calls, DATASET, seed=0)
    torch.testing.assert_close(weights(averaged), (history[8] + history[12]) / 2)
    assert [event.step for event in batch_norm_events] == [12]


@pytest.mark.parametrize("name", ["my_scheduler_probe", "swap", "log_weights"])
def test_an_event_that_only_sounds_special_gets_its_handler_and_the_weights(name):
    calls = make_calls(events={name: "4 updates"})
    net = Net()
    loop = make_loop(calls, net)
    seen = []
    loop.run(loop.loader(DATASET), {name: lambda event: seen.append(weights(net))})
    torch.testing.assert_close(seen, plain_training(calls, DATASET, seed=0)[4::4])


def test_processes_share_each_call_between_them():
    calls = make_calls(batch=sc.Batch(2, replicas=4))

    def indices_by_update(process, processes):
        options = poptorch.Options()
        options.Distributed.configureProcessId(process, processes)
        assert batch_of(options_for(calls, options), 2) == calls.plan.run.batch
        loader = make_loop(calls, options=options).loader(range(40))
        return torch.cat(list(loader)).reshape(calls.plan.end.updates, -1)

    halves = [indices_by_update(process, processes=2) for process in range(2)]
    assert torch.equal(torch.cat(halves, dim=1), indices_by_update(0, processes=1))
    with pytest.raises(sc.ConfigError, match="do not divide among 3 processes"):
        indices_by_update(0, processes=3)
    with pytest.raises(sc.ConfigError, match="process id 2"):
        indices_by_update(2, processes=2)


def test_options_in_use_are_copied_and_keep_their_other_settings():
    original = poptorch.Options().randomSeed(5)
    poptorch.DataLoader(original, range(4))  # this freezes them
    options = options_for(make_calls(), original)
    assert options.random_seed == 5
    assert options.device_iterations == 3
    assert original.device_iterations == 1


def test_replicas_that_share_their_input_are_refused():
    with pytest.raises(sc.NotModelled, match="inputReplicaGrouping"):
        batch_of(poptorch.Options().inputReplicaGrouping(2, None), 1)


@pytest.mark.parametrize(
    ("changes", "fix"),
    [
        ({"data": sc.Data(42, leftover="carry")}, "last_batch='drop'"),
        ({"data": sc.Data(40)}, "leftover='carry'"),
        ({"length": "1 epoch"}, "length in updates"),
        ({"batch": {"0 updates": sc.Batch(2), "6 updates": sc.Batch(4)}}, "length='6 batches'"),
        ({"optimizers": [sc.Optimizer("a"), sc.Optimizer("b")]}, "one Optimizer"),
        ({"optimizers": [sc.Optimizer("a", every="2 updates", repeats=2)]}, "one Optimizer"),
        ({"optimizers": [sc.Optimizer("a", every="2 updates")]}, "one Optimizer"),
    ],
)
def test_calls_of_another_shape_are_refused_with_the_setting_that_avoids_them(changes, fix):
    with pytest.raises(sc.ConfigError, match=fix):
        options_for(make_calls(**changes))


def test_a_short_last_call_is_refused():
    plan = sc.plan(attrs.evolve(RUN, events={"log": "5 updates"}))
    with pytest.raises(sc.ConfigError, match="short_last=False"):
        options_for(sc.device_calls(plan))


def test_each_phase_runs_as_a_program_of_its_own():
    plan = sc.plan(attrs.evolve(RUN, length="6 updates"))
    rest = sc.resume(plan, plan.end, batch=sc.Batch(4), length="12 updates").plan
    loop = make_loop(sc.device_calls(rest, short_last=False))
    indices = torch.cat(list(loop.loader(range(40))))
    assert indices.tolist() == list(itertools.chain(*PlanSampler(rest)))


def raises(message):
    return pytest.raises(sc.ConfigError, match=message)


def test_mistakes_in_building_a_loop_are_clear_errors():
    calls = make_calls()
    net = Net()
    optimizer = make_optimizer(poptorch.optim.SGD, net)
    with raises("not a DeviceCalls"):
        options_for(calls.plan)
    with raises("trainingModel"):
        Loop(calls, net, optimizer)
    with raises("options_for"):
        Loop(calls, poptorch.trainingModel(net, poptorch.Options(), optimizer), optimizer)
    with raises("only then"):
        make_loop(calls, net, averaged=AveragedModel(net))


def test_mistakes_in_running_a_loop_are_clear_errors():
    loop = make_loop(make_calls())
    with raises("dataset has 39"):
        loop.loader(make_dataset(39))
    with raises("the plan decides that"):
        loop.loader(DATASET, batch_size=2)
    with raises("did you mean 'log'"):
        loop.run([], {"logs": print})
    with raises("inside calls"):
        loop.run([], {"epoch_end": print})
    with raises("takes 36 samples"):
        loop.run([DATASET[:18]])
    with raises("ran out after update 3"):
        loop.run([DATASET[:36]])


def test_mistakes_in_saving_and_loading_are_clear_errors():
    loop = make_loop(make_calls())
    calls_without_events = make_calls(events={})
    state = make_loop(calls_without_events).state_dict()
    with raises("before the first batch"):
        loop.state_dict()
    with raises("pass what"):
        loop.load_state_dict({})
    with raises("another run"):
        loop.load_state_dict(state)
    with raises("other calls"):
        make_loop(sc.device_calls(calls_without_events.plan, most=2)).load_state_dict(state)
