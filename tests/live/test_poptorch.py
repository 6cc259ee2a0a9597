"""The PopTorch adapter, on a strict stand-in that trains on the CPU, against a plain torch loop."""

import copy
import io

import attrs
import numpy as np
import poptorch
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import TensorDataset

import stepcalc as sc
from stepcalc.adapters.poptorch import Loop, batch_of, options_for
from stepcalc.adapters.torch import PlanSampler
from tests.frameworks.graphcore.test_steps import recorded


class Net(torch.nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(3, 4), torch.nn.Dropout(dropout), torch.nn.Linear(4, 1)
        )
        self.double()

    def forward(self, x, y):
        return poptorch.identity_loss((self.layers(x)[:, 0] - y) ** 2, "mean")


def dataset(samples):
    x = torch.rand(samples, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(1))
    return TensorDataset(x, x.sum(1))


def weights(net):
    return torch.cat([each.detach().flatten() for each in net.parameters()])


def sgd(kind, net):
    groups = [
        {"params": net.layers[0].parameters()},
        {"params": net.layers[2].parameters(), "lr": 0.5},
    ]
    return kind(groups, lr=1.0, momentum=0.5)


def loop_of(calls, net, options=None, **kwargs):
    optimizer = sgd(poptorch.optim.SGD, net)
    model = poptorch.trainingModel(net, options_for(calls, options), optimizer)
    return Loop(calls, model, optimizer, **kwargs), optimizer


RUN = sc.Run(
    data=sc.Data(40, last_batch="drop", leftover="carry"),
    batch=sc.Batch(2, replicas=2, accumulation=3),
    length="12 updates",
    optimizers=[sc.Optimizer("model", lr=sc.lr.cosine(0.1))],
    events={"checkpoint": sc.at("0 updates") | sc.times(3), "log": "5 updates"},
)


def calls_of(**changes):
    return sc.device_calls(
        sc.plan(attrs.evolve(RUN, **changes)), tolerance="1 update", short_last=False
    )


def plain_training(calls, data, seed):
    """The weights after each update, when each is one large batch at the rate of its call's first."""
    net, plan = Net(), calls.plan
    optimizer, history, rates = sgd(torch.optim.SGD, net), [weights(net)], plan.lrs()
    batches = zip(*(PlanSampler(plan, rank, seed) for rank in range(plan.run.batch.replicas)))
    for update in range(plan.end.updates):
        chosen = [
            i for _ in range(plan.run.batch.accumulation) for part in next(batches) for i in part
        ]
        for group, ratio in zip(optimizer.param_groups, (1, 0.5)):
            group["lr"] = ratio * rates[update - update % calls.updates_per_call]
        optimizer.zero_grad()
        net(*data[chosen]).backward()
        optimizer.step()
        history.append(weights(net))
    return history


@settings(max_examples=25)
@given(
    batch=st.builds(
        sc.Batch, st.integers(1, 3), replicas=st.integers(1, 3), accumulation=st.integers(1, 3)
    ),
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
    events = {"checkpoint": RUN.events["checkpoint"], "log": sc.times(logs)}
    calls, net = calls_of(batch=batch, data=data, length=sc.updates(length), events=events), Net()
    loop, seen = loop_of(calls, net)[0], []
    history = plain_training(calls, dataset(data.samples), seed=3)

    def save(event):
        seen.append(event)
        assert loop.position == calls.plan.at(event)
        torch.testing.assert_close(weights(net), history[event.step])

    loader = loop.loader(dataset(data.samples), seed=3)
    assert len(loader) == calls.count
    loop.run(loader, {"checkpoint": save, "log": seen.append})
    assert seen == [event for event in calls.plan.timeline() if event.name in events]
    torch.testing.assert_close(weights(net), history[-1])


def test_a_restart_from_any_event_ends_with_the_same_bits():
    calls, data = calls_of(), dataset(40)
    assert calls.moved

    def train(file=None):
        net, files, seen = Net(dropout=0.5), [], []
        loop, optimizer = loop_of(calls, net)
        if file:
            for part, state in zip(
                (net, optimizer, loop), torch.load(io.BytesIO(file), weights_only=True)
            ):
                part.load_state_dict(state)

        def save(event):
            place, buffer = loop.state_dict(), io.BytesIO()
            torch.save([net.state_dict(), optimizer.state_dict(), place], buffer)
            files.append(buffer.getvalue())
            seen.append(event)

        loop.run(loop.loader(data), {"checkpoint": save, "log": save})
        return weights(net), files, seen

    final, files, events = train()
    for done, file in enumerate(files, 1):
        again, _, rest = train(file)
        assert torch.equal(again, final)
        assert rest == events[done:]


def test_a_stopped_loop_goes_on_where_it_was():
    calls, net, data = calls_of(), Net(), dataset(40)
    loop = loop_of(calls, net)[0]
    stale = loop.loader(data)
    loop.run(stale, {"log": lambda event: loop.stop()})
    assert loop.position == calls.plan.at(calls.plan.events["log"][0])
    with pytest.raises(sc.ConfigError, match="another plan or start"):
        loop.run(stale)
    loop.run({"x": x, "y": y} for x, y in loop.loader(data))
    torch.testing.assert_close(weights(net), plain_training(calls, data, seed=0)[-1])


def test_a_restart_keeps_the_seed_and_a_handler_the_mode():
    net, data = Net(), dataset(40)
    loop, again = loop_of(calls_of(), net)[0], loop_of(calls_of(), Net())[0]
    loop.run(
        loop.loader(data, seed=7),
        {"checkpoint": lambda event: net.eval(), "log": lambda event: loop.stop()},
    )
    assert net.training
    again.load_state_dict(loop.state_dict())
    with pytest.raises(sc.ConfigError, match="so far had seed=7"):
        again.run(again.loader(data))


def test_swa_averages_the_weights_of_its_events():
    swa = sc.SWA("4 updates", 0.01, anneal="4 updates", every="4 updates", batch_norm=True)
    calls, net = calls_of(optimizers=[sc.Optimizer("model", lr=0.1, swa=swa)], events={}), Net()
    averaged, closing = AveragedModel(net), []
    loop = loop_of(calls, net, averaged=averaged)[0]
    with pytest.raises(sc.ConfigError, match="swa_batch_norm"):
        loop.run([])
    loop.run(loop.loader(dataset(40)), {"swa_batch_norm": closing.append})
    history = plain_training(calls, dataset(40), seed=0)
    torch.testing.assert_close(weights(averaged), (history[8] + history[12]) / 2)
    assert [event.step for event in closing] == [12]


def test_processes_share_each_call_between_them():
    calls = calls_of(batch=sc.Batch(2, replicas=4))

    def fed(process, processes):
        options = poptorch.Options()
        options.Distributed.configureProcessId(process, processes)
        assert batch_of(options_for(calls, options), 2) == calls.plan.run.batch
        loader = loop_of(calls, Net(), options)[0].loader(range(40))
        return torch.cat(list(loader)).reshape(12, -1)

    assert torch.equal(torch.cat([fed(0, 2), fed(1, 2)], dim=1), fed(0, 1))
    with pytest.raises(sc.ConfigError, match="do not divide among 3 processes"):
        fed(0, 3)
    with pytest.raises(sc.ConfigError, match="process id 2"):
        fed(2, 2)


def test_options_in_use_are_copied_and_keep_their_other_settings():
    base = poptorch.Options().randomSeed(5)
    poptorch.DataLoader(base, range(4))
    options = options_for(calls_of(), base)
    assert (options.random_seed, options.device_iterations, base.device_iterations) == (5, 3, 1)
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
        options_for(calls_of(**changes))


def test_a_short_last_call_is_refused():
    with pytest.raises(sc.ConfigError, match="short_last=False"):
        options_for(sc.device_calls(sc.plan(attrs.evolve(RUN, events={"log": "5 updates"}))))


def test_each_phase_runs_as_a_program_of_its_own():
    plan = sc.plan(attrs.evolve(RUN, length="6 updates"))
    rest = sc.resume(plan, plan.end, batch=sc.Batch(4), length="12 updates").plan
    loop = loop_of(sc.device_calls(rest, short_last=False), Net())[0]
    assert torch.cat(list(loop.loader(range(40)))).tolist() == [
        i for batch in PlanSampler(rest) for i in batch
    ]


def test_misuse_is_a_clear_error():
    calls, net = calls_of(), Net()
    loop, optimizer = loop_of(calls, net)
    x, y = dataset(40).tensors
    saved = loop_of(calls_of(events={}), net)[0].state_dict()
    smaller = loop_of(sc.device_calls(calls_of(events={}).plan, most=2), net)[0]
    for message, misuse in {
        "not a DeviceCalls": lambda: options_for(calls.plan),
        "trainingModel": lambda: Loop(calls, net, optimizer),
        "options_for": lambda: Loop(
            calls, poptorch.trainingModel(net, poptorch.Options(), optimizer), optimizer
        ),
        "only then": lambda: loop_of(calls, net, averaged=AveragedModel(net)),
        "dataset has 39": lambda: loop.loader(dataset(39)),
        "the plan decides that": lambda: loop.loader(dataset(40), batch_size=2),
        "before the first batch": loop.state_dict,
        "pass what": lambda: loop.load_state_dict({}),
        "another run": lambda: loop.load_state_dict(saved),
        "other calls": lambda: smaller.load_state_dict(saved),
        "did you mean 'log'": lambda: loop.run([], {"logs": print}),
        "inside calls": lambda: loop.run([], {"epoch_end": print}),
        "takes 36 samples": lambda: loop.run([(x[:18], y[:18])]),
        "ran out after update 3": lambda: loop.run([(x[:36], y[:36])]),
    }.items():
        with pytest.raises(sc.ConfigError, match=message):
            misuse()


def rejects(error, function, *arguments):
    try:
        function(*arguments)
    except error:
        return True
    return False


class TestTheStandIn:
    @pytest.mark.parametrize(
        "case", [each for each in recorded("poptorch") if "error" not in each["observed"]]
    )
    def test_loads_as_poptorch_was_recorded_to(self, case):
        config = case["config"]
        options = poptorch.Options().deviceIterations(config["device_iterations"])
        options.replicationFactor(config["replication_factor"])
        options.Training.gradientAccumulation(config["gradient_accumulation"])
        options.Distributed.configureProcessId(config["process_id"], config["num_processes"])
        loader = poptorch.DataLoader(
            options, range(config["dataset_size"]), config["batch_size"], config["drop_last"]
        )
        assert [len(batch) for batch in loader] == case["observed"]["batch_sizes"]

    def test_rejects_what_poptorch_rejects(self):
        net, options = Net(), poptorch.Options().deviceIterations(4)
        optimizer = sgd(poptorch.optim.SGD, net)
        model, data = poptorch.trainingModel(net, options, optimizer), dataset(8)
        assert rejects(AssertionError, poptorch.Options().deviceIterations, np.int64(2))
        assert rejects(AttributeError, options.Training.gradientAccumulation, 2)
        assert rejects(poptorch.Error, model.copyWeightsToHost)
        assert rejects(poptorch.Error, getattr, model, "rng_state")
        assert rejects(AssertionError, model, *data[:6])
        assert rejects(RuntimeError, model(*data[:8]).backward)
        assert rejects(poptorch.Error, model, *data[:4])
        assert rejects(
            RuntimeError, optimizer.load_state_dict, sgd(torch.optim.SGD, net).state_dict()
        )
        optimizer.param_groups[0]["weight_decay"] = 0.1
        assert rejects(poptorch.Error, model.setOptimizer, optimizer)

    def test_keeps_the_device_apart_from_the_host(self):
        net, data = Net(), dataset(4)
        optimizer, first = torch.optim.SGD(net.parameters(), lr=0.0), copy.deepcopy(net)
        model = poptorch.trainingModel(net, poptorch.Options(), optimizer)
        optimizer.param_groups[0]["lr"] = 0.1
        assert model(*data[:]) == model(*data[:])
        model.setOptimizer(optimizer)
        assert model(*data[:]) != model(*data[:])
        assert torch.equal(weights(net), weights(first))
        model.copyWeightsToHost()
        assert not torch.equal(weights(net), weights(first))
