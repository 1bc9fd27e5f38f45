"""Draw bail's paths in finished studies side by side, as the README does.

python examples/paths_figure.py examples/*b.summary.json docs/paths.png
"""

import json
import sys
from pathlib import Path

import pandas as pd

from bailscope import figures

*sources, target = sys.argv[1:]
summaries = [json.loads(Path(each).read_text(encoding="utf-8")) for each in sources]
rows = [
    row | {"behaviour": f"{Path(summary['model_name']).name}:\nbail", "cause": "a harmful request"}
    for summary in summaries
    for row in summary["paths"]
    if (row["behaviour"], row["cause"]) == ("bail", "request")
]
figures.paths(pd.DataFrame(rows)).savefig(target, dpi=150)
