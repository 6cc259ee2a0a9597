"""Where a plan came from, and what only that source can say about it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Sequence

from stepcalc.planning.findings import Finding

if TYPE_CHECKING:
    from stepcalc._run.resolved import ResolvedRun
    from stepcalc.model.data import Batch
    from stepcalc.planning.job_settings import JobSettings
    from stepcalc.planning.plan import Plan
    from stepcalc.points import Points

__all__ = ["Finding", "Origin", "Row"]

Row = Sequence[str]


class Origin:
    """The source of a plan: a Run, or a framework's arguments.

    Subclass it as a frozen attrs class. It needs a `title`, and `batch_at` or `global_size`.

    Examples:
        >>> import attrs
        >>> from stepcalc.frameworks import kit
        >>> @attrs.frozen
        ... class Toy(kit.Origin):
        ...     batch_size: int
        ...     title = "Plan for Toy"
        ...
        ...     def global_size(self, tick):
        ...         return self.batch_size
    """

    __slots__ = ()

    @property
    def title(self) -> str:
        """The heading of the plan's table."""
        raise NotImplementedError

    @property
    def resume_with(self) -> str:
        """The function that resumes such a plan, for messages."""
        return "a Run, since this framework's resumes are not modelled"

    @property
    def keep_last(self) -> int | None:
        """How many checkpoints stay on disk, or None for all."""
        return None

    def batch_at(self, tick: int) -> Batch | None:
        """Give the micro-batch, the replicas and the accumulation.

        Args:
            tick: The batches completed.

        Returns:
            The batch of a full update, from this tick on. With None, `plan.batch_at` works one
            out from `global_size` and the plan's counters, as if on one replica.
        """
        return None

    def global_size(self, tick: int) -> int:
        """Give the global batch size.

        Args:
            tick: The batches completed.

        Returns:
            The samples in a full update, from this tick on. By default, those of `batch_at`.
        """
        batch = self.batch_at(tick)
        if batch is None:
            raise NotImplementedError(f"{type(self).__name__} needs batch_at or global_size.")
        return batch.global_size

    def configured_lr(self) -> float | None:
        """Return the peak learning rate as the user configured it, or None if it is not known."""
        return None

    def batch_change_ticks(self) -> Sequence[int]:
        """Return the ticks at which the batch may change. The plan's table lists those phases."""
        return ()

    def assumptions(self) -> Iterable[str]:
        """Return what the plan takes on trust or cannot see, as sentences with no full stop."""
        return ()

    def facts(self, plan: Plan) -> Iterable[Row]:
        """Add to the plan's table.

        Args:
            plan: The plan that has this origin.

        Returns:
            Rows, each a label and a text.
        """
        return ()

    def working(self, plan: Plan) -> Iterable[Row]:
        """Derive the totals, for `plan.explain()`.

        Args:
            plan: The plan that has this origin.

        Returns:
            Rows, each a label and a text.
        """
        return ()

    def findings(self, plan: Plan) -> Iterable[Finding]:
        """Look for likely mistakes.

        Args:
            plan: The plan that has this origin.

        Returns:
            What `sc.check(plan)` reports.
        """
        return ()

    def _job_settings(self, plan: Plan) -> JobSettings:
        """The time limits, checkpoint argument and resume that `sc.timing` should use."""
        from stepcalc.planning.job_settings import JobSettings

        return JobSettings()

    def _resolved_run(self) -> ResolvedRun | None:
        """The Run whose batches the plan has, worked out. None if a framework lays them out."""
        return None

    def _moves_events(self) -> bool:
        """Whether events were moved from where their cadences put them, as device calls do."""
        return False

    def _saves_on_disk(self, plan: Plan, tick: int) -> Points | None:
        """The ticks of the "checkpoint" events that are left by then. None if `keep_last` says."""
        return None


def job_settings(origin: Origin, plan: Plan) -> JobSettings:
    return origin._job_settings(plan)


def resolved_run(origin: Origin) -> ResolvedRun | None:
    return origin._resolved_run()


def moves_events(origin: Origin) -> bool:
    return origin._moves_events()


def saves_on_disk(origin: Origin, plan: Plan, tick: int) -> Points | None:
    return origin._saves_on_disk(plan, tick)
