"""The findings about a fit's length, its data and its schedulers."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc._math.divisors import divisors
from stepcalc.frameworks.arguments import global_batch_note
from stepcalc.frameworks.kit import Fix, build_finding, checks
from stepcalc.frameworks.lightning._epoch_groups import ActiveScheduler
from stepcalc.frameworks.lightning._event_checks import check_events
from stepcalc.frameworks.lightning._fixes import (
    SCHEDULER_GROUP,
    build_fix,
    count_in_epochs,
    fixed_schedule_length,
    save_at_epoch_ends,
)
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._settings import DEFAULT_MAX_EPOCHS
from stepcalc.model.event_names import scheduler_event
from stepcalc.planning.findings import Finding
from stepcalc.planning.formatting import format_epochs
from stepcalc.planning.plan import Plan, event_ticks, internals
from stepcalc.points import NEVER
from stepcalc.tables import pluralize

# Automatic optimization has one optimizer, so this is the only scheduler that Lightning steps.
SCHEDULER_EVENT = scheduler_event("0")


def check_fit(fit: Fit, plan: Plan) -> Iterator[Finding]:
    if plan.end.updates == plan.start.updates:
        yield from checks.empty_run(plan, _fix_empty_run(fit, plan))
        return
    if fit.settings.args.trainer["fast_dev_run"]:  # it is meant to be odd
        return
    yield from _check_competing_limits(fit, plan)
    yield from _check_unmet_limits(fit, plan)
    yield from _check_short_window(fit)
    yield from _check_dropped_samples(fit, plan)
    yield from _check_global_step_stride(fit, plan)
    yield from _check_estimate(fit, plan)
    if fit.settings.automatic:
        yield from _check_scheduler(fit, plan)
    else:
        yield from _check_manual_schedulers(fit, plan)
    yield from check_events(fit, plan)


def _fix_empty_run(fit: Fit, plan: Plan) -> Fix:
    settings = fit.settings
    if not settings.loader.batches and not settings.loader.dataset_size:
        return Fix(note="give the dataset a sample")
    if not settings.loader.batches or not settings.num_training_batches:
        return build_fix(fit, _changes_that_give_a_batch(fit, plan))
    if plan.end.batches > plan.start.batches:
        if not settings.automatic:
            batches = pluralize(settings.epoch_batches, "batch")
            return Fix(note=f"step an optimizer at least once in an epoch's {batches}")
        if settings.loader.batches < settings.num_training_batches < NEVER:
            changes = {"trainer.limit_train_batches": settings.loader.batches}
            return build_fix(fit, changes, "so that the epoch closes its window")
    return build_fix(fit, _raised_limits(fit, plan), "or more")


def _changes_that_give_a_batch(fit: Fit, plan: Plan) -> dict[str, object]:
    """Several settings may each leave the fit with no batch."""
    settings = fit.settings
    changes: dict[str, object] = {}
    if not settings.loader.batches:
        changes["dataloader.drop_last"] = False
    if settings.loader.batches or settings.args.trainer["limit_train_batches"] == 0:
        changes["trainer.limit_train_batches"] = 1.0
    if 0 in (settings.max_steps, settings.max_epochs):
        changes.update(_raised_limits(fit, plan))
    return changes


def _raised_limits(fit: Fit, plan: Plan) -> dict[str, object]:
    """Limits that leave room for an update."""
    settings = fit.settings
    changes: dict[str, object] = {}
    if plan.start.global_step >= settings.max_steps:
        changes["trainer.max_steps"] = plan.start.global_step + 1
    if not fit.is_resumed:
        if not settings.max_epochs or not changes:
            changes["trainer.max_epochs"] = 1
    elif plan.start.epoch + 1 >= settings.max_epochs or not changes:
        # Two more, because a resume can count its first epoch twice.
        changes["trainer.max_epochs"] = settings.max_epochs + 2
    return changes


def _epochs_processed(fit: Fit) -> int:
    return fit.groups[-1].final_progress.processed


def _check_competing_limits(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings = fit.settings
    if NEVER in (settings.max_steps, settings.max_epochs) or settings.epoch_is_endless:
        return
    max_steps = f"max_steps={settings.max_steps}"
    max_epochs = f"max_epochs={settings.args.trainer['max_epochs']}"
    limit_to_drop = "trainer.max_steps"
    if plan.end.global_step < settings.max_steps:
        message = f"{max_epochs} ends the run at step {plan.end.global_step:,}, before {max_steps}."
        # max_epochs has to stay if SWA goes by it, or if nothing else would end the run.
        if not settings.args.swa and fit.groups[-1].global_steps(settings).size:
            limit_to_drop = "trainer.max_epochs"
    elif fit.groups[-1].batches_cut or _epochs_processed(fit) < settings.max_epochs:
        epochs = format_epochs(internals(plan).clock)
        message = f"{max_steps} ends the run after {epochs}, before {max_epochs}."
    else:
        return
    yield build_finding("limit-overridden", message, build_fix(fit, {limit_to_drop: -1}))


def _check_unmet_limits(fit: Fit, plan: Plan) -> Iterator[Finding]:
    """No limit at all, a minimum that is not reached, or a stream that ends too soon."""
    settings = fit.settings
    trainer = settings.args.trainer
    final_step = plan.end.global_step
    if trainer["max_epochs"] is None and settings.max_steps == NEVER:
        message = (
            f"No limit is given, so Lightning stops after {DEFAULT_MAX_EPOCHS:,} epochs, "
            f"at step {final_step:,}."
        )
        fix = build_fix(fit, {"trainer.max_epochs": DEFAULT_MAX_EPOCHS}, "or the length you mean")
        yield build_finding("limit-overridden", message, fix, serious=not settings.args.stops_early)

    reached = {"min_epochs": _epochs_processed(fit), "min_steps": final_step}
    for name, count in reached.items():
        minimum = trainer[name] or 0
        if count < minimum:
            message = (
                f"The run ends at {count:,} in spite of {name}={minimum}, "
                "which never outlasts a maximum."
            )
            fix = build_fix(fit, {f"trainer.{name}": None}, "or raise the maximum")
            yield build_finding("limit-overridden", message, fix)

    batches = settings.loader.batches
    if batches < settings.num_training_batches < NEVER:
        message = (
            f"The stream ends after {pluralize(batches, 'batch')}, before the limit of "
            f"{settings.num_training_batches:,}, so no epoch has a last batch to close its "
            "window, step an epoch scheduler or validate."
        )
        fix = build_fix(fit, {"trainer.limit_train_batches": batches})
        yield build_finding("limit-overridden", message, fix)


def _check_short_window(fit: Fit) -> Iterator[Finding]:
    batches = fit.settings.epoch_batches
    uneven_factors = [
        group.accumulation
        for group in fit.groups
        if group.has_last_batch and not group.updates_batch_norm and batches % group.accumulation
    ]
    if uneven_factors:
        accumulation = max(uneven_factors)
        yield from checks.short_window(batches, accumulation, _fix_short_window(fit, accumulation))


def _fix_short_window(fit: Fit, accumulation: int) -> Fix:
    settings = fit.settings
    batches = settings.epoch_batches
    if settings.args.accumulation_scheduler:
        return Fix(
            note=f"give the GradientAccumulationScheduler factors that divide {batches:,}, "
            "which changes the global batch"
        )

    whole_windows = batches - batches % accumulation
    # Lightning refuses an epoch that is shorter than its validation interval.
    if whole_windows >= max(1, settings.args.trainer["val_check_interval"]):
        note = (
            f"which leaves those batches out, or a factor that divides {batches:,}, "
            "which changes the global batch"
        )
        return build_fix(fit, {"trainer.limit_train_batches": whole_windows}, note)
    nearest = min(divisors(batches), key=lambda divisor: abs(divisor - accumulation))
    note = global_batch_note(settings.samples_per_batch, accumulation, nearest)
    return build_fix(fit, {"trainer.accumulate_grad_batches": nearest}, note)


def _check_dropped_samples(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings = fit.settings
    loader = settings.loader
    size = loader.dataset_size
    if not size or plan.end.epoch <= plan.start.epoch:
        return
    dropped = size - loader.samples_read(settings.epoch_batches)
    keep_last_batch = {"dataloader.drop_last": False}
    if settings.num_training_batches >= loader.batches:
        yield from checks.dropped_samples(dropped, size, build_fix(fit, keep_last_batch))
        return
    if settings.args.trainer["overfit_batches"]:
        return

    drops_last_batch = loader.samples_read(loader.batches) < size
    limit: float = 1.0
    if not settings.args.dataloader["sized"]:  # a stream's limit is a count
        limit = loader.batches + 1 if drops_last_batch else loader.batches
    changes: dict[str, object] = {"trainer.limit_train_batches": limit}
    if drops_last_batch:
        changes.update(keep_last_batch)
    yield from checks.dropped_samples(
        dropped, size, build_fix(fit, changes), cause="limit_train_batches", intended=True
    )


def _check_global_step_stride(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings = fit.settings
    if settings.args.means_global_steps:
        return
    step_counts = {}
    changes: dict[str, object] = {}
    has_epochs = internals(plan).clock.epochs is not None
    if settings.max_steps < NEVER:
        step_counts["max_steps"] = settings.max_steps
        if has_epochs:
            changes.update(count_in_epochs(plan))
    if settings.saver.every_steps:
        step_counts["every_n_train_steps"] = settings.saver.every_steps
        if has_epochs:
            changes.update(save_at_epoch_ends(settings))

    # Scaled counts are still in global steps, so only counting in epochs removes the finding.
    scaled = [
        f"{name}={count * plan.end.global_step // plan.end.updates}"
        for name, count in step_counts.items()
    ]
    note = f"if you meant updates, write {' and '.join(scaled)}"
    if changes:
        note = f"which counts in epochs; or, {note}"
    yield from checks.global_step_stride(plan, step_counts, build_fix(fit, changes, note))


def _check_estimate(fit: Fit, plan: Plan) -> Iterator[Finding]:
    """A schedule that is sized by estimated_stepping_batches, or may be."""
    settings = fit.settings
    module = settings.args.module
    scheduled = [
        index for index, optimizer in enumerate(settings.optimizers) if optimizer["scheduler"]
    ]
    may_read_estimate = scheduled and "reads_estimate" not in module.given
    if not module["reads_estimate"] and not may_read_estimate:
        return
    name = str(scheduled[0] if scheduled else 0)
    estimate = settings.estimated_stepping_batches
    steps = plan.end.steps[name]
    if estimate != steps:
        message = (
            f"estimated_stepping_batches is {estimate:,}, "
            f"but optimizer {name} makes {steps:,} steps."
        )
        fix = fixed_schedule_length(fit, steps)
        yield build_finding("schedule-length", message, fix, serious=module["reads_estimate"])


def _check_manual_schedulers(fit: Fit, plan: Plan) -> Iterator[Finding]:
    args = fit.settings.args
    if args.swa or any(optimizer["scheduler"] for optimizer in args.optimizers):
        updates = pluralize(plan.end.updates, "update")
        message = f"Under manual optimization Lightning steps no scheduler in {updates}."
        fix = Fix(note="step the scheduler in training_step, and leave it out of optimizers")
        yield build_finding("scheduler-clock", message, fix, serious=not args.swa)


def _check_scheduler(fit: Fit, plan: Plan) -> Iterator[Finding]:
    scheduler = fit.settings.optimizers[0]["scheduler"]
    if not scheduler:
        return
    by_step = scheduler["interval"] == "step"
    swa_groups = [group for group in fit.groups if group.scheduler is ActiveScheduler.SWALR]
    if swa_groups:
        first = swa_groups[0]
        replaced_at_once = first.start == fit.start
        if replaced_at_once or by_step:
            message = (
                f"From epoch {first.first_epoch:,}, SWA replaces the scheduler with SWALR, "
                "which steps once an epoch."
            )
            fix = Fix(note=f"size the schedule for {pluralize(first.global_step, 'step')}")
            yield build_finding("scheduler-clock", message, fix, serious=False)
        if replaced_at_once:
            return

    fix = _step_on_every_update(fit)
    if fit.groups[0].scheduler is ActiveScheduler.DROPPED:
        fix = Fix(note="start SWA later, since it replaces the scheduler", first_run=True)
    yield from checks.never_fires(plan, SCHEDULER_EVENT, fix)
    if by_step:
        yield from _check_step_frequency(fit, plan, scheduler["frequency"])
    elif not scheduler["reduce_on_plateau"]:
        yield from _check_epoch_interval(fit, plan)


def _step_on_every_update(fit: Fit) -> Fix:
    changes = {f"{SCHEDULER_GROUP}.interval": "step", f"{SCHEDULER_GROUP}.frequency": 1}
    return build_fix(fit, changes)


def _check_step_frequency(fit: Fit, plan: Plan, frequency: int) -> Iterator[Finding]:
    accumulation = fit.settings.trainer_accumulation
    if frequency > 1 and frequency % accumulation:
        steps = event_ticks(plan, SCHEDULER_EVENT).size
        message = (
            f"frequency={frequency} counts batches, "
            f"so it steps {steps:,} times in {plan.end.updates:,} updates."
        )
        fix = build_fix(fit, {f"{SCHEDULER_GROUP}.frequency": frequency * accumulation})
        yield build_finding("scheduler-clock", message, fix)


def _check_epoch_interval(fit: Fit, plan: Plan) -> Iterator[Finding]:
    """Stepping by epoch is Lightning's default, and easy to get without meaning it."""
    ticks = event_ticks(plan, SCHEDULER_EVENT)
    updates = plan.end.updates
    sized_in_steps = fit.settings.args.module["reads_estimate"] and ticks.size < updates
    only_at_the_end = ticks.first_tick_at(1) == plan.end.batches and updates > 1
    if ticks.size and (sized_in_steps or only_at_the_end):
        times = pluralize(ticks.size, "time")
        message = f"The scheduler steps by epoch: {times} in {updates:,} updates."
        fix = _step_on_every_update(fit)
        yield build_finding("scheduler-clock", message, fix, serious=sized_in_steps)
