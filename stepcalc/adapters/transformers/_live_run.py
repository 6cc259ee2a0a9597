"""What the Trainer shows a callback as training begins."""

from __future__ import annotations

import copy
import enum
from typing import Any

import attrs
from torch.optim.lr_scheduler import LambdaLR
from transformers import get_scheduler
from transformers.trainer_utils import has_length

from stepcalc.adapters.torch.scheduler_copy import StandInOptimizer
from stepcalc.adapters.torch.scheduler_trial import followed_group, group_lr

# The real schedulers behind these step inside the backward pass.
_PLACEHOLDER_SCHEDULERS = ("DeepSpeedSchedulerWrapper", "LayerWiseDummyScheduler")


class LRSource(enum.Enum):
    """What sets the learning rate."""

    ARGUMENTS = enum.auto()  # the scheduler that the Trainer builds from them
    SCRIPT = enum.auto()  # a scheduler or an optimizer of the script's own
    BACKEND = enum.auto()  # a scheduler that a callback cannot see


@attrs.frozen(kw_only=True)
class LiveRun:
    """The Trainer's own objects, after any checkpoint is loaded. Nothing here changes them."""

    args: Any
    state: Any
    loader: Any
    optimizer: Any
    scheduler: Any
    lr_source: LRSource = attrs.field()

    @lr_source.default
    def _find_lr_source(self) -> LRSource:
        if type(self.scheduler).__name__ in _PLACEHOLDER_SCHEDULERS:
            return LRSource.BACKEND
        return LRSource.ARGUMENTS if self._scheduler_follows_arguments() else LRSource.SCRIPT

    @property
    def is_resumed(self) -> bool:
        return bool(self.state.global_step)

    @property
    def is_sized(self) -> bool:
        return bool(has_length(self.loader))

    @property
    def lr(self) -> float:
        """The learning rate that is set now."""
        return group_lr(self.optimizer.param_groups[followed_group(self.optimizer)])

    def reasons_to_stop(self) -> list[str]:
        """What may end the run before its plan does."""
        reasons = []
        # The Trainer hides its callbacks, but its state lists those that have a state themselves.
        if "early_stopping_patience" in repr(getattr(self.state, "stateful_callbacks", "")):
            reasons.append("early stopping")
        if getattr(self.args, "enable_jit_checkpoint", False):
            reasons.append("a signal")
        if self.state.is_hyper_param_search:
            reasons.append("the pruning of its trial")
        return reasons

    def _scheduler_follows_arguments(self) -> bool:
        if type(self.scheduler) is not LambdaLR:
            return False
        base_lrs = set(self.scheduler.base_lrs)
        if len(base_lrs) > 1 or self.optimizer.defaults.get("lr") != self.args.learning_rate:
            return False
        if base_lrs != {self.args.learning_rate} and not self.is_resumed:
            return False
        try:
            expected = self._scheduler_from_arguments()
        except (TypeError, ValueError):  # so the Trainer cannot have used them
            return False
        return type(expected) is LambdaLR and _formulas(expected) == _formulas(self.scheduler)

    def _scheduler_from_arguments(self) -> object:
        steps = self.state.max_steps
        keywords = {}
        if getattr(self.args, "lr_scheduler_kwargs", None):
            keywords["scheduler_specific_kwargs"] = self.args.lr_scheduler_kwargs
        return get_scheduler(
            self.args.lr_scheduler_type,
            StandInOptimizer(self.optimizer),
            num_warmup_steps=self.args.get_warmup_steps(steps),
            num_training_steps=steps,
            **keywords,
        )


def _formulas(scheduler: LambdaLR) -> list[tuple[object, object]]:
    """Each of transformers' schedules is a function, or a `functools.partial` of one."""
    return [
        (getattr(formula, "func", formula), getattr(formula, "keywords", None))
        for formula in scheduler.lr_lambdas
    ]


def changed(args: Any, **changes: object) -> Any:
    """A copy of some TrainingArguments. Building new ones would set the processes up again."""
    copied = copy.copy(args)
    vars(copied).update({name: value for name, value in changes.items() if hasattr(args, name)})
    return copied
