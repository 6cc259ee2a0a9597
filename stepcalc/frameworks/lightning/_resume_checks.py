"""What a resume does to the data, and the findings that say how it departs from an unbroken run."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from stepcalc.frameworks.lightning._checks import batches, epoch_saves, in_epochs
from stepcalc.frameworks.lightning._epoch_groups import DROPPED, Stretch, scheduled_accumulation
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._resume import Saved, ignores_loader_state
from stepcalc.frameworks.lightning._settings import ENDLESS, EPOCH_END, Settings
from stepcalc.planning.findings import Severity
from stepcalc.planning.origin import Finding
from stepcalc.planning.plan import Plan, event_ticks
from stepcalc.planning.results import Resume
from stepcalc.points import NEVER
from stepcalc.tables import pluralize


def outcome(old: Fit, saved: Saved, new: Fit, before: Plan, plan: Plan) -> Resume:
    first = next((stretch for stretch in new.stretches if stretch.batches), None)
    position = first.position if first else 0
    repeated, unseen = _repeated_and_unseen(old, saved, new) if new.stretches else (0, 0)
    resume = Resume(
        plan=plan,
        before=before,
        epoch=first.epoch if first else plan.start.epoch,
        first_sample=new.settings.loader.read(position),
        skip_batches=position,
        repeated_samples=repeated,
        unseen_samples=unseen,
    )
    if not new.stretches:
        return resume
    join = _Join(old.settings, saved, new, resume)
    return attrs.evolve(
        resume, defects=(*_data(join), *_progress(join), *_rates(join), *_ignored(join))
    )


def _repeated_and_unseen(old: Fit, saved: Saved, new: Fit) -> tuple[int, int]:
    """In the interrupted epoch and the first one run, by places in the epoch's order."""
    first, was, now = new.stretches[0], old.settings, new.settings
    done, unseen = was.loader.read(saved.read), 0
    if first.epoch > saved.epoch:
        if was.epoch_batches == ENDLESS:  # an endless stream has no rest to miss, and is read anew
            return min(done, now.loader.read(first.batches)), 0
        done, unseen = 0, max(0, was.loader.read(was.epoch_batches) - done)
    low, high = (now.loader.read(first.position + n) for n in (0, first.batches))
    meant = now.loader.read(now.epoch_batches)
    if first.cut:
        meant = min(meant, done + high - low)
    covered = max(0, min(high, meant) - max(low, done))
    return max(0, min(high, done) - low), unseen + max(0, meant - done) - covered


@attrs.frozen
class _Join:
    """Both sides of a resume that runs something."""

    old: Settings
    saved: Saved
    new: Fit
    resume: Resume

    @property
    def first(self) -> Stretch:
        return self.new.stretches[0]

    @property
    def surplus(self) -> bool:
        """Whether it runs a batch past the end of an epoch."""
        return self.first.batches > 0 and self.first.batch_idx >= self.new.settings.length

    @property
    def clean(self) -> str:
        """Lightning resumes cleanly only from an epoch's end, and with no max_steps."""
        if self.new.settings.epoch_batches == ENDLESS:
            return "give the stream epochs with limit_train_batches, and save at their ends."
        changes = [] if self.saved.hook == EPOCH_END else [f"save with {epoch_saves(self.old)}"]
        if self.new.settings.max_steps < NEVER or not changes:
            changes.append(f"count in epochs, with {in_epochs(self.resume.plan)}")
        return " and ".join(changes) + "."

    def missed(self, name: str) -> int:
        """How many fewer of these events follow the save at its own tick than in an unbroken run."""
        before, after = (event_ticks(plan, name) for plan in (self.resume.before, self.resume.plan))
        return int(before.count(self.saved.tick) - after.count(self.saved.tick))


def _data(join: _Join) -> Iterator[Finding]:
    resume, saved, loader = join.resume, join.saved, join.old.given.dataloader
    if resume.repeated_samples or resume.unseen_samples:
        message = (
            f"After {batches(saved.batch)} of epoch {saved.epoch:,}, training goes on at sample "
            f"{resume.first_sample:,} of epoch {resume.epoch:,}: {pluralize(resume.repeated_samples, 'sample')} "
            f"repeated, {resume.unseen_samples:,} unseen."
        )
        fix, module = join.clean, join.old.given.module
        if loader["sized"] and not (
            loader["stateful"] or module["reads_estimate"] or saved.is_last
        ):
            same = (
                join.old.loader == join.new.settings.loader
                and join.old.length == join.new.settings.length
            )
            if same and not saved.epoch_is_over:
                fix = (
                    "train with torchdata's StatefulDataLoader, which is dataloader(stateful=True)."
                )
        yield Finding("resume-data", "warning", message, fix)
    if join.old.automatic and not saved.is_last and (lost := saved.batch % saved.accumulation):
        message = f"The checkpoint is inside an accumulation window, so the gradients of {batches(lost)} are lost."
        yield Finding("resume-data", "warning", message, join.clean)


def _progress(join: _Join) -> Iterator[Finding]:
    saved, first, new, plan = join.saved, join.first, join.new, join.resume.plan

    def finding(message: str, severity: Severity = "warning") -> Finding:
        return Finding("resume-progress", severity, message, join.clean)

    lag = first.progress.processed - first.epoch
    if lag > 0 and plan.end.global_step < new.settings.max_steps:
        yield finding(
            f"With max_steps set, a resume enters a finished epoch again and counts it twice against max_epochs, "
            f"so the run ends {pluralize(lag, 'epoch')} short."
        )
    if join.surplus:
        yield finding(
            f"Epoch {first.epoch:,} is over, but one more batch runs in it, with batch_idx {first.batch_idx:,}."
        )
    if first.epoch > saved.epoch and not first.batches:
        yield finding(
            f"The stateful loader comes back used up, so epoch {first.epoch:,} has no batch."
        )
    closed = saved.is_last or not saved.batch % saved.accumulation
    if (due := saved.logged + (closed and not saved.epoch_is_over)) != new.logged:
        yield finding(
            f"The logged step goes on from {new.logged:,}, where an unbroken run has {due:,}."
        )
    if missed := [name for name in ("log", "validation") if join.missed(name) > 0]:
        yield finding(
            f"It skips the {' and '.join(missed)} due just after the save at step {saved.step:,}.",
            "note",
        )
    if first.progress.entered == saved.progress.entered and first.epoch > saved.epoch:
        hooks = f"The end hook of epoch {saved.epoch:,} and the start hook of the next are skipped"
        yield finding(
            f"{hooks}, and later checkpoints hold epoch counters that are out of step.", "note"
        )
    saves = plan.events["checkpoint"]
    if len(saves) and saves[0].step == saved.step:
        yield finding(f"Step {saved.step:,} is saved a second time.", "note")


def _rates(join: _Join) -> Iterator[Finding]:
    settings, first = join.new.settings, join.first
    scheduler = settings.optimizers[0]["scheduler"] if settings.automatic else None
    if scheduler and first.scheduler != DROPPED:
        by_epoch = scheduler["interval"] == "epoch" and not first.wait(scheduler["frequency"])
        missed = join.missed("scheduler/0")
        if scheduler["reduce_on_plateau"]:
            missed += (
                by_epoch
                and first.restarting
                and first.closes
                and first.batches > 0
                and not join.surplus
            )
        else:
            missed -= by_epoch and join.surplus
        if missed:
            how = f"{pluralize(abs(missed), 'step')} {'fewer' if missed > 0 else 'more'}"
            message = f"After step {join.saved.step:,}, the scheduler makes {how} than in an unbroken run."
            fix = join.clean
            if (
                scheduler["reduce_on_plateau"] and scheduler["interval"] == "epoch"
            ):  # no checkpoint has that step
                fix = "step the plateau scheduler yourself in on_validation_epoch_end, and leave it out of optimizers."
            yield Finding("resume-lr", "warning", message, fix)
    idle = sum(each.high - each.low for each in join.new.stretches if each.scheduler == DROPPED)
    if idle and settings.automatic:
        message = f"SWA has dropped the scheduler and makes SWALR only as an epoch starts, so none steps for {batches(idle)}."
        moved = settings.swa_epochs.start > join.old.swa_epochs.start
        fix = (
            f"use StochasticWeightAveraging(swa_epoch_start={join.old.swa_epochs.start + 1})."
            if moved
            else join.clean
        )
        yield Finding("resume-lr", "warning", message, fix)
    if settings.given.module["reads_estimate"] and settings.estimate != join.old.estimate:
        message = (
            f"estimated_stepping_batches goes from {join.old.estimate:,} to {settings.estimate:,}: a scheduler that "
            "saves its length keeps the old one, and any other makes the rate jump."
        )
        fix = "size the schedule with a fixed number, so that module(reads_estimate=False)."
        yield Finding("resume-lr", "warning", message, fix)


def _ignored(join: _Join) -> Iterator[Finding]:
    settings, first = join.new.settings, join.first
    factor = scheduled_accumulation(settings, first.epoch)
    if first.batches and first.accumulation != factor and not first.updates_batch_norm:
        message = (
            f"The accumulation scheduler waits for the next epoch's start, so {batches(first.batches)} run in windows "
            f"of {first.accumulation:,}, not {factor:,}."
        )
        yield Finding("resume-ignored", "warning", message, join.clean)
    if (
        first.restarting
        and join.saved.loader_state
        and not join.saved.is_last
        and ignores_loader_state(settings)
    ):
        message = (
            "Reading estimated_stepping_batches starts the loader before the checkpoint is loaded, so its saved "
            f"position, after {batches(join.saved.loader_state)}, is ignored."
        )
        fix = f"size the schedule with the number {join.resume.plan.end.updates}, so that module(reads_estimate=False)."
        yield Finding("resume-ignored", "warning", message, fix)
