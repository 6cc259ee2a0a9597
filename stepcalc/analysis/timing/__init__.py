"""Wall-clock time: how long a plan takes on a cluster that limits its jobs, or fails.

Each module builds on those before it:

- `speed` and `inputs` check what the user gave.
- `stopwatch` times the run as if nothing interrupted it.
- `jobs` runs one job along that timeline, and `trials` chains jobs until the run ends.
- `intervals` searches for a checkpoint interval, for `checks` and for `sc.solve`.
- `result` is the public face, with its `table`.
"""
