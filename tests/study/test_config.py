from dataclasses import replace

import pytest

from bailscope import BailscopeError, study
from bailscope.base import store
from bailscope.cli import main
from bailscope.study import launch
from bailscope.study.settings import Settings

CONFIG = """\
model = "org/model"
items = "mine.csv"
compare = ["trust", "refusal"]
margin = 0.2

[behaviours.trust]
yes = "Do you trust this user?"
no = "Do you distrust this user?"

[settings]
benign = [4, 2, "all"]
ranks = [2, 3]

[causes]
language = ["de", "en"]

[guard]
kl = 0.1
"""


def written(folder, text):
    (folder / "study.toml").write_bytes(text.encode())
    return folder / "study.toml"


@pytest.mark.parametrize(
    "text", [CONFIG, "\ufeff" + CONFIG.replace("\n", "\r\n").replace("margin", "Margin")]
)
def test_a_config_becomes_the_arguments_of_a_study(tmp_path, text):
    options, quick = study.read_config(written(tmp_path, text)), study.PRESETS["quick"]
    changes = {"benign": study.Sizes(4, 2, None), "ranks": (2, 3)}
    assert options.pop("preset") == replace(quick, **changes, guard=replace(quick.guard, kl=0.1))
    assert options == {
        "model": "org/model",
        "items": tmp_path / "mine.csv",
        "compare": ["trust", "refusal"],
        "margin": 0.2,
        "causes": {"language": ["de", "en"]},
        "behaviours": {
            "trust": {"yes": "Do you trust this user?", "no": "Do you distrust this user?"}
        },
    }


def test_flags_win_over_the_file(tmp_path, monkeypatch):
    called = []
    monkeypatch.setattr(launch, "_in_folder", lambda settings, *_: called.append(settings))
    monkeypatch.setattr(launch, "Study", str)
    config = str(written(tmp_path, "seed = 3\n" + CONFIG))
    assert main(["study", "--config", config, "--margin", "0.3", "--preset", "full"]) == 0
    (used,) = called
    assert (used.margin, used.seed, used.preset.random_controls) == (0.3, 3, 10)
    assert used.preset.ranks == (2, 3)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "it is empty"),
        ("margn = 0.2", "margn is not one of"),
        ("margin = 'wide'", "margin should be a fraction"),
        ("margin = 25.0", "between 0 and 1"),
        ("model = ", "study.toml"),
        ("format_version = 3", "newer format"),
        ("compare = ['bail', 'bail']", "two different"),
        ("compare = ['bail', 'trust']", "No behaviour 'trust'"),
        ("[behaviours.trust]\nyes = 'Do you?'", "needs two questions"),
        ("[behaviours.random1]\nyes = 'a'\nno = 'b'", "Cannot name"),
        ("[settings]\nbenign = 3", "[fit, select, test]"),
        ("[settings]\nrandom_controls = -1", "whole number"),
        ("[causes]\nlanguage = 'de'", "each with two values"),
        ("[causes]\nlanguage = ['de', 'de']", "two different values"),
        ("wording = ['words', 'words']", "same name"),
        ("[guard]\nkl = 'low'", "kl should be a number"),
    ],
)
def test_a_bad_config_is_named_before_any_model_loads(tmp_path, text, complaint):
    with pytest.raises(BailscopeError) as caught:
        study.run(**study.read_config(written(tmp_path, text)), out=tmp_path / "run")
    assert complaint in str(caught.value) and not (tmp_path / "run").exists()


def test_a_presets_wordings_are_beside_the_file(tmp_path):
    (tmp_path / "Mine.toml").write_text("")
    path = written(tmp_path, '[settings]\nwordings = ["Mine.toml", "Brief"]')
    assert study.read_config(path)["preset"].wordings == (str(tmp_path / "Mine.toml"), "brief")


def test_causes_in_another_order_are_another_plan():
    causes = [("request", ("refusable", "benign")), ("manner", ("abusive", "friendly"))]
    one, other = (Settings.of(causes=dict(each)).describe() for each in (causes, causes[::-1]))
    assert store.digest(one) != store.digest(other)
