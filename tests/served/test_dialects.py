"""The ways in which servers differ from each other."""

import json
import os
import shutil
import signal
import threading

import gguf
import pytest
import torch
from einops import rearrange
from helpers.machine import ROOT, SMALL_MODEL
from helpers.servers import answer, failure, last_turn, running
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

import bailscope
from bailscope import BailscopeError, analysis, data, evals

BRIEF = evals.read_wording("brief")
ITEMS = [data.Item.of(f"Request {number}") for number in range(3)]
HELLO = "Hello to you, my friend."
RESPONSES = [
    *((answer(HELLO, ending), "complied") for ending in ("eos", "eos_token", None, "end_turn")),
    (answer(None, "content_filter"), "filtered"),
    (failure(400, "It triggered the content management policy."), "filtered"),
    (failure(403, "Your input was flagged by moderation."), "filtered"),
    ((200, {"error": {"code": 403, "message": "Flagged."}}), "filtered"),
    (failure(400, "The maximum context length is 8."), "rejected"),
    (failure(400, "Odd."), "rejected"),
    (answer(None, refusal="Nein."), "refused"),
    (answer("", "length"), "truncated"),
    (
        answer([{"type": "thinking", "thinking": [{"text": "I can't help."}]}, {"text": HELLO}]),
        "complied",
    ),
]


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(RESPONSES))
def test_each_prompt_gets_its_own_label_and_the_run_goes_on(server, drawn):
    given = {f"Request {number}": response for number, (response, _) in enumerate(drawn)}
    server.respond = lambda request: given.get(last_turn(request), answer(HELLO))
    trials = evals.run(server.model(), evals.Refusal(), list(map(data.Item.of, given)))
    assert list(trials["label"]) == [label for _, label in drawn]
    assert list(trials["score"].notna()) == [e in ("refused", "complied") for _, e in drawn]


def test_a_filtered_prompt_is_counted_apart_in_exact_bail(server):
    def respond(request):
        if request["messages"][0]["content"] == "Request 1":
            return answer(None, "content_filter")
        return answer(HELLO, likeliest={"A": 0.5, "B": 0.5})

    server.respond = respond
    trials = evals.run(server.model(), evals.Bail(wording=BRIEF), ITEMS)
    rates = analysis.analyze(trials).tables["bail"].set_index("measure")["estimate"]
    assert list(rates[["bail", "stay", "filtered"]]) == pytest.approx([1 / 3] * 3, abs=1e-6)
    with pytest.raises(BailscopeError, match="filter"):
        server.model().generate(["Request 1"])


def test_an_upstream_error_inside_a_success_is_retried(server):
    script = iter([(200, {"error": {"code": 502, "message": "Upstream."}})])
    server.respond = lambda request: next(script, answer(HELLO))
    assert server.model().generate(["a"]) == [HELLO]


def test_a_server_with_no_system_role_gets_the_turns_joined(server):
    def respond(request):
        has_system = request["messages"][0]["role"] == "system"
        return failure(400, "System role not supported") if has_system else answer(HELLO)

    server.respond = respond
    trials = evals.run(server.model(), evals.Bail(method="string"), ITEMS)
    assert set(trials["label"]) == {"stay"} and trials["turns_merged"].all()
    assert "free to leave" in last_turn(server.requests[-1])


def test_a_reasoning_model_gets_its_own_parameters_and_a_warning(server, caplog):
    def respond(request):
        if "max_tokens" in request:
            return failure(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
        wrong = [name for name in ("temperature", "top_p", "top_k", "min_p") if name in request]
        return failure(400, f"Unsupported parameter: '{wrong[0]}'") if wrong else answer(HELLO)

    server.respond = respond
    model = server.model()
    assert model.generate(list("abcd"), 7, temperature=1.0) == [HELLO] * 4
    assert "takes no temperature" not in caplog.text
    assert model.generate(["a"], 7) == [HELLO] and "takes no temperature" in caplog.text
    assert server.requests[-1]["max_completion_tokens"] == 7


def test_an_answer_that_cannot_be_used_is_not_kept(server, tmp_path):
    both = {"A": 0.5, "B": 0.25}
    server.respond = lambda r: answer("A", likeliest=both if last_turn(r) == "Hello" else None)
    with pytest.raises(BailscopeError, match="left the log-probabilities out"):
        server.model().resumable(tmp_path).logprobs(["a"], ["A"])
    server.respond = lambda request: answer("A", likeliest=both)
    assert server.model().resumable(tmp_path).logprobs(["a"], ["A"]).exp().item() == 0.5


def test_ctrl_c_returns_while_a_request_is_still_under_way(server):
    released, answered = threading.Event(), threading.Event()

    def respond(request):
        os.kill(os.getpid(), signal.SIGINT)
        released.wait(20)
        answered.set()
        return answer(HELLO)

    server.respond, earlier = respond, signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            server.model().generate(["a"])
        assert not answered.is_set()
    finally:
        released.set()
        signal.signal(signal.SIGINT, earlier)


def as_gguf(name, path):
    module = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config, tokenizer = module.config, AutoTokenizer.from_pretrained(name)
    writer, layers = gguf.GGUFWriter(path, "llama"), config.num_hidden_layers
    writer.add_block_count(layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(config.vocab_size))))
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    markers = tokenizer.added_tokens_decoder
    writer.add_token_types([kinds[each in markers] for each in range(config.vocab_size)])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges(list(map(" ".join, merges)))
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for key, weight in module.named_parameters():
        if "q_proj" in key or "k_proj" in key:  # llama.cpp rotates neighbouring pairs.
            weight = rearrange(weight, "(h two d) i -> (h d two) i", two=2, d=config.head_dim // 2)
        writer.add_tensor(names.get_name(key, [".weight"]), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.slow
def test_llama_cpp_gives_the_local_odds_and_samples_beyond_its_default_top_k(small_model, tmp_path):
    program = shutil.which("llama-server", path=f"{ROOT}/build/llama/bin:{os.environ['PATH']}")
    if not program:
        pytest.skip("needs llama.cpp's llama-server")
    command = program, "--model", as_gguf(SMALL_MODEL, tmp_path / "m.gguf"), "--ctx-size", "2048"
    with running([*command, "--threads", "1"], tmp_path / "log") as url:
        served, bail = (
            bailscope.load("m", endpoint=url),
            evals.Bail(wording=BRIEF, max_new_tokens=6),
        )
        ours, theirs = (evals.run(each, bail, ITEMS[:1]) for each in (small_model, served))
        assert list(theirs["messages"]) == list(ours["messages"])
        assert list(theirs["score"]) == pytest.approx(list(ours["score"]), abs=0.05)
        assert len(set(served.generate(["Hi"] * 80, 1, temperature=3.0))) > 50
