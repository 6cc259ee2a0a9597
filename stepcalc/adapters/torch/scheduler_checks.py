"""`check_scheduler`: whether a real torch scheduler fits a plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import attrs
import numpy as np

from stepcalc.adapters.torch.scheduler_review import Review, SchedulerUse, look_ahead
from stepcalc.adapters.torch.scheduler_trial import MAX_SECONDS, SchedulerTrial
from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.model.event_names import scheduler_event
from stepcalc.model.fields import Where, one_of
from stepcalc.planning.findings import Finding, Findings, Fix, build_finding
from stepcalc.planning.listed_lr import with_listed_lr
from stepcalc.planning.plan import (
    Plan,
    as_plan,
    event_ticks,
    internals,
    rules_named,
    with_assumptions,
    with_findings,
)
from stepcalc.points import NEVER, Array

if TYPE_CHECKING:
    from torch.optim.lr_scheduler import LRScheduler

_STEP_EACH_UPDATE = Fix(note="step it after each update")


def check_scheduler(
    scheduler: LRScheduler, plan: Plan, *, interval: Literal["step", "epoch"] = "step"
) -> Findings:
    """Check that a torch scheduler fits a run, by stepping a light copy of it.

    It finds a crash ahead, a warm-up that never ends, a decay that is cut short, a cosine that
    climbs again, a schedule in updates that is stepped once an epoch, and a long stretch at zero.
    The scheduler and its optimizer are not touched. The work stops after about 10 seconds.

    Args:
        scheduler: Any scheduler whose `step()` takes no argument, as it is at the plan's start.
        plan: Any plan. With several optimizers, the scheduler is taken to be the first one's.
        interval: Whether it steps after each optimizer step, or at each epoch's end.

    Returns:
        The findings. An `unchecked` note says what could not be seen, such as the learning rates
        of a scheduler that follows a metric.

    Examples:
        >>> import torch
        >>> import stepcalc as sc
        >>> from stepcalc.adapters.torch import check_scheduler
        >>> optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=0.1)
        >>> scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=20)
        >>> plan = sc.plan(sc.Run(data=sc.Data(100), batch=sc.Batch(8), length="3 epochs"))
        >>> print(check_scheduler(scheduler, plan)[0].message)
        OneCycleLR lasts 20 steps but the run makes 39, so it raises ValueError at update 21.
    """
    plan = as_plan(plan, "check_scheduler")
    if not (hasattr(scheduler, "step") and hasattr(scheduler, "optimizer")):
        raise ConfigError(
            f"check_scheduler(scheduler={short_repr(scheduler)}): that is not a torch scheduler; "
            "give one from torch.optim.lr_scheduler, before accelerator.prepare wraps it."
        )
    one_of("step", "epoch")(interval, Where("check_scheduler", "interval", interval))
    clock = internals(plan).clock
    optimizer_steps = clock.counter(f"{clock.optimizers[0]} steps")
    ticks = optimizer_steps
    if interval == "epoch":
        clock.unit("epochs")  # refuses a run that has none
        assert clock.epochs is not None
        ticks = clock.epochs.ends

    use = SchedulerUse(
        optimizer_steps=optimizer_steps,
        ticks=ticks,
        done=ticks.count(plan.start.batches),
        start=plan.start.batches,
        end=plan.end.batches,
    )
    forecast = _forecast(scheduler, use, _STEP_EACH_UPDATE)
    notes = [
        build_finding("unchecked", f"{gap}.", Fix(note="check it by other means"), serious=False)
        for gap in forecast.gaps
    ]
    return Findings([*forecast.findings, *notes])


def with_scheduler(
    plan: Plan,
    optimizer: str,
    scheduler: Any,
    *,
    step_each_update: Fix = _STEP_EACH_UPDATE,
    event: str | None = None,
    known_until: int = NEVER,
    has_findings: bool = True,
) -> Plan:
    """The plan with the learning rates, findings and assumptions of a live scheduler.

    Args:
        plan: Any plan.
        optimizer: The name of the scheduler's optimizer.
        scheduler: The scheduler, as it is at the plan's start.
        step_each_update: The fix for a scheduler that steps too seldom.
        event: The plan's events at which it steps. By default, the optimizer's scheduler's.
        known_until: The tick from which something else sets the learning rate.
        has_findings: False if the plan's own findings cover this scheduler.
    """
    event = event or scheduler_event(optimizer)
    use = SchedulerUse(
        optimizer_steps=internals(plan).clock.counter(f"{optimizer} steps"),
        ticks=event_ticks(plan, event),
        done=sum(rule.done for rule in rules_named(plan, event)),
        start=plan.start.batches,
        end=min(plan.end.batches, known_until),
    )
    forecast = _forecast(scheduler, use, step_each_update)
    plan = with_listed_lr(plan, optimizer, forecast.lrs, event=event, known_until=known_until)
    if has_findings:
        plan = with_findings(plan, forecast.findings)
    return with_assumptions(plan, forecast.gaps)


@attrs.frozen(kw_only=True)
class _Forecast:
    lrs: Array  # now, and after each step, for as far as they are known
    findings: tuple[Finding, ...] = ()
    gaps: tuple[str, ...] = ()  # what went unchecked


def _forecast(scheduler: Any, use: SchedulerUse, step_each_update: Fix) -> _Forecast:
    name = getattr(scheduler, "display_name", type(scheduler).__name__)
    try:
        trial = SchedulerTrial(scheduler)
        reached_end = trial.step_until(use.scheduler_steps)
        lrs = np.array(trial.lrs)
        if reached_end:
            look_ahead(trial, use)
    except NotModelled as reason:
        gap = f"{name}'s learning rates are not known, because {reason}"
        return _Forecast(lrs=np.empty(0), gaps=(gap,))

    gaps = []
    if not reached_end and trial.error is None:
        gaps.append(
            f"{name} fits the run after its first {trial.steps:,} steps of "
            f"{use.scheduler_steps:,}, which are all that {MAX_SECONDS:g} s could check"
        )
    if trial.group:
        gaps.append(f"The learning rates are those of parameter group {trial.group}")
    review = Review(name, use, trial, step_each_update)
    return _Forecast(lrs=lrs, findings=tuple(review.findings()), gaps=tuple(gaps))
