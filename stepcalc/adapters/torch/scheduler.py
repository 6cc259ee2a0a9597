"""A plan's learning rates as a torch scheduler."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch.optim.lr_scheduler import LRScheduler

from stepcalc.errors import ConfigError
from stepcalc.planning.plan import Plan, as_plan, lr_schedule

_PREFETCHED_STEPS = 1024  # looking up many learning rates at once is far cheaper than one by one


class PlanLR(LRScheduler):
    """A scheduler that gives each optimizer step its learning rate from `plan.lrs(name)`.

    Call `step` after every step of the optimizer, even if the learning rate changes only once
    an epoch: the plan knows when it changes. After the last step, the learning rate stays.

    The first parameter group gets the plan's learning rate. The others keep the ratio to it that
    they were built with. `last_epoch` counts the optimizer's steps in the whole run.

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
        # Record them before torch does: an older torch keeps a tensor itself, and not a copy.
        _initial_lrs(optimizer)
        super().__init__(optimizer)  # it calls `step` once, which goes to the plan's start

    def step(self, epoch: int | None = None) -> None:
        """Set the learning rate for the optimizer's next step.

        Args:
            epoch: The optimizer steps done in the whole run, to jump there. By default, one
                more than before.
        """
        # The base class's `step` is not called, since it warns if a GradScaler skipped the first
        # update. In a plan, a skipped update counts.
        steps_done = self.last_epoch + 1 if epoch is None else epoch
        steps_done = max(steps_done, self._first_step)
        self.last_epoch = min(steps_done, self._last_step)
        self._last_lr = self.get_lr()
        for group, lr in zip(self.optimizer.param_groups, self._last_lr):
            if isinstance(group["lr"], torch.Tensor):
                group["lr"].fill_(lr)  # a compiled or captured step reads this very tensor
            else:
                group["lr"] = lr

    def get_lr(self) -> list[float | torch.Tensor]:
        """Return each parameter group's learning rate for the next step."""
        initial_lrs = _initial_lrs(self.optimizer)
        lr = self._planned_lr(self.last_epoch)
        # A group that was built with 0 gives no ratio, so the first that was not takes its place.
        reference = next(filter(None, initial_lrs), None)
        if reference is None:
            return [lr for _ in initial_lrs]
        return [lr * (initial_lr / reference) for initial_lr in initial_lrs]

    def state_dict(self) -> dict[str, int]:
        """Return the count of steps, which also loads onto a plan that was resumed with changes."""
        return {"last_epoch": self.last_epoch}

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        """Go to the saved step and set its learning rate.

        Load the optimizer first, because its state holds the old learning rate.

        Args:
            state_dict: What `state_dict` returned.
        """
        steps_done = state_dict["last_epoch"]
        if not self._first_step <= steps_done <= self._last_step:
            raise ConfigError(
                f"PlanLR.load_state_dict: the state is from step {steps_done:,}, but the plan "
                f"goes from step {self._first_step:,} to {self._last_step:,}; "
                "resume the plan from the checkpoint that holds this state."
            )
        self.step(steps_done)

    def _planned_lr(self, steps_done: int) -> float:
        if steps_done not in self._prefetched:
            first = steps_done - self._first_step
            steps = slice(first, first + _PREFETCHED_STEPS)
            lrs = self._plan.lrs(self._name, steps=steps).tolist()
            if not lrs:  # the last step is done
                lrs = [self._plan.lr(self._plan.end, self._name)]
            self._prefetched = dict(enumerate(lrs, steps_done))
        return self._prefetched[steps_done]


def _initial_lrs(optimizer: torch.optim.Optimizer) -> list[float]:
    """The learning rate that each group was built with, recorded in the group on first sight.

    The groups' ratios come from these, because their current learning rates may all be 0.
    """
    lrs = []
    for group in optimizer.param_groups:
        if "initial_lr" not in group:
            group["initial_lr"] = float(group["lr"])
        lrs.append(float(group["initial_lr"]))
    return lrs
