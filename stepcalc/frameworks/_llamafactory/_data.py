"""From raw rows to the Trainer's samples: LLaMA-Factory's resampling, cap, split and packing."""

from __future__ import annotations

import bisect

import attrs
import numpy as np

from stepcalc.errors import ConfigError
from stepcalc.frameworks._hf.raw_data import RawData, count_held_out
from stepcalc.frameworks._hf.rows import map_chunks
from stepcalc.frameworks._llamafactory._arguments import asks_for_packing, packs
from stepcalc.frameworks.kit import Arguments, Where
from stepcalc.points import Array
from stepcalc.tables import pluralize

_GIVE_SAMPLES = "give --samples, the count that reaches the Trainer"


@attrs.frozen(kw_only=True, repr=False)
class TrainingData:
    """What became of the raw rows.

    Attributes:
        samples: What the Trainer gets. None for a stream that outlasts the run.
        loaded: The rows after dataset_info.json's num_samples, if they are known.
        over_cap: Those of them that max_samples leaves out.
        held_out: Those set aside for evaluation.
        packed_tokens: The tokens of the rows that are packed.
        lost_tokens: Those of them that fill no block.
    """

    samples: int | None
    loaded: int | None = None
    over_cap: int = 0
    held_out: int = 0
    packed_tokens: int = 0
    lost_tokens: int = 0


def block_size(args: Arguments) -> int:
    """The tokens in a packed row. Only packing that is asked for keeps one token in reserve."""
    cutoff: int = args["cutoff_len"]
    return cutoff - 1 if asks_for_packing(args) else cutoff


def prepare(
    raw: RawData, args: Arguments, *, num_samples: tuple[int | None, ...], seed: object
) -> TrainingData:
    """`num_samples` has, for each dataset, the size that dataset_info.json resamples it to."""
    if raw.rows is None:
        return TrainingData(samples=raw.samples)
    loaded, kept = _load_rows(raw.rows, args, num_samples)
    size = args["val_size"]
    held_out = count_held_out(kept, Where("args", "val_size", size), size)
    data = TrainingData(
        samples=kept - held_out, loaded=loaded, over_cap=loaded - kept, held_out=held_out
    )
    if raw.lengths is None or not packs(args):
        return data

    if any(num_samples):
        raise ConfigError(
            "dataset_info.json's num_samples draws the rows at random, so their lengths do not "
            f"tell how they pack; {_GIVE_SAMPLES}."
        )
    lengths = raw.lengths[:kept]
    if held_out:
        lengths = lengths[_split_order(kept, seed)]
        _validate_eval_block(lengths[:held_out], args)
    return _pack(data, lengths[held_out:], args)


def _load_rows(rows: int, args: Arguments, num_samples: tuple[int | None, ...]) -> tuple[int, int]:
    """The rows of all datasets before max_samples, and after."""
    datasets = pluralize(len(args["dataset"]), "dataset")
    is_mixture = len(args["dataset"]) > 1
    if is_mixture and args["mix_strategy"] != "concat":
        raise ConfigError(
            f"mix_strategy={args['mix_strategy']!r}: the rows that come of it depend on the size "
            f"of each of the {datasets}; {_GIVE_SAMPLES}."
        )
    sizes = [size for size in num_samples if size]
    cap = args["max_samples"]
    if sizes and len(sizes) < len(num_samples):
        raise ConfigError(
            f"dataset_info.json resamples only some of the {datasets}, and their rows together "
            f"do not tell the size of each; {_GIVE_SAMPLES}."
        )
    if is_mixture and not sizes and cap and rows > cap:
        raise ConfigError(
            f"max_samples={cap}: it caps each of the {datasets}, and their rows together do not "
            f"tell the size of each; {_GIVE_SAMPLES}, or --set max_samples=null."
        )
    sizes = sizes or [rows]
    return sum(sizes), sum(min(size, cap or size) for size in sizes)


def _split_order(rows: int, seed: object) -> Array:
    """The shuffle of `train_test_split`, whose first rows are held out."""
    if not isinstance(seed, int) or seed < 0:
        raise ConfigError(
            f"{Where('args', 'seed', seed)}: it decides which rows are packed together; "
            "give a whole number of 0 or more."
        )
    return np.random.default_rng(seed).permutation(rows)


def _chunks(lengths: Array, args: Arguments) -> list[Array]:
    processes = args["preprocessing_num_workers"]
    return list(
        map_chunks(lengths, processes=processes, chunk_rows=args["preprocessing_batch_size"])
    )


def _pack(data: TrainingData, lengths: Array, args: Arguments) -> TrainingData:
    size = block_size(args)
    if args["stage"] == "sft":
        chunks = _chunks(np.minimum(lengths, size), args)
        samples = sum(_count_knapsacks(chunk.tolist(), size) for chunk in chunks)
        return attrs.evolve(data, samples=samples)

    blocks = _count_blocks(lengths, args)
    if not blocks:
        raise ConfigError(
            f"cutoff_len={args['cutoff_len']}: no chunk of the texts fills a block, so "
            "LLaMA-Factory stops; use a smaller one, or fewer preprocessing_num_workers."
        )
    tokens = int(lengths.sum()) + len(lengths)
    return attrs.evolve(
        data, samples=blocks, packed_tokens=tokens, lost_tokens=tokens - blocks * size
    )


def _count_blocks(lengths: Array, args: Arguments) -> int:
    """Pre-training joins a chunk's texts, each with an end token, and keeps the full blocks."""
    size = block_size(args)
    return sum((int(chunk.sum()) + len(chunk)) // size for chunk in _chunks(lengths, args))


def _validate_eval_block(lengths: Array, args: Arguments) -> None:
    if args["stage"] == "pt" and not _count_blocks(lengths, args):
        raise ConfigError(
            f"val_size={args['val_size']}: its {pluralize(len(lengths), 'text')} fill no block of "
            f"{block_size(args):,} tokens, so LLaMA-Factory stops; use a larger split."
        )


def _count_knapsacks(lengths: list[int], capacity: int) -> int:
    """Each packed row takes the longest row left that fits, again and again."""
    left = sorted(lengths)
    knapsacks = 0
    while left:
        knapsacks += 1
        room = capacity
        while fitting := bisect.bisect(left, room):
            room -= left.pop(fitting - 1)
    return knapsacks
