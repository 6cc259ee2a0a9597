"""Launch commands and scripts, from the command line and through `read_config`."""

import json
from pathlib import Path

import pytest

import stepcalc as sc
from stepcalc.files.configs import read_config
from tests.helpers.command_line import json_answer, run

ALPACA = "train.py --per_device_train_batch_size 4 --gradient_accumulation_steps=4 --bf16 True"
SAMPLES = "--samples 52002"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def script():
    pytest.importorskip("tree_sitter_bash")

    def write(text):
        Path("train.sh").write_text(text)
        return "train.sh"

    return write


def planned(command, flags=SAMPLES):
    status, out, err = run(f"plan --json {flags} -- {command}")
    assert (status, err) == (0, "")
    return json.loads(out)


def refusal(line):
    status, out, err = run(line)
    assert (status, out) == (2, "")
    return err


@pytest.mark.parametrize(
    "launcher",
    [
        "torchrun --nproc_per_node=8",
        "torchrun --nnodes 2 --nproc-per-node 4 --master_port 29500",
        "python -m torch.distributed.run --standalone --nproc_per_node 8",
        "accelerate launch --num_processes 8 --multi_gpu",
        "accelerate launch --config_file eight.yaml",
        "deepspeed --num_gpus 4 --num_nodes 2",
        "deepspeed --include a:0,1,2,3@b:0,1,2,3",
        "srun -N 2 --ntasks-per-node=4 python -u",
        "srun -N 2 torchrun --nnodes 2 --nproc_per_node 4",
        "env CUDA_VISIBLE_DEVICES=0,1,2,3,4,5,6,7 deepspeed",
    ],
)
def test_a_launcher_gives_the_devices(launcher):
    Path("eight.yaml").write_text("distributed_type: MULTI_GPU\nnum_processes: 8\n")
    answer = planned(f"{launcher} {ALPACA}")
    assert answer["batch"] == {"micro": 4, "replicas": 8, "accumulation": 4, "global_size": 128}
    assert (answer["end"]["global_step"], answer["peak_lr"]) == (1221, 5e-5)


@pytest.mark.parametrize(
    "launcher", ["python", "accelerate launch", "deepspeed", "torchrun --nproc_per_node gpu"]
)
def test_devices_that_the_machine_decides_are_asked_for(launcher):
    assert "--devices" in refusal(f"plan {SAMPLES} -- {launcher} {ALPACA}")
    assert planned(f"{launcher} {ALPACA}", f"{SAMPLES} --devices 8")["end"]["global_step"] == 1221


@pytest.mark.parametrize(
    ("flags", "steps"),
    [
        ("--max_steps 10 --max_steps 20", 20),
        ("--max-steps=30", 30),
        ("--max_st 40", 40),
        ("--num_train_epochs 1 --dataloader_drop_last", 3250),
        ("--num_train_epochs 1 --dataloader_drop_last no", 3251),
    ],
)
def test_flags_are_read_as_the_trainers_parser_reads_them(flags, steps):
    assert planned(f"torchrun {ALPACA} {flags}")["end"]["global_step"] == steps


@pytest.mark.parametrize(
    ("config", "command", "format"),
    [
        ("max_steps: 5", "trl sft --config run.yaml --max_steps 7", "TrainingArguments"),
        ("max_steps: 5", "llamafactory-cli train run.yaml max_steps=7", "TrainingArguments"),
        ("{max_steps: 5, learning_rate: 0.1}", "axolotl train run.yaml --max-steps 7", "axolotl"),
        (
            "{trainer: {max_steps: 5}, data: {batch_size: 2}}",
            "python main.py fit --config run.yaml --trainer.max_steps 7",
            "LightningCLI",
        ),
        (
            "training: {steps: 5}",
            "torchrun -m torchtitan.train --job.config_file run.yaml --training.steps 7",
            "torchtitan",
        ),
    ],
)
def test_flags_go_on_top_of_the_config_that_a_command_names(config, command, format):
    Path("run.yaml").write_text(config)
    answer = planned(command, f"{SAMPLES} --devices 2")
    assert (answer["format"], answer["end"]["global_step"]) == (format, 7)


def test_in_lightning_a_later_config_wins_over_a_flag():
    Path("run.yaml").write_text("{trainer: {max_steps: 5, devices: 1}, data: {batch_size: 2}}")
    answer = planned("python main.py fit --trainer.max_steps 7 -c run.yaml")
    assert answer["end"]["global_step"] == 5


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("trl sft --config missing.yaml", "missing.yaml"),
        ("swift sft --per_device_train_batch_size 1", "ms-swift"),
        ("python train.py --hidden 4", "--framework"),
        ("python train.py trainer.max_epochs=3 experiment=big", "--cfg job"),
        ("torchrun -m torchtitan.train --module llama3 --config llama3_8b", "Python function"),
    ],
)
def test_a_command_that_cannot_be_planned_is_refused_with_a_next_step(command, words):
    assert words in refusal(f"plan {SAMPLES} --devices 1 -- {command}")


SCRIPT = f"""#!/bin/bash
#SBATCH --nodes=2 --gpus-per-node=4 --time=1:00:00
touch it-ran
EPOCHS=${{EPOCHS:-3}}
OUT="runs/$(touch it-ran; date)"
srun torchrun --nnodes $SLURM_NNODES --nproc_per_node $SLURM_GPUS_ON_NODE \\
    {ALPACA} --output_dir "$OUT" --num_train_epochs $EPOCHS 2>&1 | tee log
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_script_is_read_as_it_was_saved_and_never_run(script, encoding, ending):
    path = Path(script(""))
    path.write_bytes(SCRIPT.replace("\n", ending).encode(encoding))
    plan = read_config(path, samples=52_002).plan
    assert plan.end.global_step == 1221
    assert "the environment does not set EPOCHS (--env)" in plan.assumptions
    assert not Path("it-ran").exists()


def test_env_fixes_a_variable_and_the_real_environment_does_not(script, monkeypatch):
    monkeypatch.setenv("EPOCHS", "9")
    assert read_config(script(SCRIPT), samples=52_002).plan.end.global_step == 1221
    assert read_config("train.sh", samples=52_002, env={"EPOCHS": 1}).plan.end.global_step == 407
    assert "EPOCHS" in refusal(f"plan train.sh {SAMPLES} --env EPOCH=1")


def test_an_unknown_value_is_asked_for_by_name(script):
    path = script(SCRIPT.replace("${EPOCHS:-3}", "$1"))
    assert "--env EPOCHS=" in refusal(f"plan {path} {SAMPLES}")
    assert planned(f"bash {path} 1")["end"]["global_step"] == 407


def test_several_training_commands_are_listed(script):
    path = script(f"for n in 10 20; do\n  torchrun {ALPACA} --max_steps $n\ndone\npython plot.py")
    message = refusal(f"plan {path} {SAMPLES}")
    assert "(1) line 2, train.py --max_steps 10; (2) line 2, train.py --max_steps 20" in message
    assert json_answer(f"plan {path} {SAMPLES} --command 2")["end"]["global_step"] == 20


def test_a_flag_that_a_broken_continuation_cuts_off_is_reported(script):
    path = script(f"torchrun {ALPACA} \\\n  # --fp16 \\\n  --max_steps 10\n")
    assert "ends before --max_steps" in refusal(f"plan {path} {SAMPLES}")


def test_a_script_gives_the_job_limit(script):
    answer = json_answer(f"time {script(SCRIPT)} {SAMPLES} --speed '6 s/update'")
    assert [job["saved"]["global_step"] for job in answer["jobs"]] == [500, 1000, 1221]
    longer = json_answer(f"time train.sh {SAMPLES} --speed '6 s/update' --job-limit 1d")
    assert len(longer["jobs"]) == 1


def test_python_code_is_refused():
    Path("train.py").write_text("print('hello')")
    with pytest.raises(sc.ConfigError, match="never runs"):
        read_config("train.py")
