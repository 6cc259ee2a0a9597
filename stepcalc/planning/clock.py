"""Every counter of a run, as a function of the one clock: batches completed.

A value of that clock is a tick. Tick 0 is the start, and tick n is just after the n-th batch.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import Mapping, Tuple

import attrs

from stepcalc.amounts import RUN, UNITS, Amount
from stepcalc.errors import ConfigError, choices
from stepcalc.model.fields import FrozenMap
from stepcalc.planning.epochs import Epochs
from stepcalc.points import ALL, LIMIT, NEVER, Array, Number, Points, same_definition

_STEPS_SUFFIX = " steps"  # an optimizer's own unit is "<name> steps"

DATA_UNITS = ("samples", "tokens", "epochs")  # these say how much is read, whatever the batch

FIRST_OPTIMIZER = "0"  # frameworks number their optimizers


def _freeze_steps(steps: Mapping[str, int]) -> Mapping[str, int]:
    return FrozenMap(steps)


@attrs.frozen
class Position:
    """The value of every counter at one moment of a run. Each counts what is complete.

    Attributes:
        batches: The batches that each replica has run.
        updates: The accumulation windows that have ended in an update.
        global_step: The step number that logs and checkpoints carry.
        samples: The samples seen by all replicas together, padding included.
        tokens: The tokens in those samples, or 0 if the sequence length is not known.
        epoch: The epochs completed, which is also the 0-based number of the one under way.
        batch_in_epoch: The batches completed in the epoch under way.
        steps: The steps that each optimizer has taken, by its name.

    Examples:
        >>> import stepcalc as sc
        >>> run = sc.Run(data=sc.Data(10), batch=sc.Batch(2), length="2 epochs")
        >>> position = sc.plan(run).at("7 updates")
        >>> position.samples, position.epoch, position.batch_in_epoch
        (14, 1, 2)
        >>> position.steps
        {'model': 7}
    """

    batches: int
    updates: int
    global_step: int
    samples: int
    tokens: int
    epoch: int
    batch_in_epoch: int
    steps: Mapping[str, int] = attrs.field(converter=_freeze_steps)


_PositionFields = Tuple[int, int, int, int, int, int, int, Mapping[str, int]]
_get_position_fields = operator.attrgetter(*attrs.fields_dict(Position))


@attrs.frozen(eq=False, repr=False)
class Clock:
    """A run's counters, which convert between ticks and every other unit.

    Attributes:
        counters: The points of "updates", "steps" (the global step), "samples", each
            "<optimizer> steps" and, if they are counted, "tokens". A counter that does not begin
            at 0 has that many points at tick 0.
        optimizers: The optimizers' names.
        epochs: The progress through the epochs, or None for an endless stream.
        end: The run's last tick.
        first: The first tick at which the counters are known.
        length: The length that was asked for, if `end` may have been rounded down from it.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> loader = kit.make_loader(100, 10, drop_last=False)
        >>> clock = kit.make_clock(loader, accumulation=2, epochs=3)
        >>> clock.end, clock.value_at("updates", 8), clock.first_tick_at("samples", 25)
        (30, 4, 3)
    """

    counters: Mapping[str, Points]
    optimizers: Sequence[str]
    epochs: Epochs | None
    end: int
    first: int = 0
    length: Amount | None = attrs.field(default=None, kw_only=True)

    @property
    def updates(self) -> Points:
        """The ticks at which an accumulation window ends in an update."""
        return self.counters["updates"]

    def unit(self, unit: str) -> str:
        """Return the unit as this clock spells it, or raise if the run cannot count in it."""
        if unit in self.counters:
            return unit
        # A Run, a framework's plan and the command line all get these, so they name no argument.
        if unit == "tokens":
            raise ConfigError(
                "the run does not count tokens, because its sequence length is not known; "
                "count in samples or updates, or plan a Run that has a sequence length."
            )
        if unit == "epochs" and not self.epochs:
            raise ConfigError(
                "an endless stream has no epochs; "
                "count in updates or samples instead, or give the dataset's size."
            )
        if unit == RUN:
            return "updates"
        if unit in UNITS:
            return unit
        optimizer = self._find_optimizer(unit[: -len(_STEPS_SUFFIX)])
        return optimizer + _STEPS_SUFFIX

    def _find_optimizer(self, name: str) -> str:
        """The optimizer of this name, in any case if that leaves no doubt."""
        if name in self.optimizers:
            return name
        matches = [known for known in self.optimizers if known.lower() == name.lower()]
        if len(matches) != 1:
            suggestion = choices(name, self.optimizers)
            raise ConfigError(f"the run has no optimizer {name!r}; {suggestion}")
        return matches[0]

    def counter(self, unit: str) -> Points:
        """Return the counter of any unit but epochs, which can be fractions."""
        if unit == "batches":
            return ALL
        return self.counters[unit]

    def value_at(self, unit: str, tick: int) -> Number:
        """Return a counter's exact value at a tick."""
        if unit == "epochs" and self.epochs:
            return self.epochs.value_at(tick)
        return self.counter(unit).count(tick)

    def values_at(self, unit: str, ticks: Array) -> Array:
        """Return a counter's value at each of an array of ticks. Epochs come as floats."""
        if unit == "epochs" and self.epochs:
            return self.epochs.values_at(ticks)
        return self.counter(unit).count(ticks)

    def absolute(
        self, amount: Amount, start: int = 0, stop: int | None = None
    ) -> tuple[str, Number]:
        """Return an amount's unit and value, with a share such as "10%" worked out.

        The share is of the ticks from `start` to `stop`, by default the whole run.
        """
        unit = self.unit(amount.unit)
        if not amount.share:
            return unit, amount.value
        if stop is None:
            stop = self.end
        whole = self.value_at(unit, stop)
        if start:
            whole -= self.value_at(unit, start)
        return unit, amount.value * whole

    def first_tick_at(self, unit: str, value: Number) -> int:
        """Return the first tick at which a counter is `value` or more."""
        if unit == "epochs" and self.epochs:
            return self.epochs.first_tick_at(value)
        return self.counter(unit).first_tick_at(math.ceil(value))

    def next_update(self, tick: int) -> int:
        """Return the first update at or after the tick, or the end if the run stops sooner."""
        if tick <= self.first or tick >= NEVER:
            return tick
        update_tick = self.counters["updates"].next_after(tick - 1)
        if tick <= self.end < update_tick:
            return self.end
        return update_tick

    def tick(self, unit: str, value: Number) -> int:
        """Return the tick that an amount means.

        An amount between two updates means the later one, unless it is in batches.
        """
        if type(value) is int and unit in self.counters:  # the usual question, which a loop may ask
            tick = self.counters[unit].first_tick_at(value)
        else:
            tick = self.first_tick_at(unit, value)
        if unit in ("batches", "updates"):
            return tick
        return self.next_update(tick)

    def question_tick(self, amount: Amount) -> int:
        """Return the tick that a question about an amount means, which may be outside the run.

        An amount that is past the end, but within the run's own length, means the end.
        """
        unit = amount.unit
        value = amount.value
        if amount.share or unit not in self.counters:  # most need no conversion
            unit, value = self.absolute(amount)
        tick = self.tick(unit, value)
        if tick < self.first and self.value_at(unit, self.first) == value:
            return self.first  # the counter got there earlier, and is still there at the start
        if tick > self.end and self._is_within_length(unit, value):
            return self.end
        return tick

    def _is_within_length(self, unit: str, value: Number) -> bool:
        if self.length is None:
            return False
        length_unit, length = self.absolute(self.length)
        if unit == length_unit:
            return value <= length
        if unit in DATA_UNITS and length_unit in DATA_UNITS:
            return self._exact_tick(unit, value) <= self._exact_tick(length_unit, length)
        if unit in DATA_UNITS or length_unit in DATA_UNITS:
            return False
        # Updates, global steps and an optimizer's steps are often one counter under three names.
        is_same_counter = same_definition(self.counter(unit), self.counter(length_unit))
        return is_same_counter and value <= length

    def _exact_tick(self, unit: str, value: Number) -> Number:
        """Where so much data has been read, with the part of a batch as a fraction."""
        tick = self.first_tick_at(unit, value)
        reached = self.value_at(unit, tick)
        if reached <= value:
            return tick
        last_batch = reached - self.value_at(unit, tick - 1)
        return tick - Fraction(reached - value, last_batch)

    def position(self, tick: int) -> Position:
        """Return the value of every counter at a tick."""
        return Position(*self._position_fields(tick))

    def has_position(self, position: Position) -> bool:
        """Return whether the counters have these values at the position's tick."""
        return self._position_fields(position.batches) == _get_position_fields(position)

    def _position_fields(self, tick: int) -> _PositionFields:
        """The fields of a Position in order, which are quicker to make and compare than one."""
        counters = self.counters
        update_counter = counters["updates"]
        updates = update_counter.count(tick)

        # Most step counters are the updates themselves, which need not be counted twice.
        counter = counters["steps"]
        global_step = updates if counter is update_counter else counter.count(tick)
        steps = {}
        for name in self.optimizers:
            counter = counters[name + _STEPS_SUFFIX]
            steps[name] = updates if counter is update_counter else counter.count(tick)

        tokens = 0
        if "tokens" in counters:
            tokens = counters["tokens"].count(tick)
        epoch = epoch_start = 0
        if self.epochs:
            epoch, epoch_start = self.epochs.under_way(tick)
        batch_in_epoch = tick - epoch_start
        samples = counters["samples"].count(tick)
        return tick, updates, global_step, samples, tokens, epoch, batch_in_epoch, steps

    def validate_range(self) -> None:
        """Raise a ConfigError if a counter would overflow int64 by the end of the run."""
        for unit in ("batches", *self.counters):
            if self.value_at(unit, self.end) > LIMIT:
                raise ConfigError(
                    f"length: the run's {unit} would pass 2**63 - 1; plan a shorter run."
                )


def single_optimizer_clock(
    *, updates: Points, samples: Points, epochs: Epochs | None, end: int, first: int = 0
) -> Clock:
    """The counters of a loop whose global step is the updates of its one optimizer."""
    counters = {
        "updates": updates,
        "steps": updates,
        f"{FIRST_OPTIMIZER} steps": updates,
        "samples": samples,
    }
    return Clock(counters, [FIRST_OPTIMIZER], epochs, end, first)
