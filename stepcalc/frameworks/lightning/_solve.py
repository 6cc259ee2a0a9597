"""The reverse question: what to type for so many steps of one optimizer."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.lightning import _arguments as arguments
from stepcalc.frameworks.lightning._explain import LightningOrigin, plan_of
from stepcalc.frameworks.lightning._loop import clock_of, fresh
from stepcalc.frameworks.lightning._settings import settle
from stepcalc.model.fields import Where, check_int
from stepcalc.planning.plan import Plan, event_ticks, internals
from stepcalc.points import NEVER, Points

_MOST_COMPARED = 10**6


@attrs.frozen
class StepArguments:
    """Values for Trainer and ModelCheckpoint, and the `plan` that they give.

    Any value in `max_steps_range` stops on the same batch. `misses` says how the plan differs from
    what was asked, so the answer is exact if it is empty.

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


def step_arguments(
    steps: int,
    *,
    optimizers: Sequence[Mapping[str, Any]],
    save_every: int | None = None,
    counting: int = -1,
    dataloader: object = None,
) -> StepArguments:
    """What to type under manual optimization, for `steps` and `save_every` in steps of `optimizers[counting]`.

    Lightning counts both in global_step, which every step of every optimizer advances. An optimizer
    that skips batches starts its count anew each epoch, so then the `dataloader` is needed too.

    >>> from stepcalc.frameworks import lightning
    >>> critic, generator = {"repeats": 5}, {}
    >>> answer = lightning.step_arguments(100_000, save_every=5_000, optimizers=[critic, generator])
    >>> answer.max_steps, answer.every_n_train_steps, answer.misses
    (600000, 30000, ())
    """

    def planned(max_steps: int, interval: int | None = None) -> Plan:
        given = arguments.given(
            trainer={"max_steps": max_steps},
            dataloader={"sized": False} if dataloader is None else dataloader,
            val_dataloader=None,
            checkpoint={"every_n_train_steps": interval},
            module={"automatic_optimization": False},
            optimizers=optimizers,
        )
        fit = fresh(settle(attrs.evolve(given, means_global_steps=True)))
        return plan_of(fit, clock_of(fit))

    steps = check_int(steps, Where("step_arguments", "steps", steps))
    every = (
        save_every
        if save_every is None
        else check_int(save_every, Where("step_arguments", "save_every", save_every))
    )
    origin = internals(planned(0)).origin
    assert isinstance(origin, LightningOrigin)
    settings, where = origin.fit.settings, Where("step_arguments", "counting", counting)
    if check_int(counting, where, -len(optimizers)) >= len(optimizers):
        raise ConfigError(
            f"{where}: there is no such optimizer; give its place in the list, from 0."
        )
    if dataloader is None and settings.beat > 1:
        raise ConfigError(
            "step_arguments: 'every' restarts each epoch; give dataloader={'dataset_size': ...} too."
        )
    counting %= len(optimizers)
    length = settings.epoch_batches
    repeat = (
        length if length % settings.beat else settings.beat
    )  # in batches, and then in each optimizer's steps
    gains = [repeat // each["every"] * each["repeats"] for each in settings.optimizers]
    if not (gain := gains[counting]) or not length:
        raise ConfigError(
            f"{where}: that optimizer never steps in an epoch of {length:,} batches; step it more often."
        )

    longer = internals(planned((max(steps, every or 0) // gain + 1) * sum(gains))).clock.counters
    own, global_step = longer[f"{counting} steps"], longer["steps"]

    def in_global_steps(n: int) -> int:
        """Whole repeats of the pattern keep in step for ever; otherwise aim at the batch of the n-th step."""
        return int(global_step.count(own.nth(n)) if n % gain else n // gain * sum(gains))

    max_steps, interval = in_global_steps(steps), every and in_global_steps(every)
    lower = global_step.count(global_step.nth(max_steps) - 1)
    result = planned(max_steps, interval)
    made = result.end.steps[str(counting)]
    misses = [f"optimizer {counting} makes {made:,} steps, not {steps:,}"] if made != steps else []
    if every and interval:
        # Unless the interval drifts against the pattern, the saves repeat after a common multiple of both.
        enough = gain // math.gcd(gain, every) if interval * gain == every * sum(gains) else NEVER
        if not _saves_on_time(result, own, every, enough):
            nearest = " or ".join(
                str(n) for n in (every - every % gain, every + -every % gain) if n
            )
            misses.append(
                f"saves do not come every {every:,} of its steps; they would at save_every={nearest}"
            )
    return StepArguments(
        max_steps, range(lower + 1, max_steps + 1), interval, tuple(misses), result
    )


def _saves_on_time(result: Plan, own: Points, every: int, enough: int) -> bool:
    """Whether the k-th save has k * every of the optimizer's steps. The first `enough` speak for the rest."""
    saves, reading = event_ticks(result, "checkpoint"), 0
    if saves.size != own.count(result.end.batches) // every:
        return False
    for ticks in saves.chunks(0, saves.first_tick_at(min(saves.size, enough))):
        for each in own.count(ticks).tolist():
            reading += every
            if each != reading:
                return False
        if reading > _MOST_COMPARED * every:
            raise NotModelled(
                f"save_every={every}: the saves repeat too rarely to verify; use a whole epoch's steps."
            )
    return True
