"""`python -m stepcalc`."""

import sys

from stepcalc.cli import main

if __name__ == "__main__":
    sys.exit(main())
