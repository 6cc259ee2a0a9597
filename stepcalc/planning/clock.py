"""Every counter as a function of the one clock, batches completed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from stepcalc.amounts import RUN, UNITS, Amount
from stepcalc.errors import ConfigError, choices
from stepcalc.model.fields import FrozenMap
from stepcalc.planning.epochs import Epochs
from stepcalc.points import ALL, LIMIT, Array, Number, Points


def _frozen(steps: Mapping[str, int]) -> Mapping[str, int]:
    return FrozenMap(steps)


@attrs.frozen
class Position:
    """Every counter's reading at one tick. Position n means that n are complete.

    `samples` counts all replicas, padding included. `tokens` is 0 without a sequence length.
    `epoch` counts completed epochs, and `steps` maps each optimizer's name to its steps.

    >>> sc.plan(sc.Run(data=sc.Data(10), batch=sc.Batch(2), length="2 epochs")).at("7 updates")
    Position(batches=7, updates=7, global_step=7, samples=14, tokens=0, epoch=1, batch_in_epoch=2, steps={'model': 7})
    """

    batches: int
    updates: int
    global_step: int
    samples: int
    tokens: int
    epoch: int
    batch_in_epoch: int
    steps: Mapping[str, int] = attrs.field(converter=_frozen)


@attrs.frozen(eq=False)
class Clock:
    """A run's counters, known from tick `first` to tick `end`.

    `counters` maps "updates", "steps", "samples", "<optimizer> steps" and, if they are counted,
    "tokens" to their points. A counter that does not open at 0 has that many points at tick 0.
    """

    counters: Mapping[str, Points]
    optimizers: Sequence[str]
    epochs: Epochs | None
    end: int
    first: int = 0

    @property
    def updates(self) -> Points:
        return self.counters["updates"]

    def unit(self, unit: str) -> str:
        """The unit as `counters` spells it, or an error that says why this run cannot count it."""
        if unit in self.counters:
            return unit
        if unit == "tokens":
            raise ConfigError(
                "the run does not count tokens; give the Batch a sequence_length, or use samples."
            )
        if unit == "epochs" and not self.epochs:
            raise ConfigError(
                "an endless stream has no epochs; use Data(samples) or Data(epoch='500 updates')."
            )
        if unit in UNITS or unit == RUN:
            return "updates" if unit == RUN else unit
        name = unit[: -len(" steps")]
        matches = (
            [name]
            if name in self.optimizers
            else [each for each in self.optimizers if each.lower() == name.lower()]
        )
        if len(matches) != 1:
            raise ConfigError(
                f"the run has no optimizer {name!r}; {choices(name, self.optimizers)}"
            )
        return f"{matches[0]} steps"

    def counter(self, unit: str) -> Points:
        """The counter of any unit but epochs."""
        return ALL if unit == "batches" else self.counters[unit]

    def value_at(self, unit: str, tick: int) -> Number:
        return (
            self.epochs.value_at(tick)
            if unit == "epochs" and self.epochs
            else self.counter(unit).count(tick)
        )

    def values_at(self, unit: str, ticks: Array) -> Array:
        return (
            self.epochs.values_at(ticks)
            if unit == "epochs" and self.epochs
            else self.counter(unit).count(ticks)
        )

    def absolute(self, amount: Amount, low: int = 0, high: int | None = None) -> tuple[str, Number]:
        """An amount's unit and size. A share is one of the stretch from `low` to `high`, by default the run."""
        unit = self.unit(amount.unit)
        if not amount.share:
            return unit, amount.value
        opening = self.value_at(unit, low) if low else 0
        return unit, amount.value * (
            self.value_at(unit, self.end if high is None else high) - opening
        )

    def first_tick_at(self, unit: str, value: Number) -> int:
        """The first tick at which the counter reads `value` or more."""
        if unit == "epochs" and self.epochs:
            return self.epochs.first_tick_at(value)
        return self.counter(unit).first_tick_at(math.ceil(value))

    def next_update(self, tick: int) -> int:
        """The first update at or after the tick; or the end, if the run has none left by then."""
        if tick <= self.first:
            return tick
        updates = self.counters["updates"]
        found = updates.first_tick_at(updates.count(tick - 1) + 1)
        return min(found, self.end) if tick <= self.end else found

    def tick(self, unit: str, value: Number) -> int:
        """Where an amount falls: between two updates it is the later one, unless it is in batches."""
        found = self.first_tick_at(unit, value)
        return found if unit in ("batches", "updates") else self.next_update(found)

    def position(self, tick: int) -> Position:
        counters, updates = self.counters, self.counters["updates"]
        updated = updates.count(tick)

        def read(counter: Points) -> Any:  # most step counters are the updates themselves
            return updated if counter is updates else counter.count(tick)

        epoch, opened = self.epochs.under_way(tick) if self.epochs else (0, 0)
        samples, tokens = (
            counters["samples"].count(tick),
            read(counters["tokens"]) if "tokens" in counters else 0,
        )
        steps = {name: read(counters[name + " steps"]) for name in self.optimizers}
        return Position(
            tick, updated, read(counters["steps"]), samples, tokens, epoch, tick - opened, steps
        )

    def validate_range(self) -> None:
        for unit in ("batches", *self.counters):
            if self.value_at(unit, self.end) > LIMIT:
                raise ConfigError(
                    f"length: the run's {unit} would pass 2**63 - 1; plan a shorter run."
                )
