"""The updates at which device calls end, and how events are moved onto them."""

from __future__ import annotations

import attrs
import numpy as np

from stepcalc.analysis.event_updates import representative_ticks, rule_updates
from stepcalc.errors import NotModelled
from stepcalc.planning.plan import Plan, event_roles, internals
from stepcalc.planning.rules import Rule
from stepcalc.points import NOTHING, Points, Stride, ceil_div, only, pick, ranked, splice
from stepcalc.tables import pluralize


@attrs.frozen
class Boundaries:
    """The updates at which the host has control: `first`, every `size` after it, and `last`.

    Examples:
        >>> import numpy as np
        >>> Boundaries(first=0, last=10, size=4).ends.nth(np.arange(1, 4)).tolist()
        [4, 8, 10]
    """

    first: int
    last: int
    size: int

    @property
    def count(self) -> int:
        """The number of calls."""
        return ceil_div(self.last - self.first, self.size)

    @property
    def ends(self) -> Points:
        """The last update of each call."""
        if not self.count:
            return NOTHING
        return splice(
            [
                (self.first, self._full_call_ends),
                (self.last - 1, only(self.last)),
            ]
        )

    @property
    def _full_call_ends(self) -> Points:
        return Stride(self.size, self.first + self.size)

    def nearest(self, updates: Points) -> Points:
        """Move each update to its nearest boundary, or to the later one in a tie.

        Updates that are `size` or more apart stay apart.

        Examples:
            >>> import numpy as np
            >>> from stepcalc.points import Listed
            >>> moved = Boundaries(first=0, last=10, size=4).nearest(Listed([1, 5, 9]))
            >>> moved.nth(np.arange(1, 4)).tolist()
            [0, 4, 10]
        """
        # Updates up to the middle of the first call go back to the start, and those past the
        # middle of the last call go on to the end. The last call may be short.
        last_call_start = self.first + (self.count - 1) * self.size
        first_middle = self.first + (self.size - 1) // 2
        last_middle = (last_call_start + self.last - 1) // 2
        at_start = only(self.first, updates.count(first_middle))
        near_end = updates.count(self.last) - updates.count(last_middle)
        at_end = only(self.last, near_end)

        # Any other update goes to the end of call n if it is before the middle of call n + 1.
        later_middles = Stride(self.size, first_middle + self.size)
        inner_updates = updates.within(first_middle, last_middle)
        calls = ranked(inner_updates, later_middles)
        between = pick(self._full_call_ends, calls)
        return splice(
            [
                (self.first - 1, at_start),
                (self.first, between),
                (self.last - 1, at_end),
            ]
        )

    def furthest_move(self, updates: Points) -> int:
        """The furthest that `nearest` moves any of these updates."""
        try:
            sampled = representative_ticks(updates, [self.ends], self.last)
        except NotModelled:  # the two patterns take too long to repeat, so give the bound
            return self.size // 2
        backward = (sampled - self.first) % self.size
        forward = np.minimum(self.size - backward, self.last - sampled)
        moves = np.minimum(backward, forward)
        return int(moves.max(initial=0))

    def describe(self) -> str:
        """The calls in words, such as "9 of 11 updates, then 1 of 2"."""
        full_calls, remainder = divmod(self.last - self.first, self.size)
        text = f"{full_calls:,} of {pluralize(self.size, 'update')}"
        if remainder:
            text += f", then 1 of {remainder:,}"
        return text


def host_events(plan: Plan) -> list[str]:
    """The events that must fall between calls. Optimizers and schedulers step inside a call."""
    roles = event_roles(plan)
    return [name for name, role in roles.items() if role.kind in ("user", "swa_average")]


def move_rule(plan: Plan, rule: Rule, boundaries: Boundaries) -> Rule:
    """The rule with its remaining events on their nearest boundaries."""
    start = plan.start.batches
    moved = boundaries.nearest(rule_updates(plan, rule))

    # Events that are done keep their ticks, if those are before the plan's start.
    done_before_start = min(rule.done, rule.ticks.count(start - 1))
    done_at_start = rule.done - done_before_start
    at_start = only(start, done_at_start + moved.count(boundaries.first))
    updates = internals(plan).clock.updates
    later = pick(updates, moved.within(boundaries.first))
    ticks = splice(
        [
            (-1, rule.ticks),
            (start - 1, at_start),
            (start, later),
        ]
    )
    return attrs.evolve(rule, ticks=ticks)
