"""A small training run on the CPU that records all that happens, for the tests of torch's Loop."""

import copy
import functools
import io
import itertools
import random

import attrs
import numpy as np
import torch
from hypothesis import settings
from hypothesis import strategies as st
from torch import nn
from torch.optim.swa_utils import AveragedModel

import stepcalc as sc
from stepcalc import testing
from stepcalc.adapters.torch import Loop
from stepcalc.model.batching import written_phases

DEFAULT_LR = 0.1  # of an optimizer that has none in the plan

# Each example trains a model.
fewer_examples = settings(max_examples=settings().max_examples * 2 // 5)


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@st.composite
def single_replica_runs(draw):
    run = draw(testing.runs())
    written = run.batch.phases() if isinstance(run.batch, sc.Ramp) else written_phases(run.batch)
    phases = {start: attrs.evolve(batch, replicas=1) for start, batch in written}
    return attrs.evolve(run, batch=phases)


def small_plan(**changes):
    """Two epochs of 11 batches and 4 updates each, with these fields of the Run changed."""
    run = sc.Run(
        data=sc.Data(22),
        batch=sc.Batch(2, accumulation=3),
        length="2 epochs",
        optimizers=[sc.Optimizer("model", lr=sc.lr.cosine(0.1))],
        events={"checkpoint": "2 updates", "log": "1 update"},
    )
    return sc.plan(attrs.evolve(run, **changes))


class Waves:
    """A dataset with a sample at any index, so that it serves as a stream too."""

    def __getitem__(self, index):
        return torch.tensor([index, index * 2.0], dtype=torch.float64).sin()


class WaveStream(torch.utils.data.IterableDataset):
    """The samples of Waves, in order."""

    def __init__(self, size=None):
        self.size = size

    def __iter__(self):
        return map(Waves().__getitem__, itertools.islice(itertools.count(), self.size))


class Training:
    """A linear layer for each optimizer of a plan, and the Loop that trains them.

    Args:
        noise: How much the loss draws from the generators of torch, Python and NumPy.
        shared_loss: Whether all optimizers have the same loss function.
        mean_loss: Whether the loss is a batch's mean, or else one for each sample.
        seed: The seed of those three generators.

    Attributes:
        history: Each event that happened, with the losses at that moment.
        lrs: The learning rate of each step, by optimizer.
    """

    def __init__(self, plan, *, noise=0.0, shared_loss=True, mean_loss=False, seed=0, **options):
        torch.manual_seed(0)
        names = list(plan.end.steps)
        self.model = nn.ModuleDict({name: nn.Linear(2, 1).double() for name in names})
        self.optimizers = {
            name: torch.optim.SGD(layer.parameters(), lr=DEFAULT_LR, momentum=0.5)
            for name, layer in self.model.items()
        }
        self.averaged = AveragedModel(self.model) if "swa_average" in plan.events else None
        self.noise = noise
        self.mean_loss = mean_loss
        self.history = []
        self.lrs = {name: [] for name in names}

        loss = self.loss
        if not shared_loss:
            loss = {name: functools.partial(self.loss, optimizer=name) for name in names}
        options = {"before_step": self._record_lr, "averaged": self.averaged, **options}
        self.loop = Loop(plan, self.model, self.optimizers, loss, **options)

        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)

    def loss(self, x, optimizer=""):
        if self.noise:
            shift = self.noise * (random.random() + np.random.normal())
            x = nn.functional.dropout(x, self.noise) + shift
        prediction = sum(layer(x)[:, 0] for layer in self.model.values())
        target = len(optimizer)  # so that optimizers can have different losses
        losses = (prediction - target).tanh() ** 2
        return losses.mean() if self.mean_loss else losses

    def _record_lr(self, name):
        self.lrs[name].append(self.optimizers[name].param_groups[0]["lr"])

    def run(self, on_event=None, loader=None):
        def record(event):
            losses = {name: loss.item() for name, loss in self.loop.losses.items()}
            self.history.append((event, losses))
            assert self.loop.position.batches == event.at
            if on_event:
                on_event(event)

        if loader is None:
            loader = self.loop.loader(Waves())
        self.loop.run(loader, dict.fromkeys(self.loop.plan.events, record))
        return self

    def run_saving_at(self, checkpoint):
        """Run to the end, and return the state that was saved at one event on the way."""
        states = []

        def save(event):
            if event == checkpoint:
                states.append(self.save())

        self.run(save)
        (state,) = states
        return state

    @property
    def events(self):
        return [event for event, _ in self.history]

    @property
    def _models(self):
        return [self.model] if self.averaged is None else [self.model, self.averaged]

    @property
    def weights(self):
        return [weight.tolist() for model in self._models for weight in model.parameters()]

    def save(self):
        parts = [*self._models, *self.optimizers.values()]
        state = {"loop": self.loop.state_dict(), "parts": [part.state_dict() for part in parts]}
        return through_a_file(state)

    def load(self, state, **changes):
        self.loop.load_state_dict(state["loop"], **changes)
        parts = [*self._models, *self.optimizers.values()]
        # An optimizer keeps the tensors that it loads, and would change them as it trains.
        for part, part_state in zip(parts, copy.deepcopy(state["parts"])):
            part.load_state_dict(part_state)
        return self
