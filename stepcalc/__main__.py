"""`python -m stepcalc`, and the `stepcalc` command."""

import gc
import os
import sys


def run() -> None:
    # The process is short-lived. Collecting garbage, as modules load and again on exit, would
    # take a fifth of its time.
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start one for each core
    from stepcalc.cli import main

    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
