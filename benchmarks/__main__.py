"""Print every ratio as a Markdown table, and fail if one misses its target.

Name modules to run only those: `python -m benchmarks scale`.
"""

import sys
from importlib import import_module

MODULES = ("scale", "resumes", "frameworks", "timing", "peers", "torch_adapter", "preflight")


def main(modules):
    print("| Work | Baseline | Measured | At most |")
    print("|---|---|---|---|")
    status = 0
    for name in modules:
        for result in import_module(f"benchmarks.{name}").results():
            print(table_row(result), flush=True)
            if result.missed:
                status = 1
    return status


def table_row(result):
    measured = f"{result.ratio:.3g} x"
    if result.missed:
        measured += " (missed)"
    target = "" if result.target is None else f"{result.target} x"
    return f"| {result.work} | {result.baseline} | {measured} | {target} |"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or MODULES))
