"""One launch of LLaMA-Factory, as a wrapper of the Trainer's loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks._hf.raw_data import RawData
from stepcalc.frameworks._hf.schedulers import HFScheduler
from stepcalc.frameworks._llamafactory import _checks, _explain
from stepcalc.frameworks._llamafactory._arguments import (
    DATA_OPTIONS,
    SPEC,
    can_resume,
    is_layerwise,
    own_keys,
    packs,
    validate_arguments,
)
from stepcalc.frameworks._llamafactory._data import TrainingData, prepare
from stepcalc.frameworks.kit import Arguments, Row
from stepcalc.frameworks.transformers._inputs import read_arguments, read_inputs
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._plan import PlainTrainer, plan_wrapped
from stepcalc.frameworks.transformers._settings import TrainerConfig
from stepcalc.frameworks.transformers._versions import parse_release
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan

TESTED_VERSION = "0.9.5"
TRANSFORMERS_VERSION = "5.6.0"  # the newest that it allows


def plan_launch(
    args: Mapping[str, object],
    raw: RawData,
    *,
    world_size: int | None,
    num_samples: tuple[int | None, ...] = (),
    transformers: str | None = None,
) -> Plan:
    """`num_samples` has, for each dataset, the size that dataset_info.json resamples it to."""
    inputs = read_inputs(args)
    arguments = read_arguments(inputs, assumed_world_size=None)
    own = SPEC.read(own_keys(args))
    is_stream = arguments["streaming"]
    validate_arguments(own, is_stream=is_stream)
    if is_stream:  # its rows are not counted, packed or resampled beforehand
        data = TrainingData(samples=raw.samples)
    else:
        data = prepare(raw, own, num_samples=num_samples, seed=arguments["seed"])
    launch = LlamaFactoryLaunch(
        release=parse_release(transformers or TRANSFORMERS_VERSION),
        world_size=world_size,
        arguments=arguments,
        dataset_size=data.samples,
        sized=not is_stream,
        inputs=inputs,
        own=own,
        raw=raw,
        data=data,
        num_samples=num_samples,
        transformers=transformers,
    )
    return plan_wrapped(launch)


@attrs.frozen(kw_only=True, repr=False)
class LlamaFactoryLaunch(PlainTrainer):
    """One `llamafactory-cli train`. It hands its TrainingArguments to the Trainer as they are.

    Attributes:
        own: Its other keys.
        raw: What the user gave of the data.
        data: What LLaMA-Factory makes of that.
        num_samples: As for `plan_launch`.
        transformers: The release of transformers, or None if the user gave none.
    """

    own: Arguments
    raw: RawData
    data: TrainingData
    num_samples: tuple[int | None, ...]
    transformers: str | None

    def trainer_config(self) -> TrainerConfig:
        config = super().trainer_config()
        evaluates = self.own["do_eval"] or config.evaluation.strategy != "no"
        return attrs.evolve(config, eval_after_training=evaluates)

    def resumed(self, args: object, world_size: int | None) -> LlamaFactoryLaunch:
        launch = super().resumed(args, world_size)
        assert isinstance(launch, LlamaFactoryLaunch)
        launch = attrs.evolve(launch, own=SPEC.override(self.own, own_keys(args)))
        changed = [key for key in DATA_OPTIONS if launch.own[key] != self.own[key]]
        seed_splits = self.own["val_size"] and packs(self.own)
        if seed_splits and launch.arguments["seed"] != self.arguments["seed"]:
            changed.append("seed")
        if changed:
            raise NotModelled(
                f"{changed[0]}: a resume on data that is prepared in another way is not modelled; "
                "keep it as it was, or plan the rest as a new run."
            )
        return launch

    def plain_args(self) -> dict[str, object]:
        return {**super().plain_args(), **self.own.written()}

    def recipe(self) -> Callable[[], Plan]:
        return functools.partial(
            plan_launch,
            self.plain_args(),
            self.raw,
            world_size=self.world_size,
            num_samples=self.num_samples,
            transformers=self.transformers,
        )

    def scheduler(self, built: HFScheduler, saved: HFScheduler | None) -> HFScheduler:
        if saved is not None:
            self._validate_resumable()
        if built.kind != "warmup_stable_decay":
            return built
        after_warmup = max(0, built.total - built.warmup)
        stable = after_warmup // 3
        defaults = {"num_stable_steps": stable, "num_decay_steps": after_warmup - stable}
        return attrs.evolve(built, kwargs={**defaults, **built.kwargs})

    def _validate_resumable(self) -> None:
        if not can_resume(self.own):
            raise ConfigError(
                "stage='rm': LLaMA-Factory ignores a checkpoint unless it trains an adapter; "
                "plan a new run from its weights."
            )
        if is_layerwise(self.own):
            raise NotModelled(
                "a checkpoint holds nothing of a layer-wise optimizer or its schedulers; "
                "plan the rest as a new run."
            )

    @property
    def title(self) -> str:
        return f"Plan for LLaMA-Factory, with the Trainer of {self.release}"

    def table_rows(self, call: TrainCall) -> Iterator[Row]:
        yield from _explain.data_rows(self)
        yield from super().table_rows(call)

    def derivation_rows(self, call: TrainCall, plan: Plan) -> Iterator[Row]:
        yield from _explain.data_rows(self)
        yield from super().derivation_rows(call, plan)

    def input_rows(self, call: TrainCall) -> Iterator[Row]:
        return _explain.input_rows(self, call)

    def assumptions(self, call: TrainCall) -> Iterator[str]:
        if self.transformers is None:
            yield (
                f"{self.release}, the newest that LLaMA-Factory {TESTED_VERSION} allows, "
                "since no release was given; older ones count differently"
            )
        yield from super().assumptions(call)
        yield from _explain.list_assumptions(self)

    def findings(self, call: TrainCall, plan: Plan) -> Iterator[Finding]:
        if not call.is_resumed:
            yield from _checks.check_launch(self, call)
        for finding in super().findings(call, plan):
            yield _checks.with_plateau(finding, call)
