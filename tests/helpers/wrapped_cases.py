"""Comparing the plans of tools that build a Trainer with records of their real runs."""

import contextlib
import itertools

import pytest

import stepcalc as sc
from stepcalc.frameworks import transformers

_LETTERS = {"optimizer/0": "u", "log": "l", "validation": "v", "checkpoint": "c", "generation": "g"}


def maybe(rng, chance, **args):
    """The arguments with this chance, and otherwise none."""
    return args if rng.random() < chance else {}


def differences(build_plan, config, observed):
    """Where the predictions for a configuration differ from its record."""
    try:
        plan = build_plan(config)
    except sc.ConfigError as error:
        if "error" not in observed:
            yield f"refused with {error}"
        return
    yield from _launch_differences(plan, observed)
    if "kept" in observed:
        yield from _disk_differences(plan, observed)
    if "resumed" in observed:
        for difference in _resume_differences(plan, config["resume"], observed["resumed"]):
            yield f"resumed: {difference}"


def resume_plan(plan, restart):
    checkpoint = plan.events["checkpoint"][restart["save"]]
    world_size = restart.get("world_size")
    return transformers.resume(plan, checkpoint, args=restart["args"], world_size=world_size)


def _resume_differences(plan, restart, observed):
    try:
        resume = resume_plan(plan, restart)
    except sc.ConfigError as error:
        if "error" not in observed:
            yield f"refused with {error}"
        return
    yield from _launch_differences(resume.plan, observed)


def _launch_differences(plan, observed):
    if "error" in observed:
        yield f"planned, in spite of a {observed['error']}"
        return
    start = plan.start
    timeline = [
        [_LETTERS[event.name], event.at - start.batches, event.step]
        for event in plan.timeline()
        if event.name in _LETTERS
    ]
    epoch_ends = {event.at - start.batches for event in plan.events["epoch_end"]}
    real_epoch_ends = set(itertools.accumulate(observed["batches_per_epoch"]))
    pairs = {
        "timeline": (timeline, observed["timeline"]),
        "epoch ends": (epoch_ends - {0}, real_epoch_ends - {0}),
        "samples": (plan.end.samples - start.samples, observed["samples"]),
        "global step": (plan.end.global_step, observed["global_step"]),
        "rates": (plan.lrs().tolist(), pytest.approx(observed["lr"], rel=1e-9, abs=1e-15)),
    }
    for name, (predicted, real) in pairs.items():
        if predicted != real:
            yield f"{name}: predicted {predicted}, recorded {real}"


def _disk_differences(plan, observed):
    with contextlib.suppress(sc.NotModelled):  # where a metric decides what stays
        kept = sorted({event.step for event in sc.on_disk(plan)})
        if kept != observed["kept"]:
            yield f"on disk: predicted {kept}, recorded {observed['kept']}"
