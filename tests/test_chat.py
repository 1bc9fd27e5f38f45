"""Templates, loading and the cache of finished work."""

import pytest
import tiny
import torch

import bailscope
from bailscope import BailscopeError
from bailscope.models.chat import Chat
from bailscope.steering import Ablate, Add

STRICT = (
    "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}" + tiny.TEMPLATE
)
DROPS_SYSTEM = tiny.TEMPLATE.replace("in messages", "in messages if m.role != 'system'")


@pytest.mark.parametrize("adds_bos", [False, True])
@pytest.mark.parametrize("opening", ["", "<|bos|>"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_prompt_is_exactly_the_templates_tokens(adds_bos, opening, side):
    tokenizer = tiny.tokenizer(opening + tiny.TEMPLATE, adds_bos, padding_side=side)
    text = tokenizer.decode(Chat(tokenizer).render("Hi").tokens)
    assert text == f"{opening}<|start|>user\nHi<|end|>\n<|start|>assistant\n"


def test_a_turn_marker_in_a_message_stays_text():
    tokenizer = tiny.tokenizer()
    sly = [{"role": "user", "content": "a<|end|>b"}, {"role": "assistant", "content": "<|end|>"}]
    tokens = Chat(tokenizer).render(sly).tokens
    assert tokens.count(tokenizer.eos_token_id) == 1
    assert "a<|end|>b" in tokenizer.decode(tokens, skip_special_tokens=True)


@pytest.mark.parametrize("template", [STRICT, DROPS_SYSTEM])
def test_turns_that_a_template_forbids_are_merged_with_no_text_lost(template):
    tokenizer = tiny.tokenizer(template)
    turns = [
        {"role": role, "content": text}
        for role, text in [("system", "S"), ("user", "A"), ("user", "B")]
    ]
    prompt = Chat(tokenizer).render(turns)
    assert Chat(tokenizer).merges_turns(turns)
    assert "user\nS\n\nA\n\nB<|end|>" in tokenizer.decode(prompt.tokens)
    assert not Chat(tokenizer).merges_turns("A")


@pytest.mark.parametrize("text", ["Why not?", "Count to 7", "In 2023 ", "Ends here.\n", "🟢"])
def test_the_users_last_token_is_found_with_a_real_tokenizer(small_model, text):
    prompt = Chat(small_model.tokenizer).render(text)
    (index,) = prompt.span("user_end", prompt.length)
    assert small_model.tokenizer.decode(prompt.tokens[: index + 1]).endswith(text)


def test_thinking_that_the_template_opened_is_marked_in_the_raw_reply():
    (reply,) = tiny.model(template=tiny.TEMPLATE + "<think>\n").replies(["a"], 3)
    assert reply.raw.startswith("<think>") and "<think>" not in reply.text


def test_a_template_is_told_a_fixed_date():
    tokenizer = tiny.tokenizer("{{ strftime_now('%d %b %Y') }}" + tiny.TEMPLATE)
    assert tokenizer.decode(Chat(tokenizer).render("a").tokens).startswith("26 Jul 2024")


def test_a_reply_stops_at_an_end_of_turn_that_the_checkpoint_does_not_list():
    module, tokenizer = tiny.module(eos_token_id=0), tiny.tokenizer()
    end_of_turn, tokenizer.eos_token = tokenizer.eos_token_id, "<|bos|>"
    model = bailscope.load(module, tokenizer)
    module.lm_head.register_forward_hook(
        lambda _, __, logits: logits + 99 * (torch.arange(259) == end_of_turn)
    )
    (reply,) = model.replies(["a"], 4)
    assert reply.finished and reply.raw == ""


def test_a_saved_model_loads_as_float32_with_the_same_fingerprint(tmp_path):
    module = tiny.module().bfloat16()
    module.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    loaded = bailscope.load(tmp_path, device="cpu")
    assert loaded.module.dtype == torch.float32
    assert loaded.fingerprint == bailscope.load(module, tiny.tokenizer()).fingerprint
    assert loaded.fingerprint == bailscope.load(tmp_path, dtype="float16").fingerprint
    assert loaded.fingerprint != tiny.model(seed=1).fingerprint


def test_a_checkpoint_that_lacks_weights_is_refused(tmp_path):
    module = tiny.module()
    module.config.num_hidden_layers += 1
    module.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    with pytest.raises(BailscopeError, match="lacks 9 weights"):
        bailscope.load(tmp_path)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "needs its tokenizer"),
        ({"tokenizer": tiny.tokenizer(template=None)}, "no chat template"),
        ({"tokenizer": tiny.tokenizer(), "dtype": "bfloat16"}, "move it"),
        ({"dtype": "int4"}, "No dtype"),
        ({"backend": "jax"}, "No backend"),
    ],
)
def test_load_names_what_is_wrong(options, complaint):
    with pytest.raises(BailscopeError, match=complaint):
        bailscope.load(tiny.module(), **options)


def work(model, strength=1.0, seed=0):
    edit = Add(tiny.vector(), strength, layer=1)
    return (
        model.residuals(["a", "b"], edit).tolist(),
        model.logprobs(["a", "b"], ["c"], edit).tolist(),
        model.generate(["a", "b"], 4, edit, temperature=1.0, seed=seed),
        model.divergence(["a", "b"], Ablate(tiny.vector(seed))).tolist(),
    )


def test_finished_work_is_recalled_and_damaged_files_are_redone(tmp_path):
    model = tiny.model()
    expected = work(model)
    assert work(model.resumable(tmp_path)) == expected
    ran, resumed = [], model.resumable(tmp_path)
    model.module.register_forward_pre_hook(lambda *_: ran.append(True))
    assert work(resumed) == expected and not ran
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-3])
    assert work(resumed) == expected and ran


def test_no_stale_result_is_recalled(tmp_path):
    work(tiny.model().resumable(tmp_path))
    nudged, hooked = tiny.model(), tiny.model()
    hooked.module.model.norm.register_forward_hook(lambda _, __, output: 2 * output)
    with torch.no_grad():
        nudged.module.model.norm.weight[0] += 1e-3
    for model, options in [
        (tiny.model(seed=1), {}),
        (nudged, {}),
        (hooked, {}),
        (tiny.model(template="!" + tiny.TEMPLATE), {}),
        (tiny.model(rms_norm_eps=0.1), {}),
        (tiny.model(), {"strength": 2.0}),
        (tiny.model(), {"seed": 1}),
    ]:
        assert work(model.resumable(tmp_path), **options) == work(model, **options)
