"""Print the table of docs/performance.md. Name modules to run only those: `python -m benchmarks scale`."""

import sys
from importlib import import_module

print("| Work | Baseline | Measured | At most |\n|---|---|---|---|")
missed = 0
for name in sys.argv[1:] or ["scale", "peers", "torch_adapter"]:
    for work, baseline, ratio, limit in import_module(f"benchmarks.{name}").rows():
        missed += ratio > limit
        print(
            f"| {work} | {baseline} | {ratio:.3g} x{' (missed)' * (ratio > limit)} | {limit} x |",
            flush=True,
        )
sys.exit(bool(missed))
