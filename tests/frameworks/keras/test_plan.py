"""Keras's fit: recorded runs, findings and their fixes, and its files."""

import json
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given

import stepcalc as sc
from stepcalc.cli import main
from stepcalc.files.configs import read_config
from stepcalc.frameworks import keras
from tests.helpers import paths
from tests.helpers.keras_cases import dataset_sizes, fit_arguments, predicted_events

LINES = (paths.ROOT / "tests/cases/keras.jsonl").read_text(encoding="utf-8").splitlines()
RECORDED = [case for case in map(json.loads, LINES) if "error" not in case["observed"]]


def codes(plan):
    return {finding.code for finding in sc.check(plan)}


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["id"])
def test_a_recorded_run(case):
    args = dict(case["config"])
    dataset_size = args.pop("dataset_size")
    plan = keras.plan(args=args, dataset_size=dataset_size)
    observed = case["observed"]
    assert plan.end.batches == observed["batches"]
    for name, events in observed["events"].items():
        assert predicted_events(plan, name.replace("update/", "optimizer/")) == events


@given(fit_arguments, dataset_sizes)
def test_a_fix_removes_its_finding(args, dataset_size):
    for finding in sc.check(keras.plan(args=args, dataset_size=dataset_size)):
        if finding.changes:
            fixed = keras.plan(args={**args, **finding.changes}, dataset_size=dataset_size)
            remaining = [(other.code, other.changes) for other in sc.check(fixed)]
            assert (finding.code, finding.changes) not in remaining


@given(fit_arguments, dataset_sizes)
def test_a_plan_prints_and_pickles(args, dataset_size):
    plan = keras.plan(args=args, dataset_size=dataset_size)
    copy = pickle.loads(pickle.dumps(plan))
    assert copy == plan
    assert (str(copy), copy.explain()) == (str(plan), plan.explain())


def test_an_unread_setting_is_a_warning_that_survives_a_pickle():
    args = {"stop_after_n_steps": 4, "optimizer": {"accum_steps": 2}, "loss": lambda: 0}
    plan = keras.plan(args=args, dataset_size=20)
    (finding,) = sc.check(plan)
    assert finding.code == "unread-setting"
    assert "stop_after_n_steps, optimizer.accum_steps" in finding.message
    copy = pickle.loads(pickle.dumps(plan))
    assert (sc.check(copy), copy.explain()) == ((finding,), plan.explain())


@pytest.mark.parametrize(("accumulation", "changed"), [(9, 10), (22, None)])
def test_a_fix_keeps_the_global_batch_nearly_as_it_is(accumulation, changed):
    args = {"batch_size": 1, "gradient_accumulation_steps": accumulation}
    (finding,) = sc.check(keras.plan(args=args, dataset_size=30))
    assert finding.changes.get("gradient_accumulation_steps") == changed


def test_what_stays_on_disk_is_refused_where_names_repeat():
    args = {"batch_size": 1, "save_freq": 4, "filepath": "{epoch}.keras"}
    plan = keras.plan(args=args, dataset_size=20)
    with pytest.raises(sc.NotModelled, match="batch"):
        sc.on_disk(plan)


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({}, set()),
        ({"steps_per_epoch": 5, "save_freq": "epoch", "validation_split": 0.0}, set()),
        ({"steps_per_epoch": 4, "epochs": 2}, set()),  # the run ends before the data does
        ({"steps_per_epoch": 4}, {"limit-overridden"}),
        ({"steps_per_epoch": 11}, {"limit-overridden"}),
        ({"steps_per_epoch": 5, "steps_per_execution": 4}, {"limit-overridden"}),
        ({"validation_split": 0.5, "validation_data": True}, {"setting-overridden"}),
        ({"batch_size": 3, "drop_remainder": True}, {"dropped-samples"}),
        ({"batch_size": 3, "drop_last": True, "steps_per_epoch": 1}, set()),
        ({"optimizer": {"gradient_accumulation_steps": 4, "learning_rate": 0.1}}, {"short-window"}),
        ({"initial_epoch": 3}, {"empty-run"}),
        ({"gradient_accumulation_steps": 4}, {"short-window"}),
        ({"validation_freq": 4}, {"never-fires"}),
        ({"save_freq": 31}, {"never-fires"}),
        ({"save_freq": 20}, {"no-final-checkpoint"}),
        ({"save_freq": 4, "steps_per_execution": 4}, {"uneven-cadence"}),
    ],
)
def test_findings(args, expected):
    plan = keras.plan(args={"batch_size": 2, "epochs": 3, **args}, dataset_size=20)
    assert codes(plan) == expected


def test_uneven_epochs_of_a_very_long_run():
    args = {"batch_size": 1, "epochs": 3 * 10**11, "steps_per_epoch": 4, "save_freq": "epoch"}
    plan = keras.plan(args=args, dataset_size=10)
    assert plan.end.batches == 10**12
    assert plan.events["checkpoint"][-2].at == 10**12 - 2
    assert plan.at(sc.epochs(Fraction(5, 2))).batches == 9
    assert "limit-overridden" in codes(plan)


def test_validation_data_wins_over_a_split():
    args = {"batch_size": 1, "validation_split": 0.5}
    assert keras.plan(args=args, dataset_size=10).end.batches == 5
    plan = keras.plan(args={**args, "validation_data": ([1], [2])}, dataset_size=10)
    assert predicted_events(plan, "validation") == [[10, 0]]


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ({"gradient_accumulation_steps": 1}, sc.ConfigError, "leave it out"),
        ({"save_freq": "batch"}, sc.ConfigError, "'epoch' or a number"),
        ({"validation_split": 20}, sc.ConfigError, "below 1"),
        ({"validation_split": 0.99}, sc.ConfigError, "empty"),
        ({"epoch": 3}, sc.ConfigError, "did you mean 'epochs'"),
        ({"optimizer": object()}, sc.ConfigError, "gradient_accumulation_steps"),
        ({"callbacks": [object()]}, sc.NotModelled, "save_freq"),
        ({"filepath": "model.ckpt"}, sc.ConfigError, "end it in .keras"),
        ({"filepath": "a.keras", "save_weights_only": True}, sc.ConfigError, "weights.h5"),
        ({"filepath": "{batch}.keras"}, sc.ConfigError, "no batch"),
        ({"filepath": "{val_loss:.2f}.keras", "save_freq": 2}, sc.ConfigError, "no val_loss"),
        ({"x": [np.ones((30, 2))]}, sc.ConfigError, "x has 30"),
        ({"x": iter(())}, sc.NotModelled, "no length"),
        ({"save_best_only": True}, sc.NotModelled, "metric"),
    ],
)
def test_bad_arguments(args, error, message):
    with pytest.raises(error, match=message):
        keras.plan(args=args, dataset_size=20)


def test_a_file_is_detected_by_a_key_of_its_own(tmp_path):
    path = tmp_path / "fit.yaml"
    path.write_text("epochs: 3\nbatch_size: 10\nvalidation_freq: 2\n")
    config = read_config(path, samples=100, batch_size=20)
    assert (config.format, config.plan.end.batches) == ("Keras", 15)

    path.write_text("epochs: 3\nbatch_size: 10\n")
    with pytest.raises(sc.ConfigError, match="--framework"):
        read_config(path, samples=100)
    assert read_config(path, samples=100, framework="keras").plan.end.batches == 30


def test_the_command_line_checks_a_file_and_refuses_a_resume(tmp_path, capsys):
    path = tmp_path / "fit.yaml"
    path.write_text("epochs: 3\nsteps_per_epoch: 100\nvalidation_freq: 1\nsave_freq: epoch\n")
    file = [str(path), "--samples", "2000"]
    assert main(["check", *file]) == 1
    assert "--set steps_per_epoch=null" in capsys.readouterr().out
    assert main(["check", *file, "--set", "steps_per_epoch=null"]) == 0
    assert main(["resume", *file, "--from", "last"]) == 2
    assert "not modelled" in capsys.readouterr().err
