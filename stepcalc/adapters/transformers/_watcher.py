"""Follows a `Trainer.train()` through its plan."""

from __future__ import annotations

from transformers import TrainerControl

from stepcalc.adapters._watcher import EndOfPlan, Watcher
from stepcalc.adapters.torch.scheduler_trial import followed_group, group_lr
from stepcalc.adapters.transformers._live_run import LiveRun, LRSource
from stepcalc.frameworks.transformers._events import OPTIMIZER
from stepcalc.planning.plan import Plan, internals


class TrainerWatcher(Watcher):
    def __init__(self, plan: Plan, run: LiveRun) -> None:
        skippable = ["checkpoint"] if run.args.save_strategy == "best" else []
        super().__init__(plan, ["validation", "checkpoint"], skippable)
        self._run = run
        self._batches = plan.start.batches
        self._updates = internals(plan).clock.updates
        self._group = followed_group(run.optimizer)
        self._knows_lr = run.lr_source is not LRSource.BACKEND

    def window_starts(self) -> None:
        self.passed(self._batches, self._run.state.global_step)

    def batch_ends(self) -> None:
        self._batches += 1

    def optimizer_has_stepped(self) -> None:
        optimizer = self._run.optimizer
        if not self._run.is_sized and not self._updates.has(self._batches + 1):
            raise EndOfPlan  # only the end of a stream cuts a window short
        if self._knows_lr:
            lr = group_lr(optimizer.param_groups[self._group])
            self.used_lr(OPTIMIZER, lr, batch=self._batches + 1)
        if getattr(optimizer, "step_was_skipped", False):
            self._knows_lr = False  # an fp16 overflow skips the scheduler too

    def happened(self, name: str) -> None:
        self.saw(name, self._batches)

    def epoch_ends(self, control: TrainerControl) -> None:
        stream_ran_out = not self._run.is_sized and not control.should_training_stop
        if stream_ran_out or self._stops_early(control):
            raise EndOfPlan

    def training_ends(self, control: TrainerControl) -> None:
        if self._stops_early(control):
            raise EndOfPlan
        self.ended(self._batches, self._run.state.global_step)

    def _stops_early(self, control: TrainerControl) -> bool:
        return bool(control.should_training_stop and self._run.reasons_to_stop())
