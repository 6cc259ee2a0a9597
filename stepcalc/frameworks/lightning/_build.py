"""From checked arguments to a Plan or a Resume, and how either is pickled."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from stepcalc.errors import ConfigError
from stepcalc.frameworks.kit import Origin, Row
from stepcalc.frameworks.lightning import _explain, _on_disk
from stepcalc.frameworks.lightning._checkpoint_state import CheckpointState, checkpoint_state
from stepcalc.frameworks.lightning._checkpoints import locate_checkpoint
from stepcalc.frameworks.lightning._checks import check_fit
from stepcalc.frameworks.lightning._events import HookRule, build_rules, hook_rules
from stepcalc.frameworks.lightning._fixes import save_every
from stepcalc.frameworks.lightning._inputs import LightningArgs, read_args, with_changes
from stepcalc.frameworks.lightning._loop import Fit, build_clock, fresh_fit
from stepcalc.frameworks.lightning._resume import resumed_fit
from stepcalc.frameworks.lightning._resume_checks import check_resume
from stepcalc.frameworks.lightning._savers import Hook
from stepcalc.frameworks.lightning._settings import Settings, resolve
from stepcalc.model.data import Batch
from stepcalc.planning.clock import Clock
from stepcalc.planning.findings import Finding
from stepcalc.planning.job_settings import JobSettings, TimeLimit
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan, as_plan, assemble, internals, rest_of, with_recipe
from stepcalc.planning.results import Resume, finish_resume
from stepcalc.points import Points


@attrs.frozen(repr=False)
class LightningOrigin(Origin):
    """One call of `Trainer.fit`."""

    fit: Fit

    @property
    def title(self) -> str:
        return f"Plan for Lightning {self.fit.settings.release.series}"

    @property
    def resume_with(self) -> str:
        return "stepcalc.frameworks.lightning.resume"

    @property
    def keep_last(self) -> int | None:
        return _on_disk.keep_last(self.fit.settings.saver)

    def batch_at(self, tick: int) -> Batch:
        settings = self.fit.settings
        return Batch(
            settings.loader.batch_size,
            replicas=settings.replicas,
            accumulation=self.fit.batches_per_update(tick),
        )

    def configured_lr(self) -> float | None:
        lr: float | None = self.fit.settings.optimizers[0]["lr"]
        return lr

    def assumptions(self) -> Iterable[str]:
        return _explain.assumptions(self.fit.settings)

    def facts(self, plan: Plan) -> Iterable[Row]:
        return _explain.table_rows(self.fit.settings)

    def working(self, plan: Plan) -> Iterable[Row]:
        return _explain.derivation_rows(self.fit, plan)

    def findings(self, plan: Plan) -> Iterable[Finding]:
        return check_fit(self.fit, plan)

    def _job_settings(self, plan: Plan) -> JobSettings:
        fit = self.fit
        args = fit.settings.args
        max_time = args.trainer["max_time"]

        def resume(checkpoint: Event) -> Resume:
            return resume_fit(plan, locate_checkpoint(plan, fit, checkpoint), args)

        def replan(changes: Mapping[str, object]) -> Plan:
            return plan_fit(with_changes(args, changes))

        # Where an optimizer skips batches, no interval in global_step keeps in step with updates.
        has_even_steps = fit.settings.step_cycle == 1
        return JobSettings(
            budget=None if max_time is None else TimeLimit("max_time", max_time),
            resume=resume,
            checkpoint_fix=functools.partial(save_every, fit) if has_even_steps else None,
            replan=None if fit.is_resumed else replan,
        )

    def _saves_on_disk(self, plan: Plan, tick: int) -> Points | None:
        return _on_disk.saves_on_disk(self.fit, self.fit.settings.saver, plan, tick)


def plan_fit(args: LightningArgs) -> Plan:
    fit = fresh_fit(resolve(args))
    plan = _assemble_fit(fit, build_clock(fit), past_rules=())
    return with_recipe(plan, functools.partial(_unpickle_plan, args.as_keywords()))


def resume_fit(plan: Plan, saved: CheckpointState, args: LightningArgs) -> Resume:
    old_fit = lightning_origin(plan).fit
    new_fit = resumed_fit(old_fit, saved, resolve(args))
    past_rules = _rules_at_save(plan, saved)
    clock = build_clock(new_fit, internals(plan).clock, saved.epoch)
    new_plan = _assemble_fit(new_fit, clock, past_rules)
    before = rest_of(plan, past_rules, saved.tick)

    epoch = new_plan.start.epoch
    position = 0
    for group in new_fit.groups:
        if group.batches:
            epoch = group.first_epoch
            position = group.loader_position
            break
    repeated, unseen = _repeated_and_unseen(old_fit.settings, saved, new_fit)

    resume = Resume(
        plan=new_plan,
        before=before,
        epoch=epoch,
        first_sample=new_fit.settings.loader.samples_read(position),
        skip_batches=position,
        repeated_samples=repeated,
        unseen_samples=unseen,
    )
    checks = functools.partial(check_resume, old_fit=old_fit, saved=saved, new_fit=new_fit)
    replay = functools.partial(
        _unpickle_resume,
        tick=saved.tick,
        hook=saved.hook.name,
        loader_state=saved.loader_state,
        keywords=args.as_keywords(),
    )
    return finish_resume(resume, resumed_from=plan, checks=checks, replay=replay)


def lightning_origin(plan: object) -> LightningOrigin:
    """The origin of a plan that is to be resumed, which must be one of Lightning's."""
    origin = internals(as_plan(plan, "resume", "lightning.plan(...)")).origin
    if not isinstance(origin, LightningOrigin):
        raise ConfigError(
            f"resume(plan=...): that is not a plan for Lightning; use {origin.resume_with}."
        )
    return origin


def _assemble_fit(fit: Fit, clock: Clock, past_rules: Sequence[HookRule]) -> Plan:
    rules = build_rules(fit, clock, past_rules)
    return assemble(LightningOrigin(fit), clock, rules, {}, start=fit.start)


def _rules_at_save(plan: Plan, saved: CheckpointState) -> list[HookRule]:
    """The plan's rules, with all that happens up to the checkpoint marked as done."""
    rules = []
    for rule in hook_rules(plan):
        done_through = saved.tick
        if rule.hook > saved.hook:
            done_through -= 1
        done = max(rule.done, rule.ticks.count(done_through))
        rules.append(attrs.evolve(rule, done=done))
    return rules


def _repeated_and_unseen(old: Settings, saved: CheckpointState, new_fit: Fit) -> tuple[int, int]:
    """The samples read twice, and never, in the interrupted epoch and the first one that runs.

    A sample is known by its place in the epoch's order.
    """
    if not new_fit.groups:
        return 0, 0
    new = new_fit.settings
    first = new_fit.groups[0]
    already_read = old.loader.samples_read(saved.batches_read)
    abandoned = 0
    if first.first_epoch > saved.epoch:
        if old.epoch_is_endless:  # such a stream has no rest to miss, and is read anew
            return min(already_read, new.loader.samples_read(first.batches)), 0
        abandoned = max(0, old.loader.samples_read(old.epoch_batches) - already_read)
        already_read = 0

    start = new.loader.samples_read(first.loader_position)
    stop = new.loader.samples_read(first.loader_position + first.batches)
    unbroken_stop = new.loader.samples_read(new.epoch_batches)
    if first.batches_cut:  # max_steps would have stopped an unbroken run too
        unbroken_stop = min(unbroken_stop, already_read + stop - start)

    repeated = max(0, min(stop, already_read) - start)
    still_due = max(0, unbroken_stop - already_read)
    newly_read = max(0, min(stop, unbroken_stop) - max(start, already_read))
    return repeated, abandoned + still_due - newly_read


# Pickles name these two functions, so they must keep their names and their module.


def _unpickle_plan(keywords: Mapping[str, Any]) -> Plan:
    return plan_fit(read_args(**keywords))


def _unpickle_resume(
    plan: Plan, *, tick: int, hook: str, loader_state: int | None, keywords: Mapping[str, Any]
) -> Resume:
    saved = checkpoint_state(plan, lightning_origin(plan).fit, tick=tick, hook=Hook[hook])
    assert saved is not None  # it was found there when the plan was made
    saved = attrs.evolve(saved, loader_state=loader_state)
    return resume_fit(plan, saved, read_args(**keywords))
