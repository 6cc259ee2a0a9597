"""A plan's learning rates as a torch scheduler."""

from __future__ import annotations

from collections.abc import Mapping
from typing import List, cast

import torch
from torch.optim.lr_scheduler import LRScheduler

from stepcalc.adapters.torch.param_groups import current_lrs, lr_ratios, record_ratios, set_lrs
from stepcalc.adapters.torch.step_counter import StepCounter
from stepcalc.errors import ConfigError
from stepcalc.planning.plan import Plan, as_plan, lr_schedule

_PREFETCHED_STEPS = 1024  # looking up many learning rates at once is far cheaper than one by one


class PlanLR(LRScheduler):
    """A scheduler that gives each optimizer step its learning rate from `plan.lrs(name)`.

    Call `step` after every step of the optimizer, even if the learning rate changes only once
    an epoch: the plan knows when it changes. After the last step, the learning rate stays.

    The first parameter group gets the plan's learning rate. The others keep the ratio to it that
    they were built with, or had when they were added. `last_epoch` counts the optimizer's steps
    in the whole run.

    Args:
        optimizer: The torch optimizer.
        plan: The plan to follow. For a resumed plan, the scheduler starts at the resume.
        name: The optimizer's name in the plan. Needed only if several have a learning rate.

    Examples:
        >>> import torch
        >>> import stepcalc as sc
        >>> from stepcalc.adapters.torch import PlanLR
        >>> optimizers = [sc.Optimizer("model", lr=sc.lr.linear(1.0))]
        >>> run = sc.Run(
        ...     data=sc.Data(), batch=sc.Batch(1), length="4 updates", optimizers=optimizers
        ... )
        >>> layer = torch.nn.Linear(1, 1)
        >>> groups = [{"params": layer.weight, "lr": 0.1}, {"params": layer.bias, "lr": 0.2}]
        >>> optimizer = torch.optim.SGD(groups, lr=0.1)
        >>> scheduler = PlanLR(optimizer, sc.plan(run))
        >>> optimizer.step()
        >>> scheduler.step()
        >>> scheduler.get_last_lr()
        [0.75, 1.5]
    """

    def __init__(
        self, optimizer: torch.optim.Optimizer, plan: Plan, name: str | None = None
    ) -> None:
        steps = lr_schedule(as_plan(plan, "PlanLR"), name).steps
        self._plan = plan
        self._name = name
        self._first_step: int = steps.count(plan.start.batches)
        self._last_step: int = steps.count(plan.end.batches)
        self._prefetched: dict[int, float] = {}
        self._step_counter = StepCounter()
        self._step_counter.watch(optimizer, self)
        # Record them before torch does: an older torch keeps a tensor itself, and not a copy.
        record_ratios(optimizer, groups_seen=len(optimizer.param_groups))
        self._applied_lrs = current_lrs(optimizer)
        super().__init__(optimizer)  # it calls `step` once, which goes to the plan's start

    def step(self, epoch: int | None = None) -> None:
        """Set the learning rate for the optimizer's next step.

        Args:
            epoch: The optimizer steps done in the whole run, to jump there. By default, one
                more than before.

        Raises:
            ConfigError: If it is steadily called several times for each step of the optimizer,
                as after `accelerator.prepare` on several processes.
        """
        # The base class's `step` is not called, since it warns if a GradScaler skipped the first
        # update. In a plan, a skipped update counts.
        if epoch is None:
            self._step_counter.record_scheduler_step()
            epoch = self.last_epoch + 1
        self.last_epoch = min(max(epoch, self._first_step), self._last_step)
        self._applied_step = self.last_epoch
        self._last_lr = self.get_lr()
        set_lrs(self.optimizer, self._last_lr)
        self._applied_lrs = current_lrs(self.optimizer)

    def _update_lr(self, epoch: int | None = None) -> None:
        self.step(epoch)  # SequentialLR starts its next part through this

    def get_lr(self) -> list[float | torch.Tensor]:
        """Return each parameter group's learning rate for the next step."""
        record_ratios(self.optimizer, groups_seen=len(self._applied_lrs))
        lr = self._planned_lr(max(self.last_epoch, self._first_step))
        return [lr * ratio for ratio in lr_ratios(self.optimizer)]

    def state_dict(self) -> dict[str, object]:
        """Return the count of steps, which also loads onto a plan that was resumed with changes.

        If another part of a SequentialLR or ChainedScheduler set the current learning rates,
        the state holds those too.
        """
        state: dict[str, object] = {"last_epoch": max(self.last_epoch, self._applied_step)}
        lrs = current_lrs(self.optimizer)
        is_overridden = lrs[: len(self._applied_lrs)] != self._applied_lrs
        # SequentialLR takes a step back from each part, until that part's turn comes.
        is_waiting = self.last_epoch < self._applied_step
        if is_overridden or is_waiting:
            state["lrs"] = lrs
        if is_waiting:
            state["waiting"] = True
        return state

    def load_state_dict(self, state_dict: Mapping[str, object]) -> None:
        """Go to the saved step and set its learning rate.

        Load the optimizer first, because its state holds the old learning rate.

        Args:
            state_dict: What `state_dict` returned.
        """
        steps_done = cast(int, state_dict["last_epoch"])
        if steps_done < 0:  # an earlier release saved this for a part whose turn had not come
            return
        if not self._first_step <= steps_done <= self._last_step:
            raise ConfigError(
                f"PlanLR.load_state_dict: the state is from step {steps_done:,}, but the plan "
                f"goes from step {self._first_step:,} to {self._last_step:,}; "
                "resume the plan from the checkpoint that holds this state."
            )
        self.step(steps_done)
        set_lrs(self.optimizer, cast(List[float], state_dict.get("lrs", [])))
        if state_dict.get("waiting"):
            self.last_epoch -= 1

    def _planned_lr(self, steps_done: int) -> float:
        if steps_done not in self._prefetched:
            first = steps_done - self._first_step
            steps = slice(first, first + _PREFETCHED_STEPS)
            lrs = self._plan.lrs(self._name, steps=steps).tolist()
            if not lrs:  # the last step is done
                lrs = [self._plan.lr(self._plan.end, self._name)]
            self._prefetched = dict(enumerate(lrs, steps_done))
        return self._prefetched[steps_done]
