"""What a resume does to the data, and the findings that say how it departs from an unbroken run."""

from __future__ import annotations

from stepcalc.frameworks.lightning.fit import Fit
from stepcalc.frameworks.lightning.restart import Saved
from stepcalc.planning.outcome import Resume
from stepcalc.planning.plan import Plan


def outcome(old: Fit, saved: Saved, new: Fit, before: Plan, plan: Plan) -> Resume:
    first = next((stretch for stretch in new.stretches if stretch.batches), None)
    position = first.position if first else 0
    repeated, unseen = _repeated_and_unseen(old, saved, new)
    return Resume(
        plan=plan,
        before=before,
        epoch=first.epoch if first else plan.start.epoch,
        first_sample=new.settings.loader.read(position),
        skip_batches=position,
        repeated_samples=repeated,
        unseen_samples=unseen,
    )


def _repeated_and_unseen(old: Fit, saved: Saved, new: Fit) -> tuple[int, int]:
    """In the interrupted epoch and the first one run, by places in the epoch's order."""
    if not new.stretches:
        return 0, 0
    first, was, now = new.stretches[0], old.settings, new.settings
    done, unseen = was.loader.read(saved.read), 0
    if first.epoch > saved.epoch:
        done, unseen = 0, max(0, was.loader.read(was.epoch_batches) - done)
    low, high = (now.loader.read(first.position + n) for n in (0, first.batches))
    meant = now.loader.read(now.epoch_batches)
    if first.cut:
        meant = min(meant, done + high - low)
    covered = max(0, min(high, meant) - max(low, done))
    return max(0, min(high, done) - low), unseen + max(0, meant - done) - covered
