"""What Keras 3's `Model.fit` does with its arguments."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Iterator
from typing import Mapping

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks import _keras_objects as objects
from stepcalc.frameworks import kit
from stepcalc.frameworks._keras_objects import ACCUMULATION
from stepcalc.frameworks.arguments import global_batch_note
from stepcalc.frameworks.kit import Fix, Option, Row, Rule, Unsupported, checks
from stepcalc.model.data import Batch
from stepcalc.model.fields import check_bool
from stepcalc.planning.findings import Finding
from stepcalc.planning.job_settings import JobSettings
from stepcalc.planning.plan import Plan, internals, with_findings
from stepcalc.points import NOTHING, Listed, Points, ceil_div, delayed, only, pick, total
from stepcalc.tables import pluralize

__all__ = ["plan"]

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


def _check_filepath(value: object, where: object) -> str:
    if not isinstance(value, (str, os.PathLike)) or not str(value).endswith((".keras", ".h5")):
        raise ConfigError(f"{where}: Keras refuses that path; end it in .keras or .weights.h5.")
    return str(value)


_SPEC = kit.ArgumentSpec(
    options={
        "batch_size": Option(32, _positive),
        "drop_last": Option(False, check_bool),
        "epochs": Option(1, kit.at_least(0)),
        "initial_epoch": Option(0, kit.at_least(0)),
        "steps_per_epoch": Option(None, _positive),
        "validation_data": Option(False, _check_presence),
        "validation_split": Option(0.0, _check_split),
        "validation_freq": Option(None, _check_validation_freq),
        "steps_per_execution": Option(1, _positive),
        ACCUMULATION: Option(None, kit.at_least(2, "for no accumulation, leave it out")),
        "save_freq": Option(None, _check_save_freq),
        "filepath": Option(None, _check_filepath),
        "save_weights_only": Option(False, check_bool),
    },
    renamed={"drop_remainder": "drop_last"},  # as tf.data has it
    ignored=(
        "x", "callbacks",  # `_read_objects` takes from these what matters
        "y", "verbose", "shuffle", "class_weight", "sample_weight", "validation_steps",
        "validation_batch_size", "loss", "loss_weights", "metrics", "weighted_metrics",
        "run_eagerly", "jit_compile", "auto_scale_loss", "monitor", "mode",
        "initial_value_threshold", "learning_rate", "weight_decay", "clipnorm", "clipvalue",
        "global_clipnorm", "use_ema", "ema_momentum", "ema_overwrite_frequency",
        "loss_scale_factor", "name",
    ),
    unsupported={
        "save_best_only": Unsupported(
            "which saves happen depends on a metric; leave it out to see every chance to save",
            harmless=(False,),
        ),
    },
)  # fmt: skip


@attrs.frozen
class _Fit(kit.Origin):
    """One call of `fit`."""

    args: kit.Arguments
    loader: kit.Loader

    title = "Plan for Keras's fit"

    @property
    def accumulation(self) -> int:
        return int(self.args[ACCUMULATION] or 1)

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

    @property
    def save_freq(self) -> int | str | None:
        """None if there is no ModelCheckpoint."""
        default = "epoch" if self.args["filepath"] else None
        return self.args["save_freq"] or default

    @property
    def keep_last(self) -> int | None:
        """A save replaces the file of the same name, and Keras deletes no other."""
        if self.args["filepath"] is None:
            return None
        fields = _placeholders(self.args["filepath"])
        if not fields:
            return 1
        saves_inside_epochs = self.executions_per_save is not None
        if saves_inside_epochs and fields in ({"epoch"}, {"batch"}):
            raise NotModelled(
                f"filepath={self.args['filepath']!r}: saves with the same {min(fields)} may "
                "replace each other; put both {epoch} and {batch} in it."
            )
        return None

    def batch_at(self, tick: int) -> Batch:
        return Batch(self.loader.samples_per_batch, accumulation=self.accumulation)

    def _job_settings(self, plan: Plan) -> JobSettings:
        def save_every(updates: int) -> Fix:
            return Fix({"save_freq": updates * self.accumulation})

        # ModelCheckpoint counts whole executions.
        execution = self.args["steps_per_execution"]
        multiple = execution // math.gcd(execution, self.accumulation)
        return JobSettings(checkpoint_fix=save_every, checkpoint_multiple=multiple)

    def assumptions(self) -> Iterator[str]:
        yield "Keras 3.16, with no callback that stops the run"
        if self.args["filepath"] is None and self.save_freq:
            yield "each checkpoint has a file name of its own"
        if _placeholders(self.args["filepath"]) - {"epoch", "batch"}:
            yield "the metrics in filepath are logged, and no two checkpoints get the same name"
        has_validation_data = self.args["validation_data"] or self.args["validation_split"]
        if self.args["validation_freq"] and not has_validation_data:
            yield "there is validation data, since validation_freq is given"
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
        rounding = "down" if self.args["drop_last"] else "up"
        yield "one pass", f"{division}, rounded {rounding} = {pluralize(loader.batches, 'batch')}"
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
        if self.args["validation_split"] and self.args["validation_data"]:
            yield _overridden("validation_split", self.args["validation_split"], "validation_data")
        if not plan.end.updates:
            yield from checks.empty_run(plan, Fix({"epochs": self._epochs_for_one_update(plan)}))
            return
        yield from self._overridden_steps_per_epoch(plan)
        yield from checks.unfinished_window(plan, self.accumulation, self._fix_window(plan))
        loader = self.loader
        if plan.end.batches >= loader.batches:
            keep = Fix({self.args.spelling("drop_last"): False}, "where the dataset is batched")
            yield from checks.dropped_samples(loader.dropped, loader.dataset_size, keep)
        if _validation_freq(self.args) is not None:
            yield from checks.never_fires(plan, "validation", Fix({"validation_freq": 1}))
        if self.save_freq:
            each_epoch = Fix({"save_freq": "epoch"})
            if "batch" in _placeholders(self.args["filepath"]):
                each_epoch = Fix(note="use save_freq='epoch', and take {batch} out of filepath")
            yield from checks.never_fires(plan, "checkpoint", each_epoch)
            yield from checks.no_final_checkpoint(plan, each_epoch)
        if self.executions_per_save:
            single = Fix({"steps_per_execution": 1}, "since a short execution counts as a full one")
            yield from checks.uneven_cadence(plan, "checkpoint", single, unit="batches")

    def _fix_window(self, plan: Plan) -> Fix:
        divisor = checks.nearby_divisor(plan.end.batches, self.accumulation)
        if divisor is None:
            return Fix(note=f"make the run a multiple of {self.accumulation:,} batches long")
        note = global_batch_note(self.loader.samples_per_batch, self.accumulation, divisor)
        return Fix({ACCUMULATION: divisor}, note)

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
        args: The arguments of `fit`, `compile`, the optimizer and ModelCheckpoint, in one mapping.
            Live objects in `x`, `optimizer` and `callbacks` are read. Giving `validation_freq`
            says that there is validation data.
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
    dataset_size = _positive(dataset_size, kit.Where("keras.plan", "dataset_size", dataset_size))
    flat = _SPEC.read(args)
    args = args or {}
    callbacks = objects.callback_list(args.get("callbacks"))
    arguments, overridden = _read_objects(flat, args, callbacks=callbacks, samples=dataset_size)
    _validate_filepath(arguments)
    fit = _Fit(arguments, _make_loader(arguments, dataset_size))
    clock = kit.make_clock(
        fit.loader,
        accumulation=fit.accumulation,
        flush=False,
        epochs=fit.epochs_run,
        max_epoch_batches=fit.epoch_batches,
    )
    # explain() lists the ignored keys, but their values may be large or live.
    plain = {**dict.fromkeys(arguments.ignored, False), **arguments.written()}
    recipe = functools.partial(plan, args=plain, dataset_size=dataset_size)
    result = kit.build_plan(fit, clock, _events(fit, kit.epoch_ends(clock)), recipe=recipe)
    result = kit.with_assumptions(result, objects.callback_assumptions(callbacks))
    unread = [key for key in flat.unread if not objects.is_optimizer_argument(key)]
    return with_findings(result, [*overridden, *checks.unread_settings(unread)])


def _make_loader(args: kit.Arguments, dataset_size: int) -> kit.Loader:
    samples = _training_samples(args, dataset_size)
    loader = kit.make_loader(samples, args["batch_size"], drop_last=args["drop_last"])
    if not loader.batches:
        raise ConfigError(f"dataset_size={dataset_size}: that fills no batch; use drop_last=False.")
    return loader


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
    saves = epoch_ends if fit.save_freq else NOTHING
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


def _placeholders(filepath: str | None) -> set[str]:
    return set(re.findall(r"\{(\w+)", filepath or ""))


def _validate_filepath(args: kit.Arguments) -> None:
    """Raise if Keras would refuse the path, or crash as it fills in the placeholders."""
    filepath = args["filepath"]
    where = kit.Where("args", "filepath", filepath)
    if filepath and args["save_weights_only"] and not filepath.endswith(".weights.h5"):
        raise ConfigError(f"{where}: save_weights_only refuses that path; end it in .weights.h5.")
    counts_batches = isinstance(args["save_freq"], int)
    always_validated = not counts_batches and _validation_freq(args) in (None, 1)
    for field in sorted(_placeholders(filepath)):
        lacks_batch = field == "batch" and not counts_batches
        lacks_metric = field.startswith("val_") and not always_validated
        if lacks_batch or lacks_metric:
            raise ConfigError(f"{where}: Keras crashes at a save that has no {field}; take it out.")


def _overridden(name: str, value: object, winner: str) -> Finding:
    message = f"{name}={value!r} has no effect: {winner} decides."
    return kit.build_finding("setting-overridden", message, Fix({name: None}))


def _read_objects(
    flat: kit.Arguments, args: Mapping[str, object], *, callbacks: list[object], samples: int
) -> tuple[kit.Arguments, list[Finding]]:
    """The arguments with what the live objects say, and a finding for each value that loses."""
    settings_by_object = {
        "x": objects.data_settings(args.get("x"), flat, samples),
        "optimizer": objects.optimizer_settings(args.get("optimizer")),
        "callbacks": objects.checkpoint_settings(callbacks),
    }
    arguments = flat
    findings = []
    for key, settings in settings_by_object.items():
        arguments = _SPEC.override(arguments, settings)
        for name in settings:
            if name in flat.given and flat[name] != arguments[name]:
                findings.append(_overridden(flat.spelling(name), flat[name], key))
    return attrs.evolve(arguments, ignored=flat.ignored), findings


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
