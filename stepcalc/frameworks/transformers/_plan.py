"""`plan`: the Plan of a `train()` call, on the clock of any calls before it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.transformers import _checks as advice
from stepcalc.frameworks.transformers import _explain as explain
from stepcalc.frameworks.transformers._events import rules_of
from stepcalc.frameworks.transformers._loop import Call, call_of
from stepcalc.frameworks.transformers._settings import Job, job_of
from stepcalc.planning.clock import Clock
from stepcalc.planning.events import Rule
from stepcalc.planning.origin import Finding, Origin, Row
from stepcalc.planning.plan import Plan, as_plan, assemble, internals
from stepcalc.planning.rates import LRPhase, LRSchedule, Segment, rescaled
from stepcalc.points import NOTHING, splice


@attrs.frozen
class TrainerOrigin(Origin):
    """`earlier` holds the jobs whose checkpoints led to this call."""

    call: Call
    earlier: tuple[Job, ...] = ()

    @property
    def title(self) -> str:
        return explain.title(self.call.job)

    @property
    def resume_with(self) -> str:
        return "stepcalc.frameworks.transformers.resume"

    @property
    def keep_last(self) -> int | None:
        call, jobs = self.call, (*self.earlier, self.call.job)
        limits = {max(0, job.args["save_total_limit"] or 0) for job in jobs}
        if any(job.strategy("save") == "best" or (job.monitored and any(limits)) for job in jobs):
            raise NotModelled(
                "a metric decides which checkpoints stay on disk; pass last= for the latest chances."
            )
        if len(limits) > 1:
            raise NotModelled(
                "save_total_limit changed on resuming; pass last= for the latest checkpoints."
            )
        if (
            call.job.strategy("save") == "epoch"
            and call.first_batches
            and call.updates.count(call.first_end) == call.saved.step
        ):
            raise NotModelled(
                "an epoch with no update writes the checkpoint that the run resumed from again."
            )
        return limits.pop() or None

    def global_size(self, tick: int) -> int:
        return self.call.global_size

    def facts(self, plan: Plan) -> Iterable[Row]:
        return explain.facts(self.call)

    def working(self, plan: Plan) -> Iterable[Row]:
        return explain.working(self.call, plan)

    def findings(self, plan: Plan) -> Iterable[Finding]:
        return advice.findings(self.call, plan)


def plan(
    *,
    args: object = None,
    dataset_size: int | None = None,
    world_size: int | None = None,
    sized: bool = True,
    version: str | None = None,
) -> Plan:
    """What `Trainer.train()` does with `args`: a mapping, or a live TrainingArguments.

    `dataset_size` counts the samples after any filtering and packing. With `sized=False` they are a
    stream with no length, and None means that it outlasts the run. `world_size` is the number of
    processes and `version` the release of transformers; they default to those of a live `args`,
    or else to 1 and the newest tested release.

    >>> from stepcalc.frameworks import transformers
    >>> args = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4, "save_steps": 500}
    >>> plan = transformers.plan(args=args, dataset_size=52_002, world_size=8)
    >>> plan.end.global_step, [event.step for event in plan.events["checkpoint"]]
    (1221, [500, 1000, 1221])
    >>> transformers.plan(args=args, dataset_size=52_002, world_size=8, version="4.45.2").end.global_step
    1218
    """
    return plan_of(TrainerOrigin(call_of(job_of(args, dataset_size, world_size, sized, version))))


def plan_of(origin: TrainerOrigin, before: Plan | None = None, past: Sequence[Rule] = ()) -> Plan:
    """`before` is the plan that saved the checkpoint, and `past` what had happened by then."""
    call, saved = origin.call, origin.call.saved
    counters = dict.fromkeys(["updates", "steps", "0 steps"], call.updates)
    samples_before = internals(before).clock.counters["samples"] if before else NOTHING
    counters["samples"] = splice([(-1, samples_before), (saved.at, call.samples())])
    clock = Clock(counters, ["0"], call.epochs(), call.end, saved.at)
    legs = call.curve
    if saved.rates:  # the optimizer comes back with the rate that the old schedule left in it
        legs = [
            Segment(saved.step, saved.rates[1]),
            *rescaled(legs, saved.step + 1, saved.step + 1, 1),
        ]
    regimes = (
        [each for each in internals(before).lr_schedules["0"].phases if each.begin < saved.at]
        if before
        else []
    )
    rate = LRSchedule(call.updates, [*regimes, LRPhase(saved.at, legs, call.updates, in_step=1)])
    return assemble(origin, clock, [*past, *_needed(list(rules_of(call)))], {"0": rate}, saved.at)


def _needed(rules: list[Rule]) -> list[Rule]:
    """The rules that fire, and an idle one for each name that has none."""
    firing = [rule for rule in rules if rule.ticks.size]
    idle = {rule.name: rule for rule in rules if all(rule.name != each.name for each in firing)}
    return [*firing, *idle.values()]


def origin_of(plan: object, caller: str) -> TrainerOrigin:
    origin = internals(as_plan(plan, caller, "transformers.plan(...)")).origin
    if not isinstance(origin, TrainerOrigin):
        raise ConfigError(
            f"{caller}: {origin.title!r} is not the Trainer's; pass transformers.plan(...)."
        )
    return origin
