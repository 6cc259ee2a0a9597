"""`plan`: the Plan of a Run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from stepcalc._run import checks as advice
from stepcalc._run import explain
from stepcalc._run.resolved import Course, course_of
from stepcalc.errors import ConfigError, brief
from stepcalc.model.run import Run
from stepcalc.planning.events import Rule
from stepcalc.planning.origin import Finding, Origin, Row
from stepcalc.planning.plan import Plan, assemble


@attrs.frozen
class RunOrigin(Origin):
    course: Course = attrs.field(eq=False)

    @property
    def title(self) -> str:
        course = self.course
        return f"Plan for {course.length}" + ("" if course.goal == course.length else ", resumed with another batch")

    @property
    def resume_with(self) -> str:
        return "sc.resume"

    def global_size(self, tick: int) -> int:
        return self.course.layout.phase_at(tick).batch.global_size

    def facts(self, plan: Plan) -> Iterable[Row]:
        return explain.facts(self.course)

    def working(self, plan: Plan) -> Iterable[Row]:
        return explain.working(self.course, plan)

    def findings(self, plan: Plan) -> Iterable[Finding]:
        return advice.findings(self.course, plan)


def plan_of(course: Course, rules: Sequence[Rule], start: int) -> Plan:
    rates = {name: schedule.rate(course.clock) for name, schedule in course.schedules.items() if schedule.terms}
    return assemble(RunOrigin(course), course.clock, rules, rates, start, course.run)


def plan(run: Run) -> Plan:
    """Work out a run. Neither this nor any question about the plan costs more for a longer run.

    >>> batch = sc.Batch(micro=4, replicas=8, accumulation=4)
    >>> sc.plan(sc.Run(data=sc.Data(52_002), batch=batch, length="3 epochs")).end.updates
    1221
    """
    if not isinstance(run, Run):
        raise ConfigError(f"plan(run={brief(run)}): that is not a Run; build one with sc.Run(data=, batch=, length=).")
    course = course_of(run)
    return plan_of(course, course.rules, 0)
