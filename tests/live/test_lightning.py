"""Real Lightning runs and resumes a drawn configuration, and the prediction must match."""

import datetime
import inspect
import os
import pickle
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from hypothesis import Phase, given, note, settings
from lightning.pytorch import LightningDataModule, Trainer, callbacks
from lightning.pytorch.callbacks import ModelCheckpoint, StochasticWeightAveraging
from lightning.pytorch.demos.boring_classes import BoringModel
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch.utils.data import DataLoader, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

import stepcalc as sc
from stepcalc.frameworks import lightning
from stepcalc.frameworks.lightning._arguments import CHECKPOINT, DATALOADER, SCHEDULER, SWA, TRAINER
from stepcalc.frameworks.lightning._callbacks import UNSUPPORTED_CALLBACKS
from stepcalc.frameworks.lightning._unseen import HARMLESS_CALLBACKS, MODELLED_CALLBACKS
from stepcalc.planning.findings import fix_data
from tests.helpers.lightning_cases import (
    RANDOMS,
    apply_changes,
    assert_matches,
    changed,
    draw_changes,
    draw_config,
)
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.live.lightning_recorder import (
    Model,
    Stream,
    Trace,
    build_loader,
    build_trainer,
    fit,
    load_checkpoint,
)

EXAMPLES = int(os.environ.get("STEPCALC_LIVE_EXAMPLES", "40"))
INSTALLED = version("lightning")
RESUMES = 3  # a resume can put Lightning's counters out of step, which only the next one shows
AN_HOUR = datetime.timedelta(hours=1)


@max_refusals(0.2)
@settings(max_examples=EXAMPLES, phases=[Phase.generate])  # a seed does not shrink
@given(RANDOMS)
def test_fits_and_resumes(random):
    config = draw_config(random, ddp=0.02)
    note(config)
    with tempfile.TemporaryDirectory() as folder:
        seen = fit(config, folder)
        if "error" in seen:
            with pytest.raises(sc.ConfigError):
                lightning.plan(**config, version=INSTALLED)
            return
        plan = lightning.plan(**config, version=INSTALLED)
        assert_matches(plan, seen)
        with may_be_refused():
            assert_resumes_match(random, config=config, plan=plan, seen=seen, folder=folder)


def assert_resumes_match(random, *, config, plan, seen, folder):
    for _ in range(RESUMES):
        if not seen["batches"]:
            return
        index = random.randrange(len(seen["paths"]))
        path = seen["paths"][index]
        changes = draw_changes(random, config)
        note(f"resume from checkpoint {index} with {changes}")
        config = changed(config, changes)
        seen = fit(config, folder, path)
        if "error" in seen:
            with pytest.raises(sc.ConfigError):
                lightning.resume(plan, load_checkpoint(path), **changes)
            return

        resume = lightning.resume(plan, load_checkpoint(path), **changes)
        assert_matches(resume.plan, seen)
        assert seen["first_sample"] in (None, resume.first_sample)
        assert pickle.loads(pickle.dumps(resume)) == resume
        saves = plan.events["checkpoint"]
        if index < len(saves):  # the last path is from after the fit, and has no event
            assert lightning.resume(plan, saves[index], **changes) == resume
        plan = resume.plan


def test_a_loader_that_ran_dry_in_an_empty_epoch_starts_afresh(tmp_path):
    config = {
        "trainer": {"max_epochs": 1},
        "dataloader": {"dataset_size": 2, "batch_size": 1, "stateful": True},
    }
    changes = {"trainer": {"max_epochs": 4, "max_steps": 9}}
    plan = lightning.plan(**config)
    seen = fit(config, tmp_path)
    for _ in range(2):
        plan = lightning.resume(plan, plan.events["checkpoint"][0], **changes).plan
        seen = fit(changed(config, changes), tmp_path, seen["paths"][0])
        assert_matches(plan, seen)


@max_refusals(0.3)
@settings(max_examples=30, phases=[Phase.generate])
@given(RANDOMS)
def test_live_objects_give_the_plan_of_their_arguments(random):
    config = draw_config(random)
    expected = None
    with may_be_refused(sc.ConfigError):
        expected = lightning.plan(**config)
    if expected is None:
        return

    with tempfile.TemporaryDirectory() as folder:
        trainer = build_trainer(config, Trace(), folder)
    live = {"trainer": trainer, "module": Model(config, None), "optimizers": config["optimizers"]}
    for group in ("dataloader", "val_dataloader"):
        if group in config:
            spec = config[group]
            live[group] = build_loader(spec) if spec.get("sized", True) else spec
    plan = lightning.plan(**live)
    assert plan.end == expected.end
    assert list(plan.timeline()) == list(expected.timeline())

    stored = pickle.dumps(plan)
    assert b"torch" not in stored
    assert pickle.loads(stored) == plan


def cpu_trainer(**arguments):
    return Trainer(
        accelerator="cpu", logger=False, enable_progress_bar=False, max_epochs=1, **arguments
    )


@pytest.mark.parametrize("use_distributed_sampler", [True, False])
def test_a_distributed_sampler_is_not_divided_twice(use_distributed_sampler):
    dataset = list(range(101))
    sampler = DistributedSampler(dataset, num_replicas=2, rank=0)
    loader = DataLoader(dataset, batch_size=5, sampler=sampler)
    trainer = cpu_trainer(devices=2, use_distributed_sampler=use_distributed_sampler)
    assert lightning.plan(trainer=trainer, dataloader=loader).end.batches == len(loader) == 11


def test_a_live_trainer_can_resume_but_not_with_other_callbacks():
    trainer = cpu_trainer(callbacks=[ModelCheckpoint(every_n_train_steps=4)])
    plan = lightning.plan(trainer=trainer, dataloader=DataLoader(range(10)))
    checkpoint = plan.events["checkpoint"][0]
    assert lightning.resume(plan, checkpoint, trainer=trainer).plan.end.batches == 10

    other = cpu_trainer(callbacks=[ModelCheckpoint(every_n_train_steps=5)])
    with pytest.raises(sc.NotModelled, match="callbacks change checkpoint"):
        lightning.resume(plan, checkpoint, trainer=other)


@pytest.mark.parametrize(
    ("arguments", "dataset", "words"),
    [
        ({"max_time": "00:01:00:00"}, range(10), "max_time may end it sooner"),
        ({"callbacks": [ModelCheckpoint(train_time_interval=AN_HOUR)]}, range(10), "by the clock"),
        ({"max_steps": 10}, Stream(99), "outlasts the run"),
    ],
)
def test_what_the_clock_or_a_stream_decides_is_an_assumption(arguments, dataset, words):
    plan = lightning.plan(trainer=cpu_trainer(**arguments), dataloader=DataLoader(dataset))
    assert plan.end.global_step == 10
    assert any(words in sentence for sentence in plan.assumptions)


def test_live_objects_that_cannot_be_predicted():
    with pytest.raises(sc.NotModelled, match="in batches"):
        lightning.plan(trainer=cpu_trainer(val_check_interval=AN_HOUR), dataloader={})
    with pytest.raises(sc.NotModelled, match="dataset_size"):
        lightning.plan(dataloader=DataLoader(torch.arange(4), batch_sampler=[[0], [1, 2, 3]]))


def test_a_datamodule_gives_both_loaders_and_is_left_unused():
    class Data(LightningDataModule):
        rows = None

        def setup(self, stage):
            self.rows = range(10)

        def train_dataloader(self):
            return DataLoader(self.rows, batch_size=4)

        val_dataloader = train_dataloader

    data = Data()
    plan = lightning.plan(trainer=cpu_trainer(), datamodule=data)
    assert [event.step for event in plan.events["validation"]] == [3]
    assert data.rows is None


ORDERS = [
    {},
    {"shuffle": True},
    {"sampler": "RandomSampler"},
    {"sampler": "DistributedSampler"},
    {"sampler": "DistributedSampler", "shuffle": False},
    {"sampler": "StatefulDistributedSampler"},
]


def repeats_after_a_resume(config, index, folder):
    """The resume from one of the checkpoints, and how many samples of its epoch really repeat."""
    plan = lightning.plan(**config)
    save = plan.events["checkpoint"][index]
    resume = lightning.resume(plan, save)
    first = fit(config, folder)
    second = fit(config, folder, first["paths"][index])
    before, after = (
        {sample for epoch, samples in batches if epoch == resume.epoch for sample in samples}
        for batches in (first["sample_ids"][: save.at], second["sample_ids"])
    )
    return resume, len(before & after)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=EXAMPLES // 4, phases=[Phase.generate])
@given(RANDOMS)
def test_a_shuffled_resume_repeats_what_it_says_or_warns_of_the_seed(random):
    devices = random.choice([1, 2])
    loader = {"dataset_size": 40 * devices, "batch_size": 4, "stateful": random.random() < 0.6}
    config = {
        "trainer": {"max_epochs": 2, "devices": devices},
        "dataloader": {**loader, **random.choice(ORDERS)},
        "checkpoint": {"every_n_train_steps": random.choice([6, 7]), "save_top_k": -1},
    }
    index = random.choice([0, 1, 1])
    note((config, index))
    with tempfile.TemporaryDirectory() as folder:
        resume, repeated = repeats_after_a_resume(config, index, folder)
        findings = [finding for finding in resume.defects if finding.code == "resume-data"]
        if not any("depends on the seed" in finding.message for finding in findings):
            assert repeated == resume.repeated_samples
        for finding in findings:
            fixed = apply_changes(config, fix_data(finding).changes)
            fixed["dataloader"] = {k: v for k, v in fixed["dataloader"].items() if v is not None}
            resume, repeated = repeats_after_a_resume(fixed, index, folder)
            assert (repeated, resume.defects) == (0, ())


def parameters(function):
    return set(inspect.signature(function).parameters) - {"self"}


@pytest.mark.parametrize(
    ("real_class", "spec", "read_apart"),
    [
        (Trainer, TRAINER, {"callbacks"}),
        (ModelCheckpoint, CHECKPOINT, set()),
        (StochasticWeightAveraging, SWA, set()),
        (DataLoader, DATALOADER, {"dataset"}),
        (StatefulDataLoader, DATALOADER, {"dataset"}),
        (LRSchedulerConfig, SCHEDULER, set()),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_every_real_argument_is_in_a_table(real_class, spec, read_apart):
    listed = {*spec.options, *spec.renamed, *spec.ignored, *spec.unsupported, *read_apart}
    assert parameters(real_class.__init__) - listed == set()


def test_every_callback_of_lightning_is_modelled_harmless_refused_or_an_assumption():
    known = {*MODELLED_CALLBACKS, *HARMLESS_CALLBACKS, *UNSUPPORTED_CALLBACKS}
    assumed = {"LambdaCallback", "LearningRateFinder", "SpikeDetection"}  # they run any code
    assert set(callbacks.__all__) - known == assumed


def test_a_hook_that_might_move_a_count_is_an_assumption():
    class Skips(BoringModel):
        def on_train_batch_start(self, batch, batch_idx):
            return -1

    trainer = cpu_trainer(callbacks=[callbacks.LambdaCallback()])
    (suspects,) = (
        sentence
        for sentence in lightning.plan(trainer=trainer, module=Skips()).assumptions
        if "no save, stop or change" in sentence
    )
    assert "on_train_batch_start" in suspects
    assert "LambdaCallback" in suspects


@pytest.mark.filterwarnings("ignore")
@max_refusals(0.35)
@settings(max_examples=EXAMPLES // 2, phases=[Phase.generate])
@given(RANDOMS)
def test_several_checkpoints_leave_the_files_that_are_predicted(random):
    def draw_saver():
        by_step = {"every_n_train_steps": random.randint(2, 7)}
        return {
            **random.choice([by_step, {"every_n_epochs": random.randint(1, 2)}]),
            "save_top_k": random.choice([1, -1]),
        }

    savers = [draw_saver(), {**draw_saver(), "monitor": "step", "save_top_k": -1}]
    # Inside an epoch, a monitored save by step may wait for a validation, as the plan says.
    intervals = [1.0] if "every_n_train_steps" in savers[1] else [1.0, 0.5, 3]
    random.shuffle(savers)
    options = {"val_check_interval": random.choice(intervals), "limit_val_batches": 1}
    options.update(limit_train_batches=random.randint(4, 8), enable_model_summary=False)
    note((savers, options))
    with tempfile.TemporaryDirectory() as folder, may_be_refused():
        live = [
            ModelCheckpoint(f"{folder}/{index}", "{step}", **saver)
            for index, saver in enumerate(savers)
        ]
        trainer = cpu_trainer(callbacks=live, **options)
        trainer.fit_loop.max_epochs = 3
        plan = lightning.plan(trainer=trainer, module=BoringModel())
        trainer.fit(BoringModel())
        for saver in live:
            files = sorted(int(path.stem[5:]) for path in Path(saver.dirpath).glob("step=*"))
            events = plan.events["checkpoint/1"] if saver.monitor else sc.on_disk(plan)
            assert [event.step for event in events] == files
