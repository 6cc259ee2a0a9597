"""What Keras 3's `Model.fit` does with its arguments."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Mapping

import attrs

from stepcalc.errors import ConfigError
from stepcalc.frameworks import kit
from stepcalc.frameworks.kit import Fix, Option, Row, Rule, Unsupported, checks
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan, internals
from stepcalc.points import NOTHING, Listed, Points, ceil_div, delayed, only, pick, total
from stepcalc.tables import pluralize

__all__ = ["plan"]

_ACCUMULATION = "gradient_accumulation_steps"
_positive = kit.at_least(1)


def _check_validation_freq(value: object, where: object) -> int | tuple[int, ...]:
    if isinstance(value, (list, tuple)):
        return tuple(sorted({_positive(epoch, where) for epoch in value}))
    return _positive(value, where)


def _check_save_freq(value: object, where: object) -> int | str:
    if not isinstance(value, str):
        return _positive(value, where)
    if value != "epoch":
        raise ConfigError(f"{where}: Keras takes 'epoch' or a number of batches; give one of them.")
    return value


def _check_split(value: object, where: object) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 <= value < 1:
        raise ConfigError(f"{where}: that is a share of the data; give a number below 1, as 0.2.")
    return float(value)


def _check_presence(value: object, where: object) -> bool:
    return value is not False


def _check_optimizer(value: object, where: object) -> str:
    if not isinstance(value, str):
        raise ConfigError(
            f"{where}: an optimizer object is not read; leave it out, and give its {_ACCUMULATION}."
        )
    return value


_SPEC = kit.ArgumentSpec(
    options={
        "batch_size": Option(32, _positive),
        "epochs": Option(1, kit.at_least(0)),
        "initial_epoch": Option(0, kit.at_least(0)),
        "steps_per_epoch": Option(None, _positive),
        "validation_data": Option(False, _check_presence),
        "validation_split": Option(0.0, _check_split),
        "validation_freq": Option(None, _check_validation_freq),
        "optimizer": Option(None, _check_optimizer),
        "steps_per_execution": Option(1, _positive),
        _ACCUMULATION: Option(None, kit.at_least(2, "for no accumulation, leave it out")),
        "save_freq": Option(None, _check_save_freq),
    },
    ignored=(
        "x",
        "y",
        "verbose",
        "shuffle",
        "class_weight",
        "sample_weight",
        "validation_steps",
        "validation_batch_size",
    ),
    unsupported={
        "callbacks": Unsupported(
            "callbacks are not read; leave them out, and give ModelCheckpoint's save_freq",
            harmless=([], ()),
        ),
        "save_best_only": Unsupported(
            "which saves happen depends on a metric; leave it out to see every chance to save",
            harmless=(False,),
        ),
    },
)


@attrs.frozen
class _Fit(kit.Origin):
    """One call of `fit`."""

    args: kit.Arguments
    loader: kit.Loader

    title = "Plan for Keras's fit"

    @property
    def accumulation(self) -> int:
        return int(self.args[_ACCUMULATION] or 1)

    @property
    def epochs_run(self) -> int:
        return max(0, int(self.args["epochs"] - self.args["initial_epoch"]))

    @property
    def epoch_batches(self) -> int:
        """The batches in an epoch that the end of the data does not cut short."""
        steps = self.args["steps_per_epoch"] or self.loader.batches
        execution = self.args["steps_per_execution"]
        whole_executions: int = ceil_div(steps, execution) * execution
        return min(whole_executions, self.loader.batches)

    @property
    def executions_per_save(self) -> int | None:
        """ModelCheckpoint counts every execution as a full one, and drops what is over."""
        if not isinstance(self.args["save_freq"], int):
            return None
        return ceil_div(self.args["save_freq"], self.args["steps_per_execution"])

    def global_size(self, tick: int) -> int:
        return self.loader.samples_per_batch * self.accumulation

    def assumptions(self) -> Iterator[str]:
        yield "Keras 3.16, with arrays as data and no callback that stops the run"
        if self.args["save_freq"]:
            yield "each checkpoint has a file name of its own"
        if self.accumulation > 1:
            yield "any LearningRateSchedule is written in batches: Keras does not give it updates"

    def facts(self, plan: Plan) -> Iterator[Row]:
        yield "per epoch", self._epoch_text()
        batch = f"{self.loader.samples_per_batch:,} x {self.accumulation:,} accumulated"
        yield "global batch", f"{batch} = {pluralize(self.global_size(0), 'sample')}"
        yield "numbering", "events other than updates carry their epoch, from 0, as in Keras"

    def _epoch_text(self) -> str:
        text = pluralize(self.epoch_batches, "batch")
        remainder = self.loader.batches % self.epoch_batches
        if remainder:
            return f"{text}, but {remainder:,} where the data runs out"
        return text

    def working(self, plan: Plan) -> Iterator[Row]:
        loader = self.loader
        yield from self.args.rows("batch_size", "epochs")
        division = f"{pluralize(loader.dataset_size, 'sample')} / {loader.samples_per_batch:,}"
        yield "one pass", f"{division}, rounded up = {pluralize(loader.batches, 'batch')}"
        yield "per epoch", self._epoch_text()
        batches = pluralize(plan.end.batches, "batch")
        yield "batches", f"{batches} in {pluralize(self.epochs_run, 'epoch')}"
        updates = pluralize(plan.end.updates, "update")
        yield "updates", f"{batches} / {self.accumulation:,}, rounded down = {updates}"
        if self.executions_per_save:
            size = self.args["steps_per_execution"]
            executions = pluralize(self.executions_per_save, "execution")
            yield "checkpoint", f"every {executions} of up to {pluralize(size, 'batch')}"

    def findings(self, plan: Plan) -> Iterator[Finding]:
        if not plan.end.updates:
            yield from checks.empty_run(plan, Fix({"epochs": self._epochs_for_one_update(plan)}))
            return
        yield from self._overridden_steps_per_epoch(plan)
        divide = Fix(note=f"choose {_ACCUMULATION} to divide the {plan.end.batches:,} batches")
        yield from checks.unfinished_window(plan, self.accumulation, divide)
        if _validation_freq(self.args) is not None:
            yield from checks.never_fires(plan, "validation", Fix({"validation_freq": 1}))
        if self.args["save_freq"]:
            each_epoch = Fix({"save_freq": "epoch"})
            yield from checks.never_fires(plan, "checkpoint", each_epoch)
            yield from checks.no_final_checkpoint(plan, each_epoch)
        if self.executions_per_save:
            single = Fix({"steps_per_execution": 1}, "since a short execution counts as a full one")
            yield from checks.uneven_cadence(plan, "checkpoint", single, unit="batches")

    def _epochs_for_one_update(self, plan: Plan) -> int:
        ends = kit.epoch_ends(internals(plan).clock)
        return int(self.args["initial_epoch"] + ends.count(self.accumulation - 1) + 1)

    def _overridden_steps_per_epoch(self, plan: Plan) -> Iterator[Finding]:
        steps = self.args["steps_per_epoch"]
        if steps is None:
            return
        pass_batches = self.loader.batches
        last_epoch_batches = pass_batches % self.epoch_batches or self.epoch_batches
        if steps > pass_batches:
            message = f"the data runs out after {pluralize(pass_batches, 'batch')} of each epoch"
            fix = Fix({"steps_per_epoch": None}, "or repeat the data")
        elif steps < self.epoch_batches:
            message = f"an epoch is rounded up to whole executions, {self.epoch_batches:,} batches"
            fix = Fix({"steps_per_execution": math.gcd(steps, self.args["steps_per_execution"])})
        elif last_epoch_batches < steps and plan.end.batches >= pass_batches:
            message = f"the epoch in which the data runs out has only {last_epoch_batches:,}"
            fix = Fix(note=f"choose steps_per_epoch to divide the {pass_batches:,} batches of data")
        else:
            return
        yield kit.build_finding("limit-overridden", f"steps_per_epoch={steps}, but {message}.", fix)


def plan(*, args: Mapping[str, object] | None = None, dataset_size: int) -> Plan:
    """Plan one call of Keras's `Model.fit`.

    Args:
        args: The arguments of `fit`, with `steps_per_execution` from `compile`, the optimizer's
            `gradient_accumulation_steps`, and `save_freq` if there is a ModelCheckpoint.
            Giving `validation_freq` says that there is validation data.
        dataset_size: The samples in `x`, before any `validation_split`.

    Returns:
        The plan. Its "validation", "checkpoint" and "epoch_end" events carry the epoch from 0
        as their `step`, as Keras's callbacks get it.

    Examples:
        >>> from stepcalc.frameworks import keras
        >>> args = {"batch_size": 32, "epochs": 3, "steps_per_epoch": 40}
        >>> plan = keras.plan(args=args, dataset_size=2000)
        >>> [event.at for event in plan.events["epoch_end"]]
        [40, 63, 103]
    """
    arguments = _SPEC.read(args)
    dataset_size = _positive(dataset_size, kit.Where("keras.plan", "dataset_size", dataset_size))
    samples = _training_samples(arguments, dataset_size)
    fit = _Fit(arguments, kit.make_loader(samples, arguments["batch_size"], drop_last=False))
    clock = kit.make_clock(
        fit.loader,
        accumulation=fit.accumulation,
        flush=False,
        epochs=fit.epochs_run,
        max_epoch_batches=fit.epoch_batches,
    )
    recipe = functools.partial(plan, args=arguments.written(), dataset_size=dataset_size)
    return kit.build_plan(fit, clock, _events(fit, kit.epoch_ends(clock)), recipe=recipe)


def _training_samples(args: kit.Arguments, dataset_size: int) -> int:
    split = args["validation_split"]
    if not split or args["validation_data"]:
        return dataset_size
    samples: int = math.floor(dataset_size * (1.0 - split))  # in floats, as Keras has it
    if not 0 < samples < dataset_size:
        raise ConfigError(
            f"args(validation_split={split}): that leaves one side of "
            f"{pluralize(dataset_size, 'sample')} empty; give another share, or more data."
        )
    return samples


def _validation_freq(args: kit.Arguments) -> int | tuple[int, ...] | None:
    """None if there is no validation data."""
    frequency: int | tuple[int, ...] | None = args["validation_freq"]
    if frequency is None and (args["validation_data"] or args["validation_split"]):
        return 1
    return frequency


def _events(fit: _Fit, epoch_ends: Points) -> list[Rule]:
    # An epoch's number holds through its last batch.
    epoch = total([only(0, fit.args["initial_epoch"]), delayed(epoch_ends, 1)])
    validation = Rule("validation", _validation_ticks(fit, epoch_ends), label=epoch)
    epoch_end = Rule("epoch_end", epoch_ends, label=epoch)
    if fit.executions_per_save:
        executions = kit.every_nth_of_pass(fit.loader, fit.args["steps_per_execution"])
        saves = kit.every_nth(executions, fit.executions_per_save)
        return [Rule("checkpoint", saves, label=epoch), validation, epoch_end]
    saves = epoch_ends if fit.args["save_freq"] else NOTHING
    return [validation, Rule("checkpoint", saves, label=epoch), epoch_end]


def _validation_ticks(fit: _Fit, epoch_ends: Points) -> Points:
    """Keras counts epochs from 1 here, and includes those before `initial_epoch`."""
    frequency = _validation_freq(fit.args)
    skipped = fit.args["initial_epoch"]
    if frequency is None:
        return NOTHING
    if isinstance(frequency, int):
        return kit.every_nth(epoch_ends, frequency, offset=skipped)
    ranks = [epoch - skipped for epoch in frequency if skipped < epoch <= fit.args["epochs"]]
    return pick(epoch_ends, Listed(ranks))


def _detect(tree: dict[str, object]) -> kit.Match:
    """Plain loops have `epochs` and `steps_per_epoch` too, so one of Keras's own keys is needed."""
    has_own_key = bool({"initial_epoch", "steps_per_execution", "validation_freq"} & set(tree))
    return kit.Match.POSSIBLE if has_own_key and "epochs" in tree else kit.Match.NO


def _from_config(tree: dict[str, object], launch: kit.Launch, overrides: dict[str, object]) -> Plan:
    args = kit.apply_overrides(tree, overrides, settable=_SPEC.options)
    if launch.batch_size:
        args["batch_size"] = launch.batch_size
    kit.ask_for(samples=launch.samples)
    assert launch.samples is not None
    return plan(args=args, dataset_size=launch.samples)


FRAMEWORK = kit.Framework(
    format="Keras",
    detect=_detect,
    from_config=_from_config,
    launch_fields=("samples", "batch_size"),
    launch_names={"batch_size": "batch_size"},
)
