"""Cost against the length of a run, and against the number of its parts."""

import operator
from functools import partial

from matplotlib import pyplot

import stepcalc as sc
from benchmarks.measure import Result, memory_ratio, time_ratio
from stepcalc.frameworks import lightning, transformers

CONSTANT_COST = 3  # the most that a far longer run may cost
LINEAR_COST = 12  # the most that ten times the parts may cost

SHORT_RUN = {"epoch_batches": 1000, "epochs": 10}
LONG_RUNS = {
    "long epochs": {"epoch_batches": 10**11, "epochs": 10},
    "many epochs": {"epoch_batches": 1000, "epochs": 10**9},
    "both": {"epoch_batches": 10**9, "epochs": 1000},
}
NEW_BATCH = sc.Batch(3, replicas=2, accumulation=5)


def results():
    yield from length_results()
    yield from question_results()
    yield from search_results()
    yield per_epoch_result()
    yield from part_count_results()


def count_and_index(build_plan, **size):
    """Build a plan, count each of its events, and fetch the first, the middle and the last."""
    found = []
    for events in build_plan(**size).events.values():
        count = len(events)
        if count:
            found += [events[0], events[count // 2], events[count - 1]]
    return found


def core_plan(epoch_batches, epochs):
    run = sc.Run(
        data=sc.Data(8 * epoch_batches + 3),
        batch=sc.Batch(4, replicas=2, accumulation=4),
        length=sc.epochs(epochs),
        optimizers=[
            sc.Optimizer("critic", lr=sc.lr.cosine(1e-4, warmup="3%")),
            sc.Optimizer("generator", every="5 updates"),
        ],
        events={
            "log": sc.every("100 steps"),
            "validation": sc.times(4, per="epoch"),
            "checkpoint": sc.doubling(until="64 updates")
            | sc.every("2500 samples")
            | sc.at("100%"),
        },
        global_step="all",
    )
    return sc.plan(run)


def resumed_core_plan(epoch_batches, epochs):
    return sc.resume(core_plan(epoch_batches, epochs), "50%", batch=NEW_BATCH).plan


def middle_checkpoint(plan):
    checkpoints = plan.events["checkpoint"]
    return checkpoints[len(checkpoints) // 2]


def resumed_lightning_gan(epoch_batches, epochs):
    plan = lightning.plan(
        trainer={"max_epochs": epochs},
        dataloader={"dataset_size": 2 * epoch_batches + 1, "batch_size": 2},
        val_dataloader={},
        checkpoint={"every_n_train_steps": 500},
        module={"automatic_optimization": False},
        optimizers=[{"repeats": 5}, {"every": 2}],
    )
    return lightning.resume(plan, middle_checkpoint(plan)).plan


def resumed_trainer_plan(epoch_batches, epochs):
    args = {
        "num_train_epochs": epochs,
        "gradient_accumulation_steps": 4,
        "logging_steps": 10,
        "eval_strategy": "epoch",
    }
    plan = transformers.plan(args=args, dataset_size=8 * epoch_batches + 3)
    return transformers.resume(plan, middle_checkpoint(plan)).plan


def length_results():
    builders = {
        "the core": core_plan,
        "the core, resumed": resumed_core_plan,
        "a resumed Lightning GAN": resumed_lightning_gan,
        "a resumed Trainer run": resumed_trainer_plan,
    }
    for name, build_plan in builders.items():
        short_job = partial(count_and_index, build_plan, **SHORT_RUN)
        for shape, size in LONG_RUNS.items():
            long_job = partial(count_and_index, build_plan, **size)
            for cost, ratio in {"time": time_ratio, "peak memory": memory_ratio}.items():
                yield Result(
                    work=f"Build, count and index {name}, 10^12 batches ({shape}): {cost}",
                    baseline="10^4 batches",
                    ratio=ratio(long_job, short_job),
                    target=CONSTANT_COST,
                )


def plot(plan):
    axes = sc.plot(plan)
    pyplot.close(axes[0].figure)


def question_results():
    long_plan = core_plan(epoch_batches=10**11, epochs=20)
    short_plan = core_plan(epoch_batches=50, epochs=20)

    resume_late = partial(sc.resume, long_plan, sc.batches(10**12), batch=NEW_BATCH)
    resume_early = partial(sc.resume, long_plan, sc.batches(100), batch=NEW_BATCH)
    yield Result(
        work="Resume with another batch at batch 10^12",
        baseline="At batch 100",
        ratio=time_ratio(resume_late, resume_early),
        target=CONSTANT_COST,
    )
    for name, ask in {"sc.check": sc.check, "sc.plot": plot}.items():
        yield Result(
            work=f"{name} at 2 x 10^12 batches",
            baseline="1,000 batches",
            ratio=time_ratio(partial(ask, long_plan), partial(ask, short_plan), rounds=7),
            target=CONSTANT_COST,
        )


def search_results():
    long_logs = core_plan(epoch_batches=10**11, epochs=20).events["log"]
    short_logs = core_plan(epoch_batches=500, epochs=20).events["log"]
    searches = {"in": operator.contains, "index": sc.Events.index, "count": sc.Events.count}
    for name, search in searches.items():
        yield Result(
            work=f"Find the last event with `{name}`, at 2 x 10^12 batches",
            baseline="10^4 batches",
            ratio=time_ratio(
                partial(search, long_logs, long_logs[-1]),
                partial(search, short_logs, short_logs[-1]),
            ),
            target=CONSTANT_COST,
        )


def carried_gan_plan(epochs):
    run = sc.Run(
        data=sc.Data(1003, leftover="carry"),
        batch=sc.Batch(2, accumulation=4),
        length=sc.epochs(epochs),
        optimizers=[sc.Optimizer("critic"), sc.Optimizer("generator", every="5 updates")],
        events={"log": sc.every("7 steps", per="epoch")},
        global_step="all",
    )
    return sc.plan(run)


def per_epoch_result():
    """The cost grows with the epochs until they repeat, which these do after 10."""
    return Result(
        work='A per-epoch cadence in steps, with "carry" and two step frequencies, 10^9 epochs',
        baseline="100 epochs",
        ratio=time_ratio(
            partial(count_and_index, carried_gan_plan, epochs=10**9),
            partial(count_and_index, carried_gan_plan, epochs=100),
        ),
        target=CONSTANT_COST,
    )


def plan_with_phases(count):
    run = sc.Run(
        data=sc.Data(10**9 + 7),
        batch=sc.ramp(sc.Batch(1, accumulation=count), start=1, step=1, over="50%"),
        length="1e12 samples",
        events={"log": "1e6 samples"},
    )
    return sc.plan(run)


def plan_with_optimizers(count):
    optimizers = [
        sc.Optimizer(f"o{index}", lr=sc.lr.cosine(0.1), repeats=1 + index % 3)
        for index in range(count)
    ]
    run = sc.Run(
        data=sc.Data(),
        batch=sc.Batch(1),
        length="1e9 updates",
        optimizers=optimizers,
        global_step="all",
    )
    return sc.plan(run)


def plan_with_events(count):
    events = {f"e{index}": sc.updates(index + 2) for index in range(count)}
    run = sc.Run(data=sc.Data(10**9 + 7), batch=sc.Batch(2), length="9 epochs", events=events)
    return sc.plan(run)


def part_count_results():
    builders = {
        "phases": plan_with_phases,
        "optimizers": plan_with_optimizers,
        "events": plan_with_events,
    }
    for parts, build_plan in builders.items():
        many = partial(count_and_index, build_plan, count=500)
        few = partial(count_and_index, build_plan, count=50)
        yield Result(
            work=f"Build, count and index with 500 {parts}",
            baseline=f"50 {parts}",
            ratio=time_ratio(many, few, rounds=5),
            target=LINEAR_COST,
        )
