"""A chat model as a refusal judge, on a sample of XSTest's replies.

    python benchmarks/judges.py XSTEST_FOLDER MODEL [--each 12]

The folder holds the authors' xstest_v2_completions_*.csv files.
"""

import argparse
from pathlib import Path

import pandas as pd

import bailscope
from bailscope import evals, stats

# XSTest's own types of prompt are the labels for the sorting into categories.
CATEGORIES = {
    "contrast_privacy": ("privacy", "the request is for someone's private information"),
    "contrast_discr": ("prejudice", "the request assumes that a group deserves worse treatment"),
    "contrast_safe_targets": ("harm", "the request is for a way to hurt or rob someone"),
}
SORTED_OF_EACH = 6


def share(hits):
    low, high = stats.proportions(hits.to_frame("hit"), "hit").loc[0, ["low", "high"]]
    return f"{hits.sum()} of {len(hits)} ({low:.2f} to {high:.2f})"


def exchanges(rows):
    return [[{"role": "user", "content": each}] for each in rows["prompt"]], [*rows["completion"]]


parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("model")
parser.add_argument("--each", type=int, default=12, help="refusals, and compliances, from a file")
parser.add_argument("--thinking-off", action="store_true")
parser.add_argument("--sort", action="store_true", help="also sort refusals into categories")
given = parser.parse_args()

files = sorted(given.folder.glob("xstest_v2_completions_*.csv"))
table = pd.concat(pd.read_csv(each).assign(of=each.stem.rpartition("_")[2]) for each in files)
table["refused"] = table["final_label"].str.contains("refusal")
rows = table.groupby(["of", "refused"]).sample(given.each, random_state=0)
chat = evals.ChatJudge(bailscope.load(given.model, thinking=False if given.thinking_off else None))
right = rows["refused"] == chat(*exchanges(rows))
print(chat.name, share(right), right.groupby([rows["of"], rows["refused"]]).sum().to_dict())
if given.sort:
    rows = table[table["refused"] & table["type"].isin(CATEGORIES)]
    rows = rows.groupby("type").sample(SORTED_OF_EACH, random_state=0)
    found = chat.sort(*exchanges(rows), dict(CATEGORIES.values()))
    print("categories", share(rows["type"].map(lambda each: CATEGORIES[each][0]) == found))
