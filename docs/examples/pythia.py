"""The plan of Pythia 160M, from the settings that EleutherAI published. `make demo` runs this."""

import stepcalc as sc

pythia = sc.Run(
    data=sc.Data(),
    batch=sc.Batch(micro=32, replicas=32, sequence_length=2048),
    length="143k updates",
    optimizers=[sc.Optimizer("model", lr=sc.lr.cosine(6e-4, floor=6e-5, warmup="1%"))],
    events={
        "checkpoint": sc.at("0 updates")
        | sc.doubling(until="512 updates")
        | sc.every("1000 updates")
    },
)
print(sc.plan(pythia))
print("Published: 143,000 steps, 299,892,736,000 tokens and 154 checkpoints.")
