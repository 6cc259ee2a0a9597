"""TrainingArguments as users have them, and the releases that read them differently."""

import re

import pytest

import stepcalc as sc
from stepcalc.frameworks import transformers
from tests.helpers.builders import steps
from tests.helpers.transformers_cases import ACCUMULATION, BATCH


def build_plan(args=None, dataset_size=800, **keywords):
    return transformers.plan(args=args, dataset_size=dataset_size, **keywords)


def test_a_recipe_with_old_spellings_and_extra_keys():
    recipe = {
        "evaluation_strategy": "epoch",
        "warmup_ratio": 0.1,
        "learning_rate": "1e-4",
        "save_strategy": False,
        "per_device_eval_batch_size": 4,
        "eval_accumulation_steps": 2,
        "hub_strategy": "end",
        "max_samples": 9,
        "bf16": True,
        "packing": True,
        "stage": "sft",
        "vllm_tensor_parallel_size": 2,
        "resume_from_checkpoint": None,
        "max_steps": None,
    }
    plan = build_plan(recipe)
    assert steps(plan.events["validation"]) == [100, 200, 300]
    assert plan.lr("30 updates") == 1e-4
    assert not plan.events["checkpoint"]


def test_explain_marks_what_was_given_and_each_rounding():
    text = build_plan({ACCUMULATION: 8, "logging_steps": 0.1}).explain()
    assert re.search(r"gradient_accumulation_steps +8 \(given\)", text)
    assert re.search(r"per_device_train_batch_size +8 \(default\)", text)
    assert re.search(r"processes +1 \(default\)", text)
    assert "100 / 8 = 12.5, rounded up to 13 an epoch" in text
    assert "every 4 steps (logging_steps: 0.1 x 39" in text


@pytest.mark.parametrize("version", [None, "4.45.0.dev0", "5.27", "6.0.0"])
def test_the_heading_names_the_release(version):
    heading = repr(build_plan(version=version)).splitlines()[0]
    assert heading == f"Plan for the Trainer of transformers {version or '5.27.1'}"


@pytest.mark.parametrize(
    ("args", "keywords", "words"),
    [
        ({}, {"version": None}, "transformers 5.27.1"),
        ({}, {"version": "6.0.0"}, "the rules of 5.27.1"),
        ({}, {"version": "4.45.0.dev0"}, "development build"),
        ({}, {"world_size": None}, "one device"),
        ({"evaluation_strategy": "epoch"}, {}, "evaluation_strategy is read as eval_strategy"),
        ({"warmup_ratio": 0.1}, {}, "takes only warmup_steps=0.1"),
        ({"save_strategy": "best", "metric_for_best_model": "loss"}, {}, "chances to save"),
        ({"deepspeed": "zero3.json"}, {}, "zero3.json"),
        ({"optim": "schedule_free_adamw"}, {}, "own warm-up"),
        ({"optim": "lomo", ACCUMULATION: 2}, {}, "at every batch"),
        ({"dataloader_in_order": False, "dataloader_num_workers": 2}, {}, "comes last"),
        ({"temperature": 0.05}, {}, "not an online one"),
        ({"max_steps": 9, "dataloader_drop_last": True}, {"sized": False}, "for a stream"),
    ],
)
def test_an_assumption_is_shown_once(args, keywords, words):
    plan = build_plan(args, **{"version": "5.27.1", "world_size": 1, **keywords})
    (assumption,) = plan.assumptions
    assert words in assumption
    assert repr(plan).count(assumption) == 1
    assert plan.explain().count(assumption) == 1


@pytest.mark.parametrize(
    ("version", "warmup"), [("4.57.6", 7), ("5.0.0", 30), ("5.14.1", 30), ("5.15.0", 7)]
)
def test_which_warm_up_wins(version, warmup):
    plan = build_plan({"warmup_steps": 7, "warmup_ratio": 0.1}, version=version)
    assert plan.lrs().argmax() == warmup


def test_a_resume_may_use_the_other_spelling_or_a_default():
    args = {"evaluation_strategy": "epoch", "warmup_ratio": 0.5, "save_steps": 10, "max_steps": 50}
    changes = {"eval_strategy": "no", "warmup_steps": 20, "max_steps": None}
    rest = transformers.resume(build_plan(args), {"global_step": 10}, args=changes).plan
    assert rest.end.global_step == 300
    assert not rest.events["validation"]
    assert rest.lr("20 updates") == 5e-5


@pytest.mark.parametrize(
    ("args", "keywords", "words"),
    [
        ({"gradient_acumulation_steps": 2}, {}, "did you mean 'gradient_accumulation_steps'"),
        ({"num_epochs": 2}, {}, "did you mean 'num_train_epochs'"),
        ({"log_every_n_steps": 2}, {}, "did you mean 'logging_steps'"),
        ({"world_size": 4}, {}, "did you mean the keyword world_size="),
        ({"lr_scheduler_type": "cosin"}, {}, "did you mean 'cosine'"),
        (
            {"lr_scheduler_type": "cosine", "lr_scheduler_kwargs": {"num_cycle": 1}},
            {},
            "did you mean 'num_cycles'",
        ),
        ({"lr_scheduler_kwargs": {"power": 1}}, {}, "leave lr_scheduler_kwargs out"),
        ({"lr_scheduler_type": "polynomial", "learning_rate": 1e-8}, {}, "lr_end"),
        ({BATCH: 0}, {}, "at least 1"),
        ({BATCH: "auto"}, {}, "whole number"),
        ({"max_steps": "1,000"}, {}, "no separators; write 1000"),
        ({"save_steps": "10 000"}, {}, "no separators; write 10000"),
        ({"warmup_ratio": "0,030"}, {}, "write 0.030"),
        ({"max_steps": "10k"}, {}, "no unit such as 'k'"),
        ({"warmup_steps": "3%"}, {}, "no unit such as '%'"),
        ({"max_steps": "auto"}, {}, "an int of 0 or more"),
        ({"save_total_limit": -1.5}, {}, "an int of 0 or more"),
        ({"train_sampling_strategy": "seqential"}, {}, "did you mean 'sequential'"),
        ({"stage": "sfft"}, {}, "did you mean 'sft'"),
        ({"optim": "galore_adamw_layerwise", ACCUMULATION: 2}, {}, "cannot accumulate"),
        ({"optim": "apollo_adamw_layerwise"}, {"world_size": 2}, "one device"),
        ({"deepspeed": {ACCUMULATION: 4}}, {}, "use 'auto'"),
        ({"deepspeed": {"train_batch_size": 8}}, {"world_size": 2}, "come to 16"),
        ({"parallelism_config": {"dp_shard_size": 4}}, {"world_size": 2}, "lays out 4"),
        ({"num_train_epochs": float("nan")}, {}, "finite"),
        ({"logging_steps": True}, {}, "must be a number"),
        ({"save_strategy": "epochs"}, {}, "did you mean 'epoch'"),
        ({"eval_strategy": "no", "evaluation_strategy": "epoch"}, {}, "says otherwise"),
        ({"load_best_model_at_end": True}, {}, "use eval_strategy='steps'"),
        (
            {"load_best_model_at_end": True, "eval_strategy": "steps", "eval_steps": 300},
            {},
            "use save_steps=600",
        ),
        ({"save_strategy": "best"}, {}, "metric_for_best_model"),
        ({"streaming": True}, {}, "sized=False"),
        ({"warmup_ratio": 2}, {}, "at most 1"),
        ({"warmup_steps": 0.1}, {"version": "4.57.6"}, "warmup_ratio"),
        ({"warmup_steps": 1}, {"version": "4.42.4"}, "use 0 or 2"),
        ({"save_steps": 0.1}, {"version": "4.28.1"}, "4.29 or later"),
        ({"eval_on_start": True}, {"version": "4.41.2"}, "4.42 or later"),
        ({}, {"dataset_size": None}, "number of training samples"),
        ({}, {"world_size": 0}, "world_size"),
        ({}, {"version": 4.5}, "not a version"),
        ({}, {"dataset_size": 2**62}, r"2\*\*63"),
        ("args.json", {}, "TrainingArguments"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(args, keywords, words):
    with pytest.raises(sc.ConfigError, match=words):
        build_plan(args, **keywords)


@pytest.mark.parametrize(
    ("args", "keywords"),
    [
        ({"num_generations": 8}, {}),
        ({"context_parallel_size": 8}, {}),
        ({"parallelism_config": {"tp_size": 2}}, {}),
        ({"auto_find_batch_size": True}, {}),
        ({"_n_gpu": 2}, {}),
        ({"stage": "ppo"}, {}),
        ({"train_sampling_strategy": "batch_rebalance"}, {}),
        ({"accelerator_config": '{"split_batches": true}'}, {}),
        ({"accelerator_config": {"gradient_accumulation_kwargs": {"num_steps": 4}}}, {}),
        ({"accelerator_config": "accelerate.json"}, {}),
        ({"deepspeed": {"scheduler": {"type": "StepLR"}}}, {}),
        ({"deepspeed": {"tensor_parallel": {"autotp_size": 4}}}, {}),
        ({"deepspeed": '{"sequence_parallel_size": 2}'}, {}),
        ({"mp_parameters": "partitions=2"}, {}),
        ({"lr_scheduler_type": "reduce_lr_on_plateau"}, {}),
        ({"lr_scheduler_type": "warmup_stable_decay"}, {"version": "4.45.2"}),
        ({"max_steps": 500, "dataloader_num_workers": 2}, {"sized": False}),
        ({"max_steps": 5, ACCUMULATION: 200}, {"sized": False, "version": "5.27.0"}),
        ({}, {"version": "4.6.1"}),
    ],
)
def test_what_cannot_be_predicted_is_not_modelled(args, keywords):
    with pytest.raises(sc.NotModelled):
        build_plan(args, **keywords)


def test_harmless_values_of_unsupported_arguments_change_nothing():
    harmless = {
        "auto_find_batch_size": False,
        "tp_size": 0,
        "cp_size": "1",
        "_n_gpu": 1,
        "accelerator_config": {"even_batches": True},
    }
    assert build_plan(harmless) == build_plan()


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"world_size": 4}, "the keyword world_size="), ({"epochs": 5}, "'num_train_epochs'")],
)
def test_a_resume_refuses_a_wrong_name_too(changes, words):
    plan = build_plan({"num_train_epochs": 3})
    with pytest.raises(sc.ConfigError, match=words):
        transformers.resume(plan, {"global_step": 10}, args=changes)


def test_another_tools_name_is_ignored_where_it_can_mislead_nobody():
    assert build_plan({"world_size": 1}) == build_plan()
    assert build_plan({"epochs": 9, "num_train_epochs": 2}) == build_plan({"num_train_epochs": 2})


@pytest.mark.parametrize(("world_size", "global_batch"), [(None, 32), (2, 16)])
def test_a_resume_may_repeat_the_old_world_size_among_its_arguments(world_size, global_batch):
    args = {"world_size": 4}
    plan = build_plan(args, world_size=4)
    rest = transformers.resume(plan, {"global_step": 10}, args=args, world_size=world_size).plan
    assert rest.at("11 updates").samples - rest.start.samples == global_batch


def test_explain_lists_the_ignored_keys_briefly():
    none_ignored = build_plan({"max_steps": 5, "auto_find_batch_size": False, "hub_token": None})
    assert "ignored" not in none_ignored.explain()
    two_ignored = build_plan({"bf16": True, "tf32": True})
    assert re.search(r"ignored in args +bf16, tf32\n", two_ignored.explain())
    many_ignored = build_plan({f"key{number}": number for number in range(100)})
    assert "key7 and 92 more" in many_ignored.explain()
