"""From a loop's counters and events to its Plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import stepcalc
from stepcalc.model.event_names import optimizer_event
from stepcalc.planning.clock import FIRST_OPTIMIZER, Clock, single_optimizer_clock
from stepcalc.planning.epochs import Epochs, UnevenEpochs
from stepcalc.planning.loader import Loader, pass_samples, pass_updates, repeat_passes
from stepcalc.planning.moments import Event
from stepcalc.planning.origin import Origin
from stepcalc.planning.plan import Plan, all_events, assemble, event_ticks, internals
from stepcalc.planning.rates import LRSchedule
from stepcalc.planning.rules import Rule
from stepcalc.points import NOTHING, Points, Stride, pick


def make_clock(
    loader: Loader,
    *,
    accumulation: int = 1,
    flush: bool = True,
    epochs: int | None = None,
    steps: int | None = None,
    max_epoch_batches: int | None = None,
) -> Clock:
    """Work out the counters of a loop with one optimizer, which reads a loader pass after pass.

    Args:
        loader: One pass over the data.
        accumulation: The batches in one update.
        flush: Whether the last batch of a pass forces an update. If not, windows run on.
        epochs: Stop after this many epochs.
        steps: Stop after this many updates. Give this or `epochs`, or both for whichever is first.
        max_epoch_batches: An epoch is a pass, unless this ends it sooner. The next epoch then
            goes on with the same pass.

    Returns:
        The clock. `clock.updates` and `epoch_ends(clock)` are the ticks that events build on.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> loader = kit.make_loader(10, 1, drop_last=False)
        >>> clock = kit.make_clock(loader, accumulation=4, epochs=2)
        >>> clock.end, clock.updates.count(clock.end)
        (20, 6)
    """
    if epochs is None and steps is None:
        raise TypeError("make_clock needs epochs= or steps=, or the loop never ends.")
    if not loader.batches:
        return single_optimizer_clock(updates=NOTHING, samples=NOTHING, epochs=None, end=0)

    updates = every_nth_of_pass(loader, accumulation) if flush else Stride(accumulation)
    progress = _epochs(loader, min(max_epoch_batches or loader.batches, loader.batches))
    limits = []
    if epochs is not None:
        limits.append(progress.first_tick_at(epochs))
    if steps is not None:
        limits.append(updates.first_tick_at(steps))
    return single_optimizer_clock(
        updates=updates,
        samples=repeat_passes(lambda start: pass_samples(loader, start), 0, loader.batches),
        epochs=progress,
        end=min(limits),
    )


def _epochs(loader: Loader, epoch_batches: int) -> Epochs:
    if loader.batches % epoch_batches:
        return UnevenEpochs(every_nth_of_pass(loader, epoch_batches))
    return Epochs([(0, 0)], epoch_batches)


def epoch_ends(clock: Clock) -> Points:
    """Find the ticks at which epochs end.

    Args:
        clock: The counters, from `make_clock`.

    Returns:
        The ticks. An empty loader has none.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> clock = kit.make_clock(kit.make_loader(10, 1, drop_last=False), epochs=3)
        >>> kit.epoch_ends(clock).nth(2)
        20
    """
    return clock.epochs.ends if clock.epochs else NOTHING


def every_nth_of_pass(loader: Loader, n: int) -> Points:
    """Choose every n-th batch of each pass, and its last.

    Args:
        loader: One pass over the data.
        n: The interval, which starts again with each pass.

    Returns:
        The ticks at which each group of n batches, or the short last one, ends.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> ticks = kit.every_nth_of_pass(kit.make_loader(10, 1, drop_last=False), 4)
        >>> [ticks.nth(rank) for rank in (1, 2, 3, 4)]
        [4, 8, 10, 14]
    """

    def ticks_of_pass(start: int) -> Points:
        return pass_updates(start, loader.batches, n, flush=True)

    return repeat_passes(ticks_of_pass, 0, loader.batches)


def every_nth(ticks: Points, n: int, *, offset: int = 0) -> Points:
    """Choose every n-th of some ticks, as `step % n == 0` does.

    Args:
        ticks: The ticks to choose from, such as `clock.updates`.
        n: The interval.
        offset: What the step counter reads before the first tick.

    Returns:
        The ticks at which the counter is a multiple of n.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> loader = kit.make_loader(64, 1, drop_last=False)
        >>> clock = kit.make_clock(loader, accumulation=4, epochs=1)
        >>> kit.every_nth(clock.updates, 5).nth(2)
        40
    """
    return pick(ticks, Stride(n, n - offset % n))


def build_plan(
    origin: Origin,
    clock: Clock,
    events: Sequence[Rule],
    *,
    lr: LRSchedule | None = None,
    recipe: Callable[[], Plan] | None = None,
) -> Plan:
    """Build the Plan of a loop with one optimizer.

    Args:
        origin: The framework's arguments, which supply the title, table rows and findings.
        clock: The counters, from `make_clock`.
        events: What happens after the optimizer's step, in order.
        lr: The optimizer's learning rate, if the arguments give it.
        recipe: A `functools.partial` of the framework's own `plan`, with plain arguments.
            The Plan pickles as that call.

    Returns:
        The Plan, which also has the events "optimizer/0".

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> clock = kit.make_clock(kit.make_loader(100, 10, drop_last=False), epochs=3)
        >>> saves = kit.Rule("checkpoint", kit.every_nth(clock.updates, 12), label=clock.updates)
        >>> str(kit.build_plan(kit.Origin(), clock, [saves]).events["checkpoint"])
        '12, 24 (2)'
    """
    steps = Rule(optimizer_event(FIRST_OPTIMIZER), clock.updates, label=clock.updates)
    schedules = {} if lr is None else {FIRST_OPTIMIZER: lr}
    return assemble(origin, clock, [steps, *events], schedules, clock.first, recipe=recipe)


def find_checkpoint(plan: Plan, step: int) -> Event | None:
    """Find the checkpoint that a real run's saved state belongs to.

    Args:
        plan: The plan of the run that saved it.
        step: The global step in the saved state.

    Returns:
        The plan's first checkpoint at that step, or None if it saves none there.

    Examples:
        >>> import stepcalc as sc
        >>> from stepcalc.frameworks import kit
        >>> events = {"checkpoint": "10 updates"}
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="50 updates", events=events)
        >>> kit.find_checkpoint(sc.plan(run), 20).index
        1
    """
    if "checkpoint" not in plan.events:
        return None
    saves = plan.events["checkpoint"]
    if saves and saves[0].step == step:  # a resumed run may save the earlier run's step again
        return saves[0]
    clock = internals(plan).clock
    # A step lasts until the next one, and its save may come at any batch in between.
    tick = max(clock.first, clock.counter("steps").first_tick_at(step))
    if tick > clock.end:
        return None
    earlier = event_ticks(plan, "checkpoint").count(tick - 1)
    for event in all_events(plan, "checkpoint")[earlier : earlier + 1]:
        if event.step == step:
            return event
    return None


def from_run(
    source: Origin, run: stepcalc.Run, *, recipe: Callable[[], Plan] | None = None
) -> Plan:
    """Plan a framework whose arguments translate to a Run.

    Args:
        source: The framework's arguments. They give the plan its title, `keep_last`, assumptions
            and findings, and their rows come before the Run's in its table and its `explain()`.
        run: The Run that they translate to.
        recipe: A picklable call that builds the plan again. By default, it is this call.

    Returns:
        A plan that has `plan.run`, and that `sc.resume` resumes with the same source.

    Examples:
        >>> import attrs
        >>> import stepcalc as sc
        >>> from stepcalc.frameworks import kit
        >>> @attrs.frozen
        ... class Toy(kit.Origin):
        ...     title = "Plan for Toy"
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="100 updates")
        >>> plan = kit.from_run(Toy(), run)
        >>> print(sc.resume(plan, "50 updates", length="200 updates").plan)
        Plan for Toy
          total            200 updates, 200 batches, 1,600 samples
        ...
    """
    from stepcalc._run import planner  # slow to import, and most frameworks never need it

    return planner.from_run(source, run, recipe=recipe)
