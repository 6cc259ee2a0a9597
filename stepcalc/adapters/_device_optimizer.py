"""Getting a plan's learning rates from an optimizer on the host to PopTorch's device."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from stepcalc.errors import ConfigError
from stepcalc.model.optimizers import Optimizer
from stepcalc.model.run import Run

if TYPE_CHECKING:
    from poptorch import PoplarExecutor


def make_lr_variable(model: PoplarExecutor, optimizer: torch.optim.Optimizer, run: Run) -> None:
    """A `poptorch.optim` optimizer that was built without `lr=` compiles it in as a constant."""
    attributes = getattr(optimizer, "variable_attrs", None)
    if attributes is None or not attributes.isConstant("lr"):
        return
    if not model.isCompiled():
        attributes.markAsVariable("lr")
        send_optimizer(model, optimizer)  # the model compiles what it was last sent
    elif not _stays_at(run, float(optimizer.param_groups[0]["lr"])):
        raise ConfigError(
            "Loop(optimizer=...): its learning rate is compiled in as a constant, and the plan "
            "changes it; build the optimizer with lr=..., or make the Loop before compiling."
        )


def _stays_at(run: Run, lr: float) -> bool:
    (planned,) = run.optimizers
    is_changed = any(change.lr for change in run.changes)
    return planned == Optimizer(planned.name, lr=lr) and not is_changed


def send_optimizer(model: PoplarExecutor, optimizer: torch.optim.Optimizer) -> None:
    """Send the learning rates, without the `initial_lr` that PopTorch would warn about."""
    groups = [group for group in optimizer.param_groups if "initial_lr" in group]
    initial_lrs = [group.pop("initial_lr") for group in groups]
    try:
        model.setOptimizer(optimizer)
    finally:
        for group, initial_lr in zip(groups, initial_lrs):
            group["initial_lr"] = initial_lr
