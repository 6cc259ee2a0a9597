"""The plan of a live `Trainer.fit()`, read just before its first batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch.optim.lr_scheduler import LRScheduler

from stepcalc.adapters.torch.scheduler_checks import with_scheduler
from stepcalc.adapters.torch.scheduler_trial import followed_group, group_lr
from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.kit import Fix, with_assumptions
from stepcalc.frameworks.lightning import _live
from stepcalc.frameworks.lightning._build import lightning_origin, plan_fit, resume_fit
from stepcalc.frameworks.lightning._checkpoints import locate_checkpoint
from stepcalc.frameworks.lightning._epoch_groups import ActiveScheduler
from stepcalc.frameworks.lightning._fixes import SCHEDULER_GROUP
from stepcalc.frameworks.lightning._inputs import LightningArgs, read_args, with_changes
from stepcalc.frameworks.lightning._objects import class_names, live_version
from stepcalc.frameworks.lightning._unseen import with_unseen
from stepcalc.planning.clock import FIRST_OPTIMIZER
from stepcalc.planning.listed_lr import with_listed_lr
from stepcalc.planning.plan import Plan, with_findings
from stepcalc.points import NEVER
from stepcalc.tables import pluralize

_STEP_EACH_UPDATE = Fix(
    {f"{SCHEDULER_GROUP}.interval": "step"},
    python='"interval": "step" beside the scheduler in configure_optimizers',
)


def plan_live_fit(
    trainer: Any, module: Any, *, checkpoint: Mapping[str, object] | None, reads_estimate: bool
) -> Plan:
    args = _read_live_args(trainer, module, reads_estimate)
    if checkpoint is not None:
        plan = _plan_resumed(args, checkpoint, trainer)
    elif trainer.global_step:
        raise NotModelled(
            f"this Trainer has made {pluralize(trainer.global_step, 'step')} and goes on from "
            "there; use a new Trainer for each fit, with ckpt_path to continue."
        )
    else:
        plan = plan_fit(args)
    plan = with_unseen(
        plan, args, trainer=trainer, module=module, dataloader=trainer.train_dataloader
    )
    return _with_learning_rates(plan, trainer, module)


def _read_live_args(trainer: Any, module: Any, reads_estimate: bool) -> LightningArgs:
    val_dataloader = trainer.val_dataloaders
    if val_dataloader is None and trainer.enable_validation:
        val_dataloader = {}  # it is set up only when the first validation is near
    module_arguments = _live.module_arguments(module)
    assert isinstance(module_arguments, dict)
    trainer_arguments = _live.trainer_arguments(trainer)

    # By now SWA has added its BatchNorm epoch, and has turned a share into an epoch, perhaps 0.
    swa_arguments = None
    for callback in trainer.callbacks:
        if "StochasticWeightAveraging" in class_names(callback):
            trainer_arguments["max_epochs"] = callback._max_epochs
            swa_arguments = {
                "swa_epoch_start": max(1, callback._swa_epoch_start),
                "annealing_strategy": callback._annealing_strategy,
            }
    return read_args(
        dataloader=trainer.train_dataloader,
        trainer=trainer_arguments,
        val_dataloader=val_dataloader,
        module={**module_arguments, "reads_estimate": reads_estimate},
        optimizers=[_describe_optimizer(trainer, optimizer) for optimizer in trainer.optimizers],
        swa=swa_arguments,
        version=live_version(trainer),
    )


def _describe_optimizer(trainer: Any, optimizer: Any) -> dict[str, object]:
    configs = trainer.lr_scheduler_configs
    if not configs or not trainer.lightning_module.automatic_optimization:
        return {"optimizer": optimizer}
    first = configs[0]  # automatic optimization has one optimizer
    scheduler = {
        name: getattr(first, name) for name in ("interval", "frequency", "reduce_on_plateau")
    }
    return {"optimizer": optimizer, "scheduler": scheduler}


def _plan_resumed(args: LightningArgs, checkpoint: Mapping[str, object], trainer: Any) -> Plan:
    """A checkpoint does not hold its run's arguments, so they are taken to be those of this one."""
    for earlier in _earlier_runs(args, trainer):
        try:
            past = plan_fit(earlier)
            saved = locate_checkpoint(past, lightning_origin(past).fit, checkpoint)
        except ConfigError:
            continue
        resume = resume_fit(past, saved, args)
        plan = with_findings(resume.plan, resume.defects)
        return with_assumptions(plan, ["the run that saved the checkpoint had these batches too"])
    raise NotModelled(
        f"a run with these arguments does not reach the checkpoint at step {trainer.global_step:,} "
        "with its counters; plan the first run, and give that to lightning.resume."
    )


def _earlier_runs(args: LightningArgs, trainer: Any) -> Iterator[LightningArgs]:
    """A resume most often changes only the limits, and the checkpoint may be from the old end."""
    yield args
    yield with_changes(args, {"trainer.max_steps": trainer.global_step, "trainer.max_epochs": -1})
    epochs = trainer.fit_loop.epoch_progress.total.started
    yield with_changes(args, {"trainer.max_steps": -1, "trainer.max_epochs": epochs})


def _with_learning_rates(plan: Plan, trainer: Any, module: Any) -> Plan:
    gap = _why_rates_are_unknown(trainer, module)
    if gap:
        return with_assumptions(plan, [gap])

    groups = lightning_origin(plan).fit.groups
    under_swa = [group.start for group in groups if group.scheduler is not ActiveScheduler.MODULE]
    known_until = min(under_swa, default=NEVER)
    if under_swa:
        plan = with_assumptions(plan, ["the learning rates are not known once SWA sets them"])
    for config in trainer.lr_scheduler_configs:
        return with_scheduler(
            plan,
            FIRST_OPTIMIZER,
            config.scheduler,
            step_each_update=_STEP_EACH_UPDATE,
            known_until=known_until,
        )
    (optimizer,) = trainer.optimizers
    lr = group_lr(optimizer.param_groups[followed_group(optimizer)])
    return with_listed_lr(plan, FIRST_OPTIMIZER, np.array([lr]), known_until=known_until)


def _why_rates_are_unknown(trainer: Any, module: Any) -> str | None:
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    if not module.automatic_optimization:
        return (
            "training_step steps each optimizer once on every batch; "
            "the learning rates are its own affair"
        )
    if len(schedulers) > 1:
        return f"the learning rates are not known, because {len(schedulers)} schedulers set them"
    if not schedulers and "optimizer_step" in _live.module_hooks(module):
        return "the learning rates are not known, because optimizer_step may set them"
    if schedulers and not isinstance(schedulers[0], LRScheduler):
        name = type(schedulers[0]).__name__
        return f"the learning rates are not known, because {name} is not a scheduler of torch's"
    return None
