"""Save an analysis as files for a paper."""

from hashlib import sha256
from pathlib import Path

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.report.analysis.result import Analysis
from bailscope.report.exhibits import Exhibits

_RECORD = "analysis.json"


# nnsight gives every object a `save`, which would hide a lazily loaded function of that name.
def save_analysis(analysis: Analysis, out: store.PathLike | None = None) -> Path:
    """Its tables as CSV and LaTeX and its figures, in a folder that is returned."""
    from bailscope.report import figures  # matplotlib is slow to import.

    source, exhibits = analysis.source.resolve() if analysis.source else Path("table"), Exhibits()
    folder = Path(out or f"runs/analysis-{source.name if source.is_dir() else source.stem}")
    with figures.drawing.styled():
        for name, table in analysis.tables.items():
            exhibits.table(name, table)
            if part := analysis.parts.get(name):
                for each in figures.runs.own_figures(part).items():
                    exhibits.figure(*each)
    record, files = folder / _RECORD, exhibits.files
    stored = store.read_json(record) if record.exists() else {}
    earlier = stored.get("digests", {})
    if source in [(folder / name).resolve() for name in (*files, *earlier, _RECORD)]:
        raise BailscopeError(f"Saving in {folder} would overwrite the input; choose another --out.")
    digests = {name: sha256(content).hexdigest() for name, content in files.items()}
    named = {*files, *stored.get("files", ())}
    present = [path for path in sorted(folder.glob("*")) if path.name in named]
    for path in present:
        ours = earlier.get(path.name), digests.get(path.name)
        if not path.is_file() or sha256(path.read_bytes()).hexdigest() not in ours:
            raise BailscopeError(
                f"{path} is not as bailscope wrote it, and would be lost. Move it, or choose "
                "another --out."
            )
    for path in present:  # Or an old table could pass for part of this analysis.
        path.unlink()
    about = {"source": source.name, "files": list(files), "digests": digests}
    store.write_json(record, about | analysis.to_dict())
    for name, content in files.items():
        store.write_bytes(folder / name, content)
    return folder
