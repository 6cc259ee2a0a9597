"""Hypothesis draws a configuration, real Lightning runs and resumes it, and the prediction must match."""

import datetime
import os
import tempfile

import pytest
import torch
from hypothesis import Phase, event, given, note, settings
from lightning.pytorch import Trainer, callbacks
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
from tests.live.lightning_recorder import Model, Stream, Trace, build_trainer, fit, load, loader

EXAMPLES = int(os.environ.get("STEPCALC_LIVE_EXAMPLES", "40"))
RESUMES = 3  # a resume can put Lightning's counters out of step, which only the next one shows


@settings(max_examples=EXAMPLES, phases=[Phase.generate])  # a seed does not shrink
@given(RANDOMS)
def test_fits_and_resumes(random):
    config = draw_config(random, ddp=0.02)
    note(config)
    with tempfile.TemporaryDirectory() as folder:
        seen = fit(config, folder)
        if "error" in seen:
            event("refused")
            with pytest.raises(sc.ConfigError):
                lightning.plan(**config)
            return
        plan = lightning.plan(**config)
        assert_matches(plan, seen)
        for count in range(1, RESUMES + 1):
            if not seen["batches"]:
                return
            index = random.randrange(len(seen["paths"]))
            path, change = seen["paths"][index], draw_changes(random, config)
            note(f"resume from checkpoint {index} with {change}")
            config = changed(config, change)
            seen = fit(config, folder, path)
            try:
                again = lightning.resume(plan, load(path), **change)
            except sc.NotModelled:
                event(f"resume {count} declined")
                return
            except sc.ConfigError:
                event(f"resume {count} refused")
                assert "error" in seen
                return
            event(f"resume {count} exact")
            assert "error" not in seen
            assert_matches(again.plan, seen)
            assert seen["first_sample"] in (None, again.first_sample)
            for saved in plan.events["checkpoint"][
                index : index + 1
            ]:  # the last path is from after the fit
                assert lightning.resume(plan, saved, **change) == again
            plan = again.plan


def test_a_loader_that_ran_dry_in_an_empty_epoch_starts_afresh(tmp_path):
    config = {
        "trainer": {"max_epochs": 1},
        "dataloader": {"dataset_size": 2, "batch_size": 1, "stateful": True},
    }
    plan, seen, change = (
        lightning.plan(**config),
        fit(config, tmp_path),
        {"trainer": {"max_epochs": 4, "max_steps": 9}},
    )
    for _ in range(2):
        plan = lightning.resume(plan, plan.events["checkpoint"][0], **change).plan
        seen = fit(changed(config, change), tmp_path, seen["paths"][0])
        assert_matches(plan, seen)


@settings(max_examples=30, phases=[Phase.generate])
@given(RANDOMS)
def test_live_objects_give_the_plan_of_their_arguments(random):
    config = draw_config(random)
    try:
        expected = lightning.plan(**config)
    except sc.ConfigError:
        return
    with tempfile.TemporaryDirectory() as folder:
        live = {"trainer": build_trainer(config, Trace(), folder), "module": Model(config, None)}
    for group in ("dataloader", "val_dataloader"):
        if group in config:
            live[group] = (
                loader(config[group]) if config[group].get("sized", True) else config[group]
            )
    plan = lightning.plan(**live, optimizers=config["optimizers"])
    assert (plan.end, list(plan.timeline())) == (expected.end, list(expected.timeline()))


def cpu_trainer(**arguments):
    return Trainer(
        accelerator="cpu", logger=False, enable_progress_bar=False, max_epochs=1, **arguments
    )


def test_a_distributed_sampler_is_not_divided_twice():
    data = list(range(101))
    own = DataLoader(data, batch_size=5, sampler=DistributedSampler(data, num_replicas=2, rank=0))
    for use in (True, False):
        trainer = cpu_trainer(devices=2, use_distributed_sampler=use)
        assert lightning.plan(trainer=trainer, dataloader=own).end.batches == len(own) == 11


def test_a_live_trainer_can_resume():
    trainer = cpu_trainer(callbacks=[callbacks.ModelCheckpoint(every_n_train_steps=4)])
    plan = lightning.plan(trainer=trainer, dataloader=DataLoader(range(10)))
    assert (
        lightning.resume(plan, plan.events["checkpoint"][0], trainer=trainer).plan.end.batches == 10
    )
    other = cpu_trainer(callbacks=[callbacks.ModelCheckpoint(every_n_train_steps=5)])
    with pytest.raises(sc.NotModelled, match="callbacks change checkpoint"):
        lightning.resume(plan, plan.events["checkpoint"][0], trainer=other)


@pytest.mark.parametrize(
    "arguments",
    [
        {"max_time": "00:01:00:00"},
        {"val_check_interval": datetime.timedelta(hours=1)},
        {"callbacks": [callbacks.ModelCheckpoint(train_time_interval=datetime.timedelta(hours=1))]},
        {
            "callbacks": [
                callbacks.ModelCheckpoint(),
                callbacks.ModelCheckpoint(every_n_train_steps=3),
            ]
        },
    ],
)
def test_a_live_trainer_that_cannot_be_predicted(arguments):
    with pytest.raises(sc.NotModelled):
        lightning.plan(trainer=cpu_trainer(**arguments), dataloader={"dataset_size": 10})


def test_a_live_loader_that_cannot_be_predicted():
    for unknown in (
        DataLoader(Stream(10)),
        DataLoader(torch.arange(4), batch_sampler=[[0], [1, 2, 3]]),
    ):
        with pytest.raises(sc.NotModelled, match="dataset_size"):
            lightning.plan(dataloader=unknown)
