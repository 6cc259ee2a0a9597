"""The origin of a plan whose events were moved onto the boundaries of device calls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, cast

import attrs

from stepcalc.analysis.call_boundaries import Boundaries, host_events
from stepcalc.analysis.event_updates import event_updates
from stepcalc.model.data import Batch
from stepcalc.planning.findings import Finding
from stepcalc.planning.job_settings import JobSettings
from stepcalc.planning.origin import Origin, Row, job_settings, moves_events, resolved_run
from stepcalc.planning.plan import Plan, internals
from stepcalc.tables import pluralize

if TYPE_CHECKING:
    from stepcalc._run.resolved import ResolvedRun


@attrs.frozen(kw_only=True)
class DeviceCallOrigin(Origin):
    """Answers as the Run or the framework would, and adds what the device calls change.

    Attributes:
        wanted: The plan that `device_calls` was given.
        boundaries: Where the calls end.
    """

    wanted: Plan
    boundaries: Boundaries

    @property
    def _source(self) -> Origin:
        """The Run's or the framework's origin, even if `wanted` was itself made of calls."""
        origin = internals(self.wanted).origin
        while moves_events(origin):
            origin = internals(cast(DeviceCallOrigin, origin).wanted).origin
        return origin

    @property
    def title(self) -> str:
        return f"{self._source.title}, in calls of {pluralize(self.boundaries.size, 'update')}"

    @property
    def resume_with(self) -> str:
        return f"{self._source.resume_with} on the plan that the device calls were made from"

    @property
    def keep_last(self) -> int | None:
        return self._source.keep_last

    def batch_at(self, tick: int) -> Batch | None:
        return self._source.batch_at(tick)

    def configured_lr(self) -> float | None:
        return self._source.configured_lr()

    def global_size(self, tick: int) -> int:
        return self._source.global_size(tick)

    def batch_change_ticks(self) -> Sequence[int]:
        return self._source.batch_change_ticks()

    def assumptions(self) -> Iterable[str]:
        return self.wanted.assumptions

    def facts(self, plan: Plan) -> Iterable[Row]:
        return self._source.facts(plan)

    def working(self, plan: Plan) -> Iterator[Row]:
        yield from internals(self.wanted).origin.working(self.wanted)
        yield "device calls", self.boundaries.describe()
        for name in host_events(plan):
            if self.boundaries.furthest_move(event_updates(self.wanted, name)):
                yield name, f"each moves to the nearest end of a call: {plan.events[name]}"

    def findings(self, plan: Plan) -> Iterator[Finding]:
        # Moving events makes their gaps uneven, which the tolerance allowed. So that one check
        # looks at the events as they were wanted, and all the others at the moved ones.
        origin = internals(self.wanted).origin
        for finding in origin.findings(plan):
            if finding.code != "uneven-cadence":
                yield finding
        for finding in origin.findings(self.wanted):
            if finding.code == "uneven-cadence":
                yield finding
        yield from internals(self.wanted).added_findings

    def _job_settings(self, plan: Plan) -> JobSettings:
        # The source would resume and replan the run without its device calls.
        settings = job_settings(internals(self.wanted).origin, self.wanted)
        return attrs.evolve(settings, resume=None, replan=None)

    def _resolved_run(self) -> ResolvedRun | None:
        return resolved_run(self._source)

    def _moves_events(self) -> bool:
        return True
