"""Hold fresh ds_configs against DeepSpeed's own engine, and every third one under the Trainer.

Real: `deepspeed.initialize` and its checks, the engine, its loader, its schedulers, its progress
lines, its checkpoints, and the Trainer with Accelerate. Stubbed: the model, which is one weight,
and the collectives, through torch's fake backend. This process is rank 0, on a CPU, without ZeRO.
"""

import contextlib
import copy
import inspect
import io
import logging
import os
import re
import tempfile
import warnings
from pathlib import Path

# DeepSpeed reads these as it is imported.
os.environ.update(RANK="0", LOCAL_RANK="0", DS_ACCELERATOR="cpu", TORCHDYNAMO_DISABLE="1")
os.environ.update(TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1")
warnings.simplefilter("ignore")
logging.disable(logging.CRITICAL)

import accelerate
import deepspeed
import numpy as np
import torch
import torch.distributed as dist
import transformers as hf
from deepspeed.comm import comm
from deepspeed.comm import torch as torch_backend
from deepspeed.runtime import config as ds_config_module
from deepspeed.runtime import engine as engine_module
from deepspeed.runtime import lr_schedules
from deepspeed.utils import groups
from torch.testing._internal.distributed.fake_pg import FakeStore

import stepcalc as sc
from stepcalc.frameworks import transformers
from stepcalc.frameworks.deepspeed._arguments import IGNORED, SPEC
from stepcalc.frameworks.deepspeed._schedulers import PARAMETERS
from tests.differential.runner import run
from tests.helpers.deepspeed_cases import draw_engine_run, draw_trainer_run, engine_differences
from tests.live.transformers_recorder import Model, Observer, Samples

torch_backend.build_shm_op = lambda: None  # it would compile a shared-memory all-reduce
REFUSALS = (AssertionError, ValueError, TypeError, ZeroDivisionError)


@contextlib.contextmanager
def pretended_world(world_size):
    os.environ.update(WORLD_SIZE=str(world_size), LOCAL_WORLD_SIZE=str(world_size))
    dist.init_process_group("fake", rank=0, world_size=world_size, store=FakeStore())
    comm.cdb = None
    groups._WORLD_GROUP = None
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        dist.destroy_process_group()
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def run_engine(config):
    """The documented loop: forward, backward and step on each batch of the engine's loader."""
    sizes = []
    observed = {"events": {"update/0": [], "log": []}, "lr": [], "batches_per_epoch": []}

    def on_update(optimizer, *_):
        observed["lr"].append(optimizer.param_groups[0]["lr"])
        observed["events"]["update/0"].append([len(sizes), engine.global_steps + 1])

    def on_line(message, *_, **__):
        progress = re.match(r"step=(\d+), skipped=", message)
        if progress:
            observed["events"]["log"].append([len(sizes), int(progress[1])])

    engine_module.log_dist = on_line
    model = torch.nn.Linear(1, 1)
    engine, _, loader, _ = deepspeed.initialize(
        model=model,
        model_parameters=model.parameters(),
        training_data=torch.utils.data.TensorDataset(torch.ones(config["dataset_size"], 1)),
        config=copy.deepcopy(config["args"]),
    )
    loader.num_local_io_workers = 0
    loader.pin_memory = False
    engine.basic_optimizer.register_step_pre_hook(on_update)
    for _ in range(config["num_epochs"]):
        observed["batches_per_epoch"].append(0)
        for (batch,) in loader:
            sizes.append(len(batch))
            observed["batches_per_epoch"][-1] += 1
            engine.backward(engine(batch).sum())
            engine.step()
    return {**observed, "samples": sum(sizes) * config["world_size"]}


class EngineObserver(Observer):
    def on_train_begin(self, args, state, control, **_):
        optimizer = self.trainer.model_wrapped.basic_optimizer
        optimizer.register_step_pre_hook(self.model.on_update)

    def on_step_end(self, args, state, control, **_):
        self.model.add_event("u", state.global_step)


def run_trainer(config, folder, resume_from=None):
    model = Model()
    observer = EngineObserver(model, crash=None, copy_to=None)
    fixed = {"report_to": "none", "disable_tqdm": True, "optim": "adamw_torch"}
    args = hf.TrainingArguments(str(folder), **fixed, **copy.deepcopy(config["args"]))
    trainer = hf.Trainer(
        model, args, train_dataset=Samples(config["dataset_size"]), callbacks=[observer]
    )
    observer.trainer = trainer
    assert trainer.is_deepspeed_enabled, "the Trainer runs without DeepSpeed"
    trainer.train(resume_from_checkpoint=resume_from and str(resume_from))
    return {**model.observed, "state": vars(trainer.state), "live_args": args}


def record(launch, config, *args):
    with pretended_world(config["world_size"]):
        try:
            return launch(config, *args)
        except REFUSALS as error:
            return {"error": repr(error)}


def trainer_differences(config):
    resume_args = config["resume_args"]
    config = {key: config[key] for key in ("args", "dataset_size", "world_size")}
    with tempfile.TemporaryDirectory() as folder:
        observed = record(run_trainer, config, folder)
        try:
            plan = transformers.plan(**config)
        except sc.ConfigError as error:
            if "error" not in observed:
                yield f"only stepcalc refuses: {error}"
            return
        yield from launch_differences(plan, observed)
        if "error" in observed:
            return
        if not transformers.compare(plan, observed["state"]).matches:
            yield f"the log differs: {transformers.compare(plan, observed['state'])}"
        live = transformers.plan(**{**config, "args": observed["live_args"]})
        if not np.array_equal(live.lrs(), plan.lrs()):
            yield "the live arguments give other learning rates"

        checkpoint = plan.events["checkpoint"][0]
        changed = {**config, "args": {**config["args"], **resume_args}}
        saved = Path(folder) / f"checkpoint-{checkpoint.step}"
        resumed = transformers.resume(plan, checkpoint, args=resume_args).plan
        for difference in launch_differences(resumed, record(run_trainer, changed, folder, saved)):
            yield f"resumed: {difference}"


def launch_differences(plan, observed):
    if "error" in observed:
        yield f"only the Trainer refuses: {observed['error']}"
        return
    updates = [[event.at - plan.start.batches, event.step] for event in plan.events["optimizer/0"]]
    recorded = [row[1:] for row in observed["timeline"] if row[0] == "u"]
    if updates != recorded or len(updates) != len(observed["lr"]):
        yield f"updates: predicted {updates}, recorded {recorded}"
    elif not np.allclose(plan.lrs(), observed["lr"], rtol=1e-9, atol=1e-15):
        yield f"learning rates: predicted {plan.lrs().tolist()}, recorded {observed['lr']}"


def draw(rng):
    return draw_trainer_run(rng) if rng.random() < 1 / 3 else draw_engine_run(rng)


def differences(config):
    if "resume_args" in config:
        return trainer_differences(config)
    planned = {**config, "version": deepspeed.__version__}
    return engine_differences(planned, record(run_engine, config))


class KeyRecorder(dict):
    """A ds_config that remembers which keys DeepSpeed asks it for."""

    asked = set()  # noqa: RUF012 (shared with DeepSpeed's copies of the config)

    def get(self, key, default=None):
        self.asked.add(key)
        return super().get(key, default)

    def __contains__(self, key):
        self.asked.add(key)
        return super().__contains__(key)

    def keys(self):
        return self  # DeepSpeed also asks `key in config.keys()`

    def __copy__(self):
        return KeyRecorder(self.items())


def assert_every_key_is_listed():
    """Each key and scheduler parameter that DeepSpeed reads is in one of stepcalc's tables."""
    ds_config_module.DeepSpeedConfig(KeyRecorder(train_batch_size=1))
    assert "steps_per_print" in KeyRecorder.asked
    unlisted = KeyRecorder.asked - IGNORED - set(SPEC.options)
    assert not unlisted, f"in no table: {sorted(unlisted)}"

    assert set(lr_schedules.VALID_LR_SCHEDULES) == set(PARAMETERS)
    for kind, parameters in PARAMETERS.items():
        real = inspect.signature(getattr(lr_schedules, kind)).parameters
        assert set(real) - {"optimizer"} == set(parameters), kind


if __name__ == "__main__":
    assert_every_key_is_listed()
    run(draw, differences)
