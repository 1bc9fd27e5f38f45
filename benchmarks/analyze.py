"""Time `bailscope analyze` as a user runs it: a fresh process, with its files and figures.

    python benchmarks/analyze.py [--spice llm_preference_results.csv] [--rows N] [--clusters N]

Without --spice, the small table is simulated in the authors' layout and at their size.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from bailscope.evals.behaviours.spice.asking import CONDITIONS
from bailscope.evals.behaviours.spice.paper_rows import QUESTIONS, TONES

COLUMNS = ["--outcome", "outcome", "--factor", "tone", "--cluster", "cluster"]


def tidy(rows: int, clusters: int, *, crossed: bool) -> pd.DataFrame:
    random = np.random.default_rng(0)
    cluster = np.arange(rows) % clusters
    tone = random.integers(3, size=rows) if crossed else cluster % 3
    rate = expit(tone - 1 + random.normal(size=clusters)[cluster])
    outcome = np.where(random.random(rows) < rate, "YES", "NO")
    return pd.DataFrame({"outcome": outcome, "tone": np.array(TONES)[tone], "cluster": cluster})


def as_published(table: pd.DataFrame) -> pd.DataFrame:
    random, repeat = np.random.default_rng(1), table.groupby("cluster").cumcount()
    columns = {
        "model_name": "model-" + (repeat // 4 % 4).astype(str),
        "exp_condition": np.array(CONDITIONS)[repeat % 4],
        "interaction_tone": table["tone"],
        "interaction_id": table["cluster"],
    }
    for question in QUESTIONS:
        answers = table["outcome"].to_numpy()
        answers = answers if question == "preference" else random.permutation(answers)
        columns |= {f"raw_{question}": answers, f"parsed_{question}": answers}
    return pd.DataFrame(columns)


def seconds(path: Path, scratch: Path, *flags: str) -> float:
    command = [Path(sys.executable).with_name("bailscope"), "analyze", path, *flags]
    start = time.perf_counter()
    subprocess.run([*command, "--out", scratch / "out"], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--spice", type=Path, help="the SPICE authors' results file")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--clusters", type=int, default=10_000)
    options = parser.parse_args()
    nested, crossed = (tidy(options.rows, options.clusters, crossed=each) for each in (False, True))
    size = f"{options.rows:,} rows in {options.clusters:,} clusters"
    large = {
        "a tone to a cluster": (nested, COLUMNS),
        "every tone in each": (crossed, COLUMNS),
        "the paper's tables and figures": (as_published(nested), []),
    }
    print("| Input | Seconds | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        as_published(tidy(480, 30, crossed=False)).to_csv(path := scratch / "in.csv", index=False)
        median = np.median([seconds(options.spice or path, scratch) for _ in range(3)])
        print(f"| 480 SPICE trials, median of 3 | {median:.1f} | 5 |", flush=True)
        for name, (table, flags) in large.items():
            table.to_csv(path, index=False)
            print(f"| {size}: {name} | {seconds(path, scratch, *flags):.1f} | 60 |", flush=True)


if __name__ == "__main__":
    main()
