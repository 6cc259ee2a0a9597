"""`step_arguments`: from the steps of one optimizer to Lightning's global steps."""

import pickle

import pytest
from hypothesis import given

import stepcalc as sc
from stepcalc.frameworks import lightning
from tests.frameworks.lightning.builders import MANUAL
from tests.helpers.lightning_cases import RANDOMS

GAN = [{}, {"every": 5}]  # the critic steps on every batch, and the generator on one in five


def test_whole_cycles_are_exact_for_any_length():
    answer = lightning.step_arguments(
        10**11, save_every=5000, optimizers=GAN, dataloader={"dataset_size": 1000}
    )
    assert (answer.max_steps, answer.every_n_train_steps, answer.misses) == (6 * 10**11, 30_000, ())


def test_saves_that_drift_after_the_first_two_are_a_miss():
    answer = lightning.step_arguments(
        1000, save_every=70, optimizers=GAN, dataloader={"dataset_size": 103}
    )
    assert answer.misses == (
        "saves do not come every 70 of its steps; they would at save_every=60 or 80",
    )


def test_an_optimizer_that_skips_batches_needs_the_loader():
    with pytest.raises(sc.ConfigError, match="give dataloader"):
        lightning.step_arguments(100, optimizers=GAN)


def test_the_counted_optimizer_must_exist():
    with pytest.raises(sc.ConfigError, match="no such optimizer"):
        lightning.step_arguments(100, optimizers=[{}], counting=1)


def test_the_answer_draws_no_finding_even_after_a_pickle():
    answer = lightning.step_arguments(1000, save_every=50, optimizers=[{"repeats": 5}, {}])
    assert not sc.check(answer.plan)
    assert not sc.check(pickle.loads(pickle.dumps(answer)).plan)


@given(RANDOMS)
def test_an_answer_is_exact_just_when_it_says_so(random):
    optimizers = [
        {"every": random.randint(1, 3), "repeats": random.randint(1, 2)} for _ in range(2)
    ]
    wanted = random.randint(1, 60)
    save_every = random.randint(1, 9)
    loader = {"dataset_size": random.randint(3, 12)}
    answer = lightning.step_arguments(
        wanted, save_every=save_every, optimizers=optimizers, dataloader=loader
    )

    plan = answer.plan
    made = plan.end.steps["1"]
    saves = [plan.at(event).steps["1"] for event in plan.events["checkpoint"]]
    is_exact = made == wanted and saves == list(range(save_every, made + 1, save_every))
    assert is_exact == (not answer.misses)
    assert 0 <= made - wanted < optimizers[1]["repeats"]

    same_end = answer.max_steps_range
    for max_steps in (same_end.start - 1, same_end.start, same_end.stop - 1, same_end.stop):
        other = lightning.plan(
            trainer={"max_steps": max_steps},
            dataloader=loader,
            module=MANUAL,
            optimizers=optimizers,
        )
        assert (other.end == plan.end) == (max_steps in same_end)
