"""`sc.plan`: from a Run to its Plan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import attrs

from stepcalc._run.length import Target
from stepcalc._run.resolved import ResolvedRun, resolve_run
from stepcalc.amounts import Amount
from stepcalc.errors import ConfigError, short_repr
from stepcalc.model.data import Batch
from stepcalc.model.optimizers import highest_lr
from stepcalc.model.run import Run
from stepcalc.planning.clock import DATA_UNITS
from stepcalc.planning.findings import Finding
from stepcalc.planning.origin import Origin, Row, job_settings
from stepcalc.planning.plan import Internals, Plan, assemble, with_recipe

if TYPE_CHECKING:
    from stepcalc.planning.job_settings import JobSettings

_FORMAT_1_ASSUMPTION = (
    "This run was stored by an earlier release, and keeps that release's rules for its batch "
    "phases: a part of an epoch is a part of all its batches, whatever their sizes."
)


@attrs.frozen(repr=False)
class RunOrigin(Origin):
    """The origin of a Run's plan.

    Its tables and checks are imported when they are first used, so that a first plan comes sooner.

    Attributes:
        resolved: The Run, worked out.
        source: The framework's arguments that were translated to the Run, if any were.
    """

    resolved: ResolvedRun = attrs.field(eq=False)
    source: Origin | None = attrs.field(default=None, kw_only=True)

    @property
    def title(self) -> str:
        if self.source is not None:
            return self.source.title
        length = self.resolved.target.length
        if self.resolved.target.goal == length:
            return f"Plan for {length}"
        return f"Plan for {length}, resumed with another batch"

    @property
    def resume_with(self) -> str:
        return "sc.resume"

    @property
    def keep_last(self) -> int | None:
        return None if self.source is None else self.source.keep_last

    def batch_at(self, tick: int) -> Batch:
        return self.resolved.batch_at(tick)

    def configured_lr(self) -> float | None:
        if self.source is not None and self.source.configured_lr() is not None:
            return self.source.configured_lr()
        given = [lr.source for lr in self.resolved.lrs.values() if lr.source is not None]
        return max(map(highest_lr, given), default=None)

    def batch_change_ticks(self) -> Sequence[int]:
        return self.resolved.layout.phase_ticks

    def assumptions(self) -> Iterable[str]:
        if self.source is not None:
            yield from self.source.assumptions()
        if self.resolved.layout.format_1:
            yield _FORMAT_1_ASSUMPTION

    def facts(self, plan: Plan) -> Iterable[Row]:
        from stepcalc._run import explain

        if self.source is not None:
            yield from self.source.facts(plan)
        yield from explain.table_rows(self.resolved, plan)

    def working(self, plan: Plan) -> Iterable[Row]:
        from stepcalc._run import explain

        if self.source is not None:
            yield from self.source.working(plan)
        yield from explain.explanation_rows(self.resolved, plan)

    def findings(self, plan: Plan) -> Iterable[Finding]:
        from stepcalc._run.checks import check_run

        if self.source is not None:  # its user cannot apply a fix in the names of a Run
            return self.source.findings(plan)
        return check_run(self.resolved, plan)

    def _job_settings(self, plan: Plan) -> JobSettings:
        from stepcalc._run.job_settings import run_job_settings

        if self.source is not None:
            return job_settings(self.source, plan)
        return run_job_settings(self.resolved, plan)

    def _resolved_run(self) -> ResolvedRun | None:
        return self.resolved


def plan(run: Run) -> Plan:
    """Work out every counter, event and learning rate of a run.

    Neither this nor any question about the plan costs more for a longer run.

    Args:
        run: The data, batch, length, optimizers and events.

    Returns:
        The run's Plan, from its first batch to its last.

    Raises:
        ConfigError: The run cannot happen, for example because it counts epochs of a stream.
        NotModelled: A cadence is too irregular to count.

    Examples:
        >>> import stepcalc as sc
        >>> batch = sc.Batch(micro=4, replicas=8, accumulation=4)
        >>> sc.plan(sc.Run(data=sc.Data(52_002), batch=batch, length="3 epochs")).end.updates
        1221
    """
    if not isinstance(run, Run):
        raise ConfigError(
            f"plan(run={short_repr(run)}): that is not a Run; "
            "build one with sc.Run(data=, batch=, length=)."
        )
    return _plan_whole_run(run, source=None)


def from_run(source: Origin, run: Run, *, recipe: Callable[[], Plan] | None = None) -> Plan:
    """What `kit.from_run` does."""
    whole = _plan_whole_run(run, source)
    return whole if recipe is None else with_recipe(whole, recipe)


def _plan_whole_run(run: Run, source: Origin | None) -> Plan:
    parts = run_internals(resolve_run(run), source)
    return assemble(
        parts.origin, parts.clock, parts.rules, parts.lr_schedules, run=run, recipe=parts.recipe
    )


def run_internals(resolved: ResolvedRun, source: Origin | None) -> Internals:
    """What the plan of a whole run is made of."""
    if source is None:
        recipe = functools.partial(plan, resolved.run)
    else:
        recipe = functools.partial(from_run, source, resolved.run)
    return Internals(
        origin=RunOrigin(resolved, source=source),
        clock=attrs.evolve(resolved.clock, length=_length_in_force(resolved.target)),
        rules=resolved.rules,
        lr_schedules=resolved.lr_schedules(),
        recipe=recipe,
    )


def _length_in_force(target: Target) -> Amount | None:
    """The user's length, unless a new batch has made the run end somewhere else.

    "1000 updates" on twice the batch end after fewer, and "2T tokens" with keep="updates" after
    more or fewer.
    """
    if target.goal == target.length:
        return target.length
    keeps_data = not isinstance(target.goal, Amount) or target.goal.unit in DATA_UNITS
    if keeps_data and target.length.unit in DATA_UNITS:
        return target.length
    return None
