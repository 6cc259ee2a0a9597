"""The findings of a Run, with fixes in the names of its own fields."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc._run.explain import phases_run, update_reaching
from stepcalc._run.lr_schedule import Term
from stepcalc._run.resolved import ResolvedRun
from stepcalc.model.cadences import Cadence, Every, cadence_amounts
from stepcalc.model.data import Batch
from stepcalc.model.optimizers import Scheduler
from stepcalc.model.run import Change
from stepcalc.planning import checks
from stepcalc.planning.checks import severity
from stepcalc.planning.formatting import format_number
from stepcalc.planning.origin import Finding
from stepcalc.planning.plan import Plan, internals
from stepcalc.planning.results import Resume
from stepcalc.tables import pluralize

_NEW_CURVE = "give sc.resume a new lr."


def findings(resolved: ResolvedRun, plan: Plan) -> Iterator[Finding]:
    yield from checks.empty_run(
        plan, f"use a length of at least '{pluralize(plan.start.updates + 1, 'update')}'."
    )
    if plan.end.updates == plan.start.updates:
        return
    yield from _data(resolved, plan)
    yield from _stride(resolved, plan)
    for name, schedule in resolved.schedules.items():
        # Only the terms that set a rate from here on: the one in force, and SWA's.
        for term, later in zip(schedule.terms, [*schedule.terms[1:], None]):
            stop = later.begin if later else plan.end.batches
            if isinstance(term.source, Scheduler) and max(term.begin, plan.start.batches) < stop:
                yield from _curve(resolved, plan, name, term, stop)
                yield from _cadence(resolved, plan, name, term, stop)
    yield from _events(resolved, plan)


def _data(resolved: ResolvedRun, plan: Plan) -> Iterator[Finding]:
    data, phase = resolved.run.data, phases_run(resolved)[-1][0]
    if not phase.body or plan.end.epoch == plan.start.epoch:
        return
    if data.leftover == "flush":
        yield from checks.short_window(
            phase.body.batches, phase.batch.accumulation, "use Data(leftover='carry')."
        )
    dropped = resolved.layout.waste(plan.end.batches)[1]
    if data.samples and dropped:
        share = dropped / (data.samples * plan.end.epoch)
        rules = {"shards": "pad", "last_batch": "keep", "leftover": "flush"}
        fix = ", ".join(
            f"{field}={keep!r}" for field, keep in rules.items() if getattr(data, field) == "drop"
        )
        message = f"The run drops {pluralize(dropped, 'sample')} in {pluralize(plan.end.epoch, 'epoch')} ({share:.1%})."
        yield Finding("dropped-samples", severity(share > 0.05), message, f"use Data({fix}).")


def _stride(resolved: ResolvedRun, plan: Plan) -> Iterator[Finding]:
    amounts = {
        "length": [resolved.length],
        **{name: cadence_amounts(each) for name, each in resolved.cadences.items()},
    }
    users = [
        name
        for name, own in amounts.items()
        if any(each.unit == "steps" and not each.share for each in own)
    ]
    if users and plan.end.global_step > plan.end.updates:
        message = (
            f"global_step reaches {plan.end.global_step:,} in {pluralize(plan.end.updates, 'update')}, "
            f"so the steps of {' and '.join(users)} pass faster than updates."
        )
        fix = f"count in 'updates' or '{resolved.names[-1]} steps', or use global_step='updates'."
        yield Finding("global-step-stride", "warning", message, fix)


def _curve(
    resolved: ResolvedRun, plan: Plan, name: str, term: Term, stop: int
) -> Iterator[Finding]:
    """Whether a curve fits the stretch in which it sets the rate, which ends at tick `stop`."""
    assert isinstance(term.source, Scheduler)
    shape, rate = term.shape, internals(plan).lr_schedules[name].lr_at(stop)
    zero, last = (resolved.clock.value_at(term.axis, tick) for tick in (term.begin, stop))
    fix = "leave out until, so that the curve ends with the run."
    if shape.warm >= last > zero:
        message = (
            f"The warm-up of {name!r} lasts {format_number(shape.warm - zero)} {term.axis} "
            f"of the {format_number(last - zero)} that there are, so no step uses the peak rate."
        )
        yield Finding(
            "warmup-exceeds-run", "warning", message, "use a small share, such as warmup='5%'."
        )
    elif shape.end is None or term.source.curve.parts[-1].kind == "constant":
        return
    elif shape.end > last and stop == plan.end.batches:
        share = float((last - zero) / (shape.end - zero))
        message = f"The run ends {share:.0%} of the way along the curve of {name!r}, at the rate {rate:.4g}."
        yield Finding("schedule-length", severity(share < 0.75), message, fix)
    elif shape.end < last and (finish := update_reaching(resolved, term, shape.end)) is not None:
        held = resolved.clock.updates.count(stop) - finish
        message = f"The curve of {name!r} ends at update {finish:,}; its last rate, {rate:.4g}, holds for {held:,} more."
        fix = _NEW_CURVE if term.ends_with_run else fix
        serious = not rate or term.ends_with_run or 4 * held > plan.end.updates
        yield from [Finding("schedule-length", severity(serious), message, fix)] * (held > 0)


def _cadence(
    resolved: ResolvedRun, plan: Plan, name: str, term: Term, stop: int
) -> Iterator[Finding]:
    """Whether a scheduler steps too seldom for its curve: never, or only after a spell at 0 or the whole warm-up."""
    assert isinstance(term.source, Scheduler)
    clock, schedule = resolved.clock, resolved.schedules[name]
    ticks, steps = schedule.ticks[term.event], clock.counter(f"{name} steps")
    first = min(ticks.first_tick_at(ticks.count(term.begin) + 1), stop)
    held, rate = (
        steps.count(first) - steps.count(term.begin),
        internals(plan).lr_schedules[name].lr_at(term.begin),
    )
    if not term.source.every or held <= schedule.optimizer.repeats or first <= plan.start.batches:
        return
    skips_warmup = (
        clock.value_at(term.axis, first) > term.shape.warm > clock.value_at(term.axis, term.begin)
    )
    if not rate or skips_warmup or (first == stop and term.source.curve.kind != "constant"):
        message = f"The scheduler of {name!r} steps {term.source.every!r}: {held:,} steps use its first rate, {rate:.4g}."
        fix = "leave out Scheduler(every=...), so that it steps with its optimizer."
        yield Finding("scheduler-clock", "warning", message, fix)


def _events(resolved: ResolvedRun, plan: Plan) -> Iterator[Finding]:
    for name in resolved.names:
        yield from checks.never_fires(
            plan, f"optimizer/{name}", "give the Optimizer a shorter every."
        )
    if "swa_average" in plan.events:
        yield from checks.never_fires(
            plan, "swa_average", "give SWA an earlier start or a shorter every."
        )
    for name, cadence in resolved.cadences.items():
        yield from checks.never_fires(
            plan, name, f"use events={{{name!r}: sc.times(10)}}, or a shorter interval."
        )
        yield from checks.mid_window(
            plan, name, f"count {name!r} in updates, not batches.", serious=name != "log"
        )
        if unit := _restarting_unit(cadence):
            yield from checks.uneven_cadence(plan, name, f"give {name!r} per='run'.", unit=unit)
    if "checkpoint" in resolved.cadences:
        fix = "add | sc.at('100%') to the cadence of 'checkpoint'."
        if resolved.run.changes:  # a 100% that has passed stays where it was
            fix = "give sc.resume a cadence for 'checkpoint' with | sc.at('100%') in it, as events={'checkpoint': ...}."
        yield from checks.no_final_checkpoint(plan, fix)
    if "checkpoint" in resolved.cadences and "validation" in resolved.cadences:
        fix = "add the cadence of 'checkpoint' to that of 'validation', with |."
        yield from checks.save_without_validation(plan, fix, serious=False)


def _restarting_unit(cadence: Cadence) -> str | None:
    """The unit of a plain interval that restarts each epoch, the one way for a single rule to be uneven by accident."""
    if (
        not isinstance(cadence, Every)
        or cadence.per == "run"
        or cadence.start
        or cadence.until
        or cadence.amount.share
    ):
        return None
    return cadence.amount.unit if cadence.amount.unit in ("updates", "batches") else None


def resume_findings(resolved: ResolvedRun, resume: Resume, change: Change) -> Iterator[Finding]:
    if resume.repeated_samples:
        again = pluralize(resume.repeated_samples, "sample")
        message = (
            f"The checkpoint is inside an accumulation window, so the run goes back by {again}."
        )
        yield Finding(
            "resume-data", "warning", message, "count 'checkpoint' in updates, not batches."
        )
    if resume.unseen_samples:
        message = f"The change leaves {pluralize(resume.unseen_samples, 'more sample')} of this epoch unread."
        fix = "keep the batch until the epoch ends, or use Data rules that drop nothing."
        yield Finding("resume-data", "warning", message, fix)
    if resume.skip_batches is None:
        message = (
            f"No whole number of batches of the new size reaches sample {resume.first_sample:,}."
        )
        yield Finding(
            "resume-data", "note", message, "start the loader at first_sample, as PlanSampler does."
        )
    plan, before = resume.plan, resume.before
    final = internals(before).origin.global_size(before.end.batches)
    if isinstance(change.batch, Batch) and final != internals(before).origin.global_size(change.at):
        message = f"The new batch also replaces the phases to come, which would have reached {final:,} samples."
        yield Finding(
            "resume-ignored",
            "note",
            message,
            "give batch as phases or a ramp, counted from the original start.",
        )
    for name, rate in internals(before).lr_schedules.items():
        old, new, term = (
            rate.lr_at(change.at),
            plan.lr(plan.start, name),
            resolved.schedules[name].terms[-1],
        )
        if name in change.lr and abs(new - old) > 0.01 * old:
            message = f"The rate of {name!r} jumps from {old:.4g} to {new:.4g}."
            yield Finding(
                "resume-lr",
                "note",
                message,
                "leave out lr, so that the rate goes on from its value.",
            )
        end = (
            None
            if name in change.lr or term.shape.end is None
            else max(term.shape.end, term.shape.bend)
        )
        finish = None if end is None else update_reaching(resolved, term, end)
        if change.length and finish is not None and finish <= before.end.updates < plan.end.updates:
            last = plan.lr(plan.end, name)
            message = f"The curve of {name!r} ends at update {finish:,}, so the added updates hold the rate {last:.4g}."
            yield Finding("resume-lr", "warning", message, _NEW_CURVE)
