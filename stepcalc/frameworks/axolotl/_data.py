"""From raw rows to the Trainer's samples: axolotl's filter, shard, split and packing."""

from __future__ import annotations

import attrs
import numpy as np

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks._hf.raw_data import RawData, count_held_out
from stepcalc.frameworks.axolotl._arguments import (
    BATCH,
    ONLINE_METHODS,
    PACKING_ATTENTION,
    PACKING_ATTENTION_SWITCHES,
)
from stepcalc.frameworks.axolotl._packing import Packing
from stepcalc.frameworks.axolotl._validation import is_stream
from stepcalc.frameworks.kit import Arguments, Where
from stepcalc.frameworks.transformers._arguments import argument_error
from stepcalc.points import Array
from stepcalc.tables import pluralize

_MIN_TOKENS = 2


@attrs.frozen(kw_only=True, repr=False)
class LengthFilter:
    """The tokens that a row may have, and whether a longer one is dropped, cut or an error."""

    min_tokens: int
    max_tokens: int
    strategy: str


@attrs.frozen(kw_only=True, repr=False)
class Preparation:
    """All the settings that decide how many samples the raw rows give.

    Attributes:
        length_filter: None if every row stays.
        shards: The parts that the rows are cut into.
        shard_index: The part that is kept.
        val_set_size: A share of the rows, or a count.
        packing: None if it is off.
        is_shuffled: Whether the rows are packed in a random order.
        is_stream: Whether the data has no length.
    """

    length_filter: LengthFilter | None
    shards: int
    shard_index: int
    val_set_size: float
    packing: Packing | None
    is_shuffled: bool
    is_stream: bool


@attrs.frozen(kw_only=True, repr=False)
class TrainingData:
    """What became of the raw rows.

    Attributes:
        preparation: The settings that did it.
        count: The rows to train on, or the bins under packing. None for an endless stream.
        too_short: The rows dropped for having too few tokens.
        too_long: The rows dropped for having too many.
        in_other_shards: The rows that another shard has.
        held_out: The rows set aside for evaluation.
        packed_rows: The rows in the bins, if that is known.
        eval_bins: The bins that the held-out rows fill, if that is known.
        is_estimate: Whether another shuffle may fill another number of bins.
    """

    preparation: Preparation
    count: int | None
    too_short: int = 0
    too_long: int = 0
    in_other_shards: int = 0
    held_out: int = 0
    packed_rows: int | None = None
    eval_bins: int | None = None
    is_estimate: bool = False

    @property
    def packing(self) -> Packing | None:
        return self.preparation.packing

    @property
    def samples(self) -> int | None:
        """The Trainer's samples. A bin that holds a whole micro-batch counts as that many."""
        if self.count is None or self.packing is None:
            return self.count
        return self.count * self.packing.sequences_per_bin


def resolve_preparation(args: Arguments) -> Preparation:
    is_sharded = args["dataset_shard_num"] and args["dataset_shard_idx"] is not None
    if is_sharded and args["dataset_shard_idx"] >= args["dataset_shard_num"]:
        problem = "shards count from 0; give an index below dataset_shard_num"
        raise argument_error(args, "dataset_shard_idx", problem)
    is_sharded = is_sharded and not args["rl"]
    packing = _resolve_packing(args)
    return Preparation(
        length_filter=_resolve_length_filter(args),
        shards=args["dataset_shard_num"] if is_sharded else 1,
        shard_index=args["dataset_shard_idx"] if is_sharded else 0,
        val_set_size=args["val_set_size"],
        packing=packing,
        is_shuffled=packing is not None and _is_shuffled(args),
        is_stream=is_stream(args),
    )


def _resolve_length_filter(args: Arguments) -> LengthFilter | None:
    keeps_all = args["skip_prepare_dataset"] or args["reward_model"] or is_stream(args)
    if keeps_all or args["rl"] in ONLINE_METHODS:
        return None
    return LengthFilter(
        min_tokens=0 if args["rl"] else args["min_sample_len"] or _MIN_TOKENS,
        max_tokens=args["sequence_len"],
        strategy=args["excess_length_strategy"],
    )


def _resolve_packing(args: Arguments) -> Packing | None:
    if not args["sample_packing"]:
        return None
    for key in ("skip_prepare_dataset", "reward_model"):
        if args[key]:
            raise NotModelled(
                f"{Where('args', key, True)}: that is not modelled beside sample_packing; "
                "leave one out."
            )
    return Packing(
        sequence_len=args["sequence_len"],
        sequences_per_bin=args[BATCH] if _joins_micro_batch(args) else 1,
        is_sequential=args["sample_packing_sequentially"],
        group_size=args["sample_packing_group_size"],
        max_rows=args["sample_packing_bin_size"],
    )


def _joins_micro_batch(args: Arguments) -> bool:
    """Whether a micro-batch is one long bin."""
    if is_stream(args):
        return True
    has_switch = any(args[switch] for switch in PACKING_ATTENTION_SWITCHES)
    attention_packs = has_switch or args["attn_implementation"] in PACKING_ATTENTION
    if args["multipack_real_batches"] is False and not attention_packs:
        raise NotModelled(
            f"{Where('args', 'multipack_real_batches', False)}: with this attention, axolotl "
            "estimates its steps from other bins than it trains on; leave it out."
        )
    return attention_packs and not args["multipack_real_batches"]


def _is_shuffled(args: Arguments) -> bool:
    if not args["curriculum_sampling"]:
        return True
    shuffles_merged = args["shuffle_merged_datasets"] or args["shuffle_before_merging_datasets"]
    return len(args["datasets"]) > 1 and bool(shuffles_merged)


def prepare(raw: RawData, preparation: Preparation) -> TrainingData:
    if raw.samples is not None or preparation.is_stream:
        return TrainingData(preparation=preparation, count=raw.samples)
    if preparation.packing and raw.lengths is None:
        raise ConfigError(
            "sample_packing=True: the steps depend on how the rows fill the bins; "
            "give lengths=, the tokens in each row."
        )
    if raw.rows is None:
        raise ConfigError(
            "dataset_size=None: give the number of rows, before any filtering and splitting."
        )

    data = TrainingData(preparation=preparation, count=None)
    lengths = raw.lengths
    if lengths is not None and preparation.length_filter:
        data, lengths = _filter_rows(data, lengths, preparation.length_filter)
    rows = raw.rows if lengths is None else len(lengths)

    shard = _shard_range(rows, preparation)
    size = preparation.val_set_size
    held_out = count_held_out(len(shard), Where("args", "val_set_size", size), size)
    data = attrs.evolve(
        data, count=len(shard) - held_out, in_other_shards=rows - len(shard), held_out=held_out
    )
    if preparation.packing is None or lengths is None:
        return data
    return _pack(data, preparation.packing, lengths, shard)


def _filter_rows(
    data: TrainingData, lengths: Array, length_filter: LengthFilter
) -> tuple[TrainingData, Array]:
    max_tokens = length_filter.max_tokens
    is_short = lengths < length_filter.min_tokens
    is_long = lengths > max_tokens
    if length_filter.strategy == "raise" and is_long.any():
        raise ConfigError(
            f"excess_length_strategy='raise': axolotl stops at a row of {lengths.max():,} tokens; "
            f"use sequence_len={lengths.max()}, or 'drop' or 'truncate'."
        )
    if length_filter.strategy == "truncate":
        is_long = np.zeros_like(is_long)

    kept = np.minimum(lengths[~is_short & ~is_long], max_tokens)
    if not len(kept):
        raise ConfigError(
            f"sequence_len={max_tokens}: none of {pluralize(len(lengths), 'row')} has "
            f"{length_filter.min_tokens:,} to {max_tokens:,} tokens, so axolotl drops them all; "
            "raise it, or check the lengths."
        )
    too_short = int((is_short & ~is_long).sum())
    return attrs.evolve(data, too_short=too_short, too_long=int(is_long.sum())), kept


def _shard_range(rows: int, preparation: Preparation) -> range:
    """The rows of the shard that is kept. The first shards have one more."""
    index = preparation.shard_index
    shard_rows, longer_shards = divmod(rows, preparation.shards)
    start = index * shard_rows + min(index, longer_shards)
    return range(start, start + shard_rows + (1 if index < longer_shards else 0))


def _pack(data: TrainingData, packing: Packing, lengths: Array, shard: range) -> TrainingData:
    is_estimate = data.preparation.is_shuffled and bool(lengths.min() < lengths.max())
    if is_estimate:  # any one shuffle stands for those that axolotl will draw
        lengths = np.random.RandomState(0).permutation(lengths)
    split = shard.stop - data.held_out
    eval_bins = None
    if data.held_out and not is_estimate:
        eval_bins = packing.count_bins(lengths[split : shard.stop])
    return attrs.evolve(
        data,
        count=packing.count_bins(lengths[shard.start : split]),
        packed_rows=data.count,
        eval_bins=eval_bins,
        is_estimate=is_estimate,
    )
