"""The findings about when a fit logs, steps, validates and saves."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from stepcalc.frameworks.kit import Fix, build_finding, checks
from stepcalc.frameworks.lightning._fixes import build_fix, save_at_epoch_ends, stop_other_triggers
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._savers import Hook, Saver, is_training_metric
from stepcalc.frameworks.lightning._versions import Since
from stepcalc.model.event_names import optimizer_event
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan, event_ticks, internals
from stepcalc.points import ceil_div
from stepcalc.tables import pluralize

_SUGGESTED_LOGS = 10  # in a run that has none


def check_events(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings = fit.settings
    yield from _check_logs_and_steps(fit, plan)
    if settings.validates:
        yield from _check_validations(fit, plan)
    elif settings.args.val_dataloader and not settings.args.module["validation_step"]:
        message = "There is a validation loader but no validation_step, so nothing is validated."
        yield build_finding("never-fires", message, Fix(note="give the module a validation_step"))
    for saver in settings.savers:
        yield from _check_silent_saver(fit, saver, plan)
    if settings.saver.is_periodic:
        yield from _check_saves(fit, plan)


def _check_logs_and_steps(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings = fit.settings
    if settings.log_interval:
        interval = max(1, fit.windows().size // _SUGGESTED_LOGS)
        fix = build_fix(fit, {"trainer.log_every_n_steps": interval})
        yield from checks.never_fires(plan, "log", fix)

    batches = pluralize(min(settings.epoch_batches, plan.end.batches), "batch")
    for name in plan.end.steps:
        fix = Fix(note=f"step it at least once in {batches}")
        yield from checks.never_fires(plan, optimizer_event(name), fix)

    if settings.args.swa:
        epoch = max(1, plan.end.epoch * 4 // 5)  # as Lightning's default, 0.8
        fix = build_fix(fit, {"swa.swa_epoch_start": epoch})
        yield from checks.never_fires(plan, "swa_average", fix)


def _check_validations(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings = fit.settings
    interval = settings.val_interval
    epoch_batches = settings.epoch_batches
    batches_to_run = plan.end.batches - plan.start.batches
    changes = {"trainer.val_check_interval": min(epoch_batches, batches_to_run)}
    if settings.val_epochs != 1:
        changes["trainer.check_val_every_n_epoch"] = 1
    yield from checks.never_fires(plan, "validation", build_fix(fit, changes))

    yield from _check_mid_window(fit, plan)

    if settings.val_epochs == 1 and interval and epoch_batches % interval:
        across_epochs = {
            "trainer.val_check_interval": interval,
            "trainer.check_val_every_n_epoch": None,
        }
        fix = build_fix(fit, across_epochs, "or else the interval restarts with each epoch")
        yield from checks.uneven_cadence(plan, "validation", fix, unit="batches")


def _check_mid_window(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings = fit.settings
    factors = {group.accumulation for group in fit.groups if not group.updates_batch_norm}
    # An interval that runs across epochs also drifts against windows that restart with each.
    spans = [settings.val_interval]
    if not settings.val_epochs:
        spans.append(settings.epoch_batches)
    if all(span % factor == 0 for span in spans for factor in factors):
        return

    changes = {"trainer.val_check_interval": _whole_windows(fit, factors)}
    if not settings.val_epochs:
        changes["trainer.check_val_every_n_epoch"] = 1
    fix = build_fix(fit, changes, "since the interval counts batches and not updates")
    yield from checks.mid_window(plan, "validation", fix)


def _whole_windows(fit: Fit, factors: set[int]) -> float:
    """A val_check_interval that falls on updates: at worst 1.0, the epoch's end."""
    if len(factors) > 1:
        return 1.0
    (factor,) = factors
    settings = fit.settings
    as_updates = settings.val_interval * factor  # what a user who wrote a count probably meant
    rounded_up = ceil_div(settings.val_interval, factor) * factor
    wrote_count = isinstance(settings.args.trainer["val_check_interval"], int)
    if wrote_count and as_updates <= settings.epoch_batches:
        return as_updates
    if 0 < rounded_up <= settings.epoch_batches:
        return rounded_up
    return 1.0


def _check_silent_saver(fit: Fit, saver: Saver, plan: Plan) -> Iterator[Finding]:
    settings = fit.settings
    fix = Fix(note=f"let the ModelCheckpoint of {saver.name!r} save at the end of every epoch")
    if saver is settings.saver:
        fix = build_fix(fit, save_at_epoch_ends(settings))
    if saver.is_timed and not settings.automatic and Since.MANUAL_IGNORES_CLOCK in settings.release:
        message = "Under manual optimization, Lightning ignores train_time_interval."
        yield build_finding("setting-overridden", message, fix)
    # One that waits for a validation that never comes has no fault of its own.
    waits_in_vain = saver.needs_validation and not plan.events["validation"]
    if saver.is_periodic and not waits_in_vain:
        yield from checks.never_fires(plan, saver.name, fix)


def _check_final_save(fit: Fit, plan: Plan) -> Iterator[Finding]:
    """Another ModelCheckpoint may save the final weights, for certain or if they are the best."""
    settings = fit.settings
    updates = internals(plan).clock.updates
    final_savers = [
        saver
        for saver in settings.savers
        if updates.count(event_ticks(plan, saver.name).latest(fit.end)) == plan.end.updates
    ]
    if any(saver.saves_every_chance for saver in final_savers):
        return
    fix = attrs.evolve(
        build_fix(fit, save_at_epoch_ends(settings)),
        note="or call trainer.save_checkpoint after fit",
        cli_note="or save after training",
    )
    for finding in checks.no_final_checkpoint(plan, fix):
        message = finding.message
        for saver in final_savers[:1]:
            message = f"{message.rstrip('.')}, unless {saver.args['monitor']!r} ranks them best."
        yield attrs.evolve(finding, message=message)


def _check_saves(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings = fit.settings
    yield from _check_final_save(fit, plan)
    if settings.saver.every_steps and plan.events["checkpoint"]:
        yield from _check_skipped_multiples(fit, plan)
    if plan.events["validation"] and settings.saver.hook is not Hook.VALIDATION_END:
        yield from _check_stale_metrics(fit, plan)


def _check_skipped_multiples(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings = fit.settings
    interval = settings.saver.every_steps
    multiples = plan.end.global_step // interval - plan.start.global_step // interval
    saves = len(plan.events["checkpoint"])
    if saves >= multiples or settings.automatic or settings.saver.needs_validation:
        return

    cycle = settings.step_cycle
    if settings.epoch_is_endless or settings.epoch_batches % cycle == 0:
        steps_per_cycle = sum(
            optimizer["repeats"] * cycle // optimizer["every"] for optimizer in settings.optimizers
        )
        whole_cycles = ceil_div(interval, steps_per_cycle) * steps_per_cycle
        fix = build_fix(fit, {"checkpoint.every_n_train_steps": whole_cycles})
    else:  # each epoch cuts the pattern of steps, so no interval keeps in step with it
        fix = build_fix(fit, save_at_epoch_ends(settings))
    message = (
        f"global_step jumps over multiples of {interval:,}, "
        f"so only {saves:,} of {multiples:,} are saved."
    )
    yield build_finding("uneven-cadence", message, fix)


def _check_stale_metrics(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings = fit.settings
    checkpoint = settings.args.checkpoint
    monitor = checkpoint["monitor"]
    ranks_by_validation = bool(
        monitor and not is_training_metric(monitor) and checkpoint["save_top_k"]
    )
    changes = {
        **stop_other_triggers(settings, "every_n_epochs"),
        "checkpoint.save_on_train_epoch_end": False,
    }
    fix = build_fix(fit, changes, "which saves after each validation")
    if ranks_by_validation and settings.saver.every_steps and len(plan.events["checkpoint"]) > 1:
        interval = pluralize(settings.saver.every_steps, "step")
        message = (
            f"A save every {interval} comes before that batch's "
            f"validation, so if {monitor!r} is a validation metric, it is that of older weights."
        )
        yield build_finding("save-without-validation", message, fix)
    else:
        yield from checks.save_without_validation(plan, fix, serious=ranks_by_validation)
