"""The engine that `deepspeed.initialize` builds from a ds_config: its batch and its scheduler."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import attrs

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks._version_numbers import parse_numbers
from stepcalc.frameworks.deepspeed._arguments import (
    ACCUMULATION,
    AUTO,
    GLOBAL_BATCH,
    MICRO_BATCH,
    optimizer_lr,
)
from stepcalc.frameworks.deepspeed._schedulers import Scheduler
from stepcalc.frameworks.kit import Arguments, Loader, Where, make_loader
from stepcalc.model.data import Batch
from stepcalc.planning.rates import Segment
from stepcalc.points import ceil_div
from stepcalc.tables import pluralize

# The two releases that were run. Their schedulers differ in a few corners.
OLDEST = (0, 15, 4)
NEWEST = (0, 20, 3)


def version_text(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))


def parse_version(version: object) -> tuple[int, ...]:
    """Without a third number, a version is the tested release of its series if there is one."""
    numbers = parse_numbers(version)
    if not numbers:
        raise ConfigError(
            f"the release {short_repr(version)} is not a version; "
            f"give text such as {version_text(NEWEST)!r}."
        )
    for tested in (OLDEST, NEWEST):
        if numbers == tested[:2]:
            return tested
    if numbers < OLDEST:
        raise NotModelled(
            f"DeepSpeed {version}: the rules of releases before {version_text(OLDEST)} "
            "are not modelled."
        )
    return numbers


@attrs.frozen(kw_only=True, repr=False)
class Engine:
    """One launch.

    Attributes:
        args: The ds_config.
        batch: The batch triple, with the missing parts worked out.
        loader: One pass of the engine's data loader.
        epochs: The passes that the loop makes.
        version: The release, or None if the user gave none.
    """

    args: Arguments
    batch: Batch
    loader: Loader
    epochs: int
    version: tuple[int, ...] | None

    @property
    def updates(self) -> int:
        return self.loader.batches * self.epochs // self.batch.accumulation

    @property
    def optimizer_lr(self) -> float | None:
        lr = optimizer_lr(self.args)
        return lr if isinstance(lr, float) else None

    @property
    def scheduler(self) -> Scheduler | None:
        section = self.args["scheduler"]
        if section is None:
            return None
        return Scheduler(
            kind=section["type"],
            given=section["params"],
            optimizer_lr=self.optimizer_lr,
            old_rules=self.version == OLDEST,
        )

    @property
    def peak_lr(self) -> float | None:
        return self.optimizer_lr if self.scheduler is None else self.scheduler.peak_lr

    @property
    def lr_curve(self) -> list[Segment] | None:
        """The learning rate over the updates that are done, or None if the config does not say."""
        if self.peak_lr is None:
            return None
        if self.scheduler is None:
            return [Segment(0, self.peak_lr)]
        segments = self.scheduler.segments(self.peak_lr)
        return [segment for segment in segments if segment.begin <= self.updates]


def build_engine(
    args: Arguments,
    *,
    dataset_size: int,
    epochs: int,
    world_size: int,
    version: tuple[int, ...] | None,
) -> Engine:
    validate_no_auto(args)
    batch = _resolve_batch(args, world_size)
    loader = make_loader(
        dataset_size,
        batch.micro * world_size,
        drop_last=args["dataloader_drop_last"],
        pad_to=world_size,
        sampler_length=ceil_div(dataset_size, world_size) * world_size,
    )
    engine = Engine(args=args, batch=batch, loader=loader, epochs=epochs, version=version)
    if version is not None and OLDEST < version < NEWEST:
        _validate_releases_agree(engine)
    if engine.scheduler is not None:
        engine.scheduler.validate(engine.updates)
    return engine


def validate_no_auto(args: Arguments) -> None:
    for key in _auto_keys(args.written()):
        raise ConfigError(
            f"{Where('ds_config', key, AUTO)}: only the Trainer or Accelerate fills that in; give "
            "a number, or plan the Trainer's arguments that name this config as `deepspeed`."
        )


def _auto_keys(section: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _auto_keys(value, f"{prefix}{key}.")
        elif value == AUTO:
            yield prefix + key


def _resolve_batch(args: Arguments, world_size: int) -> Batch:
    """DeepSpeed works out a missing size by dividing, and then checks the product."""
    global_batch = args[GLOBAL_BATCH]
    micro = args[MICRO_BATCH]
    accumulation = args[ACCUMULATION]
    if global_batch is None and micro is None:
        raise ConfigError(f"ds_config: it has no batch size; give {MICRO_BATCH} or {GLOBAL_BATCH}.")
    if micro is None:
        micro = max(1, global_batch // (world_size * (accumulation or 1)))
    elif accumulation is None and global_batch is not None:
        accumulation = max(1, global_batch // (world_size * micro))
    batch = Batch(micro, replicas=world_size, accumulation=accumulation or 1)

    if global_batch not in (None, batch.global_size):
        raise ConfigError(
            f"{Where('ds_config', GLOBAL_BATCH, global_batch)}: DeepSpeed needs it to equal the "
            f"micro-batch x {pluralize(world_size, 'device')} x the accumulation; "
            f"use {batch.global_size}, which is {micro} x {world_size} x {batch.accumulation}."
        )
    return batch


def _validate_releases_agree(engine: Engine) -> None:
    """A release between the tested two is planned only where those two give the same answer."""
    answers = []
    for version in (OLDEST, NEWEST):
        tested = attrs.evolve(engine, version=version)
        try:
            if tested.scheduler is not None:
                tested.scheduler.validate(tested.updates)
            answers.append(tested.lr_curve)
        except ConfigError:
            answers.append([])
    if answers[0] != answers[1]:
        oldest = version_text(OLDEST)
        newest = version_text(NEWEST)
        raise NotModelled(
            f"scheduler: {oldest} and {newest} run these params differently, and the releases "
            f"between them are not tested; plan the run as {oldest} and as {newest}."
        )
