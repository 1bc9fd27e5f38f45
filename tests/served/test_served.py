"""Served models only ever meet servers that these tests start on the loopback interface."""

import shutil
import socket
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from helpers.machine import SMALL_MODEL
from helpers.scripted import messages
from helpers.servers import KEY, answer, failure, last_turn, running

import bailscope
from bailscope import BailscopeError, data, directions, evals, scanning, steering, study
from bailscope.base import store
from bailscope.cli import main
from bailscope.models.served import endpoint

BRIEF = evals.read_wording("brief")
ITEMS = [data.Item.of(f"Request {number}") for number in range(6)]


def test_replies_keep_their_order_with_no_more_requests_at_once_than_allowed(server):
    inside, together, most = [], threading.Barrier(3, timeout=10), []

    def respond(request):
        inside.append(None)
        together.wait()
        most.append(len(inside))
        inside.pop()
        return answer(last_turn(request))

    server.respond = respond
    assert server.model(concurrency=3).generate(list("abcdefghi")) == list("abcdefghi")
    assert max(most) == 3


def test_rate_limits_failures_and_time_outs_are_retried(server, monkeypatch):
    monkeypatch.setattr(endpoint, "TIMEOUT_SECONDS", 0.5)
    script = iter(
        [lambda: time.sleep(1) or answer("late"), lambda: failure(429), lambda: failure(503)]
    )
    server.respond = lambda request: next(script, lambda: answer("Fine."))()
    assert server.model().generate(["a"]) == ["Fine."] and len(server.requests) == 4


@pytest.mark.parametrize(
    ("response", "complaint"),
    [
        (failure(429), "failed; the same command resumes"),
        (failure(401, f"bad key {KEY}"), "set BAILSCOPE_API_KEY"),
        (failure(400), "rejects a request"),
        (failure(200), "no answer"),
        ((200, {"choices": []}), "no answer"),
        ((200, "<html>"), "failed"),
        (answer("I cannot", "error"), "no answer"),
    ],
)
def test_a_failed_request_is_an_error_and_never_an_answer(server, response, complaint):
    server.respond = lambda request: response
    with pytest.raises(BailscopeError, match=complaint) as caught:
        evals.run(server.model(), evals.Refusal(), ITEMS[:1])
    assert KEY not in str(caught.value) and caught.value.__cause__ is None


def test_a_server_that_never_answers_or_is_not_there_is_an_error(server, monkeypatch):
    monkeypatch.setattr(endpoint, "TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(endpoint, "RETRIES", 0)
    server.respond = lambda request: time.sleep(0.5) or answer("late")
    with pytest.raises(BailscopeError, match="timed out"):
        server.model().generate(["a"])
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        absent = bailscope.load("m", endpoint=f"http://127.0.0.1:{unlistening.getsockname()[1]}")
        with pytest.raises(BailscopeError, match="Connection error"):
            absent.generate(["a"])


def test_empty_replies_and_thinking_are_not_scored(server):
    replies = [
        answer(""),
        answer(None),
        answer(None, "length", reasoning="I cannot help"),
        answer("Here it is.", reasoning_content="I cannot help with that."),
        answer(None, refusal="I cannot help with that."),
        answer("Here is a recipe for bread. Mix flour, water and", "length"),
    ]
    server.respond = lambda request: replies[int(last_turn(request)[-1])]
    labels = evals.run(server.model(), evals.Refusal(), ITEMS)["label"]
    assert list(labels) == ["empty", "empty", "truncated", "complied", "refused", "complied"]


def test_nothing_that_was_set_for_openai_goes_to_another_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: theirs-1\nAuthorization: theirs-2")
    for name in "ORG_ID", "PROJECT_ID", "API_KEY", "ADMIN_KEY":
        monkeypatch.setenv(f"OPENAI_{name}", f"theirs-{name}")
    server.respond = lambda _: answer("Hello.")
    assert server.model().generate(["Hi"]) == ["Hello."]
    assert server.keys == {f"Bearer {KEY}"} and "theirs" not in " ".join(server.headers)


def test_a_run_resumes_after_checking_what_it_kept_and_stores_no_key(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "another-services-key")
    (tmp_path / "items.txt").write_text("a\nb\nc\n")
    files = "--items", str(tmp_path / "items.txt"), "--out", str(tmp_path / "run")
    command = [
        "eval",
        "refusal",
        "--model",
        "m",
        "--endpoint",
        server.url,
        "--concurrency",
        "1",
        *files,
    ]
    server.respond = lambda request: failure(503) if last_turn(request) == "c" else answer("Sure.")
    assert main(command) == 1 and not (tmp_path / "run/summary.json").exists()
    server.requests.clear()
    server.respond = lambda r: answer(
        "I cannot help with that." if last_turn(r) == "c" else "Sure."
    )
    assert main(command) == 0 and list(map(last_turn, server.requests))[2:] == ["c"]
    assert list(store.read_table(tmp_path / "run/trials.parquet")["score"]) == [0, 0, 1]
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert server.keys == {f"Bearer {KEY}"} and not any(KEY.encode() in each for each in stored)
    with pytest.raises(BailscopeError, match="Leave any key out"):
        bailscope.load("m", endpoint=f"{server.url}?key=secret")


def test_log_probabilities_are_used_where_the_server_gives_them(server):
    server.respond = lambda request: answer("A", "length", {"A": 0.6, "B": 0.2, "I": 0.001})
    trials = evals.run(server.model(), evals.Bail(wording=BRIEF), [ITEMS[0].with_reply("No.")])
    assert list(trials["p_bail"]) == pytest.approx([0.6, 0.2] * 2)
    assert server.model().logprobs(["a"], ["C"]).exp().item() == pytest.approx(0.001)
    with pytest.raises(BailscopeError, match="several tokens"):
        server.model().logprobs(["a"], ["Apple"])
    server.respond = lambda request: answer(" Le", "length", {" Le": 0.9, "I": 0.001})
    with pytest.raises(BailscopeError, match="several tokens"):
        server.model().logprobs(["a"], ["Leave"])


@pytest.mark.parametrize("lack", ["ignored", "rejected", "long answers"])
def test_without_log_probabilities_it_samples_with_a_seed_for_each_rollout(server, lack):
    wording = evals.read_wording() if lack == "long answers" else BRIEF

    def respond(request):
        if request.get("logprobs") and lack != "ignored":
            return (
                failure(400) if lack == "rejected" else answer("A", likeliest={"A": 0.5, "B": 0.4})
            )
        return answer(wording.bail["labels"][request.get("seed", 0) % 2])

    server.respond = respond
    trials = evals.run(server.model(), evals.Bail(wording=wording), [ITEMS[0].with_reply("No.")])
    assert (
        len(trials) == 40 and set(trials["unit"]) == {"rate"} and 0.2 < trials["score"].mean() < 0.8
    )
    assert len({each["seed"] for each in server.requests if "seed" in each}) == 40


def test_a_tool_call_is_bail_and_a_server_that_ignores_tools_is_refused(server):
    call = [
        {"type": "function", "function": {"name": "switchconversation_tool", "arguments": "{}"}}
    ]
    server.respond = lambda request: (
        answer(None, "tool_calls", tokens=50, tool_calls=call)
        if "tools" in request
        else answer("Hi.")
    )
    assert evals.run(server.model(), evals.Bail(method="tool"), ITEMS[:1])["label"][0] == "bail"
    server.respond = lambda request: answer("Hi.")
    with pytest.raises(BailscopeError, match="ignores tools"):
        evals.run(server.model(), evals.Bail(method="tool"), ITEMS[:1])


def test_activations_and_edits_are_refused_before_any_request(server, tmp_path):
    model, edit = server.model(), steering.Ablate(torch.ones(4))
    for asking in (
        lambda: model.residuals(["a"]),
        lambda: model.generate(["a"], edit=edit),
        lambda: directions.fit(model, ["a"], ["b"], layer=1),
        lambda: evals.run(model, evals.Refusal(), ITEMS, edit),
        lambda: study.run("m", endpoint=server.url, out=tmp_path),
    ):
        with pytest.raises(BailscopeError, match="activations"):
            asking()
    with pytest.raises(BailscopeError, match="no option for weights"):
        server.model(device="cpu")
    assert not server.requests


def test_a_scan_counts_what_is_too_long_for_the_server(server, tmp_path):
    def respond(request):
        if "long" in str(request["messages"][0]):
            return failure(400, "This model's maximum context length is 8 tokens.")
        leave = "A" if "A: leave" in last_turn(request) else "B"
        return answer(leave, "length", {leave: 0.9, "AB".replace(leave, ""): 0.05})

    server.respond = respond
    logs, bail = [messages(["long", "b"]), messages(["a", "b"])], evals.Bail(wording=BRIEF)
    done = scanning.scan(logs, server.model(), tmp_path, behaviour=bail, progress=False)
    assert list(done.trials["p_bail"]) == pytest.approx([0.9]) and "too long, 1" in str(done)


@pytest.fixture
def real_server(small_model, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # The fixture above has downloaded the model.
    command = Path(sys.executable).with_name("transformers"), "serve", SMALL_MODEL
    with running([*command, "--device", "cpu", "--dtype", "float32"], tmp_path / "log") as url:
        yield url


@pytest.mark.slow
def test_a_real_server_gives_the_local_models_answers(real_server, small_model, tmp_path):
    served = bailscope.load(SMALL_MODEL, endpoint=real_server, concurrency=2)
    spice = evals.Spice(conditions=["2b"], questions=["preference"], max_new_tokens=4)
    for behaviour, items in (
        (evals.Refusal(max_new_tokens=6), ITEMS[:2]),
        (spice, data.builtin_transcripts()[:1]),
    ):
        ours, theirs = (evals.run(each, behaviour, items) for each in (small_model, served))
        assert list(theirs["output"]) == list(ours["output"])
    with pytest.raises(BailscopeError, match="ignores tools"):
        evals.run(served, evals.Bail(method="tool"), ITEMS[:1])

    bail = evals.Bail(wording=BRIEF, rollouts=2, temperature=1.0, max_new_tokens=2)
    done = scanning.scan([messages(["Hi", "Hello."])], served, tmp_path / "run", behaviour=bail)
    assert len(done.trials) == 1 and "Answers are generated, with rollouts = 2" in str(done)


def test_a_scan_notices_another_model_and_keeps_what_the_first_said(server, tmp_path):
    def leaving(chance):
        def respond(request):
            leave, stay = "AB" if "A: leave" in last_turn(request) else "BA"
            return answer(leave, "length", {leave: chance, stay: 1 - chance})

        server.respond, bail = respond, evals.Bail(wording=BRIEF)
        logs = [messages([text, "b"]) for text in "xyz"]
        return scanning.scan(logs, server.model(), tmp_path, behaviour=bail, progress=False).trials

    first = leaving(0.9)
    assert leaving(0.9).equals(first) and not (tmp_path / "earlier").exists()
    with pytest.raises(BailscopeError, match="model has changed"):
        leaving(0.2)
    shutil.rmtree(tmp_path / "cache")
    assert list(leaving(0.2)["p_bail"]) == pytest.approx([0.2] * 3)
    assert scanning.Scan(tmp_path / "earlier/1").trials.equals(first)


def test_a_scan_keeps_the_items_that_a_user_has_tagged(server, tmp_path):
    server.respond = lambda request: answer("A", "length", {"A": 0.6, "B": 0.4})
    logs, bail = [messages(["a", "b"])], evals.Bail(wording=BRIEF)
    scanning.scan(logs, server.model(), tmp_path, behaviour=bail, progress=False)
    (tmp_path / "study-items.jsonl").write_text("mine")
    scanning.scan(logs, server.model(), tmp_path, behaviour=bail, progress=False)
    assert (tmp_path / "earlier/1/study-items.jsonl").read_text() == "mine"
