"""Configurations of LLaMA-Factory, drawn from a `random.Random`."""

import json
import tempfile
from pathlib import Path

from stepcalc.files.configs import read_config
from tests.helpers.wrapped_cases import maybe


def dataset_info(config):
    """The dataset_info.json, in which each dataset has the file of its own name."""
    stage = config["args"]["stage"]
    columns = {"prompt": "prompt", "response": "response"}
    if stage == "pt":
        columns = {"prompt": "prompt", "response": None}
    elif stage in ("rm", "dpo"):
        columns = {"prompt": "prompt", "response": None, "chosen": "response", "rejected": "other"}
    elif stage == "kto":
        columns["kto_tag"] = "tag"
    entry = {
        "ranking": stage in ("rm", "dpo"),
        "columns": {"query": None, **columns},
        "num_samples": config.get("num_samples"),
    }
    names = config["args"]["dataset"].split(",")
    return {name: {"file_name": f"{name}.jsonl", **entry} for name in names}


def build_plan(config):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "data").mkdir()
        (folder / "data" / "dataset_info.json").write_text(json.dumps(dataset_info(config)))
        path = folder / "train.json"
        path.write_text(json.dumps({"finetuning_type": "lora", "do_train": True, **config["args"]}))
        return read_config(path, lengths=config["lengths"], devices=config["world_size"]).plan


def draw(rng):
    pick = rng.choice
    stage = pick(["sft", "sft", "sft", "pt", "pt", "rm", "dpo", "kto"])
    rows = rng.randint(20, 70)
    args = {
        "stage": stage,
        "dataset": "first",
        "cutoff_len": pick([16, 24]),
        **maybe(rng, 0.3, max_samples=rng.randint(15, 60)),
        **maybe(rng, 0.6, val_size=pick([0.1, 0.25, 5])),
        **maybe(rng, 0.5, preprocessing_batch_size=pick([7, 16])),
        **maybe(rng, 0.1, preprocessing_num_workers=pick([2, 3])),
        **maybe(rng, 0.3, seed=rng.randint(0, 99)),
        **maybe(rng, 0.2, disable_shuffling=True),
        **_draw_loop(rng),
    }
    if stage in ("sft", "pt"):
        args.update(pick([{}, {"packing": True}, {"packing": True}, {"packing": False}]))
    if "val_size" in args:
        by_steps = {"eval_strategy": "steps", "eval_steps": rng.randint(2, 6)}
        args.update(pick([{}, by_steps, by_steps, {"eval_strategy": "epoch"}, {"do_eval": True}]))
    config = {
        "args": args,
        "world_size": pick([1, 1, 2, 3]),
        "lengths": [rng.randint(2, 28) for _ in range(rows)],
    }
    packs = args.get("packing", stage == "pt")
    if not packs and rng.random() < 0.3:
        config["num_samples"] = rng.randint(10, 60)
    if ("num_samples" in config or "max_samples" not in args) and rng.random() < 0.3:
        args["dataset"] = "first,second"
    if stage != "rm" and rng.random() < 0.3:
        changes = pick([{}, {}, {"num_train_epochs": 4}, {"gradient_accumulation_steps": 2}])
        config["resume"] = {"save": rng.randint(0, 1), "args": changes}
    return config


def _draw_loop(rng):
    pick = rng.choice
    decay = {"lr_scheduler_type": "warmup_stable_decay"}
    return {
        "per_device_train_batch_size": pick([2, 2, 3, 4]),
        **maybe(rng, 0.6, gradient_accumulation_steps=pick([2, 3, 4])),
        **maybe(rng, 0.8, num_train_epochs=pick([1, 2, 1.5])),
        **maybe(rng, 0.15, max_steps=rng.randint(3, 20)),
        **maybe(rng, 0.6, learning_rate=1e-4),
        **maybe(rng, 0.5, warmup_ratio=pick([0.1, 0.25])),
        **maybe(rng, 0.3, warmup_steps=2),
        **maybe(rng, 0.8, logging_steps=rng.randint(1, 5)),
        **maybe(rng, 0.2, save_total_limit=2),
        **pick([{}, {"save_steps": rng.randint(3, 8)}, {"save_strategy": "epoch"}]),
        **pick(
            [
                {},
                {"lr_scheduler_type": "cosine"},
                decay,
                {**decay, "lr_scheduler_kwargs": {"num_decay_steps": 3}},
            ]
        ),
    }
