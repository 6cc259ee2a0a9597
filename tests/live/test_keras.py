"""Predictions against real runs of Keras's fit, on its torch backend."""

import inspect
import os
import pickle

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings

import stepcalc as sc
from stepcalc.frameworks import keras as keras_plans
from tests.helpers.keras_cases import dataset_sizes, fit_arguments

os.environ["KERAS_BACKEND"] = "torch"
keras = pytest.importorskip("keras")
pytestmark = pytest.mark.filterwarnings("ignore")

EXAMPLES = int(os.environ.get("STEPCALC_LIVE_EXAMPLES", "20"))
NOT_OF_FIT = ("gradient_accumulation_steps", "save_freq", "steps_per_execution")


class Recorder:
    """The events of a fit, each as (name, batches completed, step)."""

    def __init__(self):
        self.events = []
        self.batches = 0
        self.samples = 0
        self.epoch = None

    def record(self, name, step):
        self.events.append((name, self.batches, step))


def build_model(recorder, args):
    class Model(keras.Sequential):
        def train_step(self, data):
            updates = int(self.optimizer.iterations)
            logs = super().train_step(data)
            recorder.batches += 1
            recorder.samples += len(data[0])
            if int(self.optimizer.iterations) > updates:
                recorder.record("optimizer/0", updates + 1)
            return logs

    model = Model([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    accumulation = args["gradient_accumulation_steps"]
    model.compile(
        optimizer=keras.optimizers.SGD(gradient_accumulation_steps=accumulation),
        loss="mse",
        steps_per_execution=args["steps_per_execution"],
    )
    return model


def build_callbacks(recorder, save_freq):
    class Saver(keras.callbacks.ModelCheckpoint):
        def _save_model(self, epoch, batch, logs):
            recorder.record("checkpoint", epoch)

    class Watcher(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            recorder.epoch = epoch

        def on_test_begin(self, logs=None):
            recorder.record("validation", recorder.epoch)

        def on_epoch_end(self, epoch, logs=None):
            recorder.record("epoch_end", epoch)

    if save_freq is None:
        return [Watcher()]
    return [Saver("unused.keras", monitor="loss", save_freq=save_freq), Watcher()]


def real_fit(args, dataset_size):
    recorder = Recorder()
    data = np.ones((dataset_size, 1), dtype="float32")
    given = {name: value for name, value in args.items() if value is not None}
    fit_args = {name: value for name, value in given.items() if name not in NOT_OF_FIT}
    if "validation_freq" in fit_args and not fit_args["validation_split"]:
        fit_args["validation_data"] = (data[:1], data[:1])
    callbacks = build_callbacks(recorder, args["save_freq"])
    build_model(recorder, args).fit(data, data, verbose=0, callbacks=callbacks, **fit_args)
    return recorder


UNEVEN = {
    "batch_size": 2,
    "epochs": 7,
    "initial_epoch": 1,
    "steps_per_epoch": 3,
    "validation_freq": 2,
    "validation_split": 0.0,
    "gradient_accumulation_steps": 3,
    "save_freq": 5,
    "steps_per_execution": 2,
}


@settings(max_examples=EXAMPLES)
@example(UNEVEN, 21)
@given(fit_arguments, dataset_sizes)
def test_a_real_fit_follows_the_plan(args, dataset_size):
    plan = keras_plans.plan(args=args, dataset_size=dataset_size)
    real = real_fit(args, dataset_size)
    assert [(event.name, event.at, event.step) for event in plan.timeline()] == real.events
    assert (plan.end.batches, plan.end.samples) == (real.batches, real.samples)


@pytest.mark.parametrize(
    "function",
    [
        keras.Model.fit,
        keras.Model.compile,
        keras.callbacks.ModelCheckpoint.__init__,
        keras.optimizers.SGD.__init__,  # it spells out the base optimizer's arguments
    ],
)
def test_every_argument_is_modelled_ignored_or_refused(function):
    spec = keras_plans._SPEC
    known = {"self", "kwargs", "optimizer", *spec.options, *spec.ignored, *spec.unsupported}
    only_of_sgd = {"momentum", "nesterov"}
    assert set(inspect.signature(function).parameters) <= known | only_of_sgd


def plan_and_fit(fit_args, *, optimizer=None):
    """The plan of 22 samples and the real run's record, from the same live objects."""
    recorder = Recorder()
    model = build_model(recorder, {"gradient_accumulation_steps": None, "steps_per_execution": 1})
    if optimizer:
        model.compile(optimizer=optimizer, loss="mse")
    plan = keras_plans.plan(args={**fit_args, "optimizer": model.optimizer}, dataset_size=22)
    model.fit(verbose=0, **fit_args)
    copy = pickle.loads(pickle.dumps(plan))
    assert (copy, copy.assumptions, sc.check(copy)) == (plan, plan.assumptions, sc.check(plan))
    return plan, recorder


DATA = np.ones((22, 1), dtype="float32")


class Batches(keras.utils.PyDataset):
    batch_size = 5

    def __len__(self):
        return 5

    def __getitem__(self, index):
        batch = DATA[5 * index : 5 * index + 5]
        return batch, batch


def torch_loader(drop_last):
    return torch.utils.data.DataLoader(list(zip(DATA, DATA)), batch_size=4, drop_last=drop_last)


@pytest.mark.parametrize("x", [torch_loader(False), torch_loader(True), Batches()])
def test_a_dataset_keeps_its_own_batches(x):
    plan, real = plan_and_fit(
        {"x": x, "batch_size": 2, "epochs": 3, "steps_per_epoch": 4, "shuffle": False}
    )
    assert (plan.end.batches, plan.end.samples) == (real.batches, real.samples)
    assert {"batch_size": None} in [finding.changes for finding in sc.check(plan)]


def test_a_live_optimizer_gives_its_accumulation():
    optimizer = keras.optimizers.SGD(gradient_accumulation_steps=3)
    plan, real = plan_and_fit({"x": DATA, "y": DATA, "batch_size": 2}, optimizer=optimizer)
    assert [event.at for event in plan.events["optimizer/0"]] == [at for _, at, _ in real.events]
    wrapped = {"batch_size": 2, "optimizer": keras.optimizers.LossScaleOptimizer(optimizer)}
    assert keras_plans.plan(args=wrapped, dataset_size=22).end == plan.end


@pytest.mark.parametrize(
    ("name", "save_freq"),
    [("model", "epoch"), ("{epoch:02d}", "epoch"), ("model", 4), ("{epoch}-{batch}", 4)],
)
def test_the_filepath_decides_what_stays_on_disk(tmp_path, name, save_freq):
    path = tmp_path / f"{name}.weights.h5"
    saver = keras.callbacks.ModelCheckpoint(path, save_weights_only=True, save_freq=save_freq)
    fit_args = {"x": DATA, "y": DATA, "batch_size": 4, "epochs": 2, "callbacks": [saver]}
    plan, _ = plan_and_fit(fit_args)
    assert len(sc.on_disk(plan)) == len(list(tmp_path.iterdir()))


def test_a_callback_that_may_stop_the_run_is_an_assumption():
    callbacks = [keras.callbacks.History(), keras.callbacks.EarlyStopping()]
    plan = keras_plans.plan(args={"callbacks": callbacks}, dataset_size=22)
    assert plan.assumptions[-1].endswith("from EarlyStopping")
