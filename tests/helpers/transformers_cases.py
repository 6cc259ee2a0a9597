"""Configurations of the Trainer and of Accelerate to draw, and ways to test their plans."""

import itertools
import json
import re

import pytest
from hypothesis import strategies as st

import stepcalc as sc
from tests.helpers import paths

BATCH = "per_device_train_batch_size"
ACCUMULATION = "gradient_accumulation_steps"

# The releases from 4.36 on can be resumed.
OLD_VERSIONS = [
    "4.26.1", "4.36.2", "4.40.2", "4.45.2", "4.46.3", "4.49.0", "4.51.3", "4.56.2", "4.57.6",
    "5.3.0", "5.27.0",
]  # fmt: skip
NEWEST_VERSION = "5.27.1"

_EVENT_NAMES = {
    "u": "optimizer/0",
    "s": "scheduler/0",
    "l": "log",
    "v": "validation",
    "c": "checkpoint",
}


def recorded_cases(file_name):
    lines = (paths.CASES / file_name).read_text().splitlines()
    return [json.loads(line) for line in lines]


def assert_matches(plan, observed):
    """Compare a plan with the record of a real run."""
    _assert_same_events(plan, observed)
    epoch_ends = [event.at - plan.start.batches for event in plan.events["epoch_end"]]
    batches_per_epoch = observed["batches_per_epoch"]
    if observed.get("ends_mid_epoch"):
        assert epoch_ends == list(itertools.accumulate(batches_per_epoch[:-1]))
    elif epoch_ends or any(batches_per_epoch):  # a plan may leave out epochs that are all empty
        assert epoch_ends == list(itertools.accumulate(batches_per_epoch))
    assert plan.end.batches - plan.start.batches == sum(batches_per_epoch)
    assert plan.end.samples - plan.start.samples == observed["samples"]
    assert plan.end.global_step == observed["global_step"]
    assert plan.lrs().tolist() == pytest.approx(observed["lr"], rel=1e-9, abs=1e-15)


def _assert_same_events(plan, observed):
    """A record's timeline has [letter, batches since its start, step] for each event."""

    def as_rows(events):
        return [(event.name, event.at - plan.start.batches, event.step) for event in events]

    timeline = [(_EVENT_NAMES[letter], at, step) for letter, at, step in observed["timeline"]]
    assert as_rows(event for event in plan.timeline() if event.name != "epoch_end") == timeline
    for name, events in plan.events.items():
        rows = as_rows(events)
        assert as_rows(events[index] for index in range(len(events))) == rows
        assert as_rows(events[:]) == rows
        if name != "epoch_end":
            assert rows == [row for row in timeline if row[0] == name]


def assert_keeps_same_checkpoints(plan, observed):
    assert [event.step for event in sc.on_disk(plan)] == observed["kept"]


def codes(subject, severity=None):
    return [finding.code for finding in sc.check(subject) if severity in (None, finding.severity)]


def only_finding(subject, code):
    (finding,) = (finding for finding in sc.check(subject) if finding.code == code)
    return finding


def order_warnings(resume):
    """The findings that a resume reads other samples than its counts say."""
    about_data = [finding for finding in resume.defects if finding.code == "resume-data"]
    counted = 1 if resume.repeated_samples or resume.unseen_samples else 0
    return about_data[counted:]


def finding_kind(code, message):
    """What tells apart the findings of one code: how their messages start, numbers aside."""
    return code, re.sub(r"[\d.,]+", "", message)[:24]


def assert_gone(finding, subject):
    kinds = [finding_kind(other.code, other.message) for other in sc.check(subject)]
    assert finding_kind(finding.code, finding.message) not in kinds


def spell_for(version, args):
    """The arguments as a release takes them."""
    release = tuple(int(number) for number in version.split(".")[:2])
    args = dict(args)
    if release < (5, 3) and "train_sampling_strategy" in args:
        args["group_by_length"] = args.pop("train_sampling_strategy") == "group_by_length"
    if release < (5, 0) and "warmup_steps" in args:
        args["warmup_ratio"] = args["warmup_steps"] % 1
        if args["warmup_ratio"]:
            args["warmup_steps"] = 0
    if release < (4, 42):
        args.pop("eval_on_start", None)
        args.pop("accelerator_config", None)
        args.pop("restore_callback_states_from_checkpoint", None)
    if release < (4, 41) and "eval_strategy" in args:
        args["evaluation_strategy"] = args.pop("eval_strategy")
    if release < (4, 36):
        args.pop("save_only_model", None)
        args.pop("lr_scheduler_kwargs", None)
    return args


def _one_of(*values):
    """A value that is listed twice is drawn twice as often."""
    return st.sampled_from(values)


def _one_in(n):
    return st.sampled_from(range(n)).map(lambda index: index == n - 1)


def _any_of(**strategies):
    return st.fixed_dictionaries({}, optional=strategies)


_CYCLES = _one_of(0.25, 0.5, 1, 1.5)
_SHAPES = _one_of("linear", "cosine", "1-sqrt")
_FLOORS = _one_of(
    {"min_lr": 1e-6}, {"min_lr_rate": 0.1}, {"min_lr_rate": 0.25, "num_cycles": 1}, {}
)
_SCHEDULER_KWARGS = {
    "linear": st.just({}),
    "constant": st.just({}),
    "constant_with_warmup": st.just({}),
    "cosine": _any_of(num_cycles=_CYCLES),
    "cosine_with_restarts": _any_of(num_cycles=_one_of(2, 3, 22)),
    "polynomial": _any_of(power=_one_of(0.5, 2.0), lr_end=st.just(1e-6)),
    "inverse_sqrt": _any_of(timescale=st.integers(1, 30)),
    "cosine_with_min_lr": _FLOORS,
    "cosine_warmup_with_min_lr": _FLOORS | st.just({"min_lr_rate": 0.1, "warmup_lr_rate": 0.2}),
    "warmup_stable_decay": st.fixed_dictionaries(
        {"num_decay_steps": st.integers(0, 15)},
        optional={
            "num_stable_steps": st.integers(0, 10),
            "warmup_type": _SHAPES,
            "decay_type": _SHAPES,
            "min_lr_ratio": st.just(0.1),
            "num_cycles": _CYCLES,
        },
    ),
}
_SCHEDULERS = tuple(_SCHEDULER_KWARGS)
# The polynomial one crashes whenever a total happens to equal its warm-up, as a fix's may.
SAFE_SCHEDULERS = tuple(kind for kind in _SCHEDULERS if kind != "polynomial")

_STRATEGIES = _one_of("steps", "steps", "epoch", "epoch", "no")
_INTERVALS = st.integers(1, 12) | _one_of(2, 3, 4, 0.1, 0.14, 0.25, 0.28, 1 / 3)
_USUAL_ARGUMENTS = {
    BATCH: _one_of(2, 1, 3, 4, 5, 8),
    ACCUMULATION: _one_of(2, 1, 3, 4, 5, 8),
    "num_train_epochs": _one_of(2, 1, 3, 4, 0.5, 1.1, 1.5, 2.2, 2.75),
    "learning_rate": _one_of(0.1, 3e-4),
    "warmup_steps": st.integers(0, 12) | _one_of(0.03, 0.1, 0.28, 0.5),
    "logging_strategy": _STRATEGIES,
    "eval_strategy": _STRATEGIES,
    "save_strategy": _STRATEGIES,
    "logging_steps": _INTERVALS,
    "save_steps": _INTERVALS,
}
_RARE_ARGUMENTS = {
    "max_steps": st.integers(0, 40),
    "dataloader_drop_last": st.just(True),
    "eval_steps": _INTERVALS,
    "logging_first_step": st.just(True),
    "eval_on_start": st.just(True),
    "eval_delay": _one_of(1, 1.5, 2, 5, 10),
    "save_total_limit": st.integers(0, 3),
    "ignore_data_skip": st.just(True),
}
_ORDER_ARGUMENTS = {
    "seed": _one_of(7, 42),
    "data_seed": _one_of(7, 42),
    "train_sampling_strategy": _one_of(
        "group_by_length", "group_by_length", "sequential", "random"
    ),
    "accelerator_config": _one_of({"use_seedable_sampler": False}, {"non_blocking": True}),
}
_RAREST_ARGUMENTS = {
    # These four are listed as moving nothing.
    "restore_callback_states_from_checkpoint": st.just(True),
    "eval_accumulation_steps": st.just(2),
    "torch_empty_cache_steps": st.just(3),
    "do_eval": st.just(True),
    "save_only_model": st.just(True),
    "load_best_model_at_end": st.just(True),
    "save_steps": _one_of(0, -1),
}


def _draw_some(draw, strategies, one_in):
    return {name: draw(values) for name, values in strategies.items() if draw(_one_in(one_in))}


def draw_scheduler(draw, kinds=_SCHEDULERS):
    kind = draw(st.sampled_from(kinds))
    return {"lr_scheduler_type": kind, "lr_scheduler_kwargs": draw(_SCHEDULER_KWARGS[kind])}


def draw_dataset_size(draw, samples_per_batch):
    full_batches = draw(_one_of(*range(9, 24), *range(9)))  # Hypothesis favours the first
    return full_batches * samples_per_batch + draw(st.integers(1, samples_per_batch))


@st.composite
def trainer_configs(draw, world_sizes=(1, 2, 3), *, streams=True, schedulers=_SCHEDULERS):
    """The keywords of `transformers.plan`, for runs of up to about a hundred batches."""
    args = draw(st.fixed_dictionaries(_USUAL_ARGUMENTS))
    args.update(draw_scheduler(draw, schedulers))
    args.update(_draw_some(draw, _RARE_ARGUMENTS, one_in=3))
    args.update(_draw_some(draw, _ORDER_ARGUMENTS, one_in=4))
    args.update(_draw_some(draw, _RAREST_ARGUMENTS, one_in=12))
    is_stream = streams and draw(_one_in(4))
    if is_stream:
        args.setdefault("max_steps", draw(st.integers(1, 30)))
    world_size = draw(st.sampled_from(world_sizes))
    return {
        "args": args,
        "dataset_size": draw_dataset_size(draw, args[BATCH] * world_size),
        "sized": not is_stream,
        "world_size": world_size,
    }


@st.composite
def versioned_configs(draw, versions=tuple(OLD_VERSIONS), **options):
    """The same with a `version`, which is the newest half of the time."""
    config = draw(trainer_configs(**options))
    version = draw(st.just(NEWEST_VERSION) | st.sampled_from(versions))
    return {**config, "args": spell_for(version, config["args"]), "version": version}


@st.composite
def trainer_changes(draw, schedulers=_SCHEDULERS):
    """Arguments to resume with."""
    changes = _draw_some(
        draw, {**_USUAL_ARGUMENTS, **_RARE_ARGUMENTS, **_ORDER_ARGUMENTS}, one_in=8
    )
    if draw(_one_in(10)):
        changes.update(draw_scheduler(draw, schedulers))
    return changes


def checkpoints(plan):
    """One of a plan's checkpoints. Without any, the state that a callback saved at some step."""
    if plan.events["checkpoint"]:
        return st.sampled_from(list(plan.events["checkpoint"]))
    steps = st.integers(plan.start.global_step, plan.end.global_step)
    return st.fixed_dictionaries({"global_step": steps})
