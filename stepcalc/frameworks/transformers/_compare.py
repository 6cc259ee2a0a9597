"""`compare`: a plan held against the trainer_state.json of a real run."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Mapping, NamedTuple

import attrs
import numpy as np

from stepcalc.errors import ConfigError, short_repr
from stepcalc.frameworks.transformers._loop import Call
from stepcalc.frameworks.transformers._plan import origin_of
from stepcalc.frameworks.transformers._versions import Trait
from stepcalc.model.fields import Where, check_float, check_int
from stepcalc.planning.plan import Plan, all_events, internals
from stepcalc.points import Array
from stepcalc.tables import Table, Tabular, pluralize

_CHUNK = 4096
_ROUNDED_EPOCH = 0.00501  # old releases log the epoch to two decimals


@attrs.frozen(repr=False, kw_only=True)
class Comparison(Tabular):
    """How a run agrees with its plan. It prints as a table.

    `difference` says how the log first departs from the plan, at `difference_step`; both are None if it
    never does. `skipped_updates` is how far the rate trails by the end of the part that agrees.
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

    def _table(self) -> Table:
        total = f"{self.planned_total:,} planned, {self.recorded_total:,} recorded"
        log = f"{pluralize(self.entries, 'entry')} up to step {self.recorded_step:,}, as planned"
        rows = [
            ("total", total),
            (
                "log",
                f"first differs at step {self.difference_step:,}: {self.difference}"
                if self.difference
                else log,
            ),
        ]
        if self.skipped_updates:
            rows.append(
                (
                    "rate",
                    f"trails by {pluralize(self.skipped_updates, 'step')}, as after skipped fp16 updates",
                )
            )
        rows += [("note", note) for note in self.notes]
        return Table(f"The run {'matches' if self.matches else 'differs from'} the plan", rows)


class _Entry(NamedTuple):
    name: str
    step: int
    epoch: float | None
    rate: float | None


class _Trail(NamedTuple):
    """How far the logged rates follow the schedule, and how many steps behind they are by then."""

    lag: int
    departure: tuple[int, str] | None


def compare(plan: Plan, state: Mapping[str, Any]) -> Comparison:
    """Hold a Trainer plan against the contents of a trainer_state.json, from a checkpoint or a finished run.

    The answer `matches` if the totals agree and the log has the planned steps, epochs and rates. A rate
    that trails by a few steps is counted as `skipped_updates`, and matches if the arguments have fp16.

    >>> from stepcalc.frameworks import transformers
    >>> plan = transformers.plan(args={"logging_steps": 10}, dataset_size=80)
    >>> log = [{"step": 10, "loss": 2.1}, {"step": 25, "loss": 1.7}]
    >>> transformers.compare(plan, {"max_steps": 30, "global_step": 30, "log_history": log})
    The run differs from the plan
      total  30 planned, 30 recorded
      log    first differs at step 20: the plan has a log, and the run none
    """
    call = origin_of(plan, "compare").call
    if not isinstance(state, Mapping):
        raise ConfigError(
            f"compare(state={short_repr(state)}): give the contents of trainer_state.json, as a mapping."
        )
    total, reached = (
        check_int(state.get(key), Where("trainer_state", key, state.get(key)), 0)
        for key in ("max_steps", "global_step")
    )
    entries = list(_entries(state.get("log_history", ())))
    trail, notes = _best_trail(
        plan, call, [each for each in entries if each.step <= call.last_step]
    )
    departures = [
        *_beyond(call, reached),
        *(
            found
            for name in ("log", "validation")
            for found in _steps(plan, call, name, entries, reached)
        ),
        *itertools.islice(_epochs(call, entries), 1),
        *filter(None, [trail.departure]),
    ]
    step, difference = min(departures, key=lambda found: found[0], default=(None, None))
    unexplained = trail.lag > 0 and not call.job.args["fp16"]
    if unexplained:
        notes += (
            "the arguments do not have fp16; if the launcher or DeepSpeed turned it on, add fp16=True",
        )
    return Comparison(
        matches=total == call.total and not departures and not unexplained,
        planned_total=call.total,
        recorded_total=total,
        recorded_step=reached,
        entries=len(entries),
        difference=difference,
        difference_step=step,
        skipped_updates=trail.lag,
        notes=notes,
    )


def _entries(history: object) -> Iterator[_Entry]:
    """The logs and evaluations of training. An evaluate() after the closing summary is not one of them."""
    if not isinstance(history, (list, tuple)) or not all(
        isinstance(entry, Mapping) for entry in history
    ):
        raise ConfigError(
            f"{Where('trainer_state', 'log_history', history)}: it must be a list of mappings."
        )
    closed_at = None
    for entry in history:
        step = check_int(entry.get("step"), Where("log_history", "step", entry.get("step")), 0)
        if "total_flos" in entry:
            closed_at = step
        elif step != closed_at and (
            "loss" in entry or any(str(key).startswith("eval_") for key in entry)
        ):
            epoch, rate = (
                None
                if entry.get(key) is None
                else check_float(entry[key], Where("log_history", key, entry[key]))
                for key in ("epoch", "learning_rate")
            )
            yield _Entry("log" if "loss" in entry else "validation", step, epoch, rate)


def _beyond(call: Call, reached: int) -> Iterator[tuple[int, str]]:
    if reached > call.last_step:
        yield call.last_step + 1, "the plan has ended, and the run goes on"


def _steps(
    plan: Plan, call: Call, name: str, entries: Sequence[_Entry], reached: int
) -> Iterator[tuple[int, str]]:
    """The first step at which only one of the two has this event. Several evaluation sets share a step."""
    events = all_events(plan, name)
    due = itertools.takewhile(lambda step: step <= reached, (event.step for event in events))
    seen = (entry.step for entry in entries if entry.name == name)
    # A checkpoint at an update is written before the events that end its epoch.
    may_be_pending = call.job.strategy("logging" if name == "log" else "eval") == "epoch"
    for planned, logged in itertools.zip_longest(
        *((step for step, _ in itertools.groupby(each)) for each in (due, seen))
    ):
        if logged is not None and (planned is None or logged < planned):
            yield logged, f"the run has a {name}, and the plan none"
        elif planned == logged or (logged is None and planned == reached and may_be_pending):
            continue
        else:
            yield planned, f"the plan has a {name}, and the run none"
        return


def _epochs(call: Call, entries: Sequence[_Entry]) -> Iterator[tuple[int, str]]:
    """These show a wrong dataset size even where max_steps fixes the total."""
    for entry in entries:
        if entry.epoch is not None and call.saved.step < entry.step <= call.last_step:
            planned = call.state_epoch(call.updates.nth(entry.step))
            if abs(planned - entry.epoch) > _ROUNDED_EPOCH:
                yield (
                    entry.step,
                    f"the run is at epoch {entry.epoch:.4g}, and the plan at {planned:.4g}",
                )


def _best_trail(
    plan: Plan, call: Call, entries: Sequence[_Entry]
) -> tuple[_Trail, tuple[str, ...]]:
    """The file does not name its release, so unless the plan does, either way of logging the rate will do."""
    rated = sorted((entry.step, entry.rate) for entry in entries if entry.rate is not None)
    steps, rates = (
        np.array([step for step, _ in rated], dtype=np.int64),
        np.array([rate for _, rate in rated]),
    )
    trail = _trail(plan, steps, rates, behind=int(Trait.LOGS_RATE_USED in call.job.release))
    if trail.departure and "version" in call.job.assumed:
        older = _trail(plan, steps, rates, behind=0)
        if not older.departure:
            return older, (
                f"the log has each next rate, as before {Trait.LOGS_RATE_USED.since}; pass version=",
            )
    return trail, ()


def _trail(plan: Plan, steps: Array, rates: Array, behind: int) -> _Trail:
    """A skipped update counts as a step but leaves the scheduler where it was, so the lag can only grow."""
    rate, lag, done = internals(plan).lr_schedules["0"], 0, 0

    def planned(counts: Array) -> Array:
        ticks, some = np.zeros_like(counts), counts > behind
        if some.any():
            ticks[some] = rate.steps.nth(counts[some] - behind)
        return rate.at(ticks)

    def same(a: Array, b: Array) -> Array:
        return np.isclose(a, b, rtol=1e-9, atol=1e-15)

    while done < len(steps):
        agree = same(planned(steps[done : done + _CHUNK] - lag), rates[done : done + _CHUNK])
        done += len(agree) if agree.all() else int(agree.argmin())
        if not agree.all():
            # A loss scale starts high and halves, and then tries to double every thousand steps or so.
            step = int(steps[done])
            counts = np.arange(
                max(step - 32 - step // 500, step - lag - _CHUNK), step - lag + 1, dtype=np.int64
            )
            expected = planned(counts)
            fitting = counts[same(expected, rates[done])]
            if not len(fitting):
                return _Trail(
                    lag,
                    (
                        step,
                        f"the run's rate is {rates[done]:.6g}, and the plan's {expected[-1]:.6g}",
                    ),
                )
            lag = step - int(fitting[-1])
    return _Trail(lag, None)
