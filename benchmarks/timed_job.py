"""One job of a small real run, which goes on from the checkpoint in its folder if there is one."""

import json
import os
import sys
import time
from pathlib import Path

import stepcalc as sc

PLAN = sc.plan(
    sc.Run(
        data=sc.Data(4096),
        batch=sc.Batch(256),
        length="3000 updates",
        optimizers=[sc.Optimizer("model", lr=sc.lr.cosine(1e-3))],
        events={"checkpoint": "250 updates"},
    )
)


def train(folder):
    import torch  # it is part of the startup, and only a job needs it

    from stepcalc.adapters.torch import Loop

    torch.manual_seed(0)
    dataset = torch.randn(4096, 512)
    model = torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.Linear(1024, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    loop = Loop(PLAN, model, optimizer, lambda samples: model(samples).square().squeeze(1))
    parts = {"model": model, "optimizer": optimizer, "loop": loop}
    path = folder / "checkpoint.pt"
    if path.exists():
        for name, state in torch.load(path, weights_only=True).items():
            parts[name].load_state_dict(state)

    pauses = []

    def save(event):
        start = time.time()
        torch.save({name: part.state_dict() for name, part in parts.items()}, folder / "partial")
        os.replace(folder / "partial", path)
        pauses.append(time.time() - start)

    started = time.time()
    loop.run(loop.loader(dataset, seed=0), on={"checkpoint": save})
    finished = time.time()
    saving = sum(pauses)
    times = {"started": started, "finished": finished, "saving": saving}
    print(json.dumps({**times, "training": finished - started - saving}), flush=True)
    os._exit(0)  # tearing torch down is no part of the run, and could be cut by the limit


if __name__ == "__main__":
    train(Path(sys.argv[1]))
