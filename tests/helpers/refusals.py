"""A cap on how often a property may pass only because stepcalc refused its example."""

import collections
import contextlib
import functools

import stepcalc as sc

_counts = collections.Counter()


@contextlib.contextmanager
def may_be_refused(*errors):
    """Count one example, and let it end in NotModelled or in one of `errors`."""
    assert _counts["capped"], "decorate the test with @max_refusals"
    _counts["examples"] += 1
    try:
        yield
    except (sc.NotModelled, *errors):
        _counts["refused"] += 1


def max_refusals(share):
    """Fail a test if more than this share of its `may_be_refused` blocks were refused.

    It goes above `@given`, so that it sees all of the test's examples.
    """

    def decorate(test):
        @functools.wraps(test)
        def capped_test(*args, **kwargs):
            _counts["capped"] = 1
            try:
                test(*args, **kwargs)
                refused = _counts["refused"]
                examples = _counts["examples"]
            finally:
                _counts.clear()
            assert examples, "the test has no may_be_refused block"
            assert refused <= share * examples, f"{refused} of {examples} examples were refused"

        return capped_test

    return decorate
