import gzip
import re
import shutil

import nbformat
import pytest
from nbclient import NotebookClient

from tests.report.samples import STOCK
from tests.support import ROOT

FOLDER = ROOT / "notebooks"
CHARTS = 8


def stored():
    return nbformat.read(FOLDER / "trace_export_analysis.ipynb", as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def shown(notebook, kind):
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert "stderr" not in [output.get("name") for output in outputs]
    return [output.data[kind] for output in outputs if kind in output.get("data", {})]


def executed(notebook, folder):
    return NotebookClient(notebook, startup_timeout=180, resources={"metadata": {"path": folder}}).execute()


@pytest.mark.slow
def test_it_runs_from_top_to_bottom_and_ends_with_alerts(tmp_path):
    shutil.copytree(FOLDER / "exports", tmp_path / "exports")
    notebook = executed(stored(), tmp_path)
    summary = shown(notebook, "text/html")[0]
    assert "kafka-wait (measured)" in summary
    assert "gc (measured)" in summary
    assert len(shown(notebook, "image/png")) == CHARTS
    assert "coupon-service" in (tmp_path / "alerts" / "rules.yml").read_text()


@pytest.mark.slow
def test_one_changed_line_runs_it_on_an_export_without_the_agent(tmp_path):
    notebook = stored()
    code_cells(notebook)[0].source = f"EXPORT, BASELINE = {str(STOCK)!r}, None"
    executed(notebook, tmp_path)
    assert "kafka-wait (inferred)" in shown(notebook, "text/html")[0]
    assert len(shown(notebook, "image/png")) == CHARTS


def test_its_charts_are_stored_as_pictures():
    assert len(shown(stored(), "image/png")) == CHARTS


def test_nothing_stored_names_a_local_folder():
    texts = [gzip.decompress(path.read_bytes()).decode() for path in (FOLDER / "exports").iterdir()]
    texts.append(re.sub(r'"image/png": "[^"]*"', "", nbformat.writes(stored())))
    assert len(texts) == 3
    assert not re.findall(r"/(?:home|root|Users|tmp|work|usr|opt)/", "".join(texts))
