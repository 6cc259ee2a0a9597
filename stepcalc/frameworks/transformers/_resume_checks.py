"""What goes wrong when the Trainer resumes: `old` is the call that saved the checkpoint, and `new` the next."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc.frameworks._hf.loading import dividing
from stepcalc.frameworks.transformers._arguments import ACCUMULATION, BATCH
from stepcalc.frameworks.transformers._checks import use
from stepcalc.frameworks.transformers._loop import Call
from stepcalc.frameworks.transformers._settings import KINDS
from stepcalc.frameworks.transformers._versions import Trait
from stepcalc.planning.checks import severity
from stepcalc.planning.origin import Finding
from stepcalc.planning.rates import LRPhase, LRSchedule
from stepcalc.planning.results import Resume
from stepcalc.points import ALL
from stepcalc.tables import pluralize

_CURVE = ("lr_scheduler_type", "lr_scheduler_kwargs", "learning_rate")
_UNNOTICED = 0.01  # a smaller relative change of rate is no jump


def shift(old: Call, new: Call) -> int:
    """How many samples the resume moves the loader ahead; negative if it moves it back."""
    left, entered = old.next_sample(new.saved.at), new.next_sample(new.saved.at)
    if not old.job.sized:  # a stream's passes are alike, and no limit counts them
        return entered[1] - left[1]
    if new.end == new.saved.at:  # nothing is read, so what the epochs had left stays unread
        entered = max(left, (min(new.epoch_limit, old.epoch_limit), 0))
    reader = old if entered > left else new  # whose epochs the samples between belong to
    per_epoch = reader.loader.read(reader.batches)
    return (entered[0] - left[0]) * per_epoch + min(entered[1], per_epoch) - min(left[1], per_epoch)


def defects(old: Call, new: Call, resume: Resume) -> Iterator[Finding]:
    yield from _data(old, new, resume)
    if new.last_step > new.saved.step:
        yield from _rate(old, new)
        yield from _ignored(old, new)
    yield from _progress(old, new, resume)


def _data(old: Call, new: Call, resume: Resume) -> Iterator[Finding]:
    if not resume.repeated_samples and not resume.unseen_samples:
        return
    epoch, sample = old.next_sample(new.saved.at)
    effect = (
        f"{resume.repeated_samples:,} are read again"
        if resume.repeated_samples
        else f"{resume.unseen_samples:,} go unread"
    )
    message = (
        f"The run stopped at sample {sample:,} of epoch {epoch:,}, but the Trainer takes step {new.saved.step:,} "
        f"to be sample {resume.first_sample:,} of epoch {resume.epoch:,}, so {effect}."
    )
    yield Finding("resume-data", "warning", message, _fix_for_data(old, new))


def _is_adrift(old: Call, at: int, step: int) -> bool:
    """Whether the step misleads the Trainer about the data even if no argument changes."""
    epoch, done = divmod(step, old.per_epoch)
    skipped, left = done * old.job.accumulation, old.next_sample(at)
    sample = old.loader.read(skipped) if skipped < old.loader.batches else 0
    return sample != left[1] or (old.job.sized and epoch != left[0])


def _fix_for_data(old: Call, new: Call) -> str:
    if _is_adrift(old, new.saved.at, new.saved.step):
        if not old.job.sized:
            return "none after a stream's first pass; give the dataset a length, or restore its position yourself."
        if old.saved.intervals:
            return "none, since an earlier resume has moved the data; restore the loader's position yourself."
        return f"in the first run, use {dividing(old.loader.batches, old.job.accumulation, old.loader.width)}."
    changes: dict[str, object] = (
        {"ignore_data_skip": False} if new.job.args["ignore_data_skip"] else {}
    )
    if old.job.world_size != new.job.world_size:
        return f"resume with world_size={old.job.world_size}, or ask transformers.resume_options for other ways."
    for name in (
        BATCH,
        ACCUMULATION,
        "dataloader_drop_last",
        *(() if old.job.sized else ["max_steps"]),
    ):
        if old.job.args[name] != new.job.args[name]:
            changes[name] = old.job.args[name]
    return (
        use(new, **changes)
        if changes
        else "use more epochs, or a max_steps above the checkpoint's step."
    )


def _rate(old: Call, new: Call) -> Iterator[Finding]:
    step = new.saved.step
    was, now = (
        LRSchedule(ALL, [LRPhase(0, call.curve)]).used(range(step, step + 2)) for call in (old, new)
    )
    if not new.saved.rates:
        if new.saved.step and new.schedule.kind != "constant":
            message = (
                f"The checkpoint has no optimizer or scheduler, so at step {step:,} the schedule starts again "
                f"and the rate goes from {was[0]:.4g} to {now[0]:.4g}."
            )
            yield Finding(
                "resume-lr", "warning", message, "in the first run, use save_only_model=False."
            )
    elif old.curve != new.curve:
        jumps = bool((abs(now - was) > _UNNOTICED * was).any())
        message = (
            f"The schedule is built again, for {pluralize(new.total, 'step')} where it had {old.total:,}: one update "
            f"keeps the saved rate {new.saved.rates[1]:.4g}, and the next uses {now[1]:.4g} in place of {was[1]:.4g}."
        )
        yield Finding("resume-lr", severity(jumps), message, _fix_for_rate(old, new))


def _fix_for_rate(old: Call, new: Call) -> str:
    if new.saved.step >= old.total:
        return "load the weights into a new run, with its own warm-up, in place of resume_from_checkpoint."
    changes = {
        name: old.job.args[name] for name in _CURVE if old.job.args[name] != new.job.args[name]
    }
    if new.total != old.total:
        changes["max_steps"] = old.total
    if new.job.warmup(old.total) != old.schedule.warmup:
        changes.update(
            {job.warmup_name: old.job.args[job.warmup_name] for job in (old.job, new.job)}
        )
    return use(new, **changes)


def _ignored(old: Call, new: Call) -> Iterator[Finding]:
    job, asked = new.job, new.job.intervals(new.total)
    for kind in KINDS.values():
        name, used = f"{kind}_steps", new.intervals[kind]
        if job.strategy(kind) == "steps" and asked[kind] != used:
            message = f"The arguments come to {name}={asked[kind]}, but the checkpoint's {used:,} overrides that."
            fix = f"use {name}={used}, or set {name} to {asked[kind]} in trainer_state.json."
            is_new = job.interval(kind) != old.job.interval(kind)
            yield Finding("resume-ignored", severity(is_new), message, fix)
    if new.peak != job.args["learning_rate"]:
        message = f"learning_rate={job.args['learning_rate']} is ignored: the scheduler comes back with {new.peak}."
        fix = f"use learning_rate={new.peak}, or load the weights into a new run."
        yield Finding("resume-ignored", "warning", message, fix)
    if new.batch_size != job.args[BATCH]:
        name = job.args.spelling(BATCH)
        message = f"{name}={job.args[BATCH]} is ignored: in {job.release} {Trait.BATCH_FROM_CHECKPOINT.text}."
        fix = f"use {name}={new.batch_size}, or transformers {Trait.BATCH_FROM_CHECKPOINT.until} or later."
        yield Finding("resume-ignored", "warning", message, fix)


def _progress(old: Call, new: Call, resume: Resume) -> Iterator[Finding]:
    at, step = new.saved.at, new.saved.step
    if step >= new.total and new.last_step > step:
        message = f"Step {step:,} has reached the total of {new.total:,}, yet the Trainer makes one more update."
        yield Finding(
            "resume-progress",
            "warning",
            message,
            f"use max_steps={step + 1}, or more; or do not resume.",
        )
    elif new.end > at and new.last_step < new.total:
        message = f"The resumed epoch loses an update, so the run ends at step {new.last_step:,} of {new.total:,}."
        fix = f"use transformers {Trait.RESUMES_IN_PLACE.since} or later, or resume from the end of an epoch."
        yield Finding("resume-progress", "warning", message, fix)
    for name in ("log", "validation"):
        due, made = (
            each.events[name].count_up_to(each.start) for each in (resume.before, resume.plan)
        )
        if due > made:
            message = f"The checkpoint was written before the {name} that ends its epoch, which never happens now."
            yield Finding(
                "resume-progress",
                "warning",
                message,
                "in the first run, use save_strategy='epoch'.",
            )
    if (
        new.empty_epochs
        and new.skipped
        and "epoch" in (new.job.strategy("eval"), new.job.strategy("save"))
    ):
        skip = f"{new.skipped:,} batches where a pass has {new.loader.batches:,}"
        message = f"The Trainer skips {skip}, so an epoch ends at once and repeats its events of step {step:,}."
        yield Finding("resume-progress", "warning", message, use(new, ignore_data_skip=True))
