"""A type checker accepts each documented way to describe a run, and rejects common mistakes."""

import inspect
import subprocess
import sys
import typing

import pytest

import stepcalc as sc
from tests.helpers.paths import ROOT
from tests.helpers.public_api import documented_objects

VALID_PROGRAM = """
from fractions import Fraction

import attrs

import stepcalc as sc

data = sc.Data(1e3, shards="drop", last_batch="fill", leftover="carry")
stream = sc.Data(epoch="500 updates")
small = sc.Batch(4, replicas=2, sequence_length=128)
fit = sc.Batch.from_global(64, micro=4, sequence_length=128, rounding="up")
ramp = sc.ramp(fit.batch, start=4, step=4, over="10%")

run = sc.Run(data=data, batch=small, length="3 epochs", events={"checkpoint": sc.times(3)})
sc.Run(data=stream, batch=fit, length=sc.tokens(3e9), rounding="up")
sc.Run(data=data, batch=ramp, length=sc.epochs(Fraction(1, 3)), global_step="all")
sc.Run(data=data, batch={"0 updates": small, sc.epochs(1): fit}, length="2 epochs")
text_phases = {"0 updates": small, "1 epoch": fit.batch}
sc.Run(data=data, batch=text_phases, length="2 epochs")
amount_phases = {sc.updates(0): small}
sc.Run(data=data, batch=amount_phases, length="2 epochs")

curve = sc.lr.warmup_stable_decay(3e-4, warmup="3%", decay=sc.share(0.1), shape="sqrt")
swa = sc.SWA("75%", 0.05, anneal="2 epochs", shape="linear", every=sc.times(4))
optimizers = [
    sc.Optimizer("fixed", lr=1e-4, every="2 updates", swa=swa),
    sc.Optimizer("curved", lr=curve, every=sc.every("3 updates")),
    sc.Optimizer("stepped", lr=sc.Scheduler(curve, every="1 epoch"), repeats=2),
]
sc.Run(
    data=data,
    batch=small,
    length="3 epochs",
    optimizers=optimizers,
    events={"log": "10 updates", "validate": sc.epochs(1), "save": "5%" | sc.at("0%")},
    global_step=["fixed", "curved"],
)
attrs.evolve(run, length="4 epochs")
sc.Run(data=run.data, batch=run.batch, length=run.length, global_step=run.global_step)

plan = sc.plan(run)
lost: sc.LostWork = sc.lost_work(plan, "200 updates")
sc.resume(plan, lost.checkpoint, batch=text_phases, lr=curve, keep="updates")
unit: str = run.length.unit
"""

MISTAKES = [
    "sc.Run(data=data, batch=small, length=1000)",
    'sc.Run(data=data, batch="large", length="1 epoch")',
    'sc.Run(data=data, batch={"0 updates": 8}, length="1 epoch")',
    'sc.Run(data=data, batch=small, length="1 epoch", events={"log": 10})',
    'sc.Run(data=data, batch=small, length="1 epoch", global_step="fixed")',
    "sc.Run(data=data, batch=small)",
    'sc.Data(10, shards="oops")',
    "sc.Batch(4, 8)",
    'sc.Optimizer("adam", lr="3e-4")',
    'sc.every("1 epoch", per="epochs")',
    'sc.lr.one_cycle(0.1, shape="round")',
    "sc.lr.cosine(0.1, warmup=100)",
    "run.length.nonsense",
    "sc.nonsense",
]


def test_the_valid_program_runs():
    namespace = {}
    exec(VALID_PROGRAM, namespace)
    assert namespace["unit"] == "epochs"


def test_mypy_rejects_the_mistakes_and_nothing_else(tmp_path):
    lines = VALID_PROGRAM.splitlines() + MISTAKES
    program = tmp_path / "program.py"
    program.write_text("\n".join(lines), encoding="utf-8")
    mypy = subprocess.run(
        [sys.executable, "-m", "mypy", "--follow-imports=silent", program],
        cwd=ROOT,  # to share the project's settings and its cache
        capture_output=True,
        text=True,
    )
    rejected = set()
    for message in mypy.stdout.splitlines():
        if ": error:" in message:
            line_number = int(message.split(":")[1])
            rejected.add(lines[line_number - 1])
    assert rejected == set(MISTAKES), mypy.stdout + mypy.stderr


@pytest.mark.skipif(sys.version_info < (3, 10), reason="`int | None` cannot be evaluated")
@pytest.mark.parametrize("module_name", ["stepcalc", "stepcalc.lr"])
def test_annotations_can_be_evaluated_at_run_time(module_name):
    """Libraries that build objects from config files need this."""
    unresolved = []
    for name, value in documented_objects(module_name):
        if name == "plot":  # it names matplotlib's types, and matplotlib is optional
            continue
        if isinstance(value, property):
            value = value.fget
        try:
            typing.get_type_hints(value)
            if inspect.isclass(value):
                typing.get_type_hints(value.__init__)
        except NameError as error:
            unresolved.append(f"{name}: {error}")
    assert unresolved == []


def test_dir_lists_the_public_names_and_others_are_attribute_errors():
    assert dir(sc) == sorted(sc.__all__)
    assert not hasattr(sc, "nonsense")
