"""Fill the template for a run's kind. Every value is escaped, so a user's text stays text."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from bailscope.base import runs, store
from bailscope.evals.unrelated import is_unrelated
from bailscope.report import analysis, answers, coloured, job_tables, tables, transcripts
from bailscope.report.exhibits import Exhibits
from bailscope.report.lead import Lead
from bailscope.report.record import Record, damaged_in, without_home
from bailscope.stats.arms import UNEDITED, roles_in


def write(folder: store.PathLike) -> Path:
    """Write `report.html`, and its figures and tables as files, into a finished run's folder."""
    from bailscope.report import figures  # matplotlib is slow to import.

    root, exhibits = Path(folder), Exhibits()
    summary, plan = map(without_home, Record.read(root))
    kind, trials = summary["kind"], store.read_table(root / runs.TRIALS)
    named = trials.filter(["model", "reply_from", "judge", "wording"]).map(cache(without_home))
    trials, damage = trials.assign(**named), damaged_in(summary)
    found: dict[str, Any] = {"analysis": None, "measured": [], "transcripts": None, "twins": None}
    if kind == "scan":
        found["analysis"] = analysis.analyze(trials).with_damage(damage)
        found["transcripts"] = transcripts.of_scan(trials, root / runs.ITEMS)
    elif "messages" in trials:
        described = trials if kind == "eval" else trials[trials["arm"] == UNEDITED]
        if kind == "disagreements":  # The search's own prompts are selected, so give no rates.
            described = described[described["stage"] == "listed"]
        found["analysis"] = analysis.analyze(described).with_damage(damage)
        found |= {
            "measured": _measured(described),
            "transcripts": transcripts.of_trials(trials, {e["arm"]: e["damage"] for e in damage}),
        }
    if summary.get("method") == "interchange":
        found["twins"] = transcripts.of_twins(store.read_table(root / runs.PATHS))
    with figures.drawing.styled():
        page = _templates().get_template(f"{'withdrawn' if 'withdrawn' in summary else kind}.html")
        text = page.render(
            **found,
            plan=plan,
            summary=summary,
            lead=Lead(summary, plan),
            answer=answers.of(summary, found["analysis"]),
            controls=[a for a, role in roles_in(trials).items() if role.is_control]
            if "arm" in trials
            else [],
            exhibits=exhibits,
            figures=figures,
        )
    for name, content in exhibits.files.items():
        store.write_bytes(root / runs.REPORT_FILES / name, content)
    store.write_text(root / runs.REPORT, text)
    return root / runs.REPORT


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    parts = (files(__package__) / f"templates/{e}.js" for e in ("page", "transcripts", "twins"))
    script = "".join(each.read_text(encoding="utf-8") for each in parts)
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
