"""The Trainer's `Preflight`: which of its hooks tells what."""

from __future__ import annotations

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from stepcalc.adapters._preflight import PreflightBase
from stepcalc.adapters.transformers._live_run import LiveRun
from stepcalc.adapters.transformers._plan import plan_live_run
from stepcalc.adapters.transformers._watcher import TrainerWatcher


class Preflight(PreflightBase[TrainerWatcher], TrainerCallback):
    """Print the plan of a `Trainer.train()` and its warnings, and say if the run leaves it.

    It reads everything from the live run, and changes nothing in it. What it cannot model is one
    printed line, and the training goes on.

    Args:
        strict: Stop every process before the first batch if the plan has a warning, with a
            ConfigError, or if there can be no plan.

    Attributes:
        plan: The plan of the latest `train()`. None before that, or if there could be none.
        findings: The plan's findings, as `sc.check` gives them.
        drift: None, or a sentence on where the run first left its plan.

    Examples:
        >>> import torch
        >>> from transformers import Trainer, TrainingArguments
        >>> from stepcalc.adapters.transformers import Preflight
        >>> args = TrainingArguments("out", warmup_steps=100, logging_steps=5, use_cpu=True)
        >>> data = [{"input": torch.ones(1)}] * 100
        >>> preflight = Preflight(strict=True)
        >>> Trainer(torch.nn.Linear(1, 1), args, train_dataset=data, callbacks=[preflight]).train()
        Traceback (most recent call last):
        stepcalc.errors.ConfigError: ...The warm-up lasts 100 steps but the run has 39...
    """

    def __init__(self, strict: bool = False) -> None:
        super().__init__(strict)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **live: object
    ) -> None:
        def read_run() -> TrainerWatcher:
            run = LiveRun(
                args=args,
                state=state,
                loader=live["train_dataloader"],
                optimizer=live["optimizer"],
                scheduler=live["lr_scheduler"],
            )
            return TrainerWatcher(plan_live_run(run), run)

        self._begin(read_run, prints=state.is_world_process_zero)

    def on_step_begin(self, *_: object, **__: object) -> None:
        self._tell(TrainerWatcher.window_starts)

    def on_substep_end(self, *_: object, **__: object) -> None:
        self._tell(TrainerWatcher.batch_ends)

    def on_optimizer_step(self, *_: object, **__: object) -> None:
        self._tell(TrainerWatcher.optimizer_has_stepped)

    def on_step_end(self, *_: object, **__: object) -> None:
        self._tell(TrainerWatcher.batch_ends)

    def on_evaluate(self, *_: object, **__: object) -> None:
        self._tell(TrainerWatcher.happened, "validation")

    def on_save(self, *_: object, **__: object) -> None:
        self._tell(TrainerWatcher.happened, "checkpoint")

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        self._tell(TrainerWatcher.epoch_ends, control)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        self._tell(TrainerWatcher.training_ends, control)
