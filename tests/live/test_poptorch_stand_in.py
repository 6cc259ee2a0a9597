"""The stand-in for PopTorch loads, rejects and trains as PopTorch does."""

import json

import numpy as np
import poptorch
import pytest
import torch

from tests.helpers.paths import CASES
from tests.live.poptorch_training import Net, make_dataset, make_optimizer, weights


def recorded_loaders():
    """The cases in which the real `poptorch.DataLoader` gave batches."""
    lines = (CASES / "poptorch.jsonl").read_text().splitlines()
    cases = [json.loads(line) for line in lines]
    return [case for case in cases if "error" not in case["observed"]]


@pytest.mark.parametrize("case", recorded_loaders())
def test_it_loads_as_poptorch_was_recorded_to(case):
    config = case["config"]
    options = poptorch.Options()
    options.deviceIterations(config["device_iterations"])
    options.replicationFactor(config["replication_factor"])
    options.Training.gradientAccumulation(config["gradient_accumulation"])
    options.Distributed.configureProcessId(config["process_id"], config["num_processes"])
    loader = poptorch.DataLoader(
        options,
        range(config["dataset_size"]),
        batch_size=config["batch_size"],
        drop_last=config["drop_last"],
    )
    assert [len(batch) for batch in loader] == case["observed"]["batch_sizes"]


def test_it_rejects_what_poptorch_rejects():
    with pytest.raises(AssertionError):
        poptorch.Options().deviceIterations(np.int64(2))

    net = Net()
    dataset = make_dataset(8)
    options = poptorch.Options().deviceIterations(4)
    optimizer = make_optimizer(poptorch.optim.SGD, net)
    model = poptorch.trainingModel(net, options, optimizer)
    with pytest.raises(AttributeError, match="frozen"):
        options.Training.gradientAccumulation(2)
    with pytest.raises(poptorch.Error, match="not been compiled"):
        model.copyWeightsToHost()
    with pytest.raises(poptorch.Error, match="not been compiled"):
        _ = model.rng_state
    with pytest.raises(AssertionError, match="Invalid batch dimension"):
        model(*dataset[:6])

    loss = model(*dataset[:8])
    with pytest.raises(RuntimeError, match="does not require grad"):
        loss.backward()
    with pytest.raises(poptorch.Error, match="Shape mismatch"):
        model(*dataset[:4])
    with pytest.raises(RuntimeError, match="Only IPU optimizer states"):
        optimizer.load_state_dict(make_optimizer(torch.optim.SGD, net).state_dict())

    optimizer.param_groups[0]["weight_decay"] = 0.1
    with pytest.raises(poptorch.Error, match="compiled in as a constant"):
        model.setOptimizer(optimizer)


def test_a_learning_rate_that_was_not_passed_is_a_constant():
    net = Net()
    optimizer = poptorch.optim.AdamW(net.parameters())
    model = poptorch.trainingModel(net, poptorch.Options(), optimizer)
    model(*make_dataset(4).tensors)
    optimizer.param_groups[0]["lr"] = 0.1
    with pytest.raises(poptorch.Error, match="compiled in as a constant"):
        model.setOptimizer(optimizer)


def test_it_keeps_the_device_apart_from_the_host():
    net = Net()
    initial_weights = weights(net)
    inputs = make_dataset(4).tensors
    optimizer = torch.optim.SGD(net.parameters(), lr=0.0)
    model = poptorch.trainingModel(net, poptorch.Options(), optimizer)

    # The device learns of a new learning rate only from setOptimizer.
    optimizer.param_groups[0]["lr"] = 0.1
    assert model(*inputs) == model(*inputs)
    model.setOptimizer(optimizer)
    assert model(*inputs) != model(*inputs)

    assert torch.equal(weights(net), initial_weights)
    model.copyWeightsToHost()
    assert not torch.equal(weights(net), initial_weights)
