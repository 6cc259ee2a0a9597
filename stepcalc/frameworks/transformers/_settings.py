"""The settings of one launch of the Trainer: all that its loop reads."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, Literal

import attrs

from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks._hf.schedulers import HFScheduler
from stepcalc.frameworks.kit import Arguments
from stepcalc.frameworks.transformers._arguments import BATCH, SAMPLING
from stepcalc.frameworks.transformers._deepspeed import base_lr, read_deepspeed
from stepcalc.frameworks.transformers._sections import SEEDABLE
from stepcalc.frameworks.transformers._versions import Release, VersionBehavior
from stepcalc.model.fields import FrozenMap

if TYPE_CHECKING:
    from stepcalc.frameworks.transformers._wrapper import Wrapper

DEFAULT_INTERVAL = 500  # what the Trainer's state holds for an eval_steps of None


@attrs.frozen(kw_only=True, repr=False)
class Trigger:
    """When the Trainer logs, evaluates or saves.

    Attributes:
        event: The plan's name for it: "log", "validation" or "checkpoint".
        strategy: Whether it follows steps, epochs, a metric, or nothing.
        interval: As the user gave it: a count of steps, or a ratio of the run.
        strategy_argument: The argument that sets the strategy.
        interval_argument: The argument that sets the interval.
    """

    event: str
    strategy: Literal["no", "steps", "epoch", "best"]
    interval: float
    strategy_argument: str
    interval_argument: str

    def resolve(self, total_steps: int) -> int:
        """The interval in steps. Anything below 1 is a ratio, which upstream scales in floats."""
        if self.interval < 1:
            return self.period(math.ceil(total_steps * self.interval))
        return self.period(self.interval)

    def period(self, interval: float) -> int:
        """The first step for which `step % interval == 0`, or 0 if there is none."""
        if self.event == "checkpoint" and interval < 0:
            return 0  # only for saves does the Trainer test that the interval is positive
        return abs(Fraction(interval).numerator)


@attrs.frozen(kw_only=True, repr=False)
class Warmup:
    """The warm-up, and the argument that sets it."""

    argument: Literal["warmup_steps", "warmup_ratio"]
    value: float
    is_ratio: bool

    def steps(self, total_steps: int) -> int:
        if self.is_ratio:
            return math.ceil(total_steps * self.value)
        return int(self.value)


@attrs.frozen(kw_only=True, repr=False)
class TrainerConfig:
    """One launch of the Trainer. The fields not listed here are its arguments of those names.

    Attributes:
        wrapper: The tool that builds the Trainer, with its own inputs.
        args: The TrainingArguments as they were written, for messages and fixes.
        release: The release of transformers.
        dataset_size: The training samples, or None for a stream that outlasts the run.
        sized: False for a stream, which has no length.
        given_world_size: The number of processes, or None if the user gave none.
        has_best_metric: Whether a metric chooses among the checkpoints.
        sampling: The train_sampling_strategy, however it was chosen.
        workers_race: Whether the loader hands on whichever worker's batch is ready first.
        optimizer: The name in `optim`, or "" for the default.
        save_first_step: Whether a callback of the tool saves after step 1 too.
        eval_after_training: Whether the tool evaluates once more, after `train()` has returned.
        learning_rate: The optimizer's, which a DeepSpeed config may override.
        ds_config: DeepSpeed's config, if its contents are known.
    """

    wrapper: Wrapper
    args: Arguments
    release: Release
    dataset_size: int | None
    sized: bool
    given_world_size: int | None

    batch_size: int
    accumulation: int
    drop_last: bool
    num_workers: int
    num_train_epochs: float
    max_steps: int

    sampling: str
    seedable_sampler: bool
    seed: object
    data_seed: object
    workers_race: bool

    optimizer: str
    learning_rate: float
    scheduler_type: str
    scheduler_kwargs: Mapping[str, object]
    warmup: Warmup

    logging: Trigger
    evaluation: Trigger
    saving: Trigger
    logging_first_step: bool
    eval_on_start: bool
    eval_delay: float

    save_total_limit: int | None
    save_only_model: bool
    load_best_model_at_end: bool
    has_best_metric: bool
    ignore_data_skip: bool
    fp16: bool
    deepspeed: bool
    ds_config: Arguments | None

    save_first_step: bool = False
    eval_after_training: bool = False

    @property
    def world_size(self) -> int:
        return self.given_world_size or 1

    @property
    def triggers(self) -> tuple[Trigger, Trigger, Trigger]:
        """The three, in the order in which their events happen."""
        return self.logging, self.evaluation, self.saving

    @property
    def is_layerwise(self) -> bool:
        """Whether each parameter has an optimizer of its own, which steps during backward."""
        return self.optimizer.endswith("layerwise")

    @property
    def engine_scheduler(self) -> Mapping[str, object] | None:
        """The `scheduler` section of DeepSpeed's config, which replaces the Trainer's scheduler."""
        return None if self.ds_config is None else self.ds_config["scheduler"]

    @property
    def logs_lr_used(self) -> bool:
        """Whether a log has the learning rate just used, and not the next one."""
        ds_config = self.ds_config
        if ds_config is not None and (ds_config["optimizer"] or ds_config["scheduler"]):
            return False  # DeepSpeed has stepped the scheduler before the Trainer looks
        return VersionBehavior.LOGS_LR_USED in self.release

    @property
    def needs_warmup(self) -> bool:
        """Whether the scheduler crashes without a warm-up, from which it takes its timescale."""
        has_default = VersionBehavior.DEFAULT_TIMESCALE in self.release
        return self.scheduler_type == "inverse_sqrt" and not has_default

    def intervals(self, total_steps: int) -> FrozenMap[str, int]:
        """Each event's interval in steps."""
        return FrozenMap((trigger.event, trigger.resolve(total_steps)) for trigger in self.triggers)

    def scheduler(self, total_steps: int) -> HFScheduler:
        return HFScheduler(
            kind=self.scheduler_type,
            kwargs=self.scheduler_kwargs,
            lr=self.learning_rate,
            warmup=self.warmup.steps(total_steps),
            total=total_steps,
        )


def resolve_config(
    args: Arguments,
    *,
    wrapper: Wrapper,
    dataset_size: int | None,
    sized: bool,
) -> TrainerConfig:
    """What the arguments mean to the wrapper's release, on its processes."""
    release = wrapper.release
    save_total_limit = args["save_total_limit"] or 0
    ds_config = read_deepspeed(args)
    return TrainerConfig(
        wrapper=wrapper,
        args=args,
        release=release,
        dataset_size=dataset_size,
        sized=sized,
        given_world_size=wrapper.world_size,
        batch_size=args[BATCH],
        accumulation=args[ACCUMULATION],
        drop_last=args["dataloader_drop_last"],
        num_workers=args["dataloader_num_workers"],
        num_train_epochs=args["num_train_epochs"],
        max_steps=args["max_steps"],
        sampling=_resolve_sampling(args),
        seedable_sampler=args["accelerator_config"][SEEDABLE],
        seed=args["seed"],
        data_seed=args["data_seed"],
        workers_race=args["dataloader_num_workers"] > 1 and not args["dataloader_in_order"],
        optimizer=str(args["optim"] or ""),
        learning_rate=base_lr(args["learning_rate"], ds_config),
        scheduler_type=args["lr_scheduler_type"],
        scheduler_kwargs=_resolve_scheduler_kwargs(args, release),
        warmup=_resolve_warmup(args, release),
        logging=_resolve_trigger(args, event="log", prefix="logging"),
        evaluation=_resolve_trigger(args, event="validation", prefix="eval"),
        saving=_resolve_trigger(args, event="checkpoint", prefix="save"),
        logging_first_step=args["logging_first_step"],
        eval_on_start=args["eval_on_start"],
        eval_delay=args["eval_delay"],
        save_total_limit=save_total_limit if save_total_limit > 0 else None,
        save_only_model=args["save_only_model"],
        load_best_model_at_end=args["load_best_model_at_end"],
        has_best_metric=bool(args["load_best_model_at_end"] or args["metric_for_best_model"]),
        ignore_data_skip=args["ignore_data_skip"],
        fp16=args["fp16"],
        deepspeed=bool(args["deepspeed"]),
        ds_config=ds_config,
    )


def _resolve_sampling(args: Arguments) -> str:
    if args["disable_shuffling"]:
        return "sequential"
    if args["group_by_length"] and args[SAMPLING] == "random":
        return "group_by_length"
    return str(args[SAMPLING])


def _resolve_trigger(args: Arguments, *, event: str, prefix: str) -> Trigger:
    strategy_argument = f"{prefix}_strategy"
    interval_argument = f"{prefix}_steps"
    strategy = args[strategy_argument]
    interval = args[interval_argument]
    if event == "validation" and strategy == "steps" and not interval:
        interval = args["logging_steps"]  # even if logging is off
    elif interval is None:
        interval = DEFAULT_INTERVAL
    return Trigger(
        event=event,
        strategy=strategy,
        interval=interval,
        strategy_argument=strategy_argument,
        interval_argument=interval_argument,
    )


def _resolve_warmup(args: Arguments, release: Release) -> Warmup:
    """Where warmup_ratio is gone, it means what it did in 4.x."""
    steps = args["warmup_steps"]
    ratio = args["warmup_ratio"]
    if ratio is not None and VersionBehavior.WARMUP_RATIO_WINS in release:
        # These releases copy it to warmup_steps, where 1 and above are counts.
        return Warmup(argument="warmup_ratio", value=ratio, is_ratio=ratio < 1)
    if ratio is not None and not steps:
        return Warmup(argument="warmup_ratio", value=ratio, is_ratio=True)
    return Warmup(argument="warmup_steps", value=steps, is_ratio=steps < 1)


def _resolve_scheduler_kwargs(args: Arguments, release: Release) -> Mapping[str, object]:
    is_inverse_sqrt = args["lr_scheduler_type"] == "inverse_sqrt"
    if is_inverse_sqrt and VersionBehavior.PASSES_TIMESCALE not in release:
        return FrozenMap()
    return FrozenMap(args["lr_scheduler_kwargs"])
