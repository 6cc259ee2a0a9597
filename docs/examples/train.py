"""Train a small classifier on the CPU.

Kill it at any moment and start it again, and it ends with the same weights.

python docs/examples/train.py runs/demo
torchrun --nproc-per-node 2 docs/examples/train.py runs/demo
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from tqdm import tqdm

import stepcalc as sc
from stepcalc.adapters.torch import Loop


def save_atomically(state, path):
    """A kill leaves the old file or the new one, never half of one."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(partial, path)


def train(folder, epochs, dropout, pause_after):
    rank = dist.get_rank() if dist.is_initialized() else 0
    replicas = dist.get_world_size() if dist.is_initialized() else 1

    torch.manual_seed(0)
    inputs = torch.randn(1201, 20)
    labels = (inputs @ torch.randn(20, 3)).argmax(1)
    dataset = torch.utils.data.TensorDataset(inputs[200:], labels[200:])
    model = nn.Sequential(nn.Linear(20, 32), nn.Tanh(), nn.Dropout(dropout), nn.Linear(32, 3))
    replicated = nn.parallel.DistributedDataParallel(model) if replicas > 1 else model
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(1 + rank)  # each replica drops its own units

    batch = sc.Batch.from_global(32, micro=8, replicas=replicas).batch
    run = sc.Run(
        data=sc.Data(len(dataset)),
        batch=batch,
        length=sc.epochs(epochs),
        optimizers=[sc.Optimizer("model", lr=sc.lr.cosine(0.02, warmup="5%"))],
        events={
            "log": "2 updates",
            "checkpoint": sc.every("8 updates") | sc.at("100%"),
            "validation": "1 epoch",
        },
    )

    def loss(samples):  # one for each sample, so that the loop can leave padding out
        return nn.functional.cross_entropy(replicated(samples[0]), samples[1], reduction="none")

    def clip(name):
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    loop = Loop(sc.plan(run), replicated, optimizer, loss, before_step=clip)
    path = folder / "checkpoint.pt"
    log_size = 0
    if path.exists():
        saved = torch.load(path, weights_only=True)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loop.load_state_dict(saved["loop"], batch=batch)  # the replicas may have changed
        log_size = saved["log_size"]

    def log(event):
        mean = loop.losses["model"] / replicas
        if replicas > 1:
            dist.all_reduce(mean)
        write(f"step {event.step} loss {mean:.4f}")

    def validate(event):
        with torch.no_grad():
            correct = model.eval()(inputs[:200]).argmax(1) == labels[:200]
        model.train()
        write(f"step {event.step} accuracy {correct.float().mean():.3f}")

    def checkpoint(event):
        state = {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "loop": loop.state_dict(),
        }
        if rank == 0:
            os.fsync(log_file.fileno())
            save_atomically({**state, "log_size": os.fstat(log_file.fileno()).st_size}, path)
        if pause_after is not None and event.step >= pause_after:
            loop.stop()

    def write(line):
        if rank == 0:
            print(line, file=log_file, flush=True)

    folder.mkdir(parents=True, exist_ok=True)
    bar = tqdm(
        initial=loop.plan.start.updates,
        total=loop.plan.end.updates,
        unit="update",
        disable=rank > 0,
    )
    with bar, (folder / "log.txt").open("a") as log_file:
        if rank == 0:
            log_file.truncate(log_size)  # what came after the checkpoint is about to happen again
        handlers = {
            "optimizer/model": lambda _: bar.update(),
            "log": log,
            "checkpoint": checkpoint,
            "validation": validate,
        }
        loop.run(loop.loader(dataset, seed=0), on=handlers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="for checkpoint.pt and log.txt")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument(
        "--pause-after",
        type=int,
        metavar="STEP",
        help="stop at the first checkpoint from this step on",
    )
    if "RANK" in os.environ:  # started by torchrun
        dist.init_process_group("gloo")
    train(**vars(parser.parse_args()))
    if dist.is_initialized():
        dist.destroy_process_group()
