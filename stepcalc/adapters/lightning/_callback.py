"""Lightning's `Preflight`: which of its hooks tells what."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from stepcalc.adapters._preflight import PreflightBase
from stepcalc.adapters.lightning._base import Callback
from stepcalc.adapters.lightning._plan import plan_live_fit
from stepcalc.adapters.lightning._watcher import FitWatcher

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer
    from torch.optim import Optimizer

_CHECKPOINT_KEYS = ("global_step", "loops")  # the counters, and none of the weights


class Preflight(PreflightBase[FitWatcher], Callback):
    """Print the plan of a `Trainer.fit()` and its warnings, and say if the run leaves it.

    It reads everything from the live fit, and changes nothing in it. What it cannot model is one
    printed line, and the training goes on.

    Args:
        strict: Stop every process before the first batch if the plan has a warning, with a
            ConfigError, or if there can be no plan.

    Attributes:
        plan: The plan of the latest `fit()`. None before that, or if there could be none.
        findings: The plan's findings, as `sc.check` gives them.
        drift: None, or a sentence on where the run first left its plan.

    Examples:
        >>> from lightning.pytorch import Trainer
        >>> from lightning.pytorch.demos.boring_classes import BoringModel
        >>> from stepcalc.adapters.lightning import Preflight
        >>> preflight = Preflight()
        >>> trainer = Trainer(max_epochs=2, callbacks=[preflight], enable_progress_bar=False,
        ...                   enable_model_summary=False)
        >>> trainer.fit(BoringModel())
        Plan for Lightning ...
        >>> preflight.plan.end.global_step, preflight.drift
        (128, None)
    """

    def __init__(self, strict: bool = False) -> None:
        super().__init__(strict)
        self._checkpoint: dict[str, object] | None = None
        self._reads_estimate = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._checkpoint = None
        self._watcher = None

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: Mapping[str, object]
    ) -> None:
        self._checkpoint = {key: checkpoint[key] for key in _CHECKPOINT_KEYS if key in checkpoint}

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Only reading estimated_stepping_batches sets the loader up this early.
        self._reads_estimate = trainer.train_dataloader is not None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        def read_run() -> FitWatcher:
            plan = plan_live_fit(
                trainer, pl_module, checkpoint=self._checkpoint, reads_estimate=self._reads_estimate
            )
            return FitWatcher(plan, trainer)

        self._begin(read_run, prints=trainer.is_global_zero)

    def on_train_batch_start(self, *_: object, **__: object) -> None:
        self._tell(FitWatcher.batch_starts)

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer
    ) -> None:
        self._tell(FitWatcher.optimizer_steps, optimizer)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._tell(FitWatcher.validation_starts)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._tell(FitWatcher.epoch_ends)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._tell(FitWatcher.fit_ends)  # by on_train_end, ModelCheckpoint may still have to save
