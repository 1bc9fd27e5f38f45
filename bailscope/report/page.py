"""Fill the template for a run's kind. Every value is escaped, so a user's text stays text."""

import base64
import hashlib
import os
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from bailscope.base import runs, store
from bailscope.evals.unrelated import is_unrelated
from bailscope.report import analysis, coloured, job_tables, tables, transcripts
from bailscope.report.exhibits import Exhibits
from bailscope.report.lead import WITHDRAWN, Lead
from bailscope.stats.arms import UNEDITED, roles_in


def write(folder: store.PathLike) -> Path:
    """Write `report.html`, and its figures and tables as files, into a finished run's folder."""
    # matplotlib is slow to import.
    from bailscope.evals.tabulation import drawing
    from bailscope.report import job_figures, patching_figures, run_figures, study_figures

    root, exhibits = Path(folder), Exhibits()
    summary, trials = runs.read_summary(root), store.read_table(root / runs.TRIALS)
    summary, plan = _without_home([summary, store.read_json(root / runs.PLAN)])
    named = trials.filter(["model", "reply_from", "judge", "wording"]).map(cache(_without_home))
    kind, trials = summary["kind"], trials.assign(**named)
    is_asked = kind == "scan" or "messages" in trials  # Otherwise there are no transcripts.
    is_whole = kind in ("eval", "scan") or not is_asked
    described = trials if is_whole else trials[trials["arm"] == UNEDITED]
    if kind == "disagreements":  # The search's own prompts are selected, so they give no rates.
        described = described[described["stage"] == "listed"]
    with drawing.styled():
        is_old = summary.get("method") == "removal"
        page = _templates().get_template("study-removal.html" if is_old else f"{kind}.html")
        text = page.render(
            plan=plan,
            lead=Lead(summary, plan),
            summary=summary,
            analysis=analysis.analyze(described) if is_asked else None,
            measured=[] if kind == "scan" or not is_asked else _measured(described),
            transcripts=is_asked
            and (
                transcripts.of_scan(trials, root / runs.ITEMS)
                if kind == "scan"
                else transcripts.of_trials(trials)
            ),
            controls=[arm for arm, role in roles_in(trials).items() if role.is_control]
            if kind == "eval"
            else [],
            exhibits=exhibits,
            withdrawn=WITHDRAWN,
            figures=run_figures,
            job_figures=job_figures,
            patching_figures=patching_figures,
            study_figures=study_figures,
        )
    for name, content in exhibits.files.items():
        store.write_bytes(root / runs.REPORT_FILES / name, content)
    store.write_text(root / runs.REPORT, text)
    return root / runs.REPORT


def _without_home(value: Any) -> Any:
    """A report is for sharing, and a home folder's path names its user."""
    if isinstance(value, dict):
        return {_without_home(name): _without_home(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_home, value))
    return value.replace(f"{Path.home()}{os.sep}", "~/") if isinstance(value, str) else value


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    script = (files(__package__) / "templates/browser.js").read_text(encoding="utf-8")
    templates.globals |= {
        "tables": tables,
        "job_tables": job_tables,
        "coloured": coloured,
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return templates


def _measured(trials: pd.DataFrame) -> list[dict[str, object]]:
    """How each behaviour was scored, for the methods paragraph."""
    own = trials[(trials["arm"] == UNEDITED) & ~trials["behaviour"].map(is_unrelated)]
    own = own.assign(judge=own.get("judge"))
    counted = {name: (name, "nunique") for name in ("item", "cluster", "variant", "rollout")}
    groups = own.groupby(["behaviour", "unit"], sort=False, as_index=False)
    return store.records(groups.agg(**counted, judge=("judge", "first")))
