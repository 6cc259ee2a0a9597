"""No key passes in silence: unknown ones, caps on the samples, and online trainers' arguments."""

import json
import pickle
import types

import pytest

import stepcalc as sc
from stepcalc.files.configs import read_config
from stepcalc.frameworks import transformers
from tests.helpers.command_line import run
from tests.helpers.transformers_cases import ACCUMULATION, BATCH, codes, only_finding

SOUND = {BATCH: 4, "logging_steps": 10}


@pytest.fixture(params=["mapping", "file", "object"])
def build_plan(request, tmp_path):
    """Plans some arguments, given in each of the three ways."""

    def build(args, samples=800):
        args = {**SOUND, **args}
        if request.param == "file":
            (tmp_path / "run.json").write_text(json.dumps(args))
            return read_config(tmp_path / "run.json", samples=samples, devices=1).plan
        if request.param == "object":
            args = types.SimpleNamespace(**{ACCUMULATION: 1, **args})
        return transformers.plan(args=args, dataset_size=samples)

    return build


@pytest.mark.parametrize(
    ("args", "key"),
    [
        ({"stop_after_n_steps": 400}, "stop_after_n_steps"),
        ({"training_args": {"max_steps": 8}}, "training_args.max_steps"),
        ({"training_args": {"save_strategy": "epoch"}}, "training_args.save_strategy"),
        ({"grpo": {"num_generations": 8}}, "grpo.num_generations"),
        ({"a": {"b": [{"warmup": 10}]}}, "a.b.warmup"),
        ({"/* for now */ 'eval_strategy'": "epoch"}, "eval_strategy"),
        ({"accelerator_config": {"sync_steps": 4}}, "accelerator_config.sync_steps"),
    ],
)
def test_an_unknown_key_that_sounds_like_a_count_is_a_warning(build_plan, args, key):
    plan = build_plan(args)
    resume = transformers.resume(plan, {"global_step": 10})
    for subject in (plan, resume, pickle.loads(pickle.dumps(resume))):
        finding = only_finding(subject, "unread-setting")
        assert finding.severity == "warning"
        assert key in finding.message
    assert not any(key in assumption for assumption in plan.assumptions)


def test_a_resumes_own_unknown_key_is_a_warning():
    plan = transformers.plan(args=SOUND, dataset_size=800)
    resume = transformers.resume(plan, {"global_step": 10}, args={"stop_at_step": 20})
    assert codes(resume) == ["unread-setting"]


@pytest.mark.parametrize(
    "args",
    [
        {"eval_accumulation_steps": 2, "torch_empty_cache_steps": 5, "ddp_timeout": 100},
        {"ref_model_sync_steps": 64, "dataset_batch_size": 10, "dataset_seed": 3, "seeds": [1]},
        {"stage": "sft", "galore_update_interval": 200, "vllm_maxlen": 9, "temperature": 0.9},
        {"beta": 0.1, "max_length": 512, "max_completion_length": 256, "use_vllm": False},
        {"group_by_length": "${group}", "max_samples": float("nan")},
        {"beta": 0.5, "lmbda": 0.5, "temperature": 0.9},
        {"stop_after_n_steps": 0, "lora_r": 8, "seed": "${seed}", "optim": {"name": "lion"}},
    ],
)
def test_keys_that_move_nothing_draw_no_finding(build_plan, args):
    plan = build_plan(args)
    twin = pickle.loads(pickle.dumps(plan))
    assert codes(plan) == codes(twin) == []
    assert twin.assumptions == plan.assumptions
    assert plan.end.global_step == 600


@pytest.mark.parametrize(
    ("args", "cap"),
    [
        ({"max_train_samples": 500}, 500),
        ({"max_samples": 500, "dataset": "alpaca"}, 500),
        ({"max_samples": 500, "dataset": "first, second,third"}, 1500),
        ({"max_samples": 500, "dataset": ["first", "second"]}, 1000),
    ],
)
def test_more_samples_than_the_cap_allows_is_a_warning(build_plan, args, cap):
    assert codes(build_plan(args, samples=cap)) == []
    assert codes(build_plan(args, samples=cap + 1), "warning") == ["sample-cap"]


@pytest.mark.parametrize(
    "args", [{"stage": "pt"}, {"mix_strategy": "interleave_over"}, {"tokenized_path": "saved"}]
)
def test_llama_factory_can_have_more_samples_than_its_cap(build_plan, args):
    assert codes(build_plan({"max_samples": 100, **args})) == []


@pytest.mark.parametrize(
    ("args", "trainer"),
    [
        ({"use_vllm": True, "max_length": 9}, "GRPO"),
        ({"use_vllm": False}, "GRPO"),
        ({"max_completion_length": 256, "beta": 0.04}, "GRPO"),
        ({"temperature": 0.9, "beta": 0.04}, "GRPO"),
        ({"vllm_gpu_memory_utilization": 0.3}, "GRPO"),
        ({"loss_type": "dr_grpo"}, "GRPO"),
        ({"normalize_advantages": True}, "RLOO"),
        ({"total_episodes": 1000}, "PPO"),
        ({"stage": "ppo"}, "PPO"),
        ({"missing_eos_penalty": 1.0, "max_length": 512}, "online DPO"),
    ],
)
def test_an_online_trainer_is_refused_by_name(args, trainer):
    with pytest.raises(sc.NotModelled, match=trainer):
        transformers.plan(args=args, dataset_size=800)


def test_an_online_trainers_class_is_enough():
    class OnlineDPOConfig(types.SimpleNamespace):
        gradient_accumulation_steps = 1

    class Tuned(OnlineDPOConfig):
        pass

    with pytest.raises(sc.NotModelled, match="online trainer"):
        transformers.plan(args=Tuned(), dataset_size=800)


def test_parallelism_config_gives_the_number_of_processes(tmp_path):
    args = {**SOUND, "parallelism_config": {"dp_shard_size": 2, "dp_replicate_size": 2}}
    (tmp_path / "run.json").write_text(json.dumps(args))
    expected = transformers.plan(args=SOUND, dataset_size=800, world_size=4)
    assert transformers.plan(args=args, dataset_size=800) == expected
    assert read_config(tmp_path / "run.json", samples=800).plan == expected


def test_a_layer_wise_optimizer_is_planned_but_not_resumed(build_plan):
    plan = build_plan({"optim": "galore_adamw_layerwise"})
    with pytest.raises(sc.NotModelled, match="layer-wise"):
        transformers.resume(plan, {"global_step": 10})


def test_check_shows_every_assumption_that_plan_does(tmp_path):
    path = tmp_path / "run.json"
    path.write_text(json.dumps({**SOUND, "deepspeed": "absent.json", "packing": True}))
    _, out, _ = run(["check", str(path), "--samples", "800", "--devices", "1"])
    assert "absent.json" in out
    for assumption in read_config(path, samples=800, devices=1).assumptions:
        assert assumption in out
