"""Cost against the length of a run, and against the number of its parts."""

from functools import partial

from matplotlib import pyplot

import stepcalc as sc
from benchmarks.measure import memory_ratio, time_ratio
from stepcalc.frameworks import lightning, transformers


def count_and_index(plan):
    for events in plan.events.values():
        for k in (0, len(events) // 2, len(events) - 1) if len(events) else ():
            events[k]


def core(batches, epochs):
    optimizers = [
        sc.Optimizer("critic", lr=sc.lr.cosine(1e-4, warmup="3%")),
        sc.Optimizer("generator", every="5 updates"),
    ]
    events = {
        "log": sc.every("100 steps"),
        "validation": sc.times(4, per="epoch"),
        "checkpoint": sc.doubling(until="64 updates") | sc.every("2500 samples") | sc.at("100%"),
    }
    data, batch = sc.Data(8 * batches + 3), sc.Batch(4, replicas=2, accumulation=4)
    return sc.plan(
        sc.Run(
            data=data,
            batch=batch,
            length=sc.epochs(epochs),
            optimizers=optimizers,
            events=events,
            global_step="all",
        )
    )


def resumed_core(batches, epochs):
    return sc.resume(
        core(batches, epochs), "50%", batch=sc.Batch(3, replicas=2, accumulation=5)
    ).plan


def resumed_gan(batches, epochs):
    plan = lightning.plan(
        trainer={"max_epochs": epochs},
        dataloader={"dataset_size": 2 * batches + 1, "batch_size": 2},
        val_dataloader={},
        checkpoint={"every_n_train_steps": 500},
        module={"automatic_optimization": False},
        optimizers=[{"repeats": 5}, {"every": 2}],
    )
    saves = plan.events["checkpoint"]
    return lightning.resume(plan, saves[len(saves) // 2]).plan


def resumed_trainer(batches, epochs):
    args = {
        "num_train_epochs": epochs,
        "gradient_accumulation_steps": 4,
        "logging_steps": 10,
        "eval_strategy": "epoch",
    }
    plan = transformers.plan(args=args, dataset_size=8 * batches + 3)
    saves = plan.events["checkpoint"]
    return transformers.resume(plan, saves[len(saves) // 2]).plan


def phases(n):
    ramp = sc.ramp(sc.Batch(1, accumulation=n), start=1, step=1, over="50%")
    return sc.plan(
        sc.Run(
            data=sc.Data(10**9 + 7),
            batch=ramp,
            length="1e12 samples",
            events={"log": "1e6 samples"},
        )
    )


def optimizers(n):
    each = [sc.Optimizer(f"o{i}", lr=sc.lr.cosine(0.1), repeats=1 + i % 3) for i in range(n)]
    return sc.plan(
        sc.Run(
            data=sc.Data(),
            batch=sc.Batch(1),
            length="1e9 updates",
            optimizers=each,
            global_step="all",
        )
    )


def events(n):
    cadences = {f"e{i}": sc.updates(i + 2) for i in range(n)}
    return sc.plan(
        sc.Run(data=sc.Data(10**9 + 7), batch=sc.Batch(2), length="9 epochs", events=cadences)
    )


def rows():
    def job(build, *size):
        count_and_index(build(*size))

    plans = {
        "the core": core,
        "the core, resumed": resumed_core,
        "a resumed Lightning GAN": resumed_gan,
        "a resumed Trainer run": resumed_trainer,
    }
    for name, build in plans.items():
        small = partial(job, build, 1000, 10)
        for shape, size in {
            "long epochs": (10**11, 10),
            "many epochs": (1000, 10**9),
            "both": (10**9, 1000),
        }.items():
            large, work = (
                partial(job, build, *size),
                f"Build, count and index {name}, 10^12 batches ({shape})",
            )
            yield f"{work}: time", "10^4 batches", time_ratio(large, small), 3
            yield f"{work}: peak memory", "10^4 batches", memory_ratio(large, small), 3
    long, short = core(10**11, 20), core(50, 20)
    changed = {"batch": sc.Batch(3, replicas=2, accumulation=5)}
    late, early = (partial(sc.resume, long, sc.batches(n), **changed) for n in (10**12, 100))
    yield "Resume with another batch at batch 10^12", "At batch 100", time_ratio(late, early), 3
    for name, ask in {
        "check": sc.check,
        "plot": lambda plan: pyplot.close(sc.plot(plan)[0].figure),
    }.items():
        yield (
            f"sc.{name} at 2 x 10^12 batches",
            "1,000 batches",
            time_ratio(partial(ask, long), partial(ask, short), 7),
            3,
        )
    for build in (phases, optimizers, events):
        ratio = time_ratio(partial(job, build, 500), partial(job, build, 50), 5)
        yield f"Build, count and index with 500 {build.__name__}", f"50 {build.__name__}", ratio, 12
