"""The script reader expands words as bash does, and survives anything."""

import os
import shutil
import subprocess

import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc._config.unknown import Unknown
from tests.helpers.lightning_cases import RANDOMS
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.launch.scripts import draw_script

pytest.importorskip("tree_sitter_bash")
from stepcalc._config.script import read_script

EXAMPLES = int(os.environ.get("STEPCALC_LIVE_EXAMPLES", "300"))
PRINT_ARGUMENTS = "python() { printf '%s\\0' \"$@\"; }; export -f python\n"


def commands(text):
    return read_script(text, env={}, is_program=lambda words: False).commands


def arguments(text):
    (found,) = (found for found in commands(text) if found.command.program == "train.py")
    return list(found.command.arguments)


@pytest.mark.skipif(shutil.which("bash") is None, reason="needs bash")
@max_refusals(0.1)
@settings(max_examples=EXAMPLES, phases=[Phase.generate])  # a seed does not shrink
@given(RANDOMS)
def test_the_arguments_are_those_that_bash_passes(tmp_path_factory, rng):
    text = draw_script(rng)
    note(text)
    done = subprocess.run(
        ["bash", "-c", PRINT_ARGUMENTS + text],
        env={"PATH": os.defpath},
        cwd=tmp_path_factory.getbasetemp(),
        capture_output=True,
        text=True,
    )
    with may_be_refused(sc.ConfigError):
        predicted = arguments(text)
        if done.stderr or any(isinstance(word, Unknown) for word in predicted):
            raise sc.NotModelled("bash refuses it, or the reader says that it cannot tell")
        assert ["train.py", *predicted] == done.stdout.split("\0")[:-1]


PIECES = st.sampled_from([*"\"'`$(){}[]\\\n #;&|<>=*!", "$((", "${", "<<EOF", "fi", "done", "\0"])


@max_refusals(0.9)
@settings(max_examples=EXAMPLES, phases=[Phase.generate])
@given(RANDOMS, st.lists(PIECES | st.text(max_size=3), min_size=1, max_size=3))
def test_a_damaged_script_is_read_or_refused(rng, pieces):
    text = draw_script(rng)
    for piece in pieces:
        place = rng.randrange(len(text))
        text = text[:place] + piece + text[place + rng.choice([0, 1, 9]) :]
    note(text)
    with may_be_refused(sc.ConfigError):
        for found in commands(text):
            assert 1 <= found.line <= len(text.splitlines()) + 1


@pytest.mark.parametrize(
    "text",
    [
        "A=xxxxxxxx\n" + "A=$A$A$A$A\n" * 40 + "python train.py $A",
        "A=(1 2)\n" + 'A=("${A[@]}" "${A[@]}")\n' * 60 + "python train.py",
        "f() { f; f; }\nf\npython train.py",
        "A='eval $A'\neval $A\npython train.py",
        "python train.py {1..99999999}{1..99999999}",
        "for a in {1..999}; do for b in {1..999}; do for c in {1..999}; do x=1; done; done; done",
        "python train.py " + "$((" * 3000 + "1" + "))" * 3000,
    ],
    ids=["text", "array", "recursion", "eval", "braces", "loops", "nesting"],
)
def test_expansion_is_bounded(text):
    try:
        size = sum(len(word) for found in commands(text) for word in found.command.arguments)
    except sc.ConfigError as error:
        size = len(str(error))
    assert size < 10**6


@pytest.mark.parametrize(
    "lines",
    [
        "N=$(cat n.txt)",
        "N=`nproc`",
        "N=$1",
        "N=$FROM_OUTSIDE",
        "N=4\nread N",
        "N=4\nsource settings.sh",
        "N=4\nif [ -f big ]; then N=16; fi",
        "N=4\nwhile grep -q x log; do N=$((N + 1)); done",
        "N=4\ncase $(hostname) in big*) N=8 ;; esac",
        "N=4\ntest -d big && N=8",
    ],
)
def test_what_only_running_could_tell_is_unknown(lines):
    assert isinstance(arguments(f"{lines}\npython train.py --n $N")[-1], Unknown)


def test_branches_that_agree_are_known():
    assert arguments("if [ -f a ]; then N=4; else N=4; fi\npython train.py $N") == ["4"]
