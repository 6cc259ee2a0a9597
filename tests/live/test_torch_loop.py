"""The loop really trains on the CPU: as the plan says, and as one large batch per update would."""

import contextlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.optim.swa_utils import AveragedModel, update_bn
from torch.utils.data import DataLoader

import stepcalc as sc
from stepcalc.adapters.torch import Loop, PlanSampler
from stepcalc.frameworks import accelerate
from stepcalc.planning.plan import internals
from tests.live.torch_training import (
    DEFAULT_LR,
    Training,
    Waves,
    fewer_examples,
    single_replica_runs,
    small_plan,
)

TWO_OPTIMIZERS = small_plan(optimizers=[sc.Optimizer("a"), sc.Optimizer("b")])
WITH_SWA = small_plan(optimizers=[sc.Optimizer("model", lr=1, swa=sc.SWA("1 epoch", 0.1))])


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=1.0)


@fewer_examples
@given(single_replica_runs(), st.booleans(), st.data())
def test_what_happens_is_the_timeline_at_the_planned_learning_rates(run, shared_loss, data):
    plan = sc.plan(run)
    if data.draw(st.booleans()):
        tick = data.draw(st.integers(0, plan.end.batches))
        plan = sc.resume(plan, sc.batches(tick)).plan
    training = Training(plan, shared_loss=shared_loss).run()
    assert training.events == list(plan.timeline())
    assert training.loop.position == plan.end
    for name, lrs in training.lrs.items():
        if name in internals(plan).lr_schedules:
            assert lrs == plan.lrs(name).tolist()
        else:
            steps = plan.end.steps[name] - plan.start.steps[name]
            assert lrs == [DEFAULT_LR] * steps


def without_padding(plan, batches):
    """The batches without the samples that an epoch reads a second time."""
    seen = set()
    real_batches = []
    for tick, batch in enumerate(batches):
        epoch = plan.at(sc.batches(tick)).epoch
        real_batches.append([])
        for index in batch:
            if (epoch, index) not in seen:
                seen.add((epoch, index))
                real_batches[-1].append(index)
    return real_batches


def train_on_large_batches(training, plan, batches, lrs):
    """Take each step on its whole window at once, without the Loop. Return the weights for SWA."""
    optimizer_by_event = {f"optimizer/{name}": name for name in training.optimizers}
    snapshots = []
    for event in plan.timeline():
        if event.name == "swa_average":
            snapshots.append(nn.utils.parameters_to_vector(training.model.parameters()))
        if event.name not in optimizer_by_event:
            continue
        previous_update = plan.at(sc.updates(plan.at(event).updates - 1))
        window = batches[previous_update.batches : event.at]
        large_batch = torch.stack([Waves()[index] for batch in window for index in batch])

        name = optimizer_by_event[event.name]
        optimizer = training.optimizers[name]
        optimizer.param_groups[0]["lr"] = lrs[name][event.index]
        optimizer.zero_grad()
        training.loss(large_batch, name).mean().backward()
        optimizer.step()
    return snapshots


@fewer_examples
@given(single_replica_runs(), st.booleans())
def test_accumulated_updates_match_one_large_batch_each(run, mean_loss):
    plan = sc.plan(run)
    training = Training(plan, shared_loss=False, mean_loss=mean_loss).run()

    batches = list(PlanSampler(plan))
    if not mean_loss:
        batches = without_padding(plan, batches)
    naive = Training(plan)
    snapshots = train_on_large_batches(naive, plan, batches, training.lrs)
    torch.testing.assert_close(list(training.model.parameters()), list(naive.model.parameters()))
    if snapshots:
        average = nn.utils.parameters_to_vector(training.averaged.parameters())
        torch.testing.assert_close(average, torch.stack(snapshots).mean(0))


def test_events_that_only_sound_built_in_are_ordinary():
    names = ["my_scheduler_probe", "swap", "optimizer", "swa_average_2"]
    plan = small_plan(events=dict.fromkeys(names, "3 updates"))
    training = Training(plan).run()
    assert training.events == list(plan.timeline())
    assert training.weights == Training(small_plan()).run().weights


def test_a_loader_without_a_generator_does_not_move_the_random_state():
    plan = small_plan()
    loader = DataLoader(Waves(), batch_sampler=PlanSampler(plan))
    weights = Training(plan, noise=0.3).run(loader=loader).weights
    assert weights == Training(plan, noise=0.3).run().weights


def test_a_plain_loader_of_the_plans_size_and_a_column_of_losses_are_accepted():
    class ColumnOfLosses(Training):
        def loss(self, x):
            return super().loss(x)[:, None]

    plan = small_plan(length="1 epoch")
    dataset = [Waves()[index] for index in range(22)]
    usual = Training(plan)
    usual.run(loader=usual.loop.loader(dataset, shuffle=False))
    unusual = ColumnOfLosses(plan).run(loader=DataLoader(dataset, batch_size=2))
    assert unusual.weights == usual.weights


def test_a_handler_leaves_each_module_in_its_mode():
    training = Training(TWO_OPTIMIZERS)
    training.model["b"].eval()
    training.run(lambda event: training.model.eval())
    assert [module.training for module in training.model.modules()] == [True, True, False]


@pytest.mark.parametrize("adapter", [PlanSampler, Training])
def test_a_frameworks_plan_is_refused(adapter):
    with pytest.raises(sc.NotModelled, match="use the plan of a Run"):
        adapter(accelerate.plan(dataset_size=8))


def test_replicas_sync_once_an_update_and_a_shared_loss_is_taken_once():
    class FakeDataParallel(nn.Linear):
        is_syncing = True

        @contextlib.contextmanager
        def no_sync(self):
            self.is_syncing = False
            yield
            self.is_syncing = True

    layer = FakeDataParallel(2, 1).double()
    synced = []
    layer.weight.register_hook(lambda gradient: synced.append(layer.is_syncing))
    optimizers = {
        "weight": torch.optim.SGD([layer.weight], lr=0.1),
        "bias": torch.optim.SGD([layer.bias], lr=0.1),
    }
    plan = small_plan(
        data=sc.Data(10),
        length="1 epoch",
        optimizers=[sc.Optimizer("weight"), sc.Optimizer("bias")],
    )
    loop = Loop(plan, nn.Sequential(layer), optimizers, loss=lambda x: layer(x).mean())
    loop.run(loop.loader(Waves()))
    assert synced == [False, False, True, False, True]


@pytest.mark.skipif(
    not hasattr(torch.amp, "GradScaler"), reason="this torch scales gradients only on a GPU"
)
def test_an_update_that_the_scaler_skips_moves_no_event_or_learning_rate():
    plan = small_plan()
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024.0)
    norms = []
    weights = []

    def loss(x):
        overflow = float("inf") if loop.part.at == 2 else 1.0
        return model(x)[:, 0] * overflow

    def clip(name):
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.5).item())

    def log(event):
        weights.append(model.weight.item())

    loop = Loop(plan, model, sgd(model), loss, before_step=clip, scaler=scaler)
    loop.run(loop.loader(torch.ones(22, 1)), {"log": log})
    assert norms == pytest.approx([float("inf")] + [1.0] * 7)
    clipped_steps = -0.5 * plan.lrs()[1:]
    assert weights == pytest.approx([0.0, *np.cumsum(clipped_steps)], rel=1e-5)
    assert scaler.get_scale() == 512.0


def test_swa_ends_with_the_users_batch_norm_pass():
    swa = sc.SWA("1 epoch", 0.01, batch_norm=True)
    plan = small_plan(optimizers=[sc.Optimizer("model", lr=0.1, swa=swa)])
    dataset = torch.arange(22.0)[:, None]
    model = nn.BatchNorm1d(1)
    averaged = AveragedModel(model)
    loop = Loop(plan, model, sgd(model), loss=lambda x: model(x)[:, 0], averaged=averaged)
    with pytest.raises(sc.ConfigError, match="update_bn"):
        loop.run(loop.loader(dataset))

    handlers = {"swa_batch_norm": lambda event: update_bn([dataset], averaged)}
    loop.run(loop.loader(dataset), handlers)
    assert averaged.n_averaged == 1
    assert averaged.module.running_mean == dataset.mean()


def raises(message):
    return pytest.raises(sc.ConfigError, match=message)


def test_mistakes_in_building_a_loop_are_clear_errors():
    with raises("map each of those names"):
        Loop(TWO_OPTIMIZERS, nn.Identity(), optimizers=None, loss=print)
    with raises("give one for each"):
        Loop(TWO_OPTIMIZERS, nn.Identity(), optimizers={"a": None}, loss=print)
    with raises("if the plan has SWA"):
        Training(WITH_SWA, averaged=None)
    with raises("not the model's"):
        Training(WITH_SWA, averaged=AveragedModel(nn.Linear(3, 1)))


def test_mistakes_in_a_loader_are_clear_errors():
    loop = Training(small_plan()).loop
    with raises("the dataset has 23 samples"):
        loop.loader(range(23))
    with raises("set the size in the run's Batch"):
        loop.loader(Waves(), batch_size=2)
    with raises("it has batch_size=4"):
        loop.run(DataLoader(range(22), batch_size=4))
    with raises("another plan, start or rank"):
        loop.run(Training(TWO_OPTIMIZERS).loop.loader(Waves()))
    with raises("ran out after batch 4 of 22"):
        loop.run(torch.ones(4, 2, 2).double())


def test_mistakes_in_starting_a_run_are_clear_errors():
    with raises("did you mean 'log'"):
        Training(small_plan()).loop.run([], {"logs": print})
    with raises("the world size is 1"):
        Training(small_plan(batch=sc.Batch(1, replicas=2))).run(loader=[])

    between_two_steps = sc.resume(TWO_OPTIMIZERS, TWO_OPTIMIZERS.events["optimizer/a"][0])
    with raises("resume after that step"):
        Training(between_two_steps.plan).run()


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda x: x.expand(2, 2), r"shape \(2, 2\) for batch 1"),
        (lambda x: None, "returned None"),
    ],
)
def test_a_loss_of_the_wrong_shape_is_a_clear_error(loss, message):
    model = nn.Linear(1, 1)
    loop = Loop(small_plan(), model, sgd(model), loss)
    with raises(message):
        loop.run([torch.ones(2, 1)])
