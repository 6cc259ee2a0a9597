"""Optimizers, and the schedulers and weight averaging that set their learning rates."""

from __future__ import annotations

from typing import Any, Literal, Union, get_args

import attrs

from stepcalc.amounts import Amount, AmountLike, amount
from stepcalc.errors import ConfigError
from stepcalc.model import fields
from stepcalc.model.cadences import Cadence, CadenceLike, cadence, check_interval
from stepcalc.model.curves import Curve, typed_settings
from stepcalc.model.fields import (
    Where,
    at_least,
    check_bool,
    check_float,
    checked_by,
    instance,
    one_of,
    run_checks,
)

AnnealShape = Literal["cosine", "linear"]

# Signatures show these defaults as text. They are Any because mypy does not know that a default
# passes through its field's converter.
_ONE_UPDATE: Any = "1 update"
_ONE_EPOCH: Any = "1 epoch"
_TEN_EPOCHS: Any = "10 epochs"


def _check_curve(value: object, where: object) -> Curve:
    if not isinstance(value, Curve):
        raise ConfigError(
            f"{where}: that is not a curve; use one of sc.lr, such as sc.lr.constant(3e-4)."
        )
    return value


def _to_scheduler_cadence(value: CadenceLike | None) -> Cadence | None:
    if value is None:
        return None
    return cadence(value, Where("Scheduler", "every", value))


@attrs.frozen
class Scheduler:
    """A learning-rate curve, and how often `scheduler.step()` is called.

    Between the scheduler's steps the learning rate stays as it is.

    Attributes:
        curve: The curve, from `sc.lr`.
        every: When the scheduler steps, such as "1 epoch". By default it steps with its optimizer.

    Examples:
        >>> import stepcalc as sc
        >>> scheduler = sc.Scheduler(sc.lr.linear(1.0), every="2 updates")
        >>> adam = sc.Optimizer("adam", lr=scheduler)
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="4 updates", optimizers=[adam])
        >>> sc.plan(run).lrs().tolist()
        [1.0, 1.0, 0.5, 0.5]
    """

    curve: Curve = attrs.field(metadata=checked_by(_check_curve))
    every: Cadence | None = attrs.field(default=None, kw_only=True, converter=_to_scheduler_cadence)

    def __attrs_post_init__(self) -> None:
        run_checks(self)


LRLike = Union[float, Curve, Scheduler]


def check_lr(value: object, where: object) -> float | Scheduler:
    """A fixed learning rate or a Scheduler. A bare curve steps with its optimizer."""
    if isinstance(value, Scheduler):
        return value
    if isinstance(value, Curve):
        return Scheduler(value)
    return check_float(value, where)


def highest_lr(lr: float | Scheduler) -> float:
    """A fixed learning rate, or the highest `peak` of a scheduler's curves."""
    if isinstance(lr, Scheduler):
        return max(typed_settings(part)["peak"] for part in lr.curve.parts)
    return lr


def _to_swa_start(value: AmountLike) -> Amount:
    return amount(value, Where("SWA", "start", value))


def _to_swa_lr(value: LRLike) -> float | Scheduler:
    return check_lr(value, Where("SWA", "lr", value))


def _to_swa_anneal(value: AmountLike) -> Amount:
    return amount(value, Where("SWA", "anneal", value))


def _to_swa_every(value: CadenceLike) -> Amount | Cadence:
    if isinstance(value, Cadence):
        return value
    # An amount stays an amount: unlike a cadence, it counts from the start of SWA.
    return check_interval(value, Where("SWA", "every", value))


@attrs.frozen
class SWA:
    """Stochastic weight averaging, for an Optimizer's `swa`.

    From `start`, it replaces the optimizer's Scheduler, and that scheduler's cadence too.

    Attributes:
        start: Where averaging starts, such as "75%".
        lr: The learning rate from then on. A number is annealed to, in steps at `every`. A curve
            or a Scheduler is followed, and keeps its own cadence.
        anneal: How long it takes to reach an `lr` that is a number.
        shape: The shape of that annealing.
        every: When the weights are averaged. An amount counts from `start`, except that whole
            epochs fall on epoch ends. A cadence counts from the start of the run.
        batch_norm: Whether the run closes with a pass over the data to update batch-norm
            statistics. That pass moves no counter.

    Examples:
        >>> import stepcalc as sc
        >>> swa = sc.SWA("2 epochs", 0.5, anneal="2 epochs", shape="linear")
        >>> sgd = sc.Optimizer("sgd", lr=1.0, swa=swa)
        >>> run = sc.Run(data=sc.Data(1), batch=sc.Batch(1), length="5 epochs", optimizers=[sgd])
        >>> plan = sc.plan(run)
        >>> plan.lrs().tolist()
        [1.0, 1.0, 1.0, 0.75, 0.5]
        >>> [event.at for event in plan.events["swa_average"]]
        [3, 4, 5]
    """

    start: Amount = attrs.field(converter=_to_swa_start)
    lr: float | Scheduler = attrs.field(converter=_to_swa_lr)
    anneal: Amount = attrs.field(default=_TEN_EPOCHS, kw_only=True, converter=_to_swa_anneal)
    shape: AnnealShape = attrs.field(
        default="cosine",
        kw_only=True,
        metadata=checked_by(one_of(*get_args(AnnealShape))),
    )
    every: Amount | Cadence = attrs.field(default=_ONE_EPOCH, kw_only=True, converter=_to_swa_every)
    batch_norm: bool = attrs.field(default=False, kw_only=True, metadata=checked_by(check_bool))

    def __attrs_post_init__(self) -> None:
        run_checks(self)


def _check_optimizer_name(value: object, where: object) -> str:
    """A name that also works in a unit, as in "100 generator steps"."""
    name = fields.name(value, where)
    unit = f"{name} steps"
    if amount(f"1 {unit}", where).unit != unit:
        raise ConfigError(
            f"{where}: '{unit}' would not read as its steps; avoid 'global' and stray spaces."
        )
    return name


def _to_optimizer_lr(value: LRLike | None) -> float | Scheduler | None:
    if value is None:
        return None
    return check_lr(value, Where("Optimizer", "lr", value))


def _to_optimizer_cadence(value: CadenceLike) -> Cadence:
    return cadence(value, Where("Optimizer", "every", value))


@attrs.frozen
class Optimizer:
    """An optimizer: when it steps, and at what learning rate.

    Attributes:
        name: The name that events and units use, as in "optimizer/critic" and "5 critic steps".
        lr: A number, a curve from `sc.lr`, or a Scheduler. Leave it out if you only count steps.
        every: The updates at which it steps.
        repeats: How many steps it takes at each of those updates.
        swa: Its stochastic weight averaging, if any.

    Examples:
        >>> import stepcalc as sc
        >>> gan = [sc.Optimizer("critic", repeats=5), sc.Optimizer("generator", every="2 updates")]
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="10 updates", optimizers=gan)
        >>> sc.plan(run).end.steps
        {'critic': 50, 'generator': 5}
    """

    name: str = attrs.field(metadata=checked_by(_check_optimizer_name))
    lr: float | Scheduler | None = attrs.field(
        default=None,
        kw_only=True,
        converter=_to_optimizer_lr,
    )
    every: Cadence = attrs.field(default=_ONE_UPDATE, kw_only=True, converter=_to_optimizer_cadence)
    repeats: int = attrs.field(
        default=1,
        kw_only=True,
        metadata=checked_by(at_least(1, "use 1 for one step each time")),
    )
    swa: SWA | None = attrs.field(default=None, kw_only=True, metadata=checked_by(instance(SWA)))

    def __attrs_post_init__(self) -> None:
        run_checks(self)
