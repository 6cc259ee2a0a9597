"""The batch size and the configured learning rate of any plan."""

import attrs
import pytest

import stepcalc as sc
from stepcalc.frameworks import kit
from stepcalc.planning.plan import peak_lr


@attrs.frozen
class OnlyGlobalSize(kit.Origin):
    size: int

    def global_size(self, tick):
        return self.size


@attrs.frozen
class WholeBatch(kit.Origin):
    def batch_at(self, tick):
        return sc.Batch(5, replicas=2, accumulation=4)


def toy_plan(origin, samples):
    loader = kit.make_loader(samples, 10, drop_last=False)
    return kit.build_plan(origin, kit.make_clock(loader, accumulation=4, epochs=2), [])


@pytest.mark.parametrize("when", ["0 updates", "1 batch", "2 updates", "1 epoch", "100%"])
def test_an_origin_that_gives_only_the_global_size_has_a_batch(when):
    plan = toy_plan(OnlyGlobalSize(40), samples=95)  # the third update of an epoch is short
    assert plan.batch_at(when) == sc.Batch(10, accumulation=4)


@pytest.mark.parametrize("samples", [0, 15])
def test_the_global_size_holds_even_if_no_update_is_full(samples):
    plan = toy_plan(OnlyGlobalSize(40), samples)
    assert plan.batch_at(plan.start).global_size == 40


def test_an_origin_that_gives_a_batch_has_a_global_size():
    assert toy_plan(WholeBatch(), 95).batch_at("1 update").replicas == 2
    assert WholeBatch().global_size(0) == 40


def test_device_calls_keep_the_batch_and_the_learning_rate():
    batch = sc.Batch(2, replicas=3, accumulation=4)
    optimizers = [sc.Optimizer("model", lr=sc.lr.cosine(0.5, warmup="99 updates"))]
    run = sc.Run(data=sc.Data(), batch=batch, length="20 updates", optimizers=optimizers)
    moved = sc.device_calls(sc.plan(run), most=5).plan
    assert moved.batch_at("5 updates") == batch
    assert peak_lr(moved) == 0.5


def test_the_configured_learning_rate_is_the_highest_in_force():
    chain = sc.lr.chain(sc.lr.constant(0.1, until="5 updates"), sc.lr.linear(0.3))
    optimizers = [sc.Optimizer("a", lr=chain), sc.Optimizer("b", lr=0.2), sc.Optimizer("c")]
    run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="20 updates", optimizers=optimizers)
    plan = sc.plan(run)
    assert peak_lr(plan) == 0.3
    assert peak_lr(sc.resume(plan, "9 updates", lr={"a": 0.01}).plan) == 0.2
    assert peak_lr(toy_plan(WholeBatch(), 95)) is None
