"""The findings of an Accelerate plan."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from stepcalc.frameworks._hf.batches import fix_short_window
from stepcalc.frameworks._hf.schedulers import SCHEDULER_KEYWORDS, HFScheduler
from stepcalc.frameworks.accelerate._settings import DIFFUSERS_KEYWORDS, Settings
from stepcalc.frameworks.kit import Fix, build_finding, checks
from stepcalc.model.event_names import scheduler_event
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan
from stepcalc.points import ceil_div
from stepcalc.tables import pluralize

SCHEDULER_EVENT = scheduler_event("0")

_ENDLESS_SCHEDULERS = ("constant_with_warmup", "inverse_sqrt")  # they ignore num_training_steps
_MIN_SHARE_OF_SCHEDULE = 0.75  # to stop earlier in the schedule than this draws a warning


def find_mistakes(settings: Settings, plan: Plan) -> Iterator[Finding]:
    yield from _check_overridden_by_objects(settings)
    if not plan.end.updates:
        yield from checks.empty_run(plan, _fix_empty_run(settings))
        return
    yield from _check_limits(settings, plan)
    if plan.end.batches >= settings.loader.batches:
        yield from _check_windows(settings, plan)
        yield from _check_last_batch(settings)
    yield from _check_checkpoints(settings, plan)
    scheduler = settings.scheduler
    if scheduler:
        yield from _check_unused_by_scheduler(settings, scheduler)
        yield from _check_scheduler(settings, scheduler, plan)


def describe_stride(settings: Settings) -> str:
    occasion = "update" if settings.scheduler_follows_updates else "batch"
    return f"{settings.scheduler_stride:,} at each {occasion}"


def _fix(settings: Settings, **changes: object) -> Fix:
    return Fix(settings.as_written(changes))


def _overridden(settings: Settings, name: str, reason: str, fix: Fix) -> Finding:
    setting = f"{settings.args.spelling(name)}={settings[name]!r}"
    return build_finding("setting-overridden", f"{setting} has no effect: {reason}.", fix)


def _fix_empty_run(settings: Settings) -> Fix:
    if not settings.loader.dataset_size:
        return Fix(note="give the loop some data")
    changes: dict[str, object] = {}
    if not settings["num_epochs"]:
        changes["num_epochs"] = 1
    if not settings.loader.batches:
        changes["drop_last"] = False
    if not settings["sync_with_dataloader"]:
        changes["sync_with_dataloader"] = True
    return _fix(settings, **changes)


def _check_overridden_by_objects(settings: Settings) -> Iterator[Finding]:
    for name in settings.args.given:
        flat = settings.args[name]
        if flat != settings[name]:
            section = settings.section_for(name)
            message = f"{name}={flat!r} has no effect: {section} has {settings[name]!r}."
            fix = Fix({name: None}, f"or set it in {section}")
            yield build_finding("setting-overridden", message, fix)


def _check_limits(settings: Settings, plan: Plan) -> Iterator[Finding]:
    max_steps = settings["max_train_steps"]
    if not max_steps or "num_epochs" not in settings.args.given:
        return
    epochs = ceil_div(max_steps, settings.epoch_updates)
    if epochs != settings["num_epochs"]:
        name = settings.args.spelling("num_epochs")
        message = (
            f"max_train_steps={max_steps} overrides {name}={settings['num_epochs']}: "
            f"the run ends in epoch {epochs:,}."
        )
        # Only a note, since a script's parsed arguments always have a number of epochs.
        yield build_finding("limit-overridden", message, Fix({name: None}), serious=False)


def _check_windows(settings: Settings, plan: Plan) -> Iterator[Finding]:
    loader = settings.loader
    accumulation = settings.accumulation
    flushes = settings["sync_with_dataloader"]
    batches = loader.batches if flushes else plan.end.batches
    fix = fix_short_window(batches, accumulation, loader.samples_per_batch)
    fix = attrs.evolve(fix, changes=settings.as_written(fix.changes))
    if flushes:
        yield from checks.short_window(batches, accumulation, fix)
    else:
        yield from checks.unfinished_window(plan, accumulation, fix)


def _check_last_batch(settings: Settings) -> Iterator[Finding]:
    loader = settings.loader
    fix = Fix({"drop_last": False})
    yield from checks.dropped_samples(loader.dropped, loader.dataset_size, fix, cause="drop_last")

    even_batches = _fix(settings, even_batches=True)
    if loader.padded and not settings["even_batches"]:
        reason = "a stream or a dispatched loader pads its last batch anyway"
        yield _overridden(settings, "even_batches", reason, even_batches)

    per_device = loader.samples_per_batch // settings.world_size
    busy_processes = ceil_div(loader.last_batch_size, per_device)
    if not settings.dispatches and busy_processes < settings.world_size:
        message = (
            f"Only {busy_processes:,} of {settings.world_size:,} processes get batch "
            f"{loader.batches:,} of an epoch, so the others update at other times, "
            "and a wrapped model waits for them for ever."
        )
        yield build_finding("uneven-cadence", message, even_batches)


def _check_checkpoints(settings: Settings, plan: Plan) -> Iterator[Finding]:
    """The scripts save the final model themselves, so no last checkpoint is looked for."""
    if not settings["checkpointing_steps"]:
        return
    fix = Fix({"checkpointing_steps": ceil_div(plan.end.updates, 2)})
    yield from checks.never_fires(plan, "checkpoint", fix)
    if settings["total_limit"] and not settings["automatic_checkpoint_naming"]:
        reason = "Accelerate deletes only the checkpoints that it has named itself"
        fix = _fix(settings, automatic_checkpoint_naming=True)
        yield _overridden(settings, "total_limit", reason, fix)


def _check_unused_by_scheduler(settings: Settings, scheduler: HFScheduler) -> Iterator[Finding]:
    unused = []
    for name, keyword in settings.flat_scheduler_keywords().items():
        is_script_default = name in DIFFUSERS_KEYWORDS and settings[name] == 1
        if keyword is None and not is_script_default:
            unused.append(name)
    if settings["lr_scheduler_kwargs"] and not SCHEDULER_KEYWORDS[scheduler.kind]:
        unused.append("lr_scheduler_kwargs")
    for name in unused:
        reason = f"the {scheduler.kind!r} scheduler is not given it"
        yield _overridden(settings, name, reason, Fix({settings.args.spelling(name): None}))

    if scheduler.kind == "constant" and scheduler.warmup:
        reason = "the 'constant' scheduler has no warm-up"
        fix = Fix(settings.as_written({"num_warmup_steps": 0}), "or use 'constant_with_warmup'")
        yield _overridden(settings, "num_warmup_steps", reason, fix)


def _check_scheduler(settings: Settings, scheduler: HFScheduler, plan: Plan) -> Iterator[Finding]:
    if scheduler.kind == "constant":
        return
    steps = len(plan.events[SCHEDULER_EVENT])
    if scheduler.kind not in _ENDLESS_SCHEDULERS and steps != scheduler.total:
        yield _wrong_length(settings, scheduler, steps=steps, updates=plan.end.updates)
    warmup = steps // 10
    if settings.script_sizes_scheduler:
        warmup //= settings.world_size
    fix = _fix(settings, num_warmup_steps=warmup)
    yield from checks.warmup_exceeds_run(scheduler.warmup, steps, fix)


def _wrong_length(
    settings: Settings, scheduler: HFScheduler, *, steps: int, updates: int
) -> Finding:
    """The finding for a scheduler that makes more or fewer steps than it is sized for."""
    warmup = scheduler.warmup * steps // max(1, scheduler.total)  # the same share as before
    if warmup >= steps:
        warmup = steps // 10
    fix = _fix(settings, num_training_steps=steps, num_warmup_steps=warmup)
    mismatch = (
        f"The scheduler is sized for {pluralize(scheduler.total, 'step')} "
        f"but makes {steps:,} in {pluralize(updates, 'update')}"
    )
    # A total that is nearer to the updates than to the steps, by ratio, was meant as updates.
    if steps > updates and scheduler.total**2 < steps * updates:
        return build_finding("scheduler-clock", f"{mismatch}: {describe_stride(settings)}.", fix)
    stops_early = steps < _MIN_SHARE_OF_SCHEDULE * scheduler.total
    overruns = steps > scheduler.total + settings.scheduler_stride
    return build_finding("schedule-length", f"{mismatch}.", fix, serious=stops_early or overruns)
