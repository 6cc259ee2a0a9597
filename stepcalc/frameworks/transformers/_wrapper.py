"""How a tool that is built on the Trainer, such as TRL, runs its own arguments in that loop.

The tool subclasses `Wrapper`, and its `plan` returns `plan_wrapped(wrapper)`. Such a plan is a
Trainer plan: `resume`, `resume_options` and `compare` take it, with the tool's own arguments.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import ClassVar

import attrs

from stepcalc.errors import StepcalcError
from stepcalc.frameworks._hf.schedulers import HFScheduler
from stepcalc.frameworks.kit import Arguments, Fix, Row, Rule
from stepcalc.frameworks.transformers._checks import check_plan
from stepcalc.frameworks.transformers._explain import (
    derivation_rows,
    input_rows,
    list_assumptions,
    table_rows,
)
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._resume_checks import check_resume
from stepcalc.frameworks.transformers._settings import TrainerConfig, resolve_config
from stepcalc.frameworks.transformers._validation import validate_config
from stepcalc.frameworks.transformers._versions import Release
from stepcalc.model.fields import FrozenMap
from stepcalc.planning.findings import Finding, fix_data
from stepcalc.planning.plan import Plan
from stepcalc.planning.results import Resume

_NAME = re.compile(r"\w+")


@attrs.frozen(kw_only=True, repr=False)
class Wrapper:
    """One launch of a tool that builds a Trainer. A subclass adds its inputs as hashable fields.

    The first four methods are required. The others give what the Trainer itself would, so an
    override can add to `super()`'s answer, filter it or replace it.

    Attributes:
        release: The release of transformers.
        world_size: The number of processes, or None if the user gave none.
        argument_names: The Trainer's arguments that the tool has under another name, each with
            that name. Errors, findings, fixes, assumptions and `explain()` are reworded with it.
        data_arguments: The tool's own entries in the config's `args` that decide which samples
            come in which order. A fix for a resume that moves the data restores them.
        resume_with: The function that resumes the tool's plans, for messages.
    """

    release: Release
    world_size: int | None

    argument_names: ClassVar[Mapping[str, str]] = FrozenMap()
    data_arguments: ClassVar[tuple[str, ...]] = ()
    resume_with: ClassVar[str] = "stepcalc.frameworks.transformers.resume"

    def trainer_config(self) -> TrainerConfig:
        """What the tool hands to the Trainer, from `build_config`."""
        raise NotImplementedError

    def resumed(self, args: object, world_size: int | None) -> Wrapper:
        """The launch that resumes this one, given those keywords of `resume`."""
        raise NotImplementedError

    def plain_args(self) -> dict[str, object]:
        """The tool's `args` as plain values, which a pickle holds and `resumed` can read."""
        raise NotImplementedError

    def recipe(self) -> Callable[[], Plan]:
        """A `functools.partial` of the tool's `plan`, as which a first launch pickles."""
        raise NotImplementedError

    def build_config(
        self, args: Arguments, *, dataset_size: int | None, sized: bool = True
    ) -> TrainerConfig:
        """The settings for these TrainingArguments, which `SPEC.read` has read."""
        config = resolve_config(args, wrapper=self, dataset_size=dataset_size, sized=sized)
        validate_config(config)
        return config

    @property
    def samples_per_row(self) -> int:
        """How many of an epoch's samples, one after another, come from each row of the data."""
        return 1

    @property
    def row_order(self) -> object:
        """All that decides which row is where before the Trainer's sampler, for comparing."""
        return None

    def checkpoint_multiple(self, call: TrainCall) -> int:
        """A resume is sound from every so many updates. `sc.timing` suggests no other interval."""
        return 1

    def scheduler(self, built: HFScheduler, saved: HFScheduler | None) -> HFScheduler:
        """The scheduler, given the one that the Trainer would build and a checkpoint's, if any."""
        return built

    def extra_rules(self, call: TrainCall) -> Iterable[Rule]:
        """The tool's own events. At each tick they follow all of the Trainer's."""
        return ()

    @property
    def title(self) -> str:
        return f"Plan for the Trainer of {self.release}"

    def table_rows(self, call: TrainCall) -> Iterable[Row]:
        return table_rows(call)

    def input_rows(self, call: TrainCall) -> Iterable[Row]:
        """The first part of `explain()`: the data, the processes and the arguments."""
        return input_rows(call.config)

    def derivation_rows(self, call: TrainCall, plan: Plan) -> Iterable[Row]:
        """The rest of `explain()`: from the loader to the totals."""
        return derivation_rows(call, plan)

    def assumptions(self, call: TrainCall) -> Iterable[str]:
        return list_assumptions(call.config)

    def findings(self, call: TrainCall, plan: Plan) -> Iterable[Finding]:
        return check_plan(call, plan)

    def resume_findings(self, old: TrainCall, new: TrainCall, resume: Resume) -> Iterable[Finding]:
        """What goes wrong as `new`, which is this launch, loads a checkpoint of `old`."""
        return check_resume(old, new, resume)

    def with_report(self, plan: Plan) -> Plan:
        """Add what only the raw inputs show, such as unread keys. Later resumes keep it."""
        return plan

    def translate_fix(self, call: TrainCall, fix: Fix) -> Fix:
        """A fix in the tool's own arguments. Override it where a new name is not enough."""
        changes = {self.reword(name): value for name, value in fix.changes.items()}
        cli_note = fix.cli_note and self.reword(fix.cli_note)
        return attrs.evolve(fix, changes=changes, note=self.reword(fix.note), cli_note=cli_note)

    def reword(self, text: str) -> str:
        """The text with the tool's names for the Trainer's arguments."""
        return _NAME.sub(lambda name: self.argument_names.get(name[0], name[0]), text)


def translate_findings(call: TrainCall, findings: Iterable[Finding]) -> Iterator[Finding]:
    wrapper = call.config.wrapper
    for finding in findings:
        fix = wrapper.translate_fix(call, fix_data(finding))
        yield attrs.evolve(finding, message=wrapper.reword(finding.message), fix=fix)


@contextlib.contextmanager
def reworded_errors(wrapper: Wrapper) -> Iterator[None]:
    try:
        yield
    except StepcalcError as error:
        error.args = (wrapper.reword(str(error)),)
        raise
