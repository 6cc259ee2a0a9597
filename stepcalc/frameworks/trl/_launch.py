"""One launch of a TRL trainer, as the Trainer's loop sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import attrs

from stepcalc.errors import NotModelled
from stepcalc.frameworks._hf.raw_data import RawData
from stepcalc.frameworks._hf.recipes import plain_arguments
from stepcalc.frameworks.kit import Arguments, Row
from stepcalc.frameworks.transformers._explain import argument_rows, list_assumptions
from stepcalc.frameworks.transformers._inputs import Inputs, resume_inputs, with_report
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._settings import TrainerConfig
from stepcalc.frameworks.transformers._validation import validate_still_sized
from stepcalc.frameworks.transformers._wrapper import Wrapper
from stepcalc.frameworks.trl._arguments import (
    DATASET_OPTIONS,
    SPECS,
    TRAINER_TITLES,
    TrainerName,
)
from stepcalc.frameworks.trl._dataset import PreparedData, is_packed, prepare_data
from stepcalc.frameworks.trl._inputs import read_trl_inputs, resolve_trainer
from stepcalc.frameworks.trl._versions import OLDEST_TRANSFORMERS, TrlRelease
from stepcalc.planning.plan import Plan
from stepcalc.tables import pluralize


@attrs.frozen(kw_only=True, repr=False)
class TrlLaunch(Wrapper):
    """What all of TRL's trainers share.

    Attributes:
        trainer: Which one it is.
        trl_release: The release of TRL. `release` is that of transformers.
        arguments: The config's, with that trainer's defaults.
        given_data: What the user said of the dataset.
        sized: False for a stream.
        data: The dataset after the trainer has prepared it.
        inputs: The `args` of this launch alone.
    """

    trainer: TrainerName
    trl_release: TrlRelease
    arguments: Arguments
    given_data: RawData
    sized: bool
    data: PreparedData
    inputs: Inputs = attrs.field(eq=False)

    resume_with = "stepcalc.frameworks.trl.resume"

    @property
    def title(self) -> str:
        return f"Plan for the {TRAINER_TITLES[self.trainer]} trainer of {self.trl_release}"

    def config_for(self, dataset_size: int | None) -> TrainerConfig:
        """The Trainer's settings, for a loader with this many samples."""
        if not self.release.is_at_least(OLDEST_TRANSFORMERS):
            raise NotModelled(
                f"{self.release}: it goes with a release of TRL that is not modelled; "
                f"name {OLDEST_TRANSFORMERS} or later."
            )
        config = self.build_config(self.arguments, dataset_size=dataset_size, sized=self.sized)
        if not self.sized and dataset_size is not None:
            _validate_stream_end(config, dataset_size)
        return config

    def resumed(self, args: object, world_size: int | None) -> TrlLaunch:
        resolve_trainer(self.trainer, args)
        inputs = read_trl_inputs(self.trainer, args, are_changes=True)
        arguments, world_size = resume_inputs(
            self.arguments, self.world_size, inputs, world_size, SPECS[self.trainer]
        )
        if self.sized:
            validate_still_sized(arguments)
        launch = attrs.evolve(self, arguments=arguments, world_size=world_size, inputs=inputs)
        if launch.preparation == self.preparation:
            return launch
        either_packs = is_packed(self.arguments) or is_packed(arguments)
        if either_packs and self.given_data.samples is not None:
            raise NotModelled(
                "the resume packs the rows in another way, so their count changes; "
                "plan the first run from the rows' lengths."
            )
        data = prepare_data(
            self.given_data, self.trainer, arguments, self.trl_release, sized=self.sized
        )
        return attrs.evolve(launch, data=data)

    @property
    def preparation(self) -> dict[str, object]:
        """The arguments that `prepare_data` reads."""
        args = self.arguments
        settings = {name: args.get(name) for name in DATASET_OPTIONS}
        if args.get("shuffle_dataset"):
            settings["seed"] = args["seed"]
        return settings

    def plain_args(self) -> dict[str, object]:
        return plain_arguments(self.arguments, self.world_size or 1)

    def recipe(self) -> Callable[[], Plan]:
        from stepcalc.frameworks.trl._plan import plan  # it imports this module

        return functools.partial(
            plan,
            trainer=self.trainer,
            args=self.plain_args(),
            dataset_size=self.given_data.rows,
            lengths=self.given_data.lengths,
            samples=self.given_data.samples,
            sized=self.sized,
            world_size=self.world_size,
            version=None if self.trl_release.is_assumed else self.trl_release.version,
            transformers=None if self.release.is_assumed else self.release.version,
        )

    def with_report(self, plan: Plan) -> Plan:
        return with_report(plan, self.inputs, self.given_data.samples)

    def assumptions(self, call: TrainCall) -> Iterator[str]:
        if self.trl_release.is_assumed:
            yield f"{self.trl_release}, since no release was given; its rules have often changed"
        yield from list_assumptions(call.config)

    def described_inputs(self, call: TrainCall, noun: str, *shown: str) -> Iterator[Row]:
        """The rows of `input_rows`, for data whose rows are such nouns."""
        given = self.given_data
        count = given.samples if given.rows is None else given.rows
        if count is None:
            yield "data", "a stream that outlasts the run"
        else:
            yield "data", f"a {'dataset' if self.sized else 'stream'} of {pluralize(count, noun)}"
        for stage in self.data.stages:
            yield "", stage
        yield from argument_rows(call.config, *shown)


def _validate_stream_end(config: TrainerConfig, dataset_size: int) -> None:
    """TRL lets each process read a stream by itself, where the Trainer has one reader."""
    needed = config.max_steps * config.accumulation * config.batch_size * config.world_size
    if config.world_size > 1 and needed > dataset_size:
        raise NotModelled(
            "the run reaches the end of the stream, where the batches of several processes depend "
            "on its shards; leave out its size to plan for a stream that outlasts the run."
        )
