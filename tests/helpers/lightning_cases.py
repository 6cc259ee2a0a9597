"""Lightning configurations to draw, and the comparison of a plan with a recorded fit."""

import json
from random import Random

from hypothesis import strategies as st

from tests.helpers import paths

CASES = paths.CASES / "lightning.jsonl"
MOST_RAISED = [("max_epochs", 4), ("max_steps", 12)]
# Hypothesis draws the seed: choice by choice it favours the defaults so much that most features would never meet.
RANDOMS = st.binary(min_size=16, max_size=16).map(Random)


def read_cases():
    return [json.loads(line) for line in CASES.read_text().splitlines()]


def changed(config, changes):
    return {
        **config,
        **{group: {**config.get(group, {}), **values} for group, values in changes.items()},
    }


def assert_matches(plan, seen):
    """A recording counts batches from its own first one."""
    start, end, timeline = plan.start, plan.end, list(plan.timeline())
    rows = [f"{event.name}@{event.at - start.batches}:{event.step}" for event in timeline]
    if seen["batches"]:
        assert rows == seen["timeline"].split()
    else:  # a stream with no batch puts whole epochs on one tick, where a plan groups events by name
        assert sorted(rows) == sorted(seen["timeline"].split())
    totals = (end.batches - start.batches, end.samples - start.samples, end.global_step)
    assert totals == (seen["batches"], seen["samples"], seen["global_step"])
    for name, events in plan.events.items():
        assert [events[k] for k in range(len(events))] == [
            event for event in timeline if event.name == name
        ]
    if seen["estimate"]:
        assert plan.explain().splitlines()[-1].split() == [
            "estimated_stepping_batches",
            seen["estimate"],
        ]


def _some(random, **options):
    """Each option is (chance, values)."""
    return {
        key: random.choice(values)
        for key, (chance, values) in options.items()
        if random.random() < chance
    }


def _validation(random, batches, sized):
    trainer = _some(
        random, check_val_every_n_epoch=(0.3, [1, 2, 3]), limit_val_batches=(0.05, [0, 1, 0.5])
    )
    mode = random.choices(
        ["default", "batches", "share", "across"], [3, 3, 2 if sized else 0.2, 2]
    )[0]
    if mode == "share":
        trainer["val_check_interval"] = random.choice([0.1, 0.25, 0.3, 0.5, 0.75, 1.0])
    elif mode == "batches":
        trainer["val_check_interval"] = random.randint(
            1, max(1, batches // random.choice([1, 2, 2]))
        )
    elif mode == "across":
        trainer.update(
            _some(random, val_check_interval=(0.9, range(1, batches + 5))),
            check_val_every_n_epoch=None,
        )
    return trainer


def _optimizer(random, manual):
    spec = _some(random, every=(0.5, [2, 3, 4, 5]), repeats=(0.4, [2, 3])) if manual else {}
    if random.random() < (0.2 if manual else 0.8):
        scheduler = _some(random, interval=(0.6, ["step"]), frequency=(0.4, [2, 3, 4]))
        spec["scheduler"] = {**scheduler, **_some(random, reduce_on_plateau=(0.25, [True]))}
    return spec


def draw_config(random, ddp=0.0):
    """A small run, which now and then Lightning refuses. `ddp` is the chance of two processes."""

    def chance(p):
        return random.random() < p

    devices, size, batches = 1 + chance(ddp), random.randint(1, 4), random.randint(1, 12)
    loader = {
        "dataset_size": max(1, batches * size * devices - random.randrange(size * devices)),
        "batch_size": size,
    }
    loader.update(
        _some(random, drop_last=(0.3, [True]), sized=(0.2, [False]), stateful=(0.4, [True]))
    )
    sized, manual, swa = loader.get("sized", True), chance(0.3), chance(0.2)
    trainer = {"devices": devices, "log_every_n_steps": random.choice([1, 1, 1, 2, 3, 5, 50, 0])}
    trainer.update(_some(random, max_steps=(0.4, range(31))))
    trainer.update(
        _some(random, max_epochs=(0.5 if "max_steps" in trainer and not swa else 1, range(1, 7)))
    )
    limits = [*range(1, batches + 3), *([0.3, 0.5, 0.7, 0.9] if sized else []), 1.0]
    trainer.update(
        _some(random, limit_train_batches=(0.25, limits), fast_dev_run=(0.01, [True, 3]))
    )
    trainer.update(
        _some(random, use_distributed_sampler=(0.2, [False]), overfit_batches=(0.02 * sized, [2]))
    )
    trainer.update(
        _some(random, accumulate_grad_batches=(0.02 if manual else 0.5, [2, 2, 3, 4, 5, 8]))
    )
    checkpoint = _some(random, save_top_k=(0.5, [-1, -1, -1, 0]), save_last=(0.2, [True]))
    checkpoint.update(_some(random, every_n_train_steps=(0.5, [1, 2, 2, 3, 4, 5, 6, 7])))
    checkpoint.update(
        _some(
            random, every_n_epochs=(0.02 if "every_n_train_steps" in checkpoint else 0.4, [1, 2, 3])
        )
    )
    checkpoint.update(_some(random, save_on_train_epoch_end=(0.3, [True, False])))
    module = {"automatic_optimization": not manual, **_some(random, reads_estimate=(0.2, [True]))}
    optimizers = [
        _optimizer(random, manual) for _ in range(random.randint(1, 3) if manual and not swa else 1)
    ]
    config = {"trainer": trainer, "dataloader": loader, "checkpoint": checkpoint, "module": module}
    config["optimizers"] = optimizers
    if chance(0.01 if manual or "accumulate_grad_batches" in trainer else 0.35):
        config["accumulation_scheduler"] = {
            epoch: random.randint(1, 5) for epoch in random.sample(range(4), 2)
        }
    if chance(0.8):
        config["val_dataloader"] = {"dataset_size": 4, "batch_size": 2}
        trainer.update(_validation(random, batches, sized))
    if swa:
        config["swa"] = _some(random, swa_epoch_start=(0.9, [1, 2, 3, 4, 0.0, 0.5, 1.0]))
        config["swa"].update(_some(random, annealing_strategy=(0.2, ["linear"])))
        module["batch_norm"] = chance(0.4)
    return config


def draw_changes(random, config):
    """What a user might alter before resuming."""
    old = config["trainer"]
    raised = {
        key: (0.5, range(old[key] + 1, old[key] + most))
        for key, most in MOST_RAISED
        if old.get(key, -1) >= 0
    }
    trainer = _some(
        random,
        **raised,
        log_every_n_steps=(0.1, [1, 2, 3]),
        limit_train_batches=(0.05, [2, 5, 1.0]),
    )
    trainer.update(_some(random, max_steps=(0.1, [20, 40, -1 if "max_epochs" in old else 30])))
    trainer.update(_some(random, val_check_interval=(0.08, [1, 2, 3])))
    if config["module"]["automatic_optimization"] and "accumulation_scheduler" not in config:
        trainer.update(_some(random, accumulate_grad_batches=(0.1, [1, 2, 3])))
    loader = _some(
        random, batch_size=(0.1, [1, 2, 3]), dataset_size=(0.04, [6, 20]), stateful=(0.03, [True])
    )
    return {
        "trainer": trainer,
        "dataloader": {} if config["dataloader"].get("stateful") else loader,
    }
