"""In which hooks, and how often, each ModelCheckpoint has a chance to save."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from typing import Any

import attrs

from stepcalc.frameworks.kit import Arguments
from stepcalc.frameworks.lightning._versions import Release, Since

# As in "val_loss", "val/acc", "valid_f1", "valLoss" or "loss/validation".
_VALIDATION_METRIC = re.compile(r"(?<![A-Za-z])(?i:val|valid|validation|eval|dev)(?![a-z])")


class Hook(enum.IntEnum):
    """What Lightning does after a batch, in order. The four `_END` hooks can save a checkpoint."""

    OPTIMIZER_STEP = enum.auto()
    SCHEDULER_STEP = enum.auto()
    BATCH_END = enum.auto()
    LOG = enum.auto()
    VALIDATION_END = enum.auto()
    PLATEAU_STEP = enum.auto()
    EPOCH_END = enum.auto()
    NEXT_EPOCH = enum.auto()
    TRAIN_END = enum.auto()


@attrs.frozen(kw_only=True, repr=False)
class Saver:
    """One ModelCheckpoint.

    Attributes:
        every_steps: The global steps between its saves after a batch, or 0 for none.
        every_epochs: It saves in `epoch_hook` in every n-th epoch, or with 0 never.
        epoch_hook: At an epoch's end, or after each validation.
        always_writes_last: `epoch_hook` writes last.ckpt in every epoch, due or not.
        needs_validation: Nothing is saved until a validation has logged its metric.
    """

    args: Arguments
    every_steps: int
    every_epochs: int
    epoch_hook: Hook
    always_writes_last: bool
    needs_validation: bool

    @property
    def name(self) -> str:
        """That of its events."""
        return self.args.group

    @property
    def is_periodic(self) -> bool:
        return bool(self.every_steps or self.every_epochs)

    @property
    def hook(self) -> Hook:
        """Where its periodic saves happen."""
        return Hook.BATCH_END if self.every_steps else self.epoch_hook

    @property
    def saves_every_chance(self) -> bool:
        """Whether each of its events writes a file, whatever a metric says."""
        top_k = self.args["save_top_k"]
        if not self.args["monitor"] or top_k in (0, -1):
            return True
        return bool(self.args["save_last"] and (self.every_steps or self.always_writes_last))

    @property
    def is_timed(self) -> bool:
        return bool(self.args["train_time_interval"])


def is_validation_metric(monitor: str | None) -> bool:
    return bool(monitor and _VALIDATION_METRIC.search(monitor))


def is_training_metric(monitor: str) -> bool:
    return "train" in monitor.lower() or monitor in ("step", "epoch", "global_step")


def resolve_saver(
    checkpoint: Arguments, trainer: Mapping[str, Any], release: Release, *, validates: bool
) -> Saver:
    steps = checkpoint["every_n_train_steps"]
    epochs = checkpoint["every_n_epochs"]
    if steps is None and epochs is None and not checkpoint["train_time_interval"]:
        epochs = 1

    # save_last writes at each step interval, but at an epoch's only after a top-k save.
    if not checkpoint["save_top_k"]:
        epochs = 0
        if not checkpoint["save_last"]:
            steps = 0
    always_writes_last = (
        checkpoint["save_last"] is True and Since.LAST_ONLY_AFTER_SAVE not in release
    )
    if always_writes_last:
        epochs = 1
    if not trainer["enable_checkpointing"]:
        steps = epochs = 0

    on_epoch_end = checkpoint["save_on_train_epoch_end"]
    if on_epoch_end is None:
        # Lightning tests `== 1`, so "after every batch" passes for "once an epoch" here.
        once_an_epoch = not validates or trainer["val_check_interval"] == 1
        on_epoch_end = once_an_epoch and trainer["check_val_every_n_epoch"] == 1
    return Saver(
        args=checkpoint,
        every_steps=steps or 0,
        every_epochs=epochs or 0,
        epoch_hook=Hook.EPOCH_END if on_epoch_end else Hook.VALIDATION_END,
        always_writes_last=always_writes_last,
        needs_validation=validates and is_validation_metric(checkpoint["monitor"]),
    )
