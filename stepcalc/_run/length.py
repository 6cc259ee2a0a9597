"""The stages that decide what a run aims for, and the tick at which it gets there."""

from __future__ import annotations

import math

import attrs

from stepcalc._run.batches import DataPosition, Layout
from stepcalc._run.optimizer_steps import OptimizerSteps, extended_clock, is_step_unit
from stepcalc.amounts import Amount, updates
from stepcalc.errors import ConfigError, error_context
from stepcalc.model.batching import all_batches
from stepcalc.model.cadences import cadence_amounts
from stepcalc.model.run import Change, Run, changes_batch
from stepcalc.planning.clock import Clock
from stepcalc.points import NEVER


@attrs.frozen(repr=False)
class Target:
    """What a run aims for.

    Attributes:
        length: The last length that the user gave.
        goal: Where the run should end. It is the length, until a resume changes the batch.
        is_overridden: Whether a resume has since kept the updates, and so given up the length.
    """

    length: Amount
    goal: Amount | DataPosition
    is_overridden: bool = False


def resume_target(change: Change, previous: Target, *, layout: Layout, clock: Clock) -> Target:
    """The target after a resume. `layout` and `clock` are those before it."""
    if change.length:
        return Target(change.length, change.length)
    if not changes_batch(change):
        return previous
    if change.keep == "updates":
        return Target(previous.length, updates(clock.updates.count(clock.end)), is_overridden=True)
    if isinstance(previous.goal, DataPosition):
        return previous  # the place that was first aimed for, so that roundings do not add up
    return attrs.evolve(previous, goal=layout.place_in_data(clock.end))


def tokens_to_keep(
    change: Change, previous: Target, *, layout: Layout, clock: Clock
) -> Amount | None:
    """The length that a new batch keeps, if the run's is in tokens and its samples differ in size.

    Keeping the samples would then change the tokens. `layout` and `clock` are those before it.
    """
    keeps_samples = changes_batch(change) and change.keep == "samples" and not change.length
    if not keeps_samples or previous.length.unit != "tokens":
        return None
    sequence_lengths = {phase.batch.sequence_length for phase in layout.phases}
    if change.batch:
        sequence_lengths.update(batch.sequence_length for batch in all_batches(change.batch))
    sequence_lengths.discard(None)  # such a batch inherits the run's
    if len(sequence_lengths) == 1:
        return None

    if previous.is_overridden:
        return Amount(clock.value_at("tokens", clock.end), "tokens")
    tokens_read = clock.value_at("tokens", change.at)  # rounding up can pass the length
    return Amount(max(previous.length.value, tokens_read), "tokens")


def resolve_end(
    run: Run, target: Target, layout: Layout, *, start: int, previous: OptimizerSteps | None
) -> Clock:
    """The data's counters, up to the tick at which the run ends."""
    names = [optimizer.name for optimizer in run.optimizers]
    clock = layout.clock(names, NEVER)
    goal = target.goal
    if isinstance(goal, DataPosition):
        goal = _position_to_amount(run, goal, clock, layout.data_unit)
    with error_context(f"length='{goal}'"):
        unit = clock.unit(goal.unit)

    if is_step_unit(unit):
        _validate_length_in_steps(run, goal)
        clock = extended_clock(
            run, layout, unit=unit, value=goal.value, end=NEVER, start=start, previous=previous
        )
    end = _end_tick(clock, goal, unit, round_up=run.rounding == "up")
    if end < start:
        raise ConfigError(
            f"resume(length='{target.length}'): the run is already past that; "
            "a length counts from the original start."
        )

    clock = layout.clock(names, end)
    clock.validate_range()
    return clock


def _position_to_amount(run: Run, position: DataPosition, clock: Clock, unit: str) -> Amount:
    if not run.data.samples:
        return Amount(position.offset, "samples")
    if position.offset == 0:
        return Amount(position.epoch, "epochs")

    epoch_start = clock.first_tick_at("epochs", position.epoch)
    epoch_end = clock.first_tick_at("epochs", position.epoch + 1)
    read = clock.value_at(unit, epoch_start) + position.offset
    if read < clock.value_at(unit, epoch_end):
        return Amount(read, unit)
    return Amount(position.epoch + 1, "epochs")  # with the new batch, the epoch ends sooner


def _validate_length_in_steps(run: Run, goal: Amount) -> None:
    for optimizer in run.optimizers:
        if any(amount.share for amount in cadence_amounts(optimizer.every)):
            raise ConfigError(
                f"length='{goal}': an optimizer's step frequency is a share of this; "
                "use updates instead."
            )


def _end_tick(clock: Clock, goal: Amount, unit: str, *, round_up: bool) -> int:
    # A run in batches or in whole epochs ends exactly there, even inside a window.
    if unit == "batches":
        return math.ceil(goal.value) if round_up else math.floor(goal.value)
    if unit == "epochs" and goal.value.denominator == 1:
        return clock.first_tick_at(unit, goal.value)

    tick = clock.tick(unit, goal.value)
    if tick >= NEVER:
        raise ConfigError(
            f"length='{goal}': the optimizers stop before that; shorten it, or let them go on."
        )
    if round_up or clock.value_at(unit, tick) == goal.value:
        return tick
    return int(clock.updates.latest(tick - 1))
