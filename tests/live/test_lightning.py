"""Real Lightning runs and resumes a drawn configuration, and the prediction must match."""

import datetime
import os
import pickle
import tempfile

import pytest
import torch
from hypothesis import Phase, given, note, settings
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, DistributedSampler

import stepcalc as sc
from stepcalc.frameworks import lightning
from tests.helpers.lightning_cases import (
    RANDOMS,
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
                lightning.plan(**config)
            return
        plan = lightning.plan(**config)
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
    "arguments",
    [
        {"max_time": "00:01:00:00"},
        {"val_check_interval": AN_HOUR},
        {"callbacks": [ModelCheckpoint(train_time_interval=AN_HOUR)]},
        {"callbacks": [ModelCheckpoint(), ModelCheckpoint(every_n_train_steps=3)]},
    ],
)
def test_a_live_trainer_that_cannot_be_predicted(arguments):
    with pytest.raises(sc.NotModelled):
        lightning.plan(trainer=cpu_trainer(**arguments), dataloader={"dataset_size": 10})


@pytest.mark.parametrize(
    "loader",
    [DataLoader(Stream(10)), DataLoader(torch.arange(4), batch_sampler=[[0], [1, 2, 3]])],
    ids=["stream", "batch sampler"],
)
def test_a_live_loader_that_cannot_be_predicted(loader):
    with pytest.raises(sc.NotModelled, match="dataset_size"):
        lightning.plan(dataloader=loader)
