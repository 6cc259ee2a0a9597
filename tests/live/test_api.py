"""The public names and signatures, which every later release keeps, and their reference page.

`python -m tests.live.test_api` rewrites docs/api.md. fixtures/public-api.txt is edited by hand, and only ever grows.
"""

import importlib
import inspect
import re
import sys
from pathlib import Path

import attrs
import pytest

ROOT = Path(__file__).parents[2]
MODULES = [
    "stepcalc",
    "stepcalc.lr",
    "stepcalc.solve",
    *(
        f"stepcalc.frameworks.{name}"
        for name in ("lightning", "transformers", "accelerate", "graphcore")
    ),
    "stepcalc.files.configs",
    "stepcalc.adapters.torch",
    "stepcalc.adapters.poptorch",
    "stepcalc.testing",
]
# Classes that only stepcalc builds, so that their fields are public and their constructors are not.
ANSWERS = re.compile(
    r"Plan|Events|Resume|Curve|Cadence|DeviceCalls|BatchFit|LostWork|Config|Comparison|.*(Options|Arguments|Shape|Steps|Error|Modelled)"
)
INTRODUCTION = """# API reference

These names are public, and every later release keeps them. Anything else is private, whatever its
name. `help(name)` shows the full docstring with an example; the examples take `import stepcalc as sc` as given.
"""


def signature(function):
    own = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in own if each.name != "self"]
    return str(inspect.Signature(bare))


def public(module):
    module = importlib.import_module(module)
    return {
        name: getattr(module, name)
        for name in module.__all__
        if not inspect.ismodule(getattr(module, name))
    }


def entries(module):
    """The heading and the object of each public name, and of each public member of a class."""
    for name, value in public(module).items():
        if inspect.isclass(value) and ANSWERS.fullmatch(name):
            fields = (
                [field.name for field in attrs.fields(value) if field.name[0] != "_"]
                if attrs.has(value)
                else []
            )
            yield name + (f": {', '.join(fields)}" if fields else ""), value
        else:
            yield name + signature(value), value
        for member, each in vars(value).items() if inspect.isclass(value) else ():
            if member.startswith("_"):
                continue
            if isinstance(each, property):
                yield f"{name}.{member}", each
            elif isinstance(each, staticmethod) or inspect.isfunction(each):
                yield f"{name}.{member}{signature(getattr(value, member))}", getattr(value, member)


def prose(value):
    return (
        re.split(r"^\s*>>>", inspect.getdoc(value) or "", flags=re.MULTILINE)[0]
        .strip()
        .replace("<", "&lt;")
    )


def reference():
    sections = [INTRODUCTION]
    for module in MODULES:
        sections.append(f"## {module}\n")
        if module == "stepcalc.lr":  # its docstring holds the arguments that all curves share
            sections.append(
                prose(importlib.import_module(module))
                .partition("\n\n")[2]
                .partition(" The examples use")[0]
                + "\n"
            )
        sections += [f"#### `{heading}`\n\n{prose(value)}\n" for heading, value in entries(module)]
    return "\n".join(sections)


def surface():
    return [f"{module}.{heading}" for module in MODULES for heading, _ in entries(module)]


def test_the_public_surface_is_the_pinned_one():
    assert (
        surface()
        == (ROOT / "tests/fixtures/public-api.txt").read_text(encoding="utf-8").splitlines()
    )


def test_the_reference_is_current():
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == reference()


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_has_an_example_and_every_member_a_docstring(module):
    assert [
        name for name, value in public(module).items() if ">>>" not in (value.__doc__ or "")
    ] == []
    assert [heading for heading, value in entries(module) if not prose(value)] == []


if __name__ == "__main__":
    sys.path.append(str(ROOT / "tests/live/poptorch_stand_in"))
    (ROOT / "docs/api.md").write_text(reference(), encoding="utf-8")
