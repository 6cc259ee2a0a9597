"""Hypothesis draws a configuration, a real Accelerate loop runs it, and the prediction must match."""

import pytest
from hypothesis import assume, event, given, settings

import stepcalc as sc
from stepcalc.frameworks import accelerate
from tests.helpers.transformers_cases import accelerate_configs, assert_matches
from tests.live.transformers_recorder import EXAMPLES, accumulate, record

WORLD_SIZES = [1, 2] + [3] * (EXAMPLES > 500)  # starting a third process is slow


@settings(max_examples=EXAMPLES)
@given(accelerate_configs(WORLD_SIZES))
def test_a_loop(config):
    # Accelerate lets a stream's batch of 1 be split, into empty batches. stepcalc refuses it like any uneven split.
    assume(
        config["sized"] or config["args"]["batch_size"] > 1 or not config["args"]["split_batches"]
    )
    seen = record(accumulate, config)
    event(f"world_size: {config['world_size']}, {'refused' if 'error' in seen else 'run'}")
    if "error" in seen:
        with pytest.raises(sc.ConfigError):
            accelerate.plan(**config)
    else:
        assert_matches(accelerate.plan(**config), seen)
