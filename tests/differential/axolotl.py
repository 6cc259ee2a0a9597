"""Compare plans with real axolotl runs on a CPU: `make live-axolotl`.

Validation, data preparation, the step estimate, the trainer, its samplers, its schedulers and its
checkpoints are the real ones. The losses are stubs, and several processes are emulated as rank 0.
"""

import copy
import importlib.machinery
import json
import os
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

os.environ.update(
    AXOLOTL_DO_NOT_TRACK="1",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    ACCELERATE_USE_CPU="true",
    TOKENIZERS_PARALLELISM="false",
)

import axolotl.utils.config
import datasets
from axolotl.cli.config import load_cfg
from axolotl.common.datasets import load_datasets, load_preference_datasets
from axolotl.train import execute_training, setup_model_and_trainer
from axolotl.utils.dict import DictDefault

from tests.differential import runner, wrapped_trainer
from tests.helpers import axolotl_cases, wrapped_cases

# GPU kernels and reporting libraries that the builder imports and these runs never call.
for unused in ("axolotl.monkeypatch.trainer.utils", "evaluate", "wandb"):
    spec = importlib.machinery.ModuleSpec(unused, None)
    sys.modules[unused] = mock.MagicMock(__spec__=spec, run=None)

FIXED = {
    "optimizer": "sgd",
    "bf16": False,
    "dataloader_num_workers": 0,
    "dataloader_pin_memory": False,
}
REFUSALS = (
    "mutually exclusive",
    "mismatch. Please set",
    "please set only one of",
    "not supported with val_set_size",
    "eval_strategy must be empty",
    "must be set to a positive value",
    "must be less than or equal to total_steps",
    "Expected float between 0 and 1 pct_start",
    "too small for sample_packing",
    "should be either positive and smaller",
    "the resulting train set will be empty",
    "division by zero",
    "Tried to step",
    "which exceeds the maximum",
    "not supported with the simpo trainer",
    "Actual (not effective) batch size must be > 1",
)
_REAL_SAVE = datasets.Dataset.save_to_disk


def make_row(rl, length):
    """A row with this many tokens."""
    if rl is None:
        return {"input_ids": [2] * length, "attention_mask": [1] * length, "labels": [2] * length}
    answer = " a" * (length - 1)
    if rl == "kto":
        return {"prompt": "a", "completion": answer, "label": True}
    return {"prompt": "a", "chosen": answer, "rejected": " b"}


def save_in_this_process(dataset, path, **kwargs):
    _REAL_SAVE(dataset, path)


def load_config(args, world_size):
    with_world_size = types.SimpleNamespace(
        path=os.path, environ={**os.environ, "WORLD_SIZE": str(world_size)}
    )
    with mock.patch.object(axolotl.utils.config, "os", with_world_size):
        cfg = load_cfg(DictDefault(copy.deepcopy(args)))
    os.unlink(cfg.axolotl_config_path)
    cfg.axolotl_config_path = None
    cfg.device_map = {"": "cpu"}  # several processes are otherwise taken to mean GPUs
    cfg.dataset_num_proc = None  # even 1 starts a worker process, which imports everything again
    return cfg


def count_samples(cfg, inputs):
    if cfg.sample_packing:
        return cfg.micro_batch_size  # a packed batch has room for this many times sequence_len
    first = len(next(iter(inputs.values())))
    return first // 2 if cfg.rl in ("dpo", "ipo") else first  # both answers are in one tensor


def launch(args, world_size, output_dir, observer):
    """What `axolotl train` does, less the final export."""
    folder = output_dir.parent
    places = {
        "base_model": str(folder / "model"),
        "datasets": [{"path": str(folder / "data.jsonl"), "ds_type": "json", "type": None}],
        "dataset_prepared_path": str(folder / "prepared"),
        "output_dir": str(output_dir),
    }
    with wrapped_trainer.emulated_processes(world_size):
        cfg = load_config({**FIXED, **places, **args}, world_size)
        load = load_preference_datasets if cfg.rl else load_datasets
        with mock.patch.object(datasets.Dataset, "save_to_disk", save_in_this_process):
            data = load(cfg=cfg)
        trainer = setup_model_and_trainer(cfg, data)[0]
        assert trainer.args.world_size == cfg.world_size == world_size
        observer.attach(trainer, lambda inputs: count_samples(cfg, inputs))
        execute_training(cfg, trainer, cfg.resume_from_checkpoint)


def record(config):
    lengths = config.get("lengths") or [3] * config["dataset_size"]
    rows = [json.dumps(make_row(config["args"].get("rl"), length)) for length in lengths]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        wrapped_trainer.write_model(folder / "model")
        (folder / "data.jsonl").write_text("\n".join(rows))
        with mock.patch.object(datasets.config, "HF_DATASETS_CACHE", folder / "cache"):
            return wrapped_trainer.record_run(launch, config, folder, REFUSALS)


def differences(config):
    return wrapped_cases.differences(axolotl_cases.build_plan, config, record(config))


if __name__ == "__main__":
    wrapped_trainer.quieten()
    runner.run(axolotl_cases.draw, differences)
