"""`resume_options`."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.frameworks import transformers
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.helpers.transformers_cases import (
    ACCUMULATION,
    BATCH,
    checkpoints,
    order_warnings,
    trainer_configs,
)


def options_at(step, *, version=None, **keywords):
    """The options for a run that had a global batch of 128 on 8 devices, and 407 steps an epoch."""
    args = {BATCH: 4, ACCUMULATION: 4, "warmup_ratio": 0.03}
    plan = transformers.plan(args=args, dataset_size=52_002, world_size=8, version=version)
    return transformers.resume_options(plan, {"global_step": step}, **keywords).options


def test_half_the_devices_can_keep_everything():
    (option,) = options_at(500, world_size=4)
    assert option.args == {BATCH: 4, ACCUMULATION: 8}
    assert option.keeps == ("rate", "global batch", "data position")


def test_a_larger_batch_is_offered_if_it_fits():
    best = options_at(500, world_size=4, largest_batch=20)[0]
    assert best.args == {BATCH: 16, ACCUMULATION: 2}


def test_six_devices_have_near_misses_on_both_sides():
    options = options_at(500, world_size=6)
    assert [option.global_size for option in options] == [126, 132, 120, 144]
    assert {option.keeps for option in options} == {("rate",)}


def test_an_epochs_end_can_keep_the_data_position():
    best = options_at(407, world_size=6)[0]
    assert best.keeps == ("rate", "data position")
    assert (best.resume.epoch, best.resume.first_sample) == (1, 0)


def test_a_release_that_ignores_the_batch_size_is_offered_only_accumulation():
    options = options_at(500, world_size=6, version="4.57.6")
    assert {option.args[BATCH] for option in options} == {4}


@max_refusals(0.3)
@given(trainer_configs(), st.integers(1, 6), st.integers(1, 8), st.data())
def test_an_option_keeps_what_it_says(config, world_size, largest_batch, data):
    answer = None
    with may_be_refused(sc.ConfigError):
        plan = transformers.plan(**config)
        checkpoint = data.draw(checkpoints(plan))
        answer = transformers.resume_options(
            plan, checkpoint, world_size=world_size, largest_batch=largest_batch
        )
    if answer is None:
        return
    assert pickle.loads(pickle.dumps(answer)) == answer
    assert len(repr(answer).splitlines()) == 2 + len(answer.options)
    for option in answer.options:
        resume = transformers.resume(plan, checkpoint, args=option.args, world_size=world_size)
        is_in_place = resume.repeated_samples == resume.unseen_samples == 0
        assert option.args[BATCH] <= largest_batch
        assert ("global batch" in option.keeps) == ("global batch" not in resume.changes)
        assert ("data position" in option.keeps) == (is_in_place and not order_warnings(resume))
        if "rate" in option.keeps:
            old_lrs = resume.before.lrs().tolist()
            new_lrs = resume.plan.lrs().tolist()
            assert new_lrs[: len(old_lrs)] == pytest.approx(old_lrs[: len(new_lrs)])
