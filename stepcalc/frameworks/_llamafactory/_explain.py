"""A LLaMA-Factory plan in words: what it adds to the table, the assumptions and `explain()`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs

from stepcalc.frameworks._llamafactory._arguments import SPEC, packs
from stepcalc.frameworks._llamafactory._data import block_size
from stepcalc.frameworks.kit import Row
from stepcalc.frameworks.transformers._explain import input_rows as trainer_input_rows
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.tables import pluralize

if TYPE_CHECKING:
    from stepcalc.frameworks._llamafactory._launch import LlamaFactoryLaunch


def data_rows(launch: LlamaFactoryLaunch) -> Iterator[Row]:
    data = launch.data
    if data.loaded is None:
        return
    text = f"{data.loaded:,}"
    if any(launch.num_samples):
        text += " from dataset_info.json"
    losses = {"over max_samples": data.over_cap, "for evaluation": data.held_out}
    if any(losses.values()):
        text += "".join(f" - {count:,} {fate}" for fate, count in losses.items() if count)
        text += f" = {data.loaded - sum(losses.values()):,}"
    yield "rows", f"{text} to train on"
    if packs(launch.own) and data.samples is not None:
        yield "packing", f"{pluralize(data.samples, 'sample')} of {block_size(launch.own):,} tokens"


def input_rows(launch: LlamaFactoryLaunch, call: TrainCall) -> Iterator[Row]:
    """The Trainer's, which must not list LLaMA-Factory's keys as ignored, and then those."""
    args = call.config.args
    ignored = [key for key in args.ignored if key not in SPEC.options]
    config = attrs.evolve(call.config, args=attrs.evolve(args, ignored=ignored))
    yield from trainer_input_rows(config)
    yield from launch.own.rows("stage")


def list_assumptions(launch: LlamaFactoryLaunch) -> Iterator[str]:
    own = launch.own
    if not own["do_train"]:
        yield "do_train is set elsewhere, since LLaMA-Factory trains nothing without it"
    if own["loraplus_lr_ratio"]:
        yield "the rates are those of the weights that loraplus_lr_ratio leaves alone"
    if launch.data.loaded is not None:
        yield from _row_assumptions(launch)


def _row_assumptions(launch: LlamaFactoryLaunch) -> Iterator[str]:
    own = launch.own
    yield "LLaMA-Factory drops no row as malformed"
    if not launch.num_samples:
        yield "dataset_info.json, which was not found, sets no num_samples"
    if own["tokenized_path"]:
        yield "tokenized_path holds nothing yet, or what these rows and settings give"
    if packs(own) and own["stage"] == "pt":
        yield "each length is a text's own, without the end token that LLaMA-Factory adds"
    elif packs(own):
        yield "each length includes the template's tokens"
