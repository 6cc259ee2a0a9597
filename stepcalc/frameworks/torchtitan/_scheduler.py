"""torchtitan's one schedule: a warm-up, a plateau and a decay, over the updates that are done."""

from __future__ import annotations

import attrs

from stepcalc.frameworks.torchtitan._settings import Settings
from stepcalc.planning.rates import LRPhase, Segment, joined


@attrs.frozen(kw_only=True)
class Scheduler:
    """The schedule after torchtitan has made its parts fit.

    Attributes:
        peak: The learning rate of the plateau.
        total: The steps that the schedule is laid out over.
        warmup: The first of them. Update 1 already has a rate above 0.
        decay: The last of them.
        shape: That of the decay.
        floor: The learning rate at the end of the decay.
        holds_last_lr: Whether it stays there. If not, the decay's formula runs on.
    """

    peak: float
    total: int
    warmup: int
    decay: int
    shape: str
    floor: float
    holds_last_lr: bool

    def segments(self) -> list[Segment]:
        segments = []
        if self.warmup:
            segments.append(Segment(0, self.peak, shape="linear up", offset=-1, width=self.warmup))
        segments.append(Segment(self.warmup, self.peak))
        if self.decay:
            start = self.total - self.decay
            segments.append(
                Segment(start, self.peak, self.floor, self.shape, offset=start, width=self.decay)
            )
            if self.holds_last_lr:
                segments.append(Segment(self.total, self.floor))
        return joined(segments)

    def lr_at(self, count: int) -> float:
        """The learning rate after this many steps of the scheduler."""
        return LRPhase(0, self.segments()).lr_at(count)

    def crashes_by(self, count: int) -> bool:
        """Whether an assertion fails on the way to this many steps of the scheduler."""
        return not self.holds_last_lr and not self.decay and count > self.total


def build_scheduler(settings: Settings, peak: float) -> Scheduler:
    total = settings.scheduler("total_steps") or settings.steps
    warmup = min(settings.scheduler("warmup_steps"), total)
    decay = total - warmup
    ratio = settings.scheduler("decay_ratio")
    if ratio is not None:
        decay = min(decay, round(total * ratio))  # in floats, as upstream
    return Scheduler(
        peak=peak,
        total=total,
        warmup=warmup,
        decay=decay,
        shape=settings.scheduler("decay_type"),
        floor=peak * settings.scheduler("min_lr_factor"),
        holds_last_lr=settings.release.holds_last_lr,
    )
