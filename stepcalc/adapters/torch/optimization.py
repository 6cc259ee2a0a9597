"""The arithmetic of an update: weighting the losses, the backward pass and the optimizer steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Callable, TypeVar

import torch

from stepcalc.adapters._rank_batches import MicroBatch
from stepcalc.adapters.torch.scheduler import PlanLR
from stepcalc.errors import ConfigError, short_repr
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan, event_roles, internals

if TYPE_CHECKING:
    from torch.amp.grad_scaler import GradScaler

T = TypeVar("T")

# It is called with one batch, of whatever type the loader gives.
LossFunction = Callable[..., torch.Tensor]


class Optimization:
    """A loop's optimizers, each with its loss function and its scheduler, by the plan's names."""

    def __init__(
        self,
        plan: Plan,
        *,
        optimizers: torch.optim.Optimizer | Mapping[str, torch.optim.Optimizer],
        loss: LossFunction | Mapping[str, LossFunction],
        before_step: Callable[[str], object] | None,
        scaler: GradScaler | None,
    ) -> None:
        names = list(plan.end.steps)
        if len(names) > 1 and not isinstance(optimizers, Mapping):
            raise ConfigError(
                f"Loop(optimizers=...): the plan has {names}; "
                "map each of those names to an optimizer."
            )
        self._optimizers = _by_name("optimizers", optimizers, names)
        self._loss_functions = _by_name("loss", loss, names)
        self._before_step = before_step
        self._scaler = scaler
        self._schedulers: dict[str, PlanLR] = {}
        self._optimizer_by_event: dict[str, str] = {}

    def start(self, plan: Plan) -> None:
        """Get ready to run a plan, and set each optimizer's first learning rate."""
        self._schedulers = {
            name: PlanLR(self._optimizers[name], plan, name)
            for name in internals(plan).lr_schedules
        }
        self._optimizer_by_event = {
            event: role.optimizer for event, role in event_roles(plan).items() if role.optimizer
        }

    def parameters(self) -> list[torch.Tensor]:
        """All that the optimizers train."""
        parameters = []
        for optimizer in self._optimizers.values():
            for group in optimizer.param_groups:
                parameters += group["params"]
        return parameters

    def group_steps(self, steps: Sequence[Event]) -> list[dict[str, Event]]:
        """Split an update's steps into groups that share a backward pass, each by optimizer.

        Consecutive steps share one if they have the same loss and different optimizers.
        """
        groups: list[dict[str, Event]] = []
        previous_loss = None
        for event in steps:
            name = self._optimizer_by_event[event.name]
            loss = self._loss_functions[name]
            if loss != previous_loss or name in groups[-1]:
                groups.append({})
            groups[-1][name] = event
            previous_loss = loss
        return groups

    def zero_grad(self, names: Sequence[str]) -> None:
        for name in names:
            self._optimizers[name].zero_grad()

    def backward(self, name: str, batch: object, micro_batch: MicroBatch) -> torch.Tensor:
        """Add one batch's gradients for an optimizer. Return its share of the update's loss."""
        loss = _weight_loss(self._loss_functions[name](batch), micro_batch)
        scaled = loss if self._scaler is None else self._scaler.scale(loss)
        scaled.backward()  # type: ignore[no-untyped-call]
        return loss.detach()

    def step(self, names: Sequence[str]) -> None:
        """Step these optimizers and their schedulers."""
        scaler = self._scaler
        if scaler is not None:
            for name in names:
                scaler.unscale_(self._optimizers[name])
        if self._before_step is not None:
            for name in names:
                self._before_step(name)
        for name in names:
            if scaler is None:
                self._optimizers[name].step()
            else:
                scaler.step(self._optimizers[name])
            if name in self._schedulers:
                scheduler = self._schedulers[name]
                scheduler.step(scheduler.last_epoch + 1)  # also if the scaler skipped the update
        if scaler is not None:
            scaler.update()


def _by_name(argument: str, value: T | Mapping[str, T], names: Sequence[str]) -> dict[str, T]:
    """An argument that is one value for all optimizers, or a mapping from their names."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(names, value)
    if set(value) != set(names):
        raise ConfigError(
            f"Loop({argument}=...): it names {list(value)}; "
            f"give one for each of the plan's {names}."
        )
    return dict(value)


def _weight_loss(loss: object, micro_batch: MicroBatch) -> torch.Tensor:
    """Scale a batch's loss, so that the update is the mean over its samples on all replicas."""
    if not isinstance(loss, torch.Tensor):
        raise _bad_loss_error(short_repr(loss), micro_batch)

    if loss.shape == ():
        if micro_batch.mean_weight == 1:  # the usual case, so save a tensor operation
            return loss
        return loss * micro_batch.mean_weight
    size = micro_batch.size
    if loss.shape not in ((size,), (size, 1)):
        raise _bad_loss_error(f"shape {tuple(loss.shape)}", micro_batch)
    if micro_batch.real < size:
        loss = loss[: micro_batch.real]
    return loss.sum() * micro_batch.sample_weight


def _bad_loss_error(returned: str, micro_batch: MicroBatch) -> ConfigError:
    return ConfigError(
        f"Loop(loss=...): it returned {returned} for batch {micro_batch.at:,}, which the plan "
        f"gives {micro_batch.size:,} samples; return a tensor with one loss for each, "
        "or their mean."
    )
