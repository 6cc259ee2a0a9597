"""Trainer plans and resumes are values, and pickle as their inputs."""

import copy
import pickle
import types

from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.frameworks import transformers
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.helpers.transformers_cases import (
    ACCUMULATION,
    checkpoints,
    trainer_changes,
    trainer_configs,
)


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


def assert_copies_are_equal(value):
    for twin in (round_trip(value), copy.deepcopy(value)):
        assert twin == value
        assert hash(twin) == hash(value)
        assert repr(twin) == repr(value)


@max_refusals(0.35)
@given(trainer_configs(), trainer_changes(), st.data())
def test_plans_and_resumes_are_values(config, changes, data):
    resume = None
    with may_be_refused(sc.ConfigError):
        plan = transformers.plan(**config)
        resume = transformers.resume(plan, data.draw(checkpoints(plan)), args=changes)
    if resume:
        assert_copies_are_equal(plan)
        assert_copies_are_equal(resume)
        assert list(round_trip(resume.plan).timeline()) == list(resume.plan.timeline())
        assert f"at step {resume.plan.start.global_step:,}" in resume.plan.explain()


def test_a_pickle_is_small_and_has_no_value_of_an_ignored_key():
    args = {"hub_token": "secret", "num_processes": 1, "evaluation_strategy": "epoch"}
    plan = transformers.plan(args=args, dataset_size=10**9)
    state = {"global_step": 500, "log_history": [{"step": step} for step in range(500)]}
    rest = transformers.resume(plan, state, args={"hub_token": "secret"}).plan
    for original in (plan, rest):
        pickled = pickle.dumps(original)
        assert len(pickled) < 1000
        assert b"secret" not in pickled
        assert pickle.loads(pickled).explain() == original.explain()


def test_a_pickle_holds_no_live_object():
    live = types.SimpleNamespace(**{ACCUMULATION: 2}, world_size=4, hook=lambda: None)
    plan = transformers.plan(args=live, dataset_size=64_000)
    first = transformers.plan(args={"max_steps": 900}, dataset_size=64_000)
    resume = transformers.resume(first, {"global_step": 500}, args=live)
    assert resume.plan.end.global_step == plan.end.global_step == 3000
    assert round_trip(plan) == plan
    assert round_trip(resume) == resume


def test_a_long_chain_of_resumes_does_not_overflow_the_stack():
    plan = transformers.plan(args={"max_steps": 10**6}, dataset_size=10**7)
    for step in range(1, 151):
        plan = transformers.resume(plan, {"global_step": 500 * step}).before
    plan = transformers.resume(plan, {"global_step": 10**5}, world_size=2).plan
    assert round_trip(plan) == plan
