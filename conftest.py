"""Names that every docstring example may use, and the Hypothesis profiles."""

import os

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

import stepcalc as sc

# Hypothesis mixes in constants from whichever modules are loaded, so a seeded run would still depend on the test order.
if hasattr(providers, "_get_local_constants"):
    providers._get_local_constants = lambda: providers._local_constants

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=["explicit", "generate", "shrink"],
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.register_profile("unshrunk", settings.get_profile("quick"), phases=["explicit", "generate"])
os.environ.setdefault("MPLBACKEND", "Agg")
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def rates(lr, updates):
    optimizers = [sc.Optimizer("model", lr=lr)]
    run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length=sc.updates(updates), optimizers=optimizers)
    return [round(rate, 3) for rate in sc.plan(run).lrs().tolist()]


@pytest.fixture(autouse=True, scope="session")
def _example_names(doctest_namespace):
    doctest_namespace.update(sc=sc, rates=rates)
