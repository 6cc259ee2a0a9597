"""What `sc.timing` needs from a plan's source: its time limits, its saves and its restarts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING

import attrs

from stepcalc.planning.findings import Fix

if TYPE_CHECKING:
    from stepcalc.planning.moments import Event
    from stepcalc.planning.plan import Plan
    from stepcalc.planning.results import Resume


@attrs.frozen(repr=False)
class TimeLimit:
    """A limit on wall-clock time that the user gave to a framework.

    Attributes:
        argument: The user's name for it, such as "max_time", for messages.
        duration: Its length.
    """

    argument: str
    duration: timedelta


@attrs.frozen(kw_only=True, repr=False)
class JobSettings:
    """What `Origin._job_settings` returns. Leave out whatever the framework does not have.

    The plan itself ignores both limits: it is the run that has all the time it needs.

    Attributes:
        exit_after: Each job saves and exits after this long, as with Megatron's
            `exit_duration_in_mins`.
        budget: The run ends for good after this long, summed over its jobs by a timer that is
            stored in each checkpoint, as with Lightning's `max_time`.
        resume: The framework's own resume of the plan from one of its checkpoint events, with no
            argument changed: `functools.partial(resume, plan)`. `sc.timing` reads from it what a
            restart repeats or skips. Leave it out if a restart goes on exactly where it stopped.
        checkpoint_fix: Takes n, and gives the changes to the user's own arguments that save every
            n updates and at no other interval, such as
            `Fix({"save_strategy": "steps", "save_steps": n})`. The keys are those of any finding.
        checkpoint_multiple: The framework accepts only an n that is a multiple of this, as when
            the Trainer's `load_best_model_at_end` ties saves to evaluations.
        replan: Takes the `changes` of that fix, and plans the run with them. Leave it out for a
            resumed plan. Its checkpoints are then taken to fall on every n-th update.
        event_fix: Like `checkpoint_fix`, for the event of any other name.
        assumptions: What only a timing has to say, such as that the plan is one launch of several.
    """

    exit_after: TimeLimit | None = None
    budget: TimeLimit | None = None
    resume: Callable[[Event], Resume] | None = None
    checkpoint_fix: Callable[[int], Fix] | None = None
    checkpoint_multiple: int = 1
    replan: Callable[[Mapping[str, object]], Plan] | None = None
    event_fix: Callable[[str, int], Fix] | None = None
    assumptions: tuple[str, ...] = ()
