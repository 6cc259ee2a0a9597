"""What two ranks try together in test_torch_processes.py. Each check returns plain values."""

import functools
import random
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import IterableDataset

import stepcalc as sc
from stepcalc.adapters.torch import Loop, PlanLR
from stepcalc.adapters.torch.distributed import get_rank, get_world_size
from tests.live.torch_training import Waves, small_plan, through_a_file


class ShuffledIds(IterableDataset):
    """An endless stream of ids, shuffled in blocks with Python's global generator."""

    def __init__(self, first=0):
        self.first = first

    def __iter__(self):
        for start in range(self.first, 10**9, 10):
            yield from random.sample(range(start, start + 10), 10)


def build_model():
    torch.manual_seed(0)
    model = nn.Linear(2, 1).double()
    random.seed(get_rank())
    return model


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=1.0)


def replicated_plan():
    """Updates of 12 samples and then of 8, on any number of ranks."""
    replicas = get_world_size()
    batch = {
        "0 updates": sc.Batch(4 // replicas, replicas=replicas, accumulation=3),
        "4 updates": sc.Batch(8 // replicas, replicas=replicas),
    }
    return small_plan(data=sc.Data(epoch="20 samples"), batch=batch, length="8 updates")


def train_on_stream(*, restart_at=None):
    model = build_model()
    wrapped = DistributedDataParallel(model) if get_world_size() > 1 else model
    ids = []

    def loss(batch):
        ids.extend(batch.tolist())
        return wrapped(torch.stack([Waves()[index] for index in batch.tolist()])) ** 2

    def stop(event):
        if event.step == restart_at:
            loop.stop()

    loop = Loop(replicated_plan(), wrapped, sgd(model), loss)
    loop.run(loop.loader(ShuffledIds()), {"log": stop})
    if restart_at:
        state = through_a_file(loop.state_dict())
        loop = Loop(replicated_plan(), wrapped, sgd(model), loss)
        loop.load_state_dict(state)
        loop.run(loop.loader(ShuffledIds(), num_workers=2))
    return {"ids": ids, "weights": model.weight[0].tolist()}


def error_message(function, *arguments):
    with pytest.raises(sc.ConfigError) as caught:
        function(*arguments)
    return str(caught.value)


def train_on_shard():
    model = build_model()
    loop = Loop(replicated_plan(), model, sgd(model), model)
    return error_message(loop.run, loop.loader(ShuffledIds(first=1000 * get_rank())))


def train_with_sync(sync):
    model = build_model()
    wrapped = model
    if sync in ("ddp", "bypassed", "static graph"):
        wrapped = DistributedDataParallel(model, static_graph=sync == "static graph")
    if sync == "fsdp2":
        from torch.distributed.fsdp import fully_shard

        fully_shard(model, mesh=dist.device_mesh.init_device_mesh("cpu", (2,)))
    forward = model if sync == "bypassed" else wrapped

    def average_gradients(name):
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
            parameter.grad /= get_world_size()

    before_step = average_gradients if sync == "by hand" else None
    loop = Loop(
        replicated_plan(), wrapped, sgd(model), lambda x: forward(x) ** 2, before_step=before_step
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loop.run(loop.loader(Waves()))
    weight = model.weight.full_tensor() if sync == "fsdp2" else model.weight
    messages = [str(warning.message) for warning in caught if warning.filename == __file__]
    return {"warnings": messages, "weights": weight[0].tolist()}


def train_with_accelerate():
    from accelerate import Accelerator

    environment = pytest.MonkeyPatch()
    for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        environment.setenv(name, "2")
    for name in ("RANK", "LOCAL_RANK"):
        environment.setenv(name, str(get_rank()))
    environment.setenv("MASTER_ADDR", "127.0.0.1")
    accelerator = Accelerator(cpu=True)
    plan = small_plan(length="16 updates", optimizers=[sc.Optimizer("m", lr=sc.lr.linear(1.0))])

    def used_lrs(is_prepared):
        optimizer = accelerator.prepare(sgd(build_model()))
        scheduler = PlanLR(optimizer, plan)
        if is_prepared:
            scheduler = accelerator.prepare(scheduler)
        lrs = []
        for _ in range(16):
            lrs.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            scheduler.step()
        return lrs

    model = build_model()
    loop = Loop(replicated_plan(), model, sgd(model), model)
    return {
        "prepared": error_message(used_lrs, True),
        "left out": used_lrs(False),
        "loader": error_message(loop.run, accelerator.prepare(loop.loader(Waves()))),
    }


SYNCS = ["none", "bypassed", "ddp", "static graph", "by hand", "fsdp2"]
CHECKS = {
    "stream": train_on_stream,
    "interrupted stream": functools.partial(train_on_stream, restart_at=3),
    "sharded stream": train_on_shard,
    **{sync: functools.partial(train_with_sync, sync) for sync in SYNCS},
    "accelerate": train_with_accelerate,
}
