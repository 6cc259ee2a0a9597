"""Plans of published runs, against the figures that their authors published. docs/invariants.md has the sources."""

import stepcalc as sc
from tests.helpers.builders import plan_of, steps


def test_pythia():
    saves = sc.at("0 updates") | sc.doubling(until="512 updates") | sc.every("1000 updates")
    plan = plan_of(
        None,
        sc.Batch(32, replicas=32, sequence_length=2048),
        "143k updates",
        events={"checkpoint": saves},
    )
    assert (plan.end.tokens, len(plan.events["checkpoint"])) == (299_892_736_000, 154)
    assert steps(plan.events["checkpoint"][9:13]) == [256, 512, 1000, 2000]


def test_bloom():
    curve = sc.lr.cosine(
        6e-5, floor=6e-6, warmup="183105 samples", until="200M samples", on="samples"
    )
    ramp = sc.ramp(
        sc.Batch(2, replicas=8, accumulation=128), start=192, step=16, over="9_765_625 samples"
    )
    plan = plan_of(None, ramp, "220M samples", lr=curve)
    log = [
        (12695, 9841584, "5.969e-05"),
        (31222, 47784880, "5.278e-05"),
        (94769, 177929136, "7.609e-06"),
    ]
    assert [
        (n, plan.at(sc.updates(n)).samples, f"{plan.lr(sc.updates(n)):.3e}") for n, _, _ in log
    ] == log
    assert plan.end.updates == 115_311


def test_olmo_2():
    curve = sc.lr.cosine(
        4e-4, floor=4e-5, warmup="8388608000 tokens", until="5T tokens", on="tokens"
    )
    batch = sc.Batch(512, sequence_length=4096)
    assert plan_of(None, batch, "4T tokens", rounding="up").end.updates == 1_907_359 - 10
    plan = plan_of(None, batch, "1907359 updates", lr=curve)
    assert f"{plan.lr(plan.end):.4e}" == "7.4487e-05"


def test_llm_c():
    batch, validation = (
        sc.Batch(512, sequence_length=1024),
        sc.every("250 updates") | sc.at("0%", "100%"),
    )
    assert plan_of(None, batch, "300B tokens").end.updates == 572_204
    assert (
        len(
            plan_of(None, batch, "19560 updates", events={"validation": validation}).events[
                "validation"
            ]
        )
        == 80
    )
