"""Optimizers, and what sets their rates."""

from __future__ import annotations

from typing import Any

import attrs

from stepcalc.amounts import amount
from stepcalc.errors import ConfigError
from stepcalc.model import fields
from stepcalc.model.cadences import Cadence, cadence, interval
from stepcalc.model.curves import Curve
from stepcalc.model.fields import (
    at_least,
    check_bool,
    check_float,
    checked,
    instance,
    one_of,
    run_checks,
)


def _curve(value: object, where: object) -> Curve:
    if not isinstance(value, Curve):
        raise ConfigError(
            f"{where}: that is not a curve; use one of sc.lr, such as sc.lr.constant(3e-4)."
        )
    return value


@attrs.frozen
class Scheduler:
    """A curve and its cadence. By default it steps with its optimizer; between its steps the rate holds.

    >>> rates(sc.Scheduler(sc.lr.linear(1.0), every="2 updates"), 4)
    [1.0, 1.0, 0.5, 0.5]
    """

    curve: Curve = checked(_curve, positional=True)
    every: Any = checked(cadence, None)

    __attrs_post_init__ = run_checks


def rate(value: object, where: object) -> float | Scheduler:
    """A fixed rate or a Scheduler; a bare curve steps with its optimizer."""
    if isinstance(value, Curve):
        return Scheduler(value)
    return value if isinstance(value, Scheduler) else check_float(value, where)


def _interval_or_cadence(value: object, where: object) -> object:
    return value if isinstance(value, Cadence) else interval(value, where)


@attrs.frozen
class SWA:
    """Stochastic weight averaging. From `start` it replaces the optimizer's Scheduler, cadence included.

    It averages at `every`: an amount counts from `start`, but whole epochs fall on epoch ends, and
    a cadence counts from the start of the run. A numeric `lr` is annealed to over `anneal`, in steps
    at `every`; a Scheduler keeps its own cadence. `batch_norm` adds a closing pass that moves no counter.

    >>> swa = sc.SWA("2 epochs", 0.5, anneal="2 epochs", shape="linear")
    >>> optimizer = sc.Optimizer("model", lr=1.0, swa=swa)
    >>> plan = sc.plan(sc.Run(data=sc.Data(1), batch=sc.Batch(1), length="5 epochs", optimizers=[optimizer]))
    >>> plan.lrs().tolist(), [event.at for event in plan.events["swa_average"]]
    ([1.0, 1.0, 1.0, 0.75, 0.5], [3, 4, 5])
    """

    start: Any = checked(amount, positional=True)
    lr: Any = checked(rate, positional=True)
    anneal: Any = checked(amount, "10 epochs")
    shape: str = checked(one_of("cosine", "linear"), "cosine")
    every: Any = checked(_interval_or_cadence, "1 epoch")
    batch_norm: bool = checked(check_bool, False)

    __attrs_post_init__ = run_checks


def _name(value: object, where: object) -> str:
    name = fields.name(value, where)
    if amount(f"1 {name} steps", where).unit != f"{name} steps":
        raise ConfigError(
            f"{where}: '{name} steps' would not read as its steps; avoid 'global' and stray spaces."
        )
    return name


@attrs.frozen
class Optimizer:
    """An optimizer that steps `repeats` times at each update where `every` fires.

    `lr` is a number, a curve or a Scheduler.

    >>> gan = [sc.Optimizer("critic", repeats=5), sc.Optimizer("generator", every="2 updates")]
    >>> sc.plan(sc.Run(data=sc.Data(), batch=sc.Batch(1), length="10 updates", optimizers=gan)).end.steps
    {'critic': 50, 'generator': 5}
    """

    name: str = checked(_name, positional=True)
    lr: Any = checked(rate, None)
    every: Any = checked(cadence, "1 update")
    repeats: int = checked(at_least(1, "use 1 for one step each time"), 1)
    swa: SWA | None = checked(instance(SWA), None)

    __attrs_post_init__ = run_checks
