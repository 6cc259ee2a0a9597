"""Follows a `Trainer.fit()` through its plan."""

from __future__ import annotations

from typing import Any

from stepcalc.adapters._watcher import EndOfPlan, Watcher
from stepcalc.adapters.torch.scheduler_trial import followed_group, group_lr
from stepcalc.frameworks.lightning._build import lightning_origin
from stepcalc.frameworks.lightning._objects import class_names
from stepcalc.planning.clock import FIRST_OPTIMIZER
from stepcalc.planning.plan import Plan, internals


class FitWatcher(Watcher):
    def __init__(self, plan: Plan, trainer: Any) -> None:
        settings = lightning_origin(plan).fit.settings
        callbacks = [each for each in trainer.callbacks if "ModelCheckpoint" in class_names(each)]
        # A metric or the clock decides the other saves.
        self._savers = {
            saver.name: callback
            for saver, callback in zip(settings.savers, callbacks)
            if not saver.args["monitor"] and not saver.is_timed
        }
        super().__init__(plan, ["validation", *self._savers])
        self._saved_steps = {name: _saved_step(saver) for name, saver in self._savers.items()}

        self._trainer = trainer
        self._batches = plan.start.batches
        self._knows_lr = FIRST_OPTIMIZER in internals(plan).lr_schedules
        self._group = followed_group(trainer.optimizers[0])
        self._may_stop = settings.args.stops_early or settings.args.trainer["max_time"] is not None
        self._may_run_dry = settings.loader.dataset_size is None

    def batch_starts(self) -> None:
        self._look_for_saves()
        self.passed(self._batches, self._trainer.global_step)
        self._batches += 1

    def optimizer_steps(self, optimizer: Any) -> None:
        if self._knows_lr:
            lr = group_lr(optimizer.param_groups[self._group])
            self.used_lr(FIRST_OPTIMIZER, lr, batch=self._batches)

    def validation_starts(self) -> None:
        self._leave_if_cut_short()
        self.saw("validation", self._batches)

    def epoch_ends(self) -> None:
        self._leave_if_cut_short()

    def fit_ends(self) -> None:
        self._leave_if_cut_short()
        self._look_for_saves()
        self.ended(self._batches, self._trainer.global_step)

    def _look_for_saves(self) -> None:
        """on_save_checkpoint would not tell who saved, and is not called for the weights alone."""
        for name, callback in self._savers.items():
            if _saved_step(callback) != self._saved_steps[name]:
                self._saved_steps[name] = _saved_step(callback)
                self.saw(name, self._batches)

    def _leave_if_cut_short(self) -> None:
        """The plan has said that it knows neither an early stop nor the end of a stream."""
        trainer = self._trainer
        if self._may_stop and trainer.should_stop:
            raise EndOfPlan
        if self._may_run_dry and trainer.is_last_batch:
            batches_in_epoch = trainer.fit_loop.epoch_loop.batch_progress.current.ready
            if batches_in_epoch < trainer.num_training_batches:
                raise EndOfPlan


def _saved_step(callback: Any) -> int:
    return int(callback._last_global_step_saved)
