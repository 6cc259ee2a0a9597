"""What the user's objects may do that no argument shows: their own code, and idle attributes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stepcalc.frameworks.kit import Fix, build_finding, checks, with_assumptions
from stepcalc.frameworks.lightning._callbacks import (
    CALLBACK_CLASSES,
    EARLY_STOPPING,
    OTHER_CHECKPOINTS,
    TIMER,
    list_callbacks,
)
from stepcalc.frameworks.lightning._inputs import LightningArgs
from stepcalc.frameworks.lightning._live import module_hooks, trainer_arguments
from stepcalc.frameworks.lightning._live_loaders import split_loaders
from stepcalc.frameworks.lightning._objects import (
    LIGHTNING_PACKAGES,
    class_names,
    lightning_bases,
    overridden_methods,
    package_of,
)
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan, with_findings
from stepcalc.tables import join_truncated

MODELLED_CALLBACKS = (*CALLBACK_CLASSES.values(), *OTHER_CHECKPOINTS, EARLY_STOPPING, TIMER)
# Lightning's own callbacks that move no step and no event. Any other is an assumption.
HARMLESS_CALLBACKS = (
    "BackboneFinetuning", "BaseFinetuning", "BasePredictionWriter", "Callback",
    "DeviceStatsMonitor", "EMAWeightAveraging", "LearningRateMonitor", "ModelPruning",
    "ModelSummary", "ProgressBar", "RichModelSummary", "RichProgressBar", "SaveConfigCallback",
    "ThroughputMonitor", "TQDMProgressBar", "WeightAveraging",
)  # fmt: skip

# The plan reads these, or has an assumption of their own for them.
READ_HOOKS = (
    "configure_callbacks", "configure_optimizers", "train_dataloader", "training_step",
    "val_dataloader", "validation_step",
)  # fmt: skip
# These build the model, move data, or belong to another stage than fitting. Any other hook that
# is overridden might stop the run, skip a batch or save, and is an assumption.
_HARMLESS_HOOK = re.compile(
    r"forward|setup|teardown|prepare_data|configure_(model|sharded_model|gradient_clipping)"
    r"|(on_)?(test|predict)_\w+|on_sanity_check_\w+|transfer_batch_to_device"
    r"|on_(before|after)_(batch_transfer|backward|zero_grad)|backward|optimizer_zero_grad"
    r"|on_before_optimizer_step|on_validation_model_\w+|on_(train|fit)_end|on_exception"
    r"|(load_)?state_dict|on_save_checkpoint|log|log_dict|print|(un)?freeze|to|get_metrics"
)

# Attributes that look like settings. Lightning keeps the real ones elsewhere, or has dropped them.
IDLE_ATTRIBUTES = {
    "Trainer": (
        "devices", "enable_checkpointing", "gpus", "max_time", "replace_sampler_ddp",
        "use_distributed_sampler",
    ),
    "ModelCheckpoint": (
        "enable_version_counter", "every_n_train_steps", "every_n_val_epochs", "period",
        "save_on_train_epoch_end", "train_time_interval",
    ),
    "StochasticWeightAveraging": ("annealing_strategy", "swa_epoch_start"),
    "Timer": ("duration",),
    "LightningModule": ("truncated_bptt_steps",),
}  # fmt: skip


def with_unseen(
    plan: Plan,
    args: LightningArgs,
    *,
    trainer: object,
    dataloader: object,
    module: object = None,
    callbacks: Sequence[object] = (),
) -> Plan:
    """The plan, with an assumption or a warning for all that was given and is not in `args`.

    `callbacks` are those that were given beside the Trainer's.
    """
    live_callbacks = [callback for callback in callbacks if lightning_bases(callback)]
    all_callbacks = list_callbacks(trainer_arguments(trainer).get("callbacks"), live_callbacks)
    assumptions = _code_assumptions(
        trainer=trainer, module=module, dataloader=dataloader, callbacks=all_callbacks
    )
    unread = [f"{group.group}.{key}" for group in args.groups() for key in group.unread]
    findings = [
        *checks.unread_settings(unread),
        *_check_idle_attributes([trainer, module, *all_callbacks]),
    ]
    return with_findings(with_assumptions(plan, assumptions), findings)


def _code_assumptions(
    *, trainer: Any, module: object, dataloader: object, callbacks: Sequence[object]
) -> Iterator[str]:
    """What the plan takes on trust about the code in these objects. A mapping has none."""
    suspects = [
        *(f"the module's {name}" for name in _risky_hooks(module)),
        *(f"the Trainer's own {name}" for name in _risky_hooks(trainer)),
        *filter(None, map(_suspect_callback, callbacks)),
        *_custom_loader_parts(dataloader),
    ]
    if "Trainer" in class_names(trainer):
        loops = (trainer.fit_loop, trainer.fit_loop.epoch_loop)
        suspects += [type(loop).__name__ for loop in loops if overridden_methods(loop)]
        if trainer.global_step and not trainer.ckpt_path:
            yield f"a new Trainer: this one has made {trainer.global_step:,} steps, and would go on"
    if suspects:
        yield f"no save, stop or change of batch comes from {join_truncated(suspects)}"


def _risky_hooks(value: object) -> list[str]:
    return [
        name
        for name in module_hooks(value)
        if name not in READ_HOOKS and not _HARMLESS_HOOK.fullmatch(name)
    ]


def _suspect_callback(callback: object) -> str | None:
    """The name of a callback whose effect is not known, or None."""
    known = (*MODELLED_CALLBACKS, *HARMLESS_CALLBACKS)
    if isinstance(callback, Mapping):
        path = str(callback.get("class_path"))
        is_foreign = re.match(r"(?!(pytorch_)?lightning\.).*\.", path)
        return path if is_foreign or class_names(callback)[0] not in known else None
    bases = lightning_bases(callback)
    if not bases or package_of(type(callback)) == "stepcalc":  # which only watches
        return None
    if bases[0].__name__ not in known or _risky_hooks(callback):
        return type(callback).__name__
    return None


def _custom_loader_parts(dataloader: object) -> Iterator[str]:
    """The loader and the sampler, where their `__iter__` is neither torch's nor Lightning's."""
    loaders: list[Any] = split_loaders(dataloader)
    for loader in loaders:
        if isinstance(loader, Mapping):
            parts = [loader.get("sampler")]
        else:
            batch_sampler = getattr(loader, "batch_sampler", None)
            parts = [loader, batch_sampler, getattr(batch_sampler, "sampler", None)]
        for part in parts:
            owner = next((cls for cls in type(part).__mro__ if "__iter__" in vars(cls)), object)
            if package_of(owner) not in ("builtins", "torch", "torchdata", *LIGHTNING_PACKAGES):
                yield type(part).__name__


def _check_idle_attributes(values: Sequence[object]) -> Iterator[Finding]:
    """Warn of a setting that was put on a live object, where Lightning does not look for it."""
    for value in values:
        for base in lightning_bases(value):
            for name in IDLE_ATTRIBUTES.get(base.__name__, ()):
                # A subclass of a callback or Trainer may keep a copy of its own arguments.
                is_plain = base is type(value) or base.__name__ == "LightningModule"
                if is_plain and vars(value).get(name) is not None:
                    message = f"Lightning never reads the attribute {name} of the {base.__name__}."
                    note = "give that setting to the constructor, if it has one, or remove it"
                    yield build_finding("setting-overridden", message, Fix(note=note))
