"""Graphcore's rules against recordings of the originals, and against plain searches."""

import json
import math
from fractions import Fraction

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc._math.divisors import divisors, largest_divisor
from stepcalc.frameworks.graphcore import loader_shape, program_steps
from tests.helpers import paths


def recorded(name):
    lines = (paths.CASES / f"{name}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


PROGRAMS = {case["id"]: case for case in recorded("graphcore")}

# Where the original is wrong: updates in a call, between logs and between checkpoints, and whether a rate changed.
MENDED = {
    "gc-025": (28, 812, 2800, False),  # int(0.29 * 100) is 28
    "gc-026": (10, 10, 490, False),  # a false warning
    "gc-027": (294, 294, 0, False),
    "gc-031": (10, 10, 100, False),  # the square root is a divisor too
    "gc-034": (3, 3, 6, False),
    "gc-056": (10, 10, 50, True),  # every 4 epochs becomes every 5, unannounced
    "gc-059": (20, 0, 40, False),  # 38 epochs become 36
    "gc-060": (10, 10, 40, True),  # the first checkpoint is at the end
    "gc-062": (10, 10, 0, True),  # or after it
    "gc-071": (40, 0, 0, True),
    "gc-064": (5, 10, 10, False),  # or inside a call
    "gc-067": (1, 15, 12, True),  # the gcd does not divide the epoch
    "gc-074": (1, 15, 20, False),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_steps_repeats_the_original_or_mends_it(name):
    config, seen = PROGRAMS[name]["config"], PROGRAMS[name]["observed"]
    if name in MENDED:
        steps = program_steps(**config)
        periods = (
            steps.micro_batches_per_execution,
            steps.micro_batches_per_log,
            steps.micro_batches_per_ckpt,
        )
        assert (*periods, steps.adjusted) == MENDED[name]
    elif "error" in seen:
        with pytest.raises(sc.ConfigError):
            program_steps(**config)
    else:
        assert attrs.asdict(program_steps(**config)) == seen


rates = st.integers(0, 40) | st.fractions(0, 3, max_denominator=12)


@given(st.integers(1, 150), st.integers(1, 40), rates, rates, st.fractions(0, 8, max_denominator=4))
def test_the_run_is_whole_and_the_host_has_control_at_every_stop(epoch, epochs, logs, saves, first):
    steps = program_steps(
        dataset_size=epoch,
        micro_batch_size=1,
        gradient_accumulation_count=1,
        num_epochs=epochs,
        logs_per_epoch=float(logs),
        ckpts_per_epoch=float(saves),
        first_ckpt_epoch=float(first),
    )
    call, log, save = (
        steps.micro_batches_per_execution,
        steps.micro_batches_per_log,
        steps.micro_batches_per_ckpt,
    )
    assert steps.micro_batches_per_epoch * steps.num_epochs == epoch * epochs
    stops = [*range(0, epoch * epochs + 1, steps.micro_batches_per_epoch)]
    stops += range(0, epoch * epochs + 1, log) if log else []
    stops += range(math.ceil(first * epoch), epoch * epochs + 1, save) if save else []
    assert not any(stop % call for stop in stops)
    achieved = [Fraction(epoch, period) if period else 0 for period in (log, save)]
    assert steps.adjusted == (achieved != [logs, saves])
    if logs >= 1:
        assert abs(achieved[0] - logs) == min(
            abs(n - logs) for n in range(1, epoch + 1) if epoch % n == 0
        )


@pytest.mark.parametrize(
    "bad",
    [
        {"logs_per_epoch": -1},
        {"first_ckpt_epoch": math.nan},
        {"num_epochs": 0},
        {"num_epochs": 2**62},
    ],
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(sc.ConfigError, match=next(iter(bad))):
        program_steps(**{**PROGRAMS["gc-readme-3"]["config"], **bad})


@pytest.mark.parametrize("case", recorded("poptorch"), ids=lambda case: case["id"])
def test_loader_shape_predicts_poptorch_or_refuses_what_breaks(case):
    sizes = case["observed"].get("batch_sizes")
    if "defect" in case or not sizes:
        with pytest.raises(sc.ConfigError):
            loader_shape(**case["config"])
    else:
        shape = loader_shape(**case["config"])
        assert [shape.combined_batch_size] * (shape.length - 1) + [shape.last_batch_size] == sizes


@given(st.integers(1, 60), st.integers(1, 6), st.integers(1, 4), st.booleans())
def test_processes_agree_on_the_length_and_account_for_every_sample(
    samples, size, processes, drop_last
):
    def shape(process):
        shared = {
            "dataset_size": samples,
            "batch_size": size,
            "num_processes": processes,
            "drop_last": drop_last,
        }
        return loader_shape(process_id=process, **shared)

    lengths = {
        math.ceil(len(range(process, samples, processes)) / size) for process in range(processes)
    }
    if samples < size * processes if drop_last else len(lengths) > 1:
        with pytest.raises(sc.ConfigError):
            shape(0)
        return
    shapes = [shape(process) for process in range(processes)]
    assert len({each.length for each in shapes}) == 1
    read = sum((each.length - 1) * size + each.last_batch_size for each in shapes)
    assert read + shapes[0].dropped_samples == samples


@given(st.integers(1, 20_000), st.integers(1, 99))
def test_divisors_are_those_of_trial_division(n, most):
    assert divisors(n) == tuple(d for d in range(1, n + 1) if n % d == 0)
    assert largest_divisor(n, most) == max(d for d in range(1, most + 1) if n % d == 0)


@pytest.mark.parametrize(
    "primes",
    [
        (2**61 - 1,),
        (41, 41),
        (2**31 - 1, 2**31 - 1),
        (149_491, 747_451, 34_233_211),
        (151, 751, 28_351),
    ],
)
def test_divisors_of_squares_and_of_numbers_that_pass_for_primes(primes):
    products = {1}
    for prime in primes:
        products |= {each * prime for each in products}
    assert divisors(math.prod(primes)) == tuple(sorted(products))
