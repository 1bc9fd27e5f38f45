"""Draw the paths of finished studies side by side, as the README does.

python examples/paths_figure.py examples/*b.summary.json docs/paths.png
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

ROWS = {
    ("bail", "reply"): "Bail, through the text of the reply",
    ("bail", "refusal"): "Bail, through refusal's direction",
    ("bail", "bail"): "Bail, through its own direction",
    ("refusal", "bail"): "Refusal, through bail's direction",
    ("refusal", "refusal"): "Refusal, through its own direction",
}

*sources, target = sys.argv[1:]
figure = Figure(figsize=(7, 3), layout="constrained")
panel = figure.subplots()
for number, source in enumerate(sources):
    summary = json.loads(Path(source).read_text(encoding="utf-8"))
    paths = {(e["behaviour"], e["through"]): e for e in summary["paths"] if e["cause"] == "any"}
    shares, lows, highs = ([paths[row][key] for row in ROWS] for key in ("share", "low", "high"))
    places = [row + 0.25 * (number - (len(sources) - 1) / 2) for row in range(len(ROWS))]
    panel.hlines(places, lows, highs, color=f"C{number}")
    panel.plot(shares, places, "os^"[number % 3], label=Path(summary["model_name"]).name)
panel.axvline(0, color="grey", linewidth=0.8)
panel.set_yticks(range(len(ROWS)), ROWS.values())
panel.set_xlabel("Share of the behaviour's response, with its 95% interval")
panel.spines[["top", "right"]].set_visible(False)
panel.invert_yaxis()
figure.legend(loc="outside upper right", ncols=len(sources), frameon=False)
figure.savefig(target, dpi=150)
