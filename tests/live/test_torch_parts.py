"""PlanLR and PlanSampler, driven as a hand-written loop drives them."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader

import stepcalc as sc
from stepcalc.adapters.torch import PlanLR, PlanSampler
from stepcalc.planning.plan import internals
from tests.adapters.strategies import plans
from tests.helpers.builders import simple_plan
from tests.live.torch_training import fewer_examples, through_a_file

COSINE = sc.lr.cosine(0.1, warmup="2 updates")


def small_plan(*, lr=COSINE, length="12 updates", replicas=1):
    return simple_plan(50, sc.Batch(4, replicas=replicas), length, lr=lr)


def parameter_group(lr):
    return {"params": torch.nn.Parameter(torch.ones(1)), "lr": lr}


def sgd(*lrs):
    """An optimizer with a parameter group for each learning rate."""
    return torch.optim.SGD([parameter_group(lr) for lr in lrs], lr=1.0)


def take_steps(scheduler, steps):
    """Return the groups' learning rates at each step."""
    optimizer = scheduler.optimizer
    lrs = []
    for _ in range(steps):
        lrs.append([float(group["lr"]) for group in optimizer.param_groups])
        optimizer.step()
        scheduler.step()
    return lrs


def copy_state(source, target):
    """Save one scheduler with its optimizer, and load both into another."""
    target.optimizer.load_state_dict(through_a_file(source.optimizer.state_dict()))
    target.load_state_dict(through_a_file(source.state_dict()))


@fewer_examples
@given(plans(), st.data())
def test_groups_follow_the_plan_in_proportion_through_a_restart(plan, data):
    for name in internals(plan).lr_schedules:
        planned = plan.lrs(name).tolist()
        restart = data.draw(st.integers(0, len(planned)))
        final_lr = plan.lr(plan.end, name)
        planned += [final_lr, final_lr]  # steps past the end keep the last learning rate

        before = PlanLR(sgd(0.5, 0.125, 0.0), plan, name=name)
        after = PlanLR(sgd(0.5, 0.125, 0.0), plan, name=name)
        used = take_steps(before, restart)
        copy_state(before, after)
        used += take_steps(after, len(planned) - restart)
        assert used == [[lr, lr / 4, 0.0] for lr in planned]


@pytest.mark.parametrize(
    "changes", [{"length": "30 updates"}, {"batch": sc.Batch(2)}, {"lr": sc.lr.linear(3.0)}]
)
@pytest.mark.parametrize("steps", [0, 5, 12])
def test_a_state_loads_onto_a_plan_resumed_with_changes(changes, steps):
    plan = small_plan()
    before = PlanLR(sgd(1.0, 2.0), plan)
    take_steps(before, steps)

    rest = sc.resume(plan, sc.updates(steps), **changes).plan
    after = PlanLR(sgd(1.0, 1.0), rest)
    copy_state(before, after)
    assert take_steps(after, len(rest.lrs())) == [[lr, 2 * lr] for lr in rest.lrs()]


def test_a_state_from_before_the_plan_is_refused():
    plan = small_plan()
    state = PlanLR(sgd(1.0), plan).state_dict()
    scheduler = PlanLR(sgd(1.0), sc.resume(plan, "5 updates").plan)
    with pytest.raises(sc.ConfigError, match="from step 0, but the plan goes from step 5"):
        scheduler.load_state_dict(state)


def test_learning_rates_are_fetched_as_a_long_run_needs_them():
    plan = small_plan(lr=sc.lr.cyclic(1.0, period="7 updates"), length="1e12 updates")
    used = take_steps(PlanLR(sgd(0.0), plan), 2100)
    assert used == [[lr] for lr in plan.lrs(steps=slice(2100))]


def test_a_tensor_learning_rate_is_set_in_place_and_a_later_group_joins_in():
    lr = torch.tensor(0.5)
    optimizer = sgd(0.5)
    optimizer.param_groups[0]["lr"] = lr
    scheduler = PlanLR(optimizer, small_plan())
    optimizer.add_param_group(parameter_group(1.0))
    scheduler.step()
    assert lr.item() == pytest.approx(0.05)
    assert optimizer.param_groups[1]["lr"] == pytest.approx(0.1)


@pytest.mark.parametrize("first_lr", [0.5, 0.0])
@pytest.mark.parametrize("steps_before_restart", [0, 2])
def test_an_added_group_keeps_its_ratio_through_a_restart(first_lr, steps_before_restart):
    plan = small_plan()
    before = PlanLR(sgd(first_lr), plan)
    take_steps(before, 5)
    before.optimizer.add_param_group(parameter_group(before.get_last_lr()[0] / 4))
    used = take_steps(before, steps_before_restart)

    after = PlanLR(sgd(1.0, 1.0), plan)
    copy_state(before, after)
    used += take_steps(after, 7 - steps_before_restart)
    assert used == [[lr, lr / 4] for lr in plan.lrs()[5:]]


def test_a_group_copied_from_another_keeps_its_own_ratio():
    scheduler = PlanLR(sgd(1.0), small_plan())
    take_steps(scheduler, 5)
    (first,) = scheduler.optimizer.param_groups
    scheduler.optimizer.add_param_group({**first, **parameter_group(first["lr"] / 4)})
    assert take_steps(scheduler, 7) == [[lr, lr / 4] for lr in small_plan().lrs()[5:]]


def test_a_group_added_at_zero_while_the_plan_is_at_zero_is_a_warning():
    scheduler = PlanLR(sgd(1.0), small_plan())
    scheduler.optimizer.add_param_group(parameter_group(0.0))
    with pytest.warns(UserWarning, match="initial_lr"):
        take_steps(scheduler, 1)


PARTS = {
    "plan": lambda optimizer: PlanLR(optimizer, small_plan()),
    "resumed": lambda optimizer: PlanLR(optimizer, sc.resume(small_plan(), "3 updates").plan),
    "linear": lambda optimizer: lr_scheduler.LinearLR(optimizer, 0.5, 1, 4),
    "exponential": lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.5),
}


def combined_scheduler(kind, names):
    optimizer = sgd(1.0, 0.5)
    parts = [PARTS[name](optimizer) for name in names]
    if kind == "chained":
        return lr_scheduler.ChainedScheduler(parts)
    if kind == "nested":
        inner = lr_scheduler.SequentialLR(optimizer, parts[:2], [2])
        return lr_scheduler.ChainedScheduler([inner, parts[2]])
    return lr_scheduler.SequentialLR(optimizer, parts, [2, 5])


@pytest.mark.parametrize("kind", ["sequential", "chained", "nested"])
def test_it_reloads_as_any_part_of_another_scheduler(kind):
    for names in itertools.permutations(PARTS, 3):
        unbroken = take_steps(combined_scheduler(kind, names), 8)
        for restart in (0, 1, 2, 6):
            before = combined_scheduler(kind, names)
            after = combined_scheduler(kind, names)
            used = take_steps(before, restart)
            copy_state(before, after)
            assert used + take_steps(after, 8 - restart) == unbroken, (names, restart)


@pytest.mark.parametrize(("name", "first_step"), [("plan", 0), ("resumed", 3)])
def test_as_a_later_part_it_begins_at_its_plans_start(name, first_step):
    used = take_steps(combined_scheduler("sequential", ["linear", "exponential", name]), 9)
    assert [lr for lr, _ in used[5:]] == small_plan().lrs()[first_step:][:4].tolist()


def test_the_states_of_the_first_release_load():
    scheduler = combined_scheduler("sequential", ["linear", "plan", "exponential"])
    state = scheduler.state_dict()
    state["_schedulers"][1] = {"last_epoch": -1}
    unbroken = take_steps(combined_scheduler("sequential", ["linear", "plan", "exponential"]), 6)
    scheduler.load_state_dict(state)
    assert take_steps(scheduler, 6) == unbroken
    assert PlanLR(sgd(1.0), small_plan()).state_dict() == {"last_epoch": 0}


def step_in_pattern(scheduler, pattern):
    """Step the scheduler so many times after each step of the optimizer."""
    for scheduler_steps in pattern:
        scheduler.optimizer.step()
        for _ in range(scheduler_steps):
            scheduler.step()


@pytest.mark.parametrize("processes", [2, 8])
def test_steadily_stepping_too_often_is_refused(processes):
    with pytest.raises(sc.ConfigError, match=f"called {processes} times"):
        step_in_pattern(PlanLR(sgd(1.0), small_plan()), [processes] * 6)


def test_skipped_updates_all_count():
    pattern = [9, 2, 2, 2, 1, 2, 3, 2, 2, 1, 1]
    scheduler = PlanLR(sgd(1.0), small_plan(length="50 updates"))
    step_in_pattern(scheduler, pattern)
    assert scheduler.last_epoch == sum(pattern)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_gives_the_same_batches_each_time(workers):
    sampler = PlanSampler(small_plan(length="2 epochs"), seed=3)
    loader = DataLoader(range(50), batch_sampler=sampler, num_workers=workers)
    batches = list(sampler)
    for _ in range(2):
        assert [batch.tolist() for batch in loader] == batches
    assert len(loader) == len(batches) == 26
    assert {type(index) for batch in batches for index in batch} == {int}


def sample_order(*, replicas, seed):
    """The samples of two epochs, taken from the replicas round-robin."""
    plan = small_plan(length="2 epochs", replicas=replicas)
    samplers = [PlanSampler(plan, rank, seed) for rank in range(replicas)]
    order = []
    for micro_batches in zip(*samplers):
        for one_from_each_rank in zip(*micro_batches):
            order += one_from_each_rank
    return order


def test_the_order_depends_on_seed_and_epoch_but_not_on_the_replicas():
    order = sample_order(replicas=1, seed=7)
    assert sample_order(replicas=2, seed=7) == order
    assert sample_order(replicas=5, seed=7) == order
    assert sample_order(replicas=1, seed=8) != order

    first_epoch = order[:50]
    second_epoch = order[50:]
    assert first_epoch != second_epoch
    assert sorted(first_epoch) == sorted(second_epoch) == list(range(50))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: PlanSampler(small_plan(replicas=2)), "the world size is 1"),
        (lambda: PlanSampler(small_plan(), rank=1), "use a rank below"),
        (lambda: PlanSampler(small_plan(), rank=-1), "rank must be at least 0"),
        (lambda: PlanSampler(small_plan(), seed=None), "seed must be an int"),
        (lambda: PlanSampler(sc.resume(small_plan(), "1 update")), "a Resume's .plan"),
        (lambda: PlanLR(sgd(1.0), small_plan().run), "not a Plan"),
        (lambda: PlanLR(sgd(1.0), small_plan(), name="modle"), "did you mean 'model'"),
    ],
)
def test_bad_input_says_what_to_do(build, message):
    with pytest.raises(sc.ConfigError, match=message):
        build()
