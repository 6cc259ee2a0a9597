"""Each curve against torch's or transformers' own."""

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.optim import lr_scheduler as theirs
from torch.optim.swa_utils import SWALR
from transformers import optimization as hf

import stepcalc as sc
from stepcalc import lr, updates
from tests.helpers.builders import plan_of

PEAK, FLOOR = 0.1, 0.01


def optimizer():
    return torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=PEAK)


def rates_of(make, total):
    sgd, rates = optimizer(), []
    scheduler = make(sgd)
    for step in range(total):
        rates.append(sgd.param_groups[0]["lr"])
        sgd.step()
        if step + 1 < total:
            scheduler.step()
    return rates


def pairs(total, warm, n):
    """Our curve and their scheduler, for a run of `total` steps with `warm` of warm-up and a small number n."""
    w, decay = updates(warm), min(n, total - warm)
    yield lr.constant(PEAK, warmup=w), lambda o: hf.get_constant_schedule_with_warmup(o, warm)
    yield lr.linear(PEAK, warmup=w), lambda o: hf.get_linear_schedule_with_warmup(o, warm, total)
    yield lr.cosine(PEAK, warmup=w), lambda o: hf.get_cosine_schedule_with_warmup(o, warm, total)
    yield lr.cosine(PEAK, floor=FLOOR), lambda o: theirs.CosineAnnealingLR(o, total, FLOOR)
    yield (
        lr.cosine(PEAK, warmup=w, cycles=2),
        lambda o: hf.get_cosine_with_hard_restarts_schedule_with_warmup(o, warm, total, 2),
    )
    yield (
        lr.cosine(PEAK, floor=FLOOR, cycles=total, until=updates(n * total)),
        lambda o: theirs.CosineAnnealingWarmRestarts(o, n, eta_min=FLOOR),
    )
    yield (
        lr.polynomial(PEAK, power=n, floor=FLOOR, warmup=w),
        lambda o: hf.get_polynomial_decay_schedule_with_warmup(o, warm, total, FLOOR, n),
    )
    yield lr.polynomial(PEAK, power=0.5, until=updates(n)), lambda o: theirs.PolynomialLR(o, n, 0.5)
    yield (
        lr.inverse_sqrt(PEAK, warmup=w, timescale=updates(n)),
        lambda o: hf.get_inverse_sqrt_schedule(o, warm, n),
    )
    for ours, shape in (("cosine", "cosine"), ("linear", "linear"), ("sqrt", "1-sqrt")):
        curve = lr.warmup_stable_decay(PEAK, warmup=w, decay=updates(decay), shape=ours)
        yield (
            curve,
            lambda o, shape=shape: hf.get_wsd_schedule(o, warm, decay, total, decay_type=shape),
        )
    yield lr.step_decay(PEAK, every=updates(n), factor=0.5), lambda o: theirs.StepLR(o, n, 0.5)
    yield lr.one_cycle(PEAK), lambda o: theirs.OneCycleLR(o, PEAK, total)
    yield (
        lr.one_cycle(PEAK, rise=0.5, shape="linear"),
        lambda o: theirs.OneCycleLR(o, PEAK, total, pct_start=0.5, anneal_strategy="linear"),
    )
    yield (
        lr.cyclic(PEAK, floor=FLOOR, period=updates(3 * n), rise=1 / 3),
        lambda o: theirs.CyclicLR(o, FLOOR, PEAK, n, 2 * n),
    )
    yield (
        lr.chain(
            lr.linear(PEAK, floor=FLOOR, until=updates(n)), lr.step_decay(PEAK, every="2 updates")
        ),
        lambda o: theirs.SequentialLR(
            o, [theirs.LinearLR(o, 1.0, FLOOR / PEAK, n), theirs.StepLR(o, 2)], [n]
        ),
    )


@given(st.integers(4, 60), st.integers(0, 20), st.integers(1, 9))
def test_each_curve_matches_theirs(total, warm, n):
    assume(warm < total)
    for curve, make in pairs(total, warm, n):
        ours = plan_of(None, length=updates(total), lr=curve).lrs()
        assert ours == pytest.approx(rates_of(make, total), rel=1e-9, abs=1e-15), curve


@given(
    st.integers(1, 4), st.integers(0, 4), st.integers(0, 5), st.sampled_from(["linear", "cosine"])
)
def test_swa_anneals_as_swalr_does(batches, start, anneal, shape):
    sgd, epochs, rates = optimizer(), 10, []
    cosine, averaging = theirs.CosineAnnealingLR(sgd, epochs * batches), None
    for epoch in range(epochs):
        if epoch == start:
            averaging = SWALR(sgd, FLOOR, anneal, "cos" if shape == "cosine" else shape)
        for _ in range(batches):
            rates.append(sgd.param_groups[0]["lr"])
            sgd.step()
            if not averaging:
                cosine.step()
        if averaging:
            averaging.step()
    swa = sc.SWA(sc.epochs(start), FLOOR, anneal=sc.epochs(anneal), shape=shape)
    plan = plan_of(
        batches,
        sc.Batch(1),
        sc.epochs(epochs),
        optimizers=[sc.Optimizer("model", lr=lr.cosine(PEAK), swa=swa)],
    )
    assert plan.lrs() == pytest.approx(rates, rel=1e-9)
