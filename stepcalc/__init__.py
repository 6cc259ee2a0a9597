"""The arithmetic of training runs: how many steps, when each event happens, and where a resume picks up."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepcalc import lr, solve
    from stepcalc._run.planner import plan
    from stepcalc._run.resume import resume
    from stepcalc.amounts import Amount, batches, epochs, samples, share, steps, tokens, updates
    from stepcalc.analysis.checkpoints import lost_work, on_disk
    from stepcalc.analysis.device_calls import DeviceCalls, device_calls
    from stepcalc.errors import ConfigError, NotModelled, StepcalcError
    from stepcalc.files.store import dumps, loads
    from stepcalc.model.cadences import Cadence, at, doubling, every, times
    from stepcalc.model.curves import Curve
    from stepcalc.model.data import Batch, Data, ramp
    from stepcalc.model.optimizers import SWA, Optimizer, Scheduler
    from stepcalc.model.run import Run
    from stepcalc.planning.checks import check
    from stepcalc.planning.clock import Position
    from stepcalc.planning.events import Event, Events
    from stepcalc.planning.findings import Finding
    from stepcalc.planning.plan import Plan
    from stepcalc.planning.results import Resume
    from stepcalc.plotting import plot

__version__ = "0.1.0"

# Each name's module loads when the name is first used, so that a program pays only for what it needs.
_HOMES = {
    "amounts": "Amount batches epochs samples share steps tokens updates",
    "errors": "ConfigError NotModelled StepcalcError",
    "files.store": "dumps loads",
    "model.cadences": "Cadence at doubling every times",
    "model.curves": "Curve",
    "model.data": "Batch Data ramp",
    "model.optimizers": "SWA Optimizer Scheduler",
    "model.run": "Run",
    "analysis.device_calls": "DeviceCalls device_calls",
    "planning.checks": "check",
    "planning.clock": "Position",
    "analysis.checkpoints": "lost_work on_disk",
    "planning.events": "Event Events",
    "planning.findings": "Finding",
    "planning.results": "Resume",
    "planning.plan": "Plan",
    "_run.resume": "resume",
    "_run.planner": "plan",
    "plotting": "plot",
}

__all__ = [
    "SWA",
    "Amount",
    "Batch",
    "Cadence",
    "ConfigError",
    "Curve",
    "Data",
    "DeviceCalls",
    "Event",
    "Events",
    "Finding",
    "NotModelled",
    "Optimizer",
    "Plan",
    "Position",
    "Resume",
    "Run",
    "Scheduler",
    "StepcalcError",
    "at",
    "batches",
    "check",
    "device_calls",
    "doubling",
    "dumps",
    "epochs",
    "every",
    "loads",
    "lost_work",
    "lr",
    "on_disk",
    "plan",
    "plot",
    "ramp",
    "resume",
    "samples",
    "share",
    "solve",
    "steps",
    "times",
    "tokens",
    "updates",
]

if not TYPE_CHECKING:  # a type checker should still object to a name that is not there

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'stepcalc' has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names.split()), None)
        module = importlib.import_module(f"stepcalc.{home or name}")
        globals()[name] = found = getattr(module, name) if home else module
        return found

    def __dir__() -> list[str]:
        return __all__
