"""The command line that every differential test shares."""

import argparse
import random
import sys

from stepcalc import NotModelled


def run(draw, differences):
    """Compare fresh configurations with a real framework, and exit with 1 if any is wrong.

    Args:
        draw: Makes a configuration from a `random.Random`.
        differences: Runs a configuration for real, and lists where stepcalc predicts otherwise.
    """
    parser = argparse.ArgumentParser()
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    flags = parser.parse_args()

    compared = refused = wrong = 0
    for seed in range(flags.seed, flags.seed + flags.count):
        configuration = draw(random.Random(seed))
        try:
            found = list(differences(configuration))
        except NotModelled as error:
            refused += 1
            print(f"refused, --seed {seed}: {error}", flush=True)
            continue
        compared += 1
        if found:
            wrong += 1
            print(f"wrong, --seed {seed}: {configuration}", *found, sep="\n  ", flush=True)

    print(f"{compared} compared, {refused} refused, {wrong} wrong (--seed {flags.seed})")
    refuses_too_often = refused > flags.count / 10
    sys.exit(1 if wrong or refuses_too_often else 0)
