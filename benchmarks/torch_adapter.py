"""The torch adapter beside a loop written by hand, and its resume beside Accelerate's."""

from functools import partial

import torch
from accelerate import skip_first_batches
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import stepcalc as sc
from benchmarks.measure import Result, best_ratio, cpu_seconds
from stepcalc.adapters.torch import Loop, PlanSampler

# Training: shuffled epochs with SGD, a cosine learning rate and a logged loss.
BATCH_SIZE = 64
EPOCH_BATCHES = 100
EPOCHS = 2
PEAK_LR = 0.01
LOG_EVERY = 10

# Resuming: the samples are bare numbers, so that only the skipping counts.
LARGE_DATASET = range(10**7)
RESUME_BATCH_SIZE = 8
SKIPPED_BATCHES = 10**6


def results():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # idle threads spin, and that would count as CPU time
    try:
        yield training_result()
        yield resume_result()
    finally:
        torch.set_num_threads(threads)


def train_by_hand(dataset, model, optimizer):
    losses = []
    loader = DataLoader(dataset, batch_size=BATCH_SIZE, shuffle=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCH_BATCHES * EPOCHS)
    for _ in range(EPOCHS):
        for inputs, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            optimizer.step()
            scheduler.step()
            if scheduler.last_epoch % LOG_EVERY == 0:
                losses.append(loss.item())


def train_by_plan(dataset, model, optimizer):
    losses = []
    run = sc.Run(
        data=sc.Data(len(dataset)),
        batch=sc.Batch(BATCH_SIZE),
        length=sc.epochs(EPOCHS),
        optimizers=[sc.Optimizer("model", lr=sc.lr.cosine(PEAK_LR))],
        events={"log": sc.updates(LOG_EVERY)},
    )

    def compute_loss(batch):
        inputs, labels = batch
        return nn.functional.cross_entropy(model(inputs), labels)

    def log(_event):
        losses.append(loop.losses["model"].item())

    loop = Loop(sc.plan(run), model, optimizer, compute_loss)
    loop.run(loop.loader(dataset), {"log": log})


def training_seconds(train, dataset):
    """Making the plan and the loader is timed, and making the model is not."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=PEAK_LR)
    return cpu_seconds(partial(train, dataset, model, optimizer))


def training_result():
    samples = BATCH_SIZE * EPOCH_BATCHES
    dataset = TensorDataset(torch.randn(samples, 784), torch.randint(10, (samples,)))
    ratio = best_ratio(
        partial(training_seconds, train_by_plan, dataset),
        partial(training_seconds, train_by_hand, dataset),
        rounds=25,
    )
    return Result(
        work="The adapter's loop on a 784-256-10 MLP, batch 64",
        baseline="The same loop written by hand",
        ratio=ratio,
        target=1.1,
    )


def first_batch_by_plan():
    data = sc.Data(len(LARGE_DATASET))
    plan = sc.plan(sc.Run(data=data, batch=sc.Batch(RESUME_BATCH_SIZE), length="1 epoch"))
    rest = sc.resume(plan, sc.batches(SKIPPED_BATCHES)).plan
    loader = DataLoader(LARGE_DATASET, batch_sampler=PlanSampler(rest))
    return next(iter(loader))


def first_batch_by_skipping():
    loader = DataLoader(LARGE_DATASET, batch_size=RESUME_BATCH_SIZE, shuffle=True)
    return next(iter(skip_first_batches(loader, SKIPPED_BATCHES)))


def resume_result():
    ratio = best_ratio(
        partial(cpu_seconds, first_batch_by_plan),
        partial(cpu_seconds, first_batch_by_skipping),
        rounds=3,
    )
    return Result(
        work="First batch after a resume 1,000,000 batches into 10^7 shuffled samples, batch 8",
        baseline="Accelerate's `skip_first_batches`",
        ratio=ratio,
        target=0.1,
    )
