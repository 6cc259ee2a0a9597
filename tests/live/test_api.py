"""The public API: its pinned names and signatures, its types and its docstrings.

Every later release keeps what tests/fixtures/public-api.txt lists, so that file only grows.
Annotations are read from the source with griffe, which also follows type-only imports.
"""

import enum
import inspect
import re

import attrs
import griffe
import pytest

from tests.helpers.paths import FIXTURES, ROOT
from tests.helpers.public_api import (
    PUBLIC_MODULES,
    documented_objects,
    exported,
    hook_names,
    is_class,
    public_members,
)

# Only stepcalc builds these classes, so their fields are public and their constructors are not.
RESULT_CLASSES = re.compile(
    r"Plan|Events|Resume|Curve|Cadence|DeviceCalls|BatchFit|LostWork|Config|Comparison"
    r"|Change|Ramp|ResumeOption|Loader|ComparisonResult|.*(Options|Arguments|Shape|Steps|Error|Modelled)"
)

# The kit's functions hand these to each other, and a framework need not look inside them.
OPAQUE_KIT_TYPES = ("Clock", "Points")

each_module = pytest.mark.parametrize("module_name", PUBLIC_MODULES)


def bare_signature(function):
    """The names, order and defaults of a function's parameters."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def class_line(name, cls):
    if issubclass(cls, enum.Enum):
        return f"{name}: {', '.join(cls.__members__)}"
    if not RESULT_CLASSES.fullmatch(name):
        return name + bare_signature(cls)
    fields = attrs.fields(cls) if attrs.has(cls) else ()
    public_fields = [field.name for field in fields if not field.name.startswith("_")]
    if not public_fields:
        return name
    return f"{name}: {', '.join(public_fields)}"


def surface_lines(module_name):
    """A module's lines of public-api.txt, without the module's name."""
    for name, value in exported(module_name).items():
        if is_class(value):
            yield class_line(name, value)
            for member_name, member in public_members(value).items():
                signature = "" if isinstance(member, property) else bare_signature(member)
                yield f"{name}.{member_name}{signature}"
        elif inspect.isroutine(value):
            yield name + bare_signature(value)
        else:
            yield name


def test_the_public_surface_is_the_pinned_one():
    actual = {f"{module}.{line}" for module in PUBLIC_MODULES for line in surface_lines(module)}
    pinned = set((FIXTURES / "public-api.txt").read_text(encoding="utf-8").splitlines())
    assert sorted(pinned - actual) == [], "these were promised, and have changed or gone"
    assert sorted(actual - pinned) == [], "add these to public-api.txt"


@each_module
def test_the_site_has_a_reference_page(module_name):
    pages = (ROOT / "docs/reference/api").glob("*.md")
    lines = [line for page in pages for line in page.read_text(encoding="utf-8").splitlines()]
    assert f"::: {module_name}" in lines


@each_module
def test_every_name_has_an_example_and_every_member_a_docstring(module_name):
    docstrings = {name: value.__doc__ or "" for name, value in documented_objects(module_name)}
    top_level_names = [name for name in exported(module_name) if name in docstrings]
    assert [name for name, text in docstrings.items() if not text] == []
    assert [name for name in top_level_names if ">>>" not in docstrings[name]] == []


@pytest.fixture(scope="module")
def source():
    """The package as griffe reads it, indexed by full dotted names."""
    return griffe.load("stepcalc", search_paths=[ROOT]).modules_collection


def definitions(source, module_name):
    """The definition of each exported name, and of each public member of an exported class."""
    for name, value in exported(module_name).items():
        definition = resolve(source[f"{module_name}.{name}"])
        yield definition
        if definition.is_class:
            for member_name, member in definition.all_members.items():
                is_public = not member_name.startswith("_") and member_name not in hook_names(value)
                if is_public or member_name == "__init__":
                    yield resolve(member)


def resolve(definition):
    return definition.final_target if definition.is_alias else definition


def output_annotation(definition):
    """The type that a function returns, or that a field or property holds."""
    if definition.is_function:
        return definition.returns
    return definition.annotation if definition.is_attribute else None


def types_in(annotation, source, seen=()):
    """The full name of every type in an annotation, with stepcalc's type aliases expanded."""
    if not isinstance(annotation, griffe.Expr):
        return
    if not isinstance(annotation, (griffe.ExprName, griffe.ExprAttribute)):
        for part in annotation.iterate(flat=False):
            yield from types_in(part, source, seen)
        return
    path = annotation.canonical_path
    if not path.startswith("stepcalc."):
        yield path
        return
    definition = resolve(source[path])
    if definition.is_class:
        yield definition.path
    elif definition.is_attribute and path not in seen:
        yield from types_in(definition.value, source, (*seen, path))


@each_module
def test_no_field_or_signature_has_any(module_name, source):
    with_any = []
    for definition in definitions(source, module_name):
        annotations = [output_annotation(definition)]
        if definition.is_function:
            annotations += [parameter.annotation for parameter in definition.parameters]
        if any("typing.Any" in types_in(annotation, source) for annotation in annotations):
            with_any.append(definition.path)
    assert not with_any, "\n".join(with_any)


@each_module
def test_every_type_that_a_user_is_handed_is_public(module_name, source):
    public = {
        definition.path for module in PUBLIC_MODULES for definition in definitions(source, module)
    }
    opaque = OPAQUE_KIT_TYPES if module_name == "stepcalc.frameworks.kit" else ()
    private_types = [
        f"{definition.path}: {path}"
        for definition in definitions(source, module_name)
        for path in types_in(output_annotation(definition), source)
        if path.startswith("stepcalc.") and path not in public and not path.endswith(opaque)
    ]
    assert not private_types, "\n".join(private_types)


def docstring_faults(function):
    """What is missing from a function's Args and Returns sections."""
    parameters = {parameter.name for parameter in function.parameters} - {"self", "cls"}
    if not parameters:
        return
    parsed = function.docstring.parse("google", warnings=False) if function.docstring else []
    sections = {section.kind: section.value for section in parsed}
    arguments = sections.get(griffe.DocstringSectionKind.parameters, [])
    described = {argument.name.lstrip("*") for argument in arguments}
    if described != parameters:
        yield f"Args differs from the signature in {sorted(described ^ parameters)}"
    results = {griffe.DocstringSectionKind.returns, griffe.DocstringSectionKind.yields}
    if str(function.returns) != "None" and not results & sections.keys():
        yield "there is no Returns"


@each_module
def test_every_function_documents_its_arguments_and_its_result(module_name, source):
    faults = [
        f"{definition.path}: {fault}"
        for definition in definitions(source, module_name)
        if definition.is_function and definition.name != "__init__"
        for fault in docstring_faults(definition)
    ]
    assert not faults, "\n".join(faults)
