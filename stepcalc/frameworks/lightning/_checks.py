"""The findings of a Lightning plan, with fixes in Lightning's own argument names."""

from __future__ import annotations

import math
from collections.abc import Iterator

from stepcalc._math.divisors import divisors
from stepcalc.frameworks.arguments import global_batch_note
from stepcalc.frameworks.lightning._epoch_groups import SWALR
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._settings import BATCH_END, ENDLESS, VALIDATION_END, Settings
from stepcalc.planning import checks
from stepcalc.planning.checks import severity
from stepcalc.planning.formatting import format_epochs
from stepcalc.planning.origin import Finding
from stepcalc.planning.plan import Plan, event_ticks, internals
from stepcalc.points import NEVER
from stepcalc.tables import pluralize


def findings(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings = fit.settings
    yield from checks.empty_run(plan, _to_train(fit, plan))
    if plan.end.updates > plan.start.updates and not settings.given.trainer["fast_dev_run"]:
        yield from _limits(fit, plan)
        yield from _windows(fit)
        yield from _dropped(settings, plan)
        yield from _stride(settings, plan)
        yield from _estimate(settings, plan)
        yield from _schedulers(fit, plan)
        yield from _logs_and_steps(fit, plan)
        yield from _validations(fit, plan) if settings.validates else ()
        yield from _saves(settings, plan) if settings.save_period else ()


def call(name: str, **arguments: object) -> str:
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def batches(n: int) -> str:
    return pluralize(n, "batch")


def epoch_saves(settings: Settings) -> str:
    """The ModelCheckpoint that saves at the end of every epoch, a cut one included."""
    changes = {"every_n_train_steps": None} if settings.save_hook == BATCH_END else {}
    return call("ModelCheckpoint", **changes, every_n_epochs=1, save_on_train_epoch_end=True)


def in_epochs(plan: Plan) -> str:
    """The Trainer that runs about as long without max_steps."""
    return call(
        "Trainer",
        max_steps=-1,
        max_epochs=max(1, math.ceil(internals(plan).clock.value_at("epochs", plan.end.batches))),
    )


def _to_train(fit: Fit, plan: Plan) -> str:
    settings, start = fit.settings, plan.start
    if not settings.loader.batches:
        return (
            "use DataLoader(drop_last=False)."
            if settings.loader.dataset_size
            else "give the dataset a sample."
        )
    if not settings.length:
        return "use Trainer(limit_train_batches=1.0)."
    if start.global_step >= settings.max_steps:
        return f"use Trainer(max_steps={start.global_step + 1}) or more."
    if plan.end.batches == start.batches:
        return f"use Trainer(max_epochs={settings.max_epochs + 2 if start.batches else 1}) or more."
    if settings.automatic:
        return f"use Trainer(limit_train_batches={settings.epoch_batches}), so that the epoch closes its window."
    return f"step an optimizer at least once in an epoch's {batches(settings.epoch_batches)}."


def _limits(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings, last = fit.settings, fit.stretches[-1]
    trainer, step = settings.given.trainer, plan.end.global_step
    epochs = last.progress.processed + last.epochs
    if (
        settings.max_steps < NEVER
        and settings.max_epochs < NEVER
        and settings.epoch_batches < ENDLESS
    ):
        limits = f"max_steps={settings.max_steps}", f"max_epochs={trainer['max_epochs']}"
        if step < settings.max_steps:
            message = f"{limits[1]} ends the run at step {step:,}, before {limits[0]}."
            loser = "max_steps" if settings.given.swa else "max_epochs"  # SWA goes by max_epochs
            yield Finding("limit-overridden", "warning", message, f"use Trainer({loser}=-1).")
        elif last.cut or epochs < settings.max_epochs:
            message = f"{limits[0]} ends the run after {format_epochs(internals(plan).clock)}, before {limits[1]}."
            yield Finding("limit-overridden", "warning", message, "use Trainer(max_steps=-1).")
    if trainer["max_epochs"] is None and settings.max_steps == NEVER:
        message = f"No limit is given, so Lightning stops after 1,000 epochs, at step {step:,}."
        fix = "say how long, as in Trainer(max_epochs=1000)."
        yield Finding("limit-overridden", severity(not settings.given.stops_early), message, fix)
    for name, reached in (("min_epochs", epochs), ("min_steps", step)):
        if (trainer[name] or 0) > reached:
            message = f"The run ends at {reached:,} in spite of {name}={trainer[name]}, which never outlasts a maximum."
            yield Finding(
                "limit-overridden",
                "warning",
                message,
                f"raise the maximum, or use Trainer({name}=None).",
            )
    if settings.loader.batches < settings.length < NEVER:
        message = (
            f"The stream ends after {batches(settings.loader.batches)}, before the limit of {settings.length:,}, so no "
            "epoch has a last batch to close its window, step an epoch scheduler or validate."
        )
        fix = f"use Trainer(limit_train_batches={settings.loader.batches})."
        yield Finding("limit-overridden", "warning", message, fix)


def _windows(fit: Fit) -> Iterator[Finding]:
    length = fit.settings.epoch_batches
    factors = [
        each.accumulation for each in fit.stretches if each.closes and not each.updates_batch_norm
    ]
    if factor := max((each for each in factors if length % each), default=0):
        if fit.settings.given.accumulation_scheduler:
            fix = f"give the GradientAccumulationScheduler factors that divide {length:,}; the global batch changes."
        elif length - length % factor < max(1, fit.settings.given.trainer["val_check_interval"]):
            nearest = min(divisors(length), key=lambda each: abs(each - factor))
            width = fit.settings.loader.batch_size * fit.settings.replicas
            fix = f"use Trainer(accumulate_grad_batches={nearest}), {global_batch_note(width, factor, nearest)}."
        else:
            fix = (
                f"use Trainer(limit_train_batches={length - length % factor}), which leaves those batches out, "
                f"or a factor that divides {length:,}, which changes the global batch."
            )
        yield from checks.short_window(length, factor, fix)


def _dropped(settings: Settings, plan: Plan) -> Iterator[Finding]:
    loader = settings.loader
    size, read = loader.dataset_size, loader.read(settings.epoch_batches)
    if size and read < size and plan.end.epoch > plan.start.epoch:
        message = f"Each epoch leaves {size - read:,} of {pluralize(size, 'sample')} ({1 - read / size:.1%}) unread."
        if settings.length >= loader.batches:
            fix = "use DataLoader(drop_last=False)."
            yield Finding("dropped-samples", severity(20 * (size - read) > size), message, fix)
        elif not settings.given.trainer["overfit_batches"]:
            sized, drops = settings.given.dataloader["sized"], loader.read(loader.batches) < size
            fix = call("Trainer", limit_train_batches=1.0 if sized else loader.batches + drops)
            yield Finding(
                "dropped-samples",
                "note",
                message,
                f"use {fix}{' and DataLoader(drop_last=False)' * drops}.",
            )


def _stride(settings: Settings, plan: Plan) -> Iterator[Finding]:
    steps, updates = plan.end.global_step, plan.end.updates
    users = {"max_steps": settings.max_steps} if settings.max_steps < NEVER else {}
    if settings.save_hook == BATCH_END:
        users["every_n_train_steps"] = settings.save_period
    if users and steps > updates and not settings.given.means_global_steps:
        message = (
            f"global_step counts every step of every optimizer, {steps:,} in {pluralize(updates, 'update')}, so "
            + " and ".join(
                f"{name}={n} is about {pluralize(n * updates // steps, 'update')}"
                for name, n in users.items()
            )
            + "."
        )
        fix = "if you meant updates, write " + " and ".join(
            f"{key}={n * steps // updates}" for key, n in users.items()
        )
        if internals(plan).clock.epochs:
            plain = [
                in_epochs(plan) if name == "max_steps" else epoch_saves(settings) for name in users
            ]
            fix += f"; to count in epochs instead, use {' and '.join(plain)}"
        yield Finding("global-step-stride", "warning", message, fix + ".")


def _estimate(settings: Settings, plan: Plan) -> Iterator[Finding]:
    """A schedule that is sized by estimated_stepping_batches, or may be."""
    module = settings.given.module
    scheduled = [str(i) for i, each in enumerate(settings.optimizers) if each["scheduler"]]
    if module["reads_estimate"] or (scheduled and "reads_estimate" not in module.given):
        name = scheduled[0] if scheduled else "0"
        if settings.estimate != (steps := plan.end.steps[name]):
            message = f"estimated_stepping_batches is {settings.estimate:,}, but optimizer {name} makes {steps:,} steps."
            fix = (
                f"size the schedule with the number {steps}, so that module(reads_estimate=False)."
            )
            yield Finding("schedule-length", severity(module["reads_estimate"]), message, fix)


def _schedulers(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings, scheduler = fit.settings, fit.settings.optimizers[0]["scheduler"]
    if not settings.automatic:
        if settings.given.swa or any(each["scheduler"] for each in settings.optimizers):
            message = f"Under manual optimization Lightning steps no scheduler in {pluralize(plan.end.updates, 'update')}."
            fix = "call the scheduler's step() in training_step, and leave it out of optimizers."
            yield Finding("scheduler-clock", severity(not settings.given.swa), message, fix)
        return
    if not scheduler:
        return
    frequency, by_step = scheduler["frequency"], scheduler["interval"] == "step"
    every_step = "use lr_scheduler(interval='step', frequency=1)."
    swa = next((each for each in fit.stretches if each.scheduler == SWALR), None)
    ticks, factor = (
        event_ticks(plan, "scheduler/0"),
        settings.given.trainer["accumulate_grad_batches"],
    )
    if swa and (swa.low == fit.low or by_step):
        message = f"From epoch {swa.epoch:,}, SWA replaces the scheduler with SWALR, which steps once an epoch."
        yield Finding(
            "scheduler-clock",
            "note",
            message,
            f"size the schedule for {pluralize(swa.step, 'step')}.",
        )
    if swa and swa.low == fit.low:
        return
    yield from checks.never_fires(plan, "scheduler/0", every_step)
    if by_step and frequency > 1 and frequency % factor:
        message = f"frequency={frequency} counts batches, so it steps {ticks.size:,} times in {plan.end.updates:,} updates."
        yield Finding(
            "scheduler-clock",
            "warning",
            message,
            f"use lr_scheduler(frequency={frequency * factor}).",
        )
    sized_in_steps = settings.given.module["reads_estimate"] and ticks.size < plan.end.updates
    too_late = ticks.first_tick_at(1) == plan.end.batches and plan.end.updates > 1
    if (
        not by_step
        and not scheduler["reduce_on_plateau"]
        and ticks.size
        and (sized_in_steps or too_late)
    ):
        message = f"The scheduler steps by epoch: {pluralize(ticks.size, 'time')} in {plan.end.updates:,} updates."
        yield Finding("scheduler-clock", severity(sized_in_steps), message, every_step)


def _logs_and_steps(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings = fit.settings
    if settings.log_period:
        yield from checks.never_fires(
            plan, "log", f"use Trainer(log_every_n_steps={fit.windows().size // 10 or 1})."
        )
    for name in plan.end.steps:
        fix = f"step it at least once in {batches(min(settings.epoch_batches, plan.end.batches))}."
        yield from checks.never_fires(plan, f"optimizer/{name}", fix)
    if settings.given.swa:
        fix = f"use StochasticWeightAveraging(swa_epoch_start={max(1, plan.end.epoch * 4 // 5)})."
        yield from checks.never_fires(plan, "swa_average", fix)


def _validations(fit: Fit, plan: Plan) -> Iterator[Finding]:
    settings = fit.settings
    period, length = settings.val_period, settings.epoch_batches
    per_epoch = {} if settings.val_epochs == 1 else {"check_val_every_n_epoch": 1}
    fix = call("Trainer", val_check_interval=min(length, plan.end.batches), **per_epoch)
    yield from checks.never_fires(plan, "validation", f"use {fix}.")

    factors = {each.accumulation for each in fit.stretches if not each.updates_batch_norm}
    if any(period % each or (length % each and not settings.val_epochs) for each in factors):
        factor = max(factors)
        # What was probably meant, that many updates; or else the next whole number of windows.
        meant = [period * factor] * isinstance(settings.given.trainer["val_check_interval"], int)
        aligned = [
            each
            for each in (*meant, period + -period % factor)
            if each <= length and len(factors) == 1
        ]
        per_epoch = {} if settings.val_epochs else per_epoch
        fix = call("Trainer", val_check_interval=aligned[0] if aligned else 1.0, **per_epoch)
        yield from checks.mid_window(
            plan, "validation", f"val_check_interval counts batches; use {fix}."
        )
    if settings.val_epochs == 1 and period and length % period:
        fix = call("Trainer", val_check_interval=period, check_val_every_n_epoch=None)
        fix = f"the interval restarts with each epoch; use {fix}."
        yield from checks.uneven_cadence(plan, "validation", fix, unit="batches")


def _saves(settings: Settings, plan: Plan) -> Iterator[Finding]:
    fix = f"use {epoch_saves(settings)}."
    yield from checks.never_fires(plan, "checkpoint", fix)
    yield from checks.no_final_checkpoint(plan, f"call trainer.save_checkpoint after fit, or {fix}")
    by_step, period = settings.save_hook == BATCH_END, settings.save_period
    if by_step and plan.events["checkpoint"]:
        passed = plan.end.global_step // period - plan.start.global_step // period
        if (saved := len(plan.events["checkpoint"])) < passed:
            message = f"global_step jumps over multiples of {period:,}, so only {saved:,} of {passed:,} are saved."
            if not settings.epoch_batches % settings.beat or settings.epoch_batches == ENDLESS:
                rise = sum(
                    each["repeats"] * settings.beat // each["every"] for each in settings.optimizers
                )
                fix = f"use ModelCheckpoint(every_n_train_steps={period + -period % rise})."
            yield Finding("uneven-cadence", "warning", message, fix)
    if len(plan.events["validation"]) and settings.save_hook != VALIDATION_END:
        yield from _stale_metrics(settings, plan)


def _stale_metrics(settings: Settings, plan: Plan) -> Iterator[Finding]:
    monitor, by_step = settings.given.checkpoint["monitor"], settings.save_hook == BATCH_END
    chooses = bool(monitor and "train" not in monitor and settings.given.checkpoint["save_top_k"])
    changes = {"every_n_train_steps": None} if by_step else {}
    fix = f"use {call('ModelCheckpoint', **changes, save_on_train_epoch_end=False)}, which saves after each validation."
    if chooses and by_step and len(plan.events["checkpoint"]) > 1:
        message = (
            f"A save every {pluralize(settings.save_period, 'step')} comes before that batch's validation, so if "
            f"{monitor!r} is a validation metric, it is that of older weights."
        )
        yield Finding("save-without-validation", "warning", message, fix)
    else:
        yield from checks.save_without_validation(plan, fix, serious=chooses)
