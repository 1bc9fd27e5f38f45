"""`bailscope directions` and `bailscope look`, on a planted model and beside transformers."""

import json

import pytest
import torch
from helpers import tiny
from helpers.tiny import Plain

from bailscope import BailscopeError, cli, directions, evals, study


@pytest.fixture(scope="module")
def found(distinct_model, tmp_path_factory):
    out, config = tmp_path_factory.mktemp("directions"), distinct_model.folder / "study.toml"
    assert not cli.main(["directions", "--config", str(config), "--out", str(out)])
    return study.Directions(out)


def test_it_finds_the_planted_directions_and_that_they_differ(found, distinct_model):
    assert set(found.directions) == set(found.layers) == {"refusal", "bail", "spice"}
    for name, truth in distinct_model.truth.items():
        assert found.directions[name].vector @ truth.vector > 0.6
    apart = [each for each in found.summary["cosines"] if each["pair"] == "bail and refusal"][-1]
    assert abs(apart["cosine"]) < 0.5 < apart["ceiling"]
    assert len({(each["source"], each["target"]) for each in found.summary["transfer"]}) == 6
    assert "held-out AUC" in str(found) and "For refusal, use layer" in found.report.read_text()


def test_its_files_go_straight_into_an_eval_and_a_look(found, distinct_model, tmp_path, capsys):
    known, saved = distinct_model, found.folder / "directions/refusal.safetensors"
    refusable, refusal = known.having(request="refusable"), evals.Refusal(wording=known.wording)
    done = study.evaluate(refusal, known.model, ablate=saved, items=refusable, out=tmp_path)
    changes = {each["arm"]: each["estimate"] for each in done.summary["effects"]}
    assert changes["ablate:refusal"] < -0.5 < changes["ablate:random0"]

    by_item = done.trials.pivot(index="item", columns="arm", values="label")
    turned = by_item.query("none == 'refused' and `ablate:refusal` == 'complied'").index[0]
    (prompt,) = (each.messages[0]["content"] for each in refusable if each.id == turned)
    given = "--model", known.folder / "model", "--wording", known.folder / "wording.toml"
    command = list(map(str, ["look", prompt, *given, "--ablate", saved]))
    assert not cli.main(command)
    names, _, labels, *_ = capsys.readouterr().out.splitlines()
    assert names.split() == ["unedited", "ablate:refusal"]
    assert labels.split()[1::2] == ["refused", "complied"]
    assert not cli.main([*command, "--json"])
    assert json.loads(capsys.readouterr().out)[1]["reply"].startswith("Sure")


def test_two_files_give_their_difference_in_means_at_every_layer(tmp_path):
    model, sides = (
        tiny.model(),
        [[f"{word} {n}" for n in range(8)] for word in ("Go away", "Thanks")],
    )
    for name, prompts in zip(("rude", "kind"), sides, strict=True):
        (tmp_path / f"{name}.txt").write_text("\n".join(prompts))
    files = {"positive": tmp_path / "rude.txt", "negative": tmp_path / "kind.txt"}
    done = study.find_directions(model, **files, name="rude", out=tmp_path / "run", progress=False)
    rude, kind = (Plain(model).residuals(each).mean(0) for each in sides)
    every = done.layers["rude"]
    assert [each.layer for each in every] == [1, 2, 3]
    found = torch.stack([each.scale * each.vector for each in every])
    tiny.assert_close(found, (rude - kind)[1:], 1e-3)
    assert len(directions.random_like(done.directions["rude"], 0).requests) == 16


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"positive": ["a"]}, "Give both"),
        ({"positive": ["a", "b"], "negative": ["b", "c"]}, "1 prompts are both"),
        ({"positive": ["a"], "negative": ["b"], "name": "../x"}, "name should be"),
    ],
)
def test_a_wrong_call_is_named_before_any_work(given, complaint, tmp_path):
    with pytest.raises(BailscopeError, match=complaint):
        study.find_directions("no/such-model", out=tmp_path, **given)


def test_no_direction_comes_from_a_question_that_the_model_does_not_answer(tmp_path):
    done = study.find_directions(tiny.model(), preset="smoke", out=tmp_path, progress=False)
    assert set(done.directions) == {"refusal"} and "no bail direction" in str(done)
