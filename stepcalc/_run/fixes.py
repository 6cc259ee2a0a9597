"""The fixes for a Run's findings, as keywords of `sc.Run`, or of `sc.resume` after a resume."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from fractions import Fraction

import attrs

from stepcalc._run.lr_curves import DATA_UNITS
from stepcalc._run.lr_schedule import SWA_SCHEDULER, SchedulerPhase
from stepcalc._run.per_epoch import fires_at_epoch_starts
from stepcalc._run.resolved import ResolvedRun
from stepcalc.amounts import Amount, batches, share, updates
from stepcalc.lr import chain
from stepcalc.model.cadences import At, Cadence, Doubling, Every, at, times
from stepcalc.model.curves import Curve
from stepcalc.model.fields import FrozenMap
from stepcalc.model.optimizers import Optimizer, Scheduler
from stepcalc.model.run import Change
from stepcalc.planning.findings import Fix
from stepcalc.planning.plan import Plan
from stepcalc.points import Number, ceil_div

NEW_LR = Fix(
    note="give sc.resume a new lr",
    cli_note="give the resume a new learning rate, with --new lr=VALUE",
)

_WARMUP_SHARE = Fraction(1, 20)


@attrs.frozen
class Fixes:
    """Builds the fixes for one plan."""

    resolved: ResolvedRun
    plan: Plan

    @property
    def is_resumed(self) -> bool:
        return bool(self.plan.start.batches or self.resolved.run.changes)

    @property
    def latest_change(self) -> Change:
        """What the resume that starts this plan was given. A fix must not take that away."""
        start = self.plan.start.batches
        for change in reversed(self.resolved.run.changes):
            if change.at == start:
                return change
        return Change(at=start)

    # The length, the data and the optimizers.

    def one_more_update(self) -> Fix:
        length = updates(self.plan.start.updates + 1)
        return Fix({"length": str(length)}, "or a longer one")

    def round_up(self) -> Fix:
        if not self.is_resumed:
            return Fix({"rounding": "up"}, "so that the run reaches its length")
        # A resume cannot change the rounding, but it can ask for what rounding up would give.
        clock = self.resolved.clock
        length = self.resolved.target.length
        if length.unit == "batches":
            longer = batches(clock.end + 1)
        elif length.unit in DATA_UNITS:  # after a smaller batch, one more update may not be enough
            longer = updates(clock.updates.count(clock.tick(length.unit, length.value)))
        else:
            longer = updates(self.plan.end.updates + 1)
        return Fix({"length": str(longer)}, "so that the run reaches its length")

    def carry_leftover(self) -> Fix:
        data = attrs.evolve(self.resolved.run.data, leftover="carry")
        return Fix({"data": data}, python="Data(leftover='carry')", first_run=self.is_resumed)

    def drop_nothing(self) -> Fix:
        data = self.resolved.run.data
        keywords = []
        if data.shards == "drop":
            data = attrs.evolve(data, shards="pad")
            keywords.append("shards='pad'")
        if data.last_batch == "drop":
            data = attrs.evolve(data, last_batch="keep")
            keywords.append("last_batch='keep'")
        if data.leftover == "drop":
            data = attrs.evolve(data, leftover="flush")
            keywords.append("leftover='flush'")
        python = f"Data({', '.join(keywords)})"
        return Fix({"data": data}, python=python, first_run=self.is_resumed)

    def count_updates(self) -> Fix:
        last_optimizer = self.resolved.run.optimizers[-1]
        note = f"or count in 'updates' or '{last_optimizer.name} steps'"
        return Fix({"global_step": "updates"}, note, first_run=self.is_resumed)

    def step_every_update(self, optimizer: Optimizer) -> Fix:
        return self._new_optimizer(
            attrs.evolve(optimizer, every="1 update"),
            python=f"Optimizer({optimizer.name!r}, every='1 update')",
            note="or another short interval",
        )

    def average_sooner(self) -> Fix:
        return Fix(note="give SWA an earlier start or a shorter every", first_run=self.is_resumed)

    def _new_optimizer(self, new: Optimizer, *, python: str, note: str) -> Fix:
        optimizers = {optimizer.name: optimizer for optimizer in self.resolved.run.optimizers}
        optimizers[new.name] = new
        changes = {"optimizers": tuple(optimizers.values())}
        return Fix(changes, note, python=python, first_run=self.is_resumed)

    # Learning rates.

    def shorter_warmup(self, optimizer: Optimizer, phase: SchedulerPhase, available: Number) -> Fix:
        scheduler = phase.scheduler
        if scheduler.curve.parts[0].kind == "one_cycle":  # its rise is a part of its length
            return Fix(note="give the one-cycle curve a smaller rise, or an earlier until")
        size: Number = available * _WARMUP_SHARE
        if phase.axis != "epochs":  # other counters are whole numbers
            size = int(size)
        warmup = Amount(size, phase.axis)
        curve = _with_settings(scheduler.curve, 0, warmup=warmup)
        return self._new_scheduler(
            optimizer,
            phase,
            attrs.evolve(scheduler, curve=curve),
            python=f"warmup='{warmup}'",
            note="or a small share such as '5%'",
        )

    def end_curve_with_run(self, optimizer: Optimizer, phase: SchedulerPhase) -> Fix:
        scheduler = phase.scheduler
        parts = scheduler.curve.parts
        run_end = self.resolved.clock.value_at(phase.axis, self.plan.end.batches)
        if len(parts) > 1 and phase.curve.last_warmup_end > run_end:
            return Fix(note="shorten the chain's earlier curves, so that its last one has room")
        curve = _with_settings(scheduler.curve, -1, until=None)
        return self._new_scheduler(
            optimizer,
            phase,
            attrs.evolve(scheduler, curve=curve),
            python="until=None",
            note="so that the curve ends with the run",
        )

    def step_with_optimizer(self, optimizer: Optimizer, phase: SchedulerPhase) -> Fix:
        return self._new_scheduler(
            optimizer,
            phase,
            Scheduler(phase.scheduler.curve),
            python="Scheduler(every=None)",
            note="so that it steps with its optimizer",
        )

    def _new_scheduler(
        self,
        optimizer: Optimizer,
        phase: SchedulerPhase,
        scheduler: Scheduler,
        *,
        python: str,
        note: str,
    ) -> Fix:
        """Put a scheduler in the place of this phase's, wherever the user gave that."""
        if optimizer.swa and phase.event == SWA_SCHEDULER:
            swa = attrs.evolve(optimizer.swa, lr=scheduler)
            return self._new_optimizer(attrs.evolve(optimizer, swa=swa), python=python, note=note)
        if not self.is_resumed:
            optimizer = attrs.evolve(optimizer, lr=scheduler)
            return self._new_optimizer(optimizer, python=python, note=note)

        change = self.latest_change
        if optimizer.name in change.lr and phase.start == change.at:
            return Fix({"lr": {**change.lr, optimizer.name: scheduler}}, note, python=python)
        # A curve that is under way would start again from its beginning, so the user must choose.
        return NEW_LR

    # Events.

    def fire_ten_times(self, name: str) -> Fix:
        return self._new_cadences({name: times(10)}, "or a shorter interval")

    def fire_every(self, name: str, interval: int) -> Fix:
        """A new interval in updates. Single events, such as one at the end, stay."""
        cadence: Cadence = Every(updates(interval))
        for rule in self.resolved.cadences.get(name, cadence).rules:
            if isinstance(rule, (At, Doubling)) or rule == times(1):
                cadence |= rule
        return self._new_cadences({name: cadence})

    def fire_on_updates(self, name: str) -> Fix:
        cadence = self.resolved.cadences[name]
        carries = self.resolved.run.data.leftover == "carry"
        if carries and any(map(fires_at_epoch_starts, cadence.rules)):
            return Fix(note=f"count {name!r} in updates, and not from 0 in each epoch")
        return self._new_cadences({name: self._in_updates(cadence)})

    def save_on_updates(self) -> Fix:
        """For a resume that has gone back to the start of an accumulation window."""
        cadence = self.resolved.run.events.get("checkpoint")
        if cadence is None or self._in_updates(cadence) == cadence:
            return Fix(note="resume from a checkpoint that was saved at an update")
        return self._first_run_cadences({"checkpoint": self._in_updates(cadence)})

    def count_over_run(self, name: str, cadence: Every) -> Fix:
        note = "which does not restart each epoch"
        return self._new_cadences({name: attrs.evolve(cadence, per="run")}, note)

    def save_at_end(self) -> Fix:
        saves = self.resolved.cadences["checkpoint"]
        return self._new_cadences({"checkpoint": saves | at("100%")})

    def validate_each_save(self) -> Fix:
        saves = self.resolved.cadences["checkpoint"]
        cadences = {"validation": self.resolved.cadences["validation"] | saves}
        if not self.is_resumed:
            return self._new_cadences(cadences)
        if self._starts_with_unvalidated_save():  # a new cadence fires only after the resume
            return self._first_run_cadences(cadences)
        cadences["checkpoint"] = saves  # resumes may have moved the saves, so both start afresh
        return self._new_cadences(cadences)

    def _starts_with_unvalidated_save(self) -> bool:
        start = self.plan.start
        first_save = next(iter(self.plan.events["checkpoint"]))
        last_validation = self.resolved.events["validation"].latest(start.batches)
        validated_update = self.resolved.clock.updates.count(last_validation)
        return bool(first_save.at == start.batches and validated_update < start.updates)

    def _first_run_cadences(self, cadences: Mapping[str, Cadence]) -> Fix:
        events = {**self.resolved.run.events, **cadences}
        return Fix({"events": events}, python=_format_events(cadences), first_run=True)

    def _new_cadences(self, cadences: Mapping[str, Cadence], note: str = "") -> Fix:
        others = self.latest_change.events if self.is_resumed else self.resolved.run.events
        return Fix({"events": {**others, **cadences}}, note, python=_format_events(cadences))

    def _in_updates(self, cadence: Cadence) -> Cadence:
        accumulation = self.resolved.batch_at(self.plan.start.batches).accumulation
        rules = [_rule_in_updates(rule, accumulation) for rule in cadence.rules]
        return functools.reduce(operator.or_, rules)


def _with_settings(curve: Curve, index: int, **settings: object) -> Curve:
    """The curve with new settings in one of its parts."""
    parts = list(curve.parts)
    part = parts[index]
    parts[index] = Curve(part.kind, FrozenMap({**part.settings, **settings}))
    if curve.kind == "chain":
        return chain(*parts)
    return parts[0]


def _rule_in_updates(rule: Cadence, accumulation: int) -> Cadence:
    def convert(amount: Amount) -> Amount:
        if amount.unit != "batches":
            return amount
        if amount.share:
            return share(amount.value, of="updates")
        size = amount.value
        return updates(ceil_div(size.numerator, size.denominator * accumulation))

    if isinstance(rule, At):
        return at(*map(convert, rule.amounts))
    if isinstance(rule, Doubling):
        return attrs.evolve(rule, until=convert(rule.until))
    if isinstance(rule, Every):
        return attrs.evolve(rule, amount=convert(rule.amount))
    return rule


def _format_events(cadences: Mapping[str, Cadence]) -> str:
    """The `events` keyword as Python code."""
    items = []
    for name, cadence in cadences.items():
        code = " | ".join(f"sc.{rule!r}" for rule in cadence.rules)
        items.append(f"{name!r}: {code}")
    return f"events={{{', '.join(items)}}}"
