"""Lightning configurations to draw and change, and the comparison of a plan with a recorded fit.

A config is the keywords of `lightning.plan`.
"""

import copy
import json
import re
from random import Random

from hypothesis import strategies as st

from tests.helpers import paths

CASES = paths.CASES / "lightning.jsonl"
# Hypothesis draws only the seed. Choice by choice, it favours the defaults so much that most
# features would never meet.
RANDOMS = st.binary(min_size=16, max_size=16).map(Random)


def read_cases():
    return [json.loads(line) for line in CASES.read_text().splitlines()]


def changed(config, groups):
    """The config with some arguments of some groups replaced."""
    merged = dict(config)
    for group, arguments in groups.items():
        merged[group] = {**config.get(group, {}), **arguments}
    return merged


def apply_changes(config, changes):
    """The config with dotted keys set, as in a finding's `changes`."""
    config = copy.deepcopy(config)
    for key, value in changes.items():
        *path, name = key.split(".")
        if key.startswith("optimizers."):
            config.setdefault("optimizers", [{}])
        node = config
        for part in path:
            node = node[int(part)] if part.isdigit() else node.setdefault(part, {})
        node[name] = copy.deepcopy(value)
    return config


def finding_kind(code, message):
    """What tells apart two findings with one code: how the message starts, numbers aside."""
    return code, tuple(re.findall(r"[A-Za-z_]+", message)[:4])


def assert_matches(plan, recorded):
    """A recording counts batches and samples from its own first batch."""
    start = plan.start
    timeline = list(plan.timeline())
    planned_rows = [f"{event.name}@{event.at - start.batches}:{event.step}" for event in timeline]
    recorded_rows = recorded["timeline"].split()
    if recorded["batches"]:
        assert planned_rows == recorded_rows
    else:  # empty epochs all fall on one tick, where a plan groups events by name
        assert sorted(planned_rows) == sorted(recorded_rows)

    assert plan.end.batches - start.batches == recorded["batches"]
    assert plan.end.samples - start.samples == recorded["samples"]
    assert plan.end.global_step == recorded["global_step"]
    for name, events in plan.events.items():
        by_index = [events[index] for index in range(len(events))]
        assert by_index == [event for event in timeline if event.name == name]
    if recorded["estimate"]:
        rows = [line.split() for line in plan.explain().splitlines()]
        assert ["estimated_stepping_batches", recorded["estimate"]] in rows


def chance(random, probability):
    return random.random() < probability


def draw_some(random, **options):
    """Each option is the probability that it is set, and the values to choose from."""
    return {
        name: random.choice(values)
        for name, (probability, values) in options.items()
        if chance(random, probability)
    }


def draw_config(random, ddp=0.0):
    """A small run, which now and then Lightning refuses. `ddp` is the chance of two processes."""
    devices = 2 if chance(random, ddp) else 1
    batches = random.randint(1, 12)
    loader = _draw_loader(random, batches, devices)
    sized = loader.get("sized", True)
    manual = chance(random, 0.3)
    swa = chance(random, 0.2)
    optimizer_count = random.randint(1, 3) if manual and not swa else 1

    trainer = {
        "devices": devices,
        "log_every_n_steps": random.choice([1, 1, 1, 2, 3, 5, 50, 0]),
        **_draw_limits(random, batches, sized=sized, swa=swa),
        **draw_some(
            random,
            use_distributed_sampler=(0.2, [False]),
            accumulate_grad_batches=(0.02 if manual else 0.5, [2, 2, 3, 4, 5, 8]),
        ),
    }
    module = {"automatic_optimization": not manual}
    module.update(draw_some(random, reads_estimate=(0.2, [True])))
    config = {
        "trainer": trainer,
        "dataloader": loader,
        "checkpoint": _draw_checkpoint(random),
        "module": module,
        "optimizers": [_draw_optimizer(random, manual) for _ in range(optimizer_count)],
    }

    schedule_is_refused = manual or "accumulate_grad_batches" in trainer
    if chance(random, 0.01 if schedule_is_refused else 0.35):
        epochs = random.sample(range(4), 2)
        config["accumulation_scheduler"] = {epoch: random.randint(1, 5) for epoch in epochs}
    if chance(random, 0.8):
        config["val_dataloader"] = {"dataset_size": 4, "batch_size": 2}
        trainer.update(_draw_validation(random, batches, sized))
    if swa:
        config["swa"] = draw_some(
            random,
            swa_epoch_start=(0.9, [1, 2, 3, 4, 0.0, 0.5, 1.0]),
            annealing_strategy=(0.2, ["linear"]),
        )
        module["batch_norm"] = chance(random, 0.4)
    return config


def _draw_loader(random, batches, devices):
    batch_size = random.randint(1, 4)
    samples_per_batch = batch_size * devices
    missing = random.randrange(samples_per_batch)  # from the last batch
    return {
        "dataset_size": batches * samples_per_batch - missing,
        "batch_size": batch_size,
        **draw_some(random, drop_last=(0.3, [True]), sized=(0.2, [False]), stateful=(0.4, [True])),
    }


def _draw_limits(random, batches, *, sized, swa):
    limits = draw_some(random, max_steps=(0.4, range(31)))
    needs_epochs = swa or "max_steps" not in limits
    batch_limits = [*range(1, batches + 3), 1.0]
    if sized:
        batch_limits += [0.3, 0.5, 0.7, 0.9]
    others = draw_some(
        random,
        max_epochs=(1 if needs_epochs else 0.5, range(1, 7)),
        limit_train_batches=(0.25, batch_limits),
        fast_dev_run=(0.01, [True, 3]),
        overfit_batches=(0.02 if sized else 0, [2]),
    )
    return {**limits, **others}


def _draw_checkpoint(random):
    by_step = draw_some(random, every_n_train_steps=(0.5, [1, 2, 2, 3, 4, 5, 6, 7]))
    others = draw_some(
        random,
        every_n_epochs=(0.02 if by_step else 0.4, [1, 2, 3]),
        save_top_k=(0.5, [-1, -1, -1, 0]),
        save_last=(0.2, [True]),
        save_on_train_epoch_end=(0.3, [True, False]),
    )
    return {**by_step, **others}


def _draw_optimizer(random, manual):
    optimizer = {}
    if manual:
        optimizer = draw_some(random, every=(0.5, [2, 3, 4, 5]), repeats=(0.4, [2, 3]))
    if chance(random, 0.2 if manual else 0.8):
        optimizer["scheduler"] = draw_some(
            random,
            interval=(0.6, ["step"]),
            frequency=(0.4, [2, 3, 4]),
            reduce_on_plateau=(0.25, [True]),
        )
    return optimizer


def _draw_validation(random, batches, sized):
    trainer = draw_some(
        random, check_val_every_n_epoch=(0.3, [1, 2, 3]), limit_val_batches=(0.05, [0, 1, 0.5])
    )
    weights = {"default": 3, "count": 3, "share": 2 if sized else 0.2, "across epochs": 2}
    (interval,) = random.choices(list(weights), list(weights.values()))
    if interval == "share":
        trainer["val_check_interval"] = random.choice([0.1, 0.25, 0.3, 0.5, 0.75, 1.0])
    elif interval == "count":
        longest = max(1, batches // random.choice([1, 2, 2]))
        trainer["val_check_interval"] = random.randint(1, longest)
    elif interval == "across epochs":
        trainer["check_val_every_n_epoch"] = None
        trainer.update(draw_some(random, val_check_interval=(0.9, range(1, batches + 5))))
    return trainer


def draw_changes(random, config):
    """What a user might alter before resuming, as keywords of `lightning.resume`."""
    old = config["trainer"]
    trainer = {}
    for name, max_increase in (("max_epochs", 3), ("max_steps", 11)):
        if old.get(name, -1) >= 0 and chance(random, 0.5):
            trainer[name] = old[name] + random.randint(1, max_increase)

    may_accumulate = (
        config["module"]["automatic_optimization"] and "accumulation_scheduler" not in config
    )
    others = draw_some(
        random,
        log_every_n_steps=(0.1, [1, 2, 3]),
        limit_train_batches=(0.05, [2, 5, 1.0]),
        max_steps=(0.1, [20, 40, -1 if "max_epochs" in old else 30]),
        val_check_interval=(0.08, [1, 2, 3]),
        accumulate_grad_batches=(0.1 if may_accumulate else 0, [1, 2, 3]),
    )
    trainer.update(others)

    loader = {}
    if not config["dataloader"].get("stateful"):
        loader = draw_some(
            random,
            batch_size=(0.1, [1, 2, 3]),
            dataset_size=(0.04, [6, 20]),
            stateful=(0.03, [True]),
        )
    return {"trainer": trainer, "dataloader": loader}
