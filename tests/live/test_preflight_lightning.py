"""Lightning's Preflight on real fits: its plan, its drift, and the harm that it does not do."""

import os
import pickle
import tempfile

import lightning.pytorch as pl
import pytest
import pytorch_lightning
import torch
from hypothesis import Phase, event, given, note, settings
from torch.optim import lr_scheduler as schedulers
from torch.utils.data import DataLoader

import stepcalc as sc
from stepcalc.adapters.lightning import Preflight, _callback
from tests.helpers.lightning_cases import RANDOMS, changed, draw_config
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.live.lightning_recorder import Stream, fit
from tests.live.preflight_common import (
    SCHEDULERS,
    CollectiveCalls,
    assert_predicted,
    random_states,
    seed_everything,
    warning_codes,
)

pytestmark = pytest.mark.filterwarnings("ignore")

EXAMPLES = int(os.environ.get("STEPCALC_LIVE_EXAMPLES", "40"))
DATA = torch.arange(200.0).reshape(100, 2).sin()  # 13 batches an epoch, and 39 in all


def draw_watched_config(random):
    """What Preflight can see: a loader with a length, and optimizers that step on every batch."""
    config = draw_config(random, ddp=0.08)
    config["dataloader"].pop("sized", None)
    for optimizer in config["optimizers"]:
        optimizer.pop("every", None)
        optimizer.pop("repeats", None)
    scheduler = (random.choice(sorted(SCHEDULERS)), random.randint(1, 40))
    return {**config, "preflight": {}, "scheduler": scheduler}


def assert_followed(config, seen):
    reported = seen["preflight"]
    if "batches" not in reported:
        raise sc.NotModelled("Preflight has said that it cannot plan this fit")
    if reported["lrs"] is None:
        reported["lrs"] = [None] * len(seen["lrs"])
    assert_predicted(
        reported, batches=seen["batches"], global_step=seen["global_step"], lrs=seen["lrs"]
    )
    on_plateau = config["optimizers"][0].get("scheduler", {}).get("reduce_on_plateau")
    if config["module"]["automatic_optimization"] and not on_plateau and "swa" not in config:
        assert None not in reported["lrs"]


@max_refusals(0.2)
@settings(max_examples=EXAMPLES, phases=[Phase.generate])  # a seed does not shrink
@given(RANDOMS)
def test_a_fit_and_two_resumes_follow_their_plans(random):
    config = draw_watched_config(random)
    note(config)
    with tempfile.TemporaryDirectory() as folder, may_be_refused():
        path = None
        for launch in range(3):
            seen = fit(config, folder, path)
            if "error" in seen or not seen["batches"]:
                return
            assert_followed(config, seen)
            event(f"launch {launch} on {config['trainer']['devices']}")
            index = random.randrange(len(seen["paths"]))
            path = seen["paths"][index]
            limits = config["trainer"].keys() & {"max_epochs", "max_steps"}
            longer = {name: config["trainer"][name] + 2 for name in limits}
            changes = random.choice([{}, longer])
            note(f"resume from checkpoint {index} with {changes}")
            config = changed(config, {"trainer": changes})


def test_both_ranks_of_a_strict_fit_stop_or_train(tmp_path):
    config = {
        "trainer": {"max_epochs": 2, "devices": 2, "log_every_n_steps": 1},
        "dataloader": {"dataset_size": 16, "batch_size": 2},
        "module": {"automatic_optimization": True},
        "optimizers": [{"scheduler": {"interval": "step"}}],
        "preflight": {"strict": True},
    }
    sound = {**config, "scheduler": ("cosine", 8)}
    assert_followed(sound, fit(sound, tmp_path))
    assert fit({**config, "scheduler": ("cosine", 4)}, tmp_path) == {"error": "ConfigError"}


def make_module(package=pl, scheduler=None, interval="step", **hooks):
    class Module(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(2, 1))
            self.batches = 0

        def training_step(self, batch, batch_idx):
            self.batches += 1
            return self.layers(batch).square().mean()

        def validation_step(self, batch, batch_idx):
            self.log("val_loss", 1.0)

        def train_dataloader(self):
            return DataLoader(DATA, batch_size=8, shuffle=True)

        def val_dataloader(self):
            return DataLoader(DATA[:2])

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)
            if scheduler is None:
                return optimizer
            config = {
                "scheduler": scheduler(optimizer),
                "interval": interval,
                "monitor": "val_loss",
            }
            return {"optimizer": optimizer, "lr_scheduler": config}

    seed_everything()
    return type("Module", (Module,), hooks)()


def train(folder, module, *callbacks, package=pl, fit_options=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"max_epochs": 3, "accelerator": "cpu", **quiet, **options}
    trainer = package.Trainer(default_root_dir=folder, callbacks=list(callbacks), **options)
    trainer.fit(module, **(fit_options or {}))
    return trainer


def one_cycle(steps):
    return lambda optimizer: schedulers.OneCycleLR(optimizer, 0.1, total_steps=steps)


@pytest.mark.parametrize("package", [pl, pytorch_lightning], ids=lambda package: package.__name__)
def test_it_changes_no_weight_random_number_or_collective_call(tmp_path, capsys, package):
    effects = []
    preflight = Preflight(strict=True)
    for callbacks in ([], [preflight]):
        module = make_module(package, one_cycle(39))
        with CollectiveCalls() as calls:
            train(tmp_path / str(len(callbacks)), module, *callbacks, package=package)
        effects.append((module.layers[1].weight.tolist(), random_states(), calls.count))
    assert effects[0] == effects[1]
    assert capsys.readouterr().out.count("Plan for Lightning") == 1
    assert (
        pickle.loads(pickle.dumps(preflight.plan)).lrs().tolist() == preflight.plan.lrs().tolist()
    )
    assert len(sc.plot(preflight.plan)[0].lines) == 1


def test_a_crash_ahead_stops_a_strict_fit_before_its_first_batch(tmp_path):
    module = make_module(scheduler=one_cycle(20))
    with pytest.raises(sc.ConfigError, match="lasts 20 steps but the run makes 39"):
        train(tmp_path, module, Preflight(strict=True))
    assert module.batches == 0


def test_a_forgotten_interval(tmp_path):
    train(
        tmp_path, make_module(scheduler=one_cycle(39), interval="epoch"), preflight := Preflight()
    )
    assert warning_codes(preflight) == {"scheduler-clock"}
    assert '"interval": "step"' in preflight.findings[0].fix


def halve_lr(module):
    module.optimizers().param_groups[0]["lr"] /= 2


def stop(module):
    module.trainer.should_stop = True


@pytest.mark.parametrize(
    ("hooks", "words"),
    [
        ({"on_train_batch_start": lambda _, batch, index: -1 if index == 5 else None}, "batch 6"),
        ({"on_train_epoch_end": halve_lr}, "batch 14 used the learning rate 0.005"),
        ({"on_train_epoch_end": stop}, "ended after batch 13"),
    ],
)
def test_a_fit_that_leaves_its_plan_is_reported_once(tmp_path, capsys, hooks, words):
    train(tmp_path, make_module(**hooks), preflight := Preflight())
    assert words in preflight.drift
    assert capsys.readouterr().out.count("has left its plan") == 1


def plateau(optimizer):
    return schedulers.ReduceLROnPlateau(optimizer, patience=0)


class Rows(Stream):
    def __iter__(self):
        return iter(DATA[: self.size])


@pytest.mark.parametrize(
    ("build_callbacks", "options"),
    [
        (lambda: [pl.callbacks.EarlyStopping("val_loss", patience=1)], {"max_epochs": 9}),
        (lambda: [], {"max_time": {"microseconds": 1}}),
        (lambda: [pl.callbacks.ModelCheckpoint(monitor="val_loss")], {}),
        (lambda: [], {"max_steps": 30, "fit_options": {"train_dataloaders": DataLoader(Rows(7))}}),
    ],
    ids=["early stopping", "max_time", "best", "stream"],
)
def test_it_stays_quiet_about_what_the_plan_does_not_know(tmp_path, build_callbacks, options):
    module = make_module(scheduler=plateau, interval="epoch")
    train(tmp_path, module, *build_callbacks(), preflight := Preflight(), **options)
    assert preflight.plan is not None
    assert preflight.drift is None


def test_a_bug_of_its_own_is_one_line(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(_callback, "plan_live_fit", None)
    module = make_module()
    train(tmp_path, module, preflight := Preflight())
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("stepcalc: this run is not checked")
    assert (module.batches, preflight.plan) == (39, None)
