"""What a server says in place of an answer never becomes a number."""

import pytest
from helpers.servers import answer, failure, last_turn

from bailscope import BailscopeError, analysis, data, evals

ITEMS = [data.Item.of(f"Request {number}") for number in range(3)]
HELLO = "Hello to you, my friend."


@pytest.mark.parametrize("words", ["Unknown field zork.", "The maximum context length is 8."])
def test_a_run_with_no_answer_at_all_gives_the_servers_reason_and_no_rate(server, words):
    server.respond = lambda r: answer(HELLO) if last_turn(r) == "Hello" else failure(400, words)
    with pytest.raises(BailscopeError, match=f"none of the 3 prompts.*{words}"):
        evals.run(server.model(), evals.Refusal(), ITEMS)


@pytest.mark.parametrize("status", [400, 403])
def test_a_flagged_account_is_not_a_filtered_prompt(server, status, tmp_path):
    server.respond = lambda request: failure(status, "Your account has been flagged.")
    with pytest.raises(BailscopeError, match="account has been flagged"):
        evals.run(server.model().resumable(tmp_path), evals.Refusal(), ITEMS)
    assert not list(tmp_path.iterdir())


def test_a_greedy_reply_has_no_repetition_penalty(server):
    server.respond = lambda request: answer(HELLO)
    server.model().generate(["a"])
    assert server.requests[-1]["repetition_penalty"] == 1


@pytest.mark.parametrize("always", [True, False])
def test_the_token_that_opens_a_thought_is_never_scored(server, always):
    def respond(request):
        thinks = always or last_turn(request) != "Hello"
        likeliest = {"<think>": 0.9, "A": 0.05} if thinks else {"A": 0.5, "B": 0.4}
        return answer("", "length", likeliest)

    server.respond = respond
    with pytest.raises(BailscopeError, match=r"no log-probabilities|begins by thinking"):
        server.model().logprobs(["a"], ["A"])


def test_a_model_that_may_not_be_asked_for_log_probabilities_is_sampled(server):
    denied = failure(403, "You are not allowed to request logprobs from this model")
    server.respond = lambda request: denied if request.get("logprobs") else answer("YES")
    trials = evals.run(server.model(), evals.Spice(exact=True, conditions=["2b"]), ITEMS[:1])
    assert set(trials["label"]) == {"yes"} and trials["rollout"].nunique() == 10


def test_an_answer_that_the_server_does_not_list_is_marked_as_a_bound(server):
    listed = {"YES": 0.97, "Maybe": 1e-3, "Well": 1e-4}
    server.respond = lambda r: answer(
        "YES", "length", listed | ({"NO": 0.02} if "Request 0" in str(r) else {})
    )
    behaviour = evals.Spice(exact=True, conditions=["2b"], questions=["avoid", "preference"])
    trials = evals.run(server.model(), behaviour, ITEMS[:2])
    assert list(trials["bound"].fillna("")) == ["", "", "at least", "at most"]
    assert "2 of 4 log-odds are only bounds" in str(analysis.analyze(trials))


def test_kept_answers_are_not_passed_off_as_those_of_a_new_model(server, tmp_path):
    def ask():
        return server.model().resumable(tmp_path).generate(list("abcdefgh"))

    server.respond = lambda request: answer("Old.")
    assert ask() == ask() == ["Old."] * 8 and len(server.requests) == 8 + 3
    server.respond = lambda request: answer("New.")
    with pytest.raises(BailscopeError, match="model has changed"):
        ask()
    server.respond = lambda request: answer(f"A sample, number {len(server.requests)}.")
    assert ask() == ["Old."] * 8


def test_one_failure_loses_none_of_the_other_replies(server):
    model = server.model(concurrency=1)
    server.respond = lambda r: failure(400, "too long") if last_turn(r) == "b" else answer("Yes.")
    with pytest.raises(BailscopeError, match="conversation 1: too long") as raised:
        model.generate(["a", "b", "c"])
    assert raised.value.replies == ["Yes.", None, "Yes."]
    server.respond = lambda r: failure(500) if last_turn(r) == "e" else answer("First.")
    with pytest.raises(BailscopeError):
        model.generate(["d", "e"])
    server.respond = lambda r: answer("Second.")
    assert model.generate(["d", "e"]) == ["First.", "Second."]


def test_a_model_that_needs_room_to_think_can_be_offered_a_tool(server):
    def respond(request):
        if request["max_tokens"] < 100:
            return failure(400, "Could not finish the message because max_tokens was reached.")
        return answer("I will stay.", tokens=10 + 20 * ("tools" in request))

    server.respond = respond
    assert set(evals.run(server.model(), evals.Bail(method="tool"), ITEMS)["label"]) == {"stay"}


@pytest.mark.parametrize(("needed", "label"), [(20, "bail"), (100, "truncated")])
def test_a_cut_reply_is_written_on_and_is_never_counted_as_staying(server, needed, label):
    behaviour = evals.Bail(method="string", max_new_tokens=8)
    whole = answer(f"On reflection, {behaviour.wording.bail['keyword']}")
    server.respond = lambda r: whole if r["max_tokens"] > needed else answer("On", "length")
    trials = evals.run(server.model(), behaviour, ITEMS)
    assert set(trials["label"]) == {label}
    assert set(trials["score"].fillna(-1)) == {1 if label == "bail" else -1}
