"""Record what the real Trainer does. No number comes from a formula."""

import collections
import contextlib
import copy
import datetime
import functools
import gc
import io
import json
import multiprocessing
import os
import shutil
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch.distributed as dist
import transformers
from torch.utils.data import Dataset, IterableDataset, SequentialSampler

EXAMPLES = int(os.environ.get("STEPCALC_LIVE_EXAMPLES", "30"))
USE_THREE_PROCESSES = EXAMPLES > 500  # starting a third one is slow
FIXED_ARGUMENTS = {
    "use_cpu": True,
    "report_to": "none",
    "disable_tqdm": True,
    "optim": "sgd",
    "per_device_eval_batch_size": 1,
}
REFUSALS = (ValueError, TypeError, ZeroDivisionError)


class Samples(Dataset):
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return {"x": float(index), "labels": 0.0}


class Texts(Samples):
    """Samples with lengths to group by. The Trainer drops that column before the model."""

    def __getitem__(self, index):
        if index >= self.size:
            raise IndexError(index)
        return {**super().__getitem__(index), "input_ids": [0] * (1 + index * 7 % 13)}


class Stream(IterableDataset):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return ({"x": float(index), "labels": 0.0} for index in range(self.size))


class Model(torch.nn.Module):
    """One weight, and the record of its training."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.observed = {
            "timeline": [],
            "batches_per_epoch": [],
            "samples": 0,
            "lr": [],
            "first_sample": None,
            "ids": [],  # each batch's epoch, counted from this launch, and its samples
        }

    def forward(self, x, labels):
        if self.training:
            if not self.observed["samples"]:
                self.observed["first_sample"] = int(x[0])
            self.observed["batches_per_epoch"][-1] += 1
            self.observed["samples"] += len(x)
            epoch = len(self.observed["batches_per_epoch"]) - 1
            self.observed["ids"].append((epoch, x.long().tolist()))
        return {"loss": (self.weight * x - labels).sin().mean()}

    def add_event(self, letter, step):
        batches = sum(self.observed["batches_per_epoch"])
        self.observed["timeline"].append([letter, batches, step])

    def on_update(self, optimizer, *_):
        self.observed["lr"].append(optimizer.param_groups[0]["lr"])


class Observer(transformers.TrainerCallback):
    """Records the events. After the save with index `crash`, it copies the output to `copy_to`."""

    def __init__(self, model, crash, copy_to):
        self.model = model
        self.crash = crash
        self.copy_to = copy_to
        self.saves = 0

    def on_train_begin(self, args, state, control, **_):
        wrapper = self.trainer.optimizer  # Accelerate's
        optimizer = getattr(wrapper, "optimizer", wrapper)
        optimizer.register_step_pre_hook(self.model.on_update)

    def on_epoch_begin(self, args, state, control, **_):
        self.model.observed["batches_per_epoch"].append(0)

    def on_step_end(self, args, state, control, **_):
        self.model.add_event("u", state.global_step)
        # A ChainedScheduler has no count of its own.
        self.model.add_event("s", getattr(self.trainer.lr_scheduler, "last_epoch", None))

    def on_log(self, args, state, control, logs, **_):
        if "loss" in logs:
            self.model.add_event("l", state.global_step)

    def on_evaluate(self, args, state, control, **_):
        self.model.add_event("v", state.global_step)

    def on_save(self, args, state, control, **_):
        if self.saves == self.crash:
            _barrier()
            if state.is_world_process_zero:
                shutil.copytree(args.output_dir, self.copy_to)
                saved = self.copy_to / f"checkpoint-{state.global_step}" / "trainer_state.json"
                self.model.observed["saved"] = json.loads(saved.read_text())
            _barrier()
        self.saves += 1
        self.model.add_event("c", state.global_step)


class SequentialTrainer(transformers.Trainer):
    """A sample's value is then its place in the epoch."""

    def _get_train_sampler(self, *_):
        if isinstance(self.train_dataset, Samples):
            return SequentialSampler(self.train_dataset)
        return None


def train(
    config, *, folder, resume_from=None, crash=None, copy_to=None, shuffled=False, attributes=()
):
    """One launch. `attributes` are set on the arguments after they are built."""
    model = Model()
    observer = Observer(model, crash, copy_to)
    drawn_args = copy.deepcopy(config["args"])  # the Trainer changes them in place
    args = transformers.TrainingArguments(str(folder), **FIXED_ARGUMENTS, **drawn_args)
    vars(args).update(attributes)
    trainer_class = transformers.Trainer if shuffled else SequentialTrainer
    data = Texts(config["dataset_size"]) if shuffled else _data(config)
    trainer = trainer_class(
        model, args, train_dataset=data, eval_dataset=Texts(3), callbacks=[observer]
    )
    observer.trainer = trainer
    trainer.train(resume_from_checkpoint=resume_from and str(resume_from))
    _barrier()
    kept = sorted(int(path.name.split("-")[1]) for path in folder.glob("checkpoint-*"))
    return {
        **model.observed,
        "global_step": trainer.state.global_step,
        "kept": kept,
        "state": vars(trainer.state),
    }


def record(run, config, **launch):
    """The main process's record, with the samples of all. A refusal is {"error": ...}."""
    if config["world_size"] == 1:
        records = [_quietly(run, config, launch)]
    else:
        workers = _workers(config["world_size"])
        futures = [worker.submit(_quietly, run, config, launch) for worker in workers]
        records = [future.result() for future in futures]
    samples = sum(observed.get("samples", 0) for observed in records)
    return {**records[0], "samples": samples, "order": _sample_order(records)}


def _sample_order(records):
    """For each epoch of a launch, from 0, the samples that its processes read, batch by batch."""
    order = collections.defaultdict(list)
    for batches in zip(*(observed.get("ids", ()) for observed in records)):
        for epoch, ids in batches:
            order[epoch] += ids
    return dict(order)


def _quietly(run, config, launch):
    transformers.logging.set_verbosity_error()
    gc.freeze()  # train() collects garbage on entry, which is slow with torch loaded
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        try:
            return run(config, **launch)
        except REFUSALS as error:
            return {"error": repr(error)}
        finally:
            gc.unfreeze()


def _data(config):
    dataset_class = Samples if config["sized"] else Stream
    return dataset_class(config["dataset_size"])


def _barrier():
    if dist.is_initialized():
        dist.barrier()


_STORES = tempfile.TemporaryDirectory()


@functools.lru_cache(maxsize=None)
def _workers(world_size):
    """One process a rank, kept for later runs. They meet through a file and talk over loopback."""
    spawn = multiprocessing.get_context("spawn")
    store = Path(_STORES.name) / str(world_size)
    return [
        ProcessPoolExecutor(1, spawn, initializer=_join, initargs=(rank, world_size, store))
        for rank in range(world_size)
    ]


def _join(rank, world_size, store):
    torch.set_num_threads(1)
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(rank),
        WORLD_SIZE=str(world_size),
        LOCAL_WORLD_SIZE=str(world_size),
    )
    dist.init_process_group(
        "gloo",
        init_method=f"file://{store}",
        timeout=datetime.timedelta(seconds=120),
        world_size=world_size,
        rank=rank,
    )
