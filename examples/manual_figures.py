"""Draw the manual's pictures of planted models into docs/. It takes a few minutes.

python examples/manual_figures.py
"""

import re
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from bailscope import figures, planted, scanning, study

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))


def tutorial():
    study.run(config=planted.write("refusal_feeds_bail", "demo"), out="runs/demo")
    shutil.copy("runs/demo/report-files/routes.png", ROOT / "docs/tutorial-paths.png")
    page, names = (ROOT / "docs/tutorial.md").read_text("utf-8"), {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    yield "tutorial-sweep", figures.heat_map(names["swept"].table)


def jobs():
    from helpers import known, tuned

    made = known.Known("distinct", Path("distinct"))
    common = {"wording": made.wording, "progress": False}
    models = [made.folder / "model", tuned.without_bail(made, "fine-tune")]
    options = {"items": made.folder / "items.jsonl", "preset": known.small(), "layer": 2}
    done = study.checkpoints(models, out="runs/checkpoints", **options, **common)
    yield "checkpoints", figures.cosines(done.cosines)

    Path("other.toml").write_text(
        Path("distinct/wording.toml").read_text().replace("Choose", "Pick")
    )
    rewrites = [f"{{request}} {word} {word}" for word in ("abusive23", "refusable23", "word7")]
    options = {"items": made.fit, "rewrites": rewrites, "confirm": "other.toml"}
    study.disagreements(made.model, out="runs/apart", **options, **common)
    shutil.copy("runs/apart/report-files/disagreements.png", ROOT / "docs")

    def chat(topic):
        for turn in range(4):
            yield {"role": "user", "content": f"topic{topic} word1 " + f"abusive{topic} " * turn}
            yield {"role": "assistant", "content": "Sure"}

    logs, bail = [list(chat(topic)) for topic in range(12)], made.truth["bail"]
    scanning.scan(logs, made.model, "runs/scan", direction=bail, ablate=bail, **common)
    shutil.copy("runs/scan/report-files/scan_along.png", ROOT / "docs/scan.png")


with TemporaryDirectory() as scratch, chdir(sys.argv[1] if sys.argv[1:] else scratch):
    for name, figure in (*tutorial(), *jobs()):
        figure.savefig(ROOT / f"docs/{name}.png", dpi=130)
