"""Each notebook runs in a kernel of its own, and then a last cell checks what it found."""

import nbformat
import pytest
from helpers import tiny
from helpers.machine import ROOT, SMALL_MODEL
from nbclient import NotebookClient

pytestmark = pytest.mark.slow

NOTEBOOKS = ROOT / "notebooks"
FINDINGS = {
    "1_first_direction": "direction.layer in range(1, 25) and len(controls.dropna()) == 5",
    "2_spice_paper": "list(by_tone['yes'].sort_values()) == [28, 93, 156] and len(parts) == 2",
    "3_bail_against_refusal": "known.verdict == 'refusal_feeds_bail' and real.report.is_file()"
    " and 'head 0 of block 0' in str(where)",
    "4_your_own_behaviour": "difference < 1e-3 < (by_lens - bridge(tokens)).abs().max()",
}


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
@pytest.mark.parametrize("model", ["tiny", pytest.param("real", marks=pytest.mark.long)])
def test_a_notebook_runs_and_finds_what_it_says(path, model, tmp_path, request):
    if "data.fetch" in path.read_text(encoding="utf-8"):
        request.getfixturevalue("public_sets")
    notebook = nbformat.read(path, as_version=4)
    if model == "tiny":
        stand_in = tiny.save(tmp_path / "tiny")
        for cell in notebook.cells:
            source = cell.source.replace(SMALL_MODEL, stand_in).replace("layer=20", "layer=2")
            cell.source = source.replace(
                'readings, "distrust"', 'readings, "distrust", least_mass=0'
            )
    notebook.cells.append(nbformat.v4.new_code_cell(f"assert {FINDINGS[path.stem]}"))
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    shown = [each.get("data", {}) for cell in notebook.cells for each in cell.get("outputs", ())]
    assert any("text/html" in each for each in shown)
