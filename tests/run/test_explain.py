"""The words of `explain()` and of the tables, for runs that between them use every row."""

import pytest

import stepcalc as sc
from tests.helpers import paths
from tests.helpers.builders import plan_of

TEXTS = paths.FIXTURES / "texts"


def resumed_twice():
    swa = sc.SWA("2.5 epochs", 0.01, anneal="1 epoch")
    curve = sc.Scheduler(sc.lr.linear(0.1, warmup="30 samples", on="samples"), every="2 updates")
    optimizers = [
        sc.Optimizer("a", lr=curve, repeats=2, swa=swa),
        sc.Optimizer("b", lr=0.5, every="3 updates"),
    ]
    phases = {
        "0 updates": sc.Batch(2, replicas=2, accumulation=2),
        "1 epoch": sc.Batch(5, accumulation=2),
    }
    plan = plan_of(
        sc.Data(50, last_batch="fill"),
        phases,
        "3.5 epochs",
        optimizers=optimizers,
        global_step="all",
    )
    rest = sc.resume(plan, "10 updates", batch=sc.Batch(4)).plan
    return sc.resume(rest, "12 updates", lr={"b": sc.lr.constant(0.2, warmup="2 b steps")})


def nominal_epochs():
    batch, curve = sc.Batch(3, accumulation=2, sequence_length=7), sc.lr.cosine(1, warmup="1 epoch")
    plan = plan_of(sc.Data(epoch="100 samples"), batch, "500 tokens", rounding="up", lr=curve)
    return sc.resume(plan, "1 update", batch=sc.Batch(3), length="13 updates")


def many_changes():
    plan = plan_of(
        None,
        sc.Batch(1),
        "60 updates",
        lr=sc.lr.linear(1, warmup="5 samples"),
        events={"log": sc.times(3)},
    )
    for n in range(1, 7):
        again = sc.resume(plan, sc.updates(n), batch=sc.Batch(1 + n), lr=n / 10)
        plan = again.plan
    return again


def dropped_and_carried():
    data = sc.Data(23, shards="drop", last_batch="drop", leftover="carry")
    optimizers = [sc.Optimizer("model", lr=sc.lr.cosine(1, warmup="10%"), every="2 updates")]
    plan = plan_of(
        data,
        sc.Batch(2, replicas=2, accumulation=2),
        "3 epochs",
        optimizers=optimizers,
        global_step="last",
    )
    return sc.resume(plan, "3 batches")


def text_of(resume):
    return f"{resume}\n\n{resume.plan}\n\n{resume.plan.explain()}\n"


@pytest.mark.parametrize("make", [resumed_twice, nominal_epochs, many_changes, dropped_and_carried])
def test_the_text(make):
    assert text_of(make()) == (TEXTS / f"{make.__name__}.txt").read_text(encoding="utf-8")
