"""The core beside NumPy written by hand, torch's scheduler, and the import of its dependencies."""

import collections
import compileall
import itertools
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import torch

import stepcalc as sc
from benchmarks.measure import time_ratio

STEPS = 10**6


def plan_of(curve, length):
    events = {"log": "10 updates", "checkpoint": sc.times(10)}
    data, batch = sc.Data(10**8 + 7), sc.Batch(4, replicas=8, accumulation=4)
    return sc.plan(
        sc.Run(
            data=data,
            batch=batch,
            length=length,
            optimizers=[sc.Optimizer("model", lr=curve)],
            events=events,
        )
    )


def by_hand(shape, warm=30_000):
    x = np.arange(STEPS, dtype=np.float64)
    return 2e-5 * np.where(x < warm, x / warm, shape((x - warm) / (STEPS - warm)))


def torch_steps(n):
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(
        torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1), 10**9
    )

    def steps():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about a scheduler that steps before its optimizer
            for _ in range(n):
                scheduler.step()

    return steps


def imports(statement):
    """Only the import is timed, not the interpreter's start."""
    code = (
        f"import time; start = time.process_time(); {statement}; print(time.process_time() - start)"
    )
    return float(subprocess.check_output([sys.executable, "-c", code]))


def rows():
    shapes = {"cosine": lambda p: 0.5 * (1 + np.cos(np.pi * p)), "linear": lambda p: 1 - p}
    for name, shape in shapes.items():

        def rates(name=name):
            return plan_of(getattr(sc.lr, name)(2e-5, warmup="3%"), sc.updates(STEPS)).lrs()

        assert np.allclose(rates(), by_hand(shape), rtol=1e-9, atol=0)
        work = f"Build a plan and get 1,000,000 rates, {name}"
        yield work, "NumPy by hand", time_ratio(rates, lambda shape=shape: by_hand(shape)), 1.5
        if name == "cosine":
            yield (
                work,
                "CosineAnnealingLR stepped 1,000,000 times",
                time_ratio(rates, torch_steps(STEPS), 2),
                1,
            )

    plan, n = plan_of(sc.lr.cosine(2e-5), "1e12 batches"), 5000
    for unit, size in {"updates": 10**7 + 1, "samples": 10**9 + 1, "epochs": 1.25}.items():
        texts = [f"{k * size} {unit}" for k in range(n)]  # all different, so that each is parsed
        amounts = [sc.Amount.parse(text) for text in texts]
        for kind, given in {"an Amount": amounts, "new text": texts}.items():
            ratio = time_ratio(
                lambda given=given: [plan.at(each) for each in given], torch_steps(n), 7
            )
            yield (
                f"One plan.at({kind} in {unit}) at 10^12 batches",
                "One step of CosineAnnealingLR",
                ratio,
                5,
            )

    def walk():
        collections.deque(itertools.islice(plan.timeline("50%"), 10 * n), 0)

    yield (
        "One event of timeline()",
        "One step of CosineAnnealingLR",
        time_ratio(walk, torch_steps(10 * n), 5),
        1,
    )
    compileall.compile_dir(Path(sc.__file__).parent, quiet=1)  # as installing does
    first_plan = "import stepcalc as sc; sc.plan(sc.Run(data=sc.Data(9), batch=sc.Batch(1), length='1 epoch'))"
    for work, code in {
        "import stepcalc": "import stepcalc",
        "import stepcalc and a first plan": first_plan,
    }.items():
        times = [(imports(code), imports("import numpy, attrs")) for _ in range(15)]
        yield work, "import numpy, attrs", min(a for a, _ in times) / min(b for _, b in times), 1.5
