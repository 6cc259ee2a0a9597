"""The files of the tools around the Trainer, of Hydra and of torchtitan."""

import json
from pathlib import Path

import pytest

import stepcalc as sc
from stepcalc.files.configs import read_config
from stepcalc.frameworks import transformers
from tests.helpers import llamafactory_cases, wrapped_cases
from tests.helpers.command_line import json_answer
from tests.helpers.launch_cases import recorded_cases

TRAINER = {"per_device_train_batch_size": 8, "num_train_epochs": 1}
FACTORY = {**TRAINER, "stage": "sft", "finetuning_type": "lora", "dataset": "one"}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(contents, name="run.json", **keywords):
    Path(name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
    return read_config(name, **{"devices": 1, **keywords})


@pytest.mark.parametrize(
    ("keys", "title", "lr", "doubt"),
    [
        ({"num_generations": 4}, "GRPO", 1e-6, "rloo"),
        ({"max_completion_length": 9, "beta": 0.04}, "GRPO", 1e-6, "rloo"),
        ({"use_vllm": True, "scale_rewards": False}, "GRPO", 1e-6, None),
        ({"normalize_advantages": True}, "RLOO", 1e-6, None),
        ({"dataset_text_field": "text"}, "SFT", 2e-5, None),
        ({"dataset_name": "x", "packing": True}, "SFT", 2e-5, None),
        ({"dataset_name": "x", "max_length": 9}, "SFT", 2e-5, "dpo"),
        ({"beta": 0.1, "max_length": 9}, "DPO", 1e-6, "kto"),
        ({"desirable_weight": 1.0}, "KTO", 1e-6, None),
        ({"center_rewards_coefficient": 0.1}, "Reward", 1e-4, None),
        ({"stage": "sft", "template": "llama3"}, "LLaMA-Factory", 5e-5, None),
        ({"packing": True}, "the Trainer of", 5e-5, None),
        ({"dataset_name": "x", "max_seq_length": 9, "packing": True}, "the Trainer of", 5e-5, None),
    ],
)
def test_the_keys_tell_the_tool_and_its_defaults(keys, title, lr, doubt):
    config = read({**TRAINER, **keys}, samples=800)
    plan = config.plan
    assert config.format == "TrainingArguments"
    assert title in str(plan).splitlines()[0]
    assert plan.lr(plan.start) == lr
    doubts = [sentence for sentence in plan.assumptions if "--framework" in sentence]
    assert [doubt in sentence for sentence in doubts] == ([True] if doubt else [])
    last_save = plan.events["checkpoint"][-1]
    assert transformers.resume(plan, last_save).plan.end == plan.end


def test_the_flag_settles_the_trainer():
    config = read({**TRAINER, "use_vllm": True}, samples=800, framework="rloo")
    assert config.plan.end.global_step == 200  # RLOO has two completions for each prompt


def test_a_trl_file_still_takes_an_old_release_of_transformers():
    args = {**TRAINER, "dataset_text_field": "text", "gradient_accumulation_steps": 3}
    assert read(args, samples=800, transformers="4.45.2").plan.end.global_step == 33


@pytest.mark.parametrize(
    ("args", "steps"),
    [
        ({**TRAINER, "max_train_samples": 160}, 20),
        ({**FACTORY, "max_samples": 1000, "val_size": 0.2}, 100),
        ({"base_model": "m", "learning_rate": 0.1, "val_set_size": 0.5}, 4000),
    ],
)
def test_raw_rows_go_through_the_cap_and_the_split(args, steps):
    assert read(args, rows=8000).plan.end.global_step == steps


def test_rows_are_refused_where_the_tool_is_not_known():
    with pytest.raises(sc.ConfigError, match="--framework sft"):
        read({**TRAINER, "packing": True}, rows=8000)


def test_llama_factory_resamples_as_its_dataset_info_says():
    Path("data").mkdir()
    Path("data/dataset_info.json").write_text('{"one": {"num_samples": 80}}')
    assert read(FACTORY, rows=8000).plan.end.global_step == 10
    with pytest.raises(sc.ConfigError, match="does not list"):
        read({**FACTORY, "dataset": "two"}, rows=8000)


@pytest.mark.parametrize("case", recorded_cases("llamafactory"), ids=lambda case: case["id"])
def test_a_recorded_run_of_llama_factory(case):
    build_plan = llamafactory_cases.build_plan
    assert list(wrapped_cases.differences(build_plan, case["config"], case["observed"])) == []


@pytest.mark.parametrize("args", [TRAINER, FACTORY, {**TRAINER, "dataset_text_field": "text"}])
def test_deepspeeds_config_is_found_beside_the_file(args):
    parameters = dict.fromkeys(["warmup_min_lr", "warmup_max_lr", "warmup_num_steps"], "auto")
    Path("configs").mkdir()
    Path("configs/ds.json").write_text(
        json.dumps({"scheduler": {"type": "WarmupLR", "params": parameters}})
    )
    args = {**args, "deepspeed": "ds.json", "learning_rate": 0.1, "lr_scheduler_type": "cosine"}
    plan = read(args, "configs/run.json", samples=800).plan
    assert plan.lr(plan.end) == pytest.approx(0.1)


HYDRA = """
stop_after_n_steps: 4000
data: {_target_: src.Digits, batch_size: 64}
callbacks:
  periodic: {_target_: lightning.pytorch.callbacks.ModelCheckpoint, every_n_train_steps: 400}
  early_stopping: {monitor: val/loss}
  progress_bar: null
trainer:
  _target_: lightning.pytorch.trainer.Trainer
  default_root_dir: ${hydra:runtime.output_dir}
  max_epochs: 2
"""


def test_a_composed_hydra_config():
    plan = read(HYDRA, "config.yaml", samples=55_000, devices=2).plan
    assert [save.step for save in plan.events["checkpoint"]] == [400, 800]
    assert plan.end.global_step == 860
    assert any("EarlyStopping" in sentence for sentence in plan.assumptions)
    (unread,) = (finding for finding in sc.check(plan) if finding.code == "unread-setting")
    assert "take stop_after_n_steps into account" in unread.message


TITAN = """
[training]
local_batch_size = 2
global_batch_size = 32
steps = 1_000
[parallelism]
tensor_parallel_degree = 2
[checkpoint]
enable = true
interval = 300
"""


def test_torchtitan_from_a_file_and_its_checkpoint_folder():
    Path("run.toml").write_text(TITAN)
    Path("checkpoint/step-300").mkdir(parents=True)
    Path("checkpoint/step-600").mkdir()
    answer = json_answer("resume run.toml --devices 4 --from checkpoint --new-accumulation 8")
    assert answer["batch"] == {"micro": 2, "replicas": 4, "accumulation": 8, "global_size": 64}
    assert (answer["start"]["global_step"], answer["first_sample"]) == (600, 600 * 32)
    assert answer["end"]["tokens"] == (600 * 32 + 400 * 64) * 2048
