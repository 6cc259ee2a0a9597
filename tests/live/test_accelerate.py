"""Accelerate's plans against real loops, and against the installed signatures."""

import inspect
import pickle

import pytest
import torch
import transformers
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration
from hypothesis import event, given, settings
from torch.utils.data import DataLoader, RandomSampler
from transformers.optimization import TYPE_TO_SCHEDULER_FUNCTION

import stepcalc as sc
from stepcalc.frameworks import accelerate
from stepcalc.frameworks._hf.schedulers import SCHEDULER_KEYWORDS, is_scheduler_name
from stepcalc.frameworks.accelerate._arguments import SECTIONS, SPEC
from tests.helpers.accelerate_cases import accelerate_configs
from tests.helpers.transformers_cases import assert_matches
from tests.live.accelerate_recorder import LIVE_CLASSES, accumulate
from tests.live.transformers_recorder import EXAMPLES, USE_THREE_PROCESSES, Samples, Stream, record

WORLD_SIZES = [1, 2]
if USE_THREE_PROCESSES:
    WORLD_SIZES.append(3)


def with_live_objects(config):
    args = dict(config["args"])
    for key, live_class in LIVE_CLASSES.items():
        if key in args:
            args[key] = live_class(**args[key])
    return {**config, "args": args}


@settings(max_examples=EXAMPLES)
@given(accelerate_configs(WORLD_SIZES))
def test_a_loop(config):
    observed = record(accumulate, config)
    outcome = "refused" if "error" in observed else "run"
    event(f"world_size: {config['world_size']}, {outcome}")
    if "error" in observed:
        with pytest.raises(sc.ConfigError):
            accelerate.plan(**config)
        return
    plan = accelerate.plan(**with_live_objects(config))
    assert plan == accelerate.plan(**config)
    assert_matches(plan, observed)


def parameters(function):
    return set(inspect.signature(function).parameters)


@pytest.mark.parametrize("function", [Accelerator, DataLoader, transformers.get_scheduler])
def test_every_argument_is_modelled_ignored_or_refused(function):
    listed = {*SPEC.options, *SPEC.renamed, *SPEC.ignored, *SPEC.unsupported}
    read_by_value = {"name", "dataset", "optimizer"}
    assert parameters(function) <= listed | read_by_value


@pytest.mark.parametrize("key", SECTIONS)
def test_every_field_is_modelled_or_ignored(key):
    live_class = {**LIVE_CLASSES, "project_config": ProjectConfiguration}[key]
    section = SECTIONS[key]
    assert parameters(live_class) == {*section.options, *section.ignored}
    assert SPEC.read({key: live_class()}) == SPEC.read({key: {}})


@pytest.mark.parametrize("kind", transformers.SchedulerType)
def test_every_keyword_of_a_scheduler_is_modelled(kind):
    assert is_scheduler_name(kind)
    args = {"name": kind}
    if kind.value not in SCHEDULER_KEYWORDS:
        with pytest.raises(sc.NotModelled, match="metric"):
            accelerate.plan(args=args, dataset_size=4)
        return
    shared = {"optimizer", "num_warmup_steps", "num_training_steps", "last_epoch"}
    keywords = parameters(TYPE_TO_SCHEDULER_FUNCTION[kind]) - shared
    assert keywords == set(SCHEDULER_KEYWORDS[kind.value])
    assert b"transformers" not in pickle.dumps(accelerate.plan(args=args, dataset_size=4))


def test_live_data_and_optimizers_must_agree_with_the_rest():
    sgd = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.5)
    data = Samples(20)
    sound = {"dataset": data, "sampler": RandomSampler(data), "optimizer": sgd, "lr": 0.5}
    plan = accelerate.plan(args=sound, dataset_size=20)
    assert sc.check(plan) == ()
    assert pickle.loads(pickle.dumps(plan)) == plan
    with pytest.raises(sc.ConfigError, match="use dataset_size=20"):
        accelerate.plan(args={"dataset": data}, dataset_size=30)
    with pytest.raises(sc.ConfigError, match="use sized=False"):
        accelerate.plan(args={"dataset": Stream(20)}, dataset_size=20)
    with pytest.raises(sc.ConfigError, match=r"use lr=0\.5"):
        accelerate.plan(args={**sound, "lr": 0.1}, dataset_size=20)
    with pytest.raises(sc.NotModelled, match="sampler's length"):
        accelerate.plan(args={"sampler": RandomSampler(data, num_samples=5)}, dataset_size=20)
