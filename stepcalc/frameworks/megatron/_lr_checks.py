"""The findings about a launch's learning rate. They are about the whole run, past any exit."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc.frameworks.kit import Fix, build_finding, checks
from stepcalc.frameworks.megatron._arguments import SCHEDULE
from stepcalc.frameworks.megatron._fixes import build_fix
from stepcalc.frameworks.megatron._loop import PretrainCall
from stepcalc.frameworks.megatron._scheduler import from_samples, warmup_flag
from stepcalc.frameworks.megatron._versions import VersionBehavior
from stepcalc.planning.findings import Finding

# How far a decay's length may be from the run's, as a factor either way.
_NOTE_FACTOR = 1.1
_WARNING_FACTOR = 2


def check_scheduler(call: PretrainCall) -> Iterator[Finding]:
    yield from _unused_flags(call)
    if call.scheduler.optimizer_lr is None or call.final_step == call.start_step:
        return
    counted = call.scheduler_count(call.final_step)
    if call.scheduler.warmup >= counted:
        yield from _long_warmup(call, counted)
    elif call.continued is None or call.loads_scheduler:  # or the resume's own finding says it
        yield from _decay_length(call, counted)


def _unused_flags(call: PretrainCall) -> Iterator[Finding]:
    args = call.settings.args
    unit = call.settings.unit
    causes = {}
    if args["max_steps"] and args["lr_decay_iters"] not in (None, args["max_steps"]):
        causes["lr_decay_iters"] = "max_steps replaces it"
    for name in ("lr_wsd_decay_iters", "lr_wsd_decay_samples"):
        if not args[name]:
            continue
        if call.scheduler.style != "WSD":
            causes[name] = f"lr_decay_style is {call.scheduler.style}, not WSD"
        elif not name.endswith(unit):
            causes[name] = f"a run of train_{unit} reads lr_wsd_decay_{unit}"
    for name, cause in causes.items():
        message = f"{name}={args[name]} has no effect: {cause}."
        fix = build_fix(call, {name: None}, otherwise=f"leave out {name}")
        yield build_finding("setting-overridden", message, fix)


def _long_warmup(call: PretrainCall, counted: int) -> Iterator[Finding]:
    settings = call.settings
    flag = f"lr_warmup_{settings.unit}"
    changes = {"lr_warmup_fraction": None, flag: from_samples(settings, counted // 10)}
    advice = f"shorten {warmup_flag(settings)}"
    fix = build_fix(call, changes, note="a tenth of the run", otherwise=advice)
    yield from checks.warmup_exceeds_run(int(call.scheduler.warmup), counted, fix, unit="samples")


def _decay_length(call: PretrainCall, counted: int) -> Iterator[Finding]:
    """`counted` is where the scheduler is at the run's end."""
    settings = call.settings
    scheduler = call.scheduler
    ends_early = scheduler.decay_end < counted
    # One batch of slack, so that a fix in whole iterations always clears it.
    slack = call.stages.at(call.final_step).size
    shorter, longer = sorted([scheduler.decay_end, counted])
    if scheduler.style == "constant" or longer - slack <= shorter * _NOTE_FACTOR:
        return
    is_intended = scheduler.style == "inverse-square-root" or settings.args["max_steps"]
    if is_intended and not ends_early:
        return

    if ends_early:
        step = call.first_step_counting(scheduler.decay_end)
        when = f"by step {step:,}" if step > call.start_step else "before this launch"
        message = (
            f"The decay is over {when}, and the learning rate stays at "
            f"{scheduler.optimizer_min_lr:g} up to step {call.final_step:,}."
        )
    else:
        message = (
            f"The run ends {counted / scheduler.decay_end:.1%} of the way through its schedule of "
            f"{scheduler.decay_end:,} samples, so the learning rate never gets down to min_lr."
        )

    if _is_sized_by_wrong_batch(call):
        message += (
            f" Under a batch schedule, {settings.release} takes each iteration of the lr_ flags as "
            f"{settings.samples_per_batch:,} samples."
        )
        fix = _use_sample_flags(call)
    else:
        flag = f"lr_decay_{settings.unit}"
        changes = {flag: from_samples(settings, counted), "max_steps": None}
        fix = build_fix(call, changes, otherwise=f"give a {flag} that ends with the run")
    serious = longer > shorter * _WARNING_FACTOR or _is_sized_by_wrong_batch(call)
    yield build_finding("schedule-length", message, fix, serious=serious)


def _is_sized_by_wrong_batch(call: PretrainCall) -> bool:
    """Whether the decay is meant to end with the run, but its iterations are converted wrongly."""
    settings = call.settings
    args = settings.args
    if VersionBehavior.ITERS_FOLLOW_SCHEDULE in settings.release:
        return False
    is_whole_run = args["lr_decay_iters"] in (None, args["train_iters"])
    return bool(args[SCHEDULE] and args["train_iters"] and is_whole_run)


def _use_sample_flags(call: PretrainCall) -> Fix:
    args = call.settings.args
    samples_after = call.settings.nominal_stages.samples_after
    total = samples_after(args["train_iters"])
    changes: dict[str, object] = {"train_samples": total}
    if args["lr_warmup_iters"]:
        changes["lr_warmup_samples"] = samples_after(args["lr_warmup_iters"])
    if args["lr_wsd_decay_iters"] is not None:
        decay_start = args["train_iters"] - args["lr_wsd_decay_iters"]
        changes["lr_wsd_decay_samples"] = total - samples_after(decay_start)
    for stem in ("train", "lr_warmup", "lr_decay", "lr_wsd_decay"):
        changes[f"{stem}_iters"] = None
    return build_fix(call, changes, otherwise="give the run and its schedule in the _samples flags")
