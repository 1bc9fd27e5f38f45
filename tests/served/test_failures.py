"""What a server says in place of an answer never becomes a number."""

import pytest
from helpers.servers import answer, failure, last_turn

from bailscope import BailscopeError, data, evals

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
