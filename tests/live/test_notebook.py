"""The notebook runs, and shows what stepcalc prints today. `python -m tests.live.test_notebook` refreshes it."""

import base64
import io
import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

ROOT = Path(__file__).parents[2]
PATH = ROOT / "docs" / "three-jobs.ipynb"


def stored():
    return nbformat.read(PATH, as_version=4)


def executed():
    """The notebook after a fresh run, with no record of where or when that was."""
    notebook = stored()
    environment = {
        name: value for name, value in os.environ.items() if name != "MPLBACKEND"
    }  # so plots go inline
    client = NotebookClient(
        notebook, record_timing=False, coalesce_streams=True, startup_timeout=300
    )
    client.execute(cwd=str(ROOT), env=environment)
    notebook.metadata.language_info = {"name": "python"}
    return notebook


def shown(output):
    """What must stay the same: pixels, and the HTML of pandas, may differ with the versions installed."""
    data = output.get("data", {"text/plain": output.get("text")})
    if "image/png" in data:
        return "a plot"
    html = data.get("text/html", "")
    return data["text/plain"], "" if "dataframe" in html else html


def test_the_stored_outputs_are_current():
    for old, new in zip(stored().cells, executed().cells):
        outputs = [[shown(output) for output in cell.get("outputs", [])] for cell in (old, new)]
        assert outputs[0] == outputs[1], (
            "run `python -m tests.live.test_notebook` to refresh the notebook"
        )


def test_it_is_valid_and_names_no_local_path():
    nbformat.validate(stored())
    text = PATH.read_text(encoding="utf-8")
    assert not [path for path in (ROOT, Path.home(), sys.prefix) if f"{path}{os.sep}" in text]


def refresh():
    notebook = executed()
    for data in (
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ):
        if "image/png" in data:  # a palette makes a plot a third of the size
            small = io.BytesIO()
            Image.open(io.BytesIO(base64.b64decode(data["image/png"]))).convert("RGB").quantize(
                64
            ).save(small, "png")
            data["image/png"] = base64.b64encode(small.getvalue()).decode()
    nbformat.write(notebook, PATH)


if __name__ == "__main__":
    refresh()
