"""The findings that are axolotl's own. The Trainer's follow them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks.axolotl._arguments import BATCH, SCHEDULE_OPTIONS
from stepcalc.frameworks.axolotl._schedulers import schedule_keys_read
from stepcalc.frameworks.axolotl._translation import loads_best_model, per_epoch_ratio
from stepcalc.frameworks.axolotl._validation import has_eval_data
from stepcalc.frameworks.kit import Arguments, Fix, build_finding, checks
from stepcalc.frameworks.transformers._arguments import OPTIONS as TRAINER_OPTIONS
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.planning.findings import Finding
from stepcalc.tables import pluralize

if TYPE_CHECKING:
    from stepcalc.frameworks.axolotl._launch import AxolotlLaunch

_EVAL_KEYS = ("evals_per_epoch", "eval_steps", "eval_strategy")
_SUPERVISED_KEYS = (
    "dataloader_drop_last", "group_by_length", "curriculum_sampling", "dataset_shard_num",
    "streaming",
)  # fmt: skip


def check_launch(launch: AxolotlLaunch, call: TrainCall) -> Iterator[Finding]:
    args = launch.args
    yield from _check_unread_keys(launch)
    yield from _check_data(launch)
    if _batch_size_misleads(args):
        yield _batch_size_finding(launch, call)
    else:
        yield from _check_length(launch, call)
    if not call.is_resumed:  # by then, the warm-up may be over and the intervals are the saved ones
        yield from _check_warmup(launch, call)
        yield from _check_saves_per_epoch(args, call)
    yield from _check_evaluation(args, call)
    yield from _check_ignored_settings(args)


def _ignored(
    args: Arguments, keys: Sequence[str], reason: str, other_way: str = ""
) -> Iterator[Finding]:
    """Warn of those of these keys that are set in vain."""
    in_vain = [key for key in keys if key in args.given and args[key] and args[key] != "no"]
    if in_vain:
        settings = " and ".join(f"{args.spelling(key)}={args[key]!r}" for key in in_vain)
        message = f"axolotl ignores {settings}, {reason}."
        yield build_finding("setting-overridden", message, Fix(dict.fromkeys(in_vain), other_way))


def _check_unread_keys(launch: AxolotlLaunch) -> Iterator[Finding]:
    args = launch.args
    trainer_keys = [key for key in args.ignored if key in TRAINER_OPTIONS]
    if trainer_keys:
        message = f"axolotl ignores {', '.join(trainer_keys)}, which only the Trainer itself takes."
        yield build_finding("setting-overridden", message, Fix(dict.fromkeys(trainer_keys)))
    unread = [key for key in args.unread if key not in TRAINER_OPTIONS]
    yield from checks.unread_settings(unread)

    processes = launch.world_size or 1
    if args["world_size"] != processes:
        reason = f"since the launcher decides that, and the plan has {processes:,}"
        yield from _ignored(args, ["world_size"], reason)


def _check_data(launch: AxolotlLaunch) -> Iterator[Finding]:
    raw = launch.raw
    data = launch.data
    if raw.samples is not None and data.packing:
        message = (
            f"Under sample_packing, the {raw.samples:,} samples are taken for bins of "
            f"{data.packing.capacity:,} tokens. If they are rows, the run is far shorter."
        )
        fix = Fix(
            note="give the tokens in each row as lengths=, in place of samples=",
            cli_note="give the tokens in each row with --lengths, in place of --samples",
        )
        yield build_finding("unchecked", message, fix, serious=False)

    length_filter = data.preparation.length_filter
    if raw.rows is None or length_filter is None:
        return
    truncate = {"excess_length_strategy": "truncate"}
    limit = f"sequence_len={length_filter.max_tokens}"
    if raw.lengths is None and length_filter.strategy == "drop":
        message = f"axolotl drops any row that is longer than {limit}; the plan has none."
        fix = Fix(
            truncate,
            note="or give lengths= to count such rows",
            cli_note="or give --lengths to count such rows",
        )
        yield build_finding("dropped-samples", message, fix, serious=False)
    fix = Fix(truncate, "or a larger sequence_len")
    yield from checks.dropped_samples(data.too_long, raw.rows, fix, cause=limit)

    minimum = length_filter.min_tokens
    is_own_minimum = "min_sample_len" in launch.args.given
    yield from checks.dropped_samples(
        data.too_short,
        raw.rows,
        Fix(note=f"check why those rows have under {pluralize(minimum, 'token')}"),
        cause=f"min_sample_len={minimum}",
        intended=is_own_minimum,
    )


def _batch_size_misleads(args: Arguments) -> bool:
    return args["batch_size"] not in (None, args[BATCH])


def _batch_size_finding(launch: AxolotlLaunch, call: TrainCall) -> Finding:
    args = launch.args
    message = (
        f"batch_size={args['batch_size']} sets no accumulation: an update has "
        f"{pluralize(args[BATCH], 'sample')} on each device."
    )
    if call.config.sized and call.updates_made and not args["max_steps"]:
        message += (
            " axolotl still counts its steps by it, so the run ends at epoch "
            f"{call.state_epoch(call.end):,.2f} of {args['num_epochs']:,}."
        )
    accumulation = max(1, round(args["batch_size"] / args[BATCH]))
    fix = Fix({ACCUMULATION: accumulation, "batch_size": None})
    return build_finding("setting-overridden", message, fix)


def _check_length(launch: AxolotlLaunch, call: TrainCall) -> Iterator[Finding]:
    args = launch.args
    if not call.config.sized or not call.loader.batches:
        return
    epochs = args["num_epochs"]
    steps = call.totals.steps
    per_epoch = call.totals.updates_per_epoch
    wanted = epochs * per_epoch
    if call.config.max_steps <= 0 or abs(wanted - steps) < 1:
        return

    length = (
        f"at {pluralize(per_epoch, 'update')} an epoch, that is {steps / per_epoch:,.2f} epochs"
    )
    whole_epochs = Fix({"max_steps": math.ceil(wanted)})
    if not args["max_steps"]:
        message = (
            f"axolotl stops at its own estimate of {pluralize(steps, 'step')} for "
            f"num_epochs={epochs}: {length}."
        )
        is_far_off = checks.is_noticeable(math.ceil(abs(wanted - steps)), math.ceil(wanted))
        yield build_finding("limit-overridden", message, whole_epochs, serious=is_far_off)
    elif "num_epochs" in args.given and wanted:
        message = f"max_steps={steps} overrides num_epochs={epochs}: {length}."
        fix = Fix(whole_epochs.changes, "or leave out num_epochs")
        yield build_finding("limit-overridden", message, fix)


def _check_warmup(launch: AxolotlLaunch, call: TrainCall) -> Iterator[Finding]:
    args = launch.args
    ratio = args["warmup_ratio"]
    if args["warmup_steps"] == 1:
        message = "axolotl turns warmup_steps=1 into 2."
        yield build_finding("setting-overridden", message, Fix({"warmup_steps": 2}), serious=False)
    if ratio and args["warmup_steps"] == 0:
        message = f"warmup_ratio={ratio} is ignored: warmup_steps=0 wins."
        yield build_finding("setting-overridden", message, Fix({"warmup_steps": None}))
    if not ratio or args["warmup_steps"] is not None or not launch.estimate:
        return

    warmup = call.scheduler.warmup
    total = call.totals.steps
    meant = max(2, int(ratio * total))
    if warmup and (total == launch.estimate or warmup >= meant):
        return
    message = (
        f"warmup_ratio={ratio} gives {pluralize(warmup, 'step')} of warm-up in a run of {total:,}: "
        f"axolotl applies it to its own estimate of {launch.estimate:,} steps, and rounds down."
    )
    yield build_finding("setting-overridden", message, Fix({"warmup_steps": meant}))


def _check_saves_per_epoch(args: Arguments, call: TrainCall) -> Iterator[Finding]:
    saves = args["saves_per_epoch"]
    if not saves:
        return
    if not per_epoch_ratio(args, "saves_per_epoch"):
        if call.config.saving.strategy != "epoch":
            yield from _ignored(args, ["saves_per_epoch"], "since it comes to one save or less")
        return
    if args["save_strategy"] not in (None, "steps"):
        message = f"save_strategy={args['save_strategy']!r} is ignored: saves_per_epoch wins."
        yield build_finding("setting-overridden", message, Fix({"save_strategy": None}))

    interval = call.intervals["checkpoint"]
    per_epoch = call.totals.updates_per_epoch
    if saves == 1 and call.config.sized and interval != per_epoch:
        message = (
            f"saves_per_epoch=1 saves every {pluralize(interval, 'update')}, but an epoch has "
            f"{per_epoch:,}, so the saves miss the epochs' ends."
        )
        fix = Fix({"save_strategy": "epoch"})
        yield build_finding("uneven-cadence", message, fix, serious=False)


def _check_evaluation(args: Arguments, call: TrainCall) -> Iterator[Finding]:
    if not has_eval_data(args):
        reason = "since it has no data to evaluate"
        yield from _ignored(args, _EVAL_KEYS, reason, "or give val_set_size or test_datasets")
        return
    evals = args["evals_per_epoch"]
    if evals and not per_epoch_ratio(args, "evals_per_epoch"):
        cause = f"evals_per_epoch={evals} x num_epochs={args['num_epochs']} is not above 1"
        fix = Fix({"eval_strategy": "epoch"})
        if args["eval_strategy"]:
            message = f"{cause}, so axolotl ignores it and evaluates at every log."
            yield build_finding("setting-overridden", message, fix)
        else:
            message = f"{cause}, so axolotl ignores it and never evaluates."
            yield build_finding("never-fires", message, fix)


def _check_ignored_settings(args: Arguments) -> Iterator[Finding]:
    read = ("learning_rate", "lr_scheduler", *schedule_keys_read(args))
    unused = [key for key in SCHEDULE_OPTIONS if key not in read]
    yield from _ignored(args, unused, "which the schedule in use does not read")
    if args["rl"]:
        yield from _ignored(args, _SUPERVISED_KEYS, f"under rl={args['rl']!r}")
    if not loads_best_model(args):
        reason = "which needs a supervised run that saves at a multiple of its eval steps"
        yield from _ignored(args, ["load_best_model_at_end"], reason)
