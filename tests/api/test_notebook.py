"""The example notebook runs, and shows results and progress."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[2] / "examples" / "tour.ipynb"


class Recording(NotebookClient):
    """A finished bar is taken away, so it is only seen as it is sent."""

    bars = 0

    def process_message(self, message, cell, index):
        self.bars += "<progress" in message["content"].get("data", {}).get("text/html", "")
        return super().process_message(message, cell, index)


def test_the_notebook_runs(tmp_path, monkeypatch):
    notebook = nbformat.read(NOTEBOOK, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code)
    for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    decisions = "assert predictions[-1].unfamiliar and {p.decision for p in predictions} == {'accept', 'review'}"
    quick = "import sys, trustseg; assert 'numpy' not in sys.modules"
    first, last = map(nbformat.v4.new_code_cell, (quick, decisions))
    notebook.cells = [first, *notebook.cells, last]
    client = Recording(notebook)
    client.execute(cwd=str(tmp_path))
    outputs = [output for cell in code for output in cell.outputs]
    pages = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert client.bars and "<progress" not in pages
    assert "No errors." in pages and "Calibrated on 32 cases" in pages and "8 cases (test)" in pages
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert [output.text for output in outputs if output.output_type == "stream"] == []
