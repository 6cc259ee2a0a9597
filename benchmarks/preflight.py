"""What a Preflight adds to a fit of a tiny model."""

import contextlib
import io
import logging
import tempfile
import warnings
from functools import partial

import lightning.pytorch as pl
import torch
import transformers

from benchmarks.measure import Result, best_ratio, cpu_seconds
from stepcalc.adapters import lightning as lightning_adapter
from stepcalc.adapters import transformers as transformers_adapter

BATCHES = 2000
BATCH_SIZE = 8
DATA = torch.randn(BATCHES * BATCH_SIZE, 32)
MAX_OVERHEAD = 1.05


def tiny_model():
    return torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = tiny_model()

    def training_step(self, batch, batch_idx):
        loss = self.layers(batch).square().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, BATCHES)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = tiny_model()

    def forward(self, x):
        return {"loss": self.layers(x).square().mean()}


def lightning_fit(folder, callbacks):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(max_epochs=1, default_root_dir=folder, callbacks=callbacks, **quiet)
    loader = torch.utils.data.DataLoader(DATA, batch_size=BATCH_SIZE)
    return partial(trainer.fit, Module(), loader)


def trainer_fit(folder, callbacks):
    args = transformers.TrainingArguments(
        folder, num_train_epochs=1, use_cpu=True, report_to="none", disable_tqdm=True
    )
    rows = [{"x": x} for x in DATA]
    return transformers.Trainer(Model(), args, train_dataset=rows, callbacks=callbacks).train


def fit_seconds(build_fit, adapter=None):
    """The plan is made inside the fit, so it counts too."""
    preflights = [adapter.Preflight()] if adapter else []
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        seconds = cpu_seconds(build_fit(folder, list(preflights)))
    assert all(each.plan is not None and each.drift is None for each in preflights)
    return seconds


def results():
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    fits = {
        "Lightning": (lightning_fit, lightning_adapter),
        "the Trainer": (trainer_fit, transformers_adapter),
    }
    for name, (build_fit, adapter) in fits.items():
        yield Result(
            work=f"{BATCHES:,} batches of a tiny model under {name}, with a Preflight",
            baseline="Without it",
            ratio=best_ratio(
                partial(fit_seconds, build_fit, adapter), partial(fit_seconds, build_fit), rounds=12
            ),
            target=MAX_OVERHEAD,
        )
