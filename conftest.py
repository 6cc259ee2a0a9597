"""Names that every docstring example may use, and the Hypothesis profiles."""

import os

import pytest
from hypothesis import HealthCheck, settings

import stepcalc as sc

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def rates(lr, updates):
    optimizers = [sc.Optimizer("model", lr=lr)]
    run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length=sc.updates(updates), optimizers=optimizers)
    return [round(rate, 3) for rate in sc.plan(run).lrs().tolist()]


@pytest.fixture(autouse=True, scope="session")
def _example_names(doctest_namespace):
    doctest_namespace.update(sc=sc, rates=rates)
