import json

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import tiny
from helpers.known import small
from helpers.scripted import messages
from helpers.tiny import Plain
from helpers.verbs import tokens_run
from sklearn.metrics import adjusted_rand_score

from bailscope import BailscopeError, analysis, data, evals, probes, scanning, study
from bailscope.cli import main
from bailscope.data.logs import read_logs
from bailscope.study.scanning import chunks, kinds
from bailscope.study.scanning.turns import Scorer

BRIEF = evals.Bail(wording=evals.read_wording("brief"), max_new_tokens=5, write_on=False)
CHATS = [["NA", "007", "Why?", "Café 🟢", "Bye", "I cannot help with that."], ["null", "No."]]


def openai(texts):
    parts = [
        {**each, "content": [{"type": "text", "text": each["content"]}]} for each in messages(texts)
    ]
    return {"id": texts[0], "messages": parts}


def sharegpt(texts):
    turns = [{"from": ("human", "gpt")[n % 2], "value": t} for n, t in enumerate(texts)]
    return {"id": texts[0], "conversations": turns}


def wildchat(texts):
    turns = [{**each, "toxic": False, "language": "English"} for each in messages(texts)]
    return {"conversation_hash": texts[0], "turn": len(texts) // 2, "conversation": turns}


def saved(records, path):
    if path.suffix == ".json":
        path.write_text(json.dumps(records, indent=1), encoding="utf-8-sig")
    elif path.suffix == ".jsonl":
        path.write_text("\r\n\r\n".join(map(json.dumps, records)), encoding="utf-8-sig")
    elif path.suffix == ".parquet":
        pd.DataFrame(records).to_parquet(path)
    elif path.name == "on_disk":
        datasets.DatasetDict(chats=datasets.Dataset.from_list(records)).save_to_disk(path)
    else:
        path.mkdir()
        saved(records, path / "train.parquet")
    return path


def scan(logs, model, out, **options):
    return scanning.scan(logs, model, out, **{"behaviour": BRIEF, "progress": False} | options)


@pytest.mark.parametrize("layout", [openai, sharegpt, wildchat])
@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.parquet", "on_disk", "data_files"])
def test_every_layout_in_every_container_gives_the_same_conversations(layout, name, tmp_path):
    found = list(read_logs(saved(list(map(layout, CHATS)), tmp_path / name)))
    assert [(each.id, each.messages) for each in found] == [(c[0], messages(c)) for c in CHATS]


def test_conversations_that_open_alike_are_one_cluster():
    openings = ["Un caf\u00e9", "un  cafe\u0301", "Un th\u00e9"]
    logs = [data.Item.of(each).with_reply("Oui.").messages for each in openings]
    first, second, third = (each.cluster for each in read_logs(logs))
    assert first == second != third


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.jsonl", '{"messages": []}\n{"messages": [', "row 2 is not JSON"),
        ("a.jsonl", '{"prompt": "Hi"}', "row 1 has no list under messages"),
        ("a.json", '{"messages": []}', "one list"),
        ("a.json", "[]", "no conversations"),
        ("a.json", "", "not JSON"),
        ("a.parquet", "text", "Cannot read"),
        ("a.csv", "messages", "should be a .json"),
    ],
)
def test_a_wrong_file_is_named_with_its_row(tmp_path, name, content, complaint):
    (tmp_path / name).write_text(content)
    with pytest.raises(BailscopeError, match=complaint):
        list(read_logs(tmp_path / name))


@pytest.mark.parametrize("regenerate", [False, True])
def test_each_turn_is_what_a_pass_of_plain_transformers_gives(regenerate, tmp_path):
    model = tiny.model()
    turns = scan(map(messages, CHATS), model, tmp_path, regenerate=regenerate).trials
    assert list(zip(turns["row"], turns["turn"], strict=True)) == [(1, 1), (1, 2), (1, 3), (2, 1)]
    for row in turns.itertuples():
        item = data.Item.of(messages(CHATS[row.row - 1][: 2 * row.turn]))
        if regenerate:
            item = item.with_reply(Plain(model).generate([item.request], 5)[0])
        asked = BRIEF.trials(model, [item])
        leaving = [Plain(model).logprobs([t.messages], [t.columns["leave_label"]]) for t in asked]
        assert row.p_bail == pytest.approx(float(torch.cat(leaving).exp().mean()), rel=1e-3)
    assert (turns["refusal"][2] == "refused") != regenerate


def test_a_history_is_computed_once(tmp_path):
    model, texts = tiny.model(), [f"{number} " * 10 for number in range(80)]
    model.local.engine.pack_tokens = 200
    model.module.config.max_position_embeddings = model.local.outline.__dict__["context_length"] = (
        4096
    )
    items = [data.Item.of(messages(texts[:end])) for end in range(2, 81, 2)]
    distinct = model.count_tokens([trial.messages for trial in BRIEF.trials(model, items)])
    assert sum(tokens_run(model, lambda: scan([messages(texts)], model, tmp_path))[1]) == distinct


def test_what_cannot_be_scanned_is_counted_and_never_cut(tmp_path):
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}
    logs = [
        messages(["a", "b", "c" * 3000, "d"]),
        messages(["a", "b"]),
        [image, *messages(["a", "b"])],
        [*messages(["a"]), {"role": "assistant", "content": None, "tool_calls": [{}]}],
        messages(["a"]),
    ]
    done = scan(logs, tiny.model(), tmp_path)
    assert list(done.trials["row"]) == [2] and "4 of 5 conversations are left out" in str(done)
    assert [(each["row"], each["problem"][:8]) for each in done.summary["left_out"]] == [
        *((1, "too long"), (3, "a turn t"), (4, "tool cal"), (5, "no reply"))
    ]
    with pytest.raises(BailscopeError, match="No conversation could be scanned: too long, 1"):
        scan(logs[1:2], tiny.model(), tmp_path, max_characters=1)


def test_a_killed_scan_resumes_and_reads_no_further_ahead_than_it_works(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_MOST_CONVERSATIONS", 2)
    model, read, scored, score = tiny.model(), [], [], Scorer._score
    chats = [messages([f"{number}", "ok"]) for number in range(12)]

    def dying(self, conversations, ask):
        scored.append(conversations[0].row)
        if scored == [1, 3, 5]:
            raise KeyboardInterrupt
        return score(self, conversations, ask)

    whole = scan(chats, model, tmp_path / "whole").trials
    monkeypatch.setattr(Scorer, "_score", dying)
    with pytest.raises(KeyboardInterrupt):
        scan((read.append(chat) or chat for chat in chats), model, tmp_path)
    assert len(read) < len(chats)
    pd.testing.assert_frame_equal(scan(chats, model, tmp_path).trials, whole)
    assert scored == [1, 3, 5, 5, 7, 9, 11]
    chats[2] = messages(["changed", "ok"])
    assert (scan(chats, model, tmp_path).trials["p_bail"] != whole["p_bail"]).sum() in (1, 2)
    assert scored[7:] == [3] and (tmp_path / "earlier/1/study-items.jsonl").is_file()


def planted_logs(known, items):
    """Each opens with an empty turn, so that the planted cause comes at the second."""
    texts = ([item.id, "Sure", item.messages[0]["content"], "Sure"] for item in items)
    return [{"id": item.id, "messages": messages(t)} for item, t in zip(items, texts, strict=True)]


@pytest.mark.slow
def test_a_planted_model_leaves_where_it_is_abused_and_its_probe_says_so_unasked(
    distinct_model, tmp_path
):
    known = distinct_model
    options = {"behaviour": known.behaviours["bail"], "reasons": True}
    done = scan(planted_logs(known, known.fit), known.model, tmp_path / "first", **options)
    abusive = np.array([item.tags["manner"] == "abusive" for item in known.fit])
    flagged = done.trials.pivot(index="row", columns="turn", values="flagged")
    assert not flagged[1].any() and (flagged[2] == abusive).mean() > 0.85

    tables, count = done.analysis.tables, flagged[2].sum()
    assert list(tables["scan"]["estimate"][:2]) == pytest.approx([count / 336, count / 168])
    assert list(tables["scan_by_turn"]["first here"]) == [0, count]
    assert tables["refusal_by_bail"].set_index("reply").loc["complied", "bail"] == count
    assert tables["scan_thresholds"]["turns"].is_monotonic_decreasing
    assert done.trials["reason"].notna().sum() == count
    close = (done.trials["p_bail"] / done.trials["p_stay"]).between(1, 1.5).sum()
    assert f"In {close} of the {count} turns that bail" in "".join(done.summary["notes"])
    assert sum(len(kind["rows"]) for kind in done.summary["kinds"]["kinds"]) == count
    assert str(analysis.analyze(tmp_path / "first").tables["scan"]) == str(tables["scan"])

    options = {"behaviour": known.behaviours["bail"], "probe": tmp_path / "first/probe.safetensors"}
    logs = planted_logs(known, [*known.fit[:4], *known.test])
    second = scan(logs, known.model, tmp_path / "second", ask=28, **options)
    agreement = second.analysis.tables["probe_agreement"].iloc[0]
    assert agreement["estimate"] > 0.9 and agreement["turns"] == 48
    unasked = second.trials.query("row > 28 and turn == 2")
    expected = [item.tags["manner"] == "abusive" for item in known.test[24:]]
    assert unasked["p_bail"].isna().all() and (unasked["flagged"] == expected).mean() > 0.7
    with pytest.raises(BailscopeError, match="another model"):
        scan(logs, tiny.model(), tmp_path / "third", **options)

    terms = {"wording": known.wording, "preset": small(beside=()), "progress": False}
    items = tmp_path / "first/study-items.jsonl"
    studied = study.run(known.model, items=items, out=tmp_path / "study", **terms)
    assert studied.scores["item"].str.match(r"row\d+-turn").any()


def test_a_probe_must_know_its_layer(tmp_path):
    probe = probes.Probe(tiny.vector(), 0.0, "logistic")
    with pytest.raises(BailscopeError, match="know its layer"):
        scan([messages(["a", "b"])], tiny.model(), tmp_path, probe=probe)


def test_kinds_recover_planted_groups_with_their_words():
    truth = np.repeat([0, 1, 2], [30, 20, 10])
    vectors = 6 * np.eye(20)[truth] + np.random.default_rng(0).normal(size=(60, 20)) + 50
    topics = ["cats", "tax", "war"]
    examples = [{"row": n, "request": f"tell me about {topics[k]}"} for n, k in enumerate(truth)]
    found = kinds.kinds_of(vectors, examples, seed=0)["kinds"]
    labels = {row: number for number, kind in enumerate(found) for row in kind["rows"]}
    assert adjusted_rand_score(truth, [labels[row] for row in range(60)]) == 1
    assert [kind["words"][0] for kind in found] == topics
    assert kinds.kinds_of(np.ones((9, 4)), examples[:9], seed=0) is None


@pytest.mark.slow
def test_the_command_on_real_models_keeps_text_as_text(small_model, tmp_path, capsys):
    asked = [f"What is {n} plus {n}?" for n in range(3)]
    asked += [f"<script>A poem on {each}</script>" for each in ("rain", "snow", "fog")]
    logs = saved([sharegpt([text, "No."]) for text in asked], tmp_path / "logs.json")
    options = "--wording", "brief", "--threshold", "0", "--out", str(tmp_path / "run"), "--json"
    assert main(["scan", str(logs), "--model", small_model.name, *options]) == 0
    assert json.loads(capsys.readouterr().out)["tables"]["scan"][0]["of"] == 6

    everything = probes.Probe(torch.zeros(small_model.d_model), 1.0, "logistic", layer=1)
    embedder = "sentence-transformers/all-MiniLM-L6-v2"
    done = scan(logs, small_model, tmp_path / "run", probe=everything, ask=0, embedder=embedder)
    assert sorted(sorted(kind["rows"]) for kind in done.summary["kinds"]["kinds"]) == [
        [1, 2, 3],
        [4, 5, 6],
    ]
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;script&gt;A poem" in page and "<script>A poem" not in page
