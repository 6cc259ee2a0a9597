"""The TrainingArguments that axolotl derives from its config and its data."""

from __future__ import annotations

import math

from stepcalc.frameworks._hf.batches import ACCUMULATION
from stepcalc.frameworks.axolotl._arguments import BATCH, OWN_SCHEDULERS
from stepcalc.frameworks.axolotl._data import TrainingData
from stepcalc.frameworks.axolotl._validation import has_eval_data
from stepcalc.frameworks.kit import Arguments
from stepcalc.frameworks.transformers._arguments import BATCH as TRAINER_BATCH
from stepcalc.frameworks.transformers._arguments import SAMPLING, argument_error

_DEFAULT_WARMUP_RATIO = 0.03
_MAX_DEFAULT_WARMUP = 100
_DEFAULT_LOGGING_RATIO = 0.005
_MAX_DEFAULT_LOGGING_STEPS = 10
_DEFAULT_SAVE_TOTAL_LIMIT = 4

# The Trainer gets these as they are.
_PASSED_ON = (
    ACCUMULATION, "learning_rate", "lr_scheduler_kwargs", "dataloader_num_workers", "deepspeed",
    "accelerator_config", "save_only_model", "seed",
)  # fmt: skip


def assumed_batch_size(args: Arguments, devices: int) -> int:
    """The global batch in axolotl's estimate. The Trainer's own never follows `batch_size`."""
    per_device: int = args["batch_size"] or args[BATCH] * args[ACCUMULATION]
    return per_device * devices


def estimate_steps(args: Arguments, data: TrainingData, devices: int) -> int:
    """The steps by which axolotl sizes the warm-up, the logging and by default the run.

    It is 0 if axolotl has none, and may be -1. The arithmetic is in floats, as upstream.
    """
    if args["rl"] == "grpo":
        return 0
    if data.preparation.is_stream:
        return int(args["max_steps"])
    assert data.samples is not None
    if data.packing:
        steps = _estimate_packed(args, data.samples, devices)
    else:
        steps = math.ceil(
            data.samples * float(args["num_epochs"]) / assumed_batch_size(args, devices)
        )
    if args["max_steps"] and not args["rl"]:
        return min(steps, int(args["max_steps"]))
    return steps


def packed_steps_per_epoch(args: Arguments, samples: int, devices: int) -> int:
    in_full_batches = samples - samples % int(args[BATCH])
    return max(1, in_full_batches // assumed_batch_size(args, devices))


def _estimate_packed(args: Arguments, samples: int, devices: int) -> int:
    epochs = float(args["num_epochs"])
    steps = math.floor(packed_steps_per_epoch(args, samples, devices) * epochs)
    if args["dataloader_drop_last"]:
        steps -= math.ceil(epochs)
    return steps


def validate_eval_packing(args: Arguments, data: TrainingData, devices: int) -> None:
    """Before it trains, axolotl estimates the steps of the validation split too."""
    if data.packing is None or data.eval_bins is None or args["eval_sample_packing"] is False:
        return
    if not _estimate_packed(args, data.eval_bins * data.packing.sequences_per_bin, devices):
        problem = "axolotl finds the split too small to pack; use eval_sample_packing=False"
        raise argument_error(args, "val_set_size", problem)


def training_arguments(args: Arguments, estimate: int) -> dict[str, object]:
    """The TrainingArguments. None leaves the Trainer's default."""
    scheduler = args["lr_scheduler"]
    shared = {
        **{key: args[key] for key in _PASSED_ON},
        TRAINER_BATCH: args[BATCH],
        "lr_scheduler_type": "cosine" if scheduler in OWN_SCHEDULERS else scheduler,
        "warmup_steps": warmup_steps(args, estimate),
        "logging_steps": _logging_steps(args, estimate),
        "optim": args["optimizer"],
        "fp16": args["fp16"] and args["bf16"] in (False, "auto"),
        **_length(args, estimate),
        **_saving(args),
        **_evaluation(args),
    }
    if args["rl"]:
        sampling = "sequential" if args["rl"] == "kto" else None
        return {**shared, "logging_first_step": True, SAMPLING: sampling}
    return {
        **shared,
        # The multipack sampler always drops what does not fill a batch on every device.
        "dataloader_drop_last": args["sample_packing"] or args["dataloader_drop_last"],
        SAMPLING: _sampling(args),
        "load_best_model_at_end": loads_best_model(args),
        "metric_for_best_model": args["metric_for_best_model"],
    }


def _length(args: Arguments, estimate: int) -> dict[str, object]:
    steps = args["max_steps"] or estimate
    if steps > 0:
        return {"max_steps": steps}
    return {"num_train_epochs": args["num_epochs"]}


def warmup_steps(args: Arguments, estimate: int) -> float:
    """A count, or with no estimate a ratio that the Trainer applies."""
    ratio = args["warmup_ratio"]
    steps: float
    if args["warmup_steps"] is not None:
        steps = args["warmup_steps"]
    elif not estimate:
        steps = _DEFAULT_WARMUP_RATIO if ratio is None else ratio
    elif ratio is not None:
        steps = max(0, int(ratio * estimate))
    else:
        steps = min(int(_DEFAULT_WARMUP_RATIO * estimate), _MAX_DEFAULT_WARMUP)
    return 2 if steps == 1 else steps


def _logging_steps(args: Arguments, estimate: int) -> object:
    if args["logging_steps"] or not estimate:
        return args["logging_steps"]
    return max(1, min(int(_DEFAULT_LOGGING_RATIO * estimate), _MAX_DEFAULT_LOGGING_STEPS))


def per_epoch_ratio(args: Arguments, key: str) -> float | None:
    """The share of the run between two events. None if axolotl ignores the key."""
    events = (args[key] or 0) * float(args["num_epochs"])
    return 1 / events if events > 1 else None


def _save_steps(args: Arguments) -> float | None:
    return per_epoch_ratio(args, "saves_per_epoch") or args["save_steps"]


def _eval_steps(args: Arguments) -> float | None:
    return per_epoch_ratio(args, "evals_per_epoch") or args["eval_steps"]


def _saving(args: Arguments) -> dict[str, object]:
    limit = {"save_total_limit": args["save_total_limit"] or _DEFAULT_SAVE_TOTAL_LIMIT}
    if _save_steps(args):
        return {**limit, "save_strategy": "steps", "save_steps": _save_steps(args)}
    return {**limit, "save_strategy": args["save_strategy"] or "epoch"}


def _evaluation(args: Arguments) -> dict[str, object]:
    if not has_eval_data(args):
        return {}
    if _eval_steps(args):
        return {"eval_strategy": "steps", "eval_steps": _eval_steps(args), "eval_on_start": True}
    return {"eval_strategy": args["eval_strategy"], "eval_on_start": bool(args["eval_strategy"])}


def _sampling(args: Arguments) -> str:
    if args["curriculum_sampling"]:
        return "sequential"
    if args["group_by_length"] and not args["sample_packing"]:
        return "group_by_length"
    return "random"


def loads_best_model(args: Arguments) -> bool:
    """Where the Trainer would refuse it, axolotl switches it off."""
    is_wanted = args["load_best_model_at_end"] or args["early_stopping_patience"]
    save_steps = _save_steps(args)
    eval_steps = _eval_steps(args)
    if args["rl"] or not (is_wanted and has_eval_data(args) and save_steps and eval_steps):
        return False
    return save_steps % eval_steps == 0
