import json
from pathlib import Path


def test_the_first_notebook_runs_and_adding_its_direction_raises_refusal():
    notebook = json.loads(
        (Path(__file__).parents[1] / "notebooks/first_direction.ipynb").read_bytes()
    )
    names = {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    effects = names["stats"].effects(names["results"]).set_index("arm")
    assert effects.loc["add", "low"] > 0


def test_the_manuals_comparison_script_finds_the_planted_mechanism(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[1] / "docs/scripting.md").read_text()
    script = page.split("## The comparison")[1].split("```")[1].removeprefix("python")
    monkeypatch.chdir(tmp_path)
    exec(script, {})
    assert "\nrefusal_feeds_bail: " in capsys.readouterr().out
