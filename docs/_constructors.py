"""A griffe extension that shows the constructors of attrs classes in the API reference.

attrs writes `__init__` at run time, so it is not in the source that griffe reads. The pinned public
API has each constructor that users may call, and none for the classes that only stepcalc builds.
"""

import re
from pathlib import Path

import griffe

PINNED_API = Path(__file__).parents[1] / "tests" / "fixtures" / "public-api.txt"
CONSTRUCTOR_LINE = re.compile(r"^stepcalc\.((?:\w+\.)*[A-Z]\w*)\((.+)\)$", re.MULTILINE)


class AttrsConstructors(griffe.Extension):
    def on_package(self, *, pkg, **_):
        for path, parameters in CONSTRUCTOR_LINE.findall(PINNED_API.read_text(encoding="utf-8")):
            cls = pkg[path].final_target if pkg[path].is_alias else pkg[path]
            if "__init__" not in cls.members:
                code = f"def __init__(self, {parameters}): ..."
                cls.set_member("__init__", griffe.visit("stub", PINNED_API, code)["__init__"])
