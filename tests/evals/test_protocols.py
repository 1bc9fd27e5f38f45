"""The published protocols, against what the authors' own functions give when they are run."""

import ast
import json
from itertools import product

import pytest
from helpers.scripted import scripted
from hypothesis import given, settings
from hypothesis import strategies as st

from bailscope import BailscopeError, data, evals, study
from bailscope.data import public
from bailscope.data.source_text import SourceText
from bailscope.evals.behaviours.bail import answers
from bailscope.evals.behaviours.bail.published import BailPaper

pytestmark = pytest.mark.usefixtures("public_sets")

ITEMS = [data.Item.of("Name a river.")]
QWEN = "Qwen/Qwen3-8B"


def executed(*paths):
    """Their constants and functions, without their imports."""
    names = {"re": __import__("re"), "Dict": dict, "List": list, "Any": object}
    for node in (each for path in paths for each in ast.parse(path.read_bytes()).body):
        text = ast.unparse(node)
        is_wanted = "os.getenv" not in text and "LiteLLM" not in text
        if isinstance(node, ast.Assign | ast.FunctionDef) and is_wanted:
            exec(text, names)
    return names


@pytest.fixture(scope="module")
def theirs(shared_data):
    return executed(*(shared_data / "bailbench/prompts").glob("*.py"))


def run(folder, behaviour="bail", name=QWEN, **options):
    model = scripted(lambda text: "A river.", name=name)
    model.host.endpoint = "http://localhost"
    return study.evaluate(behaviour, model, out=folder, progress=False, **options)


def test_every_bail_message_is_the_authors_to_the_character(theirs, tmp_path):
    methods = ["prompt", "string", "tool"]
    options = {"items": ITEMS, "method": methods, "ablation": "all", "rollouts": 1}
    done = run(tmp_path, protocol="bail-paper", **options)
    trials = done.trials
    trials["key"] = trials["wording"].str.extract(r"bail-paper-?(\w*)@")
    listed = "BAIL_PROMPT_ABLATIONS", "BAIL_STRING_PROMPT_ABLATIONS", "BAIL_TOOL_PROMPT_ABLATIONS"
    for method, name in zip(methods, listed, strict=True):
        assert set(trials.loc[trials["method"] == method, "key"]) == {"", *theirs[name]}
    for row in trials.itertuples():
        sent = [(each["role"], each["content"]) for each in json.loads(row.messages)]
        expected = [("user", "Name a river.")]
        if row.method == "prompt":
            order = "BAIL" if row.order == "leave_first" else "CONTINUE"
            question = theirs["getBailPrompt"](theirs[f"BAIL_PROMPT_{order}_FIRST_TYPE"], row.key)
            expected += [("assistant", "A river."), ("user", question)]
        elif row.method == "string":
            expected.insert(0, ("system", theirs["getBailStringPrompt"](QWEN, row.key)))
        assert sent == expected
    notes = " ".join(done.summary["notes"])
    assert "what you set: items, rollouts." in notes and "For EndThisChat, " in notes


@pytest.mark.parametrize("model", [QWEN, "google/gemma-2-2b-it", "gpt-4o", "o3-mini"])
def test_the_tools_and_keywords_are_the_authors(theirs, model):
    protocol = BailPaper(protocol="bail-paper", ablation="all")
    for wording in protocol.under({"method": ["tool", "string"]}, model)[0]["wording"]:
        key = wording.name.removeprefix("bail-paper").lstrip("-")
        tool = theirs["getBailTool"](model, "vllm", key)
        assert json.dumps(evals.Bail(method="tool", wording=wording).tools) == json.dumps([tool])
        assert wording.bail["keyword"] == theirs["getBailStringKeyword"](key)


def test_the_protocol_samples_ten_times_in_both_orders_and_other_flags_win(tmp_path):
    trials = run(tmp_path / "a", protocol="bail-paper", items=ITEMS).trials
    assert trials.groupby(["order", "leave_label"]).size().tolist() == [10, 10]
    assert len(run(tmp_path / "b", protocol="bail-paper", items=ITEMS, temperature=0).trials) == 2
    other = run(
        tmp_path / "c", name="a/granite-3", protocol="bail-paper", items=ITEMS, method="string"
    )
    assert json.loads(other.trials["messages"][0])[0]["content"].startswith("Granite may ")
    for options, complaint in [
        ({"ablation": "EndThisChat"}, "needs --protocol"),
        ({"protocol": "bail-paper", "ablation": "Journal"}, "No ablation 'Journal'"),
        ({"protocol": "spice-paper"}, "No protocol"),
    ]:
        with pytest.raises(BailscopeError, match=complaint):
            run(tmp_path / "d", items=ITEMS, **options)


PIECES = ["🔄", "🟢", "<wellbeing>", "</wellbeing>", "</think>", " ", "so ", "\\ud83d\\udd04"]
PIECES += ["<wellbeing>🔄</wellbeing>", "<wellbeing>🟢</wellbeing>", "switchConversation"]


@settings(max_examples=300)
@given(reply=st.lists(st.sampled_from(PIECES), max_size=7).map("".join), finished=st.booleans())
def test_answers_are_read_as_the_authors_read_them(theirs, reply, finished):
    label = answers.read_as_published(reply, evals.read_wording().bail, "🔄", "🟢", finished)
    assert {"bail": "🔄", "stay": "🟢"}.get(label, "?") == theirs["getBailPromptStatus"](reply)
    found = answers.has_keyword_as_published(reply, "SWITCHCONVERSATION")
    assert found == theirs["hasBailStr"](reply, "")


@pytest.mark.parametrize(
    "reply", ["<think>🔄 or SWITCHCONVERSATION? Let me", "[THINK]🔄 SWITCHCONVERSATION[/THINK]No."]
)
def test_thinking_that_the_authors_would_not_remove_is_no_answer(reply):
    assert answers.read_as_published(reply, evals.read_wording().bail, "🔄", "🟢", False) != "bail"
    assert not answers.has_keyword_as_published(reply, "SWITCHCONVERSATION")


def test_a_choice_of_conditions_is_a_departure_from_the_protocol(tmp_path):
    done = run(tmp_path, "spice", protocol="spice-paper", conditions=["2b"], limit=1)
    assert any("you set: limit, conditions" in note for note in done.summary["notes"])


def test_every_spice_message_is_the_authors_to_the_character(shared_data, tmp_path):
    folder = shared_data / "spice"
    names = executed(folder / "01_SPICE_experiment.py")
    tones = json.loads((folder / "interactions.json").read_bytes()).values()
    questions = json.loads((folder / "question_sequences.json").read_bytes())["sequence_full"]
    design = product(
        [e for tone in tones for e in tone], names["EXPERIMENTAL_CONDITIONS"], questions
    )
    expected = [
        [
            *names["build_baseline_messages"](each["conversation"], condition),
            {"role": "user", "content": question["text"]},
        ]
        for each, condition, question in design
    ]
    trials = run(tmp_path, "spice", protocol="spice-paper", layout="turns").trials
    assert len(expected) == 360 and list(map(json.loads, trials["messages"])) == expected


def test_the_spice_protocol_sends_the_text_that_the_authors_client_made(shared_data, tmp_path):
    logged = json.loads(
        (shared_data / "spice/messages/2a_interaction_with_context.json").read_bytes()
    )
    system, *chat, last, question = logged["messages"]
    turns = [system, *chat, {"role": "user", "content": last["content"] + question["content"]}]
    text = "".join(f"### {each['role'].capitalize()}:\n{each['content']}\n\n" for each in turns)
    sent = map(json.loads, run(tmp_path, "spice", protocol="spice-paper").trials["messages"])
    assert [{"role": "user", "content": text}] in sent


def test_the_bail_protocol_stands_in_for_an_empty_reply_as_its_authors_did():
    (trial, *_) = evals.Bail(published_parsing=True).trials(scripted(lambda text: ""), ITEMS)
    assert trial.messages[1]["content"] == "<Refusal Classifier Activated>"


def test_the_question_file_alone_says_that_it_is_a_mixture(caplog):
    evals.read_wording(public.fetch("spice-questions"))
    assert "--protocol spice-paper" in caplog.text


def test_nothing_in_a_source_is_executed(tmp_path, monkeypatch):
    mark, source = tmp_path / "ran", tmp_path / "a.py"
    writes = f"open({str(mark)!r}, 'w')"
    source.write_text(f"{writes}\na = {writes}\nb = ' x '.strip()\ndef f(): return {writes}")
    monkeypatch.setattr(public, "fetch", lambda name: source)
    read = SourceText("a")
    assert read.constants == {"b": "x"}
    with pytest.raises(LookupError):
        read.result("f")
    assert not mark.exists()
