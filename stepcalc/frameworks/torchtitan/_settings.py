"""One launch's settings: its replicas and its batch, and what torchtitan refuses."""

from __future__ import annotations

from typing import Any

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.kit import Arguments, Where
from stepcalc.frameworks.torchtitan._arguments import (
    CONTEXT,
    EXPERT,
    EXPERT_TENSOR,
    PIPELINE,
    PIPELINE_BATCH_SIZE,
    PIPELINE_BATCHES,
    REPEAT,
    REPLICATE,
    SEQUENCE_PARALLEL,
    SHARD,
    STEPS,
    TENSOR,
)
from stepcalc.frameworks.torchtitan._versions import NEWEST, Release
from stepcalc.model.data import Batch


@attrs.frozen(kw_only=True)
class Settings:
    """A config that torchtitan accepts.

    Attributes:
        args: Its keys, dotted and with their defaults.
        release: Whose keys they are.
        is_release_assumed: Whether the user named none.
        world_size: Every process, model-parallel ones too.
        dataset_size: The sequences in the data, if the user gave them.
        batch: What the keys and the processes make of one update.
    """

    args: Arguments
    release: Release
    is_release_assumed: bool
    world_size: int
    dataset_size: int | None
    batch: Batch

    @property
    def steps(self) -> int:
        return int(self.args[STEPS])

    @property
    def repeats_data(self) -> bool:
        return bool(self.args.get(REPEAT, True))

    @property
    def saves(self) -> bool:
        return bool(self.args[self.release.saves] and not self.checkpoint("load_only"))

    def scheduler(self, name: str) -> Any:
        return self.args[self.scheduler_key(name)]

    def scheduler_key(self, name: str) -> str:
        return f"{self.release.scheduler}.{name}"

    def checkpoint(self, name: str) -> Any:
        return self.args.get(self.checkpoint_key(name))

    def checkpoint_key(self, name: str) -> str:
        return f"{self.release.checkpoint}.{name}"

    def error(self, key: str, problem: str) -> ConfigError:
        return _key_error(self.args, key, problem)


def _key_error(args: Arguments, key: str, problem: str) -> ConfigError:
    return ConfigError(f"{Where('args', key, args[key])}: {problem}.")


def model_parallel_size(args: Arguments) -> int:
    """The processes that share one replica's batch."""
    return int(args[TENSOR] * args[PIPELINE] * args[CONTEXT])


def pipeline_batches(args: Arguments) -> int:
    """The micro-batches that a step draws at once. Without a pipeline the key is ignored."""
    return int(args.get(PIPELINE_BATCHES, 1)) if args[PIPELINE] > 1 else 1


def resolve_settings(
    args: Arguments,
    release: Release,
    *,
    is_release_assumed: bool,
    world_size: int,
    dataset_size: int | None,
) -> Settings:
    replicas = _count_replicas(args, world_size)
    _validate_parallelism(args, release, replicas)
    settings = Settings(
        args=args,
        release=release,
        is_release_assumed=is_release_assumed,
        world_size=world_size,
        dataset_size=dataset_size,
        batch=_build_batch(args, release, replicas),
    )
    _validate_data(settings)
    _validate_excluded_states(settings)
    return settings


def _count_replicas(args: Arguments, world_size: int) -> int:
    model_parallel = model_parallel_size(args)
    group = model_parallel * args[REPLICATE]
    if args[SHARD] != -1 and args[SHARD] * group != world_size:
        problem = (
            f"with the other degrees that makes {args[SHARD] * group:,} processes, and the launch "
            f"has {world_size:,}; give -1 to use them all"
        )
        raise _key_error(args, SHARD, problem)
    if world_size % group:
        raise ConfigError(
            f"world_size={world_size}: the replicate, tensor, pipeline and context degrees "
            f"multiply to {group:,}; give a multiple of that."
        )
    return world_size // model_parallel


def _validate_parallelism(args: Arguments, release: Release, replicas: int) -> None:
    shared = replicas // args[REPLICATE] * args[CONTEXT] * args[TENSOR]
    expert_tensor = args.get(EXPERT_TENSOR, 1)
    if args[EXPERT] > 1 and expert_tensor not in (1, args[TENSOR]):
        raise _key_error(args, EXPERT_TENSOR, f"give 1, or the same as {TENSOR}")
    if shared % (args[EXPERT] * expert_tensor):
        problem = f"experts are spread over the shard, context and tensor degrees, {shared:,} here"
        raise _key_error(args, EXPERT, f"{problem}; give a divisor of that, or more devices")

    micro = args[release.micro_batch]
    if args[PIPELINE] > 1 and micro % args.get(PIPELINE_BATCH_SIZE, 1):
        raise _key_error(args, PIPELINE_BATCH_SIZE, f"give a divisor of {release.micro_batch}")
    pieces = args[CONTEXT] * (args[TENSOR] if args.get(SEQUENCE_PARALLEL) else 1)
    if release.counts_tokens and micro % pieces:
        problem = f"sequence and context parallelism cut it in {pieces:,}; give a multiple of that"
        raise _key_error(args, release.micro_batch, problem)


def _build_batch(args: Arguments, release: Release, replicas: int) -> Batch:
    micro = args[release.micro_batch]
    smallest = micro * replicas * pipeline_batches(args)
    global_batch = args[release.global_batch]
    if global_batch == -1:
        global_batch = smallest
    if global_batch % smallest:
        problem = f"the replicas take {smallest:,} at a time; give a multiple of that"
        raise _key_error(args, release.global_batch, problem)

    length = args[release.sequence_length]
    sequences = micro
    if release.counts_tokens:
        if micro % length:  # its documents are packed with no regard to whole sequences
            length = micro
        sequences = micro // length
    return Batch(
        sequences,
        replicas=replicas,
        accumulation=global_batch // (micro * replicas),
        sequence_length=length,
    )


def _validate_data(settings: Settings) -> None:
    args = settings.args
    release = settings.release
    if release is NEWEST and settings.batch.replicas > 1:
        if not settings.repeats_data:
            problem = "the replicas could run out at different steps, so it is refused; give True"
            raise settings.error(REPEAT, problem)
        steps_key = f"{release.validation}.steps"
        if args[release.validates] and args[steps_key] == -1:
            problem = "a whole pass is refused on several replicas; give a number of batches"
            raise settings.error(steps_key, problem)

    has_whole_sequences = settings.batch.sequence_length == args[release.sequence_length]
    if settings.dataset_size and not settings.repeats_data and not has_whole_sequences:
        raise NotModelled(
            f"{release.micro_batch} is no multiple of {release.sequence_length}, so the sequences "
            "do not tell when the data runs out; make it one, or leave out the dataset's size."
        )


def _validate_excluded_states(settings: Settings) -> None:
    if settings.release is not NEWEST:
        return
    key = settings.checkpoint_key("exclude_from_loading")
    excluded = settings.args[key]
    if "model" in excluded:
        raise settings.error(key, "the model is always loaded; leave it out")
    if "optimizer" in excluded and "lr_scheduler" not in excluded:
        raise settings.error(key, "without the optimizer no scheduler loads; add 'lr_scheduler'")
