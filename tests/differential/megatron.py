"""Compare plans with Megatron's own `pretrain()`, on a CPU: `make live-megatron`.

Real: the argument parser and its checks, the process groups, the loop, logging, evaluation, the
optimizer and its scheduler, the micro-batch calculator, the samplers, and saving and loading.
Stubbed: the model (one weight), the pipeline schedule (it only draws its micro-batches), the
dataset, the collectives (torch's fake backend, as rank 0), CUDA, Triton and seeding.
"""

import argparse
import contextlib
import io
import logging
import os
import random
import re
import shutil
import sys
import tempfile
import threading
import typing
import warnings
from pathlib import Path
from unittest.mock import MagicMock

os.environ.update(RANK="0", CUDA_DEVICE_MAX_CONNECTIONS="1", TORCHDYNAMO_DISABLE="1")
warnings.simplefilter("ignore")
logging.disable(logging.CRITICAL)

import torch
import torch._dynamo  # before Triton is stubbed
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.testing._internal.distributed.fake_pg import FakeStore

# Flags that every case needs and that have no bearing on the schedule.
FIXED = """
    --num-layers 12 --hidden-size 16 --num-attention-heads 4 --max-position-embeddings 4096
    --vocab-size 8 --tokenizer-type NullTokenizer --mock-data --transformer-impl local
    --optimizer sgd --clip-grad 0 --num-workers 0 --ckpt-format torch --no-save-rng --no-load-rng
    --no-one-logger --no-gradient-accumulation-fusion --no-rope-fusion --no-persist-layer-norm
    --no-masked-softmax-fusion --rerun-mode disabled --disable-bias-linear
"""


def pretend_cuda():
    def on_cpu(make):
        return lambda *args, **kwargs: make(
            *args, **{k: v for k, v in kwargs.items() if k not in ("device", "pin_memory")}
        )

    for name in ("tensor", "zeros", "ones", "empty", "full"):
        setattr(torch, name, on_cpu(getattr(torch, name)))
    torch.Tensor.cuda = lambda self, *_, **__: self
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = torch.cuda.empty_cache = lambda *_: None
    torch.cuda.get_device_properties = lambda *_: argparse.Namespace(major=9, minor=0)
    new_group = dist.new_group
    dist.new_group = lambda ranks=None, *_, **__: new_group(ranks, backend="fake")
    for name in ("triton", "triton.language"):
        sys.modules.setdefault(name, MagicMock(__version__="3.0.0", __spec__=MagicMock()))


pretend_cuda()
if sys.version_info < (3, 12):  # the wheel asks for 3.12 but needs only this decorator from it
    typing.override = lambda function: function

from megatron.core import __version__ as VERSION
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallelConfig
from megatron.core.enums import ModelType
from megatron.training import arguments, checkpointing, initialize, training

from stepcalc.frameworks import megatron
from stepcalc.frameworks.megatron._arguments import SPEC
from tests.differential import runner
from tests.helpers import launch_cases, megatron_cases


class Model(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(2, 2))
        self.config, self.ddp_config, self.pg_collection = (
            config,
            DistributedDataParallelConfig(),
            None,
        )

    def zero_grad_buffer(self):
        self.weight.main_grad = torch.zeros(2, 2)

    def state_dict_for_save_checkpoint(self, *_, **__):
        return self.state_dict()


class Indices(torch.utils.data.Dataset):
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return index


class Call:
    """What one launch did."""

    now = None
    after_save = None

    def __init__(self):
        self.batches = self.samples = 0
        self.first_sample = None
        self.requested = []
        self.lr = []
        self.trace = ""
        self.events = {k: [] for k in ("update/0", "log", "validation", "checkpoint", "test")}

    def event(self, name, step):
        self.events[name].append([self.batches, step])
        self.trace += name[0]


def datasets(sizes, **_):
    Call.now.requested = list(sizes)
    return [Indices(10**6) for _ in sizes]


datasets.is_distributed = True


def forward_backward(*, data_iterator, num_microbatches, forward_only, **_):
    call = Call.now
    for _ in range(0 if forward_only else num_microbatches):
        batch = next(data_iterator)
        call.first_sample = int(batch[0]) if call.first_sample is None else call.first_sample
        call.batches += 1
        call.samples += len(batch) * parallel_state.get_data_parallel_world_size()
    return [{}]


def on_print(text):
    if found := re.search(r"\] iteration +(\d+)/", text):
        Call.now.event("log", int(found[1]))
    elif found := re.search(r"loss at iteration (\d+)( on test set)?", text):
        Call.now.event("test" if found[2] else "validation", int(found[1]))


def iteration():
    return training.get_train_state().iteration


def train_iters():
    return training.get_run_config().train.train_iters


def launch():
    from megatron.training.argument_utils import (
        gpt_config_from_args,
        pretrain_cfg_container_from_args,
    )
    from megatron.training.global_vars import set_run_config

    args = arguments.parse_and_validate_args()
    config = pretrain_cfg_container_from_args(args, gpt_config_from_args(args))
    set_run_config(config)
    training.get_model = lambda *_, config, **__: [Model(config)]
    training.pretrain(config, datasets, ModelType.encoder_or_decoder, None, model_provider=Model)


def install():
    def nothing(*_, **__):
        return None

    real_initialize = training.initialize_megatron
    training.initialize_megatron = lambda *a, **k: real_initialize(*a, **k, allow_no_cuda=True)
    training.get_forward_backward_func = lambda *_, **__: forward_backward
    training.print_rank_last = on_print
    training.set_jit_fusion_options = training.warmup_training_kernels = training.report_memory = (
        nothing
    )
    training.report_theoretical_memory = checkpointing.get_rng_state = nothing
    initialize._compile_dependencies = initialize._set_random_seed = initialize.setup_logging = (
        nothing
    )
    torch.cuda.device_count = lambda: 1
    real_save = training.save_checkpoint

    def save(step, *args, **kwargs):
        real_save(step, *args, **kwargs)
        for thread in threading.enumerate():  # old checkpoints are deleted in the background
            if thread is not threading.current_thread() and not thread.daemon:
                thread.join()
        Call.now.event("checkpoint", step)
        Call.after_save(step)

    def update(optimizer, *_):
        Call.now.lr.append(optimizer.param_groups[0]["lr"])
        Call.now.event("update/0", iteration() + 1)

    training.save_checkpoint = save
    register_optimizer_step_pre_hook(update)


def command_line(args, folder):
    words = []
    for name, value in args.items():
        # Every release takes this spelling.
        words.append("--" + name.replace("_", "-").replace("opt-param", "opt_param"))
        if name in ("save", "load"):
            words.append(str(folder / value))
        elif value is not True:
            words += map(str, value if isinstance(value, list) else [value])
    return words


def run(args, world_size, folder):
    """One launch of Megatron with these flags."""
    call = Call.now = Call()
    os.environ["WORLD_SIZE"] = str(world_size)
    sys.argv = ["pretrain", *FIXED.split(), *command_line(args, folder)]
    dist.init_process_group("fake", rank=0, world_size=world_size, store=FakeStore())
    exited = False
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            try:
                launch()
            except SystemExit as stop:
                if stop.code != 0:
                    raise
                exited = True
        return {
            "batches": call.batches,
            "global_step": iteration(),
            "samples": call.samples,
            "events": call.events,
            "lr": call.lr,
            "trace": call.trace,
            "train_iters": train_iters(),
            "data_parallel_size": parallel_state.get_data_parallel_world_size(),
            "exited": exited,
            "first_sample": call.first_sample,
            "requested_samples": call.requested,
            "kept_checkpoints": sorted(int(path.name[5:]) for path in folder.glob("*/iter_*")),
        }
    except Exception as error:
        return {"error": repr(error)}
    finally:
        training.destroy_global_state()
        dist.destroy_process_group()


def record(config):
    """Run `config` and return its "observed"."""
    with tempfile.TemporaryDirectory() as name:
        first, second = Path(name, "first"), Path(name, "second")
        resume = config.get("resume")

        def snapshot(step) -> None:
            """Keep the folder as it stood just after that checkpoint was written."""
            if resume and step == resume["checkpoint"] and not second.exists():
                shutil.copytree(first, second)

        Call.after_save = snapshot
        seen = run(config["args"], config["world_size"], first)
        if resume and "error" not in seen:
            assert second.exists()
            args = {**config["args"], "load": config["args"]["save"], **resume["args"]}
            args = {key: value for key, value in args.items() if value is not None}
            seen["resumed"] = run(args, resume.get("world_size", config["world_size"]), second)
        return seen


def differences(drawn):
    config, seed = drawn
    observed = record(config)
    rng = random.Random(seed)
    if "error" not in observed and observed["events"]["checkpoint"] and rng.random() < 0.6:
        saved = [step for _, step in observed["events"]["checkpoint"]]
        config["resume"] = megatron_cases.draw_resume(
            rng, config, saved, observed["data_parallel_size"]
        )
        observed = record(config)
    return launch_cases.differences(megatron, config, observed, VERSION)


def unlisted_flags():
    """The real flags that are in none of stepcalc's tables."""
    parser = arguments.add_megatron_arguments(argparse.ArgumentParser(allow_abbrev=False))
    flags = {flag for action in parser._actions for flag in action.option_strings}
    names = {flag.lstrip("-").replace("-", "_") for flag in flags - {"-h", "--help"}}
    return sorted(names.difference(SPEC.options, SPEC.renamed, SPEC.ignored, SPEC.unsupported))


if __name__ == "__main__":
    if unlisted_flags():
        sys.exit(f"in no table: {unlisted_flags()}")
    install()
    runner.run(lambda rng: (megatron_cases.draw(rng), rng.random()), differences)
