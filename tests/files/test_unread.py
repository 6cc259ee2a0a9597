"""Which unknown keys sound as if they changed a run, and what becomes of their warning."""

import pickle

import pytest

import stepcalc as sc
from stepcalc._config.unread import find_unread
from stepcalc.frameworks import kit
from stepcalc.planning.plan import with_findings
from tests.helpers.builders import simple_plan


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("stop_after_n_steps", 4000),
        ("maxIters", 10),
        ("train-iters", "10k"),
        ("total_batch_size", 512),
        ("grad_accum", 4),
        ("max_train_samples", 1000),
        ("validate_every_n_batches", 50),
        ("ckpt_frequency", 3),
        ("time_limit", "04:00:00"),
        ("early_stopping", True),
        ("lr_decay_style", "cosine"),
        ("milestones", [10, 20]),
        ('/* a note */ "max_steps"', 8),
    ],
)
def test_a_key_that_sounds_like_a_count(key, value):
    assert find_unread({key: value}) == [key]
    assert find_unread({"a": [{"b": {key: value}}]}, "model.") == [f"model.a.b.{key}"]


@pytest.mark.parametrize(
    "section",
    [
        {"hidden_size": 768, "dropout": 0.1, "lora_rank": 8, "filter_order": 3},
        {"stop_after_n_steps": None, "max_iters": -1, "early_stopping": False},
        {"eval_batch_size": 8, "val": {"batch_size": 8, "drop_last": True}},
        {"num_inference_steps": 50, "noise_scheduler": {"num_steps": 1000}},
        {"batch_first": True, "batch_norm_momentum": 0.1, "fp8_interval": 1},
        {"step_name": "first", "dataset": "steps.jsonl"},
    ],
)
def test_keys_that_do_not(section):
    assert find_unread(section) == []


def test_a_plan_with_no_learning_rates_cannot_get_them_wrong():
    section = {"lr": 0.1, "scheduler": {"step_size": 3}, "max_iters": 5}
    assert find_unread(section) == ["lr", "scheduler.step_size", "max_iters"]
    assert find_unread(section, include_lr=False) == ["max_iters"]


def test_arguments_that_contain_themselves():
    section = {"steps": 1}
    section["again"] = section
    assert find_unread(section)[:2] == ["steps", "again.steps"]


def test_a_known_argument_is_not_unread_and_an_unknown_one_stays_so():
    options = {"epochs": kit.Option(1, kit.at_least(1))}
    spec = kit.ArgumentSpec(options=options, ignored=["print_steps", "eval_iters"])
    arguments = spec.read({"eval_iters": 3, "stop_at": 9})
    assert arguments.unread == ("stop_at",)
    assert spec.override(arguments, {"epochs": 2}).unread == ("stop_at",)
    assert spec.override(arguments, {"stop_at": None}).unread == ()


def test_an_added_finding_follows_the_plan():
    plan = with_findings(simple_plan(100), kit.checks.unread_settings(["stop_at"]))
    subjects = [
        plan,
        pickle.loads(pickle.dumps(plan)),
        sc.resume(plan, "1 update"),
        sc.device_calls(plan, most=1).plan,
    ]
    for subject in subjects:
        assert [finding.code for finding in sc.check(subject)] == ["unread-setting"]
        assert "stop_at" in str(subject)


@pytest.mark.parametrize(
    ("batches", "accumulation", "expected"), [(100, 4, 4), (100, 9, 10), (97, 8, None), (9, 8, 9)]
)
def test_a_fix_stays_near_the_global_batch(batches, accumulation, expected):
    assert kit.checks.nearby_divisor(batches, accumulation) == expected
