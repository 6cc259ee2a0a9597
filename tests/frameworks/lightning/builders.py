"""What the tests of this package share."""

from stepcalc.frameworks import lightning

MANUAL = {"automatic_optimization": False}


def small_plan(trainer=None, **groups):
    """Two epochs of ten batches, unless the arguments say otherwise."""
    groups.setdefault("dataloader", {"dataset_size": 100, "batch_size": 10})
    return lightning.plan(trainer={"max_epochs": 2, **(trainer or {})}, **groups)


def steps(plan, name):
    return [event.step for event in plan.events[name]]
