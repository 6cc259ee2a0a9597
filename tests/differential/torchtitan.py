"""Compare plans with torchtitan's own Trainer, on a CPU: `make live-torchtitan`.

To test 0.2, install torchtitan==0.2.2 in .venv-torchtitan first, with --no-deps.

Real: the config classes and their checks, the mesh, the loop, the optimizer and its scheduler, the
metrics' and the validator's cadence, the data loader, and saving, loading and purging.
Stubbed: the model with its forward and backward pass (so also the pipeline schedule), the dataset,
the body of a validation, the collectives (torch's fake backend, as rank 0) and the accelerator.
"""

import argparse
import contextlib
import dataclasses
import functools
import gc
import importlib.abc
import importlib.machinery
import json
import logging
import os
import random
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest.mock import MagicMock

os.environ.update(RANK="0", LOCAL_RANK="0", TORCHDYNAMO_DISABLE="1")
warnings.simplefilter("ignore")
logging.disable(logging.CRITICAL)

import torch
import torch._inductor.compile_fx  # before Triton is stubbed
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.testing._internal.distributed.fake_pg import FakeStore

OPTIONAL = {"triton", "datasets", "pyarrow", "wandb", "tensorboard", "attn_gym", "renderers"}


class Absent(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, *_):
        return (
            importlib.machinery.ModuleSpec(name, self, is_package=True)
            if name.split(".")[0] in OPTIONAL
            else None
        )

    def create_module(self, spec):
        return MagicMock(__path__=[], __spec__=spec, __version__="3.0.0")

    def exec_module(self, module):
        pass


sys.meta_path.append(Absent())
sys.modules["torch.utils.tensorboard"] = MagicMock()
for name in ("torchtitan.models.deepseek_v3", "torchtitan.models.deepseek_v3.mtp"):
    sys.modules[name] = MagicMock()  # it needs a later torch

import torchtitan
from torchtitan.tools import utils

VERSION = torchtitan.__version__
TOML = VERSION.startswith("0.2")
utils.device_type, utils.device_module = "cpu", MagicMock()
utils.device_module.get_device_properties().total_memory = 2**30
utils.device_module.memory_stats.return_value = {}
utils.device_module.device_count.return_value = 1
utils.get_peak_flops = lambda _: 1.0

from torchtitan.distributed import utils as dist_utils

from stepcalc.frameworks import torchtitan as stepcalc_torchtitan
from stepcalc.frameworks.torchtitan._arguments import build_spec, dotted_keys
from stepcalc.frameworks.torchtitan._versions import parse_release
from tests.differential import runner
from tests.helpers import launch_cases, torchtitan_cases


class Call:
    """What one launch did."""

    now = None

    def __init__(self, dataset_size, after_save):
        self.dataset_size, self.after_save = dataset_size, after_save
        self.batches = self.samples = 0
        self.replicas = 1
        self.step = None
        self.config = None
        self.lr = []
        self.logged_lr = []
        self.trace = ""
        self.events = {k: [] for k in ("update/0", "log", "validation", "checkpoint")}

    def event(self, name, step):
        self.events[name].append([self.batches, step])
        self.trace += name[0]

    def train_on(self, sequences, model):
        self.batches += 1
        self.samples += sequences * self.replicas
        model.weight.sum().backward()
        return torch.zeros(())


class Model(torch.nn.Module):
    def __init__(self, *_):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(2, 2))

    def init_weights(self, **_):
        self.weight.zero_()


def watch(checkpointer, metrics):
    real_save, real_log = checkpointer.save, metrics.log

    def save(step, last_step=False):
        due = checkpointer._should_save(step, last_step)
        result = real_save(step, last_step=last_step)
        if due:
            while getattr(checkpointer, "purge_queue", None) and (
                checkpointer.purge_queue.qsize() or not checkpointer.purge_queue.not_empty._waiters
            ):
                time.sleep(0.001)  # old checkpoints are deleted in the background
            assert Path(checkpointer.folder, f"step-{step}", ".metadata").exists()
            Call.now.event("checkpoint", step)
            Call.now.after_save(step)
        return result

    def log(step, *args, extra_metrics):
        real_log(step, *args, extra_metrics=extra_metrics)
        Call.now.logged_lr += [
            value for key, value in extra_metrics.items() if key.split("/")[0] == "lr"
        ]
        Call.now.event("log", step)

    checkpointer.save, metrics.log = save, log


def section(args, prefix):
    return {
        key[len(prefix) + 1 :]: value
        for key, value in args.items()
        if key.rpartition(".")[0] == prefix
    }


if TOML:
    from torchtitan import train as trainers
    from torchtitan.components.dataloader import ParallelAwareDataloader
    from torchtitan.components.lr_scheduler import build_lr_schedulers
    from torchtitan.components.optimizer import build_optimizers
    from torchtitan.components.validate import BaseValidator
    from torchtitan.config import ConfigManager
    from torchtitan.protocols.train_spec import TrainSpec, register_train_spec

    @dataclasses.dataclass
    class ModelArgs:
        def update_from_config(self, _):
            pass

        def get_nparams_and_flops(self, *_):
            return 4, 1

    class Endless(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                yield {"input": torch.zeros(1)}, torch.zeros(1)

        def state_dict(self):
            return {"endless": True}

        def load_state_dict(self, _):
            pass

    class Validator(BaseValidator):
        def __init__(self, job_config, **_):
            super().__init__(job_config)

        def validate(self, _, step):
            Call.now.event("validation", step)

    def loader(dp_world_size, dp_rank, job_config, **_):
        Call.now.replicas = dp_world_size
        return ParallelAwareDataloader(
            Endless(), dp_rank, dp_world_size, batch_size=job_config.training.local_batch_size
        )

    register_train_spec(
        "stub",
        TrainSpec(
            Model,
            {"stub": ModelArgs()},
            lambda model, *_: model,
            lambda model, *_: (None, [model], True, True),
            build_optimizers,
            build_lr_schedulers,
            loader,
            None,
            lambda *_, **__: None,
            Validator,
        ),
    )
    trainers.Trainer.forward_backward_step = lambda self, *, labels, **_: Call.now.train_on(
        len(labels), self.model_parts[0]
    )

    def build(args, folder):
        fixed = {"job.dump_folder": str(folder), "model.name": "stub", "model.flavor": "stub"}
        toml = folder.with_suffix(".toml")
        toml.write_text(
            "".join(f"{key} = {json.dumps(value)}\n" for key, value in {**fixed, **args}.items())
        )
        Call.now.config = ConfigManager().parse_args(["--job.config_file", str(toml)])
        trainer = trainers.Trainer(Call.now.config)
        watch(trainer.checkpointer, trainer.metrics_processor)
        Call.now.step = lambda updating=False: trainer.step
        return trainer

else:
    import grain.python as grain
    from torchtitan import trainer as trainers
    from torchtitan.components.checkpointer import CheckpointManager
    from torchtitan.components.data.collators import Collator
    from torchtitan.components.data.loader import GrainDataLoader
    from torchtitan.components.optim import Optim
    from torchtitan.components.optim.lr_scheduler import LRSchedulersContainer
    from torchtitan.components.optim.optimizer import AdamW, OptimizersContainer
    from torchtitan.components.validator import Validator
    from torchtitan.config.configs import TrainingConfig
    from torchtitan.config.parallelism import ParallelismConfig
    from torchtitan.models.base.model import BaseModel
    from torchtitan.observability.metrics import MetricsProcessor
    from torchtitan.training_engine import ForwardBackwardResult, TrainingEngine

    class Indices:
        def build(self, *, dataset_iteration_policy, **_):
            Call.now.replicas = dataset_iteration_policy.dp_world_size
            rows = grain.MapDataset.range(Call.now.dataset_size or 1000)
            return rows.repeat() if dataset_iteration_policy.repeat else rows

    class Rows(Collator):
        """One row is one full-length sequence."""

        @dataclasses.dataclass(kw_only=True, slots=True)
        class Config(Collator.Config):
            pass

        def __init__(self, config, *, context):
            self.rows = context.num_tokens_per_microbatch // context.max_context_length

        def num_rows_per_microbatch(self):
            return self.rows

        def __call__(self, rows):
            return argparse.Namespace(
                rows=len(rows),
                loss_token_counts=torch.tensor(1),
                routing_token_counts=torch.tensor(1),
            )

    def initialize_model(engine, **_):
        engine.model_parts, engine.model_cls, engine.num_flops_per_token = [Model()], MagicMock(), 1
        engine.loss_fn = engine.state_dict_adapter = engine.pp_schedule = None
        engine.pp_has_first_stage = engine.pp_has_last_stage = True

    def forward_backward(engine, *, microbatch_groups, **_):
        for group in microbatch_groups:
            for microbatch in group:
                engine.loss = Call.now.train_on(microbatch.rows, engine.model_parts[0])
        return ForwardBackwardResult(engine.loss, [])

    TrainingEngine._initialize_model, TrainingEngine.forward_backward = (
        initialize_model,
        forward_backward,
    )
    Validator.validate = lambda _, __, step: Call.now.event("validation", step)

    def build(args, folder):
        optimizer = AdamW.Config(pattern=".*", **section(args, "optim.optimizer.optimizers.0"))
        data = {
            "dataset": Indices(),
            "collator": Rows.Config(),
            "read_options": grain.ReadOptions(0, 0),
        }
        saves, validates = section(args, "checkpointer"), section(args, "validator")
        config = trainers.Trainer.Config(
            model=BaseModel.Config(),
            dump_folder=str(folder),
            tokenizer=MagicMock(),
            training=TrainingConfig(**section(args, "training")),
            parallelism=ParallelismConfig(**section(args, "parallelism")),
            metrics=MetricsProcessor.Config(**section(args, "metrics")),
            dataloader=GrainDataLoader.Config(**data, **section(args, "dataloader")),
            checkpointer=CheckpointManager.Config(**saves) if saves else None,
            validator=Validator.Config(**validates, dataloader=GrainDataLoader.Config(**data))
            if validates
            else None,
            optim=Optim.Config(
                optimizer=OptimizersContainer.Config(optimizers=[optimizer]),
                lr_scheduler=LRSchedulersContainer.Config(**section(args, "optim.lr_scheduler")),
            ),
        )
        Call.now.config = config
        trainer = config.build()
        watch(getattr(trainer.engine, "checkpointer", MagicMock()), trainer.metrics_processor)
        Call.now.step = lambda updating=False: trainer.engine.num_completed_steps + updating
        return trainer


def install():
    def update(optimizer, *_):
        call = Call.now
        updates = call.events["update/0"]
        has_new_batches = call.batches > (updates[-1][0] if updates else 0)
        # Loading a checkpoint also steps the optimizer, to build its state.
        if isinstance(optimizer, torch.optim.AdamW) and has_new_batches:
            call.lr.append(optimizer.param_groups[0]["lr"])
            call.event("update/0", call.step(updating=True))

    register_optimizer_step_pre_hook(update)
    dcp.save, dcp.load = (
        functools.partial(dcp.save, no_dist=True),
        functools.partial(dcp.load, no_dist=True),
    )
    dist_utils.set_determinism = dist_utils.set_pg_timeouts = lambda *_, **__: None
    trainers.time = MagicMock(perf_counter=time.perf_counter)  # it sleeps at the end
    gc.disable = gc.collect = lambda *_: None


def run(args, world_size, folder, call):
    """One launch of torchtitan with these settings."""
    Call.now, trainer = call, None
    os.environ["WORLD_SIZE"] = str(world_size)
    dist.init_process_group("fake", rank=0, world_size=world_size, store=FakeStore())
    try:
        with contextlib.closing(trainer := build(args, folder)):
            trainer.train()
        return {
            "batches": call.batches,
            "global_step": call.step(),
            "samples": call.samples,
            "events": call.events,
            "lr": call.lr,
            "logged_lr": call.logged_lr,
            "trace": call.trace,
            "live_config": call.config,
            "data_parallel_size": call.replicas,
            "kept_checkpoints": sorted(
                int(path.name[5:]) for path in folder.glob("checkpoint/step-*")
            ),
        }
    except (Exception, dcp.CheckpointException) as error:
        return {"error": repr(error)}
    finally:
        dist.destroy_process_group()


def record(config):
    """Run `config` and return its "observed"."""
    with tempfile.TemporaryDirectory() as name:
        first, second = Path(name, "first"), Path(name, "second")
        resume, size = config.get("resume"), config.get("dataset_size")

        def snapshot(step) -> None:
            """Keep the folder as it stood just after that checkpoint was written."""
            if resume and step == resume["checkpoint"] and not second.exists():
                shutil.copytree(first, second)

        seen = run(config["args"], config["world_size"], first, Call(size, snapshot))
        if resume:
            world_size = resume.get("world_size", config["world_size"])
            seen["resumed"] = run(
                {**config["args"], **resume["args"]}, world_size, second, Call(size, snapshot)
            )
        return seen


def differences(drawn):
    config, seed = drawn
    observed = record(config)
    rng = random.Random(seed)
    if "error" not in observed and observed["events"]["checkpoint"] and rng.random() < 0.6:
        saved = [step for _, step in observed["events"]["checkpoint"]]
        config["resume"] = torchtitan_cases.draw_resume(rng, config, saved, VERSION)
        observed = record(config)
    yield from launch_cases.differences(stepcalc_torchtitan, config, observed, VERSION)
    if "error" not in observed:
        yield from live_differences(config, observed)


def live_differences(config, observed):
    """The real config object gives the same plan, and each of its fields is in a table."""
    live = observed["live_config"]
    spec = build_spec(parse_release(VERSION))
    for key in set(dotted_keys(live)).difference(spec.options, spec.ignored, spec.unsupported):
        yield f"{key} is in no table"
    first_launch = {key: value for key, value in observed.items() if key != "resumed"}
    live_config = {**config, "args": live}
    for difference in launch_cases.differences(
        stepcalc_torchtitan, live_config, first_launch, None
    ):
        yield f"from the live config: {difference}"


if __name__ == "__main__":
    install()
    runner.run(lambda rng: (torchtitan_cases.draw(rng, VERSION), rng.random()), differences)
