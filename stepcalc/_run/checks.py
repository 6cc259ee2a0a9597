"""The findings about the plan of a Run."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from stepcalc._run.fixes import Fixes
from stepcalc._run.lr_checks import check_learning_rates
from stepcalc._run.lr_schedule import SWA_AVERAGE
from stepcalc._run.phases import Phase
from stepcalc._run.resolved import ResolvedRun
from stepcalc._run.rounding_checks import check_lost_events, find_lost_events
from stepcalc.amounts import Amount
from stepcalc.model.cadences import Cadence, Every, cadence_amounts
from stepcalc.model.event_names import optimizer_event
from stepcalc.planning import checks
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan

# An event's fix copies all of the run's events, so it is built only once something is found.
_FIX_TO_COME = ""


def check_run(resolved: ResolvedRun, plan: Plan) -> Iterator[Finding]:
    fixes = Fixes(resolved, plan)
    if plan.end.updates == plan.start.updates:
        yield from checks.empty_run(plan, fixes.one_more_update())
        return
    yield from _check_data(resolved, plan, fixes)
    yield from _check_global_step(resolved, plan, fixes)
    yield from check_learning_rates(resolved, plan, fixes)
    yield from _check_built_in_events(resolved, plan, fixes)

    lost = find_lost_events(resolved)
    yield from check_lost_events(lost, resolved, fixes)
    for name, cadence in resolved.cadences.items():
        if name not in lost:
            yield from _check_ever_fires(name, plan, fixes)
        yield from _check_user_event(name, cadence, plan, fixes)
    if "checkpoint" in plan.events:
        if "checkpoint" not in lost:
            yield from _check_final_checkpoint(plan, fixes)
        yield from _check_validated_saves(plan, fixes)


def _check_data(resolved: ResolvedRun, plan: Plan, fixes: Fixes) -> Iterator[Finding]:
    data = resolved.run.data
    if plan.end.epoch == plan.start.epoch:
        return
    phase = _last_phase_with_a_whole_epoch(resolved, plan)
    if phase and phase.full_epoch and data.leftover == "flush":
        accumulation = phase.batch.accumulation
        yield from checks.short_window(
            phase.full_epoch.batches, accumulation, fixes.carry_leftover()
        )
    if data.samples:
        _, dropped = resolved.layout.padded_and_dropped(plan.end.batches)
        dataset_size = resolved.layout.phase_at(plan.start.batches).dataset_size
        yield from checks.dropped_samples(
            dropped, dataset_size, fixes.drop_nothing(), cause="The run", epochs=plan.end.epoch
        )


def _last_phase_with_a_whole_epoch(resolved: ResolvedRun, plan: Plan) -> Phase | None:
    """The last batch phase that runs an epoch from start to end, where that end is in the plan."""
    epochs = resolved.clock.epochs
    assert epochs
    found = None
    for phase, start, stop in resolved.layout.phase_ranges(plan.start.batches, plan.end.batches):
        last_epoch_end = epochs.ends.latest(stop)
        if last_epoch_end > start and epochs.ends.latest(last_epoch_end - 1) >= phase.at:
            found = phase
    return found


def _check_global_step(resolved: ResolvedRun, plan: Plan, fixes: Fixes) -> Iterator[Finding]:
    amounts_by_setting = {"length": [resolved.target.length]}
    for name, cadence in resolved.cadences.items():
        amounts_by_setting[name] = list(cadence_amounts(cadence))

    settings = {}
    for name, amounts in amounts_by_setting.items():
        if any(amount.unit == "steps" and not amount.share for amount in amounts):
            settings[name] = _single_count(amounts)
    yield from checks.global_step_stride(plan, settings, fixes.count_updates())


def _single_count(amounts: list[Amount]) -> int | None:
    if len(amounts) == 1 and amounts[0].value.denominator == 1:
        return int(amounts[0].value)
    return None


def _check_built_in_events(resolved: ResolvedRun, plan: Plan, fixes: Fixes) -> Iterator[Finding]:
    for optimizer in resolved.run.optimizers:
        event = optimizer_event(optimizer.name)
        for finding in checks.never_fires(plan, event, _FIX_TO_COME):
            yield attrs.evolve(finding, fix=fixes.step_every_update(optimizer))
    if SWA_AVERAGE in plan.events:
        yield from checks.never_fires(plan, SWA_AVERAGE, fixes.average_sooner())


def _check_ever_fires(name: str, plan: Plan, fixes: Fixes) -> Iterator[Finding]:
    for finding in checks.never_fires(plan, name, _FIX_TO_COME):
        yield attrs.evolve(finding, fix=fixes.fire_ten_times(name))


def _check_user_event(name: str, cadence: Cadence, plan: Plan, fixes: Fixes) -> Iterator[Finding]:
    needs_fresh_weights = name != "log"
    for finding in checks.mid_window(plan, name, _FIX_TO_COME, serious=needs_fresh_weights):
        yield attrs.evolve(finding, fix=fixes.fire_on_updates(name))

    if isinstance(cadence, Every) and _may_be_uneven_by_accident(cadence):
        for finding in checks.uneven_cadence(plan, name, _FIX_TO_COME, unit=cadence.amount.unit):
            yield attrs.evolve(finding, fix=fixes.count_over_run(name, cadence))


def _check_final_checkpoint(plan: Plan, fixes: Fixes) -> Iterator[Finding]:
    for finding in checks.no_final_checkpoint(plan, _FIX_TO_COME):
        yield attrs.evolve(finding, fix=fixes.save_at_end())


def _check_validated_saves(plan: Plan, fixes: Fixes) -> Iterator[Finding]:
    if "validation" in plan.events:
        for finding in checks.save_without_validation(plan, _FIX_TO_COME, serious=False):
            yield attrs.evolve(finding, fix=fixes.validate_each_save())


def _may_be_uneven_by_accident(cadence: Every) -> bool:
    """Whether this is a plain interval, in updates or batches, that restarts each epoch."""
    if cadence.per == "run" or cadence.start or cadence.until or cadence.amount.share:
        return False
    return cadence.amount.unit in ("updates", "batches")
