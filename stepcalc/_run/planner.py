"""`plan`: the Plan of a Run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from stepcalc._run import checks as advice
from stepcalc._run import explain
from stepcalc._run.resolved import ResolvedRun, resolve_run
from stepcalc.errors import ConfigError, short_repr
from stepcalc.model.run import Run
from stepcalc.planning.events import Rule
from stepcalc.planning.origin import Finding, Origin, Row
from stepcalc.planning.plan import Plan, assemble


@attrs.frozen
class RunOrigin(Origin):
    resolved: ResolvedRun = attrs.field(eq=False)

    @property
    def title(self) -> str:
        resolved = self.resolved
        return f"Plan for {resolved.length}" + (
            "" if resolved.goal == resolved.length else ", resumed with another batch"
        )

    @property
    def resume_with(self) -> str:
        return "sc.resume"

    def global_size(self, tick: int) -> int:
        return self.resolved.layout.phase_at(tick).batch.global_size

    def _resolved_run(self) -> ResolvedRun:
        return self.resolved

    def facts(self, plan: Plan) -> Iterable[Row]:
        return explain.facts(self.resolved)

    def working(self, plan: Plan) -> Iterable[Row]:
        return explain.working(self.resolved, plan)

    def findings(self, plan: Plan) -> Iterable[Finding]:
        return advice.findings(self.resolved, plan)


def plan_of(resolved: ResolvedRun, rules: Sequence[Rule], start: int) -> Plan:
    rates = {
        name: schedule.rate(resolved.clock)
        for name, schedule in resolved.schedules.items()
        if schedule.terms
    }
    return assemble(RunOrigin(resolved), resolved.clock, rules, rates, start, resolved.run)


def plan(run: Run) -> Plan:
    """Work out a run. Neither this nor any question about the plan costs more for a longer run.

    >>> batch = sc.Batch(micro=4, replicas=8, accumulation=4)
    >>> sc.plan(sc.Run(data=sc.Data(52_002), batch=batch, length="3 epochs")).end.updates
    1221
    """
    if not isinstance(run, Run):
        raise ConfigError(
            f"plan(run={short_repr(run)}): that is not a Run; build one with sc.Run(data=, batch=, length=)."
        )
    resolved = resolve_run(run)
    return plan_of(resolved, resolved.rules, 0)
