"""The parts from which a framework's module is built."""

from stepcalc._config.flags import CommandLine
from stepcalc._config.launch import Launch, ask_for
from stepcalc._config.tree import apply_overrides
from stepcalc.frameworks.arguments import Arguments, ArgumentSpec, Option, Unsupported
from stepcalc.frameworks.kit._build import (
    build_plan,
    epoch_ends,
    every_nth,
    every_nth_of_pass,
    find_checkpoint,
    from_run,
    make_clock,
)
from stepcalc.frameworks.kit._framework import ComparisonResult, Framework, Match, ResumeChanges
from stepcalc.model.fields import Where, at_least
from stepcalc.planning import checks
from stepcalc.planning.findings import Fix, build_finding
from stepcalc.planning.loader import Loader, make_loader
from stepcalc.planning.origin import Origin, Row
from stepcalc.planning.plan import with_assumptions
from stepcalc.planning.rules import Rule

__all__ = [
    "ArgumentSpec",
    "Arguments",
    "CommandLine",
    "ComparisonResult",
    "Fix",
    "Framework",
    "Launch",
    "Loader",
    "Match",
    "Option",
    "Origin",
    "ResumeChanges",
    "Row",
    "Rule",
    "Unsupported",
    "Where",
    "apply_overrides",
    "ask_for",
    "at_least",
    "build_finding",
    "build_plan",
    "checks",
    "epoch_ends",
    "every_nth",
    "every_nth_of_pass",
    "find_checkpoint",
    "from_run",
    "make_clock",
    "make_loader",
    "with_assumptions",
]
