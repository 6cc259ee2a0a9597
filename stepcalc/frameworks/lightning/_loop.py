"""One call of `Trainer.fit` as counters and rules. A resumed fit carries on those of the fit that saved."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import attrs

from stepcalc.frameworks.lightning._epoch_groups import (
    OWN,
    SWALR,
    Progress,
    Stretch,
    started,
    until_done,
)
from stepcalc.frameworks.lightning._model_checkpoint import saves
from stepcalc.frameworks.lightning._settings import (
    BATCH_END,
    ENDLESS,
    EPOCH_END,
    TRAIN_END,
    VALIDATION_END,
    Settings,
    refuse_at_train_start,
)
from stepcalc.planning.clock import Clock
from stepcalc.planning.epochs import Breakpoint, Epochs
from stepcalc.planning.events import Rule
from stepcalc.points import (
    ALL,
    NEVER,
    NOTHING,
    Points,
    Stride,
    delayed,
    lcm,
    only,
    pick,
    splice,
    total,
)

# What can happen at one tick, in order. A checkpoint comes last in its hook.
ORDER = (
    "update",
    "scheduler",
    BATCH_END,
    "log",
    VALIDATION_END,
    "plateau",
    EPOCH_END,
    "next epoch",
    TRAIN_END,
)


@attrs.frozen
class Fit:
    """The stretches that one call runs after tick `low`, and what else it starts with."""

    settings: Settings
    stretches: Sequence[Stretch]
    trains: bool  # whether it gets as far as on_train_start
    low: int = 0
    logged: int = 0  # _batches_that_stepped at the first batch
    averaged: int = -1  # the latest epoch in SWA's average
    swa_count: int | None = (
        None  # SWALR's last_epoch before its first step, if an earlier fit made it
    )
    idles: bool = False  # whether it first goes through the end of a window with no batch
    unfinished: int = 0  # batches that an earlier resume left uncompleted in Lightning's totals
    validated: bool = False  # whether the validation loop's progress shows a finished run

    @property
    def end(self) -> int:
        return self.stretches[-1].high if self.stretches else self.low

    @property
    def swa_opening(self) -> int:
        """Lightning gives a cosine SWALR max_epochs for its last_epoch."""
        swa, epochs = self.settings.given.swa, self.settings.max_epochs
        if self.swa_count is not None:
            return self.swa_count
        return epochs + 1 if swa and swa["annealing_strategy"] == "cos" and epochs < NEVER else 0

    def joined(self, ticks: Callable[[Stretch], Points]) -> Points:
        return splice(
            [*((stretch.low, ticks(stretch)) for stretch in self.stretches), (self.end, NOTHING)]
        )

    def windows(self) -> Points:
        return self.joined(Stretch.windows)


def fresh(settings: Settings) -> Fit:
    if not (settings.length and settings.max_steps and settings.max_epochs):
        return Fit(settings, (), trains=False)
    refuse_at_train_start(settings.given)
    first = started(settings, 0, 0, Progress(), OWN, -1)
    return Fit(settings, tuple(until_done(settings, first, -1)), trains=True)


def clock_of(fit: Fit, past: Clock | None = None, epoch: int = 0) -> Clock:
    """The counters of the whole run. `past` is the clock of the fit that saved, in its `epoch`."""
    settings = fit.settings
    names = [str(i) for i in range(len(settings.optimizers))]
    own = {
        "updates": fit.joined(lambda stretch: stretch.updates(settings)),
        "samples": fit.joined(lambda stretch: stretch.samples(settings)),
    }
    for i, name in enumerate(names):
        own[f"{name} steps"] = fit.joined(
            partial(Stretch.optimizer_steps, settings=settings, index=i)
        )
    counters = {
        unit: splice([(0, past.counters[unit]), (fit.low, each)]) if past else each
        for unit, each in own.items()
    }
    counters["steps"] = total(counters[f"{name} steps"] for name in names)
    return Clock(counters, names, _epochs(fit, past.epochs if past else None, epoch), fit.end)


def _epochs(fit: Fit, past: Epochs | None, epoch: int) -> Epochs | None:
    """Epochs are numbered as current_epoch numbers them."""
    if fit.settings.epoch_batches == ENDLESS:
        return None
    if past and not fit.stretches:
        return past
    knots: list[Breakpoint] = [(0, 0)]
    if past and epoch:
        knots = [
            *(knot for knot in past.breakpoints if knot[1] < epoch),
            (past.first_tick_at(epoch), epoch),
        ]
    for stretch in fit.stretches:
        if stretch.epoch > knots[-1][1]:
            knots += [(stretch.low, knots[-1][1] + 1), (stretch.low, stretch.epoch)]
        knots.append((stretch.high + stretch.cut, stretch.epoch + stretch.epochs))
    return Epochs(knots, max(1, fit.settings.epoch_batches))


@attrs.frozen
class _Source:
    """A rule of this fit alone. It has `opening` more events before the fit's first batch."""

    place: str
    rule: Rule
    opening: int = 0


def rules_of(fit: Fit, clock: Clock, past: Mapping[str, Rule]) -> list[tuple[str, Rule]]:
    """Each rule with its place in ORDER. Of the `past` rules, the events that are done stay."""
    placed = []
    for source in sorted(_sources(fit, clock), key=lambda source: ORDER.index(source.place)):
        rule, low = source.rule, fit.low
        earlier = past.get(rule.name, Rule(rule.name, NOTHING, NOTHING))
        here = earlier.done - earlier.ticks.count(low - 1) + source.opening + rule.ticks.count(low)
        ticks = splice(
            [(-1, earlier.ticks), (low - 1, only(low, here)), (low, rule.ticks), (fit.end, NOTHING)]
        )
        placed.append((source.place, attrs.evolve(rule, ticks=ticks, done=earlier.done)))
    return placed


def _sources(fit: Fit, clock: Clock) -> Iterator[_Source]:
    settings, steps = fit.settings, clock.counters["steps"]
    counters = [clock.counters[f"{name} steps"] for name in clock.optimizers]
    for i, own in enumerate(counters):
        others = total([*counters[:i], *(delayed(later, 1) for later in counters[i + 1 :])])
        yield _Source(
            "update", Rule(f"optimizer/{i}", own.within(fit.low), others, counts_itself=True)
        )
    yield from _schedulers(fit)
    if settings.given.swa:
        yield from _swa(fit)

    yield _Source("log", _logs(fit))
    validations = fit.joined(lambda stretch: stretch.validations(settings))
    yield _Source(VALIDATION_END, Rule("validation", validations, steps))
    empty_epochs = sum(stretch.epochs for stretch in fit.stretches if not stretch.batches)
    ends = fit.joined(lambda stretch: stretch.ticks(final=True))
    yield _Source(EPOCH_END, Rule("epoch_end", ends, steps), empty_epochs)

    hook, ticks = settings.save_hook, saves(settings, fit.stretches, clock)
    if fit.trains and settings.given.checkpoint["save_last"] and not ticks.count(fit.end):
        hook, ticks = TRAIN_END, only(fit.end)
    yield _Source(hook, Rule("checkpoint", ticks, steps))


def _logs(fit: Fit) -> Rule:
    """A log carries the number of windows closed before its batch, which is not global_step."""
    windows, period = fit.windows(), fit.settings.log_period
    label = total([only(0, fit.logged), delayed(windows, 1)])
    ticks = pick(windows, Stride(period, period - fit.logged % period)) if period else NOTHING
    for stretch in fit.stretches[-1:]:
        # Manual optimization logs inside a window too, and SWA makes its BatchNorm epoch one long window.
        if stretch.updates_batch_norm and period and not fit.settings.automatic:
            due = not (label.count(stretch.low + 1) + 1) % period
            ticks = splice([(0, ticks), (stretch.low, ALL if due else NOTHING)])
    return Rule("log", ticks, label)


def _schedulers(fit: Fit) -> Iterator[_Source]:
    for i, optimizer in enumerate(fit.settings.optimizers):
        if scheduler := optimizer["scheduler"]:
            yield _scheduler(fit, f"scheduler/{i}", **scheduler)


def _scheduler(
    fit: Fit, name: str, interval: str, frequency: int, reduce_on_plateau: bool
) -> _Source:
    def ticks(stretch: Stretch) -> Points:
        if stretch.scheduler != OWN or not fit.settings.automatic:
            return NOTHING
        if interval == "step":  # the frequency counts batches, not windows
            final = stretch.closes and not (stretch.batch_idx + stretch.batches) % frequency
            return stretch.ticks(lcm(stretch.accumulation, frequency), final=final)
        return stretch.ticks(
            final=stretch.closes and not (reduce_on_plateau and stretch.restarting),
            epochs=frequency,
        )

    rule = Rule(name, fit.joined(ticks), NOTHING, counts_itself=True)
    if not reduce_on_plateau:
        return _Source("scheduler", rule)
    if interval == "epoch":
        return _Source("next epoch", rule)
    first = fit.stretches[0] if fit.idles and fit.settings.automatic else None
    return _Source(
        "plateau",
        rule,
        int(bool(first and first.scheduler == OWN and not first.batch_idx % frequency)),
    )


def _swa(fit: Fit) -> Iterator[_Source]:
    def annealing(stretch: Stretch) -> Points:
        return stretch.ticks(
            final=stretch.closes and stretch.scheduler == SWALR and fit.settings.automatic
        )

    yield _Source(
        "scheduler", Rule("swa_scheduler", fit.joined(annealing), only(0, fit.swa_opening), True)
    )
    averaging = [stretch for stretch in fit.stretches if stretch.averages]
    starts = splice(
        (each.low - 1, Stride(each.batches, each.low, each.epochs))
        for each in averaging
        if each.batches
    )
    empty_epochs = sum(stretch.epochs for stretch in averaging if not stretch.batches)
    yield _Source("next epoch", Rule("swa_average", starts, NOTHING, True), empty_epochs)
