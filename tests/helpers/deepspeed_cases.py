"""Drawn ds_configs, and how a plan is held against a recording of DeepSpeed's engine."""

from itertools import accumulate

import numpy as np

import stepcalc as sc
from stepcalc.frameworks import deepspeed

KINDS = ["WarmupLR", "WarmupDecayLR", "WarmupCosineLR", "OneCycle", "LRRangeTest"]


def some(rng, chance=0.65, **choices):
    """Some of these keys, each with one of its values."""
    return {key: rng.choice(values) for key, values in choices.items() if rng.random() < chance}


def draw_scheduler(rng, steps):
    kind = rng.choice(KINDS)
    half = max(2, steps // 2)
    parameters = {}
    if kind.startswith("Warmup"):
        parameters.update(some(rng, 0.95, warmup_num_steps=range(half + 1)))
        parameters.update(some(rng, warmup_type=["linear", "linear", "log", "Linear"]))
    if kind in ("WarmupDecayLR", "WarmupCosineLR"):
        parameters["total_num_steps"] = max(1, round(steps * rng.choice([1, 1, 0.1, 0.7, 1.5])))
    if kind in ("WarmupLR", "WarmupDecayLR"):
        parameters.update(some(rng, warmup_min_lr=[0, 1e-5], warmup_max_lr=[3e-4, 0.1]))
    if kind == "WarmupCosineLR":
        parameters.update(some(rng, warmup_min_ratio=[0.0, 0.1], cos_min_ratio=[0.0, 0.1]))
    if kind == "OneCycle":
        parameters.update(cycle_min_lr=1e-4, cycle_max_lr=1e-2)
        parameters["cycle_first_step_size"] = rng.randint(1, half)
        parameters.update(some(rng, cycle_second_step_size=[0, 2, 3, 7]))
        parameters.update(some(rng, decay_lr_rate=[0.1, 0.5], decay_step_size=[1, 4]))
        stairs = [0, 2, 3, 5]
        parameters.update(
            some(rng, 0.3, cycle_first_stair_count=stairs, cycle_second_stair_count=stairs)
        )
    if kind == "LRRangeTest":
        parameters.update(some(rng, lr_range_test_min_lr=[1e-4], lr_range_test_step_size=[2, 5]))
        parameters.update(some(rng, lr_range_test_step_rate=[0.5, 3.0]))
        parameters.update(some(rng, lr_range_test_staircase=[True, False]))
    return {"type": kind, "params": parameters}


def draw_engine_run(rng):
    """The keywords of `deepspeed.plan`. DeepSpeed refuses a few of them."""
    world_size = rng.choice([1, 1, 2, 3, 4, 8])
    micro = rng.choice([1, 2, 2, 4, 8])
    accumulation = rng.choice([1, 2, 2, 3, 4])
    epochs = rng.randint(1, 3)
    batches = rng.randint(1, 20)
    global_batch = world_size * micro * accumulation
    args = some(
        rng,
        0.8,
        train_batch_size=[global_batch] * 20 + [global_batch + 1],
        train_micro_batch_size_per_gpu=[micro],
        gradient_accumulation_steps=[accumulation],
        steps_per_print=[1, 2, 3, 5, 10],
        dataloader_drop_last=[False, True],
        scheduler=[draw_scheduler(rng, max(1, epochs * batches // accumulation))],
    )
    lr = rng.choice([1e-3, 3e-4, 0.1])
    args["optimizer"] = {"type": "AdamW", "params": {"lr": lr, "torch_adam": True}}
    size = batches * micro * world_size - rng.randrange(micro * world_size)
    return {"args": args, "dataset_size": size, "num_epochs": epochs, "world_size": world_size}


def draw_trainer_run(rng):
    """The keywords of `transformers.plan`, with a ds_config, and the changes of a resume."""
    ds_config = {
        "zero_optimization": {"stage": 0},
        "train_micro_batch_size_per_gpu": "auto",
        **some(rng, 0.9, train_batch_size=["auto"], gradient_accumulation_steps=["auto"] * 9 + [2]),
    }
    if rng.random() < 0.6:
        parameters = {"torch_adam": True, **some(rng, 0.85, lr=["auto"] * 9 + [3e-4])}
        ds_config["optimizer"] = {"type": "AdamW", "params": parameters}
    if rng.random() < 0.8:
        ds_config["scheduler"] = draw_scheduler(rng, steps=10)
        parameters = ds_config["scheduler"]["params"]
        for key in ("warmup_max_lr", "warmup_num_steps", "total_num_steps"):
            if key in parameters and rng.random() < 0.95:
                parameters[key] = "auto"
        if "warmup_min_lr" in parameters and rng.random() < 0.5:
            parameters["warmup_min_lr"] = "auto"

    args = {
        "deepspeed": ds_config,
        "per_device_train_batch_size": rng.choice([1, 2, 4]),
        "gradient_accumulation_steps": rng.choice([1, 2, 3]),
        "num_train_epochs": rng.choice([1, 2, 2.5]),
        "learning_rate": rng.choice([3e-4, 0.1]),
        "logging_steps": 1,
        "save_steps": rng.choice([2, 3, 5]),
        **some(rng, warmup_steps=[0, 1, 3, 0.25], lr_scheduler_type=["cosine", "constant"]),
    }
    # The Trainer refuses a change that a number in the ds_config contradicts.
    resume_args = {}
    if not _has_fixed_values(ds_config):
        resume_args = some(rng, 0.4, learning_rate=[0.05], num_train_epochs=[4])
    return {
        "args": args,
        "dataset_size": rng.randint(12, 40),
        "world_size": 1,
        "resume_args": resume_args,
    }


def _has_fixed_values(ds_config):
    keys = ("lr", "warmup_max_lr", "warmup_num_steps", "total_num_steps")
    sections = [ds_config.get(name, {}).get("params", {}) for name in ("optimizer", "scheduler")]
    return any(section.get(key, "auto") != "auto" for section in sections for key in keys)


def engine_differences(config, observed):
    """Where `deepspeed.plan(**config)` differs from what the engine did."""
    try:
        plan = deepspeed.plan(**config)
    except sc.ConfigError as error:
        if "error" not in observed:
            yield f"only stepcalc refuses: {error}"
        return
    if "error" in observed:
        yield f"only DeepSpeed refuses: {observed['error']}"
        return

    def rows(name):
        return [[event.at, event.step] for event in plan.events[name]]

    epoch_ends = [end for end in accumulate(observed["batches_per_epoch"]) if end]
    pairs = {
        "updates": (rows("optimizer/0"), observed["events"]["update/0"]),
        "progress lines": (rows("log"), observed["events"]["log"]),
        "epoch ends": ([event.at for event in plan.events["epoch_end"]], epoch_ends),
        "samples": (plan.end.samples, observed["samples"]),
    }
    for what, (predicted, recorded) in pairs.items():
        if predicted != recorded:
            yield f"{what}: predicted {predicted}, recorded {recorded}"
            return
    if not np.allclose(plan.lrs(), observed["lr"], rtol=1e-9, atol=1e-15):
        yield f"learning rates: predicted {plan.lrs().tolist()}, recorded {observed['lr']}"
