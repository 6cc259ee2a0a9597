"""Units that a plan cannot count in: the advice must suit every kind of plan."""

import pytest

import stepcalc as sc
from stepcalc.frameworks import lightning, transformers
from tests.helpers.builders import simple_plan

PLANS = {
    "run": lambda: simple_plan(40),
    "trainer": lambda: transformers.plan(dataset_size=40),
    "lightning": lambda: lightning.plan(trainer={"max_epochs": 1}, dataloader={"dataset_size": 40}),
}


@pytest.mark.parametrize("build", PLANS.values(), ids=PLANS)
def test_without_a_sequence_length_the_advice_is_to_count_in_another_unit(build):
    plan = build()
    with pytest.raises(sc.ConfigError, match=r"not count tokens.*count in samples or updates"):
        plan.at("100 tokens")
    assert plan.at("8 samples").samples == 8
    assert plan.at("8 updates").updates == 8


def test_a_stream_has_epochs_once_it_is_given_a_size():
    with pytest.raises(sc.ConfigError, match=r"has no epochs.*give the dataset's size"):
        simple_plan(None, length="50 updates").at("1 epoch")
    assert simple_plan(40, length="50 updates").at("1 epoch").samples == 40


def test_an_optimizer_may_be_named_in_any_case_unless_that_is_ambiguous():
    optimizers = [sc.Optimizer("gan"), sc.Optimizer("GAN", every="2 updates"), sc.Optimizer("D")]
    plan = simple_plan(optimizers=optimizers)
    assert plan.at(sc.steps(3, "d")).updates == 3
    assert plan.at(sc.steps(3, "GAN")).updates == 6
    with pytest.raises(sc.ConfigError, match="no optimizer 'Gan'"):
        plan.at(sc.steps(3, "Gan"))
