"""One launch of `pretrain()`: where it starts, how its batch changes, and where it stops."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence

import attrs

from stepcalc.frameworks.megatron._arguments import RAMP, SCHEDULE, flag_error
from stepcalc.frameworks.megatron._batches import Stage, Stages
from stepcalc.frameworks.megatron._scheduler import Scheduler, build_scheduler, load_scheduler
from stepcalc.frameworks.megatron._settings import Settings
from stepcalc.frameworks.megatron._versions import VersionBehavior
from stepcalc.points import NEVER


class Exit(enum.Enum):
    """Why a launch exits without its ending. The value is the flag that causes it."""

    INTERVAL = "exit_interval"
    DATA_PHASE = "phase_transition_iterations"
    BATCH_CHANGE = SCHEDULE


@attrs.frozen(kw_only=True)
class CheckpointState:
    """What a checkpoint holds.

    Attributes:
        step: The iteration.
        tick: The batches completed, on the plan's clock.
        samples: The samples consumed.
        scheduler: The scheduler, or None if no_save_optim left it out.
        settings: The launch that saved it.
    """

    step: int
    tick: int
    samples: int
    scheduler: Scheduler | None
    settings: Settings


@attrs.frozen(kw_only=True)
class PretrainCall:
    """What one launch does, in iterations.

    Attributes:
        settings: Its flags.
        loaded: The checkpoint that it loads, if it is a resume.
        scheduler: Its scheduler, as it starts.
        stages: Its batch sizes, and those of the launches that would follow it.
        final_step: The iteration at which the run is finished, after any relaunches.
        stop_step: The iteration at which this launch stops.
        exit: Why it exits there, or None if it ends as usual.
        batch_changes: The iterations after which it finds a new batch size.
    """

    settings: Settings
    loaded: CheckpointState | None
    scheduler: Scheduler
    stages: Stages = attrs.field(eq=False)
    final_step: int
    stop_step: int
    exit: Exit | None
    batch_changes: tuple[int, ...]

    @property
    def continued(self) -> CheckpointState | None:
        """The checkpoint whose counters go on. Under finetune they start again."""
        return None if self.settings.args["finetune"] else self.loaded

    @property
    def loads_scheduler(self) -> bool:
        return self.continued is not None and not self.settings.args["no_load_optim"]

    @property
    def start_step(self) -> int:
        return self.stages.all[0].step

    @property
    def start_samples(self) -> int:
        return self.stages.all[0].samples

    @property
    def start_tick(self) -> int:
        return self.continued.tick if self.continued else 0

    @property
    def final_samples(self) -> int:
        return self.stages.samples_after(self.final_step)

    @property
    def own_stages(self) -> Sequence[Stage]:
        """The stages that this launch runs, and the first even if it runs nothing."""
        first, *later = self.stages.all
        return [first, *(stage for stage in later if stage.step < self.stop_step)]

    def scheduler_count(self, step: int) -> int:
        """The samples that the scheduler has counted after an iteration."""
        return self.scheduler.count + self.stages.samples_after(step) - self.start_samples

    def first_step_counting(self, count: float) -> int:
        """The first iteration after which the scheduler has counted so many samples."""
        samples = math.ceil(count) - self.scheduler.count + self.start_samples
        return self.stages.first_step_at(samples)


def build_call(settings: Settings, loaded: CheckpointState | None = None) -> PretrainCall:
    """Work out a launch, or raise if Megatron would fail during it."""
    step = samples = 0
    continued = None if settings.args["finetune"] else loaded
    if continued:
        step = continued.step
        samples = continued.samples
    stages = Stages(
        settings.levels, step=step, samples=samples, multiple_of=settings.samples_per_batch
    )
    _validate_stage(settings, stages.all[0])
    _validate_eval_batch(settings)

    final_step = max(step, settings.train_iters)
    train_samples = settings.args["train_samples"]
    if train_samples and VersionBehavior.STOPS_AT_SAMPLES in settings.release:
        final_step = min(final_step, stages.first_step_at(train_samples))

    stop_step, exit = next_exit(settings, after=step)
    if stop_step > final_step:
        stop_step, exit = final_step, None

    exits_at_change = VersionBehavior.EXITS_AT_BATCH_CHANGE in settings.release
    batch_changes = []
    for previous, stage in zip(stages.all, stages.all[1:]):
        if stage.step >= stop_step:
            break
        if is_batch_change(settings, previous, stage):
            _validate_growth(settings, previous, stage)
            batch_changes.append(stage.step)
            if exits_at_change and settings.args["save"]:
                stop_step, exit = stage.step, Exit.BATCH_CHANGE
                break
        _validate_stage(settings, stage)

    return PretrainCall(
        settings=settings,
        loaded=loaded,
        scheduler=_first_scheduler(settings, continued),
        stages=stages,
        final_step=final_step,
        stop_step=stop_step,
        exit=exit,
        batch_changes=tuple(batch_changes),
    )


def next_exit(settings: Settings, *, after: int) -> tuple[int, Exit | None]:
    """The next iteration at which the flags ask for an exit, or NEVER."""
    args = settings.args
    exits: dict[int, Exit | None] = {NEVER: None}
    for step in args["phase_transition_iterations"]:
        if step > after:
            exits[step] = Exit.DATA_PHASE
    interval = args["exit_interval"]
    if interval:
        exits[(after // interval + 1) * interval] = Exit.INTERVAL
    first = min(exits)
    return first, exits[first]


def is_batch_change(settings: Settings, previous: Stage, stage: Stage) -> bool:
    if VersionBehavior.COMPARES_GLOBAL_BATCH in settings.release:
        return stage.size != previous.size
    return stage.running_size != previous.running_size


def can_run(settings: Settings, stage: Stage) -> bool:
    """Whether the replicas can share this batch, after any rounding that the flags allow."""
    if settings.args["decrease_batch_size_if_needed"]:
        return stage.running_size > 0
    return stage.running_size == stage.size


def _first_scheduler(settings: Settings, continued: CheckpointState | None) -> Scheduler:
    args = settings.args
    if continued is None or args["no_load_optim"]:
        return build_scheduler(settings)
    if continued.scheduler is None:
        raise flag_error(
            continued.settings.args,
            "no_save_optim",
            "the checkpoint has no optimizer, so Megatron fails to load it; add no_load_optim",
        )
    return load_scheduler(settings, continued.scheduler, continued.samples)


def batch_flag(settings: Settings) -> str:
    """The flag that sets the global batch size."""
    if settings.args[SCHEDULE]:
        return SCHEDULE
    return RAMP if settings.follows_ramp else "global_batch_size"


def _validate_stage(settings: Settings, stage: Stage) -> None:
    if can_run(settings, stage):
        return
    when = f" after iteration {stage.step:,}" if stage.step else ""
    raise flag_error(
        settings.args,
        batch_flag(settings),
        f"Megatron fails{when} on a batch of {stage.size:,}, which micro_batch_size "
        f"{settings.args['micro_batch_size']:,} x {settings.replicas:,} data-parallel does not "
        f"divide; use a multiple of {settings.samples_per_batch:,}",
    )


def _validate_growth(settings: Settings, previous: Stage, stage: Stage) -> None:
    if stage.size < previous.size:
        raise flag_error(
            settings.args,
            SCHEDULE,
            f"Megatron fails after iteration {stage.step:,}, where the batch shrinks from "
            f"{previous.size:,} to {stage.size:,}; give sizes that only grow",
        )


def _validate_eval_batch(settings: Settings) -> None:
    """Megatron checks it even if it never evaluates, and never rounds it down."""
    args = settings.args
    size = args["eval_global_batch_size"] or settings.global_batch_size
    per_batch = (args["eval_micro_batch_size"] or args["micro_batch_size"]) * settings.replicas
    if VersionBehavior.CHECKS_EVAL_BATCH in settings.release and size % per_batch:
        raise flag_error(
            args,
            "eval_global_batch_size",
            f"Megatron refuses to evaluate in batches of {size:,}, which the {per_batch:,} samples "
            f"of one micro-batch on every replica do not divide; give a multiple of {per_batch:,}",
        )
