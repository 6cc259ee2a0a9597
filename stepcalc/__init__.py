"""The arithmetic of training runs: how many steps, when each event happens, and where a resume picks up."""

from stepcalc import lr, solve
from stepcalc.amounts import Amount, batches, epochs, samples, share, steps, tokens, updates
from stepcalc.errors import ConfigError, NotModelled, StepcalcError
from stepcalc.files.store import dumps, loads
from stepcalc.model.cadences import Cadence, at, doubling, every, times
from stepcalc.model.curves import Curve
from stepcalc.model.data import Batch, Data, ramp
from stepcalc.model.optimizers import SWA, Optimizer, Scheduler
from stepcalc.model.run import Run
from stepcalc.planning.calls import DeviceCalls, device_calls
from stepcalc.planning.checks import check
from stepcalc.planning.clock import Position
from stepcalc.planning.disk import lost_work, on_disk
from stepcalc.planning.events import Event, Events
from stepcalc.planning.origin import Finding
from stepcalc.planning.outcome import Resume
from stepcalc.planning.plan import Plan
from stepcalc.planning.resume import resume
from stepcalc.planning.runs import plan
from stepcalc.plotting import plot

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
