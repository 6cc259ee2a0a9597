"""Where a DeepSpeed config contradicts the Trainer's arguments, or silently wins over them."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc.errors import ConfigError
from stepcalc.frameworks.deepspeed._arguments import (
    ACCUMULATION,
    AUTO,
    GLOBAL_BATCH,
    MICRO_BATCH,
    optimizer_lr,
)
from stepcalc.frameworks.deepspeed._schedulers import PEAK_PARAMETERS, Scheduler
from stepcalc.frameworks.kit import Arguments, Fix, Where, build_finding, checks
from stepcalc.frameworks.transformers._deepspeed import EngineScheduler, auto_values
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._settings import TrainerConfig
from stepcalc.planning.findings import Finding
from stepcalc.tables import pluralize

# The Trainer's scheduler that is nearest to each of DeepSpeed's.
_COUNTERPARTS = {
    "WarmupLR": "constant_with_warmup",
    "WarmupDecayLR": "linear",
    "WarmupCosineLR": "cosine",
}
_REMOVE_SCHEDULER = "remove the scheduler from DeepSpeed's config"


def validate_deepspeed(call: TrainCall) -> None:
    """Refuse a number in the config that the Trainer's arguments contradict, as the Trainer does.

    Only for a first launch: a resume with other arguments is taken to update the config too.
    """
    ds_config = call.config.ds_config
    if ds_config is None:
        return
    for key, (given, expected) in _must_match(call, ds_config).items():
        if given not in (None, AUTO, expected):
            raise ConfigError(
                f"{Where('deepspeed', key, given)}: the other arguments and the devices "
                f"come to {expected:,}, and the Trainer refuses a mismatch; use 'auto'."
            )
    accumulation = call.config.accumulation
    has_both_sizes = ds_config[GLOBAL_BATCH] is not None and ds_config[MICRO_BATCH] is not None
    if has_both_sizes and ds_config[ACCUMULATION] is None and accumulation > 1:
        raise ConfigError(
            f"deepspeed: it has no {ACCUMULATION}, which Accelerate then sets to 1, and DeepSpeed "
            f"refuses that beside a {GLOBAL_BATCH} of {accumulation:,} batches; add it as 'auto'."
        )


def _must_match(call: TrainCall, ds_config: Arguments) -> dict[str, tuple[object, object]]:
    """By dotted key, what the config has and what the Trainer expects."""
    config = call.config
    learning_rate = config.args["learning_rate"]
    pairs: dict[str, tuple[object, object]] = {
        MICRO_BATCH: (ds_config[MICRO_BATCH], config.batch_size),
        ACCUMULATION: (ds_config[ACCUMULATION], config.accumulation),
        GLOBAL_BATCH: (ds_config[GLOBAL_BATCH], call.global_batch_size),
        "optimizer.params.lr": (optimizer_lr(ds_config), learning_rate),
    }
    if ds_config["scheduler"] is None:
        return pairs

    total = call.totals.steps
    warmup = config.warmup.steps(total)
    expected = auto_values(learning_rate=learning_rate, warmup=warmup, total=total)
    del expected["warmup_min_lr"]  # the Trainer has no argument for it
    given = ds_config["scheduler"]["params"]
    if given.get("warmup_num_steps") == warmup and not config.release.is_at_least("5.27"):
        expected["warmup_num_steps"] = warmup  # older releases filled in a 0 as it was
    for key, value in expected.items():
        pairs[f"scheduler.params.{key}"] = (given.get(key), value)
    return pairs


def check_deepspeed_config(call: TrainCall) -> Iterator[Finding]:
    config = call.config
    if config.ds_config is None:
        return
    yield from checks.unread_settings([f"deepspeed.{key}" for key in config.ds_config.unread])
    scheduler = call.scheduler
    if not isinstance(scheduler, EngineScheduler):
        yield from _check_lr(config, config.learning_rate, "optimizer.params.lr")
        return

    engine = scheduler.engine
    yield from _check_replaced_scheduler(config, engine)
    if scheduler.peak_lr == engine.optimizer_lr and engine.kind != "WarmupDecayLR":
        yield from _check_lr(config, scheduler.peak_lr, "optimizer.params.lr")
    else:
        yield from _check_lr(
            config, scheduler.peak_lr, f"scheduler.params.{PEAK_PARAMETERS[engine.kind]}"
        )
    yield from _check_ignored_warmup(call, engine)


def _check_lr(config: TrainerConfig, used: float, key: str) -> Iterator[Finding]:
    asked = config.args["learning_rate"]
    if used == asked:
        return
    message = f"learning_rate={asked} is ignored: DeepSpeed uses {used}, for its {key}."
    takes_auto = key.endswith((".lr", ".warmup_max_lr"))
    value = repr(AUTO) if takes_auto else asked
    fix = Fix(note=f"in DeepSpeed's config, set {key} to {value}")
    serious = takes_auto or "learning_rate" in config.args.given
    yield build_finding("setting-overridden", message, fix, serious=serious)


def _check_replaced_scheduler(config: TrainerConfig, engine: Scheduler) -> Iterator[Finding]:
    if not {"lr_scheduler_type", "lr_scheduler_kwargs"}.intersection(config.args.given):
        return
    asked = config.scheduler_type
    message = f"lr_scheduler_type={asked!r} is ignored: DeepSpeed's {engine.kind} replaces it"
    is_alike = _COUNTERPARTS.get(engine.kind) == asked and not config.scheduler_kwargs
    if is_alike:
        message += ", and differs a little in its warm-up"
    elif engine.kind == "WarmupLR":
        message += ", and never decays"
    fix = Fix(note=f"{_REMOVE_SCHEDULER}, or leave out lr_scheduler_type")
    yield build_finding("setting-overridden", f"{message}.", fix, serious=not is_alike)


def _check_ignored_warmup(call: TrainCall, engine: Scheduler) -> Iterator[Finding]:
    if "warmup_num_steps" in engine.given:  # it is the Trainer's own
        return
    warmup = call.config.warmup
    fix = Fix(note=_REMOVE_SCHEDULER)
    if engine.warmup:
        fix = Fix(note="in DeepSpeed's config, set scheduler.params.warmup_num_steps to 'auto'")
    if warmup.value and warmup.steps(call.totals.steps) != engine.warmup:
        instead = "has a schedule of its own"
        if engine.warmup:
            instead = f"warms up for its default of {pluralize(engine.warmup, 'step')}"
        message = (
            f"{warmup.argument}={warmup.value} is ignored: DeepSpeed's {engine.kind} {instead}."
        )
        yield build_finding("setting-overridden", message, fix)
    yield from checks.warmup_exceeds_run(engine.warmup, call.last_step, fix)
