"""The findings of a Trainer plan, with fixes in the names of its arguments."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc.frameworks._hf import loading as hf_loading
from stepcalc.frameworks._hf.loading import dividing
from stepcalc.frameworks.transformers._loop import Call, closes_tail
from stepcalc.frameworks.transformers._settings import KINDS
from stepcalc.frameworks.transformers._versions import Trait
from stepcalc.planning import checks
from stepcalc.planning.checks import severity
from stepcalc.planning.origin import Finding
from stepcalc.planning.plan import Plan
from stepcalc.points import ceil_div
from stepcalc.tables import pluralize


def use(call: Call, **changes: object) -> str:
    """A fix that sets some arguments, each spelt as the user spells it."""
    return f"use {', '.join(f'{call.job.args.spelling(name)}={value!r}' for name, value in changes.items())}."


def findings(call: Call, plan: Plan) -> Iterator[Finding]:
    if call.last_step == call.saved.step:
        yield from checks.empty_run(plan, _fix_for_no_update(call))
        return
    for about in (_limits, _windows, _warmup, _schedule):
        yield from about(call)
    yield from _never_fires(call, plan)
    yield from _saves(call, plan)


def _fix_for_no_update(call: Call) -> str:
    if not call.loader.batches:
        return (
            use(call, dataloader_drop_last=False)
            if call.loader.size
            else "give the Trainer some data."
        )
    if call.first_epoch < call.epoch_limit:  # the resumed epoch had nothing left to give
        return use(call, ignore_data_skip=True)
    if call.job.args["max_steps"] > 0:
        return use(call, max_steps=(call.first_epoch + 1) * call.per_epoch)
    return use(call, num_train_epochs=call.first_epoch + 1)


def _limits(call: Call) -> Iterator[Finding]:
    args = call.job.args
    limit, epochs = args["max_steps"], args["num_train_epochs"]
    if not call.total:
        message = "max_steps=0 does not mean no limit: the Trainer makes one update and stops."
        yield Finding("limit-overridden", "warning", message, use(call, max_steps=-1))
    elif limit > 0 and epochs and "num_train_epochs" in args.given:
        if not call.job.sized:
            message = (
                f"A stream runs for max_steps={limit}, whatever num_train_epochs={epochs} says."
            )
            yield Finding("limit-overridden", "note", message, "leave out num_train_epochs.")
        elif abs(epochs * call.per_epoch - limit) >= 1:
            message = (
                f"max_steps={limit} overrides num_train_epochs={epochs}: "
                f"at {call.per_epoch:,} updates an epoch, that is {limit / call.per_epoch:,.2f} epochs."
            )
            yield Finding(
                "limit-overridden",
                "warning",
                message,
                "use max_steps=-1, or leave out num_train_epochs.",
            )


def _windows(call: Call) -> Iterator[Finding]:
    job, loader, k = call.job, call.loader, call.job.accumulation
    if call.end < call.first_end and not job.sized:
        return
    fitting, tail = dividing(loader.batches, k, loader.width), loader.batches % k
    yield from hf_loading.dropped_samples(
        loader, loader.dropped, "dataloader_drop_last", "dataloader_drop_last=False"
    )
    lost = loader.read(loader.batches) - loader.read(call.batches)
    yield from hf_loading.dropped_samples(loader, lost, f"A defect of {job.release}", fitting)
    if job.args["max_steps"] <= 0 and call.per_epoch * k < loader.batches:
        message = (
            f"An epoch has {loader.batches:,} batches, but {job.release} counts only {call.per_epoch * k:,} of them "
            f"in its total, so the run stops at epoch {call.state_epoch(call.end):,.2f}."
        )
        yield Finding(
            "short-window", severity(20 * tail > loader.batches), message, f"use {fitting}."
        )
    elif closes_tail(job, loader):
        yield from hf_loading.short_window(loader, k)
    elif tail:
        message = f"A pass has {loader.batches:,} batches, and the gradients of the last {tail:,} join the next pass's."
        yield Finding("short-window", "note", message, f"use {fitting}.")


def _warmup(call: Call) -> Iterator[Finding]:
    schedule, name = call.schedule, call.job.warmup_name
    steps = call.saved.scheduler_steps + call.last_step - call.saved.step
    if schedule.warmup and schedule.kind == "constant":
        message = f"The 'constant' scheduler has no warm-up, so the {pluralize(schedule.warmup, 'step')} of {name} are ignored."
        yield Finding(
            "schedule-length",
            "warning",
            message,
            use(call, lr_scheduler_type="constant_with_warmup"),
        )
    elif schedule.warmup >= steps:
        message = (
            f"The warm-up lasts {pluralize(schedule.warmup, 'step')} but the scheduler makes {steps:,}, "
            f"so the rate stops at about {(steps - 1) / schedule.warmup:.0%} of its peak."
        )
        yield Finding(
            "warmup-exceeds-run",
            "warning",
            message,
            use(call, **{name: _shorter_warmup(call, steps)}),
        )


def _shorter_warmup(call: Call, steps: int) -> float:
    """About a tenth of the steps, in the form that the user's argument takes."""
    if call.job.warmup_name == "warmup_ratio":
        return 0.1 if call.total / 10 + 1 < steps else 0
    return steps // 10 if steps >= 20 else 0  # some releases refuse a warm-up of 1


def _schedule(call: Call) -> Iterator[Finding]:
    schedule = call.schedule
    if schedule.kind == "warmup_stable_decay" and schedule.warmup < call.total:
        kwargs = {key: value for key, value in schedule.kwargs.items() if value is not None}
        decay, room = int(kwargs["num_decay_steps"]), call.total - schedule.warmup
        length = schedule.warmup + int(kwargs.pop("num_stable_steps", max(0, room - decay))) + decay
        if length != call.total:
            message = (
                f"Warm-up, plateau and decay take {length:,} steps, but the run has {call.total:,}."
            )
            fix = use(call, lr_scheduler_kwargs={**kwargs, "num_decay_steps": min(decay, room)})
            yield Finding("schedule-length", "warning", message, fix)
    if call.job.args["fp16"] and schedule.kind != "constant":
        message = "Under fp16 an overflow skips the scheduler but not global_step, so the rate may trail by a few steps."
        yield Finding("scheduler-clock", "note", message, "use fp16=False, bf16=True.")


def _never_fires(call: Call, plan: Plan) -> Iterator[Finding]:
    job, steps = call.job, call.last_step - call.saved.step
    for name, kind in KINDS.items():
        strategy, interval = job.strategy(kind), f"{kind}_steps"
        if strategy in ("steps", "epoch"):
            changes: dict[str, object] = (
                {"eval_delay": 0} if kind == "eval" and job.args["eval_delay"] else {}
            )
            if (
                strategy == "steps" and call.saved.intervals
            ):  # the checkpoint's interval cannot be changed
                changes[f"{kind}_strategy"] = "epoch"
            elif strategy == "steps" and not 0 < call.intervals[kind] <= steps:
                changes[interval] = ceil_div(steps, 10)
            if (
                job.args["load_best_model_at_end"]
                and kind != "logging"
                and set(changes) - {"eval_delay"}
            ):
                changes.update(_together(call, ceil_div(steps, 10)))
            yield from checks.never_fires(plan, name, use(call, **changes))
    if job.args["eval_steps"] and "eval_strategy" not in job.args.given:
        message = f"eval_steps={job.args['eval_steps']} has no effect, since eval_strategy defaults to 'no'."
        yield Finding("never-fires", "warning", message, use(call, eval_strategy="steps"))


def _together(call: Call, interval: int, multiple: int = 1) -> dict[str, object]:
    """Arguments under which each save follows an evaluation."""
    job = call.job
    if call.saved.intervals or "epoch" in (job.strategy("eval"), job.strategy("save")):
        return {"eval_strategy": "epoch", "save_strategy": "epoch"}
    return {"eval_steps": interval, "save_steps": interval * multiple}


def _saves(call: Call, plan: Plan) -> Iterator[Finding]:
    job, saving = call.job, call.job.strategy("save")
    by_epoch = {"eval_strategy": "epoch"} if job.args["load_best_model_at_end"] else {}
    if saving == "no":
        message = f"No checkpoint is written in {pluralize(call.last_step, 'update')}, so a crash loses them all."
        yield Finding(
            "no-final-checkpoint", "note", message, use(call, save_strategy="epoch", **by_epoch)
        )
    elif saving == "steps":
        yield from checks.no_final_checkpoint(plan, use(call, save_strategy="epoch", **by_epoch))
    for name in ("validation", "checkpoint"):
        if job.strategy(KINDS[name]) == "epoch":
            fix = f"use {dividing(call.loader.batches, job.accumulation, call.loader.width)}."
            yield from checks.mid_window(plan, name, fix, serious=name == "checkpoint")
    if job.strategy("eval") != "no" and saving != "best":
        interval = max(1, call.intervals["eval"])
        changes = _together(call, interval, max(1, round(call.intervals["save"] / interval)))
        if (
            Trait.FINAL_EVAL not in job.release and call.last_step % interval
        ):  # the final save would have none
            changes = {"eval_strategy": "epoch", "save_strategy": "epoch"}
        changes.update({"eval_delay": 0} if job.args["eval_delay"] else {})
        yield from checks.save_without_validation(plan, use(call, **changes), serious=job.monitored)
