"""The reverse question: which arguments give so many steps of one optimizer."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.kit import Where
from stepcalc.frameworks.lightning._build import plan_fit
from stepcalc.frameworks.lightning._inputs import LightningArgs, read_args
from stepcalc.frameworks.lightning._settings import Settings, resolve
from stepcalc.model.fields import check_int
from stepcalc.planning.plan import Plan, event_ticks, internals
from stepcalc.points import NEVER, Points, ceil_div

_MAX_SAVES_COMPARED = 10**6


@attrs.frozen
class StepArguments:
    """The arguments for Trainer and ModelCheckpoint that `step_arguments` finds.

    Attributes:
        max_steps: For the Trainer.
        max_steps_range: Every `max_steps` that stops on the same batch.
        every_n_train_steps: For ModelCheckpoint, or None without `save_every`.
        misses: How the plan differs from what was asked. Empty if the answer is exact.
        plan: The plan that these arguments give.

    Examples:
        >>> from stepcalc.frameworks import lightning
        >>> answer = lightning.step_arguments(1001, optimizers=[{"repeats": 5}, {}], counting=0)
        >>> answer.max_steps, answer.max_steps_range, answer.misses
        (1206, range(1201, 1207), ('optimizer 0 makes 1,005 steps, not 1,001',))
    """

    max_steps: int
    max_steps_range: range
    every_n_train_steps: int | None
    misses: Sequence[str]
    plan: Plan = attrs.field(repr=False)


@attrs.frozen(kw_only=True, repr=False)
class _Cycle:
    """The steps in one repeat of the pattern: of the optimizer that is counted, and of all."""

    counted_steps: int
    global_steps: int


def step_arguments(
    steps: int,
    *,
    optimizers: Sequence[Mapping[str, object]],
    save_every: int | None = None,
    counting: int = -1,
    dataloader: object = None,
) -> StepArguments:
    """Find `max_steps` and `every_n_train_steps` for so many steps of one optimizer.

    Lightning counts both in global_step, which every step of every optimizer advances. This is
    for manual optimization, as in a GAN.

    Args:
        steps: The steps that the counted optimizer should make.
        optimizers: A mapping for each optimizer, as for `plan`.
        save_every: The counted optimizer's steps from one checkpoint to the next.
        counting: The index of the counted optimizer. By default, the last.
        dataloader: As for `plan`. Needed if an optimizer skips batches, because its count starts
            again with each epoch.

    Returns:
        The arguments, the plan that they give, and how that differs from what was asked.

    Examples:
        >>> from stepcalc.frameworks import lightning
        >>> gan = [{"repeats": 5}, {}]  # a critic and a generator
        >>> answer = lightning.step_arguments(100_000, save_every=5_000, optimizers=gan)
        >>> answer.max_steps, answer.every_n_train_steps, answer.misses
        (600000, 30000, ())
    """

    def args_for(max_steps: int, save_interval: int | None = None) -> LightningArgs:
        return read_args(
            trainer={"max_steps": max_steps},
            dataloader={"sized": False} if dataloader is None else dataloader,
            checkpoint={"every_n_train_steps": save_interval},
            module={"automatic_optimization": False},
            optimizers=optimizers,
            means_global_steps=True,
        )

    steps = check_int(steps, Where("step_arguments", "steps", steps))
    if save_every is not None:
        save_every = check_int(save_every, Where("step_arguments", "save_every", save_every))
    settings = resolve(args_for(max_steps=0))
    index = _counted_index(settings, counting)
    if dataloader is None and settings.step_cycle > 1:
        raise ConfigError(
            "step_arguments: 'every' restarts each epoch; "
            "give dataloader={'dataset_size': ...} too."
        )
    cycle = _build_cycle(settings, counting)

    # Read the answers off a run that is long enough to hold both.
    cycles = max(steps, save_every or 0) // cycle.counted_steps + 1
    counters = internals(plan_fit(args_for(cycles * cycle.global_steps))).clock.counters
    counted = counters[f"{index} steps"]
    global_step = counters["steps"]

    def in_global_steps(count: int) -> int:
        whole_cycles, remainder = divmod(count, cycle.counted_steps)
        if remainder:  # aim at the batch of that step
            return int(global_step.count(counted.nth(count)))
        return whole_cycles * cycle.global_steps  # which keeps in step for ever

    max_steps = in_global_steps(steps)
    step_before_last_batch = global_step.count(global_step.nth(max_steps) - 1)
    save_interval = in_global_steps(save_every) if save_every else None
    plan = plan_fit(args_for(max_steps, save_interval))

    misses = []
    steps_made = plan.end.steps[str(index)]
    if steps_made != steps:
        misses.append(f"optimizer {index} makes {steps_made:,} steps, not {steps:,}")
    if save_every and save_interval:
        saves_to_compare = _saves_until_repeat(cycle, save_every, save_interval)
        if not _saves_on_time(plan, counted, save_every=save_every, max_saves=saves_to_compare):
            misses.append(_describe_uneven_saves(cycle, save_every))
    return StepArguments(
        max_steps=max_steps,
        max_steps_range=range(step_before_last_batch + 1, max_steps + 1),
        every_n_train_steps=save_interval,
        misses=tuple(misses),
        plan=plan,
    )


def _counted_index(settings: Settings, counting: int) -> int:
    count = len(settings.optimizers)
    where = Where("step_arguments", "counting", counting)
    index = check_int(counting, where, -count)
    if index >= count:
        raise ConfigError(
            f"{where}: there is no such optimizer; give its place in the list, from 0."
        )
    return index % count


def _build_cycle(settings: Settings, counting: int) -> _Cycle:
    batches = settings.step_cycle
    if settings.epoch_batches % batches:  # each epoch cuts the pattern, so only epochs repeat
        batches = settings.epoch_batches
    steps = [
        batches // optimizer["every"] * optimizer["repeats"] for optimizer in settings.optimizers
    ]
    counted_steps = steps[int(counting)]
    if not counted_steps or not settings.epoch_batches:
        raise ConfigError(
            f"{Where('step_arguments', 'counting', counting)}: that optimizer never steps in an "
            f"epoch of {settings.epoch_batches:,} batches; step it more often."
        )
    return _Cycle(counted_steps=counted_steps, global_steps=sum(steps))


def _saves_until_repeat(cycle: _Cycle, save_every: int, save_interval: int) -> int:
    """The saves that speak for all the rest. NEVER if the interval drifts against the cycle."""
    if save_interval * cycle.counted_steps != save_every * cycle.global_steps:
        return NEVER
    return cycle.counted_steps // math.gcd(cycle.counted_steps, save_every)


def _saves_on_time(plan: Plan, counted: Points, *, save_every: int, max_saves: int) -> bool:
    """Whether the k-th save comes after `k * save_every` steps of the counted optimizer."""
    saves = event_ticks(plan, "checkpoint")
    if saves.size != counted.count(plan.end.batches) // save_every:
        return False
    last_tick = saves.first_tick_at(min(saves.size, max_saves))
    compared = 0
    for ticks in saves.chunks(0, last_tick):
        for steps in counted.count(ticks).tolist():
            compared += 1
            if steps != compared * save_every:
                return False
        if compared > _MAX_SAVES_COMPARED:
            raise NotModelled(
                f"save_every={save_every}: the saves repeat too rarely to verify; "
                "use a whole epoch's steps."
            )
    return True


def _describe_uneven_saves(cycle: _Cycle, save_every: int) -> str:
    size = cycle.counted_steps
    below = save_every // size * size
    above = ceil_div(save_every, size) * size
    nearest = f"{below} or {above}" if below else str(above)
    return (
        f"saves do not come every {save_every:,} of its steps; they would at save_every={nearest}"
    )
