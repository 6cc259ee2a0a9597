"""Cost against the number of resumes that a run has been through."""

import pickle
from functools import partial

import stepcalc as sc
from benchmarks.measure import Result, best_ratio, cpu_seconds, memory_ratio, time_ratio

LONG_CHAIN = 1000
SHORT_CHAIN = 100
CHAIN_COST = 15  # the most that ten times the resumes may cost
QUESTION_COST = 3  # the most that a question may cost after ten times the resumes
UPDATES_PER_JOB = 100
BASELINE = f"{SHORT_CHAIN} resumes"

# What the n-th resume changes.
CHANGES = {
    "batch": lambda n: {"batch": sc.Batch(4, replicas=2 - n % 2, accumulation=2)},
    "length": lambda n: {"length": sc.epochs(1001 + n)},
    "lr": lambda n: {"lr": sc.lr.cosine(1e-3 / (n + 2))},
    "events": lambda n: {"events": {"log": sc.updates(11 + n % 7)}},
}


def results():
    yield from chain_results()
    yield from final_plan_results()


def change_everything(n):
    changes = {}
    for change in CHANGES.values():
        changes.update(change(n))
    return changes


def resume_chain(change, count):
    run = sc.Run(
        data=sc.Data(10_007),
        batch=sc.Batch(4, accumulation=2, sequence_length=16),
        length="1000 epochs",
        optimizers=[sc.Optimizer("model", lr=sc.lr.cosine(1e-3, warmup="10 updates"))],
        events={
            "log": "10 updates",
            "validation": sc.times(2, per="epoch"),
            "checkpoint": sc.updates(UPDATES_PER_JOB),
        },
    )
    plan = sc.plan(run)
    for n in range(count):
        plan = sc.resume(plan, plan.events["checkpoint"][0], **change(n)).plan
    return plan


def chain_results():
    for name, change in {**CHANGES, "all four": change_everything}.items():
        long_chain = partial(cpu_seconds, partial(resume_chain, change, LONG_CHAIN))
        short_chain = partial(cpu_seconds, partial(resume_chain, change, SHORT_CHAIN))
        yield Result(
            work=f"{LONG_CHAIN:,} resumes that change {name}",
            baseline=BASELINE,
            ratio=best_ratio(long_chain, short_chain, rounds=3),
            target=CHAIN_COST,
        )


def reload_run(plan):
    return sc.plan(sc.loads(sc.dumps(plan.run)))


def reload_pickle(plan):
    return pickle.loads(pickle.dumps(plan))


def ask_about_every_job(plan):
    for job in range(SHORT_CHAIN):
        when = sc.updates(job * UPDATES_PER_JOB)
        plan.at(when)
        plan.lr(when)
        plan.events["log"].next_after(when)


def final_plan_results():
    long_plan = resume_chain(change_everything, LONG_CHAIN)
    short_plan = resume_chain(change_everything, SHORT_CHAIN)
    jobs = {
        "Store, load and plan the Run": (reload_run, CHAIN_COST),
        "Pickle and unpickle the plan": (reload_pickle, CHAIN_COST),
        "Positions, learning rates and events": (ask_about_every_job, QUESTION_COST),
    }
    for name, (job, target) in jobs.items():
        yield Result(
            work=f"{name} after {LONG_CHAIN:,} resumes",
            baseline=BASELINE,
            ratio=time_ratio(partial(job, long_plan), partial(job, short_plan), rounds=3),
            target=target,
        )
    yield Result(
        work=f"Plan the Run after {LONG_CHAIN:,} resumes: peak memory",
        baseline=BASELINE,
        ratio=memory_ratio(partial(sc.plan, long_plan.run), partial(sc.plan, short_plan.run)),
        target=CHAIN_COST,
    )
