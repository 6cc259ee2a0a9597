"""A real Accelerate loop runs a drawn configuration, and the plan must match."""

import pytest
from hypothesis import event, given, settings

import stepcalc as sc
from stepcalc.frameworks import accelerate
from tests.helpers.transformers_cases import accelerate_configs, assert_matches
from tests.live.transformers_recorder import EXAMPLES, USE_THREE_PROCESSES, accumulate, record

WORLD_SIZES = [1, 2]
if USE_THREE_PROCESSES:
    WORLD_SIZES.append(3)


@settings(max_examples=EXAMPLES)
@given(accelerate_configs(WORLD_SIZES))
def test_a_loop(config):
    observed = record(accumulate, config)
    outcome = "refused" if "error" in observed else "run"
    event(f"world_size: {config['world_size']}, {outcome}")
    if "error" in observed:
        with pytest.raises(sc.ConfigError):
            accelerate.plan(**config)
    else:
        assert_matches(accelerate.plan(**config), observed)
