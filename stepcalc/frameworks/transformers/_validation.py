"""The settings that the Trainer itself refuses before it trains."""

from __future__ import annotations

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.kit import Arguments
from stepcalc.frameworks.transformers._arguments import STREAMING_SWITCHES, argument_error
from stepcalc.frameworks.transformers._settings import TrainerConfig
from stepcalc.frameworks.transformers._versions import SCHEDULERS_SINCE, VersionBehavior

_RATIO_SCALE = 1_000_000  # the Trainer scales two ratios by this, to hide their rounding


def validate_config(config: TrainerConfig) -> None:
    _validate_data(config)
    _validate_intervals(config)
    _validate_best_model(config)
    _validate_warmup(config)
    _validate_optimizer(config)
    _validate_release(config)


def validate_still_sized(args: Arguments) -> None:
    """For the resume of a run whose data had a length."""
    for switch in STREAMING_SWITCHES:
        if args[switch]:
            problem = "the first run's data had a length, and a resume keeps it; leave it out"
            raise argument_error(args, switch, problem)


def _validate_data(config: TrainerConfig) -> None:
    if config.sized:
        for switch in STREAMING_SWITCHES:
            if config.args[switch]:
                problem = "a stream has no length; pass sized=False"
                raise argument_error(config.args, switch, problem)
        if config.dataset_size is None:
            raise ConfigError(
                "dataset_size=None: give the number of training samples, "
                "after any filtering and packing."
            )
    elif config.max_steps <= 0:
        problem = "a stream has no length to count epochs by; give max_steps above 0"
        raise argument_error(config.args, "max_steps", problem)
    elif config.dataset_size == 0:
        raise ConfigError(
            "dataset_size=0: the Trainer refuses a stream that yields nothing; give it some data."
        )


def _validate_intervals(config: TrainerConfig) -> None:
    args = config.args
    copies_logging_steps = config.evaluation.strategy == "steps" and not args["eval_steps"]
    if copies_logging_steps and config.logging.interval <= 0:
        problem = "there is no logging_steps to copy; give eval_steps above 0"
        raise argument_error(args, "eval_steps", problem)
    if config.logging.strategy == "steps" and not config.logging.interval:
        problem = "the interval cannot be 0; use logging_strategy='no' to log nothing"
        raise argument_error(args, "logging_steps", problem)

    for trigger in config.triggers:
        if trigger.strategy != "steps":
            continue
        name = trigger.interval_argument
        if trigger.interval > 1 and trigger.interval % 1:
            count = round(trigger.interval)
            problem = f"an interval above 1 is a count; use {name}={count}, or a ratio below 1"
            raise argument_error(args, name, problem)
        if 0 < trigger.interval < 1:
            _require(config, VersionBehavior.RATIO_INTERVALS, name)


def _validate_best_model(config: TrainerConfig) -> None:
    args = config.args
    strategy = config.saving.strategy
    if strategy == "best":
        if not config.has_best_metric:
            problem = "it needs a metric; use metric_for_best_model='loss'"
            raise argument_error(args, "save_strategy", problem)
        return
    if not config.load_best_model_at_end:
        return

    if strategy != config.evaluation.strategy:
        fix = f"{args.spelling('eval_strategy')}={strategy!r}"
        if strategy == "no":
            fix = "load_best_model_at_end=False"
        problem = f"the save and evaluation strategies must match; use {fix}"
        raise argument_error(args, "load_best_model_at_end", problem)

    save_steps = config.saving.interval
    eval_steps = config.evaluation.interval
    if strategy == "steps" and not _is_multiple(save_steps, eval_steps):
        nearest = eval_steps
        if eval_steps >= 1:
            nearest *= max(1, round(save_steps / eval_steps))
        problem = f"load_best_model_at_end needs a multiple of eval_steps; use save_steps={nearest}"
        raise argument_error(args, "save_steps", problem)


def _is_multiple(save_steps: float, eval_steps: float) -> bool:
    if save_steps % eval_steps == 0:
        return True
    are_ratios = max(save_steps, eval_steps) < 1
    return are_ratios and (save_steps * _RATIO_SCALE) % (eval_steps * _RATIO_SCALE) == 0


def _validate_warmup(config: TrainerConfig) -> None:
    args = config.args
    release = config.release
    if args["warmup_steps"] % 1:
        fix = "give the ratio as warmup_ratio"
        _require(config, VersionBehavior.WARMUP_STEPS_RATIO, "warmup_steps", fix=fix)
    if args["warmup_steps"] == 1 and VersionBehavior.REFUSES_WARMUP_OF_ONE in release:
        problem = f"{release} refuses a warm-up of one step; use 0 or 2"
        raise argument_error(args, "warmup_steps", problem)
    ratio = args["warmup_ratio"] or 0
    if ratio > 1 and VersionBehavior.WARMUP_RATIO_WINS not in release:
        problem = "that is a share of the run; use at most 1, or warmup_steps"
        raise argument_error(args, "warmup_ratio", problem)


def _validate_optimizer(config: TrainerConfig) -> None:
    if not config.is_layerwise:
        return
    if config.accumulation > 1:
        problem = "a layer-wise optimizer cannot accumulate; use gradient_accumulation_steps=1"
        raise argument_error(config.args, "optim", problem)
    if config.world_size > 1:
        problem = "a layer-wise optimizer runs on one device only; use another optimizer"
        raise argument_error(config.args, "optim", problem)


def _validate_release(config: TrainerConfig) -> None:
    """Refuse what the release does not have yet."""
    if config.eval_on_start:
        _require(config, VersionBehavior.EVAL_ON_START, "eval_on_start")
    if config.args["lr_scheduler_kwargs"]:
        _require(config, VersionBehavior.SCHEDULER_KWARGS, "lr_scheduler_kwargs")
    if config.saving.strategy == "best":
        _require(config, VersionBehavior.SAVE_BEST, "save_strategy")

    kind = config.scheduler_type
    since = SCHEDULERS_SINCE.get(kind)
    if since and not config.release.is_at_least(since):
        raise NotModelled(f"lr_scheduler_type={kind!r}: before {since} it is absent or differs.")
    if config.needs_warmup and not config.warmup.value:
        fix = "give a warm-up"
        _require(config, VersionBehavior.DEFAULT_TIMESCALE, "lr_scheduler_type", fix=fix)

    if not config.sized and VersionBehavior.PREPARED_LOADER not in config.release:
        since = VersionBehavior.PREPARED_LOADER.since
        raise NotModelled(f"{config.release}: streams are not modelled before {since}.")


def _require(
    config: TrainerConfig, behavior: VersionBehavior, argument: str, *, fix: str = ""
) -> None:
    if behavior not in config.release:
        fix = fix or f"use {behavior.since} or later"
        problem = f"{behavior.description} came after {config.release}; {fix}"
        raise argument_error(config.args, argument, problem)
