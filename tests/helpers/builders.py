"""Short ways to build plans, for the tests."""

import attrs
from hypothesis import reject

import stepcalc as sc


def run_of(samples=20, batch=None, length="1 epoch", *, lr=None, **more):
    data = samples if isinstance(samples, sc.Data) else sc.Data(samples)
    more.setdefault("optimizers", [sc.Optimizer("model", lr=lr)])
    return sc.Run(data=data, batch=batch or sc.Batch(2), length=length, **more)


def plan_of(*arguments, **more):
    return sc.plan(run_of(*arguments, **more))


def drawn_plan(run):
    """The plan of a drawn run, unless stepcalc declines it."""
    try:
        return sc.plan(run)
    except sc.NotModelled:
        reject()


def steps(events):
    return [event.step for event in events]


def ticks(events):
    return [event.at for event in events]


def row(value):
    return attrs.astuple(value, recurse=False)
