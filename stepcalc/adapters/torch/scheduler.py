"""A plan's rates as a torch scheduler."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler

from stepcalc.errors import ConfigError
from stepcalc.planning.plan import Plan, as_plan

_AHEAD = 1024  # rates fetched at a time


class PlanLR(LRScheduler):
    """Gives each step of an optimizer its rate from `plan.lrs(name)`. Step it once after every step of the optimizer.

    The plan already holds the cadence, so that goes for a scheduler that steps each epoch too. The first
    parameter group gets the plan's rate, and the others keep the ratio to it that they were built with.
    `last_epoch` counts the optimizer's steps in the whole run. After the last one the rate holds.

    >>> model = sc.Optimizer("model", lr=sc.lr.linear(1.0))
    >>> plan = sc.plan(sc.Run(data=sc.Data(), batch=sc.Batch(1), length="4 updates", optimizers=[model]))
    >>> layer = torch.nn.Linear(1, 1)
    >>> optimizer = torch.optim.SGD([{"params": layer.weight}, {"params": layer.bias, "lr": 0.2}], lr=0.1)
    >>> scheduler = PlanLR(optimizer, plan)
    >>> optimizer.step(); scheduler.step()
    >>> scheduler.get_last_lr()
    [0.75, 1.5]
    """

    def __init__(
        self, optimizer: torch.optim.Optimizer, plan: Plan, name: str | None = None
    ) -> None:
        steps = as_plan(plan, "PlanLR")._lr_schedule(name).steps
        self._plan, self._name = plan, name
        self._first, self._last = steps.count(plan.start.batches), steps.count(plan.end.batches)
        self._ahead: dict[int, float] = {}
        _rates_as_built(
            optimizer
        )  # first, because an older torch would keep a tensor rate itself and not a copy
        super().__init__(optimizer)  # which steps once, and so lands on the plan's start

    def step(self, epoch: int | None = None) -> None:
        """Move on to the next step's rate, or with `epoch` to the rate after that many steps of the run."""
        # Not torch's own step, which warns if a GradScaler skipped the first update: here attempts count.
        self.last_epoch = min(
            max(self.last_epoch + 1 if epoch is None else epoch, self._first), self._last
        )
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr):
            if isinstance(
                group["lr"], torch.Tensor
            ):  # a compiled or captured step reads it in place
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate

    def get_lr(self) -> list[Any]:
        """Each group's rate for the next step."""
        built = _rates_as_built(self.optimizer)
        rate, unit = self._rate(self.last_epoch), next(filter(None, built), None)
        return [rate * (each / unit) if unit else rate for each in built]

    def state_dict(self) -> dict[str, Any]:
        """The count of steps. The plan is not in it, so it also loads onto a plan resumed with changes."""
        return {"last_epoch": self.last_epoch}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go to the saved step and set its rate. Load the optimizer first, since its state holds the old rate."""
        steps = state_dict["last_epoch"]
        if not self._first <= steps <= self._last:
            raise ConfigError(
                f"PlanLR.load_state_dict: the state is from step {steps:,}, but the plan goes from step "
                f"{self._first:,} to {self._last:,}; resume the plan from the checkpoint that holds this state."
            )
        self.step(steps)

    def _rate(self, done: int) -> float:
        if done not in self._ahead:
            skipped = done - self._first
            rates = self._plan.lrs(self._name, steps=slice(skipped, skipped + _AHEAD)).tolist()
            self._ahead = dict(
                enumerate(rates or [self._plan.lr(self._plan.end, self._name)], done)
            )
        return self._ahead[done]


def _rates_as_built(optimizer: torch.optim.Optimizer) -> list[float]:
    """The source of the groups' ratios, since their current rates may all be 0. The optimizer's state keeps them."""
    return [
        float(group.setdefault("initial_lr", float(group["lr"])))
        for group in optimizer.param_groups
    ]
