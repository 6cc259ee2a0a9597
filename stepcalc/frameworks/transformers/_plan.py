"""`plan`: the Plan of a `train()` call, on the clock of any calls before it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks._hf.recipes import plain_arguments
from stepcalc.frameworks.kit import Arguments, Origin, Row, Rule, Where
from stepcalc.frameworks.transformers._deepspeed_checks import validate_deepspeed
from stepcalc.frameworks.transformers._events import OPTIMIZER, build_rules
from stepcalc.frameworks.transformers._inputs import (
    Inputs,
    read_arguments,
    read_inputs,
    resolve_world_size,
    resume_inputs,
    with_report,
)
from stepcalc.frameworks.transformers._live import live_version
from stepcalc.frameworks.transformers._loop import TrainCall, build_call
from stepcalc.frameworks.transformers._settings import TrainerConfig
from stepcalc.frameworks.transformers._validation import validate_still_sized
from stepcalc.frameworks.transformers._versions import parse_release
from stepcalc.frameworks.transformers._wrapper import Wrapper, reworded_errors, translate_findings
from stepcalc.model.data import Batch
from stepcalc.model.fields import check_bool, check_int
from stepcalc.planning.clock import single_optimizer_clock
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan, as_plan, assemble, internals, with_recipe
from stepcalc.planning.rates import LRPhase, LRSchedule, Segment, rescaled
from stepcalc.points import NOTHING, splice

if TYPE_CHECKING:
    from stepcalc.planning.job_settings import JobSettings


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
    launch = PlainTrainer(
        arguments=arguments,
        dataset_size=dataset_size,
        world_size=world_size,
        sized=check_bool(sized, Where("plan", "sized", sized)),
        release=parse_release(version),
        inputs=inputs,
    )
    return plan_wrapped(launch)


@attrs.frozen(kw_only=True, repr=False)
class PlainTrainer(Wrapper):
    """The launch of a script that hands its arguments and its data to the Trainer as they are."""

    arguments: Arguments
    dataset_size: int | None
    sized: bool
    inputs: Inputs = attrs.field(eq=False)

    def trainer_config(self) -> TrainerConfig:
        return self.build_config(self.arguments, dataset_size=self.dataset_size, sized=self.sized)

    def resumed(self, args: object, world_size: int | None) -> PlainTrainer:
        inputs = read_inputs(args)
        arguments, world_size = resume_inputs(self.arguments, self.world_size, inputs, world_size)
        if self.sized:
            validate_still_sized(arguments)
        return attrs.evolve(self, arguments=arguments, world_size=world_size, inputs=inputs)

    def plain_args(self) -> dict[str, object]:
        return plain_arguments(self.arguments, self.world_size or 1)

    def recipe(self) -> Callable[[], Plan]:
        return functools.partial(
            plan,
            args=self.plain_args(),
            dataset_size=self.dataset_size,
            world_size=self.world_size,
            sized=self.sized,
            version=None if self.release.is_assumed else self.release.version,
        )

    def with_report(self, plan: Plan) -> Plan:
        return with_report(plan, self.inputs, self.dataset_size)


def plan_wrapped(wrapper: Wrapper) -> Plan:
    """The Plan of a run's first launch."""
    with reworded_errors(wrapper):
        call = build_call(wrapper.trainer_config())
        validate_deepspeed(call)
        planned = plan_call(TrainerOrigin(call))
    return wrapper.with_report(with_recipe(planned, wrapper.recipe()))


@attrs.frozen(repr=False)
class TrainerOrigin(Origin):
    """A `train()` call, the settings of the calls before it, and the steps they were left at."""

    call: TrainCall
    earlier_configs: tuple[TrainerConfig, ...] = ()
    resume_steps: tuple[int, ...] = ()

    @property
    def wrapper(self) -> Wrapper:
        return self.call.config.wrapper

    @property
    def resume_with(self) -> str:
        return self.wrapper.resume_with

    @property
    def title(self) -> str:
        return self.wrapper.title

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

    def batch_at(self, tick: int) -> Batch:
        config = self.call.config
        return Batch(
            self.call.batch_size, replicas=config.world_size, accumulation=config.accumulation
        )

    def configured_lr(self) -> float:
        return self.call.peak_lr

    def _job_settings(self, plan: Plan) -> JobSettings:
        from stepcalc.frameworks.transformers._jobs import job_settings  # it imports this module

        return job_settings(self.call, plan)

    def assumptions(self) -> Iterable[str]:
        return map(self.wrapper.reword, self.wrapper.assumptions(self.call))

    def facts(self, plan: Plan) -> Iterable[Row]:
        return self.wrapper.table_rows(self.call)

    def working(self, plan: Plan) -> Iterable[Row]:
        wrapper = self.wrapper
        yield from wrapper.input_rows(self.call)
        for row in wrapper.derivation_rows(self.call, plan):
            yield [wrapper.reword(cell) for cell in row]

    def findings(self, plan: Plan) -> Iterable[Finding]:
        return translate_findings(self.call, self.wrapper.findings(self.call, plan))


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
