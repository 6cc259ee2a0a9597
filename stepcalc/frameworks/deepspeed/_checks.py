"""The findings of a DeepSpeed plan, with fixes in the ds_config's own keys."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc.frameworks.arguments import global_batch_note
from stepcalc.frameworks.deepspeed._arguments import ACCUMULATION, GLOBAL_BATCH, MICRO_BATCH
from stepcalc.frameworks.deepspeed._engine import Engine
from stepcalc.frameworks.deepspeed._schedulers import PEAK_PARAMETERS, Scheduler
from stepcalc.frameworks.kit import Fix, build_finding, checks
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan
from stepcalc.points import ceil_div
from stepcalc.tables import pluralize

_SUGGESTED_LINES = 10  # a fix for a steps_per_print that is too long aims at this many lines


def check_plan(engine: Engine, plan: Plan) -> Iterator[Finding]:
    yield from checks.unread_settings(engine.args.unread)
    if not engine.updates:
        yield from checks.empty_run(plan, _fix_empty_run(engine))
        return
    loader = engine.loader
    keep_all = Fix({"dataloader_drop_last": False})
    yield from checks.dropped_samples(loader.dropped, loader.dataset_size, keep_all)
    yield from checks.unfinished_window(plan, engine.batch.accumulation, _fix_window(engine, plan))
    yield from _check_printing(engine)

    scheduler = engine.scheduler
    if scheduler is not None:
        yield from _check_peak(scheduler)
        yield from _check_warmup(scheduler, engine.updates)
        yield from _check_total(scheduler, engine.updates)
        yield from _check_stairs(scheduler)


def _fix_empty_run(engine: Engine) -> Fix:
    if not engine.loader.batches:
        return Fix({"dataloader_drop_last": False})
    return Fix({"num_epochs": ceil_div(engine.batch.accumulation, engine.loader.batches)})


def _fix_window(engine: Engine, plan: Plan) -> Fix:
    batch = engine.batch
    divisor = checks.nearby_divisor(plan.end.batches, batch.accumulation)
    if divisor is None:
        return Fix(note=f"make the run a multiple of {batch.accumulation:,} batches long")
    samples_per_batch = engine.loader.samples_per_batch
    changes = {ACCUMULATION: divisor}
    if GLOBAL_BATCH in engine.args.given:
        changes[GLOBAL_BATCH] = samples_per_batch * divisor
    if MICRO_BATCH not in engine.args.given:
        changes[MICRO_BATCH] = batch.micro
    return Fix(changes, global_batch_note(samples_per_batch, batch.accumulation, divisor))


def _check_printing(engine: Engine) -> Iterator[Finding]:
    interval = engine.args["steps_per_print"]
    if interval is not None and interval > engine.updates:
        message = (
            f"steps_per_print={interval} prints no progress in "
            f"{pluralize(engine.updates, 'update')}."
        )
        fix = Fix({"steps_per_print": ceil_div(engine.updates, _SUGGESTED_LINES)})
        # A huge interval is the usual way to switch these lines off.
        yield build_finding("never-fires", message, fix, serious=False)


def _fix_parameter(scheduler: Scheduler, parameter: str, value: object, note: str = "") -> Fix:
    section = {"type": scheduler.kind, "params": {**scheduler.given, parameter: value}}
    return Fix({"scheduler": section}, note, python=f"{parameter}={value!r} in scheduler.params")


def _check_peak(scheduler: Scheduler) -> Iterator[Finding]:
    asked = scheduler.optimizer_lr
    used = scheduler.peak_lr
    if asked is None or used == asked:
        return
    parameter = PEAK_PARAMETERS[scheduler.kind]
    source = f"{parameter}={used}"
    if parameter not in scheduler.given:
        source = f"the default {source}"
    message = f"The optimizer's lr={asked} is ignored: {scheduler.kind} uses {source}."
    fix = _fix_parameter(scheduler, parameter, asked, f"or set the optimizer's lr to {used}")
    # A cycle or a range test has learning rates of its own by design.
    yield build_finding("setting-overridden", message, fix, serious=bool(scheduler.warmup))


def _check_warmup(scheduler: Scheduler, updates: int) -> Iterator[Finding]:
    if not scheduler.warmup:
        if scheduler.takes("cycle_first_step_size"):
            fix = _fix_parameter(scheduler, "cycle_first_step_size", updates // 2)
            if updates < 2:
                fix = Fix(note="make the run longer")
            yield from checks.warmup_exceeds_run(scheduler["cycle_first_step_size"], updates, fix)
        return

    tenth = max(2, updates // 10)
    fix = _fix_parameter(scheduler, "warmup_num_steps", tenth)
    if tenth >= updates:
        fix = Fix(note="make the run longer")
    yield from checks.warmup_exceeds_run(scheduler.warmup, updates, fix)

    shape = scheduler["warmup_type"]
    if shape not in ("linear", "log"):
        message = f"warmup_type={shape!r} is not known to DeepSpeed, which warms up by 'log'."
        fix = _fix_parameter(scheduler, "warmup_type", "linear", "or 'log'")
        yield build_finding("setting-overridden", message, fix)


def _check_total(scheduler: Scheduler, updates: int) -> Iterator[Finding]:
    if not scheduler.takes("total_num_steps"):
        return
    total = scheduler["total_num_steps"]
    if total == updates:
        return
    if total > updates:
        effect = "so the learning rate never finishes its decay"
    elif scheduler.old_rules and scheduler.kind == "WarmupCosineLR":
        effect = "so the cosine climbs again"
    else:
        effect = "so the last ones have the lowest learning rate"
    message = f"total_num_steps={total}, but the run has {pluralize(updates, 'update')}, {effect}."
    fix = _fix_parameter(scheduler, "total_num_steps", updates)
    serious = checks.is_noticeable(abs(total - updates), updates)
    yield build_finding("schedule-length", message, fix, serious=serious)


def _check_stairs(scheduler: Scheduler) -> Iterator[Finding]:
    if not scheduler.old_rules:
        return
    for parameter in ("cycle_first_stair_count", "cycle_second_stair_count"):
        if scheduler.given.get(parameter):
            message = f"{parameter}={scheduler[parameter]} is ignored: this release has no stairs."
            fix = _fix_parameter(scheduler, parameter, 0, "or a newer DeepSpeed")
            yield build_finding("setting-overridden", message, fix)
