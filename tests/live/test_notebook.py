"""The notebook runs, and shows what stepcalc prints today.

`python -m tests.live.test_notebook` refreshes its outputs.
"""

import base64
import io
import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

from tests.helpers.paths import ROOT

NOTEBOOK = ROOT / "docs" / "three-jobs.ipynb"
PALETTE_SIZE = 64  # a palette makes a plot a third of the size


def stored_notebook():
    return nbformat.read(NOTEBOOK, as_version=4)


def executed_notebook():
    """The notebook after a fresh run, with no record of where or when that was."""
    notebook = stored_notebook()
    environment = dict(os.environ)
    environment.pop("MPLBACKEND", None)  # so that plots go inline
    client = NotebookClient(
        notebook, record_timing=False, coalesce_streams=True, startup_timeout=300
    )
    client.execute(cwd=str(ROOT), env=environment)
    notebook.metadata.language_info = {"name": "python"}
    return notebook


def comparable(output):
    """An output without what depends on the installed versions: pixels, and pandas's HTML."""
    data = output.get("data", {"text/plain": output.get("text")})
    if "image/png" in data:
        return "a plot"
    html = data.get("text/html", "")
    if "dataframe" in html:
        return data["text/plain"]
    return data["text/plain"], html


def comparable_outputs(cell):
    return [comparable(output) for output in cell.get("outputs", [])]


def test_the_stored_outputs_are_current():
    for stored, executed in zip(stored_notebook().cells, executed_notebook().cells):
        assert comparable_outputs(stored) == comparable_outputs(executed), (
            "run `python -m tests.live.test_notebook` to refresh the notebook"
        )


def test_it_is_valid_and_names_no_local_path():
    nbformat.validate(stored_notebook())
    text = NOTEBOOK.read_text(encoding="utf-8")
    assert [path for path in (ROOT, Path.home(), sys.prefix) if f"{path}{os.sep}" in text] == []


def shrink_png(encoded):
    image = Image.open(io.BytesIO(base64.b64decode(encoded)))
    smaller = io.BytesIO()
    image.convert("RGB").quantize(PALETTE_SIZE).save(smaller, "png")
    return base64.b64encode(smaller.getvalue()).decode()


def refresh():
    notebook = executed_notebook()
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            if "image/png" in data:
                data["image/png"] = shrink_png(data["image/png"])
    nbformat.write(notebook, NOTEBOOK)


if __name__ == "__main__":
    refresh()
