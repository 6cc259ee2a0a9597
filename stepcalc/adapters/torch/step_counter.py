"""Noticing a scheduler that is steadily stepped more often than its optimizer."""

from __future__ import annotations

import weakref

import torch

from stepcalc.errors import ConfigError

# An update that a GradScaler skips also gives a scheduler step with no optimizer step, but not
# the same number of them after this many optimizer steps in a row.
_STEADY_AFTER = 5


class StepCounter:
    """Counts a scheduler's steps between one step of its optimizer and the next."""

    def __init__(self) -> None:
        self._optimizer_stepped = False
        self._scheduler_steps = 0
        self._previous_scheduler_steps = 0
        self._repeats = 0

    def watch(self, optimizer: torch.optim.Optimizer, scheduler: object) -> None:
        """Follow the optimizer's steps for as long as the scheduler lives."""
        optimizer = getattr(optimizer, "optimizer", optimizer)  # Accelerate's wraps the real one
        if hasattr(optimizer, "_optimizer_step_post_hooks"):  # other wrappers may take no hooks
            hook = optimizer.register_step_post_hook(self._record_optimizer_step)
            weakref.finalize(scheduler, hook.remove)

    def _record_optimizer_step(self, *_: object) -> None:
        self._optimizer_stepped = True

    def record_scheduler_step(self) -> None:
        if not self._optimizer_stepped:
            self._scheduler_steps += 1
            return
        steps = self._scheduler_steps
        if steps != self._previous_scheduler_steps:
            self._repeats = 0
        self._repeats += 1
        self._previous_scheduler_steps = steps
        self._scheduler_steps = 1
        self._optimizer_stepped = False
        if steps > 1 and self._repeats >= _STEADY_AFTER:
            raise ConfigError(
                f"PlanLR.step: it is called {steps} times for each step of the optimizer, so the "
                "learning rate runs ahead of the plan; call it once. accelerator.prepare steps a "
                "scheduler once for each process, so leave PlanLR out of it, and step it yourself "
                "when accelerator.sync_gradients is true."
            )
