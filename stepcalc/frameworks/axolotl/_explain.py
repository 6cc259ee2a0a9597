"""An axolotl plan in words: what it adds to the table, the assumptions and `explain()`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks.axolotl._arguments import (
    BATCH,
    OWN_RATE_KEYS,
    RESUME_KEYS,
    plugin_package,
)
from stepcalc.frameworks.axolotl._ignored import HARMLESS_PLUGINS
from stepcalc.frameworks.axolotl._translation import (
    assumed_batch_size,
    packed_steps_per_epoch,
    per_epoch_ratio,
)
from stepcalc.frameworks.axolotl._validation import TESTED_VERSION, has_eval_data
from stepcalc.frameworks.kit import Arguments, Row
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.tables import join_truncated, pluralize

if TYPE_CHECKING:
    from stepcalc.frameworks.axolotl._launch import AxolotlLaunch

# explain() shows these keys even if they have their defaults.
_ALWAYS_SHOWN = (BATCH, ACCUMULATION, "num_epochs", "sequence_len", "lr_scheduler")

# What is taken on trust when a key is set.
_ASSUMED = {
    "early_stopping_patience": "early stopping does not end the run",
    "loss_watchdog_threshold": "the loss watchdog does not end the run",
    "dynamic_checkpoint": "nobody asks for a dynamic checkpoint",
    "trainer_cls": "the class in trainer_cls keeps axolotl's loader, loop and scheduler",
    "reward_model": "TRL's reward trainer drops no pair for its length",
}


def table_rows(launch: AxolotlLaunch) -> Iterator[Row]:
    if launch.raw.rows is not None and not launch.data.preparation.is_stream:
        yield "rows", _explain_rows(launch, launch.raw.rows)
    if launch.data.packing and launch.data.count is not None:
        yield "packing", _explain_packing(launch)


def _explain_rows(launch: AxolotlLaunch, rows: int) -> str:
    data = launch.data
    losses = {
        "too long": data.too_long,
        "too short": data.too_short,
        "in other shards": data.in_other_shards,
        "for evaluation": data.held_out,
    }
    left = rows - sum(losses.values())
    if left == rows:
        return f"{rows:,} to train on"
    terms = "".join(f" - {count:,} {fate}" for fate, count in losses.items() if count)
    return f"{rows:,}{terms} = {left:,} to train on"


def _explain_packing(launch: AxolotlLaunch) -> str:
    data = launch.data
    assert data.packing is not None and data.count is not None
    text = f"{pluralize(data.count, 'bin')} of {data.packing.capacity:,} tokens"
    if data.is_estimate:
        text = f"about {text}"
    return f"{text}, each counted as {pluralize(data.packing.sequences_per_bin, 'sample')}"


def input_rows(launch: AxolotlLaunch) -> Iterator[Row]:
    raw = launch.raw
    if launch.data.preparation.is_stream:
        yield "data", "a stream"
    elif raw.rows is not None:
        yield "data", f"{pluralize(raw.rows, 'row')} before filtering, splitting and packing"
    else:
        yield "data", f"{raw.samples:,} after filtering, splitting and packing"
    processes = f"{launch.world_size or 1:,} ({'given' if launch.world_size else 'default'})"
    if launch.devices != (launch.world_size or 1):
        processes += f", in {pluralize(launch.devices, 'data-parallel group')}"
    yield "processes", processes
    yield from launch.args.rows(*_ALWAYS_SHOWN)


def derivation_rows(launch: AxolotlLaunch, trainer_rows: Iterable[Row]) -> Iterator[Row]:
    """The Trainer's rows, with how axolotl arrives at the length and the intervals."""
    args = launch.args
    yield from table_rows(launch)
    for row in trainer_rows:
        if row[0] != "length":
            yield row
            continue
        if launch.estimate and not launch.data.preparation.is_stream:
            yield "estimate", _explain_estimate(launch)
        if launch.estimate > 0 and not args["max_steps"]:
            yield "length", f"{pluralize(launch.estimate, 'update')}, the estimate"
        else:
            yield row
        yield from _derived_settings(args, launch.estimate)


def _explain_estimate(launch: AxolotlLaunch) -> str:
    args = launch.args
    samples = launch.data.samples
    assert samples is not None
    batch = assumed_batch_size(args, launch.devices)
    epochs = f"{args['num_epochs']:,} epochs"
    if launch.data.packing:
        per_epoch = packed_steps_per_epoch(args, samples, launch.devices)
        text = f"{samples:,} / {batch:,}, rounded down to {per_epoch:,}, x {epochs}"
        if args["dataloader_drop_last"]:
            text += ", less a step an epoch for dataloader_drop_last"
    else:
        text = f"{samples:,} x {epochs} / {batch:,}, rounded up"
    if args["max_steps"] and not args["rl"]:
        text += ", at most max_steps"
    return f"{text}: {launch.estimate:,} steps"


def _derived_settings(args: Arguments, estimate: int) -> Iterator[Row]:
    if estimate and args["warmup_steps"] is None:
        rule = "3% of the estimate, at most 100"
        if args["warmup_ratio"] is not None:
            rule = f"{args['warmup_ratio']} x the estimate"
        yield "warmup_steps", f"{rule}, rounded down; 1 becomes 2"
    if estimate and args["logging_steps"] is None:
        yield "logging_steps", "0.5% of the estimate, rounded down and kept within 1 to 10"
    per_epoch_keys = {"save_steps": "saves_per_epoch"}
    if has_eval_data(args):
        per_epoch_keys["eval_steps"] = "evals_per_epoch"
    for interval, key in per_epoch_keys.items():
        if per_epoch_ratio(args, key):
            yield interval, f"1 / ({args[key]:,} x {args['num_epochs']:,} epochs) of the run"


def list_assumptions(launch: AxolotlLaunch, call: TrainCall) -> Iterator[str]:
    args = launch.args
    if launch.version is None:
        yield f"axolotl {TESTED_VERSION}, since no release was given; others may count differently"
    yield from _data_assumptions(launch)
    yield from (sentence for key, sentence in _ASSUMED.items() if args[key])

    own_rates = [key for key in OWN_RATE_KEYS if args[key]]
    if own_rates:
        yield f"the rates are those of the weights that {', '.join(own_rates)} leaves alone"
    unknown = [name for name in args["plugins"] if plugin_package(name) not in HARMLESS_PLUGINS]
    if unknown:
        yield f"the data, the loop and the scheduler are not changed by {join_truncated(unknown)}"
    for key in RESUME_KEYS:
        if args[key] and not call.is_resumed:
            yield f"the run starts afresh, in spite of {key}"


def _data_assumptions(launch: AxolotlLaunch) -> Iterator[str]:
    args = launch.args
    raw = launch.raw
    data = launch.data
    if data.preparation.is_stream:
        if raw.samples is None:
            yield "the stream outlasts the run, however many rows it has"
        return
    if raw.samples is not None:
        unit = "bins" if data.packing else "rows"
        yield f"{raw.samples:,} is the number of {unit} left after filtering and val_set_size"
        return

    if args["datasets"]:
        yield "the rows are counted once tokenised, after the split and shards of each dataset"
    length_filter = data.preparation.length_filter
    if length_filter and raw.lengths is None and length_filter.strategy != "truncate":
        yield f"no row is longer than sequence_len={length_filter.max_tokens}"
    if args["dataset_exact_deduplication"]:
        yield "no row is a duplicate"
    if data.packing:
        yield "every row has a token to train on"
    if data.is_estimate:
        yield (
            "the bins, and so all counts, are an estimate: axolotl packs in a random order, "
            "and may fill a few more or fewer"
        )
