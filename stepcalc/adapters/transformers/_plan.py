"""The plan of a live `Trainer.train()`: its arguments, corrected by what its objects show."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import attrs
from transformers.trainer_utils import has_length

from stepcalc.adapters.torch.scheduler_checks import with_scheduler
from stepcalc.adapters.transformers._live_run import LiveRun, LRSource, changed
from stepcalc.adapters.transformers._resume import plan_resumed
from stepcalc.errors import NotModelled
from stepcalc.frameworks import transformers
from stepcalc.frameworks.transformers._events import OPTIMIZER
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._plan import trainer_origin
from stepcalc.planning.plan import Plan, with_assumptions
from stepcalc.tables import pluralize

_NO_SCHEDULE = {
    "lr_scheduler_type": "constant",
    "lr_scheduler_kwargs": None,
    "warmup_steps": 0,
    "warmup_ratio": None,
}


def plan_live_run(run: LiveRun) -> Plan:
    args = _with_real_batch_size(run)
    if run.lr_source is LRSource.SCRIPT:
        args = changed(args, **_NO_SCHEDULE)
    plan = _plan_on_loader(attrs.evolve(run, args=args))
    plan = with_assumptions(plan, _assumptions(run))

    if run.lr_source is LRSource.SCRIPT:
        source = f"the learning rates are the live {type(run.scheduler).__name__}'s"
        plan = with_assumptions(plan, [f"{source}, whatever the arguments say of them"])
        return with_scheduler(plan, OPTIMIZER, run.scheduler)
    if run.lr_source is LRSource.ARGUMENTS and not _starts_as_planned(run, plan):
        return with_scheduler(plan, OPTIMIZER, run.scheduler, has_findings=False)
    return plan  # its formulas hold for a run of any length


def _with_real_batch_size(run: LiveRun) -> Any:
    """To the loop, DataParallel is one device. A search for a batch size begins each try anew."""
    batch_size = run.args.train_batch_size
    if run.args.auto_find_batch_size:
        batch_size = run.state.train_batch_size
    if run.args.n_gpu <= 1 and not run.args.auto_find_batch_size:
        return run.args
    return changed(
        run.args, per_device_train_batch_size=batch_size, _n_gpu=1, auto_find_batch_size=False
    )


def _plan_on_loader(run: LiveRun) -> Plan:
    """A script may bring its own sampler or loader, whose length then has the last word."""
    if not run.is_sized:
        return _plan(run, None)
    batches = len(run.loader)
    dataset = getattr(run.loader, "dataset", None)
    if has_length(dataset):
        plan = _plan(run, len(dataset))
        if _call(plan).loader.batches == batches:
            return plan

    samples = batches * run.args.train_batch_size * run.args.world_size
    plan = _plan(run, samples)
    if _call(plan).loader.batches != batches:
        raise NotModelled(
            f"the loader has {pluralize(batches, 'batch')}, which the arguments do not explain."
        )
    return with_assumptions(plan, [f"each of the loader's {batches:,} batches is full"])


def _plan(run: LiveRun, dataset_size: int | None) -> Plan:
    def plan_launch(args: object) -> Plan:
        return transformers.plan(args=args, dataset_size=dataset_size, sized=run.is_sized)

    if run.is_resumed:
        return plan_resumed(run, plan_launch)
    return plan_launch(run.args)


def _call(plan: Plan) -> TrainCall:
    return trainer_origin(plan, "Preflight").call


def _starts_as_planned(run: LiveRun, plan: Plan) -> bool:
    """A checkpoint can bring back what the arguments do not say, such as an old learning rate."""
    planned_steps = _call(plan).scheduler_steps_at(run.state.global_step)
    has_planned_lr = math.isclose(run.lr, plan.lr(plan.start), rel_tol=1e-12)
    return has_planned_lr and bool(run.scheduler.last_epoch == planned_steps)


def _assumptions(run: LiveRun) -> Iterator[str]:
    for reason in run.reasons_to_stop():
        yield f"{reason} does not end the run sooner"
    if not run.is_sized:
        yield "the stream outlasts the run"
    if run.args.auto_find_batch_size:
        yield "this batch size fits in memory"
    if run.args.n_gpu > 1:
        yield f"DataParallel's {run.args.n_gpu} GPUs count as one device, with all their samples"
    if run.args.fp16:
        yield "fp16 skips no update, after which the learning rates would come a step later"
