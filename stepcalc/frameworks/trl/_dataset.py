"""From the user's rows to those that the Trainer gets: the cap, the split, filters and packing."""

from __future__ import annotations

import attrs
import numpy as np

from stepcalc._config.unknown import validate_known
from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks._hf.raw_data import RawData, count_held_out
from stepcalc.frameworks._hf.rows import map_chunks
from stepcalc.frameworks.kit import Arguments, Where
from stepcalc.frameworks.transformers._arguments import argument_error
from stepcalc.frameworks.transformers._values import check_limit, to_plain
from stepcalc.frameworks.trl._arguments import NO_LIMIT, SKIP_PREPARATION, TrainerName
from stepcalc.frameworks.trl._packing import PACKERS, pack_cutting, pack_splitting
from stepcalc.frameworks.trl._versions import TrlBehavior, TrlRelease
from stepcalc.model.fields import check_int, one_of
from stepcalc.points import Array
from stepcalc.tables import pluralize

_STRATEGIES_SINCE = {"bfd_split": TrlBehavior.BFD_SPLIT, "bfd-requeue": TrlBehavior.BFD_REQUEUE}


@attrs.frozen(kw_only=True, repr=False)
class LongRows:
    """The rows that have more tokens than `max_length`.

    Attributes:
        max_length: That limit.
        count: How many they are.
        among: The rows that were measured.
        excess_tokens: The tokens that they have past the limit.
        all_tokens: The tokens of all the rows.
        longest: The tokens of the longest.
    """

    max_length: int
    count: int
    among: int
    excess_tokens: int
    all_tokens: int
    longest: int


@attrs.frozen(kw_only=True, repr=False)
class PreparedData:
    """The dataset as the Trainer gets it.

    Attributes:
        size: Its rows, or None for a stream that outlasts the run.
        stages: What was done to the raw rows, in words, for `explain()`.
        long_rows: Those that are cut or dropped for their length, if the lengths show any.
        is_estimate: Whether the size depends on a shuffle.
    """

    size: int | None
    stages: tuple[str, ...] = ()
    long_rows: LongRows | None = None
    is_estimate: bool = False

    def after(self, stage: str, size: int) -> PreparedData:
        """The data after one more stage, which leaves this many rows."""
        stages = (*self.stages, f"{stage}: {pluralize(size, 'row')}")
        return attrs.evolve(self, size=size, stages=stages)


def skips_preparation(args: Arguments) -> bool:
    return "dataset_kwargs" in args and args["dataset_kwargs"][SKIP_PREPARATION]


def is_packed(args: Arguments) -> bool:
    return bool(args.get("packing")) and not skips_preparation(args)


def prepare_data(
    given: RawData, trainer: TrainerName, args: Arguments, release: TrlRelease, *, sized: bool
) -> PreparedData:
    if trainer == "sft" and args["shuffle_dataset"]:
        release.require(TrlBehavior.SFT_SHUFFLES)
    if is_packed(args) and args["max_length"] == NO_LIMIT:
        raise ConfigError("args(max_length=None): packing needs a length; give max_length.")
    if given.rows is None:
        return PreparedData(size=given.samples)
    if is_packed(args) and given.lengths is None:
        problem = (
            "the count of packed rows depends on each row's tokens; "
            "give those as lengths=, or the packed count as samples="
        )
        raise argument_error(args, "packing", problem)

    data, lengths = _select_rows(given.rows, given.lengths, args)
    has_limit = args.get("max_length", NO_LIMIT) != NO_LIMIT
    if lengths is None or not len(lengths) or not has_limit or skips_preparation(args):
        return data
    if is_packed(args):
        return _pack(data, lengths, args, release, sized=sized)
    return _filter(data, lengths, trainer, args, release)


def _select_rows(
    rows: int, lengths: Array | None, args: Arguments
) -> tuple[PreparedData, Array | None]:
    """What a script does before it builds the trainer, and the lengths that are left."""
    data = PreparedData(size=rows)
    if args["max_train_samples"]:
        cap = check_limit(*_needed(args, "max_train_samples"))
        if 0 < cap < rows:
            rows = cap
            data = data.after(f"after max_train_samples={cap}", rows)
            lengths = None if lengths is None else lengths[:cap]

    test_size = args["test_split_size"]
    if test_size:
        rows -= count_held_out(rows, Where("args", "test_split_size", test_size), test_size)
        data = data.after(f"after test_split_size={test_size}", rows)
        if lengths is not None:  # the real split has no seed, so any order is as good
            lengths = _shuffled(lengths, seed=0)[:rows]
            data = attrs.evolve(data, is_estimate=True)
    return data, lengths


def _filter(
    data: PreparedData, lengths: Array, trainer: TrainerName, args: Arguments, release: TrlRelease
) -> PreparedData:
    """Drop the rows that their lengths alone rule out. A long prompt may rule out more."""
    max_length = check_int(*_needed(args, "max_length"))
    data = attrs.evolve(data, long_rows=_find_long_rows(lengths, max_length))
    if trainer == "reward" and data.long_rows:
        kept = len(lengths) - data.long_rows.count
        return data.after(f"without those over max_length={max_length}", kept)
    if trainer == "sft" and TrlBehavior.DROPS_UNTRAINABLE_ROWS in release and not lengths.all():
        return data.after("without the empty ones", int(np.count_nonzero(lengths)))
    return attrs.evolve(data, is_estimate=False)


def _pack(
    data: PreparedData, lengths: Array, args: Arguments, release: TrlRelease, *, sized: bool
) -> PreparedData:
    max_length = check_int(*_needed(args, "max_length"))
    strategy = one_of(*PACKERS)(*_needed(args, "packing_strategy"))
    if strategy in _STRATEGIES_SINCE:
        release.require(_STRATEGIES_SINCE[strategy])
    if TrlBehavior.BFD_SPLIT not in release and not lengths.all():
        raise NotModelled(f"{release} may fail to pack an empty row; remove those from the data.")
    packer = PACKERS[strategy]
    if packer is pack_cutting and TrlBehavior.BFD_SPLITS in release:
        packer = pack_splitting
    if packer is pack_cutting:
        data = attrs.evolve(data, long_rows=_find_long_rows(lengths, max_length))

    processes = None
    if sized and args["dataset_num_proc"]:
        processes = check_int(*_needed(args, "dataset_num_proc"))
    if args["shuffle_dataset"]:
        lengths = _shuffled(lengths, args["seed"])
    packed = [packer(chunk, max_length) for chunk in map_chunks(lengths, processes=processes)]

    if args["shuffle_dataset"] and len(packed) > 1:  # within a chunk the order does not matter
        data = attrs.evolve(data, is_estimate=True)
    stage = f"packed by {strategy} to {max_length:,} tokens, in {pluralize(len(packed), 'chunk')}"
    return data.after(stage, sum(packed))


def _needed(args: Arguments, name: str) -> tuple[object, Where]:
    """An argument that was read as a mere label, as a check takes it."""
    validate_known(name, args[name])
    return to_plain(args[name]), Where("args", name, args[name])


def _shuffled(lengths: Array, seed: object) -> Array:
    """The order that `Dataset.shuffle` draws today."""
    if not isinstance(seed, int) or seed < 0:
        seed = 0
    return lengths[np.random.default_rng(seed).permutation(len(lengths))]


def _find_long_rows(lengths: Array, max_length: int) -> LongRows | None:
    excess = lengths[lengths > max_length] - max_length
    if not len(excess):
        return None
    return LongRows(
        max_length=max_length,
        count=len(excess),
        among=len(lengths),
        excess_tokens=int(excess.sum()),
        all_tokens=int(lengths.sum()),
        longest=int(lengths.max()),
    )
