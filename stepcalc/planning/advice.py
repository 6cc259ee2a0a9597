"""The findings of a Run, with fixes in the names of its own fields."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc.model.cadences import Every
from stepcalc.model.optimizers import Scheduler
from stepcalc.model.run import Change
from stepcalc.planning import checks
from stepcalc.planning.checks import severity
from stepcalc.planning.course import Course
from stepcalc.planning.explain import phases_run, update_reaching
from stepcalc.planning.firing import amounts_of
from stepcalc.planning.origin import Finding
from stepcalc.planning.outcome import Resume
from stepcalc.planning.plan import Plan
from stepcalc.planning.report import rounded
from stepcalc.planning.schedules import Term
from stepcalc.tables import counted


def findings(course: Course, plan: Plan) -> Iterator[Finding]:
    yield from checks.empty_run(plan, f"use a length of at least '{counted(plan.start.updates + 1, 'update')}'.")
    if plan.end.updates > plan.start.updates:
        yield from _data(course, plan)
        yield from _stride(course, plan)
        for name, schedule in course.schedules.items():
            for term in schedule.terms[-1:]:
                yield from _rate(course, plan, name, term)
        yield from _events(course, plan)


def _data(course: Course, plan: Plan) -> Iterator[Finding]:
    data, phase = course.run.data, phases_run(course)[-1][0]
    if not phase.body or plan.end.epoch == plan.start.epoch:
        return
    batches, size = phase.body.batches, phase.batch.accumulation
    if data.leftover == "flush" and batches % size:
        message = f"An epoch has {counted(batches, 'batch', 'batches')}, so its last update has {batches % size:,} where {size:,} are meant."
        yield Finding("short-window", severity(batches < size), message, "use Data(leftover='carry').")
    dropped = course.layout.waste(plan.end.batches)[1]
    if data.samples and dropped:
        share = dropped / (data.samples * plan.end.epoch)
        rules = {"shards": "pad", "last_batch": "keep", "leftover": "flush"}
        fix = ", ".join(f"{field}={keep!r}" for field, keep in rules.items() if getattr(data, field) == "drop")
        message = f"{counted(dropped, 'sample')} in {counted(plan.end.epoch, 'epoch')} ({share:.1%}) go unread."
        yield Finding("dropped-samples", severity(share > 0.05), message, f"use Data({fix}).")


def _stride(course: Course, plan: Plan) -> Iterator[Finding]:
    amounts = {"length": [course.length], **{name: amounts_of(each) for name, each in course.run.events.items()}}
    users = [name for name, own in amounts.items() if any(each.unit == "steps" and not each.share for each in own)]
    if users and plan.end.global_step > plan.end.updates:
        message = (
            f"global_step reaches {plan.end.global_step:,} in {counted(plan.end.updates, 'update')}, "
            f"so the steps of {' and '.join(users)} pass faster than updates."
        )
        fix = f"count in 'updates' or '{course.names[-1]} steps', or use global_step='updates'."
        yield Finding("global-step-stride", "warning", message, fix)


def _rate(course: Course, plan: Plan, name: str, term: Term) -> Iterator[Finding]:
    if not isinstance(term.source, Scheduler) or term.begin >= plan.end.batches:
        return
    clock, shape = course.clock, term.shape
    zero, last = (clock.reading(term.axis, tick) for tick in (term.begin, clock.end))
    if shape.warm >= last > zero:
        message = f"The warm-up of {name!r} lasts {rounded(shape.warm - zero)} {term.axis} but the run {rounded(last - zero)}, so no step uses the peak rate."
        yield Finding("warmup-exceeds-run", "warning", message, "use a share, such as warmup='10%'.")
    elif shape.end is not None and shape.end != last and term.source.curve.parts[-1].kind != "constant":
        yield from _length(course, plan, name, term)
    stepped = clock.counter(f"{name} steps")
    ticks = course.schedules[name].ticks[term.event]
    first = min(ticks.reach(ticks.count(term.begin) + 1), clock.end)
    held = stepped.count(first) - stepped.count(term.begin)
    idle = not plan._rates[name].in_force(term.begin)
    if term.source.every and held > course.schedules[name].optimizer.repeats and first > plan.start.batches:
        if idle or first == clock.end or clock.reading(term.axis, first) > shape.warm > zero:
            rate = plan._rates[name].in_force(term.begin)
            message = f"The scheduler of {name!r} steps {term.source.every!r}, so the first {held:,} steps all use the rate {rate:.4g}."
            yield Finding(
                "scheduler-clock",
                "warning",
                message,
                "leave out Scheduler(every=...), so that it steps with its optimizer.",
            )


def _length(course: Course, plan: Plan, name: str, term: Term) -> Iterator[Finding]:
    assert term.shape.end is not None
    zero, last = (course.clock.reading(term.axis, tick) for tick in (term.begin, course.clock.end))
    finish, rate = update_reaching(course, term, term.shape.end), plan.lr(plan.end, name)
    fix = (
        "give sc.resume a new lr=." if term.ends_with_run else "leave out until=, so that the curve ends with the run."
    )
    if finish is None:
        share = float((last - zero) / (term.shape.end - zero))
        message = f"The run ends {share:.0%} of the way along the curve of {name!r}, at the rate {rate:.4g}."
        yield Finding("schedule-length", severity(share < 0.75), message, fix)
    elif finish < plan.end.updates:
        held = plan.end.updates - finish
        message = f"The curve of {name!r} ends at update {finish:,}, and the last {counted(held, 'update')} hold the rate {rate:.4g}."
        yield Finding(
            "schedule-length", severity(not rate or term.ends_with_run or 4 * held > plan.end.updates), message, fix
        )


def _events(course: Course, plan: Plan) -> Iterator[Finding]:
    run = course.run
    for optimizer in run.optimizers:
        yield from checks.never_fires(plan, f"optimizer/{optimizer.name}", "give the Optimizer a shorter every=.")
    if "swa_average" in plan.events:
        yield from checks.never_fires(plan, "swa_average", "give SWA an earlier start or a shorter every=.")
    for name, cadence in run.events.items():
        yield from checks.never_fires(plan, name, f"use events={{{name!r}: sc.times(10)}}, or a shorter interval.")
        yield from checks.mid_window(
            plan, name, f"give {name!r} its cadence in updates, not batches.", serious=name != "log"
        )
        if isinstance(cadence, Every) and cadence.per == "epoch" and not (cadence.start or cadence.until):
            if cadence.amount.unit in ("updates", "batches") and not cadence.amount.share:
                yield from checks.uneven_cadence(plan, name, f"give {name!r} per='run'.", unit=cadence.amount.unit)
    if "checkpoint" in run.events:
        yield from checks.no_final_checkpoint(plan, "add | sc.at('100%') to the cadence of 'checkpoint'.")
        if "validation" in run.events:
            yield from checks.save_without_validation(
                plan, "join the cadence of 'checkpoint' to that of 'validation' with |.", serious=False
            )


def resume_findings(course: Course, resume: Resume, change: Change) -> Iterator[Finding]:
    plan, before = resume.plan, resume.before
    if resume.repeated_samples:
        message = f"The checkpoint is inside an accumulation window, so {counted(resume.repeated_samples, 'sample')} are read again."
        yield Finding("resume-data", "warning", message, "give 'checkpoint' its cadence in updates, not batches.")
    if resume.unseen_samples:
        message = (
            f"The new batch leaves {counted(resume.unseen_samples, 'more sample')} of the interrupted epoch unread."
        )
        yield Finding(
            "resume-data",
            "warning",
            message,
            "keep the batch until the epoch ends, or use Data rules that drop nothing.",
        )
    if resume.skip_batches is None:
        message = f"Sample {resume.first_sample:,} is not the start of a batch of the new size, so skipping batches cannot reach it."
        yield Finding("resume-data", "note", message, "start the loader at first_sample, as PlanSampler does.")
    for name, schedule in course.schedules.items():
        if name in change.lr and name in before._rates:
            old, new = (each._rates[name].in_force(change.at) for each in (before, plan))
            if abs(new - old) > 0.01 * old:
                message = f"The rate of {name!r} jumps from {old:.4g} to {new:.4g}."
                yield Finding("resume-lr", "note", message, "leave out lr=, so that the rate goes on from its value.")
        elif schedule.terms and schedule.terms[-1].shape.end is not None and plan.end.updates > before.end.updates:
            finish = update_reaching(course, schedule.terms[-1], schedule.terms[-1].shape.end)
            if finish is not None and finish <= before.end.updates and (change.length or finish <= plan.start.updates):
                message = f"The curve of {name!r} ends at update {finish:,}, so the added updates hold the rate {plan.lr(plan.end, name):.4g}."
                yield Finding("resume-lr", "warning", message, "give sc.resume a new lr=.")
