"""Configurations of the Trainer and of Accelerate to draw, and how to hold a plan against a recorded run."""

import ast
import contextlib
import json
import re
from itertools import accumulate

import pytest
from hypothesis import strategies as st

import stepcalc as sc
from tests.helpers import paths

NAMES = {"u": "optimizer/0", "s": "scheduler/0", "l": "log", "v": "validation", "c": "checkpoint"}
VERSIONS = [
    "4.26.1",
    "4.36.2",
    "4.40.2",
    "4.45.2",
    "4.46.3",
    "4.49.0",
    "4.51.3",
    "4.56.2",
    "4.57.6",
    "5.3.0",
    "5.27.0",
]


def recorded(name):
    lines = (paths.CASES / name).read_text().splitlines()
    return [pytest.param(case, id=case["id"]) for case in map(json.loads, lines)]


def assert_matches(plan, seen):
    """A recording's `timeline` has [letter, batches since its start, step] for each event."""
    start, end = plan.start, plan.end

    def rows(events):
        return [(event.name, event.at - start.batches, event.step) for event in events]

    timeline = [(NAMES[letter], at, step) for letter, at, step in seen["timeline"]]
    assert rows(event for event in plan.timeline() if event.name != "epoch_end") == timeline
    for name, events in plan.events.items():
        assert rows(events[k] for k in range(len(events))) == rows(events[:]) == rows(events)
        assert name == "epoch_end" or rows(events) == [row for row in timeline if row[0] == name]
    ends = [at for _, at, _ in rows(plan.events["epoch_end"])]
    assert ends == list(accumulate(seen["batches_per_epoch"])) or not (
        ends or any(seen["batches_per_epoch"])
    )
    assert (end.batches - start.batches, end.global_step) == (
        sum(seen["batches_per_epoch"]),
        seen["global_step"],
    )
    assert end.samples - start.samples == seen["samples"]
    assert plan.lrs().tolist() == pytest.approx(seen["lr"], rel=1e-9, abs=1e-15)
    if "kept" in seen:
        with contextlib.suppress(sc.NotModelled):
            assert [event.step for event in sc.on_disk(plan)] == seen["kept"]


def some(*values):
    return st.sampled_from(values)


def _kwargs(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


_CYCLES, _SHAPE = some(0.25, 0.5, 1, 1.5), some("linear", "cosine", "1-sqrt")
_FLOOR = some({"min_lr": 1e-6}, {"min_lr_rate": 0.1}, {"min_lr_rate": 0.25, "num_cycles": 1}, {})
_SCHEDULERS = {
    "linear": st.just({}),
    "constant": st.just({}),
    "constant_with_warmup": st.just({}),
    "cosine": _kwargs(num_cycles=_CYCLES),
    "cosine_with_restarts": _kwargs(num_cycles=some(2, 3, 22)),
    "polynomial": _kwargs(power=some(0.5, 2.0), lr_end=st.just(1e-6)),
    "inverse_sqrt": _kwargs(timescale=st.integers(1, 30)),
    "cosine_with_min_lr": _FLOOR,
    "cosine_warmup_with_min_lr": _FLOOR | st.just({"min_lr_rate": 0.1, "warmup_lr_rate": 0.2}),
    "warmup_stable_decay": _kwargs(
        {"num_decay_steps": st.integers(0, 15)},
        num_stable_steps=st.integers(0, 10),
        warmup_type=_SHAPE,
        decay_type=_SHAPE,
        min_lr_ratio=st.just(0.1),
        num_cycles=_CYCLES,
    ),
}
_STRATEGY = some("steps", "steps", "epoch", "epoch", "no")
_INTERVAL = st.integers(1, 12) | some(2, 3, 4, 0.1, 0.14, 0.25, 0.28, 1 / 3)
_ARGUMENTS = {
    "per_device_train_batch_size": some(2, 1, 3, 4, 5, 8),
    "gradient_accumulation_steps": some(2, 1, 3, 4, 5, 8),
    "num_train_epochs": some(2, 1, 3, 4, 0.5, 1.1, 1.5, 2.2, 2.75),
    "learning_rate": some(0.1, 3e-4),
    "warmup_steps": st.integers(0, 12) | some(0.03, 0.1, 0.28, 0.5),
    "logging_strategy": _STRATEGY,
    "eval_strategy": _STRATEGY,
    "save_strategy": _STRATEGY,
    "logging_steps": _INTERVAL,
    "save_steps": _INTERVAL,
}
_RARE = {
    "max_steps": st.integers(0, 40),
    "dataloader_drop_last": st.just(True),
    "eval_steps": _INTERVAL,
    "logging_first_step": st.just(True),
    "eval_on_start": st.just(True),
    "eval_delay": some(1, 1.5, 2, 5, 10),
    "save_total_limit": st.integers(0, 3),
    "ignore_data_skip": st.just(True),
}
_RAREST = {
    "save_only_model": st.just(True),
    "load_best_model_at_end": st.just(True),
    "save_steps": some(0, -1),
}


def _few(draw, strategies, one_in):
    return {
        name: draw(each)
        for name, each in strategies.items()
        if draw(some(*[False] * (one_in - 1), True))
    }


def _scheduler(draw):
    kind = draw(some(*_SCHEDULERS))
    return {"lr_scheduler_type": kind, "lr_scheduler_kwargs": draw(_SCHEDULERS[kind])}


def _size(draw, width):
    return draw(some(*range(9, 24), *range(9))) * width + draw(st.integers(1, width))


@st.composite
def trainer_configs(draw, world_sizes=(1, 2, 3)):
    """The keywords of `transformers.plan`, for runs of up to about a hundred batches."""
    args = {**draw(st.fixed_dictionaries(_ARGUMENTS)), **_scheduler(draw), **_few(draw, _RARE, 3)}
    args.update(_few(draw, _RAREST, 12))
    sized, world_size = draw(some(True, True, True, False)), draw(some(*world_sizes))
    if not sized:
        args.setdefault("max_steps", draw(st.integers(1, 30)))
    size = _size(draw, args["per_device_train_batch_size"] * world_size)
    return {"args": args, "dataset_size": size, "sized": sized, "world_size": world_size}


@st.composite
def trainer_changes(draw):
    """Arguments to resume with."""
    return {
        **_few(draw, {**_ARGUMENTS, **_RARE}, 8),
        **(_scheduler(draw) if draw(some(*[0] * 9, 1)) else {}),
    }


@st.composite
def accelerate_configs(draw, world_sizes=(1, 2, 3)):
    switches = [
        "drop_last",
        "sync_with_dataloader",
        "step_scheduler_with_optimizer",
        "split_batches",
        "even_batches",
    ]
    args = {
        "batch_size": draw(some(6, 1, 2, 3, 4, 12)),
        "num_epochs": draw(some(2, 1, 3, 0)),
        "gradient_accumulation_steps": draw(_ARGUMENTS["gradient_accumulation_steps"]),
        "learning_rate": draw(_ARGUMENTS["learning_rate"]),
        "num_warmup_steps": draw(some(0, 2, 5, 30)),
        "num_training_steps": draw(st.integers(1, 100)),
        **{name: draw(st.booleans()) for name in switches},
        **_scheduler(draw),
    }
    world_size = draw(some(*world_sizes))
    size = _size(draw, args["batch_size"] * world_size)
    return {
        "args": args,
        "dataset_size": size,
        "sized": draw(some(True, True, False)),
        "world_size": world_size,
    }


def spelt_for(version, args):
    """The arguments as a release takes them."""
    release, args = tuple(map(int, version.split(".")[:2])), dict(args)
    if release < (5, 0) and "warmup_steps" in args:
        ratio = args["warmup_steps"] % 1
        args.update(warmup_steps=0 if ratio else args["warmup_steps"], warmup_ratio=ratio)
    if release < (4, 41) and "eval_strategy" in args:
        args["evaluation_strategy"] = args.pop("eval_strategy")
    for name, since in (
        ("eval_on_start", (4, 42)),
        ("save_only_model", (4, 36)),
        ("lr_scheduler_kwargs", (4, 36)),
    ):
        if release < since:
            args.pop(name, None)
    return args


def changes_in(fix):
    """The arguments that a fix such as "use a=1, b='x'." sets, or None if it asks for something else."""
    found = re.match(r"use (\w+=.*?)(?:, (?:or|which) .*|\.)$", fix)
    if not found:
        return None
    call = ast.parse(f"f({found[1]})", mode="eval").body
    return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}


def codes(subject, severity=None):
    return [finding.code for finding in sc.check(subject) if severity in (None, finding.severity)]


def alike(finding, subject):
    """The subject's findings of the same kind: with the same code, and the same words around their numbers."""

    def kind(each):
        return each.code, re.sub(r"[\d.,]+", "", each.message)[:24]

    return [each for each in sc.check(subject) if kind(each) == kind(finding)]
