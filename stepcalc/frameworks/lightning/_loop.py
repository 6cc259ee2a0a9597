"""One call of `Trainer.fit` and its counters. A resumed fit carries on those of the earlier one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import attrs

from stepcalc.frameworks.lightning._conflicts import validate_at_train_start
from stepcalc.frameworks.lightning._epoch_groups import (
    NOT_AVERAGED,
    ActiveScheduler,
    EpochGroup,
    EpochProgress,
    run_to_limit,
    start_epoch,
)
from stepcalc.frameworks.lightning._settings import Settings
from stepcalc.planning.clock import Clock
from stepcalc.planning.epochs import Breakpoint, Epochs
from stepcalc.points import NEVER, NOTHING, Points, splice, total


@attrs.frozen(kw_only=True, repr=False)
class Fit:
    """The epochs that one call runs after tick `start`, and the state that a resume gives it.

    Attributes:
        trains: It gets as far as on_train_start.
        logged_step: The loggers' own counter, `_batches_that_stepped`, at the first batch.
        last_averaged: The last epoch that an earlier fit put into SWA's average.
        restored_swalr_epoch: `first_swalr_epoch` of the earlier fit, if that one made SWALR.
        closes_empty_window: Before any batch, it goes through the end of a window once more.
        unfinished_batches: Those that an earlier resume left begun but not completed.
        has_validated: The validation loop's progress shows a finished validation.
        resume_ticks: Those of the checkpoints that this fit and the earlier ones were resumed from.
    """

    settings: Settings
    groups: Sequence[EpochGroup] = ()
    trains: bool = False
    start: int = 0
    logged_step: int = 0
    last_averaged: int = NOT_AVERAGED
    restored_swalr_epoch: int | None = None
    closes_empty_window: bool = False
    unfinished_batches: int = 0
    has_validated: bool = False
    resume_ticks: tuple[int, ...] = ()

    @property
    def end(self) -> int:
        return self.groups[-1].end if self.groups else self.start

    @property
    def is_resumed(self) -> bool:
        return self.start > 0

    @property
    def first_swalr_epoch(self) -> int:
        """SWALR's last_epoch before its first step."""
        if self.restored_swalr_epoch is not None:
            return self.restored_swalr_epoch
        swa = self.settings.args.swa
        max_epochs = self.settings.max_epochs
        if swa and swa["annealing_strategy"] == "cos" and max_epochs < NEVER:
            return max_epochs + 1  # Lightning passes last_epoch=max_epochs, and torch adds one
        return 0

    def batches_per_update(self, tick: int) -> int:
        """The batches in a full update, from this tick on."""
        if not self.settings.automatic:
            return min(self.settings.step_frequencies)
        for group in self.groups:
            if group.end > tick:
                return group.accumulation
        return self.groups[-1].accumulation if self.groups else self.settings.trainer_accumulation

    def join(self, ticks_in_group: Callable[[EpochGroup], Points]) -> Points:
        """Some ticks of every group, end to end."""
        parts = [(group.start, ticks_in_group(group)) for group in self.groups]
        return splice([*parts, (self.end, NOTHING)])

    def windows(self) -> Points:
        return self.join(EpochGroup.windows)

    def validations(self) -> Points:
        return self.join(partial(EpochGroup.validations, settings=self.settings))


def fresh_fit(settings: Settings) -> Fit:
    if 0 in (settings.num_training_batches, settings.max_steps, settings.max_epochs):
        return Fit(settings=settings)
    validate_at_train_start(settings.args)
    first = start_epoch(
        settings,
        start=0,
        global_step=0,
        progress=EpochProgress(),
        scheduler=ActiveScheduler.MODULE,
        last_averaged=NOT_AVERAGED,
    )
    groups = tuple(run_to_limit(settings, first, NOT_AVERAGED))
    return Fit(settings=settings, groups=groups, trains=True)


def build_clock(fit: Fit, past: Clock | None = None, saved_epoch: int = 0) -> Clock:
    """The counters of the whole run. `past` is the clock of the fit that saved the checkpoint."""
    settings = fit.settings
    names = [str(index) for index in range(len(settings.optimizers))]
    counters = {
        "updates": fit.join(partial(EpochGroup.updates, settings=settings)),
        "samples": fit.join(partial(EpochGroup.samples, settings=settings)),
    }
    for index, name in enumerate(names):
        steps_in_group = partial(EpochGroup.optimizer_steps, settings=settings, index=index)
        counters[f"{name} steps"] = fit.join(steps_in_group)

    past_epochs = None
    if past:
        past_epochs = past.epochs
        for unit, counter in counters.items():
            counters[unit] = splice([(0, past.counters[unit]), (fit.start, counter)])
    counters["steps"] = total(counters[f"{name} steps"] for name in names)
    epochs = _build_epochs(fit, past_epochs, saved_epoch)
    return Clock(counters=counters, optimizers=names, epochs=epochs, end=fit.end)


def _build_epochs(fit: Fit, past: Epochs | None, saved_epoch: int) -> Epochs | None:
    """Progress through the epochs, numbered as current_epoch numbers them."""
    if fit.settings.epoch_is_endless:
        return None
    if past and not fit.groups:
        return past

    breakpoints: list[Breakpoint] = [(0, 0)]
    if past and saved_epoch:
        breakpoints = [(tick, done) for tick, done in past.breakpoints if done < saved_epoch]
        breakpoints.append((past.first_tick_at(saved_epoch), saved_epoch))
    for group in fit.groups:
        _, epochs_done = breakpoints[-1]
        if group.first_epoch > epochs_done:  # the resume ends the saved epoch, and may skip more
            breakpoints.append((group.start, epochs_done + 1))
            breakpoints.append((group.start, group.first_epoch))
        breakpoints.append((group.end + group.batches_cut, group.last_epoch + 1))
    return Epochs(breakpoints, max(1, fit.settings.epoch_batches))
