"""The torch adapter beside a loop written by hand, and its resume beside Accelerate's."""

import time

import torch
from accelerate import skip_first_batches
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import stepcalc as sc
from stepcalc.adapters.torch import Loop, PlanSampler


def ratio(work, baseline, rounds):
    """The least CPU time of each, taken in turns. Each returns the function to time, so that set-up is left out."""
    times = {work: [], baseline: []}
    for _ in range(rounds):
        for prepare, found in times.items():
            timed = prepare()
            start = time.process_time()
            timed()
            found.append(time.process_time() - start)
    return min(times[work]) / min(times[baseline])


def training(batches=100, epochs=2, rounds=25):
    """Shuffled epochs with SGD, a cosine rate and a logged loss. Making the plan and the loader is timed."""
    dataset = TensorDataset(torch.randn(64 * batches, 784), torch.randint(10, (64 * batches,)))

    def fresh():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
        return model, torch.optim.SGD(model.parameters(), lr=0.01), []

    def by_hand():
        model, optimizer, log = fresh()

        def train():
            loader = DataLoader(dataset, batch_size=64, shuffle=True)
            scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, batches * epochs)
            for _ in range(epochs):
                for inputs, labels in loader:
                    optimizer.zero_grad()
                    loss = nn.functional.cross_entropy(model(inputs), labels)
                    loss.backward()
                    optimizer.step()
                    scheduler.step()
                    if scheduler.last_epoch % 10 == 0:
                        log.append(loss.item())

        return train

    def by_plan():
        model, optimizer, log = fresh()

        def train():
            run = sc.Run(
                data=sc.Data(len(dataset)),
                batch=sc.Batch(64),
                length=sc.epochs(epochs),
                optimizers=[sc.Optimizer("model", lr=sc.lr.cosine(0.01))],
                events={"log": "10 updates"},
            )
            loop = Loop(
                sc.plan(run),
                model,
                optimizer,
                lambda x: nn.functional.cross_entropy(model(x[0]), x[1]),
            )
            loop.run(
                loop.loader(dataset), {"log": lambda _: log.append(loop.losses["model"].item())}
            )

        return train

    return ratio(by_plan, by_hand, rounds)


def resuming(samples=10**7, skipped=10**6, rounds=3):
    """From nothing to the first batch. The samples are bare numbers, so that only the skipping counts."""
    dataset = range(samples)

    def by_plan():
        plan = sc.plan(sc.Run(data=sc.Data(samples), batch=sc.Batch(8), length="1 epoch"))
        return next(
            iter(
                DataLoader(
                    dataset, batch_sampler=PlanSampler(sc.resume(plan, sc.batches(skipped)).plan)
                )
            )
        )

    def by_skipping():
        return next(
            iter(skip_first_batches(DataLoader(dataset, batch_size=8, shuffle=True), skipped))
        )

    return ratio(lambda: by_plan, lambda: by_skipping, rounds)


def rows():
    """Yield (work, baseline, measured ratio, limit)."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # idle threads spin, and that would count as CPU time
    try:
        yield (
            "The adapter's loop on a 784-256-10 MLP, batch 64",
            "The same loop written by hand",
            training(),
            1.1,
        )
        work = "First batch after a resume 1,000,000 batches into an epoch of 10^7 shuffled samples, batch 8"
        yield work, "Accelerate's `skip_first_batches`", resuming(), 0.1
    finally:
        torch.set_num_threads(threads)


if __name__ == "__main__":
    for work, baseline, measured, limit in rows():
        print(f"{work}: {measured:.3g} x {baseline} (at most {limit})")
