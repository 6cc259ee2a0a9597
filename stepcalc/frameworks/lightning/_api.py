"""`plan` and `resume`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from stepcalc.errors import ConfigError
from stepcalc.frameworks.lightning import _arguments as arguments
from stepcalc.frameworks.lightning import _checkpoints as checkpoints
from stepcalc.frameworks.lightning import _resume as restart
from stepcalc.frameworks.lightning import _resume_checks as defects
from stepcalc.frameworks.lightning._explain import LightningOrigin, plan_of
from stepcalc.frameworks.lightning._loop import clock_of, fresh
from stepcalc.frameworks.lightning._settings import settle
from stepcalc.planning.events import Event
from stepcalc.planning.plan import Plan, as_plan, assemble, internals
from stepcalc.planning.results import Resume


def plan(
    *,
    dataloader: object,
    trainer: object = None,
    val_dataloader: object = None,
    checkpoint: object = None,
    module: object = None,
    optimizers: Sequence[Mapping[str, Any]] | None = None,
    accumulation_scheduler: object = None,
    swa: object = None,
) -> Plan:
    """What `Trainer.fit` will do. Each group is a mapping of Lightning's arguments, or the live object.

    A loader is `dataset_size`, `batch_size`, `drop_last`, `sized` and `stateful`; `val_dataloader={}`
    says only that there is one. A module is `automatic_optimization`, `batch_norm` and `reads_estimate`.
    Each optimizer may have a `scheduler` and, in manual optimization, steps `repeats` times on one batch in `every`.

    >>> from stepcalc.frameworks import lightning
    >>> trainer = {"max_epochs": 1, "accumulate_grad_batches": 8, "val_check_interval": 100}
    >>> plan = lightning.plan(trainer=trainer, dataloader={"dataset_size": 400}, val_dataloader={})
    >>> [event.step for event in plan.events["validation"]]
    [12, 25, 37, 50]
    """
    callbacks = {
        "checkpoint": checkpoint,
        "accumulation_scheduler": accumulation_scheduler,
        "swa": swa,
    }
    fit = fresh(
        settle(
            arguments.given(trainer, dataloader, val_dataloader, module, optimizers, **callbacks)
        )
    )
    return plan_of(fit, clock_of(fit))


def resume(
    plan: Plan,
    checkpoint: Event | Mapping[str, Any],
    *,
    trainer: object = None,
    dataloader: object = None,
) -> Resume:
    """What `Trainer.fit(ckpt_path=...)` will do, defects included.

    `checkpoint` is one of the plan's checkpoint events, or a checkpoint that you have loaded.
    `trainer` and `dataloader` override the plan's arguments.

    >>> from stepcalc.frameworks import lightning
    >>> loader = {"dataset_size": 100, "batch_size": 10}
    >>> plan = lightning.plan(trainer={"max_epochs": 2}, dataloader=loader, checkpoint={"every_n_train_steps": 4})
    >>> again = lightning.resume(plan, plan.events["checkpoint"][0])
    >>> again.first_sample, again.repeated_samples, again.unseen_samples
    (0, 40, 40)
    """
    origin = internals(as_plan(plan, "resume", "lightning.plan(...)")).origin
    if not isinstance(origin, LightningOrigin):
        raise ConfigError(
            f"resume(plan=...): that is not a plan for Lightning; use {origin.resume_with}."
        )
    saved = checkpoints.locate(plan, origin, checkpoint)
    settings = settle(arguments.overridden(origin.fit.settings.given, trainer, dataloader))
    fit = restart.resumed(origin.fit, saved, settings)
    past = checkpoints.rules_at(plan, origin, saved.tick, saved.hook)
    before = assemble(origin, internals(plan).clock, past, {}, saved.tick)
    return defects.outcome(
        origin.fit,
        saved,
        fit,
        before,
        plan_of(fit, clock_of(fit, internals(plan).clock, saved.epoch), past),
    )
