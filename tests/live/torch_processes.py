"""What the child processes of test_torch_processes.py run."""

import datetime
import os
import runpy
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import stepcalc as sc
from stepcalc.adapters.torch import Loop

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "train.py"


def example(*arguments):
    torch.set_num_threads(1)
    sys.argv[1:] = map(str, arguments)
    runpy.run_path(str(EXAMPLE), run_name="__main__")


def in_world(rank, size, folder, jobs):
    """Join the other ranks over loopback, and train with each job's options."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{folder}/meeting", timeout, size, rank)
    for job in jobs:
        train(folder, rank=rank, replicas=size, **job)
    dist.destroy_process_group()


def train(
    folder, name, *, rank=0, replicas=1, samples=45, data=(), dropout=0.0, load=None, stop_at=None
):
    """Train two models against each other with a global batch of 12, and save all as `name`."""
    torch.manual_seed(0)
    dataset = torch.randn(samples, 3, dtype=torch.float64)
    model = nn.ModuleDict({"critic": nn.Linear(3, 1), "generator": nn.Linear(3, 3)}).double()
    wrapped = nn.ModuleDict(
        {
            key: nn.parallel.DistributedDataParallel(part) if replicas > 1 else part
            for key, part in model.items()
        }
    )
    torch.manual_seed(1 + rank + 10 * bool(load))

    def critic(x):
        fake = model["generator"](x).detach()
        scores = (
            wrapped["critic"](nn.functional.dropout(torch.cat([fake, x]), dropout))
            .tanh()
            .view(2, -1)
        )
        return scores[0] - scores[1]

    def generator(x):
        return -wrapped["critic"](wrapped["generator"](x)).tanh()[:, 0]

    batch = sc.Batch.from_global(12, micro=2, replicas=replicas).batch
    rate = sc.lr.cosine(0.1)
    rhythms = [
        sc.Optimizer("critic", lr=rate, repeats=2),
        sc.Optimizer("generator", lr=rate, every="2 updates"),
    ]
    run = sc.Run(
        data=sc.Data(samples, **dict(data)),
        batch=batch,
        length="3 epochs",
        optimizers=rhythms,
        events={"checkpoint": "1 update", "log": "1 update"},
    )
    optimizers = {
        key: torch.optim.SGD(part.parameters(), lr=1, momentum=0.5) for key, part in model.items()
    }
    loop, log = (
        Loop(sc.plan(run), wrapped, optimizers, {"critic": critic, "generator": generator}),
        [],
    )
    parts = {"model": model, **optimizers}
    if load:
        saved = torch.load(folder / load, weights_only=True)
        for key, part in parts.items():
            part.load_state_dict(saved[key])
        loop.load_state_dict(saved["loop"], batch=batch)
        log = saved["log"]

    def note(event):
        mean = loop.losses["critic"] / replicas
        if replicas > 1:
            dist.all_reduce(mean)
        log.append((event.step, mean.item()))

    def save(event):
        if event.step in (stop_at, loop.plan.end.updates):
            state = {key: part.state_dict() for key, part in {**parts, "loop": loop}.items()}
            if rank == 0:
                torch.save({**state, "log": log}, folder / name)
            loop.stop()

    loop.run(loop.loader(dataset), {"checkpoint": save, "log": note})
    if replicas > 1:
        dist.barrier()  # the next job may load what rank 0 is still writing
