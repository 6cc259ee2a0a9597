"""Short ways for tests to build plans and to read them."""

import collections

import attrs
from hypothesis import reject

import stepcalc as sc

# stepcalc refuses well under 1% of drawn runs. Hypothesis tries variations of each example that
# it draws, so the few that are refused come in clusters.
_MAX_REFUSED_SHARE = 0.01
_MAX_REFUSED_CLUSTER = 10

_drawn_runs = collections.Counter()


def simple_run(samples=20, batch=None, length="1 epoch", *, lr=None, **fields):
    """A Run with one optimizer, "model". `samples` is a Data, a size, or None for a stream."""
    data = samples if isinstance(samples, sc.Data) else sc.Data(samples)
    fields.setdefault("optimizers", [sc.Optimizer("model", lr=lr)])
    return sc.Run(data=data, batch=batch or sc.Batch(2), length=length, **fields)


def simple_plan(*args, **kwargs):
    """The plan of `simple_run` with these arguments."""
    return sc.plan(simple_run(*args, **kwargs))


def stream_plan(updates=100, **fields):
    """The plan of a stream that is read one sample at a time, so that all counters are equal."""
    return simple_plan(None, sc.Batch(1), sc.updates(updates), **fields)


def drawn_plan(run):
    """The plan of a drawn run. On NotModelled, Hypothesis draws another.

    Refusals are capped over all tests together, so this needs no decorator, and a strategy can
    call it too.
    """
    _drawn_runs["total"] += 1
    try:
        return sc.plan(run)
    except sc.NotModelled:
        _drawn_runs["refused"] += 1
        allowed = _MAX_REFUSED_CLUSTER + _MAX_REFUSED_SHARE * _drawn_runs["total"]
        assert _drawn_runs["refused"] <= allowed, f"too many runs were refused: {_drawn_runs}"
        reject()


def steps(events):
    return [event.step for event in events]


def ticks(events):
    return [event.at for event in events]


def row(value):
    """The fields of a Position or an Event, to compare with an oracle's tuple."""
    return attrs.astuple(value, recurse=False)
