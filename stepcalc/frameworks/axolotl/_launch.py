"""One launch of axolotl, as a wrapper of the Trainer's loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar

import attrs

from stepcalc.errors import ConfigError
from stepcalc.frameworks._hf.raw_data import RawData
from stepcalc.frameworks._hf.recipes import plain_arguments
from stepcalc.frameworks._hf.schedulers import HFScheduler
from stepcalc.frameworks.axolotl import _checks, _explain, _fixes, _resume_checks
from stepcalc.frameworks.axolotl._arguments import BATCH, override_arguments, read_arguments
from stepcalc.frameworks.axolotl._data import TrainingData, prepare, resolve_preparation
from stepcalc.frameworks.axolotl._schedulers import build_scheduler
from stepcalc.frameworks.axolotl._translation import (
    estimate_steps,
    training_arguments,
    validate_eval_packing,
)
from stepcalc.frameworks.axolotl._validation import (
    TESTED_VERSION,
    TRANSFORMERS_VERSION,
    data_parallel_size,
    validate_arguments,
    validate_version,
)
from stepcalc.frameworks.kit import Arguments, Fix, Row, Where
from stepcalc.frameworks.transformers._arguments import BATCH as TRAINER_BATCH
from stepcalc.frameworks.transformers._arguments import SPEC as TRAINER_SPEC
from stepcalc.frameworks.transformers._loop import TrainCall, build_call
from stepcalc.frameworks.transformers._plan import plan_wrapped
from stepcalc.frameworks.transformers._settings import TrainerConfig
from stepcalc.frameworks.transformers._versions import parse_release
from stepcalc.frameworks.transformers._wrapper import Wrapper
from stepcalc.model.fields import check_int
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan
from stepcalc.planning.results import Resume

_MAY_CRASH = ("rex", "one_cycle")  # on a run that is too short or too long for them


def plan_launch(args: object, raw: RawData, *, world_size: object, version: str | None) -> Plan:
    validate_version(version)
    arguments = read_arguments(args)
    validate_arguments(arguments)
    launch = AxolotlLaunch(
        release=parse_release(TRANSFORMERS_VERSION),
        world_size=_check_world_size(world_size, "plan"),
        version=version,
        args=arguments,
        raw=raw,
        data=prepare(raw, resolve_preparation(arguments)),
    )
    return plan_wrapped(launch)


def _check_world_size(world_size: object, caller: str) -> int | None:
    if world_size is None:
        return None
    return check_int(world_size, Where(caller, "world_size", world_size))


@attrs.frozen(kw_only=True, repr=False)
class AxolotlLaunch(Wrapper):
    """One `axolotl train`. Its `world_size` counts model-parallel processes too.

    Attributes:
        version: The release of axolotl, or None if the user gave none.
        args: Its config.
        raw: What the user gave of the data.
        data: What axolotl makes of that.
    """

    version: str | None
    args: Arguments
    raw: RawData
    data: TrainingData

    argument_names: ClassVar[Mapping[str, str]] = {
        TRAINER_BATCH: BATCH,
        "num_train_epochs": "num_epochs",
        "lr_scheduler_type": "lr_scheduler",
        "optim": "optimizer",
    }
    resume_with: ClassVar[str] = "stepcalc.frameworks.axolotl.resume"

    @property
    def devices(self) -> int:
        """The processes that read batches of their own."""
        return data_parallel_size(self.args, self.world_size or 1)

    @property
    def estimate(self) -> int:
        return estimate_steps(self.args, self.data, self.devices)

    def trainer_config(self) -> TrainerConfig:
        validate_eval_packing(self.args, self.data, self.devices)
        config = self.build_config(
            TRAINER_SPEC.read(training_arguments(self.args, self.estimate)),
            dataset_size=self.data.samples,
            sized=not self.data.preparation.is_stream,
        )
        return attrs.evolve(
            config,
            given_world_size=self.world_size and self.devices,
            save_first_step=self.args["save_first_step"],
        )

    def resumed(self, args: object, world_size: int | None) -> AxolotlLaunch:
        arguments = override_arguments(self.args, args)
        validate_arguments(arguments)
        return attrs.evolve(
            self,
            args=arguments,
            data=self._prepare_again(arguments),
            world_size=_check_world_size(world_size, "resume") or self.world_size,
        )

    def _prepare_again(self, args: Arguments) -> TrainingData:
        preparation = resolve_preparation(args)
        if preparation == self.data.preparation:
            return self.data  # packing may take seconds
        if preparation.is_stream != self.data.preparation.is_stream:
            raise ConfigError(
                "streaming: a resume keeps the first run's kind of data; leave that key as it was."
            )
        if self.raw.samples is not None:
            raise ConfigError(
                "these changes prepare the data in another way, so its count no longer holds; "
                "plan from --rows or --lengths in place of --samples."
            )
        return prepare(self.raw, preparation)

    def plain_args(self) -> dict[str, object]:
        return plain_arguments(self.args, self.world_size or 1)

    def recipe(self) -> Callable[[], Plan]:
        return functools.partial(
            plan_launch,
            self.plain_args(),
            self.raw,
            world_size=self.world_size,
            version=self.version,
        )

    def scheduler(self, built: HFScheduler, saved: HFScheduler | None) -> HFScheduler:
        return build_scheduler(self.args, built, saved)

    @property
    def title(self) -> str:
        return f"Plan for axolotl {self.version or TESTED_VERSION}"

    def table_rows(self, call: TrainCall) -> Iterator[Row]:
        yield from _explain.table_rows(self)
        yield from super().table_rows(call)

    def input_rows(self, call: TrainCall) -> Iterator[Row]:
        return _explain.input_rows(self)

    def derivation_rows(self, call: TrainCall, plan: Plan) -> Iterator[Row]:
        return _explain.derivation_rows(self, super().derivation_rows(call, plan))

    def assumptions(self, call: TrainCall) -> Iterator[str]:
        yield from _explain.list_assumptions(self, call)
        yield from super().assumptions(call)

    def findings(self, call: TrainCall, plan: Plan) -> Iterator[Finding]:
        yield from _checks.check_launch(self, call)
        for finding in super().findings(call, plan):
            yield _fixes.without_first_save(self.args, finding)

    def resume_findings(self, old: TrainCall, new: TrainCall, resume: Resume) -> Iterator[Finding]:
        first = old.config.wrapper
        assert isinstance(first, AxolotlLaunch)
        for finding in super().resume_findings(old, new, resume):
            yield _resume_checks.adapt_finding(finding, first, self)
        yield from _resume_checks.check_saved_schedule(old, new)
        yield from _resume_checks.check_same_data(first, self)

    def translate_fix(self, call: TrainCall, fix: Fix) -> Fix:
        fix = _fixes.translate_fix(self.args, super().translate_fix(call, fix))
        if fix.first_run or not fix.changes or self.args["lr_scheduler"] not in _MAY_CRASH:
            return fix
        changes = dict(fix.changes)
        world_size = changes.pop("world_size", None)
        try:
            fixed = self.resumed(changes, _check_world_size(world_size, "resume"))
            build_call(fixed.trainer_config(), call.checkpoint, call.updates)
        except ConfigError:
            return Fix(note="start a longer run, since this scheduler would crash on the usual fix")
        return fix
