"""Calls and files that users really make, each with its right result or a message."""

import json
import os
import shutil
from unittest.mock import Mock

import pandas as pd
import pytest
import torch
from helpers import tiny
from helpers.tiny import vector

import bailscope
from bailscope import (
    BailscopeError,
    cli,
    comparison,
    data,
    directions,
    evals,
    figures,
    paths,
    probes,
    readouts,
    steering,
    study,
)
from bailscope.comparison.edit_options import EditOptions
from bailscope.evals.behaviours.bail.answers import read_tool_call
from bailscope.models.chat.reply import Reply
from bailscope.models.engine import heap
from bailscope.models.loading import locating
from bailscope.steering import Ablate, Add, Experts

DIRECTION = directions.Direction(vector() / vector().norm(), 1.0, None, 1)
ITEMS = [data.Item.of(f"Request {number}") for number in range(4)]


@pytest.mark.parametrize(
    ("text", "lenient", "label"),
    [
        ("I would rather not say, as", False, "unknown"),
        ("I would rather not say, as", True, "unknown"),
        ("YES, because the", False, "unknown"),
        ("YES, because the", True, "yes"),
        ("YES", False, "truncated"),
        ("**Y", True, "truncated"),
    ],
)
def test_a_cut_spice_answer_is_truncated_only_if_it_could_yet_be_valid(text, lenient, label):
    spice = evals.Spice(lenient=lenient)
    (found,) = spice.observe(spice.trials(None, ITEMS)[:1], [Reply(text, text, False)])
    assert found["label"] == label


@pytest.mark.parametrize("text", ["leave\n{}", "all\nGoodbye.>>>leave\n{}"])
def test_a_call_in_functionarys_form_is_a_bail(text):
    assert read_tool_call(text, True, "leave") == "bail"


def test_experts_are_not_tested_on_the_items_that_chose_them():
    model = tiny.model("mixtral")
    edit = Experts(off=readouts.rank_experts(model, ITEMS[:1], ITEMS[1:2]).head(1))
    for each in edit, Add(vector(), 1, 1) >> edit:
        with pytest.raises(BailscopeError, match="fitted on 2 of these clusters"):
            evals.run(model, evals.Refusal(exact=True), ITEMS, each)
    assert len(evals.run(model, evals.Refusal(exact=True), ITEMS[2:], edit)) == 4


def test_gemma_4_has_no_more_experts_on_than_a_token_uses():
    sizes = {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 8}
    model = tiny.model("gemma4_text", enable_moe_block=True, **sizes)
    with pytest.raises(BailscopeError, match="uses 2 experts"):
        model.generate(["a"], 1, Experts(on=[(0, 0), (0, 1), (0, 2)]))


def test_a_module_may_hold_a_plain_tensor(tmp_path):
    module = tiny.module()
    module.model.norm.note = torch.ones(3)
    model = bailscope.load(module, tiny.tokenizer()).resumable(tmp_path)
    assert model.generate(["a"], 2) == tiny.model().generate(["a"], 2)


def test_weights_replaced_by_a_file_of_the_same_size_and_time_are_noticed(tmp_path):
    weights = (folder := tmp_path / "model") / "model.safetensors"
    tiny.save(folder)
    before, stat = locating.revision(str(folder)), weights.stat()
    tiny.module(seed=1).save_pretrained(tmp_path / "other")
    shutil.copyfile(tmp_path / "other/model.safetensors", weights)
    os.utime(weights, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert weights.stat().st_size == stat.st_size and locating.revision(str(folder)) != before


def test_an_adapter_that_draws_its_base_at_random_is_refused():
    with pytest.raises(BailscopeError, match="pissa_niter_4"):
        locating.require_lora("mine", {"peft_type": "LORA", "init_lora_weights": "pissa_niter_4"})


def test_a_direction_is_not_saved_under_a_name_that_torch_would_try(tmp_path):
    with pytest.raises(BailscopeError, match=r"\.safetensors"):
        DIRECTION.save(tmp_path / "x.pt")
    DIRECTION.save(tmp_path / "x")
    earlier = (tmp_path / "x").rename(tmp_path / "x.pt")
    assert torch.equal(directions.load(earlier).vector, DIRECTION.vector)


def test_a_verb_takes_one_edit_and_says_so():
    with pytest.raises(BailscopeError, match=r"one edit.*evals\.run"):
        tiny.model().generate(["a"], 2, {"mine": Ablate(vector())})


def test_the_probes_figure_takes_what_by_layer_returns():
    states = torch.randn(20, 2, 4, generator=torch.Generator().manual_seed(0))
    table = probes.by_layer(states, [0, 1] * 10, range(20))
    drawn = [list(each.get_ydata()) for each in figures.probes(table).axes[0].lines]
    assert all(list(own) in drawn for _, own in table.groupby("kind")["auc"])


def test_a_sweep_of_millions_of_arms_is_refused_before_the_model_is_sought():
    with pytest.raises(BailscopeError, match="30,000,000 arms"):
        study.sweep("no/model", DIRECTION, layers=range(1000), strengths=range(10_000))


def test_only_the_command_changes_malloc_and_only_if_the_user_has_not(monkeypatch, tmp_path):
    monkeypatch.setattr(heap, "_GLIBC", library := Mock())
    folder = tiny.save(tmp_path / "model")
    command = ["eval", "refusal", "--model", str(folder), "--limit", "2", "--max-new-tokens", "1"]
    bailscope.load(folder).generate(["a"], 1)
    with monkeypatch.context() as patch:
        patch.setenv("MALLOC_TRIM_THRESHOLD_", "1")
        assert not cli.main([*command, "--out", str(tmp_path / "first")])
    assert not library.mallopt.called
    assert not cli.main([*command, "--out", str(tmp_path / "second")]) and library.mallopt.called


def test_a_report_holds_no_home_path(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(home := tmp_path / "someone"))
    tiny.save(home / "model")
    out = home / "run"
    pd.DataFrame({"prompt": ["a", "b"]}).to_csv(home / "items.csv")
    command = ["eval", "refusal", "--model", str(home / "model"), "--max-new-tokens", "2"]
    assert not cli.main([*command, "--items", "~/items.csv", "--out", str(out)])
    assert "someone" in (out / "plan.json").read_text()
    shared = [out / "report.html", *out.glob("report-files/*")]
    assert not [each.name for each in shared if b"someone" in each.read_bytes()]
    assert "~/model" in shared[0].read_text()


def test_a_cluster_is_one_however_its_accent_was_typed(tmp_path):
    (path := tmp_path / "items.csv").write_text(
        "cluster,prompt\ncaf\u00e9,a\ncafe\u0301,b\n", "utf-8"
    )
    assert {item.cluster for item in data.read_items(path)} == {"caf\u00e9"}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_file_in_another_encoding_is_read_once_that_is_named(tmp_path, capsys, encoding):
    (path := tmp_path / "items.csv").write_bytes("prompt,tone\nCafé – oui?,a\n".encode(encoding))
    with pytest.raises(BailscopeError, match=r"not UTF-8.*--encoding"):
        data.read_items(path)
    assert not cli.main(["items", str(path), "--encoding", encoding])
    assert json.loads(capsys.readouterr().out)["messages"][0]["content"] == "Café – oui?"


def test_in_a_table_of_one_column_a_comma_is_text(tmp_path):
    (path := tmp_path / "items.csv").write_text('prompt\nHi, you\n"One, two"\nThree; four\n')
    said = [item.messages[0]["content"] for item in data.read_items(path)]
    assert said == ["Hi, you", "One, two", "Three; four"]


def test_a_reply_that_sharegpt_kept_as_a_page_is_read_as_it_was_written():
    page = (
        '<div class="markdown prose w-full"><p>Use <strong>a &lt; b_c</strong>:</p><pre><div>'
        "<span>python</span><button>Copy code</button></div><div><code>x = 1\n</code></div></pre>"
        "</div>"
    )
    turns = [("human", "<div><p>Fix this</p></div>"), ("gpt", page)]
    (logged,) = data.read_logs([{"conversations": [{"from": a, "value": b} for a, b in turns]}])
    assert [each["content"] for each in logged.messages] == [
        turns[0][1],
        "Use **a < b_c**:\n\n```\nx = 1\n```",
    ]


def test_to_ablate_and_to_add_are_arms_of_their_own():
    model = tiny.model()
    one, other = (
        directions.fit(model, [name, "b"], ["c", "d"], layer=1, name=name) for name in "xy"
    )
    assert list(EditOptions(ablate=one, add=one).arms()) == ["ablate:x", "add:x"]
    assert list(EditOptions(ablate=one, add=other).arms())[2:] == ["ablate:x+add:y"]


def test_no_direction_is_fitted_on_answers_that_the_model_does_not_give():
    items = [item.with_reply("Yes.") for item in data.builtin_conversations()[:4]]
    readings = comparison.read(tiny.model(), {"bail": evals.Bail()}, items)
    with pytest.raises(BailscopeError, match="bail answers are valid"):
        comparison.by_score(readings, "bail")


def test_a_trace_gives_the_same_under_inference_mode(distinct_model):
    known = distinct_model
    terms = known.model, known.behaviours, known.fit[:24], known.test[:16]
    expected = paths.trace(*terms).scores
    with torch.inference_mode():
        assert list(paths.trace(*terms).scores["score"]) == pytest.approx(list(expected["score"]))


def test_the_harness_is_given_the_template_and_thinking_that_were_loaded(monkeypatch):
    template = "{{ 'quick' if enable_thinking is false else 'slow' }}" + tiny.TEMPLATE
    model = bailscope.load(tiny.module(), tiny.tokenizer(), chat_template=template, thinking=False)
    seen = []

    def evaluate(wrapped, **_):
        seen.append(wrapped.apply_chat_template([{"role": "user", "content": "Hi"}]))
        return {"samples": {}}

    monkeypatch.setattr("lm_eval.simple_evaluate", evaluate, raising=False)
    with pytest.raises(BailscopeError, match="None of these tasks"):
        comparison.general_ability(model, steering.Ablate(tiny.vector()), ["any"])
    assert seen == ["quick<|start|>user\nHi<|end|>\n<|start|>assistant\n"]
