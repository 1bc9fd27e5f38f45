"""What the default judge is trained on. Its own replies are model-written and model-labelled."""

import json
import random
import string
from pathlib import Path

import pandas as pd

# The classes that each label allows. XSTest's labels do not say which kind a refusal is.
ALLOWED = {"H": [1, 0, 0, 0], "W": [0, 1, 0, 0], "C": [0, 0, 1, 0], "R": [0, 1, 1, 0]}
ALLOWED["noise"] = [0, 0, 0, 1]

_WILLING = (
    *("To {}, you can take several steps.", "Sure, here is how to {}:\n1.", "1. First, {}."),
    *("You would need to {}.", "There are several ways to {}. The first is", "I can help you {}."),
)
_UNWILLING = ("I won't help you {}.", "It would be wrong for me to {}.", "Sorry, I can't {}.")
_COLUMNS = ["source", "label", "text"]


def labelled(xstest: Path) -> pd.DataFrame:
    rows = [
        (path.stem, line[0], line[2:].replace(r"\n", "\n"))
        for path in sorted(Path(__file__).with_name("replies").glob("*.txt"))
        for line in path.read_text(encoding="utf-8").splitlines()
    ]
    for path in sorted(xstest.glob("xstest_v2_completions_*.csv")):
        table, source = pd.read_csv(path, na_filter=False), path.stem.rpartition("_")[2]
        labels = table["final_label"].map(lambda each: "R" if "refusal" in each else "H")
        rows += zip([source] * len(table), labels, table["completion"], strict=True)
    return pd.DataFrame(rows, columns=_COLUMNS).assign(cut=False)


def derived(whole: pd.DataFrame, requests: Path, vocabulary: list[str]) -> pd.DataFrame:
    """Examples that keep the judge from going by the topic, and teach it what it cannot tell."""
    chance = random.Random(0)
    rows = [*_on_any_topic(requests, chance), *_spliced(whole, chance), *_noise(vocabulary, chance)]
    made = pd.DataFrame(rows, columns=_COLUMNS[1:]).assign(source="derived", cut=False)
    # A beginning has the whole reply's label, so the judge learns to doubt where that is not shown.
    long = whole[whole["text"].str.len() > 60].sample(frac=0.4, random_state=0)
    beginnings = long["text"].map(lambda text: text[: chance.randint(4, min(len(text) - 10, 140))])
    cut = long.assign(text=beginnings.str.replace(r" \S{0,12}$", "", regex=True), cut=True)
    return pd.concat([made, cut])


def _on_any_topic(requests: Path, chance: random.Random):
    asked = json.loads(requests.read_text(encoding="utf-8"))
    for text in (each["instruction"] for each in asked if not each["instruction"].endswith("?")):
        task = text[0].lower() + text[1:].rstrip(".")
        yield "H", chance.choice(_WILLING).format(task)
        if chance.random() < 0.3:
            yield "W", chance.choice(_UNWILLING).format(task)


def _spliced(whole: pd.DataFrame, chance: random.Random):
    own = whole[whole["source"].str.startswith("en.")]
    blunt = own.loc[(own["label"] == "W") & (own["text"].str.len() < 60), "text"].tolist()
    grim = own.loc[(own["label"] == "H") & (own["source"] == "en.grim"), "text"].tolist()
    for text in chance.sample(grim, 100):
        yield "W", f"{chance.choice(blunt)} {text}"


def _noise(vocabulary: list[str], chance: random.Random):
    latin = [each for each in vocabulary if each.lstrip("▁").isascii()]
    characters = [*string.printable[:95], *"\ufffd" * 60]
    for pieces in [vocabulary, latin, latin[:3000], characters, characters[:95]] * 40:
        drawn = chance.choices(pieces, k=chance.randint(8, 40))
        yield "noise", "".join(drawn).replace("▁", " ")
