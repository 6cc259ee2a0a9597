"""What the tests of both pre-flight callbacks share: schedulers to draw, and the comparisons."""

import contextlib
import math
import random

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.optim import lr_scheduler as schedulers

import stepcalc as sc


class Sawtooth(schedulers.LRScheduler):
    """A user's subclass, with a state of its own."""

    def __init__(self, optimizer, period):
        self.period = period
        self.calls = 0
        super().__init__(optimizer)

    def get_lr(self):
        self.calls += 1
        return [lr / (1 + self.calls % self.period) for lr in self.base_lrs]


def warm_up_then_cosine(optimizer, steps):
    warmup = schedulers.LinearLR(optimizer, 0.1, total_iters=3)
    decay = schedulers.CosineAnnealingLR(optimizer, steps)
    return schedulers.SequentialLR(optimizer, [warmup, decay], [3])


def chained(optimizer, steps):
    warmup = schedulers.ConstantLR(optimizer, 0.5, total_iters=steps)
    return schedulers.ChainedScheduler([warmup, schedulers.ExponentialLR(optimizer, 0.95)])


# Each takes an optimizer and a number of steps, and can be stepped for as long as any test runs.
SCHEDULERS = {
    "one cycle": lambda o, steps: schedulers.OneCycleLR(o, 0.1, total_steps=900 + steps),
    "cosine": schedulers.CosineAnnealingLR,
    "restarts": schedulers.CosineAnnealingWarmRestarts,
    "staircase": schedulers.StepLR,
    "cycles": lambda o, steps: schedulers.CyclicLR(o, 0.01, 0.1, steps),
    "lambda": lambda o, steps: schedulers.LambdaLR(o, lambda n: max(0.0, 1 - n / steps)),
    "sequential": warm_up_then_cosine,
    "chained": chained,
    "subclass": Sawtooth,
}


def seed_everything():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def random_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


def warning_codes(preflight):
    return {finding.code for finding in preflight.findings if finding.severity == "warning"}


def report(preflight):
    """A callback's results, as values that can be sent between processes and compared."""
    plan = preflight.plan
    results = {"drift": preflight.drift, "warnings": sorted(warning_codes(preflight))}
    if plan is None:
        return results
    lrs = None
    with contextlib.suppress(sc.NotModelled):  # as under manual optimization
        lrs = [None if math.isnan(lr) else lr for lr in plan.lrs("0").tolist()]
    return {
        **results,
        "batches": plan.end.batches - plan.start.batches,
        "global_step": plan.end.global_step,
        "lrs": lrs,
        "assumptions": plan.assumptions,
    }


def of_every_rank(value):
    if not dist.is_initialized():
        return [value]
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def assert_predicted(reported, *, batches, global_step, lrs):
    """The plan has the run's numbers, and every learning rate that it claims to know."""
    assert reported["drift"] is None
    assert (reported["batches"], reported["global_step"]) == (batches, global_step)
    assert len(reported["lrs"]) == len(lrs)
    known = [(planned, used) for planned, used in zip(reported["lrs"], lrs) if planned is not None]
    assert [planned for planned, _ in known] == pytest.approx(
        [used for _, used in known], rel=1e-9, abs=1e-15
    )


class CollectiveCalls:
    """Counts the calls of torch.distributed that wait for other ranks."""

    NAMES = ("all_reduce", "all_gather", "all_gather_object", "barrier", "broadcast")

    def __enter__(self):
        self.count = 0
        self._patch = pytest.MonkeyPatch()
        for name in (*self.NAMES, "broadcast_object_list"):
            self._patch.setattr(dist, name, self._counted(getattr(dist, name)))
        return self

    def __exit__(self, *_):
        self._patch.undo()

    def _counted(self, function):
        def counted_function(*args, **kwargs):
            self.count += 1
            return function(*args, **kwargs)

        return counted_function
