"""PlanLR and PlanSampler, driven as a hand-written loop drives them."""

import io

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import stepcalc as sc
from stepcalc.adapters.torch import PlanLR, PlanSampler
from stepcalc.planning.plan import internals
from tests.adapters.strategies import plans

fewer = settings(max_examples=settings().max_examples * 2 // 5)  # each example trains


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def sgd(*rates):
    return torch.optim.SGD(
        [{"params": torch.nn.Parameter(torch.ones(1)), "lr": rate} for rate in rates], lr=1.0
    )


def rates_used(scheduler, steps):
    used = []
    for _ in range(steps):
        used.append([float(group["lr"]) for group in scheduler.optimizer.param_groups])
        scheduler.optimizer.step()
        scheduler.step()
    return used


def simple(lr=None, length="12 updates", replicas=1):
    optimizers = [sc.Optimizer("model", lr=lr or sc.lr.cosine(0.1, warmup="2 updates"))]
    return sc.plan(
        sc.Run(
            data=sc.Data(50),
            batch=sc.Batch(4, replicas=replicas),
            length=length,
            optimizers=optimizers,
        )
    )


@fewer
@given(plans(), st.data())
def test_groups_follow_the_plan_in_proportion_through_a_restart(plan, data):
    for name in internals(plan).lr_schedules:
        rates = plan.lrs(name).tolist()
        cut = data.draw(st.integers(0, len(rates)))
        first, second = (PlanLR(sgd(0.5, 0.125, 0.0), plan, name=name) for _ in range(2))
        used = rates_used(first, cut)
        saved = through_a_file([first.optimizer.state_dict(), first.state_dict()])
        second.optimizer.load_state_dict(saved[0])
        second.load_state_dict(saved[1])
        used += rates_used(second, len(rates) - cut + 2)
        assert used == [[rate, rate / 4, 0.0] for rate in rates + [plan.lr(plan.end, name)] * 2]


@pytest.mark.parametrize(
    "change", [{"length": "30 updates"}, {"batch": sc.Batch(2)}, {"lr": sc.lr.linear(3.0)}]
)
@pytest.mark.parametrize("steps", [0, 5, 12])
def test_a_state_loads_onto_a_plan_resumed_with_changes(change, steps):
    before = PlanLR(sgd(1.0, 2.0), simple())
    rates_used(before, steps)
    rest = sc.resume(simple(), sc.updates(steps), **change).plan
    optimizer = sgd(1.0, 1.0)
    after = PlanLR(optimizer, rest)
    optimizer.load_state_dict(before.optimizer.state_dict())
    after.load_state_dict(through_a_file(before.state_dict()))
    assert rates_used(after, len(rest.lrs())) == [[rate, 2 * rate] for rate in rest.lrs()]


def test_a_state_from_before_the_plan_is_refused():
    scheduler = PlanLR(sgd(1.0), sc.resume(simple(), "5 updates").plan)
    with pytest.raises(sc.ConfigError, match="from step 0, but the plan goes from step 5"):
        scheduler.load_state_dict(PlanLR(sgd(1.0), simple()).state_dict())


def test_rates_are_fetched_as_a_long_run_needs_them():
    plan = simple(sc.lr.cyclic(1.0, period="7 updates"), "1e12 updates")
    assert rates_used(PlanLR(sgd(0.0), plan), 2100) == [
        [rate] for rate in plan.lrs(steps=slice(2100))
    ]


def test_a_tensor_rate_is_set_in_place_and_a_later_group_joins_in():
    rate, optimizer = torch.tensor(0.5), sgd(0.5)
    optimizer.param_groups[0]["lr"] = rate
    scheduler = PlanLR(optimizer, simple())
    optimizer.add_param_group({"params": torch.nn.Parameter(torch.ones(1)), "lr": 1.0})
    scheduler.step()
    assert [rate.item(), optimizer.param_groups[1]["lr"]] == pytest.approx([0.05, 0.1])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_gives_the_same_batches_each_time(workers):
    sampler = PlanSampler(simple(length="2 epochs"), seed=3)
    loader = DataLoader(range(50), batch_sampler=sampler, num_workers=workers)
    batches = list(sampler)
    assert [batch.tolist() for batch in loader] == [batch.tolist() for batch in loader] == batches
    assert len(loader) == len(batches) == 26
    assert {type(index) for batch in batches for index in batch} == {int}


def test_the_order_depends_on_seed_and_epoch_but_not_on_the_replicas():
    def order(replicas, seed):
        ranks = [
            PlanSampler(simple(length="2 epochs", replicas=replicas), rank, seed)
            for rank in range(replicas)
        ]
        return [index for batches in zip(*ranks) for dealt in zip(*batches) for index in dealt]

    found = order(1, 7)
    assert found == order(2, 7) == order(5, 7) != order(1, 8)
    assert found[:50] != found[50:]
    assert sorted(found[:50]) == sorted(found[50:]) == list(range(50))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: PlanSampler(simple(replicas=2)), "the world size is 1"),
        (lambda: PlanSampler(simple(), rank=1), "use a rank below"),
        (lambda: PlanSampler(simple(), rank=-1), "rank must be at least 0"),
        (lambda: PlanSampler(simple(), seed=None), "seed must be an int"),
        (lambda: PlanSampler(sc.resume(simple(), "1 update")), "a Resume's .plan"),
        (lambda: PlanLR(sgd(1.0), simple().run), "not a Plan"),
        (lambda: PlanLR(sgd(1.0), simple(), name="modle"), "did you mean 'model'"),
    ],
)
def test_bad_input_says_what_to_do(build, message):
    with pytest.raises(sc.ConfigError, match=message):
        build()
