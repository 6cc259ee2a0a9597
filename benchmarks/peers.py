"""The core beside NumPy written by hand, torch's scheduler, and the import of its dependencies."""

import collections
import compileall
import itertools
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch

import stepcalc as sc
from benchmarks.measure import Result, best_ratio, time_ratio

STEPS = 10**6
WARMUP_STEPS = 30_000  # 3%
PEAK_LR = 2e-5
LOOKUPS = 5000
SPACINGS = {"updates": 10**7 + 1, "samples": 10**9 + 1, "epochs": 1.25}  # between lookups
TIMELINE_EVENTS = 50_000
TORCH_STEP = "One step of CosineAnnealingLR"
DECAY_SHAPES = {
    "cosine": lambda progress: 0.5 * (1 + np.cos(np.pi * progress)),
    "linear": lambda progress: 1 - progress,
}
FIRST_PLAN = "sc.plan(sc.Run(data=sc.Data(9), batch=sc.Batch(1), length='1 epoch'))"


def results():
    yield from lr_array_results()
    long_plan = build_plan(sc.lr.cosine(PEAK_LR), "1e12 batches")
    yield from position_results(long_plan)
    yield from lr_results(long_plan)
    yield from due_results(long_plan)
    yield timeline_result(long_plan)
    yield from import_results()


def build_plan(curve, length):
    run = sc.Run(
        data=sc.Data(10**8 + 7),
        batch=sc.Batch(4, replicas=8, accumulation=4),
        length=length,
        optimizers=[sc.Optimizer("model", lr=curve)],
        events={"log": "10 updates", "checkpoint": sc.times(10)},
    )
    return sc.plan(run)


def torch_steps(count):
    """A function that steps torch's cosine scheduler this many times."""
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10**9)

    def step_many_times():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about a scheduler that steps before its optimizer
            for _ in range(count):
                scheduler.step()

    return step_many_times


def lrs_by_plan(shape):
    curve = getattr(sc.lr, shape)(PEAK_LR, warmup="3%")
    return build_plan(curve, sc.updates(STEPS)).lrs()


def lrs_by_hand(shape):
    step = np.arange(STEPS, dtype=np.float64)
    # One expression, so that NumPy can reuse its temporary arrays.
    return PEAK_LR * np.where(
        step < WARMUP_STEPS,
        step / WARMUP_STEPS,
        DECAY_SHAPES[shape]((step - WARMUP_STEPS) / (STEPS - WARMUP_STEPS)),
    )


def lr_array_results():
    work = "Build a plan and get 1,000,000 learning rates"
    for shape in DECAY_SHAPES:
        assert np.allclose(lrs_by_plan(shape), lrs_by_hand(shape), rtol=1e-9, atol=0)
        yield Result(
            work=f"{work}, {shape}",
            baseline="NumPy by hand",
            ratio=time_ratio(partial(lrs_by_plan, shape), partial(lrs_by_hand, shape)),
            target=1.5,
        )
    yield Result(
        work=f"{work}, cosine",
        baseline="CosineAnnealingLR stepped 1,000,000 times",
        ratio=time_ratio(partial(lrs_by_plan, "cosine"), torch_steps(STEPS), rounds=2),
        target=1,
    )


def lookup_ratio(look_up, moments):
    def look_up_all():
        return [look_up(moment) for moment in moments]

    return time_ratio(look_up_all, torch_steps(len(moments)), rounds=7)


def position_results(plan):
    for unit, spacing in SPACINGS.items():
        # There are more texts than the parser remembers, so each is parsed every time.
        texts = [f"{index * spacing} {unit}" for index in range(LOOKUPS)]
        amounts = [sc.Amount.parse(text) for text in texts]
        yield Result(
            work=f"One plan.at(an Amount in {unit}) at 10^12 batches",
            baseline=TORCH_STEP,
            ratio=lookup_ratio(plan.at, amounts),
            target=5,
        )
        # This mostly times the parser, which a hot loop avoids by passing an Amount.
        yield Result(
            work=f"One plan.at(new text in {unit}) at 10^12 batches",
            baseline=TORCH_STEP,
            ratio=lookup_ratio(plan.at, texts),
        )


def lr_results(plan):
    moments = {}
    for unit, spacing in SPACINGS.items():
        amounts = [sc.Amount(index * spacing, unit) for index in range(LOOKUPS)]
        moments[f"an Amount in {unit}"] = amounts
    moments["an Event"] = list(plan.events["log"][-LOOKUPS:])
    for kind, whens in moments.items():
        yield Result(
            work=f"One plan.lr({kind}) at 10^12 batches",
            baseline=TORCH_STEP,
            ratio=lookup_ratio(plan.lr, whens),
            target=2,
        )
    # A Position is first checked against every counter, which costs as much as a plan.at.
    positions = [plan.at(event) for event in moments["an Event"]]
    yield Result(
        work="One plan.lr(a Position) at 10^12 batches",
        baseline=TORCH_STEP,
        ratio=lookup_ratio(plan.lr, positions),
        target=3,
    )


def due_results(plan):
    first = plan.end.updates // 2
    in_turn = [sc.updates(first + index) for index in range(LOOKUPS)]
    yield Result(
        work="One plan.due, for each update in turn at 10^12 batches",
        baseline=TORCH_STEP,
        ratio=lookup_ratio(plan.due, in_turn),
        target=3,
    )
    # No loop asks like this, and each such question counts every event afresh.
    far_apart = [sc.updates(index * SPACINGS["updates"]) for index in range(LOOKUPS)]
    yield Result(
        work="One plan.due, for far-apart updates at 10^12 batches",
        baseline=TORCH_STEP,
        ratio=lookup_ratio(plan.due, far_apart),
    )


def timeline_result(plan):
    def iterate():
        events = itertools.islice(plan.timeline("50%"), TIMELINE_EVENTS)
        collections.deque(events, maxlen=0)

    return Result(
        work="One event of timeline()",
        baseline=TORCH_STEP,
        ratio=time_ratio(iterate, torch_steps(TIMELINE_EVENTS), rounds=5),
        target=1,
    )


def seconds_in_new_interpreter(statement):
    """Only the statement is timed, not the interpreter's start."""
    lines = [
        "import time",
        "start = time.process_time()",
        statement,
        "print(time.process_time() - start)",
    ]
    return float(subprocess.check_output([sys.executable, "-c", "\n".join(lines)]))


def import_results():
    compileall.compile_dir(Path(sc.__file__).parent, quiet=1)  # as installing does
    baseline = "import numpy, attrs"
    statements = {
        "import stepcalc": ("import stepcalc", 1.5),
        "import stepcalc and a first plan": (f"import stepcalc as sc; {FIRST_PLAN}", 1.75),
    }
    for work, (statement, target) in statements.items():
        ratio = best_ratio(
            partial(seconds_in_new_interpreter, statement),
            partial(seconds_in_new_interpreter, baseline),
            rounds=15,
        )
        yield Result(work=work, baseline=baseline, ratio=ratio, target=target)
