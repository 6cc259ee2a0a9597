"""Each learning-rate curve against the scheduler of torch or transformers that it stands for."""

import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.optim import lr_scheduler
from torch.optim.swa_utils import SWALR
from transformers import optimization

import stepcalc as sc
from stepcalc import lr, updates
from tests.helpers.builders import simple_plan

PEAK = 0.1
FLOOR = 0.01

totals = st.integers(4, 60)
small_numbers = st.integers(1, 9)


@st.composite
def totals_and_warmups(draw):
    total = draw(totals)
    return total, draw(st.integers(0, min(20, total - 1)))


def build_optimizer():
    return torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=PEAK)


def assert_same_lrs(total, curve, build_scheduler, **settings):
    """Compare a curve with a real scheduler, over a run of `total` updates."""
    optimizer = build_optimizer()
    scheduler = build_scheduler(optimizer, **settings)
    real_lrs = []
    for step in range(total):
        real_lrs.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if step + 1 < total:  # OneCycleLR refuses a step past its end
            scheduler.step()
    planned_lrs = simple_plan(None, length=updates(total), lr=curve).lrs()
    assert planned_lrs == pytest.approx(real_lrs, rel=1e-9, abs=1e-15), curve


@given(totals_and_warmups(), small_numbers)
def test_the_curves_of_transformers(lengths, n):
    total, warmup_steps = lengths
    warmup = updates(warmup_steps)
    endless = functools.partial(assert_same_lrs, total, num_warmup_steps=warmup_steps)
    ending = functools.partial(endless, num_training_steps=total)

    endless(lr.constant(PEAK, warmup=warmup), optimization.get_constant_schedule_with_warmup)
    endless(
        lr.inverse_sqrt(PEAK, warmup=warmup, timescale=updates(n)),
        optimization.get_inverse_sqrt_schedule,
        timescale=n,
    )
    ending(lr.linear(PEAK, warmup=warmup), optimization.get_linear_schedule_with_warmup)
    ending(lr.cosine(PEAK, warmup=warmup), optimization.get_cosine_schedule_with_warmup)
    ending(
        lr.cosine(PEAK, warmup=warmup, cycles=2),
        optimization.get_cosine_with_hard_restarts_schedule_with_warmup,
        num_cycles=2,
    )
    ending(
        lr.polynomial(PEAK, power=n, floor=FLOOR, warmup=warmup),
        optimization.get_polynomial_decay_schedule_with_warmup,
        lr_end=FLOOR,
        power=n,
    )
    decay = min(n, total - warmup_steps)
    for shape, decay_type in {"cosine": "cosine", "linear": "linear", "sqrt": "1-sqrt"}.items():
        ending(
            lr.warmup_stable_decay(PEAK, warmup=warmup, decay=updates(decay), shape=shape),
            optimization.get_wsd_schedule,
            num_decay_steps=decay,
            decay_type=decay_type,
        )


@given(totals, small_numbers)
def test_the_curves_of_torch(total, n):
    compare = functools.partial(assert_same_lrs, total)
    compare(
        lr.cosine(PEAK, floor=FLOOR), lr_scheduler.CosineAnnealingLR, T_max=total, eta_min=FLOOR
    )
    compare(
        lr.cosine(PEAK, floor=FLOOR, cycles=total, until=updates(n * total)),
        lr_scheduler.CosineAnnealingWarmRestarts,
        T_0=n,
        eta_min=FLOOR,
    )
    compare(
        lr.polynomial(PEAK, power=0.5, until=updates(n)),
        lr_scheduler.PolynomialLR,
        total_iters=n,
        power=0.5,
    )
    compare(
        lr.step_decay(PEAK, every=updates(n), factor=0.5),
        lr_scheduler.StepLR,
        step_size=n,
        gamma=0.5,
    )
    compare(lr.one_cycle(PEAK), lr_scheduler.OneCycleLR, max_lr=PEAK, total_steps=total)
    compare(
        lr.one_cycle(PEAK, rise=0.5, shape="linear"),
        lr_scheduler.OneCycleLR,
        max_lr=PEAK,
        total_steps=total,
        pct_start=0.5,
        anneal_strategy="linear",
    )
    compare(
        lr.cyclic(PEAK, floor=FLOOR, period=updates(3 * n), rise=1 / 3),
        lr_scheduler.CyclicLR,
        base_lr=FLOOR,
        max_lr=PEAK,
        step_size_up=n,
        step_size_down=2 * n,
    )


@given(totals, st.lists(st.integers(0, 70), max_size=5))
def test_milestones_are_those_of_torch(total, milestones):
    curve = lr.multi_step(PEAK, milestones=map(updates, milestones), factor=0.3)
    assert_same_lrs(total, curve, lr_scheduler.MultiStepLR, milestones=milestones, gamma=0.3)


@given(totals, small_numbers)
def test_a_warmup_from_above_zero_is_a_linear_scheduler(total, n):
    curve = lr.constant(PEAK, warmup=updates(n), warmup_from=PEAK / 3)
    assert_same_lrs(total, curve, lr_scheduler.LinearLR, start_factor=1 / 3, total_iters=n)


@given(totals, small_numbers)
def test_a_chain_is_a_sequential_scheduler(total, n):
    def build_scheduler(optimizer):
        fall = lr_scheduler.LinearLR(optimizer, 1.0, end_factor=FLOOR / PEAK, total_iters=n)
        stairs = lr_scheduler.StepLR(optimizer, step_size=2)
        return lr_scheduler.SequentialLR(optimizer, [fall, stairs], milestones=[n])

    curve = lr.chain(
        lr.linear(PEAK, floor=FLOOR, until=updates(n)), lr.step_decay(PEAK, every="2 updates")
    )
    assert_same_lrs(total, curve, build_scheduler)


@given(
    batches=st.integers(1, 4),
    start=st.integers(0, 4),
    anneal=st.integers(0, 5),
    shape=st.sampled_from(["linear", "cosine"]),
)
def test_swa_anneals_as_swalr_does(batches, start, anneal, shape):
    epochs = 10
    optimizer = build_optimizer()
    cosine = lr_scheduler.CosineAnnealingLR(optimizer, epochs * batches)
    swa_scheduler = None
    real_lrs = []
    for epoch in range(epochs):
        if epoch == start:
            strategy = "cos" if shape == "cosine" else shape
            swa_scheduler = SWALR(optimizer, FLOOR, anneal_epochs=anneal, anneal_strategy=strategy)
        for _ in range(batches):
            real_lrs.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            if swa_scheduler is None:
                cosine.step()
        if swa_scheduler is not None:
            swa_scheduler.step()

    swa = sc.SWA(sc.epochs(start), FLOOR, anneal=sc.epochs(anneal), shape=shape)
    optimizers = [sc.Optimizer("model", lr=lr.cosine(PEAK), swa=swa)]
    plan = simple_plan(batches, sc.Batch(1), sc.epochs(epochs), optimizers=optimizers)
    assert plan.lrs() == pytest.approx(real_lrs, rel=1e-9)
