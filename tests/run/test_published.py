"""Plans of published runs, against the figures that their authors published.

The manual's development pages give the sources.
"""

import pytest

import stepcalc as sc
from tests.helpers.builders import simple_plan, steps

STREAM = sc.Data()


def test_pythia():
    batch = sc.Batch(32, replicas=32, sequence_length=2048)
    saves = sc.at("0 updates") | sc.doubling(until="512 updates") | sc.every("1000 updates")
    plan = simple_plan(STREAM, batch, "143k updates", events={"checkpoint": saves})
    checkpoints = plan.events["checkpoint"]
    assert plan.end.tokens == 299_892_736_000
    assert len(checkpoints) == 154
    assert steps(checkpoints[9:13]) == [256, 512, 1000, 2000]


@pytest.mark.parametrize(
    ("update", "samples", "lr"),
    [
        (12_695, 9_841_584, "5.969e-05"),
        (31_222, 47_784_880, "5.278e-05"),
        (94_769, 177_929_136, "7.609e-06"),
    ],
)
def test_bloom(update, samples, lr):
    curve = sc.lr.cosine(
        6e-5, floor=6e-6, warmup="183105 samples", until="200M samples", on="samples"
    )
    final_batch = sc.Batch(2, replicas=8, accumulation=128)
    ramp = sc.ramp(final_batch, start=192, step=16, over="9_765_625 samples")
    plan = simple_plan(STREAM, ramp, "220M samples", lr=curve)
    assert plan.end.updates == 115_311
    assert plan.at(sc.updates(update)).samples == samples
    assert f"{plan.lr(sc.updates(update)):.3e}" == lr


def test_olmo_2():
    batch = sc.Batch(512, sequence_length=4096)
    assert simple_plan(STREAM, batch, "4T tokens", rounding="up").end.updates == 1_907_359 - 10

    curve = sc.lr.cosine(
        4e-4, floor=4e-5, warmup="8388608000 tokens", until="5T tokens", on="tokens"
    )
    plan = simple_plan(STREAM, batch, "1907359 updates", lr=curve)
    assert f"{plan.lr(plan.end):.4e}" == "7.4487e-05"


def test_llm_c():
    batch = sc.Batch(512, sequence_length=1024)
    assert simple_plan(STREAM, batch, "300B tokens").end.updates == 572_204

    validation = sc.every("250 updates") | sc.at("0%", "100%")
    plan = simple_plan(STREAM, batch, "19560 updates", events={"validation": validation})
    assert len(plan.events["validation"]) == 80
