"""`plan`: the Plan of a `train()` call, on the clock of any calls before it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks._hf.recipes import plain_arguments
from stepcalc.frameworks.kit import Origin, Row, Rule, Where
from stepcalc.frameworks.transformers._checks import check_plan
from stepcalc.frameworks.transformers._events import OPTIMIZER, build_rules
from stepcalc.frameworks.transformers._explain import explain_rows, list_assumptions, table_rows
from stepcalc.frameworks.transformers._inputs import (
    read_arguments,
    read_inputs,
    resolve_world_size,
    with_report,
)
from stepcalc.frameworks.transformers._live import live_version
from stepcalc.frameworks.transformers._loop import TrainCall, build_call
from stepcalc.frameworks.transformers._settings import TrainerConfig, resolve_config
from stepcalc.frameworks.transformers._validation import validate_config, validate_deepspeed
from stepcalc.frameworks.transformers._versions import parse_release
from stepcalc.model.fields import check_bool, check_int
from stepcalc.planning.clock import single_optimizer_clock
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan, as_plan, assemble, internals, with_recipe
from stepcalc.planning.rates import LRPhase, LRSchedule, Segment, rescaled
from stepcalc.points import NOTHING, splice


def plan(
    *,
    args: object = None,
    dataset_size: int | None = None,
    world_size: int | None = None,
    sized: bool = True,
    version: str | None = None,
) -> Plan:
    """Plan what `Trainer.train()` does with some TrainingArguments.

    Args:
        args: A live TrainingArguments, or its arguments as a mapping.
        dataset_size: The training samples, after any filtering and packing. For a stream, None
            means that it outlasts the run.
        world_size: The number of processes. By default what `args` shows, or else 1.
        sized: False for a stream with no length, such as an IterableDataset.
        version: The release of transformers. By default that of a live `args`, or else the newest
            that is tested.

    Returns:
        The run's steps, logs, evaluations, checkpoints and learning rates.

    Raises:
        ConfigError: The Trainer would refuse the arguments or crash, or a name is misspelt.
        NotModelled: The run depends on something that the arguments do not say, such as a metric.

    Examples:
        >>> from stepcalc.frameworks import transformers
        >>> args = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4}
        >>> plan = transformers.plan(args=args, dataset_size=52_002, world_size=8)
        >>> [event.step for event in plan.events["checkpoint"]]
        [500, 1000, 1221]

        Older releases do not count an epoch's short last window:

        >>> old = transformers.plan(args=args, dataset_size=52_002, world_size=8, version="4.45.2")
        >>> old.end.global_step
        1218
    """
    inputs = read_inputs(args)
    world_size = resolve_world_size(inputs, world_size, "plan")
    if version is None:
        version = live_version(args)

    arguments = read_arguments(inputs, assumed_world_size=1 if world_size is None else None)
    if dataset_size is not None:
        dataset_size = check_int(dataset_size, Where("plan", "dataset_size", dataset_size), 0)
    config = resolve_config(
        arguments,
        dataset_size=dataset_size,
        world_size=world_size,
        sized=check_bool(sized, Where("plan", "sized", sized)),
        release=parse_release(version),
    )
    validate_config(config)
    validate_deepspeed(config)

    recipe = functools.partial(
        plan,
        args=plain_arguments(arguments, config.world_size),
        dataset_size=dataset_size,
        world_size=world_size,
        sized=sized,
        version=version,
    )
    planned = with_recipe(plan_call(TrainerOrigin(build_call(config))), recipe)
    return with_report(planned, inputs, dataset_size)


@attrs.frozen
class TrainerOrigin(Origin):
    """A `train()` call, the settings of the calls before it, and the steps they were left at."""

    call: TrainCall
    earlier_configs: tuple[TrainerConfig, ...] = ()
    resume_steps: tuple[int, ...] = ()

    resume_with = "stepcalc.frameworks.transformers.resume"

    @property
    def title(self) -> str:
        return f"Plan for the Trainer of {self.call.config.release}"

    @property
    def keep_last(self) -> int | None:
        call = self.call
        configs = (*self.earlier_configs, call.config)
        limits = {config.save_total_limit for config in configs}
        saves_only_best = any(config.saving.strategy == "best" for config in configs)
        spares_best = any(limits) and any(config.has_best_metric for config in configs)
        if saves_only_best or spares_best:
            raise NotModelled(
                "a metric decides which checkpoints stay on disk; "
                "pass last= for the latest chances."
            )
        if len(limits) > 1:
            raise NotModelled(
                "save_total_limit changed on resuming; pass last= for the latest checkpoints."
            )
        if call.config.saving.strategy == "epoch" and _first_epoch_has_no_update(call):
            raise NotModelled(
                "an epoch with no update writes the checkpoint that the run resumed from again."
            )
        return limits.pop()

    def global_size(self, tick: int) -> int:
        return self.call.global_batch_size

    def assumptions(self) -> Iterable[str]:
        return list_assumptions(self.call.config)

    def facts(self, plan: Plan) -> Iterable[Row]:
        return table_rows(self.call)

    def working(self, plan: Plan) -> Iterable[Row]:
        return explain_rows(self.call, plan)

    def findings(self, plan: Plan) -> Iterable[Finding]:
        return check_plan(self.call, plan)


def _first_epoch_has_no_update(call: TrainCall) -> bool:
    if not call.layout.first_epoch_batches:
        return False
    return bool(call.updates.count(call.layout.first_epoch_end) == call.start_step)


def trainer_origin(plan: object, caller: str) -> TrainerOrigin:
    """The origin of a plan that a user passed to `caller`, which must be the Trainer's."""
    origin = internals(as_plan(plan, caller, "transformers.plan(...)")).origin
    if not isinstance(origin, TrainerOrigin):
        raise ConfigError(
            f"{caller}: {origin.title!r} is not the Trainer's; pass transformers.plan(...)."
        )
    return origin


def plan_call(
    origin: TrainerOrigin, previous: Plan | None = None, past_rules: Sequence[Rule] = ()
) -> Plan:
    """The Plan of a call. For a resume, `previous` saved its checkpoint after `past_rules`."""
    call = origin.call
    past_samples = NOTHING
    past_lr_phases = []
    if previous is not None:
        parts = internals(previous)
        past_samples = parts.clock.counter("samples")
        lr_phases = parts.lr_schedules[OPTIMIZER].phases
        past_lr_phases = [phase for phase in lr_phases if phase.begin < call.start]

    new_samples = call.layout.sample_counter(call.loader)
    clock = single_optimizer_clock(
        updates=call.updates,
        samples=splice([(-1, past_samples), (call.start, new_samples)]),
        epochs=call.layout.epoch_counter(),
        first=call.start,
        end=call.end,
    )
    lr_schedule = LRSchedule(call.updates, [*past_lr_phases, _build_lr_phase(call)])
    # The kit's build_plan puts the optimizer first, but here an evaluation may come before it.
    rules = [*past_rules, *build_rules(call)]
    return assemble(origin, clock, rules, rates={OPTIMIZER: lr_schedule}, start=call.start)


def _build_lr_phase(call: TrainCall) -> LRPhase:
    segments = call.lr_curve
    restored = call.checkpoint.scheduler
    if restored:  # one update uses the learning rate that the old schedule left in the optimizer
        next_step = call.start_step + 1
        later_segments = rescaled(segments, next_step, next_step, factor=1)
        segments = [Segment(call.start_step, restored.current_lr), *later_segments]
    return LRPhase(call.start, segments, call.updates, in_step=1)
