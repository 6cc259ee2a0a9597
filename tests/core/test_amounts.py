"""Amounts as people type them."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import simple_plan

SPELLINGS = {
    "10_000 updates": sc.updates(10_000),
    "10,000 updates": sc.updates(10_000),
    "1e6 samples": sc.samples(10**6),
    "2.5E-1 epochs": sc.epochs(Fraction(1, 4)),
    "1.5k steps": sc.steps(1500),
    "5ksteps": sc.steps(5000),
    "300B tokens": sc.tokens(300 * 10**9),
    "300 b TOKENS": sc.tokens(300 * 10**9),
    "300Btok": sc.tokens(300 * 10**9),
    "4T tokens": sc.tokens(4 * 10**12),
    "7tok": sc.tokens(7),
    "7tokens": sc.tokens(7),
    "220M sample": sc.samples(220 * 10**6),
    "1/3 epoch": sc.epochs(Fraction(1, 3)),
    "1 / 3 ep": sc.epochs(Fraction(1, 3)),
    "1ep": sc.epochs(1),
    ".5 Epochs": sc.epochs(0.5),
    "3. epochs": sc.epochs(3),
    "+3 epochs": sc.epochs(3),
    "  3\tbatches ": sc.batches(3),
    "1batch": sc.batches(1),
    "5Bbatches": sc.batches(5 * 10**9),
    "9 global steps": sc.steps(9),
    "9 global_step": sc.steps(9),
    "5k generator steps": sc.steps(5000, "generator"),
    "5 b steps": sc.steps(5, "b"),
    "5b steps": sc.steps(5 * 10**9),
    "5k b STEP": sc.steps(5000, "b"),
    "5model steps": sc.steps(5, "model"),
    "2 text encoder steps": sc.steps(2, "text encoder"),
    "3%": sc.share(0.03),
    "2.5 % of the run": sc.share(0.025),
    "10% OF Tokens": sc.share(0.1, of="tokens"),
    "10% of head steps": sc.share(0.1, of="head steps"),
    "0.1234567 epochs": sc.epochs(Fraction(1234567, 10**7)),
    "9223372036854775807 batches": sc.batches(2**63 - 1),
}


@pytest.mark.parametrize("text", SPELLINGS)
def test_text_is_read_as_people_type_it(text):
    assert sc.Amount.parse(text) == SPELLINGS[text]


@pytest.mark.parametrize(
    ("length", "message"),
    [
        (100, "has no unit"),
        (None, "has no unit"),
        ("100", "has no unit"),
        ("5k", "has no unit"),
        ("", "does not start with a number"),
        ("-3 epochs", "0 or more"),
        ("nan epochs", "does not start with a number"),
        ("1,5 epochs", "not a unit"),
        ("3 epocs", "did you mean 'epochs'"),
        ("3 fortnights", "use one of 'batches'"),
        ("3% of time", "not a unit"),
        ("1/0 epochs", "out of range"),
        ("1e999999999 tokens", "out of range"),
        ("1e-999999999 tokens", "out of range"),
        ("1e-41 epochs", "too fine"),
        ("9223372036854775808 batches", "out of range"),
        ("9" * 10**6 + " tokens", "cannot read"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_text_names_the_field_and_the_fault(length, message):
    with pytest.raises(sc.ConfigError, match=message) as caught:
        simple_plan(length=length)
    assert "Run(length=" in str(caught.value)
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize(
    ("number", "meaning"),
    [
        (np.int32(7), 7),
        (7.0, 7),
        (0.1, Fraction(1, 10)),
        (np.float32(0.1), Fraction(1, 10)),
        (1 / 999_983, Fraction(1, 999_983)),
        (1 / 10**6, Fraction(1, 10**6)),
        (1 / 1_000_003, Fraction(repr(1 / 1_000_003))),
        (2.0**60, 1152921504606847000),
        (0.1 + 0.2, Fraction("0.30000000000000004")),
        (Decimal("1.25"), Fraction(5, 4)),
        (Fraction(6, 3), 2),
        (Fraction(0), 0),
        (1.1e18, 11 * 10**17),
    ],
)
def test_a_number_means_what_it_looks_like(number, meaning):
    value = sc.epochs(number).value
    assert value == meaning
    assert type(value) is type(meaning)


@pytest.mark.parametrize(
    "number",
    [True, np.True_, float("nan"), float("inf"), -1, -0.5, "3", 2**63, 1e300, 10**5000],
    ids=type,
)
def test_a_number_of_the_wrong_type_or_range_is_refused(number):
    with pytest.raises(sc.ConfigError, match=r"updates\(\)"):
        sc.updates(number)


@pytest.mark.parametrize(("unit", "share"), [("run", False), ("updates", 1)])
def test_share_is_a_bool_and_true_for_the_unit_run(unit, share):
    with pytest.raises(sc.ConfigError, match="share"):
        sc.Amount(1, unit, share=share)


@given(
    testing.amounts(["batches", "updates", "steps", "samples", "tokens", "epochs", "k steps", "%"]),
    st.fractions(0, 10**12, max_denominator=10**9),
)
def test_an_amount_reads_back_from_its_text(amount, factor):
    scaled = sc.Amount(amount.value * factor, amount.unit, share=amount.share)
    assert sc.Amount.parse(str(scaled)) == scaled


text_fragments = st.sampled_from(
    [*"0123456789_,./+-eE kMbT%", "of ", "steps", "ep", "tok", "batch", "9" * 30, "\u0663", "\n"]
)


@given(st.lists(text_fragments).map("".join) | st.text())
def test_any_text_is_an_amount_or_a_config_error(text):
    """Nearly all such text is refused, and the refusal is what this test checks."""
    try:
        amount = sc.Amount.parse(text)
    except sc.ConfigError as error:
        assert "cannot read" in str(error) or "is a time" in str(error)
    else:
        assert 0 <= amount.value < 2**63


@pytest.mark.parametrize(
    "text",
    [
        "9000 steps",
        "10k steps",
        "10001 steps",
        "1.5M tokens",
        "1.1T tokens",
        "1.955T tokens",
        "1955.5B tokens",
        "12500 steps",
        "8Mi tokens",
        "3Ti tokens",
        "32768 tokens",
        "2M samples",
        "1 batch",
        "0.25 epochs",
        "2.5% of tokens",
        "1.000001 epochs",
        "10000001/10000000 epochs",
        "999999999.5 samples",
        "2000000001/2 samples",
    ],
)
def test_round_numbers_print_short(text):
    assert str(sc.Amount.parse(text)) == text


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("32Ki tokens", sc.tokens(2**15)),
        ("4Mitok", sc.tokens(2**22)),
        ("0.5 gi samples", sc.samples(2**29)),
        ("1Ti critic steps", sc.steps(2**40, "critic")),
        ("5 Mi steps", sc.steps(5, "Mi")),
        ("5mixer steps", sc.steps(5, "mixer")),
    ],
)
def test_a_suffix_may_be_binary(text, meaning):
    assert sc.Amount.parse(text) == meaning


def test_the_largest_number_is_accepted():
    assert sc.updates(np.int64(2**63 - 1)).value == 2**63 - 1
    assert sc.updates(Fraction(2**63 - 1, 2)).value * 2 == 2**63 - 1


def test_a_number_may_have_40_decimal_places():
    assert sc.updates(Fraction(1, 10**40)) == sc.Amount.parse("1e-40 updates")
    with pytest.raises(sc.ConfigError, match="too fine"):
        sc.updates(Fraction(1, 10**40 + 1))


def test_text_may_have_500_characters():
    longest = "1 updates".rjust(500, "0")
    assert sc.Amount.parse(longest) == sc.updates(1)
    with pytest.raises(sc.ConfigError, match="cannot read"):
        sc.Amount.parse("0" + longest)


def test_an_exponent_may_be_1000():
    assert sc.Amount.parse("0e1000 updates") == sc.updates(0)
    with pytest.raises(sc.ConfigError, match="cannot read"):
        sc.Amount.parse("0e1001 updates")


def test_a_unit_given_on_its_own_is_respelt_or_refused():
    assert sc.Amount(2, "Epoch") == sc.epochs(2)
    with pytest.raises(sc.ConfigError, match="did you mean 'epochs'"):
        sc.Amount(2, "epocs")
