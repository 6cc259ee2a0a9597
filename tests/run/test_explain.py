"""The words of `explain()` and of the tables, for runs that between them use every row."""

import pytest

import stepcalc as sc
from tests.helpers import paths

TEXTS = paths.FIXTURES / "texts"


def resumed_twice():
    curve = sc.lr.linear(0.1, warmup="30 samples", on="samples")
    swa = sc.SWA("2.5 epochs", 0.01, anneal="1 epoch")
    run = sc.Run(
        data=sc.Data(50, last_batch="fill"),
        batch={
            "0 updates": sc.Batch(2, replicas=2, accumulation=2),
            "1 epoch": sc.Batch(5, accumulation=2),
        },
        length="3.5 epochs",
        optimizers=[
            sc.Optimizer("a", lr=sc.Scheduler(curve, every="2 updates"), repeats=2, swa=swa),
            sc.Optimizer("b", lr=0.5, every="3 updates"),
        ],
        global_step="all",
    )
    rest = sc.resume(sc.plan(run), "10 updates", batch=sc.Batch(4)).plan
    return sc.resume(rest, "12 updates", lr={"b": sc.lr.constant(0.2, warmup="2 b steps")})


def nominal_epochs():
    run = sc.Run(
        data=sc.Data(epoch="100 samples"),
        batch=sc.Batch(3, accumulation=2, sequence_length=7),
        length="500 tokens",
        optimizers=[sc.Optimizer("model", lr=sc.lr.cosine(1, warmup="1 epoch"))],
        rounding="up",
    )
    return sc.resume(sc.plan(run), "1 update", batch=sc.Batch(3), length="13 updates")


def many_changes():
    run = sc.Run(
        data=sc.Data(),
        batch=sc.Batch(1),
        length="60 updates",
        optimizers=[sc.Optimizer("model", lr=sc.lr.linear(1, warmup="5 samples"))],
        events={"log": sc.times(3)},
    )
    plan = sc.plan(run)
    for update in range(1, 7):
        resume = sc.resume(plan, sc.updates(update), batch=sc.Batch(1 + update), lr=update / 10)
        plan = resume.plan
    return resume


def dropped_and_carried():
    run = sc.Run(
        data=sc.Data(23, shards="drop", last_batch="drop", leftover="carry"),
        batch=sc.Batch(2, replicas=2, accumulation=2),
        length="3 epochs",
        optimizers=[sc.Optimizer("model", lr=sc.lr.cosine(1, warmup="10%"), every="2 updates")],
        global_step="last",
    )
    return sc.resume(sc.plan(run), "3 batches")


def all_texts(resume):
    return f"{resume}\n\n{resume.plan}\n\n{resume.plan.explain()}\n"


@pytest.mark.parametrize(
    "make_resume", [resumed_twice, nominal_epochs, many_changes, dropped_and_carried]
)
def test_the_tables_and_the_explanation_read_as_recorded(make_resume):
    expected = (TEXTS / f"{make_resume.__name__}.txt").read_text(encoding="utf-8")
    assert all_texts(make_resume()) == expected
