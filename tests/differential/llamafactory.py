"""Compare plans with real LLaMA-Factory runs on a CPU: `make live-llamafactory`.

Everything from the parser to the evaluation after training is real. The losses are stubs, and
several processes are emulated as rank 0.
"""

import importlib.machinery
import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1", TOKENIZERS_PARALLELISM="false")

import datasets
import transformers

# LLaMA-Factory imports it for its audio models, which these runs never load.
sys.modules["torchaudio"] = mock.MagicMock(__spec__=importlib.machinery.ModuleSpec("audio", None))

from llamafactory.train.tuner import run_exp

from tests.differential import runner, wrapped_trainer
from tests.helpers import llamafactory_cases, wrapped_cases

FIXED = {
    "do_train": True,
    "finetuning_type": "lora",
    "lora_rank": 1,
    "template": "empty",
    "use_cpu": True,
    "optim": "sgd",
    "report_to": "none",
    "disable_tqdm": True,
    "dataloader_pin_memory": False,
}
REFUSALS = ("Cannot find sufficient samples",)
_REAL_TRAIN = transformers.Trainer.train
_REAL_EVALUATE = transformers.Trainer.evaluate


def make_row(stage, length):
    """A row with this many tokens."""
    if stage == "pt":
        return {"prompt": "a " * length}
    return {"prompt": "a", "response": "a " * (length - 1), "other": "b", "tag": length % 2 == 0}


def count_samples(stage, inputs):
    rows = len(inputs["input_ids"])
    return rows // 2 if stage in ("rm", "dpo") else rows  # both answers are in one tensor


def evaluate(trainer, *args, **kwargs):
    trainer.compute_metrics = None  # the stub predicts nothing
    return _REAL_EVALUATE(trainer, *args, **kwargs)


def launch(args, world_size, output_dir, observer):
    folder = output_dir.parent
    places = {
        "model_name_or_path": str(folder / "model"),
        "dataset_dir": str(folder),
        "cache_dir": str(folder / "cache"),
        "output_dir": str(output_dir),
    }
    args = {**FIXED, **places, **json.loads(json.dumps(args))}  # it edits nested arguments
    args.pop("resume_from_checkpoint", None)  # it finds the one in output_dir by itself

    def train(trainer, **kwargs):
        assert trainer.args.world_size == world_size
        observer.attach(trainer, lambda inputs: count_samples(args["stage"], inputs))
        return _REAL_TRAIN(trainer, **kwargs)

    with wrapped_trainer.emulated_processes(world_size):  # noqa: SIM117 (for Python 3.8)
        with mock.patch.multiple(transformers.Trainer, train=train, evaluate=evaluate):
            run_exp(args)


def record(config):
    stage = config["args"]["stage"]
    rows = [json.dumps(make_row(stage, length)) for length in config["lengths"]]
    info = llamafactory_cases.dataset_info(config)
    parts = [rows] if len(info) == 1 else [rows[:8], rows[8:]]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        wrapped_trainer.write_model(folder / "model")
        (folder / "dataset_info.json").write_text(json.dumps(info))
        for entry, part in zip(info.values(), parts):
            (folder / entry["file_name"]).write_text("\n".join(part))
        with mock.patch.object(datasets.config, "HF_DATASETS_CACHE", folder / "cache"):
            return wrapped_trainer.record_run(launch, config, folder, REFUSALS)


def differences(config):
    return wrapped_cases.differences(llamafactory_cases.build_plan, config, record(config))


if __name__ == "__main__":
    wrapped_trainer.quieten()
    runner.run(llamafactory_cases.draw, differences)
