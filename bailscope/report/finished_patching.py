"""A finished patching run, and what it found in words."""

from typing import Any

import pandas as pd

from bailscope.base import numerals
from bailscope.base.summaries import PatchingSummary, Records
from bailscope.evals.tabulation import text
from bailscope.report.finished_jobs import _Tabled


class Patching(_Tabled[PatchingSummary]):
    """A finished patching run, read from its folder. docs/patching.md describes the tables."""

    _kind = "patching"

    @property
    def effects(self) -> pd.DataFrame:
        return pd.DataFrame(self.summary["effects"]).astype({"head": "Int64"})

    @property
    def agreement(self) -> pd.DataFrame:
        return pd.DataFrame(self.summary["agreement"])

    def _tables(self) -> dict[str, pd.DataFrame]:
        said = text.paragraphs(answer(effects := self.summary["effects"]))
        return {said: strongest(effects).head(5), "Attribution's error in log-odds": self.agreement}


def strongest(effects: Records) -> pd.DataFrame:
    """The heads and MLPs that were patched exactly, with their 95% intervals."""
    rows, names = _ranked(effects), ("fall", "rise", "share", "restored")
    return pd.DataFrame({"site": _name(e)} | {n: _shown(e, n) for n in names} for e in rows)


def answer(effects: Records) -> str:
    top = (ranked := _ranked(effects))[0]
    moves = f"`{top['cause']}` moves {top['behaviour']} by {_shown(top, 'response')} log-odds"
    if top["share"] is None:
        return f"There is no clear effect to locate: the cause {moves}."
    among = "" if top["sample"] == "all" else f" of the {len(ranked)} patched exactly"
    return (
        f"The cause {moves}, and the strongest single site{among} is {_name(top)}, where a patch "
        f"removes a share of {_shown(top, 'share')} and restores {_shown(top, 'restored')}."
    )


def _ranked(effects: Records) -> list[dict[str, Any]]:
    exact = (each for each in effects if each["method"] == "exact" and each["part"] != "stream")
    return sorted(exact, key=lambda each: -max(abs(each["fall"]), abs(each["rise"])))


def _name(row: dict[str, Any]) -> str:
    own = {"head": f"head {row['head']}", "mlp": "the MLP", "mixer": "the mixer"}[row["part"]]
    return f"{own} of block {row['layer']}"


def _shown(row: dict[str, Any], name: str) -> str:
    prefix = "" if name == "share" else f"{name}_"
    return numerals.estimate(row[name], row[f"{prefix}low"], row[f"{prefix}high"])
