"""A study's paths and its verdict, from whichever way its directions were found."""

import math
from dataclasses import replace
from typing import Any

from bailscope.comparison import Verdict
from bailscope.comparison.rule import INCONCLUSIVE
from bailscope.paths import Paths, tracing
from bailscope.paths.evidence import Evidence
from bailscope.study.findings import Findings
from bailscope.study.materials import Materials
from bailscope.study.presets import Preset
from bailscope.study.settings import Settings


def on_test(found: Findings, materials: Materials, settings: Settings) -> Evidence:
    return tracing.evidence_on(
        found.readings,
        found.plan,
        settings.compare,
        materials.traced,
        materials.harmless.test,
        settings.margin,
        settings.preset.guard,
        materials.fewer,
    )


def paths(found: Findings, evidence: Evidence, settings: Settings, by_matrix: Verdict) -> Paths:
    """Directions that did not come from the search are judged by their causal matrix."""
    if found.plan.predictions:
        return tracing.judged(evidence)
    table = tracing.table(evidence.shares)
    if (
        settings.removal == "mean"
        and by_matrix.name == "distinct"
        and (common := evidence.common_causes())
    ):
        by_matrix = replace(
            by_matrix,
            name=INCONCLUSIVE,
            statement="The two directions are separate, but a common one is not ruled out.",
            reasons=[f"Both may respond to {' and '.join(common)}, and nothing looked upstream."],
            would_change=["Search by gradients, as the default settings do."],
        )
    scores = evidence.shares.measured.table
    return Paths(table, tracing.depth(found.plan), by_matrix, found.plan.directions, scores, {})


def evidence(traced: Paths, materials: Materials, preset: Preset) -> dict[str, Any]:
    """The verdict's evidence, with `advice`: the settings that may settle it, if any would."""
    described, advice = traced.verdict.to_dict(), {}
    if wanted := traced.wanted:
        fit, test = (math.ceil(wanted[split] / 2) for split in ("fit", "test"))
        advice = {
            name: [fit, getattr(preset, name).select or "all", test]
            for name in ("refusable", "benign")
        }
        used = {"fit": len(materials.pool.fit), "test": len(materials.traced)}
        more = " and ".join(
            f"{wanted[s]:,} items to {s} on (this had {n:,})"
            for s, n in used.items()
            if wanted[s] > n
        )
        remedy = (
            f"A verdict may take about {more}. If you gave your own items, "
            "note that only two fifths of them can be fitted on, and two fifths tested on."
        )
        described["would_change"] = [remedy, *described["would_change"]]
    return described | {"advice": advice}
