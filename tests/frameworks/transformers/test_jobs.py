"""What a Trainer plan tells `sc.timing` about its batch, its saves and its restarts."""

import pytest

import stepcalc as sc
from stepcalc.frameworks import transformers
from stepcalc.planning.origin import job_settings
from stepcalc.planning.plan import internals

ARGS = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4, "max_steps": 100}
BEST = {"load_best_model_at_end": True}


def plan_and_settings(**args):
    plan = transformers.plan(args={**ARGS, **args}, dataset_size=2400, world_size=3)
    return plan, job_settings(internals(plan).origin, plan)


def test_the_batch_has_its_three_factors():
    plan, _ = plan_and_settings()
    assert plan.batch_at("0 updates") == sc.Batch(2, replicas=3, accumulation=4)


@pytest.mark.parametrize(
    "args",
    [
        {},
        {"save_strategy": "no"},
        {**BEST, "evaluation_strategy": "epoch", "save_strategy": "epoch"},
        {**BEST, "eval_strategy": "steps", "eval_steps": 7, "save_steps": 49},
        {**BEST, "eval_strategy": "steps", "eval_steps": 0.05, "save_steps": 0.5},
        {**BEST, "eval_strategy": "steps", "logging_steps": 4},
    ],
)
def test_the_checkpoint_fix_saves_at_that_interval(args):
    _, settings = plan_and_settings(**args)
    interval = 3 * settings.checkpoint_multiple
    replanned = settings.replan(settings.checkpoint_fix(interval).changes)
    saves = [event.step for event in replanned.events["checkpoint"]]
    assert saves == [*range(interval, 100, interval), 100]


def test_a_restart_is_the_trainers_own_resume():
    plan, settings = plan_and_settings(save_steps=30)
    checkpoint = plan.events["checkpoint"][1]
    assert settings.resume(checkpoint) == transformers.resume(plan, checkpoint)
