"""The Hypothesis profiles: "quick" is seeded, "long" draws afresh, and "unshrunk" stops early."""

import importlib
import os
import pkgutil

from hypothesis import HealthCheck, Phase, settings

import stepcalc

# Hypothesis also draws the constants that it finds in the modules loaded so far. Loading them all
# first makes a seeded test draw the same examples whichever tests ran before it.
_NEED_EXTRAS = (
    "stepcalc.__main__",
    "stepcalc._config.script",
    "stepcalc._config.shell",
    "stepcalc.adapters._call_loaders",
    "stepcalc.adapters._device_optimizer",
    "stepcalc.adapters.lightning",
    "stepcalc.adapters.poptorch",
    "stepcalc.adapters.torch",
    "stepcalc.adapters.transformers",
)


def _import_modules(package):
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if module.name not in _NEED_EXTRAS:
            imported = importlib.import_module(module.name)
            if module.ispkg:
                _import_modules(imported)


_import_modules(stepcalc)

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],  # it times the machine, as a deadline does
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
