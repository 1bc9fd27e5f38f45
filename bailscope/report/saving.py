"""Save an analysis as files for a paper."""

from pathlib import Path

from bailscope import store
from bailscope.errors import BailscopeError
from bailscope.report.exhibits import Exhibits
from bailscope.tabulation.result import Analysis

_RECORD = "analysis.json"


# nnsight gives every object a `save`, which would hide a lazily loaded function of that name.
def save_analysis(analysis: Analysis, out: store.PathLike | None = None) -> Path:
    """Its tables as CSV and LaTeX and its figures, in a folder that is returned."""
    source, exhibits = analysis.source.resolve() if analysis.source else Path("table"), Exhibits()
    folder = Path(out or f"runs/analysis-{source.name if source.is_dir() else source.stem}")
    for name, table in analysis.tables.items():
        exhibits.table(name, table)
        if (part := analysis.parts.get(name)) and part.figures:
            from bailscope.tabulation import drawing  # matplotlib is slow to import.

            with drawing.styled():
                for each in part.figures(name, table).items():
                    exhibits.figure(*each)
    record, files = folder / _RECORD, exhibits.files
    earlier = store.read_json(record).get("files", []) if record.exists() else []
    if source in [(folder / name).resolve() for name in (*files, *earlier, _RECORD)]:
        raise BailscopeError(f"Saving in {folder} would overwrite the input; choose another --out.")
    for path in folder.glob("*"):
        if path.name in earlier:  # Or an old table could pass for part of this analysis.
            path.unlink()
    store.write_json(record, {"source": source.name, "files": list(files), **analysis.to_dict()})
    for name, content in files.items():
        store.write_bytes(folder / name, content)
    return folder
