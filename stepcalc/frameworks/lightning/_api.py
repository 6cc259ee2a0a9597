"""The public `plan` and `resume`."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from stepcalc.frameworks.lightning._build import lightning_origin, plan_fit, resume_fit
from stepcalc.frameworks.lightning._checkpoints import locate_checkpoint
from stepcalc.frameworks.lightning._inputs import override_args, read_args
from stepcalc.frameworks.lightning._live import module_callbacks
from stepcalc.frameworks.lightning._live_loaders import find_loaders
from stepcalc.frameworks.lightning._objects import live_version
from stepcalc.frameworks.lightning._unseen import with_unseen
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan
from stepcalc.planning.results import Resume


def plan(
    *,
    dataloader: object = None,
    trainer: object = None,
    val_dataloader: object = None,
    checkpoint: object = None,
    module: object = None,
    optimizers: object = None,
    accumulation_scheduler: object = None,
    swa: object = None,
    datamodule: object = None,
    version: str | None = None,
) -> Plan:
    """Predict what `Trainer.fit` will do.

    Each argument is the live object, or a mapping of its arguments.

    In the findings of `sc.check`, each key of `changes` starts with one of these keywords, as in
    `"trainer.max_steps"` or `"optimizers.0.scheduler.interval"`. Put its value, even None, into
    that mapping.

    Args:
        dataloader: The training DataLoader. A mapping has `dataset_size`, `batch_size` and
            `drop_last`. It may add `"sized": False` for a stream with no length, and
            `"stateful": True` for torchdata's StatefulDataLoader. By default, that of
            `datamodule` or of a live `module`.
        trainer: The Trainer. Its callbacks are read too.
        val_dataloader: The validation loader. `{}` says only that there is one.
        checkpoint: The ModelCheckpoint, in place of the Trainer's. For several, list them in the
            Trainer's `callbacks`.
        module: The LightningModule. A mapping has `automatic_optimization`, `batch_norm` (it has
            such layers) and `reads_estimate` (it reads `estimated_stepping_batches`).
        optimizers: A mapping for each optimizer. Its `scheduler` has `interval`, `frequency` and
            `reduce_on_plateau`. In manual optimization, it steps `repeats` times on one batch in
            `every`. What `configure_optimizers` returns will do too. By default there is one
            optimizer, with no scheduler.
        accumulation_scheduler: The GradientAccumulationScheduler, or its factors by epoch.
        swa: The StochasticWeightAveraging callback.
        datamodule: A live LightningDataModule, in place of both loaders. Its `setup("fit")` and
            its loaders' hooks are called on a copy. `prepare_data` is not.
        version: The release of Lightning. By default that of a live object, or else the newest
            that is tested.

    Returns:
        The plan. It has the scheduler's steps, but no learning rates.

    Raises:
        ConfigError: Lightning would refuse the arguments, or the run would never end.
        NotModelled: The run depends on something else, such as the machine's speed.

    Examples:
        >>> from stepcalc.frameworks import lightning
        >>> plan = lightning.plan(
        ...     trainer={"max_epochs": 1, "accumulate_grad_batches": 8, "val_check_interval": 100},
        ...     dataloader={"dataset_size": 400},
        ...     val_dataloader={},
        ... )
        >>> [event.step for event in plan.events["validation"]]
        [12, 25, 37, 50]
    """
    dataloader, val_dataloader = find_loaders(
        dataloader=dataloader,
        val_dataloader=val_dataloader,
        datamodule=datamodule,
        module=module,
        trainer=trainer,
    )
    added_callbacks = module_callbacks(module, trainer)
    if version is None:
        version = live_version(trainer, module, datamodule, checkpoint, accumulation_scheduler, swa)
    args = read_args(
        dataloader=dataloader,
        trainer=trainer,
        val_dataloader=val_dataloader,
        checkpoint=checkpoint,
        module=module,
        optimizers=optimizers,
        accumulation_scheduler=accumulation_scheduler,
        swa=swa,
        version=version,
        module_callbacks=added_callbacks,
    )
    return with_unseen(
        plan_fit(args),
        args,
        trainer=trainer,
        module=module,
        dataloader=dataloader,
        callbacks=[*added_callbacks, checkpoint, accumulation_scheduler, swa],
    )


def resume(
    plan: Plan,
    checkpoint: Event | Mapping[str, object],
    *,
    trainer: object = None,
    dataloader: object = None,
) -> Resume:
    """Predict what `Trainer.fit(ckpt_path=...)` will do, Lightning's defects included.

    Args:
        plan: The plan of the fit that saved the checkpoint.
        checkpoint: One of `plan.events["checkpoint"]`, the dict that `torch.load` returns, or
            just `{"global_step": n}`.
        trainer: The Trainer's arguments that change, or the new Trainer.
        dataloader: The loader's arguments that change, or the new DataLoader.

    Returns:
        The rest of the run, where its data starts, and what the resume gets wrong.

    Raises:
        ConfigError: The checkpoint is not on the plan, or Lightning would refuse it or crash.
        NotModelled: What follows cannot be predicted, as when a stateful loader changes.

    Examples:
        >>> from stepcalc.frameworks import lightning
        >>> plan = lightning.plan(
        ...     trainer={"max_epochs": 2},
        ...     dataloader={"dataset_size": 100, "batch_size": 10},
        ...     checkpoint={"every_n_train_steps": 4},
        ... )
        >>> resume = lightning.resume(plan, plan.events["checkpoint"][0])
        >>> resume.first_sample, resume.repeated_samples, resume.unseen_samples
        (0, 40, 40)
    """
    origin = lightning_origin(plan)
    saved = locate_checkpoint(plan, origin.fit, checkpoint)
    args = override_args(origin.fit.settings.args, trainer=trainer, dataloader=dataloader)
    resumed = resume_fit(plan, saved, args)
    rest = with_unseen(resumed.plan, args, trainer=trainer, dataloader=dataloader)
    return attrs.evolve(resumed, plan=rest)
