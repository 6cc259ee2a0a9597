"""Graphcore's rules against recordings of the originals, and against plain searches."""

import json
import math
from fractions import Fraction
from typing import NamedTuple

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


class Periods(NamedTuple):
    """The micro-batches in a device call, between logs and between checkpoints."""

    call: int
    log: int
    save: int
    adjusted: bool = False


def periods(steps):
    return Periods(
        call=steps.micro_batches_per_execution,
        log=steps.micro_batches_per_log,
        save=steps.micro_batches_per_ckpt,
        adjusted=steps.adjusted,
    )


PROGRAMS = {case["id"]: case for case in recorded("graphcore")}

# The right answers where Graphcore's code is wrong.
CORRECTED = {
    "gc-025": Periods(28, 812, 2800),  # int(0.29 * 100) is 28
    "gc-026": Periods(10, 10, 490),  # a false warning
    "gc-027": Periods(294, 294, 0),
    "gc-031": Periods(10, 10, 100),  # the square root is a divisor too
    "gc-034": Periods(3, 3, 6),
    "gc-056": Periods(10, 10, 50, adjusted=True),  # every 4 epochs becomes every 5, unannounced
    "gc-059": Periods(20, 0, 40),  # 38 epochs become 36
    "gc-060": Periods(10, 10, 40, adjusted=True),  # the first checkpoint is at the end
    "gc-062": Periods(10, 10, 0, adjusted=True),  # or after it
    "gc-071": Periods(40, 0, 0, adjusted=True),
    "gc-064": Periods(5, 10, 10),  # or inside a call
    "gc-067": Periods(1, 15, 12, adjusted=True),  # the gcd does not divide the epoch
    "gc-074": Periods(1, 15, 20),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_steps_repeats_the_original_or_mends_it(name):
    config = PROGRAMS[name]["config"]
    observed = PROGRAMS[name]["observed"]
    if name in CORRECTED:
        assert periods(program_steps(**config)) == CORRECTED[name]
    elif "error" in observed:
        with pytest.raises(sc.ConfigError):
            program_steps(**config)
    else:
        assert attrs.asdict(program_steps(**config)) == observed


def frequency(period, epoch_updates):
    """Events per epoch."""
    return Fraction(epoch_updates, period) if period else 0


frequencies = st.integers(0, 40) | st.fractions(0, 3, max_denominator=12)


@given(
    epoch_updates=st.integers(1, 150),
    epochs=st.integers(1, 40),
    logs_per_epoch=frequencies,
    saves_per_epoch=frequencies,
    first_save_epoch=st.fractions(0, 8, max_denominator=4),
)
def test_the_run_is_whole_and_the_host_has_control_at_every_stop(
    epoch_updates, epochs, logs_per_epoch, saves_per_epoch, first_save_epoch
):
    steps = program_steps(
        dataset_size=epoch_updates,
        micro_batch_size=1,
        gradient_accumulation_count=1,
        num_epochs=epochs,
        logs_per_epoch=float(logs_per_epoch),
        ckpts_per_epoch=float(saves_per_epoch),
        first_ckpt_epoch=float(first_save_epoch),
    )
    period = periods(steps)
    end = epoch_updates * epochs
    assert steps.micro_batches_per_epoch * steps.num_epochs == end

    stops = list(range(0, end + 1, steps.micro_batches_per_epoch))
    if period.log:
        stops += range(0, end + 1, period.log)
    if period.save:
        stops += range(math.ceil(first_save_epoch * epoch_updates), end + 1, period.save)
    assert all(stop % period.call == 0 for stop in stops)

    actual_logs = frequency(period.log, epoch_updates)
    actual_saves = frequency(period.save, epoch_updates)
    assert steps.adjusted == (actual_logs != logs_per_epoch or actual_saves != saves_per_epoch)
    if logs_per_epoch >= 1:
        distances = [abs(count - logs_per_epoch) for count in divisors_by_trial(epoch_updates)]
        assert abs(actual_logs - logs_per_epoch) == min(distances)


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("logs_per_epoch", -1),
        ("first_ckpt_epoch", math.nan),
        ("num_epochs", 0),
        ("num_epochs", 2**62),
    ],
)
def test_a_bad_argument_is_named(argument, value):
    config = {**PROGRAMS["gc-readme-3"]["config"], argument: value}
    with pytest.raises(sc.ConfigError, match=argument):
        program_steps(**config)


def batch_sizes(shape):
    full_batches = [shape.combined_batch_size for _ in range(shape.length - 1)]
    return [*full_batches, shape.last_batch_size]


@pytest.mark.parametrize("case", recorded("poptorch"), ids=lambda case: case["id"])
def test_loader_shape_predicts_poptorch_or_refuses_what_breaks(case):
    observed_sizes = case["observed"].get("batch_sizes")
    if "defect" in case or not observed_sizes:
        with pytest.raises(sc.ConfigError):
            loader_shape(**case["config"])
    else:
        assert batch_sizes(loader_shape(**case["config"])) == observed_sizes


def loader_breaks(*, dataset_size, batch_size, num_processes, drop_last):
    """Whether the loader would be empty, or some processes would wait for others."""
    if drop_last:
        return dataset_size < batch_size * num_processes
    shards = [range(process, dataset_size, num_processes) for process in range(num_processes)]
    lengths = {math.ceil(len(shard) / batch_size) for shard in shards}
    return len(lengths) > 1


loader_configs = st.fixed_dictionaries(
    {
        "dataset_size": st.integers(1, 60),
        "batch_size": st.integers(1, 6),
        "num_processes": st.integers(1, 4),
        "drop_last": st.booleans(),
    }
)


@given(loader_configs)
def test_processes_agree_on_the_length_and_account_for_every_sample(config):
    if loader_breaks(**config):
        with pytest.raises(sc.ConfigError):
            loader_shape(**config)
        return
    processes = range(config["num_processes"])
    shapes = [loader_shape(process_id=process, **config) for process in processes]
    assert {shape.combined_batch_size for shape in shapes} == {config["batch_size"]}
    assert len({shape.length for shape in shapes}) == 1
    samples_read = sum(sum(batch_sizes(shape)) for shape in shapes)
    assert samples_read + shapes[0].dropped_samples == config["dataset_size"]


def divisors_by_trial(number):
    return tuple(divisor for divisor in range(1, number + 1) if number % divisor == 0)


@given(st.integers(1, 20_000), st.integers(1, 99))
def test_divisors_are_those_of_trial_division(number, limit):
    expected = divisors_by_trial(number)
    assert divisors(number) == expected
    assert largest_divisor(number, limit) == max(found for found in expected if found <= limit)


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
        products |= {product * prime for product in products}
    assert divisors(math.prod(primes)) == tuple(sorted(products))
