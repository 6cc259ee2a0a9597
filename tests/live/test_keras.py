"""Predictions against real runs of Keras's fit, on its torch backend."""

import inspect
import os

import numpy as np
import pytest
from hypothesis import example, given, settings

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


def test_every_argument_of_fit_is_modelled_ignored_or_refused():
    spec = keras_plans._SPEC
    known = {"self", *spec.options, *spec.ignored, *spec.unsupported}
    assert set(inspect.signature(keras.Model.fit).parameters) <= known
