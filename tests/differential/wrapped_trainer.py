"""Recording what the real Trainer does inside a tool that builds it."""

import contextlib
import gc
import io
import logging
import shutil
import warnings
from pathlib import Path
from unittest import mock

import datasets
import tokenizers
import torch
import transformers
from accelerate.state import AcceleratorState, PartialState


def quieten():
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    gc.freeze()  # the tools collect garbage often, which is slow with torch imported


@contextlib.contextmanager
def silence():
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


def write_model(folder):
    """A tiny Llama, whose tokenizer makes one token of each word."""
    vocabulary = {"<pad>": 0, "<eos>": 1, "a": 2, "b": 3}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "a"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<eos>"
    )
    tokenizer.save_pretrained(folder)
    config = transformers.LlamaConfig(
        vocab_size=4,
        hidden_size=4,
        intermediate_size=4,
        num_hidden_layers=1,
        num_attention_heads=1,
        pad_token_id=0,
        eos_token_id=1,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)


@contextlib.contextmanager
def emulated_processes(count):
    """Make Accelerate take this process for rank 0 of `count`."""
    real_init = PartialState.__init__

    def init(state, *args, **kwargs):
        real_init(state, *args, **kwargs)
        state.num_processes = count

    AcceleratorState._reset_state(True)
    alone = mock.patch.object(torch.distributed, "barrier")  # there is nobody to wait for
    with mock.patch.object(PartialState, "__init__", init), alone:
        PartialState()  # axolotl keeps a handle on the shared state, which must not stay empty
        yield


class Observer(transformers.TrainerCallback):
    """Writes down one launch. After save number `copied_save`, it copies the output folder."""

    def __init__(self, copied_save=None, copy_to=None):
        self.copied_save = copied_save
        self.copy_to = copy_to
        self.copied_checkpoint = None
        self.saves = 0
        self.samples = 0
        self.batches_per_epoch = []
        self.timeline = []
        self.lr = []

    def attach(self, trainer, count_samples):
        """Replace the losses with stubs. `count_samples` counts those of one rank's batch."""

        def compute_loss(model, inputs, *args, **kwargs):
            self.batches_per_epoch[-1] += 1
            self.samples += count_samples(inputs) * trainer.args.world_size
            return next(weight for weight in model.parameters() if weight.requires_grad).sin().sum()

        trainer.compute_loss = compute_loss
        trainer.prediction_step = lambda *args, **kwargs: (torch.zeros(()), None, None)
        trainer.create_model_card = lambda *args, **kwargs: None  # slow, and no part of the run
        trainer.add_callback(self)
        self.trainer = trainer

    def record(self):
        checkpoints = Path(self.trainer.args.output_dir).glob("checkpoint-*")
        return {
            "timeline": self.timeline,
            "batches_per_epoch": self.batches_per_epoch,
            "samples": self.samples,
            "global_step": self.trainer.state.global_step,
            "lr": self.lr,
            "kept": sorted(int(path.name.split("-")[-1]) for path in checkpoints),
        }

    def note(self, letter, step):
        self.timeline.append([letter, sum(self.batches_per_epoch), step])

    def on_train_begin(self, args, state, control, optimizer, **kwargs):
        def note_lr(inner, *args):
            self.lr.append(inner.param_groups[0]["lr"])

        optimizer.optimizer.register_step_pre_hook(note_lr)

    def on_epoch_begin(self, args, state, control, **kwargs):
        self.batches_per_epoch.append(0)

    def on_step_end(self, args, state, control, **kwargs):
        self.note("u", state.global_step)

    def on_log(self, args, state, control, logs, **kwargs):
        if "loss" in logs:
            self.note("l", state.global_step)

    def on_evaluate(self, args, state, control, **kwargs):
        self.note("v", state.global_step)

    def on_save(self, args, state, control, **kwargs):
        self.note("c", state.global_step)
        if self.saves == self.copied_save:
            shutil.copytree(args.output_dir, self.copy_to)
            self.copied_checkpoint = self.copy_to / f"checkpoint-{state.global_step}"
        self.saves += 1


def record_run(launch, config, folder, refusals):
    """Record a configuration's first launch, and its resume if it reaches that save.

    Args:
        launch: `launch(args, world_size, output_dir, observer)` runs the tool.
        config: Has "args", "world_size" and perhaps "resume".
        folder: An empty folder.
        refusals: Parts of the messages with which the tool refuses. Any other error is raised.
    """

    def observe(args, world_size, output_dir, observer):
        try:
            with silence():
                launch(args, world_size, output_dir, observer)
        except Exception as error:
            if any(refusal in str(error) for refusal in refusals):
                return {"error": type(error).__name__}
            raise
        return observer.record()

    resume = config.get("resume", {})
    observer = Observer(resume.get("save"), folder / "second")
    observed = observe(config["args"], config["world_size"], folder / "first", observer)
    if observer.copied_checkpoint and "error" not in observed:
        changed = {**config["args"], **resume["args"]}
        args = {key: value for key, value in changed.items() if value is not None}
        args["resume_from_checkpoint"] = str(observer.copied_checkpoint)
        world_size = resume.get("world_size", config["world_size"])
        observed["resumed"] = observe(args, world_size, folder / "second", Observer())
    return observed
