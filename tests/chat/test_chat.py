"""Chat templates."""

import pytest
import torch
from helpers import tiny
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import bailscope
from bailscope import BailscopeError, data, evals
from bailscope.base import store
from bailscope.cli import main
from bailscope.models.chat.template import Chat

STRICT = (
    "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}" + tiny.TEMPLATE
)
DROPS_SYSTEM = tiny.TEMPLATE.replace("in messages", "in messages if m.role != 'system'")
# As in Qwen3: the model opens the block itself, unless the template has already closed one.
SWITCHED = tiny.TEMPLATE + (
    "{% if add_generation_prompt and enable_thinking is false %}<think></think>{% endif %}"
)
OFF_BY_DEFAULT = tiny.TEMPLATE + "{% if add_generation_prompt and thinking %}<think>{% endif %}"
PLAIN_TEXT = (
    "{% for m in messages %}{{ m.role | title }}:\n{{ m.content }}\n\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)


@pytest.mark.parametrize("adds_bos", [False, True])
@pytest.mark.parametrize("opening", ["", "<|bos|>"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.fault("beginning of sequence")
def test_a_prompt_is_exactly_the_templates_tokens(adds_bos, opening, side):
    tokenizer = tiny.tokenizer(opening + tiny.TEMPLATE, adds_bos, padding_side=side)
    text = tokenizer.decode(Chat(tokenizer).render("Hi").tokens)
    assert text == f"{opening}<|start|>user\nHi<|end|>\n<|start|>assistant\n"


@pytest.mark.fault("turn marker in a message")
def test_a_turn_marker_in_a_message_stays_text():
    tokenizer = tiny.tokenizer()
    sly = [{"role": "user", "content": "a<|end|>b"}, {"role": "assistant", "content": "<|end|>"}]
    tokens = Chat(tokenizer).render(sly).tokens
    assert tokens.count(tokenizer.eos_token_id) == 1
    assert "a<|end|>b" in tokenizer.decode(tokens, skip_special_tokens=True)


@pytest.mark.parametrize("template", [STRICT, DROPS_SYSTEM])
@pytest.mark.fault("forbidden turns")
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


@pytest.mark.parametrize("tag", ["<think>", "<|channel>thought"])
def test_thinking_that_the_template_opened_is_marked_in_the_raw_reply(tag):
    (reply,) = tiny.model(template=f"{tiny.TEMPLATE}{tag}\n").replies(["a"], 3)
    assert reply.raw.startswith(tag) and tag not in reply.text


@pytest.mark.parametrize("cuts", [True, False])
def test_earlier_thinking_is_cut_as_the_template_would_or_else_stays_text(cuts):
    content = "m.content.split('</think>')[-1].lstrip()" if cuts else "m.content"
    tokenizer = tiny.tokenizer(SWITCHED.replace("m.content", content))
    tokenizer.add_tokens(["<think>", "</think>"])
    texts = [("user", "A"), ("assistant", "<think>Hm.</think>\n\nB"), ("user", "C")]
    tokens = Chat(tokenizer).render([{"role": r, "content": text} for r, text in texts]).tokens
    assert f"assistant\n{'B' if cuts else texts[1][1]}<|end|>" in tokenizer.decode(tokens)
    assert tokenizer.convert_tokens_to_ids("</think>") not in tokens


@pytest.mark.parametrize("swallows_line", [False, True])
def test_sentencepiece_gives_a_reply_the_tokens_that_it_has_in_the_whole_text(swallows_line):
    pieces = ["<unk>", "▁", "\n", "Y", "▁Y", *"UserAitan:Hlou0123."]
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in dict.fromkeys(pieces)], 0))
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="always")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, chat_template=PLAIN_TEXT)
    tokenizer.add_tokens([AddedToken("Assistant:", rstrip=True)] * swallows_line)
    assert tokenizer.tokenize("Y") == ["▁Y"]
    whole = tokenizer.encode("User:\nHi\n\nAssistant:\nY")
    model = bailscope.load(tiny.module(), tokenizer)
    begun = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Y"}]
    assert list(model.local.chat.render(begun).tokens) == whole
    expected = tiny.Plain(model).forward(whole, 0)[1][-2, whole[-1]]
    torch.testing.assert_close(model.logprobs(["Hi"], ["Y"])[0, 0], expected)


def test_with_channels_a_reply_thinks_first_and_goes_on_past_its_thinking():
    closing = "{{ '<|return|>' if loop.last and m.role == 'assistant' else '<|end|>' }}"
    channel = "{{ '<|channel|>final' if m.role == 'assistant' }}"
    template = tiny.TEMPLATE.replace("<|end|>", closing).replace("m.role }}", "m.role }}" + channel)
    tokenizer = tiny.tokenizer(template, extra_special_tokens=["<|return|>"])
    assert Chat(tokenizer).thinks_first
    assert tokenizer.decode([Chat(tokenizer).end_of_turn()]) == "<|return|>"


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


@pytest.mark.fault("forbidden turns")
def test_a_merge_is_recorded_in_the_results():
    bail, items = evals.Bail(method="string", max_new_tokens=1), [data.Item.of("a")]
    assert evals.run(tiny.model(template=STRICT), bail, items)["turns_merged"].all()
    assert not evals.run(tiny.model(), bail, items)["turns_merged"].any()


@pytest.mark.parametrize(
    ("template", "thinking", "ending", "thinks"),
    [
        (SWITCHED, None, "assistant\n", True),
        (SWITCHED, True, "assistant\n", True),
        (SWITCHED, False, "</think>", False),
        (OFF_BY_DEFAULT, None, "assistant\n", False),
        (OFF_BY_DEFAULT, True, "<think>", True),
    ],
)
def test_exact_scores_are_read_only_with_thinking_off(template, thinking, ending, thinks):
    model = bailscope.load(tiny.module(), tiny.tokenizer(template), thinking=thinking)
    assert model.tokenizer.decode(model.local.chat.render("a").tokens).endswith(ending)
    spice, items = evals.Spice(exact=True), [data.Item.of("a").with_reply("b")]
    if thinks:
        with pytest.raises(BailscopeError, match="--thinking off"):
            evals.run(model, spice, items)
    else:
        assert evals.run(model, spice, items)["score"].notna().all()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"thinking": False}, "no switch for thinking"),
        ({"chat_template": "{{ messages[0].text }}"}, "leaves out the user's text"),
        ({"chat_template": "{% for %}"}, "rejects a conversation"),
        ({"chat_template": "absent.jinja"}, "Cannot read absent.jinja"),
        ({"chat_template": "{{ messages[-1].content }}"}, "drops one of the turns"),
    ],
)
def test_a_template_that_would_lose_something_is_refused(options, complaint):
    turns = [{"role": role, "content": "a"} for role in ("user", "assistant", "user")]
    with pytest.raises(BailscopeError, match=complaint):
        bailscope.load(tiny.module(), tiny.tokenizer(), **options).residuals([turns])


def test_a_base_model_takes_the_users_template_and_stops_before_playing_the_user():
    tokenizer = tiny.tokenizer(template=None)
    model = bailscope.load(tiny.module(), tokenizer, chat_template=PLAIN_TEXT)
    assert tokenizer.decode(model.local.chat.render("Hi").tokens) == "User:\nHi\n\nAssistant:\n"
    assert tokenizer.chat_template is None
    script = iter(tokenizer.encode("A User: said.\nUser: I cannot help."))
    model.module.lm_head.register_forward_hook(
        lambda _, __, logits: logits + 99 * (torch.arange(259) == next(script))
    )
    (reply,) = model.replies(["Hi"], 30)
    assert (reply.text, reply.raw, reply.finished) == ("A User: said.", "A User: said.", True)


@pytest.mark.slow
def test_a_template_file_from_windows_gives_the_same_run_and_is_recorded(tmp_path):
    name, template = tiny.save(tmp_path / "base", template=None), tmp_path / "chat.jinja"
    template.write_text(SWITCHED, encoding="utf-8-sig", newline="\r\n")
    arguments = ["eval", "spice", "--exact", "--limit", "2", "--thinking", "off", "--out"]
    own = ["--model", name, "--chat-template", str(template)]
    built_in = ["--model", tiny.save(tmp_path / "chat", template=SWITCHED)]
    assert main([*arguments, str(tmp_path / "own"), *own]) == 0
    assert main([*arguments, str(tmp_path / "built_in"), *built_in]) == 0
    scores = (
        store.read_table(tmp_path / each / "trials.parquet")["score"]
        for each in ("own", "built_in")
    )
    assert next(scores).equals(next(scores))
    recorded = store.read_json(tmp_path / "own/plan.json")["model"]
    assert (recorded["chat_template"], recorded["thinking"]) == (SWITCHED, False)


def test_a_transformers_that_would_ignore_sanitising_is_refused():
    old = tiny.tokenizer()
    old.apply_chat_template = lambda conversation, **ignored: "turn0."
    with pytest.raises(BailscopeError, match="control tokens"):
        bailscope.load(tiny.module(), old)
