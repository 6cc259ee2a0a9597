"""The ratios between the learning rates of an optimizer's parameter groups.

Each group's `initial_lr` holds its ratio, so the ratios are saved with the optimizer. The current
learning rates would not do, because they may all be 0.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, Dict

import torch

ParamGroup = Dict[str, Any]


def current_lrs(optimizer: torch.optim.Optimizer) -> list[float]:
    return [float(group["lr"]) for group in optimizer.param_groups]


def set_lrs(optimizer: torch.optim.Optimizer, lrs: Sequence[float | torch.Tensor]) -> None:
    for group, lr in zip(optimizer.param_groups, lrs):
        if isinstance(group["lr"], torch.Tensor):
            group["lr"].fill_(lr)  # a compiled or captured step reads this very tensor
        else:
            group["lr"] = lr


def lr_ratios(optimizer: torch.optim.Optimizer) -> list[float]:
    """Each group's learning rate as a multiple of the plan's."""
    initial_lrs = [float(group["initial_lr"]) for group in optimizer.param_groups]
    # A group that was built with 0 gives no ratio, so the first that was not takes its place.
    reference = next(filter(None, initial_lrs), None)
    if reference is None:
        return [1.0 for _ in initial_lrs]
    return [initial_lr / reference for initial_lr in initial_lrs]


def record_ratios(optimizer: torch.optim.Optimizer, *, groups_seen: int) -> None:
    """Give an `initial_lr` to each group that is new. Call it before the learning rates change."""
    groups = optimizer.param_groups
    for group in groups[groups_seen:]:
        if _is_edited_copy(group, groups[:groups_seen]):
            del group["initial_lr"]

    scheduled = [group for group in groups if "initial_lr" in group]
    for group in groups:
        if "initial_lr" in group:
            continue
        if scheduled:
            group["initial_lr"] = _initial_lr_for_added_group(group, scheduled)
        else:
            group["initial_lr"] = float(group["lr"])


def _is_edited_copy(group: ParamGroup, earlier_groups: Sequence[ParamGroup]) -> bool:
    """Whether a group is like `{**earlier, "lr": ...}`, whose `initial_lr` is the earlier one's."""
    return any(
        group.get("initial_lr", -1) == earlier.get("initial_lr") and group["lr"] != earlier["lr"]
        for earlier in earlier_groups
    )


def _initial_lr_for_added_group(group: ParamGroup, scheduled: Sequence[ParamGroup]) -> float:
    """The `initial_lr` that keeps a group's present ratio to the groups already on the plan."""
    lr = float(group["lr"])
    if not any(earlier["initial_lr"] for earlier in scheduled):
        for earlier in scheduled:  # all were built with 0, so each has the plan's learning rate
            earlier["initial_lr"] = 1.0
    reference = next(earlier for earlier in scheduled if earlier["initial_lr"])
    if reference["lr"]:
        return float(reference["initial_lr"]) * (lr / float(reference["lr"]))
    if not lr:
        warnings.warn(
            "PlanLR: a parameter group was added with lr=0 while the plan's is 0 too, so it will "
            "stay at 0; give it an 'initial_lr', in proportion to that of the first group.",
            stacklevel=2,
        )
    return lr  # there is no ratio to 0, so it counts as built with the others
