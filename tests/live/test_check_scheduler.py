"""Real torch schedulers against plans: their learning rates, their faults, and no harm done."""

import copy
import math
import pickle
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.optim import lr_scheduler as schedulers

import stepcalc as sc
from stepcalc.adapters.torch import check_scheduler, scheduler_trial
from stepcalc.adapters.torch.scheduler_checks import with_scheduler
from stepcalc.frameworks import lightning

pytestmark = pytest.mark.filterwarnings("ignore")

EPOCHS = 10
UPDATES = 200
PLAN = sc.plan(sc.Run(data=sc.Data(UPDATES // EPOCHS), batch=sc.Batch(1), length="10 epochs"))


def sgd(lr=0.1):
    return torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=lr, momentum=0.9)


def warm_up_then_cosine(optimizer, warmup, decay):
    parts = [
        schedulers.LinearLR(optimizer, 0.01, total_iters=warmup),
        schedulers.CosineAnnealingLR(optimizer, decay),
    ]
    return schedulers.SequentialLR(optimizer, parts, [warmup])


def by_formula(formula):
    return lambda optimizer: schedulers.LambdaLR(optimizer, formula)


SOUND = {
    "one cycle": lambda o: schedulers.OneCycleLR(o, 0.1, total_steps=UPDATES),
    "three phases": lambda o: schedulers.OneCycleLR(o, 0.1, UPDATES, three_phase=True),
    "cosine": lambda o: schedulers.CosineAnnealingLR(o, UPDATES),
    "cosine a step short": lambda o: schedulers.CosineAnnealingLR(o, UPDATES - 2),
    "cosine after a warm-up": lambda o: warm_up_then_cosine(o, 20, UPDATES),
    "restarts": lambda o: schedulers.CosineAnnealingWarmRestarts(o, 30),
    "cycles": lambda o: schedulers.CyclicLR(o, 0.01, 0.1, 20),
    "exponential": lambda o: schedulers.ExponentialLR(o, 0.99),
    "staircase": lambda o: schedulers.StepLR(o, 60),
    "a late milestone": lambda o: schedulers.MultiStepLR(o, [100, 5000]),
    "constant after a warm-up": lambda o: schedulers.LinearLR(o, 0.1, total_iters=20),
    "decay to a floor": lambda o: schedulers.LinearLR(o, 1.0, 0.1, total_iters=50),
    "linear": by_formula(lambda n: min(n / 10, (UPDATES - n) / (UPDATES - 10))),
    "inverse square root": by_formula(lambda n: min((n + 1) / 20, math.sqrt(20 / (n + 1)))),
    "constant": by_formula(lambda n: 1.0),
}
SOUND_BY_EPOCH = {
    "cosine": lambda o: schedulers.CosineAnnealingLR(o, EPOCHS),
    "exponential": lambda o: schedulers.ExponentialLR(o, 0.95),
    "staircase": lambda o: schedulers.StepLR(o, 3),
    "one cycle": lambda o: schedulers.OneCycleLR(o, 0.1, total_steps=EPOCHS),
    "cosine after a warm-up": lambda o: warm_up_then_cosine(o, 2, EPOCHS - 2),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_schedule_has_no_finding(name):
    assert check_scheduler(SOUND[name](sgd()), PLAN) == ()


@pytest.mark.parametrize("name", SOUND_BY_EPOCH)
def test_a_sound_schedule_in_epochs_has_no_finding(name):
    assert check_scheduler(SOUND_BY_EPOCH[name](sgd()), PLAN, interval="epoch") == ()


@pytest.mark.parametrize(
    ("make", "interval", "code", "words"),
    [
        (lambda o: schedulers.OneCycleLR(o, 0.1, 199), "step", "schedule-length", "update 200"),
        (lambda o: schedulers.OneCycleLR(o, 0.1, 4), "epoch", "schedule-length", "update 100"),
        (by_formula([1.0, 0.5].__getitem__), "step", "schedule-length", "IndexError"),
        (lambda o: warm_up_then_cosine(o, 5000, 9), "step", "warmup-exceeds-run", "5,000"),
        (lambda o: schedulers.CosineAnnealingLR(o, 120), "step", "schedule-length", "climbs"),
        (lambda o: warm_up_then_cosine(o, 20, 50), "step", "schedule-length", "lasts 70"),
        (lambda o: schedulers.CosineAnnealingLR(o, 6400), "step", "schedule-length", "6,400"),
        (lambda o: schedulers.PolynomialLR(o, 100), "step", "schedule-length", "100 of 200"),
        (lambda o: schedulers.ExponentialLR(o, 0.5), "step", "schedule-length", "zero"),
        (by_formula(lambda n: 1 - n / 197), "step", "schedule-length", "negative"),
        (SOUND["one cycle"], "epoch", "scheduler-clock", "only 10 times in 200"),
        (SOUND["cosine"], "epoch", "scheduler-clock", "lasts 200"),
        (SOUND["constant after a warm-up"], "epoch", "scheduler-clock", "warms up for 20"),
        (SOUND["staircase"], "epoch", "scheduler-clock", "at step 60"),
        (by_formula(lambda n: min(1, n / 2)), "epoch", "scheduler-clock", "starts at zero"),
    ],
)
def test_a_schedule_that_does_not_fit(make, interval, code, words):
    (finding,) = check_scheduler(make(sgd()), PLAN, interval=interval)
    assert (finding.code, finding.severity) == (code, "warning")
    assert words in finding.message


def test_a_resumed_plan_counts_from_the_start_of_the_run():
    scheduler = schedulers.OneCycleLR(sgd(), 0.1, total_steps=150)
    for _ in range(100):
        scheduler.step()
    (finding,) = check_scheduler(scheduler, sc.resume(PLAN, "100 updates").plan)
    assert "lasts 150 steps but the run makes 200" in finding.message


@given(
    st.sampled_from(sorted(SOUND)),
    st.sampled_from(["step", "epoch"]),
    st.integers(1, 3),
    st.integers(1, 3),
)
def test_the_plan_has_the_learning_rates_of_a_real_loop(name, interval, frequency, accumulation):
    plan = lightning.plan(
        trainer={"max_epochs": 4, "accumulate_grad_batches": accumulation},
        dataloader={"dataset_size": 20},
        optimizers=[{"scheduler": {"interval": interval, "frequency": frequency}}],
    )
    optimizer = sgd()
    scheduler = SOUND[name](optimizer)
    plan = with_scheduler(plan, "0", scheduler)

    used = []
    for event in plan.timeline():
        if event.name == "optimizer/0":
            used.append(optimizer.param_groups[0]["lr"])
        elif event.name == "scheduler/0":
            scheduler.step()
    assert plan.lrs().tolist() == used
    assert plan.lr(plan.end) == optimizer.param_groups[0]["lr"]
    assert pickle.loads(pickle.dumps(plan)).lrs().tolist() == used


class Counter:
    calls = 0

    def __call__(self, step):
        self.calls += 1
        return 1 / self.calls


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.history = []

    def factor(self, step):
        self.history.append(step)
        return 1 / len(self.history)


class OwnMethod(schedulers.LambdaLR):
    def __init__(self, optimizer):
        self.calls = 0
        super().__init__(optimizer, self.factor)

    def factor(self, step):
        self.calls += 1
        return 1 / self.calls


def counting_closure():
    calls = 0

    def factor(step):
        nonlocal calls
        calls += 1
        print("a line for each step")
        return 1 / calls

    return factor


def from_an_iterator():
    factors = iter([1 / n for n in range(1, 999)])
    return lambda step: next(factors)


@pytest.mark.parametrize("lr", [0.1, torch.tensor(0.1)], ids=["float", "tensor"])
@pytest.mark.parametrize(
    "make",
    [
        lambda o: schedulers.LambdaLR(o, Counter()),
        lambda o: schedulers.LambdaLR(o, Model().factor),
        lambda o: schedulers.LambdaLR(o, counting_closure()),
        lambda o: schedulers.LambdaLR(o, from_an_iterator()),
        OwnMethod,
        SOUND["one cycle"],
        SOUND["cosine after a warm-up"],
    ],
)
def test_the_live_scheduler_is_not_touched(make, lr, capsys):
    checked = make(sgd(copy.deepcopy(lr)))
    untouched = make(sgd(copy.deepcopy(lr)))
    capsys.readouterr()
    assert "unchecked" not in [finding.code for finding in check_scheduler(checked, PLAN)]
    assert capsys.readouterr().out == ""
    for _ in range(30):
        for scheduler in (checked, untouched):
            scheduler.step()
        first, second = (s.optimizer.param_groups[0] for s in (checked, untouched))
        assert (first["lr"], first["momentum"]) == (second["lr"], second["momentum"])


def test_no_parameter_is_copied(monkeypatch):
    model = Model()
    scheduler = schedulers.LambdaLR(torch.optim.SGD(model.parameters(), lr=0.1), model.factor)
    for method in ("clone", "__deepcopy__"):
        monkeypatch.setattr(torch.nn.Parameter, method, None, raising=False)
    assert check_scheduler(scheduler, PLAN) == ()


def from_a_generator():
    factors = (1 / n for n in range(1, 999))
    return lambda step: next(factors)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (schedulers.ReduceLROnPlateau, "follows a metric"),
        (lambda o: schedulers.LambdaLR(o, from_a_generator()), "generator"),
        (by_formula(lambda n: random.random()), "random"),
        (by_formula(lambda n: np.random.rand()), "random"),
        (by_formula(lambda n: float(torch.rand(()))), "random"),
    ],
)
def test_what_cannot_be_foreseen_is_a_note_and_draws_no_random_number(make, reason):
    scheduler = make(sgd())
    before = random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()
    (finding,) = check_scheduler(scheduler, PLAN)
    assert (finding.code, finding.severity) == ("unchecked", "note")
    assert reason in finding.message
    assert (random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()) == before


def test_the_work_is_capped_and_the_rest_is_unknown(monkeypatch):
    monkeypatch.setattr(scheduler_trial, "MAX_SECONDS", 0.05)
    plan = lightning.plan(
        trainer={"max_steps": 10**12},
        dataloader={"dataset_size": 100},
        optimizers=[{"scheduler": {"interval": "step"}}],
    )
    plan = with_scheduler(plan, "0", schedulers.CosineAnnealingLR(sgd(), 10**12))
    assert any("of 1,000,000,000,000" in sentence for sentence in plan.assumptions)
    assert plan.lr(plan.start) == 0.1
    assert math.isnan(plan.lr(plan.end))


@pytest.mark.parametrize(
    ("scheduler", "interval", "message"),
    [(0.1, "step", "not a torch scheduler"), (schedulers.StepLR(sgd(), 1), "batch", "'step'")],
)
def test_bad_input(scheduler, interval, message):
    with pytest.raises(sc.ConfigError, match=message):
        check_scheduler(scheduler, PLAN, interval=interval)
