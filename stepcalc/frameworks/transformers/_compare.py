"""`compare`: a plan against the trainer_state.json of a real run."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from stepcalc.errors import ConfigError, short_repr
from stepcalc.frameworks.kit import Where
from stepcalc.frameworks.transformers._checkpoints import state_count
from stepcalc.frameworks.transformers._events import OPTIMIZER
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._plan import trainer_origin
from stepcalc.frameworks.transformers._releases import find_releases, format_releases
from stepcalc.frameworks.transformers._settings import TrainerConfig, Trigger
from stepcalc.frameworks.transformers._versions import VersionBehavior
from stepcalc.model.fields import check_float, check_int
from stepcalc.planning.plan import Plan, all_events, internals
from stepcalc.planning.rates import LRSchedule
from stepcalc.points import Array
from stepcalc.tables import Table, Tabular, pluralize

_CHUNK = 4096  # learning rates compared at a time
_EPOCH_TOLERANCE = 0.00501  # old releases log the epoch to two decimals

# An fp16 loss scale starts high and halves, and then tries to double every thousand steps or so.
# Each failure skips an update, which bounds how far a real scheduler can trail.
_MAX_INITIAL_SKIPS = 32
_MIN_STEPS_PER_LATER_SKIP = 500


@attrs.frozen(repr=False, kw_only=True)
class Comparison(Tabular):
    """How a real run agrees with its plan, as `compare` returns it. It prints as a table.

    Attributes:
        matches: Whether the totals and the whole log agree.
        planned_total: The plan's `max_steps`.
        recorded_total: The run's.
        recorded_step: The global step that the run has reached.
        entries: The logs and evaluations in its history.
        difference: How the history first departs from the plan, or None if it never does.
        difference_step: The step at which it does so, or None.
        skipped_updates: How many steps the learning rate trails by the end of the part that
            agrees, as it does after fp16 overflows.
        notes: Remarks on how the history was read.
        matching_releases: If they differ, the releases of transformers under which they would
            match, oldest first. Each can be given to `plan` as its `version`.

    Examples:
        >>> from stepcalc.frameworks import transformers
        >>> plan = transformers.plan(dataset_size=80)
        >>> comparison = transformers.compare(plan, {"max_steps": 27, "global_step": 0})
        >>> comparison.matches, comparison.planned_total, comparison.recorded_total
        (False, 30, 27)
    """

    matches: bool
    planned_total: int
    recorded_total: int
    recorded_step: int
    entries: int
    difference: str | None
    difference_step: int | None
    skipped_updates: int
    notes: tuple[str, ...] = ()
    matching_releases: tuple[str, ...] = ()

    def _table(self) -> Table:
        rows = [("total", f"{self.planned_total:,} planned, {self.recorded_total:,} recorded")]
        if self.difference:
            log = f"first differs at step {self.difference_step:,}: {self.difference}"
        else:
            entries = pluralize(self.entries, "entry")
            log = f"{entries} up to step {self.recorded_step:,}, as planned"
        rows.append(("log", log))
        if self.skipped_updates:
            lag = pluralize(self.skipped_updates, "step")
            rows.append(("learning rate", f"trails by {lag}, as after skipped fp16 updates"))
        if self.matching_releases:
            releases = format_releases(self.matching_releases)
            rows.append(("release", f"it would match under transformers {releases}"))
        rows += [("note", note) for note in self.notes]
        verdict = "matches" if self.matches else "differs from"
        return Table(f"The run {verdict} the plan", rows)


class _LogEntry(NamedTuple):
    event: str
    step: int
    epoch: float | None
    lr: float | None


class _Log(NamedTuple):
    total: int
    step: int
    entries: Sequence[_LogEntry]


class _Difference(NamedTuple):
    step: int
    text: str


class _LRLag(NamedTuple):
    """Where the logged learning rates leave the plan, and how many steps they trail by then."""

    steps: int
    difference: _Difference | None = None
    notes: tuple[str, ...] = ()


def compare(plan: Plan, state: Mapping[str, object]) -> Comparison:
    """Compare a Trainer plan with the log of a real run.

    They match if the totals agree and the log has the planned steps, epochs and learning rates.
    Under fp16, a learning rate that trails by a few steps matches too.

    Args:
        plan: A plan from `plan` or `resume`.
        state: The contents of a trainer_state.json, from a checkpoint or a finished run.

    Returns:
        Whether they match. If not, the first difference and the releases that would explain it.

    Examples:
        >>> from stepcalc.frameworks import transformers
        >>> plan = transformers.plan(args={"logging_steps": 10}, dataset_size=80)
        >>> log = [{"step": 10, "loss": 2.1}, {"step": 25, "loss": 1.7}]
        >>> transformers.compare(plan, {"max_steps": 30, "global_step": 30, "log_history": log})
        The run differs from the plan
          total  30 planned, 30 recorded
          log    first differs at step 20: the plan has a log, and the run none
    """
    origin = trainer_origin(plan, "compare")
    if not isinstance(state, Mapping):
        raise ConfigError(
            f"compare(state={short_repr(state)}): "
            "give the contents of trainer_state.json, as a mapping."
        )
    log = _Log(
        total=state_count(state, "max_steps"),
        step=state_count(state, "global_step"),
        entries=list(_read_entries(state.get("log_history", ()))),
    )
    comparison = _compare_log(plan, log)
    if comparison.matches:
        return comparison
    releases = find_releases(origin, accepts=lambda other: _matches(other, log))
    return attrs.evolve(comparison, matching_releases=releases)


def _matches(plan: Plan, log: _Log) -> bool:
    call = trainer_origin(plan, "compare").call
    return call.totals.steps == log.total and _compare_log(plan, log).matches


def _compare_log(plan: Plan, log: _Log) -> Comparison:
    call = trainer_origin(plan, "compare").call
    config = call.config
    entries = log.entries
    lag = _compare_lrs(plan, call, entries)
    candidates = [
        _compare_ends(call, log.step),
        _compare_steps(plan, config, config.logging, log),
        _compare_steps(plan, config, config.evaluation, log),
        _compare_epochs(call, entries),
        lag.difference,
    ]
    differences = [difference for difference in candidates if difference]
    first = min(differences, key=lambda difference: difference.step, default=None)

    notes = list(lag.notes)
    is_lag_unexplained = lag.steps > 0 and not config.fp16
    if is_lag_unexplained:
        notes.append(
            "the arguments do not have fp16; "
            "if the launcher or DeepSpeed turned it on, add fp16=True"
        )
    return Comparison(
        matches=log.total == call.totals.steps and not first and not is_lag_unexplained,
        planned_total=call.totals.steps,
        recorded_total=log.total,
        recorded_step=log.step,
        entries=len(entries),
        difference=first.text if first else None,
        difference_step=first.step if first else None,
        skipped_updates=lag.steps,
        notes=tuple(notes),
    )


def _read_entries(history: object) -> Iterator[_LogEntry]:
    """The logs and evaluations that training made."""
    if not isinstance(history, (list, tuple)) or not all(
        isinstance(entry, Mapping) for entry in history
    ):
        where = Where("trainer_state", "log_history", history)
        raise ConfigError(f"{where}: it must be a list of mappings.")
    summary_step = None
    for entry in history:
        step = check_int(entry.get("step"), Where("log_history", "step", entry.get("step")), 0)
        is_log = "loss" in entry
        is_evaluation = any(str(key).startswith("eval_") for key in entry)
        if "total_flos" in entry:  # train() ends with this, and a later evaluate() is not its own
            summary_step = step
        elif step != summary_step and (is_log or is_evaluation):
            yield _LogEntry(
                event="log" if is_log else "validation",
                step=step,
                epoch=_optional_float(entry, "epoch"),
                lr=_optional_float(entry, "learning_rate"),
            )


def _optional_float(entry: Mapping[str, object], key: str) -> float | None:
    value = entry.get(key)
    if value is None:
        return None
    return check_float(value, Where("log_history", key, value))


def _compare_ends(call: TrainCall, recorded_step: int) -> _Difference | None:
    if recorded_step > call.last_step:
        return _Difference(call.last_step + 1, "the plan has ended, and the run goes on")
    return None


def _compare_steps(
    plan: Plan, config: TrainerConfig, trigger: Trigger, log: _Log
) -> _Difference | None:
    """The first step at which only one of the plan and the run has this trigger's event."""
    name = trigger.event
    all_steps = (event.step for event in all_events(plan, name))
    planned_steps = itertools.takewhile(lambda step: step <= log.step, all_steps)
    logged_steps = (entry.step for entry in log.entries if entry.event == name)
    pairs = itertools.zip_longest(_without_repeats(planned_steps), _without_repeats(logged_steps))
    for planned, logged in pairs:
        if planned == logged:
            continue
        if logged is not None and (planned is None or logged < planned):
            return _Difference(logged, f"the run has a {name}, and the plan none")
        # A state is written before the events that end its epoch, and before any after training.
        follows_training = name == "validation" and config.eval_after_training
        may_follow_state = trigger.strategy == "epoch" or follows_training
        is_pending = logged is None and planned == log.step and may_follow_state
        if not is_pending:
            return _Difference(planned, f"the plan has a {name}, and the run none")
    return None


def _without_repeats(steps: Iterable[int]) -> Iterator[int]:
    """Several evaluation sets share a step, and count as one event."""
    return (step for step, _ in itertools.groupby(steps))


def _compare_epochs(call: TrainCall, entries: Sequence[_LogEntry]) -> _Difference | None:
    """The epochs show a wrong dataset size even where max_steps fixes the total."""
    steps = range(call.start_step + 1, call.last_step + 1)
    for entry in entries:
        if entry.epoch is None or entry.step not in steps:
            continue
        planned = call.state_epoch(call.updates.nth(entry.step))
        if abs(planned - entry.epoch) > _EPOCH_TOLERANCE:
            text = f"the run is at epoch {entry.epoch:.4g}, and the plan at {planned:.4g}"
            return _Difference(entry.step, text)
    return None


def _compare_lrs(plan: Plan, call: TrainCall, entries: Sequence[_LogEntry]) -> _LRLag:
    last_step = call.last_step
    logged = sorted(
        (entry.step, entry.lr)
        for entry in entries
        if entry.lr is not None and entry.step <= last_step
    )
    steps = np.array([step for step, _ in logged], dtype=np.int64)
    lrs = np.array([lr for _, lr in logged])
    schedule = internals(plan).lr_schedules[OPTIMIZER]
    release = call.config.release

    lag = _measure_lag(schedule, steps, lrs, logs_lr_used=call.config.logs_lr_used)
    # The file does not name its release, so unless the plan does, either way of logging will do.
    if lag.difference and release.is_assumed:
        older_lag = _measure_lag(schedule, steps, lrs, logs_lr_used=False)
        if not older_lag.difference:
            since = VersionBehavior.LOGS_LR_USED.since
            note = f"the log has each next learning rate, as before {since}; give the run's release"
            return _LRLag(older_lag.steps, notes=(note,))
    return lag


def _measure_lag(schedule: LRSchedule, steps: Array, lrs: Array, *, logs_lr_used: bool) -> _LRLag:
    """Follow the logged learning rates along the schedule.

    A skipped update counts as a step but leaves the scheduler where it was, so the lag only grows.
    """
    offset = 1 if logs_lr_used else 0
    lag = 0
    index = 0
    while index < len(steps):
        chunk = slice(index, index + _CHUNK)
        agree = _are_close(_lrs_after(schedule, steps[chunk] - lag - offset), lrs[chunk])
        if agree.all():
            index += len(agree)
            continue

        # Look for the smallest lag that explains the first entry that disagrees.
        index += int(agree.argmin())
        step = int(steps[index])
        max_lag = min(_MAX_INITIAL_SKIPS + step // _MIN_STEPS_PER_LATER_SKIP, lag + _CHUNK)
        lags = np.arange(max_lag, lag - 1, -1, dtype=np.int64)
        planned = _lrs_after(schedule, step - lags - offset)
        fitting = lags[_are_close(planned, lrs[index])]
        if not len(fitting):
            text = f"the run's learning rate is {lrs[index]:.6g}, and the plan's {planned[-1]:.6g}"
            return _LRLag(lag, _Difference(step, text))
        lag = int(fitting.min())
    return _LRLag(lag)


def _lrs_after(schedule: LRSchedule, updates: Array) -> Array:
    """The learning rate after each of these numbers of updates, which are sorted."""
    ticks = np.zeros_like(updates)
    started = updates > 0
    if started.any():
        ticks[started] = schedule.steps.nth(updates[started])
    return schedule.at(ticks)


def _are_close(planned: Array, logged: Array) -> Array:
    return np.isclose(planned, logged, rtol=1e-9, atol=1e-15)
