"""Each framework's cost against the length of its run, and a cold start of the command line."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import stepcalc as sc
from benchmarks.measure import Result, best_ratio, cpu_seconds, time_ratio
from benchmarks.scale import CONSTANT_COST, LINEAR_COST, count_and_index, middle_checkpoint
from stepcalc.files.configs import read_config
from stepcalc.frameworks import axolotl, deepspeed, megatron, torchtitan, trl

BASELINE = "import numpy, attrs, yaml"
COLD_START = 1.5
TRAINER_FILE = "{per_device_train_batch_size: 4, num_train_epochs: 3, lr_scheduler_type: cosine}"
COLD_FILES = {
    "the Trainer's": TRAINER_FILE,
    "TRL's": "{per_device_train_batch_size: 8, num_generations: 8}",
    "LLaMA-Factory's": "{stage: sft, finetuning_type: lora, dataset: a, num_train_epochs: 3}",
    "axolotl's": "{base_model: m, micro_batch_size: 4, learning_rate: 0.1}",
    "Lightning's": "{trainer: {max_epochs: 3}, data: {batch_size: 4}}",
    "Megatron's": "{micro_batch_size: 4, train_iters: 1000, lr: 0.1}",
    "torchtitan's": "{training: {local_batch_size: 4, steps: 1000}}",
}


def results():
    yield from length_results()
    yield packing_result()
    yield from cold_start_results()


def resumed(module, plan):
    return module.resume(plan, middle_checkpoint(plan)).plan


def grpo_plan(batches):
    args = {"gradient_accumulation_steps": 4, "num_iterations": 2, "num_train_epochs": 5}
    return resumed(trl, trl.plan(trainer="grpo", args=args, dataset_size=batches // 10 + 1))


def axolotl_plan(batches):
    args = {"learning_rate": 1e-4, "num_epochs": 10, "saves_per_epoch": 4, "val_set_size": 0.01}
    return resumed(axolotl, axolotl.plan(args=args, dataset_size=batches // 10))


def llama_factory_plan(batches):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sft.json")
        path.write_text(json.dumps({"finetuning_type": "lora", "dataset": "a", "val_size": 0.1}))
        return read_config(path, rows=3 * batches, devices=1).plan


def deepspeed_plan(batches):
    scheduler = {"type": "WarmupCosineLR", "params": {"total_num_steps": batches // 4}}
    args = {"train_batch_size": 4, "gradient_accumulation_steps": 4, "scheduler": scheduler}
    args["optimizer"] = {"type": "AdamW", "params": {"lr": 1e-4}}
    return deepspeed.plan(args=args, dataset_size=batches // 10 + 1, num_epochs=10)


def megatron_plan(batches):
    args = {
        "micro_batch_size": 1,
        "global_batch_size": 16,
        "rampup_batch_size": [4, 4, batches // 10],
        "train_samples": batches,
        "lr": 1e-4,
        "lr_decay_style": "cosine",
        "save": "out",
        "save_interval": 100,
    }
    return resumed(megatron, megatron.plan(args=args, version="0.15.3"))


def torchtitan_plan(batches):
    args = {"training.steps": batches, "checkpointer.interval": 100, "validator.freq": 50}
    return resumed(torchtitan, torchtitan.plan(args=args))


def length_results():
    builders = {
        "a resumed GRPO run": grpo_plan,
        "a resumed axolotl run": axolotl_plan,
        "a LLaMA-Factory file": llama_factory_plan,
        "a DeepSpeed loop": deepspeed_plan,
        "a resumed Megatron run with a ramp": megatron_plan,
        "a resumed torchtitan run": torchtitan_plan,
    }
    for name, build_plan in builders.items():
        long_job = partial(count_and_index, build_plan, batches=10**12)
        short_job = partial(count_and_index, build_plan, batches=10**4)
        yield Result(
            work=f"Build, count and index {name}, 10^12 batches",
            baseline="10^4 batches",
            ratio=time_ratio(long_job, short_job),
            target=CONSTANT_COST,
        )


def packing_result():
    lengths = np.random.default_rng(0).integers(1, 1500, size=10**6)
    pack = partial(trl.plan, trainer="sft", args={"packing": True})
    many = partial(pack, lengths=lengths)
    few = partial(pack, lengths=lengths[: 10**5])
    return Result(
        work=f"Pack 1,000,000 lengths for TRL ({cpu_seconds(many):.1f} s)",
        baseline="100,000 lengths",
        ratio=time_ratio(many, few, rounds=2),
        target=LINEAR_COST,
    )


def process_seconds(environment, *arguments):
    """The wall-clock time of a new Python process, from its start to its exit."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, env=environment)
    assert done.returncode in (0, 1) and not done.stderr, done.stderr
    return time.perf_counter() - start


def cold_start_ratio(text, environment):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "config.yaml")
        path.write_text(text)
        check = ["-m", "stepcalc", "check", str(path), "--samples", "50000", "--devices", "8"]
        return best_ratio(
            partial(process_seconds, environment, *check),
            partial(process_seconds, environment, "-c", BASELINE),
            rounds=20,
        )


def cold_start_results():
    compileall.compile_dir(Path(sc.__file__).parent, quiet=1)  # as installing does
    # `make bench` limits the threads, which a user's shell does not. NumPy then loads faster.
    shell = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    for owner, text in COLD_FILES.items():
        yield Result(
            work=f"A cold `stepcalc check` of {owner} file",
            baseline=BASELINE,
            ratio=cold_start_ratio(text, shell),
            target=COLD_START,
        )
    yield Result(
        work="A cold `stepcalc check` of the Trainer's file, with OMP_NUM_THREADS=1",
        baseline=BASELINE,
        ratio=cold_start_ratio(TRAINER_FILE, {**shell, "OMP_NUM_THREADS": "1"}),
    )
