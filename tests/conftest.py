"""The Hypothesis profiles: "quick" is seeded, "long" draws afresh, and "unshrunk" stops at the first failure."""

import os

from hypothesis import HealthCheck, Phase, settings
from hypothesis.internal import conjecture
from hypothesis.internal.conjecture import engine

# Hypothesis mixes in constants from whichever modules are loaded, so a seeded run would still depend on the test order.
if hasattr(conjecture, "providers"):  # the releases for Python 3.8 do not
    conjecture.providers._get_local_constants = lambda: conjecture.providers._local_constants
# It also spends most examples on near copies of earlier ones, which for a large value such as a Run adds little.
engine.ConjectureRunner.generate_mutations_from = lambda self, data: None

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate, Phase.shrink],
)
settings.register_profile(
    "long", settings.get_profile("quick"), derandomize=False, max_examples=5000
)
settings.register_profile(
    "unshrunk", settings.get_profile("quick"), phases=[Phase.explicit, Phase.generate]
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

os.environ.setdefault("MPLBACKEND", "Agg")
