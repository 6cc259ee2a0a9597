"""The arithmetic of training runs: step counts, events, learning rates and resumes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepcalc._lazy import import_on_use

if TYPE_CHECKING:
    from stepcalc import lr, solve
    from stepcalc._run.planner import plan
    from stepcalc._run.resume import resume
    from stepcalc.amounts import Amount, batches, epochs, samples, share, steps, tokens, updates
    from stepcalc.analysis.checkpoints import lost_work, on_disk
    from stepcalc.analysis.device_calls import DeviceCalls, device_calls
    from stepcalc.analysis.side_by_side import SideBySide, side_by_side
    from stepcalc.analysis.timing.result import Job, Timing, timing
    from stepcalc.analysis.timing.speed import Speed
    from stepcalc.errors import ConfigError, NotModelled, StepcalcError
    from stepcalc.files.store import dumps, loads
    from stepcalc.model.cadences import Cadence, at, doubling, every, times
    from stepcalc.model.curves import Curve
    from stepcalc.model.data import Batch, BatchFit, Data, Ramp, ramp
    from stepcalc.model.optimizers import SWA, Optimizer, Scheduler
    from stepcalc.model.run import Change, Run
    from stepcalc.planning.checks import check
    from stepcalc.planning.clock import Position
    from stepcalc.planning.events import Events
    from stepcalc.planning.findings import Finding, Findings
    from stepcalc.planning.moments import Event
    from stepcalc.planning.plan import Plan
    from stepcalc.planning.results import LostWork, Resume
    from stepcalc.plotting import plot

__version__ = "0.2.0"

# A module is imported when one of its names is first used, which keeps `import stepcalc` fast.
_NAMES_BY_MODULE = {
    "amounts": ["Amount", "batches", "epochs", "samples", "share", "steps", "tokens", "updates"],
    "errors": ["ConfigError", "NotModelled", "StepcalcError"],
    "model.cadences": ["Cadence", "at", "doubling", "every", "times"],
    "model.curves": ["Curve"],
    "model.data": ["Batch", "BatchFit", "Data", "Ramp", "ramp"],
    "model.optimizers": ["SWA", "Optimizer", "Scheduler"],
    "model.run": ["Change", "Run"],
    "planning.checks": ["check"],
    "planning.clock": ["Position"],
    "planning.events": ["Events"],
    "planning.moments": ["Event"],
    "planning.findings": ["Finding", "Findings"],
    "planning.plan": ["Plan"],
    "planning.results": ["LostWork", "Resume"],
    "_run.planner": ["plan"],
    "_run.resume": ["resume"],
    "analysis.checkpoints": ["lost_work", "on_disk"],
    "analysis.device_calls": ["DeviceCalls", "device_calls"],
    "analysis.side_by_side": ["SideBySide", "side_by_side"],
    "analysis.timing.result": ["Job", "Timing", "timing"],
    "analysis.timing.speed": ["Speed"],
    "files.store": ["dumps", "loads"],
    "plotting": ["plot"],
    "lr": [],
    "solve": [],
}

__all__ = [
    "SWA",
    "Amount",
    "Batch",
    "BatchFit",
    "Cadence",
    "Change",
    "ConfigError",
    "Curve",
    "Data",
    "DeviceCalls",
    "Event",
    "Events",
    "Finding",
    "Findings",
    "Job",
    "LostWork",
    "NotModelled",
    "Optimizer",
    "Plan",
    "Position",
    "Ramp",
    "Resume",
    "Run",
    "Scheduler",
    "SideBySide",
    "Speed",
    "StepcalcError",
    "Timing",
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
    "side_by_side",
    "solve",
    "steps",
    "times",
    "timing",
    "tokens",
    "updates",
]


if not TYPE_CHECKING:  # a type checker that saw __getattr__ would accept any misspelt name
    __getattr__ = import_on_use(__name__, _NAMES_BY_MODULE)

    def __dir__() -> list[str]:
        return __all__
