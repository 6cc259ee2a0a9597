"""What the child processes of test_torch_processes.py run."""

import datetime
import os
import runpy
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import stepcalc as sc
from stepcalc.adapters.torch import Loop
from tests.helpers.paths import ROOT

EXAMPLE = ROOT / "docs" / "examples" / "train.py"
LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
DEFAULT_DATA = sc.Data(45)


def run_example(*arguments):
    torch.set_num_threads(1)
    sys.argv[1:] = map(str, arguments)
    runpy.run_path(str(EXAMPLE), run_name="__main__")


def run_as_rank(rank, world_size, folder, jobs, checks):
    """Join the ranks over loopback, call `train` for each job, and save each check's result."""
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo",
        init_method=f"file://{folder}/rendezvous",
        timeout=datetime.timedelta(seconds=120),
        world_size=world_size,
        rank=rank,
    )
    for job in jobs:
        train(folder, rank=rank, replicas=world_size, **job)
    if checks:
        results = {name: check() for name, check in checks.items()}
        torch.save(results, folder / f"results {rank}")
    dist.destroy_process_group()


class Gan:
    """A critic and a generator, each with its optimizer and its loss."""

    def __init__(self, *, replicas, dropout):
        self.dropout = dropout
        self.model = nn.ModuleDict({"critic": nn.Linear(3, 1), "generator": nn.Linear(3, 3)})
        self.model.double()
        self.wrapped = nn.ModuleDict()
        self.optimizers = {}
        for name, layer in self.model.items():
            self.wrapped[name] = DistributedDataParallel(layer) if replicas > 1 else layer
            self.optimizers[name] = torch.optim.SGD(layer.parameters(), lr=1, momentum=0.5)
        self.losses = {"critic": self.critic_loss, "generator": self.generator_loss}

    def critic_loss(self, x):
        fake = self.model["generator"](x).detach()
        inputs = nn.functional.dropout(torch.cat([fake, x]), self.dropout)
        scores = self.wrapped["critic"](inputs).tanh().view(2, -1)
        return scores[0] - scores[1]

    def generator_loss(self, x):
        fake = self.wrapped["generator"](x)
        return -self.wrapped["critic"](fake).tanh()[:, 0]


def gan_plan(data, batch):
    lr = sc.lr.cosine(0.1)
    run = sc.Run(
        data=data,
        batch=batch,
        length="3 epochs",
        optimizers=[
            sc.Optimizer("critic", lr=lr, repeats=2),
            sc.Optimizer("generator", lr=lr, every="2 updates"),
        ],
        events={"checkpoint": "1 update", "log": "1 update"},
    )
    return sc.plan(run)


def train(
    folder, name, *, rank=0, replicas=1, data=DEFAULT_DATA, dropout=0.0, load=None, stop_at=None
):
    """Train a GAN with a global batch of 12, from the file `load` if any, and save it as `name`."""
    torch.manual_seed(0)
    dataset = torch.randn(data.samples, 3, dtype=torch.float64)
    gan = Gan(replicas=replicas, dropout=dropout)
    # Each rank has its own seed. A restart has yet another, which loading must override.
    first_seed = 11 if load else 1
    torch.manual_seed(first_seed + rank)

    batch = sc.Batch.from_global(12, micro=2, replicas=replicas).batch
    loop = Loop(gan_plan(data, batch), gan.wrapped, gan.optimizers, gan.losses)
    parts = {"model": gan.model, **gan.optimizers}
    log = []
    if load:
        saved = torch.load(folder / load, weights_only=True)
        for key, part in parts.items():
            part.load_state_dict(saved[key])
        loop.load_state_dict(saved["loop"], batch=batch)
        log = saved["log"]

    def log_loss(event):
        mean_loss = loop.losses["critic"] / replicas
        if replicas > 1:
            dist.all_reduce(mean_loss)
        log.append((event.step, mean_loss.item()))

    def save_and_stop(event):
        if event.step not in (stop_at, loop.plan.end.updates):
            return
        state = {key: part.state_dict() for key, part in parts.items()}
        state["loop"] = loop.state_dict()
        state["log"] = log
        if rank == 0:
            torch.save(state, folder / name)
        loop.stop()

    loop.run(loop.loader(dataset), {"checkpoint": save_and_stop, "log": log_loss})
    if replicas > 1:
        dist.barrier()  # the next job may load what rank 0 is still writing
