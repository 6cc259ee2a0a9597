"""Device calls for a program that is compiled once."""

import pytest

import stepcalc as sc
from stepcalc.adapters._program import build_program
from tests.helpers.builders import simple_plan


def program_in_calls_of_four(plan):
    return build_program(sc.device_calls(plan, most=4), process=0, processes=1)


def test_a_compiled_program_counts_its_calls_from_its_own_start():
    # The second phase starts as the run ends, so it does not change the program's shape.
    plan = simple_plan(None, {"0 updates": sc.Batch(2), "13 updates": sc.Batch(3)}, "13 updates")
    program = program_in_calls_of_four(sc.resume(plan, "1 update").plan)
    after_first_call = plan.at("5 updates")
    assert program.samples_after(after_first_call) == 16

    resume = program.resume(after_first_call, run=plan.run, updates_per_call=4)
    assert resume.plan.start.updates == 5
    with pytest.raises(sc.ConfigError, match="from other calls"):
        program.resume(plan.at("3 updates"), run=plan.run, updates_per_call=4)
    with pytest.raises(sc.ConfigError, match="the last call has 1 update of 4"):
        program_in_calls_of_four(plan)
