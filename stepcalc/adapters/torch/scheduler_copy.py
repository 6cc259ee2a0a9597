"""A copy of a live scheduler that can be stepped without touching the original.

`copy.deepcopy` would copy the model with it, and would share a LambdaLR's closures. So this copies
the scheduler's own state, and one level of what that refers to. Parameters are never copied.
"""

from __future__ import annotations

import collections
import copy
import functools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from stepcalc.errors import NotModelled

_MAX_ITEMS = 10_000  # a larger list or tensor is data, which a scheduler only reads
_MAX_DEPTH = 20
_LISTS = (list, tuple, set)
_DICTS = (dict, collections.OrderedDict, collections.Counter)
_TRAINER_COUNTERS = ("global_step", "current_epoch")


class StandInOptimizer(torch.optim.Optimizer):
    """An optimizer's settings, with no parameters and no state."""

    def __init__(self, live: torch.optim.Optimizer) -> None:
        self.defaults = dict(getattr(live, "defaults", {}))
        self.param_groups = [_group_settings(group) for group in live.param_groups]


def _group_settings(group: dict[str, Any]) -> dict[str, Any]:
    settings = {key: value for key, value in group.items() if key != "params"}
    for key, value in settings.items():
        if isinstance(value, torch.Tensor):  # a scheduler writes into a tensor in place
            settings[key] = value.detach().cpu().clone()
    return {**settings, "params": []}


def copy_scheduler(scheduler: Any) -> tuple[Any, StandInOptimizer]:
    """Return the copy, and the stand-in whose `param_groups` it sets."""
    copier = _Copier(scheduler.optimizer)
    return copier.copy(scheduler, depth=0, follow_objects=True), copier.stand_in


class _Copier:
    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.stand_in = StandInOptimizer(optimizer)
        self._optimizer = optimizer
        # By the id of each original. A scheduler may keep the groups themselves.
        self._copies: dict[int, Any] = {id(optimizer.param_groups): self.stand_in.param_groups}
        for live, copied in zip(optimizer.param_groups, self.stand_in.param_groups):
            self._copies[id(live)] = copied

    def copy(self, value: Any, depth: int, follow_objects: bool) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if self._is_the_optimizer(value):
            return self.stand_in
        if depth > _MAX_DEPTH:
            return value
        copy_item = functools.partial(self.copy, depth=depth + 1, follow_objects=follow_objects)

        if type(value) in _LISTS and len(value) <= _MAX_ITEMS:
            copied = type(value)(copy_item(item) for item in value)
        elif type(value) in _DICTS and len(value) <= _MAX_ITEMS:
            copied = type(value)({key: copy_item(item) for key, item in value.items()})
        elif not follow_objects:
            return value
        elif isinstance(value, (torch.Tensor, np.ndarray)):
            copied = _copy_array(value)
        elif isinstance(value, types.MethodType):
            _validate_no_trainer_counter(value.__func__)
            copied = types.MethodType(value.__func__, copy_item(value.__self__))
        elif isinstance(value, functools.partial):
            function = copy_item(value.func)
            copied = functools.partial(
                function, *copy_item(value.args), **copy_item(value.keywords)
            )
        elif isinstance(value, types.FunctionType):
            copied = self._copy_function(value, depth)
        elif isinstance(value, Iterator):
            copied = _copy_iterator(value)
        else:
            copied = self._copy_object(value, depth)
        self._copies[id(value)] = copied
        return copied

    def _is_the_optimizer(self, value: object) -> bool:
        """Lightning and Accelerate wrap an optimizer in another that shares its groups."""
        if value is self._optimizer:
            return True
        is_optimizer = isinstance(value, torch.optim.Optimizer)
        return is_optimizer and getattr(value, "param_groups", None) is self._optimizer.param_groups

    def _copy_function(self, function: types.FunctionType, depth: int) -> types.FunctionType:
        """A closure may count its calls, or hold the scheduler."""
        _validate_no_trainer_counter(function)
        if not function.__closure__:
            return function
        cells = tuple(types.CellType() for _ in function.__closure__)
        copied = types.FunctionType(
            function.__code__, function.__globals__, function.__name__, function.__defaults__, cells
        )
        copied.__kwdefaults__ = function.__kwdefaults__
        self._copies[id(function)] = copied
        for live, cell in zip(function.__closure__, cells):
            if live != types.CellType():  # its variable has been assigned
                cell.cell_contents = self.copy(live.cell_contents, depth + 1, follow_objects=True)
        return copied

    def _copy_object(self, value: Any, depth: int) -> Any:
        """Another scheduler is copied in full. Of a model or the like, only the attributes are."""
        kind: Any = type(value)
        is_plain = kind.__new__ is object.__new__ and hasattr(value, "__dict__")
        if not is_plain or hasattr(kind, "__del__"):  # a copy's end would close what both hold
            return value
        is_scheduler = self._is_the_optimizer(vars(value).get("optimizer"))
        is_scheduler = is_scheduler and not isinstance(value, torch.nn.Module)
        copied = self._copies[id(value)] = object.__new__(kind)
        for name, attribute in vars(value).items():
            vars(copied)[name] = self.copy(attribute, depth + 1, follow_objects=is_scheduler)
        return copied


def _validate_no_trainer_counter(function: object) -> None:
    """A formula that reads a trainer's progress would stand still in the copy."""
    attributes_read = function.__code__.co_names if hasattr(function, "__code__") else ()
    for counter in _TRAINER_COUNTERS:
        if counter in attributes_read:
            raise NotModelled(f"it reads {counter}, which only the run itself moves")


def _copy_array(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array.copy() if array.size <= _MAX_ITEMS else array
    if isinstance(array, torch.nn.Parameter) or array.numel() > _MAX_ITEMS:
        return array
    return array.detach().cpu().clone()


def _copy_iterator(iterator: Iterator[Any]) -> Iterator[Any]:
    try:
        return copy.deepcopy(iterator)
    except TypeError:
        raise NotModelled("it reads from a generator, which cannot be copied") from None
