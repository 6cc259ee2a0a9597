"""Stepping a copy of a scheduler to see its learning rates, within a limit on the work."""

from __future__ import annotations

import contextlib
import inspect
import io
import math
import random
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from stepcalc.adapters.torch.scheduler_copy import copy_scheduler
from stepcalc.errors import NotModelled

MAX_SECONDS = 10.0
# What a schedule raises when it is stepped too far.
_SCHEDULE_ERRORS = (ValueError, ArithmeticError, LookupError, AssertionError, StopIteration)


class SchedulerTrial:
    """A copy of a scheduler, and the learning rates that it has given so far.

    Attributes:
        group: The parameter group that is followed: the first that is not frozen.
        lrs: The learning rate now, and after each step that was tried.
        error: What the step after those raised, if it did.
    """

    def __init__(self, scheduler: Any) -> None:
        validate_steps_alone(scheduler)
        self._scheduler, optimizer = copy_scheduler(scheduler)
        self.group = followed_group(optimizer)
        self._settings = optimizer.param_groups[self.group]
        self._deadline = time.monotonic() + MAX_SECONDS
        self.lrs = [group_lr(self._settings)]
        if math.isnan(self.lrs[0]):
            raise NotModelled("the optimizer chooses its own")
        self.error: Exception | None = None

    @property
    def steps(self) -> int:
        return len(self.lrs) - 1

    def step_until(self, steps: int) -> bool:
        """Step on until this many steps are made, and return whether they were."""
        if self.error is None:
            with _without_side_effects():
                self._step(steps - self.steps)
        return self.steps >= steps

    def _step(self, count: int) -> None:
        try:
            for _ in range(count):
                if time.monotonic() > self._deadline:
                    return
                self._scheduler.step()
                self.lrs.append(float(self._settings["lr"]))
        except Exception as error:
            may_be_the_copys_fault = not self.steps and not isinstance(error, _SCHEDULE_ERRORS)
            if may_be_the_copys_fault:
                raise NotModelled(f"a copy of it could not be stepped ({error!r})") from error
            self.error = error


def followed_group(optimizer: torch.optim.Optimizer) -> int:
    """The index of the first parameter group that has a learning rate at all."""
    for index, group in enumerate(optimizer.param_groups):
        if group.get("initial_lr", group.get("lr")):
            return index
    return 0


def group_lr(group: Mapping[str, Any]) -> float:
    """A parameter group's learning rate. NaN if it has none, as Adafactor's need not."""
    lr = group.get("lr")
    return math.nan if lr is None else float(lr)


def validate_steps_alone(scheduler: Any) -> None:
    if not hasattr(scheduler, "optimizer"):
        raise NotModelled("it is not a torch scheduler")
    parameters = inspect.signature(scheduler.step).parameters.values()
    for parameter in parameters:
        is_named = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.name in ("metric", "metrics") and parameter.default is parameter.empty:
            raise NotModelled("it follows a metric")
        if is_named and parameter.default is parameter.empty:
            raise NotModelled(f"its step() needs to be given {parameter.name!r}")


@contextlib.contextmanager
def _without_side_effects() -> Iterator[None]:
    """A user's schedule may print, warn or draw random numbers. The real run must not notice."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    torch_state = torch.get_rng_state()
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
        has_drawn = (
            random.getstate() != python_state
            or not all(map(np.array_equal, np.random.get_state(), numpy_state))
            or not torch.equal(torch.get_rng_state(), torch_state)
        )
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
    if has_drawn:
        raise NotModelled("it draws random numbers")
