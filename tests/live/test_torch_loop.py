"""The loop really trains on the CPU: as the plan says, as large batches would, and the same after a restart."""

import contextlib
import copy
import random

import attrs
import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.optim.swa_utils import AveragedModel, update_bn
from torch.utils.data import DataLoader

import stepcalc as sc
from stepcalc import testing
from stepcalc.adapters.torch import Loop, PlanSampler
from stepcalc.frameworks import accelerate
from stepcalc.model.data import batch_phases
from stepcalc.planning.plan import internals
from tests.live.test_torch_parts import fewer, through_a_file


class Waves:
    """A dataset with a sample at any index, so that it serves as a stream too."""

    def __getitem__(self, index):
        return torch.tensor([index, index * 2.0], dtype=torch.float64).sin()


@st.composite
def runs(draw):
    """Runs of every kind, on one replica."""
    run = draw(testing.runs())
    return attrs.evolve(
        run,
        batch={start: attrs.evolve(each, replicas=1) for start, each in batch_phases(run.batch)},
    )


class Training:
    """A small model for each optimizer of a plan, trained by a Loop that notes all that happens."""

    def __init__(self, plan, *, noise=0.0, shared=True, mean=False, seed=0, **options):
        torch.manual_seed(0)
        self.model = nn.ModuleDict({name: nn.Linear(2, 1).double() for name in plan.end.steps})
        self.optimizers = {
            name: torch.optim.SGD(part.parameters(), lr=0.1, momentum=0.5)
            for name, part in self.model.items()
        }
        self.averaged = AveragedModel(self.model) if "swa_average" in plan.events else None
        self.noise, self.mean = noise, mean
        self.history, self.rates = [], {name: [] for name in self.model}
        loss = (
            self.loss
            if shared
            else {name: lambda x, name=name: self.loss(x, name) for name in self.model}
        )
        options = {"before_step": self.note_rate, "averaged": self.averaged, **options}
        self.loop = Loop(plan, self.model, self.optimizers, loss, **options)
        for set_seed in (torch.manual_seed, random.seed, np.random.seed):
            set_seed(seed)

    def loss(self, x, name=""):
        if self.noise:
            x = nn.functional.dropout(x, self.noise) + self.noise * (
                random.random() + np.random.normal()
            )
        losses = (sum(part(x)[:, 0] for part in self.model.values()) - len(name)).tanh() ** 2
        return losses.mean() if self.mean else losses

    def note_rate(self, name):
        self.rates[name].append(self.optimizers[name].param_groups[0]["lr"])

    def run(self, then=lambda event: None, loader=None):
        def note(event):
            self.history.append(
                (event, {name: loss.item() for name, loss in self.loop.losses.items()})
            )
            assert self.loop.position.batches == event.at
            then(event)

        self.loop.run(
            loader or self.loop.loader(Waves()), dict.fromkeys(self.loop.plan.events, note)
        )
        return self

    @property
    def events(self):
        return [event for event, _ in self.history]

    @property
    def parts(self):
        return [self.model, *self.optimizers.values(), *filter(None, [self.averaged])]

    @property
    def weights(self):
        return [
            each.tolist()
            for module in filter(None, [self.model, self.averaged])
            for each in module.parameters()
        ]

    def save(self):
        return through_a_file([each.state_dict() for each in (self.loop, *self.parts)])

    def load(self, saved, **changes):
        self.loop.load_state_dict(saved[0], **changes)
        for part, state in zip(self.parts, copy.deepcopy(saved[1:])):
            part.load_state_dict(state)
        return self


def simple(**fields):
    usual = {
        "data": sc.Data(22),
        "batch": sc.Batch(2, accumulation=3),
        "length": "2 epochs",
        "optimizers": [sc.Optimizer("model", lr=sc.lr.cosine(0.1))],
        "events": {"checkpoint": "2 updates", "log": "1 update"},
    }
    return sc.plan(sc.Run(**{**usual, **fields}))


def saved_at(training, wanted):
    states = []
    training.run(lambda event: states.append(training.save()) if event == wanted else None)
    return states[0]


@fewer
@given(runs(), st.booleans(), st.data())
def test_what_happens_is_the_timeline_at_the_planned_rates(run, shared, data):
    plan = sc.plan(run)
    if data.draw(st.booleans()):
        plan = sc.resume(plan, sc.batches(data.draw(st.integers(0, plan.end.batches)))).plan
    training = Training(plan, shared=shared).run()
    assert training.events == list(plan.timeline())
    assert training.loop.position == plan.end
    for name, used in training.rates.items():
        steps = plan.end.steps[name] - plan.start.steps[name]
        assert used == (
            plan.lrs(name).tolist() if name in internals(plan).lr_schedules else [0.1] * steps
        )


@fewer
@given(runs(), st.booleans())
def test_accumulated_updates_match_one_large_batch_each(run, mean):
    plan = sc.plan(run)
    training, naive = (Training(plan, shared=False, mean=mean) for _ in range(2))
    training.run()
    batches, seen = [], set()
    for tick, batch in enumerate(PlanSampler(plan)):  # padding is what an epoch reads a second time
        keys = [(plan.at(sc.batches(tick)).epoch, index) for index in batch]
        batches.append([key[1] for key in keys if mean or not (key in seen or seen.add(key))])
    snapshots = []
    for event in plan.timeline():
        kind, _, name = event.name.partition("/")
        if kind == "optimizer":
            opened = plan.at(sc.updates(plan.at(event).updates - 1)).batches
            optimizer = naive.optimizers[name]
            optimizer.param_groups[0]["lr"] = training.rates[name].pop(0)
            optimizer.zero_grad()
            large = torch.stack(
                [Waves()[index] for batch in batches[opened : event.at] for index in batch]
            )
            naive.loss(large, name).mean().backward()
            optimizer.step()
        elif kind == "swa_average":
            snapshots.append(nn.utils.parameters_to_vector(naive.model.parameters()))
    torch.testing.assert_close(list(training.model.parameters()), list(naive.model.parameters()))
    if snapshots:
        average = nn.utils.parameters_to_vector(training.averaged.parameters())
        torch.testing.assert_close(average, torch.stack(snapshots).mean(0))


@fewer
@given(runs(), st.data())
def test_a_restart_from_any_event_between_updates_changes_nothing(run, data):
    plan = sc.plan(run)
    events = list(plan.timeline())
    last_steps = {
        event.at: i for i, event in enumerate(events) if event.name.startswith("optimizer/")
    }
    updates = {plan.at(sc.updates(n)).batches for n in range(plan.end.updates + 1)}
    between = [
        i
        for i, event in enumerate(events)
        if event.at in updates and i >= last_steps.get(event.at, 0)
    ]
    assume(between)
    cut = data.draw(st.sampled_from(between))
    whole = Training(plan, noise=0.3)
    saved = saved_at(whole, events[cut])
    again = Training(plan, seed=1).load(saved).save()  # saving straight after loading loses nothing
    rest = Training(plan, noise=0.3, seed=2).load(again).run()
    assert rest.history == whole.history[cut + 1 :]
    assert rest.weights == whole.weights


def test_a_stopped_loop_goes_on_or_is_saved():
    plan = simple()
    whole, paused = Training(plan, noise=0.3).run(), Training(plan, noise=0.3)
    before = paused.save()
    paused.run(lambda event: event.name == "checkpoint" and paused.loop.stop())
    assert paused.events[-1] == plan.events["log"][1]
    saved = paused.save()
    assert paused.run().history == whole.history
    for state in (before, saved):
        assert Training(plan, noise=0.3, seed=1).load(state).run().weights == whole.weights


def test_a_loader_without_a_generator_does_not_move_the_random_state():
    plain = Training(simple(), noise=0.3).run(
        loader=DataLoader(Waves(), batch_sampler=PlanSampler(simple()))
    )
    assert plain.weights == Training(simple(), noise=0.3).run().weights


EXTENDED = {"length": "3 epochs", "events": {"checkpoint": "3 updates", "validation": sc.times(2)}}


@pytest.mark.parametrize(
    "change", [{"length": "3 epochs"}, {"batch": sc.Batch(5)}, {"lr": sc.lr.linear(0.5)}, EXTENDED]
)
def test_changes_apply_on_loading_and_outlast_the_next_restart(change):
    plan = simple()
    rest = sc.resume(plan, plan.events["checkpoint"][0], **change).plan
    saved = saved_at(Training(plan), plan.events["checkpoint"][0])
    changed = Training(plan).load(saved, **change)
    later = saved_at(changed, rest.events["checkpoint"][0])
    assert changed.events == list(rest.timeline())
    assert changed.rates["model"] == rest.lrs().tolist()
    for plan_in_script, state in ((rest, saved), (rest, later), (plan, later)):
        assert Training(plan_in_script).load(state).run().weights == changed.weights


@pytest.mark.parametrize("edited", [False, True])
def test_a_finished_run_is_extended_with_new_events_and_restarts(edited):
    plan = simple(events={"checkpoint": sc.times(2)})
    changes = {"length": "4 epochs", "events": {"checkpoint": "3 updates", "log": "5 updates"}}
    script = simple(**changes) if edited else plan
    longer = Training(script).load(
        saved_at(Training(plan), plan.events["checkpoint"][-1]), **changes
    )
    later = saved_at(longer, longer.loop.plan.events["checkpoint"][0])
    own = [(event.name, event.step) for event in longer.events if event.name in changes["events"]]
    assert own == [
        ("checkpoint", 9),
        ("log", 10),
        ("checkpoint", 12),
        ("checkpoint", 15),
        ("log", 15),
    ]
    for again in (Training(script).load(later, **changes), Training(plan).load(later)):
        assert again.run().weights == longer.weights
        assert again.events == longer.events[-len(again.events) :]


@pytest.mark.parametrize("order", [{"seed": 7}, {"shuffle": False}])
def test_a_restart_keeps_the_order_of_the_samples(order):
    first = Training(simple())
    first.run(lambda event: first.loop.stop(), first.loop.loader(Waves(), **order))
    saved = Training(simple()).load(first.save()).save()
    again = Training(simple()).load(saved)
    with pytest.raises(
        sc.ConfigError, match=r"it has seed=0.*loader\(dataset, (seed=7|shuffle=False)\)"
    ):
        again.run()
    for each in (first, again):
        each.run(loader=each.loop.loader(Waves(), **order))
    assert again.weights == first.weights
    assert (
        Training(simple()).load([{**saved[0], "order": None}, *saved[1:]]).run().weights
        != first.weights
    )


def test_a_plain_loader_of_the_plans_size_and_a_column_of_losses_are_accepted():
    class Column(Training):
        def loss(self, x):
            return super().loss(x)[:, None]

    plan, data = simple(length="1 epoch"), [Waves()[index] for index in range(22)]
    usual = Training(plan)
    usual.run(loader=usual.loop.loader(data, shuffle=False))
    assert Column(plan).run(loader=DataLoader(data, batch_size=2)).weights == usual.weights


def test_a_handler_leaves_each_module_in_its_mode():
    training = Training(TWO)
    training.model["b"].eval()
    training.run(lambda event: training.model.eval())
    assert [module.training for module in training.model.modules()] == [True, True, False]


def test_a_frameworks_plan_is_declined():
    plan = accelerate.plan(dataset_size=8)
    for use in (PlanSampler, Training):
        with pytest.raises(sc.NotModelled, match="use the plan of a Run"):
            use(plan)


def test_loading_never_undoes_an_edit_in_silence():
    saved = saved_at(Training(simple()), simple().events["checkpoint"][1])
    with pytest.raises(sc.ConfigError, match="pass a new length as length="):
        Training(simple(length="3 epochs")).load(saved)
    with pytest.raises(sc.ConfigError, match="from a run with optimizers="):
        Training(simple(optimizers=[sc.Optimizer("model", lr=0.5, repeats=2)])).load(saved, lr=0.5)
    with pytest.raises(sc.ConfigError, match="has changes="):
        Training(sc.resume(simple(), "1 update", lr=0.5).plan).load(saved)
    assert (
        Training(simple(length="3 epochs")).load(saved, length="3 epochs").loop.plan.end.epoch == 3
    )


def test_a_plan_of_device_calls_keeps_its_moved_events_through_a_restart():
    events = {"checkpoint": "3 updates", "log": "5 updates"}
    plan = sc.device_calls(simple(length="16 updates", events=events), tolerance="1 update").plan
    saved = saved_at(Training(plan), plan.events["checkpoint"][0])
    assert Training(plan).load(saved).run().events == list(
        plan.timeline(plan.events["checkpoint"][0])
    )


def test_replicas_sync_once_an_update_and_a_shared_loss_is_taken_once():
    class Replicated(nn.Linear):
        syncing = True

        @contextlib.contextmanager
        def no_sync(self):
            self.syncing = False
            yield
            self.syncing = True

    layer, synced = Replicated(2, 1).double(), []
    layer.weight.register_hook(lambda _: synced.append(layer.syncing))
    optimizers = {name: torch.optim.SGD([each], lr=0.1) for name, each in layer.named_parameters()}
    plan = simple(
        data=sc.Data(10), length="1 epoch", optimizers=[sc.Optimizer(name) for name in optimizers]
    )
    loop = Loop(plan, nn.Sequential(layer), optimizers, lambda x: layer(x).mean())
    loop.run(loop.loader(Waves()))
    assert synced == [False, False, True, False, True]


@pytest.mark.skipif(
    not hasattr(torch.amp, "GradScaler"), reason="this torch scales gradients only on a GPU"
)
def test_an_update_that_the_scaler_skips_moves_no_event_or_rate():
    plan, norms, weights = simple(), [], []
    model, scaler = nn.Linear(1, 1, bias=False), torch.amp.GradScaler("cpu", init_scale=1024.0)
    nn.init.zeros_(model.weight)

    def loss(x):
        return model(x)[:, 0] * (float("inf") if loop.part.at == 2 else 1.0)

    def clip(name):
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.5).item())

    loop = Loop(
        plan,
        model,
        torch.optim.SGD(model.parameters(), lr=1.0),
        loss,
        before_step=clip,
        scaler=scaler,
    )
    loop.run(
        loop.loader(torch.ones(22, 1)), {"log": lambda event: weights.append(model.weight.item())}
    )
    assert norms == pytest.approx([float("inf")] + [1.0] * 7)
    assert weights == pytest.approx([0.0, *np.cumsum(-0.5 * plan.lrs()[1:])], rel=1e-5)
    assert scaler.get_scale() == 512.0


def test_swa_ends_with_the_users_batch_norm_pass():
    swa = sc.SWA("1 epoch", 0.01, batch_norm=True)
    plan, data = (
        simple(optimizers=[sc.Optimizer("model", lr=0.1, swa=swa)]),
        torch.arange(22.0)[:, None],
    )
    model = nn.BatchNorm1d(1)
    averaged = AveragedModel(model)
    loop = Loop(
        plan,
        model,
        torch.optim.SGD(model.parameters(), lr=1),
        lambda x: model(x)[:, 0],
        averaged=averaged,
    )
    with pytest.raises(sc.ConfigError, match="update_bn"):
        loop.run(loop.loader(data))
    loop.run(loop.loader(data), {"swa_batch_norm": lambda event: update_bn([data], averaged)})
    assert (averaged.n_averaged, averaged.module.running_mean) == (1, 10.5)


def save_at(name, plan):
    training = Training(plan)
    training.run(lambda event: event.name == name and training.save())


def with_loss(loss):
    model = nn.Linear(1, 1)
    Loop(simple(), model, torch.optim.SGD(model.parameters(), lr=1), loss).run([torch.ones(2, 1)])


TWO = simple(optimizers=[sc.Optimizer("a"), sc.Optimizer("b")])
AVERAGED = simple(optimizers=[sc.Optimizer("model", lr=1, swa=sc.SWA("1 epoch", 0.1))])
MISTAKES = {
    "ran out after batch 4 of 22": lambda: Training(simple()).run(
        loader=[torch.ones(2, 2).double()] * 4
    ),
    "the world size is 1": lambda: Training(simple(batch=sc.Batch(1, replicas=2))).run(loader=[0]),
    "another plan, start or rank": lambda: Training(simple()).run(
        loader=Training(TWO).loop.loader(Waves())
    ),
    "the dataset has 23 samples": lambda: Training(simple()).loop.loader(range(23)),
    "did you mean 'log'": lambda: Training(simple()).loop.run([], {"logs": print}),
    "at batch 2 an update is under way": lambda: save_at(
        "save", simple(events={"save": "2 batches"})
    ),
    "at batch 3 an update is under way": lambda: save_at("optimizer/a", TWO),
    "events are due before the first batch": lambda: Training(
        simple(events={"log": sc.at("0%")})
    ).save(),
    "resume after that step": lambda: Training(
        sc.resume(TWO, TWO.events["optimizer/a"][0]).plan
    ).run(),
    "map each of those names": lambda: Loop(TWO, nn.Identity(), None, print),
    "give one for each": lambda: Loop(TWO, nn.Identity(), {"a": None}, print),
    "if the plan has SWA": lambda: Training(AVERAGED, averaged=None),
    "not the model's": lambda: Training(AVERAGED, averaged=AveragedModel(nn.Linear(3, 1))),
    r"shape \(2, 2\) for batch 1": lambda: with_loss(lambda x: x.expand(2, 2)),
    "set the size in the run's Batch": lambda: Training(simple()).loop.loader(
        Waves(), batch_size=2
    ),
    "it has batch_size=4": lambda: Training(simple(), mean=True).run(
        loader=DataLoader(range(22), batch_size=4)
    ),
    "returned None": lambda: with_loss(lambda x: None),
    "what Loop.state_dict returned": lambda: Training(simple()).loop.load_state_dict({"model": {}}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_a_clear_error(message):
    with pytest.raises(sc.ConfigError, match=message):
        MISTAKES[message]()
