"""Where a plan came from, and what only that source can say about it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Sequence

import attrs

if TYPE_CHECKING:
    from stepcalc.planning.plan import Plan

Row = Sequence[str]


@attrs.frozen
class Finding:
    """Something that will not go as its author thinks. `severity` is "warning" or "note".

    >>> empty = sc.plan(sc.Run(data=sc.Data(), batch=sc.Batch(8), length="5 samples"))
    >>> [(finding.code, finding.severity) for finding in sc.check(empty)]
    [('empty-run', 'warning')]
    """

    code: str
    severity: str
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.severity} [{self.code}] {self.message} Fix: {self.fix}"


class Origin:
    """A Run, or a framework's arguments. Subclasses are frozen values, and answer only when asked."""

    __slots__ = ()

    @property
    def title(self) -> str:
        """The heading of the plan's table."""
        raise NotImplementedError

    @property
    def resume_with(self) -> str:
        """The function that resumes such a plan, for messages."""
        raise NotImplementedError

    @property
    def keep_last(self) -> int | None:
        """How many checkpoints stay on disk, or None for all."""
        return None

    def global_size(self, tick: int) -> int:
        """The samples in a full update, from this tick on."""
        raise NotImplementedError

    def facts(self, plan: Plan) -> Iterable[Row]:
        """Rows of the plan's table between the totals and the events, each a label and a text."""
        raise NotImplementedError

    def working(self, plan: Plan) -> Iterable[Row]:
        """Rows of `explain()`."""
        raise NotImplementedError

    def findings(self, plan: Plan) -> Iterable[Finding]:
        """What `check` returns."""
        raise NotImplementedError
